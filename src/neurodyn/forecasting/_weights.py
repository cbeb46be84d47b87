"""The members' past errors, by channel and band of horizons, and the weights that they earn.

The bands are the horizons 1, 2, 3 to 4, 5 to 8, and so on.
"""

import math
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import subroutine
from neurodyn._native.tables import records

N_BANDS = 10
LONGEST_BACKTEST = 2 ** (N_BANDS - 1)
LONGEST_SEGMENT = 32  # of a path, scored at once
OUTLYING = 6.5  # in mean absolute errors, which for Gaussian noise is five deviations
LEAST_SIZE = 1e-14
ALL_HORIZONS = 2**62

_FREEDOM = 16.0  # of Student's t, which is the errors' likelihood
_BLEND, _BACKTEST_BLEND = 0.4, 0.5  # how far the mixture is moved towards a member to judge it
_TEMPERING = 0.45  # members are not rival truths, so their likelihoods count only in part
_LOSS_MEMORY, _BACKTEST_MEMORY, _SIZE_MEMORY = 300.0, 100.0, 100.0
_INHERITED = 8.0  # the log-odds beyond which those of the band before are heavily discounted
_NEGLIGIBLE = -12.0  # the log-odds below which a member has no weight, and need not be run
_LARGEST_FACTOR = 1e9  # a whole segment of these can be multiplied without overflow


class MemberWeights(NamedTuple):
    """The weights of the members in the combined forecast, and their losses.

    In `bands`, ``error`` is the mean absolute error of the combined forecast, and ``n_effective``
    is the number of independent samples that the errors so far amount to.
    """

    log_priors: Array  # (channels, members); -inf leaves a member out
    losses: Array  # (channels, bands, members)
    weights: Array  # likewise
    bands: Array  # (channels, bands)
    work: Array  # (members,)


def start_weights(priors: Array) -> MemberWeights:
    """Return weights in proportion to `priors`."""
    weights = (priors / priors.sum(axis=1, keepdims=True))[:, None].repeat(N_BANDS, axis=1)
    return MemberWeights(
        log_priors=np.log(priors, out=np.full(priors.shape, -np.inf), where=priors > 0),
        losses=np.zeros(weights.shape),
        weights=weights,
        bands=records((len(priors), N_BANDS), error=float, n_effective=float),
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
        reach = 2 << band if band < N_BANDS - 2 else ALL_HORIZONS
        for channel in range(len(weights)):
            for member in range(len(needed)):
                needed[member] = reach if weights[channel, band, member] else needed[member]


@subroutine
def add_losses(
    mixture: MemberWeights,
    channel: int,
    band: int,
    paths: Array,
    segment: Array,
    count: int,
    samples_per_path: float,
    n_paths: float,
) -> None:
    """Score `paths` at the first `count` places in `segment`.

    Those places count as `n_paths` independent paths through the band, at most one. A whole path
    counts as `samples_per_path` samples if its errors are unrelated to one another.
    """
    losses, factors, own = mixture.losses, mixture.work, mixture.bands[channel, band]
    n_new, size = n_paths * samples_per_path, 0.0
    for k in range(count):
        size += abs(segment[k].truth - segment[k].forecast) / count
    # A large error that every member made says little about which is best.
    unit = max(max(own.error if own.n_effective else size, size / 4), LEAST_SIZE)
    precision = 2 / (math.pi * _FREEDOM * unit * unit)
    blend, unrelated, fading = _BLEND, 1.0, n_new / _LOSS_MEMORY
    if band:
        # The part of the squared error beyond that of one step persists along the path.
        blend, unrelated = _BACKTEST_BLEND, min(mixture.bands[channel, 0].error / unit, 1.0) ** 2.0
        fading = max(n_new / _BACKTEST_MEMORY, n_new / (own.n_effective + n_new + 1))
    # What persists counts as one sample for each path.
    samples_per_place = n_new / count * (unrelated + (1 - unrelated) / samples_per_path)
    # The negative log-likelihood is (freedom + 1) / 2 * log(1 + precision * error**2). A blend
    # shrinks the members' differences, and dividing by it restores them.
    loss_per_log = samples_per_place * (_FREEDOM + 1) / 2 / blend
    for member in range(len(factors)):
        factors[member] = 1.0
    for k in range(count):
        ahead, truth, forecast = segment[k].ahead, segment[k].truth, segment[k].forecast
        for member in range(len(factors)):
            # Judged by what it does for the mixture, a member is rewarded for being different.
            error = truth - forecast + blend * (forecast - paths[ahead, channel, member])
            factors[member] *= min(1 + precision * error * error, _LARGEST_FACTOR)
    for member in range(len(factors)):
        if mixture.log_priors[channel, member] > -math.inf:
            earlier = losses[channel, band, member] * (1 - fading)
            loss = earlier + loss_per_log * math.log(factors[member])
            losses[channel, band, member] = loss if loss > 1e-100 else 0.0  # subnormals are slow
    if own.n_effective > 4 and own.error > LEAST_SIZE:
        size = min(size, OUTLYING * own.error)
    own.error += mean_gain(n_new, own.n_effective, 2.0, _SIZE_MEMORY) * (size - own.error)
    own.n_effective += n_new


@subroutine
def mean_gain(n_new: float, n_earlier: float, recency: float, memory: float) -> float:
    """Return the weight of `n_new` errors in a running mean that forgets after `memory` of them.

    The first errors were made by members that knew nothing, so a `recency` above 1 fades them.
    """
    return max(recency * n_new / (n_earlier + recency * n_new), n_new / memory)


@subroutine
def reweigh(mixture: MemberWeights, channel: int, n_bands: int) -> None:
    """Update the weights of the first bands. Each starts from the log-odds of the one before."""
    log_priors, weights, odds = mixture.log_priors, mixture.weights, mixture.work
    for band in range(n_bands):
        if band and not mixture.bands[channel, band].n_effective:
            for member in range(len(odds)):
                weights[channel, band, member] = weights[channel, band - 1, member]
            continue
        best, total = -math.inf, 0.0
        for member in range(len(odds)):
            if log_priors[channel, member] > -math.inf:
                inherited = -_INHERITED * math.log(1 - odds[member] / _INHERITED) if band else 0.0
                odds[member] = inherited - _TEMPERING * mixture.losses[channel, band, member]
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
