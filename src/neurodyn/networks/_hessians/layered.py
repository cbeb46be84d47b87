"""The full Hessian of a feedforward network, by second-order sensitivities.

For layers l and m, with g the values that a layer reads (its bias reads 1), δ the derivative of
the loss by its sums n, ``D = ∂δˡ/∂nᵐ`` and ``X = ∂gˡ/∂nᵐ``::

    ∂²E / ∂Wˡ[i, j] ∂Wᵐ[k, r] = Σ_samples (D[i, k] gˡ[j] + δˡ[i] X[j, k]) gᵐ[r]      for l ≥ m

Only that triangle is computed, and each sum over samples is a matrix product. The input plays the
part of a first layer. Samples lie on the last axis of every array.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._memory import check_fits
from neurodyn.networks._activations import with_derivatives
from neurodyn.networks._lowering import NetworkLayout

_BLOCK_ENTRIES, _SHORTEST_BLOCK = 2**18, 128
_REMEDY = "Use hessian_product, or fewer weights or samples."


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
    """The passes over a record, a block of samples at a time.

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
    """Return the Hessian with respect to the weights and biases."""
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
    """Return the blocks of the Hessian that involve the inputs."""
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
