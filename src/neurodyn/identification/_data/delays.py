"""The dead time of each input, from the first lag that matters in a long ARX model."""

from collections.abc import Sequence

import numpy as np

from neurodyn._checks import Array
from neurodyn.identification._data.records import Record

_LONGEST_DELAY = 2000
_OUTPUT_LAGS = 8
_MOST_ROWS = 8192
_MOST_COLUMNS = 400
# In twice the log-likelihood: what a lag must add to matter, and to be an unmistakable onset.
_SIGNIFICANT = 8.0
_SHARP = 100.0
_MARGIN = 3


def estimate_delays(records: Sequence[Record]) -> Array:
    """Return, for each input, the dead time beyond the one sample that any sampled lag takes.

    Too short a delay only costs states, while too long a one cannot be undone, so doubt counts
    towards the shorter. It is -1 if the input shows no effect. No outputs may be missing.
    """
    n_inputs, n_outputs = records[0].u.shape[1], records[0].y.shape[1]
    longest = min(_LONGEST_DELAY, min(len(each.u) for each in records) // 4)
    rows = min(_MOST_ROWS, sum(len(each.u) - longest for each in records))
    width = min(longest, min(_MOST_COLUMNS, rows // 6) // n_inputs, 96)
    output_lags = np.arange(1, min(_OUTPUT_LAGS, width // 2) + 1)
    if width < 4 or len(output_lags) * n_outputs > rows // 4:
        return np.full(n_inputs, -1)
    delays, found = _onsets(records, output_lags, longest, width)
    if not found.all():  # an effect that is blind to the input's sign shows in its square
        records = [Record(np.where(found, u, u**2 - 1), y) for u, y in records]
        blind, found_blind = _onsets(records, output_lags, longest, width)
        delays, found = np.where(found, delays, blind), found | found_blind
    return np.where(found, _confirmed(records, delays, output_lags), -1)


def _onsets(
    records: Sequence[Record], output_lags: Array, longest: int, width: int
) -> tuple[Array, Array]:
    """Return the dead time of each input, and whether it has any effect to go by."""
    peaks, n_outputs = _strongest_lags(records, output_lags, longest), records[0].y.shape[1]
    firsts = np.clip(peaks - 3 * width // 4, 0, longest - width)
    lags = [first + np.arange(width) for first in firsts]
    gram, rows = _gram(records, lags, output_lags)
    delays, found = np.zeros(len(firsts), np.int64), np.zeros(len(firsts), bool)
    for channel, first in enumerate(firsts):
        gains = _gains(gram, channel * width + np.arange(width), n_outputs) * rows
        if (onset := _onset(gains / n_outputs**0.5)) is not None:
            delays[channel], found[channel] = max(first + onset, 0), True
    return delays, found


def _confirmed(records: Sequence[Record], delays: Array, output_lags: Array) -> Array:
    """Drop a long delay if the input's latest values say as much, as those of a sine wave do."""
    size, n_outputs = len(output_lags), records[0].y.shape[1]
    early, kept = np.arange(size), delays.copy()
    for channel in np.flatnonzero(delays >= size):
        lags = [delay + early for delay in delays]
        lags[channel] = np.concatenate([lags[channel], early])
        gram, rows = _gram(records, lags, output_lags)
        gains = _gains(gram, channel * size + np.arange(2 * size), n_outputs)
        kept[channel] *= gains[:size].sum() * rows > _SHARP
    return kept


def _lagged(signal: Array, lags: Array, first: int, last: int) -> Array:
    return signal[np.arange(first, last)[:, None] - lags].reshape(last - first, -1)


def _innovations(signal: Array, lags: Array) -> Array:
    """Return what the signal's own past does not explain."""
    past, present = _lagged(signal, lags, lags[-1], len(signal)), signal[lags[-1] :]
    return present - past @ np.linalg.lstsq(past, present, rcond=1e-3)[0]


def _strongest_lags(records: Sequence[Record], lags: Array, longest: int) -> Array:
    """Return where each input correlates most with the outputs, both roughly whitened."""
    record = max(records, key=lambda each: len(each.u)).part(0, _MOST_ROWS + longest)
    size = len(record.u) + longest
    inputs, outputs = (np.fft.rfft(_innovations(each, lags), size, axis=0) for each in record)
    correlations = np.fft.irfft(inputs.conj()[:, :, None] * outputs[:, None], size, axis=0)
    return (correlations[:longest] ** 2).sum(axis=2).argmax(axis=0)


def _gram(records: Sequence[Record], lags: list[Array], output_lags: Array) -> tuple[Array, int]:
    """Return the products of the columns: input lags, a constant, output lags, the outputs."""
    first, blocks = max(each.max() for each in lags), []
    for u, y in records:
        last = min(len(u), first + _MOST_ROWS // len(records) + 1)
        columns = [
            _lagged(signal, each, first, last) for signal, each in zip(u.T, lags, strict=True)
        ]
        columns += [np.ones((last - first, 1)), _lagged(y, output_lags, first, last), y[first:last]]
        blocks.append(np.hstack(columns))
    table = np.vstack(blocks)
    return table.T @ table, len(table)


def _gains(gram: Array, columns: Array, n_outputs: int) -> Array:
    """Return the fall in the log variances of the outputs as each lag joins all later ones."""
    others = np.setdiff1d(np.arange(len(gram) - n_outputs), columns)
    order = np.concatenate([others, columns[::-1], np.arange(-n_outputs, 0)])
    ridge = 1e-11 * gram.diagonal().max() * np.eye(len(gram))
    squares = (
        np.linalg.cholesky(gram[np.ix_(order, order)] + ridge)[-n_outputs:, len(others) :] ** 2
    )
    unexplained = np.cumsum(squares[:, ::-1], axis=1)[:, n_outputs - 1 :]
    return np.diff(np.log(unexplained).sum(axis=0))


def _onset(gains: Array) -> int | None:
    """Return a lag just before the first that matters, or None if none does."""
    onset = int(np.argmin(np.concatenate([[0.0], np.cumsum(gains - _SIGNIFICANT)])))
    if gains[onset:].sum() < _SHARP:
        return None
    return onset - (1 if gains[onset] > _SHARP else _MARGIN)
