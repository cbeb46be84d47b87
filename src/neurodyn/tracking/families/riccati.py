"""The algebraic Riccati equations of continuous and discrete time, on their stabilising roots."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike

from neurodyn._checks import Array
from neurodyn._jit import kernel
from neurodyn.equations import Factorization, Operator
from neurodyn.errors import SingularEquationError
from neurodyn.tracking.loop.equation import Equation, Sample, residual_of
from neurodyn.tracking.loop.factors import schur_cost
from neurodyn.tracking.loop.linearization import TwoSidedMap, dense_order
from neurodyn.tracking.loop.matrices import (
    ADJOINT,
    PLAIN,
    add,
    add_adjoint,
    add_product,
    assign,
    divide_right,
    is_hermitian,
    multiply,
    norm,
    product,
)
from neurodyn.tracking.samples import Coefficient
from neurodyn.tracking.tracker import Tracker

_ASYMMETRY = 1e-12
_MOST_NEWTON_STEPS = 8
_WORST_NEWTON_STEP = 1e-6


class _Scratch(NamedTuple):
    """Room for matrices that are n×n, n×p, n×p and p×p, for n states and p inputs."""

    square: Array
    tall: Array
    quotient: Array
    small: Array
    pivots: Array


@kernel
def _scale(Q: Array, R: Array) -> float:
    size = norm(Q)
    valid = is_hermitian(Q, size, _ASYMMETRY) and is_hermitian(R, norm(R), _ASYMMETRY)
    return size if valid else np.nan


class _Continuous(NamedTuple):
    room: _Scratch

    def prepare(self, sample: Sample) -> tuple[float, bool]:
        _, B, Q, R = sample
        assign(self.room.quotient, B, 1.0)
        assign(self.room.small, R, 1.0)
        regular = divide_right(self.room.quotient, self.room.small, self.room.pivots)
        return _scale(Q, R) if regular else np.nan, True

    def residual(self, sample: Sample, X: Array, E: Array, hermitian: bool) -> bool:
        A, B, Q, _ = sample
        half_closed, XB = self.room.square, self.room.tall
        product(XB, X, B)
        assign(half_closed, A, 1.0)
        multiply(half_closed, self.room.quotient, XB, -0.5, 1.0, PLAIN, ADJOINT)
        assign(E, Q, 0.5)
        add_product(E, X, half_closed, 1.0)
        add_adjoint(E, 1.0)
        return True


class _Discrete(NamedTuple):
    room: _Scratch

    def prepare(self, sample: Sample) -> tuple[float, bool]:
        return _scale(sample[2], sample[3]), True

    def residual(self, sample: Sample, X: Array, E: Array, hermitian: bool) -> bool:
        A, B, Q, R = sample
        room = self.room
        product(room.tall, X, B)
        assign(room.small, R, 1.0)
        multiply(room.small, B, room.tall, 1.0, 1.0, ADJOINT, PLAIN)
        assign(room.quotient, room.tall, 1.0)
        regular = divide_right(room.quotient, room.small, room.pivots)
        assign(E, X, 1.0)
        multiply(E, room.quotient, room.tall, -1.0, 1.0, PLAIN, ADJOINT)
        product(room.square, E, A)
        assign(E, X, -1.0)
        multiply(E, A, room.square, 1.0, 1.0, ADJOINT, PLAIN)
        add(E, Q, 1.0)
        add_adjoint(E, 0.5)
        return regular


def _linearize_continuous(X: Array, A: Array, B: Array, Q: Array, R: Array) -> TwoSidedMap | None:
    closed = A - B @ np.linalg.solve(R, B.conj().T @ X)
    stable = np.linalg.eigvals(closed).real.max() < 0
    return TwoSidedMap(Operator.lyapunov(closed.conj().T), mirrored=True) if stable else None


def _linearize_discrete(X: Array, A: Array, B: Array, Q: Array, R: Array) -> TwoSidedMap | None:
    BX = B.conj().T @ X
    closed = A - B @ np.linalg.solve(R + BX @ B, BX @ A)
    stable = abs(np.linalg.eigvals(closed)).max() < 1
    return TwoSidedMap(Operator.stein(closed.conj().T), mirrored=True) if stable else None


class _Riccati(Tracker):
    _patterns: ClassVar = {"A": "nn", "B": "np", "Q": "nn", "R": "pp"}
    _solution_pattern = "nn"
    _right_side, _right_side_sign = 2, 1.0
    _branch = "stabilising"
    _parts: ClassVar[tuple[Any, ...]]  # the kernels, the linearisation, and SciPy's solver

    def step(self, t: float, A: ArrayLike, B: ArrayLike, Q: ArrayLike, R: ArrayLike) -> Array:
        """Return the stabilising X for one sample, at a time `t` later than the last.

        Raises
        ------
        SingularEquationError
            If there is no stabilising solution. Its attribute ``time`` is `t`.
        """
        return self._step(t, (A, B, Q, R))

    def run(
        self, ts: ArrayLike, A: Coefficient, B: Coefficient, Q: Coefficient, R: Coefficient
    ) -> Array:
        """Return X at each time, like `SylvesterTracker.run`."""
        return self._run(ts, (A, B, Q, R))

    def _equation(self, sizes: dict[str, int], dtype: Any) -> Equation:
        n, p = sizes["n"], sizes["p"]
        matrices = [np.zeros(shape, dtype) for shape in [(n, n), (n, p), (n, p), (p, p)]]
        kind, linearize, start = self._parts
        kernels = kind(_Scratch(*matrices, np.zeros(p + 1, np.int32)))  # type: ignore[call-arg]
        solve = functools.partial(_solve, kernels, linearize, start)
        cost = 1000.0 + 6.0 * schur_cost(2 * n)
        return Equation(kernels, (n, n), linearize, solve, cost, 4, dense_order(n, n), False)

    def _start_residual(self, time: float, sample: Sample) -> Array:
        residual = super()._start_residual(time, sample)
        _check_hermitian(self._x0.reshape(residual.shape), "x0")  # type: ignore[union-attr]
        return residual


def _check_hermitian(matrix: Array, name: str) -> None:
    if abs(matrix - matrix.conj().T).max() > _ASYMMETRY * len(matrix) * abs(matrix).max():
        raise ValueError(f"{name} must be symmetric (Hermitian), but it is not.")


def _solve(kernels: Any, linearize: Any, start: Callable[..., Array], *arrays: Array) -> Array:
    *stacks, out = arrays
    for k in range(len(out)):
        A, B, Q, R = (stack[k % len(stack)] for stack in stacks)
        _check_hermitian(Q, "Q")
        _check_hermitian(R, "R")
        R, Q = (0.5 * (M + M.conj().T) for M in (R, Q))
        if isinstance(kernels, _Continuous) and np.linalg.matrix_rank(R) < len(R):
            raise ValueError("R is singular, but the equation needs its inverse.")
        try:
            with np.errstate(all="ignore"):
                out[k] = _polished(start(A, B, Q, R), (A, B, Q, R), kernels, linearize)
        except ValueError:  # SciPy gives this, or its subclass LinAlgError
            raise SingularEquationError(
                "The Riccati equation has no stabilising solution: B cannot move an unstable mode "
                "of A, or the closed loop has a mode on the stability boundary."
            ) from None
    return np.zeros(len(out), np.int8)


def _polished(X: Array, sample: Sample, kernels: Any, linearize: Any) -> Array:
    """Refine X by Newton's method, which also proves that it is a stabilising root."""
    X, last_step = np.ascontiguousarray(X, sample[0].dtype), np.inf
    for _ in range(_MOST_NEWTON_STEPS):
        if (linear := linearize(X, *sample)) is None:
            raise np.linalg.LinAlgError
        change = Factorization(linear.operator).invert(residual_of(kernels, sample, X))
        step = abs(change).max() / (abs(X).max() or 1.0)
        if not step < 0.5 * last_step:
            break
        X, last_step = np.ascontiguousarray(X - 0.5 * (change + change.conj().T)), step
        if step < 1e-12:
            break
    if not last_step < _WORST_NEWTON_STEP:
        raise np.linalg.LinAlgError
    return X


