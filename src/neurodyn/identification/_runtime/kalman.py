"""The extended Kalman filter of a model's members, which `predict`, estimators and MPC all run.

Each member has the state ``x = [z; loads on the inputs; disturbances of the outputs]``, and

    x⁺ = F(x, u) + K e + w,    y = G(x, u) + e,

with white noises e and w. A physical model has no K. A black box has no w: it is its own steady
filter, so the covariance is only what a gap or a wrong start has added, and once that has died away
a sample costs no more than a simulation.

One error that is too large for noise is taken for a glitch, and clipped. Two in a row mean that the
state is wrong, and widen the covariance. The noise may be larger than in training, so both are
judged by its recent level. Errors that keep to one side are no noise: they show that the plant has
changed, and widen the covariance too. This file takes one sample; `filter` holds the memory, and
`c_templates` has the same filter in C.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._linalg.matrices import ADJOINT, PLAIN, add_row, multiply, product
from neurodyn._native.calls import call_bound
from neurodyn._native.handles import contents
from neurodyn._native.jit import kernel, subroutine
from neurodyn._native.lanes import LANES, lanes_at, reals, repeat, short_loop
from neurodyn._native.vectors import copy
from neurodyn.networks import BLOWN_UP, robust_mean_of

# In standard deviations of the one-step error.
SURPRISE, GLITCH = 4.5, 10.0
# The plant is taken to start at rest, unless it surprises within this long after the dead time.
EARLY_SAMPLES = 256
# A covariance that adds less than this share to the variance of the errors has died away.
NEGLIGIBLE = 1e-4
# The weight of a new error in the level of the noise, and in the errors' recent mean.
LEVEL_RATE, BIAS_RATE = 0.02, 0.1
# The square of that mean which is too large for white errors of unit size.
ASTRAY = SURPRISE**2 * BIAS_RATE / (2 - BIAS_RATE)

# The samples so far; when a start stops being early; samples left until the covariance is dropped;
# and whether the last error surprised, and whether the start was reset.
COUNT, DEADLINE, UNSETTLED, SURPRISED, WAS_RESET = range(5)
CORRECT, ADVANCE = 1, 2  # what a call does, beside predicting
PREDICTION, VARIANCE, ESTIMATE = range(3)


class Tables(NamedTuple):
    """A filter as arrays, most of which have a row for each member."""

    address: int
    n_states: int
    size: int  # of x. Its rows are padded to whole vectors, with room for e
    tracks_covariance: bool
    has_steps: bool
    bias_rate: float
    dead_time: int
    channels: Array  # the index and the dead time of each input that the members see
    input_scaling: Array
    output_scaling: Array
    starts: Array
    poles: Array  # 1 for z and the loads
    gains: Array  # transposed
    noise: Array
    steps: Array
    priors: Array
    sensor_shares: Array  # of e, which is the sensor's and not the plant's
    # The memory.
    status: Array
    levels: Array  # each output's recent squared error about its bias, over its variance
    biases: Array  # and its recent mean error, over its standard deviation
    past: Array  # a ring of inputs
    states: Array  # before a measurement
    corrected: Array  # after it, and then e
    covariances: Array  # of the states
    joint: Array  # the covariances of the corrected
    # Scratch.
    drive: Array
    points: Array
    decays: Array  # of the disturbances, over a horizon
    outputs: Array
    slopes: Array
    no_slopes: Array
    expected: Array
    means: Array
    errors: Array  # and then the measurements, with glitches clipped
    shares: Array
    overruled: Array
    transition: Array
    rows: Array  # of each output's slopes by the corrected
    work: Array  # square, and zero below the first `size` rows


@kernel
def take(
    held: Any, u: Array, y: Array, k: int, results: Array, phases: int, is_one_step: bool
) -> bool:
    """Do the `phases` of sample `k`, and tell whether it was taken."""
    f = contents(held)
    status, n_seen, is_valid = f.status, 0, True
    for channel in range(u.shape[1]):
        short_loop()
        is_valid &= math.isfinite(u[k, channel])
    for output in range(y.shape[1]):
        short_loop()
        n_seen += not math.isnan(y[k, output])
        is_valid &= not math.isinf(y[k, output])
    if not is_valid:
        return False
    for column in range(f.drive.shape[1]):
        short_loop()
        delay, f.drive[0, column] = f.channels[1, column], standardised(f, u, k, column)
        if delay:
            f.drive[0, column] = f.past[(int(status[COUNT]) - delay) % len(f.past), column]
    if phases != ADVANCE:
        has_gap = n_seen < y.shape[1] and (n_seen > 0 or status[DEADLINE] >= 0)
        is_due = status[WAS_RESET] > 0 and status[COUNT] == f.dead_time
        is_tracking = f.tracks_covariance and (has_gap or is_due or f.has_steps)
        is_tracking = status[UNSETTLED] > 0 or (is_tracking and n_seen + status[DEADLINE] >= 0)
        _expect(held, is_tracking)
        is_sound = combine(held, f.expected, f.means)
        for output in range(y.shape[1] * is_one_step):
            short_loop()
            results[k, PREDICTION, output] = restored(f, output)
        if not phases or not (is_sound or n_seen):
            return False
        if has_gap and is_tracking:
            status[UNSETTLED] = f.size + 1
        if is_due:  # until now the state answered to inputs that were not recorded
            _widen(held, 1.0)
        if f.has_steps and n_seen and status[DEADLINE] < 0:  # a start this near rest goes unseen
            _widen(held, SURPRISE**2 * f.noise[0, 0])
        if not is_sound:
            _restart(held)
        _correct(held, y, k, results, n_seen, is_tracking)
    if phases & ADVANCE:
        _advance(held, phases == ADVANCE)
        for column in range(f.drive.shape[1]):
            short_loop()
            f.past[int(status[COUNT]) % len(f.past), column] = standardised(f, u, k, column)
        status[COUNT] += 1
    return True


@kernel
def standardised(f: Tables, u: Array, k: int, column: int) -> float:
    """Return one of the members' inputs at sample `k`, without its dead time."""
    channel = f.channels[0, column]
    return (u[k, channel] - f.input_scaling[0, channel]) / f.input_scaling[1, channel]


