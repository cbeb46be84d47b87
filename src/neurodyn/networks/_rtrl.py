"""One sample of real-time recurrent learning. `_rtrl_plan` explains the terms."""

from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import kernel
from neurodyn._native.lanes import (
    LANES,
    Lanes,
    entry,
    gather,
    if_above,
    load,
    load_some,
    repeat,
    short_loop,
    store,
)
from neurodyn._native.tables import unpack
from neurodyn._native.vectors import padded, zero_arrays
from neurodyn.networks._lowering import NetworkLayout, Wiring
from neurodyn.networks._passes import Frame, clear, output_share, scatter
from neurodyn.networks._rtrl_plan import BLOCK, RtrlPlan, RtrlPlanner

_PANEL = 8 * LANES  # this many columns of the old rows stay in the nearest cache
_TINY = 1e-100


class RtrlRows(NamedTuple):
    """The sensitivities. The rows of the state are stored first."""

    entries: Array
    offsets: Array  # by slot: where column 0 of its row would be
    old: Array  # the offsets of the rows that a product reads
    cells: Array
    couplings: Array
    spare: Array


def new_rows(layout: NetworkLayout, planner: RtrlPlanner) -> RtrlRows:
    """Return rows of zeros. Slots with none of their own share one that stays zero."""
    offsets = np.zeros(layout.n_slots, np.int64)
    used = padded(planner.n_columns) + LANES
    for slot, extent in planner.extents.items():
        offsets[slot] = used - extent.start
        used += len(extent) + LANES  # the last vector of a unit's weights may run over
    entries, *scratch = zero_arrays(used, planner.n_cells, len(planner.plan.coupling_cells), LANES)
    return RtrlRows(entries, offsets, offsets.copy(), *scratch)


@kernel
def differentiate(
    wiring: Wiring, weights: Array, frame: Frame, plan: RtrlPlan, rows: RtrlRows
) -> None:
    """After a forward pass, compute the new rows. Those of the state do not change."""
    _backward_through_cones(wiring, weights, frame, plan, rows)
    for index in range(len(plan.spans)):
        slot, start, stop = unpack(plan.spans, index)
        clear(rows.entries, rows.offsets[slot] + start, rows.offsets[slot] + stop)
    if plan.n_weight_columns:
        _write_direct_terms(frame, plan, rows)
    for at in range(0, len(rows.couplings), LANES):
        store(rows.couplings, at, gather(rows.cells, plan.coupling_cells, at))
    for index in range(len(plan.products)):
        start, stop, new_at, n_new, old_at, n_old, coupling_at = unpack(plan.products, index)
        for k in range(n_old):
            short_loop()
            rows.old[k] = rows.offsets[plan.row_lists[old_at + k]]
        for panel in range(start, stop, _PANEL):
            end, at = min(panel + _PANEL, stop), coupling_at
            for first in range(new_at, new_at + n_new - 1, BLOCK):
                _add_to_block(rows, plan.row_lists, first, panel, end, n_old, at)
                at += BLOCK * n_old
            if n_new % BLOCK:
                _add_to_row(rows, plan.row_lists[new_at + n_new - 1], panel, end, n_old, at)


@kernel
def _backward_through_cones(
    wiring: Wiring, weights: Array, frame: Frame, plan: RtrlPlan, rows: RtrlRows
) -> None:
    cells = rows.cells
    clear(cells, 0, len(cells))
    for cone in range(len(plan.seeds)):
        short_loop()
        cells[plan.seeds[cone]] = 1.0
    for index in range(len(plan.cone_groups)):
        cell, slot, size, _, fan_in, weight_at, fixed, reach, listed_at, _ = unpack(
            plan.cone_groups, index
        )
        matrix = wiring.constants if fixed else weights
        for done in range(0, reach, LANES):
            sums = repeat(0.0)
            for unit in range(size):
                delta = cells[cell + unit] * frame.slopes[slot + unit]
                sums += delta * load_some(matrix, weight_at + unit * fan_in + done, reach - done)
            store(rows.spare, 0, sums)
            scatter(rows.spare, reach - done, cells, plan.cell_lists, listed_at + done)


@kernel
def _write_direct_terms(frame: Frame, plan: RtrlPlan, rows: RtrlRows) -> None:
    # Columns are written in rising order, so the zeros that pad a unit's sources do no harm.
    for index in range(len(plan.cone_groups) - 1, -1, -1):
        cell, slot, size, source_at, fan_in, weight_at, fixed, _, _, owner = unpack(
            plan.cone_groups, index
        )
        if fixed:
            continue
        first = rows.offsets[owner] + weight_at
        for unit in range(size):
            delta, done = rows.cells[cell + unit] * frame.slopes[slot + unit], 0
            while done < fan_in:
                terms = delta * load(frame.gathered, source_at + done)
                store(rows.entries, first + unit * fan_in + done, terms)
                done += LANES


