"""What a family of equations gives to the loop: a residual, and its linearisation."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.calls import Callback
from neurodyn._native.jit import array_type, compiled, generic, type_of, types

if TYPE_CHECKING:
    from neurodyn.equations import Operator
    from neurodyn.tracking._loop.piecewise import Piecewise

Sample = tuple[Array, ...]

# The verdicts of a compiled direct solver. The loop takes a TENTATIVE X if its residual is small.
DECLINED, TENTATIVE, FINAL = range(3)


class Residual(Protocol):
    """The compiled half of a family: a NamedTuple of scratch arrays with these kernels."""

    def prepare(self, sample: Sample) -> tuple[float, bool]:
        """Do what a sample needs once; return the scale of its residual, and if X is Hermitian.

        The scale is NaN if the sample is invalid. The loop checks only that the watched
        coefficients are finite, so this must vouch for the others.
        """

    def residual(self, sample: Sample, X: Array, E: Array, hermitian: bool) -> bool:
        """Fill `E`, and return False if only the direct solver can be trusted near this X."""

    def differentiate(self, sample: Sample, X: Array, matrix: Array, weights: Array) -> float:
        """Fill `matrix` with the residual's derivative, and return by how much its terms cancel.

        That factor is infinite if X is off the wanted branch. The matrix acts on X flattened by
        rows or, if it is smaller than that, on each column of X. `weights` receives factors that
        bring the entries of X to like sizes.
        """


@generic
def prepare(equation: Residual, sample: Sample) -> tuple[float, bool]:
    """Call `Residual.prepare` from a kernel."""
    return equation.prepare(sample)


@generic
def residual(equation: Residual, sample: Sample, X: Array, E: Array, hermitian: bool) -> bool:
    """Call `Residual.residual` from a kernel."""
    return equation.residual(sample, X, E, hermitian)


@generic
def differentiate(
    equation: Residual, sample: Sample, X: Array, matrix: Array, weights: Array
) -> float:
    """Call `Residual.differentiate` from a kernel."""
    return equation.differentiate(sample, X, matrix, weights)


@generic
def solve(equation: Any, sample: Sample, X: Array) -> tuple[int, int]:
    """Call a family's optional solver of easy samples, for a verdict and the determinant's sign."""
    return equation.solve(sample, X)


@generic
def derive(equation: Any, sample: Sample, X: Array, derived: Array) -> bool:
    """Let a family update `Equation.derived`, and say whether that shows a singularity.

    X is being accepted, and its residual was the last to be measured.
    """
    return equation.derive(sample, X, derived)


@dataclass(frozen=True)
class Equation:
    """A family of equations at one size and number type.

    Attributes
    ----------
    kernels : Residual
    shape : tuple of int
        The shape of the unknown, and of the residual.
    solve : callable
        The careful direct solver. ``solve(*stacks, out)`` solves or raises, and returns each
        sample's determinant sign, or 0 if it is unknown. Any other number that only a singularity
        can change will do as well. If the family `solves_quickly` or is `piecewise`, the stacks
        hold one sample.
    solve_cost : float
        Rough microseconds for one direct solve. Only ratios of such costs matter.
    watched : int
        How many of the leading coefficients bear on the linearisation.
    dense_order : int
        The order of the matrix of `Residual.differentiate`, or 0 if that fills only the `sides`
        of the kernels.
    linearize : callable, optional
        ``linearize(X, *sample)`` gives the derivative for Schur factors, or None for an X that is
        not on the wanted branch.
    solves_quickly : bool
        Whether the kernels include a `solve`, to try before the careful one.
    is_linear : bool
        Whether the equation is linear, so that X passes through a pole at a singularity.
    fixed_sign : int
        If not 0, it stands for the determinant's sign of any sample that dense factors can solve.
    piecewise : Piecewise, optional
        For an equation with kinks, which keeps its own inverse.
    derived : ndarray
        A matrix, such as a feedback gain, that the kernels `derive` from each accepted X.
    needs_guess : bool
        Whether `solve` wants the last solution in ``out[0]``. It is NaN if there is none.
    starts_from_zero : bool
        Whether the first sample is corrected from X = 0, in place of a direct solve.
    residual_cost, derivative_cost : float
        Rough microseconds for these, beyond those of a Sylvester equation.
    callbacks : tuple of Callback
        Those through which the kernels call Python.
    """

    kernels: Any
    shape: tuple[int, int]
    solve: Callable[..., Any]
    solve_cost: float
    watched: int
    dense_order: int
    _: KW_ONLY
    linearize: Callable[..., "Operator | None"] | None = None
    solves_quickly: bool = False
    is_linear: bool = False
    fixed_sign: int = 0
    piecewise: "Piecewise | None" = None
    derived: Array = field(default_factory=lambda: np.zeros((0, 0)))
    needs_guess: bool = False
    starts_from_zero: bool = False
    residual_cost: float = 0.0
    derivative_cost: float = 0.0
    callbacks: tuple[Callback, ...] = ()


def call_driver(driver: Callable[..., Any], kernels: Any, sample: Sample, *matrices: Array) -> Any:
    """Return ``driver(kernels, sample, *matrices)``, compiled; `matrices` are C-ordered."""
    matrix = array_type(sample[0].dtype, 2)
    signature = type_of(kernels), types.UniTuple(matrix, len(sample)), *[matrix] * len(matrices)
    sample = tuple(map(np.ascontiguousarray, sample))
    return compiled(driver, *signature)(kernels, sample, *matrices)


def residual_of(equation: Residual, sample: Sample, X: Array) -> Array:
    """Return the residual of any X."""
    E = np.empty_like(X)
    call_driver(_measure, equation, sample, X, E)
    return E


def solves_quickly(equation: Equation, sample: Sample, X: Array) -> bool:
    """Say whether the family's compiled solver takes this sample, and leave its result in X."""
    return equation.solves_quickly and call_driver(_try_solving, equation.kernels, sample, X)


def _try_solving(equation: Residual, sample: Sample, X: Array) -> bool:
    return prepare(equation, sample)[0] < np.inf and solve(equation, sample, X)[0] != DECLINED


def _measure(equation: Residual, sample: Sample, X: Array, E: Array) -> None:
    prepare(equation, sample)
    residual(equation, sample, X, E, False)
