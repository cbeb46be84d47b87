"""One step of an `ODE` as terms of a graph, on standardised signals, and its tables.

The step is a fixed run of arithmetic, with no iteration and no control of its length. So its
derivatives are exact, and every exported form gives the same numbers.
"""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn.identification._physics.ode import ODE, Scope
from neurodyn.identification._physics.table import Table, lower
from neurodyn.identification._runtime.symbolic import Graph, Term

Variables = Literal["none", "signals", "weights"]
_Rates = Callable[[Array], tuple[Array, Array]]

_building = threading.Lock()  # tables share a graph, to which each adds its derivatives


class Scales(NamedTuple):
    """The centre and the scale, in two rows, of the inputs, outputs, states and nets' arguments.

    `terms` holds the scale of each net's value.
    """

    inputs: Array
    outputs: Array
    states: Array
    arguments: Array
    terms: Array

    @classmethod
    def shapes(cls, ode: ODE) -> list[tuple[int, ...]]:
        """Return the shape of each part. A plant with no inputs has one that is never read."""
        arguments = sum(len(each.arguments) for each in ode.unknowns)
        counts = len(ode.input_names) or 1, len(ode.outputs), len(ode.rates), arguments
        return [*((2, count) for count in counts), (len(ode.unknowns),)]


def net_slices(ode: ODE, units: int) -> list[tuple[slice, slice]]:
    """Return where each net's arguments are among all of them, and its weights in the vector.

    That begins with the parameters. A net then has a bias and a weight for each argument, the same
    for each of its tanh units, and a weight for each unit.
    """
    found, argument, weight = [], 0, len(ode.parameters)
    for each in ode.unknowns:
        n = len(each.arguments)
        size = (n + 1) * (units + 1) + units
        found.append((slice(argument, argument + n), slice(weight, weight + size)))
        argument, weight = argument + n, weight + size
    return found


def count_weights(ode: ODE, units: int) -> int:
    """Return the number of parameters and of the nets' weights."""
    return net_slices(ode, units)[-1][1].stop if ode.unknowns else len(ode.parameters)


def net_value(weights: Array, arguments: Array | Sequence[Any], tanh: Callable[[Any], Any]) -> Any:
    """Return an affine function plus tanh units, of standardised arguments: numbers or terms."""
    units = (len(weights) - len(arguments) - 1) // (len(arguments) + 2)
    layer, last = np.split(weights, [len(weights) - units])
    total, *sums = (
        sum((a * w for a, w in zip(arguments, row[1:], strict=True)), row[0])
        for row in layer.reshape(units + 1, -1)
    )
    return sum((tanh(each) * weight for each, weight in zip(sums, last, strict=True)), total)


class Equations:
    """An `ODE` with its weights and scales, which are numbers or terms of `graph`."""

    def __init__(self, graph: Graph, ode: ODE, units: int, weights: Array, scales: Scales) -> None:
        self._graph, self._ode, self._weights, self._scales = graph, ode, weights, scales
        self._slices = net_slices(ode, units)
        self._nets: dict[int, tuple[list[Term], Term]] = {}  # as last evaluated

    def step(
        self, method: str, z: Array, u: Array, h: Any, is_first: Any
    ) -> tuple[list[Term], list[Term]]:
        """Return the state after the time `h`, or its known start if `is_first`; and outputs."""
        ode, call, (centre, scale) = self._ode, self._graph.call, self._scales.states
        x = centre + scale * z

        def rates(states: Array) -> tuple[Array, Array]:
            scope = self._scope(states, u)
            held = np.array([scope.terms[name] for name in ode.rates])
            return np.array([each(scope) for each in ode.rates.values()]), held

        moved = z + METHODS[method](rates, x, h) * (1 / scale)
        start, following = self._scope(x, u, at_start=True), []
        for name, term, mean, size in zip(ode.rates, moved, centre, scale, strict=True):
            if name in ode.starts and is_first is not None:
                term = call("where", is_first, (ode.starts[name](start) - mean) / size, term)
            following.append(self._limited(name, term, mean, size))
        scope = self._scope(x, u)
        pairs = zip(ode.outputs.values(), *self._scales.outputs, strict=True)
        return following, [each(scope) * (1 / size) - mean / size for each, mean, size in pairs]

    def signals(self, z: Array, u: Array) -> list[Term]:
        """Return all that `signal_names` lists, in the user's units."""
        ode, (centre, scale) = self._ode, self._scales.states
        scope = self._scope(centre + scale * z, u)
        results = [each(scope) for each in (*ode.rates.values(), *ode.outputs.values())]
        helpers = self._scope(centre + scale * z, u, at_start=True).terms | scope.terms
        nets = [self._nets[index] for index in range(len(ode.unknowns))]
        found = [helpers[name] for name in (*ode.rates, *ode.helpers)] + results
        return found + [e for arguments, _ in nets for e in arguments] + [e for _, e in nets]

    def _scope(self, x: Array, u: Array, *, at_start: bool = False) -> Scope:
        ode, (centre, scale) = self._ode, self._scales.inputs
        terms = {e: self._limited(e, term) for e, term in zip(ode.rates, x, strict=True)}
        # In this order, an input of zero comes back as zero, and so has a square root.
        terms.update(zip(ode.input_names, (u + centre / scale) * scale, strict=False))
        terms.update(zip(ode.parameters, map(self._graph.term, self._weights), strict=False))
        return ode.complete(Scope(self._graph, terms, self._net), at_start=at_start)

    def _limited(self, name: str, term: Term, centre: Any = 0.0, scale: Any = 1.0) -> Term:
        for side, limit in zip(("max", "min"), self._ode.limits.get(name, ()), strict=False):
            if np.isfinite(limit):
                term = self._graph.call(side, term, (limit - centre) / scale)
        return term

    def _net(self, index: int, arguments: list[Term]) -> Term:
        own, weights = self._slices[index]
        centre, scale = self._scales.arguments[:, own]
        standard = np.array(arguments) * (1 / scale) - centre / scale
        tanh = functools.partial(self._graph.call, "tanh")
        value = net_value(self._weights[weights], standard, tanh) * self._scales.terms[index]
        self._nets[index] = arguments, value
        return value


