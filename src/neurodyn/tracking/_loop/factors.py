"""Factorises a large linearisation into a `Corrector`, by its eigenvectors or Schur forms."""

import functools
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._linalg.inverse import inverse_of
from neurodyn._linalg.spectra import eigenvectors
from neurodyn._native.calls import Callback
from neurodyn._threads import both
from neurodyn.equations import Factorization
from neurodyn.tracking._loop.corrector import IN_PYTHON, MODAL, NEGLIGIBLE, Corrector
from neurodyn.tracking._loop.linearization import Side, TwoSidedMap

# Eigenvectors fail on defective and highly non-normal matrices; Schur factors never do.
SINGLE_MODES, DOUBLE_MODES, SCHUR = range(3)
_WIDEST_SINGLE_SCALING = 2.0**32
_SMALLEST_THREADED = 96


class Factors(NamedTuple):
    """What a factorisation gives besides the contents of the corrector."""

    regime: int
    weights: Array
    callback: Callback | None = None


class _Modes(NamedTuple):
    into: Array
    back: Array
    eigenvalues: Array


def factorize(
    linear: TwoSidedMap, method: int, corrector: Corrector, E: Array, error: Array
) -> Factors:
    """Fill `corrector`, or raise LinAlgError. Schur factors read `E` and write `error`."""
    form = corrector.form[0]
    if method == SCHUR:
        schur = Factorization(linear.operator)
        callback = Callback(lambda: np.copyto(error, schur.invert(E)))
        form["kind"], form["callback"] = IN_PYTHON, callback.address
        return Factors(schur.orientation, linear.weights, callback)
    form["kind"] = MODAL
    return _diagonalize(linear, corrector, single=method == SINGLE_MODES)


def _diagonalize(linear: TwoSidedMap, corrector: Corrector, *, single: bool) -> Factors:
    jobs = [functools.partial(_modes, side, single) for side in (linear.left, linear.right)]
    if linear.mirrored:
        left = jobs[0]()
        real = left.back.dtype.kind != "c"
        right = left if real else _Modes(*(part.conj() for part in left))
    elif min(corrector.work.shape[1:]) >= _SMALLEST_THREADED:
        left, right = both(*jobs)
    else:
        left, right = jobs[0](), jobs[1]()
    corrector.left[0], corrector.left[1] = left.into, left.back
    corrector.right[0], corrector.right[1] = right.into.T, right.back.T

    (a, c), (b, d) = linear.left.terms(left.eigenvalues), linear.right.terms(right.eigenvalues)
    spectrum = a[:, None] * b + (linear.operator.second * c)[:, None] * d
    smallest = abs(spectrum).min()
    corrector.form[0]["gain"] = 1.0 / smallest
    inverses = smallest / spectrum
    if len(corrector.stencil) == 1:
        corrector.stencil[0] = inverses
        return Factors(0, linear.weights)
    _fill_real_stencil(corrector, inverses, left.eigenvalues, right.eigenvalues)
    # The complex eigenvalues of a real map come in pairs, which add nothing to the sign.
    sign = -1 if np.count_nonzero(spectrum.real < 0) % 2 else 1
    m, n = spectrum.shape
    return Factors(
        sign * linear.left.divisor_sign**n * linear.right.divisor_sign**m, linear.weights
    )


def _modes(side: Side, single: bool) -> _Modes:
    balance = side.balance / np.sqrt(side.balance.max() * side.balance.min())
    if balance.max() ** 2 > _WIDEST_SINGLE_SCALING:
        raise np.linalg.LinAlgError("The scaling is too wide for single precision.")
    balanced = side.matrix * (balance / balance[:, None])
    size = abs(balanced).max() or 1.0
    balanced /= size
    if single:
        balanced = balanced.astype(np.complex64 if balanced.dtype.kind == "c" else np.float32)
    eigenvalues, vectors = eigenvectors(balanced)
    into = inverse_of(_without_dust(vectors))[0]
    into = _without_dust(into) / balance
    if side.divisor_inverse is not None:
        into = into @ side.divisor_inverse
    return _Modes(into, vectors * balance[:, None], eigenvalues * size)


def _without_dust(matrix: Array) -> Array:
    """Zero the far tails of localised vectors, whose products would be slow subnormal numbers."""
    matrix[abs(matrix) < NEGLIGIBLE] = 0.0
    return matrix


def _fill_real_stencil(corrector: Corrector, inverses: Array, left: Array, right: Array) -> None:
    """Express division by the eigenvalues in the real bases.

    There a function f of one side acts as ``Re f(λ) + Im f(λ) P``, where P swaps partners. A
    function of both sides has four such terms, fixed by its values at μ and at conjugate μ.
    """
    for partners, values in (corrector.left_partners, left), (corrector.right_partners, right):
        partners[:] = np.arange(len(values)) + np.sign(values.imag)
    crossed = inverses[:, corrector.right_partners]
    mean, half_gap = 0.5 * (inverses + crossed), 0.5 * (inverses - crossed)
    stencil = corrector.stencil
    stencil[0], stencil[1] = mean.real, mean.imag
    stencil[2], stencil[3] = half_gap.imag, -half_gap.real
