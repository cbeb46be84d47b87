"""A network as a model that a `Learner` trains by RTRL, while its linear loops are kept stable."""

import itertools
import math
from collections import defaultdict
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
from neurodyn.networks._rtrl import (
    RtrlRows,
    advance_rows,
    copy_row,
    differentiate,
    flush_tiny,
    new_rows,
)
from neurodyn.networks._rtrl_plan import RowSpan, RtrlPlan, planner_for

# A state this large counts as divergence even while a bounded activation hides it.
_STATE_LIMIT = 1e100
# Relative to the size of the network's values. While a network is unstable its sensitivities grow
# without end. Tiny changes of the weights could then steer the state, and it would stay unstable.
_SENSITIVITY_LIMIT = 1e4

LARGEST_RADIUS = 0.9999

# The contraction is squared at each try, and after this many it has underflowed to zero.
_MOST_TRIES = 24
_MOST_SQUARINGS = 20
_EXPLODED = 1e100


class _RunningNetwork(NamedTuple):
    wiring: Wiring
    frame: Frame
    plan: RtrlPlan
    rows: RtrlRows
    state_spans: Array
    filters: "IirFilters"


class NetworkKernel(NamedTuple):
    """What a learner holds of a network: a handle on its tables, and the addresses of its code."""

    tables: Any
    evaluate_at: int
    advance_at: int  # zero where there is nothing to do
    constrain_at: int
    shift_at: int
    pattern: tuple[Array, Array]  # `RtrlPlanner.state_pattern`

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
        """Move the state by its sensitivities times this change of the weights."""
        call_at(self.shift_at, self.tables, change)

    def memory(self) -> dict[str, Any]:
        """Return views of the state and of its sensitivities to the weights.

        The latter are the rows of that matrix, end to end, less the entries that the links make
        zero. A past output, measurement or residual counts as depending on every weight.
        Rows change places, so that view holds good only until the next sample.
        """
        network, (slots, columns) = self.tables.value, self.pattern
        entries, places = network.rows.entries, network.rows.offsets[slots] + columns
        return {
            "state": network.frame.values[: len(network.wiring.successors)],
            "sensitivities": IndexedView(entries, places) if len(places) else entries[:0],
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
    spans = [
        RowSpan(slot, *run)
        for slot, origin in enumerate(layout.origins)
        for run in planner.columns[origin]
    ]
    held = handle(
        _RunningNetwork(layout.wiring, frame, planner.plan, rows, table(RowSpan, spans), filters)
    )
    tables, vector, matrix = type_of(held), array_type(float, 1), array_type(float, 2)
    return NetworkKernel(
        held,
        address_of(_evaluate, tables, vector, vector, vector, matrix),
        address_of(_advance, tables, vector) if layout.n_states else 0,
        address_of(_constrain, tables, vector) if len(filters.terms) else 0,
        address_of(_shift, tables, vector) if recurrent else 0,
        planner.state_pattern,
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
    rows, plan = tables.rows, tables.plan
    for span in range(len(plan.spans)):
        slot, start, stop = unpack(plan.spans, span)
        flush_tiny(rows.entries, rows.offsets[slot] + start, rows.offsets[slot] + stop)
    advance_rows(tables.wiring, rows, targets, plan.n_weight_columns)
    advance(tables.wiring, tables.frame.values, targets)


@kernel
def _shift_state(tables: _RunningNetwork, change: Array) -> None:
    entries, squares = tables.rows.entries, repeat(0.0)
    for span in range(len(tables.state_spans)):
        slot, start, stop = unpack(tables.state_spans, span)
        first, sums = tables.rows.offsets[slot], repeat(0.0)
        for at in range(start, stop, LANES):
            row = load(entries, first + at)
            sums += row * load_some(change, at, len(change) - at)
            squares += row * row
        tables.frame.values[slot] += total(sums)
    values = tables.frame.values
    excess = total(squares) / (_SENSITIVITY_LIMIT**2 * energy(values, len(values)))
    if excess > 1:
        for at in range(0, len(entries), LANES):
            store(entries, at, load(entries, at) / math.sqrt(excess))


class IirFilter(NamedTuple):
    """A loop ``v(k) = ... + Σ A_delay v(k − delay)`` on `size` units, and its terms."""

    first_term: int
    end_term: int
    size: int
    order: int


class FilterTerm(NamedTuple):
    """One entry of one of a filter's matrices."""

    weight: int
    delay: int
    row: int
    column: int
    negated: int  # a fed-back residual holds minus the output


class IirFilters(NamedTuple):
    """The loops of a network that must stay stable."""

    filters: Array
    terms: Array
    powers: Array  # room for two companion matrices; a filter on one unit needs only a row


def find_filters(layout: NetworkLayout, links: Sequence[Link]) -> IirFilters:
    """Return the loops that links mark as stable. A diagonal link makes one for each unit."""
    filters: list[IirFilter] = []
    terms: list[FilterTerm] = []
    for link in links:
        if link.stable:
            size = 1 if link.is_diagonal else layout.sizes[link.target]
            for own in _terms_of(layout, link, size):
                filters.append(IirFilter(len(terms), len(terms) + len(own), size, max(link.delays)))
                terms += own
    height = max((each.size * each.order for each in filters if each.size > 1), default=1)
    powers = np.zeros((2, height, max((each.size * each.order for each in filters), default=1)))
    return IirFilters(table(IirFilter, filters), table(FilterTerm, terms), powers)


def _terms_of(layout: NetworkLayout, link: Link, size: int) -> list[list[FilterTerm]]:
    units, negated = layout.slots_of(link.target), link.source != link.target
    places = {
        slot: (delay, column % size)
        for delay in link.delays
        for column, slot in enumerate(layout.slots_of(link.source, delay))
    }
    by_filter = defaultdict(list)
    for group in layout.groups:
        if group.slot in units and not group.fixed:
            for member, (position, slot) in itertools.product(
                range(group.size), enumerate(layout.sources_of(group))
            ):
                if slot in places:
                    index, row = divmod(group.slot - units.start + member, size)
                    weight, (delay, column) = group.weight_at + member * group.fan_in, places[slot]
                    by_filter[index].append(
                        FilterTerm(weight + position, delay, row, column, negated)
                    )
    return list(by_filter.values())


@kernel
def stabilize(filters: IirFilters, weights: Array) -> None:
    """Contract the poles of each filter, keeping their angles, until all are within the limit."""
    for index in range(len(filters.filters)):
        first, end, size, order = unpack(filters.filters, index)
        contraction = LARGEST_RADIUS
        for _ in range(_MOST_TRIES):
            if _is_stable(filters, weights, first, end, size, order):
                break
            for term in range(first, end):
                weight, delay, _, _, _ = unpack(filters.terms, term)
                weights[weight] *= contraction**delay
            contraction *= contraction


@kernel
def _is_stable(
    filters: IirFilters, weights: Array, first: int, end: int, size: int, order: int
) -> bool:
    companion, side = filters.powers[0], size * order
    for row in range(side if size > 1 else 1):
        for column in range(side):
            companion[row, column] = 1.0 if row == column + size else 0.0
    for term in range(first, end):
        weight, delay, row, column, negated = unpack(filters.terms, term)
        entry = weights[weight] * (1 / LARGEST_RADIUS) ** delay
        companion[row, (delay - 1) * size + column] = -entry if negated else entry
    if size == 1:
        return _passes_schur_cohn(companion[0], order)
    return _has_small_power(filters.powers, side)


@kernel
def _passes_schur_cohn(a: Array, order: int) -> bool:
    """Tell whether every reflection coefficient is less than one in size. It overwrites `a`."""
    for last in range(order - 1, -1, -1):
        reflection = a[last]
        if not abs(reflection) < 1.0:
            return False
        gain = 1.0 / (1.0 - reflection * reflection)
        for j in range((last + 1) // 2):
            low, high = a[j], a[last - 1 - j]
            a[j] = gain * (low + reflection * high)
            a[last - 1 - j] = gain * (high + reflection * low)
    return True


@kernel
def _has_small_power(powers: Array, side: int) -> bool:
    """Square the first matrix until its norm is below one, which puts all its poles there too."""
    for step in range(_MOST_SQUARINGS):
        power, square, energy = powers[step % 2], powers[1 - step % 2], 0.0
        for i in range(side):
            for j in range(side):
                total = 0.0
                for k in range(side):
                    total += power[i, k] * power[k, j]
                square[i, j] = total
                energy += total * total
        if not 1.0 <= energy < _EXPLODED:
            return energy < 1.0
    return False
