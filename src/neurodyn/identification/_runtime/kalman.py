"""The extended Kalman filter of a model's members, which `predict`, estimators and MPC all run.

Each member has the state ``x = [z; loads on the inputs; disturbances of the outputs]``, and

    x⁺ = F(x, u) + K e + w,    y = G(x, u) + e,

with white noises e and w. A physical model has no K. A black box has no w: it is its own steady
filter, so the covariance is only what a gap or a wrong start has added, and once that has died away
a sample costs no more than a simulation.

One error that is too large for noise is taken for a glitch, and clipped. Two in a row mean that the
state is wrong, and widen the covariance. The noise may be larger than in training, so both are
judged by its recent level. Errors that keep to one side are no noise: they show that the plant has
changed, and widen the covariance too. `c_templates` has the same filter in C.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._linalg.matrices import add_row
from neurodyn._native.calls import address_of, call_at, call_bound
from neurodyn._native.handles import contents, handle
from neurodyn._native.jit import array_type, compiled, driver, kernel, subroutine, types
from neurodyn._native.lanes import LANES, lanes_at, reals, repeat, short_loop
from neurodyn._native.vectors import aligned_zeros, copy, padded
from neurodyn._state import Memory
from neurodyn.identification._data.preprocessing import Preprocessing
from neurodyn.identification._runtime.system import Stepper
from neurodyn.networks import BLOWN_UP, robust_mean_of

# In standard deviations of the one-step error.
SURPRISE, GLITCH = 4.5, 10.0
# The plant is taken to start at rest, unless it surprises within this long after the dead time.
EARLY_SAMPLES = 256
# The variance of an unknown disturbance. That of the plant's state is 1.
DISTURBANCE_PRIOR = 0.02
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


class NoiseModel(NamedTuple):
    """What moves one member, beside its inputs.

    Attributes
    ----------
    gain : array
        K, with rows for z and for the disturbances.
    poles : array
        Each output has a disturbance for each of these.
    noise : array
        The variances of e.
    steps : array, optional
        The variances of w, for all of x. An entry of z that has none is never in doubt.
    """

    gain: Array
    poles: Array
    noise: Array
    steps: Array | None = None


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
    work: Array


class _Sample(NamedTuple):
    """The arguments of `_filter` for one sample, which pass sooner behind a handle."""

    address: int
    u: Array
    y: Array
    results: Array
    no_drive: Array
    no_paths: Array


class Filter:
    """The members' filters, with their memory. One object serves one thread.

    Parameters
    ----------
    stepper : Stepper
    starts : sequence of array
    models : sequence of NoiseModel
    preprocessing : Preprocessing, optional
        Without it, signals are standardised and delayed already.
    tracks_covariance : bool
        If not, the gains never change.
    keeps_speed : bool
        Do not hasten when the errors keep to one side.

    Attributes
    ----------
    tables : Tables
    memory : ndarray
        All that a sample changes.
    u, y, results : ndarray
        Room for one sample, and for its results as in `run`.
    take : callable
        ``take(phases, u[0], y[0])`` takes that sample, and returns the first output's estimate. It
        is NaN if the sample was bad, or the model has blown up unobserved, and nothing changes.
    """

    def __init__(
        self,
        stepper: Stepper,
        starts: Sequence[Array],
        models: Sequence[NoiseModel],
        preprocessing: Preprocessing | None = None,
        *,
        tracks_covariance: bool = True,
        keeps_speed: bool = False,
    ) -> None:
        self.stepper, count = stepper, len(models)
        n, m, p = stepper.n_states, stepper.n_inputs, stepper.n_outputs
        size = n + m + p * max(len(each.poles) for each in models)
        wide = padded(size + p)
        (first, poles), (steps, priors) = np.zeros((2, count, wide)), np.zeros((2, count, size))
        gains, noise = np.zeros((count, p, wide)), np.array([each.noise for each in models])
        for k, (start, model) in enumerate(zip(starts, models, strict=True)):
            n_own, end = len(start), n + m + p * len(model.poles)
            first[k, :n_own], poles[k, :end] = start, np.r_[np.ones(n + m), model.poles.repeat(p)]
            gains[k].T[np.r_[:n_own, n + m : end]] = model.gain
            steps[k, np.r_[:n_own, n:end]] = 0.0 if model.steps is None else model.steps
            priors[k] = DISTURBANCE_PRIOR * (gains[k, :, :size].any(axis=0) | (steps[k] > 0))
            priors[k, :n_own] = 1.0 if model.steps is None else steps[k, :n_own] > 0
        channels, (inputs, outputs), rest = _signals(preprocessing, m, p)
        dead_time, square = int(channels[1].max()), (size + p, wide)
        self.memory, (status, recent, past, states, corrected, covariances, joint) = _allocate(
            (WAS_RESET + 1,),
            (2, p),
            (max(dead_time, 1), m),
            (count, wide),
            (count, wide),
            (count, *square),
            (count, *square),
        )
        status[DEADLINE], recent[0], past[:], states[:] = -1, 1.0, rest, first
        corrected[:] = first
        self._initial, rows = self.memory.copy(), np.zeros((count, p, size + p))
        rows[:, :, n + m :] = np.tile(np.eye(p), (size - n - m) // p + 1)
        self.tables = Tables(
            address=stepper.address,
            n_states=n,
            size=size,
            tracks_covariance=tracks_covariance,
            has_steps=bool(steps.any()),
            bias_rate=BIAS_RATE * (tracks_covariance and not keeps_speed),
            dead_time=dead_time,
            channels=channels,
            input_scaling=inputs,
            output_scaling=outputs,
            starts=first,
            poles=poles,
            gains=gains,
            noise=noise,
            steps=steps,
            priors=priors,
            sensor_shares=np.ones((count, p)),
            status=status,
            levels=recent[0],
            biases=recent[1],
            past=past,
            states=states,
            corrected=corrected,
            covariances=covariances,
            joint=joint,
            drive=np.zeros((1, m)),
            points=aligned_zeros((count, wide)),
            decays=np.zeros((count, wide)),
            outputs=np.zeros((count, 1, p)),
            slopes=stepper.new_slopes(1),
            no_slopes=stepper.new_slopes(0),
            expected=np.zeros((count, p)),
            means=np.zeros(p),
            errors=np.zeros(p),
            shares=np.zeros(count),
            overruled=np.zeros(1, bool),
            transition=np.zeros((size, size + p)),
            rows=rows,
            work=aligned_zeros((2, *square)),
        )
        self.held = handle(self.tables)
        matrix, stack = array_type(np.float64, 2), array_type(np.float64, 3)
        kinds = self.held.numba_type, matrix, matrix, stack, types.int64, matrix, stack
        self._address, number = address_of(_filter, *kinds), types.float64
        self.u, self.y, self.results = np.zeros(inputs.shape[1]), np.zeros(p), np.zeros((3, p))
        room = self.u[None], self.y[None], self.results[None]
        self._sample = sample = _Sample(
            self._address, *room, np.zeros((0, m)), np.zeros((count, 0, p))
        )
        both = self.held, handle(sample)
        entry = compiled(_take_one, *(e.numba_type for e in both), types.int64, number, number)
        self.take = functools.partial(entry, *both)

    @property
    def has_overruled(self) -> bool:
        """Whether a member has been overruled since the start."""
        return bool(self.tables.overruled[0])

    def reset(self) -> None:
        """Go back to the start."""
        self.memory[:], self.tables.overruled[:] = self._initial, False

    def views(self) -> Memory:
        """Return the memory by name."""
        f = self.tables
        size, wide = f.size, f.joint.shape[1]
        return {
            "status": f.status,
            "noise_levels": f.levels,
            "biases": f.biases,
            "past_inputs": f.past,
            "states": f.states[:, :size],
            "covariances": f.covariances[:, :size, :size],
            "corrected_states": f.corrected[:, :wide],
            "corrected_covariances": f.joint[:, :, :wide],
        }

    def run(self, u: Array, y: Array, horizon: int = 1, drive: Array | None = None) -> Array:
        """Filter signals whose shapes are trusted. A horizon needs the members' own `drive`.

        Returns the `PREDICTION`, the standardised `VARIANCE` of one step and the `ESTIMATE`, as
        (samples, 3, outputs). They end in NaN if the model blows up unobserved.
        """
        results, ahead = np.full((len(u), 3, y.shape[1]), np.nan), self._sample[4:]
        if drive is not None and horizon > 1:
            ahead = drive, np.empty((len(self.tables.states), min(horizon, len(u)), y.shape[1]))
        signals = np.ascontiguousarray(u), np.ascontiguousarray(y)
        _run(self._address, self.held, *signals, results, CORRECT | ADVANCE, *ahead)
        return results


def _signals(preprocessing: Preprocessing | None, m: int, p: int) -> tuple[Array, Any, Any]:
    """Return the channels, the means and scales of both sides, and the members' input at rest."""
    if preprocessing is None:
        plain = [np.outer([0.0, 1.0], np.ones(width)) for width in (m, p)]
        return np.array([np.arange(m), np.zeros(m)], np.int64), plain, 0.0
    sides, used = (preprocessing.inputs, preprocessing.outputs), preprocessing.used
    scalings = [np.array([each.mean, each.scale], float) for each in sides]
    channels = np.array([used, preprocessing.delays[used]], np.int64)
    return channels, scalings, preprocessing.held(preprocessing.rest_input)


