"""One training run, as a job that any worker can do, and the count of its work."""

import functools
import math
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn.identification._data.splits import Fold
from neurodyn.identification._descent import (
    descend,
    estimate_starts,
    growing_horizons,
    through_horizons,
)
from neurodyn.identification._fitting.objective import Fit, Objective
from neurodyn.identification._records import Record, count_measured, count_samples, cut
from neurodyn.networks import Network

_TOLERANCE = 2e-4
_START_DECAY = 0.1
_SAMPLES_FOR_A_START = 64
_SHORTEST_HORIZON = 32
_MOST_STRETCHES = 48


class Job(NamedTuple):
    """Everything that one worker needs to train one fit."""

    fit: Fit
    fold: Fold
    decay: float
    noise: float
    iterations: int
    grow_horizon: bool
    deadline: float


class Outcome(NamedTuple):
    """What a job gives back."""

    fit: Fit
    mean_square: float
    errors: Array
    work: float


def iteration_work(network: Network, stretches: Sequence[Record]) -> float:
    """Return the cost of a Levenberg-Marquardt iteration, in nominal seconds of one core.

    It is a count of operations, so a search that is steered by it never depends on the clock.
    """
    weights, n, outputs = network.n_weights, network.n_states, network.n_outputs
    width = weights + n
    recursion = width * min(n * (n + outputs), weights)
    # Nanoseconds, fitted once to timings of the engine.
    a_sample = 900 + 5 * weights + 0.07 * recursion + 0.02 * outputs * width**2
    a_stretch = 3e5 + 3 * width**2
    a_solve = 3e5 + 0.03 * weights**3
    return 1e-9 * (count_samples(stretches) * a_sample + len(stretches) * a_stretch + a_solve)


def run_job(job: Job) -> Outcome | None:
    """Train a fit on the fold's training samples, unless the deadline has passed."""
    if time.time() > job.deadline:
        return None
    network, training = job.fit.network, job.fold.training
    work, mean_square = 0.0, math.inf
    # New units and states take some iterations to make themselves felt.
    patience = 10 if "hidden" in network.layout.sizes else 3

    def improve(fit: Fit, stretches: list[Record], iterations: int) -> Fit:
        nonlocal work, mean_square
        count = count_measured(stretches)
        decay = job.decay / count * _penalised(network)
        objective = Objective(
            fit,
            stretches,
            decay=decay,
            start_decay=_START_DECAY / count,
            logarithmic=True,
            drift=job.fold.drift,
        )
        point, history = descend(
            objective, iterations, _TOLERANCE, deadline=job.deadline, patience=patience
        )
        work += len(history) * iteration_work(network, stretches)
        mean_square = point.mean_square
        return objective.fit_at(point.unknowns)

    fit = job.fit
    affordable = count_samples(training) // _MOST_STRETCHES
    shortest = max(_SHORTEST_HORIZON, 12 * network.n_states, affordable)
    horizons = growing_horizons(shortest, max(len(each.u) for each in training) // 2)
    if job.grow_horizon and horizons:
        stretches = [stretch for each in training for stretch in cut(each, shortest)]
        fit = with_starts(fit._replace(starts=fit.starts[:0]), stretches, job.noise)
        briefly = functools.partial(improve, iterations=max(2, job.iterations // 3))
        fit = through_horizons(fit, training, horizons, briefly)
    fit = improve(with_starts(fit, training, job.noise), training, job.iterations)
    # In use, only the first samples set the state. A start fitted to a whole piece would hide an
    # unstable mode by cancelling it.
    honest = estimate_starts(fit, _heads(network, training), min(mean_square, 1.0), iterations=2)
    return Outcome(
        fit, mean_square, held_back_errors(honest, job.fold.held_back, job.fold.drift), work
    )


def with_starts(fit: Fit, stretches: Sequence[Record], noise: float) -> Fit:
    """Return `fit` with starts estimated for those last stretches that have none yet."""
    heads = _heads(fit.network, stretches[len(fit.starts) :])
    guess = fit._replace(starts=np.zeros((len(heads), fit.network.n_states)))
    new = estimate_starts(guess, heads, noise)
    return fit._replace(starts=np.concatenate([fit.starts, new.starts]))


def _heads(network: Network, stretches: Sequence[Record]) -> list[Record]:
    return [each.part(0, max(_SAMPLES_FOR_A_START, 8 * network.n_states)) for each in stretches]


def _penalised(network: Network) -> Array:
    """Mark the weights into and out of the hidden layer, so that decay leads to a linear model."""
    marks = np.zeros(network.n_weights)
    for link in network.links:
        if "hidden" in (link.source, link.target):
            marks[network.index(link.source, link.target)] = 1.0
            marks[network.bias_index("hidden")] = 1.0
    return marks


def held_back_errors(fit: Fit, stretches: Sequence[Record], drift: Array | None = None) -> Array:
    """Return the errors at the measured samples, or infinity if the run blows up."""
    objective = Objective(fit, stretches, drift=drift)
    point = objective.evaluate(objective.initial)
    return point.errors[objective.measured] if point.value < math.inf else np.array([math.inf])
