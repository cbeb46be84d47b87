"""Small equations, by Gaussian elimination on a banded Kronecker matrix.

With the left coefficient in Hessenberg form, the Kronecker matrix has few diagonals below the main
one, and eliminating them costs less than the iterations of two Schur forms. A random second right
side measures the condition on the way. If that is large, a step of refinement follows, and measures
the condition entry by entry, which clears a merely stiff equation. The kernel declines the rest:
ill-conditioned, singular, overflowing or not finite.

For an order of `size`, the right sides are columns `size` and ``size + 1`` of the Kronecker matrix
K, and the solutions go to the rows of the same numbers. Row k of `steps` records the multipliers
that cleared column k, and on its diagonal the row of the pivot.
"""

import functools
import math
import threading
from typing import Any

import numpy as np

from neurodyn._checks import EPSILON, Array
from neurodyn._linalg.balance import find_scales
from neurodyn._linalg.hermitian import add_adjoint, equals_adjoint, nearly_hermitian
from neurodyn._linalg.matrices import add_row, swap_rows
from neurodyn._native.calls import address_of, call_at
from neurodyn._native.handles import Handle, handle
from neurodyn._native.jit import array_type, compiled, kernel, subroutine, type_of, types
from neurodyn._native.lanes import LANES, short_loop
from neurodyn._native.vectors import magnitude, padded, padded_zeros
from neurodyn.equations._conditioning import DECLINED, REFINED_CONDITION, probe
from neurodyn.equations._operator import Operator

# Past this, the Schur method can be more accurate: its errors keep the equation's structure.
_LARGEST_CONDITION = 1e7
# No entry counts as smaller than this, so the condition in norm stays far from that of singularity.
_LEAST_WEIGHT = 1e-4
_LARGEST_RESIDUAL = 10 * EPSILON


def solve_banded(operator: Operator, rhs: Array, out: Array, signs: Array | None = None) -> int:
    """Solve one equation, as a quick method does, or a stack, which needs the int8 array `signs`.

    `signs` receives the sign of each determinant, or `DECLINED`. The first of them is returned.
    """
    m, n = out.shape[-2:]
    if m < n:
        return solve_banded(operator.transposed(), rhs.mT, out.mT, signs)
    entry, address, eye, sign, space = _workspace(m, n, out.ndim, out.dtype, threading.get_ident())
    A, B, C, D, first, second = operator
    B, C, D = eye if B is None else B, eye if C is None else C, eye if D is None else D
    signs = sign if signs is None else signs
    return entry(address, A, B, C, D, first, second, rhs, out, signs, space)


@functools.lru_cache(maxsize=32)
def _workspace(m: int, n: int, ndim: int, dtype: np.dtype[Any], thread: int) -> tuple[Any, ...]:
    K, work = padded_zeros((2, m * n + 2, m * n + 2), dtype), padded_zeros((8, m, m), dtype)
    space = handle((K, work, np.ones((2, m)), probe(m, n)))
    kinds = type_of(space)
    address = address_of(_solve_stack, *_signature(dtype, 3), kinds)
    entry = compiled(_call, types.intp, *_signature(dtype, ndim), kinds, nogil=ndim == 3)
    return entry, address, np.empty((1, 0, 0)[-ndim:], dtype), np.empty(1, np.int8), space


def _signature(dtype: np.dtype[Any], ndim: int) -> tuple[Any, ...]:
    given, out = array_type(dtype, ndim, "A", readonly=True), array_type(dtype, ndim, "A")
    return *[given] * 4, types.float64, types.float64, given, out, array_type(np.int8, 1, "A")


def _call(
    address: int, A: Array, B: Array, C: Array, D: Array, first: float, second: float,
    rhs: Array, out: Array, signs: Array, space: Handle,
) -> int:  # fmt: skip
    """Call `_solve_stack`, with one equation as a stack; Python is slow to make those views."""
    if out.ndim == 2:
        call_at(  # Numba 0.61 cannot compile a lone None as an index
            address, A[None, :], B[None, :], C[None, :], D[None, :], first, second,
            rhs[None, :], out[None, :], signs, space,
        )  # fmt: skip
    else:
        call_at(address, A, B, C, D, first, second, rhs, out, signs, space)
    return signs[0]


