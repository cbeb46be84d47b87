"""Small equations, by Gaussian elimination on a banded Kronecker matrix.

With the left coefficient in Hessenberg form, the Kronecker matrix has few diagonals below the main
one, and eliminating them costs less than the iterations of two Schur forms. A random second right
side measures the condition on the way. If that is large, a step of refinement follows, and measures
the condition entry by entry, which clears a merely stiff equation. The kernel leaves the rest
(ill-conditioned, singular, overflowing or not finite) to the Schur method.
"""

import numpy as np

from neurodyn._checks import EPSILON, Array
from neurodyn._linalg.balance import find_scales
from neurodyn._linalg.hermitian import add_adjoint, equals_adjoint, nearly_hermitian
from neurodyn._native.jit import kernel, subroutine
from neurodyn._native.lanes import short_loop
from neurodyn._native.vectors import magnitude
from neurodyn.equations._conditioning import REFINED_CONDITION
from neurodyn.equations._householder import reduce_to_hessenberg, reflect_rows
from neurodyn.equations._kronecker import assemble, eliminate, eliminate_again, substitute
from neurodyn.equations._rows import add_row

# The mark in `orientation` of a sample that the kernel has left unsolved.
UNSOLVED = 2

# Past this, the Schur method can be more accurate: its errors keep the equation's structure.
_LARGEST_CONDITION = 1e7
# No entry counts as smaller than this, so the condition in norm stays far from that of singularity.
_LEAST_WEIGHT = 1e-4
_LARGEST_RESIDUAL = 10 * EPSILON


def solve_banded(
    As: Array, Bs: Array, Cs: Array, Ds: Array, first: float, second: float,
    rhs: Array, out: Array, orientation: Array, system: Array, work: Array, scales: Array,
    noise: Array, unsolved: Array,
) -> None:  # fmt: skip
    """Solve a stack, and count the samples marked `UNSOLVED`; an empty matrix is an identity."""
    count, m, n = out.shape
    left, right = scales[0], scales[1]
    H, P, G, Q, F, reflectors = work[0], work[1], work[2], work[3], work[4], work[5]
    probed, residual, standard = work[6], work[7], Cs.shape[1] == 0
    K, steps = system[0], system[1]
    reflections = m - 2 if standard else 0
    unsolved[0] = 0
    for sample in range(count):
        A, B = As[min(sample, len(As) - 1)], Bs[min(sample, len(Bs) - 1)]
        C, D = Cs[min(sample, len(Cs) - 1)], Ds[min(sample, len(Ds) - 1)]
        R, X = rhs[min(sample, len(rhs) - 1)], out[sample]
        find_scales(A, left)
        find_scales(B if len(B) else D, right)
        size = _load(H, A, m, left) * _load(P, B, n, right)
        size += _load(G, C, m, left) * _load(Q, D, n, right)
        if standard:
            reduce_to_hessenberg(H, m, reflectors)
        band = m * n if not standard else 2 * n - 1 if len(B) else n
        assemble(K, m, n, first, H, P, second, G, Q, len(B) == 0, band)
        sign, good = 0, False
        for refining in range(2):
            for i in range(m):
                for j in range(F.shape[1]):
                    F[i, j] = probed[i, j] = 0.0
                for j in range(n):
                    F[i, j] = (residual[i, j] if refining else R[i, j]) * (right[j] / left[i])
                    probed[i, j] = size * noise[i, j]
            if refining:
                _weigh(probed, A, B, C, D, X, left, right, size)
            for k in range(reflections):
                reflect_rows(F, m, reflectors, k)
                if refining:
                    reflect_rows(probed, m, reflectors, k)
            for i in range(m):
                for j in range(n):
                    K[i * n + j, m * n], K[i * n + j, m * n + 1] = F[i, j], probed[i, j]
            if refining:
                eliminate_again(K, steps, m * n, band)
            else:
                sign = eliminate(K, steps, m * n, band)
            condition = substitute(K, m * n) / m
            good = condition < (_LARGEST_CONDITION if refining else REFINED_CONDITION)
            for i in range(m):
                for j in range(n):
                    F[i, j] = K[m * n, i * n + j]
            for k in range(reflections):
                reflect_rows(F, m, reflectors, reflections - 1 - k)

            # Partial pivoting can fail on a periodic system, and undoing the balance magnifies
            # errors, so the residual is measured.
            largest = 0.0
            for i in range(m):
                for j in range(n):
                    step = F[i, j] * (left[i] / right[j])
                    X[i, j] = F[i, j] = X[i, j] + step if refining else step
                    residual[i, j], largest = R[i, j], max(largest, magnitude(F[i, j]))
            gain = _subtract_term(residual, first, A, F, B, m, n, H, P)
            gain += _subtract_term(residual, second, C, F, D, m, n, H, P)
            for i in range(m):
                for j in range(n):
                    good &= magnitude(residual[i, j]) <= _LARGEST_RESIDUAL * gain * largest < np.inf
            if good or not condition * _LEAST_WEIGHT < _LARGEST_CONDITION:
                break
        if good and _keeps_symmetry(A, B, C, D, first == second) and nearly_hermitian(R):
            add_adjoint(X, 0.5)
        orientation[sample] = sign if good else UNSOLVED
        unsolved[0] += not good


