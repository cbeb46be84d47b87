"""The general state-space network: as three matrices, and as a structure for the search.

Every network that is trained here has the input "u", the state "z", the tanh layer "hidden" and the
output "y". So each is a special case of `StateSpace`, and can grow into a general one.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self, cast

import numpy as np

from neurodyn._checks import Array
from neurodyn.errors import DivergenceError
from neurodyn.identification._data.records import Record
from neurodyn.identification._fitting.simulator import Blocks, Fit, NetworkSimulator, weights_from
from neurodyn.identification._runtime.ensemble_kernel import Matrices, network_stepper
from neurodyn.identification._runtime.symbolic import Graph, Term
from neurodyn.identification._runtime.system import Stepper
from neurodyn.identification._structures.structure import Recipe, Structure
from neurodyn.networks import Input, Layer, Link, Network, Part, Residual, Simulation, simulate

# Past this order A is kept sparse, since a full one costs the fourth power of the order to train.
MOST_DENSE_STATES = 10
_RUNAWAY = 1e9  # a state, for standardised signals
_LEAST_SPREAD = 1e-5


class Subnetwork(NamedTuple):
    """Layers and links to put in a larger network, and their weights."""

    layers: list[Part]
    links: list[Link]
    blocks: Blocks


class RunningSums(NamedTuple):
    """Integrators before a network: each adds ``(u[input] - balance) / scale`` at every sample."""

    inputs: Array
    balance: Array
    scale: Array


@dataclasses.dataclass(frozen=True, eq=False)
class StateSpace:
    """The `System` ``[z⁺; y] = M [z; u; 1] + V tanh(W [z; u; 1])``."""

    M: Array
    W: Array
    V: Array
    n_states: int
    n_substeps: ClassVar[int] = 1
    state_units: ClassVar[None] = None

    def __post_init__(self) -> None:
        rows, columns = self.M.shape
        shapes_agree = self.W.shape[1:] == (columns,) and self.V.shape == (rows, len(self.W))
        if not (shapes_agree and 0 <= self.n_states < min(rows, columns - 1)):
            raise ValueError("M, W, V and n_states do not describe one state-space network.")

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @classmethod
    def linear(cls, M: Array, n_states: int) -> Self:
        """Return the system with no hidden units."""
        return cls(M, np.zeros((0, M.shape[1])), np.zeros((len(M), 0)), n_states)

    @classmethod
    def of(cls, fit: Fit) -> Self:
        """Return the system of a network's fit. Its layers must be listed in their order of use."""
        network, weights = _network_of(fit), fit.parameters
        sizes = network.sizes
        n, m, units = sizes["z"], sizes["u"], sizes.get("hidden", 0)
        # Every signal is an affine map of [z; u; 1; hidden].
        past, u, one, hidden = np.split(np.eye(n + m + 1 + units), np.cumsum([n, m, 1]))
        maps = {"u": u, "hidden": np.zeros_like(hidden)}
        for layer in (each for each in network.layers if isinstance(each, Layer)):
            total = np.zeros((layer.size, len(one.T)))
            if layer.bias:
                total += weights[network.bias_index(layer.name), None] * one
            for link in (link for link in network.links if link.target == layer.name):
                source = past if link.delays[0] else maps[link.source]
                source = hidden if link.source == "hidden" else source
                total += _link_matrix(network, weights, link) @ source
            maps[layer.name] = total
        M, V = np.split(np.vstack([maps["z"], maps["y"]]), [n + m + 1], axis=1)
        return cls(M.copy(), maps["hidden"][:, : n + m + 1].copy(), V.copy(), n)

    @property
    def n_inputs(self) -> int:
        """The number of inputs."""
        return self.M.shape[1] - self.n_states - 1

    @property
    def n_outputs(self) -> int:
        """The number of outputs."""
        return len(self.M) - self.n_states

    @property
    def n_hidden(self) -> int:
        """The number of tanh units."""
        return len(self.W)

    @property
    def is_linear(self) -> bool:
        """Whether it has no tanh units."""
        return self.n_hidden == 0

    @property
    def A(self) -> Array:
        """The state matrix of the linear part."""
        return self.M[: self.n_states, : self.n_states]

    @property
    def pattern(self) -> Array:
        """Which entries of A are trained."""
        return (self.A != 0) | (self.n_states <= MOST_DENSE_STATES)

    @property
    def integrators(self) -> Array:
        """Which states only add up, and are read by the outputs alone. Training keeps them so."""
        n = self.n_states
        return (np.eye(n) == self.A).all(axis=0) & ~self.W[:, :n].any(axis=0)

    def blocks(self) -> dict[tuple[str, str], Array]:
        """Return the matrix from each source to each target; the source "1" gives the biases."""
        n = self.n_states
        columns = {"z": slice(n), "u": slice(n, -1), "1": slice(-1, None)}
        targets = {"hidden": self.W, "z": self.M[:n], "y": self.M[n:]}
        blocks = {(s, t): rows[:, columns[s]] for t, rows in targets.items() for s in columns}
        blocks |= {("hidden", "z"): self.V[:n], ("hidden", "y"): self.V[n:]}
        return {key: block for key, block in blocks.items() if block.size}

    @functools.cached_property
    def lowered(self) -> tuple[Network, Array]:
        """The network and the weights with which the engine runs this system."""
        sizes = (self.n_inputs, self.n_states, self.n_hidden, self.n_outputs)
        pattern = None if self.pattern.all() else tuple(map(tuple, self.pattern))
        network = _general_network(*sizes, pattern, tuple(self.integrators.tolist()))
        return network, weights_from(network, self.blocks())

    def run(self, u: Array, start: Array) -> Simulation:
        """Return a free run."""
        return simulate(*self.lowered, u, start)

    def tangent(self, z: Array, u: Array) -> tuple[Array, Array]:
        """Return ``[z⁺; y]``, and its derivative with respect to ``[z; u]``."""
        point = np.concatenate([z, u, (1.0,)])
        hidden = np.tanh(self.W @ point)
        slopes = self.M[:, :-1] + self.V * (1 - hidden * hidden) @ self.W[:, :-1]
        return self.M @ point + self.V @ hidden, slopes

    def as_fit(self, starts: Array) -> Fit:
        """Return the form that is trained."""
        network, weights = self.lowered
        return Fit(NetworkSimulator(network), weights, starts)

    def as_subnetwork(self, source: str, suffix: str) -> Subnetwork:
        """Return layers whose names end in `suffix`, which read u from the layer `source`."""
        names = {"u": source, "1": "1"} | {each: each + suffix for each in ("z", "hidden", "y")}
        pairs = self.blocks().items()
        links = [
            link(names[a], names[b], mask=self.pattern if a == b else None)
            for (a, b), _ in pairs
            if a != "1"
        ]
        layers = _layers(self.n_hidden, self.n_states, self.n_outputs, suffix)
        return Subnetwork(layers, links, {(names[a], names[b]): block for (a, b), block in pairs})

    def with_disturbances(self, poles: Array) -> Self:
        """Return the system with a state for each pole and output, which adds to that output."""
        whole = self.with_states(np.repeat(poles, self.n_outputs))
        added = np.tile(np.eye(self.n_outputs), len(poles))
        whole.M[whole.n_states :, self.n_states : whole.n_states] = added
        return whole

    def observer(self) -> tuple[NetworkSimulator, Array]:
        """Return a network whose only trained weights are the gain, and where these lie."""
        n = self.n_states
        hidden = [Layer("hidden", self.n_hidden, bias=False)] if self.n_hidden else []
        sizes = {"corrected": n, "z": n, "y": self.n_outputs}
        layers = [Layer(name, size, "linear", bias=False) for name, size in sizes.items()]
        links = [link("z", "corrected", fixed=np.eye(n)), Link("error", "corrected", delays=[1])]
        for target, rows in {"hidden": self.W, "z": self.M[:n], "y": self.M[n:]}.items():
            if len(rows):
                links.append(link("corrected", target, fixed=rows[:, :n]))
                links.append(link("u", target, fixed=rows[:, n:]))
        if hidden:
            links += [link("hidden", "z", fixed=self.V[:n]), link("hidden", "y", fixed=self.V[n:])]
        parts: list[Part] = [Input("u", self.n_inputs + 1), *hidden, *layers, Residual("error")]
        network = Network(parts, links)
        return NetworkSimulator(network), network.index("error", "corrected")

    def formulas(self, graph: Graph, z: Sequence[Term], u: Sequence[Term]) -> list[Term]:
        """Return ``[z⁺; y]`` as terms of a graph."""
        hidden = [graph.call("tanh", each) for each in graph.product(self.W, [*z, *u, 1.0])]
        return graph.product(np.hstack([self.M, self.V]), [*z, *u, 1.0, *hidden])

    @classmethod
    def side_by_side(cls, systems: Sequence[Self]) -> Stepper:
        """Return the form that runs."""
        return network_stepper([Matrices(e.M, e.W, e.V, e.n_states) for e in systems])

    def in_basis(self, basis: Array, centre: Array) -> Self:
        """Return the same system for the state ``x``, where ``z = basis @ x + centre``."""
        n = self.n_states
        before, after = np.eye(self.M.shape[1]), np.eye(len(self.M))
        before[:n, :n], before[:n, -1], after[:n, :n] = basis, centre, np.linalg.inv(basis)
        M = self.M @ before
        M[:n, -1] -= centre
        M, kept = (
            after @ M,
            np.flatnonzero(self.integrators & (np.count_nonzero(basis, axis=0) == 1)),
        )
        if np.array_equal(basis[:, kept] != 0, np.eye(n)[:, kept]):
            M[:n, kept] = np.eye(n)[:, kept]  # but for rounding
        return type(self)(M, self.W @ before, after @ self.V, n)

    def whitened(self, states: Array) -> tuple[Self, Array]:
        """Return the system in which these states are white, and what they become there."""
        centre = states.mean(axis=0)
        covariance = np.atleast_2d(np.cov(states.T, bias=True))
        floor = (_LEAST_SPREAD**2 * covariance.diagonal().max()) or 1.0
        basis = np.diag(np.sqrt(covariance.diagonal() + floor))
        if self.n_states <= MOST_DENSE_STATES:
            mixed = np.ix_(~self.integrators, ~self.integrators)
            variances, axes = np.linalg.eigh(covariance[mixed])
            basis[mixed] = axes * np.sqrt(np.abs(variances) + floor)
        return self.in_basis(basis, centre), (states - centre) @ np.linalg.inv(basis).T

    def with_units(self, rows: Array) -> Self:
        """Return the same behaviour with more rows of W, for units that nothing reads yet."""
        V = np.pad(self.V, [(0, 0), (0, len(rows))])
        return type(self)(self.M, np.vstack([self.W, rows]), V, self.n_states)

    def with_sums(self, sums: RunningSums) -> Self:
        """Return the system that keeps for itself the running sums that were its last inputs."""
        n, count = self.n_states, len(sums.inputs)
        m = self.n_inputs - count
        columns = np.r_[:n, n + m : n + m + count, n : n + m, -1]
        rows = np.eye(count, len(columns), n)
        rows[np.arange(count), n + count + sums.inputs] = 1 / sums.scale
        rows[:, -1] = -sums.balance / sums.scale
        M, V = np.insert(self.M[:, columns], n, rows, 0), np.insert(self.V, [n] * count, 0.0, 0)
        return type(self)(M, self.W[:, columns].copy(), V, n + count)

    def with_states(self, poles: Array) -> Self:
        """Return the same behaviour with one more state for each pole, not yet connected."""
        n = self.n_states
        places = [n] * len(poles)
        M = np.insert(np.insert(self.M, places, 0.0, axis=0), places, 0.0, axis=1)
        M[n : n + len(poles), n : n + len(poles)] = np.diag(poles)
        W, V = np.insert(self.W, places, 0.0, axis=1), np.insert(self.V, places, 0.0, axis=0)
        return type(self)(M, W, V, n + len(poles))


