"""Exact second derivatives of a `Loss`: products, and full matrices by two methods."""

import dataclasses
import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._memory import check_fits
from neurodyn._native.jit import driver, kernel, subroutine
from neurodyn._native.lanes import LANES, load, load_some, repeat, store
from neurodyn._native.tables import unpack
from neurodyn.networks._description import Layer, Link, Part
from neurodyn.networks._lowering import NetworkLayout, Stage, Wiring, wiring_handle
from neurodyn.networks._network import Network
from neurodyn.networks._passes import (
    LINEAR,
    Adjoint,
    Frame,
    advance,
    curvature,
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
    with_derivatives,
)
from neurodyn.networks._sensitivities import Sensitivities
from neurodyn.networks._simulation import Tape, divergence, growth_limit

_BLOCK_ENTRIES, _SHORTEST_BLOCK = 2**18, 128
_RTRL_BLOCK_ENTRIES = 2**19
_REMEDY = "Use hessian_product, or fewer weights or samples."


def hessian_product(
    layout: NetworkLayout, point: Array, direction: Array, u: Array, y: Array, importance: Array
) -> Array:
    """Return the change of the loss's gradient; all three vectors cover (weights, start state).

    The forward and backward passes are bilinear in the weights and the values, apart from the
    activations. So the derivative of each is the pass applied twice, and a term for the curvature.
    """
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


class InputHessian(NamedTuple):
    """The second derivatives of a loss that involve each sample's input.

    Attributes
    ----------
    inputs : ndarray, shape (samples, n_inputs, n_inputs)
    mixed : ndarray, shape (samples, n_weights, n_inputs)
    """

    inputs: Array
    mixed: Array


def is_layered(layout: NetworkLayout) -> bool:
    """Tell whether a network has no delays, and only dense trained links."""
    dense = len(layout.groups) == len(layout.stages)
    return dense and not layout.n_states and all(group.fan_in for group in layout.groups)


