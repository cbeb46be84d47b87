"""A whole model as one network: its delays, its members side by side, and their mean."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn.identification.channels import Wiring
from neurodyn.identification.state_space import StateSpace, link, weights_from
from neurodyn.networks import Input, Layer, Link, Network
from neurodyn.networks.parts import Part


class Assembly(NamedTuple):
    """A network, its weights, and a state to start it from."""

    network: Network
    weights: Array
    state: Array


def assemble(
    wiring: Wiring,
    systems: Sequence[StateSpace],
    states: Sequence[Array],
    past: Array,
    *,
    physical: bool,
) -> Assembly:
    """Return the mean of `systems`, at these states and after the inputs `past`, a row a sample.

    The network takes and gives the user's units if `physical`, and else standardised ones.
    """
    inputs, outputs, used = wiring.inputs, wiring.outputs, wiring.used
    selection = np.diag(1 / inputs.scale if physical else np.ones(len(inputs.names)))[used]
    layers: list[Part] = [
        Input("u", len(inputs.names)),
        Layer("drive", len(used), "linear", bias=physical),
    ]
    links = [
        Link("u", "drive", [int(delay)], fixed=selection * (wiring.delays == delay))
        for delay in np.unique(wiring.delays[used])
    ]
    blocks = {}
    for number, system in enumerate(systems, 1):
        names = {"u": "drive", "1": "1"} | {
            each: f"{each}{number}" for each in ("z", "hidden", "y")
        }
        layers += [Layer(names["hidden"], system.n_hidden)] if system.n_hidden else []
        layers += [Layer(names["z"], system.n_states, "linear")]
        layers += [Layer(names["y"], system.n_outputs, "linear")]
        for (source, target), block in system.blocks().items():
            blocks[names[source], names[target]] = block
            if source != "1":
                mask = system.pattern if source == target else None
                links.append(link(names[source], names[target], mask=mask))
        links.append(Link(names["y"], "mean", fixed=1 / len(systems)))
    layers.append(Layer("mean", len(outputs.names), "linear", bias=physical))
    if physical:
        layers.append(Layer("y", len(outputs.names), "linear", bias=False))
        links.append(Link("mean", "y", fixed=np.diag(outputs.scale)))
        blocks["1", "drive"] = -(inputs.mean / inputs.scale)[used, None]
        blocks["1", "mean"] = (outputs.mean / outputs.scale)[:, None]
    network = Network(layers, links, output="y" if physical else "mean")

    state = np.zeros(network.n_states)
    for delay in range(1, wiring.delays[used].max() + 1):
        u = past[max(len(past) - delay, 0)]
        state[network.state_index("u", delay)] = u if physical else inputs.standardise(u)
    for number, each in enumerate(states, 1):
        state[network.state_index(f"z{number}")] = each
    return Assembly(network, weights_from(network, blocks), state)
