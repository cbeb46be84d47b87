"""The dense solvers that users call."""

import math
from collections.abc import Callable

import numpy as np
from numpy.linalg import LinAlgError
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_choice, check_finite
from neurodyn._linalg.blas import adjoint, is_finite
from neurodyn._memory import check_fits
from neurodyn.equations._arguments import (
    as_matrices,
    as_stack,
    check_shape,
    square_size,
    stack_shape,
)
from neurodyn.equations._methods import METHODS, solve_each, solve_easy, solve_quickly
from neurodyn.equations._operator import Operator
from neurodyn.equations._small import solve_small_alone
from neurodyn.errors import SingularEquationError

_INT8 = np.dtype(np.int8)
_ROTH_HINT = """Roth's method (method="roth") tells whether it has any, and gives the smallest."""


def solve_sylvester(A: ArrayLike, B: ArrayLike, C: ArrayLike, *, method: str = "auto") -> Array:
    """Solve ``A X + X B = C``, in O(m³ + n³).

    Parameters
    ----------
    A, B, C : array_like
        Real or complex matrices of shapes (m, m), (n, n) and (m, n). Leading axes hold stacks of
        equations, and broadcast.
    method : {"auto", "schur", "sign", "roth"}
        "auto" chooses from the size and structure. "schur" is the Bartels-Stewart method. "sign"
        is the Newton sign iteration, for A and B both stable or both antistable. "roth" gives the
        solution of least norm of a small equation, even a singular one.

    Returns
    -------
    ndarray
        X, as float64 or complex128. It is exactly Hermitian if ``B = Aᴴ`` and C is Hermitian.

    Raises
    ------
    SingularEquationError
        If `A` and `-B` share an eigenvalue, to working precision.
    OverflowError
        If X is too large to store.

    Warns
    -----
    AccuracyWarning
        If the equation is so nearly singular that fewer than six digits are assured, or that
        rounding its data could leave fewer than four.

    See Also
    --------
    factor_sylvester : For many right sides, and for error estimates.

    Examples
    --------
    >>> solve_sylvester([[3.0]], [[1.0]], [[8.0]])
    array([[2.]])
    """
    matrices = a, b, c = as_matrices("ABC", A, B, C)
    m, n = len(a), len(b)
    if a.shape != (m, m) or b.shape != (n, n) or c.shape != (m, n):
        check_shape(c, "C", square_size(a, "A"), square_size(b, "B"), "A and B")
        return _solve(Operator.sylvester, "ABC", matrices, method)
    X = solve_small_alone(a, None, b, 1.0, 1.0, c) if method == "auto" else None
    return _solve(Operator.sylvester, "ABC", matrices, method) if X is None else X


def solve_lyapunov(
    A: ArrayLike, Q: ArrayLike, *, E: ArrayLike | None = None, method: str = "auto"
) -> Array:
    """Solve ``A X + X Aᴴ + Q = 0``, or with a mass matrix ``A X Eᴴ + E X Aᴴ + Q = 0``.

    The sign of `Q` is MATLAB's, and opposite to SciPy's. `A` need not be stable. A Hermitian `Q`
    gives an exactly Hermitian X. Stacks, methods and errors are those of `solve_sylvester`.

    Examples
    --------
    >>> solve_lyapunov([[-1, 2], [0, -3]], 6 * np.eye(2))
    array([[4. , 0.5],
           [0.5, 1. ]])
    """
    names, matrices = _square_matrices(A, E, Q)
    a, q = matrices[0], matrices[-1]
    plain = E is None and a.ndim == q.ndim == 2 and method == "auto"
    X = solve_small_alone(a, None, adjoint(a), -1.0, -1.0, q) if plain else None
    return _solve(negated_lyapunov, names, matrices, method) if X is None else X