class _LayeredPasses:
    """The passes of `weight_hessian` over a record, a block of samples at a time.

    Arrays have the axes (slot, direction, sample). All blocks use the same memory, since fresh
    pages would cost more than the arithmetic.
    """

    def __init__(self, layout: NetworkLayout, weights: Array, n_directions: int) -> None:
        self._layout, self._n_directions = layout, n_directions
        self._layers = [
            (group.units, np.array(layout.sources_of(group)), layout.matrix_of(group, weights))
            for group in layout.groups
        ]
        self._outputs = slice(layout.output_slots.start, layout.output_slots.stop)

    def blocks(self, u: Array, targets: Array, importance: Array) -> Iterator[slice]:
        """Yield the samples of each block, with its `values` and `deltas` ready."""
        layout, per_sample = self._layout, self._layout.n_slots * (5 + 3 * self._n_directions)
        length = max(min(_BLOCK_ENTRIES // per_sample, len(u)), _SHORTEST_BLOCK)
        room = np.empty(per_sample * length)
        for first in range(0, len(u), length):
            samples, count = slice(first, first + length), min(length, len(u) - first)
            size = 5 * layout.n_slots * count
            first_order, self._room = room[:size].reshape(5, -1, 1, count), room[size:]
            first_order[:] = 0.0
            self.values, self._slopes, self._curvatures, adjoints, self.deltas = first_order
            self.values[: u.shape[1], 0], self.values[layout.one] = u[samples].T, 1.0
            for stage, (units, sources, matrix) in zip(layout.stages, self._layers, strict=True):
                sums = _times(matrix, self.values[sources])
                first_order[:3, units] = with_derivatives(stage.activation, sums)
            self._importance = importance[samples].T[:, None]
            errors = self.values[self._outputs] - targets[samples].T[:, None]
            adjoints[self._outputs] = self._importance * errors
            self._pull_back(0, adjoints, self.deltas)
            self._curvatures *= adjoints  # they are only needed in this product
            yield samples

    def differentiate(self, moved: slice, first_layer: int) -> Array:
        """Return X, D and the derivatives of the adjoints, by the inputs or the sums in `moved`."""
        (n_slots, _, n_samples), count = self.values.shape, moved.stop - moved.start
        shape = 3, n_slots, count, n_samples
        X, D, adjoints = found = self._room[: math.prod(shape)].reshape(shape)
        found[:] = 0.0
        X[moved] = np.eye(count)[..., None]
        for units, sources, matrix in self._layers[first_layer:]:
            sums = X[units] if units == moved else _times(matrix, X[sources])
            np.multiply(self._curvatures[units], sums, out=D[units])
            np.multiply(self._slopes[units], sums, out=X[units])
        adjoints[self._outputs] = self._importance * X[self._outputs]
        self._pull_back(first_layer, adjoints, D)
        return found

    def _pull_back(self, first_layer: int, adjoints: Array, deltas: Array) -> None:
        """Add to the adjoints of the values and of the sums, from the last layer down."""
        for units, sources, matrix in reversed(self._layers[first_layer:]):
            deltas[units] += self._slopes[units] * adjoints[units]
            adjoints[sources] += _times(matrix.T, deltas[units])


def weight_hessian(
    layout: NetworkLayout, weights: Array, u: Array, targets: Array, importance: Array
) -> Array:
    """Return a layered network's Hessian by its weights, from second-order sensitivities.

    For layers l and m, with g the values that a layer reads (its bias reads 1), δ the derivative of
    the loss by its sums n, ``D = ∂δˡ/∂nᵐ`` and ``X = ∂gˡ/∂nᵐ``::

        ∂²E / ∂Wˡ[i, j] ∂Wᵐ[k, r] = Σ_samples (D[i, k] gˡ[j] + δˡ[i] X[j, k]) gᵐ[r]    for l ≥ m

    Only that triangle is computed, and each sum over samples is a matrix product.
    """
    check_fits(24 * layout.n_weights**2, "This Hessian", _REMEDY)
    sums: dict[tuple[int, int], list[Any]] = defaultdict(lambda: [0.0, 0.0])
    groups = layout.groups
    widest = max(max(group.size, group.fan_in) for group in groups)
    passes = _LayeredPasses(layout, weights, widest)
    for _ in passes.blocks(u, targets, importance):
        for m, earlier in enumerate(groups):
            X, all_D, _ = passes.differentiate(earlier.units, m)
            g = passes.values[layout.sources_of(earlier), 0]
            for l, later in enumerate(groups[m:], m):
                sources, D = layout.sources_of(later), all_D[later.units]
                if l == m:
                    sums[l, m][0] += _lower(D) @ _lower(g[:, None] * g).T
                else:
                    sums[l, m][0] += _flat(D) @ _flat(passes.values[sources] * g).T
                    sums[l, m][1] += _flat(passes.deltas[later.units] * g) @ _flat(X[sources]).T
    hessian = np.zeros((layout.n_weights, layout.n_weights))
    for (l, m), terms in sums.items():
        later, earlier = groups[l], groups[m]
        i, j, k, r = later.size, later.fan_in, earlier.size, earlier.fan_in
        if l == m:
            entries = terms[0][_pair_numbers(i)[:, None, :, None], _pair_numbers(j)[:, None]]
        else:
            entries = terms[0].reshape(i, k, j, r).transpose(0, 2, 1, 3)
            entries = entries + terms[1].reshape(i, r, j, k).transpose(0, 2, 3, 1)
        hessian[later.weights, earlier.weights] = entries = entries.reshape(i * j, k * r)
        hessian[earlier.weights, later.weights] = entries.T
    return hessian


def input_hessian(
    layout: NetworkLayout, weights: Array, u: Array, targets: Array, importance: Array
) -> InputHessian:
    """Return the blocks of the Hessian that involve the inputs, which act as a first layer."""
    n_samples, n_inputs = u.shape
    n_rows = n_inputs + layout.n_weights
    check_fits(8 * n_samples * n_rows * n_inputs, "This Hessian", "Use fewer samples.")
    inputs, mixed = np.split(np.empty((n_rows, n_inputs, n_samples)), [n_inputs])
    passes = _LayeredPasses(layout, weights, n_inputs)
    for samples in passes.blocks(u, targets, importance):
        X, D, adjoints = passes.differentiate(slice(0, n_inputs), 0)
        inputs[..., samples] = adjoints[:n_inputs]
        for group in layout.groups:
            sources = layout.sources_of(group)
            g, moved_g = passes.values[sources], X[sources]
            by_unit = mixed[group.weights].reshape(group.size, group.fan_in, n_inputs, n_samples)
            for unit, block in enumerate(by_unit[..., samples], group.slot):
                np.add(D[unit] * g, passes.deltas[unit] * moved_g, out=block)
    return InputHessian(np.moveaxis(inputs, 2, 0), np.moveaxis(mixed, 2, 0))


def _times(matrix: Array, stack: Array) -> Array:
    return (matrix @ stack.reshape(len(stack), -1)).reshape(len(matrix), *stack.shape[1:])


def _flat(array: Array) -> Array:
    return array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])