class StateSpaceStructure(Structure):
    """A linear model with tanh units beside it; a variant is a number of spare states.

    The other networks are subclasses that start differently.
    """

    name, title = "state-space", "state-space network"
    variants: tuple[int, ...] = (2,)

    def start(self, recipe: Recipe, rng: np.random.Generator) -> Fit:
        """Add units that nothing reads yet, so that the start is as good as the linear model."""
        states = recipe.variant if recipe.may_add_states else 0
        return _grown(recipe.linear, recipe.segments, recipe.units, states, rng, recipe.sharpness)

    def grow(
        self,
        fit: Fit,
        segments: Sequence[Record],
        units: int,
        states: int,
        rng: np.random.Generator,
    ) -> Fit:
        """Return a general network that behaves as `fit` does, with room to improve."""
        return _grown(fit, segments, units, states, rng, sharpness=1.0)

    def finish(self, fit: Fit, segments: Sequence[Record]) -> tuple[StateSpace, Array]:
        """Return the general system whose state is white over the segments, and its starts."""
        return _whitened(fit, segments)

    def n_units(self, fit: Fit) -> int:
        """Return the number of tanh units."""
        return _network_of(fit).sizes.get("hidden", 0)

    def penalised(self, fit: Fit) -> Array:
        """Mark the weights into and out of the tanh units: decay then leads to a linear model."""
        network, marks = _network_of(fit), np.zeros(len(fit.parameters))
        for each in network.links:
            if "hidden" in (each.source, each.target):
                marks[network.index(each.source, each.target)] = 1.0
                marks[network.bias_index("hidden")] = 1.0
        return marks


