"""Applies an old inverse of the equation's linearisation, to turn a residual into an error."""

from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._linalg.matrices import ADJOINT, PLAIN, apply_flattened, multiply, product, reciprocal
from neurodyn._native.calls import address_of, call_at, call_back
from neurodyn._native.jit import array_type, kernel, type_of, types
from neurodyn._native.lanes import short_loop
from neurodyn._native.vectors import aligned_zeros, magnitude

UNUSABLE, DENSE, DENSE_SINGLE, MODAL, IN_PYTHON = range(5)
_SMALLEST_SINGLE = 2**15  # multiplications; below this, converting costs more than it saves
# Smaller entries of a residual and of a factor would make slow subnormals in single precision.
_NEGLIGIBLE_RESIDUAL, NEGLIGIBLE = 1e-30, 1e-12
_EVEN_SCALING = 64.0
_PADDING = 16

FORM = np.dtype(
    [
        ("kind", np.int64),
        ("determinant_sign", np.int64),  # of the matrix that was inverted
        ("is_scaled", np.int64),  # whether errors are measured with `Loop.weights`
        ("gain", np.float64),  # of the forms in single precision
        ("least_slope", np.float64),  # 1 over the norm of the inverse, or 0 if that is unknown
        ("cancellation", np.float64),  # of the derivative that is being inverted,
        ("condition", np.float64),  # and its condition number
        ("callback", np.int64),  # the addresses of the code for `IN_PYTHON`,
        ("single", np.int64),  # and for the forms in single precision
    ]
)


class Corrector(NamedTuple):
    """One of four forms of an inverse, chosen by ``form["kind"]``.

    `DENSE` multiplies by `inverse`, and `DENSE_SINGLE` by its copy in ``left[0]``. `MODAL` changes
    to the eigenvector bases `left` and `right`, divides there by `stencil`, and changes back, all
    in single precision: a correction needs few digits. Real equations keep to real arithmetic, by
    storing each complex pair of eigenvectors as two real `partners`. `IN_PYTHON` calls a Schur
    factorisation, and turns to `UNUSABLE` if that raises.
    """

    form: Array
    inverse: Array
    left: Array
    right: Array
    stencil: Array
    left_partners: Array
    right_partners: Array
    work: Array
    padded_work: Array  # the same, flat, with zeros before it


def new_corrector(shape: tuple[int, int], dtype: Any, dense_order: int) -> Corrector:
    """Return room for a dense inverse of this order or, if that is 0, for modal factors."""
    large = dense_order == shape[0] and dense_order**2 * shape[1] >= _SMALLEST_SINGLE
    m, n = shape if large or not dense_order else (0, 0)
    bases, modal_n = (1, 0) if dense_order else (2, n)
    is_complex = np.dtype(dtype).kind == "c"
    single = np.complex64 if is_complex else np.float32
    padded = aligned_zeros(_PADDING + 2 * m * n, single)
    corrector = Corrector(
        form=np.zeros(1, FORM),
        inverse=np.zeros((dense_order, dense_order), dtype),
        left=np.zeros((bases, m, m), single),
        right=np.zeros((2, modal_n, modal_n), single),
        stencil=np.zeros((1 if is_complex else 4, m, modal_n), single),
        left_partners=np.zeros(m, np.uint32),
        right_partners=np.zeros(n, np.uint32),
        work=padded[_PADDING:].reshape(2, m, n),
        padded_work=padded,
    )
    if m:  # compiled apart, so that all families share it and small equations never wait for it
        matrix = array_type(dtype, 2)
        arguments = type_of(corrector), matrix, types.float64, matrix
        corrector.form["single"] = address_of(_correct_in_single, *arguments)
    return corrector


