"""Hessian-vector products: the forward and backward passes, differentiated in one direction.

Both passes are bilinear in the weights and the values, apart from the activations. So the
derivative of each is the pass itself applied twice, with a term for the activations' curvature.
"""

from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._memory import check_fits
from neurodyn._native.jit import driver, kernel, subroutine
from neurodyn._native.lanes import LANES, load, load_some, repeat, store
from neurodyn._native.tables import unpack
from neurodyn.networks._activations import LINEAR, curvature
from neurodyn.networks._lowering import NetworkLayout, Wiring, wiring_handle
from neurodyn.networks._passes import (
    Adjoint,
    Frame,
    advance,
    forward,
    is_bounded,
    new_adjoint,
    new_frame,
    new_tangent,
    put,
    replay,
    scatter,
    step_back,
    weigh,
    weigh_stage,
)
from neurodyn.networks._simulation import divergence, growth_limit


def hessian_product(
    layout: NetworkLayout, point: Array, direction: Array, u: Array, y: Array, importance: Array
) -> Array:
    """Return the change of the loss's gradient; all three vectors cover (weights, start state)."""
    n_weights, n_states = layout.n_weights, layout.n_states
    check_fits(16 * len(u) * n_states, "The record of this run", "Use fewer samples.")
    frame, tangent = new_frame(layout), new_tangent(layout)
    frame.values[:n_states], tangent.values[:n_states] = point[n_weights:], direction[n_weights:]
    limit, change = growth_limit(u, point[n_weights:], y), new_adjoint(layout)
    run = _new_run(frame, new_adjoint(layout), u, y, n_states)
    moved = _new_run(tangent, change, np.zeros_like(u), 0.0 * y, n_states)
    done = _multiply(wiring_handle(layout), point, direction, run, moved, importance, limit)
    product = np.concatenate([change.gradient[layout.gradient_places], change.values[:n_states]])
    if done < len(u):
        raise divergence(done)
    if not np.isfinite(product).all():
        raise divergence(0, "network's Hessian")
    return product


class _RecordedRun(NamedTuple):
    """A run, or its derivative in the given direction."""

    frame: Frame
    adjoint: Adjoint
    u: Array
    y: Array
    states: Array
    seeds: Array


def _new_run(frame: Frame, adjoint: Adjoint, u: Array, y: Array, n_states: int) -> _RecordedRun:
    # Copies give the arrays one compiled type, whether or not the user's are read-only.
    return _RecordedRun(
        frame, adjoint, u.copy(), y.copy(), np.empty((len(u), n_states)), np.empty_like(y)
    )


@driver
def _multiply(
    held: Any,
    weights: Array,
    direction: Array,
    run: _RecordedRun,
    moved: _RecordedRun,
    importance: Array,
    limit: float,
) -> int:
    wiring = held.value
    for k in range(len(run.u)):
        put(run.frame.values, len(wiring.successors), run.u, k)
        _forward_with_tangent(wiring, weights, direction, run.frame, moved.frame)
        if not is_bounded(wiring, run.frame.values, limit):
            return k
        _record_and_advance(wiring, run, importance, k)
        _record_and_advance(wiring, moved, importance, k)
    for k in range(len(run.u) - 1, -1, -1):
        replay(wiring, run.frame.values, run.states, run.u, k)
        replay(wiring, moved.frame.values, moved.states, moved.u, k)
        _forward_with_tangent(wiring, weights, direction, run.frame, moved.frame)
        step_back(wiring, run.adjoint.values, run.y, run.seeds, k)
        step_back(wiring, moved.adjoint.values, run.y, moved.seeds, k)
        _backward_with_tangent(
            wiring, weights, direction, run.frame, moved.frame, run.adjoint, moved.adjoint
        )
    return len(run.u)


@kernel
def _record_and_advance(wiring: Wiring, run: _RecordedRun, importance: Array, k: int) -> None:
    values = run.frame.values
    for entry in range(len(wiring.successors)):
        run.states[k, entry] = values[entry]
    for output in range(wiring.n_outputs):
        excess = values[wiring.output_at + output] - run.y[k, output]
        run.seeds[k, output] = importance[k, output] * excess if importance[k, output] else 0.0
    advance(wiring, values, run.y[k])


@subroutine
def _forward_with_tangent(
    wiring: Wiring, weights: Array, direction: Array, frame: Frame, tangent: Frame
) -> None:
    forward(wiring, weights, frame)
    for stage in range(len(wiring.stages)):
        first, n_units, activation, first_group, end_group = unpack(wiring.stages, stage)
        weigh_stage(wiring, weights, stage, tangent)
        for group in range(first_group, end_group):
            slot, size, source_at, fan_in, weight_at, fixed, _ = unpack(wiring.groups, group)
            for unit in range(0 if fixed else size):
                row = weight_at + unit * fan_in
                direct = weigh(direction, row, frame.gathered, source_at, fan_in)
                tangent.values[slot + unit] += direct
        if activation != LINEAR:
            for at in range(first, first + n_units, LANES):
                sums, slopes = load(tangent.values, at), load(frame.slopes, at)
                curvatures = curvature(activation, load(frame.values, at), slopes)
                store(tangent.values, at, slopes * sums)
                store(tangent.slopes, at, curvatures * sums)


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
        for done in range(0, fan_in, LANES):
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
                    row += LANES
            store(adjoint.spare, 0, sums)
            scatter(adjoint.spare, left, adjoint.values, wiring.sources, at)
            store(change.spare, 0, sums_moved)
            scatter(change.spare, left, change.values, wiring.sources, at)
