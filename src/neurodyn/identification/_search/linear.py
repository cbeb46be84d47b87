"""The linear models: subspace starts of rising order, refined on their free-run error."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from neurodyn._checks import Array
from neurodyn.identification._data.splits import PIECE_LENGTH, Split, without_gaps
from neurodyn.identification._records import Record, count_measured
from neurodyn.identification._search.trainer import Arena, Candidate, ranked
from neurodyn.identification._starts import as_fit
from neurodyn.identification._structures.linear import (
    clearest_order,
    observability_estimates,
    unforced_system,
)
from neurodyn.identification._structures.state_space import MOST_DENSE_STATES, StateSpace

EXACT = 1e-7

_LADDER = [(1, 2, 3), (4, 5, 6), (8, 10), (14, 20, 28), (40, 56)]
_PROBES = (8, 20, 48)
_LEAST_GAIN = 0.97
_DOUBTFUL = 1.1
_SAMPLES_PER_WEIGHT = 8
_MOST_WORK = 0.5
# An error may grow this much within a piece; a record over which it would grow by the second
# figure cannot have been taken without feedback.
_GROWTH_IN_A_PIECE = 100.0
_IMPOSSIBLE_GROWTH = 1e6
_GOOD_ENOUGH = 0.1
_TOLERABLE_GROWTH = 2.5
_SHORT_PIECES = 64


def spectral_radius(candidate: Candidate) -> float:
    """Return the size of the largest pole of a linear candidate."""
    network, weights, _ = candidate.fits[0]
    return np.abs(np.linalg.eigvals(StateSpace.of(network, weights).A)).max()


def is_slow(candidate: Candidate, split: Split) -> bool:
    """Tell whether it remembers for so long that its error over a piece has many local minima."""
    is_small = candidate.size("z") <= MOST_DENSE_STATES
    return is_small and math.log(spectral_radius(candidate) + 1e-9) * split.length / 16 > -0.7


class LinearSearch:
    """Finds the best linear model of each order that is worth trying.

    Attributes
    ----------
    split : Split
        Its pieces are made short if the plant proves to be unstable.
    best : dict of int to Candidate
        By order.
    """

    def __init__(self, arena: Arena, split: Split, n_samples: int, order: int | None) -> None:
        self.split, self._arena, self._n_samples, self._order = split, arena, n_samples, order
        pieces = split.leading(n_samples)
        self._sizes = pieces[0].u.shape[1], pieces[0].y.shape[1]
        self._estimates = observability_estimates(list(map(without_gaps, pieces)), order or 1)
        self.folds = split.folds(n_samples)
        self._highest = order or self._affordable_order(pieces)
        self.best: dict[int, Candidate] = {}

    def run(self) -> None:
        """Fill `best`."""
        # However little time there is, one model must come of it.
        deadline, self._arena.deadline = self._arena.deadline, math.inf
        starts = self._starts([self._order or min(2, self._highest)], self._estimates[:1])
        self._keep(self._arena.train(starts, self.folds, 4))
        self._arena.deadline = deadline
        self._climb()
        self._allow_instability()

    def simplest(self, nearly: float) -> Candidate:
        """Return the model of lowest order that has `nearly` the least error, allowing for luck."""
        # A slowly growing mode can mimic a drift within one piece, and ruins any longer run.
        limit = _TOLERABLE_GROWTH ** (1 / len(self.split.pieces[0].u))
        sound = {k: each for k, each in self.best.items() if spectral_radius(each) < limit}
        models = sound if sound and self.split.hides_drift else self.best
        least = max(EXACT, min(each.error * each.luck for each in models.values()))
        return models[min(k for k, each in models.items() if nearly * each.error <= least)]

    def _affordable_order(self, pieces: Sequence[Record]) -> int:
        limit = count_measured(pieces) // (_SAMPLES_PER_WEIGHT * (sum(self._sizes) + 2))
        return max(1, min(limit, self._estimates[0].shape[1]))

    def _climb(self) -> None:
        if self._order:
            self._fit([self._order])
            return
        self._fit(_LADDER[0])
        if self.simplest(1.0).error < EXACT or self._arena.is_late:
            return
        # Modes of like strength each bring little, so a look further up keeps the climb going.
        clearest = clearest_order(self._estimates[0])
        starts = self._starts({*_PROBES, clearest}, self._estimates[:1])
        probes = ranked(self._arena.train(starts, self.folds, 2))
        for orders in _LADDER[1:]:
            leader = self.simplest(_LEAST_GAIN)
            clear = leader.luck < _DOUBTFUL or orders[0] < MOST_DENSE_STATES - 2
            rising = clear and leader.size("z") >= max(self.best) - 1
            promising = any(e.error * e.luck < _LEAST_GAIN**2 * leader.error for e in probes)
            if not (rising or promising) or leader.error < EXACT or self._arena.is_late:
                return
            self._fit({*orders, min(clearest, orders[-1] + 8)} - set(self.best))

    def _fit(self, orders: Iterable[int]) -> None:
        """Give each start its B and D by least squares, then refine the best of each order."""
        starts = self._starts(orders, self._estimates)
        self._keep(self._arena.train(starts, self.folds, 4))
        tried = {each.size("z") for each in starts}
        chosen = [self.best[order] for order in sorted(tried & set(self.best))]
        self._keep(self._arena.train(chosen, self.folds, 20, most_work=_MOST_WORK))
        slow = [each for each in chosen if is_slow(each, self.split)]
        self._keep(self._arena.train(slow, self.folds, 20, most_work=_MOST_WORK, grow_horizon=True))

    def _starts(self, orders: Iterable[int], estimates: Sequence[Array]) -> list[Candidate]:
        systems = [
            unforced_system(estimate, order, *self._sizes, stable=not self.split.is_unstable)
            for order in sorted(orders)
            for estimate in estimates
            if order <= min(self._highest, estimate.shape[1])
        ]
        n_pieces = len(self.folds[0].training)
        fits = [as_fit(each, np.zeros((n_pieces, each.n_states))) for each in systems]
        return [Candidate("linear", (fit,) * len(self.folds), 0.0) for fit in fits]

    def _keep(self, candidates: Sequence[Candidate]) -> None:
        for each in ranked(candidates):
            order = each.size("z")
            if order not in self.best or each.training_error < self.best[order].training_error:
                self.best[order] = each

    def _allow_instability(self) -> None:
        """Begin again on short pieces, if an unstable model explains what no stable one can."""
        leader = ranked(list(self.best.values()))[0]
        clearest = min(clearest_order(self._estimates[0]), MOST_DENSE_STATES, self._highest)
        order = self._order or clearest
        system = unforced_system(self._estimates[0], order, *self._sizes, stable=False)
        radius = np.abs(np.linalg.eigvals(system.A)).max()
        longest = min(PIECE_LENGTH, max(len(each.u) for each in self.split.records))
        threshold = _IMPOSSIBLE_GROWTH ** (1 / longest)
        if leader.error < _GOOD_ENOUGH or radius < threshold or self._arena.is_late:
            return
        stable, attempts = (self.split, self.folds, self.best), self._arena.attempts
        self._arena.attempts = []
        length = min(max(10 * order, int(math.log(_GROWTH_IN_A_PIECE, radius))), longest - 1)
        self.split, self.best = Split(self.split.records, length), {}
        self.folds = self.split.folds(min(self._n_samples, _SHORT_PIECES * length))
        self._fit([order] if self._order else [order, order + 1])
        rivals = ranked(list(self.best.values()))[:1]
        if not any(spectral_radius(e) > threshold and e.error < leader.error / 2 for e in rivals):
            (self.split, self.folds, self.best), self._arena.attempts = stable, attempts