def _allocate(*shapes: tuple[int, ...]) -> tuple[Array, list[Array]]:
    """Return zeros, and aligned views of them."""
    ends = np.cumsum([padded(math.prod(each)) for each in shapes])
    whole = aligned_zeros(int(ends[-1]))
    parts = zip(np.split(whole, ends[:-1]), shapes, strict=True)
    return whole, [part[: math.prod(shape)].reshape(shape) for part, shape in parts]


@driver
def _run(
    address: int,
    held: Any,
    u: Array,
    y: Array,
    results: Array,
    phases: int,
    drive: Array,
    paths: Array,
) -> None:
    call_at(address, held, u, y, results, phases, drive, paths)


def _take_one(held: Any, sample: Any, phases: int, u: float, y: float) -> float:
    return _take_sample(held, sample, phases, u, y)


@kernel
def _take_sample(held: Any, sample: Any, phases: int, u: float, y: float) -> float:
    s = contents(sample)
    s.u[0, 0], s.y[0, 0] = u, y
    call_at(s.address, held, s.u, s.y, s.results, phases, s.no_drive, s.no_paths)
    return s.results[0, ESTIMATE, 0]


def _filter(
    held: Any, u: Array, y: Array, results: Array, phases: int, drive: Array, paths: Array
) -> None:
    """Take samples until one is bad, which changes nothing, and gets NaN as its estimate."""
    for k in range(len(u)):
        results[k, ESTIMATE, 0] = math.nan
        if paths.shape[1] and k + paths.shape[1] <= len(u):
            _look_ahead(held, drive, k, paths, results)
        if not _take(held, u, y, k, results, phases, paths.shape[1] == 0):
            return


