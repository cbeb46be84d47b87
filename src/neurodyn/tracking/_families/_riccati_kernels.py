"""The compiled half of the Riccati families: residuals, closed loops and the quick solver."""

from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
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
from neurodyn.tracking._families.doubling import (
    Doubling,
    best_shift,
    discretize,
    double,
    new_doubling,
)
from neurodyn.tracking._loop.equation import DECLINED, FINAL, Sample, residual
from neurodyn.tracking._loop.kronecker import Sides, mirrored_matrix, new_sides

ASYMMETRY = 1e-12
_MARGIN = 1e-14  # a pole this near to the stability boundary may lie on it
_MOST_NEWTON_STEPS = 4
_NEGLIGIBLE_STEP, _WORST_FLOOR = 1e-10, 1e-7


class Room(NamedTuple):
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


def new_room(n: int, p: int, dtype: Any, *, continuous: bool) -> Room:
    """Return the scratch of an equation of this size."""
    matrices = (np.zeros(shape, dtype) for shape in [(n, n), (n, p), (n, p), (n, p), (p, p)])
    square, tall, quotient, gain, small = matrices
    return Room(
        square, tall, quotient, gain, small, np.zeros(p + 1, np.int32), new_sides(n, n, dtype),
        new_spectrum(n, dtype), new_doubling(n, dtype, continuous=continuous),
    )  # fmt: skip


@generic
def close_loop(equation: Any, sample: Sample, X: Array) -> bool:
    """Leave ``A − B K`` in ``equation.room.doubling.A``; False if X gives no gain K."""
    return equation.close_loop(sample, X)


class Continuous(NamedTuple):
    """The kernels of ``Aᴴ X + X A − X B R⁻¹ Bᴴ X + Q``."""

    room: Room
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
        return _solve(self, sample, X), 0


class Discrete(NamedTuple):
    """The kernels of ``Aᴴ X A − X − Aᴴ X B (R + Bᴴ X B)⁻¹ Bᴴ X A + Q``."""

    room: Room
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
        return _solve(self, sample, X), 0


@kernel
def _scale(sample: Sample) -> float:
    Q, R, size = sample[2], sample[3], norm(sample[2])
    valid = is_hermitian(Q, size, ASYMMETRY) and is_hermitian(R, norm(R), ASYMMETRY)
    return size if valid else np.nan


@kernel
def _divide_by_weight(room: Room, sample: Sample) -> bool:
    """Leave ``B R⁻¹`` in `room.quotient`."""
    assign(room.quotient, sample[1], 1.0)
    assign(room.small, sample[3], 1.0)
    return divide_right(room.quotient, room.small, room.pivots)


@kernel
def _divide_by_cost(room: Room, sample: Sample, X: Array) -> bool:
    """Leave ``X B`` in `room.tall`, and ``X B (R + Bᴴ X B)⁻¹`` in `room.quotient`."""
    product(room.tall, X, sample[1])
    assign(room.small, sample[3], 1.0)
    multiply(room.small, sample[1], room.tall, 1.0, 1.0, ADJOINT, PLAIN)
    assign(room.quotient, room.tall, 1.0)
    return divide_right(room.quotient, room.small, room.pivots)


@kernel
def is_stabilizing(equation: Any, sample: Sample, X: Array) -> bool:
    """Say whether X gives a stable closed loop, whose adjoint is left in `Room.square`."""
    room = equation.room
    if not close_loop(equation, sample, X):
        return False
    assign_adjoint(room.square, room.doubling.A)
    real_part, modulus = extremes(room.spectrum, room.square, 1.0)
    return modulus < 1.0 - _MARGIN if equation.is_discrete else real_part < -_MARGIN * modulus


@kernel
def _differentiate(equation: Any, sample: Sample, X: Array, matrix: Array, weights: Array) -> float:
    room = equation.room
    if not is_stabilizing(equation, sample, X):
        return np.inf
    return mirrored_matrix(room.sides, room.square, equation.is_discrete, matrix, weights)


@kernel
def _solve(equation: Any, sample: Sample, X: Array) -> int:
    """Solve by doubling, and refine by Newton's method, whose steps also measure the error."""
    room, discrete = equation.room.doubling, equation.is_discrete
    if not _divide_by_weight(equation.room, sample):
        return DECLINED
    assign(room.A, sample[0], 1.0)
    multiply(room.G, equation.room.quotient, sample[1], 1.0, 0.0, PLAIN, ADJOINT)
    assign(room.H, sample[2], 1.0)
    shift = 1.0 if discrete else best_shift(room)
    if not (shift and (discrete or discretize(room, True, shift)) and double(room, True, 1e-8)):
        return DECLINED
    assign(X, room.H, 1.0)
    last_step = np.inf
    for _ in range(_MOST_NEWTON_STEPS):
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
