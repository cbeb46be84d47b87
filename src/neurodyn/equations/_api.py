"""The dense solvers and factorisations that users call, for one equation or a stack."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_choice, check_finite
from neurodyn._linalg.blas import is_finite
from neurodyn._memory import check_fits
from neurodyn._threads import both
from neurodyn.equations._arguments import (
    as_matrices,
    as_single_matrices,
    as_stack,
    check_shape,
    square_size,
    stack_shape,
)
from neurodyn.equations._conditioning import DECLINED
from neurodyn.equations._dense.banded import solve_banded
from neurodyn.equations._dense.bartels_stewart import without_waking_blas
from neurodyn.equations._dense.sign import solve_by_sign
from neurodyn.equations._factorization import Factorization
from neurodyn.equations._methods import quick_methods
from neurodyn.equations._operator import Operator
from neurodyn.equations._roth import solve_by_roth
from neurodyn.errors import SingularEquationError

_ROTH_HINT = """Roth's method (method="roth") tells whether it has any, and gives the smallest."""

_UNFACTORED = {"sign": solve_by_sign, "roth": solve_by_roth}
_OPTIONS = ("auto", "schur", *_UNFACTORED)

_THREADED_WORK = 200_000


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
    return _solve(Operator.sylvester(a, b), "ABC", matrices, method)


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
    return _solve_square(Operator.lyapunov, A, E, Q, method)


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
    return _solve_square(Operator.stein, A, E, Q, method)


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
    return _solve(Operator.generalized(a, b, c, d), "ABCDR", matrices, method)


def factor_sylvester(A: ArrayLike, B: ArrayLike) -> Factorization:
    """Factorise ``A X + X B = C`` once, for any C.

    Raises
    ------
    SingularEquationError
        If `A` and `-B` share an eigenvalue, to working precision.

    Examples
    --------
    >>> factors = factor_sylvester([[3.0]], [[1.0]])
    >>> factors.solve([[8.0]])
    array([[2.]])
    >>> factors.report([[8.0]]).separation
    4.0
    """
    a, b = as_single_matrices("AB", A, B, copy=True)
    square_size(a, "A")
    square_size(b, "B")
    return Factorization(Operator.sylvester(a, b))


def factor_lyapunov(A: ArrayLike, *, E: ArrayLike | None = None) -> Factorization:
    """Factorise ``A X Eᴴ + E X Aᴴ + Q = 0`` once, for any Q; `E` defaults to the identity.

    Examples
    --------
    >>> factor_lyapunov([[-1.0]]).solve([[6.0]])
    array([[3.]])
    """
    return _factor_square(Operator.lyapunov, A, E)


def factor_stein(A: ArrayLike, *, E: ArrayLike | None = None) -> Factorization:
    """Factorise ``A X Aᴴ − E X Eᴴ + Q = 0`` once, for any Q; `E` defaults to the identity.

    Examples
    --------
    >>> factor_stein([[0.5]]).solve([[3.0]])
    array([[4.]])
    """
    return _factor_square(Operator.stein, A, E)


def factor_generalized_sylvester(
    A: ArrayLike, B: ArrayLike, C: ArrayLike, D: ArrayLike
) -> Factorization:
    """Factorise ``A X B + C X D = R`` once, for any R.

    Examples
    --------
    >>> factor_generalized_sylvester([[2.0]], [[3.0]], [[1.0]], [[4.0]]).solve([[5.0]])
    array([[0.5]])
    """
    a, b, c, d = as_single_matrices("ABCD", A, B, C, D, copy=True)
    m, n = square_size(a, "A"), square_size(b, "B")
    check_shape(c, "C", m, m, "A")
    check_shape(d, "D", n, n, "B")
    return Factorization(Operator.generalized(a, b, c, d))


def _factor_square(
    build: Callable[..., Operator], A: ArrayLike, E: ArrayLike | None
) -> Factorization:
    a, *mass = as_single_matrices("AE", A, *([] if E is None else [E]), copy=True)
    n = square_size(a, "A")
    if mass:
        check_shape(mass[0], "E", n, n, "A")
    return Factorization(build(a, *mass).negated())


def _solve_square(
    build: Callable[..., Operator], A: ArrayLike, E: ArrayLike | None, Q: ArrayLike, method: str
) -> Array:
    names = "AQ" if E is None else "AEQ"
    matrices = as_matrices(names, A, Q) if E is None else as_matrices(names, A, E, Q)
    n = square_size(matrices[0], "A")
    check_shape(matrices[-1], "Q", n, n, "A")
    if E is not None:
        check_shape(matrices[1], "E", n, n, "A")
    return _solve(build(*matrices[:-1]).negated(), names, matrices, method)