@kernel
def correct(corrector: Corrector, E: Array, size: float, error: Array) -> bool:
    """Fill `error` from the residual `E` of norm `size`; False if that could not be done."""
    form = corrector.form[0]
    if form["kind"] == DENSE and len(corrector.inverse) == E.size:
        apply_flattened(error, corrector.inverse, E)
    elif form["kind"] == DENSE:
        product(error, corrector.inverse, E)
    elif form["kind"] == DENSE_SINGLE or form["kind"] == MODAL:
        call_at(form["single"], corrector, E, size, error)
    elif form["kind"] == IN_PYTHON and call_back(form["callback"]):
        form["kind"] = UNUSABLE
    return form["kind"] != UNUSABLE


def _correct_in_single(corrector: Corrector, E: Array, size: float, error: Array) -> None:
    first, second, unit = corrector.work[0], corrector.work[1], reciprocal(size)
    narrow, residual, target = first.flat, E.flat, error.flat
    for i in range(E.size):
        value = residual[i] * unit
        narrow[i] = value if magnitude(value) > _NEGLIGIBLE_RESIDUAL else 0.0
    if corrector.form[0]["kind"] == MODAL:
        apply_modes(corrector, False)
    else:
        product(second, corrector.left[0], first)
    narrow, gain = second.flat, corrector.form[0]["gain"] / unit
    for i in range(E.size):
        target[i] = narrow[i] * gain


@kernel
def apply_modes(corrector: Corrector, adjoint: bool) -> None:
    """Apply the `MODAL` inverse or its adjoint, with no gain, from ``work[0]`` to ``work[1]``."""
    first, second, form = corrector.work[0], corrector.work[1], ADJOINT if adjoint else PLAIN
    for k in range(2):
        if k:
            _divide_modes(corrector, adjoint)
            first, second = second, first
        multiply(second, corrector.left[k ^ adjoint], first, 1.0, 0.0, form, PLAIN)
        multiply(first, second, corrector.right[k ^ adjoint], 1.0, 0.0, PLAIN, form)


@kernel
def _divide_modes(corrector: Corrector, adjoint: bool) -> None:
    """Apply the stencil, from ``work[0]`` to ``work[1]``."""
    stencil, columns, sign = (
        corrector.stencil,
        corrector.right_partners,
        np.float32(1 - 2 * adjoint),
    )
    flat, n = corrector.padded_work, len(columns)
    for i in range(stencil.shape[1]):
        at, partner = _PADDING + i * n, _PADDING + corrector.left_partners[i] * n
        row, target, own = flat[at:], corrector.work[1, i], stencil[0, i]
        if len(stencil) == 1:
            for j in range(np.uint64(n)):
                target[j] = (np.conj(own[j]) if adjoint else own[j]) * row[j]
            continue
        # A partner is a neighbour, and choosing between the two is far quicker than indexing.
        before, after = flat[at - 1 :], flat[at + 1 :]
        other, other_before, other_after = flat[partner:], flat[partner - 1 :], flat[partner + 1 :]
        first, second, third = stencil[1, i], stencil[2, i], stencil[3, i]
        for j in range(np.uint64(n)):
            pairs = (after[j], other_after[j]), (before[j], other_before[j])
            near, far = pairs[0] if columns[j] > np.uint32(j) else pairs[1]
            mixed = first[j] * other[j] + second[j] * near
            target[j] = own[j] * row[j] + sign * mixed + third[j] * far


@kernel
def adopt_weights(form: Any, weights: Array, new_weights: Array, inverse_norm: float) -> None:
    """Take the weights of new factors, with 1 as the largest; all are 1 if they differ little."""
    largest, spread = spread_of(new_weights)
    form["is_scaled"] = uneven = spread > _EVEN_SCALING
    form["least_slope"] = 0.0 if uneven else 1.0 / inverse_norm
    for i in range(weights.size):
        short_loop()
        weights.flat[i] = new_weights.flat[i] / largest if uneven else 1.0


@kernel
def spread_of(sizes: Array) -> tuple[float, float]:
    """Return the largest entry, and its ratio to the least."""
    least, largest = np.inf, 0.0
    for i in range(sizes.size):
        short_loop()
        least, largest = min(least, sizes.flat[i]), max(largest, sizes.flat[i])
    return largest, largest / least
