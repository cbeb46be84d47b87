"""The linear models: subspace starts of rising order, refined on their errors."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from neurodyn._checks import Array
from neurodyn.identification._data.records import Record, count_measured
from neurodyn.identification._data.splits import Fold, is_clearly_smaller, without_gaps
from neurodyn.identification._search.trainer import Candidate, Trainer
from neurodyn.identification._structures.linear import (
    LINEAR,
    clearest_order,
    observability_estimates,
    unforced_system,
)
from neurodyn.identification._structures.state_space import MOST_DENSE_STATES, StateSpace

_MOST_GROWTH = 1e4
_INDEPENDENT = 0.05  # a direction's variance, over that of the outputs' main one
_MOST_FIRST_STATES = 14


class LinearSearch:
    """Finds the best linear model of each order that is worth trying.

    Attributes
    ----------
    best : dict of int to Candidate
        By order.
    """

    def __init__(self, trainer: Trainer, folds: list[Fold], order: int | None) -> None:
        self._trainer, self._policy, self._folds, self._order = (
            trainer,
            trainer.policy,
            folds,
            order,
        )
        # Held-back outputs are left out of the subspace estimates too.
        segments = folds[0].training
        self._sizes = segments[0].u.shape[1], segments[0].y.shape[1]
        stretches = [without_gaps(part) for each in segments for part in _stretches(each)]
        stretches = [each.part(0, self._policy.first_samples) for each in stretches]
        self._estimates = observability_estimates(stretches, order or 1)
        self._highest = order or self._affordable_order(segments)
        # Outputs that move independently need a state each, however well fewer may predict them.
        spreads = np.linalg.eigvalsh(np.atleast_2d(np.cov(np.vstack([e.y for e in stretches]).T)))
        rank = int(np.sum(spreads > _INDEPENDENT * spreads.max()))
        self._lowest = order or min(rank, _MOST_FIRST_STATES, self._highest)
        self.best: dict[int, Candidate] = {}

    def run(self) -> None:
        """Fill `best`."""
        # However little time there is, one model must come of it.
        deadline, self._trainer.deadline = self._trainer.deadline, math.inf
        order = self._order or min(max(2, self._lowest), self._highest)
        starts = self._starts([order], self._estimates[:1])
        self._train(starts, self._policy.rough_iterations)
        self._trainer.deadline = deadline
        self._raise_order()

    def simplest(self, ratio: float) -> Candidate:
        """Return the lowest order that the best does not clearly beat by this ratio."""
        best = min(self.best.values(), key=lambda each: each.error)
        return next(
            each
            for _, each in sorted(self.best.items())
            if each.error < self._policy.exact
            or not is_clearly_smaller(best.errors, each.errors, ratio)
        )

    def is_slow(self, model: Candidate) -> bool:
        """Tell whether it remembers for so long that its error has many local minima."""
        if model.n_states > MOST_DENSE_STATES:
            return False
        radius = np.abs(np.linalg.eigvals(StateSpace.of(model.fits[0]).A)).max()
        return -math.log(radius + 1e-9) * self._policy.segment_length < self._policy.slow_decay

    def _affordable_order(self, segments: Sequence[Record]) -> int:
        per_state = self._policy.samples_per_parameter * (sum(self._sizes) + 2)
        return max(1, min(count_measured(segments) // per_state, self._estimates[0].shape[1]))

    def _raise_order(self) -> None:
        policy, trainer = self._policy, self._trainer
        self._fit({self._lowest} if self._order else {self._lowest, *policy.order_groups[0]})
        if self._order or self.simplest(1.0).error < policy.exact or trainer.is_late:
            return
        # Modes of like strength each bring little, so a look further up keeps the search going.
        clearest = clearest_order(self._estimates[0])
        starts = self._starts({*policy.probe_orders, clearest}, self._estimates[:1])
        probes = trainer.train(starts, self._folds, policy.probe_iterations)
        for orders in policy.order_groups[1:]:
            leader, ratio = self.simplest(policy.order_ratio), policy.order_ratio**2
            rising = leader.n_states >= max(self.best) - 1
            promising = any(is_clearly_smaller(e.errors, leader.errors, ratio) for e in probes)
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
        plant, length = self._trainer.plant, max(len(each.u) for each in self._folds[0].training)
        # No training can begin from a mode that grows by much more than the plant's in a segment.
        largest = 1.0 if plant.is_stable else _MOST_GROWTH ** (1 / length)
        systems = [
            unforced_system(estimate, order, *self._sizes, plant.n_integrators, largest)
            for order in sorted(orders)
            for estimate in estimates
            if self._lowest <= order <= min(self._highest, estimate.shape[1])
        ]
        counts = [len(each.training) for each in self._folds]
        fits = [tuple(e.as_fit(np.zeros((n, e.n_states))) for n in counts) for e in systems]
        return [Candidate(LINEAR, each, 0.0) for each in fits]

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
            models, self._folds, iterations, most_work=most_work, grow_horizon=grow_horizon
        )
        for each in trained:
            order = each.n_states
            if order not in self.best or each.training_error < self.best[order].training_error:
                self.best[order] = each


def _stretches(segment: Record) -> list[Record]:
    """Cut a segment at its long gaps, across which a straight line would mislead."""
    measured = np.flatnonzero(np.isfinite(segment.y).any(axis=1))
    runs = np.split(measured, np.flatnonzero(np.diff(measured) > len(segment.y) // 10 + 1) + 1)
    return [segment.part(each[0], each[-1] + 1) for each in runs]
