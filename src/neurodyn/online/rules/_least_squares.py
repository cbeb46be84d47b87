"""RLS and Kalman: second-order rules, which keep a covariance and cost O(weights²) a sample.

Each weight's gradient is measured against a *reference power*. A model that knows the size of its
weights fixes those. Otherwise they are the largest squared gradients so far, and the prior is set
in those terms and fades in stages during a warm-up: it may be firm at first, so that the early fits
through barely enough points stay tame, and is taken back exactly, to leave plain least squares.
"""

import dataclasses
import math
from typing import Any, ClassVar, NamedTuple

import numpy as np

from neurodyn._checks import Array, as_real, check_field
from neurodyn._memory import check_fits
from neurodyn._native.jit import kernel, subroutine
from neurodyn._native.lanes import short_loop
from neurodyn._native.vectors import add_scaled, aligned_zeros, copy, dot, energy, padded, squared
from neurodyn._state import Memory
from neurodyn.online._contracts import Layout, Rule
from neurodyn.online.rules._standardize import on_centred_columns
from neurodyn.online.rules._ud_factors import (
    absorb,
    add_product,
    assign,
    variance_of,
    widen,
    zero_covariances,
)

# The signal-to-noise ratio that RLS assumes for a scaled model. Where the gradient depends on the
# weights, early gradients mislead, and must be trusted less.
_LINEAR_CONFIDENCE, _NONLINEAR_CONFIDENCE = 1e4, 1e1
_DRIFT = 1e-3
# Large early steps throw a recurrent model into saturation or oscillation, and its early gradients
# are so far out that it must go on forgetting them.
_RECURRENT_CONFIDENCE, _RECURRENT_DRIFT = 0.1, 0.03

_TINY = 1e-280
# The prior's weight, in samples of the largest size, in each stage of as many samples as weights.
_GRADUAL_PRIOR = (1e-1, 1e-1, 1e-3, 1e-5, 1e-7, 1e-9, 1e-11, 1e-13)
# Forgetting stops where the errors could move a weight by a tenth of its natural size, but always
# leaves it between these many samples' worth of information.
_TOLERATED_SPREAD = 1e-2
_LEAST_INFORMATION, _MOST_INFORMATION = 1e-13, 1e-4
_REFERENCE_GROWTH = 4.0  # in one sample, so that a glitch is not taken for the signal's size
_SILENCE = 8  # samples with no gradient after which time stands still
_ERROR_MEMORY = 50
_LEAST_NOISE = 1e-12  # as a share of the largest at the start
_EXACT_NOISE_WIDTH = 16
# A weight drifts less while its squared gradient is this many times its reference. Otherwise the
# drift would steer a sensitive recurrent model, which would stray as soon as learning stopped.
_SENSITIVE = 1e3
_HOPELESS = 1e12


