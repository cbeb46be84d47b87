"""What MPC chooses from the model: its weights, a horizon that is long enough, and the knots."""

import math

import numpy as np

from neurodyn._checks import Array
from neurodyn.identification import LinearSystem

# Beyond this many samples, an input is held for longer and longer.
MOST_KNOTS = 40
# A soft limit's weight, over that of the errors.
_PENALTY = 1e6
_LENGTHENINGS = (1, 1.5, 2, 3, 4, 6, 8, 12, 16, 32)
_STILL = 1e-7
# In twice the time, a step moves an integrator twice as far, and a mass four times.
_COASTING, _RUNAWAY = 3.0, 9.0
# A plant that coasts is steered over so many dead times and swings of its input across the range,
# or a wrong model would make it hunt. Its plan looks some times further, so as to brake in time.
DEAD_TIMES, SWINGS, BRAKING = 4.0, 1.5, 4.0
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
def coasting_horizon(system: LinearSystem, horizon: int, wanted: float) -> int:
    """Return the `wanted` horizon if a step still gathers speed by then, and else the one given.

    Such a plant, as a mass is, can swing from one limit of its input to the other for ever.
    """
    if (length := int(min(wanted, _LENGTHENINGS[-1] * horizon))) <= horizon:
        return horizon
    sizes = np.maximum.accumulate(np.abs(system.steps(length + 1)))
    growth = np.nan_to_num(sizes[length] / sizes[length // 2]).max()
    return length if _COASTING < growth < _RUNAWAY else horizon


@np.errstate(all="ignore")
def _settles(system: LinearSystem, Q: Array, R: Array, horizon: int) -> bool:
    """Tell whether the loop without limits settles, and not far slower than by a longer horizon."""
    (n, m), (A, B, C, D) = system.B.shape, system
    # The state includes the last input, so that the control is the move.
    A, B = np.block([[A, B], [np.zeros((m, n)), np.eye(m)]]), np.vstack([B, np.eye(m)])
    C, P, rates = np.hstack([C, D]), np.zeros((n + m, n + m)), []
    for length in range(4 * horizon + 1):
        K = np.linalg.solve(R + D.T @ Q @ D + B.T @ P @ B, D.T @ Q @ C + B.T @ P @ A)
        closed, output = A - B @ K, C - D @ K
        P = output.T @ Q @ output + K.T @ R @ K + closed.T @ P @ closed
        if not np.isfinite(P).all():
            return False
        if length in (horizon, 4 * horizon):
            poles = np.linalg.eigvals(closed)
            # Inputs that are to spare, and outputs with no weight, may stay where they are.
            rates.append(1 - np.abs(poles[np.abs(poles - 1) > _STILL]).max(initial=0.0))
            if not -_STILL < rates[0] < 1 / horizon:
                return bool(rates[0] > 0)
    return bool(rates[0] > rates[1] / 4 - _STILL)


def settling_samples(horizon: int, dead_time: int) -> float:
    """Return how soon to take up a disturbance.

    The filter alone guards the loop against a wrong model, so it is slow beside the dead time.
    """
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