@kernel
def restored(f: Tables, output: int) -> float:
    """Return the members' mean of an output, in the user's units."""
    return f.means[output] * f.output_scaling[1, output] + f.output_scaling[0, output]


@kernel
def copy_rows(to: Array, source: Array) -> None:
    """Copy one padded matrix into another."""
    copy(reals(to), reals(source), to.size)


@kernel
def disturbance(f: Tables, states: Array, member: int, output: int) -> float:
    """Return what the disturbances in `states` add to an output."""
    total, entry = 0.0, f.slopes.shape[3] + output
    while entry < f.size:  # a range with a step would cost a division
        short_loop()
        total += states[np.uint64(member), np.uint64(entry)]
        entry += f.noise.shape[1]
    return total


@subroutine
def combine(held: Any, values: Array, means: Array) -> bool:
    """Fill in the members' robust mean of each output, and tell whether none has blown up."""
    f, is_sound = contents(held), True
    for output in range(len(means)):
        means[output], is_plain = robust_mean_of(values, output, f.shares)
        is_sound &= abs(means[output]) < BLOWN_UP
        if not is_plain and math.isfinite(means[output]):
            f.overruled[0] = True
    return is_sound


@subroutine
def _expect(held: Any, with_slopes: bool) -> None:
    """Fill in the expected outputs. Without slopes, leave the next z in the points."""
    f = contents(held)
    copy_rows(f.points, f.states)
    slopes = f.slopes if with_slopes else f.no_slopes
    call_bound(f.address, f.points, f.drive, f.outputs, slopes, not with_slopes)
    for member in range(len(f.states)):
        for output in range(f.noise.shape[1]):
            added = disturbance(f, f.states, member, output)
            f.expected[member, output] = f.outputs[member, 0, output] + added
            for entry in range(f.slopes.shape[3] * with_slopes):
                short_loop()
                f.rows[member, output, entry] = f.slopes[member, 0, f.n_states + output, entry]


@kernel
def add_gain(f: Tables, member: int, states: Array) -> None:
    """Finish the next state, whose z is in the points."""
    for at in range(0, states.shape[1], LANES):
        value = f.points[lanes_at(member, at)] * f.poles[lanes_at(member, at)]
        for output in range(f.noise.shape[1]):
            short_loop()
            value += f.corrected[member, f.size + output] * f.gains[member][lanes_at(output, at)]
        states[lanes_at(member, at)] = value


