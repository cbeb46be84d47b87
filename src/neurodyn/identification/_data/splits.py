"""Which samples train a candidate, and which validate it.

A candidate may train on short segments, each with a starting state of its own. But it is validated
as it will be used: in one run through a whole record, whose first samples alone set the state.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn.identification._data.records import Record, count_samples, cut

_START_SAMPLES = 64  # these set the state of a run, and never validate it
_LONGEST_ROUND = 40_000  # samples in which each part of a record has one block
_MOST_VALIDATED = 120_000
LONGEST_RUN = 2**17  # that is trained on, which bounds the memory of its derivatives
_LARGEST_EXPERIMENT = 0.7  # as a share of the samples, if experiments are to be left out whole
_BLOCKS = 12  # that the errors are taken to be independent between


class Fold(NamedTuple):
    """Segments to train on, and whole records: less the validation outputs, and with only those."""

    training: list[Record]
    known: list[Record]
    validation: list[Record]


@dataclasses.dataclass(frozen=True, eq=False)
class Split:
    """A division of records into parts, of which `n_folds` take turns to validate.

    The parts are whole experiments where there are several, and else blocks of samples.

    Attributes
    ----------
    length : int
        The most samples in a segment.
    """

    records: Sequence[Record]
    length: int
    n_folds: int
    n_parts: int

    @property
    def n_samples(self) -> int:
        """The length of all the records."""
        return count_samples(self.records)

    def runs(self, share: float = 1.0) -> list[Record]:
        """Return the leading `share` of every record, in pieces far longer than any response."""
        parts = [each.part(0, math.ceil(min(share, 1.0) * len(each.u))) for each in self.records]
        return _segments(parts, max(self.length, LONGEST_RUN // 4))

    def folds(self, n_samples: float) -> list[Fold]:
        """Return the folds. They train on about this many samples, spread over the records."""
        return [each._replace(training=_leading(each.training, n_samples)) for each in self._folds]

    @functools.cached_property
    def _folds(self) -> list[Fold]:
        groups = self._groups()
        n_parts = self.n_parts if groups is None else max(groups) + 1
        folds = [Fold([], [], []) for _ in range(min(self.n_folds, n_parts))]
        for index, (u, y) in enumerate(self.records):
            first = min(_START_SAMPLES, len(y) // 4)
            parts = self._blocks(y, first) if groups is None else np.full(y.shape, groups[index])
            for number, fold in enumerate(folds):
                is_held = parts == n_parts - 1 - number
                fold.training.extend(
                    _segments([Record(u, np.where(is_held, np.nan, y))], self.length)
                )
                is_held[:first] = False
                room = _MOST_VALIDATED - count_samples(fold.known)
                if np.isfinite(y[:room][is_held[:room]]).any() and room > 0:
                    fold.known.append(Record(u, np.where(is_held, np.nan, y)).part(0, room))
                    fold.validation.append(Record(u, np.where(is_held, y, np.nan)).part(0, room))
        return folds

    def _groups(self) -> list[int] | None:
        """Return each experiment's part, or None if some are too large or too special to spare."""
        sizes = np.array([len(each.u) for each in self.records])
        totals, groups = np.zeros(min(self.n_parts, len(sizes))), [0] * len(sizes)
        covers = np.zeros((len(totals), sum(e.shape[1] for e in self.records[0])), bool)
        for index in np.argsort(-sizes, kind="stable"):
            groups[index] = group = int(totals.argmin())
            totals[group] += sizes[index]
            u, y = self.records[index]
            covers[group] |= np.append(np.ptp(u, axis=0) > 0, np.isfinite(y).any(axis=0))
        is_even = totals.max() <= _LARGEST_EXPERIMENT * totals.sum()
        return groups if is_even and covers.sum(axis=0).min() > 1 else None

    def _blocks(self, y: Array, first: int) -> Array:
        """Return the part that each output belongs to; the first ones belong to none."""
        numbers = np.cumsum(np.isfinite(y) & (np.arange(len(y)) >= first)[:, None], axis=0)
        n_blocks = self.n_parts * max(2, math.ceil(len(y) / _LONGEST_ROUND))
        blocks = np.ceil(numbers / numbers[-1].clip(1) * n_blocks) - 1
        return np.where(blocks < 0, -1, blocks % self.n_parts)


def _segments(records: Sequence[Record], length: int) -> list[Record]:
    """Return even pieces of at most `length` samples, each trimmed to its measured outputs."""
    segments = []
    for record in records:
        for each in cut(record, math.ceil(len(record.u) / math.ceil(len(record.u) / length))):
            if len(measured := np.flatnonzero(np.isfinite(each.y).any(axis=1))) > 1:
                segments.append(each.part(measured[0], measured[-1] + 1))
    return segments


def _leading(segments: Sequence[Record], n_samples: float) -> list[Record]:
    """Return the fewest segments that hold this many samples, always taken in one order."""
    # Multiples of the golden ratio fall evenly, however few of them are taken.
    ranks = np.argsort(np.argsort(np.arange(len(segments)) * 0.6180339887 % 1))
    ends = np.cumsum([len(segments[rank].u) for rank in ranks])
    return [segments[rank] for rank in ranks[: np.searchsorted(ends, n_samples) + 1]]


def is_clearly_smaller(errors: Array, others: Array, ratio: float) -> bool:
    """Tell whether errors are below `ratio` times the others, by more than chance would make them.

    Both are of the same samples, in order. Chance is the standard error of the logarithm of their
    ratio, by a jackknife on long blocks, since slow errors are few in effect.
    """
    if not np.isfinite(errors).all() or not np.isfinite(others).all():
        return bool(np.isfinite(errors).all())
    sums = np.array([[e @ e for e in np.array_split(each, _BLOCKS)] for each in (errors, others)])
    logs = np.log((sums.sum(axis=1, keepdims=True) - sums).clip(1e-300))
    ratios = (logs[0] - logs[1]) / 2
    return bool(ratios.mean() + math.sqrt(_BLOCKS - 1) * ratios.std() < math.log(ratio))


def without_gaps(record: Record) -> Record:
    """Return the record with straight lines across its missing outputs."""
    samples = np.arange(len(record.y))
    columns = [
        np.interp(samples, samples[known], column[known]) if known.any() else 0.0 * samples
        for column, known in zip(record.y.T, np.isfinite(record.y.T), strict=True)
    ]
    return Record(record.u, np.column_stack(columns))
