"""Tiny linear equations, solved eight at a time by Gaussian elimination in the lanes of a vector.

At these sizes that costs less than predicting one solution. A fixed *probe* is solved for beside
each right side. Its size estimates the condition, and it reverses where it passes through a pole.
"""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import EPSILON, Array
from neurodyn._linalg.hermitian import ROUNDING
from neurodyn._linalg.inverse import EASY_CONDITION
from neurodyn._native.handles import contents, handle
from neurodyn._native.jit import array_type, compiled, kernel, type_of, types
from neurodyn._native.lanes import LANES, entry, if_above, load, reals, repeat, short_loop, store
from neurodyn._native.tables import record_table
from neurodyn._native.vectors import aligned_zeros, padded
from neurodyn.tracking._family import Family
from neurodyn.tracking._loop.equation import Sample
from neurodyn.tracking._loop.state import LOG

_LARGEST_ORDER = 16
# A member's trace is the sign of its determinant, whether its probe was growing, and that probe.
_SIGN, _GROWING, _PROBE = range(3)
_MISFIT, _CONDITION, _CROSSED = range(3)


class _Room(NamedTuple):
    """Places in the flat arrays count whole vectors, times `LANES`."""

    order: int
    columns: int
    side_sign: float
    tolerance: float
    terms: Array  # each adds ``weight * values[first] * values[second]`` to an entry of the matrix
    mirror: Array  # the place of each entry of X in its transpose, if X may be symmetric
    probe: Array
    values: Array  # the entries of a sample, and a 1
    system: Array  # the matrix, the right sides and the probe, side by side
    errors: Array
    verdicts: Array


class Elimination:
    """The solver for one family and size, with loop coefficients of these `shapes`."""

    def __init__(self, family: Family, shapes: list[tuple[int, ...]], tolerance: float) -> None:
        (m, n), self._order = shapes[-1], _order_of(family, shapes)
        order, columns = self._order, m * n // self._order
        ends = np.cumsum([math.prod(shape) for shape in shapes])
        places = dict(zip(family.coefficients, np.split(np.arange(ends[-1]), ends), strict=False))

        def factor(name: str, size: int) -> list[tuple[int, int, int]]:
            if not name:
                return [(i, i, ends[-1]) for i in range(size)]
            matrix = places[name[0]].reshape(size, size)
            return [(*at, a) for at, a in np.ndenumerate(matrix.T if "'" in name else matrix)]

        wide = order // m
        terms = [
            (weight, *(LANES * at for at in (i * wide + j, k * wide + l, a, b)))
            for weight, left, right in family.terms
            for (i, k, a), (l, j, b) in itertools.product(factor(left, m), factor(right, wide))
        ]
        is_mirrored = any("'" in right for *_, right in family.terms)
        self._handle = handle(
            _Room(
                order, columns, -family.right_side_sign, tolerance,
                record_table(terms, weight=float, row=int, column=int, first=int, second=int),
                LANES * np.arange(m * n * is_mirrored).reshape(-1, n).T.ravel(),
                np.sin(1.0 + 2.7 * np.arange(order) ** 2) / math.sqrt(order),
                aligned_zeros(LANES * (int(ends[-1]) + 1)),
                aligned_zeros(LANES * order * (order + columns + 1)),
                aligned_zeros(LANES * m * n),
                aligned_zeros(LANES * 3),
            )
        )  # fmt: skip
        stack, flat = array_type(float, 4), array_type(float, 1)
        given = flat, types.UniTuple(stack, len(shapes)), stack, array_type(LOG, 2), flat
        self._entry = compiled(_solve, type_of(self._handle), *given, nogil=True)

    @staticmethod
    def suits(family: Family, shapes: list[tuple[int, ...]], dtype: Any) -> bool:
        """Say whether the equation is linear, real and tiny."""
        is_linear_and_real = bool(family.terms) and np.dtype(dtype).kind == "f"
        return is_linear_and_real and _order_of(family, shapes) <= _LARGEST_ORDER

    def new_traces(self, members: int) -> Array:
        """Return what `solve` keeps of each member between samples, before the first."""
        return np.zeros((_PROBE + self._order) * padded(members))

    def solve(
        self, times: Array, stacks: Sample, out: Array, log: Array, traces: Array
    ) -> tuple[int, int]:
        """Solve what is easy, and mark it "direct". Count the samples left, and the crossings.

        Each stack holds all the samples of `log`, or only one.
        """
        return self._entry(self._handle, times, stacks, out, log, traces)


