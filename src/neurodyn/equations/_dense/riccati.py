"""The kernels and direct solvers of the algebraic Riccati equations, static or tracked.

A *sample* is A, B, Q, R and the cross term S. K is the feedback gain, so that ``u = −K x``.
"""

from typing import Any, NamedTuple

import numpy as np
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
from neurodyn._native.jit import driver, kernel, strict_routine, subroutine
from neurodyn.equations._dense.doubling import (
    Doubling,
    best_shift,
    discretize,
    double,
    new_doubling,
)
from neurodyn.equations._factorization import Factorization
from neurodyn.equations._operator import Operator
from neurodyn.errors import FLAGGED_ERROR, SingularEquationError, warn_caller

Sample = tuple[Array, ...]

# Only the Hermitian part of a weight enters the cost, and only it is used. So a weight is refused
# just for an asymmetry that rounding cannot explain: half the digits of single precision.
_ASYMMETRY = 2.0**-11.5
_MARGIN = 1e-14  # a pole this near to the stability boundary may lie on it
_MOST_QUICK_STEPS, _MOST_NEWTON_STEPS = 4, 8
_NEGLIGIBLE_STEP, _WORST_FLOOR = 1e-10, 1e-7
_WORST_NEWTON_STEP = 1e-4


class Riccati(NamedTuple):
    """Room for an equation with n states and p inputs."""

    is_discrete: bool
    square: Array  # (n, n)
    tall: Array  # (n, p)
    gain: Array  # (n, p) Kᴴ at the X of the last `residual`
    quotients: Array  # (2n, p) B R⁻¹ above S R⁻¹, which a discrete `residual` overwrites
    small: Array  # (p, p)
    pivots: Array
    spectrum: Spectrum
    doubling: Doubling

    @classmethod
    def new(cls, n: int, p: int, dtype: Any, *, discrete: bool) -> "Riccati":
        """Return the room for an equation of this size."""
        shapes = (n, n), (n, p), (n, p), (2 * n, p), (p, p)
        square, tall, gain, quotients, small = (np.zeros(shape, dtype) for shape in shapes)
        return cls(
            discrete, square, tall, gain, quotients, small, np.zeros(p + 1, np.int32),
            new_spectrum(n, dtype), new_doubling(n, dtype, continuous=not discrete),
        )  # fmt: skip


@subroutine
def prepare(room: Riccati, sample: Sample) -> float:
    """Do what `residual` needs once for a sample; return the norm of Q, or NaN if it is invalid."""
    Q, R, size = sample[2], sample[3], norm(sample[2])
    valid = is_hermitian(Q, size, _ASYMMETRY) and is_hermitian(R, norm(R), _ASYMMETRY)
    return (
        size if valid and (room.is_discrete or _divide(room, sample, sample[1], False)) else np.nan
    )


@subroutine
def residual(room: Riccati, sample: Sample, X: Array, E: Array) -> bool:
    """Fill `E` and `room.gain` for a Hermitian X; False if it gives no gain."""
    A, B, Q, _, S = sample
    above, below, regular = room.quotients[: len(A)], room.quotients[len(A) :], True
    # X B can be far smaller than X, so X times the closed loop would round far more coarsely.
    product(room.tall, X, B)
    if room.is_discrete:
        regular = _divide(room, sample, room.tall, True)
        # What cancels in X does so before A can magnify its rounding.
        assign(E, X, 1.0)
        multiply(E, above, room.tall, -1.0, 1.0, PLAIN, ADJOINT)
        product(room.square, E, A)
        assign(E, X, -1.0)
        multiply(E, A, room.square, 1.0, 1.0, ADJOINT, PLAIN)
        add(E, Q, 1.0)
        multiply(room.gain, A, above, 1.0, 0.0, ADJOINT, PLAIN)
        if norm(S):
            assign(room.tall, room.gain, 1.0)
            add(room.gain, below, 1.0)
            add(room.tall, room.gain, 1.0)
            multiply(E, room.tall, S, -1.0, 1.0, PLAIN, ADJOINT)
        add_adjoint(E, 0.5)
    else:
        add(room.tall, S, 1.0)
        assign(room.gain, below, 1.0)
        add_product(room.gain, X, above, 1.0)
        assign(E, Q, 0.5)
        add_product(E, X, A, 1.0)
        multiply(E, room.gain, room.tall, -0.5, 1.0, PLAIN, ADJOINT)
        add_adjoint(E, 1.0)
    return regular


@subroutine
def _divide(room: Riccati, sample: Sample, top: Array, by_cost: bool) -> bool:
    """Fill `room.quotients` with `top` above S, over R or else R + Bᴴ top; False if singular."""
    n, quotients = len(top), room.quotients
    assign(quotients[:n], top, 1.0)
    assign(quotients[n:], sample[4], 1.0)
    assign(room.small, sample[3], 1.0)
    add_adjoint(room.small, 0.5)
    if by_cost:
        multiply(room.small, sample[1], top, 1.0, 1.0, ADJOINT, PLAIN)
    return divide_right(quotients[: 2 * n if norm(sample[4]) else n], room.small, room.pivots)


@kernel
def _close_loop(room: Riccati, sample: Sample, gain: Array) -> None:
    """Leave ``A − B K`` in `room.doubling.A`, where `gain` is Kᴴ."""
    assign(room.doubling.A, sample[0], 1.0)
    multiply(room.doubling.A, sample[1], gain, -1.0, 1.0, PLAIN, ADJOINT)


@subroutine
def stabilizes(room: Riccati, sample: Sample, gain: Array) -> bool:
    """Say whether Kᴴ gives a stable closed loop, whose adjoint is left in `room.square`."""
    _close_loop(room, sample, gain)
    assign_adjoint(room.square, room.doubling.A)
    real_part, modulus = extremes(room.spectrum, room.square, 1.0)
    return modulus < 1.0 - _MARGIN if room.is_discrete else real_part < -_MARGIN * modulus


