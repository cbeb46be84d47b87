"""The Lyapunov equation, and the Stein equation that takes its place in discrete time."""

from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array
from neurodyn._linalg.hermitian import ROUNDING, add_adjoint, is_hermitian
from neurodyn._linalg.matrices import ADJOINT, PLAIN, add, assign, multiply, norm, product
from neurodyn._native.jit import kernel
from neurodyn.equations import Operator
from neurodyn.tracking._families.two_sided import two_sided_equation
from neurodyn.tracking._loop.equation import Equation, Sample
from neurodyn.tracking._loop.kronecker import Sides, mirrored_matrix, new_sides
from neurodyn.tracking._samples import Coefficient
from neurodyn.tracking._tracker import Tracker


@kernel
def _prepare(Q: Array) -> tuple[float, bool]:
    size = norm(Q)
    return size, is_hermitian(Q, size, ROUNDING)


class _Lyapunov(NamedTuple):
    sides: Sides

    def prepare(self, sample: Sample) -> tuple[float, bool]:
        return _prepare(sample[1])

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


class _Stein(NamedTuple):
    sides: Sides
    partial: Array

    def prepare(self, sample: Sample) -> tuple[float, bool]:
        return _prepare(sample[1])

    def residual(self, sample: Sample, X: Array, E: Array, hermitian: bool) -> bool:
        A, Q = sample
        assign(E, X, -1.0)
        product(self.partial, A, X)
        multiply(E, self.partial, A, 1.0, 1.0, PLAIN, ADJOINT)
        add(E, Q, 1.0)
        return True

    def differentiate(self, sample: Sample, X: Array, matrix: Array, weights: Array) -> float:
        return mirrored_matrix(self.sides, sample[0], True, matrix, weights)


class _SymmetricTracker(Tracker):
    _patterns: ClassVar = {"A": "nn", "Q": "nn"}
    _solution_pattern = "nn"
    _right_side_sign = 1.0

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

    def _equation(self, sizes: dict[str, int], dtype: Any) -> Equation:
        shape = sizes["n"], sizes["n"]
        kernels = _Lyapunov(new_sides(*shape, dtype))
        return two_sided_equation(kernels, shape, Operator.lyapunov, 1, mirrored=True)


class SteinTracker(_SymmetricTracker):
    """Tracks the solution of ``A X Aᴴ − X + Q = 0``. The options are those of `Tracker`.

    A Hermitian Q gives an exactly Hermitian X. A need not be stable.

    Examples
    --------
    >>> SteinTracker().step(0.0, [[0.5]], [[3.0]])
    array([[4.]])
    """

    def _equation(self, sizes: dict[str, int], dtype: Any) -> Equation:
        shape = sizes["n"], sizes["n"]
        kernels = _Stein(new_sides(*shape, dtype), np.zeros(shape, dtype))
        return two_sided_equation(kernels, shape, Operator.stein, 1, mirrored=True)
