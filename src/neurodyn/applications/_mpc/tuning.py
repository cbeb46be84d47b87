"""What MPC chooses from the model: its weights, a horizon that is long enough, and the knots."""

import math

import numpy as np

from neurodyn._checks import Array
from neurodyn.identification import LinearSystem

HORIZON, _LONGEST_DEFAULT = 30, 2000
# Beyond this many samples, an input is held for longer and longer.
MOST_KNOTS = 40
# A soft limit's weight, over that of the errors.
_PENALTY = 1e6
_LENGTHENINGS = (1, 1.5, 2, 3, 4, 6, 8, 12, 16, 32, 64)
_STILL = 1e-7
# In twice the time, a step moves an integrator twice as far, and a mass four times.
_COASTING, _RUNAWAY = 3.2, 9.0
_BRAKING = 4  # how many times further a mass looks, so as to stop in time
# An unstable mode may grow this much within the horizon. More would drown the plan in rounding.
_MOST_GROWTH = 1e4


def squared_gains(system: LinearSystem, horizon: int) -> Array:
    """Return how far each input moves each output within the horizon; none is quite zero."""
    gains = system.squared_gains(horizon / 2)
    if not gains.any():
        raise ValueError("No manipulated input moves any output of the model.")
    return gains + 1e-12 * gains.max()


def move_weight(system: LinearSystem, Q: Array, R: Array | None, horizon: int) -> Array:
    """Return R. By default a move costs as much as the error that it can mend in the horizon."""
    effects = np.diag(
        (Q.diagonal() if Q.any() else np.ones(len(Q))) @ squared_gains(system, horizon)
    )
    # Without some weight on every move, the plan would not be unique.
    return effects if R is None else R + 1e-9 * effects


def sound_horizon(system: LinearSystem, Q: Array, R: Array | None, horizon: int) -> int | None:
    """Return the horizon nearest to this one with which the loop settles, if there is any."""
    growth = math.log(max(np.abs(np.linalg.eigvals(system.A)).max(), 1 + _STILL))
    first = min(horizon, max(int(math.log(_MOST_GROWTH) / growth), 2))
    for length in (round(first * each) for each in _LENGTHENINGS):
        if _settles(system, Q, move_weight(system, Q, R, length), length):
            return length
    return None


@np.errstate(all="ignore")
def default_horizon(system: LinearSystem, Q: Array, swing: float) -> int:
    """Return a horizon in which an input can cross its range, and a step stops gathering speed.

    Over a shorter one the output hardly moves, so the inputs would fight its noise.
    """
    sizes = np.maximum.accumulate((system.steps(_LONGEST_DEFAULT) ** 2).sum(axis=2) @ Q.diagonal())
    lengths = np.arange(HORIZON, _LONGEST_DEFAULT, 2)
    own = lengths[np.argmax(sizes[lengths] < _COASTING**2 * sizes[lengths // 2])]
    return int(max(own, min(swing, _LONGEST_DEFAULT)))


@np.errstate(all="ignore")
def length_of(system: LinearSystem, horizon: int, is_limited: bool) -> int:
    """Return the plan's length, which is greater if limited inputs have to brake a mass."""
    length = _BRAKING * horizon if is_limited else horizon
    sizes = np.maximum.accumulate(np.abs(system.steps(length + 1)))
    growth = np.nan_to_num(sizes[length] / sizes[length // 2]).max()
    return length if _COASTING < growth < _RUNAWAY else horizon


def riccati(A: Array, G: Array, H: Array, count: int) -> Array:
    """Return P after `count` steps of ``P ← H + Aᵀ P (I + G P)⁻¹ A`` from zero, by doubling."""
    P, unit = np.zeros_like(H), np.eye(len(H))
    for digit in reversed(f"{count:b}"):
        if digit == "1":
            P = H + A.T @ P @ np.linalg.solve(unit + G @ P, A)
        ahead, spread = np.hsplit(np.linalg.solve(unit + G @ H, np.hstack([A, G])), 2)
        A, G, H = A @ ahead, G + A @ spread @ A.T, H + A.T @ H @ ahead
    return P


def law(system: LinearSystem, Q: Array, R: Array, horizon: int) -> Array:
    """Return the state matrix of the loop without limits, whose last states are the inputs."""
    (n, m), (A, B, C, D) = system.B.shape, system
    A, B = np.block([[A, B], [np.zeros((m, n)), np.eye(m)]]), np.vstack([B, np.eye(m)])
    C, whole = np.hstack([C, D]), R + D.T @ Q @ D
    at_once = np.linalg.solve(whole, D.T @ Q @ C)  # the move that suits this sample's error
    A, C = A - B @ at_once, C - D @ at_once
    P = riccati(A, B @ np.linalg.solve(whole, B.T), C.T @ Q @ C + at_once.T @ R @ at_once, horizon)
    return A - B @ np.linalg.solve(whole + B.T @ P @ B, B.T @ P @ A)


@np.errstate(all="ignore")
def _settles(system: LinearSystem, Q: Array, R: Array, horizon: int) -> bool:
    """Tell whether the loop without limits settles, and not far slower than by a longer horizon."""
    rates = []
    for length in horizon, 4 * horizon:
        try:
            poles = np.linalg.eigvals(law(system, Q, R, length))
        except np.linalg.LinAlgError:
            return False
        # Inputs that are to spare, and outputs with no weight, may stay where they are.
        rates.append(1 - np.abs(poles[np.abs(poles - 1) > _STILL]).max(initial=0.0))
        if not -_STILL < rates[0] < 1 / horizon:
            return bool(rates[0] > 0)
    return bool(rates[0] > rates[1] / 4 - _STILL)


def settling_samples(horizon: int, dead_time: int) -> float:
    """Return how soon to take up a disturbance, unless the margins ask for another time."""
    return 2 + horizon / 3 + 2 * dead_time


def knots_of(horizon: int) -> Array:
    """Return the samples at which the inputs may move, and then the end of the horizon."""
    count = min(horizon, MOST_KNOTS)
    steps = np.arange(count + 1)
    return steps + np.round((horizon - count) * (steps / count) ** 3).astype(np.int64)


def limit_weights(system: LinearSystem, horizon: int) -> Array:
    """Return the weight of a soft limit at each sample and output, for costs of unit size.

    It is small while the inputs can hardly move the output yet, or they would fight the noise.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        reach = np.fmax.accumulate((system.steps(horizon + 1) ** 2).sum(axis=2))
        shares = np.nan_to_num(reach / reach[horizon // 3 + 1], nan=1.0).clip(1e-6, 1.0)
    return _PENALTY * shares / squared_gains(system, horizon).sum(axis=1)
