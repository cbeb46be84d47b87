"""A whole model as one network, for a `Learner`, for C and for python-control."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn.identification._data.preprocessing import Preprocessing
from neurodyn.identification._fitting.simulator import weights_from
from neurodyn.identification._runtime.linearization import import_control, signal_names
from neurodyn.identification._runtime.member import Member
from neurodyn.networks import (
    LARGEST_STATE,
    CanonicalForm,
    Deployment,
    Input,
    Layer,
    Link,
    Network,
    Part,
    RobustMean,
    robust_mean,
)


class EnsembleNetwork:
    """The dead times, the members side by side, and their plain mean, as one network.

    Parameters
    ----------
    preprocessing : Preprocessing
    members : sequence of Member
    physical : bool
        Whether it takes the user's units, and gives the mean in them. Else both are standardised.
    apart : bool
        Give each member's standardised outputs in turn, in place of their mean.

    Attributes
    ----------
    network : Network
    weights : ndarray
    """

    def __init__(
        self,
        preprocessing: Preprocessing,
        members: Sequence[Member],
        *,
        physical: bool = True,
        apart: bool = False,
    ) -> None:
        self._preprocessing, self._members, self._physical = preprocessing, members, physical
        inputs, outputs, used = preprocessing.inputs, preprocessing.outputs, preprocessing.used
        selection = np.diag(1 / inputs.scale if physical else np.ones(len(inputs.names)))[used]
        layers: list[Part] = [
            Input("u", len(inputs.names)),
            Layer("drive", len(used), "linear", bias=physical),
        ]
        links = [
            Link("u", "drive", [int(delay)], fixed=selection * (preprocessing.delays == delay))
            for delay in np.unique(preprocessing.delays[used])
        ]
        blocks = {("1", "drive"): -(inputs.mean / inputs.scale)[used, None]} if physical else {}
        for number, member in enumerate(members, 1):
            part = member.system.as_subnetwork("drive", str(number))
            layers += part.layers
            links += part.links
            blocks |= part.blocks
        count, width = len(members), len(outputs.names)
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
        """Return the state for the members' `states`, after the inputs `past`, a row a sample."""
        ages = np.arange(1, self._preprocessing.delays.max() + 1)
        line = past[np.maximum(len(past) - ages, 0)]
        line = line if self._physical else self._preprocessing.inputs.standardise(line)
        return np.concatenate([line.ravel(), *states])  # in the order of the layers

    def rest_state(self) -> Array:
        """Return the state of the plant at rest."""
        states = [each.rest_state for each in self._members]
        return self.state(states, self._preprocessing.rest_input[None])


def c_deployment(
    preprocessing: Preprocessing, members: Sequence[Member], sample_time: float | None
) -> Deployment:
    """Return what C code needs of a model."""
    outputs, count = preprocessing.outputs, len(members)
    whole = EnsembleNetwork(preprocessing, members, apart=count > 1)
    rule = RobustMean(count, outputs.mean, outputs.scale)
    return Deployment(
        whole.network,
        whole.weights,
        whole.rest_state(),
        input_names=preprocessing.inputs.names,
        output_names=outputs.names,
        sample_time=sample_time,
        robust_mean=rule if count > 1 else None,
    )


def control_system(
    preprocessing: Preprocessing, members: Sequence[Member], sample_time: float | None
) -> Any:
    """Return a ``NonlinearIOSystem`` whose state is that of the `EnsembleNetwork`."""
    whole = EnsembleNetwork(preprocessing, members, apart=True)
    form = CanonicalForm(whole.network, whole.weights)

    def update(_time: float, state: Array, u: Array, _parameters: Any) -> Array:
        return form.next_state(state, u).clip(-LARGEST_STATE, LARGEST_STATE)

    def output(_time: float, state: Array, u: Array, _parameters: Any) -> Array:
        outputs = np.reshape(form.output(state, u), (len(members), -1))
        return preprocessing.outputs.restore(robust_mean(outputs)[0])

    return import_control().nlsys(
        update,
        output,
        states=whole.network.n_states,
        dt=sample_time or True,
        **signal_names(preprocessing.inputs.names, preprocessing.outputs.names),
    )
