"""Training candidates side by side, and counting the work that this takes."""

import functools
import math
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._parallel import Workers
from neurodyn.identification.descent import (
    descend,
    estimate_starts,
    growing_horizons,
    through_horizons,
)
from neurodyn.identification.objective import Fit, Objective
from neurodyn.identification.records import Record, count_measured, count_samples, cut
from neurodyn.identification.splits import Fold
from neurodyn.networks import Network

_TOLERANCE = 2e-4
_START_DECAY = 0.1
_SAMPLES_FOR_A_START = 64
_SHORTEST_HORIZON = 32
_MOST_STRETCHES = 48
# Far enough apart that a slow error changes by more than the noise does.
_LUCK_LAG = 16


class Attempt(NamedTuple):
    """One line of the account of a search. Errors are relative to the outputs' spread."""

    structure: str
    order: int
    hidden: int
    weight_decay: float
    samples: int
    training_error: float
    held_back_error: float


class Candidate(NamedTuple):
    """A model under trial: one fit for each fold, and its errors when it was last trained.

    Attributes
    ----------
    errors : array
        At every held-back sample.
    training_error : float
        The root mean square over the samples that trained it.
    lineage : int
        Shared by the candidates that grew from one start.
    """

    structure: str
    fits: tuple[Fit, ...]
    decay: float
    lineage: int = 0
    errors: Array = np.array([math.inf])
    training_error: float = 1.0
    n_samples: int = 0

    @property
    def is_linear(self) -> bool:
        """Whether it has no hidden units."""
        return self.structure == "linear"

    @property
    def attempt(self) -> Attempt:
        """Its line in the account of the search."""
        sizes, errors = (self.size("z"), self.size("hidden")), (self.training_error, self.error)
        return Attempt(self.structure, *sizes, self.decay, self.n_samples, *errors)

    @property
    def error(self) -> float:
        """The root mean square of the held-back errors."""
        return math.sqrt(np.mean(self.errors**2))

    @property
    def luck(self) -> float:
        """The factor by which chance may have lowered `error`: slow errors are few, in effect."""
        changes = self.errors[_LUCK_LAG:] - self.errors[:-_LUCK_LAG]
        n_independent = changes @ changes / (2 * _LUCK_LAG * self.error**2 + 1e-300)
        return math.exp(1 / max(n_independent, 0.5))

    def size(self, layer: str) -> int:
        """Return the number of units in a layer: "z" or "hidden"."""
        return self.fits[0].network.layout.sizes.get(layer, 0)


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
            fit, stretches, decay=decay, start_decay=_START_DECAY / count, logarithmic=True
        )
        point, history = descend(
            objective, iterations, _TOLERANCE, deadline=job.deadline, patience=patience
        )
        work += len(history) * iteration_work(network, stretches)
        mean_square = point.mean_square
        return objective.fit_at(point.unknowns)

    fit = job.fit
    shortest = max(
        _SHORTEST_HORIZON, 12 * network.n_states, count_samples(training) // _MOST_STRETCHES
    )
    horizons = growing_horizons(shortest, max(len(each.u) for each in training) // 2)
    if job.grow_horizon and horizons:
        stretches = [stretch for each in training for stretch in cut(each, shortest)]
        fit = with_starts(fit._replace(starts=fit.starts[:0]), stretches, job.noise)
        share = max(2, job.iterations // 3)
        fit = through_horizons(
            fit, training, horizons, functools.partial(improve, iterations=share)
        )
    fit = improve(with_starts(fit, training, job.noise), training, job.iterations)
    # In use, only the first samples set the state. A start fitted to a whole piece would hide an
    # unstable mode by cancelling it.
    honest = estimate_starts(fit, _heads(network, training), min(mean_square, 1.0), iterations=2)
    return Outcome(fit, mean_square, held_back_errors(honest, job.fold.held_back), work)


def with_starts(fit: Fit, stretches: Sequence[Record], noise: float) -> Fit:
    """Return `fit` with starts estimated for those last stretches that have none yet."""
    heads = _heads(fit.network, stretches[len(fit.starts) :])
    new = estimate_starts(
        fit._replace(starts=np.zeros((len(heads), fit.network.n_states))), heads, noise
    )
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


def held_back_errors(fit: Fit, stretches: Sequence[Record]) -> Array:
    """Return the errors at the measured samples, or infinity if the run blows up."""
    objective = Objective(fit, stretches)
    errors = objective.evaluate(objective.initial).errors
    known = [error[np.isfinite(each.y)] for error, each in zip(errors, stretches, strict=False)]
    return np.concatenate(known) if errors else np.array([math.inf])


class Arena:
    """Trains candidates on the workers, and keeps the account of what was tried.

    Attributes
    ----------
    work : float
        Nominal seconds spent so far.
    deadline : float
        The `time.time` at which training stops.
    ran_late : bool
        Whether a deadline has ever cut the work short.
    finished : list of Candidate
        The results of the latest round, which grows as they come in, so that an interruption
        loses none of them.
    """

    def __init__(self, workers: Workers, report: Callable[[float], None]) -> None:
        self._workers, self._report = workers, report
        self.work, self.deadline, self.ran_late = 0.0, math.inf, False
        self.attempts: list[Attempt] = []
        self.finished: list[Candidate] = []

    @property
    def is_late(self) -> bool:
        """Whether the deadline has passed."""
        late = time.time() > self.deadline
        self.ran_late |= late
        return late

    def train(
        self,
        candidates: Sequence[Candidate],
        folds: Sequence[Fold],
        iterations: int,
        *,
        most_work: float = math.inf,
        grow_horizon: bool = False,
    ) -> list[Candidate]:
        """Return those candidates that there was time to train, in their order.

        Each gets up to `iterations`, and fewer if these would cost more than `most_work`.
        """
        jobs = []
        for each in candidates:
            cost = len(folds) * iteration_work(each.fits[0].network, folds[0].training)
            allowed = min(iterations, max(2, int(min(most_work / cost, iterations))))
            settings = (each.decay, each.training_error**2, allowed, grow_horizon, self.deadline)
            jobs += [Job(fit, fold, *settings) for fit, fold in zip(each.fits, folds, strict=True)]
        self.finished, pending, waiting = [], [], iter(candidates)
        for outcome in self._workers.map(run_job, jobs):
            pending.append(outcome)
            if len(pending) == len(folds):
                self._enter(next(waiting), [each for each in pending if each], folds)
                pending = []
        self.ran_late |= time.time() > self.deadline
        return self.finished

    def _enter(self, candidate: Candidate, outcomes: list[Outcome], folds: Sequence[Fold]) -> None:
        if len(outcomes) < len(folds):
            return
        trained = candidate._replace(
            fits=tuple(each.fit for each in outcomes),
            errors=np.concatenate([each.errors for each in outcomes]),
            training_error=math.sqrt(np.mean([each.mean_square for each in outcomes])),
            n_samples=count_samples(folds[0].held_back),
        )
        self.finished.append(trained)
        self.work += sum(each.work for each in outcomes)
        if folds[0].held_back is not folds[0].training:
            self.attempts.append(trained.attempt)
        self._report(self.work)


def ranked(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Return those whose simulations stayed finite, the best first."""
    finite = [each for each in candidates if math.isfinite(each.error + each.training_error)]
    return sorted(finite, key=lambda each: each.error)
