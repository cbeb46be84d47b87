"""Which samples train a candidate, and which validate it.

Records are cut into segments, each with a starting state of its own. Validation outputs are blanked
within the segments, so one free run serves for both purposes.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn.identification._data.records import Record, count_samples, cut

_BLOCKS_PER_FOLD = 2
# Every fold trains on the first samples of a segment, since these set its starting state.
_ALWAYS_TRAINED_SHARE = 0.04


class Fold(NamedTuple):
    """The same segments twice: with the validation outputs blanked, and with only those."""

    training: list[Record]
    validation: list[Record]
    drift: Array | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Split:
    """A division of records into segments, and of their samples into folds.

    Attributes
    ----------
    length : int
        The most samples in a segment.
    n_folds : int
        One fold validates on the last `validation_share` of each segment. Several take turns on
        blocks within it, so that every sample of a short record counts.
    drift : array, optional
        Of each output. Fits are trained and validated on errors with that filtered out.
    is_unstable : bool
        Whether the segments were made short because the plant is unstable.
    """

    records: Sequence[Record]
    length: int
    n_folds: int
    validation_share: float
    drift: Array | None = None
    is_unstable: bool = False

    @functools.cached_property
    def segments(self) -> list[Record]:
        """Those with any measured output, in an order that spreads any leading few over all."""
        segments = [
            segment
            for each in self.records
            for segment in cut(each, math.ceil(len(each.u) / math.ceil(len(each.u) / self.length)))
            if not np.isnan(segment.y).all()
        ]
        # Multiples of the golden ratio fall evenly, however few of them are taken.
        ranks = np.argsort(np.argsort(np.arange(len(segments)) * 0.6180339887 % 1))
        return [segments[rank] for rank in ranks]

    @property
    def n_samples(self) -> int:
        """The length of all the segments."""
        return count_samples(self.segments)

    @property
    def hides_drift(self) -> bool:
        """Whether a stable plant is judged only on the ends of segments, and not in whole runs."""
        return self.n_folds == 1 and not self.is_unstable

    def leading(self, n_samples: float) -> list[Record]:
        """Return the fewest leading segments that hold this many samples, or all of them."""
        ends = np.cumsum([len(each.u) for each in self.segments])
        return self.segments[: np.searchsorted(ends, n_samples) + 1]

    def folds(self, n_samples: float) -> list[Fold]:
        """Return the folds of the leading segments."""
        segments = self.leading(n_samples)
        return [self._fold(segments, number) for number in range(self.n_folds)]

    def _fold(self, segments: Sequence[Record], number: int) -> Fold:
        fold = Fold([], [], self.drift)
        for u, y in segments:
            validates = self._validates(y, number)
            last = np.flatnonzero(~validates.all(axis=1))[-1] + 1
            fold.training.append(Record(u, np.where(validates, np.nan, y)).part(0, last))
            fold.validation.append(Record(u, np.where(validates, y, np.nan)))
        return fold

    def _validates(self, y: Array, fold: int) -> Array:
        """Mark the outputs on which a fold is validated."""
        measured = np.isfinite(y)
        numbers = np.cumsum(measured, axis=0)
        place = numbers / np.maximum(measured.sum(axis=0), 1)
        if self.n_folds == 1:
            return (place > 1 - self.validation_share) & (numbers > 1)
        place = (place - _ALWAYS_TRAINED_SHARE) / (1 - _ALWAYS_TRAINED_SHARE)
        blocks = np.ceil(place * self.n_folds * _BLOCKS_PER_FOLD) - 1
        return (blocks >= 0) & (numbers > 1) & (blocks % self.n_folds == fold)


def without_gaps(record: Record) -> Record:
    """Return the record with straight lines across its missing outputs."""
    samples = np.arange(len(record.y))
    columns = [
        np.interp(samples, samples[known], column[known]) if known.any() else 0.0 * samples
        for column, known in zip(record.y.T, np.isfinite(record.y.T), strict=True)
    ]
    return Record(record.u, np.column_stack(columns))
