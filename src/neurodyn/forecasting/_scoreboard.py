"""The members' past errors, by channel and band of horizons, and the weights that they earn.

The bands are the horizons 1, 2, 3 to 4, 5 to 8, and so on.
"""

import math
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import subroutine
from neurodyn._native.tables import fields_of, records
from neurodyn._state import Memory

N_BANDS = 10
LONGEST_TRIAL = 2 ** (N_BANDS - 1)
LONGEST_PIECE = 32  # of a path, scored at once
SURPRISE = 6.5  # in mean absolute errors, which for Gaussian noise is five deviations
LEAST_SIZE = 1e-14
EVERYWHERE = 2**62

_TAIL = 16.0  # the degrees of freedom of the errors' likelihood
_BLEND, _TRIAL_BLEND = 0.4, 0.5  # how far the mixture is moved towards a member to judge it
_TEMPER = 0.45  # members are not rival truths, so their likelihoods are trusted in part
_LOSS_MEMORY, _TRIAL_MEMORY, _SIZE_MEMORY = 300.0, 100.0, 100.0
_BORROWED = 8.0  # the log-odds beyond which a shorter horizon's verdict is heavily discounted
_NEGLIGIBLE = -12.0  # the log-odds below which a member has no weight, and need not be run
_WORST_MISS = 1e9  # a piece's worth of these can be multiplied without overflow


class Scoreboard(NamedTuple):
    """Arrays by channel and band.

    In `bands`, ``error`` is the mean absolute error of the combined forecast, and ``worth`` is the
    number of independent samples that the errors so far amount to.
    """

    log_priors: Array  # (channels, members); -inf leaves a member out
    losses: Array  # (channels, bands, members)
    weights: Array  # likewise, and a function of the losses
    bands: Array
    work: Array

    def memory(self) -> Memory:
        """Return views of the state."""
        return {"losses": self.losses, "weights": self.weights} | fields_of(self.bands, "band")


def start_scoreboard(priors: Array) -> Scoreboard:
    """Return a scoreboard with no errors on it."""
    weights = (priors / priors.sum(axis=1, keepdims=True))[:, None].repeat(N_BANDS, axis=1)
    return Scoreboard(
        log_priors=np.log(priors, out=np.full(priors.shape, -np.inf), where=priors > 0),
        losses=np.zeros(weights.shape),
        weights=weights,
        bands=records((len(priors), N_BANDS), error=float, worth=float),
        work=np.zeros(priors.shape[1]),
    )


@subroutine
def band_of(ahead: int) -> int:
    """Return the band of the sample that lies `ahead` of the next one."""
    band = 0
    while ahead >> band and band < N_BANDS - 1:
        band += 1
    return band


@subroutine
def combine(weights: Array, channel: int, band: int, paths: Array, ahead: int) -> float:
    """Return the weighted mean of the members' forecasts in `paths`."""
    total = 0.0
    for member in range(paths.shape[2]):
        total += weights[channel, band, member] * paths[ahead, channel, member]
    return total


@subroutine
def find_needed(weights: Array, n_bands: int, needed: Array) -> None:
    """Find how many samples ahead each member has weight in the first bands, in any channel."""
    needed[:] = 0
    for band in range(n_bands):
        # The next band eases in from this one's weights, and the last goes on for ever.
        reach = 2 << band if band < N_BANDS - 2 else EVERYWHERE
        for channel in range(len(weights)):
            for member in range(len(needed)):
                needed[member] = reach if weights[channel, band, member] else needed[member]


@subroutine
def score(
    board: Scoreboard,
    channel: int,
    band: int,
    paths: Array,
    piece: Array,
    count: int,
    spread: float,
    share: float,
) -> None:
    """Record the errors of `paths` at the first `count` places in `piece`.

    They make up this `share` of an independent path through a band, which is worth `spread`
    samples if its errors are unrelated.
    """
    log_priors, losses, _, bands, misses = board
    own, worth, size = bands[channel, band], share * spread, 0.0
    for k in range(count):
        size += abs(piece[k].truth - piece[k].forecast) / count
    # An error that surprised every member says little about which is best.
    unit = max(max(own.error if own.worth else size, size / 4), LEAST_SIZE)
    precision = 2 / (math.pi * _TAIL * unit * unit)
    # Judged by what it does for the mixture, a member is rewarded for being different.
    blend, fresh, fading = _BLEND, 1.0, worth / _LOSS_MEMORY
    if band:
        # Errors far above those of one step are one error that persists, and count as one.
        blend, fresh = _TRIAL_BLEND, min(bands[channel, 0].error / unit, 1.0) ** 2.0
        fading = max(worth / _TRIAL_MEMORY, worth / (own.worth + worth + 1))
    credit = worth / count * (fresh + (1 - fresh) / spread) * (_TAIL + 1) / 2 / blend
    for member in range(len(misses)):
        misses[member] = 1.0
    for k in range(count):
        ahead, truth, forecast = piece[k].ahead, piece[k].truth, piece[k].forecast
        for member in range(len(misses)):
            error = truth - forecast + blend * (forecast - paths[ahead, channel, member])
            misses[member] *= min(1 + precision * error * error, _WORST_MISS)
    for member in range(len(misses)):
        if log_priors[channel, member] > -math.inf:
            loss = losses[channel, band, member] * (1 - fading) + credit * math.log(misses[member])
            losses[channel, band, member] = loss if loss > 1e-100 else 0.0  # subnormals are slow
    if own.worth > 4 and own.error > LEAST_SIZE:
        size = min(size, SURPRISE * own.error)
    own.error += forgetting(worth, own.worth, 2.0, _SIZE_MEMORY) * (size - own.error)
    own.worth += worth


@subroutine
def forgetting(worth: float, earlier: float, haste: float, memory: float) -> float:
    """Return the weight in a running mean of errors of this `worth`, after those `earlier`.

    The first errors were made by members that knew nothing, so a `haste` above 1 fades them.
    """
    return max(haste * worth / (earlier + haste * worth), worth / memory)


@subroutine
def reweigh(board: Scoreboard, channel: int, n_bands: int) -> None:
    """Update the weights of the first bands. Each starts from the verdict of the one before."""
    log_priors, losses, weights, bands, odds = board
    for band in range(n_bands):
        if band and not bands[channel, band].worth:
            for member in range(len(odds)):
                weights[channel, band, member] = weights[channel, band - 1, member]
            continue
        best, total = -math.inf, 0.0
        for member in range(len(odds)):
            if log_priors[channel, member] > -math.inf:
                borrowed = -_BORROWED * math.log(1 - odds[member] / _BORROWED) if band else 0.0
                odds[member] = borrowed - _TEMPER * losses[channel, band, member]
                best = max(best, odds[member])
        for member in range(len(odds)):
            weight = 0.0
            if log_priors[channel, member] > -math.inf:
                odds[member] = min(odds[member] - best, 0.0)
                if odds[member] > _NEGLIGIBLE:
                    weight = math.exp(odds[member] + log_priors[channel, member])
            weights[channel, band, member] = weight
            total += weight
        for member in range(len(odds)):
            weights[channel, band, member] /= total
