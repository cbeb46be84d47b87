"""The search among structures, sizes and penalties, judged by validation on the training data."""

import dataclasses
import time
from collections.abc import Callable, Sequence

import numpy as np

from neurodyn._checks import Array
from neurodyn._parallel import Workers
from neurodyn.identification._data.drift import DriftFilter, estimate_drift
from neurodyn.identification._data.records import Record
from neurodyn.identification._data.splits import Fold, Split
from neurodyn.identification._search.ensemble import choose_ensemble
from neurodyn.identification._search.linear import LinearSearch
from neurodyn.identification._search.policy import Policy
from neurodyn.identification._search.proposals import Choices, Proposer
from neurodyn.identification._search.trainer import (
    Candidate,
    Trainer,
    free_run_errors,
    iteration_work,
    ranked,
    with_starts,
)
from neurodyn.identification._structures.linear import LINEAR


class Search:
    """One search. It can be stopped at any time, and `ensemble` then gives the best so far."""

    def __init__(
        self,
        records: Sequence[Record],
        choices: Choices,
        policy: Policy,
        seed: int,
        workers: Workers,
        progress: Callable[[float], None] | None = None,
    ) -> None:
        split = policy.split(records)
        self._allowance = policy.base_work + policy.work_per_sample * split.n_samples
        self._run_work = self._allowance / policy.runs_in_allowance
        self.trainer = Trainer(policy, workers, self._report_work)
        self._progress, self._share_done = progress, 0.0
        self._linear = LinearSearch(self.trainer, split, choices.order)
        self._choices, self._policy, self._seed = choices, policy, seed
        self._folds: list[Fold] = []
        self._ranked: list[Candidate] = []  # all but the linear models; the leader comes first
        self._baseline: Candidate | None = None
        self._ensemble: list[Candidate] = []

    @property
    def split(self) -> Split:
        """The segments of the data."""
        return self._linear.split

    @property
    def has_model(self) -> bool:
        """Whether anything has been trained yet."""
        return bool(self._linear.best)

    @property
    def baseline(self) -> Candidate:
        """The best linear model."""
        return self._baseline or self._linear.simplest(self._policy.progress_ratio)

    def ensemble(self) -> list[Candidate]:
        """Return the candidates whose fits are to be averaged."""
        if self._ensemble:
            return self._ensemble
        candidates = self._ranked or ranked([e for e in self.trainer.finished if not e.is_linear])
        if candidates and (self._choices.structure or self._beats_baseline(candidates[0])):
            return choose_ensemble(candidates, self._choices.members, self._policy)
        return [self.baseline]

    def run(self, started: float, time_budget: float) -> None:
        """Search, then train the winners on all the data."""
        choices, policy, trainer = self._choices, self._policy, self.trainer
        linear_only = choices.structure is LINEAR or choices.hidden == 0
        share = policy.search_share if linear_only else policy.linear_share
        trainer.deadline = started + share * time_budget
        self._linear.run()
        self._folds = self._linear.folds
        trainer.deadline = started + policy.search_share * time_budget
        goes_on = not linear_only and (choices.structure or self.baseline.error > policy.exact)
        proposer = self._screen() if goes_on else None
        if self._restart_for_drift(started) and proposer:
            proposer = self._screen()
        if proposer:
            self._refine(proposer)
        trainer.deadline = started + policy.final_share * time_budget
        self._train_on_all()
        if self.split.hides_drift and not (choices.structure or trainer.is_late):
            self._check_long_run()

    def _report_work(self, work: float) -> None:
        self._share_done = max(self._share_done, min(work / self._allowance, 0.99))
        if self._progress:
            self._progress(self._share_done)

    def _screen(self) -> Proposer:
        """Give a start of each structure a short run, the likeliest winners first."""
        proposer = Proposer(self._choices, self._policy, self._linear, self._seed)
        low = [each for order, each in self._linear.best.items() if order <= self.baseline.n_states]
        is_slow = any(map(self._linear.is_slow, low))
        self._train(proposer.first_starts(self._folds), grow_horizon=is_slow)
        if not self.trainer.is_late:
            self._train(proposer.other_starts(self._folds))
        return proposer

    def _restart_for_drift(self, started: float) -> bool:
        """Begin again with a filter on the errors, if they drift and no network explains why."""
        trainer, is_exact = self.trainer, self.baseline.error < self._policy.exact
        if self.split.is_unstable or is_exact or (drift := self._unexplained_drift()) is None:
            return False
        if 2 * time.time() - started > trainer.deadline:  # no time to do as much again
            trainer.ran_late = True
            return False
        self._allowance += trainer.work / self._policy.search_share
        split, n_attempts = dataclasses.replace(self.split, drift=drift), len(trainer.attempts)
        linear = LinearSearch(trainer, split, self._choices.order)
        linear.run()
        del trainer.attempts[:n_attempts]
        self._linear, self._folds, self._ranked = linear, linear.folds, []
        return True

    def _unexplained_drift(self) -> Array | None:
        """Return the drift of each output, or None if there is little or a network accounts for it.

        A network that has found the cause of slow errors also makes the quick ones smaller. One
        that only mimics them does not.
        """
        segments = [np.isnan(each.y) for fold in self._folds for each in fold.validation]
        missing, bounds = np.vstack(segments), np.cumsum([0, *map(len, segments)])

        def errors(candidate: Candidate) -> Array:
            laid_out = np.zeros(missing.shape)
            laid_out[~missing] = candidate.errors
            return laid_out

        drift, remaining = estimate_drift(errors(self.baseline), missing, bounds)
        quick = DriftFilter(drift, missing, bounds).apply

        def least(candidates: Sequence[Candidate]) -> float:
            sizes = [float(np.linalg.norm(quick(errors(each)))) for each in candidates]
            return min(sizes, default=np.inf)

        linear = least(list(self._linear.best.values()))
        is_explained = least(self._ranked) < self._policy.drift_explained * linear
        return None if is_explained or remaining.min() > self._policy.drifting else drift

    def _refine(self, proposer: Proposer) -> None:
        """Try changes to the leader, on more data when they stop helping, until none does."""
        policy, idle_rounds = self._policy, 0
        while self._ranked and idle_rounds < policy.idle_rounds and self._has_time():
            before = self._ranked[0].error
            self._train(proposer.changes(self._ranked, self._folds, idle_rounds))
            leader = self._ranked[0]
            idle_rounds = 0 if leader.error < policy.progress_ratio * before else idle_rounds + 1
            if leader.error < policy.exact or (idle_rounds and self._is_linear_enough()):
                return
            if idle_rounds or leader.error > policy.overfitted * leader.training_error:
                idle_rounds = 0 if self._more_data() else idle_rounds

    def _train(self, candidates: Sequence[Candidate], *, grow_horizon: bool = False) -> None:
        """Rank them with the others; the smallest of the nearly best leads."""
        iterations, ratio = self._policy.iterations, self._policy.size_ratio
        trained = self.trainer.train(
            candidates, self._folds, iterations, most_work=self._run_work, grow_horizon=grow_horizon
        )
        by_error = ranked([*trained, *self._ranked])
        close = [each for each in by_error if ratio * each.error <= by_error[0].error]
        leader = min(close, key=lambda each: each.fits[0].simulator.n_parameters, default=None)
        self._ranked = sorted(by_error, key=lambda each: each is not leader)

    def _more_data(self) -> bool:
        """Move the best lineages and the baseline on to more segments, if there are any."""
        policy, leader = self._policy, self._ranked[0]
        most = min(self.split.n_samples, policy.most_samples)
        if leader.n_samples >= most or self.split.is_unstable or not self._has_time():
            return False
        folds = self.split.folds(policy.sample_growth * leader.n_samples)
        best_of_each = list({each.lineage: each for each in reversed(self._ranked)}.values())
        rivals = [each for each in ranked(best_of_each) if each.lineage != leader.lineage]
        limit = policy.close_ratio * leader.error
        rivals = [each for each in rivals[: policy.more_data_rivals] if each.error < limit]
        chosen, iterations = [leader, *rivals, self.baseline], policy.more_data_iterations
        trained = ranked(self.trainer.train(chosen, folds, iterations, most_work=self._run_work))
        if len(trained) < len(chosen):
            return False
        self._baseline = next(each for each in trained if each.is_linear)
        self._folds, self._ranked = folds, [each for each in trained if not each.is_linear]
        return True

    def _is_linear_enough(self) -> bool:
        """Tell whether the networks do no better even on the samples that trained them."""
        policy, linear = self._policy, self.baseline
        least = min(each.training_error for each in self._ranked)
        fits_better = least <= policy.clearly_better * linear.training_error
        return not fits_better and self._ranked[0].error > policy.progress_ratio * linear.error

    def _beats_baseline(self, candidate: Candidate) -> bool:
        """The best of many candidates is partly ahead by chance, which must not count."""
        error = min(candidate.optimism, self._policy.most_optimism) * candidate.error
        return error < self._policy.progress_ratio * self.baseline.error

    def _has_time(self) -> bool:
        is_affordable = self.trainer.work < self._policy.search_share * self._allowance
        return is_affordable and not self.trainer.is_late

    def _train_on_all(self) -> None:
        """Train on every sample, a few seconds at a time so that an interruption loses little."""
        policy, split, chosen = self._policy, self.split, self.ensemble()
        self._baseline = _best_fit_alone(self.baseline, split.leading(self.baseline.n_samples))
        self._ensemble = chosen = [self._baseline] if chosen[0].is_linear else chosen
        cost = sum(len(e.fits) * iteration_work(e.fits[0], split.segments) for e in chosen)
        # A few iterations on part of the data do more than one on all that overruns the budget.
        share = (self.trainer.deadline - time.time()) / (policy.fewest_iterations * cost)
        segments = split.leading(max(share * split.n_samples, chosen[0].n_samples))
        self.trainer.ran_late |= len(segments) < len(split.segments)
        affordable = int((1 - policy.search_share) * self._allowance / cost)
        total = min(max(affordable, policy.fewest_iterations), policy.final_iterations)
        at_once = max(policy.fewest_iterations, int(policy.work_at_risk / cost))
        for done in range(0, total, at_once):
            before = np.array([each.training_error for each in self._ensemble])
            self._ensemble = self._retrained(self._ensemble, segments, min(at_once, total - done))
            after = np.array([each.training_error for each in self._ensemble])
            if ((policy.converged * before <= after) & (after <= before)).all():
                break
        if chosen[0].is_linear:
            (self._baseline,) = self._ensemble
        else:
            linear = [self._baseline]
            (self._baseline,) = self._retrained(linear, segments, policy.baseline_iterations)

    def _retrained(
        self, candidates: list[Candidate], segments: list[Record], iterations: int
    ) -> list[Candidate]:
        """Return them with new fits, but with the errors from when they were last validated."""
        folds = [Fold(segments, segments, self.split.drift)] * len(candidates[0].fits)
        trained = self.trainer.train(candidates, folds, iterations)
        if len(trained) < len(candidates):
            return candidates
        # The new samples may be harder, but an error this much larger means a loss of stability.
        return [
            old._replace(fits=new.fits, training_error=new.training_error)
            if new.error < self._policy.loss_of_stability * max(old.error, new.training_error)
            else old
            for old, new in zip(candidates, trained, strict=True)
        ]

    def _check_long_run(self) -> None:
        """Keep only networks that beat the linear model in one run through a whole record too."""
        whole = [max(self.split.records, key=lambda each: len(each.u))]

        def error(candidate: Candidate) -> float:
            fits = [fit._replace(starts=fit.starts[:0]) for fit in candidate.fits]
            fits = [with_starts(fit, whole, candidate.error**2, self._policy) for fit in fits]
            return float(np.median([np.mean(free_run_errors(fit, whole) ** 2) for fit in fits]))

        to_beat = error(self.baseline)
        self._ensemble = [e for e in self._ensemble if error(e) < to_beat] or [self.baseline]


def _best_fit_alone(linear: Candidate, segments: Sequence[Record]) -> Candidate:
    """Keep one fold's fit: on all the data, linear fits would only converge to copies of it."""
    best = min(linear.fits, key=lambda fit: np.square(free_run_errors(fit, segments)).sum())
    return linear._replace(fits=(best,))
