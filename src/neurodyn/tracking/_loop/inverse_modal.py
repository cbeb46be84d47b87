"""The derivative of a large equation as a map with two sides, and its factors for a `Corrector`."""

import functools
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._linalg.inverse import inverse_of
from neurodyn._linalg.spectra import balance, eigenvectors
from neurodyn._native.calls import Callback
from neurodyn._threads import both
from neurodyn.equations import Factorization, Operator
from neurodyn.tracking._loop.corrector import IN_PYTHON, MODAL, NEGLIGIBLE, Corrector
from neurodyn.tracking._loop.inverse_dense import mixing

# Eigenvectors fail on defective and highly non-normal matrices; Schur factors never do.
METHODS = "single-precision eigenvectors", "eigenvectors", "schur"
SINGLE_MODES, DOUBLE_MODES, SCHUR = range(3)
_WIDEST_SINGLE_SCALING = 2.0**32
_SMALLEST_THREADED = 96


class Side:
    """The pair of matrices that multiplies H on one side, in two terms; None is the identity.

    Both are functions of one `matrix`, after division by a `divisor`, so its eigenvectors
    diagonalise them together.
    """

    def __init__(self, first: Array | None, second: Array | None) -> None:
        self.first = first
        self.divisor_inverse: Array | None = None
        self.divisor_sign = 1
        self._mix = (0.0, 1.0)
        if first is None or second is None:
            self.matrix: Any = second if first is None else first
        else:
            self._mix = mixing(abs(first).max(), abs(second).max())
            mixture = self._mix[0] * first + self._mix[1] * second
            self.divisor_inverse, self.divisor_sign = inverse_of(mixture)
            self.matrix = self.divisor_inverse @ first

    @cached_property
    def balance(self) -> Array:
        """The diagonal similarity that balances `matrix`."""
        if not np.isfinite(self.matrix).all():  # LAPACK would print a complaint
            raise np.linalg.LinAlgError("The linearisation has overflowed.")
        return balance(self.matrix)

    def terms(self, eigenvalues: Array) -> tuple[Array, Array]:
        """Return the eigenvalues of the two matrices, given those of `matrix`."""
        if self.first is None:
            return np.ones_like(eigenvalues), eigenvalues
        return eigenvalues, (1.0 - self._mix[0] * eigenvalues) / self._mix[1]


class TwoSidedMap:
    """An `Operator` with a first weight of 1, split into its two sides.

    `mirrored` says that the sides have conjugate matrices, so one eigendecomposition serves both.
    """

    def __init__(self, operator: Operator, *, mirrored: bool = False) -> None:
        self.operator, self.mirrored = operator, mirrored
        self.left = Side(operator.A, operator.C)
        self.right = Side(*(None if M is None else M.T for M in (operator.B, operator.D)))

    @property
    def weights(self) -> Array:
        """Factors that bring the entries of H to like sizes."""
        right = self.left if self.mirrored else self.right
        return 1.0 / np.multiply.outer(self.left.balance, right.balance)


class _Modes(NamedTuple):
    into: Array
    back: Array
    eigenvalues: Array


def factorize(
    linear: TwoSidedMap, method: int, corrector: Corrector, E: Array, error: Array
) -> Callback | None:
    """Fill `corrector`, or raise LinAlgError.

    Schur factors read `E` and write `error`, through a callback that the caller must keep.
    """
    form = corrector.form[0]
    if method != SCHUR:
        form["kind"] = MODAL
        form["determinant_sign"] = _diagonalize(linear, corrector, single=method == SINGLE_MODES)
        return None
    schur = Factorization(linear.operator)
    callback = Callback(lambda: np.copyto(error, schur.invert(E)))
    form["kind"], form["callback"] = IN_PYTHON, callback.address
    form["determinant_sign"] = schur.orientation
    return callback


def _diagonalize(linear: TwoSidedMap, corrector: Corrector, *, single: bool) -> int:
    """Fill `corrector` with eigenvectors, and return the sign of the determinant."""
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
        return 0
    _fill_real_stencil(corrector, inverses, left.eigenvalues, right.eigenvalues)
    # The complex eigenvalues of a real map come in pairs, which add nothing to the sign.
    sign = -1 if np.count_nonzero(spectrum.real < 0) % 2 else 1
    m, n = spectrum.shape
    return sign * linear.left.divisor_sign**n * linear.right.divisor_sign**m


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
    into = inverse_of(_truncated(vectors))[0]
    into = _truncated(into) / balance
    if side.divisor_inverse is not None:
        into = into @ side.divisor_inverse
    return _Modes(into, vectors * balance[:, None], eigenvalues * size)


def _truncated(matrix: Array) -> Array:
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
