"""The race among structures, sizes and penalties, judged on held-back training data."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from neurodyn._parallel import Workers
from neurodyn.identification._data.splits import Fold, Split
from neurodyn.identification._diagnosis import unexplained_drift
from neurodyn.identification._jobs import held_back_errors, iteration_work, with_starts
from neurodyn.identification._records import Record
from neurodyn.identification._search.ensemble import choose_team
from neurodyn.identification._search.linear import EXACT, LinearSearch, is_slow
from neurodyn.identification._search.proposals import OVERFITTED, Choices, Proposer
from neurodyn.identification._search.trainer import Arena, Candidate, ranked

_FIRST_SAMPLES = 6000
_MOST_SEARCH_SAMPLES = 40_000
_MORE_DATA = 2.5
# Nominal seconds of one core: for any record, and for each of its samples.
_BASE_WORK = 24.0
_WORK_PER_SAMPLE = 6e-4
_RUNS_IN_ALLOWANCE = 30
_ITERATIONS = 30
_FEWEST_ITERATIONS = 3
_FINAL_ITERATIONS = 40
# With nothing held back, more would let the members of a short record overfit unseen.
_FINAL_ITERATIONS_IF_SHORT = 12
_WORK_AT_RISK = 10.0
# What a change must do to the held-back error: to be worth its weights, and to count as progress.
_WORTHWHILE = 0.995
_WORTHWHILE_IF_SHORT = 0.85
_PROGRESS = 0.98
_CLEARLY_BETTER = 0.9
_MOST_LUCK = 1.1
_SETTLED = 0.999
_LOSS_OF_STABILITY = 2.0
# The shares of the work, or of a time budget, by which each stage ends.
_LINEAR_SHARE = 0.15
_SEARCH_SHARE = 0.6
_FINAL_SHARE = 0.8


class Search:
    """One search. It can be stopped at any time, and `team` then gives the best so far."""

    def __init__(
        self,
        records: Sequence[Record],
        choices: Choices,
        seed: int,
        workers: Workers,
        progress: Callable[[float], None],
    ) -> None:
        split = Split(records)
        self._allowance = _BASE_WORK + _WORK_PER_SAMPLE * split.n_samples
        self._run_work = self._allowance / _RUNS_IN_ALLOWANCE
        self.arena = Arena(workers, self._report_work)
        self._progress, self._share_done = progress, 0.0
        self._linear = LinearSearch(self.arena, split, _FIRST_SAMPLES, choices.order)
        self._choices, self._seed = choices, seed
        self._folds: list[Fold] = []
        self._field: list[Candidate] = []
        self._baseline: Candidate | None = None
        self._team: list[Candidate] = []

    @property
    def split(self) -> Split:
        """The pieces of the data."""
        return self._linear.split

    @property
    def has_model(self) -> bool:
        """Whether anything has been trained yet."""
        return bool(self._linear.best)

    @property
    def baseline(self) -> Candidate:
        """The best linear model."""
        return self._baseline or self._linear.simplest(_PROGRESS)

    def team(self) -> list[Candidate]:
        """Return the candidates whose fits are to be averaged."""
        if self._team:
            return self._team
        field = self._field or ranked([each for each in self.arena.finished if not each.is_linear])
        if field and (self._choices.structure or self._beats_baseline(field[0])):
            return choose_team(field, self._choices.members, self.split.is_short)
        return [self.baseline]

    def run(self, started: float, time_budget: float) -> None:
        """Search, then train the winners on all the data."""
        choices = self._choices
        linear_only = choices.structure == "linear" or choices.hidden == 0
        share = _SEARCH_SHARE if linear_only else _LINEAR_SHARE
        self.arena.deadline = started + share * time_budget
        self._linear.run()
        self._folds = self._linear.folds
        self.arena.deadline = started + _SEARCH_SHARE * time_budget
        wants_networks = not linear_only and (choices.structure or self.baseline.error > EXACT)
        proposer = self._screen() if wants_networks else None
        if self._look_past_drift(started) and proposer:
            proposer = self._screen()
        if proposer:
            self._race(proposer)
        self.arena.deadline = started + _FINAL_SHARE * time_budget
        self._finish()
        if self.split.hides_drift and not (choices.structure or self.arena.is_late):
            self._drop_drifters()

    def _report_work(self, work: float) -> None:
        self._share_done = max(self._share_done, min(work / self._allowance, 0.99))
        self._progress(self._share_done)

    def _screen(self) -> Proposer:
        """Give a start of each structure a short run, the likeliest winners first."""
        proposer = Proposer(self._choices, self._linear, self._seed)
        low = [e for order, e in self._linear.best.items() if order <= self.baseline.size("z")]
        slow = any(is_slow(each, self.split) for each in low)
        self._train(proposer.first_starts(self._folds), grow_horizon=slow)
        if not self.arena.is_late:
            self._train(proposer.other_starts(self._folds))
        return proposer

    def _look_past_drift(self, started: float) -> bool:
        """Begin again with a filter on the errors, if they drift and no network explains why."""
        if self.split.is_unstable or self.baseline.error < EXACT:
            return False
        drift = unexplained_drift(
            [self.baseline, *self._linear.best.values()], self._field, self._folds
        )
        if drift is None:
            return False
        if 2 * time.time() - started > self.arena.deadline:  # no time to do as much again
            self.arena.ran_late = True
            return False
        self._allowance += self.arena.work / _SEARCH_SHARE
        split, n_attempts = Split(self.split.records, drift=drift), len(self.arena.attempts)
        linear = LinearSearch(self.arena, split, _FIRST_SAMPLES, self._choices.order)
        linear.run()
        del self.arena.attempts[:n_attempts]
        self._linear, self._folds, self._field = linear, linear.folds, []
        return True

    def _race(self, proposer: Proposer) -> None:
        """Try changes to the leader, on more data when they stop helping, until none does."""
        idle_rounds, patience = 0, 3 if self.split.is_short else 2
        while self._field and idle_rounds < patience and self._has_time():
            before = self._field[0].error
            self._train(proposer.changes(self._field, self._folds, idle_rounds))
            leader = self._field[0]
            idle_rounds = 0 if leader.error < _PROGRESS * before else idle_rounds + 1
            if leader.error < EXACT or (idle_rounds and self._is_linear_enough()):
                return
            if idle_rounds or leader.error > OVERFITTED * leader.training_error:
                idle_rounds = 0 if self._more_data() else idle_rounds

    def _train(self, entrants: Sequence[Candidate], *, grow_horizon: bool = False) -> None:
        trained = self.arena.train(
            entrants, self._folds, _ITERATIONS, most_work=self._run_work, grow_horizon=grow_horizon
        )
        field = ranked([*trained, *self._field])
        nearly = _WORTHWHILE_IF_SHORT if self.split.is_short else _WORTHWHILE
        close = [each for each in field if nearly * each.error <= field[0].error]
        leader = min(close, key=lambda each: each.fits[0].network.n_weights, default=None)
        self._field = sorted(field, key=lambda each: each is not leader)

    def _more_data(self) -> bool:
        """Move the best lineages and the baseline on to more pieces, if there are any."""
        leader, most = self._field[0], min(self.split.n_samples, _MOST_SEARCH_SAMPLES)
        if leader.n_samples >= most or self.split.is_unstable or not self._has_time():
            return False
        folds = self.split.folds(_MORE_DATA * leader.n_samples)
        heads = {each.lineage: each for each in reversed(self._field)}.values()
        rivals = [each for each in ranked(list(heads)) if each.lineage != leader.lineage][:2]
        entrants = [leader, *(e for e in rivals if e.error < 2 * leader.error), self.baseline]
        trained = ranked(self.arena.train(entrants, folds, 12, most_work=self._run_work))
        field = [each for each in trained if not each.is_linear]
        if not field or len(trained) < len(entrants):
            return False
        baseline = next(each for each in trained if each.is_linear)
        self._folds, self._field, self._baseline = folds, field, baseline
        return True

    def _is_linear_enough(self) -> bool:
        """Tell whether the networks do no better even on the samples that trained them."""
        linear, least = self.baseline, min(each.training_error for each in self._field)
        fits_better = least <= _CLEARLY_BETTER * linear.training_error
        return not fits_better and self._field[0].error > _PROGRESS * linear.error

    def _beats_baseline(self, network: Candidate) -> bool:
        """The best of many networks is ahead by some luck, which must not count."""
        return min(network.luck, _MOST_LUCK) * network.error < _PROGRESS * self.baseline.error

    def _has_time(self) -> bool:
        return self.arena.work < _SEARCH_SHARE * self._allowance and not self.arena.is_late

    def _finish(self) -> None:
        """Train on every sample, a few seconds at a time so that an interruption loses little."""
        team, split = self.team(), self.split
        self._baseline = _best_fit_alone(self.baseline, split.leading(self.baseline.n_samples))
        self._team = team = [self._baseline] if team[0].is_linear else team
        cost = sum(len(e.fits) * iteration_work(e.fits[0].network, split.pieces) for e in team)
        # A few iterations on part of the data do more than one on all that overruns the budget.
        share = (self.arena.deadline - time.time()) / (_FEWEST_ITERATIONS * cost)
        pieces = split.leading(max(share * split.n_samples, team[0].n_samples))
        self.arena.ran_late |= len(pieces) < len(split.pieces)
        affordable = int((1 - _SEARCH_SHARE) * self._allowance / cost)
        most = _FINAL_ITERATIONS_IF_SHORT if split.is_short else _FINAL_ITERATIONS
        total = min(max(affordable, _FEWEST_ITERATIONS), most)
        leg = max(_FEWEST_ITERATIONS, int(_WORK_AT_RISK / cost))
        for done in range(0, total, leg):
            before = np.array([each.training_error for each in self._team])
            self._team = self._retrained(self._team, pieces, min(leg, total - done))
            after = np.array([each.training_error for each in self._team])
            if ((_SETTLED * before <= after) & (after <= before)).all():
                break
        linear = self._team if team[0].is_linear else self._retrained([self._baseline], pieces, 5)
        self._baseline = linear[0]

    def _drop_drifters(self) -> None:
        """Keep only networks that beat the linear model in one run through a whole record too."""
        record = max(self.split.records, key=lambda each: len(each.u))

        def error(candidate: Candidate) -> float:
            fits = [fit._replace(starts=fit.starts[:0]) for fit in candidate.fits]
            started = [with_starts(fit, [record], candidate.error**2) for fit in fits]
            return float(np.median([np.mean(held_back_errors(e, [record]) ** 2) for e in started]))

        to_beat = error(self.baseline)
        self._team = [each for each in self._team if error(each) < to_beat] or [self.baseline]

    def _retrained(
        self, team: list[Candidate], pieces: list[Record], iterations: int
    ) -> list[Candidate]:
        """Return the team with new fits, but with the errors from when samples were held back."""
        folds = [Fold(pieces, pieces, self.split.drift)] * len(team[0].fits)
        trained = self.arena.train(team, folds, iterations)
        if len(trained) < len(team):
            return team
        # The new samples may be harder, but an error this much larger means a loss of stability.
        return [
            old._replace(fits=new.fits, training_error=new.training_error)
            if new.error < _LOSS_OF_STABILITY * max(old.error, new.training_error)
            else old
            for old, new in zip(team, trained, strict=True)
        ]


def _best_fit_alone(linear: Candidate, pieces: Sequence[Record]) -> Candidate:
    """Keep one fold's fit: on all the data, linear fits would only converge to copies of it."""
    best = min(linear.fits, key=lambda fit: np.square(held_back_errors(fit, pieces)).sum())
    return linear._replace(fits=(best,))
