"""Training candidates side by side on the workers, validating them, and counting the work."""

import functools
import math
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._parallel import Workers
from neurodyn.identification._data.records import Record, count_measured, count_samples, cut
from neurodyn.identification._data.splits import Fold
from neurodyn.identification._fitting.noise import Noise
from neurodyn.identification._fitting.objective import Objective
from neurodyn.identification._fitting.optimisers import (
    descend,
    estimate_starts,
    growing_horizons,
    iteration_work,
    through_horizons,
)
from neurodyn.identification._fitting.simulator import Fit
from neurodyn.identification._report import Attempt
from neurodyn.identification._search.policy import Policy
from neurodyn.identification._structures.linear import LinearStructure, stabilised
from neurodyn.identification._structures.structure import Structure


class Plant(NamedTuple):
    """What the process models have found, which holds for all candidates.

    Attributes
    ----------
    noises : tuple of Noise
        One for each output, if candidates are to be trained on their prediction errors.
    has_feedback : bool
        If so they are validated on those too, since a free run would favour a biased model.
    """

    noises: tuple[Noise, ...] = ()
    has_feedback: bool = False
    is_stable: bool = True
    n_integrators: int = 0

    @property
    def judged_noises(self) -> tuple[Noise, ...]:
        """The noise models that apply in validation."""
        return self.noises if self.has_feedback else ()


class Candidate(NamedTuple):
    """A model under trial: one fit for each fold, and its errors when it was last trained.

    Attributes
    ----------
    lineage : int
        Shared by the candidates that grew from one start.
    errors : array
        At every validation sample.
    training_error : float
        The root mean square over the samples that trained it.
    """

    structure: Structure
    fits: tuple[Fit, ...]
    decay: float
    lineage: int = 0
    errors: Array = np.array([math.inf])
    training_error: float = 1.0
    n_samples: int = 0

    @property
    def is_linear(self) -> bool:
        """Whether it is one of the linear models."""
        return isinstance(self.structure, LinearStructure)

    @property
    def n_states(self) -> int:
        """Its order."""
        return self.fits[0].simulator.n_states

    @property
    def n_units(self) -> int:
        """The number of its hidden units."""
        return self.structure.n_units(self.fits[0])

    @property
    def error(self) -> float:
        """The root mean square of the validation errors."""
        return math.sqrt(np.mean(self.errors**2))

    @property
    def attempt(self) -> Attempt:
        """Its line in the account of the search."""
        sizes, errors = (self.n_states, self.n_units), (self.training_error, self.error)
        return Attempt(self.structure.name, *sizes, self.decay, self.n_samples, *errors)

    def without_starts(self) -> "Candidate":
        """Return it ready for other segments."""
        return self._replace(fits=tuple(e._replace(starts=e.starts[:0]) for e in self.fits))