def _solve_stack(
    As: Array, Bs: Array, Cs: Array, Ds: Array, first: float, second: float,
    rhs: Array, out: Array, signs: Array, space: Handle,
) -> None:  # fmt: skip
    """Solve each equation of a stack; an empty matrix is an identity."""
    (count, m, n), (system, work, scales, noise) = out.shape, space.value
    left, right = scales[0], scales[1]
    H, P, G, Q, F, reflectors = work[0], work[1], work[2], work[3], work[4], work[5]
    probed, residual, standard = work[6], work[7], Cs.shape[1] == 0
    K, steps = system[0], system[1]
    reflections = m - 2 if standard else 0
    for sample in range(count):
        A, B = As[min(sample, len(As) - 1)], Bs[min(sample, len(Bs) - 1)]
        C, D = Cs[min(sample, len(Cs) - 1)], Ds[min(sample, len(Ds) - 1)]
        R, X = rhs[min(sample, len(rhs) - 1)], out[sample]
        find_scales(A, left)
        find_scales(B if len(B) else D, right)
        size = _load(H, A, m, left) * _load(P, B, n, right)
        size += _load(G, C, m, left) * _load(Q, D, n, right)
        if standard:
            _reduce_to_hessenberg(H, m, reflectors)
        band = m * n if not standard else 2 * n - 1 if len(B) else n
        _assemble(K, m, n, first, H, P, second, G, Q, len(B) == 0, band)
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
                _reflect_rows(F, m, reflectors, k)
                if refining:
                    _reflect_rows(probed, m, reflectors, k)
            for i in range(m):
                for j in range(n):
                    K[i * n + j, m * n], K[i * n + j, m * n + 1] = F[i, j], probed[i, j]
            if refining:
                _eliminate_again(K, steps, m * n, band)
            else:
                sign = _eliminate(K, steps, m * n, band)
            condition = _substitute(K, m * n) / m
            good = condition < (_LARGEST_CONDITION if refining else REFINED_CONDITION)
            for i in range(m):
                for j in range(n):
                    F[i, j] = K[m * n, i * n + j]
            for k in range(reflections):
                _reflect_rows(F, m, reflectors, reflections - 1 - k)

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
        signs[sample] = sign if good else DECLINED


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
    partial: Array, wide: Array,
) -> float:  # fmt: skip
    """Subtract ``weight * left X right``; return the product of the factors' largest entries."""
    left_size = right_size = 0.0
    for j in range(len(right)):
        for l in range(n):
            wide[j, l], right_size = right[j, l], max(right_size, magnitude(right[j, l]))
    for i in range(m if len(right) else 0):
        for j in range(partial.shape[1]):
            partial[i, j] = 0.0
        for j in range(n):
            add_row(partial, i, X[i, j], wide, j, 0)
    rows = partial if len(right) else X
    for i in range(m):
        if len(left) == 0:
            add_row(total, i, -weight, rows, i, 0)
        for k in range(len(left)):
            add_row(total, i, -weight * left[i, k], rows, k, 0)
            left_size = max(left_size, magnitude(left[i, k]))
    return (left_size if len(left) else 1.0) * (right_size if len(right) else 1.0)


@subroutine
def _reduce_to_hessenberg(H: Array, n: int, reflectors: Array) -> None:
    """Overwrite ``H[:n, :n]`` with ``Uᴴ H U``, where U is the product of the reflections.

    Row k of `reflectors` receives ``conj(v)`` for the reflection ``I − v vᴴ`` that clears column
    k. Row ``n − 1`` is scratch. At these orders, LAPACK's reduction would take three or four times
    as long, and the fused one in `_linalg` twice.
    """
    for k in range(n - 2):
        largest = 0.0
        for i in range(reflectors.shape[1]):
            reflectors[k, i] = 0.0
        for i in range(k + 2, n):
            largest = max(largest, magnitude(H[i, k]))
        if largest == 0.0:
            continue
        shrink = 1.0 / max(largest, magnitude(H[k + 1, k]))
        energy = 0.0
        for i in range(k + 1, n):
            entry = shrink * H[i, k]
            reflectors[k, i] = entry.conjugate()
            energy += entry.real * entry.real + entry.imag * entry.imag
        head, length = abs(reflectors[k, k + 1]), math.sqrt(energy)
        reflectors[k, k + 1] += reflectors[k, k + 1] * (length / head) if head > 1e-100 else length
        unit = 1.0 / math.sqrt(length * (length + head))
        for i in range(k + 1, n):
            reflectors[k, i] *= unit
        _reflect_rows(H, n, reflectors, k)
        for i in range(n):
            overlap = H[i, k + 1] * reflectors[k, k + 1].conjugate()
            for j in range(k + 2, n):
                overlap += H[i, j] * reflectors[k, j].conjugate()
            add_row(H, i, -overlap, reflectors, k, k + 1)
        for i in range(k + 2, n):
            H[i, k] = 0.0


