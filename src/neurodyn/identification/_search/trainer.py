"""Training candidates side by side, and keeping the account of it."""

import math
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._parallel import Workers
from neurodyn.identification._data.splits import Fold
from neurodyn.identification._fitting.objective import Fit
from neurodyn.identification._jobs import Job, Outcome, iteration_work, run_job
from neurodyn.identification._records import count_samples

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
