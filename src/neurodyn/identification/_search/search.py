"""The search among linear models and networks, judged by validation on the training data."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from neurodyn._checks import Array
from neurodyn._parallel import Workers
from neurodyn.identification._data.records import Record, count_samples
from neurodyn.identification._data.splits import Fold, Split, is_clearly_smaller
from neurodyn.identification._fitting.optimisers import iteration_work
from neurodyn.identification._search.ensemble import choose_ensemble, ensemble_errors
from neurodyn.identification._search.linear import LinearSearch
from neurodyn.identification._search.policy import Policy
from neurodyn.identification._search.proposals import Choices, Proposer
from neurodyn.identification._search.trainer import Candidate, Plant, Trainer, ranked
from neurodyn.identification._structures.linear import LINEAR


class Search:
    """One search. It can be stopped at any time, and `ensemble` then gives the best so far.

    Parameters
    ----------
    rival : array, optional
        The errors of the process model at the validation samples. A linear model must beat it, and
        a network must beat both.
    """

    def __init__(
        self,
        split: Split,
        plant: Plant,
        choices: Choices,
        policy: Policy,
        seed: int,
        workers: Workers,
        progress: Callable[[float], None] | None = None,
        rival: Array | None = None,
    ) -> None:
        self._allowance = policy.base_work + policy.work_per_sample * split.n_samples
        self._run_work = min(self._allowance / policy.runs_in_allowance, policy.most_run_work)
        self.split, self.trainer = split, Trainer(policy, plant, workers, self._report_work)
        self._progress, self._share_done = progress, 0.0
        self._folds = split.folds(policy.first_samples)
        self._linear = LinearSearch(self.trainer, self._folds, choices.order)
        self._choices, self._policy, self._seed, self._rival = choices, policy, seed, rival
        self._ranked: list[Candidate] = []  # all but the linear models; the leader comes first
        self._baseline: Candidate | None = None
        self._ensemble: list[Candidate] | None = None

    @property
    def baseline(self) -> Candidate | None:
        """The best linear model, if there is one that beats the rival."""
        if not self._linear.best:
            return None
        best = self._best_linear
        return best if self._rival is None or self._beats([best], self._rival) else None

    def ensemble(self) -> list[Candidate]:
        """Return the candidates whose fits are to be averaged, or none if the rival wins."""
        if self._ensemble is not None:
            return self._ensemble
        candidates = self._ranked or ranked([e for e in self.trainer.finished if not e.is_linear])
        if candidates:
            chosen = choose_ensemble(candidates, self._choices.members, self._policy)
            if self._choices.structure or self._beats(chosen, self._to_beat):
                return chosen
        return [self.baseline] if self.baseline else []

    def run(self, deadline: float) -> None:
        """Search, then train the winners on all the data."""
        time_budget = deadline - (started := time.time())
        choices, policy, trainer = self._choices, self._policy, self.trainer
        linear_only = choices.structure is LINEAR or choices.hidden == 0
        share = policy.search_share if linear_only else policy.linear_share
        trainer.deadline = started + share * time_budget
        self._linear.run()
        trainer.deadline = started + policy.search_share * time_budget
        if not linear_only and (choices.structure or self._best_linear.error > policy.exact):
            self._refine(self._screen())
        trainer.deadline = started + policy.final_share * time_budget
        self._train_on_all()

    @property
    def _best_linear(self) -> Candidate:
        return self._baseline or self._linear.simplest(self._policy.progress_ratio)

    @property
    def _to_beat(self) -> Array:
        return (
            self._rival
            if self._rival is not None and not self.baseline
            else self._best_linear.errors
        )

    def _beats(self, candidates: Sequence[Candidate], errors: Array) -> bool:
        return is_clearly_smaller(ensemble_errors(candidates), errors, self._policy.progress_ratio)

    def _report_work(self, work: float) -> None:
        self._share_done = max(self._share_done, min(work / self._allowance, 0.99))
        if self._progress:
            self._progress(self._share_done)

    def _screen(self) -> Proposer:
        """Give a start of each structure a short run, the likeliest winners first."""
        proposer = Proposer(self._choices, self._policy, self._linear, self._seed)
        low = [e for order, e in self._linear.best.items() if order <= self._best_linear.n_states]
        is_slow = any(map(self._linear.is_slow, low))
        self._train(proposer.first_starts(self._folds), grow_horizon=is_slow)
        if not self.trainer.is_late:
            self._train(proposer.other_starts(self._folds))
        return proposer

    def _refine(self, proposer: Proposer) -> None:
        """Try changes to the leader, on more data when they stop helping, until none does."""
        policy, idle_rounds, last_progress = self._policy, 0, self.trainer.work
        while self._ranked and idle_rounds < policy.idle_rounds and self._has_time():
            before = self._ranked[0].error
            self._train(proposer.changes(self._ranked, self._folds, idle_rounds))
            leader = self._ranked[0]
            idle_rounds = 0 if leader.error < policy.progress_ratio * before else idle_rounds + 1
            if leader.error < policy.exact or (idle_rounds and self._is_linear_enough()):
                return
            overfits = leader.error > policy.overfitted * leader.training_error
            last_progress = last_progress if idle_rounds and not overfits else self.trainer.work
            if self.trainer.work - last_progress > policy.idle_work:
                return
            if idle_rounds or overfits:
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
        folds = self.split.folds(policy.sample_growth * leader.n_samples)
        has_more = leader.n_samples < min(count_samples(folds[0].training), policy.most_samples)
        if not has_more or not self._has_time():
            return False
        best_of_each = list({each.lineage: each for each in reversed(self._ranked)}.values())
        rivals = [each for each in ranked(best_of_each) if each.lineage != leader.lineage]
        limit = policy.close_ratio * leader.error
        rivals = [each for each in rivals[: policy.more_data_rivals] if each.error < limit]
        chosen, iterations = [self._best_linear, leader, *rivals], policy.more_data_iterations
        trained = self.trainer.train(chosen, folds, iterations, most_work=self._run_work)
        if len(trained) < len(chosen) or not ranked(trained[1:]):
            return False
        self._folds, self._baseline, self._ranked = folds, trained[0], ranked(trained[1:])
        return True

    def _is_linear_enough(self) -> bool:
        """Tell whether the networks do no better even on the samples that trained them."""
        least = min(each.training_error for each in self._ranked)
        fits_better = least <= self._policy.clearly_better * self._best_linear.training_error
        return not fits_better and not self._beats(self._ranked[:1], self._to_beat)

    def _has_time(self) -> bool:
        is_affordable = self.trainer.work < self._policy.search_share * self._allowance
        return is_affordable and not self.trainer.is_late

    def _train_on_all(self) -> None:
        """Train on whole records, a few seconds at a time so that an interruption loses little."""
        policy, split, chosen, baseline = self._policy, self.split, self.ensemble(), self.baseline
        if baseline:
            # On all the data, the folds' linear fits would only converge to copies of one.
            self._baseline = baseline = baseline._replace(fits=baseline.fits[:1])
            chosen = [baseline] if chosen[0].is_linear else chosen
        self._ensemble = chosen
        if not chosen:
            return
        cost = sum(len(e.fits) * iteration_work(e.fits[0], split.runs()) for e in chosen)
        # A few iterations on part of the data do more than one on all that overruns the budget.
        share = (self.trainer.deadline - time.time()) / (policy.fewest_iterations * cost)
        runs = split.runs(max(share, chosen[0].n_samples / split.n_samples))
        self.trainer.ran_late |= share < 1
        affordable = int((1 - policy.search_share) * self._allowance / cost)
        total = min(max(affordable, policy.fewest_iterations), policy.final_iterations)
        at_once = max(policy.fewest_iterations, int(policy.work_at_risk / cost))
        for done in range(0, total, at_once):
            before = np.array([each.training_error for each in self._ensemble])
            self._ensemble = self._retrained(self._ensemble, runs, min(at_once, total - done), done)
            after = np.array([each.training_error for each in self._ensemble])
            if ((policy.converged * before <= after) & (after <= before)).all():
                break
        if chosen[0].is_linear:
            (self._baseline,) = self._ensemble
        elif baseline:  # its error is the nonlinearity's, which more data do not lessen
            count = max(share * split.n_samples, baseline.n_samples)
            runs = split.runs(min(count, policy.most_samples) / split.n_samples)
            (self._baseline,) = self._retrained([baseline], runs, policy.baseline_iterations, 0)

    def _retrained(
        self, candidates: list[Candidate], runs: list[Record], iterations: int, done: int
    ) -> list[Candidate]:
        """Return them with new fits, but with the errors from when they were last validated."""
        if not done:  # their starts are still those of segments
            candidates = [each.without_starts() for each in candidates]
        folds = [Fold(runs, runs, runs)] * len(candidates[0].fits)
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
