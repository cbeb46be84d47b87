"""The algebraic Riccati equations as users solve them, and their feedback gains."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, check_finite
from neurodyn._linalg.blas import adjoint
from neurodyn._linalg.matrices import assign_strided, norm
from neurodyn._memory import check_fits
from neurodyn._native.handles import contents, handle
from neurodyn._native.jit import DISABLED, array_type, compiled, kernel, type_of
from neurodyn.equations._arguments import (
    as_matrices,
    as_stack,
    check_shape,
    square_size,
    stack_shape,
)
from neurodyn.equations._dense.riccati import Riccati, prepare, solve_by_doubling, solve_by_schur

_LARGEST_KEPT = 64  # states and inputs up to which the room is kept for the next call
_COPIES = 20


def solve_riccati(
    A: ArrayLike, B: ArrayLike, Q: ArrayLike, R: ArrayLike, S: ArrayLike | None = None
) -> Array:
    """Solve ``Aᴴ X + X A − (X B + S) R⁻¹ (X B + S)ᴴ + Q = 0`` for its stabilising root, in O(n³).

    For ``dx/dt = A x + B u``, the least integral of ``xᴴ Q x + uᴴ R u + 2 Re xᴴ S u`` is ``xᴴ X x``
    at the start. `riccati_gain` gives the feedback that attains it.

    Parameters
    ----------
    A, B : array_like
        Real or complex matrices of shapes (n, n) and (n, p). Here and in the weights, leading axes
        hold stacks of equations, and broadcast.
    Q, R : array_like
        Hermitian weights of shapes (n, n) and (p, p). They need not be definite, but R must be
        invertible.
    S : array_like, optional
        The cross term, of shape (n, p).

    Returns
    -------
    ndarray
        X, as float64 or complex128, and exactly Hermitian.

    Raises
    ------
    SingularEquationError
        If there is no stabilising solution, or it cannot be found to four digits.

    Warns
    -----
    AccuracyWarning
        If it cannot be found to six.

    Examples
    --------
    >>> solve_riccati([[0, 1], [0, 0]], [[0], [1]], np.diag([1, 2]), 1)
    array([[2., 1.],
           [1., 2.]])
    """
    return _solve(False, A, B, Q, R, S)


def solve_discrete_riccati(
    A: ArrayLike, B: ArrayLike, Q: ArrayLike, R: ArrayLike, S: ArrayLike | None = None
) -> Array:
    """Solve ``Aᴴ X A − X − (Aᴴ X B + S) (R + Bᴴ X B)⁻¹ (Aᴴ X B + S)ᴴ + Q = 0``, stabilising root.

    This is `solve_riccati` for ``x⁺ = A x + B u``, where A and R may be singular.
    `discrete_riccati_gain` gives the feedback.

    Examples
    --------
    >>> solve_discrete_riccati(1, 1, 1, 2)
    array([[2.]])
    """
    return _solve(True, A, B, Q, R, S)


def riccati_gain(X: ArrayLike, B: ArrayLike, R: ArrayLike, S: ArrayLike | None = None) -> Array:
    """Return ``K = R⁻¹ (X B + S)ᴴ``, for the optimal feedback ``u = −K x``. Stacks broadcast.

    Examples
    --------
    >>> riccati_gain([[2, 1], [1, 2]], [[0], [1]], 1)
    array([[1., 2.]])
    """
    x, b, r, *cross = _checked("XBRS", X, B, R, S)
    return _gain(r, sum(cross, x @ b), "R")


def discrete_riccati_gain(
    X: ArrayLike, A: ArrayLike, B: ArrayLike, R: ArrayLike, S: ArrayLike | None = None
) -> Array:
    """Return ``K = (R + Bᴴ X B)⁻¹ (Aᴴ X B + S)ᴴ``, for the optimal feedback ``u = −K x``.

    Examples
    --------
    >>> discrete_riccati_gain(2, 1, 1, 2)
    array([[0.5]])
    """
    x, a, b, r, *cross = _checked("XABRS", X, A, B, R, S)
    weighted = x @ b
    return _gain(r + adjoint(b) @ weighted, sum(cross, adjoint(a) @ weighted), "R + B' X B")


def _gain(weight: Array, numerator: Array, name: str) -> Array:
    try:
        return np.linalg.solve(0.5 * weight + 0.5 * adjoint(weight), adjoint(numerator))
    except np.linalg.LinAlgError:
        raise ValueError(f"{name} is singular, but the gain needs its inverse.") from None


def _checked(names: str, *values: Any) -> list[Array]:
    """Return finite matrices or stacks that fit each other. The last, S, is left out if None."""
    matrices = as_matrices(names, *values[: len(values) - (values[-1] is None)])
    n, p = square_size(matrices[0], names[0]), matrices[names.index("B")].shape[-1]
    if not (n and p):
        raise ValueError(f"{names[0]} and B must not be empty.")
    if (shape := matrices[names.index("B")].shape)[-2] != n:
        hint = " Is it transposed?" if p == n else ""
        raise ValueError(f"B has shape {shape}, but it needs the {n} rows of {names[0]}.{hint}")
    for name, matrix in zip(names, matrices, strict=False):
        rows, columns = {"B": (n, p), "R": (p, p), "S": (n, p)}.get(name, (n, n))
        check_shape(matrix, name, rows, columns, f"{names[0]} and B")
        check_finite(matrix, name)
    stack_shape(names, matrices)
    return matrices


def _solve(discrete: bool, A: Any, B: Any, Q: Any, R: Any, S: Any) -> Array:
    given = as_matrices("ABQR", A, B, Q, R) if S is None else as_matrices("ABQRS", A, B, Q, R, S)
    b, X = given[1], None
    n, p = len(b), b.shape[-1]
    fits = given[0].shape == given[2].shape == (n, n) and given[3].shape == (p, p)
    if fits and b.shape == given[-1 if S is not None else 1].shape == (n, p) and n and p:
        X = _solve_quickly(discrete, given)
    return _solve_each(discrete, _checked("ABQRS", A, B, Q, R, S)) if X is None else X


def _solve_each(discrete: bool, matrices: list[Array]) -> Array:
    """Solve a checked stack, or one equation that doubling has declined."""
    leading, (n, p) = stack_shape("ABQRS", matrices), matrices[1].shape[-2:]
    count, dtype = math.prod(leading), matrices[0].dtype
    check_fits(count * n * n * dtype.itemsize, "X", "Solve it in parts.")
    stacks, out = [as_stack(M, leading) for M in matrices], np.empty((count, n, n), dtype)
    for k in range(count):
        sample = [stack[k % len(stack)] for stack in stacks]
        if not leading or (X := _solve_quickly(discrete, sample)) is None:
            complete = (*sample, np.zeros((n, p), dtype))[:5]
            try:
                X = solve_by_schur(Riccati.new(n, p, dtype, discrete=discrete), complete)
            except ValueError as error:
                if leading:
                    place = ", ".join(map(str, np.unravel_index(k, leading)))
                    error.args, vars(error)["index"] = (f"At [{place}] of the stack: {error}",), k
                raise
        out[k] = X
    return out.reshape(*leading, n, n)


def _solve_quickly(discrete: bool, sample: list[Array]) -> Array | None:
    """Return X by doubling, or None. The matrices fit each other, but need not be finite."""
    (n, p), dtype = sample[1].shape, sample[1].dtype
    # A small solve holds the GIL throughout, so threads can share its room.
    is_small = n <= _LARGEST_KEPT >= p and not DISABLED
    solve, room, no_cross = (_kept_solver if is_small else _solver)(n, p, dtype, discrete, is_small)
    X = np.empty((n, n), dtype)
    cross = sample[4] if len(sample) > 4 else no_cross
    return X if solve(room, sample[0], sample[1], sample[2], sample[3], cross, X) else None


def _solver(
    n: int, p: int, dtype: np.dtype[Any], discrete: bool, holds_gil: bool
) -> tuple[Callable[..., bool], Any, Array]:
    """Return the compiled `_double`, its room, and a cross term of zeros."""
    check_fits(_COPIES * dtype.itemsize * (n + p) ** 2, "This equation", "Reduce the model.")
    copies = tuple(np.zeros(shape, dtype) for shape in [(n, n), (n, p), (n, n), (p, p), (n, p)])
    room = handle((Riccati.new(n, p, dtype, discrete=discrete), copies))
    signature = type_of(room), *[array_type(dtype, 2, "A", readonly=True)] * 5, array_type(dtype, 2)
    return compiled(_double, *signature, nogil=not holds_gil), room, np.zeros((n, p), dtype)


_kept_solver = functools.lru_cache(maxsize=16)(_solver)


def _double(wrapped: Any, A: Array, B: Array, Q: Array, R: Array, S: Array, X: Array) -> bool:
    return _copy_and_double(wrapped, (A, B, Q, R, S), X)


@kernel
def _copy_and_double(wrapped: Any, given: tuple[Array, ...], X: Array) -> bool:
    room, sample = contents(wrapped)
    for i in range(len(given)):
        assign_strided(sample[i], given[i], 1.0)
        if not norm(sample[i]) < np.inf:
            return False
    return prepare(room, sample) < np.inf and solve_by_doubling(room, sample, X)
