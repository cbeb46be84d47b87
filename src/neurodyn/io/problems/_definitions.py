"""Named matrices that may depend on the time and on each other."""

import graphlib
import math
from collections.abc import Iterable, Mapping

import numpy as np

from neurodyn._checks import Array
from neurodyn.io.problems._expressions import Expression, suggestion

_CONSTANTS = {"pi": math.pi, "e": math.e}


class Definitions:
    """Formulas and recorded matrices by name, in any order.

    A recorded value is a constant matrix, or a stack with one matrix for each sample.
    """

    def __init__(self, formulas: Mapping[str, Expression], recorded: Mapping[str, Array]) -> None:
        self._formulas = dict(formulas)
        self._known = {name: np.array([[value]]) for name, value in _CONSTANTS.items()}
        self._known |= recorded
        self.names = [*recorded, *formulas]
        self.sampled = any(value.ndim == 3 for value in recorded.values())
        for name, formula in formulas.items():
            if name == "t" or name in recorded:
                raise ValueError(f"{formula.where} cannot be defined: the name is already taken.")
            self._known.pop(name, None)
        self._constants: dict[str, Array] = {}
        self._order(formulas.values())

    def evaluate(self, formulas: Iterable[Expression], times: Array, rows: slice) -> list[Array]:
        """Return finite values at `times`, which are these `rows` of the recorded samples."""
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
        return [_finite(formula(scope), formula.where, times) for formula in formulas]

    def _order(self, formulas: Iterable[Expression]) -> list[str]:
        """Return the names that these formulas rest on, each after those that it uses."""
        uses: dict[str, list[str]] = {}
        pending = [(name, formula) for formula in formulas for name in formula.names]
        while pending:
            name, user = pending.pop()
            if name in uses or name == "t":
                continue
            if name not in self._formulas and name not in self._known:
                hint = suggestion(name, self.names) or f" There are: {', '.join(self.names)}."
                raise ValueError(f"{user.where} needs {name}, which is not defined.{hint}")
            uses[name] = self._formulas[name].names if name in self._formulas else []
            pending += [(each, self._formulas[name]) for each in uses[name]]
        try:
            return list(graphlib.TopologicalSorter(uses).static_order())
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
            raise ValueError(
                f"{self._formulas[cycle[0]].where} depends on itself: {' uses '.join(cycle)}."
            ) from None


def _finite(value: Array, where: str, times: Array) -> Array:
    if (finite := np.isfinite(value)).all():
        return value
    index = np.unravel_index(finite.argmin(), value.shape)
    when = f" at t = {times[index[0]]:g}" if value.ndim == 3 else ""
    raise ValueError(
        f"{where} is {value[index]} in row {index[-2] + 1}, column {index[-1] + 1}{when}."
    )