STATE_SPACE = StateSpaceStructure.grows_into = StateSpaceStructure()


def _visited_states(fit: Fit, segments: Sequence[Record]) -> list[Array]:
    """Return the state before each sample of each segment."""
    return [
        np.asarray(simulate(_network_of(fit), fit.parameters, each.u, start, record=True).states)
        for each, start in zip(segments, fit.starts, strict=False)
    ]


def _sound_states(fit: Fit, segments: Sequence[Record]) -> list[Array]:
    """Return those of the segments' heads, if need be: a fit to prediction errors can run away."""
    length = max(len(each.u) for each in segments)
    while length > 1:
        with contextlib.suppress(DivergenceError):
            runs = _visited_states(fit, [each.part(0, length) for each in segments])
            if max(np.abs(each).max() for each in runs) < _RUNAWAY:
                return runs
        length //= 2
    return list(fit.starts[: len(segments), None])


def _whitened(fit: Fit, segments: Sequence[Record]) -> tuple[StateSpace, Array]:
    runs = _sound_states(fit, segments)
    system, states = StateSpace.of(fit).whitened(np.concatenate(runs))
    return system, states[np.cumsum([0, *map(len, runs[:-1])])]


def _grown(
    fit: Fit,
    segments: Sequence[Record],
    units: int,
    states: int,
    rng: np.random.Generator,
    sharpness: float,
) -> Fit:
    system, starts = StateSpace.of(fit), fit.starts
    # Once there are hidden units, a change of basis would change the penalty on their weights.
    is_linear = system.is_linear
    if is_linear:
        system, starts = _whitened(fit, segments)
    if states:
        n, drive = system.n_states, _units_for(system.as_fit(starts), segments, states, rng)
        system = system.with_states(rng.uniform(0.0, 0.8, states))
        # Driven but unread, a new state changes nothing and yet has a gradient.
        system.M[n : n + states] += np.insert(drive, [n] * states, 0.0, axis=1)
        starts = np.pad(starts, [(0, 0), (0, states)])
        if is_linear:
            system, starts = _whitened(system.as_fit(starts), segments)
    rows = sharpness * _units_for(system.as_fit(starts), segments, units, rng)
    return system.with_units(rows).as_fit(starts)


