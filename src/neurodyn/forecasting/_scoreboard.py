"""Past errors, by channel and band of horizons: they weigh the members and size the intervals.

The bands are the horizons 1, 2, 3 to 4, 5 to 8, and so on.
"""

import math
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._jit import kernel, subroutine

N_BANDS = 10
LONGEST_TRIAL = 2 ** (N_BANDS - 1)
SURPRISE = 6.5  # in mean absolute errors, which for Gaussian noise is five deviations

_TAIL = 16.0  # the degrees of freedom of the errors' likelihood
_BLEND = 0.4  # how far the mixture is moved towards a member to judge it
_TEMPER = 0.45  # members are not rival truths, so their likelihoods are trusted in part
_LOSS_MEMORY, _SIZE_MEMORY, _SHAPE_MEMORY, _VOLATILITY_MEMORY = 300, 100, 500, 12
_TRIAL_MEMORY = 100
_BORROWED = 5.0  # the log-odds beyond which a shorter horizon's verdict is heavily discounted
_LEAST_SIZE = 1e-14
_CELLS_PER_OCTAVE, _OCTAVES_BELOW, _N_CELLS = 8, 8, 128
_ASSUMED_ERRORS = 8.0


class Scoreboard(NamedTuple):
    """Arrays by channel and band. Sizes are mean absolute errors of the combined forecast."""

    log_priors: Array  # (channels, members); -inf leaves a member out
    losses: Array  # (channels, bands, members)
    weights: Array  # likewise, and a function of the losses
    counts: Array  # the worth of the errors so far, in independent samples
    sizes: Array
    volatility: Array  # the size of the last few one-step errors
    shapes: Array  # histograms of error over size, on a logarithmic axis


def start_scoreboard(priors: Array) -> Scoreboard:
    """Return a scoreboard with no errors on it."""
    n_channels = len(priors)
    edges = 2.0 ** (np.arange(1, _N_CELLS + 1) / _CELLS_PER_OCTAVE - _OCTAVES_BELOW)
    # Until errors arrive, they are taken to follow Student's t with four degrees of freedom.
    assumed = np.diff(edges * (6 + edges**2) / (4 + edges**2) ** 1.5, prepend=0.0)
    weights = (priors / priors.sum(axis=1, keepdims=True))[:, None].repeat(N_BANDS, axis=1)
    return Scoreboard(
        log_priors=np.log(priors, out=np.full(priors.shape, -np.inf), where=priors > 0),
        losses=np.zeros(weights.shape),
        weights=weights,
        counts=np.zeros((n_channels, N_BANDS)),
        sizes=np.zeros((n_channels, N_BANDS)),
        volatility=np.zeros(n_channels),
        shapes=np.tile(_ASSUMED_ERRORS * assumed, (n_channels, N_BANDS, 1)),
    )


@kernel
def band_of(ahead: int) -> int:
    """Return the band of the sample that lies `ahead` of the next one."""
    band = 0
    while ahead >> band and band < N_BANDS - 1:
        band += 1
    return band


@kernel
def combine(board: Scoreboard, channel: int, band: int, forecasts: Array) -> float:
    """Return the weighted mean of the members' `forecasts`."""
    total = 0.0
    for member in range(len(forecasts)):
        total += board.weights[channel, band, member] * forecasts[member]
    return total


@subroutine
def score(
    board: Scoreboard, channel: int, band: int, paths: Array, truths: Array, worth: float
) -> None:
    """Record the errors of `paths` in one band, as `worth` samples. A NaN truth is skipped."""
    expected, count = _expected_size(board, channel, band), board.counts[channel, band]
    total, n_known = 0.0, 0
    for k in range(len(truths)):
        if truths[k] == truths[k]:
            total += abs(truths[k] - combine(board, channel, band, paths[k, channel]))
            n_known += 1
    if not n_known:
        return
    size, share = total / n_known, worth / n_known
    losses, shape = board.losses[channel, band], board.shapes[channel, band]
    _fade(losses, worth / (_TRIAL_MEMORY if band else _LOSS_MEMORY))
    _fade(shape, worth / _SHAPE_MEMORY)
    # An error that surprised every member says little about which is best.
    unit = max(board.sizes[channel, band] if count else size, size / 4, _LEAST_SIZE)
    precision = 2 / (math.pi * _TAIL * unit**2)
    # Judged by what it does for the mixture, a member is rewarded for being different. That takes
    # more errors than the longer horizons have.
    blend = 1.0 if band else _BLEND
    # Errors far above those of one step are one error that persists, and count as one.
    fresh = min(board.sizes[channel, 0] / unit, 1.0) ** 2 if band else 1.0
    credit = share * (fresh + (1 - fresh) / math.sqrt(n_known)) * (_TAIL + 1) / 2 / blend
    for k in range(len(truths)):
        if truths[k] != truths[k]:
            continue
        missed = truths[k] - combine(board, channel, band, paths[k, channel])
        for member in range(len(losses)):
            if board.log_priors[channel, member] > -math.inf:
                error = missed + blend * (truths[k] - paths[k, channel, member] - missed)
                losses[member] += credit * math.log1p(precision * error**2)
        if count:
            shape[_cell_of(abs(missed) / max(expected, _LEAST_SIZE))] += share
    if count > 4 and expected > _LEAST_SIZE:
        size = min(size, SURPRISE * expected)
    # The first errors were made by members that knew nothing, so they fade quickly.
    rate = max(2 * worth / (count + 2 * worth), worth / _SIZE_MEMORY)
    board.sizes[channel, band] += rate * (size - board.sizes[channel, band])
    board.counts[channel, band] += worth
    if band == 0:
        rate = max(rate, 1 / _VOLATILITY_MEMORY)
        board.volatility[channel] += rate * (size - board.volatility[channel])


