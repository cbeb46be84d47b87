"""The full Hessian of a feedforward network, by second-order sensitivities.

For layers l and m, with g the values that a layer reads (its bias reads 1), δ the derivative of
the loss by its sums n, ``D = ∂δˡ/∂nᵐ`` and ``X = ∂gˡ/∂nᵐ``::

    ∂²E / ∂Wˡ[i, j] ∂Wᵐ[k, r] = Σ_samples (D[i, k] gˡ[j] + δˡ[i] X[j, k]) gᵐ[r]      for l ≥ m

Only that triangle is computed, and each sum over samples is a matrix product. The input plays the
part of a first layer. Samples lie on the last axis of every array.
"""

import functools
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._memory import check_fits
from neurodyn._native.lanes import LANES, PANEL
from neurodyn._native.tiles import new_tile
from neurodyn._native.vectors import aligned_zeros
from neurodyn.networks._second_order import by_inputs, by_sums, new_tiles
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


def weight_hessian(
    layout: Layout, weights: Array, u: Array, targets: Array, importance: Array
) -> Array:
    """Return the Hessian with respect to the weights and biases."""
    check_fits(24 * layout.n_weights**2, "This Hessian", _REMEDY)
    sums: dict[tuple[int, int], list[Any]] = defaultdict(lambda: [0.0, 0.0])
    groups, tiles = layout.groups, new_tiles(layout)
    widest = max(max(group.size, group.fan_in) for group in groups)
    length = PANEL * max(2, min(_BLOCK_ENTRIES // (layout.n_slots * widest), len(u)) // PANEL + 1)
    # An odd number of cache lines to a row spreads the slots over all the sets of the cache.
    room = aligned_zeros((2, max(each.size for each in groups) + 1, layout.n_slots, length + LANES))
    for first in range(0, len(u), length):
        record = tuple(each[first : first + length] for each in (u, targets, importance))
        for m, earlier in enumerate(groups):
            by_sums(layout.wiring, weights, record, tiles, m, room)
            found = room[..., : len(record[0])]
            (deltas, values), (all_D, all_X) = found[:, earlier.size], found[:, : earlier.size]
            g = values[layout.sources_of(earlier)]
            for l, later in enumerate(groups[m:], m):
                units = slice(later.slot, later.slot + later.size)
                sources = layout.sources_of(later)
                D = all_D[:, units].swapaxes(0, 1)
                if l == m:
                    terms = [_lower(D) @ _lower(g[:, None] * g).T]
                else:
                    terms = [
                        _flat(D) @ _flat(values[sources, None] * g).T,
                        _flat(deltas[units, None] * g) @ _flat(all_X.swapaxes(0, 1)[sources]).T,
                    ]
                for kind, term in enumerate(terms):
                    sums[l, m][kind] += term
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
    layout: Layout, weights: Array, u: Array, targets: Array, importance: Array
) -> InputHessian:
    """Return the blocks of the Hessian that involve the inputs."""
    n_samples, n_inputs = u.shape
    sizes = n_inputs * n_inputs, layout.n_weights * n_inputs
    check_fits(8 * (n_samples + PANEL) * sum(sizes), "This Hessian", "Use fewer samples.")
    inputs, mixed = out = tuple(np.empty((n_samples, size)) for size in sizes)
    room = new_tiles(layout), new_tile(sum(sizes) + LANES)
    by_inputs(layout.wiring, weights, (u, targets, importance), *room, out)
    return InputHessian(
        inputs.reshape(n_samples, n_inputs, n_inputs),
        mixed.reshape(n_samples, layout.n_weights, n_inputs),
    )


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
