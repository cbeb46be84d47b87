"""Tables for real-time recurrent learning, which skip all that the structure makes zero.

The sensitivities are *rows*, each the derivative of one slot with respect to all the parameters.
Only watched units (the outputs) and units that are read with a delay have them. A new row is::

    row = (d unit / d state) @ (rows of the state) + (d unit / d weights)

Both derivatives come from a backward pass over the unit's *cone*: the units that it depends on
within the sample. Columns are handled a vector at a time, and only the vectors that can be
non-zero are touched, so that a locally recurrent network costs in proportion to its size.
Sets of columns are held as the bits of an integer.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._memory import check_fits
from neurodyn._native.lanes import LANES
from neurodyn._native.tables import table
from neurodyn._native.vectors import padded
from neurodyn.networks._lowering import Group, NetworkLayout

BLOCK = 4  # rows that a product updates together

_REMEDY = "Use fewer recurrent units, or sparser links between them."


class ConeGroup(NamedTuple):
    """Neighbouring units of one group in one cone. Each cone has its own *cells* for adjoints."""

    cell: int
    slot: int
    size: int
    source_at: int
    fan_in: int
    weight_at: int
    fixed: int
    reach: int  # how many of the leading sources need their adjoints
    cell_list_at: int  # where the cells of those sources are listed
    owner: int  # the slot whose cone this is


class RowSpan(NamedTuple):
    """Columns of a slot's row that can be non-zero."""

    slot: int
    start: int
    stop: int


class RowProduct(NamedTuple):
    """Some columns of ``new rows += couplings @ state rows``; both kinds of row are listed."""

    start: int
    stop: int
    new_at: int
    n_new: int
    old_at: int
    n_old: int
    coupling_at: int


class RtrlPlan(NamedTuple):
    """The tables of one sample of RTRL."""

    seeds: Array  # the cell of each cone's own unit
    cone_groups: Array  # later units first
    cell_lists: Array
    coupling_cells: Array
    spans: Array
    products: Array
    row_lists: Array
    n_weight_columns: int


