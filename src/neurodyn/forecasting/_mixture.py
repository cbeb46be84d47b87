"""The members' weights and the intervals, which both come from past errors at like horizons.

There is a band of horizons around each of 1, 2, 4, 8 and so on. A band that has seen little leans
on the one before. Errors are measured in the deviations that the bank of filters expects.
"""

import math
from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import subroutine
from neurodyn.forecasting._outliers import OUTLYING
from neurodyn.forecasting._smoothers import FAR_BEHIND

N_BANDS = 9
GAUSSIAN_SIZE = math.sqrt(2 / math.pi)  # the mean absolute error, in deviations
BAND = {
    "errors": float,  # the discounted sum of the absolute errors
    "n_paths": float,  # and of the independent paths that they amount to
    "usual": float,  # the mean absolute error to expect
}

_FREEDOM = 16.0  # of Student's t, which is the errors' likelihood
_BLEND = 0.4  # how far the mixture is moved towards a member to judge it
_TEMPERING = 0.45  # members are not rival truths, so their likelihoods count only in part
_LOSS_MEMORY, _SIZE_MEMORY, _HISTOGRAM_MEMORY = 300.0, 64.0, 2000.0
_INHERITED = 0.7  # the share of a band's log-odds with which the next one starts
_PRIOR_PATHS, _PRIOR_ERRORS = 2.0, 40.0  # what the guesses of a size and of a histogram count for
_BINS_PER_SIZE = 8

# Until errors show their own shape, they are taken to follow Student's t with 5 degrees of freedom.
_GUESS = (1 + ((np.arange(8 * _BINS_PER_SIZE) + 0.5) / _BINS_PER_SIZE * 0.95) ** 2 / 5) ** -3
FIRST_HISTOGRAM = _PRIOR_ERRORS * _GUESS / _GUESS.sum()


@subroutine
def score(
    bands: Array, losses: Array, histograms: Array, outlook: Any, forecasts: Array, value: float
) -> None:
    """Note how the forecasts in `outlook` fared against `value`."""
    band = min(int(outlook.band + 0.5), N_BANDS - 1)
    own, worth = bands[band], 1 / (1 << band)  # the samples of a path err together
    error, size = value - outlook.forecast, outlook.usual
    # A large error that every member made says little about which is best.
    precision = GAUSSIAN_SIZE**2 / _FREEDOM / max(size, abs(error) / 4) ** 2
    for member in range(len(forecasts)):
        # Judged by what it does for the mixture, a member is rewarded for being different.
        blended = error + _BLEND * (outlook.forecast - forecasts[member])
        loss = (_FREEDOM + 1) / 2 / _BLEND * math.log(1 + precision * blended * blended)
        losses[band, member] += worth * (loss - losses[band, member] / _LOSS_MEMORY)
    own.errors += worth * (min(abs(error), OUTLYING * size) / outlook.deviation)
    own.n_paths += worth
    own.errors *= 1 - worth / _SIZE_MEMORY
    own.n_paths *= 1 - worth / _SIZE_MEMORY
    note_size(histograms[min(band, 1)], abs(error) / outlook.width, worth)


@subroutine
def fade(bands: Array, factor: float) -> None:
    """Let the errors so far count for less."""
    for band in range(N_BANDS):
        bands[band].errors *= factor
        bands[band].n_paths *= factor


@subroutine
def note_size(histogram: Array, size: float, worth: float) -> None:
    """Count an error of this `size` over the expected one."""
    if size >= 0:
        histogram[int(min(size, OUTLYING) * _BINS_PER_SIZE)] += worth


@subroutine
def reweigh(
    bands: Array, losses: Array, weights: Array, histograms: Array, priors: Array, doubt: float
) -> None:
    """Renew a channel's weights and sizes, and let its histograms fade.

    There is one of the `priors` for each member, and all but the first are lowered by `doubt`.
    """
    size, count = GAUSSIAN_SIZE, len(priors)
    for band in range(N_BANDS):
        # The filters' deviations tell how errors grow only as far as the filters have weight.
        guess = _PRIOR_PATHS * max(weights[band, 0], 0.05)
        size = (bands[band].errors + guess * size) / (bands[band].n_paths + guess)
        bands[band].usual, least = max(size, 1e-12), math.inf
        for member in range(count):
            if priors[member] > -math.inf:
                least = min(least, losses[band, member])
        for member in range(count):  # for now, the weights hold log-odds; none falls out of reach
            losses[band, member] = min(losses[band, member] - least, 2 * FAR_BEHIND / _TEMPERING)
            inherited = _INHERITED * weights[band - 1, member] if band else 0.0
            weights[band, member] = inherited - _TEMPERING * losses[band, member]
    for band in range(N_BANDS):
        best, total = -math.inf, 0.0
        for member in range(count):
            weights[band, member] += priors[member] - (doubt if member else 0.0)
            best = max(best, weights[band, member])
        for member in range(count):
            behind = best - weights[band, member]
            weights[band, member] = math.exp(-behind) if behind < FAR_BEHIND else 0.0
            total += weights[band, member]
        for member in range(count):
            weights[band, member] /= total
    for k in range(2):
        total = 0.0
        for place in range(histograms.shape[1]):
            total += histograms[k, place]
        for place in range(histograms.shape[1] if total > _HISTOGRAM_MEMORY else 0):
            histograms[k, place] = 0.9 * histograms[k, place] + 0.1 * FIRST_HISTOGRAM[place]


@subroutine
def combine(bands: Array, weights: Array, outlook: Any, forecasts: Array) -> None:
    """Put the weighted mean of `forecasts` in `outlook`, and the size of error to expect."""
    outlook.band = min(math.log(1.0 + max(outlook.horizon, 0)) / math.log(2.0), N_BANDS - 1.0)
    band = min(int(outlook.band), N_BANDS - 2)
    later, outlook.forecast = outlook.band - band, 0.0
    for member in range(len(forecasts)):
        weight = (1 - later) * weights[band, member] + later * weights[band + 1, member]
        outlook.forecast += weight * forecasts[member]
    size = (1 - later) * bands[band].usual + later * bands[band + 1].usual
    outlook.usual = outlook.width = size * outlook.deviation


@subroutine
def quantile(histogram: Array, level: float) -> float:
    """Return the multiple of their expected size that errors stay within at this `level`."""
    beyond = 0.0
    for place in range(len(histogram)):
        beyond += (1 - level) * histogram[place]
    for place in range(len(histogram) - 1, -1, -1):
        if histogram[place] >= beyond:
            return (place + 1 - beyond / histogram[place]) / _BINS_PER_SIZE
        beyond -= histogram[place]
    return 0.0
