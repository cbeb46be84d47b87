"""The linear models: subspace starts of rising order, refined on their free-run error."""

import dataclasses
import math
from collections.abc import Iterable, Sequence

import numpy as np

from neurodyn._checks import Array
from neurodyn.identification._data.records import Record, count_measured
from neurodyn.identification._data.splits import Split, without_gaps
from neurodyn.identification._search.trainer import Candidate, Trainer, ranked
from neurodyn.identification._structures.linear import (
    LINEAR,
    clearest_order,
    observability_estimates,
    unforced_system,
)
from neurodyn.identification._structures.state_space import MOST_DENSE_STATES, StateSpace


class LinearSearch:
    """Finds the best linear model of each order that is worth trying.

    Attributes
    ----------
    split : Split
        Its segments are made short if the plant proves to be unstable.
    folds : list of Fold
        Those on which the models were trained.
    best : dict of int to Candidate
        By order.
    """

    def __init__(self, trainer: Trainer, split: Split, order: int | None) -> None:
        self.split, self._trainer, self._policy, self._order = split, trainer, trainer.policy, order
        segments = split.leading(self._policy.first_samples)
        self._sizes = segments[0].u.shape[1], segments[0].y.shape[1]
        self._estimates = observability_estimates(list(map(without_gaps, segments)), order or 1)
        self.folds = split.folds(self._policy.first_samples)
        self._highest = order or self._affordable_order(segments)
        self.best: dict[int, Candidate] = {}

    def run(self) -> None:
        """Fill `best`."""
        # However little time there is, one model must come of it.
        deadline, self._trainer.deadline = self._trainer.deadline, math.inf
        starts = self._starts([self._order or min(2, self._highest)], self._estimates[:1])
        self._train(starts, self._policy.rough_iterations)
        self._trainer.deadline = deadline
        self._raise_order()
        self._allow_instability()

    def simplest(self, ratio: float) -> Candidate:
        """Return the lowest order that no other beats by this ratio, allowing for chance."""
        # A slowly growing mode can mimic a drift within one segment, and ruins any longer run.
        limit = self._policy.tolerable_growth ** (1 / len(self.split.segments[0].u))
        sound = {k: each for k, each in self.best.items() if _spectral_radius(each) < limit}
        models = sound if sound and self.split.hides_drift else self.best
        least = max(self._policy.exact, min(each.error * each.optimism for each in models.values()))
        return models[min(k for k, each in models.items() if ratio * each.error <= least)]

    def is_slow(self, model: Candidate) -> bool:
        """Tell whether it remembers for so long that its error has many local minima."""
        if model.n_states > MOST_DENSE_STATES:
            return False
        decay = -math.log(_spectral_radius(model) + 1e-9) * self.split.length
        return decay < self._policy.slow_decay

    def _affordable_order(self, segments: Sequence[Record]) -> int:
        per_state = self._policy.samples_per_parameter * (sum(self._sizes) + 2)
        return max(1, min(count_measured(segments) // per_state, self._estimates[0].shape[1]))

    def _raise_order(self) -> None:
        policy, trainer = self._policy, self._trainer
        self._fit([self._order] if self._order else policy.order_groups[0])
        if self._order or self.simplest(1.0).error < policy.exact or trainer.is_late:
            return
        # Modes of like strength each bring little, so a look further up keeps the search going.
        clearest = clearest_order(self._estimates[0])
        starts = self._starts({*policy.probe_orders, clearest}, self._estimates[:1])
        probes = ranked(trainer.train(starts, self.folds, policy.probe_iterations))
        for orders in policy.order_groups[1:]:
            leader = self.simplest(policy.order_ratio)
            clear = leader.optimism < policy.most_optimism or orders[0] < MOST_DENSE_STATES - 2
            rising = clear and leader.n_states >= max(self.best) - 1
            to_beat = policy.order_ratio**2 * leader.error
            promising = any(each.error * each.optimism < to_beat for each in probes)
            if not (rising or promising) or leader.error < policy.exact or trainer.is_late:
                return
            self._fit({*orders, min(clearest, orders[-1] + policy.order_reach)} - set(self.best))

    def _fit(self, orders: Iterable[int]) -> None:
        """Give each start its B and D by least squares, then refine the best of each order."""
        policy, starts = self._policy, self._starts(orders, self._estimates)
        self._train(starts, policy.rough_iterations)
        tried = {each.n_states for each in starts}
        chosen = [self.best[order] for order in sorted(tried & set(self.best))]
        self._train(chosen, policy.linear_iterations, policy.linear_work)
        slow = list(filter(self.is_slow, chosen))
        self._train(slow, policy.linear_iterations, policy.linear_work, grow_horizon=True)

    def _starts(self, orders: Iterable[int], estimates: Sequence[Array]) -> list[Candidate]:
        systems = [
            unforced_system(estimate, order, *self._sizes, stable=not self.split.is_unstable)
            for order in sorted(orders)
            for estimate in estimates
            if order <= min(self._highest, estimate.shape[1])
        ]
        n_segments = len(self.folds[0].training)
        fits = [each.as_fit(np.zeros((n_segments, each.n_states))) for each in systems]
        return [Candidate(LINEAR, (fit,) * len(self.folds), 0.0) for fit in fits]

    def _train(
        self,
        models: Sequence[Candidate],
        iterations: int,
        most_work: float = math.inf,
        *,
        grow_horizon: bool = False,
    ) -> None:
        """Train them, and keep each that is the best of its order."""
        trained = self._trainer.train(
            models, self.folds, iterations, most_work=most_work, grow_horizon=grow_horizon
        )
        for each in ranked(trained):
            order = each.n_states
            if order not in self.best or each.training_error < self.best[order].training_error:
                self.best[order] = each

    def _allow_instability(self) -> None:
        """Begin again on short segments, if an unstable model explains what no stable one can."""
        policy, trainer, leader = self._policy, self._trainer, ranked(list(self.best.values()))[0]
        clearest = min(clearest_order(self._estimates[0]), MOST_DENSE_STATES, self._highest)
        order = self._order or clearest
        system = unforced_system(self._estimates[0], order, *self._sizes, stable=False)
        radius = np.abs(np.linalg.eigvals(system.A)).max()
        longest = min(self.split.length, max(len(each.u) for each in self.split.records))
        threshold = policy.impossible_growth ** (1 / longest)
        if leader.error < policy.good_enough or radius < threshold or trainer.is_late:
            return
        stable, attempts = (self.split, self.folds, self.best), trainer.attempts
        trainer.attempts, self.best = [], {}
        length = int(math.log(policy.unstable_growth, radius))
        length = min(max(length, policy.unstable_samples_per_state * order), longest - 1)
        # Blocks in mid-segment would be judged too kindly where the plant is restarted so often.
        self.split = dataclasses.replace(self.split, length=length, n_folds=1, is_unstable=True)
        self.folds = self.split.folds(min(policy.first_samples, policy.unstable_segments * length))
        self._fit([order] if self._order else [order, order + 1])
        rivals, to_beat = ranked(list(self.best.values()))[:1], policy.unstable_ratio * leader.error
        if not any(_spectral_radius(e) > threshold and e.error < to_beat for e in rivals):
            (self.split, self.folds, self.best), trainer.attempts = stable, attempts


def _spectral_radius(model: Candidate) -> float:
    return float(np.abs(np.linalg.eigvals(StateSpace.of(model.fits[0]).A)).max())
