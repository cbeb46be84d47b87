"""Which samples train a candidate, and which are held back to judge it.

Records are cut into pieces, each with a starting state of its own. Held-back outputs are blanked
within the pieces, so one free run serves both for training and for judging.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn.identification._records import Record, count_samples, cut

PIECE_LENGTH = 2048
SHORT_RECORD = 3000
_FOLDS = 4
_BLOCKS_PER_FOLD = 2
_HELD_BACK_SHARE = 0.2
_ALWAYS_TRAINED_SHARE = 0.04


class Fold(NamedTuple):
    """The same pieces twice: with the held-back outputs blanked, and with only those."""

    training: list[Record]
    held_back: list[Record]
    drift: Array | None = None


class Split:
    """Pieces of the records, ordered so that any leading few are spread over all the data.

    With a `drift` for each output, fits are trained and judged on errors with that filtered out.
    """

    def __init__(
        self, records: Sequence[Record], length: int = PIECE_LENGTH, drift: Array | None = None
    ) -> None:
        self.records, self.length, self.drift = records, length, drift
        pieces = [
            piece
            for record in records
            for piece in cut(record, math.ceil(len(record.u) / math.ceil(len(record.u) / length)))
            if not np.isnan(piece.y).all()
        ]
        # Multiples of the golden ratio fall evenly, however few of them are taken.
        ranks = np.argsort(np.argsort(np.arange(len(pieces)) * 0.6180339887 % 1))
        self.pieces = [pieces[rank] for rank in ranks]
        self.n_samples = count_samples(pieces)
        self.is_unstable = length < PIECE_LENGTH
        self.is_short = self.n_samples <= SHORT_RECORD

    @property
    def hides_drift(self) -> bool:
        """Whether a stable plant is judged only on the ends of pieces, and not in whole runs."""
        return not (self.is_short or self.is_unstable)

    def leading(self, n_samples: float) -> list[Record]:
        """Return the fewest leading pieces that hold this many samples, or all of them."""
        ends = np.cumsum([len(each.u) for each in self.pieces])
        return self.pieces[: np.searchsorted(ends, n_samples) + 1]

    def folds(self, n_samples: float) -> list[Fold]:
        """Return one fold of the leading pieces; or several, so that a short record all counts."""
        pieces = self.leading(n_samples)
        # Blocks in mid-piece would be judged too kindly where the plant must be restarted often.
        crossed = self.is_short and not self.is_unstable
        numbers = range(_FOLDS) if crossed else [None]
        return [_fold(pieces, number, self.drift) for number in numbers]


def _held_back(y: Array, fold: int | None) -> Array:
    """Mark the last part of the measured outputs, or the blocks that belong to a fold."""
    measured = np.isfinite(y)
    numbers = np.cumsum(measured, axis=0)
    place = numbers / np.maximum(measured.sum(axis=0), 1)
    if fold is None:
        return (place > 1 - _HELD_BACK_SHARE) & (numbers > 1)
    place = (place - _ALWAYS_TRAINED_SHARE) / (1 - _ALWAYS_TRAINED_SHARE)
    blocks = np.ceil(place * _FOLDS * _BLOCKS_PER_FOLD) - 1
    return (blocks >= 0) & (numbers > 1) & (blocks % _FOLDS == fold)


def _fold(pieces: Sequence[Record], number: int | None, drift: Array | None) -> Fold:
    fold = Fold([], [], drift)
    for u, y in pieces:
        held = _held_back(y, number)
        last = np.flatnonzero(~held.all(axis=1))[-1] + 1
        fold.training.append(Record(u, np.where(held, np.nan, y)).part(0, last))
        fold.held_back.append(Record(u, np.where(held, y, np.nan)))
    return fold


def without_gaps(record: Record) -> Record:
    """Return the record with straight lines across its missing outputs."""
    samples = np.arange(len(record.y))
    columns = [
        np.interp(samples, samples[known], column[known]) if known.any() else 0.0 * samples
        for column, known in zip(record.y.T, np.isfinite(record.y.T), strict=True)
    ]
    return Record(record.u, np.column_stack(columns))
