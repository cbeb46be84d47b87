"""The nodes of a growing network: their worth, and adding and deleting them exactly."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from neurodyn._checks import Array, as_count
from neurodyn._native.fortran import fortran
from neurodyn.online import Engine, call_if_present

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DEPENDENT = 1e-10  # a node is refused if the active ones leave less than this share of it
_SAMPLES_PER_NODE = 4
_SHORTEST_WAIT, _LONGEST_WAIT = 25, 2000
_invert_triangle = fortran("trtri")


class Node(NamedTuple):
    """A node of the pool.

    Attributes
    ----------
    name : str
    weight : float
        In scaled units. For a candidate, the weight that it would get.
    worth : float
        How much higher the mean squared error of the fit is without the node than with it, in
        scaled units. Under automatic scaling, that is a share of the target's variance.
    """

    name: str
    weight: float
    worth: float


class _Fit(NamedTuple):
    """Ridge regression on the active nodes, and what each other node would bring to it."""

    indices: Array
    root: Array  # upper triangular; times its transpose, the inverse of the active nodes' moments
    weights: Array  # for the whole pool, as in `Node`
    gains: Array  # in the sum of squares; NaN for a candidate that depends on the active nodes
    noise: float
    n_samples: float  # discounted


def _fit(pool: Any, output: int, lower: Array | None = None) -> _Fit:
    """Fit the active nodes, from the `lower` triangle of the moments if that is at hand."""
    size, indices = len(pool.factors), np.flatnonzero(pool.active[output])
    lower = pool.sums(output) if lower is None else lower
    # Forgetting wears the ridge away; what is left must still outweigh rounding.
    ridge = np.maximum(pool.ridge[output], 1e-14 * lower.diagonal()[:size])
    rows = np.where(np.arange(size + 1) <= indices[:, None], lower[indices], lower[:, indices].T)
    factor = _cholesky(rows[:, indices] + np.diag(ridge[indices]))
    _invert_triangle(ord("U"), ord("N"), len(factor), factor, len(factor), np.zeros(1, np.int32))
    whitened = factor @ rows
    nodes, target = whitened[:, :size], whitened[:, size]
    power = lower.diagonal()[:size] + ridge
    unexplained = power - (nodes**2).sum(axis=0)
    unexplained[unexplained <= _DEPENDENT * power] = np.nan
    weights = (lower[size, :size] - target @ nodes) / unexplained
    weights[indices] = target @ factor
    unexplained[indices] = 1 / (factor**2).sum(axis=0)
    count, total = lower[0, 0], lower[size, size]
    noise = max(
        (total - target @ target) / max(count - len(indices), 1), 1e-12 * total / (count or 1)
    )
    return _Fit(indices, factor.T, weights, unexplained * weights**2, noise, count)


def _cholesky(matrix: Array) -> Array:
    """Return the lower factor, with no more of a further ridge than rounding makes necessary."""
    extra = 1e-14 * matrix.diagonal().max()
    while True:
        try:
            return np.ascontiguousarray(np.linalg.cholesky(matrix))
        except np.linalg.LinAlgError:
            matrix, extra = matrix + extra * np.eye(len(matrix)), 10 * extra


class Structure:
    """The nodes of a learner's `GrowingNetwork`, always as they are now.

    A node that you add or delete stays so, whatever automatic growth would make of it. Each output
    has its own nodes.
    """

    def __init__(self, names: Sequence[str], engine: Callable[[], Engine]) -> None:
        self._names, self._engine = names, engine

    def nodes(self, output: int = 0) -> list[Node]:
        """Return the active nodes, in the order of the weights."""
        fit = self._fit(output)
        return self._listed(fit.indices, self._engine().blocks[output], fit)

    def candidates(self, output: int = 0) -> list[Node]:
        """Return the nodes that could be added, the most valuable first."""
        fit = self._fit(output)
        others = np.setdiff1d(np.flatnonzero(~np.isnan(fit.gains)), fit.indices)
        return self._listed(others[np.argsort(-fit.gains[others], kind="stable")], fit.weights, fit)

    def add(self, name: str, output: int = 0) -> None:
        """Make a node active, as if it had been from the first sample."""
        fit, index = self._fit(output), self._index(name)
        if math.isnan(fit.gains[index]):
            raise ValueError(f"On the samples so far, {name} is a combination of the active nodes.")
        self._set(index, output, active=True)

    def delete(self, name: str, output: int = 0) -> None:
        """Make a node inactive, as if it had been from the first sample."""
        if (index := self._index(name)) == 0:
            raise ValueError("The constant node cannot be deleted.")
        self._set(index, self._checked(output), active=False)

    def plot(self, output: int = 0) -> "Figure":
        """Return a chart of the worth of the active nodes and the best candidates."""
        from neurodyn.plots import node_worth

        return node_worth(self.nodes(output), self.candidates(output)[:5])

    def review(self, automatic: bool) -> int:
        """Make the changes that are due, and return the number of samples until the next review."""
        pool = self._engine().model
        most = 0
        for output in range(len(pool.active)):
            sums = pool.sums(output)
            most = max(most, int(sums[0, 0]))
            if sums[0, 0] == 0:
                fit = _fit(pool, output, sums)
                call_if_present(self._engine().rule, "assume", output, fit.indices, fit.root)
            elif automatic:
                self._select(output, sums)
        return min(max(most // 8, _SHORTEST_WAIT), _LONGEST_WAIT) if automatic else 0

    def _select(self, output: int, sums: Array) -> None:
        """Step by an information criterion that allows for choosing the best of a whole pool."""
        pool, changed = self._engine().model, False
        active, free = pool.active[output], ~pool.pinned[output]
        fit = _fit(pool, output, sums)
        for _ in range(2 * len(active)):
            if fit.n_samples < _SAMPLES_PER_NODE * len(fit.indices):
                break
            threshold = (math.log(fit.n_samples) + 2 * math.log(len(active))) * fit.noise
            losses = np.where(free & (active > 0), fit.gains, np.inf)
            gains = np.where(free & (active == 0) & (fit.gains > 0), fit.gains, 0.0)
            if gains.max() > threshold:
                active[gains.argmax()] = 1
            elif losses.min() < threshold / 2:
                active[losses.argmin()] = 0
            else:
                break
            fit, changed = _fit(pool, output, sums), True
        if changed:
            self._adopt(fit, output)

    def _set(self, index: int, output: int, *, active: bool) -> None:
        pool = self._engine().model
        pool.pinned[output, index] = True
        if pool.active[output, index] != active:
            pool.active[output, index] = active
            self._adopt(_fit(pool, output), output)

    def _adopt(self, fit: _Fit, output: int) -> None:
        engine = self._engine()
        engine.blocks[output] = 0.0
        engine.blocks[output, fit.indices] = fit.weights[fit.indices]
        call_if_present(engine.rule, "assume", output, fit.indices, fit.root)

    def _checked(self, output: int) -> int:
        return as_count(output, "output", at_least=0, at_most=len(self._engine().blocks) - 1)

    def _fit(self, output: int) -> _Fit:
        return _fit(self._engine().model, self._checked(output))

    def _index(self, name: str) -> int:
        if name not in self._names:
            raise ValueError(
                f"The pool has no node {name!r}; its names run from {self._names[1]!r} to "
                f"{self._names[-1]!r}, and are listed in learner.model.pool."
            )
        return self._names.index(name)

    def _listed(self, indices: Array, weights: Array, fit: _Fit) -> list[Node]:
        worth = fit.gains / (fit.n_samples or 1)
        return [Node(self._names[i], float(weights[i]), float(worth[i])) for i in indices]

    def __repr__(self) -> str:
        width, n_outputs = max(map(len, self._names)), len(self._engine().blocks)
        lines = []
        for output in range(n_outputs):
            lines += [f"output {output}"] * (n_outputs > 1)
            lines.append(f"{'node':<{width}} {'weight':>10} {'worth':>10}")
            for name, weight, worth in self.nodes(output):
                lines.append(f"{name:<{width}} {weight:>10.4g} {worth:>10.3g}")
        return "\n".join(lines)
