"""The passes behind the Hessians of a layered network, on a tile of samples at a time.

`_layered_hessian` explains the terms.
"""

from typing import Any, NamedTuple

from neurodyn._checks import Array
from neurodyn._native.jit import driver, kernel, subroutine
from neurodyn._native.lanes import LANES, PANEL, lanes_at, panel_at, short_loop
from neurodyn._native.tables import unpack
from neurodyn._native.tiles import copy_rows, fill_row, read_tile, write_tile
from neurodyn._native.vectors import aligned_zeros
from neurodyn.networks._activations import curvature
from neurodyn.networks._tiled import forward_tile, weigh_stage
from neurodyn.networks._wiring import Layout, Wiring

Record = tuple[Array, ...]  # inputs, targets and their importance


class Tiles(NamedTuple):
    """Each has a row for each slot."""

    values: Array
    slopes: Array
    importance: Array  # by output
    deltas: Array
    bends: Array  # curvatures times adjoints
    X: Array
    D: Array
    adjoints: Array  # of the values, in the latest pass of either order


def new_tiles(layout: Layout) -> Tiles:
    """Return room for the passes."""
    tiles = Tiles(*aligned_zeros((len(Tiles._fields), layout.n_slots + LANES, PANEL)))
    tiles.slopes[:] = 1.0
    return tiles


@subroutine
def _first_order(wiring: Wiring, weights: Array, record: Record, first: int, tiles: Tiles) -> None:
    values, slopes, importance, deltas, bends, targets, _, adjoints = tiles
    read_tile(values, record[0], first)
    read_tile(targets, record[1], first)
    read_tile(importance, record[2], first)
    forward_tile(wiring, weights, values, slopes)
    for slot in range(len(values)):
        fill_row(adjoints, slot, 0.0)
        fill_row(deltas, slot, 0.0)
    for output in range(wiring.n_outputs):
        own, slot = panel_at(output, 0), panel_at(wiring.output_at + output, 0)
        adjoints[slot] = importance[own] * (values[slot] - targets[own])
    _pull_back(wiring, weights, 0, slopes, adjoints, deltas)
    for stage in range(len(wiring.stages)):
        slot, n_units, kind, _, _ = unpack(wiring.stages, stage)
        for at in range(0, n_units * PANEL, LANES):
            place = lanes_at(slot + at // PANEL, at % PANEL)
            bends[place] = curvature(kind, values[place], slopes[place]) * adjoints[place]


@subroutine
def _second_order(wiring: Wiring, weights: Array, start: int, moved: int, tiles: Tiles) -> None:
    """Differentiate by the input or the sum in slot `moved`, in the layers from `start` on."""
    _, slopes, importance, _, bends, X, D, adjoints = tiles
    for slot in range(len(X)):
        fill_row(X, slot, 1.0 if slot == moved else 0.0)
        fill_row(adjoints, slot, 0.0)
    for stage in range(start, len(wiring.stages)):
        first, n_units, _, _, _ = unpack(wiring.stages, stage)
        if not first <= moved < first + n_units:
            weigh_stage(wiring, weights, stage, X)
        for slot in range(first, first + n_units):
            row = panel_at(slot, 0)
            D[row], X[row] = bends[row] * X[row], slopes[row] * X[row]
    for output in range(wiring.n_outputs):
        row = panel_at(wiring.output_at + output, 0)
        adjoints[row] = importance[panel_at(output, 0)] * X[row]
    _pull_back(wiring, weights, start, slopes, adjoints, D)


@kernel
def _pull_back(
    wiring: Wiring, weights: Array, start: int, slopes: Array, adjoints: Array, deltas: Array
) -> None:
    """Add to the adjoints of the sums and of the values, down to layer `start`."""
    for group in range(len(wiring.groups) - 1, start - 1, -1):
        first, size, source_at, fan_in, weight_at, _, _ = unpack(wiring.groups, group)
        for slot in range(first, first + size):
            deltas[panel_at(slot, 0)] += slopes[panel_at(slot, 0)] * adjoints[panel_at(slot, 0)]
        for k in range(fan_in):
            source, column = panel_at(wiring.sources[source_at + k], 0), weights[weight_at + k :]
            sums = adjoints[source]
            for unit in range(size):
                short_loop()
                sums += column[unit * fan_in] * deltas[panel_at(first + unit, 0)]
            adjoints[source] = sums


@driver
def by_sums(
    wiring: Wiring, weights: Array, record: Record, tiles: Tiles, layer: int, out: Array
) -> None:
    """Fill ``out[0]`` with D and then δ, and ``out[1]`` with X and then the values.

    Each has the axes (unit of `layer`, slot, sample), with the samples padded to whole panels.
    """
    moved, size, _, _, _ = unpack(wiring.stages, layer)
    for first in range(0, len(record[0]), PANEL):
        _first_order(wiring, weights, record, first, tiles)
        for unit in range(size + 1):
            if unit < size:
                _second_order(wiring, weights, layer, moved + unit, tiles)
            found = (tiles.D, tiles.X) if unit < size else (tiles.deltas, tiles.values)
            for kind in range(2):
                to = out[kind, unit]
                for slot in range(len(to)):
                    to[panel_at(slot, first)] = found[kind][panel_at(slot, 0)]


@driver
def by_inputs(
    wiring: Wiring, weights: Array, record: Record, tiles: Tiles, staged: Array, out: Any
) -> None:
    """Fill the two blocks of an input Hessian, each flattened to a row for each sample."""
    n_inputs, (inputs, mixed) = wiring.n_inputs, out
    square = staged[mixed.shape[1] :]
    for first in range(0, len(inputs), PANEL):
        _first_order(wiring, weights, record, first, tiles)
        for moved in range(n_inputs):
            _second_order(wiring, weights, 0, moved, tiles)
            copy_rows(square, moved * n_inputs, tiles.adjoints, 0, n_inputs)
            for group in range(len(wiring.groups)):
                slot, size, source_at, fan_in, weight_at, _, _ = unpack(wiring.groups, group)
                for unit in range(size):
                    D = tiles.D[panel_at(slot + unit, 0)]
                    delta = tiles.deltas[panel_at(slot + unit, 0)]
                    for k in range(fan_in):
                        source = panel_at(wiring.sources[source_at + k], 0)
                        entry = panel_at((weight_at + unit * fan_in + k) * n_inputs + moved, 0)
                        staged[entry] = D * tiles.values[source] + delta * tiles.X[source]
        write_tile(staged, mixed, first)
        write_tile(square, inputs, first)
