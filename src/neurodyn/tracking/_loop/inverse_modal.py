"""The inverse of a large derivative with two sides, from their eigenvectors, in stages.

These are the steps of LAPACK's geev, taken one at a time. Fortran sees each matrix transposed, so
the eigenvectors are rows, and the left side is transposed on the way in and out.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._linalg.matrices import PLAIN
from neurodyn._native.fortran import fortran
from neurodyn._native.handles import contents
from neurodyn._native.jit import kernel
from neurodyn._native.lanes import short_loop
from neurodyn._native.vectors import magnitude, squared
from neurodyn.tracking._loop.corrector import (
    MODAL,
    NEGLIGIBLE,
    Corrector,
    adopt_weights,
    apply_modes,
    spread_of,
)
from neurodyn.tracking._loop.sides import BALANCED, DIVISOR, Sides
from neurodyn.tracking._loop.state import Loop

_gehrd, _orghr, _laqr5 = fortran("gehrd"), fortran("orghr", "unghr"), fortran("laqr5")
_hseqr, _trevc, _getrf, _getri, _gemm = map(fortran, ["hseqr", "trevc", "getrf", "getri", "gemm"])
_SCHUR_FORM, _VECTORS, _RIGHT, _BACK = map(ord, "SVRB")

_STAGES_OF_A_SIDE = 4
_LARGEST_SWEPT = 200  # past this, early deflation makes the QR iteration short enough as one stage
_WIDEST_SINGLE_SCALING = 2.0**32
_POWER_STEPS, _BAND = 5, 256


class _Side(NamedTuple):
    H: Array
    back: Array  # the eigenvectors
    into: Array  # their inverse
    parts: Array  # of the eigenvalues, as LAPACK gives them, and then its reflections' factors
    size: Array  # by which the matrix was divided


class Room(NamedTuple):
    """The arrays that `work` uses."""

    sides: Sides
    new_weights: Array
    weights: Array
    corrector: Corrector
    halves: tuple[_Side, _Side]
    is_real: bool
    imaginary_unit: Any  # 0 for a real equation
    work: Array
    integers: Array


def new_room(loop: Loop, is_single: bool) -> tuple[Room, int]:
    """Return the room for eigenvectors in one of two precisions, and the number of stages."""
    sides, corrector = loop.kernels.sides, loop.corrector
    dtype, longest = (corrector.work if is_single else loop.work).dtype, max(loop.weights.shape)

    def new_side(n: int) -> _Side:
        H, back, into = np.zeros((3, n, n), dtype)
        return _Side(H, back, into, np.zeros((3, n), dtype), np.ones(1))

    left, is_real = new_side(sides.left.shape[1]), dtype.kind == "f"
    right = new_side(sides.right.shape[1]) if sides.right.size else left
    space = np.zeros((_BAND + 4) * longest + 5000, dtype), np.zeros(longest + 2, np.int32)
    shared, kind = (loop.new_weights, loop.weights, corrector), (is_real, 0.0 if is_real else 1j)
    room = Room(sides, *shared, (left, right), *kind, *space)
    return room, 2 + _STAGES_OF_A_SIDE * (1 + (right is not left))


def work(wrapped: Any, stage: int) -> None:
    """Do one stage of a renewal; see `renewal`."""
    _work(wrapped, stage)


@kernel
def _work(wrapped: Any, stage: int) -> None:
    room = contents(wrapped)
    which, part = (stage - 1) // _STAGES_OF_A_SIDE, (stage - 1) % _STAGES_OF_A_SIDE
    if which > (room.sides.right.size > 0):
        _install(room)
        return
    side, given = room.halves[which], room.sides.right if which else room.sides.left
    H, Z, parts, work, info = side.H, side.back, side.parts, room.work, room.integers
    n, length = len(H), len(room.work)
    info[0] = 0
    if part == 0:
        side.size[0] = _load(H, given[BALANCED], which == 0)
        _gehrd(n, 1, n, H, n, parts[2], work, length, info)
        for i in range(np.uint64(n)):
            for j in range(np.uint64(n)):
                Z[i, j], H[i, j] = H[i, j], H[i, j] if j < i + np.uint64(2) else 0.0
        _orghr(n, 1, n, Z, n, parts[2], work, length, info)
    elif part == 1:
        _sweep(H, Z, work, n // 2 if room.is_real and n <= _LARGEST_SWEPT else 0)
    elif part == 2 and room.is_real:
        _hseqr(_SCHUR_FORM, _VECTORS, n, 1, n, H, n, parts, parts[1], Z, n, work, length, info)
    elif part == 2:
        _hseqr(_SCHUR_FORM, _VECTORS, n, 1, n, H, n, parts, Z, n, work, length, info)
    elif not _find_bases(room, side, given[DIVISOR], which):
        info[0] = 1
    if info[0]:
        room.corrector.form[0]["cancellation"] = np.inf


@kernel
def _load(out: Array, matrix: Array, transposed: bool) -> float:
    """Copy the matrix at a size that single precision can hold, and return the divisor."""
    size = 1e-300
    for value in matrix.flat:
        size = max(size, magnitude(value))
    unit = 1.0 / size
    for i in range(np.uint64(len(out))):
        for j in range(np.uint64(len(out))):
            short_loop()
            out[i, j] = (matrix[j, i] if transposed else matrix[i, j]) * unit
    return size


@kernel
def _sweep(H: Array, Z: Array, work: Array, count: int) -> None:
    """Do the first sweeps of the real QR iteration, as hseqr cannot be stopped halfway."""
    n, end = len(H), len(H)
    for _ in range(count):
        while end > 2 and (H[end - 2, end - 1] == 0 or H[end - 3, end - 2] == 0):
            end -= 1 if H[end - 2, end - 1] == 0 else 2
        if end <= 2:
            return
        top = end - 3
        while top and H[top - 1, top] != 0:
            top -= 1
        a, d = H[end - 2, end - 2].real, H[end - 1, end - 1].real
        gap = 0.25 * (a - d) ** 2 + (H[end - 1, end - 2] * H[end - 2, end - 1]).real
        mean, real, imaginary = 0.5 * (a + d), math.sqrt(max(gap, 0.0)), math.sqrt(max(-gap, 0.0))
        work[0], work[1], work[2], work[3] = mean + real, mean - real, imaginary, -imaginary
        spare = work[4:]
        _laqr5(
            1, 1, 0, n, top + 1, end, 2, work, work[2:], H, n, 1, n, Z, n,
            spare, 3, spare, 6, n, spare, n, n, spare, 6,
        )  # fmt: skip


@kernel
def _find_bases(room: Room, side: _Side, divisor: Array, which: int) -> bool:
    """Turn the Schur form into `back` and `into`, for the matrix as it was before balancing."""
    H, back, into, work, info = side.H, side.back, side.into, room.work, room.integers
    n, scales = len(H), room.sides.scales[which, : len(H)]
    largest, spread = spread_of(scales)
    if spread > _WIDEST_SINGLE_SCALING:
        return False
    if room.is_real:
        _trevc(_RIGHT, _BACK, info, n, H, n, work, 1, back, n, n, info[1:], work, info)
    else:
        _trevc(
            _RIGHT, _BACK, info, n, H, n, work, 1, back, n, n, info[1:], work, work[2 * n :], info
        )
    # The far tails of localised vectors would give slow subnormal products.
    has_divisor = room.sides.terms[4] != 0
    inverse = H if has_divisor else into
    for i in range(back.size):
        inverse.flat[i] = back.flat[i] = (
            back.flat[i] if magnitude(back.flat[i]) > NEGLIGIBLE else 0.0
        )
    _getrf(n, n, inverse, n, info[1:], info)
    if info[0]:
        return False
    _getri(n, inverse, n, info[1:], work, len(work), info)
    for i in range(n):
        scale = scales[i] * math.sqrt(spread) / largest
        work[i], work[n + i] = (1.0 / scale, scale) if which else (scale, 1.0 / scale)
    for i in range(np.uint64(n)):
        for j in range(np.uint64(n)):
            inverse[i, j] *= work[i] if magnitude(inverse[i, j]) > NEGLIGIBLE else 0.0
            back[i, j] *= work[np.uint64(n) + j]
    if has_divisor:
        size = _load(into, divisor, which == 0)
        for start in range(0, n, _BAND):  # each band of the product replaces that of the divisor
            rows = min(_BAND, n - start)
            _gemm(PLAIN, PLAIN, n, rows, n, size, H, n, into[start:], n, 0.0, work, n)
            for i in range(rows * n):
                into.flat[start * n + i] = work[i]
    return True


@kernel
def _install(room: Room) -> None:
    corrector, (left, right), mirrored = room.corrector, room.halves, room.sides.right.size == 0
    form = corrector.form[0]
    for k in range(2):
        first, second = (left.back, right.back) if k else (left.into, right.into)
        for i in range(np.uint64(len(first))):
            for j in range(np.uint64(len(first))):
                short_loop()
                corrector.left[k, j, i] = first[i, j]
        out = corrector.right[k].flat
        for i in range(second.size):
            out[i] = np.conj(second.flat[i]) if mirrored else second.flat[i]
    for partners, parts in (
        (corrector.left_partners, left.parts),
        (corrector.right_partners, right.parts),
    ):
        for i in range(len(partners)):
            short_loop()
            partners[i] = i + (parts[1, i].real > 0) - (parts[1, i].real < 0)
    _fill_stencil(room)
    form["kind"] = MODAL
    adopt_weights(form, room.weights, room.new_weights, form["gain"] * _largest_gain(corrector))


@kernel
def _fill_stencil(room: Room) -> None:
    """Express division by the derivative's eigenvalues, in the real bases if the equation is real.

    There a function f of one side acts as ``Re f(λ) + Im f(λ) P``, where P swaps partners. A
    function of both sides has four such terms, fixed by its values at μ and at conjugate μ.
    """
    (left, right), form, stencil = room.halves, room.corrector.form[0], room.corrector.stencil
    terms, mirrored, (m, n) = room.sides.terms, room.sides.right.size == 0, room.weights.shape
    smallest, unit, sign = np.inf, 1.0, terms[4] or 1.0
    for is_measured in (False, True):
        for i in range(np.uint64(m)):
            first = (left.parts[0, i] + 1j * left.parts[1, i]) * left.size[0]
            offset, slope = (
                (terms[0] + terms[1] * first) * unit,
                (terms[2] + terms[3] * first) * unit,
            )
            for j in range(np.uint64(n)):
                short_loop()
                part = np.conj(right.parts[0, j]) if mirrored else right.parts[0, j]
                second = (part + 1j * right.parts[1, j]) * right.size[0]
                value = offset + slope * second
                if not is_measured:
                    # Complex eigenvalues of a real map come in pairs, which leave the sign.
                    smallest, sign = (
                        min(smallest, magnitude(value)),
                        -sign if value.real < 0 else sign,
                    )
                    continue
                crossed = offset + slope * np.conj(second) if room.is_real else value
                value = np.conj(value) * (0.5 / squared(value))
                crossed = np.conj(crossed) * (0.5 / squared(crossed))
                mean, gap = value + crossed, value - crossed
                stencil[0, i, j] = mean.real + mean.imag * room.imaginary_unit
                if room.is_real:
                    stencil[1, i, j], stencil[2, i, j], stencil[3, i, j] = (
                        mean.imag,
                        gap.imag,
                        -gap.real,
                    )
        unit = 1.0 / smallest
    form["gain"], form["determinant_sign"] = unit, sign if room.is_real else 0


@kernel
def _largest_gain(corrector: Corrector) -> float:
    """Estimate the 2-norm of `apply_modes`, by power iteration with it and its adjoint."""
    given, result, size = corrector.work[0].flat, corrector.work[1].flat, 1.0
    count = corrector.work[0].size
    for i in range(count):
        result[i] = ((i * i * 7919 + i * 104729) & 1023) - 511.5
    for step in range(_POWER_STEPS + 1):
        total = 0.0
        for i in range(count):
            total += squared(result[i])
        size = math.sqrt(total)
        if step < _POWER_STEPS:
            for i in range(count):
                given[i] = result[i] * (1.0 / size)
            apply_modes(corrector, step % 2 == 1)
    return size
