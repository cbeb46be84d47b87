"""The careful direct solver for linear systems: LAPACK's LU, with a condition estimate."""

import functools
from typing import Any

import numpy as np

from neurodyn._checks import EPSILON, Array, check_storable
from neurodyn._linalg.inverse import Pivoting, even_columns, even_rows, factorize_lu, new_pivoting
from neurodyn._linalg.matrices import TRANSPOSED
from neurodyn._native.fortran import fortran
from neurodyn._native.jit import array_type, compiled, type_of
from neurodyn._native.vectors import magnitude
from neurodyn.errors import FLAGGED_ERROR, SingularEquationError, warn_caller

_ONE_NORM = ord("1")
_SUSPICIOUS_GROWTH = 1e5

_getrs, _gecon = map(fortran, ["getrs", "gecon"])


def solve_systems(As: Array, Bs: Array, out: Array) -> Array:
    """Solve ``A X = B`` into `out`, and return the signs of the determinants (0 if complex)."""
    signs, room = np.zeros(len(out), np.int8), new_pivoting(out.shape[1], out.dtype)
    rcond = _entry(out.dtype)(As, Bs, out, signs, room)
    if not rcond > EPSILON:
        raise SingularEquationError(
            "A is singular to working precision. PseudoInverseTracker handles that."
        )
    check_storable(out)
    if EPSILON / rcond > FLAGGED_ERROR:
        warn_caller(f"A is nearly singular: its condition number is about {1 / rcond:.1e}.")
    return signs


@functools.cache
def _entry(dtype: np.dtype[Any]) -> Any:
    stack, room = array_type(dtype, 3, "A"), type_of(new_pivoting(1, dtype))
    return compiled(_solve, stack, stack, stack, array_type(np.int8, 1), room)


def _solve(As: Array, Bs: Array, out: Array, signs: Array, room: Pivoting) -> float:
    """Return the least reciprocal condition number, or 1 if all are plainly harmless."""
    _, m, n = out.shape
    # Fortran sees the transpose of A. X is held transposed, with a probe in its last row.
    factors, X = np.empty((m, m), out.dtype), np.empty((n + 1, m), out.dtype)
    figures, spare, work = np.empty(1), np.empty(2 * m), np.empty(4 * m, out.dtype)
    pivots, info = np.empty(m + 1, np.int32), np.empty(1, np.int32)
    least, sign = 1.0, 0
    for k in range(len(out)):
        if k < len(As):
            for i in range(np.uint64(m)):
                for j in range(np.uint64(m)):
                    factors[i, j] = As[k, i, j]
            even_columns(factors, room.columns)
            even_rows(factors, room)
            regular, sign = factorize_lu(factors, pivots)
            if not regular:
                return 0.0
        signs[k], growth = sign, 0.0
        for i in range(m):
            X[n, i] = np.sin(1.0 + 2.7 * i * i)
            for j in range(n):
                X[j, i] = Bs[k % len(Bs), i, j] * room.rows[i]
        _getrs(TRANSPOSED, m, n + 1, factors, m, pivots, X, m, info)
        for i in range(m):
            growth += magnitude(X[n, i])
            for j in range(n):
                out[k, i, j] = X[j, i] / room.columns[i]
        if k < len(As) and not growth < _SUSPICIOUS_GROWTH:
            _gecon(_ONE_NORM, m, factors, m, 2.0, figures, work, spare, info)
            least = min(least, figures[0] if figures[0] > 0 else 0.0)
    return least
