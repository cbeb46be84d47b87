"""First-order rules, which step along the gradient and cost O(weights) a sample."""

import dataclasses
import math
from typing import Any, ClassVar, NamedTuple

import numpy as np

from neurodyn._checks import Array, as_flag, as_real, check_field
from neurodyn._native.jit import kernel
from neurodyn._native.tables import records
from neurodyn._native.vectors import add_conjugate, add_scaled, dot, energy
from neurodyn._state import Memory
from neurodyn.online._contracts import Layout, Rule
from neurodyn.online._engine import total_power
from neurodyn.online.rules._standardize import on_standard_columns

_TINY = 1e-290
_QUIET = 1e-3  # a gradient with more than this share of the largest power is never held back
_SAFE_SIGNAL_TO_NOISE = 100.0  # nor is one whose output would stand this far above the errors
_GLITCH_RISE = 30.0  # the most that one sample, on its way down a delay line, can raise that power
_FLOOR_PERIOD = 32
_MISSED = 4.0  # a rise in the power of the errors that is beyond chance in that many samples
_OPENING, _LEAST_SIGNAL_TO_NOISE = 4096, 10.0  # samples, in which a peak must earn its place
_MOST_CODES = 4  # loud targets with no more values than this are error codes, and no signal
_ENVELOPE_DECAY = 0.999
_USUAL_STEP = 0.5

_SYNAPSE_FLOOR = 1e-9


@dataclasses.dataclass(frozen=True)
class Gradient(Rule):
    """The gradient rule, or LMS: ``w = (1 - leakage) * w + step_size * error * conj(gradient)``.

    Parameters
    ----------
    step_size : float, optional
        See `neurodyn.online.step_size_bound`. By default it is the reciprocal of the largest
        recent squared norm of the gradient, which is stable in any units, and the columns of
        `Linear` are standardised for the step.
    leakage : float
        The share of the weights that is lost at each sample.

    Examples
    --------
    >>> import neurodyn as nd
    >>> learner = nd.Learner(nd.models.Linear(1), Gradient(step_size=0.1))
    >>> learner.step(2.0, 1.0), learner.weights
    (0.0, array([0.2]))
    """

    step_size: float | None = None
    _: dataclasses.KW_ONLY
    leakage: float = 0.0
    remedy: ClassVar[str] = "Lower step_size, leave it to be chosen, or use the Normalized rule."

    def __post_init__(self) -> None:
        check_field(self, "step_size", as_real, above=0)
        check_field(self, "leakage", as_real, at_least=0, below=1)

    def is_bounded(self) -> bool:
        """Tell whether the step size follows the data."""
        return self.step_size is None

    def is_self_tuning(self) -> bool:
        """Tell whether the step size was left out."""
        return self.step_size is None

    def start(self, layout: Layout) -> Any:
        """Return a kernel that has seen no sample."""
        if self.step_size is not None:
            return _FixedStep(self.step_size, self.leakage)
        rule = _start_scaled_step(layout, 1.0, self.leakage, hold=_ENVELOPE_DECAY)
        return on_standard_columns(rule, layout)


@dataclasses.dataclass(frozen=True)
class Normalized(Rule):
    """The normalised rule, or NLMS: ``w += step_size * error * conj(gradient) / power``.

    Here ``power = smoothing * power + |gradient|**2``, but no less than `floor`.

    Parameters
    ----------
    step_size : float, optional
        Between 0 and 2, by default 0.5. With no smoothing, it is the share of each error that is
        removed.
    smoothing : float
        From 0 to 1. Larger values give smaller, steadier steps; 1 gives stochastic approximation.
    floor : float, optional
        By default it follows the signal, and acts only in quiet passages, where a full step
        would fit the noise.
    leakage : float
        The share of the weights that is lost at each sample.
    standardize : bool, optional
        Take the step on standardised columns of `Linear`, so that unlike sizes and offsets do not
        slow it. By default that is done unless `step_size` or `floor` is given.

    Examples
    --------
    >>> import neurodyn as nd
    >>> learner = nd.Learner(nd.models.Linear(1), Normalized(step_size=1.0))
    >>> learner.step(200.0, 600.0), learner.weights
    (0.0, array([3.]))
    """

    step_size: float | None = None
    _: dataclasses.KW_ONLY
    smoothing: float = 0.0
    floor: float | None = None
    leakage: float = 0.0
    standardize: bool | None = None
    remedy: ClassVar[str] = "Lower step_size or raise smoothing."

    def __post_init__(self) -> None:
        check_field(self, "step_size", as_real, above=0, below=2)
        check_field(self, "smoothing", as_real, at_least=0, at_most=1)
        check_field(self, "floor", as_real, above=0)
        check_field(self, "standardize", as_flag)
        check_field(self, "leakage", as_real, at_least=0, below=1)

    def is_bounded(self) -> bool:
        """Return True: no step removes twice its error."""
        return True

    def is_self_tuning(self) -> bool:
        """Tell whether the step size and the floor were left out."""
        return self.step_size is None and self.floor is None

    def start(self, layout: Layout) -> Any:
        """Return a kernel that has seen no sample."""
        step_size, standardize = self.step_size or _USUAL_STEP, self.standardize
        rule = _start_scaled_step(
            layout, step_size, self.leakage, smoothing=self.smoothing, floor=self.floor
        )
        if standardize is None:
            standardize = self.is_self_tuning()
        return on_standard_columns(rule, layout) if standardize else rule


