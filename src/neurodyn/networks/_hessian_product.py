"""Hessian-vector products: the forward and backward passes, differentiated in one direction.

Both passes are bilinear in the weights and the values, apart from the activations. So the
derivative of each is the pass itself applied twice, with a term for the activations' curvature.
"""

import numpy as np

from neurodyn._checks import Array
from neurodyn._jit import subroutine
from neurodyn.networks._activations import LINEAR, curvature
from neurodyn.networks._calls import driver
from neurodyn.networks._passes import (
    Adjoint,
    Frame,
    advance,
    forward,
    new_adjoint,
    new_frame,
    new_tangent,
    scatter,
    weigh,
)
from neurodyn.networks._simd import WIDTH, gather, load, load_some, repeat, store, unpack
from neurodyn.networks._wiring import Wiring
from neurodyn.networks.backpropagation import Tape, replay, seed


def hessian_product(
    tape: Tape, seeds: Array, importance: Array, direction: Array, start_direction: Array
) -> tuple[Array, Array]:
    """Return the change of the gradient (weights, start) along a direction (weights, start).

    `seeds` and `importance` are the loss's first and second derivatives by the outputs.
    """
    layout = tape.layout
    frame, tangent = new_frame(layout), new_tangent(layout)
    tangent.values[: layout.n_states] = start_direction
    adjoint, change = new_adjoint(layout), new_adjoint(layout)
    _multiply(
        *(layout.wiring, tape.weights, direction, frame, tangent, adjoint, change),
        *(tape.record, tape.u, tape.measured, 0.0 * tape.measured, seeds, importance),
        *(np.empty((len(seeds), layout.n_states)), np.zeros_like(tape.u), np.empty_like(seeds)),
    )
    return change.gradient[layout.gradient_places], change.values[: layout.n_states]


@driver
def _multiply(
    wiring: Wiring,
    weights: Array,
    direction: Array,
    frame: Frame,
    tangent: Frame,
    adjoint: Adjoint,
    change: Adjoint,
    record: Array,
    u: Array,
    measured: Array,
    measured_tangents: Array,
    seeds: Array,
    importance: Array,
    state_tangents: Array,
    u_tangents: Array,
    seed_tangents: Array,
) -> None:
    for k in range(len(u)):
        replay(wiring, frame.values, record, u, k)
        _forward_with_tangent(wiring, weights, direction, frame, tangent)
        for entry in range(state_tangents.shape[1]):
            state_tangents[k, entry] = tangent.values[entry]
        for output in range(wiring.n_outputs):
            moved = tangent.values[wiring.output_at + output]
            seed_tangents[k, output] = importance[k, output] * moved
        advance(wiring, tangent.values, measured_tangents[k])
    for k in range(len(u) - 1, -1, -1):
        replay(wiring, frame.values, record, u, k)
        replay(wiring, tangent.values, state_tangents, u_tangents, k)
        _forward_with_tangent(wiring, weights, direction, frame, tangent)
        seed(wiring, adjoint.values, measured, seeds, k)
        seed(wiring, change.values, measured, seed_tangents, k)
        _backward_with_tangent(wiring, weights, direction, frame, tangent, adjoint, change)


@subroutine
def _forward_with_tangent(
    wiring: Wiring, weights: Array, direction: Array, frame: Frame, tangent: Frame
) -> None:
    forward(wiring, weights, frame)
    for stage in range(len(wiring.stages)):
        first, n_units, activation, first_group, end_group = unpack(wiring.stages, stage)
        for group in range(first_group, end_group):
            slot, size, source_at, fan_in, weight_at, fixed, _ = unpack(wiring.groups, group)
            for at in range(source_at, source_at + fan_in, WIDTH):
                store(tangent.gathered, at, gather(tangent.values, wiring.sources, at))
            matrix = wiring.constants if fixed else weights
            for unit in range(size):
                row = weight_at + unit * fan_in
                part = weigh(matrix, row, tangent.gathered, source_at, fan_in)
                if fixed:
                    tangent.values[slot + unit] += part
                else:
                    direct = weigh(direction, row, frame.gathered, source_at, fan_in)
                    tangent.values[slot + unit] = part + direct
        if activation != LINEAR:
            for at in range(first, first + n_units, WIDTH):
                sums, slopes = load(tangent.values, at), load(frame.slopes, at)
                bends = curvature(activation, load(frame.values, at), slopes)
                store(tangent.values, at, slopes * sums)
                store(tangent.slopes, at, bends * sums)


@subroutine
def _backward_with_tangent(
    wiring: Wiring,
    weights: Array,
    direction: Array,
    frame: Frame,
    tangent: Frame,
    adjoint: Adjoint,
    change: Adjoint,
) -> None:
    for group in range(len(wiring.groups) - 1, -1, -1):
        slot, size, source_at, fan_in, weight_at, fixed, row = unpack(wiring.groups, group)
        matrix = wiring.constants if fixed else weights
        for done in range(0, fan_in, WIDTH):
            at, left = source_at + done, fan_in - done
            sums, sums_moved = repeat(0.0), repeat(0.0)
            for unit in range(slot, slot + size):
                delta = adjoint.values[unit] * frame.slopes[unit]
                delta_moved = change.values[unit] * frame.slopes[unit]
                delta_moved += adjoint.values[unit] * tangent.slopes[unit]
                first = weight_at + (unit - slot) * fan_in + done
                sums += delta * load_some(matrix, first, left)
                sums_moved += delta_moved * load_some(matrix, first, left)
                if not fixed:
                    sums_moved += delta * load_some(direction, first, left)
                    terms = delta_moved * load(frame.gathered, at)
                    terms += delta * load(tangent.gathered, at)
                    store(change.gradient, row, load(change.gradient, row) + terms)
                    row += WIDTH
            store(adjoint.spare, 0, sums)
            scatter(adjoint.spare, left, adjoint.values, wiring.sources, at)
            store(change.spare, 0, sums_moved)
            scatter(change.spare, left, change.values, wiring.sources, at)
