"""Matrix expressions, in Python's notation but never run as Python, and their definitions by name.

The text is only parsed. Each node of its tree is then matched against the tables of `_operations`,
and anything else is refused.
"""

import ast
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn._formulas import CONSTANTS, in_order, parse, quoted, suggestion
from neurodyn.io.problems._operations import FUNCTIONS, OPERATORS, TRANSPOSES, blocks

Scope = Mapping[str, Array]
_Term = Callable[[Scope], Array]


class Expression:
    """A formula, a number, or a matrix of them as a list of rows; a flat list is a column.

    Attributes
    ----------
    names : list of str
        The names that it uses, in order of first appearance.

    Examples
    --------
    >>> Expression([["2 * t", 0], [1, "t^2"]], "A")({"t": np.array([[3.0]])})
    array([[6., 0.],
           [1., 9.]])
    """

    def __init__(self, source: object, where: str, may_be_infinite: bool = False) -> None:
        self.where, self.may_be_infinite = where, may_be_infinite
        self.names: list[str] = []
        try:
            self._term = self._read(source)
        except (RecursionError, MemoryError):
            raise ValueError(f"{where} is nested too deeply; name some of its parts.") from None

    def __call__(self, scope: Scope) -> Array:
        """Return the value, given those of `names`. It may hold NaN or infinity."""
        try:
            with np.errstate(all="ignore"):
                return self._term(scope)
        except RecursionError:
            raise ValueError(
                f"{self.where} is nested too deeply; name some of its parts."
            ) from None
        except ValueError as error:
            raise ValueError(f"{self.where}: {str(error).rstrip('. ')}.") from None

    def _read(self, source: object) -> _Term:
        if isinstance(source, list):
            rows = [row if isinstance(row, list) else [row] for row in source]
            if len({len(row) for row in rows}) == 1 and rows[0] and all(map(_all_numbers, rows)):
                return self._constant(rows)
            return self._matrix([[self._read(entry) for entry in row] for row in rows])
        if _all_numbers([source]):
            return self._constant([[source]])
        if not isinstance(source, str):
            raise ValueError(f"{self.where} must hold numbers and formulas, not {source!r}.")
        return self._translate(parse(source, self.where))

    def _translate(self, node: ast.expr) -> _Term:
        match node:
            case ast.Constant(value) if type(value) in (int, float, complex):
                return self._constant([[value]])
            case ast.Name(name):
                self.names += [name] if name not in self.names else []
                return lambda scope: scope[name]
            case ast.UnaryOp(operator, operand) if type(operator) in OPERATORS:
                return self._apply(OPERATORS[type(operator)], node, operand)
            case ast.BinOp(left, operator, right) if type(operator) in OPERATORS:
                return self._apply(OPERATORS[type(operator)], node, left, right)
            case ast.Compare(left, [comparison], [right]) if type(comparison) in OPERATORS:
                return self._apply(OPERATORS[type(comparison)], node, left, right)
            case ast.IfExp(test, body, otherwise):
                return self._apply(FUNCTIONS["where"], node, test, body, otherwise)
            case ast.Attribute(value, name) if name in TRANSPOSES:
                return self._apply(TRANSPOSES[name], node, value)
            case ast.Call(ast.Name(name), arguments, []):
                if name not in FUNCTIONS:
                    raise ValueError(
                        f"{self.where}: there is no function {name}.{suggestion(name, FUNCTIONS)}"
                    )
                return self._apply(FUNCTIONS[name], node, *arguments)
            case ast.List(items):
                rows = [item.elts if isinstance(item, ast.List) else [item] for item in items]
                return self._matrix([list(map(self._translate, row)) for row in rows])
        raise ValueError(f"{self.where}: {quoted(node)} is not allowed in a formula.")

    def _apply(self, function: Callable[..., Array], node: ast.expr, *operands: ast.expr) -> _Term:
        terms = list(map(self._translate, operands))

        def evaluate(scope: Scope) -> Array:
            values = [term(scope) for term in terms]
            try:
                return function(*values)
            except TypeError:
                raise ValueError(f"{quoted(node)} has the wrong arguments") from None
            except ValueError as error:
                reason = str(error)
                raise ValueError(f"in {quoted(node)}, {reason[0].lower()}{reason[1:]}") from None

        return evaluate

    def _matrix(self, rows: list[list[_Term]]) -> _Term:
        if not (rows and all(rows)):
            raise ValueError(f"{self.where} holds an empty matrix or row.")
        return lambda scope: blocks([[term(scope) for term in row] for row in rows])

    def _constant(self, rows: list[list[Any]]) -> _Term:
        # Whole numbers become floats, so that 9**9**9 overflows instead of filling the memory.
        try:
            value = np.array(rows, np.complex128 if type(rows[0][0]) is complex else np.float64)
        except OverflowError:
            raise ValueError(f"{self.where} holds a number that is too large.") from None
        return lambda scope: value


def _all_numbers(row: list[Any]) -> bool:
    return all(type(entry) in (int, float) for entry in row)


class Definitions:
    """Formulas and recorded matrices by name, in any order.

    A recorded value is a constant matrix, or a stack with one matrix for each sample.
    """

    def __init__(self, formulas: Mapping[str, Expression], recorded: Mapping[str, Array]) -> None:
        self._formulas = dict(formulas)
        self._known = {name: np.array([[value]]) for name, value in CONSTANTS.items()}
        self._known |= {"inf": np.array([[np.inf]]), **recorded}
        self.names = [*recorded, *formulas]
        self.used = {name for formula in formulas.values() for name in formula.names}
        self.sampled = any(value.ndim == 3 for value in recorded.values())
        for name, formula in formulas.items():
            if name == "t" or name in recorded:
                raise ValueError(f"{formula.where} cannot be defined: the name is already taken.")
            self._known.pop(name, None)
        self._constants: dict[str, Array] = {}
        self._order(formulas.values())

    def evaluate(self, formulas: Iterable[Expression], times: Array, rows: slice) -> list[Array]:
        """Return the values at `times`, which are these `rows` of the recorded samples.

        They are finite, unless a formula `may_be_infinite`.
        """
        formulas = list(formulas)
        scope = {"t": times[:, None, None], **self._constants}
        for name in self._order(formulas):
            if name in self._known:
                value = self._known[name]
                value = value.toarray() if hasattr(value, "toarray") else value
                scope[name] = value[rows] if value.ndim == 3 else np.atleast_2d(value.T).T
            elif name not in scope:
                scope[name] = self._formulas[name](scope)
                if scope[name].ndim == 2:
                    self._constants[name] = scope[name]
        return [_checked(formula(scope), formula, times) for formula in formulas]

    def _order(self, formulas: Iterable[Expression]) -> list[str]:
        """Return the names that these formulas rest on, each after those that it uses."""
        return in_order(formulas, self._formulas, [*self.names, "inf"])


def _checked(value: Array, formula: Expression, times: Array) -> Array:
    where, finite = (
        formula.where,
        ~np.isnan(value) if formula.may_be_infinite else np.isfinite(value),
    )
    if finite.all():
        return value
    index = np.unravel_index(finite.argmin(), value.shape)
    when = f" at t = {times[index[0]]:.15g}" if value.ndim == 3 else ""
    raise ValueError(
        f"{where} is {value[index]} in row {index[-2] + 1}, column {index[-1] + 1}{when}."
    )
