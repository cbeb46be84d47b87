"""The algebraic Riccati equations of continuous and discrete time, on their stabilising roots."""

import functools
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solve_continuous_are, solve_discrete_are

from neurodyn._checks import Array
from neurodyn._linalg.blas import frobenius
from neurodyn._linalg.hermitian import add_adjoint, assign_adjoint, is_hermitian
from neurodyn._linalg.matrices import (
    ADJOINT,
    PLAIN,
    add,
    add_product,
    assign,
    divide_right,
    multiply,
    norm,
    product,
)
from neurodyn._linalg.spectra import Spectrum, extremes, new_spectrum
from neurodyn._native.jit import generic, kernel, subroutine
from neurodyn.equations import Factorization, Operator
from neurodyn.errors import SingularEquationError
from neurodyn.tracking._families.riccati_doubling import (
    Doubling,
    best_shift,
    discretize,
    double,
    new_doubling,
)
from neurodyn.tracking._family import Family
from neurodyn.tracking._loop.equation import (
    DECLINED,
    FINAL,
    Equation,
    Sample,
    call_driver,
    residual,
    residual_of,
)
from neurodyn.tracking._loop.inverse_dense import Sides, dense_order, mirrored_matrix, new_sides
from neurodyn.tracking._loop.inverse_modal import TwoSidedMap
from neurodyn.tracking._loop.schedule import inverse_cost, product_cost, schur_cost
from neurodyn.tracking._samples import Coefficient
from neurodyn.tracking._tracker import Tracker

# Only the Hermitian part of a weight enters the cost, and only it is used. So a weight is refused
# just for an asymmetry that rounding cannot explain: half the digits of single precision.
_ASYMMETRY = 2.0**-11.5
_MARGIN = 1e-14  # a pole this near to the stability boundary may lie on it
_MOST_QUICK_STEPS, _MOST_NEWTON_STEPS = 4, 8
_NEGLIGIBLE_STEP, _WORST_FLOOR = 1e-10, 1e-7
_WORST_NEWTON_STEP = 1e-6


class _Room(NamedTuple):
    """Scratch for n states and p inputs. `square` is n×n, `small` p×p, and those between n×p."""

    square: Array
    tall: Array
    quotient: Array
    gain: Array
    small: Array
    pivots: Array
    sides: Sides
    spectrum: Spectrum
    doubling: Doubling


def _new_room(n: int, p: int, dtype: Any, *, continuous: bool) -> _Room:
    """Return the scratch of an equation of this size."""
    matrices = (np.zeros(shape, dtype) for shape in [(n, n), (n, p), (n, p), (n, p), (p, p)])
    square, tall, quotient, gain, small = matrices
    return _Room(
        square, tall, quotient, gain, small, np.zeros(p + 1, np.int32), new_sides(n, n, dtype),
        new_spectrum(n, dtype), new_doubling(n, dtype, continuous=continuous),
    )  # fmt: skip


@generic
def close_loop(equation: Any, sample: Sample, X: Array) -> bool:
    """Leave ``A − B K`` in ``equation.room.doubling.A``; False if X gives no gain K."""
    return equation.close_loop(sample, X)


class _ContinuousKernels(NamedTuple):
    """The kernels of ``Aᴴ X + X A − X B R⁻¹ Bᴴ X + Q``."""

    room: _Room
    is_discrete: bool = False

    def prepare(self, sample: Sample) -> tuple[float, bool]:
        return _scale(sample) if _divide_by_weight(self.room, sample) else np.nan, True

    def residual(self, sample: Sample, X: Array, E: Array, hermitian: bool) -> bool:
        room = self.room
        # X B can be far smaller than X, so X times the closed loop would round far more coarsely.
        product(room.tall, X, sample[1])
        product(room.gain, X, room.quotient)
        assign(E, sample[2], 0.5)
        add_product(E, X, sample[0], 1.0)
        multiply(E, room.gain, room.tall, -0.5, 1.0, PLAIN, ADJOINT)
        add_adjoint(E, 1.0)
        return True

    def close_loop(self, sample: Sample, X: Array) -> bool:
        room = self.room
        regular = _divide_by_weight(room, sample)
        product(room.tall, X, sample[1])
        assign(room.doubling.A, sample[0], 1.0)
        multiply(room.doubling.A, room.quotient, room.tall, -1.0, 1.0, PLAIN, ADJOINT)
        return regular

    def differentiate(self, sample: Sample, X: Array, matrix: Array, weights: Array) -> float:
        return _differentiate(self, sample, X, matrix, weights)

    def solve(self, sample: Sample, X: Array) -> tuple[int, int]:
        return _solve_by_doubling(self, sample, X), 0


