"""`ODE`: a plant's equations as a user writes them, checked, and turned into terms of a graph."""

import ast
import copy
import functools
import keyword
import math
import operator
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from neurodyn._checks import as_real
from neurodyn._formulas import CONSTANTS, in_order, parse, quoted, suggestion
from neurodyn.identification._runtime.symbolic import Graph, Term

_MOST_STATES, _MOST_CHANNELS, _MOST_PARAMETERS, _MOST_TERMS = 64, 64, 500, 32
_MOST_MULTIPLIED = 4  # a whole power up to this is quicker as products

_OF_ONE = "sin cos tan sinh cosh tanh exp log sqrt abs sign floor asin acos atan"
_FUNCTIONS: dict[str, Callable[..., Term]] = {
    **{name: lambda a, name=name: a.graph.call(name, a) for name in _OF_ONE.split()},
    "log10": lambda a: a.graph.call("log", a) * (1 / math.log(10)),
    "ceil": lambda a: -a.graph.call("floor", -a),
    "atan2": lambda a, b: a.graph.call("atan2", a, b),
    "min": lambda a, b: a.graph.call("min", a, b),
    "max": lambda a, b: a.graph.call("max", a, b),
    "pow": lambda a, b: _power(a, b),
    "where": lambda test, a, b: a.graph.call("where", test, a, b),
}
_N_ARGUMENTS = {"atan2": 2, "min": 2, "max": 2, "pow": 2, "where": 3}
_OPERATORS: dict[type[ast.AST], Callable[..., Term]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: a * (1 / b),  # a parameter's reciprocal is then taken once for a run
    ast.Mod: lambda a, b: a.graph.call("mod", a, b),
    ast.Pow: _FUNCTIONS["pow"],
    ast.UAdd: lambda a: a,
    ast.USub: operator.neg,
    ast.Lt: lambda a, b: a.graph.call("lt", a, b),
    ast.LtE: lambda a, b: a.graph.call("le", a, b),
    ast.Gt: lambda a, b: a.graph.call("lt", b, a),
    ast.GtE: lambda a, b: a.graph.call("le", b, a),
}


def _power(base: Term, exponent: Term) -> Term:
    if exponent.constant in range(1, _MOST_MULTIPLIED + 1):
        return functools.reduce(operator.mul, [base] * int(exponent.constant or 1))
    return base.graph.call("sqrt", base) if exponent.constant == 0.5 else base**exponent


class Guess(NamedTuple):
    """A value to search from, and its bounds."""

    value: float
    low: float = -math.inf
    high: float = math.inf


class Unknown(NamedTuple):
    """One ``net(...)``: what a figure calls it and its arguments."""

    title: str
    arguments: tuple[str, ...]


class Scope(NamedTuple):
    """What formulas read: a term for each name, and a function of the terms for each net."""

    graph: Graph
    terms: dict[str, Term]
    net: Callable[[int, list[Term]], Term]


class _Formula:
    """A formula of numbers. Calling it with a `Scope` gives its term."""

    def __init__(self, source: object, where: str, unknowns: list[Unknown] | None) -> None:
        self.where, self._unknowns = where, unknowns
        self.names: list[str] = []
        self.rooted: list[str] = []  # the names whose square roots it takes
        text = source if isinstance(source, str) else repr(_number(source, where))
        try:
            self._term = self._read(parse(text, where))
        except (RecursionError, MemoryError):
            raise ValueError(f"{where} is nested too deeply; name some of its parts.") from None

    def __call__(self, scope: Scope) -> Term:
        return self._term(scope)

    def _read(self, node: ast.expr) -> Callable[[Scope], Term]:
        match node:
            case ast.Constant(value) if type(value) in (int, float):
                number = _number(value, f"{self.where}: a number")
                return lambda scope: scope.graph.term(number)
            case ast.Name(name):
                self.names += [name] if name not in self.names else []
                return lambda scope: scope.terms[name]
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return self._apply(_OPERATORS[type(sign)], operand)
            case ast.BinOp(a, sign, b) | ast.Compare(a, [sign], [b]) if type(sign) in _OPERATORS:
                return self._apply(_OPERATORS[type(sign)], a, b)
            case ast.IfExp(test, body, otherwise):
                return self._apply(_FUNCTIONS["where"], test, body, otherwise)
            case ast.Call(ast.Name("net"), [_, *_] as arguments, []) if self._unknowns is not None:
                index, texts = len(self._unknowns), tuple(map(ast.unparse, arguments))
                self._unknowns.append(Unknown(f"{ast.unparse(node)} in {self.where}", texts))
                parts = list(map(self._read, arguments))
                return lambda scope: scope.net(index, [each(scope) for each in parts])
            case ast.Call(ast.Name(name), arguments, []) if name != "net":
                if name not in _FUNCTIONS:
                    hint = suggestion(name, [*_FUNCTIONS, "net"])
                    raise ValueError(f"{self.where}: there is no function {name}.{hint}")
                if len(arguments) != _N_ARGUMENTS.get(name, 1):
                    raise ValueError(f"{self.where}: {quoted(node)} has the wrong arguments.")
                if name == "sqrt" and isinstance(arguments[0], ast.Name):
                    self.rooted.append(arguments[0].id)
                return self._apply(_FUNCTIONS[name], *arguments)
        raise ValueError(f"{self.where}: {quoted(node)} is not allowed here.")

    def _apply(self, function: Callable[..., Term], *operands: ast.expr) -> Callable[[Scope], Term]:
        parts = list(map(self._read, operands))
        return lambda scope: function(*[each(scope) for each in parts])


