"""The equations that are linear in X from two sides: Sylvester, generalised, Lyapunov and Stein."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array
from neurodyn._linalg.hermitian import ROUNDING, add_adjoint, is_hermitian
from neurodyn._linalg.inverse import Pivoting, new_pivoting
from neurodyn._linalg.matrices import (
    ADJOINT,
    PLAIN,
    add,
    add_product,
    assign,
    multiply,
    norm,
    product,
)
from neurodyn._native.jit import kernel
from neurodyn.equations import Operator, solve_stack
from neurodyn.tracking._family import Family
from neurodyn.tracking._loop.equation import Equation, Residual, Sample
from neurodyn.tracking._loop.schedule import schur_cost
from neurodyn.tracking._loop.sides import (
    Sides,
    dense_order,
    generalized_matrix,
    mirrored_matrix,
    new_sides,
    sylvester_matrix,
)
from neurodyn.tracking._samples import Coefficient
from neurodyn.tracking._tracker import Tracker


def _two_sided(
    kernels: Residual,
    shape: tuple[int, int],
    operator: Callable[..., Operator],
    n_coefficients: int,
    *,
    mirrored: bool = False,
) -> Equation:
    """Describe ``L(X) = C``, or ``L(X) + Q = 0`` if `mirrored`, with ``L = operator(...)``."""

    def linearize(X: Array, *sample: Array) -> Operator:
        return operator(*sample[:-1])

    def solve(*arrays: Array) -> Array:
        left, out = operator(*arrays[:-2]), arrays[-1]
        signs = np.empty(len(out), np.int8)
        solve_stack(left.negated() if mirrored else left, arrays[-2], out, signs)
        # Negating a map negates its determinant if its order is odd.
        return -signs if mirrored and shape[0] % 2 else signs

    cost = (schur_cost(shape[0]) + schur_cost(shape[1])) * (
        0.45 if mirrored else 0.3 * n_coefficients
    )
    order = dense_order(*shape)
    return Equation(
        kernels, shape, solve, 1.0 + cost, n_coefficients, order,
        linearize=linearize, is_linear=True, starts_from_zero=order > 0,
    )  # fmt: skip


class _SylvesterKernels(NamedTuple):
    sides: Sides

    def prepare(self, sample: Sample) -> tuple[float, bool]:
        return norm(sample[2]), False

    def residual(self, sample: Sample, X: Array, E: Array, hermitian: bool) -> bool:
        A, B, C = sample
        assign(E, C, -1.0)
        add_product(E, A, X, 1.0)
        add_product(E, X, B, 1.0)
        return True

    def differentiate(self, sample: Sample, X: Array, matrix: Array, weights: Array) -> float:
        return sylvester_matrix(self.sides, sample[0], sample[1], matrix, weights)


class Sylvester(Family):
    """``A X + X B = C``."""

    name, formula = "sylvester", "A X + X B = C"
    coefficients: ClassVar = {"A": "mm", "B": "nn", "C": "mn"}
    solution, forms_fleets = "mn", True
    terms = (1.0, "A", ""), (1.0, "", "B")

    def equation(self, dtype: Any) -> Equation:
        """Return the kernels and the direct solver."""
        shape = self.sizes["m"], self.sizes["n"]
        return _two_sided(_SylvesterKernels(new_sides(*shape, dtype)), shape, Operator.sylvester, 2)


class SylvesterTracker(Tracker):
    """Tracks the solution of ``A(t) X + X B(t) = C(t)``. The options are those of `Tracker`.

    A is m×m and B is n×n. A sample of smooth data costs a few matrix products, and memory is
    O(m² + n²).

    Examples
    --------
    >>> tracker = SylvesterTracker()
    >>> tracker.step(0.0, [[3.0]], [[1.0]], [[8.0]])
    array([[2.]])
    >>> tracker.run([1.0, 2.0], [[3.0]], [[1.0]], lambda t: [[8.0 + 4.0 * t]]).ravel()
    array([3., 4.])
    >>> tracker.predict(3.0)
    array([[5.]])
    """

    _family = Sylvester()

    def step(self, t: float, A: ArrayLike, B: ArrayLike, C: ArrayLike) -> Array:
        """Return X for one sample, at a time `t` later than the last.

        Raises
        ------
        SingularEquationError
            If A and −B share an eigenvalue. Its attribute ``time`` is `t`.

        Warns
        -----
        SingularityWarning
            If they did so between the last sample and this one.
        """
        return self._step(t, (A, B, C))

    def run(self, ts: ArrayLike, A: Coefficient, B: Coefficient, C: Coefficient) -> Array:
        """Return X at each of the times `ts`, stacked on axis 0, as `step` would.

        Each coefficient is a stack of matrices, one constant matrix, or a function of time.
        """
        return self._run(ts, (A, B, C))


class _GeneralizedKernels(NamedTuple):
    sides: Sides
    pivoting: Pivoting
    partial: Array

    def prepare(self, sample: Sample) -> tuple[float, bool]:
        return norm(sample[4]), False

    def residual(self, sample: Sample, X: Array, E: Array, hermitian: bool) -> bool:
        assign(E, sample[4], -1.0)
        for term in (0, 2):
            product(self.partial, sample[term], X)
            add_product(E, self.partial, sample[term + 1], 1.0)
        return True

    def differentiate(self, sample: Sample, X: Array, matrix: Array, weights: Array) -> float:
        return generalized_matrix(self.sides, self.pivoting, sample, matrix, weights)


class GeneralizedSylvester(Family):
    """``A X B + C X D = R``."""

    name, formula = "generalized-sylvester", "A X B + C X D = R"
    coefficients: ClassVar = {"A": "mm", "B": "nn", "C": "mm", "D": "nn", "R": "mn"}
    solution, forms_fleets = "mn", True
    terms = (1.0, "A", "B"), (1.0, "C", "D")

    def equation(self, dtype: Any) -> Equation:
        """Return the kernels and the direct solver."""
        shape = self.sizes["m"], self.sizes["n"]
        pivoting = new_pivoting(max(shape), dtype)
        kernels = _GeneralizedKernels(new_sides(*shape, dtype), pivoting, np.zeros(shape, dtype))
        return _two_sided(kernels, shape, Operator.generalized, 4)


class GeneralizedSylvesterTracker(Tracker):
    """Tracks the solution of ``A X B + C X D = R``. The options are those of `Tracker`.

    Examples
    --------
    >>> GeneralizedSylvesterTracker().step(0.0, [[2.0]], [[3.0]], [[1.0]], [[2.0]], [[4.0]])
    array([[0.5]])
    """

    _family = GeneralizedSylvester()

    def step(
        self, t: float, A: ArrayLike, B: ArrayLike, C: ArrayLike, D: ArrayLike, R: ArrayLike
    ) -> Array:
        """Return X for one sample, like `SylvesterTracker.step`."""
        return self._step(t, (A, B, C, D, R))

    def run(
        self,
        ts: ArrayLike,
        A: Coefficient,
        B: Coefficient,
        C: Coefficient,
        D: Coefficient,
        R: Coefficient,
    ) -> Array:
        """Return X at each time, like `SylvesterTracker.run`."""
        return self._run(ts, (A, B, C, D, R))


@kernel
def _prepare_symmetric(Q: Array) -> tuple[float, bool]:
    size = norm(Q)
    return size, is_hermitian(Q, size, ROUNDING)


class _LyapunovKernels(NamedTuple):
    sides: Sides

    def prepare(self, sample: Sample) -> tuple[float, bool]:
        return _prepare_symmetric(sample[1])

    def residual(self, sample: Sample, X: Array, E: Array, hermitian: bool) -> bool:
        A, Q = sample
        product(E, A, X)
        if hermitian:
            add_adjoint(E, 1.0)
        else:
            multiply(E, X, A, 1.0, 1.0, PLAIN, ADJOINT)
        add(E, Q, 1.0)
        return True

    def differentiate(self, sample: Sample, X: Array, matrix: Array, weights: Array) -> float:
        return mirrored_matrix(self.sides, sample[0], False, matrix, weights)


class _SteinKernels(NamedTuple):
    sides: Sides
    partial: Array

    def prepare(self, sample: Sample) -> tuple[float, bool]:
        return _prepare_symmetric(sample[1])

    def residual(self, sample: Sample, X: Array, E: Array, hermitian: bool) -> bool:
        A, Q = sample
        assign(E, X, -1.0)
        product(self.partial, A, X)
        multiply(E, self.partial, A, 1.0, 1.0, PLAIN, ADJOINT)
        add(E, Q, 1.0)
        return True

    def differentiate(self, sample: Sample, X: Array, matrix: Array, weights: Array) -> float:
        return mirrored_matrix(self.sides, sample[0], True, matrix, weights)


class Lyapunov(Family):
    """``A X + X Aᴴ + Q = 0``."""

    name, formula = "lyapunov", "A X + X A' + Q = 0"
    coefficients: ClassVar = {"A": "nn", "Q": "nn"}
    solution, right_side_sign, forms_fleets = "nn", 1.0, True
    terms = (1.0, "A", ""), (1.0, "", "A'")

    def equation(self, dtype: Any) -> Equation:
        """Return the kernels and the direct solver."""
        shape = self.sizes["n"], self.sizes["n"]
        kernels = _LyapunovKernels(new_sides(shape[0], None, dtype))
        return _two_sided(kernels, shape, Operator.lyapunov, 1, mirrored=True)


class Stein(Lyapunov):
    """``A X Aᴴ − X + Q = 0``, the Lyapunov equation of discrete time."""

    name, formula = "stein", "A X A' - X + Q = 0"
    terms = (1.0, "A", "A'"), (-1.0, "", "")

    def equation(self, dtype: Any) -> Equation:
        """Return the kernels and the direct solver."""
        shape = self.sizes["n"], self.sizes["n"]
        kernels = _SteinKernels(new_sides(shape[0], None, dtype), np.zeros(shape, dtype))
        return _two_sided(kernels, shape, Operator.stein, 1, mirrored=True)


class _SymmetricTracker(Tracker):
    def step(self, t: float, A: ArrayLike, Q: ArrayLike) -> Array:
        """Return X for one sample, like `SylvesterTracker.step`."""
        return self._step(t, (A, Q))

    def run(self, ts: ArrayLike, A: Coefficient, Q: Coefficient) -> Array:
        """Return X at each time, like `SylvesterTracker.run`."""
        return self._run(ts, (A, Q))


class LyapunovTracker(_SymmetricTracker):
    """Tracks the solution of ``A X + X Aᴴ + Q = 0``. The options are those of `Tracker`.

    A Hermitian Q gives an exactly Hermitian X. A need not be stable.

    Examples
    --------
    >>> LyapunovTracker().step(0.0, [[-2.0]], [[1.0]])
    array([[0.25]])
    """

    _family = Lyapunov()


class SteinTracker(_SymmetricTracker):
    """Tracks the solution of ``A X Aᴴ − X + Q = 0``. The options are those of `Tracker`.

    A Hermitian Q gives an exactly Hermitian X. A need not be stable.

    Examples
    --------
    >>> SteinTracker().step(0.0, [[0.5]], [[3.0]])
    array([[4.]])
    """

    _family = Stein()