def ranked(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Return those whose simulations stayed finite, the best first."""
    finite = [each for each in candidates if math.isfinite(each.error + each.training_error)]
    return sorted(finite, key=lambda each: each.error)


class _Job(NamedTuple):
    """Everything that one worker needs to train one fit."""

    fit: Fit
    fold: Fold
    decay: Array
    error_variance: float
    iterations: int
    is_linear: bool
    grow_horizon: bool
    deadline: float
    policy: Policy
    plant: Plant


class _Outcome(NamedTuple):
    fit: Fit
    mean_square: float
    errors: Array
    work: float


class Trainer:
    """Trains candidates on the workers, and keeps the account of what was tried.

    Attributes
    ----------
    policy : Policy
    plant : Plant
    work : float
        Nominal seconds spent so far.
    deadline : float
        The `time.time` at which training stops.
    ran_late : bool
        Whether a deadline has ever cut the work short.
    attempts : list of Attempt
        Every run that was validated.
    finished : list of Candidate
        The results of the latest round, which grows as they come in, so that an interruption
        loses none of them.
    """

    def __init__(
        self, policy: Policy, plant: Plant, workers: Workers, report: Callable[[float], None]
    ) -> None:
        self.policy, self.plant, self._workers, self._report = policy, plant, workers, report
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
            cost = len(folds) * iteration_work(each.fits[0], folds[0].training)
            allowed = min(iterations, max(2, int(min(most_work / cost, iterations))))
            limits = allowed, each.is_linear, grow_horizon, self.deadline, self.policy, self.plant
            for fit, fold in zip(each.fits, folds, strict=True):
                decay = each.decay * each.structure.penalised(fit)
                jobs.append(_Job(fit, fold, decay, each.training_error**2, *limits))
        self.finished, pending, waiting = [], [], iter(candidates)
        for outcome in self._workers.map(_run_job, jobs):
            pending.append(outcome)
            if len(pending) == len(folds):
                self._enter(next(waiting), [each for each in pending if each], folds)
                pending = []
        self.ran_late |= time.time() > self.deadline
        return self.finished

    def _enter(self, candidate: Candidate, outcomes: list[_Outcome], folds: Sequence[Fold]) -> None:
        if len(outcomes) < len(folds):
            self.ran_late = True
            return
        trained = candidate._replace(
            fits=tuple(each.fit for each in outcomes),
            errors=np.concatenate([each.errors for each in outcomes]),
            training_error=math.sqrt(np.mean([each.mean_square for each in outcomes])),
            n_samples=count_samples(folds[0].training),
        )
        self.finished.append(trained)
        self.work += sum(each.work for each in outcomes)
        if folds[0].validation is not folds[0].training:
            self.attempts.append(trained.attempt)
        self._report(self.work)


def _run_job(job: _Job) -> _Outcome | None:
    """Train a fit on the fold's training samples, if an iteration can end by the deadline."""
    if time.time() + iteration_work(job.fit, job.fold.training) > job.deadline:
        return None
    fit, policy, (training, known, validation) = job.fit, job.policy, job.fold
    noises, judged = job.plant.noises, job.plant.judged_noises
    work, mean_square = 0.0, math.inf
    patience = policy.linear_patience if job.is_linear else policy.patience

    def improve(fit: Fit, segments: list[Record], iterations: int) -> Fit:
        nonlocal work, mean_square
        count = count_measured(segments)
        decay, start_decay = job.decay / count, policy.start_decay / count
        objective = Objective(
            fit, segments, decay=decay, start_decay=start_decay, logarithmic=True, noises=noises
        )
        point, history = descend(
            objective, iterations, policy.tolerance, deadline=job.deadline, patience=patience
        )
        work += len(history) * iteration_work(fit, segments)
        mean_square = point.mean_square
        return objective.fit_at(point.unknowns)

    shortest = max(
        policy.shortest_horizon,
        policy.horizon_per_state * fit.simulator.n_states,
        count_samples(training) // policy.most_short_segments,
    )
    horizons = growing_horizons(shortest, max(len(each.u) for each in training) // 2)
    if job.grow_horizon and horizons:
        segments = [segment for each in training for segment in cut(each, shortest)]
        fit = with_starts(fit._replace(starts=fit.starts[:0]), segments, job.error_variance, policy)
        briefly = functools.partial(improve, iterations=max(2, job.iterations // 3))
        fit = through_horizons(fit, training, horizons, briefly)
    fit = improve(with_starts(fit, training, job.error_variance, policy), training, job.iterations)
    if job.is_linear and job.plant.is_stable and not job.plant.has_feedback:
        fit = stabilised(fit, max(len(each.u) for each in known))
    if noises != judged or job.is_linear:
        mean_square = float(np.mean(free_run_errors(fit, training, judged) ** 2))
    # A start that was fitted to a whole run could absorb a response, or hide an unstable mode.
    as_used = with_starts(fit._replace(starts=fit.starts[:0]), known, min(mean_square, 1.0), policy)
    return _Outcome(fit, mean_square, free_run_errors(as_used, validation, judged), work)


def with_starts(fit: Fit, segments: Sequence[Record], error_variance: float, policy: Policy) -> Fit:
    """Return `fit` with starts estimated for those last segments that have none yet."""
    if len(segments) <= len(fit.starts):
        return fit
    count = max(policy.start_samples, policy.start_samples_per_state * fit.simulator.n_states)
    firsts = [(e, int(np.isfinite(e.y).any(axis=1).argmax())) for e in segments[len(fit.starts) :]]
    first_samples = [each.part(0, first + count) for each, first in firsts]
    guess = fit._replace(starts=np.zeros((len(first_samples), fit.simulator.n_states)))
    new = estimate_starts(guess, first_samples, error_variance)
    return fit._replace(starts=np.concatenate([fit.starts, new.starts]))


def free_run_errors(fit: Fit, segments: Sequence[Record], noises: Sequence[Noise] = ()) -> Array:
    """Return the errors at the measured samples, or infinity if the run blows up."""
    objective = Objective(fit, segments, noises=noises)
    point = objective.evaluate(objective.initial)
    errors = point.errors[~objective.missing]
    return errors if point.value < math.inf else np.full(len(errors), math.inf)