class RtrlPlanner:
    """Works out the plan for some watched slots, and where each row is stored.

    Attributes
    ----------
    plan : RtrlPlan
    columns : dict
        For each slot of this sample, the runs of whole vectors that can be non-zero in its row.
    extents : dict
        For each slot that has a row, the range of columns that is stored.
    """

    def __init__(self, layout: NetworkLayout, watched: Sequence[int], wrt: str) -> None:
        self._layout = layout
        self.n_weight_columns = 0 if wrt == "start" else layout.n_weights
        self.n_columns = self.n_weight_columns + (0 if wrt == "weights" else layout.n_states)
        self._groups_of: dict[int, list[Group]] = defaultdict(list)
        for group in layout.groups:
            for slot in range(group.slot, group.slot + group.size):
                self._groups_of[slot].append(group)
        self.origins = layout.origins
        owners = sorted({*watched, *self.origins} & self._groups_of.keys())
        self._check_size()
        self._cones = {owner: self._cone(owner) for owner in owners}
        self._patterns = self._find_patterns(watched)
        self.columns = {slot: _whole_vectors(bits) for slot, bits in self._patterns.items()}
        self.extents = {
            slot: range(runs[0][0], runs[-1][1])
            for slot in [*range(layout.n_states), *self.columns]
            if (runs := self.columns[self.origins[slot] if slot < layout.n_states else slot])
        }
        stored = sum(map(len, self.extents.values()))
        check_fits(8 * stored, "The sensitivities of this network", _REMEDY)
        self._cells: dict[tuple[int, int], int] = {}  # by (owner, slot); cell 0 stays zero
        self.plan = self._make_plan()
        self.n_cells = padded(len(self._cells) + 1)

    @functools.cached_property
    def state_pattern(self) -> tuple[Array, Array]:
        """The rows and the columns of those sensitivities of the state that can be non-zero."""
        rows, columns = [np.zeros(0, np.intp)], [np.zeros(0, np.intp)]
        for entry, origin in enumerate(self.origins):
            for start, stop in _runs(self._patterns[origin]):
                rows.append(np.full(stop - start, entry))
                columns.append(np.arange(start, stop))
        return np.concatenate(rows), np.concatenate(columns)

    def _check_size(self) -> None:
        """Refuse early, before the work of planning, where dense recurrence settles the matter."""
        depths = np.bincount(self.origins, minlength=self._layout.n_slots)
        least = 0
        for group in self._layout.groups:
            own = range(group.slot, group.slot + group.size)
            read = {
                self.origins[s] for s in self._layout.sources_of(group) if s < len(self.origins)
            }
            if not group.fixed and self.n_weight_columns and read.issuperset(own):
                least += int(depths[own].sum() + group.size) * group.size * group.fan_in
        check_fits(8 * least, "The sensitivities of this network", _REMEDY)

    def _cone(self, owner: int) -> list[int]:
        """Return the slots that a unit depends on within a sample, itself included."""
        found, waiting, visited = {owner}, [owner], set()
        while waiting:
            for group in self._groups_of.get(waiting.pop(), []):
                if group not in visited:
                    visited.add(group)
                    fresh = set(self._layout.sources_of(group)) - found
                    found |= fresh
                    waiting += fresh
        return sorted(found)

    def _find_patterns(self, watched: Sequence[int]) -> dict[int, int]:
        """Return the columns that the rows of each slot and of its past values can fill."""
        everything = _bits(0, self.n_columns)
        patterns = dict.fromkeys([*self._cones, *self.origins], 0)
        for slot in [*watched, *(entry.slot for entry in self._layout.feedback)]:
            if slot in patterns:
                patterns[slot] = everything
        if self.n_columns > self.n_weight_columns:
            for entry, origin in enumerate(self.origins):
                patterns[origin] |= _bits(self.n_weight_columns + entry, 1)
        readers = defaultdict(set)
        for owner, cone in self._cones.items():
            for slot in cone:
                if slot < len(self.origins):
                    readers[self.origins[slot]].add(owner)
                elif self.n_weight_columns and slot in self._groups_of:
                    group = self._groups_of[slot][0]
                    first = group.weight_at + (slot - group.slot) * group.fan_in
                    patterns[owner] |= _bits(first, group.fan_in)
        changed = set(patterns)
        while changed:
            origin = changed.pop()
            for reader in readers[origin]:
                if patterns[origin] & ~patterns[reader]:
                    patterns[reader] |= patterns[origin]
                    changed.add(reader)
        return patterns

    def _make_plan(self) -> RtrlPlan:
        for owner, cone in self._cones.items():
            for slot in cone:
                self._cells[owner, slot] = len(self._cells) + 1
        cell_lists: list[int] = []
        cone_groups = [
            each for owner in self._cones for each in self._cone_groups(owner, cell_lists)
        ]
        cone_groups.sort(key=lambda each: -each.slot)
        spans = [RowSpan(slot, *run) for slot in self.columns for run in self.columns[slot]]
        coupling_cells: list[int] = []
        row_lists: list[int] = []
        products = list(self._products(row_lists, coupling_cells))
        coupling_cells += [0] * (-len(coupling_cells) % LANES)
        return RtrlPlan(
            np.array([self._cells[owner, owner] for owner in self._cones], np.uint32),
            table(ConeGroup, cone_groups),
            np.array(cell_lists, np.uint32),
            np.array(coupling_cells, np.uint32),
            table(RowSpan, spans),
            table(RowProduct, products),
            np.array(row_lists, np.uint32),
            self.n_weight_columns,
        )

    def _cone_groups(self, owner: int, cell_lists: list[int]) -> Iterator[ConeGroup]:
        members = defaultdict(list)
        for slot in self._cones[owner]:
            for group in self._groups_of.get(slot, []):
                members[group].append(slot)
        for group, slots in members.items():
            sources = self._layout.sources_of(group)
            while (
                sources and sources[-1] not in self.extents and sources[-1] not in self._groups_of
            ):
                sources.pop()
            listed_at = len(cell_lists)
            cell_lists += [self._cells[owner, source] for source in sources]
            for _, pairs in itertools.groupby(enumerate(slots), lambda pair: pair[1] - pair[0]):
                first, *rest = [slot for _, slot in pairs]
                weight_at = group.weight_at + (first - group.slot) * group.fan_in
                yield ConeGroup(
                    *(self._cells[owner, first], first, 1 + len(rest)),
                    *(group.source_at, group.fan_in, weight_at, group.fixed),
                    *(len(sources), listed_at, owner),
                )

    def _products(self, row_lists: list[int], coupling_cells: list[int]) -> Iterator[RowProduct]:
        readers = defaultdict(list)
        for owner, cone in self._cones.items():
            for slot in cone:
                if slot < len(self.origins):
                    readers[slot].append(owner)
        begins, ends = defaultdict(set), defaultdict(set)
        for entry in readers:
            for start, stop in self.columns[self.origins[entry]]:
                begins[start].add(entry)
                ends[stop].add(entry)
        active: set[int] = set()
        for start, stop in itertools.pairwise(sorted({*begins, *ends})):
            active = active - ends[start] | begins[start]
            if not active:
                continue
            old, new = sorted(active), sorted({owner for e in active for owner in readers[e]})
            if len(new) % BLOCK > 1:  # a spare row is cheaper than rows taken singly
                new += [self._layout.zero] * (-len(new) % BLOCK)
            rows_at = len(row_lists)
            yield RowProduct(
                start, stop, rows_at, len(new), rows_at + len(new), len(old), len(coupling_cells)
            )
            row_lists += new + old
            for first in range(0, len(new), BLOCK):
                block = new[first : first + BLOCK]
                coupling_cells += [self._cells.get((row, e), 0) for e in old for row in block]


planner_for = functools.lru_cache(maxsize=64)(RtrlPlanner)


def _bits(first: int, count: int) -> int:
    return ((1 << count) - 1) << first


def _whole_vectors(bits: int) -> list[tuple[int, int]]:
    """Return the runs of set bits, widened to whole vectors and joined where they then meet."""
    widened = 0
    for start, stop in _runs(bits):
        first = start - start % LANES
        widened |= _bits(first, padded(stop) - first)
    return list(_runs(widened))


def _lowest(bits: int) -> int:
    return (bits & -bits).bit_length() - 1


def _runs(bits: int) -> Iterator[tuple[int, int]]:
    """Yield the start and stop of each run of set bits."""
    while bits:
        carried = bits + (bits & -bits)
        yield _lowest(bits), _lowest(carried)
        bits &= carried