class ODE:
    """A plant's differential equations, whose unknowns `identify` fits as its `structure`.

    Formulas are in Python's notation, and are never run as code. ``net(a, b)`` is an unknown
    function of its arguments, learnt as a small network; to use one twice, name it as a helper.
    ``t`` is the time since an experiment began. Inputs hold their values between samples, and get
    a dead time if the data call for one.

    Parameters
    ----------
    states : dict
        The time derivative of each state.
    outputs : dict or sequence of str
        The formula of each measured signal, or the names of the states that are measured.
    inputs : sequence of str
    parameters : dict
        A guess for each, or ``(guess, low, high)``. The guess should be within ten times the truth.
    constants : dict
    helpers : dict
        Named formulas, which any other may use.
    limits : dict
        ``(low, high)``, at which a state stops. One that is under a square root stops at zero.
    starts : dict
        The formula of a state at the first sample, where that is known. Other starts are estimated
        for each experiment; to guide that, give ``(guess, low, high)``.

    Examples
    --------
    >>> import numpy as np, neurodyn as nd
    >>> lag = nd.ODE({"y": "(k * u - y) / tau"}, ["y"], ["u"], parameters={"k": 1, "tau": 1})
    >>> y = 2 - 2 * np.exp(-np.arange(50) / 5)
    >>> model = nd.identify(np.ones(50), y, structure=lag, sample_time=1.0)
    >>> [round(each.value, 4) for each in model.parameters.values()]
    [2.0, 5.0]
    """

    def __init__(
        self,
        states: Mapping[str, str | float],
        outputs: Mapping[str, str] | Sequence[str],
        inputs: Sequence[str] = (),
        *,
        parameters: Mapping[str, float | Sequence[float]] | None = None,
        constants: Mapping[str, float] | None = None,
        helpers: Mapping[str, str | float] | None = None,
        limits: Mapping[str, Sequence[float]] | None = None,
        starts: Mapping[str, str | float | Sequence[float]] | None = None,
    ) -> None:
        if not isinstance(outputs, Mapping):
            outputs = {name: name for name in _names(outputs, "outputs")}
        self.input_names = tuple(_names(inputs, "inputs"))
        rates, outputs = _table(states, "states"), _table(outputs, "outputs")
        helpers, starts = _table(helpers, "helpers"), _table(starts, "starts")
        self.constants = {
            name: _number(value, f"The constant {name}")
            for name, value in _table(constants, "constants").items()
        }
        self.parameters = {
            name: _guess(value, f"the parameter {name}")
            for name, value in _table(parameters, "parameters").items()
        }
        self.start_guesses = {
            name: _guess(value, f"the start of {name}")
            for name, value in starts.items()
            if isinstance(value, list | tuple)
        }
        self.limits = {
            name: _bounds(value, f"the limits of {name}")
            for name, value in _table(limits, "limits").items()
        }
        self.unknowns: list[Unknown] = []
        self.helpers = {e: _Formula(helpers[e], e, self.unknowns) for e in helpers}
        self.rates = {e: _Formula(rates[e], f"d{e}/dt", self.unknowns) for e in rates}
        self.outputs = {e: _Formula(outputs[e], f"the output {e}", self.unknowns) for e in outputs}
        self.starts = {
            name: _Formula(value, f"the start of {name}", None)
            for name, value in starts.items()
            if name not in self.start_guesses
        }
        # The output that measures a state as it is, for those that have one.
        self.sensors = {
            str(e).strip(): k for k, e in enumerate(outputs.values()) if str(e).strip() in rates
        }
        self._arguments = {
            "states": _as_saved(rates),
            "outputs": _as_saved(outputs),
            "inputs": list(self.input_names),
            "parameters": {name: list(each) for name, each in self.parameters.items()},
            "constants": self.constants,
            "helpers": _as_saved(helpers),
            "limits": {name: list(each) for name, each in self.limits.items()},
            "starts": _as_saved(starts) | {k: list(e) for k, e in self.start_guesses.items()},
        }
        self._link()

    def _link(self) -> None:
        """Check the names, and find the order in which formulas are to be evaluated."""
        given = [*self.rates, *self.input_names, *self.parameters, *self.constants]
        if twice := [name for name in given if [*given, *self.helpers].count(name) > 1]:
            raise ValueError(f"The name {twice[0]} is defined twice.")
        for kind, count, least, most in [
            ("states", len(self.rates), 1, _MOST_STATES),
            ("outputs", len(self.outputs), 1, _MOST_CHANNELS),
            ("inputs", len(self.input_names), 0, _MOST_CHANNELS),
            ("parameters", len(self.parameters), 0, _MOST_PARAMETERS),
            ("net terms", len(self.unknowns), 0, _MOST_TERMS),
        ]:
            if not least <= count <= most:
                raise ValueError(f"An ODE takes {least} to {most} {kind}, but this has {count}.")
        for kind, names in ("limits", self.limits), ("starts", self._arguments["starts"]):
            for name in (each for each in names if each not in self.rates):
                raise ValueError(
                    f"{kind} names {name}, which is no state.{suggestion(name, self.rates)}"
                )
        formulas = [*self.rates.values(), *self.outputs.values()]
        in_order(self.helpers.values(), self.helpers, given)
        self._order = in_order(formulas, self.helpers, given)
        self._start_order = in_order(self.starts.values(), self.helpers | self.starts, given)
        used = {*self._order, *self._start_order}
        for name in (each for each in (*self.parameters, *self.helpers) if each not in used):
            raise ValueError(f"No state or output depends on {name}. Use it, or take it out.")
        if "t" in used and "t" not in (*given, *self.helpers):
            self.rates["t"], self.starts["t"] = _Formula(1, "t", None), _Formula(0, "t", None)
        for formula in (*formulas, *self.helpers.values()):
            for name in self.rates.keys() & formula.rooted:
                self.limits.setdefault(name, (0.0, math.inf))

    def __getstate__(self) -> dict[str, Any]:
        return copy.deepcopy(self._arguments)

    def __setstate__(self, state: dict[str, Any]) -> None:
        ODE.__init__(self, **state)

    def __repr__(self) -> str:
        return f"ODE({', '.join(f'{key}={e!r}' for key, e in self._arguments.items() if e)})"

    def complete(self, scope: Scope, *, at_start: bool = False) -> Scope:
        """Return a scope of states, inputs and parameters, with the constants and helpers added.

        With `at_start`, the states that start from a formula have that value.
        """
        numbers = {k: scope.graph.term(e) for k, e in (CONSTANTS | self.constants).items()}
        whole = scope._replace(terms=numbers | scope.terms)
        formulas = self.helpers | self.starts if at_start else self.helpers
        for name in self._start_order if at_start else self._order:
            if name in formulas:
                whole.terms[name] = formulas[name](whole)
        return whole

    @property
    def delayable(self) -> list[bool]:
        """Which inputs may have a dead time: all but those that set a start."""
        return [name not in self._start_order for name in self.input_names] or [False]

    def is_running_sum(self, state: str) -> bool:
        """Tell whether a state has a known start, and a derivative that is free of all states."""
        names = in_order([self.rates[state]], self.helpers, self._order)
        return state in self.starts and self.rates.keys().isdisjoint(names)