def _solve(operator: Operator, names: str, matrices: list[Array], method: str) -> Array:
    """Solve for the last of the matrices, where `operator` is made of the others."""
    for M in matrices:
        if M.ndim > 2:
            return _solve_as_stack(operator, names, matrices, method, stack_shape(names, matrices))
    if method == "auto":
        rhs = matrices[-1]
        X = np.empty(shape := rhs.shape, dtype := rhs.dtype)
        for solve in quick_methods(shape, operator.B is None, operator.C is None, dtype):
            if solve(operator, rhs, X) != DECLINED:
                return X
        del X
    return _solve_as_stack(operator, names, matrices, method, ())


def _solve_as_stack(
    operator: Operator, names: str, matrices: list[Array], method: str, leading: tuple[int, ...]
) -> Array:
    """Solve a stack with these leading axes, or one equation that no quick method is to solve."""
    as_choice(method, "method", _OPTIONS)
    stacked = functools.partial(as_stack, leading=leading)
    operator, rhs = operator.map(stacked), stacked(matrices[-1])
    count, (_, m, n) = math.prod(leading), rhs.shape
    if leading:
        check_fits(count * m * n * rhs.itemsize, "X", "Solve it in parts.")
    out, signs = np.empty((count, m, n), rhs.dtype), np.empty(count, np.int8)
    quick = leading and method == "auto"
    unsolved = _solve_quickly(operator, rhs, out, signs) if quick else range(count)
    if unsolved:
        # The quick methods decline what is not finite, so only now is a check needed.
        for name, matrix in zip(names, matrices, strict=True):
            if not is_finite(matrix):
                check_finite(matrix, name)
        try:
            _solve_carefully(operator, rhs, out, signs, unsolved, method)
        except (LinAlgError, OverflowError) as error:
            if isinstance(error, SingularEquationError) and method != "roth":
                error.args = (f"{error} {_ROTH_HINT}",)
            if leading and hasattr(error, "index"):
                place = ", ".join(map(str, np.unravel_index(error.index, leading)))
                error.args = (f"At [{place}] of the stack: {error}",)
            raise
    return out.reshape(*leading, m, n)


def solve_stack(operator: Operator, rhs: Array, out: Array, signs: Array) -> None:
    """Solve checked equations ``L(X) = rhs`` into `out`, with the same bits alone or together.

    All arrays are 3-D, finite and of one dtype; a stack of length one is constant. The int8 array
    `signs` receives the sign of each operator's determinant, or 0 for complex data.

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
    if declined := _solve_quickly(operator, rhs, out, signs):
        _solve_carefully(operator, rhs, out, signs, declined, "auto")


def _solve_quickly(operator: Operator, rhs: Array, out: Array, signs: Array) -> list[int]:
    """Try the quick methods on each sample, finite or not, and return the indices declined."""
    count, m, n = out.shape
    methods = quick_methods((m, n), operator.B is None, operator.C is None, out.dtype)
    if methods != [solve_banded] or not count:
        for k in range(count):
            tries = (solve(_samples(operator, k), _part(rhs, k), out[k]) for solve in methods)
            signs[k] = next((sign for sign in tries if sign != DECLINED), DECLINED)
    elif count > 1 and count * (m * n + 2) ** 2 > _THREADED_WORK:

        def solve_part(part: slice) -> None:
            solve_banded(_samples(operator, part), _part(rhs, part), out[part], signs[part])

        both(lambda: solve_part(slice(count // 2)), lambda: solve_part(slice(count // 2, None)))
    else:
        solve_banded(operator, rhs, out, signs)
    return (signs == DECLINED).nonzero()[0].tolist()


def _solve_carefully(
    operator: Operator, rhs: Array, out: Array, signs: Array, indices: Iterable[int], method: str
) -> None:
    """Solve the given finite samples one by one; constant coefficients are factorised once."""
    factors = None
    for index in indices:
        side = _part(rhs, index)
        try:
            if method in _UNFACTORED:
                out[index] = _UNFACTORED[method](_samples(operator, index), side)
                continue
            if factors is None or any(M is not None and len(M) > 1 for M in operator[:4]):
                factors = Factorization(_samples(operator, index), shortcuts=method == "auto")
            with without_waking_blas(side.shape):
                out[index], signs[index] = factors.solve_checked(side), factors.orientation
        except (LinAlgError, OverflowError) as error:
            error.index = index  # type: ignore[union-attr]
            raise


def _samples(operator: Operator, at: int | slice) -> Operator:
    A, B, C, D, first, second = operator
    return Operator(_part(A, at), _part(B, at), _part(C, at), _part(D, at), first, second)


def _part(stack: Any, at: int | slice) -> Any:
    """Index a stack, which is None for an identity and has length one if it is constant."""
    if stack is None or len(stack) > 1:
        return stack if stack is None else stack[at]
    return stack if isinstance(at, slice) else stack[0]