def solve_stein(
    A: ArrayLike, Q: ArrayLike, *, E: ArrayLike | None = None, method: str = "auto"
) -> Array:
    """Solve ``A X Aᴴ − X + Q = 0``, or with a mass matrix ``A X Aᴴ − E X Eᴴ + Q = 0``.

    This is the discrete Lyapunov equation. `A` need not be stable. A Hermitian `Q` gives an exactly
    Hermitian X. Stacks, methods and errors are those of `solve_sylvester`.

    Examples
    --------
    >>> solve_stein([[0.5]], [[3.0]])
    array([[4.]])
    """
    names, matrices = _square_matrices(A, E, Q)
    a, q = matrices[0], matrices[-1]
    plain = E is None and a.ndim == q.ndim == 2 and method == "auto"
    X = solve_small_alone(a, adjoint(a), None, -1.0, 1.0, q) if plain else None
    return _solve(negated_stein, names, matrices, method) if X is None else X


def solve_generalized_sylvester(
    A: ArrayLike, B: ArrayLike, C: ArrayLike, D: ArrayLike, R: ArrayLike, *, method: str = "auto"
) -> Array:
    """Solve ``A X B + C X D = R``, where any one coefficient may be singular.

    `A` and `C` are m by m, and `B` and `D` are n by n. Stacks, methods and errors are those of
    `solve_sylvester`.

    Examples
    --------
    >>> solve_generalized_sylvester([[2.0]], [[3.0]], [[1.0]], [[4.0]], [[5.0]])
    array([[0.5]])
    """
    matrices = a, b, c, d, r = as_matrices("ABCDR", A, B, C, D, R)
    m, n = square_size(a, "A"), square_size(b, "B")
    check_shape(c, "C", m, m, "A")
    check_shape(d, "D", n, n, "B")
    check_shape(r, "R", m, n, "A and B")
    return _solve(Operator.generalized, "ABCDR", matrices, method)


def negated_lyapunov(A: Array, E: Array | None = None) -> Operator:
    """Return the operator that maps the solution of a Lyapunov equation to Q."""
    return Operator.lyapunov(A, E).negated()


def negated_stein(A: Array, E: Array | None = None) -> Operator:
    """Return the operator that maps the solution of a Stein equation to Q."""
    return Operator.stein(A, E).negated()


def _square_matrices(A: ArrayLike, E: ArrayLike | None, Q: ArrayLike) -> tuple[str, list[Array]]:
    names = "AQ" if E is None else "AEQ"
    matrices = as_matrices(names, A, Q) if E is None else as_matrices(names, A, E, Q)
    n = square_size(matrices[0], "A")
    check_shape(matrices[-1], "Q", n, n, "A")
    if E is not None:
        check_shape(matrices[1], "E", n, n, "A")
    return names, matrices


def _solve(build: Callable[..., Operator], names: str, matrices: list[Array], method: str) -> Array:
    """Solve for the last of the matrices, with the operator that is built from the others."""
    *coefficients, last = matrices
    single = last.ndim == 2
    for M in coefficients:
        single = single and M.ndim == 2
    if single:
        X = np.empty(last.shape, last.dtype)
        if method == "auto" and solve_quickly(build(*coefficients), last, X) is not None:
            return X
        del X
        leading: tuple[int, ...] = ()
        count, stacks = 1, [M[None] for M in matrices]
    else:
        leading = stack_shape(names, matrices)
        count = math.prod(leading)
        check_fits(count * math.prod(last.shape[-2:]) * last.itemsize, "X", "Solve it in parts.")
        stacks = [as_stack(M, leading) for M in matrices]
    rhs = stacks.pop()
    operator, (_, m, n) = build(*stacks), rhs.shape
    out, orientation = np.empty((count, m, n), rhs.dtype), np.empty(count, _INT8)
    # The solvers of easy equations decline what is not finite, so only the rest need a check.
    if method == "auto" and not single:
        left_over = solve_easy(operator, rhs, out, orientation)
    else:
        left_over = range(count)
        as_choice(method, "method", METHODS)
    if left_over:
        for name, matrix in zip(names, matrices, strict=True):
            if not is_finite(matrix):
                check_finite(matrix, name)
        try:
            solve_each(operator, rhs, out, orientation, left_over, method)
        except (LinAlgError, OverflowError) as error:
            if isinstance(error, SingularEquationError) and method != "roth":
                error.args = (f"{error} {_ROTH_HINT}",)
            if leading and hasattr(error, "index"):
                place = ", ".join(map(str, np.unravel_index(error.index, leading)))
                error.args = (f"At [{place}] of the stack: {error}",)
            raise
    return out.reshape(*leading, m, n) if leading else out[0]