@subroutine
def reweigh(board: Scoreboard, channel: int, n_bands: int) -> None:
    """Update the weights of the first bands. Each starts from the verdict of the one before."""
    priors = board.log_priors[channel]
    for band in range(n_bands):
        weights, best = board.weights[channel, band], -math.inf
        for member in range(len(weights)):
            odds = 0.0
            if band:
                odds = board.weights[channel, band - 1, member]
                if board.counts[channel, band]:
                    odds = -_BORROWED * math.log1p(-odds / _BORROWED)
            weights[member] = odds - _TEMPER * board.losses[channel, band, member]
            if priors[member] > -math.inf:
                best = max(best, weights[member])
        for member in range(len(weights)):
            weights[member] = min(weights[member] - best, 0.0)
    for band in range(n_bands):
        weights, total = board.weights[channel, band], 0.0
        for member in range(len(weights)):
            odds = weights[member] + priors[member]
            weights[member] = math.exp(odds) if odds > -60 else 0.0
            total += weights[member]
        for member in range(len(weights)):
            weights[member] /= total


@subroutine
def half_width(board: Scoreboard, channel: int, ahead: int, level: float) -> float:
    """Return the error that a share `level` of forecasts this far `ahead` stay within."""
    if not board.counts[channel, 0]:
        return math.inf
    # Join the bands by straight lines on logarithmic axes, and carry the last slope beyond them.
    place, width = math.log(ahead + 1), _quantile(board, channel, 0, level)
    at, slope = 0.0, 0.5
    for band in range(1, N_BANDS):
        if place <= at:
            break
        if board.counts[channel, band]:
            next_at = math.log(0.75 * 2**band + 0.5)
            next_width = max(_quantile(board, channel, band, level), width)
            rise = math.log(next_width / width) / (next_at - at) if width else 0.0
            if place <= next_at:
                return next_width * math.exp(rise * (place - next_at))
            at, width, slope = next_at, next_width, 0.5 * slope + 0.5 * min(rise, 1.5)
    return width * math.exp(slope * (place - at))


@kernel
def _expected_size(board: Scoreboard, channel: int, band: int) -> float:
    size = board.sizes[channel, band]
    return size if band else 0.4 * size + 0.6 * board.volatility[channel]


@kernel
def _fade(values: Array, share: float) -> None:
    for k in range(len(values)):
        values[k] = values[k] * (1 - share) if values[k] > 1e-100 else 0.0  # subnormals are slow


@kernel
def _cell_of(ratio: float) -> int:
    cell = _CELLS_PER_OCTAVE * (math.log2(max(ratio, 1e-100)) + _OCTAVES_BELOW)
    return int(min(max(cell, 0.0), _N_CELLS - 1))


@subroutine
def _quantile(board: Scoreboard, channel: int, band: int, level: float) -> float:
    shape, beyond = board.shapes[channel, band], 0.0
    for cell in range(_N_CELLS):
        beyond += (1 - level) * shape[cell]
    cell = _N_CELLS - 1
    while cell and shape[cell] < beyond:
        beyond -= shape[cell]
        cell -= 1
    place = cell + 1 - (beyond / shape[cell] if shape[cell] > beyond else 1.0)
    return _expected_size(board, channel, band) * 2 ** (place / _CELLS_PER_OCTAVE - _OCTAVES_BELOW)