@kernel
def _add_to_block(
    rows: RtrlRows, slots: Array, first: int, start: int, stop: int, n_old: int, at: int
) -> None:
    """Add ``couplings @ old rows`` to some columns of four new rows, held in registers."""
    entries, offsets, couplings = rows.entries, rows.offsets, rows.couplings
    a, b = offsets[slots[first]], offsets[slots[first + 1]]
    c, d = offsets[slots[first + 2]], offsets[slots[first + 3]]
    for left in range(start, stop, 2 * LANES):
        # Eight sums keep the multipliers busy. An odd vector at the end is done twice over.
        right = min(left + LANES, stop - LANES)
        a0, b0 = load(entries, a + left), load(entries, b + left)
        c0, d0 = load(entries, c + left), load(entries, d + left)
        a1, b1 = load(entries, a + right), load(entries, b + right)
        c1, d1 = load(entries, c + right), load(entries, d + right)
        for k in range(n_old):
            short_loop()
            old0, old1 = load(entries, rows.old[k] + left), load(entries, rows.old[k] + right)
            coupling = entry(couplings, at + BLOCK * k)
            a0, a1 = a0 + old0 * coupling, a1 + old1 * coupling
            coupling = entry(couplings, at + BLOCK * k + 1)
            b0, b1 = b0 + old0 * coupling, b1 + old1 * coupling
            coupling = entry(couplings, at + BLOCK * k + 2)
            c0, c1 = c0 + old0 * coupling, c1 + old1 * coupling
            coupling = entry(couplings, at + BLOCK * k + 3)
            d0, d1 = d0 + old0 * coupling, d1 + old1 * coupling
        _store_block(entries, (a, b, c, d), left, (a0, b0, c0, d0))
        _store_block(entries, (a, b, c, d), right, (a1, b1, c1, d1))


@kernel
def _store_block(entries: Array, rows: tuple[int, ...], at: int, sums: tuple[Lanes, ...]) -> None:
    store(entries, rows[0] + at, sums[0])
    store(entries, rows[1] + at, sums[1])
    store(entries, rows[2] + at, sums[2])
    store(entries, rows[3] + at, sums[3])


@kernel
def _add_to_row(rows: RtrlRows, slot: int, start: int, stop: int, n_old: int, at: int) -> None:
    """Add ``couplings @ old rows`` to some columns of one new row."""
    entries, new = rows.entries, rows.offsets[slot]
    for left in range(start, stop, 2 * LANES):
        right = min(left + LANES, stop - LANES)
        sums0, sums1 = load(entries, new + left), load(entries, new + right)
        for k in range(n_old):
            short_loop()
            sums0 += load(entries, rows.old[k] + left) * entry(rows.couplings, at + k)
            sums1 += load(entries, rows.old[k] + right) * entry(rows.couplings, at + k)
        store(entries, new + left, sums0)
        store(entries, new + right, sums1)


@kernel
def advance_rows(wiring: Wiring, rows: RtrlRows, measured: Array, n_columns: int) -> None:
    """Do to the rows what `advance` does to the values. They move by exchanging their places."""
    entries, offsets = rows.entries, rows.offsets
    for index in range(len(wiring.feedback)):
        slot, output, is_residual = unpack(wiring.feedback, index)
        share = output_share(is_residual, measured[output])
        into, source = offsets[slot], offsets[wiring.output_at + output]
        for column in range(0, n_columns, LANES):
            store(entries, into + column, share * load(entries, source + column))
    for slot in range(len(wiring.successors) - 1, -1, -1):
        short_loop()
        source = wiring.successors[slot]
        offsets[slot], offsets[source] = offsets[source], offsets[slot]


@kernel
def flush_tiny(entries: Array, start: int, stop: int) -> None:
    """Zero what has all but died away, since subnormal numbers are slow on many processors."""
    for at in range(start, stop, LANES):
        lanes = load(entries, at)
        store(entries, at, if_above(_TINY**2, lanes * lanes, 0.0, lanes))


@kernel
def copy_row(rows: RtrlRows, slot: int, out: Array) -> None:
    """Copy the row of a watched slot."""
    first, last = rows.offsets[slot], len(out) - LANES
    if last < 0:
        for column in range(len(out)):
            out[column] = rows.entries[first + column]
        return
    for column in range(0, last, LANES):
        store(out, column, load(rows.entries, first + column))
    store(out, last, load(rows.entries, first + last))
