"""A whole model in other forms: one network, a python-control system and a CasADi function."""

import collections
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from neurodyn._checks import Array
from neurodyn.identification._data.preprocessing import Preprocessing
from neurodyn.identification._fitting.simulator import weights_from
from neurodyn.identification._runtime.linearization import import_control, signal_names
from neurodyn.identification._runtime.member import Member, side_by_side
from neurodyn.identification._runtime.symbolic import ARITHMETIC, FUNCTIONS, Graph
from neurodyn.identification._runtime.system import System
from neurodyn.identification._structures.state_space import StateSpace
from neurodyn.networks import (
    LARGEST_STATE,
    Input,
    Layer,
    Link,
    Network,
    Part,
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
            part = cast(StateSpace, member.system).as_subnetwork("drive", str(number))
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


def direct_inputs(preprocessing: Preprocessing, members: Sequence[Member]) -> list[int]:
    """Return the inputs that can act on an output within the sample."""
    m = len(preprocessing.used)
    is_direct = np.zeros(m, bool)
    for system in (each.system for each in members):
        graph = Graph()
        terms = system.formulas(
            graph, graph.variables("z", system.n_states), graph.variables("u", m)
        )
        # The value of each term is a flag for each input that it reads.
        operations: dict[str, Any] = collections.defaultdict(lambda: lambda *e: np.any(e, axis=0))
        operations["constant"] = lambda _: np.zeros(m, bool)
        operations["variable"] = lambda own: (np.arange(m) == own[1]) & (own[0] == "u")
        operations["product"] = lambda k, *e, given=graph.matrices: (given[k] != 0) @ np.array(e)
        operations["entry"] = lambda row, whole: whole[row]
        is_direct |= np.any(graph.replay(terms[system.n_states :], operations), axis=0)
    used = preprocessing.used
    return [int(k) for k in used[is_direct & (preprocessing.delays[used] == 0)]]


def casadi_function(preprocessing: Preprocessing, members: Sequence[Member]) -> Any:
    """Return one sample as a ``casadi.Function``, whose state is laid out as `rest_state`."""
    try:
        import casadi
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError("This needs CasADi: pip install 'neurodyn[casadi]'.") from error
    inputs, outputs, delays = preprocessing.inputs, preprocessing.outputs, preprocessing.delays
    m, (centre, scale) = len(inputs.names), in_user_units(members)
    n_past = m * int(delays.max())
    x, u = casadi.SX.sym("x", n_past + len(centre)), casadi.SX.sym("u", m)
    line = u.elements() + x.elements()[:n_past]
    drive = [
        (line[m * delays[k] + k] - inputs.mean[k]) / inputs.scale[k] for k in preprocessing.used
    ]
    rest = [(e - c) / s for e, c, s in zip(x.elements()[n_past:], centre, scale, strict=True)]
    states, mean = [], 0.0
    for system in (each.system for each in members):
        n, substep = system.n_states, _casadi_substep(casadi, system)
        z, rest = rest[:n], rest[n:]
        for count in range(system.n_substeps):
            result = substep(casadi.vertcat(*z, *drive)).elements()
            z, mean = (
                result[:n],
                mean if count else mean + casadi.vertcat(*result[n:]) / len(members),
            )
        states += z
    following = casadi.vertcat(*line[:n_past], casadi.vertcat(*states) * scale + centre)
    results = [following, mean * outputs.scale + outputs.mean]
    return casadi.Function("step", [x, u], results, ["x", "u"], ["x_next", "y"])


def _casadi_substep(casadi: Any, system: System) -> Any:
    graph, n = Graph(), system.n_states
    given, x = graph.variables("x", n + system.n_inputs), casadi.SX.sym("x", n + system.n_inputs)
    terms, tiny = system.formulas(graph, given[:n], given[n:]), np.finfo(float).tiny
    operations: dict[str, Any] = ARITHMETIC | {e: getattr(casadi, e, None) for e in FUNCTIONS}
    operations |= {"abs": casadi.fabs, "min": casadi.fmin, "max": casadi.fmax}
    operations |= {
        "pow": casadi.power,
        "where": casadi.if_else,
        # An empty tank must not give an optimiser an infinite slope.
        "sqrt": lambda a: casadi.if_else(casadi.fabs(a) < tiny, 0, casadi.sqrt(a)),
        "finite": lambda a: casadi.if_else(casadi.fabs(a) < np.inf, a, 0),
        "constant": casadi.SX,
        "variable": lambda variable: x[variable[1]],
        "product": lambda k, *rest: casadi.sparsify(graph.matrices[k]) @ casadi.vertcat(*rest),
        "entry": lambda row, whole: whole[row],
    }
    results = casadi.densify(casadi.vertcat(*graph.replay(terms, operations)))
    return casadi.Function("substep", [x], [results])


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
