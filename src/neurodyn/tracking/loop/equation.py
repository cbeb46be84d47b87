"""What a family of equations gives to the loop: a residual, and its linearisation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from neurodyn._checks import Array
from neurodyn._jit import array_type, compiled, generic, type_of, types
from neurodyn.tracking.loop.linearization import Linearization

Sample = tuple[Array, ...]


class Residual(Protocol):
    """The compiled half of a family: a NamedTuple of scratch arrays with two kernels."""

    def prepare(self, sample: Sample) -> tuple[float, bool]:
        """Do what a sample needs once; return the scale of its residual, and if X is Hermitian.

        The scale is NaN if the sample is invalid, or if its right side is not finite.
        """

    def residual(self, sample: Sample, X: Array, E: Array, hermitian: bool) -> bool:
        """Fill `E`, and return False if only the direct solver can be trusted near this X."""


@generic
def prepare(equation: Residual, sample: Sample) -> tuple[float, bool]:
    """Call `Residual.prepare` from a kernel."""
    return equation.prepare(sample)


@generic
def residual(equation: Residual, sample: Sample, X: Array, E: Array, hermitian: bool) -> bool:
    """Call `Residual.residual` from a kernel."""
    return equation.residual(sample, X, E, hermitian)


@dataclass(frozen=True)
class Equation:
    """A family of equations at one size and number type.

    Attributes
    ----------
    kernels : Residual
    shape : tuple of int
        The shape of the unknown, and of the residual.
    linearize : callable
        ``linearize(X, *sample)`` gives the derivative of the residual, or None for an X that is
        not on the wanted branch.
    solve : callable
        ``solve(*stacks, out)`` solves directly or raises, and returns each sample's regime: a
        number that only a singularity can change, such as a determinant's sign; 0 is unknown.
    solve_cost : float
        Rough microseconds for one direct solve. Only ratios of such costs matter.
    watched : int
        How many of the leading coefficients bear on the linearisation.
    dense_order : int
        The order of a dense inverse of the linearisation, or 0 to use its eigenvectors.
    has_poles : bool
        Whether X passes through a pole at a singularity, as it does for linear equations.
    needs_guess : bool
        Whether `solve` wants the last solution in ``out[0]``. It is zero if there is none.
    starts_from_zero : bool
        Whether the first sample is corrected from X = 0, in place of a direct solve.
    call_cost : float
        Rough microseconds for a residual that Python computes.
    """

    kernels: Residual
    shape: tuple[int, int]
    linearize: Callable[..., Linearization | None]
    solve: Callable[..., Any]
    solve_cost: float
    watched: int
    dense_order: int
    has_poles: bool = True
    needs_guess: bool = False
    starts_from_zero: bool = False
    call_cost: float = 0.0


def residual_of(equation: Residual, sample: Sample, X: Array) -> Array:
    """Return the residual of any X. All arrays are C-ordered and of the equation's type."""
    E = np.empty_like(X)
    matrix = array_type(X.dtype, 2)
    signature = type_of(equation), types.UniTuple(matrix, len(sample)), matrix, matrix
    compiled(_measure, *signature)(equation, sample, X, E)
    return E


def _measure(equation: Residual, sample: Sample, X: Array, E: Array) -> None:
    prepare(equation, sample)
    residual(equation, sample, X, E, False)
