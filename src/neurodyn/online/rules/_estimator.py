"""The recursive estimator behind RLS and Kalman, and how it does without knowing the units.

Each weight has a *unit*: the power that its gradient is measured against. A model that knows the
size of its weights fixes the units. Otherwise they are the largest squared gradients so far, and
the prior is set in those terms and in stages: it may be firm at first, so that the early fits
through barely enough points stay tame, and is taken back exactly, to leave plain least squares.
"""

from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._memory import check_fits
from neurodyn._native.jit import kernel, subroutine
from neurodyn._native.lanes import short_loop
from neurodyn._native.vectors import add_scaled, aligned_zeros, copy, dot, energy, padded, squared
from neurodyn._state import Memory
from neurodyn.online._contracts import Layout
from neurodyn.online.rules._columns import on_centred_columns
from neurodyn.online.rules._factors import (
    absorb,
    add_product,
    assign,
    variance_of,
    widen,
    zero_covariances,
)

_TINY = 1e-280
# The prior's weight, in samples of the largest size, in each stage of as many samples as weights.
GRADUAL_PRIOR = (1e-1, 1e-1, 1e-3, 1e-5, 1e-7, 1e-9, 1e-11, 1e-13)
# Forgetting stops where the errors could move a weight by a tenth of its natural size, but always
# leaves it between these many samples' worth of information.
_TOLERATED_SPREAD = 1e-2
_LEAST_INFORMATION, _MOST_INFORMATION = 1e-13, 1e-4
_UNIT_GROWTH = 4.0  # in one sample, so that a glitch is not taken for the signal's size
_SILENCE = 8  # samples with no gradient after which time stands still
_ERROR_MEMORY = 50
_LEAST_NOISE = 1e-12  # as a share of the largest
_EXACT_NOISE_WIDTH = 16
# A weight drifts less while its squared gradient is more than this many units. Otherwise the drift
# would steer a sensitive recurrent model, which would then stray as soon as learning stopped.
_SENSITIVE = 1e3
_HOPELESS = 1e12


class Estimator(NamedTuple):
    """The kernel of RLS and Kalman. The first axis of each array of state is the block."""

    forgetting: float
    noise: float  # zero if it follows the errors
    process_noise: float
    drift: float  # process noise as a share of the measurement noise, in each weight's unit
    ceiling: float  # on variance times unit, under forgetting; zero if the units follow the data
    youth: int  # samples over which the prior is managed; zero if it is fixed
    stages: Array  # of that prior; the last one lasts
    columns: Array
    diagonal: Array
    units: Array
    prior: Array  # the information that the managed prior still holds
    origin: Array  # where the prior is centred
    error_power: Array  # (n_blocks, n_rows)
    peak_error_power: Array
    age: Array
    silence: Array
    gradient: Array
    gain: Array
    variance: Array  # of the last error

    def update(self, block: int, weights: Array, jacobian: Array, errors: Array) -> None:
        """Let time pass, then take in the rows one after another."""
        if not _measure(self, block, jacobian, errors):
            return
        columns, diagonal, width = self.columns[block], self.diagonal[block], len(weights)
        young = self.age[block] <= self.youth
        if self.noise == 0 and 0 < self.youth == self.age[block] - 1:
            for j in range(width):
                diagonal[j] *= _typical_noise(self, block)
        if self.ceiling == 0:
            _follow_units(self, block, jacobian)
        if self.forgetting < 1:
            _forget(self, block, weights)
        for row in range(len(errors)):
            noise = _noise(self, block, row)
            if noise == 0:
                continue
            copy(self.gradient, jacobian[row], width)
            self.variance[0] = absorb(columns, diagonal, self.gradient, noise, self.gain)
            step = errors[row] / self.variance[0]
            add_scaled(weights, step, self.gain, width)
            for later in range(row + 1, len(errors)):
                errors[later] -= step * dot(jacobian[later], self.gain, width)
        if young:
            _manage_prior(self, block, weights)
        elif self.process_noise > 0 or self.drift > 0:
            _add_process_noise(self, block)

    def common(self) -> list[Array]:
        """Return the state that outputs with the same features can share."""
        return [self.age, self.silence, self.diagonal, self.units, self.prior, self.columns]

    def must_part(self) -> bool:
        """Tell whether P could now depend on the errors or the weights, or the gain be lost."""
        apart = self.noise == 0 or self.process_noise + self.drift > 0 or self.age[0] <= self.youth
        if self.ceiling == 0 and self.forgetting < 1:
            safe = self.forgetting / (2 * _UNIT_GROWTH * _MOST_INFORMATION)  # below any ceiling
            for j in range(self.units.shape[1]):
                short_loop()
                apart |= not 0 < self.diagonal[0, j] * self.units[0, j] < safe
        return apart

    def follow(self, block: int, weights: Array, jacobian: Array, errors: Array) -> None:
        """Apply the gain of the first block."""
        if _measure(self, block, jacobian, errors):
            add_scaled(weights, errors[0] / self.variance[0], self.gain, len(weights))

    def repeat(self, block: int, weights: Array, jacobian: Array, errors: Array) -> None:
        """Apply the gain again. Updating P too would count the sample twice."""
        for row in range(len(errors)):
            noise = _noise(self, block, row)
            if noise > 0:
                columns, diagonal = self.columns[block], self.diagonal[block]
                add_product(columns, diagonal, jacobian[row], errors[row] / noise, weights)

    def recover(self, excess: float) -> bool:
        """Start afresh if the first inputs were mere rounding errors beside the present ones."""
        if excess < _HOPELESS or self.age[0] >= self.youth:
            return False
        for block in range(len(self.age)):
            self.age[block] = 0
            for j in range(self.units.shape[1]):
                self.columns[block, j, :j] = 0.0
                self.diagonal[block, j] = self.units[block, j] = self.prior[block, j] = 0.0
        return True

    def assume(self, block: int, indices: Array, root: Array) -> None:
        """Learn only the weights at `indices`, as after a fit with this inverse Cholesky factor."""
        if noise := _typical_noise(self, block):
            assign(self.columns[block], self.diagonal[block], indices, np.sqrt(noise) * root)

    def memory(self) -> Memory:
        """Return views of the state."""
        names, width = "units prior error_power peak_error_power age silence", self.units.shape[1]
        factors = {"columns": self.columns[:, :width, :width], "diagonal": self.diagonal[:, :width]}
        return factors | {name: getattr(self, name) for name in names.split()}


