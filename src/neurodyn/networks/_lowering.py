"""Lowering: from a description to the tables that the kernels read.

All that a network knows at one sample lies in one vector of *slots*: the state (every delayed
value), the inputs, the constants zero and one, and the units. Units that read the same slots form a
*group*, whose weights are one row-major matrix. A unit's weights follow the order of the links,
then of the delays, then of the source's units, and end with its bias.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.handles import Handle, handle
from neurodyn._native.lanes import LANES
from neurodyn._native.tables import table
from neurodyn._native.vectors import padded
from neurodyn.networks._description import (
    ACTIVATIONS,
    Input,
    Layer,
    Link,
    Measured,
    Part,
    Residual,
    evaluation_order,
    sizes_of,
)


class Stage(NamedTuple):
    """One layer: its slots, its activation, and the range of its groups."""

    slot: int
    size: int
    activation: int
    first_group: int
    end_group: int

    @property
    def units(self) -> slice:
        """The slots of its units."""
        return slice(self.slot, self.slot + self.size)


class Group(NamedTuple):
    """Neighbouring units that read the same slots.

    A unit is in one trained group, and perhaps also in a later, fixed one, which adds to its sum.
    """

    slot: int
    size: int
    source_at: int
    fan_in: int
    weight_at: int  # in the constants, if fixed
    fixed: int
    gradient_at: int  # in the padded gradient, which holds a vector of columns at a time

    @property
    def units(self) -> slice:
        """The slots of its units."""
        return slice(self.slot, self.slot + self.size)

    @property
    def weights(self) -> slice:
        """Where its weights lie, or its constants if it is fixed."""
        return slice(self.weight_at, self.weight_at + self.size * self.fan_in)


class FedBackSlot(NamedTuple):
    """A slot that is filled from an output and its measurement."""

    slot: int
    output: int
    is_residual: int


class Wiring(NamedTuple):
    """A network as tables."""

    stages: Array
    groups: Array
    sources: Array  # each group's slots, padded to whole vectors with the slot of zero
    constants: Array
    feedback: Array
    successors: Array  # the slot that each entry of the state takes its next value from
    n_inputs: int
    output_at: int
    n_outputs: int


class NetworkLayout:
    """Where each layer, delayed value and weight of a description lies."""

    def __init__(self, layers: Sequence[Part], links: Sequence[Link], output: str) -> None:
        self.sizes = sizes_of(layers, output)
        self.order = [layer for layer in evaluation_order(layers, links) if layer.size]
        self.slots: dict[tuple[str, int], int] = {}  # the first slot of (name, delay)
        self.n_slots = self.n_weights = self.n_padded = 0
        self._place_parts(layers, links)
        self.stages: list[Stage] = []
        self.groups: list[Group] = []
        self._sources: list[int] = []
        self._constants: list[float] = []
        for layer in self.order:
            self._wire(layer, [link for link in links if link.target == layer.name])
        self.feedback = [
            FedBackSlot(self.slots[part.name, 0] + unit, unit, isinstance(part, Residual))
            for part in layers
            if isinstance(part, Measured | Residual) and (part.name, 1) in self.slots
            for unit in range(self.sizes[output])
        ]
        successors = [
            slot for name, delay in self.slots if delay for slot in self.slots_of(name, delay - 1)
        ]
        self.origins: list[int] = []  # the slot of which each entry of the state is a past value
        for source in successors:
            self.origins.append(self.origins[source] if source < self.n_states else source)
        self.output_slots = self.slots_of(output)
        self.wiring = Wiring(
            table(Stage, self.stages),
            table(Group, self.groups),
            np.array(self._sources, np.uint32),
            np.array(self._constants, np.float64),
            table(FedBackSlot, self.feedback),
            np.array(successors, np.uint32),
            self.zero - self.n_states,
            self.slots[output, 0],
            self.sizes[output],
        )

    def slots_of(self, name: str, delay: int = 0) -> range:
        """Return the slots that hold a layer's values of `delay` samples ago."""
        return range(self.slots[name, delay], self.slots[name, delay] + self.sizes[name])

    def groups_of(self, stage: Stage) -> list[Group]:
        """Return the groups of one layer."""
        return self.groups[stage.first_group : stage.end_group]

    def sources_of(self, group: Group) -> list[int]:
        """Return the slots that a group reads, in the order of its weights."""
        return self._sources[group.source_at : group.source_at + group.fan_in]

    def matrix_of(self, group: Group, weights: Array) -> Array:
        """Return a view of a group's weights, or of its constants if it is fixed."""
        entries = (self.wiring.constants if group.fixed else weights)[group.weights]
        return entries.reshape(group.size, group.fan_in)

    def weight_indices(self, target: str, sources: range) -> Array:
        """Return the index of the weight from each of `sources` to each unit, or -1 for none."""
        units = self.slots_of(target)
        indices = np.full((len(units), len(sources)), -1)
        for group in self.groups:
            if group.slot in units and not group.fixed:
                rows = np.arange(group.size)
                for position, slot in enumerate(self.sources_of(group)):
                    if slot in sources:
                        found = group.weight_at + rows * group.fan_in + position
                        indices[group.slot - units.start + rows, slot - sources.start] = found
        return indices

    @functools.cached_property
    def gradient_places(self) -> Array:
        """Where each weight's derivative lies in the padded gradient."""
        places = [np.zeros(0, int)]
        for group in self.groups:
            if not group.fixed:
                vector, lane = np.divmod(np.arange(group.fan_in), LANES)
                unit = np.arange(group.size)[:, None]
                places.append(
                    (group.gradient_at + (vector * group.size + unit) * LANES + lane).ravel()
                )
        return np.concatenate(places)

    def _place_parts(self, layers: Sequence[Part], links: Sequence[Link]) -> None:
        for part in layers:
            delays = [delay for link in links if link.source == part.name for delay in link.delays]
            for delay in range(1, max(delays, default=0) + 1):
                self._place(part.name, delay)
        self.n_states = self.n_slots
        for part in layers:
            if isinstance(part, Input):
                self._place(part.name)
        self.zero, self.one = self.n_slots, self.n_slots + 1
        self.n_slots += 2
        for layer in self.order:
            if layer.activation != "linear":  # activations work on whole vectors
                self.n_slots = padded(self.n_slots)
            self._place(layer.name)
            if layer.activation != "linear":
                self.n_slots = padded(self.n_slots)
        for part in layers:
            if (part.name, 0) not in self.slots:
                self._place(part.name)
        self.n_slots = padded(self.n_slots)

    def _place(self, name: str, delay: int = 0) -> None:
        self.slots[name, delay] = self.n_slots
        self.n_slots += self.sizes[name]

    def _wire(self, layer: Layer, links: list[Link]) -> None:
        first_group, first_slot = len(self.groups), self.slots[layer.name, 0]
        for fixed in (False, True):
            chosen = [link for link in links if (link.fixed is not None) == fixed]
            inflows = [self._inflow(unit, chosen) for unit in range(layer.size)]
            bias = [self.one] if layer.bias and not fixed else []
            slot = first_slot
            for sources, alike in itertools.groupby(inflows, key=lambda inflow: inflow[0]):
                constants = [row for _, row in alike]
                if sources or not fixed:
                    self._add_group(slot, len(constants), sources + bias, fixed)
                    self._constants += itertools.chain(*constants)
                slot += len(constants)
        activation = ACTIVATIONS.index(layer.activation)
        self.stages.append(Stage(first_slot, layer.size, activation, first_group, len(self.groups)))

    def _inflow(self, unit: int, links: list[Link]) -> tuple[list[int], list[float]]:
        """Return the slots that these links bring to a unit, and their weights if fixed."""
        sources: list[int] = []
        constants: list[float] = []
        for link in links:
            members: Sequence[int] = [unit] if link.is_diagonal else range(self.sizes[link.source])
            if link.pattern is not None:
                members = [member for member in members if link.pattern[unit][member]]
            for delay in link.delays:
                first = self.slots[link.source, delay]
                sources += [first + member for member in members]
                if link.fixed is not None:
                    row = {unit: link.fixed} if link.is_diagonal else link.fixed[unit]
                    constants += [row[member] for member in members]
        return sources, constants

    def _add_group(self, slot: int, size: int, sources: list[int], fixed: bool) -> None:
        fan_in = len(sources)
        weight_at = len(self._constants) if fixed else self.n_weights
        self.groups.append(
            Group(slot, size, len(self._sources), fan_in, weight_at, fixed, self.n_padded)
        )
        self._sources += sources + [self.zero] * (padded(fan_in) - fan_in)
        if not fixed:
            self.n_weights += size * fan_in
            self.n_padded += size * padded(fan_in)


@functools.lru_cache(maxsize=64)
def wiring_handle(layout: NetworkLayout) -> Handle:
    """Return a layout's tables as one argument, which spares a driver looking at each of them."""
    return handle(layout.wiring)
