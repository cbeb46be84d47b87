"""The model that `identify` returns."""

import contextlib
import dataclasses
import functools
import sys
import threading
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np

from neurodyn._checks import Array, as_count, as_real
from neurodyn._signals.labels import is_labelled
from neurodyn._signals.resampling import Gridded
from neurodyn.errors import DivergenceError, warn_caller
from neurodyn.identification._data.inspection import glitches
from neurodyn.identification._data.preprocessing import Preprocessing
from neurodyn.identification._data.records import Record, is_several, on_grid
from neurodyn.identification._diagnostics import Comparison, Residuals, correlate_residuals
from neurodyn.identification._report import VARIANT_STEP, Report
from neurodyn.identification._runtime.estimator import Estimator
from neurodyn.identification._runtime.export import (
    EnsembleNetwork,
    casadi_function,
    control_system,
    rest_state,
)
from neurodyn.identification._runtime.filter import Filter
from neurodyn.identification._runtime.kalman import PREDICTION
from neurodyn.identification._runtime.linearization import Linearization
from neurodyn.identification._runtime.member import Member, filter_of, side_by_side
from neurodyn.identification._runtime.operating_point import Process, linearize
from neurodyn.identification._runtime.system import Stepper
from neurodyn.networks import BLOWN_UP, OUTLIER, Ensemble, Network, robust_mean
from neurodyn.online import Learner, Rule, Scaling, rules

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ADAPTING_VARIANCE = 1e-4
# The share of the expected variance that the usual disagreement of members stands for.
_USUAL_DOUBT = 0.5
# Standard errors, as shares of a response beyond the training data. A 90% band then reaches back
# to where an input's range ends.
_INPUT_DOUBT, _OUTPUT_DOUBT = 0.65, 0.1


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class FittedModel:
    """A simulation model of a plant: the mean of one or more state-space networks.

    Signals are (samples,) or (samples, channels), and a list holds separate experiments. pandas in
    gives pandas out, and columns are matched by name. No call changes it, so threads may share one.

    Attributes
    ----------
    sample_time : float or None
    report : Report
        What was tried and chosen; `summary` puts it in words.

    Examples
    --------
    >>> import neurodyn as nd
    >>> u = np.random.default_rng(0).standard_normal(500)
    >>> model = nd.identify(u, np.convolve(u, [0, 1, 0.5])[:500], structure="linear")
    >>> model.simulate([1, 1, 1, 1]).round(3) + 0
    array([0. , 1. , 1.5, 1.5])
    """

    preprocessing: Preprocessing
    members: tuple[Member, ...]
    flat_output: bool
    sample_time: float | None
    report: Report
    linear_model: "FittedModel | None"  # unless this is it

    def __post_init__(self) -> None:
        kinds = {(type(e.system), e.system.n_inputs, e.system.n_outputs) for e in self.members}
        sizes = len(self.preprocessing.used), len(self.output_names)
        if [each[1:] for each in kinds] != [sizes]:
            raise ValueError("A model needs members of one kind that fit its inputs and outputs.")

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def __repr__(self) -> str:
        return self.summary()

    @property
    def input_names(self) -> tuple[str, ...]:
        """The names of the inputs."""
        return self.preprocessing.inputs.names

    @property
    def output_names(self) -> tuple[str, ...]:
        """The names of the outputs."""
        return self.preprocessing.outputs.names

    @property
    def expected_error(self) -> Array:
        """The RMSE of each output to expect of a free run on a new record like the training data.

        It counts noise and drift, and is infinite for an unstable plant.
        """
        return self.report.expected_error.copy()

    @property
    def is_linear(self) -> bool:
        """Whether every member is linear."""
        return all(each.system.is_linear for each in self.members)

    @property
    def baseline(self) -> "FittedModel":
        """The best linear model, which may be this one."""
        return self.linear_model or self

    @property
    def network(self) -> Network:
        """The members' plain mean as one network, with the user's units and the dead times."""
        return self._whole.network

    @property
    def weights(self) -> Array:
        """The weights of `network`."""
        return self._whole.weights.copy()

    @property
    def rest_state(self) -> Array:
        """The state at rest of `network`, `to_control` and `to_casadi`."""
        return rest_state(self.preprocessing, self.members)

    def summary(self) -> str:
        """Return what the model says of the plant, and what was tried."""
        account = self.report.describe(self.preprocessing, len(self.members), self.sample_time)
        if self.report.process:
            return account
        head, gap, table = account.partition("\n\n")
        with contextlib.suppress(ValueError):  # there may be no equilibrium
            linear = self._linearized(self.preprocessing.inputs.mean.copy(), None)
            levels = zip(self.input_names + self.output_names, [*linear.u, *linear.y], strict=True)
            point = ", ".join(f"{name} = {level:.4g}" for name, level in levels)
            head += ("\n" if self.is_linear else f"\nNear {point}:\n") + linear.summary()
        return head + gap + table

    def simulate(self, u: Any, y_init: Any = None, *, u_before: Any = None) -> Any:
        """Return the free-run response to `u`, as long as `u`.

        Parameters
        ----------
        u : array_like
        y_init : array_like, optional
            The first few measured outputs, from which the starting state is estimated. Without
            them the plant starts at rest: in equilibrium with zero input, or with the mean input
            where the training data never came near zero.
        u_before : float or array_like, optional
            The input at which the plant rested before the first row, in place of those.

        Warns
        -----
        AccuracyWarning
            If the input or the output leaves the range of the training data, or if `u` has an
            index of times that is uneven or at another rate, and so is put on the model's grid.

        Raises
        ------
        DivergenceError
            If the simulation blows up.
        """
        if u_before is not None:
            return resting_at(self, u_before).simulate(u, y_init)
        if is_several(u):
            return [self.simulate(*pair) for pair in _paired(u, y_init, "y_init")]
        return self._as_given(self._at_rows(self._read(u, y_init, is_start=True)[1]), u)

    def interval(
        self, u: Any, y_init: Any = None, *, level: float = 0.9, u_before: Any = None
    ) -> tuple[Any, Any]:
        """Return bounds around `simulate` that hold the share `level` of the measured outputs.

        The band allows for `expected_error`. It widens where the members or the plausible
        parameters disagree, and where the input or the output leaves the range of the training
        data, since the plant may saturate there. It is infinite for an unstable plant.
        """
        level = as_real(level, "level", above=0, below=1)
        if u_before is not None:
            return resting_at(self, u_before).interval(u, y_init, level=level)
        if is_several(u):
            pairs = [self.interval(*pair, level=level) for pair in _paired(u, y_init, "y_init")]
            return [low for low, _ in pairs], [high for _, high in pairs]
        gridded, centres, spreads = self._read(u, y_init, is_start=True)[1], [], []
        for each in gridded.experiments:
            record = Record(each.u, each.first_outputs())
            outputs = self._outputs(record)
            centres.append(each.at_rows(outputs))
            spreads.append(each.at_rows(self._doubt(record, outputs)))
        spread = np.hypot(self.expected_error, np.concatenate(spreads))
        centre, half = np.concatenate(centres), NormalDist().inv_cdf(0.5 + level / 2) * spread
        return self._as_given(centre - half, u), self._as_given(centre + half, u)

    def _doubt(self, record: Record, outputs: Array) -> Array:
        """Return the standard error that a free run has beyond the one to expect of any."""
        inputs, channels = self.preprocessing.inputs, self.preprocessing.outputs
        runs = self._free_runs(record)
        # A member that has run away counts as the furthest that would not be overruled.
        apart = np.fmin(np.abs(runs - channels.standardise(outputs)), OUTLIER)
        variance = np.mean(apart**2, axis=0)
        if self._variants is not None:
            moved = np.abs(self._variants._free_runs(record) - runs) / VARIANT_STEP
            variance = np.sum(moved**2, axis=0)
        variance = np.fmax(
            variance * channels.scale**2 - _USUAL_DOUBT * self.expected_error**2, 0.0
        )
        beyond = np.abs(outputs - outputs.clip(channels.low, channels.high)) * _OUTPUT_DOUBT
        within = Record(record.u.clip(inputs.low, inputs.high), record.y)
        if not np.array_equal(within.u, record.u):
            # The plant may stop at the edge of the range, or go on where a network stops.
            for model in {self, self.baseline}:
                whole, part = (robust_mean(model._free_runs(e))[0] for e in (record, within))
                beyond = np.fmax(beyond, _INPUT_DOUBT * np.abs(whole - part) * channels.scale)
        return np.hypot(np.sqrt(variance), beyond)

    def predict(self, u: Any, y: Any, horizon: int = 1) -> Any:
        """Return predictions of which entry k uses `y` up to ``k - horizon``, and `u` up to k.

        NaN in `y` is a missing sample, so a future of NaN gives a forecast, in which a steady
        offset holds. The plant is taken to start at rest until the first errors say otherwise. The
        cost is in proportion to `horizon`.
        """
        horizon = as_count(horizon, "horizon")
        if is_several(u):
            return [self.predict(*pair, horizon) for pair in _paired(u, y, "y")]
        return self._as_given(self._at_rows(self._read(u, y)[1], horizon), u)

    def estimator(self, *, start: Any = None, settling_samples: float | None = None) -> Estimator:
        """Return a streaming estimate of the state and the outputs, by the filter of `predict`.

        Parameters
        ----------
        start : array_like or dict, optional
            The state at the first sample, as `Estimator.state` gives it, or some of its entries by
            name. By default, that of rest.
        settling_samples : float, optional
            Take up a new load on an input, or an offset of an output, in about this many samples.
            Fewer let more noise through. By default the training data decide.
        """
        return Estimator(self, start=start, settling_samples=settling_samples)

    def residuals(self, u: Any, y: Any, *, lags: int = 25) -> Residuals:
        """Return the whiteness and input-correlation tests of the one-step errors on one record."""
        longest = max(self._read(u, y)[1].experiments, key=lambda each: len(each.u))
        inputs, measured = record = Record(longest.u, longest.y)
        # The observer needs some samples to forget its start.
        skip = min(50, len(inputs) // 10) + self.preprocessing.delays.max()
        lags = as_count(lags, "lags")
        if np.isfinite(measured[skip:]).sum(axis=0).min() < 2 * lags:
            raise ValueError(f"y has too few measured samples for correlations at {lags} lags.")
        errors = (measured - self._outputs(record, horizon=1)) / self.preprocessing.outputs.scale
        for own, signal in zip(
            errors.T, self.preprocessing.outputs.standardise(measured).T, strict=True
        ):
            own[glitches(own, signal)] = np.nan  # one would hide every correlation
        return correlate_residuals(inputs[skip:], errors[skip:], lags)

    def plot_comparison(self, u: Any, y: Any, *, n_init: int = 50) -> "Figure":
        """Draw `y`, its simulation and the linear baseline's; `n_init` samples set the state."""
        from neurodyn.plots import comparison_figure

        return comparison_figure(compare(self, u, y, n_init=n_init))

    def plot_residuals(self, u: Any, y: Any, *, lags: int = 25) -> "Figure":
        """Draw the tests of `residuals`, with their 99% bands."""
        from neurodyn.plots import residual_figure

        return residual_figure(self.residuals(u, y, lags=lags), self.input_names, self.output_names)

    def linearize(
        self, u: Any = None, y: Any = None, *, continuous: bool = False, order: int | None = None
    ) -> Linearization:
        """Return a linear model of few states, at the equilibrium that a simulation reaches.

        Parameters
        ----------
        u, y : array_like, optional
            The constant input (default: that of rest), or the output to find the input for. Give
            both where one input has several equilibria, as with an integrator.
        continuous : bool
            Use continuous time, in the unit of `sample_time`, or in samples if there is none.
        order : int, optional
            The most states, beside those of the dead times. By default, balanced truncation drops
            what matters less than the model's own error. The steady gain is kept in either case.

        Raises
        ------
        ValueError
            If the model has no equilibrium there.
        """
        inputs, outputs = self.preprocessing.inputs, self.preprocessing.outputs
        order = None if order is None else as_count(order, "order")
        level = None if u is None else inputs.level(u, "u")
        linear = self._linearized(
            level, None if y is None else outputs.level(y, "y"), continuous, order
        )
        self.preprocessing.warn_of_new_inputs(linear.u[None])
        return linear

    def _linearized(
        self, u: Array | None, y: Array | None, continuous: bool = False, order: int | None = None
    ) -> Linearization:
        times = None
        if self.report.process:
            times = [
                min((e.dead_time.value for e in self.report.process if e.input == name), default=0)
                for name in self.input_names
            ]
        process = Process(self.report.variants, VARIANT_STEP, times)
        point = self.preprocessing, self.members, u, y
        return linearize(*point, order, self.sample_time, continuous, process)

    def to_control(self) -> Any:
        """Return a python-control ``NonlinearIOSystem``, to be started from `rest_state`."""
        return control_system(self.preprocessing, self.members, self.sample_time)

    def to_casadi(self) -> Any:
        """Return one sample as a ``casadi.Function``: ``x_next, y = step(x, u)``.

        It is in the user's units, and starts from `rest_state`. Members are averaged plainly.
        """
        return casadi_function(self.preprocessing, self.members)

    def learner(
        self, rule: Rule | None = None, *, u_init: Any = None, y_init: Any = None
    ) -> Learner:
        """Return a `Learner` that goes on adapting a copy of this model, in the user's units.

        It starts at rest, or in the state that the samples `u_init` and `y_init` leave. The
        default rule is a Kalman filter that begins confident of the weights.
        """
        preprocessing, states = self.preprocessing, [each.rest_state for each in self.members]
        history = preprocessing.rest_input[None]
        if (u_init is None) != (y_init is None):
            raise ValueError("Give both u_init and y_init, or neither.")
        if u_init is not None:
            history, measured, *_ = self._read(u_init, y_init)[1].experiments[-1]
            first = preprocessing.unexplained(len(history))
            record = Record(
                preprocessing.drive(history), preprocessing.outputs.standardise(measured)
            )
            states = [each.state_after(record.part(first, len(history))) for each in self.members]
        count = len(self.members)
        whole = EnsembleNetwork(preprocessing, self.members, physical=False, apart=count > 1)
        inputs, outputs = preprocessing.inputs, preprocessing.outputs
        scaling = Scaling(inputs.mean, inputs.scale, outputs.mean, outputs.scale)
        rule = rule or rules.Kalman(initial_covariance=_ADAPTING_VARIANCE)
        learner = Learner(
            Ensemble(whole.network, count) if count > 1 else whole.network,
            rule,
            weights=whole.weights,
            scaling=scaling,
            input_names=inputs.names,
            output_names=outputs.names,
        )
        learner.memory()["state"][...] = whole.state(states, history)
        return learner

    def _before_rest(self, u: Array) -> "FittedModel":
        """Return the model from which to seek the equilibrium for this standardised input."""
        return self

    @functools.cached_property
    def _whole(self) -> EnsembleNetwork:
        return EnsembleNetwork(self.preprocessing, self.members)

    @functools.cached_property
    def _variants(self) -> "FittedModel | None":
        """The model whose members are the variants of this one, if it has any."""
        member, rest = self.members[0], self.preprocessing.held(self.preprocessing.rest_input)
        members = tuple(filter(None, (member.variant(e, rest) for e in self.report.variants)))
        return dataclasses.replace(self, members=members) if members else None

    @functools.cached_property
    def _scratch(self) -> "_Scratch":
        return _Scratch(self.preprocessing, self.members)

    def _read(self, u: Any, y: Any, *, is_start: bool = False) -> tuple[Array, Gridded]:
        """Return a user's outputs, and their record on the model's channels and time grid.

        A start's `y` may be short, or None.
        """
        inputs, outputs = self.preprocessing.inputs, self.preprocessing.outputs
        name, measured = "y_init" if is_start else "y", np.empty((0, len(outputs.names)))
        if y is not None or not is_start:
            measured = outputs.match(y, name, missing=True)
        drive = inputs.match(u, "u", missing=True)
        record = Record(drive, measured)
        gridded = on_grid(record, (u, y), ("u", name), self.sample_time, is_start=is_start)
        gridded.warn()
        return measured, gridded

    def _at_rows(
        self,
        gridded: Gridded,
        horizon: int | None = None,
        n_init: int | None = None,
        warn: bool = True,
    ) -> Array:
        """Return `_outputs` for each experiment, at the user's rows. `n_init` rows set a start."""
        parts = []
        for each in gridded.experiments:
            known = each.y if horizon else each.first_outputs(n_init)
            parts.append(each.at_rows(self._outputs(Record(each.u, known), horizon, warn=warn)))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _as_given(self, outputs: Array, u: Any) -> Any:
        """Return outputs in the kind of container that `u` came in."""
        if not is_labelled(u):
            return outputs[:, 0] if self.flat_output else outputs
        frame = sys.modules["pandas"].DataFrame(outputs, u.index, self.output_names)
        return frame.iloc[:, 0] if self.flat_output else frame

    def _outputs(self, record: Record, horizon: int | None = None, *, warn: bool = True) -> Array:
        """Return predictions at `horizon`, or else a free run from the start that `record` has."""
        preprocessing = self.preprocessing
        drive = preprocessing.drive(record.u)
        if warn:
            preprocessing.warn_of_new_inputs(record.u)
        if horizon is None:
            mean, overruled = robust_mean(self._free_runs(record, drive))
        else:
            (predictor := self._scratch.predictor).reset()
            predicted = predictor.run(*record, horizon, drive)[:, PREDICTION]
            mean, overruled = preprocessing.outputs.standardise(predicted), predictor.has_overruled
        sizes, limit = np.abs(mean), BLOWN_UP * np.abs(drive).max(initial=1.0)
        if not sizes.max(initial=0.0) < limit:
            step = int((sizes < limit).all(axis=1).argmin())
            raise DivergenceError(
                f"The simulation blows up at sample {step}: the model is unstable for this input.",
                step,
            )
        outputs = preprocessing.outputs.restore(mean)
        if warn and overruled:
            warn_caller("Some of the model's members run away on this input, and were overruled.")
        if warn:
            preprocessing.outputs.warn_outside(outputs, "simulated output")
        return outputs

    def _free_runs(self, record: Record, drive: Array | None = None) -> Array:
        """Return each member's run. It starts afresh where the recorded inputs begin to act."""
        drive = self.preprocessing.drive(record.u) if drive is None else drive
        known = self.preprocessing.outputs.standardise(record.y)

        skip = self.preprocessing.unexplained(len(known))
        offset = np.zeros(len(self.output_names))
        if self.report.offset_spread.any():
            spread = self.report.offset_spread / self.preprocessing.outputs.scale
            offset = self.members[0].offset(Record(drive, known).part(skip, len(known)), spread)

        def run(first: int, last: int) -> Array:
            measured = known[first:last] - offset
            start = Record(drive[first : first + len(measured)], measured)
            return self._scratch.plants.run(
                [e.start(start) for e in self.members], drive[first:last]
            )

        runs = np.hstack([run(0, skip), run(skip, len(drive))]) if skip else run(0, len(drive))
        return runs + offset if offset.any() else runs


def resting_at(model: FittedModel, u_before: Any) -> FittedModel:
    """Return the model whose runs start from the equilibrium for another input."""
    level = model.preprocessing.inputs.level(u_before, "u_before", is_shared=True)
    held, linear = model.preprocessing.held(level), model.linear_model
    model = model._before_rest(held)
    return dataclasses.replace(
        model,
        preprocessing=dataclasses.replace(model.preprocessing, rest_input=level),
        members=tuple(each.resting_at(held) for each in model.members),
        linear_model=linear and resting_at(linear, level),
    )


class _Scratch(threading.local):
    """The compiled forms of a model. They hold scratch, so each thread makes its own."""

    def __init__(self, preprocessing: Preprocessing, members: tuple[Member, ...]) -> None:
        self._preprocessing, self._members = preprocessing, members

    @functools.cached_property
    def plants(self) -> Stepper:
        return side_by_side(self._members)

    @functools.cached_property
    def predictor(self) -> Filter:
        return filter_of(self._members, self._preprocessing)


def compare(
    model: FittedModel, u: Any, y: Any, *, n_init: int = 50, horizon: int | None = None
) -> Comparison:
    """Run a model and its linear baseline on one record.

    Parameters
    ----------
    model : FittedModel
    u, y : array_like
    n_init : int
        How many of the first outputs set the starting state, and go unscored.
    horizon : int, optional
        Predict this far ahead, in place of a free run.
    """
    measured, gridded = model._read(u, y)
    n_init = as_count(n_init, "n_init", at_least=0)
    horizon = None if horizon is None else as_count(horizon, "horizon")
    # The state needs as many of the model's samples, however many rows those are.
    if gridded.own_step and gridded.step and gridded.step > 1.5 * gridded.own_step:
        n_init = round(n_init * gridded.step / gridded.own_step)
    if len(gridded.experiments) > 1:  # the first rows of each set its state, and go unscored
        measured = measured.copy()
        for each in gridded.experiments[1:]:
            measured[each.rows][:n_init] = np.nan
    if not np.isfinite(measured[n_init:]).any(axis=0).all():
        raise ValueError(
            f"No measured outputs are left after the first {n_init}, which set the state."
        )
    simulated, linear = model._at_rows(gridded, horizon, n_init), None
    if model.baseline is not model:
        with contextlib.suppress(DivergenceError):
            linear = model.baseline._at_rows(gridded, horizon, n_init, warn=False)
    step = gridded.own_step or model.sample_time
    return Comparison(model.output_names, step, n_init, measured, simulated, linear)


def _paired(u: Any, y: Any, name: str) -> list[tuple[Any, Any]]:
    if y is not None and not (is_several(y) and len(y) == len(u)):
        raise ValueError(f"u is a list of {len(u)} experiments, so {name} must be one too.")
    return list(zip(u, y or [None] * len(u), strict=True))
