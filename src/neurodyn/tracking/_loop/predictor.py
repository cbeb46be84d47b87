"""The latest solutions, and polynomial extrapolation from them."""

from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._linalg.matrices import add, assign, norm, reciprocal
from neurodyn._native.jit import kernel, subroutine
from neurodyn._native.lanes import (
    LANES,
    PANEL,
    if_above,
    load,
    load_some,
    panel_at,
    reals,
    repeat,
    short_loop,
    store,
    store_some,
)
from neurodyn._native.vectors import aligned_zeros

MAX_POINTS = LANES
SLOTS = MAX_POINTS + 1  # judging a prediction takes its points and the outcome
_WATCHED_ENTRIES = 64
_MOST_SKIPPED = 15
_REVIEW_INTERVAL = 32
_LARGEST_AMPLIFICATION = 1e8
_GAIN_PER_POINT = 1.25  # how much better a longer predictor must be to be worth its noise

CURSOR = np.dtype(
    [(name, np.int64) for name in ["newest", "count", "points", "review_in", "skipped"]]
)


class History(NamedTuple):
    """A ring of solutions. The predictor passes through the newest ``cursor["points"]``.

    Samples that were predicted well enough to need no correction are *skipped*, and not kept. The
    cursor counts how many in a row have been or, below zero, have not been.
    """

    times: Array
    values: Array
    cursor: Array
    scratch_times: Array
    scratch_values: Array


def new_history(shape: tuple[int, int], dtype: Any) -> History:
    """Return an empty history of solutions of this shape."""
    values = aligned_zeros((SLOTS, *shape), dtype)
    scratch = np.zeros((3, SLOTS)), np.zeros((SLOTS, min(values[0].size, _WATCHED_ENTRIES)), dtype)
    return History(np.zeros(SLOTS), values, np.zeros(1, CURSOR), *scratch)


@kernel
def slot(history: History, lag: int) -> int:
    """Return where the solution of `lag` samples before the newest is kept."""
    index = history.cursor[0]["newest"] - lag
    return index + SLOTS if index < 0 else index


@kernel
def may_skip(history: History) -> bool:
    """Say whether the history can do without the next solution."""
    return history.cursor[0]["count"] == SLOTS and history.cursor[0]["skipped"] < _MOST_SKIPPED


@kernel
def is_skipping(history: History) -> bool:
    """Say whether a solution has been skipped lately."""
    return history.cursor[0]["skipped"] > -_MOST_SKIPPED


@kernel
def restart(history: History) -> None:
    """Forget all solutions, as no polynomial passes through a kink."""
    history.cursor[0]["count"], history.cursor[0]["review_in"] = 0, 0


@kernel
def extrapolate(history: History, time: float, out: Array) -> None:
    """Fill `out` with the prediction for `time`."""
    _extrapolate(history, _points_that_reach(history, time), time, out)


@kernel
def forecast(history: History, time: float, out: Array) -> float:
    """Extrapolate for a user. Beyond the next two samples, return the estimated relative error.

    There the terms of Newton's formula first shrink and then grow with the noise, so the series is
    cut where the next two are smallest.
    """
    count, now = history.cursor[0]["count"], history.times[slot(history, 0)]
    points, error = _points_that_reach(history, time), 0.0
    if count > 1 and abs(time - now) > 2.5 * (now - history.times[slot(history, 1)]):
        unit, terms, reach = _divide_differences(history), history.scratch_times[1], 1.0
        for lag in range(1, count):
            short_loop()
            reach *= abs(time - history.times[slot(history, lag - 1)]) * unit
            terms[lag] *= reach
        error = np.inf
        for used in range(1, min(count, SLOTS - 2) + 1):
            short_loop()
            omitted = terms[min(used, count - 1)] + terms[min(used + 1, count - 1)]
            if omitted <= error:
                points, error = used, omitted
        error *= reciprocal(terms[0])
    _extrapolate(history, points, time, out)
    return error


