"""What to try next: starts of each structure, and changes to the candidate that leads."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neurodyn.identification._data.splits import Fold
from neurodyn.identification._search.linear import LinearSearch
from neurodyn.identification._search.policy import Policy
from neurodyn.identification._search.trainer import Candidate
from neurodyn.identification._structures import STRUCTURES
from neurodyn.identification._structures.state_space import MOST_DENSE_STATES, STATE_SPACE
from neurodyn.identification._structures.structure import Recipe, Structure


@dataclasses.dataclass(frozen=True)
class Choices:
    """What the user has fixed; None leaves a choice to the search."""

    structure: Structure | None = None
    order: int | None = None
    hidden: int | None = None
    weight_decay: float | None = None
    members: int | None = None


class _Start(NamedTuple):
    """The part of a `Recipe` that differs from one lineage to the next."""

    structure: Structure
    linear: Candidate
    variant: int = 0
    sharpness: float = 1.0


class Proposer:
    """Makes untrained candidates that respect the user's choices. It draws all random numbers."""

    def __init__(self, choices: Choices, policy: Policy, linear: LinearSearch, seed: int) -> None:
        self._choices, self._policy, self._linear = choices, policy, linear.best
        self._allowed = [choices.structure] if choices.structure else list(STRUCTURES.values())
        self._rng, self._lineages = np.random.default_rng(seed), itertools.count(1)
        self._simple = linear.simplest(policy.simple_ratio)
        self._best = linear.simplest(policy.best_ratio)
        self._continued: set[tuple[float, float]] = set()
        self._decay = policy.first_decay if choices.weight_decay is None else choices.weight_decay

    def first_starts(self, folds: Sequence[Fold]) -> list[Candidate]:
        """Return the state-space networks that most often win."""
        bases = [(self._simple, 0), (self._best, int(self._best is self._simple))]
        # A linear fit can also spend many states on what one nonlinear term would explain.
        wanted = folds[0].training[0].y.shape[1] + 1
        low = min(self._linear, key=lambda order: (abs(order - wanted), -order))
        if low < self._simple.n_states:
            bases.append((self._linear[low], 0))
        return self._starts([_Start(STATE_SPACE, *e, self._policy.gentle) for e in bases], folds)

    def other_starts(self, folds: Sequence[Fold]) -> list[Candidate]:
        """Return the usual starts of each structure."""
        starts = [
            _Start(each, self._best if each is STATE_SPACE else self._simple, variant)
            for each in self._allowed
            for variant in each.variants
        ]
        return self._starts(starts, folds)

    def changes(
        self, candidates: Sequence[Candidate], folds: Sequence[Fold], idle_rounds: int
    ) -> list[Candidate]:
        """Return the first candidate, its best rival of another lineage, changes, and restarts."""
        policy, leader, again = self._policy, candidates[0], [candidates[0]]
        if self._choices.weight_decay is None:
            overfits = leader.error > policy.overfitted * leader.training_error
            stronger = overfits and idle_rounds % 2 == 0
            factor = policy.decay_step if stronger else 1 / policy.decay_step
            again.append(leader._replace(decay=leader.decay * factor))
        rivals = [each for each in candidates if each.lineage != leader.lineage][:1]
        again += [each for each in rivals if each.error < policy.rival_ratio * leader.error]
        # Training has no chance in it, so a run that was made once would only end the same way.
        again = [each for each in again if (each.error, each.decay) not in self._continued]
        self._continued |= {(each.error, each.decay) for each in again}
        larger = self._larger(leader, folds, states=1 + idle_rounds % 2)
        return again + larger + self._starts(self._restarts(leader), folds)

    def _larger(self, leader: Candidate, folds: Sequence[Fold], states: int) -> list[Candidate]:
        """Return the leader with more units, and with more states."""
        structure, general = leader.structure, leader.structure.grows_into
        if general is None or general not in self._allowed:
            return []
        policy, sizes = self._policy, []
        room = 0 if self._choices.hidden else policy.most_units - leader.n_units
        if room or structure is not general:
            units = max(policy.fewest_new_units, leader.n_units // policy.old_units_per_new)
            sizes.append((min(units, room), 0))
        if self._choices.order is None and leader.n_states + states <= MOST_DENSE_STATES:
            sizes.append((0, states))
        pairs = [(fit, fold.training) for fit, fold in zip(leader.fits, folds, strict=True)]
        grown = [tuple(structure.grow(*pair, *size, self._rng) for pair in pairs) for size in sizes]
        return [leader._replace(structure=general, fits=fits) for fits in grown]

    def _restarts(self, leader: Candidate) -> list[_Start]:
        """Return fresh starts like the leader, while there are few enough data to afford them."""
        if self._policy.always_restart:
            self._decay = leader.decay
            like, general = map(int, self._rng.integers([3, 2]))
            # Errors of different structures cancel better in the mean than those of one do.
            other = _Start(STATE_SPACE, self._simple, general + (self._simple.n_states == 1))
            return [_Start(leader.structure, self._simple, like), other]
        extra = leader.n_states - self._best.n_states
        has_more_data = leader.n_samples > self._best.n_samples
        if has_more_data or leader.structure is not STATE_SPACE or extra < 0:
            return []
        sharpness = self._rng.choice([self._policy.gentle, 1.0])
        return [_Start(STATE_SPACE, self._best, extra, sharpness)]

    def _starts(self, starts: Sequence[_Start], folds: Sequence[Fold]) -> list[Candidate]:
        """Return a new lineage for each start that the user allows."""
        return [self._start(each, folds) for each in starts if each.structure in self._allowed]

    def _start(self, start: _Start, folds: Sequence[Fold]) -> Candidate:
        structure, linear, variant, sharpness = start
        order, units = self._choices.order, self._choices.hidden or self._policy.first_units
        # Distortion hides weak dynamics from a linear fit, so networks get states to spare.
        may_add_states = order is None and self._best.n_states < MOST_DENSE_STATES - 1
        settings = variant, order, units, self._decay, sharpness, may_add_states
        fits = tuple(
            structure.start(Recipe(fit, fold.training, *settings), self._rng)
            for fit, fold in zip(linear.fits, folds, strict=True)
        )
        lineage = next(self._lineages)
        return linear._replace(structure=structure, fits=fits, decay=self._decay, lineage=lineage)
