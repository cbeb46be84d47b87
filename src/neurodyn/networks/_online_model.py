"""A network as a model that a `Learner` trains by RTRL."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.calls import address_of, call_at
from neurodyn._native.handles import handle
from neurodyn._native.jit import array_type, kernel, type_of
from neurodyn._native.lanes import LANES, load, load_some, repeat, short_loop, store, total
from neurodyn._native.tables import table, unpack
from neurodyn._native.vectors import energy
from neurodyn.networks._description import Link
from neurodyn.networks._lowering import NetworkLayout, Wiring
from neurodyn.networks._passes import Frame, advance, forward, is_bounded, new_frame
from neurodyn.networks._poles import IirFilters, find_filters, stabilize
from neurodyn.networks._rtrl import (
    RtrlRows,
    copy_row,
    differentiate,
    feed_rows_back,
    new_rows,
    without_tiny,
)
from neurodyn.networks._rtrl_plan import RtrlPlan, planner_for

# A state this large counts as divergence even while a bounded activation hides it.
_STATE_LIMIT = 1e100
# Relative to the size of the network's values. While a network is unstable its sensitivities grow
# without end. Tiny changes of the weights could then steer the state, and it would stay unstable.
_SENSITIVITY_LIMIT = 1e4


class RowMove(NamedTuple):
    """Entries of the sensitivities that pass one place along a delay line."""

    to: int
    source: int
    length: int
    slot: int
    column: int


class _RunningNetwork(NamedTuple):
    """A running network. Its rows of sensitivities stay in place, and their entries move."""

    wiring: Wiring
    frame: Frame
    plan: RtrlPlan
    rows: RtrlRows
    moves: Array
    filters: IirFilters


class NetworkKernel(NamedTuple):
    """What a learner holds of a network: a handle on its tables, and the addresses of its code."""

    tables: Any
    evaluate_at: int
    advance_at: int  # zero where there is nothing to do
    constrain_at: int
    shift_at: int
    places: Array  # where the sensitivities of the state that can be non-zero lie in the rows

    def evaluate(self, weights: Array, x: Array, outputs: Array, jacobian: Array) -> None:
        """Compute the outputs and their Jacobian, leaving the state as it is."""
        call_at(self.evaluate_at, self.tables, weights, x, outputs, jacobian)

    def respond(self, weights: Array, x: Array, outputs: Array, jacobian: Array) -> bool:
        """Compute the outputs alone."""
        call_at(self.evaluate_at, self.tables, weights, x, outputs, jacobian[:0])
        return True

    def advance(self, x: Array, targets: Array, outputs: Array) -> None:
        """Make the last evaluation part of the state."""
        if self.advance_at:
            call_at(self.advance_at, self.tables, targets)

    def constrain(self, weights: Array) -> None:
        """Pull the poles of IIR filters back inside the unit circle."""
        if self.constrain_at:
            call_at(self.constrain_at, self.tables, weights)

    def shift(self, change: Array) -> None:
        """RowMove the state by its sensitivities times this change of the weights."""
        call_at(self.shift_at, self.tables, change)

    def memory(self) -> dict[str, Any]:
        """Return views of the state and of its sensitivities to the weights.

        The latter are the rows of that matrix, end to end, less the entries that the links make
        zero. A past output, measurement or residual counts as depending on every weight.
        """
        network = self.tables.value
        entries = network.rows.entries
        return {
            "state": network.frame.values[: len(network.wiring.successors)],
            "sensitivities": IndexedView(entries, self.places) if len(self.places) else entries[:0],
        }


class IndexedView:
    """Scattered entries of a vector, which are read and written as if they were a view of it."""

    def __init__(self, vector: Array, places: Array) -> None:
        self._vector, self._places = vector, places
        self.shape, self.dtype = places.shape, vector.dtype

    def copy(self) -> Array:
        """Return the entries."""
        return self._vector[self._places]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.copy(), dtype)

    def __setitem__(self, index: Any, values: Any) -> None:
        self._vector[self._places[index]] = values


def start_kernel(layout: NetworkLayout, links: Sequence[Link], recurrent: bool) -> NetworkKernel:
    """Return the kernel of a network at rest."""
    planner = planner_for(layout, layout.output_slots, "weights")
    frame, rows, filters = new_frame(layout), new_rows(layout, planner), find_filters(layout, links)
    sources = rows.offsets[layout.wiring.successors]
    moves = [
        RowMove(rows.offsets[slot] + start, sources[slot] + start, stop - start, slot, start)
        for slot in reversed(range(layout.n_states))
        for start, stop in planner.columns_of(layout.origins[slot])
    ]
    held = handle(
        _RunningNetwork(layout.wiring, frame, planner.plan, rows, table(RowMove, moves), filters)
    )
    tables, vector, matrix = type_of(held), array_type(float, 1), array_type(float, 2)
    runs = planner.state_pattern()
    places = [rows.offsets[entry] + np.arange(start, stop) for entry, start, stop in runs]
    return NetworkKernel(
        held,
        address_of(_evaluate, tables, vector, vector, vector, matrix),
        address_of(_advance, tables, vector) if layout.n_states else 0,
        address_of(_constrain, tables, vector) if len(filters.terms) else 0,
        address_of(_shift, tables, vector) if recurrent else 0,
        np.concatenate([np.zeros(0, np.intp), *places]),
    )


def _evaluate(held: Any, weights: Array, x: Array, outputs: Array, jacobian: Array) -> None:
    _compute(held.value, weights, x, outputs, jacobian)


def _advance(held: Any, targets: Array) -> None:
    _commit(held.value, targets)


def _constrain(held: Any, weights: Array) -> None:
    stabilize(held.value.filters, weights)


def _shift(held: Any, change: Array) -> None:
    _shift_state(held.value, change)


@kernel
def _compute(
    tables: _RunningNetwork, weights: Array, x: Array, outputs: Array, jacobian: Array
) -> None:
    wiring, values = tables.wiring, tables.frame.values
    for channel in range(wiring.n_inputs):
        short_loop()
        values[len(wiring.successors) + channel] = x[channel]
    forward(wiring, weights, tables.frame)
    bounded = is_bounded(wiring, values, _STATE_LIMIT)
    for output in range(wiring.n_outputs):
        short_loop()
        outputs[output] = values[wiring.output_at + output] if bounded else math.inf
    if len(jacobian):
        differentiate(wiring, weights, tables.frame, tables.plan, tables.rows)
    for output in range(len(jacobian)):
        copy_row(tables.rows, wiring.output_at + output, jacobian[output])


@kernel
def _commit(tables: _RunningNetwork, targets: Array) -> None:
    entries = tables.rows.entries
    feed_rows_back(tables.wiring, tables.rows, targets, tables.plan.n_weight_columns)
    for move in range(len(tables.moves)):
        to, source, length, _, _ = unpack(tables.moves, move)
        for column in range(0, length, LANES):
            store(entries, to + column, without_tiny(load(entries, source + column)))
    advance(tables.wiring, tables.frame.values, targets)


@kernel
def _shift_state(tables: _RunningNetwork, change: Array) -> None:
    entries, squares = tables.rows.entries, repeat(0.0)
    for move in range(len(tables.moves)):
        to, _, length, slot, first = unpack(tables.moves, move)
        sums = repeat(0.0)
        for column in range(0, length, LANES):
            row, at = load(entries, to + column), first + column
            sums += row * load_some(change, at, len(change) - at)
            squares += row * row
        tables.frame.values[slot] += total(sums)
    values = tables.frame.values
    excess = total(squares) / (_SENSITIVITY_LIMIT**2 * energy(values, len(values)))
    if excess > 1:
        for at in range(0, len(entries), LANES):
            store(entries, at, load(entries, at) / math.sqrt(excess))
