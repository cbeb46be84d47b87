"""The model that `identify` returns for an `ODE`."""

import dataclasses
import functools
import sys
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from neurodyn._checks import Array, as_choice, as_finite, as_real
from neurodyn._signals.labels import is_labelled
from neurodyn.errors import DivergenceError
from neurodyn.identification._data.records import Record
from neurodyn.identification._model import FittedModel
from neurodyn.identification._physics.integration import net_slices, net_value
from neurodyn.identification._physics.learning import DriftingODE
from neurodyn.identification._physics.logs import Log, known_inputs, time_steps
from neurodyn.identification._physics.ode import ODE
from neurodyn.identification._physics.problem import rescaled
from neurodyn.identification._physics.system import ODESystem
from neurodyn.identification._report import VARIANT_STEP, Estimate
from neurodyn.identification._runtime.linear_system import LinearSystem
from neurodyn.identification._runtime.linearization import Linearization
from neurodyn.identification._runtime.operating_point import Process, linearize
from neurodyn.online import Learner, Rule, Scaling

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class LearntTerm(NamedTuple):
    """One ``net(...)`` of a model. Call it with numbers or arrays, in the units of its formula.

    Attributes
    ----------
    title : str
    arguments : tuple of str
    low, high : ndarray
        The range of each argument in training. Far beyond it, the term goes on as a plane.
    """

    title: str
    arguments: tuple[str, ...]
    low: Array
    high: Array
    argument_scales: Array
    scale: float
    weights: Array
    axes: Array

    def __call__(self, *arguments: Any) -> Any:
        """Return its value."""
        return self._with(self.weights, arguments)

    def std(self, *arguments: Any) -> Any:
        """Return the standard error of its value."""
        moved = [self._with(self.weights + VARIANT_STEP * each, arguments) for each in self.axes]
        return np.linalg.norm(np.array(moved) - self(*arguments), axis=0) / VARIANT_STEP

    def _with(self, weights: Array, arguments: Sequence[Any]) -> Any:
        if len(arguments) != len(self.arguments):
            raise TypeError(f"Give {self.title} a value for each of {', '.join(self.arguments)}.")
        given = zip(arguments, self.arguments, *self.argument_scales, strict=True)
        standard = [(as_finite(a, name, real=True) - mean) / size for a, name, mean, size in given]
        return self.scale * net_value(weights, standard, np.tanh)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class PhysicalModel(FittedModel):
    """A `FittedModel` whose equations are those of an `ODE`, with its unknowns fitted.

    Attributes
    ----------
    inseparable : tuple of tuple of str
        Groups of parameters that the data cannot tell apart.
    horizon : int or None
        The samples in each piece that was fitted, unless those were whole experiments.
    black_box : FittedModel or None
        What `identify` finds without the equations, if that was asked for.
    """

    standard_errors: Array
    axes: Array  # as in `Uncertainty`
    resolution: Array
    inseparable: tuple[tuple[str, ...], ...]
    argument_ranges: Array
    horizon: int | None
    black_box: FittedModel | None = None
    keeps_starts: bool = True  # unless the plant is said to have rested before a run

    def __post_init__(self) -> None:
        super().__post_init__()
        count, shapes = len(self._system.weights), (self.axes.shape[1:], self.resolution.shape)
        if shapes != ((count,), (count,)) or len(self.standard_errors) != len(self.ode.parameters):
            raise ValueError("The standard errors must fit the parameters.")

    @property
    def _system(self) -> ODESystem:
        if not isinstance(system := self.members[0].system, ODESystem):
            raise TypeError("A physical model needs equations as its member.")
        return system

    @property
    def _dead_times(self) -> Array:
        return self.preprocessing.delays * self._system.sample_time

    @property
    def ode(self) -> ODE:
        """The equations, with the guesses that they were given."""
        return self._system.ode

    @property
    def parameters(self) -> dict[str, Estimate]:
        """Each parameter's `value` and `std`. That is infinite where the data do not decide it."""
        pairs = zip(self._system.weights.tolist(), self.standard_errors.tolist(), strict=False)
        return {
            name: Estimate(*pair) for name, pair in zip(self.ode.parameters, pairs, strict=True)
        }

    @property
    def terms(self) -> tuple[LearntTerm, ...]:
        """The learnt functions, in the order of the helpers, the states and the outputs."""
        system = self._system
        parts = zip(
            self.ode.unknowns, net_slices(self.ode, system.units), system.scales.terms, strict=True
        )
        return tuple(
            LearntTerm(
                names.title,
                names.arguments,
                self.argument_ranges[0, own].copy(),
                self.argument_ranges[1, own].copy(),
                system.scales.arguments[:, own].copy(),
                scale,
                system.weights[at].copy(),
                self.axes[:, at].copy(),
            )
            for names, (own, at), scale in parts
        )

    @property
    def weights(self) -> Array:
        """The parameters, and then the weights of the learnt terms."""
        return self._system.weights.copy()

    @property
    def network(self) -> NoReturn:
        """There is none."""
        raise AttributeError("A physical model is no network; see its ode, parameters and terms.")

    def summary(self) -> str:
        """Return the parameters with their standard errors, and how they were found."""
        system, account = (
            self._system,
            self.report.describe(self.preprocessing, 1, self.sample_time),
        )
        head, _, remarks = account.partition("\n\n")
        lines, width = [head], max(map(len, self.parameters), default=0)
        if self.black_box:
            rival = zip(self.output_names, self.black_box.expected_error, strict=True)
            lines.append(f"With a black box instead: {', '.join(f'{e} {x:.4g}' for e, x in rival)}")
        for name, each in self.parameters.items():
            text = f"{each.value:.5g} ± {each.std:.2g}".replace("± inf", "(not determined)")
            is_held = each.value in self.ode.parameters[name][1:]
            lines.append(f"  {name:{width}} = {text}{', at its bound' * is_held}")
        pairs = zip(self.input_names, self._dead_times, strict=True)
        lines += [f"  {name} acts after a dead time of {each:.6g}" for name, each in pairs if each]
        lines += [f"  {each.title}: {system.units} tanh units" for each in self.ode.unknowns]
        steps = f"{system.n_substeps} step{'s' * (system.n_substeps > 1)}"
        how = f"Integrated by {system.method} in {steps} a sample"
        how += f", and fitted on pieces of {self.horizon} samples." if self.horizon else "."
        return "\n".join([*lines, "", how, remarks])

    def plot_terms(self) -> "Figure":
        """Draw each learnt term against each of its arguments, with two standard errors."""
        from neurodyn.plots import terms_figure

        if not self.terms:
            raise ValueError("These equations have no net(...) term to draw.")
        return terms_figure(self.terms)

    def simulate(self, u: Any, y_init: Any = None, *, u_before: Any = None) -> Any:
        """Return the free-run response to `u`, as `FittedModel.simulate` does.

        The known starts hold, unless `y_init` or `u_before` tells otherwise. An index
        of times is followed as it is.
        """
        steps = time_steps(u) if self.sample_time else None
        is_even = steps is None or np.allclose(steps, self._system.sample_time, rtol=1e-3, atol=0)
        if is_even or u_before is not None:  # that comes back here, with the model at rest
            return super().simulate(u, y_init, u_before=u_before)
        return self._as_given(self._run(u, y_init, {})[1], u)

    def signals(
        self, u: Any, y_init: Any = None, *, start: Mapping[str, float] | None = None
    ) -> Any:
        """Return the states, helpers and outputs of a free run by name: a dict, or a DataFrame.

        The run starts as in `simulate`, but for the states that `start` gives. With those, an
        input that has a dead time is taken to have stood at its first value.
        """
        inner, outputs = self._run(u, y_init, start or {})
        found = dict(zip([*self.ode.rates, *self.ode.helpers], inner.T, strict=False))
        found |= zip(self.output_names, outputs.T, strict=True)
        return sys.modules["pandas"].DataFrame(found, u.index) if is_labelled(u) else found

    def _run(self, u: Any, y_init: Any, start: Mapping[str, float]) -> tuple[Array, Array]:
        """Return the signals and the outputs at the rows of `u`, at their own times."""
        system, inputs, outputs = (
            self._system,
            self.preprocessing.inputs,
            self.preprocessing.outputs,
        )
        if not len(drive := inputs.match(u, "u", missing=True)):
            raise ValueError("u has no samples.")
        drive = known_inputs(drive, "u")
        known = np.full((len(drive), system.n_outputs), np.nan)
        if y_init is not None:
            if len(first := outputs.match(y_init, "y_init", missing=True)) > len(drive):
                raise ValueError(
                    f"y_init has {len(first)} samples, more than the {len(drive)} of u."
                )
            known[: len(first)] = first
        self.preprocessing.warn_of_new_inputs(drive)
        record = Record(inputs.standardise(drive), outputs.standardise(known))
        if (steps := time_steps(u) if self.sample_time else None) is None:
            log = Log.even(record, system.sample_time)
        elif (steps >= 0).all():
            log = Log.at(record, steps, system.sample_time)
        else:
            raise ValueError("The times of u must not run backwards.")
        rest = self.preprocessing.held(self.preprocessing.rest_input)
        rows, known = log.clocked(self._dead_times, log.u[0] if start else rest).part(
            1, len(log.u) + 1
        )
        n_known = np.flatnonzero(np.isfinite(known).any(axis=1)).max(initial=-1) + 1
        # As in `simulate`, a run begins afresh where the recorded inputs begin to act.
        skip = 0 if start else self.preprocessing.unexplained(n_known)
        bounds = np.unique([0, skip, len(rows)])
        parts = (Record(rows, known).part(a, min(b, n_known)) for a, b in pairwise(bounds))
        z = np.array([self.members[0].start(each) for each in parts])
        if self.keeps_starts and not n_known:
            z[0] = system.started(z[0], rows[0, :-2])
        names, centre, scale = system.state_units
        for name, value in start.items():
            at = names.index(as_choice(name, "A name in start", names))
            z[0, at] = (as_real(value, name) - centre[at]) / scale[at]
        y, states = system.runs(rows, z, bounds)
        if not np.isfinite(y[log.places]).all():
            step = int(np.isfinite(y[log.places]).all(axis=1).argmin())
            raise DivergenceError(f"The simulation blows up at sample {step}.", step)
        inner = system.signals(states[log.places], rows[log.places])[0]
        return inner, outputs.restore(y[log.places])

    def _free_runs(self, record: Record, drive: Array | None = None) -> Array:
        if np.isfinite(record.y).any() or not (
            self.ode.starts and self.keeps_starts and len(record.u)
        ):
            return super()._free_runs(record, drive)
        drive = self.preprocessing.drive(record.u)
        systems: list[Any] = [each.system for each in self.members]
        starts = [
            e.started(m.rest_state, drive[0]) for e, m in zip(systems, self.members, strict=True)
        ]
        return self._scratch.plants.run(starts, drive)

    def _before_rest(self, u: Array) -> FittedModel:
        """Keep the known starts only of states that stay where they are put, such as a charge."""
        state = self._system.started(self.members[0].rest_state, u)
        member = dataclasses.replace(self.members[0], rest_state=state)
        return dataclasses.replace(self, members=(member,), keeps_starts=False)

    @functools.cached_property
    def _moved_systems(self) -> list[ODESystem]:
        weights = self._system.weights + VARIANT_STEP * self.axes
        return [dataclasses.replace(self._system, weights=each) for each in weights]

    @functools.cached_property
    def _variants(self) -> FittedModel | None:
        member, rest = self.members[0], self.preprocessing.held(self.preprocessing.rest_input)
        members = tuple(filter(None, (member.variant(e, rest) for e in self._moved_systems)))
        return dataclasses.replace(self, members=members) if members else None

    def _linearized(
        self, u: Array | None, y: Array | None, continuous: bool = False, order: int | None = None
    ) -> Linearization:
        """Return it in the states of the equations, and in continuous time by their own slopes."""
        system, preprocessing = self._system, self.preprocessing
        process = Process(self._moved_systems, VARIANT_STEP, self._dead_times.tolist())
        point = preprocessing, self.members, u, y
        linear = linearize(*point, order, self.sample_time, continuous, process)
        if order is not None:
            return linear
        n, scale, at = system.n_states, system.scales.states[1], len(self.ode.helpers)
        slopes = system.signals(
            linear._state[None], preprocessing.held(linear.u)[None], slopes=True
        )[1][0]
        slopes = slopes[n + at :][: n + system.n_outputs] / [*scale, *preprocessing.inputs.scale]
        A, B, C, D = linear._sampled
        return dataclasses.replace(
            linear,
            _sampled=LinearSystem(scale[:, None] * A / scale, scale[:, None] * B, C / scale, D),
            _continuous=LinearSystem(
                slopes[:n, :n], slopes[:n, n:], slopes[n:, :n], slopes[n:, n:]
            ),
        )

    def learner(
        self,
        rule: Rule | None = None,
        *,
        u_init: Any = None,
        y_init: Any = None,
        follow: Sequence[str] | None = None,
    ) -> Learner:
        """Return a `Learner` that follows drifting parameters; its `structure` shows them by name.

        It starts at rest, or in the state that the samples `u_init` and `y_init` leave. By default
        it follows all the parameters that the data determined, and holds the learnt terms. Naming
        only those that can drift in `follow` makes it steadier.
        """
        names, member = list(self.ode.parameters), self.members[0]
        sides, state = self.preprocessing, member.rest_state
        inputs, outputs, history = sides.inputs, sides.outputs, np.empty((0, len(sides.delays)))
        if (u_init is None) != (y_init is None):
            raise ValueError("Give both u_init and y_init, or neither.")
        if u_init is not None:
            history, measured, *_ = self._read(u_init, y_init)[1].experiments[-1]
            state = member.state_after(sides.prepare(Record(history, measured)))
        ahead = sides.drive(np.vstack([history, np.tile(sides.rest_input, (max(sides.delays), 1))]))
        in_transit = tuple(ahead[len(history) :][:e, k] for k, e in enumerate(sides.delays))
        is_followed = np.zeros(len(self.resolution), bool)
        if follow is None:
            is_determined = np.isfinite(self.standard_errors)
            is_followed[: len(names)] = is_determined
            is_followed |= not is_determined.any()
        else:
            chosen = [follow] if isinstance(follow, str) else follow
            is_followed[[names.index(as_choice(e, "A name in follow", names)) for e in chosen]] = (
                True
            )
        if not (spread := self.resolution * is_followed).any():
            raise ValueError("There is no parameter to follow that moves an output.")
        # In units of their errors, the outputs leave the rule as sure as a few samples would.
        noise = np.fmin(self.expected_error, outputs.scale)
        system = rescaled(self._system, outputs=np.array([outputs.mean, noise]))
        return Learner(
            DriftingODE(system, state, spread, in_transit),
            rule,
            scaling=Scaling(inputs.mean, inputs.scale, outputs.mean, noise),
            input_names=inputs.names,
            output_names=outputs.names,
        )
