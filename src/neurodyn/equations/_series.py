"""Very thin equations with well separated spectra, by summing Smith's series term by term.

Squaring the large coefficient would cost more than all the terms together, which need only one LU
factorisation. A random right side is carried along: if its terms die out too, then the equation is
far from singular.
"""

import numpy as np
from scipy.linalg import block_diag, lapack

from neurodyn._checks import EPSILON, Array
from neurodyn._linalg.blas import frobenius, matmul
from neurodyn._linalg.hermitian import is_upper_triangular
from neurodyn.equations._conditioning import LARGEST_RESIDUAL, SUSPECT_CONDITION, probe
from neurodyn.equations._doubling import spectral_disc
from neurodyn.equations._inversion import determinant_sign, examined_inverse
from neurodyn.equations._operator import Operator

_MOST_TERMS = 60
_FORECAST_TERM = 8


def solve_by_series(operator: Operator, rhs: Array, out: Array) -> int | None:
    """Solve one equation, finite or not, into `out`; return its orientation, or None to decline."""
    m, n = out.shape
    if m < n:
        return solve_by_series(operator.transposed(), rhs.T, out.T)
    if not operator.is_sylvester or is_upper_triangular(operator.A):
        return None
    A, B = operator.A, operator.right
    (alpha, left_radius), (beta, right_radius) = spectral_disc(A), spectral_disc(B)
    distance = alpha + beta
    if not 1e-140 < left_radius + right_radius < abs(distance):
        return None
    getrf, getrs = lapack.get_lapack_funcs(("getrf", "getrs"), (A,))
    shifted = A.copy()
    shifted.flat[:: m + 1] += beta
    lu, pivots, info = getrf(shifted.T, overwrite_a=True)
    small = examined_inverse((B + alpha * np.eye(n)) / distance)
    if info or small is None:
        return None

    inverse = block_diag(small.matrix, small.matrix)
    Q = inverse - np.eye(2 * n)
    with np.errstate(all="ignore"):
        term = matmul(getrs(lu, pivots, np.hstack([rhs, probe(m, n)]), trans=1)[0], inverse)
        total, start = term.copy(), frobenius(term[:, n:])
        for count in range(1, _MOST_TERMS + 1):
            term = matmul(distance * getrs(lu, pivots, term, trans=1)[0] - term, Q)
            total += term
            decay = frobenius(term[:, n:]) / start
            if decay < 1e-12 and frobenius(term[:, :n]) <= EPSILON * frobenius(total[:, :n]):
                break
            if count >= _FORECAST_TERM and not decay < EPSILON ** (count / _MOST_TERMS):
                return None
        out[...] = operator.first * total[:, :n]
    gain = abs(alpha) + abs(beta) + left_radius + right_radius
    regular = decay < 1e-12 and gain * frobenius(total[:, n:]) < SUSPECT_CONDITION
    missed = frobenius(operator.residual(out, rhs))
    if not (regular and missed <= LARGEST_RESIDUAL * gain * frobenius(out) < np.inf):
        return None
    return (
        0
        if A.dtype.kind == "c"
        else (int(operator.first) ** (m * n) * determinant_sign(lu, pivots) ** n * small.sign**m)
    )