@kernel
def _measure(rule: Estimator, block: int, jacobian: Array, errors: Array) -> bool:
    """Follow the size of the errors, and tell whether the sample counts."""
    informative = False
    share = 1.0 / min(rule.age[block] + 1, _ERROR_MEMORY)
    for row in range(len(errors)):
        if energy(jacobian[row], jacobian.shape[1]) > _TINY:
            power, peak = rule.error_power[block, row], rule.peak_error_power[block, row]
            power += share * (squared(errors[row]) - power)
            rule.peak_error_power[block, row] = max(peak, power)
            rule.error_power[block, row] = max(power, _LEAST_NOISE * peak)
            informative |= rule.noise + rule.error_power[block, row] > 0
    rule.age[block] += informative
    rule.silence[block] = 0 if informative else rule.silence[block] + 1
    return informative or (rule.forgetting < 1 and rule.silence[block] <= _SILENCE)


@kernel
def _noise(rule: Estimator, block: int, row: int) -> float:
    if rule.noise > 0:
        return rule.noise
    # Young errors say little of the noise, so until the prior is gone P is kept relative to it.
    return 1.0 if 0 < rule.age[block] <= rule.youth else rule.error_power[block, row]


@kernel
def _typical_noise(rule: Estimator, block: int) -> float:
    total = 0.0
    for row in range(rule.error_power.shape[1]):
        total += _noise(rule, block, row)
    return total / rule.error_power.shape[1]


@kernel
def _prior_level(rule: Estimator, block: int) -> float:
    """Return the information that the prior should now hold, for a unit of one."""
    stage = max(rule.age[block] - 1, 0) // rule.units.shape[1]
    return rule.stages[min(stage, len(rule.stages) - 1)] / _typical_noise(rule, block)


@kernel
def _follow_units(rule: Estimator, block: int, jacobian: Array) -> None:
    """Raise the units, and give a prior to each weight that meets its first gradient."""
    units = rule.units[block]
    for row in range(len(jacobian)):
        for j in range(len(units)):
            power = squared(jacobian[row, j])
            if power > units[j] and power > _TINY:
                if units[j] == 0 and rule.youth > 0:
                    rule.prior[block, j] = _prior_level(rule, block) * power
                    rule.diagonal[block, j] = 1.0 / rule.prior[block, j]
                units[j] = min(power, _UNIT_GROWTH * units[j]) if units[j] > 0 else power


