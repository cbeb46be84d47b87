"""Triangular forms of the coefficients on one side of an equation."""

from typing import NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from neurodyn._checks import Array
from neurodyn._fortran import fortran
from neurodyn.equations._dense import adjoint
from neurodyn.equations._structure import are_mirrored, is_upper_triangular

_gees = fortran("gees")
_gges = fortran("gges")
_heevd = fortran("syevd", "heevd")
_VECTORS, _UNSORTED, _LOWER = ord("V"), ord("N"), ord("L")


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
            _flipped(adjoint(S)),
            None if T is None else _flipped(adjoint(T)),
            Q := _reversed_columns(self.Z, S),
            Q if self.Q is self.Z else _reversed_columns(self.Q, S),
            self.diagonal,
        )

    def orientation(self) -> int:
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
        return Form(_flipped(M), None, reversal, reversal)
    return _spectral(M) if are_mirrored(M, M) else _schur(M)


def _flipped(matrix: Array) -> Array:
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


def _schur(M: Array) -> Form:
    n = len(M)
    S, U = np.array(M, order="F"), np.empty((n, n), M.dtype, order="F")
    info, unused = np.zeros(1, np.int32), np.zeros(n, np.int32)
    length = 100 * n + 5000
    first, second, work = (np.empty(size, M.dtype) for size in (n, n, length))
    if M.dtype.kind == "c":
        rest = [first, U, n, work, length, second]
    else:
        rest = [first, second, U, n, work, length]
    _gees(_VECTORS, _UNSORTED, unused, n, S, n, unused, *rest, unused, info)
    _check(info)
    return Form(np.ascontiguousarray(S), None, U, U)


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
