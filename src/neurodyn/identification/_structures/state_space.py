"""The canonical state-space network as three matrices, and the ways to reshape one."""

import dataclasses
import functools
from typing import Self

import numpy as np

from neurodyn._checks import Array
from neurodyn.networks import Input, Layer, Link, Network

# Past this order A is kept sparse, since a full one costs the fourth power of the order to train.
MOST_DENSE_STATES = 10
_LEAST_SPREAD = 1e-5


@dataclasses.dataclass(frozen=True, eq=False)
class StateSpace:
    """``[z⁺; y] = M [z; u; 1] + V tanh(W [z; u; 1])``, with `n_states` entries in z."""

    M: Array
    W: Array
    V: Array
    n_states: int

    def __post_init__(self) -> None:
        rows, columns = self.M.shape
        shapes_agree = self.W.shape[1:] == (columns,) and self.V.shape == (rows, len(self.W))
        if not (shapes_agree and 0 <= self.n_states < min(rows, columns - 1)):
            raise ValueError("M, W, V and n_states do not describe one state-space network.")

    @classmethod
    def linear(cls, M: Array, n_states: int) -> Self:
        """Return the system with no hidden units."""
        return cls(M, np.zeros((0, M.shape[1])), np.zeros((len(M), 0)), n_states)

    @classmethod
    def of(cls, network: Network, weights: Array) -> Self:
        """Return the system of a network whose state is "z" and whose tanh layer is "hidden"."""
        sizes = network.layout.sizes
        n, m, units = sizes["z"], sizes["u"], sizes.get("hidden", 0)
        # Every signal is an affine map of [z; u; 1; hidden].
        past, u, one, hidden = np.split(np.eye(n + m + 1 + units), np.cumsum([n, m, 1]))
        maps = {"u": u, "hidden": np.zeros_like(hidden)}
        for layer in network.layout.order:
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
    def A(self) -> Array:
        """The state matrix of the linear part."""
        return self.M[: self.n_states, : self.n_states]

    @property
    def pattern(self) -> Array:
        """Which entries of A are trained."""
        return (self.A != 0) | (self.n_states <= MOST_DENSE_STATES)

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
        network = _network(*sizes, pattern)
        return network, weights_from(network, self.blocks())

    def tangent(self, z: Array, u: Array) -> tuple[Array, Array]:
        """Return ``[z⁺; y]`` and its derivative with respect to z."""
        point, n = np.concatenate([z, u, (1.0,)]), self.n_states
        hidden = np.tanh(self.W @ point)
        slopes = self.M[:, :n] + self.V * (1 - hidden * hidden) @ self.W[:, :n]
        return self.M @ point + self.V @ hidden, slopes

    def in_basis(self, basis: Array, centre: Array) -> Self:
        """Return the same system for the state ``x``, where ``z = basis @ x + centre``."""
        n = self.n_states
        before, after = np.eye(self.M.shape[1]), np.eye(len(self.M))
        before[:n, :n], before[:n, -1], after[:n, :n] = basis, centre, np.linalg.inv(basis)
        M = self.M @ before
        M[:n, -1] -= centre
        return type(self)(after @ M, self.W @ before, after @ self.V, n)

    def whitened(self, states: Array) -> tuple[Self, Array]:
        """Return the system in which these states are white, and what they become there."""
        centre = states.mean(axis=0)
        covariance = np.atleast_2d(np.cov(states.T, bias=True))
        floor = (_LEAST_SPREAD**2 * covariance.diagonal().max()) or 1.0
        if self.n_states > MOST_DENSE_STATES:
            basis = np.diag(np.sqrt(covariance.diagonal() + floor))
        else:
            variances, axes = np.linalg.eigh(covariance)
            basis = axes * np.sqrt(np.abs(variances) + floor)
        return self.in_basis(basis, centre), (states - centre) @ np.linalg.inv(basis).T

    def with_units(self, rows: Array) -> Self:
        """Return the same behaviour with more rows of W, for units that nothing reads yet."""
        V = np.pad(self.V, [(0, 0), (0, len(rows))])
        return type(self)(self.M, np.vstack([self.W, rows]), V, self.n_states)

    def with_states(self, poles: Array) -> Self:
        """Return the same behaviour with one more state for each pole, not yet connected."""
        n = self.n_states
        places = [n] * len(poles)
        M = np.insert(np.insert(self.M, places, 0.0, axis=0), places, 0.0, axis=1)
        M[n : n + len(poles), n : n + len(poles)] = np.diag(poles)
        W, V = np.insert(self.W, places, 0.0, axis=1), np.insert(self.V, places, 0.0, axis=0)
        return type(self)(M, W, V, n + len(poles))


def random_units(count: int, n_sources: int, rng: np.random.Generator) -> Array:
    """Return weights, then a bias, for tanh units that bend within standardised data."""
    directions = rng.standard_normal((count, n_sources))
    directions *= 0.5 / np.linalg.norm(directions, axis=1, keepdims=True)
    return np.column_stack([directions, rng.uniform(-1.0, 1.0, count)])


def weights_from(network: Network, blocks: dict[tuple[str, str], Array]) -> Array:
    """Return the weight vector that holds these matrices; the source "1" gives the biases."""
    weights = np.zeros(network.n_weights)
    for (source, target), block in blocks.items():
        index = (
            network.bias_index(target)[:, None] if source == "1" else network.index(source, target)
        )
        weights[index[index >= 0]] = block[index >= 0]
    return weights


def link(source: str, target: str, **options: Array | None) -> Link:
    """Return a link of a network in which only the state "z" is read with a delay."""
    return Link(source, target, delays=(int(source.startswith("z")),), **options)  # type: ignore[arg-type]


def _link_matrix(network: Network, weights: Array, link: Link) -> Array:
    if link.fixed is not None:
        return np.asarray(link.fixed)
    index = network.index(link.source, link.target)
    return np.where(index >= 0, weights[index], 0.0)


@functools.lru_cache(maxsize=128)
def _network(
    n_inputs: int,
    n_states: int,
    n_hidden: int,
    n_outputs: int,
    pattern: tuple[tuple[bool, ...], ...] | None,
) -> Network:
    hidden = [Layer("hidden", n_hidden)] if n_hidden else []
    targets = [*hidden, Layer("z", n_states, "linear"), Layer("y", n_outputs, "linear")]
    mask = None if pattern is None else np.array(pattern)
    links = [link("u", each.name) for each in targets]
    links += [link("z", each.name, mask=mask if each.name == "z" else None) for each in targets]
    links += [link("hidden", name) for name in ("z", "y") if n_hidden]
    return Network([Input("u", n_inputs), *targets], links, output="y")