@kernel
def _descend(weights: Array, step: float, jacobian: Array, errors: Array) -> None:
    for row in range(len(errors)):
        add_conjugate(weights, step * errors[row], jacobian[row], jacobian.shape[1])


@kernel
def _leak(weights: Array, leakage: float) -> None:
    if leakage > 0:
        add_scaled(weights, -leakage, weights, len(weights))


class _FixedStep(NamedTuple):
    step_size: float
    leakage: float

    def update(self, block: int, weights: Array, jacobian: Array, errors: Array) -> None:
        _leak(weights, self.leakage)
        _descend(weights, self.step_size, jacobian, errors)

    def repeat(self, block: int, weights: Array, jacobian: Array, errors: Array) -> None:
        _descend(weights, self.step_size, jacobian, errors)


class _ScaledStep(NamedTuple):
    step_size: float
    leakage: float
    smoothing: float
    hold: float  # how much of the last power is kept as a lower limit
    fixed_floor: float  # or zero, for a floor that follows the signal
    peak_growth: float  # in one sample
    levels: Array

    def update(self, block: int, weights: Array, jacobian: Array, errors: Array) -> None:
        level, power = self.levels[block], total_power(jacobian)
        if power > level.peak_power:
            if _QUIET * power > level.peak_power:
                level.n_targets, level.last_target = 0, 0.0
            limit = self.peak_growth * level.peak_power
            level.peak_power = min(power, limit) if limit > 0 else power
        power = max(self.smoothing * level.power + power, self.hold * level.power, _TINY)
        level.power = power
        level.error_sum += energy(errors, len(errors))
        level.count += 1
        if level.n_targets <= _MOST_CODES:
            _count_target(level, (errors[0] + dot(weights, jacobian[0], len(weights))).real)
        _leak(weights, self.leakage)
        if power > _TINY:  # else a large error would overflow on its way to a zero step
            _descend(weights, self.step_size / max(power, _floor(self, level)), jacobian, errors)
        if level.count % _FLOOR_PERIOD == 0:
            _measure_safe_power(level, weights)

    def repeat(self, block: int, weights: Array, jacobian: Array, errors: Array) -> None:
        level = self.levels[block]
        power = max(level.power, total_power(jacobian), _floor(self, level))
        if power > _TINY:
            _descend(weights, self.step_size / power, jacobian, errors)

    def recover(self, excess: float) -> bool:
        for block in range(len(self.levels)):
            level = self.levels[block]
            if level.former_peak_power == 0:
                level.former_peak_power = level.peak_power
                level.former_error_power = level.error_power
            level.peak_weight_power, level.safe_power = 0.0, math.inf
        return True

    def memory(self) -> Memory:
        return {name: self.levels[name] for name in self.levels.dtype.names or ()}


@kernel
def _floor(rule: _ScaledStep, level: Any) -> float:
    if rule.fixed_floor > 0:
        return rule.fixed_floor
    return min(_QUIET * level.peak_power, level.safe_power)


@kernel
def _count_target(level: Any, target: float) -> None:
    last = level.last_target
    if target**2 > _QUIET * last**2 and abs(target - last) > 1e-9 * abs(last):
        level.n_targets, level.last_target = level.n_targets + 1, target