def _units_for(fit: Fit, segments: Sequence[Record], count: int, rng: np.random.Generator) -> Array:
    """Return random rows over ``[z; u; 1]``, scaled to the values that these take."""
    states = np.concatenate(_visited_states(fit, segments))
    signals = np.hstack([states, np.concatenate([each.u for each in segments[: len(fit.starts)]])])
    units = random_units(count, signals.shape[1], rng)
    units[:, np.flatnonzero(StateSpace.of(fit).integrators)] = 0.0
    units[:, :-1] /= signals.std(axis=0).clip(0.1)
    units[:, -1] -= units[:, :-1] @ signals.mean(axis=0)
    return units


def random_units(count: int, n_sources: int, rng: np.random.Generator) -> Array:
    """Return weights, then a bias, for tanh units that bend within standardised data."""
    directions = rng.standard_normal((count, n_sources))
    directions *= 0.5 / np.linalg.norm(directions, axis=1, keepdims=True)
    return np.column_stack([directions, rng.uniform(-1.0, 1.0, count)])


def link(source: str, target: str, **options: Array | None) -> Link:
    """Return a link of a network in which only the state "z" is read with a delay."""
    return Link(source, target, delays=(int(source.startswith("z")),), **options)  # type: ignore[arg-type]


def _link_matrix(network: Network, weights: Array, link: Link) -> Array:
    if link.fixed is not None:
        return np.asarray(link.fixed)
    index = network.index(link.source, link.target)
    return np.where(index >= 0, weights[index], 0.0)


def _network_of(fit: Fit) -> Network:
    return cast(NetworkSimulator, fit.simulator).network


def _layers(n_hidden: int, n_states: int, n_outputs: int, suffix: str = "") -> list[Part]:
    hidden = [Layer(f"hidden{suffix}", n_hidden)] if n_hidden else []
    linear = [Layer(f"z{suffix}", n_states, "linear"), Layer(f"y{suffix}", n_outputs, "linear")]
    return [*hidden, *linear]


@functools.lru_cache(maxsize=128)
def _general_network(
    n_inputs: int,
    n_states: int,
    n_hidden: int,
    n_outputs: int,
    pattern: tuple[tuple[bool, ...], ...] | None,
    integrators: tuple[bool, ...],
) -> Network:
    targets = _layers(n_hidden, n_states, n_outputs)
    mask = None if pattern is None else np.array(pattern)
    links = [link("u", each.name) for each in targets]
    masks = {"z": mask}
    if any(integrators):
        free, kept = ~np.array(integrators), np.eye(n_states)[list(integrators)]
        masks = {
            "z": np.tile(free, (n_states, 1)) & (True if mask is None else mask),
            "hidden": np.tile(free, (n_hidden, 1)),
        }
        links += [link("z", "sum", fixed=kept), link("sum", "z", fixed=kept.T)]
    links += [link("z", each.name, mask=masks.get(each.name)) for each in targets]
    links += [link("hidden", name) for name in ("z", "y") if n_hidden]
    if any(integrators):
        targets.insert(0, Layer("sum", sum(integrators), "linear", bias=False))
    return Network([Input("u", n_inputs), *targets], links, output="y")