@subroutine
def _reflect_rows(M: Array, n: int, reflectors: Array, k: int) -> None:
    """Multiply the `n` rows of `M`, which is as wide as `reflectors`, by reflection `k`."""
    scratch = n - 1
    for j in range(reflectors.shape[1]):
        reflectors[scratch, j] = 0.0
    for i in range(k + 1, n):
        add_row(reflectors, scratch, reflectors[k, i], M, i, 0)
    for i in range(k + 1, n):
        add_row(M, i, -reflectors[k, i].conjugate(), reflectors, scratch, 0)


@subroutine
def _assemble(
    K: Array, m: int, n: int, first: float, A: Array, B: Array, second: float, C: Array, D: Array,
    plain: bool, band: int,
) -> None:  # fmt: skip
    """Write the Kronecker matrix for X read by rows, from `band` places below its diagonal.

    `plain` says that B is an identity.
    """
    for row in range(m * n + 2):
        for column in range(max(row - band, 0) & -LANES, K.shape[1], LANES):
            short_loop()
            for lane in range(np.uint64(LANES)):
                K[np.uint64(row), np.uint64(column) + lane] = 0.0
    _add_kronecker(K, m, n, first, A, B, plain)
    _add_kronecker(K, m, n, second, C, D, False)


@kernel
def _add_kronecker(
    K: Array, m: int, n: int, weight: float, left: Array, right: Array, right_is_identity: bool
) -> None:
    # Unsigned indices need no test for wrapping.
    count = np.uint64(n)
    for i in range(np.uint64(m)):
        for k in range(np.uint64(m)):
            factor = weight * left[i, k]
            if factor == 0:
                continue
            for j in range(count):
                if right_is_identity:
                    K[i * count + j, k * count + j] += factor
                else:
                    for l in range(count):
                        K[i * count + j, k * count + l] += factor * right[l, j]


@subroutine
def _eliminate(K: Array, steps: Array, size: int, band: int) -> int:
    """Make K upper triangular with inverted pivots, and return the sign of a real determinant."""
    sign = 1
    for k in range(size):
        stop = min(k + band + 1, size)
        best, largest = k, magnitude(K[k, k])
        for i in range(k + 1, stop):
            if magnitude(K[i, k]) > largest:
                best, largest = i, magnitude(K[i, k])
        if best != k:
            sign = -sign
            swap_rows(K, k, best, k)
        if K[k, k].real < 0:
            sign = -sign
        # Compiled complex division raises on zero, where a real one gives infinity.
        inverse = 1.0 / K[k, k] if largest > 0 else np.nan
        for i in range(k + 1, stop):
            steps[np.uint64(k), np.uint64(i)] = factor = -K[i, k] * inverse
            add_row(K, i, factor, K, k, k + 1)
        K[k, k], steps[k, k] = inverse, best
    return 0 if K.itemsize == 16 else sign


@subroutine
def _eliminate_again(K: Array, steps: Array, size: int, band: int) -> None:
    """Do to new right sides what `_eliminate` did to the first."""
    one, other = np.uint64(size), np.uint64(size + 1)
    for k in range(np.uint64(size)):
        best = np.uint64(steps[k, k].real)
        wanted, probed = K[best, one], K[best, other]
        K[best, one], K[best, other] = K[k, one], K[k, other]
        K[k, one], K[k, other] = wanted, probed
        for i in range(np.uint64(k + 1), np.uint64(min(k + band + 1, size))):
            K[i, one] += steps[k, i] * wanted
            K[i, other] += steps[k, i] * probed


@subroutine
def _substitute(K: Array, size: int) -> float:
    """Find both solutions from the triangular K, and return the 1-norm of the second."""
    growth, one, other = 0.0, np.uint64(size), np.uint64(size + 1)
    for row in range(size - 1, -1, -1):
        i, whole = np.uint64(row), np.uint64(padded(row + 1))
        wanted, probed = K[i, one], K[i, other]
        for j in range(whole, np.uint64(K.shape[1])):
            wanted -= K[i, j] * K[one, j]
            probed -= K[i, j] * K[other, j]
        # A vector load would have to wait for the entries that were only just stored.
        for back in range(min(padded(row + 1), size) - 1, row, -1):
            short_loop()
            k = np.uint64(back)
            wanted -= K[i, k] * K[one, k]
            probed -= K[i, k] * K[other, k]
        K[one, i], K[other, i] = wanted * K[i, i], probed * K[i, i]
        growth += magnitude(K[other, i])
    return growth