class _DiscreteKernels(NamedTuple):
    """The kernels of ``Aᴴ X A − X − Aᴴ X B (R + Bᴴ X B)⁻¹ Bᴴ X A + Q``."""

    room: _Room
    is_discrete: bool = True

    def prepare(self, sample: Sample) -> tuple[float, bool]:
        return _scale(sample), True

    def residual(self, sample: Sample, X: Array, E: Array, hermitian: bool) -> bool:
        A, room = sample[0], self.room
        regular = _divide_by_cost(room, sample, X)
        assign(E, X, 1.0)
        multiply(E, room.quotient, room.tall, -1.0, 1.0, PLAIN, ADJOINT)
        product(room.square, E, A)
        assign(E, X, -1.0)
        multiply(E, A, room.square, 1.0, 1.0, ADJOINT, PLAIN)
        add(E, sample[2], 1.0)
        add_adjoint(E, 0.5)
        return regular

    def close_loop(self, sample: Sample, X: Array) -> bool:
        A, B, room = sample[0], sample[1], self.room
        regular = _divide_by_cost(room, sample, X)
        multiply(room.tall, A, room.quotient, 1.0, 0.0, ADJOINT, PLAIN)
        assign(room.doubling.A, A, 1.0)
        multiply(room.doubling.A, B, room.tall, -1.0, 1.0, PLAIN, ADJOINT)
        return regular

    def differentiate(self, sample: Sample, X: Array, matrix: Array, weights: Array) -> float:
        return _differentiate(self, sample, X, matrix, weights)

    def solve(self, sample: Sample, X: Array) -> tuple[int, int]:
        return _solve_by_doubling(self, sample, X), 0


@kernel
def _scale(sample: Sample) -> float:
    Q, R, size = sample[2], sample[3], norm(sample[2])
    valid = is_hermitian(Q, size, _ASYMMETRY) and is_hermitian(R, norm(R), _ASYMMETRY)
    return size if valid else np.nan


@kernel
def _divide_by_weight(room: _Room, sample: Sample) -> bool:
    """Leave ``B R⁻¹`` in `room.quotient`."""
    assign(room.quotient, sample[1], 1.0)
    assign(room.small, sample[3], 1.0)
    add_adjoint(room.small, 0.5)
    return divide_right(room.quotient, room.small, room.pivots)


@kernel
def _divide_by_cost(room: _Room, sample: Sample, X: Array) -> bool:
    """Leave ``X B`` in `room.tall`, and ``X B (R + Bᴴ X B)⁻¹`` in `room.quotient`."""
    product(room.tall, X, sample[1])
    assign(room.small, sample[3], 1.0)
    add_adjoint(room.small, 0.5)
    multiply(room.small, sample[1], room.tall, 1.0, 1.0, ADJOINT, PLAIN)
    assign(room.quotient, room.tall, 1.0)
    return divide_right(room.quotient, room.small, room.pivots)


@kernel
def _is_stabilizing(equation: Any, sample: Sample, X: Array) -> bool:
    """Say whether X gives a stable closed loop, whose adjoint is left in `_Room.square`."""
    room = equation.room
    if not close_loop(equation, sample, X):
        return False
    assign_adjoint(room.square, room.doubling.A)
    real_part, modulus = extremes(room.spectrum, room.square, 1.0)
    return modulus < 1.0 - _MARGIN if equation.is_discrete else real_part < -_MARGIN * modulus


@kernel
def _differentiate(equation: Any, sample: Sample, X: Array, matrix: Array, weights: Array) -> float:
    room = equation.room
    if not _is_stabilizing(equation, sample, X):
        return np.inf
    return mirrored_matrix(room.sides, room.square, equation.is_discrete, matrix, weights)


@kernel
def _solve_by_doubling(equation: Any, sample: Sample, X: Array) -> int:
    """Solve by doubling, and refine by Newton's method, whose steps also measure the error."""
    room, discrete = equation.room.doubling, equation.is_discrete
    if not _divide_by_weight(equation.room, sample):
        return DECLINED
    assign(room.A, sample[0], 1.0)
    multiply(room.G, equation.room.quotient, sample[1], 1.0, 0.0, PLAIN, ADJOINT)
    assign(room.H, sample[2], 1.0)
    add_adjoint(room.H, 0.5)
    shift = 1.0 if discrete else best_shift(room)
    if not (shift and (discrete or discretize(room, True, shift)) and double(room, True, 1e-8)):
        return DECLINED
    assign(X, room.H, 1.0)
    last_step = np.inf
    for _ in range(_MOST_QUICK_STEPS):
        add_adjoint(X, 0.5)
        if not (close_loop(equation, sample, X) and residual(equation, sample, X, room.H, True)):
            break
        if not ((discrete or discretize(room, False, shift)) and double(room, False, 1e-2)):
            break
        step = _relative_size(room.H, X)
        add(X, room.H, 1.0)
        if step < _NEGLIGIBLE_STEP or _WORST_FLOOR > step > 0.25 * last_step:
            return FINAL
        last_step = step
    return DECLINED


