"""Formulas as a graph of scalar operations, from which C and CasADi are written.

Arithmetic on a `Term` computes nothing, but adds a node to its `Graph`. Derivatives are more nodes.
"""

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array

ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "lt": operator.lt,
    "le": operator.le,
}
_SAME_NAME = "sin cos tan sinh cosh tanh exp log log10 sqrt abs sign floor ceil asin acos atan"
FUNCTIONS = (*_SAME_NAME.split(), "atan2", "pow")
_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    **ARITHMETIC,
    **{name: getattr(np, name) for name in FUNCTIONS},
    "min": np.minimum,
    "max": np.maximum,
    "where": np.where,
    "finite": lambda value: value if np.isfinite(value) else 0.0,
}
# The derivative of each function f of one argument x. Those that are not here have none.
_SLOPES: dict[str, Callable[..., Any]] = {
    "sin": lambda call, x, f: call("cos", x),
    "cos": lambda call, x, f: -call("sin", x),
    "tan": lambda call, x, f: 1 + f * f,
    "sinh": lambda call, x, f: call("cosh", x),
    "cosh": lambda call, x, f: call("sinh", x),
    "tanh": lambda call, x, f: 1 - f * f,
    "exp": lambda call, x, f: f,
    "log": lambda call, x, f: call("finite", 1 / x),
    "log10": lambda call, x, f: call("finite", 1 / math.log(10) / x),
    "sqrt": lambda call, x, f: call("finite", 0.5 / f),
    "abs": lambda call, x, f: call("sign", x),
    "asin": lambda call, x, f: call("finite", 1 / call("sqrt", 1 - x * x)),
    "acos": lambda call, x, f: call("finite", -1 / call("sqrt", 1 - x * x)),
    "atan": lambda call, x, f: 1 / (1 + x * x),
    "neg": lambda call, x, f: -1.0,
    "finite": lambda call, x, f: call("lt", 0.0, call("abs", f)),
}


class Node(NamedTuple):
    """An operation on earlier nodes.

    Its `value` is a constant's number, a variable's name, the number of a product's matrix, or the
    row that an entry takes from a product.
    """

    operation: str
    arguments: tuple[int, ...] = ()
    value: Any = None


def _operator(name: str, *, is_reflected: bool = False) -> Callable[..., "Term"]:
    def apply(own: "Term", other: Any) -> Any:
        if isinstance(other, np.ndarray):
            return NotImplemented
        return own.graph.call(name, *((other, own) if is_reflected else (own, other)))

    return apply


class Term:
    """One number in a `Graph`."""

    def __init__(self, graph: "Graph", index: int) -> None:
        self.graph, self.index = graph, index

    __add__, __radd__ = _operator("add"), _operator("add", is_reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", is_reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", is_reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", is_reflected=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", is_reflected=True)

    def __neg__(self) -> "Term":
        return self.graph.call("neg", self)

    @property
    def constant(self) -> float | None:
        """Its value, if that is known already."""
        node = self.graph.nodes[self.index]
        return node.value if node.operation == "constant" else None