def _order_of(family: Family, shapes: list[tuple[int, ...]]) -> int:
    """With no factor to the right of X, its columns share one matrix."""
    m, n = shapes[-1]
    return m * n if any(right for *_, right in family.terms) else m


def _solve(
    wrapped: Any, times: Array, stacks: Sample, out: Array, log: Array, traces: Array
) -> tuple[int, int]:
    return _solve_all(wrapped, times, stacks, out, log, traces)


@kernel
def _solve_all(
    wrapped: Any, times: Array, stacks: Sample, out: Array, log: Array, traces: Array
) -> tuple[int, int]:
    room, members, left, crossings = contents(wrapped), log.shape[1], 0, 0
    size, X, verdicts = room.order * room.columns, reals(out), room.verdicts
    for k in range(len(times)):
        for first in range(0, members, LANES):
            count, start = min(LANES, members - first), k * members + first
            trace = traces[first * (_PROBE + room.order) :]
            _gather(room.values, stacks, start, count)
            terms = _assemble(room)
            sign = _eliminate(room)
            _measure(room)
            _follow_probe(room, terms, sign, trace)
            for at in range(size):
                for lane in range(count):
                    short_loop()
                    X[np.uint64((start + lane) * size + at)] = room.errors[
                        np.uint64(at * LANES + lane)
                    ]
            for lane in range(np.uint64(count)):
                record, misfit = log[k, first + lane], math.sqrt(verdicts[lane])
                is_easy = verdicts[_CONDITION * LANES + lane] < EASY_CONDITION**2
                record["time"], record["residual"] = times[k], misfit
                record["direct"] = is_solved = is_easy & (misfit <= 0.5 * room.tolerance)
                record["crossed"] = crossed = verdicts[_CROSSED * LANES + lane] > 0
                left, crossings = left + (not is_solved), crossings + crossed
    return left, crossings


@kernel
def _gather(values: Array, stacks: Sample, start: int, count: int) -> None:
    """Put a sample in each lane. The lanes past `count` repeat the last."""
    place = 0
    for stack in stacks:
        flat, size = reals(stack), stack.shape[2] * stack.shape[3]
        for at in range(size):
            if len(flat) == size:
                store(values, place, entry(flat, at))
            else:
                for lane in range(LANES):
                    source = (start + min(lane, count - 1)) * size + at
                    values[np.uint64(place + lane)] = flat[np.uint64(source)]
            place += LANES
    store(values, place, repeat(1.0))


@kernel
def _assemble(room: _Room) -> Any:
    """Fill the system, and return the mean square of the terms in a row."""
    system, values, width = room.system, room.values, room.order + room.columns + 1
    side, total = len(values) - LANES - len(room.errors), repeat(0.0)
    for row in range(room.order):
        for j in range(room.order):
            store(system, (row * width + j) * LANES, repeat(0.0))
        for j in range(room.columns):
            value = room.side_sign * load(values, side + (row * room.columns + j) * LANES)
            store(system, (row * width + room.order + j) * LANES, value)
        store(system, (row * width + width - 1) * LANES, entry(room.probe, row))
    for term in room.terms:
        value = term.weight * load(values, term.first) * load(values, term.second)
        at = term.row * width + term.column
        store(system, at, load(system, at) + value)
        total += value * value
    return total * (1.0 / room.order)


@kernel
def _eliminate(room: _Room) -> Any:
    """Turn the right sides into solutions, and return the sign of the determinant."""
    system, sign, zero = room.system, repeat(1.0), repeat(0.0)
    width, end = (room.order + room.columns + 1) * LANES, len(room.system)
    for p in range(room.order):
        top, diagonal = p * width, p * LANES
        for row in range(top + width, end, width):
            best, other = load(system, top + diagonal), load(system, row + diagonal)
            best, other = best * best, other * other
            sign = if_above(other, best, zero - sign, sign)
            for j in range(diagonal, width, LANES):
                upper, lower = load(system, top + j), load(system, row + j)
                store(system, top + j, if_above(other, best, lower, upper))
                store(system, row + j, if_above(other, best, upper, lower))
        pivot = load(system, top + diagonal)
        sign, inverse = if_above(zero, pivot, zero - sign, sign), 1.0 / pivot
        for j in range(diagonal + LANES, width, LANES):
            upper = load(system, top + j) * inverse
            store(system, top + j, upper)
            for row in range(top + width, end, width):
                store(system, row + j, load(system, row + j) - load(system, row + diagonal) * upper)
    for p in range(room.order - 1, 0, -1):
        for j in range(room.order * LANES, width, LANES):
            known = load(system, p * width + j)
            for row in range(0, p * width, width):
                store(
                    system, row + j, load(system, row + j) - load(system, row + p * LANES) * known
                )
    return sign