@kernel
def _take(
    held: Any, u: Array, y: Array, k: int, results: Array, phases: int, is_one_step: bool
) -> bool:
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
        delay, f.drive[0, column] = f.channels[1, column], _standardised(f, u, k, column)
        if delay:
            f.drive[0, column] = f.past[(int(status[COUNT]) - delay) % len(f.past), column]
    if phases != ADVANCE:
        has_gap = n_seen < y.shape[1] and (n_seen > 0 or status[DEADLINE] >= 0)
        is_due = status[WAS_RESET] > 0 and status[COUNT] == f.dead_time
        is_tracking = f.tracks_covariance and (has_gap or is_due or f.has_steps)
        is_tracking = status[UNSETTLED] > 0 or (is_tracking and n_seen + status[DEADLINE] >= 0)
        _expect(held, is_tracking)
        is_sound = _combine(held, f.expected, f.means)
        for output in range(y.shape[1] * is_one_step):
            short_loop()
            results[k, PREDICTION, output] = _restored(f, output)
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
            f.past[int(status[COUNT]) % len(f.past), column] = _standardised(f, u, k, column)
        status[COUNT] += 1
    return True


@kernel
def _standardised(f: Tables, u: Array, k: int, column: int) -> float:
    channel = f.channels[0, column]
    return (u[k, channel] - f.input_scaling[0, channel]) / f.input_scaling[1, channel]


