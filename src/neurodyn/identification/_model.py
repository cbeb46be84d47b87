"""The model that `identify` returns."""

import dataclasses
import functools
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from neurodyn._checks import Array, as_count
from neurodyn._signals.labels import is_labelled
from neurodyn.errors import DivergenceError, warn_caller
from neurodyn.identification._consensus import BLOWN_UP, consensus
from neurodyn.identification._data.preprocessing import Wiring
from neurodyn.identification._deployment import control_system
from neurodyn.identification._diagnostics import compare
from neurodyn.identification._observer import with_disturbances
from neurodyn.identification._records import Record, check_indexes, is_several, warn_of_spacing
from neurodyn.identification._report import Report
from neurodyn.identification._residuals import Residuals, correlate_residuals
from neurodyn.identification._runtime.ensemble_kernel import Lockstep
from neurodyn.identification._runtime.export import Assembly
from neurodyn.identification._runtime.linearization import Linearization
from neurodyn.identification._runtime.member import Member, equilibrium
from neurodyn.networks import CanonicalForm, Network
from neurodyn.online import Learner, Rule, Scaling, rules

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ADAPTING_VARIANCE = 1e-4


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class FittedModel:
    """A simulation model of a plant: the mean of one or more state-space networks.

    Signals are (samples,) or (samples, channels), and a list holds separate experiments. pandas in
    gives pandas out, and columns are matched by name.

    Attributes
    ----------
    sample_time : float or None
    report : Report
        What was tried and chosen; `summary` puts it in words.
    baseline : FittedModel or None
        The best linear model, unless this is it.

    Examples
    --------
    >>> import neurodyn as nd
    >>> u = np.random.default_rng(0).standard_normal(500)
    >>> model = nd.identify(u, np.convolve(u, [0, 1, 0.5])[:500], structure="linear")
    >>> model.simulate([1, 1, 1, 1]).round(3) + 0
    array([0. , 1. , 1.5, 1.5])
    """

    wiring: Wiring
    members: tuple[Member, ...]
    flat_output: bool
    sample_time: float | None
    report: Report
    baseline: "FittedModel | None"

    def __post_init__(self) -> None:
        sizes = {(each.system.n_inputs, each.system.n_outputs) for each in self.members}
        if sizes != {(len(self.wiring.used), len(self.output_names))}:
            raise ValueError("A model needs members that fit its inputs and outputs.")

    def __repr__(self) -> str:
        return self.summary()

    @property
    def input_names(self) -> tuple[str, ...]:
        """The names of the inputs."""
        return self.wiring.inputs.names

    @property
    def output_names(self) -> tuple[str, ...]:
        """The names of the outputs."""
        return self.wiring.outputs.names

    @property
    def is_linear(self) -> bool:
        """Whether no member has hidden units."""
        return not any(each.system.n_hidden for each in self.members)

    @property
    def network(self) -> Network:
        """The members' plain mean as one network, with the user's units and the dead times."""
        return self._assembly.network

    @property
    def weights(self) -> Array:
        """The weights of `network`."""
        return self._assembly.weights.copy()

    @property
    def rest_state(self) -> Array:
        """The state of `network` at rest."""
        return self._assembly.state([e.rest for e in self.members], self.wiring.rest_input[None])

    def summary(self) -> str:
        """Return an account of what was tried and what was chosen."""
        return self.report.describe(self.wiring, len(self.members), self.sample_time)

    def simulate(self, u: Any, y_init: Any = None) -> Any:
        """Return the free-run response to `u`, as long as `u`.

        Parameters
        ----------
        u : array_like
        y_init : array_like, optional
            The first few measured outputs, from which the starting state is estimated. Without
            them the plant starts at rest: in equilibrium with zero input, or with the mean input
            where the training data never came near zero.

        Warns
        -----
        AccuracyWarning
            If the input or the output leaves the range of the training data, or if `u` has an
            index of times that does not keep the model's sample time.

        Raises
        ------
        DivergenceError
            If the simulation blows up.
        """
        if is_several(u):
            return [self.simulate(*pair) for pair in _paired(u, y_init, "y_init")]
        inputs, outputs = self.wiring.inputs.match(u, "u"), self.wiring.outputs
        known = np.empty((0, len(outputs.names)))
        if y_init is not None:
            known = outputs.standardise(outputs.match(y_init, "y_init", missing=True))
        if len(known) > len(inputs):
            raise ValueError(f"y_init has {len(known)} samples, more than the {len(inputs)} of u.")
        check_indexes(u, y_init, "u", "y_init")
        drive, skip = self.wiring.drive(inputs), self.wiring.unexplained(len(known))

        def run(first: int, last: int) -> Array:
            measured = known[first:last]
            head = Record(drive[first : first + len(measured)], measured)
            return self._plants.run([each.start(head) for each in self.members], drive[first:last])

        runs = np.hstack([run(0, skip), run(skip, len(drive))]) if skip else run(0, len(drive))
        return self._respond(runs, inputs, drive, u)

    def predict(self, u: Any, y: Any, horizon: int = 1) -> Any:
        """Return predictions of which entry k uses `y` up to ``k - horizon``, and `u` up to k.

        NaN in `y` is a missing sample. The plant is taken to start at rest, so the first few
        entries can be poor. The cost is in proportion to `horizon`.
        """
        horizon = as_count(horizon, "horizon")
        if is_several(u):
            return [self.predict(*pair, horizon) for pair in _paired(u, y, "y")]
        inputs, measured = self._record(u, y)
        drive, starts = self.wiring.drive(inputs), [each.rest for each in self.members]
        runs = self._observers.run(starts, drive, measured, horizon)
        return self._respond(runs, inputs, drive, u)

    def residuals(self, u: Any, y: Any, *, lags: int = 25) -> Residuals:
        """Return the whiteness and input-correlation tests of the one-step errors on one record."""
        inputs, measured = self._record(u, y)
        # The observer needs some samples to forget its start.
        skip = min(50, len(inputs) // 10) + self.wiring.delays.max()
        lags = as_count(lags, "lags")
        if np.isfinite(measured[skip:]).sum(axis=0).min() < 2 * lags:
            raise ValueError(f"y has too few measured samples for correlations at {lags} lags.")
        predicted = self._record(u, self.predict(u, y)).y
        return correlate_residuals(inputs[skip:], (measured - predicted)[skip:], lags)

    def plot_comparison(self, u: Any, y: Any, *, n_init: int = 50) -> "Figure":
        """Draw `y`, its simulation and the linear baseline's; `n_init` samples set the state."""
        from neurodyn.plots import comparison_figure

        return comparison_figure(compare(self, u, y, n_init=n_init))

    def plot_residuals(self, u: Any, y: Any, *, lags: int = 25) -> "Figure":
        """Draw the tests of `residuals`, with their 99% bands."""
        from neurodyn.plots import residual_figure

        return residual_figure(self.residuals(u, y, lags=lags), self.input_names, self.output_names)

    def linearize(self, u: Any = None, y: Any = None, *, continuous: bool = False) -> Linearization:
        """Return the linear model at the equilibrium for the constant input `u` (default: rest).

        Give `y` as well where one input has several equilibria, as with an integrator. Continuous
        time is in the unit of `sample_time`, or in samples if there is none.
        """
        wiring = self.wiring
        level = wiring.rest_input.copy() if u is None else wiring.inputs.level(u, "u")
        wanted = None if y is None else wiring.outputs.standardise(wiring.outputs.level(y, "y"))
        wiring.warn_of_new_inputs(level[None])
        drive, states = wiring.inputs.standardise(level)[wiring.used], []
        for each in self.members:
            state = equilibrium(each.system, drive, each.rest, y=wanted)
            if state is None and not self.is_linear:
                raise ValueError(f"The model has no equilibrium for u = {level}.")
            states.append(each.rest if state is None else state)
        whole = self._undelayed if continuous and wiring.delays.any() else self._assembly
        form, point = CanonicalForm(whole.network, whole.weights), whole.state(states, level[None])
        names = self.input_names, self.output_names
        facts = (level, form.output(point, level), self.sample_time, np.zeros(len(level)))
        discrete = Linearization(*form.jacobians(point, level), *facts, *names)
        dead_times = self.wiring.delays * (self.sample_time or 1.0)
        return discrete.in_continuous_time(dead_times) if continuous else discrete

    def to_control(self) -> Any:
        """Return a python-control ``NonlinearIOSystem``, to be started from `rest_state`."""
        return control_system(self)

    def learner(
        self, rule: Rule | None = None, *, u_init: Any = None, y_init: Any = None
    ) -> Learner:
        """Return a `Learner` that goes on adapting a copy of this model, in the user's units.

        It starts at rest, or in the state that the samples `u_init` and `y_init` leave. The
        default rule is a Kalman filter that begins confident of the weights.
        """
        wiring, states = self.wiring, [each.rest for each in self.members]
        history = wiring.rest_input[None]
        if (u_init is None) != (y_init is None):
            raise ValueError("Give both u_init and y_init, or neither.")
        if u_init is not None:
            history, measured = self._record(u_init, y_init)
            first = wiring.unexplained(len(history))
            record = Record(wiring.drive(history), measured).part(first, len(history))
            states = [each.state_after(record) for each in self.members]
        whole = Assembly(wiring, [each.system for each in self.members], physical=False)
        inputs, outputs = wiring.inputs, wiring.outputs
        scaling = Scaling(inputs.mean, inputs.scale, outputs.mean, outputs.scale)
        rule = rule or rules.Kalman(initial_covariance=_ADAPTING_VARIANCE)
        learner = Learner(
            whole.network,
            rule,
            weights=whole.weights,
            scaling=scaling,
            input_names=inputs.names,
            output_names=outputs.names,
        )
        learner.memory()["state"][...] = whole.state(states, history)
        return learner

    @functools.cached_property
    def _assembly(self) -> Assembly:
        return Assembly(self.wiring, [each.system for each in self.members], physical=True)

    @functools.cached_property
    def _undelayed(self) -> Assembly:
        wiring = dataclasses.replace(self.wiring, delays=0 * self.wiring.delays)
        return Assembly(wiring, [each.system for each in self.members], physical=True)

    @functools.cached_property
    def _plants(self) -> Lockstep:
        return Lockstep([each.system for each in self.members])

    @functools.cached_property
    def _observers(self) -> Lockstep:
        systems = [with_disturbances(each.system) for each in self.members]
        return Lockstep(systems, [each.gain for each in self.members])

    def _record(self, u: Any, y: Any) -> Record:
        inputs, measured = self.wiring.match(u, y)
        return Record(inputs, self.wiring.outputs.standardise(measured))

    def _respond(self, runs: Array, inputs: Array, drive: Array, template: Any) -> Any:
        """Return the members' mean in the user's units and container, after checking its range."""
        self.wiring.warn_of_new_inputs(inputs)
        mean, overruled = consensus(runs)
        sizes, limit = np.abs(mean), BLOWN_UP * np.abs(drive).max(initial=1.0)
        if not sizes.max(initial=0.0) < limit:
            step = int((sizes < limit).all(axis=1).argmin())
            raise DivergenceError(
                f"The simulation blows up at sample {step}: the model is unstable for this input.",
                step,
            )
        if overruled:
            warn_caller("Some of the model's members run away on this input, and were overruled.")
        outputs = self.wiring.outputs.restore(mean)
        self.wiring.outputs.warn_outside(outputs, "simulated output")
        if not is_labelled(template):
            return outputs[:, 0] if self.flat_output else outputs
        if self.sample_time:
            warn_of_spacing(template, self.sample_time)
        frame = sys.modules["pandas"].DataFrame(outputs, template.index, self.output_names)
        return frame.iloc[:, 0] if self.flat_output else frame


def _paired(u: Any, y: Any, name: str) -> list[tuple[Any, Any]]:
    if y is not None and not (is_several(y) and len(y) == len(u)):
        raise ValueError(f"u is a list of {len(u)} experiments, so {name} must be one too.")
    return list(zip(u, y or [None] * len(u), strict=True))
