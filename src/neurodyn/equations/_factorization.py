"""An equation that is factorised once and solved for many right sides."""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_numbers, check_finite, check_storable
from neurodyn._linalg.blas import frobenius, is_finite, times_power_of_two
from neurodyn.equations._arguments import check_dense_fits
from neurodyn.equations._conditioning import (
    REFINED_CONDITION,
    SUSPECT_CONDITION,
    estimate_error,
    estimate_sensitivity,
    estimate_separation,
    is_singular,
    polished,
    precise_residual,
    probe,
    refined,
    why_singular,
)
from neurodyn.equations._dense.bartels_stewart import SchurSolver, without_waking_blas
from neurodyn.equations._methods import Solver, quickest_solver
from neurodyn.equations._operator import InRange, Operator, Scaling, balanced, unshifted
from neurodyn.errors import FLAGGED_ERROR, SingularEquationError, warn_caller

_CERTAINLY_REGULAR = 1e12
# The solver answers for six digits. Rounded data may cost two more before that is worth a warning.
_FLAGGED_SENSITIVITY = 1e-4


class Report(NamedTuple):
    """A solution, and how far it can be trusted.

    Attributes
    ----------
    X : ndarray
        The solution.
    residual : float
        ``‖L(X) − rhs‖ / ‖rhs‖`` in the Frobenius norm.
    separation : float
        An estimate of ``min ‖L(Y)‖ / ‖Y‖``, which is zero for a singular equation.
    error : float
        An estimated bound on ``max|X − exact| / max|X|``.
    """

    X: Array
    residual: float
    separation: float
    error: float


class _Assessment(NamedTuple):
    X: Array
    error: float
    tolerated: float = FLAGGED_ERROR

    def flagged(self) -> Array:
        if self.error > self.tolerated:
            warn_inaccurate(f"the estimated bound on its relative error is {self.error:.1e}")
        return self.X