@subroutine
def _widen(held: Any, share: float) -> None:
    f = contents(held)
    f.status[UNSETTLED] = f.size + 1
    for member in range(len(f.states)):
        for entry in range(f.size):
            short_loop()
            f.covariances[member, entry, entry] += share * f.priors[member, entry]


@subroutine
def _restart(held: Any) -> None:
    """Begin again from rest, with the state unknown."""
    f = contents(held)
    copy_rows(f.states, f.starts)
    for member in range(len(f.states)):
        _clear(f.covariances[member])
    _widen(held, 1.0)
    _expect(held, True)
    combine(held, f.expected, f.means)


@subroutine
def _leave_rest(held: Any) -> None:
    """Move z towards its mean, which is zero, as far as the outputs have gone towards theirs.

    The slopes at rest, as in an empty tank, may say nothing of a plant that is running.
    """
    f, along, length = contents(held), 0.0, 1e-300
    for output in range(len(f.means)):
        if not math.isnan(f.errors[output]):
            along -= f.errors[output] * f.means[output]
            length += f.means[output] ** 2
        f.errors[output] += f.means[output]
    share = min(max(along / length, 0.0), 1.0)
    for member in range(len(f.states)):
        for entry in range(f.n_states):
            short_loop()
            f.states[member, entry] *= 1 - share * f.priors[member, entry]
    _expect(held, True)
    combine(held, f.expected, f.means)
    for output in range(len(f.means)):
        f.errors[output] -= f.means[output]


@kernel
def _clear(matrix: Array) -> None:
    for row in range(len(matrix)):
        for at in range(0, matrix.shape[1], LANES):
            short_loop()
            matrix[lanes_at(row, at)] = repeat(0.0)


@kernel
def _correct(held: Any, y: Array, k: int, results: Array, n_seen: int, has_slopes: bool) -> None:
    f = contents(held)
    status, size, n_outputs = f.status, f.size, y.shape[1]
    largest, astray, count = 0.0, 0.0, len(f.states)
    for output in range(n_outputs):
        noise, doubt = 0.0, 0.0
        for member in range(count):
            short_loop()
            noise += f.noise[member, output]
        noise /= count
        if has_slopes:
            doubt = _doubt(held, output)
            if f.has_steps or doubt > NEGLIGIBLE * noise:
                status[UNSETTLED] = size + 1
        measured = (y[k, output] - f.output_scaling[0, output]) / f.output_scaling[1, output]
        error = f.errors[output] = measured - f.means[output]
        results[k, VARIANCE, output] = noise + doubt
        square = error * error / max(f.levels[output], 1.0)
        if square > SURPRISE**2 * (noise + doubt) and f.tracks_covariance:
            largest = max(largest, square)
        if f.biases[output] ** 2 > ASTRAY * max(f.levels[output], 1.0) and not math.isnan(error):
            astray = max(astray, f.bias_rate * f.biases[output] ** 2 * noise)
    is_believed = status[SURPRISED] > 0 or status[DEADLINE] < 0
    if n_seen:
        status[SURPRISED] = largest > 0
        if status[DEADLINE] < 0:
            status[DEADLINE] = status[COUNT] + f.dead_time + EARLY_SAMPLES
    if largest > 0 and is_believed:
        is_start = status[WAS_RESET] == 0 and status[COUNT] < status[DEADLINE]
        status[WAS_RESET] += is_start
        _widen(held, 1.0 if is_start else min(largest, 1.0))
        if is_start and f.has_steps:
            _leave_rest(held)
    elif astray > 0:
        _widen(held, min(astray, 1.0))
    if status[UNSETTLED] > 0 and not has_slopes:
        _expect(held, True)
    for output in range(n_outputs):
        short_loop()
        if not math.isnan(f.errors[output]):
            variance, level = results[k, VARIANCE, output], f.levels[output]
            most = GLITCH**2 * max(level, 1.0)
            square = min(f.errors[output] ** 2 / variance, most)
            news = math.copysign(math.sqrt(square), f.errors[output]) - f.biases[output]
            f.levels[output] += LEVEL_RATE * (news * news - level)
            f.biases[output] += f.bias_rate * news * (largest == 0)
            if largest > 0 and not is_believed and square == most:
                f.errors[output] = math.copysign(math.sqrt(most * variance), f.errors[output])
        f.errors[output] += f.means[output]
    copy_rows(f.corrected, f.states)
    for member in range(count):
        if status[UNSETTLED] > 0:
            _update(held, member)
        for output in range(0 if status[UNSETTLED] > 0 else n_outputs):
            short_loop()
            error = f.errors[output] - f.expected[member, output]
            f.corrected[member, size + output] = 0.0 if math.isnan(error) else error
            f.expected[member, output] += f.corrected[member, size + output]
        for output in range(n_outputs):
            short_loop()
            noise = f.corrected[member, size + output]
            f.expected[member, output] -= f.sensor_shares[member, output] * noise
    combine(held, f.expected, f.means)
    for output in range(n_outputs):
        short_loop()
        results[k, ESTIMATE, output] = restored(f, output)


