"""Large sparse Lyapunov equations, by the low-rank alternating direction implicit iteration.

A step with the shift p solves one sparse system in ``A + p E``, and adds columns to the factor of
X. The residual is ``W Wᴴ``, and each step multiplies the part of W in a mode λ by
``(λ − p̄) / (λ + p)``. That is below one in size exactly when the mode is stable. A random column is
carried along in W, so convergence proves that every mode is stable and that none was passed over.
"""

import math
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse
from numpy.linalg import LinAlgError
from scipy.sparse.linalg import splu

from neurodyn._checks import EPSILON, Array
from neurodyn._linalg.blas import adjoint
from neurodyn._memory import check_fits
from neurodyn._threads import single_threaded_blas
from neurodyn.equations._arguments import Matrix, dense_fits
from neurodyn.equations._conditioning import probe
from neurodyn.equations._dense.sign import NOT_SEPARATED, NotSeparatedError

SINGULAR_MASS = "E is singular to working precision, but it must be invertible."

_SMALLEST_ORDER = 400
_LARGEST_DENSITY, _LARGEST_FILL = 0.03, 0.2
_STATES_PER_STEP, _STATES_PER_INPUT, _MOST_STEPS = 4, 30, 1000
_HISTORY = 12
# A shift is used again, which spares a factorisation, while a step leaves less than this.
_WORTH_REPEATING = 0.75
# Below this ratio of its imaginary part to its real part, a shift does as well on the real axis.
_NEARLY_REAL = 0.01
_UNSTABLE_GROWTH = 1e40
# The pattern of a discretised model is nearly symmetric, and padding its supernodes only adds work.
_SUPERLU = {
    "permc_spec": "MMD_AT_PLUS_A",
    "diag_pivot_thresh": 0.1,
    "relax": 1,
    "panel_size": 2,
    "options": {"SymmetricMode": True},
}


def is_sparse_enough(*matrices: Matrix | None) -> bool:
    """Say whether square matrices, however they are stored, are large and mostly zeros."""
    given = [M for M in matrices if M is not None]
    if (order := max(M.shape[0] for M in given)) < _SMALLEST_ORDER:
        return False
    entries = max(np.count_nonzero(M) if isinstance(M, np.ndarray) else M.nnz for M in given)
    return bool(entries <= _LARGEST_DENSITY * order**2)


def adi_pair(A: Matrix, B: Matrix, F: Array, G: Array, cutoff: float) -> tuple[Array, Array] | None:
    """Return Y and Z with ``A Y Z + Y Z B ≈ F G``, or None if dense work should decide.

    X is a corner of the Gramian of the system that has A and Bᴴ side by side.
    """
    if not is_sparse_enough(A, B):
        return None
    sign = -1.0 if A.diagonal().real.mean() > 0 else 1.0
    joined = scipy.sparse.block_diag([scipy.sparse.csc_array(sign * M) for M in (A, B.conj().T)])
    left, right = (np.sqrt(np.abs(M).max(axis=0)) for M in (F, G.T))
    evening = np.divide(right, left, out=np.ones(len(G)), where=left * right > 0)
    Z = adi_factor(joined, None, np.vstack([F * evening, adjoint(G) / evening]), cutoff)
    return None if Z is None else (-sign * Z[: len(F)], adjoint(Z[len(F) :]))


