"""The direct solver for stacks of linear systems: LAPACK's LU, with a condition estimate."""

import numpy as np

from neurodyn._checks import Array
from neurodyn._fortran import fortran
from neurodyn._jit import array_type, compiled
from neurodyn.errors import SingularEquationError, warn_caller

_EPSILON = float(np.finfo(float).eps)
_FLAGGED_ERROR = 1e-6
_ONE_NORM, _PLAIN = ord("1"), ord("N")

_geequb, _getrf, _getrs, _gecon = map(fortran, ["geequb", "getrf", "getrs", "gecon"])


def solve_systems(As: Array, Bs: Array, out: Array) -> Array:
    """Solve ``A X = B`` into `out`, and return the signs of the determinants (0 if complex)."""
    signs, stack = np.zeros(len(out), np.int8), array_type(out.dtype, 3, "A")
    entry = compiled(_solve, stack, stack, stack, array_type(np.int8, 1))
    rcond, finite = entry(As, Bs, out, signs)
    if not rcond > _EPSILON:
        raise SingularEquationError(
            "A is singular to working precision. PseudoInverseTracker handles that."
        )
    if not finite:
        raise OverflowError("The solution is too large for float64; rescale the equation.")
    if _EPSILON / rcond > _FLAGGED_ERROR:
        warn_caller(f"A is nearly singular: its condition number is about {1 / rcond:.1e}.")
    return signs * (out.dtype.kind != "c")


def _solve(As: Array, Bs: Array, out: Array, signs: Array) -> tuple[float, bool]:
    """Return the least reciprocal condition number, and whether the solutions are finite."""
    _, m, n = out.shape
    # Both are held transposed, which is how Fortran wants them.
    factors, X = np.empty((m, m), out.dtype), np.empty((n, m), out.dtype)
    rows, columns, figures, spare = np.empty(m), np.empty(m), np.empty(3), np.empty(2 * m)
    work, pivots, info = np.empty(4 * m, out.dtype), np.empty(m, np.int32), np.empty(1, np.int32)
    least, finite, sign = 1.0, True, 1
    for k in range(len(out)):
        if k < len(As):
            for j in range(m):
                for i in range(m):
                    factors[j, i] = As[k, i, j]
            # Units must not decide what counts as singular, so rows and columns are evened out.
            _geequb(m, m, factors, m, rows, columns, figures, figures[1:], figures[2:], info)
            if info[0]:
                return 0.0, False
            size, sign = 0.0, 1
            for j in range(m):
                total = 0.0
                for i in range(m):
                    factors[j, i] *= rows[i] * columns[j]
                    total += abs(factors[j, i])
                size = max(size, total)
            _getrf(m, m, factors, m, pivots, info)
            if info[0]:
                return 0.0, False
            _gecon(_ONE_NORM, m, factors, m, size, figures, work, spare, info)
            least = min(least, figures[0])
            for i in range(m):
                sign = -sign if (factors[i, i].real < 0) != (pivots[i] != i + 1) else sign
        signs[k] = sign
        for j in range(n):
            for i in range(m):
                X[j, i] = Bs[k % len(Bs), i, j] * rows[i]
        _getrs(_PLAIN, m, n, factors, m, pivots, X, m, info)
        for i in range(m):
            for j in range(n):
                out[k, i, j] = X[j, i] * columns[i]
                finite &= np.isfinite(out[k, i, j])
    return least, finite
