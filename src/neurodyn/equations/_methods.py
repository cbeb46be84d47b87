"""The table of the dense methods, from which the default takes the first that applies and accepts.

A *quick* method is ``solve(operator, rhs, out)``, for one equation, finite or not. It returns the
sign of the determinant (0 if complex) only if it can show that the equation is well conditioned and
that its residual is small, and otherwise `DECLINED`. The others return a `Solver`, or None, to a
`Factorization`, which checks and refines what they find.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from neurodyn._checks import Array
from neurodyn._linalg.blas import frobenius
from neurodyn.equations._arguments import check_dense_fits
from neurodyn.equations._conditioning import DECLINED, LARGEST_RESIDUAL
from neurodyn.equations._dense.banded import solve_banded
from neurodyn.equations._dense.bartels_stewart import SchurSolver, StandardSolver
from neurodyn.equations._dense.hessenberg_schur import (
    HessenbergSchurSolver,
    ShiftedLUSolver,
    solve_by_hessenberg_schur,
)
from neurodyn.equations._dense.smith import solve_by_doubling, solve_by_series, spectral_disc
from neurodyn.equations._operator import InRange, Operator, Standard

# Past this, two Schur forms at once cost less than one and a Hessenberg form in turn.
_HESSENBERG_SIDE = 128
# One correction of this relative size leaves an error of about its square.
_TRUSTED_STEP = 1e-8


class Solver(Protocol):
    """The inverse of an operator, ready for any right side of its dtype."""

    operator: Operator
    needs_refining: bool

    def solve(self, rhs: Array) -> Array:
        """Return the solution, in a new array."""

    def probe(self, noise: Array) -> int:
        """Overwrite a random right side by a matrix as large as its solution.

        Returns the sign of the determinant, or 0 if it is complex.
        """


class Outline(NamedTuple):
    """What the choice of a method depends on. The sizes are where their measured times cross."""

    short: int
    long: int
    is_sylvester: bool
    is_generalized: bool
    is_real: bool

    @classmethod
    def of(cls, operator: Operator) -> "Outline":
        """Describe an operator, or a stack of them."""
        return _outline(operator.shape, operator.B is None, operator.C is None, operator.A.dtype)

    @property
    def is_small(self) -> bool:
        """Whether no other method is as quick as banded elimination."""
        return self.short * self.long <= 81 and self.long <= 28

    @property
    def is_fairly_small(self) -> bool:
        """Whether banded elimination still beats two Schur forms."""
        return self.short * self.long <= 290 and self.long <= 60

    @property
    def is_thin(self) -> bool:
        """Whether the large side of a Sylvester equation is worth sparing its Schur form."""
        return self.is_sylvester and self.long >= max(3 * self.short, 24)

    @property
    def is_very_thin(self) -> bool:
        """Whether squaring the large coefficient would cost more than a whole series."""
        return self.long >= max(24 * self.short, 150)

    @property
    def is_lopsided(self) -> bool:
        """Whether a Hessenberg form costs less than the iterations, even where they converge."""
        return max(6 * self.short, 28) <= self.long <= 450

    def has_long_columns(self, most: int) -> bool:
        """Say whether X has at most so many columns, each worth an LU factorisation of its own."""
        return self.short <= most and self.long >= 150 * self.short

    @property
    def suits_smith(self) -> bool:
        """Whether a series could be quicker than what else applies."""
        return not (self.is_small or self.is_generalized or self.has_long_columns(2))

    @property
    def suits_hessenberg_schur(self) -> bool:
        """Whether the compiled Hessenberg-Schur method applies, and beats two Schur forms."""
        narrow = self.short < _HESSENBERG_SIDE or 2 * self.short <= min(self.long, 512)
        applies = self.is_sylvester and self.is_real
        return applies and narrow and not (self.is_small or self.has_long_columns(5))


class Method(NamedTuple):
    """A row of the table, which has either a quick `solve` or a `factor`."""

    name: str
    applies: Callable[[Outline], bool]
    solve: Callable[..., int] | None = None
    factor: Callable[[Operator], Solver | None] | None = None


def _solve_standardized(operator: Operator, rhs: Array, out: Array) -> int:
    """Try the quick methods on the standard form of a generalised equation."""
    assert operator.C is not None
    if min(out.shape) >= _HESSENBERG_SIDE:
        # Only doubling is left, and a scattered divisor would scatter the standard form's spectrum.
        centre, radius = spectral_disc(operator.C)
        if not radius < abs(centre):
            return DECLINED
    in_range = InRange.of(operator)
    if in_range.operator is not operator or in_range.right_side(rhs)[1]:
        return DECLINED
    with np.errstate(all="ignore"):
        standard = Standard.of(operator)
        if not (standard and standard.is_safe):
            return DECLINED
        inner, side = standard.operator, standard.right_side(rhs)
        for solve in quick_methods(out.shape, inner.is_sylvester, True, out.dtype):
            if solve is solve_by_hessenberg_schur:
                solve = functools.partial(solve, kept=[])
            if (sign := solve(inner, side, out)) != DECLINED:
                break
        else:
            return DECLINED
        residual, rounding = operator.residual(out, rhs), LARGEST_RESIDUAL * operator.typical_gain()
        # Doubling accepts no stiff equation, so only there does a small residual settle it.
        if solve is not solve_by_doubling or not frobenius(residual) <= rounding * frobenius(out):
            step = np.empty_like(residual)
            solved = solve(inner, standard.right_side(residual), step) != DECLINED
            if not (solved and frobenius(step) <= _TRUSTED_STEP * frobenius(out)):
                return DECLINED
            out += step
    operator.with_symmetry(rhs, out)
    return standard.determinant_sign(sign)


METHODS = (
    Method("banded", lambda x: x.is_small, solve_banded),
    Method("standard form", lambda x: x.is_generalized and not x.is_small, _solve_standardized),
    Method(
        "Hessenberg-Schur, first",
        lambda x: x.suits_hessenberg_schur and x.is_lopsided,
        solve_by_hessenberg_schur,
    ),
    Method("Smith's series", lambda x: x.suits_smith and x.is_very_thin, solve_by_series),
    Method("Smith's doubling", lambda x: x.suits_smith and not x.is_very_thin, solve_by_doubling),
    Method(
        "Hessenberg-Schur",
        lambda x: x.suits_hessenberg_schur and not x.is_lopsided,
        solve_by_hessenberg_schur,
    ),
    Method(
        "banded, last",
        lambda x: x.is_fairly_small and x.suits_smith and not x.suits_hessenberg_schur,
        solve_banded,
    ),
    Method(
        "shifted LU",
        lambda x: x.is_thin and x.short <= min(5, 1 + x.long // 40),
        factor=ShiftedLUSolver.of,
    ),
    Method("Hessenberg-Schur, kept", lambda x: x.is_thin, factor=HessenbergSchurSolver.of),
    Method("standard form, kept", lambda x: x.is_generalized, factor=StandardSolver.of),
    Method("Bartels-Stewart", lambda x: True, factor=SchurSolver.of),
)


@functools.lru_cache(maxsize=64)
def quick_methods(
    shape: tuple[int, int], is_sylvester: bool, is_standard: bool, dtype: np.dtype[Any]
) -> list[Callable[..., int]]:
    """Return the quick methods to try in turn. The arguments make a key that is cheap to build."""
    outline = _outline(shape, is_sylvester, is_standard, dtype)
    if not outline.short:
        return []
    if not outline.is_small:
        check_dense_fits(outline.short**2 + outline.long**2, dtype.itemsize, "The equation")
    return [row.solve for row in METHODS if row.solve and row.applies(outline)]


def quickest_solver(operator: Operator) -> Solver:
    """Factorise an operator by the first method that applies and accepts it."""
    outline = Outline.of(operator)
    found = (row.factor(operator) for row in METHODS if row.factor and row.applies(outline))
    return next(solver for solver in found if solver is not None)


def _outline(
    shape: tuple[int, int], is_sylvester: bool, is_standard: bool, dtype: np.dtype[Any]
) -> Outline:
    return Outline(min(shape), max(shape), is_sylvester, not is_standard, dtype.kind != "c")