def adi_factor(A: Matrix, E: Matrix | None, F: Array, cutoff: float) -> Array | None:
    """Return Z with ``A Z Zᴴ Eᴴ + E Z Zᴴ Aᴴ + F Fᴴ ≈ 0``, or None if dense work should decide.

    Each column of F is reduced to `cutoff` times its size, and adds a column to Z at each step.

    Raises
    ------
    NotSeparatedError
        If the system is not stable.
    """
    if not is_sparse_enough(A, E):
        return None
    n, width = F.shape
    last_resort = not dense_fits(n * n, F.itemsize)
    if width * _STATES_PER_INPUT > n and not last_resort:
        return None
    sizes = np.abs(F).max(axis=0)
    W = np.hstack([F / np.where(sizes, sizes, 1.0), probe(n, 1)])
    # An unstable mode keeps its share of the random column, which is about 1/√n.
    targets = min(cutoff, 1e-4 / math.sqrt(n)) * np.linalg.norm(W, axis=0) + (~W.any(axis=0))
    steps = _MOST_STEPS if last_resort else min(n // _STATES_PER_STEP, _MOST_STEPS)
    with single_threaded_blas(), np.errstate(all="ignore"):
        pencil = _Pencil(A, E, math.inf if last_resort else _LARGEST_FILL * n * n)
        blocks = _iterate(pencil, W, targets, steps)
    if blocks is not None:
        return np.hstack([block[:, :width] * sizes for block in blocks])
    if last_resort:
        raise LinAlgError(
            "The sparse iteration did not converge: the system is unstable or very lightly damped, "
            "or E is singular. It is too large for the dense iteration, which could tell."
        )
    return None


class _Pencil:
    """The matrices A and E, and the factors of ``A + shift E`` for one shift at a time."""

    def __init__(self, A: Matrix, E: Matrix | None, most_entries: float) -> None:
        self.A = scipy.sparse.csc_array(A)
        self.E = scipy.sparse.csc_array(scipy.sparse.eye_array(A.shape[0]) if E is None else E)
        if E is not None and _factorize(self.E) is None:
            raise LinAlgError(SINGULAR_MASS)
        self._most_entries = most_entries
        self._least_damping = 16 * EPSILON * abs(self.A).max() / abs(self.E).max()

    def solver(self, shift: complex) -> Any:
        """Return the factors, or None if they are too full or the shift is lost in rounding."""
        if not -shift.real > self._least_damping:
            return None
        factors = _factorize(self.A + shift * self.E)
        return factors if factors is not None and factors.nnz <= self._most_entries else None

    def best_shift(self, residual: Array, recent: list[Array]) -> complex:
        """Return the Ritz value that, as a shift, promises to remove most of this residual."""
        Q = np.linalg.qr(np.column_stack([residual, *recent]))[0]
        small_a, small_e = adjoint(Q) @ (self.A @ Q), adjoint(Q) @ (self.E @ Q)
        values, vectors = scipy.linalg.eig(small_a, small_e, check_finite=False)
        modes = small_e @ vectors
        shares = np.linalg.lstsq(modes, adjoint(Q) @ residual)[0]
        # The exact mirror image of an unstable eigenvalue would make the step singular.
        values = np.where(values.real > 0, -(1 + 1e-9) * values.conj(), values)
        real, column = Q.dtype.kind != "c", values[:, None]
        paired = real & (np.abs(values.imag) > -_NEARLY_REAL * values.real)
        kept = (column - values) / (column + values.conj())
        kept *= np.where(paired, (column - values.conj()) / (column + values), 1)
        left = np.linalg.norm(modes @ (shares[:, None] * kept), axis=0) / np.linalg.norm(residual)
        best = np.argmin(np.nan_to_num(np.where(paired, np.sqrt(left), left), nan=np.inf))
        return values[best].conj() if paired[best] or not real else values[best].real


def _factorize(M: Matrix) -> Any:
    try:
        return splu(M, **_SUPERLU)
    except RuntimeError:  # it is exactly singular
        return None


def _iterate(pencil: _Pencil, W: Array, targets: Array, steps: int) -> list[Array] | None:
    blocks: list[Array] = []
    excess, factors = np.linalg.norm(W, axis=0) / targets, None
    while len(blocks) < steps:
        worst = int(np.argmax(excess))
        if factors is None:
            shift = pencil.best_shift(W[:, worst], [V[:, worst] for V in blocks[-_HISTORY:]])
            if (factors := pencil.solver(shift)) is None:
                return None
        check_fits(4 * W.nbytes * len(blocks), "The factor", "Solve for fewer columns at a time.")
        V, gain = factors.solve(W), math.sqrt(-2 * shift.real)
        if V.dtype == W.dtype:
            added = [gain * V]
        else:
            # The step with the conjugate shift follows from this one, and the two are real.
            slope, gain = shift.real / shift.imag, math.sqrt(2) * gain
            added = [gain * (V.real + slope * V.imag), gain * math.hypot(1, slope) * V.imag]
        W = W + gain * (pencil.E @ added[0])
        blocks += added
        before, excess = excess, np.linalg.norm(W, axis=0) / targets
        if excess.max() <= 1:
            return blocks
        if not excess.max() < _UNSTABLE_GROWTH:
            raise NotSeparatedError(NOT_SEPARATED)
        if excess[worst] > _WORTH_REPEATING ** len(added) * before[worst]:
            factors = None
    return None