@subroutine
def _relative_size(change: Array, X: Array) -> float:
    """Return the size of `change`, in the units that give X a diagonal of ones."""
    total = 0.0
    for i in range(len(X)):
        for j in range(i + 1):
            if change[i, j] != 0:
                total += (abs(change[i, j]) / abs(X[i, i])) * (abs(change[i, j]) / abs(X[j, j]))
    return np.sqrt(total)


def _check_hermitian(matrix: Array, name: str) -> None:
    if frobenius(matrix - matrix.conj().T) > _ASYMMETRY * frobenius(matrix):
        raise ValueError(f"{name} must be symmetric (Hermitian), but it is not.")


def _linearize(kernels: Any, X: Array, *sample: Array) -> TwoSidedMap | None:
    if not call_driver(_is_stabilizing, kernels, sample, X):
        return None
    operator = Operator.stein if kernels.is_discrete else Operator.lyapunov
    return TwoSidedMap(operator(kernels.room.square.copy()), mirrored=True)


def _solve_by_schur(kernels: Any, *arrays: Array) -> list[int]:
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


class Riccati(Family):
    """``Aᴴ X + X A − X B R⁻¹ Bᴴ X + Q = 0``, with a stable closed loop."""

    name, formula = "riccati", "A' X + X A - X B inv(R) B' X + Q = 0"
    coefficients: ClassVar = {"A": "nn", "B": "np", "Q": "nn", "R": "pp"}
    solution, branch = "nn", "stabilising"
    right_side, right_side_sign = 2, 1.0
    is_discrete: ClassVar[bool] = False

    def equation(self, dtype: Any) -> Equation:
        """Return the kernels and the direct solvers."""
        n = self.sizes["n"]
        room = _new_room(n, self.sizes["p"], dtype, continuous=not self.is_discrete)
        kernels = _DiscreteKernels(room) if self.is_discrete else _ContinuousKernels(room)
        cost = 2.0 + 80.0 * product_cost(n) + 12.0 * inverse_cost(n)
        return Equation(
            kernels, (n, n), functools.partial(_solve_by_schur, kernels), cost, 4,
            dense_order(n, n), linearize=functools.partial(_linearize, kernels),
            solves_quickly=True, residual_cost=0.4 + product_cost(n),
            derivative_cost=0.5 + 0.5 * schur_cost(n),
        )  # fmt: skip

    def start_residual(self, time: float, x0: Array, sample: Sample) -> Array:
        """Return the residual of `x0`, which must be Hermitian and stabilising."""
        x0 = self.as_solution(x0, "x0")
        _check_hermitian(x0, "x0")
        return super().start_residual(time, 0.5 * (x0 + x0.conj().T), sample)


class DiscreteRiccati(Riccati):
    """``Aᴴ X A − X − Aᴴ X B (R + Bᴴ X B)⁻¹ Bᴴ X A + Q = 0``, with a stable closed loop."""

    name, formula = "discrete-riccati", "A' X A - X - A' X B inv(R + B' X B) B' X A + Q = 0"
    is_discrete = True


class _RiccatiTracker(Tracker):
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


class RiccatiTracker(_RiccatiTracker):
    """Tracks the stabilising solution of ``Aᴴ X + X A − X B R⁻¹ Bᴴ X + Q = 0``.

    Q and R are Hermitian, and R is invertible. The optimal feedback is ``u = −R⁻¹ Bᴴ X x``. The
    options are those of `Tracker`; `x0` must be Hermitian and stabilising.

    Examples
    --------
    >>> RiccatiTracker().step(0.0, [[0.0]], [[1.0]], [[4.0]], [[1.0]])
    array([[2.]])
    """

    _family = Riccati()


class DiscreteRiccatiTracker(_RiccatiTracker):
    """Tracks the stabilising solution of ``Aᴴ X A − X − Aᴴ X B (R + Bᴴ X B)⁻¹ Bᴴ X A + Q = 0``.

    Q and R are Hermitian. The optimal feedback is ``u = −(R + Bᴴ X B)⁻¹ Bᴴ X A x``. The options
    are those of `Tracker`; `x0` must be Hermitian and stabilising.

    Examples
    --------
    >>> DiscreteRiccatiTracker().step(0.0, [[1.0]], [[1.0]], [[1.0]], [[2.0]])
    array([[2.]])
    """

    _family = DiscreteRiccati()