@dataclasses.dataclass(frozen=True)
class RLS(Rule):
    """Recursive least squares: minimise the sum of ``forgetting**age * |error|**2``.

    Forgetting stops in any direction that the input has ceased to excite, so silence, a tone or a
    stuck sensor cannot wind it up.

    Parameters
    ----------
    forgetting : float, optional
        Above 0 and at most 1. The memory is about ``1 / (1 - forgetting)`` samples, by default
        1000 or 100 for each weight, whichever is more.
    initial_covariance : float, optional
        The reciprocal of a ridge penalty. By default scaled models get a light ridge, and `FIR` and
        `Linear` give plain least squares in any units. With ``forgetting=1.0`` that holds from the
        first sample for `Linear`, and after two for each weight for `FIR`. Otherwise a ridge
        steadies the first fits, and is gone after eight samples for each weight.

    Examples
    --------
    >>> import neurodyn as nd
    >>> learner = nd.Learner(nd.models.Linear(1, bias=True), RLS(forgetting=1.0))
    >>> _ = learner.run(range(20), [2 * x + 5 for x in range(20)])
    >>> learner.weights.round(8)
    array([2., 5.])
    """

    forgetting: float | None = None
    _: dataclasses.KW_ONLY
    initial_covariance: float | None = None
    remedy: ClassVar[str] = "Lower initial_covariance, raise forgetting, or use the Kalman rule."

    def __post_init__(self) -> None:
        check_field(self, "forgetting", as_real, above=0, at_most=1)
        check_field(self, "initial_covariance", as_real, above=0)

    def is_bounded(self) -> bool:
        """Return True."""
        return True

    def is_self_tuning(self) -> bool:
        """Tell whether all settings were left out."""
        return self.forgetting is None and self.initial_covariance is None

    def shares_covariance(self) -> bool:
        """Return True."""
        return True

    def start(self, layout: Layout) -> Any:
        """Return a kernel that has seen no sample."""
        stages: tuple[float, ...] = _GRADUAL_PRIOR
        if self.forgetting == 1:
            # While a delay line fills, least squares is a deconvolution, and magnifies the noise.
            stages = stages[-1:] if layout.raw_columns else (stages[0], stages[-1])
        return _start_estimator(
            layout,
            self.initial_covariance,
            _LINEAR_CONFIDENCE if layout.linear else _NONLINEAR_CONFIDENCE,
            forgetting=self.forgetting or 1 - 1 / max(1000, 100 * layout.width),
            noise=1.0,
            stages=stages,
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Kalman(Rule):
    """The (extended) Kalman filter on weights that follow a random walk.

    With q = P g and c = noise + gᵀq for a gradient g, it does ``w += q * error / c`` and
    ``P += process_noise * I - q qᵀ / c``. With more than 16 weights, each gets its process noise
    in turn, saved up, which keeps the cost quadratic.

    Parameters
    ----------
    noise : float, optional
        The variance of the target's noise. By default, the recent mean squared error.
    process_noise : float, optional
        The variance of each weight's change in one sample. By default it is in proportion to the
        noise, and small enough to cost about one percent of the mean squared error, or five for a
        recurrent model.
    initial_covariance : float, optional
        The variance of each weight at the start. By default the model or the data decide.

    Examples
    --------
    >>> import neurodyn as nd
    >>> rule = Kalman(noise=1.0, process_noise=0.0, initial_covariance=3.0)
    >>> learner = nd.Learner(nd.models.Linear(1), rule)
    >>> learner.step(1.0, 4.0), learner.weights
    (0.0, array([3.]))
    """

    noise: float | None = None
    process_noise: float | None = None
    initial_covariance: float | None = None
    remedy: ClassVar[str] = "Raise noise, or lower process_noise or initial_covariance."

    def __post_init__(self) -> None:
        check_field(self, "noise", as_real, above=0)
        check_field(self, "process_noise", as_real, at_least=0)
        check_field(self, "initial_covariance", as_real, above=0)

    def is_bounded(self) -> bool:
        """Return True."""
        return True

    def is_self_tuning(self) -> bool:
        """Tell whether the noise was left out."""
        return self.noise is None

    def shares_covariance(self) -> bool:
        """Tell whether the covariance is free of the errors, and has no noise added."""
        return self.noise is not None and self.process_noise == 0

    def start(self, layout: Layout) -> Any:
        """Return a kernel that has seen no sample."""
        drift = _RECURRENT_DRIFT if layout.recurrent else _DRIFT
        return _start_estimator(
            layout,
            self.initial_covariance,
            _RECURRENT_CONFIDENCE if layout.recurrent else 1.0,
            noise=self.noise,
            process_noise=self.process_noise or 0.0,
            drift=drift / layout.width**2 if self.process_noise is None else 0.0,
        )


class _Estimator(NamedTuple):
    """The kernel of RLS and Kalman. The first axis of each array of state is the block."""

    estimates_noise: bool  # from the errors, in place of `noise`
    follows_gradients: bool  # they set the reference powers, and the errors replace `ceiling`
    fades_prior: bool
    shared: bool  # as in `Layout`
    forgetting: float
    noise: float
    process_noise: float
    drift: float  # process noise as a share of the measurement noise over the reference power
    ceiling: float  # on variance times reference power, under forgetting
    warmup: int  # updates over which the prior fades
    stages: Array  # of that prior; the last one lasts
    columns: Array
    diagonal: Array
    reference_power: Array
    prior: Array  # the information that a fading prior still holds
    origin: Array  # where the prior is centred
    error_power: Array  # (n_blocks, n_rows)
    peak_error_power: Array
    n_updates: Array
    n_silent: Array  # samples since the last that had a gradient
    gradient: Array
    gain: Array

    def update(self, block: int, weights: Array, jacobian: Array, errors: Array) -> None:
        """Let time pass, then take in the rows one after another."""
        if not _measure(self, block, jacobian, errors):
            return
        columns, diagonal, width = self.columns[block], self.diagonal[block], jacobian.shape[1]
        if self.estimates_noise and self.fades_prior and self.n_updates[block] == self.warmup + 1:
            for j in range(width):
                diagonal[j] *= _typical_noise(self, block)
        n_measurements = 1 if self.shared else len(errors)
        if self.follows_gradients:
            _raise_references(self, block, jacobian, n_measurements)
        if self.forgetting < 1:
            _forget(self, block, weights)
        for row in range(n_measurements):
            noise = _noise(self, block, row)
            if noise == 0:
                continue
            copy(self.gradient, jacobian[row], width)
            variance = absorb(columns, diagonal, self.gradient, noise, self.gain)
            step = errors[row] / variance
            add_scaled(weights, step, self.gain, width)
            for later in range(row + 1, len(errors)):
                if self.shared:
                    add_scaled(weights[later * width :], errors[later] / variance, self.gain, width)
                else:
                    errors[later] -= step * dot(jacobian[later], self.gain, width)
        if _is_warming_up(self, block):
            _fade_prior(self, block, weights)
        elif self.process_noise > 0 or self.drift > 0:
            _add_process_noise(self, block)

    def must_split(self, targets: Array) -> bool:
        """Tell whether a target is missing, or P nears the ceilings that each output has."""
        if not self.shared:
            return False
        differ = False
        for i in range(len(targets)):
            short_loop()
            differ |= targets[i] != targets[i]
        if self.follows_gradients and self.forgetting < 1:
            safe = self.forgetting / (2 * _REFERENCE_GROWTH * _MOST_INFORMATION)
            for j in range(self.reference_power.shape[1]):
                short_loop()
                differ |= self.diagonal[0, j] * self.reference_power[0, j] >= safe
        return differ

    def repeat(self, block: int, weights: Array, jacobian: Array, errors: Array) -> None:
        """Apply the gain again. Updating P too would count the sample twice."""
        for row in range(len(errors)):
            noise = _noise(self, block, row)
            if noise > 0:
                columns, diagonal = self.columns[block], self.diagonal[block]
                add_product(columns, diagonal, jacobian[row], errors[row] / noise, weights)

    def recover(self, excess: float) -> bool:
        """Start afresh if the first inputs were mere rounding errors beside the present ones."""
        if excess < _HOPELESS or not self.fades_prior or self.n_updates[0] >= self.warmup:
            return False
        for block in range(len(self.n_updates)):
            self.n_updates[block] = 0
            for j in range(self.reference_power.shape[1]):
                self.columns[block, j, :j] = 0.0
                self.diagonal[block, j] = self.prior[block, j] = 0.0
                self.reference_power[block, j] = 0.0
        return True

    def assume(self, block: int, indices: Array, root: Array) -> None:
        """Learn only the weights at `indices`, as after a fit with this inverse Cholesky factor."""
        if noise := _typical_noise(self, block):
            assign(self.columns[block], self.diagonal[block], indices, np.sqrt(noise) * root)

    def memory(self) -> Memory:
        """Return views of the state."""
        width = self.reference_power.shape[1]
        return {
            "covariance_columns": self.columns[:, :width, :width],
            "covariance_diagonal": self.diagonal[:, :width],
            "reference_power": self.reference_power,
            "prior_information": self.prior,
            "error_power": self.error_power.reshape(-1),
            "peak_error_power": self.peak_error_power.reshape(-1),
            "n_updates": self.n_updates,
            "n_silent": self.n_silent,
        }


@kernel
def _measure(rule: _Estimator, block: int, jacobian: Array, errors: Array) -> bool:
    """Follow the size of the errors, and tell whether the sample counts."""
    informative = has_gradient = False
    share = 1.0 / min(rule.n_updates[block] + 1, _ERROR_MEMORY)
    for row in range(len(errors)):
        if row == 0 or not rule.shared:
            has_gradient = energy(jacobian[row], jacobian.shape[1]) > _TINY
        if has_gradient:
            power, peak = rule.error_power[block, row], rule.peak_error_power[block, row]
            power += share * (squared(errors[row]) - power)
            if rule.n_updates[block] < _ERROR_MEMORY:  # a later spike must not set it for good
                rule.peak_error_power[block, row] = max(peak, power)
            rule.error_power[block, row] = max(power, _LEAST_NOISE * peak)
            informative |= not rule.estimates_noise or rule.error_power[block, row] > 0
    rule.n_updates[block] += informative
    rule.n_silent[block] = 0 if informative else rule.n_silent[block] + 1
    return informative or (rule.forgetting < 1 and rule.n_silent[block] <= _SILENCE)


@kernel
def _is_warming_up(rule: _Estimator, block: int) -> bool:
    return rule.fades_prior and rule.n_updates[block] <= rule.warmup


@kernel
def _noise(rule: _Estimator, block: int, row: int) -> float:
    if not rule.estimates_noise:
        return rule.noise
    # Early errors say little of the noise, so until the prior is gone P is kept relative to it.
    is_early = rule.n_updates[block] > 0 and _is_warming_up(rule, block)
    return 1.0 if is_early else rule.error_power[block, row]


@kernel
def _typical_noise(rule: _Estimator, block: int) -> float:
    total = 0.0
    for row in range(rule.error_power.shape[1]):
        total += _noise(rule, block, row)
    return total / rule.error_power.shape[1]


@kernel
def _prior_level(rule: _Estimator, block: int) -> float:
    """Return the information that the prior should now hold, for a reference power of one."""
    stage = max(rule.n_updates[block] - 1, 0) // rule.reference_power.shape[1]
    return rule.stages[min(stage, len(rule.stages) - 1)] / _typical_noise(rule, block)


@kernel
def _raise_references(rule: _Estimator, block: int, jacobian: Array, n_rows: int) -> None:
    """Follow the largest gradients, and give a prior to each weight that meets its first."""
    references = rule.reference_power[block]
    for row in range(n_rows):
        for j in range(len(references)):
            power, is_first = squared(jacobian[row, j]), references[j] == 0
            if power > references[j] and power > _TINY:
                if is_first and rule.fades_prior:
                    rule.prior[block, j] = _prior_level(rule, block) * power
                    rule.diagonal[block, j] = 1.0 / rule.prior[block, j]
                references[j] = power if is_first else min(power, _REFERENCE_GROWTH * references[j])


@kernel
def _forget(rule: _Estimator, block: int, weights: Array) -> None:
    """Inflate P, except in the directions that have gone unexcited for too long."""
    diagonal, references, ceiling = rule.diagonal[block], rule.reference_power[block], rule.ceiling
    if rule.follows_gradients:
        output_power = 0.0
        for j in range(len(references)):
            output_power += squared(weights[j]) * references[j]
        ceiling = _TOLERATED_SPREAD * output_power / max(rule.error_power[block, 0], _TINY)
        ceiling = min(max(ceiling, 1 / _MOST_INFORMATION), 1 / _LEAST_INFORMATION)
    growth = 1.0 / rule.forgetting
    for j in range(len(references)):
        has_room = (diagonal[j] * growth * references[j] < ceiling) & (references[j] > 0)
        diagonal[j] *= growth if has_room else 1.0


@subroutine
def _fade_prior(rule: _Estimator, block: int, weights: Array) -> None:
    """Move the prior towards its present level, by measurements that each weight is at its origin.

    A weight whose gradient has outgrown its prior is seen to at once. Lowering goes in turns.
    """
    columns, diagonal, prior = rule.columns[block], rule.diagonal[block], rule.prior[block]
    level, width = _prior_level(rule, block), len(prior)
    turn = (rule.n_updates[block] - 1) % width
    for j in range(width):
        prior[j] *= rule.forgetting
        wanted = level * rule.reference_power[block, j]
        while wanted > 10 * prior[j] or (j == turn and wanted < 0.5 * prior[j]):
            change = max(wanted, 0.01 * prior[j]) - prior[j]
            # Taking back more than is there, through rounding, would leave P indefinite.
            if change < 0 and not -change * variance_of(columns, diagonal, j) < 0.995:
                break
            rule.gradient[:] = 0.0
            rule.gradient[j] = 1.0
            variance = absorb(columns, diagonal, rule.gradient, 1.0 / change, rule.gain)
            for k in range(len(weights) // width):  # a shared block has weights for each output
                own = weights[k * width :]
                add_scaled(own, (rule.origin[block + k, j] - own[j]) / variance, rule.gain, width)
            prior[j] += change


@kernel
def _add_process_noise(rule: _Estimator, block: int) -> None:
    """Add it to each weight in turn, since adding it to all would cost O(weights³) a sample."""
    diagonal, width = rule.diagonal[block], rule.reference_power.shape[1]
    exact = rule.process_noise > 0 and width <= _EXACT_NOISE_WIDTH
    first = 0 if exact else rule.n_updates[block] % width
    for j in range(first, width if exact else first + 1):
        if diagonal[j] == 0 or rule.reference_power[block, j] == 0:
            continue
        power = max(rule.reference_power[block, j], squared(rule.gradient[j]) / _SENSITIVE)
        rate = rule.process_noise + rule.drift * _typical_noise(rule, block) / power
        widen(rule.columns[block], diagonal, j, rate if exact else width * rate, rule.gain)


def _start_estimator(
    layout: Layout,
    initial_covariance: float | None,
    confidence: float,
    *,
    noise: float | None,
    forgetting: float = 1.0,
    process_noise: float = 0.0,
    drift: float = 0.0,
    stages: tuple[float, ...] = _GRADUAL_PRIOR,
) -> Any:
    """Return a kernel with no sample seen. By default P starts at `confidence` * spread²."""
    n_blocks, width = shape = layout.n_blocks, layout.width
    size = 2.0 * n_blocks * width**2 * np.dtype(layout.dtype).itemsize  # `run` keeps a copy
    check_fits(size, f"The covariance of {width:,} weights", "Use the Normalized rule.")
    columns, padded_diagonal = zero_covariances(n_blocks, width, layout.dtype)
    diagonal, references = padded_diagonal[:, :width], aligned_zeros(shape)
    if layout.spread is not None:
        references[:] = layout.spread[:n_blocks] ** -2.0
        diagonal[:] = confidence / references
    if initial_covariance is not None:
        diagonal[:] = initial_covariance
    fades_prior = layout.spread is None and initial_covariance is None
    estimator = _Estimator(
        estimates_noise=noise is None,
        follows_gradients=layout.spread is None,
        fades_prior=fades_prior,
        shared=layout.shared,
        forgetting=forgetting,
        noise=math.nan if noise is None else noise,
        process_noise=process_noise,
        drift=drift,
        ceiling=max(confidence, float((diagonal * references).max())) * (1 + 1e-9),
        warmup=len(_GRADUAL_PRIOR) * width,
        stages=np.array(stages),
        columns=columns,
        diagonal=padded_diagonal,
        reference_power=references,
        prior=np.zeros(shape),
        origin=layout.start,
        error_power=np.zeros((n_blocks, layout.n_rows)),
        peak_error_power=np.zeros((n_blocks, layout.n_rows)),
        n_updates=np.zeros(n_blocks, np.int64),
        n_silent=np.zeros(n_blocks, np.int64),
        gradient=aligned_zeros(padded(width), layout.dtype),
        gain=aligned_zeros(padded(width), layout.dtype),
    )
    # A covariance or process noise that the user gives is meant for the weights as they stand.
    is_centred = fades_prior and not process_noise
    return on_centred_columns(estimator, layout) if is_centred else estimator
