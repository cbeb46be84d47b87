"""What to try next: starts of each structure, and changes to the candidate that leads."""

import dataclasses
import itertools
import math
from collections.abc import Sequence

import numpy as np

from neurodyn.identification.linear_search import LinearSearch
from neurodyn.identification.objective import Fit
from neurodyn.identification.records import Record
from neurodyn.identification.splits import Fold
from neurodyn.identification.state_space import MOST_DENSE_STATES
from neurodyn.identification.structures import block_start, grown, narx_start
from neurodyn.identification.trials import Candidate

STRUCTURES = ("linear", "state-space", "narx", "block")
OVERFITTED = 1.15

_FIRST_UNITS = 8
_MOST_UNITS = 40
_MOST_LAGS = 6
_FIRST_DECAY = 1.0
_FIRST_DECAY_IF_SHORT = 30.0
_DECAY_STEP = 5.0


@dataclasses.dataclass(frozen=True)
class Choices:
    """What the user has fixed; None leaves a choice to the search."""

    structure: str | None
    order: int | None
    hidden: int | None
    weight_decay: float | None
    members: int | None


class Proposer:
    """Makes untrained candidates that respect the user's choices. It draws all random numbers."""

    def __init__(self, choices: Choices, linear: LinearSearch, seed: int) -> None:
        self._choices, self._is_short = choices, linear.split.is_short
        self._rng, self._lineages = np.random.default_rng(seed), itertools.count(1)
        # Distortion hides weak dynamics from a linear fit, so its order is only a lower bound.
        self._simple, self._best = linear.simplest(0.92), linear.simplest(0.995)
        # On the other hand, it can spend states on what one nonlinear term would explain.
        lowest = min(
            linear.best, key=lambda order: abs(order - 1.1 - self._best.fits[0].network.n_outputs)
        )
        self._small = [linear.best[lowest]] if lowest < self._simple.size("z") else []
        self._spare = int(choices.order is None and self._best.size("z") < MOST_DENSE_STATES)
        self._continued: set[tuple[float, float]] = set()
        self._decay = _FIRST_DECAY_IF_SHORT if self._is_short else _FIRST_DECAY
        if choices.weight_decay is not None:
            self._decay = choices.weight_decay

    def first_starts(self, folds: Sequence[Fold]) -> list[Candidate]:
        """Return the state-space networks that most often win."""
        more = self._spare * (self._best is self._simple)
        bases = [(self._simple, 0), (self._best, more), *((each, 0) for each in self._small)]
        return self._starts([("state-space", *each) for each in bases], folds)

    def other_starts(self, folds: Sequence[Fold]) -> list[Candidate]:
        """Return a start of each structure."""
        simple = self._simple
        recipes = [("state-space", self._best, 2 * self._spare), ("narx", simple, 0)]
        return self._starts([*recipes, ("block", simple, 0), ("block", simple, 1)], folds)

    def changes(
        self, field: Sequence[Candidate], folds: Sequence[Fold], idle_rounds: int
    ) -> list[Candidate]:
        """Return the leader, changes to it, and its best rival of another lineage."""
        leader, fixed = field[0], self._choices
        carried, entrants = [leader], []
        if fixed.structure in (None, "state-space"):
            room = 0 if fixed.hidden else _MOST_UNITS - leader.size("hidden")
            if room or leader.structure != "state-space":
                entrants.append(
                    self._grown(leader, folds, min(max(4, leader.size("hidden") // 3), room), 0)
                )
            if fixed.order is None and leader.size("z") + 1 + idle_rounds % 2 <= MOST_DENSE_STATES:
                entrants.append(self._grown(leader, folds, 0, 1 + idle_rounds % 2))
        if fixed.weight_decay is None:
            stronger = leader.error > OVERFITTED * leader.training_error and idle_rounds % 2 == 0
            entrants.append(
                leader._replace(decay=leader.decay * _DECAY_STEP ** (1 if stronger else -1))
            )
        rivals = [each for each in field if each.lineage != leader.lineage][:1]
        carried += [each for each in rivals if each.error < 3 * leader.error]
        # Training has no chance in it, so a run that was made once would only end the same way.
        entrants[:0] = [e for e in carried if (e.error, e.decay) not in self._continued]
        self._continued |= {(each.error, each.decay) for each in carried}
        if self._is_short:  # on little data, where a run ends depends much on where it began
            self._decay = leader.decay
            variants = self._rng.integers(3, size=2)
            entrants += self._starts(
                [(leader.structure, self._simple, int(k)) for k in variants], folds
            )
        return entrants

    def _starts(
        self, recipes: Sequence[tuple[str, Candidate, int]], folds: Sequence[Fold]
    ) -> list[Candidate]:
        """Return a new lineage for each structure, linear model and variant that is allowed."""
        starts = []
        for structure, linear, variant in recipes:
            if self._choices.structure in (None, structure):
                pairs = zip(linear.fits, folds, strict=True)
                fits = tuple(
                    self._start(structure, fit, fold.training, variant) for fit, fold in pairs
                )
                lineage = next(self._lineages)
                starts.append(
                    linear._replace(
                        structure=structure, fits=fits, decay=self._decay, lineage=lineage
                    )
                )
        return starts

    def _start(self, structure: str, linear: Fit, data: list[Record], variant: int) -> Fit:
        """`variant` counts extra states or lags; for a block network it picks the side."""
        units, order = self._choices.hidden or _FIRST_UNITS, self._choices.order
        if structure == "block":
            return block_start(linear, data, units, variant % 2 == 0, self._rng)
        if structure == "state-space":
            return grown(linear, data, units, variant * self._spare, self._rng)
        lags = max(2, math.ceil(linear.network.n_states / linear.network.n_outputs))
        return narx_start(
            data, order or min(lags + variant, _MOST_LAGS), units, self._decay, self._rng
        )

    def _grown(
        self, candidate: Candidate, folds: Sequence[Fold], units: int, states: int
    ) -> Candidate:
        pairs = zip(candidate.fits, folds, strict=True)
        fits = tuple(grown(fit, fold.training, units, states, self._rng) for fit, fold in pairs)
        return candidate._replace(structure="state-space", fits=fits)