@kernel
def _restored(f: Tables, output: int) -> float:
    return f.means[output] * f.output_scaling[1, output] + f.output_scaling[0, output]


@kernel
def _copy_rows(to: Array, source: Array) -> None:
    copy(reals(to), reals(source), to.size)


@kernel
def _disturbance(f: Tables, states: Array, member: int, output: int) -> float:
    """Return what the disturbances in `states` add to an output."""
    total, entry = 0.0, f.slopes.shape[3] + output
    while entry < f.size:  # a range with a step would cost a division
        short_loop()
        total += states[np.uint64(member), np.uint64(entry)]
        entry += f.noise.shape[1]
    return total


@subroutine
def _combine(held: Any, values: Array, means: Array) -> bool:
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
    _copy_rows(f.points, f.states)
    slopes = f.slopes if with_slopes else f.no_slopes
    call_bound(f.address, f.points, f.drive, f.outputs, slopes, not with_slopes)
    for member in range(len(f.states)):
        for output in range(f.noise.shape[1]):
            added = _disturbance(f, f.states, member, output)
            f.expected[member, output] = f.outputs[member, 0, output] + added
            for entry in range(f.slopes.shape[3] * with_slopes):
                short_loop()
                f.rows[member, output, entry] = f.slopes[member, 0, f.n_states + output, entry]


@subroutine
def _look_ahead(held: Any, drive: Array, k: int, paths: Array, results: Array) -> None:
    """Predict the last sample of a horizon that begins at `k`, or all of the first horizon."""
    f, horizon = contents(held), paths.shape[1]
    _copy_rows(f.points, f.states)
    call_bound(f.address, f.points, drive[k : k + horizon], paths, f.no_slopes, True)
    for ahead in range(horizon - 1 if k else 0, horizon):
        for member in range(len(paths)):
            for at in range(0, f.states.shape[1], LANES):
                short_loop()
                place = lanes_at(member, at)
                if k == 0:
                    f.decays[place] = f.decays[place] * f.poles[place] if ahead else repeat(1.0)
                f.points[place] = f.states[place] * f.decays[place]
            for output in range(paths.shape[2]):
                added = _disturbance(f, f.points, member, output)
                f.expected[member, output] = paths[member, ahead, output] + added
        _combine(held, f.expected, f.means)
        for output in range(paths.shape[2]):
            short_loop()
            results[k + ahead, PREDICTION, output] = _restored(f, output)