def _lower(symmetric: Array) -> Array:
    return symmetric[_triangle(len(symmetric))]


_triangle = functools.lru_cache(maxsize=16)(np.tril_indices)


@functools.lru_cache(maxsize=16)
def _pair_numbers(size: int) -> Array:
    """Return the place of each entry of a symmetric matrix within its lower triangle."""
    low, high = np.sort(np.indices((size, size)), axis=0)
    return high * (high + 1) // 2 + low


class _SlotSensitivities(Sensitivities):
    """Watches every slot."""

    def _watched_slots(self) -> Sequence[int]:
        return range(self._layout.n_slots)


@functools.lru_cache(maxsize=16)
def with_sums_exposed(network: Network) -> Network:
    """Return an equal network in which the sum of each nonlinear unit is a linear unit."""
    prefix = "_" * max(len(part.name) for part in network.layers)
    curved = [layer for layer in network.layout.order if layer.activation != "linear"]
    sums = {layer.name: prefix + layer.name for layer in curved}
    layers: list[Part] = []
    for part in network.layers:
        if isinstance(part, Layer) and part.name in sums:
            layers.append(Layer(sums[part.name], part.size, "linear", part.bias))
            part = dataclasses.replace(part, bias=False)
        layers.append(part)
    links = [
        dataclasses.replace(link, target=sums.get(link.target, link.target))
        for link in network.links
    ]
    links += [Link(total, name, fixed=1.0) for name, total in sums.items()]
    return Network(layers, links, network.output)


def recurrent_hessian(
    network: Network, tape: Tape, start: Array, seeds: Array, importance: Array, wrt: str
) -> Array:
    """Return any network's Hessian, from one RTRL run and one BPTT run.

    Only two things in a network have second derivatives: an activation, and the product of a weight
    with a value. With ν the sensitivity of a unit's sum, β the adjoint of its value and δ = φ′β::

        H = Σ_samples [ JᵀΩJ + Σ_units β φ″ ννᵀ + M + Mᵀ ],   M[weight, :] = δ_target · ∂source

    Each sum over samples is a matrix product, and no second-order sensitivities are stored.
    `network` must have its sums exposed, `tape` must be a run of it, and `seeds` are the loss's
    derivatives by the outputs.
    """
    layout = network.layout
    run = _SlotSensitivities(network, tape.weights, start, wrt=wrt)
    size = run.n_columns
    check_fits(8 * (3 * size**2 + len(seeds) * layout.n_slots), "This Hessian", _REMEDY)
    _, adjoints = tape.adjoints(seeds, np.zeros(layout.n_states), range(layout.n_slots))
    half = np.zeros((size, size))
    block = max(16, _RTRL_BLOCK_ENTRIES // (layout.n_slots * size + 1))
    for first in range(0, len(seeds), block):
        samples = slice(first, first + block)
        values, rows = run.run(tape.u[samples], tape.measured[samples])
        _add_squares(half, rows[:, layout.output_slots], importance[samples])
        for stage in layout.stages:
            if stage.activation != LINEAR:
                _add_curvature(half, layout, stage, values, rows, adjoints[samples])
        if wrt != "start":
            _add_mixed_terms(half, layout, rows, adjoints[samples])
    return half + half.T


def _add_curvature(
    half: Array, layout: NetworkLayout, stage: Stage, values: Array, rows: Array, adjoints: Array
) -> None:
    fixed = [each for each in layout.groups_of(stage) if each.fixed]
    sums = [layout.sources_of(group)[0] for group in fixed]
    curvatures = with_derivatives(stage.activation, values[:, sums])[2]
    _add_squares(half, rows[:, sums], curvatures * adjoints[:, stage.units])


def _add_squares(half: Array, rows: Array, factors: Array) -> None:
    flat = rows.reshape(factors.size, len(half))
    half += (flat * (0.5 * factors.reshape(-1, 1))).T @ flat


def _add_mixed_terms(half: Array, layout: NetworkLayout, rows: Array, adjoints: Array) -> None:
    for group in layout.groups:
        if group.fan_in and not group.fixed:
            deltas = adjoints[:, group.units]
            terms = deltas.T @ rows[:, layout.sources_of(group)].reshape(len(rows), -1)
            half[group.weights] += terms.reshape(-1, len(half))