@subroutine
def _doubt(held: Any, output: int) -> float:
    """Return the mean variance that the covariances give an output, less runaway members'."""
    f, total = contents(held), 0.0
    for member in range(len(f.states)):
        row, variance = f.rows[member, output], 0.0
        product(f.work[:1], f.rows[member, output : output + 1], f.covariances[member])
        for entry in range(f.size):
            short_loop()
            variance += row[entry] * f.work[0, entry]
        if abs(f.expected[member, output]) < BLOWN_UP and variance > 0:
            total += variance
    return total / len(f.states)


@subroutine
def _update(held: Any, member: int) -> None:
    """Condition x and e on one measurement after another, and move the expected outputs too."""
    f = contents(held)
    P, rows, change, column = f.joint[member], f.rows[member], f.corrected[member], f.work[:1]
    size, n_outputs = f.size, len(rows)
    for row in range(len(P)):
        change[row] = 0.0
        for at in range(0, P.shape[1], LANES):
            short_loop()
            P[lanes_at(row, at)] = f.covariances[member][lanes_at(row, at)]
    for output in range(n_outputs):
        short_loop()
        P[size + output, size + output] = f.noise[member, output]
    for output in range(n_outputs):
        error, variance = f.errors[output] - f.expected[member, output], 0.0
        if math.isnan(error):
            continue
        product(column, rows[output : output + 1], P)
        for entry in range(len(P)):
            short_loop()
            variance += rows[output, entry] * column[0, entry]
            error -= rows[output, entry] * change[entry]
        weight = 1 / max(variance, f.noise[member, output])
        for entry in range(len(P)):
            short_loop()
            change[entry] += weight * column[0, entry] * error
            add_row(P, entry, -weight * column[0, entry], column, 0, 0)
    for output in range(n_outputs):
        for entry in range(len(P)):
            short_loop()
            f.expected[member, output] += rows[output, entry] * change[entry]
    for entry in range(size):
        short_loop()
        change[entry] += f.states[member, entry]


@kernel
def _advance(held: Any, is_stale: bool) -> None:
    f = contents(held)
    is_tracking = f.status[UNSETTLED] > 0
    if is_tracking or is_stale:
        copy_rows(f.points, f.corrected)
        slopes = f.slopes if is_tracking else f.no_slopes
        call_bound(f.address, f.points, f.drive, f.outputs, slopes, True)
    f.status[UNSETTLED] -= is_tracking
    for member in range(len(f.states)):
        add_gain(f, member, f.states)
        if is_tracking:
            _propagate(held, member)


@subroutine
def _propagate(held: Any, member: int) -> None:
    f = contents(held)
    P, T, size = f.covariances[member], f.transition, f.size
    if f.status[UNSETTLED] == 0:
        _clear(P)
        _clear(f.joint[member])
        return
    for row in range(size):
        T[row, row] = f.poles[member, row]
        for entry in range(f.slopes.shape[3] if row < f.n_states else 0):
            short_loop()
            T[row, entry] = f.slopes[member, 0, row, entry]
        for output in range(f.noise.shape[1]):
            short_loop()
            T[row, size + output] = f.gains[member, output, row]
    product(f.work[:size], T, f.joint[member])
    multiply(P[:size], T, f.work, 1.0, 0.0, PLAIN, ADJOINT)
    for row in range(size):
        P[row, row] += f.steps[member, row]
        for entry in range(row):  # an unstable plant would blow up any asymmetry
            short_loop()
            P[row, entry] = P[entry, row] = (P[row, entry] + P[entry, row]) / 2
