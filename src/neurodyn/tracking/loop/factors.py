"""Factorises a linearisation into a `Corrector`, by the cheapest method that is likely to work."""

import functools
from typing import NamedTuple

import numpy as np

from neurodyn._calling import Callback
from neurodyn._checks import Array
from neurodyn.equations import Factorization, both
from neurodyn.tracking.loop.corrector import DENSE, DENSE_SINGLE, IN_PYTHON, MODAL, Corrector
from neurodyn.tracking.loop.equation import Equation
from neurodyn.tracking.loop.inversion import eigenvectors, invert
from neurodyn.tracking.loop.linearization import Linearization, MatrixMap, Side, TwoSidedMap

# Eigenvectors fail on defective and highly non-normal matrices; Schur factors never do.
SINGLE_MODES, DOUBLE_MODES, SCHUR = range(3)
_WIDEST_SINGLE_SCALING = 2.0**32
_SMALLEST_THREADED = 96
_WORST_CONDITION = 1e12
_WORST_SINGLE_CONDITION = 1e3
_NEGLIGIBLE = 1e-12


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
    linear: Linearization, method: int, corrector: Corrector, E: Array, error: Array
) -> Factors:
    """Fill `corrector`, or raise LinAlgError. Schur factors read `E` and write `error`."""
    form = corrector.form[0]
    if isinstance(linear, MatrixMap) or len(corrector.inverse):
        return _invert_dense(linear, corrector)
    if method == SCHUR:
        schur = Factorization(linear.operator)
        callback = Callback(lambda: np.copyto(error, schur.invert(E)))
        form["kind"], form["callback"] = IN_PYTHON, callback.address
        return Factors(schur.orientation, linear.weights, callback)
    form["kind"] = MODAL
    return _diagonalize(linear, corrector, single=method == SINGLE_MODES)


def costs(equation: Equation, method: int) -> tuple[float, float]:
    """Return rough microseconds for one correction with its residual, and for one refresh.

    They are formulas and not timings, so that results do not depend on the machine's load.
    """
    (m, n), dense_order, call = equation.shape, equation.dense_order, equation.call_cost
    if dense_order:
        correction = 0.1 + m * n * (0.002 + dense_order * (4e-5 + 4e-4 * dense_order / (m * n)))
        return correction + call, 130.0 + 2.0 * dense_order * call + dense_order**2 * (
            0.015 + dense_order * 5e-5
        )
    correction = 0.2 + m * n * (0.003 + (m + n) * 5e-5) + (m * m + n * n) * 5e-4
    refresh = 400.0 + schur_cost(m) + schur_cost(n)
    return (4.0 * correction + 20.0 if method == SCHUR else correction), refresh


def schur_cost(order: int) -> float:
    """Return rough microseconds for a Schur form of this order, and its share of a solve."""
    return 0.5 + order**2 * (0.12 + order * 4e-4)


def _invert_dense(linear: Linearization, corrector: Corrector) -> Factors:
    matrix, weights = linear.matrix, linear.weights
    # Pivoting is blind to the scaling of the unknowns, but needs rows of like size.
    rows = 1.0 / abs(matrix / weights.ravel()).max(axis=1)
    inverse, sign = invert(matrix * rows[:, None])
    condition = abs(inverse * weights.reshape(-1, 1)).max()
    if not condition < _WORST_CONDITION:
        raise np.linalg.LinAlgError("The direct solver should judge so ill-conditioned a sample.")
    np.multiply(inverse, rows, out=corrector.inverse)
    form, spread = corrector.form[0], rows.max() / rows.min() * weights.max() / weights.min()
    form["kind"] = DENSE
    if corrector.left.size and condition * np.sqrt(spread) < _WORST_SINGLE_CONDITION:
        form["kind"], form["gain"] = DENSE_SINGLE, abs(corrector.inverse).max()
        corrector.left[0] = _without_dust(corrector.inverse / form["gain"])
    if isinstance(linear, MatrixMap) and linear.regime is not None:
        sign = linear.regime
    return Factors(sign, weights)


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
    into = invert(_without_dust(vectors))[0]
    into = _without_dust(into) / balance
    if side.divisor_inverse is not None:
        into = into @ side.divisor_inverse
    return _Modes(into, vectors * balance[:, None], eigenvalues * size)


def _without_dust(matrix: Array) -> Array:
    """Zero the far tails of localised vectors, whose products would be slow subnormal numbers."""
    matrix[abs(matrix) < _NEGLIGIBLE] = 0.0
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