@kernel
def _forget(rule: Estimator, block: int, weights: Array) -> None:
    """Inflate P, except in the directions that have gone unexcited for too long."""
    diagonal, units, ceiling = rule.diagonal[block], rule.units[block], rule.ceiling
    if ceiling == 0:
        output_power = 0.0
        for j in range(len(units)):
            output_power += squared(weights[j]) * units[j]
        ceiling = _TOLERATED_SPREAD * output_power / max(rule.error_power[block, 0], _TINY)
        ceiling = min(max(ceiling, 1 / _MOST_INFORMATION), 1 / _LEAST_INFORMATION)
    growth = 1.0 / rule.forgetting
    for j in range(len(units)):
        has_room = (diagonal[j] * growth * units[j] < ceiling) & (units[j] > 0)
        diagonal[j] *= growth if has_room else 1.0


@subroutine
def _manage_prior(rule: Estimator, block: int, weights: Array) -> None:
    """Move the prior towards its present level, by measurements that each weight is at its origin.

    A weight whose gradient has outgrown its prior is seen to at once. Lowering goes in turns.
    """
    columns, diagonal, prior = rule.columns[block], rule.diagonal[block], rule.prior[block]
    level, turn = _prior_level(rule, block), (rule.age[block] - 1) % len(weights)
    for j in range(len(weights)):
        prior[j] *= rule.forgetting
        wanted = level * rule.units[block, j]
        while wanted > 10 * prior[j] or (j == turn and wanted < 0.5 * prior[j]):
            change = max(wanted, 0.01 * prior[j]) - prior[j]
            # Taking back more than is there, through rounding, would leave P indefinite.
            if change < 0 and not -change * variance_of(columns, diagonal, j) < 0.995:
                break
            rule.gradient[:] = 0.0
            rule.gradient[j] = 1.0
            variance = absorb(columns, diagonal, rule.gradient, 1.0 / change, rule.gain)
            step = (rule.origin[block, j] - weights[j]) / variance
            add_scaled(weights, step, rule.gain, len(weights))
            prior[j] += change


@kernel
def _add_process_noise(rule: Estimator, block: int) -> None:
    """Add it to each weight in turn, since adding it to all would cost O(weights³) a sample."""
    diagonal, width = rule.diagonal[block], rule.units.shape[1]
    exact = rule.process_noise > 0 and width <= _EXACT_NOISE_WIDTH
    first = 0 if exact else rule.age[block] % width
    for j in range(first, width if exact else first + 1):
        if diagonal[j] == 0 or rule.units[block, j] == 0:
            continue
        unit = max(rule.units[block, j], squared(rule.gradient[j]) / _SENSITIVE)
        rate = rule.process_noise + rule.drift * _typical_noise(rule, block) / unit
        widen(rule.columns[block], diagonal, j, rate if exact else width * rate, rule.gain)


def start_estimator(
    layout: Layout,
    initial_covariance: float | None,
    confidence: float,
    *,
    forgetting: float = 1.0,
    noise: float = 0.0,
    process_noise: float = 0.0,
    drift: float = 0.0,
    stages: tuple[float, ...] = GRADUAL_PRIOR,
) -> Any:
    """Return a kernel with no sample seen. By default P starts at `confidence` * spread²."""
    n_blocks, width = shape = layout.n_blocks, layout.width
    size = 2.0 * n_blocks * width**2 * np.dtype(layout.dtype).itemsize  # `run` keeps a copy
    check_fits(size, f"The covariance of {width:,} weights", "Use the Normalized rule.")
    columns, padded_diagonal = zero_covariances(n_blocks, width, layout.dtype)
    diagonal, units, ceiling = padded_diagonal[:, :width], aligned_zeros(shape), 0.0
    if layout.spread is not None:
        units[:] = layout.spread**-2.0
        diagonal[:] = confidence / units
    if initial_covariance is not None:
        diagonal[:] = initial_covariance
    if layout.spread is not None:
        ceiling = max(confidence, float((diagonal * units).max())) * (1 + 1e-9)
    managed = layout.spread is None and initial_covariance is None
    estimator = Estimator(
        forgetting,
        noise,
        process_noise,
        drift,
        ceiling,
        youth=len(GRADUAL_PRIOR) * width * managed,
        stages=np.array(stages),
        columns=columns,
        diagonal=padded_diagonal,
        units=units,
        prior=np.zeros(shape),
        origin=layout.start,
        error_power=np.zeros((n_blocks, layout.n_rows)),
        peak_error_power=np.zeros((n_blocks, layout.n_rows)),
        age=np.zeros(n_blocks, np.int64),
        silence=np.zeros(n_blocks, np.int64),
        gradient=aligned_zeros(padded(width), layout.dtype),
        gain=aligned_zeros(padded(width), layout.dtype),
        variance=np.ones(1),
    )
    # A covariance or process noise that the user gives is meant for the weights as they stand.
    return on_centred_columns(estimator, layout) if managed and not process_noise else estimator
