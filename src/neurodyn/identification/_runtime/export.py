"""A whole model as one network: its delays, its members side by side, and their mean."""

from collections.abc import Sequence

import numpy as np

from neurodyn._checks import Array
from neurodyn.identification._data.preprocessing import Wiring
from neurodyn.identification._structures.state_space import StateSpace, link, weights_from
from neurodyn.networks import Input, Layer, Link, Network, Part


class Assembly:
    """The `network` of some systems and its `weights`.

    Parameters
    ----------
    wiring : Wiring
    systems : sequence of StateSpace
    physical : bool
        Whether it takes the user's units, and gives the mean in them. Else both are standardised.
    apart : bool
        Give each system's standardised outputs in turn, in place of their mean.
    """

    def __init__(
        self, wiring: Wiring, systems: Sequence[StateSpace], *, physical: bool, apart: bool = False
    ) -> None:
        self._wiring, self._physical = wiring, physical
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
        blocks = {("1", "drive"): -(inputs.mean / inputs.scale)[used, None]} if physical else {}
        for number, system in enumerate(systems, 1):
            _add_member(system, number, layers, links, blocks)
        count, width = len(systems), len(outputs.names)
        if apart:
            layers.append(Layer("members", count * width, "linear", bias=False))
            places = enumerate(np.split(np.eye(count * width), count, axis=1), 1)
            links += [Link(f"y{number}", "members", fixed=place) for number, place in places]
        else:
            layers.append(Layer("mean", width, "linear", bias=physical))
            links += [Link(f"y{number}", "mean", fixed=1 / count) for number in range(1, count + 1)]
        if physical and not apart:
            layers.append(Layer("y", width, "linear", bias=False))
            links.append(Link("mean", "y", fixed=np.diag(outputs.scale)))
            blocks["1", "mean"] = (outputs.mean / outputs.scale)[:, None]
        self.network = Network(layers, links, output=layers[-1].name)
        self.weights = weights_from(self.network, blocks)

    def state(self, states: Sequence[Array], past: Array) -> Array:
        """Return the state for the systems' `states`, after the inputs `past`, a row a sample."""
        wiring = self._wiring
        ages = np.arange(1, wiring.delays[wiring.used].max() + 1)
        line = past[np.maximum(len(past) - ages, 0)]
        line = line if self._physical else wiring.inputs.standardise(line)
        return np.concatenate([line.ravel(), *states])  # in the order of the layers


def _add_member(
    system: StateSpace,
    number: int,
    layers: list[Part],
    links: list[Link],
    blocks: dict[tuple[str, str], Array],
) -> None:
    names = {"u": "drive", "1": "1"} | {each: f"{each}{number}" for each in ("z", "hidden", "y")}
    layers += [Layer(names["hidden"], system.n_hidden)] if system.n_hidden else []
    layers += [Layer(names["z"], system.n_states, "linear")]
    layers += [Layer(names["y"], system.n_outputs, "linear")]
    for (source, target), block in system.blocks().items():
        blocks[names[source], names[target]] = block
        if source != "1":
            mask = system.pattern if source == target else None
            links.append(link(names[source], names[target], mask=mask))
