"""The choice of solver for each equation of a stack."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from neurodyn._checks import Array
from neurodyn._linalg.blas import frobenius
from neurodyn._linalg.hermitian import hermitian_part, is_nearly_hermitian
from neurodyn.equations._arguments import check_dense_fits
from neurodyn.equations._banded import UNSOLVED
from neurodyn.equations._conditioning import LARGEST_RESIDUAL
from neurodyn.equations._doubling import solve_by_doubling, spectral_disc
from neurodyn.equations._factorization import Factorization
from neurodyn.equations._hessenberg import solve_by_hessenberg
from neurodyn.equations._operator import Operator
from neurodyn.equations._roth import solve_by_roth
from neurodyn.equations._schur import mirroring, without_waking_blas
from neurodyn.equations._series import solve_by_series
from neurodyn.equations._sign import solve_by_sign
from neurodyn.equations._small import SMALL_SIDE, SMALL_UNKNOWNS, solve_small, solve_small_stack
from neurodyn.equations._standard import Standard
from neurodyn.equations._thin import MOST_LU_COLUMNS

METHODS = ("auto", "schur", "sign", "roth")
_DIRECT = {"sign": solve_by_sign, "roth": solve_by_roth}

# Banded elimination beats two Schur forms up to these sizes.
_BANDED_UNKNOWNS, _BANDED_SIDE = 290, 60
_THIN_SIDE, _THIN_RATIO = 150, 24
# Past this, two Schur forms at once cost less than one and a Hessenberg form in turn.
_HESSENBERG_SIDE = 128
# For such shapes one Hessenberg form costs less than the iterations, even where they converge.
_LOPSIDED_SIDE, _LOPSIDED_RATIO = 450, 6
# One correction of this relative size leaves an error of about its square.
_TRUSTED_STEP = 1e-8


def solve_stack(operator: Operator, rhs: Array, out: Array, orientation: Array) -> None:
    """Solve checked equations ``L(X) = rhs`` into `out`, with the same bits alone or together.

    All arrays are 3-D, finite and of one dtype; a stack of length one is constant. The int8 array
    `orientation` receives the sign of each operator's determinant, or 0 for complex data.

    Raises
    ------
    SingularEquationError, OverflowError
        With the first such sample in the attribute ``index``. Those before it are solved.

    Examples
    --------
    >>> A, out, signs = np.array([[[1.0]], [[-2.0]]]), np.empty((2, 1, 1)), np.empty(2, np.int8)
    >>> solve_stack(Operator.lyapunov(A), np.ones((1, 1, 1)), out, signs)
    >>> out.ravel().tolist(), signs.tolist()
    ([0.5, -0.25], [1, -1])
    """
    if left_over := solve_easy(operator, rhs, out, orientation):
        solve_each(operator, rhs, out, orientation, left_over, "auto")


def solve_easy(operator: Operator, rhs: Array, out: Array, orientation: Array) -> Iterable[int]:
    """Solve the plainly well-conditioned samples, finite or not, and return the other indices."""
    count, m, n = out.shape
    if 0 < m * n <= SMALL_UNKNOWNS and max(m, n) <= SMALL_SIDE:
        unsolved = solve_small_stack(operator, rhs, out, orientation)
        return np.flatnonzero(orientation == UNSOLVED).tolist() if unsolved else ()
    left_over = []
    for index in range(count):
        sign = solve_quickly(_sample(operator, index), _part(rhs, index), out[index])
        if sign is None:
            left_over.append(index)
        else:
            orientation[index] = sign
    return left_over


def solve_quickly(operator: Operator, rhs: Array, out: Array) -> int | None:
    """Solve one equation if it is plainly well conditioned, and return its orientation or None."""
    for solver in _quick_solvers(out.shape, operator.B is None, operator.C is None, out.dtype):
        if (sign := solver(operator, rhs, out)) is not None:
            return sign
    return None


@functools.lru_cache(maxsize=64)
def _quick_solvers(
    shape: tuple[int, int], sylvester: bool, standard: bool, dtype: np.dtype[Any]
) -> list[Callable[..., int | None]]:
    """Return the solvers to try on an equation of this kind, the quickest first."""
    short, long = sorted(shape)
    if not short:
        return []
    if short * long <= SMALL_UNKNOWNS and long <= SMALL_SIDE:
        return [solve_small]
    check_dense_fits(short * short + long * long, dtype.itemsize, "The equation")
    if not standard:
        return [_solve_standardized]
    # An LU factorisation for each of a few long columns costs less than a Hessenberg form.
    few_columns = long >= _THIN_SIDE * short and short <= MOST_LU_COLUMNS
    if few_columns and short <= 2:
        return []
    very_thin = long >= max(_THIN_SIDE, _THIN_RATIO * short)
    iterate = solve_by_series if very_thin else solve_by_doubling
    narrow = short < _HESSENBERG_SIDE or 2 * short <= min(long, 4 * _HESSENBERG_SIDE)
    if sylvester and dtype.kind != "c" and narrow and not few_columns:
        lopsided = max(_LOPSIDED_RATIO * short, SMALL_SIDE) <= long <= _LOPSIDED_SIDE
        return [solve_by_hessenberg, iterate] if lopsided else [iterate, solve_by_hessenberg]
    banded = short * long <= _BANDED_UNKNOWNS and long <= _BANDED_SIDE
    return [iterate, solve_small] if banded else [iterate]


def _solve_standardized(operator: Operator, rhs: Array, out: Array) -> int | None:
    """Try the quick solvers on the standard form of a generalised equation."""
    if min(out.shape) >= _HESSENBERG_SIDE:
        # Only doubling is left, and a scattered divisor would scatter the standard form's spectrum.
        centre, radius = spectral_disc(operator.C)  # type: ignore[arg-type]
        if not radius < abs(centre):
            return None
    with np.errstate(all="ignore"):
        standard = Standard.of(operator)
        if not (standard and standard.is_safe):
            return None
        inner, side = standard.operator, standard.right_side(rhs)
        for solver in _quick_solvers(out.shape, inner.is_sylvester, True, out.dtype):
            solve = functools.partial(solver, kept=[]) if solver is solve_by_hessenberg else solver
            if (sign := solve(inner, side, out)) is not None:
                break
        else:
            return None
        residual, rounding = operator.residual(out, rhs), LARGEST_RESIDUAL * operator.typical_gain()
        # Doubling accepts no stiff equation, so only there does a small residual settle it.
        if solver is not solve_by_doubling or not frobenius(residual) <= rounding * frobenius(out):
            step = np.empty_like(residual)
            solved = solve(inner, standard.right_side(residual), step) is not None
            if not (solved and frobenius(step) <= _TRUSTED_STEP * frobenius(out)):
                return None
            out += step
    if mirroring(operator) and is_nearly_hermitian(rhs):
        hermitian_part(out)
    return standard.orientation(sign)


def solve_each(
    operator: Operator,
    rhs: Array,
    out: Array,
    orientation: Array,
    indices: Iterable[int],
    method: str,
) -> None:
    """Solve the given samples one by one; constant coefficients are factorised once."""
    factors = None
    for index in indices:
        side = _part(rhs, index)
        try:
            if method in _DIRECT:
                out[index] = _DIRECT[method](_sample(operator, index), side)
                continue
            if factors is None or any(M is not None and len(M) > 1 for M in operator[:4]):
                factors = Factorization(_sample(operator, index), shortcuts=method == "auto")
            with without_waking_blas(side.shape):
                out[index], orientation[index] = factors.solve_checked(side), factors.orientation
        except (LinAlgError, OverflowError) as error:
            error.index = index  # type: ignore[union-attr]
            raise


def _sample(operator: Operator, index: int) -> Operator:
    A, B, C, D, first, second = operator
    return Operator(
        _part(A, index), _part(B, index), _part(C, index), _part(D, index), first, second
    )


def _part(stack: Any, index: int) -> Any:
    return stack if stack is None else stack[index if len(stack) > 1 else 0]
