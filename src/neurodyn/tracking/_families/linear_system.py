"""Linear systems and inverses, with LAPACK's LU and a condition estimate as the careful solver."""

import functools
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import EPSILON, Array, check_storable
from neurodyn._linalg.inverse import (
    EASY_CONDITION,
    Pivoting,
    determinant_sign,
    even_columns,
    even_rows,
    factorize_lu,
    invert_evenly,
    new_pivoting,
)
from neurodyn._linalg.matrices import TRANSPOSED, add_product, assign, norm, product
from neurodyn._native.fortran import fortran
from neurodyn._native.jit import array_type, compiled, kernel, type_of
from neurodyn._native.vectors import magnitude
from neurodyn.errors import FLAGGED_ERROR, SingularEquationError, warn_caller
from neurodyn.tracking._family import Family
from neurodyn.tracking._loop.equation import DECLINED, TENTATIVE, Equation, Sample
from neurodyn.tracking._loop.schedule import inverse_cost
from neurodyn.tracking._samples import Coefficient, matrix_shape
from neurodyn.tracking._tracker import Tracker

_LARGEST_INVERTED = 64  # past this, an LU factorisation is quicker for a few right sides


class _Kernels(NamedTuple):
    inverse: Array
    pivoting: Pivoting

    def prepare(self, sample: Sample) -> tuple[float, bool]:
        return norm(sample[1]), False

    def residual(self, sample: Sample, X: Array, E: Array, hermitian: bool) -> bool:
        assign(E, sample[1], -1.0)
        add_product(E, sample[0], X, 1.0)
        return True

    def differentiate(self, sample: Sample, X: Array, matrix: Array, weights: Array) -> float:
        assign(matrix, sample[0], 1.0)
        even_columns(matrix, self.pivoting.columns)
        for i in range(len(weights)):
            weights[i] = self.pivoting.columns[i]
        return 1.0

    def solve(self, sample: Sample, X: Array) -> tuple[int, int]:
        inverse = self.inverse
        assign(inverse, sample[0], 1.0)
        even_columns(inverse, self.pivoting.columns)
        if not invert_evenly(inverse, self.pivoting) < EASY_CONDITION:
            return DECLINED, 0
        if _is_identity(sample[1]):
            assign(X, inverse, 1.0)
        else:
            product(X, inverse, sample[1])
        return TENTATIVE, determinant_sign(inverse, self.pivoting)


@kernel
def _is_identity(B: Array) -> bool:
    differences = B.shape[0] != B.shape[1]
    for i in range(np.uint64(0 if differences else len(B))):
        for j in range(np.uint64(len(B))):
            differences |= B[i, j] != (1.0 if i == j else 0.0)
    return not differences


class LinearSystem(Family):
    """``A X = B``."""

    name, formula = "linear-system", "A X = B"
    coefficients: ClassVar = {"A": "mm", "B": "mn?"}
    solution, forms_fleets = "mn", True
    terms = ((1.0, "A", ""),)

    def equation(self, dtype: Any) -> Equation:
        """Return the kernels and the direct solvers."""
        m, n = matrix_shape(self.solution_shape)
        inverted = m <= _LARGEST_INVERTED or m <= 4 * n
        kernels = _Kernels(np.zeros((m * inverted,) * 2, dtype), new_pivoting(m, dtype))
        cost = 0.1 + inverse_cost(m) * (1.0 if inverted else 0.6) + m * m * (0.001 + n * 3e-5)
        return Equation(
            kernels, (m, n), solve_systems, cost, 1, m, solves_quickly=inverted, is_linear=True
        )

    def enter(self, coefficients: Sample) -> Sample:
        """Return A, and B as a matrix, sooner than the general way does."""
        return (coefficients[0], coefficients[1][..., None]) if self.has_vectors else coefficients


class Inverse(LinearSystem):
    """``A X = I``."""

    name, formula = "inverse", "A X = I"
    coefficients: ClassVar = {"A": "nn"}
    solution = "nn"

    def enter(self, coefficients: Sample) -> Sample:
        """Return A and the identity."""
        (A,) = coefficients
        return A, _identity(A.shape[-1], A.ndim, A.dtype)


@functools.lru_cache(maxsize=4)
def _identity(order: int, ndim: int, dtype: Any) -> Array:
    return np.array(np.eye(order, dtype=dtype), ndmin=ndim)