@kernel
def is_stabilizing(room: Riccati, sample: Sample, X: Array) -> bool:
    """Do as `stabilizes` for the gain of X, and leave its residual in `room.doubling.H`."""
    valid = prepare(room, sample) < np.inf and residual(room, sample, X, room.doubling.H)
    return valid and stabilizes(room, sample, room.gain)


@subroutine
def solve_by_doubling(room: Riccati, sample: Sample, X: Array) -> bool:
    """Solve a prepared sample, or decline. Newton's steps refine X, and measure its error."""
    A, B, Q, _, S = sample
    n, doubling, discrete = len(A), room.doubling, room.is_discrete
    if discrete and not _divide(room, sample, B, False):
        return False
    # The feedback −R⁻¹ Sᴴ x removes the cross term.
    _close_loop(room, sample, room.quotients[n:])
    multiply(doubling.G, room.quotients[:n], B, 1.0, 0.0, PLAIN, ADJOINT)
    assign(doubling.H, Q, 1.0)
    multiply(doubling.H, room.quotients[n:], S, -1.0, 1.0, PLAIN, ADJOINT)
    add_adjoint(doubling.H, 0.5)
    shift = 1.0 if discrete else best_shift(doubling)
    if not (shift and (discrete or discretize(doubling, True, shift))):
        return False
    if not double(doubling, True, 1e-8):
        return False
    assign(X, doubling.H, 1.0)
    add_adjoint(X, 0.5)
    last_step = np.inf
    for _ in range(_MOST_QUICK_STEPS):
        if not residual(room, sample, X, doubling.H):
            break
        _close_loop(room, sample, room.gain)
        if not ((discrete or discretize(doubling, False, shift)) and double(doubling, False, 1e-2)):
            break
        step = _relative_size(doubling.H, X)
        add(X, doubling.H, 1.0)
        add_adjoint(X, 0.5)
        if step < _NEGLIGIBLE_STEP or _WORST_FLOOR > step > 0.25 * last_step:
            return True
        last_step = step
    return False


@strict_routine  # or its products would be taken first, and overflow
def _relative_size(change: Array, X: Array) -> float:
    """Return the size of `change`, in the units that give X a diagonal of ones."""
    total = 0.0
    for i in range(len(X)):
        for j in range(i + 1):
            if change[i, j] != 0:
                total += (abs(change[i, j]) / abs(X[i, i])) * (abs(change[i, j]) / abs(X[j, j]))
    return np.sqrt(total)


def check_hermitian(matrix: Array, name: str) -> None:
    """Raise ValueError for an asymmetry that rounding cannot explain."""
    if frobenius(matrix - matrix.conj().T) > _ASYMMETRY * frobenius(matrix):
        raise ValueError(f"{name} must be symmetric (Hermitian), but it is not.")


@driver
def _examine(room: Riccati, sample: Sample, X: Array) -> bool:
    return is_stabilizing(room, sample, X)


def linearize(room: Riccati, sample: Sample, X: Array) -> Operator | None:
    """Return the derivative of the residual at X, or None if X is not stabilising."""
    if not _examine(room, tuple(map(np.ascontiguousarray, sample)), X):
        return None
    return (Operator.stein if room.is_discrete else Operator.lyapunov)(room.square.copy())


def solve_by_schur(room: Riccati, sample: Sample) -> Array:
    """Solve a finite sample that doubling has declined, by SciPy's generalised Schur method."""
    A, B, Q, R, S = sample
    start = solve_discrete_are if room.is_discrete else solve_continuous_are
    check_hermitian(Q, "Q")
    check_hermitian(R, "R")
    R, Q = (0.5 * M + 0.5 * M.conj().T for M in (R, Q))
    # The inputs' units change neither X nor whether R is singular.
    units = np.exp2(np.frexp(abs(R.diagonal()))[1] // 2)
    B, S, R = B / units, S / units, R / units / units[:, None]
    if not room.is_discrete and np.linalg.matrix_rank(R) < len(R):
        raise ValueError("R is singular, but the equation needs its inverse.")
    try:
        with np.errstate(all="ignore"):
            return _polished(room, (A, B, Q, R, S), start(A, B, Q, R, s=S if S.any() else None))
    except ValueError:  # SciPy gives this, or its subclass LinAlgError
        raise SingularEquationError(
            "The Riccati equation has no stabilising solution that float64 can resolve: B "
            "moves an unstable mode of A too little or not at all, or the closed loop has a "
            "mode on the stability boundary, as it can if the weights ignore or reward a mode."
        ) from None


def _polished(room: Riccati, sample: Sample, X: Array) -> Array:
    """Refine X by Newton's method, which also proves that it is a stabilising root."""
    X, last_step = np.ascontiguousarray(X, sample[0].dtype), np.inf
    for _ in range(_MOST_NEWTON_STEPS):
        if (operator := linearize(room, sample, X)) is None:
            raise np.linalg.LinAlgError
        change = Factorization(operator).invert(room.doubling.H.copy())
        step = abs(change).max() / (abs(X).max() or 1.0)
        if not step < 0.5 * last_step:
            break
        X, last_step = np.ascontiguousarray(X - 0.5 * (change + change.conj().T)), step
        if step < 1e-12:
            break
    # One step may be small by chance, so the one that failed to shrink measures the error too.
    if not (error := max(step, last_step)) < _WORST_NEWTON_STEP:
        raise np.linalg.LinAlgError
    if error > FLAGGED_ERROR:
        warn_caller(f"The Riccati equation is nearly singular: X may be off by {error:.0e}.")
    return X
