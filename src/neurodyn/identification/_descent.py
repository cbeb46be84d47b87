"""Running an optimiser to a stop, estimating starting states, and growing the horizon."""

import math
import time
from collections.abc import Callable, Sequence

import numpy as np

from neurodyn.identification._fitting.objective import Fit, Objective, Point
from neurodyn.identification._fitting.optimisers import Optimiser, levenberg_marquardt
from neurodyn.identification._records import Record, count_measured, cut

HORIZON_GROWTH = 4
_STATE_ITERATIONS = 25


def descend(
    objective: Objective,
    iterations: int,
    tolerance: float,
    *,
    optimiser: Optimiser = levenberg_marquardt,
    deadline: float = math.inf,
    patience: int = 5,
) -> tuple[Point, list[float]]:
    """Return the last point, and the mean square error at the start and after each iteration.

    It stops early once the objective falls by less than the fraction `tolerance` an iteration
    over `patience` iterations, or when `time.time` passes `deadline`.
    """
    point = objective.evaluate(objective.initial)
    history, gains = [point.mean_square], []
    if not math.isfinite(point.value) or point.value == 0 or iterations == 0:
        return point, history
    # A wild trial step may overflow, and is then rejected for its value.
    with np.errstate(all="ignore"):
        for accepted in optimiser(objective, point):
            gains.append(objective.improvement(point, accepted))
            point = accepted
            history.append(point.mean_square)
            stalled = len(gains) >= patience and sum(gains[-patience:]) < patience * tolerance
            if stalled or len(gains) == iterations or time.time() > deadline:
                break
    return point, history


def estimate_starts(
    fit: Fit, stretches: Sequence[Record], noise: float, iterations: int = _STATE_ITERATIONS
) -> Fit:
    """Return `fit` with the most probable start of each stretch, for a state of about unit size.

    `noise` is the mean square error to expect. It weighs the data against a standard normal prior,
    without which a few samples can call for a state far from any that the model has seen.
    """
    if (count := count_measured(stretches)) == 0:
        return fit
    objective = Objective(fit, stretches, decay=None, start_decay=noise / count)
    return objective.fit_at(descend(objective, iterations, 1e-3, patience=2)[0].unknowns)


def growing_horizons(shortest: int, longest: int) -> list[int]:
    """Return lengths from `shortest` up, each a multiple of the last, that stay below `longest`."""
    return [
        shortest * HORIZON_GROWTH**k for k in range(32) if shortest * HORIZON_GROWTH**k < longest
    ]


def through_horizons(
    fit: Fit,
    records: Sequence[Record],
    horizons: Sequence[int],
    improve: Callable[[Fit, list[Record]], Fit],
) -> Fit:
    """Improve `fit` on stretches of each length in turn, and return it with a start a record.

    `fit` comes with a start for each stretch of the first length. Errors cannot build up within a
    short stretch, so the objective is nearly convex there, and each answer starts the next search.
    """
    for length, longer in zip(horizons, [*horizons[1:], None], strict=True):
        pieces = [cut(record, length) for record in records]
        fit = improve(fit, [stretch for each in pieces for stretch in each])
        starts = np.split(fit.starts, np.cumsum([len(each) for each in pieces])[:-1])
        kept = [each[:: longer // length if longer else len(each)] for each in starts]
        fit = fit._replace(starts=np.concatenate(kept))
    return fit