class Graph:
    """Nodes in their order of evaluation. Constants are folded, and equal nodes are one.

    Examples
    --------
    >>> graph = Graph()
    >>> (x,) = graph.variables("x", 1)
    >>> graph.jacobian([3 * x - graph.call("sqrt", 4.0)], [x])[0][0].constant
    3.0
    """

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.matrices: list[Array] = []
        self._places: dict[Node, int] = {}

    def variables(self, name: str, count: int) -> list[Term]:
        """Return the entries of a vector that is given from outside."""
        return [self._add(Node("variable", (), (name, k))) for k in range(count)]

    def term(self, value: Term | float) -> Term:
        """Return a number as a term."""
        return value if isinstance(value, Term) else self._add(Node("constant", (), float(value)))

    def call(self, name: str, *arguments: Term | float) -> Term:
        """Return a function of terms: NumPy's of that name, or min, max, lt, le or finite.

        Comparisons give 0 or 1, and finite gives 0 in place of infinity and NaN.
        """
        terms = [self.term(each) for each in arguments]
        if name == "mod":
            return terms[0] - terms[1] * self.call("floor", terms[0] / terms[1])
        function, known = _ON_NUMBERS[name], [each.constant for each in terms]
        if None not in known:
            with np.errstate(all="ignore"):
                return self.term(function(*np.array(known)))
        match name, *known:
            case ("add", 0, _) | ("mul", 1, _) | ("mul", _, 0):
                return terms[1]
            case ("add" | "sub", _, 0) | ("mul" | "div" | "pow", _, 1) | ("mul" | "div", 0, _):
                return terms[0]
            case ("pow", _, 2):
                return terms[0] * terms[0]
            case ("where", *_) if terms[1].index == terms[2].index:
                return terms[1]
        return self._add(Node(name, tuple(each.index for each in terms)))

    def product(self, matrix: Array, terms: Sequence[Term | float]) -> list[Term]:
        """Return a constant matrix times a vector of terms."""
        if not matrix.size:
            return [self.term(0.0)] * len(matrix)
        self.matrices.append(np.array(matrix, float))
        return self._product(len(self.matrices) - 1, terms)

    def _product(self, number: int, terms: Sequence[Term | float]) -> list[Term]:
        whole = self._add(Node("product", tuple(self.term(e).index for e in terms), number))
        rows = range(len(self.matrices[number]))
        return [self._add(Node("entry", (whole.index,), row)) for row in rows]

    def jacobian(self, terms: Sequence[Term], wrt: Sequence[Term]) -> list[list[Term]]:
        """Return a row of derivatives for each of `terms`, with the others of `wrt` held."""
        columns = (self.derivatives(terms, wrt, unit) for unit in np.eye(len(wrt)))
        return [list(row) for row in zip(*columns, strict=True)]

    def derivatives(
        self, terms: Sequence[Term], wrt: Sequence[Term], direction: Iterable[Term | float]
    ) -> list[Term]:
        """Return how fast `terms` change as `wrt` move in this direction."""
        zero = self.term(0.0)
        rates: dict[int, Any] = {
            each.index: self.term(rate) for each, rate in zip(wrt, direction, strict=True)
        }
        for index in self.needed_for(terms):
            node = self.nodes[index]
            if index in rates or not any(each in rates for each in node.arguments):
                continue
            given = [rates.get(each, zero) for each in node.arguments]
            if node.operation == "product":
                rates[index] = self._product(node.value, given)
            elif node.operation == "entry":
                rates[index] = given[0][node.value]
            else:
                arguments = [Term(self, each) for each in node.arguments]
                rates[index] = self._rate(node.operation, Term(self, index), arguments, given)
        return [rates.get(self.term(each).index, zero) for each in terms]

    def slope(self, index: int, position: int) -> Term:
        """Return the derivative of one node by one of its arguments. It is no product."""
        node = self.nodes[index]
        arguments = [Term(self, each) for each in node.arguments]
        if node.operation in ("add", "mul"):  # most nodes are, and this is much quicker
            return arguments[1 - position] if node.operation == "mul" else self.term(1.0)
        rates = [self.term(float(k == position)) for k in range(len(arguments))]
        return self._rate(node.operation, Term(self, index), arguments, rates)

    def _rate(self, name: str, f: Term, arguments: list[Term], rates: list[Term]) -> Term:
        call = self.call
        if name in _SLOPES:
            return rates[0] * _SLOPES[name](call, arguments[0], f)
        if name in ("add", "sub"):
            return call(name, *rates)
        if name == "where":
            return call(name, arguments[0], *rates[1:])
        if name not in ("mul", "div", "min", "max", "atan2", "pow"):
            return self.term(0.0)
        (a, b), (da, db) = arguments, rates
        if name == "mul":
            return da * b + a * db
        if name == "div":
            return (da - f * db) / b
        if name == "atan2":
            return call("finite", (b * da - a * db) / (a * a + b * b))
        if name == "pow":
            return da * call("finite", b * a ** (b - 1)) + db * call("finite", f * call("log", a))
        return call("where", call("le", a, b) if name == "min" else call("le", b, a), da, db)

    def needed_for(self, terms: Iterable[Term]) -> list[int]:
        """Return the nodes that these terms rest on, in order."""
        needed = {self.term(each).index for each in terms}
        for index in range(max(needed, default=0), -1, -1):
            if index in needed:
                needed.update(self.nodes[index].arguments)
        return sorted(needed)

    def replay(
        self, terms: Sequence[Term], operations: Mapping[str, Callable[..., Any]]
    ) -> list[Any]:
        """Return `terms` as computed by `operations`, which also get a node's value, first."""
        results: dict[int, Any] = {}
        for index in self.needed_for(terms):
            name, arguments, value = self.nodes[index]
            given = [results[each] for each in arguments]
            results[index] = operations[name](*given if value is None else [value, *given])
        return [results[self.term(each).index] for each in terms]

    def _add(self, node: Node) -> Term:
        if node not in self._places:
            self._places[node] = len(self.nodes)
            self.nodes.append(node)
        return Term(self, self._places[node])
