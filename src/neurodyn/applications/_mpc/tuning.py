"""What MPC chooses from the model: its weights, a horizon that is long enough, and the knots."""

import numpy as np

from neurodyn._checks import Array
from neurodyn.identification import LinearSystem

# Beyond this many samples, an input is held for longer and longer.
MOST_KNOTS = 40
# A soft limit's weight, over that of the errors.
_PENALTY = 1e5
_LENGTHENINGS = (1, 1.5, 2, 3, 4, 6, 8, 12, 16, 32)
_STILL = 1e-7


def squared_gains(system: LinearSystem, horizon: int) -> Array:
    """Return how far each input moves each output within the horizon; none is quite zero."""
    gains = system.squared_gains(horizon / 2)
    if not gains.any():
        raise ValueError("No manipulated input moves any output of the model.")
    return gains + 1e-12 * gains.max()


def stable_horizon(system: LinearSystem, Q: Array, R: Array, horizon: int) -> int | None:
    """Return the horizon, lengthened until the loop without limits settles, or None if none does.

    It must settle at a fair share of the rate that a far longer horizon gives.
    """
    (n, m), (A, B, C, D) = system.B.shape, system
    # The state includes the last input, so that the control is the move.
    A, B, C = (
        np.block([[A, B], [np.zeros((m, n)), np.eye(m)]]),
        np.vstack([B, np.eye(m)]),
        np.c_[C, D],
    )
    own, cross, direct = C.T @ Q @ C, D.T @ Q @ C, R + D.T @ Q @ D
    lengths, P, rates = [round(horizon * each) for each in _LENGTHENINGS], own, []
    with np.errstate(all="ignore"):
        for length in range(1, lengths[-1] + 1):
            K = np.linalg.solve(direct + B.T @ P @ B, cross + B.T @ P @ A)
            closed = A - B @ K
            P = own - cross.T @ K - K.T @ cross + K.T @ direct @ K + closed.T @ P @ closed
            if not np.isfinite(P).all():
                return None
            if length in lengths:
                poles = np.linalg.eigvals(closed)
                # Inputs that are to spare, and outputs with no weight, may stay where they are.
                radius = np.abs(poles[np.abs(poles - 1) > _STILL]).max(initial=0.0)
                rates += [1 - radius] * lengths.count(length)
                if rates[-1] * length > 1:
                    break
    good = (
        k for k, rate in zip(lengths, rates, strict=False) if rate > max(rates[-1] / 4, -_STILL)
    )
    return next(good, horizon if rates[0] > -_STILL else None)


def knots_of(horizon: int) -> Array:
    """Return the samples at which the inputs may move, and then the end of the horizon."""
    count = min(horizon, MOST_KNOTS)
    steps = np.arange(count + 1)
    return steps + np.round((horizon - count) * (steps / count) ** 3).astype(np.int64)


def limit_weights(system: LinearSystem, horizon: int, size: float) -> Array:
    """Return the weight of a soft limit at each sample and output, for costs of this `size`.

    It is small while the inputs can hardly move the output yet, or they would fight the noise.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        reach = np.fmax.accumulate((system.steps(horizon + 1) ** 2).sum(axis=2))
        shares = np.nan_to_num(reach / reach[horizon // 3 + 1], nan=1.0).clip(1e-6, 1.0)
    return _PENALTY * size * shares / squared_gains(system, horizon).sum(axis=1)
