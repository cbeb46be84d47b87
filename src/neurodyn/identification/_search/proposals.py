"""What to try next: starts of each structure, and changes to the candidate that leads."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neurodyn.identification._data.splits import Fold
from neurodyn.identification._fitting.objective import Fit
from neurodyn.identification._records import Record
from neurodyn.identification._search.linear import LinearSearch
from neurodyn.identification._search.trainer import Candidate
from neurodyn.identification._starts import block_start, grown, narx_start
from neurodyn.identification._structures.state_space import MOST_DENSE_STATES

STRUCTURES = ("linear", "state-space", "narx", "block")
OVERFITTED = 1.15

_FIRST_UNITS = 8
_MOST_UNITS = 40
_MOST_LAGS = 6
_FIRST_DECAY = 1.0
_FIRST_DECAY_IF_SHORT = 30.0
_DECAY_STEP = 5.0
_GENTLE = 0.3


@dataclasses.dataclass(frozen=True)
class Choices:
    """What the user has fixed; None leaves a choice to the search."""

    structure: str | None
    order: int | None
    hidden: int | None
    weight_decay: float | None
    members: int | None


class Recipe(NamedTuple):
    """How to make a start from a linear model.

    `variant` counts extra states or lags; for a block network it picks the side. Gentle units are
    nearly polynomials, and extrapolate better; sharp ones find kinks sooner.
    """

    structure: str
    linear: Candidate
    variant: int = 0
    sharpness: float = 1.0


class Proposer:
    """Makes untrained candidates that respect the user's choices. It draws all random numbers."""

    def __init__(self, choices: Choices, linear: LinearSearch, seed: int) -> None:
        self._choices, self._is_short, self._linear = choices, linear.split.is_short, linear.best
        self._rng, self._lineages = np.random.default_rng(seed), itertools.count(1)
        self._simple, self._best = linear.simplest(0.92), linear.simplest(0.995)
        # Distortion hides weak dynamics from a linear fit, so networks get states to spare.
        self._spare = int(choices.order is None and self._best.size("z") < MOST_DENSE_STATES - 1)
        self._continued: set[tuple[float, float]] = set()
        self._decay = _FIRST_DECAY_IF_SHORT if self._is_short else _FIRST_DECAY
        if choices.weight_decay is not None:
            self._decay = choices.weight_decay

    def first_starts(self, folds: Sequence[Fold]) -> list[Candidate]:
        """Return the state-space networks that most often win."""
        bases = [(self._simple, 0), (self._best, int(self._best is self._simple))]
        # A linear fit can also spend many states on what one nonlinear term would explain.
        low = min(self._linear, key=lambda order: abs(order - 1.1 - self._best.size("y")))
        if low < self._simple.size("z"):
            bases.append((self._linear[low], 0))
        return self._starts([Recipe("state-space", *each, _GENTLE) for each in bases], folds)

    def other_starts(self, folds: Sequence[Fold]) -> list[Candidate]:
        """Return a start of each structure."""
        recipes = [Recipe("state-space", self._best, 2), Recipe("narx", self._simple)]
        return self._starts(recipes + [Recipe("block", self._simple, k) for k in (0, 1)], folds)

    def changes(
        self, field: Sequence[Candidate], folds: Sequence[Fold], idle_rounds: int
    ) -> list[Candidate]:
        """Return the leader, its best rival of another lineage, changes to it, and restarts."""
        leader, entrants = field[0], [field[0]]
        if self._choices.weight_decay is None:
            stronger = leader.error > OVERFITTED * leader.training_error and idle_rounds % 2 == 0
            factor = _DECAY_STEP if stronger else 1 / _DECAY_STEP
            entrants.append(leader._replace(decay=leader.decay * factor))
        rivals = [each for each in field if each.lineage != leader.lineage][:1]
        entrants += [each for each in rivals if each.error < 3 * leader.error]
        # Training has no chance in it, so a run that was made once would only end the same way.
        entrants = [each for each in entrants if (each.error, each.decay) not in self._continued]
        self._continued |= {(each.error, each.decay) for each in entrants}
        larger = self._larger(leader, folds, states=1 + idle_rounds % 2)
        return entrants + larger + self._starts(self._restarts(leader), folds)

    def _larger(self, leader: Candidate, folds: Sequence[Fold], states: int) -> list[Candidate]:
        """Return general state-space forms of the leader: with more units, and with more states."""
        fixed, units, sizes = self._choices, leader.size("hidden"), []
        if fixed.structure not in (None, "state-space"):
            return []
        room = 0 if fixed.hidden else _MOST_UNITS - units
        if room or leader.structure != "state-space":
            sizes.append((min(max(4, units // 3), room), 0))
        if fixed.order is None and leader.size("z") + states <= MOST_DENSE_STATES:
            sizes.append((0, states))
        pairs = [(fit, fold.training) for fit, fold in zip(leader.fits, folds, strict=True)]
        grown_fits = [tuple(grown(*pair, *size, self._rng) for pair in pairs) for size in sizes]
        return [leader._replace(structure="state-space", fits=fits) for fits in grown_fits]

    def _restarts(self, leader: Candidate) -> list[Recipe]:
        """Return fresh starts like the leader, while there are few enough data to afford them."""
        if self._is_short:  # on little data, where a run ends depends much on where it began
            self._decay = leader.decay
            like, general = map(int, self._rng.integers([3, 2]))
            # Errors of different structures cancel better in the mean than those of one do.
            other = Recipe("state-space", self._simple, general + (self._simple.size("z") == 1))
            return [Recipe(leader.structure, self._simple, like), other]
        extra = leader.size("z") - self._best.size("z")
        if (
            leader.n_samples > self._best.n_samples
            or leader.structure != "state-space"
            or extra < 0
        ):
            return []
        return [Recipe("state-space", self._best, extra, self._rng.choice([_GENTLE, 1.0]))]

    def _starts(self, recipes: Sequence[Recipe], folds: Sequence[Fold]) -> list[Candidate]:
        """Return a new lineage for each recipe that the user allows."""
        starts = []
        for recipe in (e for e in recipes if self._choices.structure in (None, e.structure)):
            pairs = zip(recipe.linear.fits, folds, strict=True)
            fits = tuple(self._start(recipe, fit, fold.training) for fit, fold in pairs)
            start = recipe.linear._replace(structure=recipe.structure, fits=fits)
            starts.append(start._replace(decay=self._decay, lineage=next(self._lineages)))
        return starts

    def _start(self, recipe: Recipe, linear: Fit, data: list[Record]) -> Fit:
        units, rng, variant = self._choices.hidden or _FIRST_UNITS, self._rng, recipe.variant
        if recipe.structure == "block":
            return block_start(linear, data, units, variant % 2 == 0, rng)
        if recipe.structure == "state-space":
            return grown(linear, data, units, variant * self._spare, rng, recipe.sharpness)
        lags = max(2, math.ceil(linear.network.n_states / linear.network.n_outputs)) + variant
        return narx_start(
            data, self._choices.order or min(lags, _MOST_LAGS), units, self._decay, rng
        )
