"""Equations with kinks, such as the optimality conditions of a problem with inequalities.

Flags, the *structure*, select one smooth piece. A kink changes a row and a column of the
derivative, so the family keeps the inverse itself and updates it. The loop lets it revise the
structure at each correction, and restarts the predictor at a change. It does not probe the inverse
or look for singularities: a small residual must be proof enough of a solution.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from neurodyn._checks import Array
from neurodyn._native.handles import contents
from neurodyn._native.jit import generic, kernel
from neurodyn._state import Memory
from neurodyn.tracking._loop.corrector import DENSE, UNUSABLE
from neurodyn.tracking._loop.equation import Sample
from neurodyn.tracking._loop.schedule import affordable_revisions
from neurodyn.tracking._loop.state import ERROR, RESIDUAL

# The verdicts of `Pieces.revise`. When UNSURE, it would like a more accurate X to judge by.
KEPT, UNSURE, CHANGED, STUCK, TOO_FAR = range(5)


class Pieces(Protocol):
    """The kernels that take the place of `Residual.differentiate`."""

    def factorize(self, sample: Sample, X: Array) -> bool:
        """Invert the derivative of the present piece, and set the weights; False if singular."""

    def correct(self, E: Array, error: Array) -> None:
        """Fill `error` from the residual `E`."""

    def revise(self, sample: Sample, X: Array, error: Array, budget: float) -> int:
        """Move X and the inverse to another piece, if X lies off this one by more than `error`.

        It follows `Residual.residual` at this X. It is `STUCK` if it cannot move, and X is
        `TOO_FAR` off if that needs more changes than the `budget`.
        """


@dataclass(frozen=True)
class Piecewise:
    """What the loop must know of a piecewise equation. The kernels share its arrays.

    Attributes
    ----------
    structure : ndarray of int64
        The flags. The direct solver sets them too.
    memory : ndarray
        All else that the kernels keep between samples. The loop undoes and saves it.
    weights : ndarray
        The part of `memory` that weighs the errors of the entries of X.
    views, check : callable
        ``views(memory)`` names its parts. ``check(structure, memory)`` raises ValueError unless
        the kernels can safely use these, which may come from a file.
    step : callable
        The driver to use for `driver.step`.
    """

    structure: Array
    memory: Array
    weights: Array
    views: Callable[[Array], Memory]
    check: Callable[[Array, Array], None]
    step: Callable[..., int]


@generic
def factorize(equation: Pieces, sample: Sample, X: Array) -> bool:
    """Call `Pieces.factorize` from a kernel."""
    return equation.factorize(sample, X)


@generic
def correct(equation: Pieces, E: Array, error: Array) -> None:
    """Call `Pieces.correct` from a kernel."""
    equation.correct(E, error)


@generic
def revise(equation: Pieces, sample: Sample, X: Array, error: Array, budget: float) -> int:
    """Call `Pieces.revise` from a kernel."""
    return equation.revise(sample, X, error, budget)


def refresh(wrapped: Any, sample: Sample, X: Array) -> None:
    """Invert the derivative, or leave the corrector `UNUSABLE`."""
    _refresh(wrapped, sample, X)


def estimate_error(wrapped: Any) -> None:
    """Fill the loop's error from its residual."""
    _estimate_error(wrapped)


def revise_structure(wrapped: Any, sample: Sample, X: Array) -> None:
    """Let the family revise its structure, and leave the verdict in `Loop.exchange`."""
    _revise_structure(wrapped, sample, X)


@kernel
def _refresh(wrapped: Any, sample: Sample, X: Array) -> None:
    loop = contents(wrapped)
    loop.corrector.form[0]["kind"] = DENSE if factorize(loop.kernels, sample, X) else UNUSABLE


@kernel
def _estimate_error(wrapped: Any) -> None:
    loop = contents(wrapped)
    correct(loop.kernels, loop.work[RESIDUAL], loop.work[ERROR])


@kernel
def _revise_structure(wrapped: Any, sample: Sample, X: Array) -> None:
    loop = contents(wrapped)
    control, exchange = loop.control[0], loop.exchange[0]
    budget = affordable_revisions(control)  # which also ends a cycle
    exchange["verdict"] = revise(loop.kernels, sample, X, loop.work[ERROR], budget)
    if exchange["verdict"] >= CHANGED:
        exchange["is_overwritten"] = True
        control["revisions"] += 1