class RiccatiTracker(_Riccati):
    """Tracks the stabilising solution of ``Aᴴ X + X A − X B R⁻¹ Bᴴ X + Q = 0``.

    Q and R are Hermitian, and R is invertible. The optimal feedback is ``u = −R⁻¹ Bᴴ X x``. The
    options are those of `Tracker`; `x0` must be Hermitian and stabilising.

    Examples
    --------
    >>> RiccatiTracker().step(0.0, [[0.0]], [[1.0]], [[4.0]], [[1.0]])
    array([[2.]])
    """

    _parts = _Continuous, _linearize_continuous, scipy.linalg.solve_continuous_are


class DiscreteRiccatiTracker(_Riccati):
    """Tracks the stabilising solution of ``Aᴴ X A − X − Aᴴ X B (R + Bᴴ X B)⁻¹ Bᴴ X A + Q = 0``.

    Q and R are Hermitian. The optimal feedback is ``u = −(R + Bᴴ X B)⁻¹ Bᴴ X A x``. The options
    are those of `Tracker`; `x0` must be Hermitian and stabilising.

    Examples
    --------
    >>> DiscreteRiccatiTracker().step(0.0, [[1.0]], [[1.0]], [[1.0]], [[2.0]])
    array([[2.]])
    """

    _parts = _Discrete, _linearize_discrete, scipy.linalg.solve_discrete_are