class LinearSystemTracker(Tracker):
    """Tracks the solution of ``A X = B`` for a square A. The options are those of `Tracker`.

    B is a matrix or a vector, and X has its shape.

    Examples
    --------
    >>> LinearSystemTracker().step(0.0, [[2.0, 0.0], [0.0, 4.0]], [1.0, 1.0])
    array([0.5 , 0.25])
    """

    _family = LinearSystem()

    def step(self, t: float, A: ArrayLike, B: ArrayLike) -> Array:
        """Return X for one sample, like `SylvesterTracker.step`."""
        return self._step(t, (A, B))

    def run(self, ts: ArrayLike, A: Coefficient, B: Coefficient) -> Array:
        """Return X at each time, like `SylvesterTracker.run`.

        A 2-D `B` holds one vector for each time. Pass a constant matrix as ``B[None]``.
        """
        return self._run(ts, (A, B))


class InverseTracker(Tracker):
    """Tracks the inverse, which solves ``A X = I``. The options are those of `Tracker`.

    Examples
    --------
    >>> InverseTracker().step(0.0, [[4.0]])
    array([[0.25]])
    """

    _family = Inverse()

    def step(self, t: float, A: ArrayLike) -> Array:
        """Return the inverse for one sample, like `SylvesterTracker.step`."""
        return self._step(t, (A,))

    def run(self, ts: ArrayLike, A: Coefficient) -> Array:
        """Return the inverse at each time, like `SylvesterTracker.run`."""
        return self._run(ts, (A,))


_ONE_NORM = ord("1")
_SUSPICIOUS_GROWTH = 1e5

_getrs, _gecon = map(fortran, ["getrs", "gecon"])


def solve_systems(As: Array, Bs: Array, out: Array) -> Array:
    """Solve ``A X = B`` into `out`, and return the signs of the determinants (0 if complex)."""
    signs, room = np.zeros(len(out), np.int8), new_pivoting(out.shape[1], out.dtype)
    rcond = _entry(out.dtype)(As, Bs, out, signs, room)
    if not rcond > EPSILON:
        raise SingularEquationError(
            "A is singular to working precision. PseudoInverseTracker handles that."
        )
    check_storable(out)
    if EPSILON / rcond > FLAGGED_ERROR:
        warn_caller(f"A is nearly singular: its condition number is about {1 / rcond:.1e}.")
    return signs


@functools.cache
def _entry(dtype: np.dtype[Any]) -> Any:
    stack, room = array_type(dtype, 3, "A"), type_of(new_pivoting(1, dtype))
    return compiled(_solve_by_lu, stack, stack, stack, array_type(np.int8, 1), room)


def _solve_by_lu(As: Array, Bs: Array, out: Array, signs: Array, room: Pivoting) -> float:
    """Return the least reciprocal condition number, or 1 if all are plainly harmless."""
    _, m, n = out.shape
    # Fortran sees the transpose of A. X is held transposed, with a probe in its last row.
    factors, X = np.empty((m, m), out.dtype), np.empty((n + 1, m), out.dtype)
    figures, spare, work = np.empty(1), np.empty(2 * m), np.empty(4 * m, out.dtype)
    pivots, info = np.empty(m + 1, np.int32), np.empty(1, np.int32)
    least, sign = 1.0, 0
    for k in range(len(out)):
        if k < len(As):
            for i in range(np.uint64(m)):
                for j in range(np.uint64(m)):
                    factors[i, j] = As[k, i, j]
            even_columns(factors, room.columns)
            even_rows(factors, room)
            regular, sign = factorize_lu(factors, pivots)
            if not regular:
                return 0.0
        signs[k], growth = sign, 0.0
        for i in range(m):
            X[n, i] = np.sin(1.0 + 2.7 * i * i)
            for j in range(n):
                X[j, i] = Bs[k % len(Bs), i, j] * room.rows[i]
        _getrs(TRANSPOSED, m, n + 1, factors, m, pivots, X, m, info)
        for i in range(m):
            growth += magnitude(X[n, i])
            for j in range(n):
                out[k, i, j] = X[j, i] / room.columns[i]
        if k < len(As) and not growth < _SUSPICIOUS_GROWTH:
            _gecon(_ONE_NORM, m, factors, m, 2.0, figures, work, spare, info)
            least = min(least, figures[0] if figures[0] > 0 else 0.0)
    return least
