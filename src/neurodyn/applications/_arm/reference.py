"""From a stream of targets to the motion that is asked of a frame.

A position and an orientation are each one *channel* of three coordinates, in lengths of the arm or
in radians. `estimate` finds where the channel's target is and how it moves. That motion is fed
forward, and `approach` removes the remaining error under the zeroing law.

The estimate is a recursive least-squares parabola (Morrison's expanding-memory filter). With no
noise it passes through the last three samples, so that a clean target is followed exactly.
"""

import math
from typing import Any

from neurodyn._checks import Array
from neurodyn._native.jit import kernel, subroutine
from neurodyn._native.tables import records
from neurodyn.applications._arm.geometry import (
    ZERO,
    Vector,
    dot,
    length,
    plus,
    put,
    row,
    scaled,
)
from neurodyn.applications._arm.noise import SLOPE, measure_noise
from neurodyn.zeroing import FlowTable, flow_size

VECTORS = (
    "offset",  # of the estimate from the last target
    "velocity",
    "acceleration",
    "bias",  # the recent mean of the innovations
    "closing",  # the velocity that is asked for, relative to the estimate
    "deviation",  # of a measured arm from the motion that it was sent
    "unmet",
)
OFFSET, VELOCITY, ACCELERATION, BIAS, CLOSING, DEVIATION, UNMET = range(len(VECTORS))

# Seconds. A target that stays longer has stopped, unless it keeps the beat of a slow camera.
_LONGEST_HOLD, _SLOWEST_BEAT = 0.15, 0.3
_SLOW_FRAME, _TICK = 0.06, 1e-3  # seconds; a frame is judged alike at any longer tick
_MOST_OVERDUE = 0.12  # seconds that a frame is awaited
_LONGEST_MEMORY = 1.5  # seconds
_COARSE = 0.03  # seconds over which filtered noise has become white
_CALM = 0.3  # the most noise to leave in the estimated acceleration
_SMOOTHING = 10.0  # per second; the least rate at which corrections of the estimate reach the arm
_FASTEST = 1e3


def new_filters(count: int) -> Array:
    """Return the numbers that each channel keeps beside its `VECTORS`."""
    return records(
        count,
        held_for=float,  # since the target last changed
        beat=float,  # between its last two changes
        gap=float,  # the same, or a tick if it had stopped
        interval=float,  # the longest recent gap
        noise=float,  # variance
        memory=float,  # in samples
        bandwidth=float,  # per second, that the noise allows
        surprises=int,  # in a row
        is_inexact=bool,  # whether the estimate is smoothed or extrapolated
    )


@kernel
def stopping_speed(distance: float, deceleration: float, reaction: float) -> float:
    """Return the speed from which braking after `reaction` seconds ends within `distance`."""
    if distance == 0 or distance == math.inf:
        return distance
    return 2 * distance / (reaction + math.sqrt(reaction**2 + 2 * abs(distance) / deceleration))


@subroutine
def estimate(
    V: Array, state: Any, meters: Array, change: Vector, given: Vector, h: float, agility: float
) -> Vector:
    """Take the target's `change` over `h` seconds, and return the motion to feed forward.

    `given` is its velocity, or NaN. A change that needs more acceleration than `agility` is a jump.
    """
    velocity, acceleration, is_given = row(V, VELOCITY), row(V, ACCELERATION), given[0] == given[0]
    if is_given:
        step = plus(given, -1.0, velocity)
        if state.held_for > 0 or length(step) > agility * h:
            put(V, CLOSING, plus(row(V, CLOSING), -1.0, step))
            velocity, step = given, ZERO
        acceleration = scaled(1 / h, step)
    motion = plus(scaled(h, velocity), h * h / 2, acceleration)
    predicted = given if is_given else plus(velocity, h, acceleration)
    put(V, OFFSET, plus(plus(row(V, OFFSET), 1.0, motion), -1.0, change))
    put(V, VELOCITY, predicted)
    if dot(change, change) == 0:
        # A repeat is no news while a frame may have been dropped, or the noise may hide a change.
        state.held_for += h
        is_hidden = length(row(V, OFFSET)) ** 2 < 36 * state.noise
        may_move = (state.is_inexact and is_hidden) or (is_given and length(given) > 0)
        overdue = state.held_for - state.interval
        is_due = overdue < min(1.2 * state.interval - 1.3 * h, _MOST_OVERDUE)
        state.is_inexact = is_due or (may_move and state.held_for < _LONGEST_HOLD)
        if not state.is_inexact:
            for each in (OFFSET, VELOCITY, ACCELERATION):
                put(V, each, ZERO)
            put(V, CLOSING, plus(row(V, CLOSING), 1.0, predicted))
            state.memory, state.surprises = 0.0, 1
            return ZERO
        return motion
    innovation, was_held = scaled(-1.0, row(V, OFFSET)), state.held_for > 0 and state.is_inexact
    is_smooth = _correct(V, state, meters, change, h, agility)
    if is_given:
        put(V, VELOCITY, given)
        put(V, ACCELERATION, ZERO)
    state.is_inexact |= was_held
    if is_smooth and not state.is_inexact and length(innovation) <= agility * h * h:
        return plus(motion, 1.0, innovation)
    # The velocity that is asked of the arm does not jump with the estimate.
    correction = plus(row(V, VELOCITY), -1.0, predicted)
    put(V, CLOSING, plus(row(V, CLOSING), -1.0, correction))
    return plus(motion, h, correction)


