"""The Sylvester equation, and its generalised form."""

from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array
from neurodyn._linalg.inverse import Pivoting, new_pivoting
from neurodyn._linalg.matrices import add_product, assign, norm, product
from neurodyn.equations import Operator
from neurodyn.tracking._families.two_sided import two_sided_equation
from neurodyn.tracking._loop.equation import Equation, Sample
from neurodyn.tracking._loop.kronecker import Sides, generalized_matrix, new_sides, sylvester_matrix
from neurodyn.tracking._samples import Coefficient
from neurodyn.tracking._tracker import Tracker


class _Sylvester(NamedTuple):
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

    _patterns: ClassVar = {"A": "mm", "B": "nn", "C": "mn"}
    _solution_pattern = "mn"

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

    def _equation(self, sizes: dict[str, int], dtype: Any) -> Equation:
        shape = sizes["m"], sizes["n"]
        kernels = _Sylvester(new_sides(*shape, dtype))
        return two_sided_equation(kernels, shape, Operator.sylvester, 2)


class _Generalized(NamedTuple):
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


class GeneralizedSylvesterTracker(Tracker):
    """Tracks the solution of ``A X B + C X D = R``. The options are those of `Tracker`.

    Examples
    --------
    >>> GeneralizedSylvesterTracker().step(0.0, [[2.0]], [[3.0]], [[1.0]], [[2.0]], [[4.0]])
    array([[0.5]])
    """

    _patterns: ClassVar = {"A": "mm", "B": "nn", "C": "mm", "D": "nn", "R": "mn"}
    _solution_pattern = "mn"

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

    def _equation(self, sizes: dict[str, int], dtype: Any) -> Equation:
        shape = sizes["m"], sizes["n"]
        pivoting = new_pivoting(max(shape), dtype)
        kernels = _Generalized(new_sides(*shape, dtype), pivoting, np.zeros(shape, dtype))
        return two_sided_equation(kernels, shape, Operator.generalized, 4)