@kernel
def _keeps_symmetry(A: Array, B: Array, C: Array, D: Array, equal_weights: bool) -> bool:
    return (equal_weights and equals_adjoint(A, D) and equals_adjoint(C, B)) or (
        equals_adjoint(A, B) and equals_adjoint(C, D)
    )


@subroutine
def _weigh(
    probed: Array, A: Array, B: Array, C: Array, D: Array, X: Array, left: Array, right: Array,
    size: float,
) -> None:  # fmt: skip
    """Scale each entry of the probe by the size of its terms, relative to the largest possible."""
    m, n = X.shape
    largest = 0.0
    for i in range(m):
        for j in range(n):
            largest = max(largest, magnitude(X[i, j]) * (right[j] / left[i]))
    for i in range(m):
        for j in range(n):
            terms = _size_of_term(A, X, B, i, j) + _size_of_term(C, X, D, i, j)
            probed[i, j] *= terms * (right[j] / left[i]) / (size * largest) + _LEAST_WEIGHT


@kernel
def _size_of_term(left: Array, X: Array, right: Array, i: int, j: int) -> float:
    """Return one entry of ``|left| |X| |right|``."""
    if len(left) == 0:
        return _size_of_product(X, right, i, j)
    total = 0.0
    for k in range(np.uint64(len(left))):
        short_loop()
        total += magnitude(left[i, k]) * _size_of_product(X, right, k, j)
    return total


@kernel
def _size_of_product(X: Array, right: Array, i: int, j: int) -> float:
    total = 0.0 if len(right) else magnitude(X[i, j])
    for k in range(np.uint64(len(right))):
        short_loop()
        total += magnitude(X[i, k]) * magnitude(right[k, j])
    return total


@subroutine
def _load(target: Array, matrix: Array, n: int, scales: Array) -> float:
    """Copy the balanced matrix, an identity if it is empty, and return its largest row sum."""
    largest = 0.0
    for i in range(n):
        for j in range(target.shape[1]):
            target[i, j] = 1.0 if i == j else 0.0
    if len(matrix) == 0:
        return 1.0
    for i in range(n):
        total, shrink = 0.0, 1.0 / scales[i]
        for j in range(n):
            target[i, j] = matrix[i, j] * (scales[j] * shrink)
            total += magnitude(target[i, j])
        largest = max(largest, total)
    return largest


@subroutine
def _subtract_term(
    total: Array, weight: float, left: Array, X: Array, right: Array, m: int, n: int,
    partial: Array, padded: Array,
) -> float:  # fmt: skip
    """Subtract ``weight * left X right``; return the product of the factors' largest entries."""
    left_size = right_size = 0.0
    for j in range(len(right)):
        for l in range(n):
            padded[j, l], right_size = right[j, l], max(right_size, magnitude(right[j, l]))
    for i in range(m if len(right) else 0):
        for j in range(partial.shape[1]):
            partial[i, j] = 0.0
        for j in range(n):
            add_row(partial, i, X[i, j], padded, j, 0)
    rows = partial if len(right) else X
    for i in range(m):
        if len(left) == 0:
            add_row(total, i, -weight, rows, i, 0)
        for k in range(len(left)):
            add_row(total, i, -weight * left[i, k], rows, k, 0)
            left_size = max(left_size, magnitude(left[i, k]))
    return (left_size if len(left) else 1.0) * (right_size if len(right) else 1.0)
