"""A whole model as one network, for a `Learner`, for C and for python-control."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn.identification._data.preprocessing import Preprocessing
from neurodyn.identification._fitting.simulator import weights_from
from neurodyn.identification._runtime.linearization import import_control, signal_names
from neurodyn.identification._runtime.member import Member, side_by_side
from neurodyn.networks import (
    LARGEST_STATE,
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


def in_user_units(members: Sequence[Member]) -> tuple[Array, Array]:
    """Return the centre and the scale that turn the members' states, in turn, into the user's."""
    n, units = sum(e.system.n_states for e in members), [e.system.state_units for e in members]
    if None in units:
        return np.zeros(n), np.ones(n)
    return np.hstack([e.centre for e in units if e]), np.hstack([e.scale for e in units if e])


def state_names(members: Sequence[Member]) -> tuple[str, ...]:
    """Return a name for each of the members' states."""
    if len(members) == 1 and (units := members[0].system.state_units):
        return tuple(units.names)
    return tuple(f"z{k}" for k in range(sum(each.system.n_states for each in members)))


def rest_state(preprocessing: Preprocessing, members: Sequence[Member]) -> Array:
    """Return the whole state at rest: past inputs, latest first, and then the members' states."""
    centre, scale = in_user_units(members)
    line = np.tile(preprocessing.rest_input, preprocessing.delays.max())
    return np.r_[line, centre + scale * np.concatenate([each.rest_state for each in members])]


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
        rest_state(preprocessing, members),
        input_names=preprocessing.inputs.names,
        output_names=outputs.names,
        sample_time=sample_time,
        robust_mean=rule if count > 1 else None,
    )


def control_system(
    preprocessing: Preprocessing, members: Sequence[Member], sample_time: float | None
) -> Any:
    """Return a ``NonlinearIOSystem`` whose state is laid out as `rest_state`."""
    stepper, (centre, scale), used = (
        side_by_side(members),
        in_user_units(members),
        preprocessing.used,
    )
    sizes, n_past = [each.system.n_states for each in members], len(preprocessing.rest_input)
    n_past *= int(preprocessing.delays.max())

    def step(state: Array, u: Array) -> tuple[Array, Array]:
        line = np.r_[u, state[:n_past]].reshape(-1, len(u))
        drive = preprocessing.inputs.standardise(line)[preprocessing.delays[used], used]
        points = stepper.points(np.split((state[n_past:] - centre) / scale, np.cumsum(sizes[:-1])))
        outputs = robust_mean(stepper.advance(points, drive[None]))[0][0]
        states = np.concatenate([row[:n] for row, n in zip(points, sizes, strict=True)])
        states = centre + scale * states.clip(-LARGEST_STATE, LARGEST_STATE)
        return np.r_[line[:-1].ravel(), states], preprocessing.outputs.restore(outputs)

    return import_control().nlsys(
        lambda _time, state, u, _parameters: step(state, u)[0],
        lambda _time, state, u, _parameters: step(state, u)[1],
        states=n_past + sum(sizes),
        dt=sample_time or True,
        **signal_names(preprocessing.inputs.names, preprocessing.outputs.names),
    )
