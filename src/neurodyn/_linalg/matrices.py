"""Kernels on whole C-ordered matrices, real or complex."""

import math
from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.fortran import fortran
from neurodyn._native.jit import kernel, specialize, strict_routine, subroutine, types
from neurodyn._native.lanes import (
    LANES,
    PANEL,
    folded,
    lanes_at,
    load_some,
    panel_at,
    reals,
    repeat,
    short_loop,
    store_some,
    total,
)
from neurodyn._native.vectors import add_scaled, copy_scaled, energy, magnitude

PLAIN, TRANSPOSED, ADJOINT = ord("N"), ord("T"), ord("C")

# OpenBLAS neither packs nor threads a product up to this size, which at middling sizes is quicker
# than two threads, so such products go in bands of rows.
_UNPACKED, _NARROWEST_BAND = 100**3, 24
_MOST_SCALAR_STEPS, _MOST_VECTOR_STEPS = 12, 64  # these take less time than calling BLAS does
_SMALLEST_SUM, _LARGEST_SUM = 1e-280, 1e280
_TINY = float(np.finfo(np.float64).tiny)

_gemm, _gemv, _gesv = fortran("gemm"), fortran("gemv"), fortran("gesv")


@subroutine
def multiply(
    out: Array, a: Array, b: Array, scale: float, keep: float, a_form: int, b_form: int
) -> None:
    """Set ``out = scale * a @ b + keep * out``, with each factor `PLAIN` or `ADJOINT`."""
    m, n = out.shape
    inner = a.shape[1] if a_form == PLAIN else a.shape[0]
    is_plain = a_form == PLAIN and b_form == PLAIN
    is_narrow = is_plain and n <= LANES and m * inner <= _MOST_VECTOR_STEPS
    if is_plain and m * n * inner <= _MOST_SCALAR_STEPS:
        _multiply_entries(out, a, b, scale, keep)
    elif is_narrow and _multiply_rows(out, a, b, scale, keep):
        return
    elif is_plain and n == 1:
        _gemv(TRANSPOSED, inner, m, scale, a, inner, b, 1, keep, out, 1)
    else:
        band = m
        if a_form == PLAIN and _NARROWEST_BAND * n * inner <= _UNPACKED < m * n * inner:
            band = _UNPACKED // (n * inner) // 8 * 8
        for top in range(0, m, band):
            rows, left, target = min(band, m - top), a[top:], out[top:]
            _gemm(
                b_form, a_form, n, rows, inner,
                scale, b, b.shape[1], left, a.shape[1], keep, target, n,
            )  # fmt: skip


@subroutine
def _multiply_entries(out: Array, a: Array, b: Array, scale: float, keep: float) -> None:
    for i in range(np.uint64(out.shape[0])):
        for j in range(np.uint64(out.shape[1])):
            value = a[i, 0] * b[0, j]
            for k in range(np.uint64(1), np.uint64(len(b))):
                short_loop()
                value += a[i, k] * b[k, j]
            out[i, j] = scale * value + keep * out[i, j] if keep else scale * value


def _multiply_rows(out: Array, a: Array, b: Array, scale: float, keep: float) -> bool:
    """Multiply with each row of the result in one vector, if all is float64; say if it was."""
    return out.dtype == np.float64 and _multiply_in_lanes(out, a, b, scale, keep)


@specialize(_multiply_rows)
def _compile_rows(out: Any, a: Any, b: Any, scale: Any, keep: Any) -> Any:
    fits = all(each.dtype == types.float64 and each.layout == "C" for each in (out, a, b))
    return _multiply_in_lanes if fits else lambda out, a, b, scale, keep: False


def _multiply_in_lanes(out: Array, a: Array, b: Array, scale: float, keep: float) -> bool:
    (m, n), result, right = out.shape, reals(out), reals(b)
    for i in range(m):
        row, at = repeat(0.0), 0
        for k in range(np.uint64(a.shape[1])):
            row += a[np.uint64(i), k] * load_some(right, at, n)
            at += n
        kept = keep * load_some(result, i * n, n) if keep else repeat(0.0)
        store_some(result, i * n, n, scale * row + kept)
    return True


@kernel
def apply_flattened(out: Array, matrix: Array, vector: Array) -> None:
    """Set ``out = matrix @ vector``, with `out` and `vector` taken as flat."""
    n = len(matrix)
    _gemv(TRANSPOSED, n, n, 1.0, matrix, n, vector, 1, 0.0, out, 1)


@kernel
def product(out: Array, a: Array, b: Array) -> None:
    """Set ``out = a @ b``."""
    multiply(out, a, b, 1.0, 0.0, PLAIN, PLAIN)


@kernel
def add_product(out: Array, a: Array, b: Array, scale: float) -> None:
    """Add ``scale * a @ b`` to `out`."""
    multiply(out, a, b, scale, 1.0, PLAIN, PLAIN)


