"""The full Hessian of any network, from one RTRL run and one BPTT run.

Only two things in a network have second derivatives: an activation, and the product of a weight
with a value. With ν the sensitivity of a unit's sum, β the adjoint of its value and δ = φ′β::

    H = Σ_samples [ JᵀΩJ + Σ_units β φ″ ννᵀ + M + Mᵀ ],   M[weight, :] = δ_target · ∂source

Each sum over samples is a matrix product, and no second-order sensitivities are stored.
"""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from neurodyn._checks import Array
from neurodyn._memory import check_fits
from neurodyn.networks._activations import LINEAR, with_derivatives
from neurodyn.networks._bptt import Tape
from neurodyn.networks._description import Layer, Link, Part
from neurodyn.networks._lowering import NetworkLayout, Stage
from neurodyn.networks._network import Network
from neurodyn.networks._sensitivities import Sensitivities

_BLOCK_ENTRIES = 2**19
_REMEDY = "Use hessian_product, or fewer weights or samples."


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
    """Return the Hessian of a loss whose derivatives by the outputs are given.

    `network` must have its sums exposed, and `tape` must be a run of it.
    """
    layout = network.layout
    run = _SlotSensitivities(network, tape.weights, start, wrt=wrt)
    size = run.n_columns
    check_fits(8 * (3 * size**2 + len(seeds) * layout.n_slots), "This Hessian", _REMEDY)
    _, adjoints = tape.adjoints(seeds, np.zeros(layout.n_states), range(layout.n_slots))
    half = np.zeros((size, size))
    block = max(16, _BLOCK_ENTRIES // (layout.n_slots * size + 1))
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
