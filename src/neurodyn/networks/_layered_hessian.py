"""The full Hessian of a feedforward network, by second-order sensitivities.

For layers l and m, with g the values that a layer reads (its bias reads 1), δ the derivative of
the loss by its sums n, ``D = ∂δˡ/∂nᵐ`` and ``X = ∂gˡ/∂nᵐ``::

    ∂²E / ∂Wˡ[i, j] ∂Wᵐ[k, r] = Σ_samples (D[i, k] gˡ[j] + δˡ[i] X[j, k]) gᵐ[r]      for l ≥ m

Only that triangle is computed, and each sum over samples is a matrix product. The input plays the
part of a first layer. Samples lie on the last axis of every array.
"""

import functools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._memory import check_fits
from neurodyn.networks._activations import derivatives
from neurodyn.networks._wiring import Layout

_BLOCK_ENTRIES = 2**18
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


def is_layered(layout: Layout) -> bool:
    """Tell whether a network has no delays, and only dense trained links."""
    dense = len(layout.groups) == len(layout.stages)
    return dense and not layout.n_states and all(group.fan_in for group in layout.groups)


class _Layer(NamedTuple):
    units: slice
    sources: list[int]
    weights: slice
    matrix: Array
    activation: int


class _Block:
    """The first-order passes over some samples, from which second-order ones start."""

    def __init__(
        self, layout: Layout, weights: Array, u: Array, targets: Array, importance: Array
    ) -> None:
        self.layers = [
            _Layer(
                slice(group.slot, group.slot + group.size),
                layout.sources_of(group),
                slice(group.weight_at, group.weight_at + group.size * group.fan_in),
                layout.matrix_of(group, weights),
                stage.activation,
            )
            for stage, group in zip(layout.stages, layout.groups, strict=True)
        ]
        self.values, self.slopes, bends, adjoints = np.zeros((4, layout.n_slots, len(u)))
        self.inputs = slice(0, layout.zero)
        self.values[self.inputs], self.values[layout.one] = u.T, 1.0
        for units, sources, _, matrix, activation in self.layers:
            found = derivatives(activation, matrix @ self.values[sources])
            self.values[units], self.slopes[units], bends[units] = found
        self.outputs, self.importance = layout.output_slots, importance.T
        adjoints[self.outputs] = self.importance * (self.values[self.outputs] - targets.T)
        for units, sources, _, matrix, _ in reversed(self.layers):
            adjoints[sources] += matrix.T @ (self.slopes[units] * adjoints[units])
        self.deltas, self.bends = self.slopes * adjoints, bends * adjoints

    def second_order(self, first: int | None) -> tuple[list[tuple[Array, Array]], Array]:
        """Differentiate by the sums of layer `first`, or by the input if that is None.

        Returns D and X for that layer and each later one, and the derivative of every adjoint.
        """
        layers = self.layers[first:]
        moved = layers[0].units if first is not None else self.inputs
        size, n_samples = moved.stop - moved.start, self.values.shape[1]
        tangents, changes = np.zeros((2, len(self.values), size, n_samples))
        tangents[moved] = identity = np.eye(size)[:, :, None]
        sums, read = [], []
        for units, sources, _, matrix, _ in layers:
            read.append(tangents[sources])
            sums.append(identity if units == moved else np.tensordot(matrix, read[-1], 1))
            tangents[units] = self.slopes[units, None] * sums[-1]
        changes[self.outputs] = self.importance[:, None] * tangents[self.outputs]
        found = []
        for units, sources, _, matrix, _ in reversed(layers):
            nu, X = sums.pop(), read.pop()
            D = self.slopes[units, None] * changes[units] + self.bends[units, None] * nu
            if units != moved:
                changes[sources] += np.tensordot(matrix.T, D, 1)
            found.append((D, X))
        return found[::-1], changes


def _blocks(
    layout: Layout, weights: Array, u: Array, targets: Array, importance: Array
) -> Iterator[tuple[slice, _Block]]:
    widest = max(max(group.size, group.fan_in) for group in layout.groups)
    length = max(64, _BLOCK_ENTRIES // (layout.n_slots * widest))
    for first in range(0, len(u), length):
        samples = slice(first, first + length)
        yield samples, _Block(layout, weights, u[samples], targets[samples], importance[samples])


def weight_hessian(
    layout: Layout, weights: Array, u: Array, targets: Array, importance: Array
) -> Array:
    """Return the Hessian with respect to the weights and biases."""
    check_fits(24 * layout.n_weights**2, "This Hessian", _REMEDY)
    sums: dict[tuple[int, int], list[Any]] = defaultdict(lambda: [0.0, 0.0])
    for _, block in _blocks(layout, weights, u, targets, importance):
        for m, earlier in enumerate(block.layers):
            g = block.values[earlier.sources]
            for l, (D, X) in enumerate(block.second_order(m)[0], m):
                later = block.layers[l]
                if l == m:
                    terms = [_lower(D) @ _lower(g[:, None] * g).T]
                else:
                    terms = [
                        _flat(D) @ _flat(block.values[later.sources, None] * g).T,
                        _flat(block.deltas[later.units, None] * g) @ _flat(X).T,
                    ]
                for kind, term in enumerate(terms):
                    sums[l, m][kind] += term
    hessian = np.zeros((layout.n_weights, layout.n_weights))
    for (l, m), terms in sums.items():
        later, earlier = block.layers[l], block.layers[m]
        (i, j), (k, r) = later.matrix.shape, earlier.matrix.shape
        if l == m:
            entries = terms[0][_pair_numbers(i)[:, None, :, None], _pair_numbers(j)[:, None]]
        else:
            entries = terms[0].reshape(i, k, j, r).transpose(0, 2, 1, 3)
            entries = entries + terms[1].reshape(i, r, j, k).transpose(0, 2, 3, 1)
        hessian[later.weights, earlier.weights] = entries = entries.reshape(i * j, k * r)
        hessian[earlier.weights, later.weights] = entries.T
    return hessian


def input_hessian(
    layout: Layout, weights: Array, u: Array, targets: Array, importance: Array
) -> InputHessian:
    """Return the blocks of the Hessian that involve the inputs."""
    n_samples, n_inputs = u.shape
    check_fits(8 * u.size * (layout.n_weights + n_inputs), "This Hessian", "Use fewer samples.")
    inputs = np.empty((n_samples, n_inputs, n_inputs))
    mixed = np.empty((n_samples, layout.n_weights, n_inputs))
    for samples, block in _blocks(layout, weights, u, targets, importance):
        found, changes = block.second_order(None)
        inputs[samples] = changes[:n_inputs].T
        for layer, (D, X) in zip(block.layers, found, strict=True):
            g, deltas = block.values[layer.sources], block.deltas[layer.units]
            entries = D[:, None] * g[:, None] + deltas[:, None, None] * X
            mixed[samples, layer.weights] = _flat(entries).transpose(2, 0, 1)
    return InputHessian(inputs, mixed)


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
