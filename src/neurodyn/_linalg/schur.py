"""Triangular forms of a matrix or a pencil, and the choice of the routine that finds them.

Only this module uses our own QR iteration, in `francis`. That was measured to beat LAPACK's on
processors with AVX-512, so it runs on those alone, and LAPACK takes over if it does not converge.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.linalg
from numpy.linalg import LinAlgError

from neurodyn._checks import Array
from neurodyn._linalg import francis
from neurodyn._linalg.blas import adjoint
from neurodyn._linalg.hermitian import are_adjoint, is_upper_triangular
from neurodyn._linalg.hessenberg import work_length
from neurodyn._linalg.matrices import assign_strided
from neurodyn._native.fortran import fortran
from neurodyn._native.jit import driver, has_wide_vectors, subroutine

_gees, _gges, _heevd = fortran("gees"), fortran("gges"), fortran("syevd", "heevd")
_VECTORS, _UNSORTED, _LOWER = ord("V"), ord("N"), ord("L")

_SMALLEST_SPECTRAL = 48
# Past this LAPACK's wider windows and threaded products catch up with vector instructions.
_LARGEST_FRANCIS = 2048


class Form(NamedTuple):
    """The factors of ``(M, N) = Q (S, T) Zᴴ``, with unitary Q and Z; None is an identity.

    S and T are upper triangular and C-ordered, but for real 2 by 2 blocks on the diagonal of one.
    """

    S: Array
    T: Array | None = None
    Q: Array | None = None
    Z: Array | None = None
    diagonal: bool = False

    def adjoint(self) -> "Form":
        """Return the form of ``(Mᴴ, Nᴴ)``; reversing the order keeps it upper triangular."""
        S, T = self.S, self.T
        return Form(
            _reversed(adjoint(S)),
            None if T is None else _reversed(adjoint(T)),
            Q := _reversed_columns(self.Z, S),
            Q if self.Q is self.Z else _reversed_columns(self.Q, S),
            self.diagonal,
        )

    def determinant_sign(self) -> int:
        """Return ``det Q det Z`` of a real form."""
        if self.Q is self.Z or self.Q is None or self.Z is None:
            return 1
        return int(np.linalg.slogdet(self.Q).sign * np.linalg.slogdet(self.Z).sign)


def triangular_form(M: Array, N: Array | None = None) -> Form:
    """Reduce a matrix or a pencil, by the cheapest means that its structure allows."""
    if N is not None:
        return _generalized_schur(M, N)
    upper, lower = is_upper_triangular(M), is_upper_triangular(M.T)
    if upper:
        return Form(M.copy(), diagonal=lower)
    if lower:
        reversal = _reversed_columns(None, M)
        return Form(_reversed(M), None, reversal, reversal)
    real = M.dtype.kind != "c"
    if (len(M) >= _SMALLEST_SPECTRAL or not real) and are_adjoint(M, M):
        return _spectral(M)
    space = francis_workspace(len(M)) if real else None
    S, U = (space and francis.schur_by_francis(M, space)) or schur_by_lapack(M)
    return Form(S, None, U, U)


def francis_workspace(n: int) -> francis.Workspace | None:
    """Return room for our own QR iteration where that beats LAPACK's, and otherwise None."""
    return francis.workspace(n) if has_wide_vectors() and n <= _LARGEST_FRANCIS else None


@subroutine
def reduce_to_schur(
    M: Array, S: Array, U: Array, space: francis.Workspace | None, work: Array, status: Array
) -> bool:
    """Write the Schur form of a real matrix to S, and its vectors to the rows of U.

    `space` comes from `francis_workspace`, and the rest is for LAPACK. Returns whether the
    iteration converged.
    """
    if space is not None:  # noqa: SIM102  (in this form Numba compiles no iteration for None)
        if francis.reduce_by_francis(M, S, U, space, None):
            return True
    return _reduce_by_lapack(M, S, U, work, status)


def schur_by_lapack(M: Array) -> tuple[Array, Array]:
    """Return S and U with ``M = U S Uᴴ``."""
    S, U = np.empty(M.shape, M.dtype), np.empty(M.shape, M.dtype)
    work, status = np.empty(2 * work_length(len(M)), M.dtype), np.empty(2, np.int32)
    _lapack_reduction(np.ascontiguousarray(M), S, U, work, status)
    _check(status)
    return S, U.T


