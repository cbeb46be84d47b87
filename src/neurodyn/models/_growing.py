"""The growing network on orthogonal functions: its pool, and adding and deleting nodes exactly."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from neurodyn._checks import Array, as_choice, as_count, as_flag, as_real, check_field
from neurodyn._memory import check_fits
from neurodyn._native.fortran import fortran
from neurodyn._native.jit import kernel, subroutine
from neurodyn._native.lanes import LANES, lanes_at, short_loop
from neurodyn._native.vectors import aligned_zeros, copy, copy_scaled, dot, padded, padded_zeros
from neurodyn._state import Memory
from neurodyn.models._linear import OnUnitBox, zero_weights
from neurodyn.online import Engine, Scaling, call_if_present

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LARGEST_POOL = 2048
_BATCH = 32  # samples that enter the moments together, which saves passes over memory
_add_outer_products = fortran("syrk")
_UPPER, _PLAIN = ord("U"), ord("N")  # Fortran's upper triangle is our lower one
_DEPENDENT = 1e-10  # a node is refused if the active ones leave less than this share of it
_SAMPLES_PER_NODE = 4
_SHORTEST_WAIT, _LONGEST_WAIT = 25, 2000
_invert_triangle = fortran("trtri")

_POLYNOMIAL, _HAAR, _WALSH = range(3)
# The symbol of each family's members, and the largest input that they are given.
_FAMILIES = {
    "legendre": ("P", 1.0),
    "chebyshev": ("T", 1.0),
    "hermite": ("He", 4.0),
    "haar": ("Haar", 1.0),
    "walsh": ("Wal", 1.0),
}


@dataclasses.dataclass(frozen=True)
class GrowingNetwork(OnUnitBox):
    """A weighted sum of nodes, chosen online from a pool of orthonormal functions of the inputs.

    Sums of products are kept for the whole pool, so a node is added or deleted exactly, with no
    retraining: with `RLS` the weights are always those of ridge regression on the active nodes.
    There is a weight for every node of the pool, zero if it is not active. A sample costs
    O(pool²). Beyond the range of its scaling, an input is held at the edge.

    `Learner.structure` shows the nodes and changes them. The network starts with the constant and
    the first-order nodes.

    Parameters
    ----------
    basis : {"legendre", "chebyshev", "hermite", "haar", "walsh"}
    order : int
        The pool holds the members 1 to `order` of the basis for each input.
    product_order : int
        It also holds products for two inputs, of members whose orders add up to at most this.
        The pool can have 2048 nodes at most.
    automatic : bool
        Add and delete nodes by their worth, as samples arrive.
    ridge : float
        The penalty on the squared weights.

    Examples
    --------
    >>> import neurodyn as nd
    >>> rng = np.random.default_rng(0)
    >>> x = rng.uniform(-1, 1, (2000, 3))
    >>> learner = nd.Learner(GrowingNetwork(3, product_order=2), scaling=None)
    >>> _ = learner.run(x, x[:, 0] * x[:, 1] + x[:, 2] ** 2 + 0.1 * rng.standard_normal(2000))
    >>> [node.name for node in learner.structure.nodes()]
    ['1', 'P2(x2)', 'P1(x0)*P1(x1)']
    """

    n_inputs: int
    _: dataclasses.KW_ONLY
    basis: str = "legendre"
    order: int = 8
    product_order: int = 0
    automatic: bool = True
    ridge: float = 1e-3
    n_outputs: int = 1

    def __post_init__(self) -> None:
        check_field(self, "n_inputs", as_count)
        check_field(self, "basis", as_choice, _FAMILIES)
        check_field(self, "order", as_count)
        check_field(self, "product_order", as_count, at_least=0, at_most=self.order + 1)
        check_field(self, "automatic", as_flag)
        check_field(self, "ridge", as_real, above=0)
        check_field(self, "n_outputs", as_count)
        products = math.comb(self.n_inputs, 2) * math.comb(self.product_order, 2)
        if (size := 1 + self.n_inputs * self.order + products) > _LARGEST_POOL:
            raise ValueError(
                f"The pool would have {size:,} nodes, and the limit is {_LARGEST_POOL:,}. "
                "Lower order or product_order."
            )
        check_fits(16.0 * self.n_outputs * size**2, "The pools", "Use fewer nodes or outputs.")

    @property
    def pool(self) -> tuple[str, ...]:
        """The names of all nodes, in the order of the weights."""
        return _pool(self.n_inputs, self.order, self.product_order, _FAMILIES[self.basis][0])[0]

    def initial_weights(self) -> Array:
        """Return zeros."""
        return zero_weights(self.n_outputs * len(self.pool))

    def input_limit(self) -> float:
        """Return the size at which the basis holds its input."""
        return _FAMILIES[self.basis][1]

    def choose_scaling(self, xs: Array, ys: Array) -> Scaling:
        """Standardise for Hermite's polynomials, and span the inputs for the other bases."""
        return (Scaling.standardizing if self.basis == "hermite" else Scaling.spanning)(xs, ys)

    def start(self, dtype: Any) -> Any:
        """Return a kernel that has seen no sample."""
        factors = _pool(self.n_inputs, self.order, self.product_order, _FAMILIES[self.basis][0])[1]
        size = len(factors)
        first_order = (factors[:, 0] < 2 * padded(self.n_inputs)) & (factors[:, 1] == 0)
        values = padded_zeros((self.order + 1, self.n_inputs))
        values[0] = 1.0
        return _Pool(
            basis=_make_basis(self.basis, self.order),
            factors=factors,
            values=values,
            flat_values=values.reshape(-1),
            features=aligned_zeros(size),
            active=np.tile(first_order.astype(float), (self.n_outputs, 1)),
            pinned=np.tile(np.arange(size) == 0, (self.n_outputs, 1)),
            moments=np.zeros((self.n_outputs, size + 1, size + 1)),
            batch=aligned_zeros((self.n_outputs, _BATCH, size + 1)),
            n_batched=np.zeros(self.n_outputs, np.int64),
            ridge=np.full(self.n_outputs, self.ridge),
            forgetting=np.ones(1),
        )

    def structure(self, with_engine: Callable[..., Any]) -> "Structure":
        """Return the view of the nodes of a learner."""
        return Structure(self, with_engine)

    def review(self, engine: Engine) -> int:
        """Bring the nodes up to date, and return the number of samples until the next review."""
        pool, most = engine.model, 0
        pool.forgetting[0] = getattr(engine.rule, "forgetting", 1.0)
        for output in range(self.n_outputs):
            sums = pool.sums(output)
            most = max(most, int(sums[0, 0]))
            if sums[0, 0] == 0:
                fit = _fit(pool, output, sums)
                call_if_present(engine.rule, "assume", output, fit.indices, fit.root)
            elif self.automatic:
                _select_nodes(engine, output, sums)
        return min(max(most // 8, _SHORTEST_WAIT), _LONGEST_WAIT) if self.automatic else 0


@functools.lru_cache(maxsize=16)
def _pool(n: int, order: int, product_order: int, symbol: str) -> tuple[tuple[str, ...], Array]:
    """Return the names, and for each node the places of its two factors in the table of values."""
    nodes: list[list[tuple[int, int]]] = [[]]
    nodes += [[(j, i)] for i in range(n) for j in range(1, order + 1)]
    orders = [(j, total - j) for total in range(2, product_order + 1) for j in range(1, total)]
    if orders:
        pairs = itertools.combinations(range(n), 2)
        nodes += [[(j, first), (k, second)] for first, second in pairs for j, k in orders]
    names = ("*".join(f"{symbol}{j}(x{i})" for j, i in node) or "1" for node in nodes)
    places = [[*(j * padded(n) + i for j, i in node), 0, 0][:2] for node in nodes]
    return tuple(names), np.array(places, np.uint32)


class _Basis(NamedTuple):
    """A family of orthonormal functions of one variable."""

    kind: int
    limit: float
    # Orthonormal polynomials obey b[j + 1] p[j + 1] = x p[j] - b[j] p[j - 1].
    rises: Array  # 1 / b[j + 1]
    falls: Array  # b[j] / b[j + 1]


def _make_basis(family: str, order: int) -> _Basis:
    """Return the members 0 to `order` of a family."""
    j = np.arange(1.0, order + 1)
    couplings = {
        "legendre": j / np.sqrt(4 * j**2 - 1),
        "chebyshev": np.where(j == 1, math.sqrt(0.5), 0.5),
    }.get(family, np.sqrt(j))
    kind = {"haar": _HAAR, "walsh": _WALSH}.get(family, _POLYNOMIAL)
    return _Basis(kind, _FAMILIES[family][1], 1 / couplings, np.r_[0.0, couplings[:-1]] / couplings)


@subroutine
def _fill_basis(basis: _Basis, x: Array, values: Array) -> None:
    """Put member j at input i, held within the family's limit, in ``values[j, i]``.

    The rows must be whole vectors, and the first must hold ones.
    """
    for i in range(len(x)):
        values[1, i] = min(max(x[i], -basis.limit), basis.limit)
    if basis.kind == _POLYNOMIAL:
        _fill_polynomials(basis, values)
    else:
        _fill_square_waves(basis.kind, values[:, : len(x)])


@kernel
def _fill_polynomials(basis: _Basis, values: Array) -> None:
    """Start from the inputs in row 1."""
    for at in range(0, values.shape[1], LANES):
        x = values[lanes_at(1, at)]
        before = latest = values[lanes_at(0, at)]
        for j in range(len(basis.rises)):
            short_loop()
            before, latest = latest, basis.rises[j] * x * latest - basis.falls[j] * before
            values[lanes_at(j + 1, at)] = latest


@kernel
def _fill_square_waves(kind: int, values: Array) -> None:
    """Start from the inputs in row 1."""
    for i in range(values.shape[1]):
        t, cells = (values[1, i] + 1) / 2, 1
        for j in range(1, len(values)):
            if j == 2 * cells:
                cells = j
            half_cell = min(int(2 * cells * t), 2 * cells - 1)
            sign = 1.0 - 2 * (half_cell & 1)
            if kind == _HAAR:
                values[j, i] = sign * math.sqrt(cells) if half_cell >> 1 == j - cells else 0.0
            else:  # the Gray code reflects: j has the bits of its mirror image, and one more
                values[j, i] = sign * values[2 * cells - 1 - j, i]


class _Pool(NamedTuple):
    """Every node of the pool, and the discounted sums from which any set of them can be fitted."""

    basis: _Basis
    factors: Array
    values: Array
    flat_values: Array
    features: Array
    active: Array  # ones and zeros, for each output
    pinned: Array  # nodes that reviews leave as they are
    moments: Array  # in its lower triangle, the sum of outer products of [features, target]
    batch: Array
    n_batched: Array
    ridge: Array
    forgetting: Array

    def evaluate(self, weights: Array, x: Array, outputs: Array, jacobian: Array) -> None:
        size, values = len(self.factors), self.flat_values
        _fill_basis(self.basis, x, self.values)
        for j in range(size):
            short_loop()  # the compiler's gathers are slower
            self.features[j] = values[self.factors[j, 0]] * values[self.factors[j, 1]]
        for output in range(len(outputs)):
            for j in range(size):
                jacobian[output, j] = self.active[output, j] * self.features[j]
            outputs[output] = dot(jacobian[output], weights[output * size :], size)

    def observe(self, targets: Array) -> None:
        size = len(self.factors)
        for output in range(len(targets)):
            if math.isnan(targets[output]):
                continue
            batch, slot = self.batch[output], self.n_batched[output] % _BATCH
            copy(batch[slot], self.features, size)
            batch[slot, size] = targets[output]
            self.n_batched[output] = (slot + 1) % _BATCH
            self.ridge[output] = max(self.forgetting[0] * self.ridge[output], 1e-100)
            if slot == _BATCH - 1:
                _add_batch(self.moments[output], batch, self.forgetting[0])

    def sums(self, output: int) -> Array:
        """Return the moments of all samples so far, those still in the batch included."""
        count, kept = self.n_batched[output], self.forgetting[0]
        batch = self.batch[output, :count] * np.sqrt(kept) ** np.arange(count)[::-1, None]
        return kept**count * self.moments[output] + batch.T @ batch

    def inherit(self, earlier: "_Pool") -> None:
        self.active[:], self.pinned[:] = earlier.active, earlier.pinned

    def memory(self) -> Memory:
        names = "moments", "batch", "n_batched", "ridge", "active", "pinned"
        return {name: getattr(self, name) for name in names}


@subroutine
def _add_batch(moments: Array, batch: Array, forgetting: float) -> None:
    size, discount = len(moments), 1.0
    for slot in range(_BATCH - 1, -1, -1):
        copy_scaled(batch[slot], math.sqrt(discount), batch[slot], size)
        discount *= forgetting
    _add_outer_products(_UPPER, _PLAIN, size, _BATCH, 1.0, batch, size, discount, moments, size)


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


class _RidgeFit(NamedTuple):
    """Ridge regression on the active nodes, and what each other node would bring to it."""

    indices: Array
    root: Array  # upper triangular; times its transpose, the inverse of the active nodes' moments
    weights: Array  # for the whole pool, as in `Node`
    gains: Array  # in the sum of squares; NaN for a candidate that depends on the active nodes
    noise: float
    n_samples: float  # discounted


def _fit(pool: _Pool, output: int, lower: Array) -> _RidgeFit:
    """Fit the active nodes, from the `lower` triangle of the moments."""
    size, indices = len(pool.factors), np.flatnonzero(pool.active[output])
    # Forgetting wears the ridge away; what is left must still outweigh rounding.
    ridge = np.maximum(pool.ridge[output], 1e-14 * lower.diagonal()[:size])
    rows = np.where(np.arange(size + 1) <= indices[:, None], lower[indices], lower[:, indices].T)
    factor = _cholesky(rows[:, indices] + np.diag(ridge[indices]))
    _invert_triangle(_UPPER, _PLAIN, len(factor), factor, len(factor), np.zeros(1, np.int32))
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
    return _RidgeFit(indices, factor.T, weights, unexplained * weights**2, noise, count)


def _cholesky(matrix: Array) -> Array:
    """Return the lower factor, with no more of a further ridge than rounding makes necessary."""
    extra = 1e-14 * matrix.diagonal().max()
    while True:
        try:
            return np.ascontiguousarray(np.linalg.cholesky(matrix))
        except np.linalg.LinAlgError:
            matrix, extra = matrix + extra * np.eye(len(matrix)), 10 * extra


def _select_nodes(engine: Engine, output: int, sums: Array) -> None:
    """Step by an information criterion that allows for choosing the best of a whole pool."""
    pool, changed = engine.model, False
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
        _adopt(engine, output, fit)


def _adopt(engine: Engine, output: int, fit: _RidgeFit) -> None:
    """Have the learner go on from this fit."""
    engine.blocks[output] = 0.0
    engine.blocks[output, fit.indices] = fit.weights[fit.indices]
    call_if_present(engine.rule, "assume", output, fit.indices, fit.root)


class Structure:
    """The nodes of a learner's `GrowingNetwork`, always as they are now.

    A node that you add or delete stays so, whatever automatic growth would make of it. Each output
    has its own nodes.
    """

    def __init__(self, model: GrowingNetwork, with_engine: Callable[..., Any]) -> None:
        self._names, self._n_outputs, self._with_engine = model.pool, model.n_outputs, with_engine

    def nodes(self, output: int = 0) -> list[Node]:
        """Return the active nodes, in the order of the weights."""
        fit, weights = self._with_engine(self._inspect, output)
        return self._listed(fit.indices, weights, fit)

    def candidates(self, output: int = 0) -> list[Node]:
        """Return the nodes that could be added, the most valuable first."""
        fit, _ = self._with_engine(self._inspect, output)
        others = np.setdiff1d(np.flatnonzero(~np.isnan(fit.gains)), fit.indices)
        return self._listed(others[np.argsort(-fit.gains[others], kind="stable")], fit.weights, fit)

    def add(self, name: str, output: int = 0) -> None:
        """Make a node active, as if it had been from the first sample."""
        self._with_engine(self._pin, name, output, True)

    def delete(self, name: str, output: int = 0) -> None:
        """Make a node inactive, as if it had been from the first sample."""
        if name == self._names[0]:
            raise ValueError("The constant node cannot be deleted.")
        self._with_engine(self._pin, name, output, False)

    def plot(self, output: int = 0) -> "Figure":
        """Return a chart of the worth of the active nodes and the best candidates."""
        from neurodyn.plots import node_worth

        return node_worth(self.nodes(output), self.candidates(output)[:5])

    def _inspect(self, engine: Engine, output: int) -> tuple[_RidgeFit, Array]:
        """Return the exact fit, and the weights that the learner has."""
        as_count(output, "output", at_least=0, at_most=self._n_outputs - 1)
        return _fit(engine.model, output, engine.model.sums(output)), engine.blocks[output].copy()

    def _pin(self, engine: Engine, name: str, output: int, active: bool) -> None:
        if name not in self._names:
            raise ValueError(
                f"The pool has no node {name!r}; its names run from {self._names[1]!r} to "
                f"{self._names[-1]!r}, and are listed in learner.model.pool."
            )
        as_count(output, "output", at_least=0, at_most=self._n_outputs - 1)
        pool, index, sums = engine.model, self._names.index(name), engine.model.sums(output)
        if active and math.isnan(_fit(pool, output, sums).gains[index]):
            raise ValueError(f"On the samples so far, {name} is a combination of the active nodes.")
        pool.pinned[output, index] = True
        if pool.active[output, index] != active:
            pool.active[output, index] = active
            _adopt(engine, output, _fit(pool, output, sums))

    def _listed(self, indices: Array, weights: Array, fit: _RidgeFit) -> list[Node]:
        worth = fit.gains / (fit.n_samples or 1)
        return [Node(self._names[i], float(weights[i]), float(worth[i])) for i in indices]

    def __repr__(self) -> str:
        width, n_outputs = max(map(len, self._names)), self._n_outputs
        lines = []
        for output in range(n_outputs):
            lines += [f"output {output}"] * (n_outputs > 1)
            lines.append(f"{'node':<{width}} {'weight':>10} {'worth':>10}")
            for name, weight, worth in self.nodes(output):
                lines.append(f"{name:<{width}} {weight:>10.4g} {worth:>10.3g}")
        return "\n".join(lines)
