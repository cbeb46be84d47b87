"""The principal square root of a matrix."""

import functools
import math
import warnings
from typing import Any, ClassVar, NamedTuple

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike

from neurodyn._checks import Array
from neurodyn._linalg.hermitian import ROUNDING, is_hermitian
from neurodyn._linalg.inverse import (
    EASY_CONDITION,
    Pivoting,
    invert,
    new_pivoting,
    typical_eigenvalue,
)
from neurodyn._linalg.matrices import add, add_identity, add_product, assign, norm, product
from neurodyn._linalg.spectra import (
    Spectrum,
    balance,
    balance_in_place,
    extremes,
    new_spectrum,
)
from neurodyn._native.jit import kernel
from neurodyn.equations import Operator
from neurodyn.errors import SingularEquationError
from neurodyn.tracking._family import Family
from neurodyn.tracking._loop.equation import DECLINED, TENTATIVE, Equation, Sample, call_driver
from neurodyn.tracking._loop.schedule import inverse_cost, product_cost, schur_cost
from neurodyn.tracking._loop.sides import Sides, dense_order, new_sides, sylvester_matrix
from neurodyn.tracking._samples import Coefficient
from neurodyn.tracking._tracker import Tracker

_MOST_STEPS = 12
_WORST_RESIDUAL = 1e-6


class _Kernels(NamedTuple):
    sides: Sides
    spectrum: Spectrum
    work: Array
    pivoting: Pivoting

    def prepare(self, sample: Sample) -> tuple[float, bool]:
        size = norm(sample[0])
        return size, is_hermitian(sample[0], size, ROUNDING)

    def residual(self, sample: Sample, X: Array, E: Array, hermitian: bool) -> bool:
        assign(E, sample[0], -1.0)
        add_product(E, X, X, 1.0)
        return True

    def differentiate(self, sample: Sample, X: Array, matrix: Array, weights: Array) -> float:
        if not _is_principal(self, sample, X):
            return np.inf
        return sylvester_matrix(self.sides, X, X, matrix, weights)

    def solve(self, sample: Sample, X: Array) -> tuple[int, int]:
        """Run the scaled Denman-Beavers iteration, in which X² = A M while M tends to I."""
        M, inverse, partial = self.spectrum.copy, self.work[0], self.work[1]
        assign(M, sample[0], 1.0)
        balance_in_place(M, self.spectrum.scales, self.spectrum.integers)
        assign(X, M, 1.0)
        for _ in range(_MOST_STEPS):
            assign(inverse, M, 1.0)
            if not (invert(inverse, self.pivoting) and norm(M) * norm(inverse) < EASY_CONDITION):
                break
            size = typical_eigenvalue(inverse, self.pivoting)
            assign(inverse, inverse, size)
            assign(M, M, 0.25 / size)
            add(M, inverse, 0.25)
            add_identity(M, -0.5)
            distance = norm(M)
            add_identity(M, 1.0)
            add_identity(inverse, 1.0)
            product(partial, X, inverse)
            assign(X, partial, 0.5 / math.sqrt(size))
            if distance < 1e-14 * len(M):
                scales = self.spectrum.scales
                for i in range(len(X)):
                    for j in range(len(X)):
                        X[i, j] *= scales[j] / scales[i]
                return TENTATIVE, 0
        return DECLINED, 0


@kernel
def _is_principal(kernels: _Kernels, sample: Sample, X: Array) -> bool:
    return extremes(kernels.spectrum, X, -1.0)[0] < 0


def _linearize(kernels: _Kernels, X: Array, A: Array) -> Operator | None:
    principal = call_driver(_is_principal, kernels, (A,), X)
    return Operator.sylvester(X, X) if principal else None


def _solve(As: Array, out: Array) -> list[int]:
    (A,) = As
    scales = balance(A)
    ratios = scales / scales[:, None]
    balanced = A * ratios
    hermitian = abs(A - A.conj().T).max() <= ROUNDING * abs(A).max()
    values = scipy.linalg.eigvals(balanced, check_finite=False)
    values = values.real if hermitian else values
    # The distance of each eigenvalue from the closed negative real axis.
    gaps = np.where(values.real > 0, abs(values), abs(values.imag))
    if not (gaps > len(A) * ROUNDING * abs(values)).all():
        raise SingularEquationError(
            f"A has no principal square root: its eigenvalue {values[gaps.argmin()].real:.3g} "
            "is real and not positive."
        )
    with warnings.catch_warnings(action="ignore", category=scipy.linalg.LinAlgWarning):
        root = scipy.linalg.sqrtm(balanced) / ratios
    if not np.isfinite(root).all() or root.dtype != A.dtype:
        raise SingularEquationError("A has no principal square root: it is singular.")
    # Rounding splits a repeated negative eigenvalue into a complex pair, which has a vast root.
    if ROUNDING * abs(root * ratios).max() ** 2 > _WORST_RESIDUAL * abs(balanced).max():
        raise SingularEquationError(
            "A has no principal square root, to working precision: it is too near to having an "
            "eigenvalue that is real and not positive."
        )
    out[0] = 0.5 * (root + root.conj().T) if hermitian else root
    return [0]


class SquareRoot(Family):
    """``X X = A``, with the eigenvalues of X in the right half-plane."""

    name, formula = "square-root", "X X = A"
    coefficients: ClassVar = {"A": "nn"}
    solution, branch, forms_fleets = "nn", "principal", True

    def equation(self, dtype: Any) -> Equation:
        """Return the kernels and the direct solvers."""
        n = self.sizes["n"]
        room = new_spectrum(n, dtype), np.zeros((2, n, n), dtype), new_pivoting(n, dtype)
        kernels = _Kernels(new_sides(n, n, dtype), *room)
        cost = 0.3 + 6.0 * (inverse_cost(n) + product_cost(n) + n * n * 0.001)
        return Equation(
            kernels, (n, n), _solve, cost, 1, dense_order(n, n),
            linearize=functools.partial(_linearize, kernels), solves_quickly=True,
            derivative_cost=0.5 * schur_cost(n),
        )  # fmt: skip


class SquareRootTracker(Tracker):
    """Tracks the principal square root: ``X X = A``, with X's eigenvalues in the right half-plane.

    It is real for a real A, and exactly Hermitian for a Hermitian one. The options are those of
    `Tracker`; the eigenvalues of `x0` must lie in the right half-plane too.

    Examples
    --------
    >>> SquareRootTracker().step(0.0, [[9.0]])
    array([[3.]])
    """

    _family = SquareRoot()

    def step(self, t: float, A: ArrayLike) -> Array:
        """Return the root for one sample, at a time `t` later than the last.

        Raises
        ------
        SingularEquationError
            If A has an eigenvalue that is real and not positive. Its attribute ``time`` is `t`.
        """
        return self._step(t, (A,))

    def run(self, ts: ArrayLike, A: Coefficient) -> Array:
        """Return the root at each time, like `SylvesterTracker.run`."""
        return self._run(ts, (A,))