@kernel
def _measure(room: _Room) -> None:
    """Leave the squared relative residual among the verdicts, and X in place of the errors."""
    system, values, errors, columns = room.system, room.values, room.errors, room.columns
    width, solved = room.order + columns + 1, room.order * LANES
    side, largest = len(values) - LANES - len(errors), repeat(1e-300)
    for at in range(0, len(errors), LANES):
        value = load(values, side + at)
        store(errors, at, -room.side_sign * value)
        value = if_above(value, repeat(0.0), value, 0.0 - value)
        largest = if_above(value, largest, value, largest)
    unit = 1.0 / largest
    scale, asymmetry = _sum_of_squares(errors, unit), repeat(0.0)
    for at, other in enumerate(room.mirror):
        gap = (load(errors, at * LANES) - load(errors, other)) * unit
        asymmetry += gap * gap
    for at, other in enumerate(room.mirror):
        here, there = solved + at * LANES * width, solved + other * width
        mean = 0.5 * load(system, here) + 0.5 * load(system, there)
        for place in (here, there):
            kept = load(system, place)
            store(system, place, if_above(asymmetry, ROUNDING**2 * scale, kept, mean))
    for term in room.terms:
        value = term.weight * load(values, term.first) * load(values, term.second)
        for j in range(0, columns * LANES, LANES):
            at, x = term.row * columns + j, load(system, term.column * width + solved + j)
            store(errors, at, load(errors, at) + value * x)
    misfit = _sum_of_squares(errors, unit)
    store(room.verdicts, _MISFIT, misfit / if_above(scale, repeat(0.0), scale, repeat(1.0)))
    for row in range(room.order):
        for j in range(columns):
            x = load(system, (row * width + j) * LANES + solved)
            store(errors, (row * columns + j) * LANES, x)


@kernel
def _sum_of_squares(vectors: Array, unit: Any) -> Any:
    total = repeat(0.0)
    for at in range(0, len(vectors), LANES):
        short_loop()
        value = load(vectors, at) * unit
        total += value * value
    return total


@kernel
def _follow_probe(room: _Room, terms: Any, sign: Any, trace: Array) -> None:
    """Judge the condition and look for a crossing. A singular sample leaves the trace as it was."""
    width, zero, one = (room.order + room.columns + 1) * LANES, repeat(0.0), repeat(1.0)
    size, last_size, overlap = zero, zero, zero
    for row in range(room.order):
        short_loop()
        new, old = load(room.system, (row + 1) * width - LANES), load(trace, (_PROBE + row) * LANES)
        size, last_size, overlap = size + new * new, last_size + old * old, overlap + new * old
    condition, limit = terms * size, repeat(EPSILON**-2)
    store(room.verdicts, _CONDITION * LANES, if_above(terms, repeat(1e-280), condition, limit))
    last_sign, was_growing = load(trace, _SIGN * LANES), load(trace, _GROWING * LANES)
    # A double crossing keeps the sign. A probe that merely passes through zero shrinks before it.
    crossed = if_above(overlap * overlap, 0.5 * size * last_size, was_growing, zero)
    crossed = if_above(zero, sign * last_sign, one, if_above(zero, overlap, crossed, zero))
    store(room.verdicts, _CROSSED * LANES, if_above(limit, condition, crossed, zero))
    is_growing = if_above(size, last_size, last_sign * last_sign, zero)
    store(trace, _SIGN * LANES, if_above(limit, condition, sign, last_sign))
    store(trace, _GROWING * LANES, if_above(limit, condition, is_growing, was_growing))
    for row in range(room.order):
        new, at = load(room.system, (row + 1) * width - LANES), (_PROBE + row) * LANES
        store(trace, at, if_above(limit, condition, new, load(trace, at)))