class Factorization:
    """The triangular forms of an equation's coefficients, ready for any right side.

    `factor_sylvester` and its kin check their arguments and return one. Each solve then costs a few
    matrix products.

    Parameters
    ----------
    operator : Operator
        The left side of the equation. Its arrays are kept, and must not change.
    shortcuts : bool
        Whether a well-conditioned equation may take a cheaper method than both Schur forms.

    Attributes
    ----------
    orientation : int
        The sign of the operator's determinant, or 0 for complex data. Where it changes along a
        moving equation, a singularity has been crossed.

    Raises
    ------
    SingularEquationError
        If the equation has no unique solution, to working precision.

    Examples
    --------
    >>> from neurodyn.equations import factor_sylvester
    >>> factors = factor_sylvester([[3.0]], [[1.0]])
    >>> factors.solve([[8.0]]), factors.solve([[2.0]])
    (array([[2.]]), array([[0.5]]))
    """

    def __init__(self, operator: Operator, *, shortcuts: bool = True) -> None:
        self.operator = operator
        self.orientation = int(operator.A.dtype.kind != "c")
        self._shape = m, n = operator.shape
        if not (m and n):
            return
        check_dense_fits(m * m + n * n, operator.A.itemsize, "The factorisation")
        # The private methods all work on the equation in range, and the solvers on it balanced.
        self._in_range = InRange.of(operator)
        self._balanced, self._scaling = balanced(self._in_range.operator)
        size = self._balanced.typical_gain()
        self._solver = (quickest_solver if shortcuts else SchurSolver.of)(self._balanced)
        noise = np.multiply(probe(m, n), size**0.5, dtype=operator.A.dtype)
        with without_waking_blas(self._shape):
            self.orientation = self._solver.probe(noise)
        condition = frobenius(noise) * size**0.5
        self._suspect = not 0 < condition < SUSPECT_CONDITION
        self._ill_conditioned = self._suspect or condition > REFINED_CONDITION * (m * n) ** 0.75
        if self._suspect:
            self._solver = schur = self._schur
            regular = size < _CERTAINLY_REGULAR * self._balanced_separation(rounds=1)
            if not regular and is_singular(self._balanced, schur.left, schur.right):
                raise SingularEquationError(why_singular(operator))

    def invert(self, rhs: Array) -> Array:
        """Return ``L⁻¹(rhs)`` for a matrix of the operator's dtype, with no checks at all."""
        return self._invert(times_power_of_two(rhs, -self._in_range.exponent))

    def solve(self, rhs: ArrayLike) -> Array:
        """Return the solution for one right side, or for each of a stack.

        Raises
        ------
        OverflowError
            If the solution is too large to store.

        Warns
        -----
        AccuracyWarning
            If the equation is so nearly singular that fewer than six digits are assured, or that
            rounding its data could leave fewer than four.
        """
        sides = self._checked(rhs, "rhs")
        if sides.ndim == 2:
            return self.solve_checked(sides)
        out = np.empty(sides.shape, sides.dtype)
        for index in np.ndindex(sides.shape[:-2]):
            out[index] = self.solve_checked(sides[index])
        return out

    def solve_checked(self, rhs: Array) -> Array:
        """Do as `solve` for one finite matrix of the right shape and at least the right dtype."""
        if not rhs.size:
            return rhs.copy()
        side, shift = self._in_range.right_side(rhs)
        X = self._solve_quietly(side)
        if self._suspect:
            X = self._assessed(side, X, improve=True).flagged()
        return unshifted(X, shift) if shift else X

    def flag_if_inaccurate(self, rhs: Array, X: Array) -> None:
        """Warn about X as `solve` would."""
        side, shift = self._in_range.right_side(rhs)
        self._assessed(side, times_power_of_two(X, -shift), improve=False).flagged()

    def report(self, rhs: ArrayLike, X: ArrayLike | None = None) -> Report:
        """Solve for one right side, or take a given solution `X`, and estimate its accuracy."""
        side = self._checked(rhs, "rhs")
        solution = side if X is None else self._checked(X, "X")
        if side.ndim != 2 or solution.ndim != 2:
            raise ValueError("A report covers one equation, not a stack.")
        if not solution.size:
            return Report(solution.copy(), 0.0, np.inf, 0.0)
        dtype = np.result_type(side, solution)
        side, shift = self._in_range.right_side(side.astype(dtype, copy=False))
        if X is None:
            found, error, _ = self._assessed(side, self._solve_quietly(side), improve=True)
            solution = unshifted(found, shift)
        else:
            solution = solution.astype(dtype, copy=False)
            found, error, _ = self._assessed(
                side, times_power_of_two(solution, -shift), improve=False
            )
        residual = frobenius(self._operator_for(side).residual(found, side))
        return Report(solution, residual / (frobenius(side) or 1.0), self._separation(), error)

    def _separation(self) -> float:
        if self._scaling is None:
            separation = self._balanced_separation(rounds=3)
        else:
            solves = self._invert, self._invert_adjoint
            separation = estimate_separation(self._in_range.operator, *solves, rounds=3)
        return float(times_power_of_two(np.array(separation), self._in_range.exponent))

    def _balanced_separation(self, rounds: int) -> float:
        # Unitary bases change no singular value, so the triangular equation serves.
        solves = self._schur.solve_reduced, self._adjoint_solver.solve_reduced_adjoint
        return estimate_separation(self._balanced, *solves, rounds=rounds)

    def _checked(self, value: ArrayLike, name: str) -> Array:
        if type(value) is np.ndarray and value.dtype is self.operator.A.dtype:
            array = value
        else:
            array = as_numbers(value, name)
            array = array.astype(np.result_type(array, self.operator.A), copy=False)
        if not is_finite(array):
            check_finite(array, name)
        if array.shape[-2:] != self._shape:
            m, n = self._shape
            raise ValueError(f"{name} has shape {array.shape}, but it must be {m}x{n}.")
        return array

    def _operator_for(self, rhs: Array) -> Operator:
        operator = self._in_range.operator
        same = rhs.dtype == operator.A.dtype
        return operator if same else operator.map(lambda M: M.astype(rhs.dtype))

    def _assessed(self, rhs: Array, X: Array, *, improve: bool) -> _Assessment:
        """Return X, or a better solution if that is wanted and found, and its estimated error."""
        operator = self._operator_for(rhs)
        bound, row = estimate_error(operator, rhs, X, self._invert, self._invert_adjoint)
        if bound <= FLAGGED_ERROR or not X.any():
            return _Assessment(X, bound)
        # That bound can be far too cautious, so the error is measured before anyone is alarmed.
        exact, found = polished(X, lambda Y: self._invert(precise_residual(operator, Y, rhs)), 0.1)
        if not found:
            return _Assessment(X, bound)
        X = operator.with_symmetry(rhs, exact) if improve else X
        error = float(np.abs(X - exact).max() / np.abs(X).max())
        bound = min(bound, 2 * error + estimate_sensitivity(operator, rhs, exact, row))
        if 2 * error > FLAGGED_ERROR:
            return _Assessment(X, bound)
        return _Assessment(X, bound, _FLAGGED_SENSITIVITY)

    @functools.cached_property
    def _schur(self) -> SchurSolver:
        solver = self._solver
        return solver if isinstance(solver, SchurSolver) else SchurSolver.of(self._balanced)

    @functools.cached_property
    def _adjoint_solver(self) -> SchurSolver:
        return self._schur.adjoint()

    def _invert(self, rhs: Array) -> Array:
        return _through(self._solver, self._scaling, rhs)

    def _invert_adjoint(self, rhs: Array) -> Array:
        return _through(self._adjoint_solver, self._scaling and self._scaling.adjoint(), rhs)

    def _solve_quietly(self, rhs: Array) -> Array:
        if not is_finite(X := self._invert(rhs)):
            check_storable(X)
        if self._scaling is not None or self._solver.needs_refining:
            # Undoing the balance, too, can magnify the residual in the user's own units.
            X = refined(self._operator_for(rhs), rhs, X, self._invert)
        if self._ill_conditioned:
            operator = self._operator_for(rhs)
            X, _ = polished(X, lambda Y: self._invert(operator.residual(Y, rhs)), 1e-3)
        return self.operator.with_symmetry(rhs, X)


def _through(solver: Solver, scaling: Scaling | None, rhs: Array) -> Array:
    if rhs.dtype.kind == "c" and solver.operator.A.dtype.kind != "c":
        X = _through(solver, scaling, rhs.real).astype(rhs.dtype)
        X.imag = _through(solver, scaling, rhs.imag)
        return X
    if scaling is None:
        return solver.solve(rhs)
    return scaling.of_solution(solver.solve(scaling.of_right_side(rhs)))


def warn_inaccurate(evidence: str) -> None:
    """Warn that the solution cannot be trusted, and say how that is known."""
    warn_caller(f"The equation is nearly singular, so the solution may be inaccurate: {evidence}.")