@kernel
def divide_right(numerator: Array, divisor: Array, pivots: Array) -> bool:
    """Replace `numerator` by ``numerator @ inv(divisor)``, spoiling `divisor`; False if singular.

    `pivots` is int32 scratch, one longer than `divisor`.
    """
    n = len(divisor)
    _gesv(n, len(numerator), divisor, n, pivots, numerator, n, pivots[n:])
    return pivots[n] == 0


@subroutine
def assign(out: Array, source: Array, scale: float) -> None:
    """Fill `out` with `scale` times the leading entries of `source`."""
    copy_scaled(reals(out), scale, reals(source), len(reals(out)))


@subroutine
def assign_strided(out: Array, source: Array, scale: complex) -> None:
    """Set ``out = scale * source``, for matrices with any strides and a scale of their dtype."""
    for i in range(np.uint64(out.shape[0])):
        for j in range(np.uint64(out.shape[1])):
            out[i, j] = scale * source[i, j]


@subroutine
def add(out: Array, source: Array, scale: float) -> None:
    """Add ``scale * source`` to `out`."""
    add_scaled(reals(out), scale, reals(source), len(reals(out)))


@kernel
def add_identity(a: Array, scale: complex) -> None:
    """Add ``scale * I`` to `a`."""
    for i in range(len(a)):
        a[i, i] += scale


@kernel
def reciprocal(size: float) -> float:
    """Return ``1 / size``, or 1 for a size that is too small to divide by."""
    return 1.0 / size if size > 1e-300 else 1.0


@subroutine
def norm(a: Array) -> float:
    """Return the Frobenius norm, at any scale; it is finite only if every entry is."""
    values = reals(a)
    total = energy(values, len(values))
    return math.sqrt(total) if _SMALLEST_SUM < total < _LARGEST_SUM else _rescaled(values, total)


@strict_routine
def _rescaled(values: Array, plain_sum: float) -> float:
    total, unit = 0.0, 2.0**600 if plain_sum < 1.0 else 2.0**-600
    for value in values:
        short_loop()
        total += (value * unit) * (value * unit)
    return math.sqrt(total) / unit


@subroutine
def largest_row_sum(a: Array) -> float:
    """Return the infinity norm of a square matrix, or NaN if it holds one."""
    largest = 0.0
    for i in range(np.uint64(len(a))):
        total = 0.0
        for j in range(np.uint64(len(a))):
            total += magnitude(a[i, j])
        if math.isnan(total):
            return total
        largest = max(largest, total)
    return largest


@subroutine
def spectral_radius(a: Array, vectors: Array, start: Array, steps: int) -> float:
    """Estimate it from the second half of a power iteration; `vectors` is two rows of scratch."""
    n, radius = len(a), 1.0
    for i in range(n):
        vectors[0, i], vectors[1, i] = start[0, i], 0.0
    for count in range(steps):
        old, new = vectors[count % 2, :n], vectors[1 - count % 2, :n]
        _gemv(PLAIN, n, n, 1.0, a, n, old, 1, 0.0, new, 1)
        growth = max(norm(new), _TINY)
        assign(new, new, 1 / growth)
        radius *= growth ** (2 / steps) if 2 * count >= steps else 1.0
    return radius


@kernel
def squared_distance(a: Array, b: Array, unit: float) -> float:
    """Return ``‖unit * (a − b)‖²``."""
    first, second, sums = reals(a), reals(b), repeat(0.0)
    whole = len(first) & -PANEL
    for at in range(0, whole, PANEL):
        gaps = (first[panel_at(at)] - second[panel_at(at)]) * unit
        sums += folded(gaps * gaps)
    for at in range(whole, len(first), LANES):
        gap = (
            load_some(first, at, len(first) - at) - load_some(second, at, len(first) - at)
        ) * unit
        sums += gap * gap
    return total(sums)


@subroutine
def cosine(a: Array, b: Array) -> float:
    """Return the cosine of the angle between two matrices, or 0 if either is zero."""
    first, second, total = reals(a), reals(b), 0.0
    a_unit, b_unit = reciprocal(norm(a)), reciprocal(norm(b))
    for i in range(len(first)):
        short_loop()
        total += (first[i] * a_unit) * (second[i] * b_unit)
    return total


@kernel
def add_row(target: Array, i: int, factor: complex, source: Array, k: int, start: int) -> None:
    """Add ``factor * source[k]`` to ``target[i]``, from the vector that holds column `start`.

    The rows must be padded to whole vectors.
    """
    for j in range(start & -LANES, target.shape[1], LANES):
        target[lanes_at(i, j)] += factor * source[lanes_at(k, j)]


@kernel
def swap_rows(M: Array, i: int, k: int, start: int) -> None:
    """Exchange padded rows `i` and `k`, from the vector that holds column `start`."""
    for j in range(start & -LANES, M.shape[1], LANES):
        first, second = lanes_at(i, j), lanes_at(k, j)
        M[first], M[second] = M[second], M[first]