def _runge_kutta(rates: _Rates, x: Array, h: Any) -> Array:
    """Return the change of x by the classical method of order 4."""
    first = rates(x)[0]
    second = rates(x + first * (0.5 * h))[0]
    third = rates(x + second * (0.5 * h))[0]
    return (first + rates(x + third * h)[0] + (second + third) * 2.0) * (h * (1 / 6))


def _rosenbrock(rates: _Rates, x: Array, h: Any) -> Array:
    """Return the change of x by RODAS3 (Sandu et al., 1997): L-stable, and of order 3."""
    (slope, held), half = rates(x), 0.5 * h
    jacobian = np.array(held[0].graph.jacobian(list(slope), list(held)))
    solve = _solver(np.eye(len(x)) - jacobian * half)
    first = solve(slope * half)
    second = solve(slope * half + first * 2.0)
    shared = (first - second) * 0.5
    third = solve(rates(x + first * 2.0)[0] * half + shared)
    reached = first * 2.0 + third
    return reached + solve(rates(x + reached)[0] * half + shared - third * (4 / 3))


def _solver(matrix: Array) -> Callable[[Array], Array]:
    """Factorise a matrix of terms, without pivoting: it tends to the identity as steps shorten."""
    n = len(matrix)
    for k in range(n):
        matrix[k, k] = 1 / matrix[k, k]
        for row in (e for e in range(k + 1, n) if matrix[e, k].constant != 0):
            matrix[row, k] *= matrix[k, k]
            matrix[row, k + 1 :] -= matrix[k, k + 1 :] * matrix[row, k]

    def solve(right: Array) -> Array:
        for k in range(n):
            right[k + 1 :] -= matrix[k + 1 :, k] * right[k]
        for k in reversed(range(n)):
            right[k] *= matrix[k, k]
            right[:k] -= matrix[:k, k] * right[k]
        return right

    return solve


METHODS = {"Runge-Kutta": _runge_kutta, "Rosenbrock": _rosenbrock}


def signal_names(ode: ODE) -> list[str]:
    """Return the names of the states, helpers, rates, outputs, nets' arguments and nets."""
    formulas = [each.where for each in (*ode.rates.values(), *ode.outputs.values())]
    arguments = [text for each in ode.unknowns for text in each.arguments]
    return [*ode.rates, *ode.helpers, *formulas, *arguments, *(e.title for e in ode.unknowns)]


@functools.lru_cache(maxsize=64)
def table_of(ode: ODE, units: int, method: str | None, variables: Variables) -> Table:
    """Return the table of a step; or with no method, that of the signals of a state that stays.

    Its leaves are the state, the inputs, the time to the next sample, whether this is the row
    before an experiment, the weights, the scales, and the share of a sample that is one step.
    """
    with _building:
        z, u, clock, weights, fixed, following, outputs = _terms_of(ode, units, method)
        wanted = {"none": [], "signals": [*z, *u], "weights": [*z, *weights]}[variables]
        return lower([*z, *u, *clock], fixed, following, outputs, wanted)


@functools.lru_cache(maxsize=4)
def _terms_of(ode: ODE, units: int, method: str | None) -> tuple[list[Term], ...]:
    graph, shapes = Graph(), Scales.shapes(ode)

    def leaves(name: str, *shape: int) -> Array:
        return np.array(graph.variables(name, int(np.prod(shape))), object).reshape(shape)

    z, u, clock = leaves("z", len(ode.rates)), leaves("u", shapes[0][1]), leaves("clock", 2)
    weights, share = leaves("weights", count_weights(ode, units)), leaves("share", 1)
    scales = Scales(*(leaves(name, *e) for name, e in zip(Scales._fields, shapes, strict=True)))
    equations = Equations(graph, ode, units, weights, scales)
    results: Sequence[list[Term]] = (
        equations.step(method, z, u, clock[0] * share[0], clock[1])
        if method
        else (list(z), equations.signals(z, u))
    )
    fixed = np.concatenate([weights, *(each.ravel() for each in scales), share])
    return *map(list, (z, u, clock, weights, fixed)), *results