@kernel
def _measure_safe_power(level: Any, weights: Array) -> None:
    """Find the gradient power at which errors of the present size would do the weights no harm.

    This lets the floor fall when the whole signal, noise included, has become fainter for good.
    """
    level.error_power = max(
        0.75 * level.error_power + 0.25 * level.error_sum / _FLOOR_PERIOD, _TINY
    )
    # After a restart, the input is as it was, yet the errors are larger. So the weights that were
    # dropped had not fitted noise, and the loud input was a fault, which must not set the floor.
    is_missed = level.error_sum > _FLOOR_PERIOD * _MISSED * level.former_error_power
    if is_missed and level.power < level.former_peak_power:
        level.peak_power, level.former_peak_power = level.former_peak_power, 0.0
    level.peak_weight_power = max(level.peak_weight_power, energy(weights, len(weights)))
    # So was a loud opening, if even its outputs would not stand clear of the errors that follow.
    if level.count <= _OPENING and _TINY < level.power < _QUIET * level.peak_power:
        loudest = level.peak_power * level.peak_weight_power / len(weights)
        if loudest < _LEAST_SIGNAL_TO_NOISE * level.error_sum / _FLOOR_PERIOD:
            level.peak_power = level.power
    # And so was a loud passage whose targets were stuck.
    if level.n_targets <= _MOST_CODES and _TINY < level.power < level.peak_power / _GLITCH_RISE:
        level.peak_power, level.n_targets, level.last_target = level.power, 0, 0.0
    level.error_sum = 0.0
    if level.peak_weight_power > 0:
        noise = len(weights) * level.error_power / level.peak_weight_power
        level.safe_power = _SAFE_SIGNAL_TO_NOISE * noise


def _start_scaled_step(
    layout: Layout,
    step_size: float,
    leakage: float,
    *,
    smoothing: float = 0.0,
    hold: float = 0.0,
    floor: float | None = None,
) -> _ScaledStep:
    levels = records(
        layout.n_blocks,
        power=float,  # of the gradient: smoothed, or its envelope
        peak_power=float,
        error_sum=float,
        error_power=float,
        peak_weight_power=float,
        safe_power=float,
        former_peak_power=float,  # before a restart
        former_error_power=float,
        n_targets=int,  # loud ones that differed, since the input last grew loud
        last_target=float,
        count=int,
    )
    levels["safe_power"] = math.inf
    growth = _GLITCH_RISE ** (1 / layout.width)
    return _ScaledStep(step_size, leakage, smoothing, hold, floor or 0.0, growth, levels)


@dataclasses.dataclass(frozen=True)
class PerSynapse(Rule):
    """The smoothed normalised rule, with one normaliser for each synapse of wavelets φ.

    It was published with the double wavelet-neuron, and does ``power = smoothing * power + |φ|**2``
    and ``w += error * gradient / power``, from a power of 1. Every synapse corrects the whole
    error, so with n inputs `smoothing` must exceed about ``1 - 2 / (n + 1)``. `Kalman` is far more
    accurate on the same model.

    Examples
    --------
    >>> import neurodyn as nd
    >>> published = nd.Learner(nd.models.DoubleWaveletNeuron(5, bypass=False), PerSynapse(0.9))
    """

    smoothing: float = 0.9
    remedy: ClassVar[str] = "Raise smoothing, or use the Kalman rule."

    def __post_init__(self) -> None:
        check_field(self, "smoothing", as_real, above=0, at_most=1)

    def start(self, layout: Layout) -> Any:
        """Return a kernel that has seen no sample."""
        if not hasattr(layout.model, "synapses"):
            raise TypeError(
                "PerSynapse is for DoubleWaveletNeuron; with other models use "
                "Normalized(1.0, smoothing=...), which has one normaliser."
            )
        edges, features = layout.model.synapses()
        return _Synapses(self.smoothing, edges, features, np.ones((len(features), len(edges) - 1)))


class _Synapses(NamedTuple):
    smoothing: float
    edges: Array
    features: Array  # the model fills these
    powers: Array

    def update(self, block: int, weights: Array, jacobian: Array, errors: Array) -> None:
        for i in range(len(self.edges) - 1):
            power = energy(self.features[block, self.edges[i] :], self.edges[i + 1] - self.edges[i])
            self.powers[block, i] = self.smoothing * self.powers[block, i] + power
        _step_synapses(self, block, weights, jacobian[0], errors[0])

    def repeat(self, block: int, weights: Array, jacobian: Array, errors: Array) -> None:
        _step_synapses(self, block, weights, jacobian[0], errors[0])

    def memory(self) -> Memory:
        return {"powers": self.powers}


@kernel
def _step_synapses(
    rule: _Synapses, block: int, weights: Array, gradient: Array, error: float
) -> None:
    for i in range(len(rule.edges) - 1):
        start, step = rule.edges[i], error / (rule.powers[block, i] + _SYNAPSE_FLOOR)
        add_scaled(weights[start:], step, gradient[start:], rule.edges[i + 1] - start)
