"""A network at many independent points at once: its tables are tiles, with a row for each slot."""

from neurodyn._checks import Array
from neurodyn._native.jit import kernel, subroutine
from neurodyn._native.lanes import LANES, PANEL, lanes_at, panel_at, short_loop
from neurodyn._native.tables import unpack
from neurodyn._native.tiles import fill_row
from neurodyn.networks._activations import LINEAR, activate
from neurodyn.networks._wiring import Wiring


@subroutine
def weigh_stage(wiring: Wiring, weights: Array, stage: int, tile: Array) -> None:
    """Put the weighted sums of a layer's units in their rows."""
    _, _, _, first_group, end_group = unpack(wiring.stages, stage)
    zero = len(wiring.successors) + wiring.n_inputs
    for group in range(first_group, end_group):
        slot, size, source_at, fan_in, weight_at, fixed, _ = unpack(wiring.groups, group)
        matrix = (wiring.constants if fixed else weights)[weight_at:]
        sources = wiring.sources[source_at:]
        for unit in range(0, size, 2):  # two share each load
            other = min(unit + 1, size - 1)
            a = tile[panel_at(slot + unit if fixed else zero, 0)]
            b = tile[panel_at(slot + other if fixed else zero, 0)]
            row, other_row = matrix[unit * fan_in :], matrix[other * fan_in :]
            for k in range(fan_in):
                short_loop()
                source = tile[panel_at(sources[k], 0)]
                a += row[k] * source
                b += other_row[k] * source
            tile[panel_at(slot + unit, 0)], tile[panel_at(slot + other, 0)] = a, b


@kernel
def forward_tile(wiring: Wiring, weights: Array, values: Array, slopes: Array) -> None:
    """Compute every unit from the state and the inputs. Only nonlinear units get slopes."""
    zero = len(wiring.successors) + wiring.n_inputs
    fill_row(values, zero, 0.0)
    fill_row(values, zero + 1, 1.0)
    for stage in range(len(wiring.stages)):
        first, n_units, activation, _, _ = unpack(wiring.stages, stage)
        weigh_stage(wiring, weights, stage, values)
        for at in range(0, n_units * PANEL * (activation != LINEAR), LANES):
            place = lanes_at(first + at // PANEL, at % PANEL)
            values[place], slopes[place] = activate(activation, values[place])
