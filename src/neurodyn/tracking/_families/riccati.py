"""The algebraic Riccati equations of continuous and discrete time, on their stabilising roots."""

import functools
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solve_continuous_are, solve_discrete_are

from neurodyn._checks import Array
from neurodyn.equations import Factorization, Operator
from neurodyn.errors import SingularEquationError
from neurodyn.tracking._families._riccati_kernels import (
    ASYMMETRY,
    Continuous,
    Discrete,
    is_stabilizing,
    new_room,
)
from neurodyn.tracking._loop.equation import Equation, Sample, call_driver, residual_of
from neurodyn.tracking._loop.kronecker import dense_order
from neurodyn.tracking._loop.linearization import TwoSidedMap
from neurodyn.tracking._loop.renewal import inverse_cost, product_cost, schur_cost
from neurodyn.tracking._samples import Coefficient
from neurodyn.tracking._tracker import Tracker

_MOST_NEWTON_STEPS = 8
_WORST_NEWTON_STEP = 1e-6


class _Riccati(Tracker):
    _patterns: ClassVar = {"A": "nn", "B": "np", "Q": "nn", "R": "pp"}
    _solution_pattern = "nn"
    _right_side, _right_side_sign = 2, 1.0
    _branch = "stabilising"
    _kernels: ClassVar[Any]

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
        kernels = self._kernels(new_room(n, p, dtype, continuous=self._kernels is Continuous))
        cost = 2.0 + 80.0 * product_cost(n) + 12.0 * inverse_cost(n)
        return Equation(
            kernels, (n, n), functools.partial(_solve, kernels), cost, 4, dense_order(n, n),
            linearize=functools.partial(_linearize, kernels), solves_quickly=True,
            residual_cost=0.4 + product_cost(n), derivative_cost=0.5 + 0.5 * schur_cost(n),
        )  # fmt: skip

    def _start_residual(self, time: float, sample: Sample) -> Array:
        residual = super()._start_residual(time, sample)
        _check_hermitian(self._x0.reshape(residual.shape), "x0")  # type: ignore[union-attr]
        return residual


def _check_hermitian(matrix: Array, name: str) -> None:
    if abs(matrix - matrix.conj().T).max() > ASYMMETRY * len(matrix) * abs(matrix).max():
        raise ValueError(f"{name} must be symmetric (Hermitian), but it is not.")


def _linearize(kernels: Any, X: Array, *sample: Array) -> TwoSidedMap | None:
    if not call_driver(is_stabilizing, kernels, sample, X):
        return None
    operator = Operator.stein if kernels.is_discrete else Operator.lyapunov
    return TwoSidedMap(operator(kernels.room.square.copy()), mirrored=True)


def _solve(kernels: Any, *arrays: Array) -> list[int]:
    """Solve what doubling has declined, by SciPy's generalised Schur method."""
    (A,), (B,), (Q,), (R,), out = arrays
    start = solve_discrete_are if kernels.is_discrete else solve_continuous_are
    _check_hermitian(Q, "Q")
    _check_hermitian(R, "R")
    R, Q = (0.5 * (M + M.conj().T) for M in (R, Q))
    # The inputs' units change neither X nor whether R is singular.
    units = np.exp2(np.frexp(abs(R.diagonal()))[1] // 2)
    B, R = B / units, R / units / units[:, None]
    if not kernels.is_discrete and np.linalg.matrix_rank(R) < len(R):
        raise ValueError("R is singular, but the equation needs its inverse.")
    try:
        with np.errstate(all="ignore"):
            out[0] = _polished(start(A, B, Q, R), (A, B, Q, R), kernels)
    except ValueError:  # SciPy gives this, or its subclass LinAlgError
        raise SingularEquationError(
            "The Riccati equation has no stabilising solution that float64 can resolve: B "
            "moves an unstable mode of A too little or not at all, or the closed loop has a "
            "mode on the stability boundary."
        ) from None
    return [0]


def _polished(X: Array, sample: Sample, kernels: Any) -> Array:
    """Refine X by Newton's method, which also proves that it is a stabilising root."""
    X, last_step = np.ascontiguousarray(X, sample[0].dtype), np.inf
    for _ in range(_MOST_NEWTON_STEPS):
        if (linear := _linearize(kernels, X, *sample)) is None:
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

    _kernels = Continuous


class DiscreteRiccatiTracker(_Riccati):
    """Tracks the stabilising solution of ``Aᴴ X A − X − Aᴴ X B (R + Bᴴ X B)⁻¹ Bᴴ X A + Q = 0``.

    Q and R are Hermitian. The optimal feedback is ``u = −(R + Bᴴ X B)⁻¹ Bᴴ X A x``. The options
    are those of `Tracker`; `x0` must be Hermitian and stabilising.

    Examples
    --------
    >>> DiscreteRiccatiTracker().step(0.0, [[1.0]], [[1.0]], [[1.0]], [[2.0]])
    array([[2.]])
    """

    _kernels = Discrete
