"""Block-oriented (Wiener-Hammerstein) networks: a filter, a static nonlinearity and a filter."""

import numpy as np

from neurodyn._checks import Array
from neurodyn.identification._fitting.simulator import Fit, NetworkSimulator, weights_from
from neurodyn.identification._structures.state_space import (
    StateSpace,
    StateSpaceStructure,
    link,
    random_units,
)
from neurodyn.identification._structures.structure import Recipe
from neurodyn.networks import Input, Layer, Network

_SPARE_POLES = (0.3, 0.7)


class BlockStructure(StateSpaceStructure):
    """Even variants make the linear model the first filter (Wiener), and odd ones the second."""

    name, title, variants = "block", "filter-nonlinearity-filter", (0, 1)

    def start(self, recipe: Recipe, rng: np.random.Generator) -> Fit:
        """Return a network that behaves as the linear model does.

        The other filter passes its input straight on, and has spare states with which to learn.
        """
        system, starts = self.finish(recipe.linear, recipe.segments)
        is_wiener, spare = recipe.variant % 2 == 0, len(_SPARE_POLES)
        width = system.n_outputs if is_wiener else system.n_inputs
        plain = StateSpace.linear(np.eye(width, width + 1), 0).with_states(np.array(_SPARE_POLES))
        plain.M[:spare, spare:-1] = random_units(spare, width, rng)[:, :-1]
        front, back = (system, plain) if is_wiener else (plain, system)
        network, weights = _in_series(front, random_units(recipe.units, width, rng), back)
        starts = np.pad(starts, [(0, 0), (0, spare) if is_wiener else (spare, 0)])
        return Fit(NetworkSimulator(network), weights, starts)


BLOCK = BlockStructure()


def _in_series(front: StateSpace, units: Array, back: StateSpace) -> tuple[Network, Array]:
    """Join two linear systems through tanh units that have a linear bypass."""
    width, first, second = front.n_outputs, front.blocks(), back.blocks()
    in_front = np.arange(front.n_states + back.n_states) < front.n_states
    before, after = np.eye(len(in_front))[in_front], np.eye(len(in_front))[~in_front]
    blocks = {
        ("u", "v"): first["u", "y"],
        ("z", "v"): first["z", "y"] @ before,
        ("v", "hidden"): units[:, :-1],
        ("v", "w"): np.eye(width),
        ("hidden", "w"): np.zeros((width, len(units))),
        ("w", "y"): second["u", "y"],
        ("z", "y"): second["z", "y"] @ after,
        ("u", "z"): before.T @ first["u", "z"],
        ("w", "z"): after.T @ second["u", "z"],
        ("z", "z"): before.T @ front.A @ before + after.T @ back.A @ after,
    }
    masks = {
        ("z", "v"): np.tile(in_front, (width, 1)),
        ("z", "y"): np.tile(~in_front, (back.n_outputs, 1)),
        ("u", "z"): np.tile(in_front, (front.n_inputs, 1)).T,
        ("w", "z"): np.tile(~in_front, (width, 1)).T,
        ("z", "z"): before.T @ front.pattern @ before + after.T @ back.pattern @ after > 0,
    }
    layers = [
        Input("u", front.n_inputs),
        Layer("v", width, "linear"),
        Layer("hidden", len(units)),
        Layer("w", width, "linear", bias=False),
        Layer("y", back.n_outputs, "linear"),
        Layer("z", len(in_front), "linear"),
    ]
    network = Network(layers, [link(*pair, mask=masks.get(pair)) for pair in blocks], "y")
    blocks["1", "z"] = before.T @ first["1", "z"] + after.T @ second["1", "z"]
    blocks |= {("1", "v"): first["1", "y"], ("1", "y"): second["1", "y"]}
    return network, weights_from(network, blocks | {("1", "hidden"): units[:, -1:]})