@subroutine
def _reduce_by_lapack(M: Array, S: Array, U: Array, work: Array, status: Array) -> bool:
    n, unused = len(M), status[1:]
    assign_strided(S, M.T, 1.0)
    first, second, rest = work[:n], work[n : 2 * n], work[2 * n :]
    if M.itemsize == 16:
        _gees(
            _VECTORS, _UNSORTED, unused, n, S, n, unused, first, U, n, rest, len(rest), second,
            unused, status,
        )  # fmt: skip
    else:
        _gees(
            _VECTORS, _UNSORTED, unused, n, S, n, unused, first, second, U, n, rest, len(rest),
            unused, status,
        )  # fmt: skip
    for i in range(n):
        for j in range(i):
            S[i, j], S[j, i] = S[j, i], S[i, j]
    return status[0] == 0


_lapack_reduction = driver(_reduce_by_lapack)


def without_blocks(form: Form) -> Form:
    """Return a triangular form, which is complex if `form` has 2 by 2 blocks."""
    S, T, Q, Z, _ = form
    if Q is None or Z is None or not any(M is not None and M.diagonal(-1).any() for M in (S, T)):
        return form
    if T is None:
        S, Q = S.astype(np.complex128), Q.astype(np.complex128, order="C")
        _split_blocks(S, Q)
        return Form(S, None, Q, Q)
    S, T, left, right = scipy.linalg.qz(S, T, output="complex", check_finite=False)
    return Form(S, T, Q @ left, Z @ right)


@driver
def _split_blocks(S: Array, Q: Array) -> None:
    """Rotate each standard block to triangular form, with exactly conjugate eigenvalues."""
    n = len(S)
    for k in range(n - 1):
        below = S[k + 1, k].real
        if below == 0:
            continue
        offset = 1j * math.sqrt(abs(S[k, k + 1].real)) * math.sqrt(abs(below))
        eigenvalue, shrink = S[k, k] + offset, 1 / math.hypot(offset.imag, below)
        c, s = offset * shrink, below * shrink
        for j in range(n):
            x, y = S[k, j], S[k + 1, j]
            S[k, j], S[k + 1, j] = c.conjugate() * x + s * y, c * y - s * x
        for M in S, Q:
            for i in range(n):
                x, y = M[i, k], M[i, k + 1]
                M[i, k], M[i, k + 1] = c * x + s * y, c.conjugate() * y - s * x
        S[k, k], S[k + 1, k], S[k + 1, k + 1] = eigenvalue, 0.0, eigenvalue.conjugate()


def _reversed(matrix: Array) -> Array:
    return matrix[::-1, ::-1].copy()


def _reversed_columns(basis: Array | None, like: Array) -> Array:
    return (np.eye(len(like), dtype=like.dtype) if basis is None else basis)[:, ::-1].copy("K")


def _check(info: Array) -> None:
    if info[0]:
        raise LinAlgError("The eigenvalues of a coefficient did not converge.")


def _spectral(M: Array) -> Form:
    n, real = len(M), M.real.dtype
    U, values, info = np.array(M, order="F"), np.empty(n, real), np.zeros(1, np.int32)
    length, count = 2 * n * n + 70 * n + 1, 5 * n + 3
    work = [np.empty(length, M.dtype), length]
    if M.dtype.kind == "c":
        work += [np.empty(length, real), length]
    _heevd(_VECTORS, _LOWER, n, U, n, values, *work, np.empty(count, np.int32), count, info)
    _check(info)
    return Form(np.diag(values.astype(M.dtype)), None, U, U, diagonal=True)


def _generalized_schur(M: Array, N: Array) -> Form:
    if is_upper_triangular(M) and is_upper_triangular(N):
        return Form(M.copy(), N.copy())
    n = len(M)
    S, T = np.array(M, order="F"), np.array(N, order="F")
    Q, Z = np.empty_like(S), np.empty_like(S)
    info, unused = np.zeros(1, np.int32), np.zeros(n, np.int32)
    length = 100 * n + 5000
    first, second, third, work = (np.empty(size, M.dtype) for size in (n, n, 4 * n, length))
    if M.dtype.kind == "c":
        rest = [first, second, Q, n, Z, n, work, length, third]
    else:
        rest = [first, second, third, Q, n, Z, n, work, length]
    _gges(_VECTORS, _VECTORS, _UNSORTED, unused, n, S, n, T, n, unused, *rest, unused, info)
    _check(info)
    return Form(np.ascontiguousarray(S), np.ascontiguousarray(T), Q, Z)