@subroutine
def forecast(held: Any, u: Array, drive: Array, paths: Array, slopes: Array) -> None:
    """Run a filter's members on from their corrected states, with the user's inputs `u`.

    `drive` is scratch. `paths` receives the standardised outputs. If `slopes` has room for any, it
    receives those of the samples after the first, whose own are left in the filter.
    """
    f, size = contents(held), contents(held).size
    for column in range(drive.shape[1]):
        delay, count = f.channels[1, column], int(f.status[COUNT])
        for k in range(len(drive)):
            short_loop()
            if k < delay:
                drive[k, column] = f.past[(count + k - delay) % len(f.past), column]
            else:
                drive[k, column] = _standardised(f, u, k - delay, column)
    _copy_rows(f.points, f.corrected)
    call_bound(
        f.address, f.points, drive[:1], f.outputs, f.slopes if slopes.shape[1] else slopes, True
    )
    for member in range(len(paths)):
        _add_gain(f, member, f.points)
    call_bound(f.address, f.points, drive[1:], paths, slopes, True)
    for member in range(len(paths)):
        for output in range(paths.shape[2]):
            for k in range(len(drive) - 1, 0, -1):
                short_loop()
                paths[member, k, output] = paths[member, k - 1, output]
            added = _disturbance(f, f.corrected, member, output)
            paths[member, 0, output] = f.outputs[member, 0, output] + added
            for entry in range(f.slopes.shape[3] + output, size, paths.shape[2]):
                added = f.points[member, entry]
                for k in range(1, len(drive)):
                    short_loop()
                    paths[member, k, output] += added
                    added *= f.poles[member, entry]


@kernel
def _add_gain(f: Tables, member: int, states: Array) -> None:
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
    _copy_rows(f.states, f.starts)
    for member in range(len(f.states)):
        _clear(f.covariances[member])
    _widen(held, 1.0)
    _expect(held, True)
    _combine(held, f.expected, f.means)


@kernel
def _clear(matrix: Array) -> None:
    for row in range(len(matrix)):
        for at in range(0, matrix.shape[1], LANES):
            short_loop()
            matrix[lanes_at(row, at)] = repeat(0.0)


@subroutine
def _multiply(out: Array, left: Array, right: Array) -> None:
    """Fill the leading rows of `out` with a sparse matrix times one that is padded."""
    for row in range(len(left)):
        for at in range(0, out.shape[1], LANES):
            sums = repeat(0.0)
            for entry in range(left.shape[1]):
                short_loop()
                if left[row, entry] != 0:
                    sums += left[row, entry] * right[lanes_at(entry, at)]
            out[lanes_at(row, at)] = sums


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
    _copy_rows(f.corrected, f.states)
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
    _combine(held, f.expected, f.means)
    for output in range(n_outputs):
        short_loop()
        results[k, ESTIMATE, output] = _restored(f, output)


@subroutine
def _doubt(held: Any, output: int) -> float:
    """Return the mean variance that the covariances give an output, less runaway members'."""
    f, total = contents(held), 0.0
    for member in range(len(f.states)):
        row, variance = f.rows[member, output], 0.0
        _multiply(f.work[0], f.rows[member, output : output + 1], f.covariances[member])
        for entry in range(f.size):
            short_loop()
            variance += row[entry] * f.work[0, 0, entry]
        if abs(f.expected[member, output]) < BLOWN_UP and variance > 0:
            total += variance
    return total / len(f.states)


@subroutine
def _update(held: Any, member: int) -> None:
    """Condition x and e on one measurement after another, and move the expected outputs too."""
    f = contents(held)
    P, rows, change, column = f.joint[member], f.rows[member], f.corrected[member], f.work[0]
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
        _multiply(column, rows[output : output + 1], P)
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
        _copy_rows(f.points, f.corrected)
        slopes = f.slopes if is_tracking else f.no_slopes
        call_bound(f.address, f.points, f.drive, f.outputs, slopes, True)
    f.status[UNSETTLED] -= is_tracking
    for member in range(len(f.states)):
        _add_gain(f, member, f.states)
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
    half, turned = f.work[0], f.work[1]
    _multiply(half, T, f.joint[member])
    for row in range(len(turned)):
        for entry in range(size):
            short_loop()
            turned[row, entry] = half[entry, row]
    _multiply(P, T, turned)
    for row in range(size):
        P[row, row] += f.steps[member, row]
        for entry in range(row):  # an unstable plant would blow up any asymmetry
            short_loop()
            P[row, entry] = P[entry, row] = (P[row, entry] + P[entry, row]) / 2