@subroutine
def _correct(V: Array, state: Any, meters: Array, change: Vector, h: float, agility: float) -> bool:
    """Correct the estimate by a new target, and tell if that continues its path."""
    beat, sets_out = h + state.held_for, state.held_for > 0 and not state.is_inexact
    is_on_beat = beat < _SLOWEST_BEAT and (abs(beat - state.beat) < beat / 3 or not sets_out)
    gap = beat if is_on_beat or state.held_for < _LONGEST_HOLD else h
    state.beat, is_slow = beat, gap > max(h, _SLOW_FRAME)
    span, slope = gap + state.gap, scaled(1 / gap, change)
    bend = plus(slope, -1.0, row(meters[0], SLOPE))
    state.held_for, state.gap, state.interval = 0.0, gap, max(gap, 0.9 * state.interval)

    white = measure_noise(meters[0], change, gap, 0.0)
    coloured = max(measure_noise(meters[1], change, gap, _COARSE) - 3 * white, 0.0)
    state.noise, density = white + coloured, white + coloured * max(_COARSE / state.interval, 1.0)

    # The acceleration of a parabola through N samples has the noise 27 σ / (N^2.5 gap²).
    N, least = 2.0, 27 * math.sqrt(density) / (_CALM * state.interval**2)
    state.is_inexact = least > 2**2.5
    if state.is_inexact:
        N = max(min(state.memory, _LONGEST_MEMORY / state.interval), least**0.4)
        if is_slow:  # a sudden long memory would coast on the noise of the first few
            N = min(N, max(state.memory, 2.0))
    state.bandwidth = 0.6 / (state.interval * least**0.4) if state.is_inexact else 0.0
    share = 1 / ((N + 1) * (N + 2) * (N + 3))
    alpha, innovation = 3 * (3 * N * N + 3 * N + 2) * share, scaled(-1.0, row(V, OFFSET))
    growth = 1 / max(1 - alpha, 0.05)  # of the noise's variance, in an innovation
    if sets_out and is_slow:  # a parabola from rest would overshoot for a whole frame
        put(V, OFFSET, ZERO)
        put(V, VELOCITY, slope)
        return False
    # If a young estimate misses a frame by less than twice its own motion, it is itself at fault.
    foreseen = plus(change, -1.0, innovation)
    excused = agility**2 * gap**3 * (min(h, _TICK) if gap > h else h)
    excused += 4 * (is_slow and N < 4) * dot(foreseen, foreseen)
    if dot(innovation, innovation) > 36 * growth * state.noise + excused:
        state.surprises += 1
        if state.surprises > 1 or not state.is_inexact:  # among noise, one may be an outlier
            put(V, OFFSET, ZERO)
        # Noise that is not yet known can line up for two samples, but seldom this closely.
        if state.surprises > 1 and length(bend) < length(slope) / 4:  # no jump, but a new course
            acceleration = scaled(2 / span if state.surprises > 2 else 0.0, bend)
            put(V, VELOCITY, plus(slope, gap / 2, acceleration))
            put(V, ACCELERATION, acceleration)
        elif state.surprises > 2:
            put(V, VELOCITY, ZERO)
            put(V, ACCELERATION, ZERO)
        return False
    if state.is_inexact:
        gap, span = state.interval, 2 * state.interval
    beta, gamma = 12 * (2 * N + 1) * share * (1 / gap + 1 / span), 120 * share / (gap * span)
    put(V, OFFSET, scaled(alpha - 1 if state.is_inexact else 0.0, innovation))
    put(V, VELOCITY, plus(row(V, VELOCITY), beta, innovation))
    put(V, ACCELERATION, plus(row(V, ACCELERATION), gamma, innovation))
    # The memory grows until the estimate lags by more than the noise explains.
    bias = plus(scaled(1 - alpha, row(V, BIAS)), alpha, innovation)
    put(V, BIAS, bias)
    lags = dot(bias, bias) > 4 * growth * density * alpha / (2 - alpha)
    lags &= least**0.4 <= N
    state.memory, state.surprises = N * (1 - min(alpha, 0.2)) if lags else N + 1, 0
    return True


@subroutine
def approach(
    V: Array, state: Any, error: Vector, law: FlowTable, gain: float, h: float, braking: float
) -> Vector:
    """Return the velocity that reduces `error` by the law, with a soft start and room to stop."""
    size, rate, share = length(error), 0.0, 1.0
    if size > 0:
        speed = (size - flow_size(law, size, gain * h)) / h
        rate = min(speed, stopping_speed(size, braking, h / 2), _FASTEST) / size
    if state.is_inexact:  # a finite-time law has no bound on its gain, and would chase the noise
        smoothing = max(_SMOOTHING, state.bandwidth)
        rate, share = min(rate, smoothing), -math.expm1(-4 * smoothing * h)
    change = plus(scaled(-rate, error), -1.0, row(V, CLOSING))
    if share * length(change) > 2 * braking * h:
        share = 2 * braking * h / length(change)
    put(V, CLOSING, plus(row(V, CLOSING), share, change))
    return row(V, CLOSING)
