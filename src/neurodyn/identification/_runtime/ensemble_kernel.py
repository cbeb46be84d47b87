"""Several state-space networks at once, one in each lane of the processor's vectors.

A small network on its own waits on each result in turn, so eight cost little more than one.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.exponential import tanh
from neurodyn._native.handles import contents, handle
from neurodyn._native.jit import kernel, subroutine
from neurodyn._native.lanes import LANES, Lanes, load, repeat, short_loop, store
from neurodyn._native.vectors import aligned_zeros
from neurodyn.identification._runtime.system import Stepper


class Matrices(NamedTuple):
    """``[z⁺; y] = M [z; u; 1] + V tanh(W [z; u; 1])``."""

    M: Array
    W: Array
    V: Array
    n_states: int


class _Rows(NamedTuple):
    """For each eight systems, a matrix of vectors that gives the hidden units' sums, z⁺ and y.

    It reads the `values` ``[z; u; 1; hidden]``, after which lie z⁺, y, the loads and scratch. A row
    skips all but its `sources`, which end at `bounds`.
    """

    entries: Array
    bounds: Array
    sources: Array
    values: Array
    n_states: int
    n_hidden: int


def network_stepper(systems: Sequence[Matrices]) -> Stepper:
    """Return the stepper of systems of any sizes that have the same inputs and outputs."""
    n, units = max(e.n_states for e in systems), max(len(e.W) for e in systems)
    n_outputs, n_given = (size - systems[0].n_states for size in systems[0].M.shape)
    height, width = units + n + n_outputs, n + n_given + units
    entries = aligned_zeros((-(-len(systems) // LANES), height, width, LANES))
    for number, (M, W, V, n_own) in enumerate(systems):
        own, hidden = entries[number // LANES, :, :, number % LANES], np.arange(len(W))
        columns = np.r_[:n_own, n : n + n_given]
        rows = units + np.r_[:n_own, n : n + n_outputs]
        own[np.ix_(hidden, columns)] = W
        own[np.ix_(rows, np.r_[columns, n + n_given + hidden])] = np.hstack([M, V])
    # The inputs come first in each sum, as they need not wait for the last sample's state.
    order = np.r_[n : n + n_given, :n, n + n_given : width]
    used = np.abs(entries[:, :, order]).max(axis=(0, 3)) > 0
    bounds, sources = np.cumsum([0, *used.sum(axis=1)]), LANES * order[used.nonzero()[1]]
    values, flat = aligned_zeros(LANES * (width + height + n_given)), entries.reshape(-1)
    values[LANES * (n + n_given - 1) :][:LANES] = 1.0
    held = handle(_Rows(flat, bounds, sources, values, n, units))
    return Stepper(_steps, held, n, n_given - 1, n_outputs, len(systems), flat)


def _steps(
    held: Any, points: Array, u: Array, outputs: Array, slopes: Array, _advance: bool
) -> None:
    _run(held, points, u, outputs, slopes)


@kernel
def _run(held: Any, points: Array, u: Array, outputs: Array, slopes: Array) -> None:
    rows = contents(held)
    values, n, units = rows.values, rows.n_states, rows.n_hidden
    m, n_outputs = u.shape[1], outputs.shape[2]
    width, height = n + m + 1 + units, units + n + n_outputs
    loads_at = width + n + n_outputs
    for first in range(0, len(points), LANES):
        count, at = min(LANES, len(points) - first), first * height * width
        for lane in range(count):
            for slot in range(n + m):
                short_loop()
                place = slot if slot < n else slot - n + loads_at
                values[LANES * place + lane] = points[first + lane, slot]
        for k in range(len(u)):
            for channel in range(m):
                loaded = u[k, channel] + load(values, LANES * (loads_at + channel))
                store(values, LANES * (n + channel), loaded)
            for row in range(units):
                sums = _row(rows, row, at + LANES * row * width)
                store(values, LANES * (n + m + 1 + row), tanh(sums))
            for row in range(units, height):
                sums = _row(rows, row, at + LANES * row * width)
                store(values, LANES * (n + m + 1 + row), sums)
            for lane in range(count):
                for output in range(n_outputs):
                    short_loop()
                    outputs[first + lane, k, output] = values[LANES * (width + n + output) + lane]
            if slopes.shape[1]:
                _differentiate(rows, at, slopes, first, count, k)
            for slot in range(n):
                store(values, LANES * slot, load(values, LANES * (width + slot)))
        for lane in range(count):
            for slot in range(n):
                short_loop()
                points[first + lane, slot] = values[LANES * slot + lane]


@kernel
def _row(rows: _Rows, row: int, row_at: int) -> Lanes:
    sums = repeat(0.0)
    for at in range(rows.bounds[np.uint64(row)], rows.bounds[np.uint64(row + 1)]):
        short_loop()
        source = rows.sources[np.uint64(at)]
        sums += load(rows.entries, row_at + source) * load(rows.values, source)
    return sums


@subroutine
def _differentiate(rows: _Rows, at: int, slopes: Array, first: int, count: int, k: int) -> None:
    """Fill in ``M + V diag(1 - hidden²) W``."""
    entries, values, units = rows.entries, rows.values, rows.n_hidden
    hidden_at, spare_at = slopes.shape[3] + 1, len(values) - LANES
    width, scaled_at = hidden_at + units, spare_at - LANES * units
    for column in range(slopes.shape[3]):
        for unit in range(units):
            hidden = load(values, LANES * (hidden_at + unit))
            weight = load(entries, at + LANES * (unit * width + column))
            store(values, scaled_at + LANES * unit, weight - weight * hidden * hidden)
        for row in range(slopes.shape[2]):
            row_at = at + LANES * (units + row) * width
            sums = load(entries, row_at + LANES * column)
            for unit in range(units):
                short_loop()
                weight = load(entries, row_at + LANES * (hidden_at + unit))
                sums += weight * load(values, scaled_at + LANES * unit)
            store(values, spare_at, sums)
            for lane in range(count):
                short_loop()
                slopes[first + lane, k, row, column] = values[spare_at + lane]