def _names(given: Any, what: str) -> list[str]:
    names = [given] if isinstance(given, str) else given
    if not isinstance(names, Sequence | Mapping):
        raise TypeError(f"{what} must be a list of names, not {given!r}.")
    for name in names:
        if not (isinstance(name, str) and name.isidentifier()) or keyword.iskeyword(name):
            raise ValueError(
                f"{name!r} in {what} cannot be a name: use letters, digits and underscores, and "
                "none of Python's keywords."
            )
    return [unicodedata.normalize("NFKC", name) for name in names]  # as the parser does


def _table(given: Any, what: str) -> dict[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise TypeError(f"{what} must be a dict with names as its keys, not {given!r}.")
    return dict(zip(_names(given, what), given.values(), strict=True))


def _as_saved(formulas: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: e if isinstance(e, str | list | tuple) else float(e) for name, e in formulas.items()
    }


def _number(value: object, what: str) -> float:
    try:
        return as_real(value, what)
    except OverflowError:
        raise ValueError(f"{what} is too large.") from None


def _bounds(given: Any, what: str) -> tuple[float, float]:
    if not isinstance(given, list | tuple) or len(given) != 2:
        raise ValueError(f"Give {what} as (low, high), not as {given!r}.")
    low, high = (
        end if each is None or (isinstance(each, float) and each == end) else _number(each, what)
        for each, end in zip(given, (-math.inf, math.inf), strict=True)
    )
    if low >= high:
        raise ValueError(f"Of {what}, the lower ({low:g}) must be below the upper ({high:g}).")
    return low, high


def _guess(given: Any, what: str) -> Guess:
    if not isinstance(given, list | tuple):
        return Guess(_number(given, f"The guess for {what}"))
    if len(given) != 3:
        raise ValueError(f"Give {what} as a guess or as (guess, low, high), not as {given!r}.")
    guess = Guess(
        _number(given[0], f"The guess for {what}"), *_bounds(given[1:], f"the bounds of {what}")
    )
    if not guess.low <= guess.value <= guess.high:
        raise ValueError(
            f"The guess for {what} is {guess.value:g}, outside its bounds {guess.low:g} to "
            f"{guess.high:g}."
        )
    return guess