@kernel
def _extrapolate(history: History, points: int, time: float, out: Array) -> None:
    nodes, weights = history.scratch_times[0], history.scratch_times[1]
    # Times in units of the history's span, so that their products cannot overflow.
    now = history.times[slot(history, 0)]
    unit = 1.0 / (now - history.times[slot(history, points - 1)] + 1e-300)
    for lag in range(MAX_POINTS):
        nodes[lag] = (history.times[slot(history, min(lag, points - 1))] - now) * unit
    one = above = below = repeat(1.0)
    for lag in range(points):  # Lagrange's weights, with a point in each lane
        short_loop()
        gaps = load(nodes, 0) - nodes[lag]
        above = above * if_above(
            gaps * gaps, repeat(0.0), repeat((time - now) * unit - nodes[lag]), one
        )
        below = below * if_above(gaps * gaps, repeat(0.0), gaps, one)
    store(weights, 0, above / below)
    # Adding differences from the newest solution keeps constants exact, and the rounding small.
    values, flat, size = reals(history.values), reals(out), len(reals(out))
    start, whole = slot(history, 0) * size, size & -PANEL
    for at in range(0, whole, PANEL):
        place = start + at
        newest = values[panel_at(place)]
        change = newest - newest
        for lag in range(np.uint64(1), np.uint64(points)):
            short_loop()
            place += (SLOTS - 1) * size if place < size else -size
            change += weights[lag] * (values[panel_at(place)] - newest)
        flat[panel_at(at)] = newest + change
    for at in range(whole, size, LANES):
        place, count = start + at, size - at
        last, rest = load_some(values, place, count), repeat(0.0)
        for lag in range(np.uint64(1), np.uint64(points)):
            place += (SLOTS - 1) * size if place < size else -size
            rest += weights[lag] * (load_some(values, place, count) - last)
        store_some(flat, at, count, last + rest)


@kernel
def _points_that_reach(history: History, time: float) -> int:
    """Return the usual number of points, or fewer if `time` is so far off that noise would rule."""
    points, now = history.cursor[0]["points"], history.times[slot(history, 0)]
    span = now - history.times[slot(history, points - 1)]
    if abs(time - now) > 2.0 * span:
        amplification = 1.0
        for fewer in range(1, points):
            short_loop()
            amplification *= 2.0 * abs(time - now) * (points - 1) / (span * fewer)
            if amplification > _LARGEST_AMPLIFICATION:
                return fewer
    return points


@kernel
def push(history: History, time: float, X: Array, error: Array, after_jump: bool) -> None:
    """Append the solution ``X − error``, and now and then review the number of points."""
    cursor = history.cursor[0]
    cursor["newest"] = slot(history, SLOTS - 1)
    cursor["count"] = min(cursor["count"] + 1, SLOTS)
    history.times[cursor["newest"]] = time
    assign(history.values[cursor["newest"]], X, 1.0)
    add(history.values[cursor["newest"]], error, -1.0)
    cursor["review_in"] -= 1 + max(cursor["skipped"], 0) // 2
    cursor["skipped"] = max(min(cursor["skipped"], 0) - 1, -_MOST_SKIPPED)
    if after_jump or cursor["review_in"] <= 0:
        points = _best_points(history)
        # After a start or a jump, the best number rises by one with each sample.
        steady = points <= cursor["points"] and not after_jump and cursor["count"] == SLOTS
        cursor["review_in"] = _REVIEW_INTERVAL if steady else 1
        cursor["points"] = points


@subroutine
def _best_points(history: History) -> int:
    """Return the number of points that would have predicted the newest solution best.

    Few points suit noise and jumps, and many suit smooth motion. The error of each candidate is
    a term of Newton's interpolation formula, taken over a spread of entries.
    """
    count = history.cursor[0]["count"]
    if count < 4:
        return count if count < 3 else 2
    _divide_differences(history)
    errors, reach = history.scratch_times[1], history.scratch_times[2]
    best, least, handicap = 1, np.inf, 1.0
    for points in range(1, count):
        short_loop()
        handicap *= _GAIN_PER_POINT
        if errors[points] * reach[points] * handicap < least:
            best, least = points, errors[points] * reach[points] * handicap
    return best


@kernel
def _divide_differences(history: History) -> float:
    """Leave the norms of the divided differences in ``scratch_times[1]``, and return their unit.

    ``scratch_times[2]`` receives the factors that make them terms of a prediction of the newest.
    """
    count = history.cursor[0]["count"]
    delays, errors = history.scratch_times[0], history.scratch_times[1]
    reach, differences = history.scratch_times[2], history.scratch_values
    now = history.times[slot(history, 0)]
    unit = 1.0 / (now - history.times[slot(history, 1)])
    for lag in range(count):
        short_loop()
        delays[lag] = (now - history.times[slot(history, lag)]) * unit
        reach[lag] = reach[lag - 1] * delays[lag] if lag else 1.0
    values, size = history.values.flat, history.values[0].size
    watched = differences.shape[1]
    stride = max(size // watched - 1, 0) | 1
    for lag in range(count):
        for i in range(watched):
            short_loop()
            differences[lag, i] = values[slot(history, lag) * size + i * stride]
    errors[0] = norm(differences[0])
    for points in range(1, count):
        for lag in range(count - points):
            inverse_gap = 1.0 / (delays[lag + points] - delays[lag])
            add(differences[lag], differences[lag + 1], -1.0)
            assign(differences[lag], differences[lag], inverse_gap)
        errors[points] = norm(differences[0])
    return unit
