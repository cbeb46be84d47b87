"""Formulas in Python's notation, which are parsed and never run, and their definitions by name."""

import ast
import difflib
import graphlib
import math
import warnings
from collections.abc import Collection, Iterable, Mapping
from typing import Protocol

CONSTANTS = {"pi": math.pi, "e": math.e}

_LONGEST = 100_000


class Formula(Protocol):
    """What messages call a formula, and the names that it uses."""

    where: str
    names: list[str]


def parse(source: str, where: str) -> ast.expr:
    """Return the tree of a formula, in which ``^`` is a power. It may raise RecursionError."""
    if len(source) > _LONGEST:
        raise ValueError(f"{where} is longer than {_LONGEST:,} characters.")
    text = " ".join(source.replace("^", "**").split())
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError):
        raise ValueError(f"{where}: {_shortened(source)} is not a formula.") from None


def in_order(
    wanted: Iterable[Formula], formulas: Mapping[str, Formula], known: Collection[str]
) -> list[str]:
    """Return the names that the `wanted` formulas rest on, each after those that it uses."""
    uses: dict[str, list[str]] = {}
    pending = [(name, formula) for formula in wanted for name in formula.names]
    while pending:
        name, user = pending.pop()
        if name in uses:
            continue
        if name not in formulas and name not in known and name not in ("t", *CONSTANTS):
            names = [*known, *formulas]
            hint = suggestion(name, names) or f" There are: {', '.join(names)}."
            raise ValueError(f"{user.where} needs {name}, which is not defined.{hint}")
        uses[name] = formulas[name].names if name in formulas else []
        pending += [(each, formulas[name]) for each in uses[name]]
    try:
        return list(graphlib.TopologicalSorter(uses).static_order())
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        raise ValueError(
            f"{formulas[cycle[0]].where} depends on itself: {' uses '.join(cycle)}."
        ) from None


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known name, or nothing."""
    by_case = {each.lower(): each for each in known}
    near = difflib.get_close_matches(name.lower(), by_case, n=1)
    return f" Did you mean {by_case[near[0]]}?" if near else ""


def quoted(node: ast.expr) -> str:
    """Return a part of a formula for a message."""
    return _shortened(ast.unparse(node))


def _shortened(text: str) -> str:
    return repr(text if len(text) <= 60 else f"{text[:57]}...")
