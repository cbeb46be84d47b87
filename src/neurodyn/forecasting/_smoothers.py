"""A bank of Kalman filters for a level, a slope and a transient, weighted by their likelihoods.

Each filter has fixed noise variances, up to a common factor that its errors show. So it needs no
initial guess, bridges gaps, and knows how far its forecasts can be trusted. It also keeps its own
shape of each cycle. The filters come in blocks: of values and of logarithms, with steady and with
changing cycles. They are the columns of one array, whose rows are named below.
"""

import itertools
import math
from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import subroutine
from neurodyn._native.lanes import LANES, lanes_at, repeat, short_loop, total

# The variances of white noise, of the level's steps and of the transient's; the transient's pole.
_NOISES = [
    *[(1, 0, 0, 0), (0.95, 0.004, 0, 0), (0.85, 0.03, 0, 0), (0.55, 0.2, 0, 0), (0, 1, 0, 0)],
    *[(0, 0.002, 1, 0.65), (0, 0, 1, 0.9), (0.4, 0.002, 0.35, 0.88)],
]
# The variance of the slope's steps, how much of it persists, its first variance, and the log-odds.
_SLOPES = [
    (0, 1, 0, 0),
    (0, 1, 0.03, 0),
    (0, 1, 1, -0.4),
    (0.004, 0.998, 0.5, -1.5),
    (1, 0.93, 5, -1.4),
]
_CYCLE_GAINS = 0.0, 0.3
_LOG_ODDS = -0.4  # of the filters of logarithms

BLOCK, N_BLOCKS = len(_NOISES) * len(_SLOPES), 2 * len(_CYCLE_GAINS)
# Where a slope wanders, learning a cycle as well is unstable. So only the first filters of a block
# have shapes, and the others use those of the last of them.
SHAPED = 3 * len(_NOISES)
_SETTINGS = np.ascontiguousarray(
    np.array([(*noise, *slope) for slope, noise in itertools.product(_SLOPES, _NOISES)], float).T
)
_WHITE, _LEVEL_NOISE, _NOISE, _DECAY, _SLOPE_NOISE, _DAMPING, _FIRST_SLOPE, _ODDS = range(8)
_LASTING = [-len(_NOISES), 2 - len(_NOISES)]  # a quick slope may last too, but seldom does
_SETTINGS[_DAMPING, _LASTING], _SETTINGS[_ODDS, _LASTING] = 0.998, -3.0

# The state, and its covariances in units of `variance`; the cycles' part of the last forecast; and
# the sums behind the likelihood. Covariances and their determinants do not depend on the values, so
# those of the first block serve all.
ROWS = (
    *("level", "slope", "transient", "level level", "level slope", "level transient"),
    *("slope slope", "slope transient", "transient transient", "cycles", "weight", "variance"),
    *("squares", "log_determinant", "determinant"),
)
_L, _S, _T, _LL, _LS, _LT, _SS, _ST, _TT, _CYCLES, WEIGHT, VARIANCE, SQUARES, _LOG_DET, _DET = (
    range(len(ROWS))
)

_UNKNOWN = 1e6  # the variance of a level that starts afresh
_ABSORBED = 0.7  # how far an error that stays in the state is kept out of the cycles
# No filter is the true model, so likelihoods count only in part: least in a short series.
_TEMPERING = 0.21, 0.7
_MEMORY = 600.0
FAR_BEHIND = 12.0  # in log-odds, from where a weight is zero


def new_bank() -> Array:
    """Return filters that have seen no sample."""
    bank, settings = np.zeros((len(ROWS), N_BLOCKS, BLOCK)), _SETTINGS
    bank[_SS], bank[_TT] = settings[_FIRST_SLOPE], settings[_NOISE] / (1 - settings[_DECAY] ** 2)
    bank[_DET], bank[WEIGHT, 0] = 1.0, 1 / BLOCK
    return bank.reshape(len(ROWS), -1)


@subroutine
def is_active(channel: Any, block: int) -> bool:
    """Tell whether a block runs. The odd ones take logarithms, and the later ones need cycles."""
    return (block & 1 == 0 or channel.positive) and (block < 2 or channel.n_terms > 0)


@subroutine
def predict_bank(
    bank: Array, shapes: Array, terms: Array, channel: Any, outlook: Any, is_learning: bool
) -> None:
    """Move the filters on by a sample, and put what they expect together in `outlook`.

    Unless the bank `is_learning`, those without weight will never be needed.
    """
    for k in range(0, BLOCK, LANES):
        short_loop()
        damping, decay = _SETTINGS[lanes_at(_DAMPING, k)], _SETTINGS[lanes_at(_DECAY, k)]
        ss = damping * damping * bank[lanes_at(_SS, k)] + _SETTINGS[lanes_at(_SLOPE_NOISE, k)]
        tt = decay * decay * bank[lanes_at(_TT, k)] + _SETTINGS[lanes_at(_NOISE, k)]
        ls, st = damping * bank[lanes_at(_LS, k)], damping * decay * bank[lanes_at(_ST, k)]
        lt = decay * bank[lanes_at(_LT, k)] + st
        ll = bank[lanes_at(_LL, k)] + ls + ls + ss + _SETTINGS[lanes_at(_LEVEL_NOISE, k)]
        bank[lanes_at(_LL, k)], bank[lanes_at(_LS, k)], bank[lanes_at(_LT, k)] = ll, ls + ss, lt
        bank[lanes_at(_SS, k)], bank[lanes_at(_ST, k)], bank[lanes_at(_TT, k)] = ss, st, tt
    outlook.smooth = outlook.seasonal = outlook.deviation = outlook.log_share = 0.0
    for logged in range(1 + channel.positive):
        means, cycles, squares = repeat(0.0), repeat(0.0), repeat(0.0)
        share, spread, origin = 0.0, 0.0, bank[_L, logged * BLOCK]  # against cancellation
        for k in range(0, BLOCK, LANES):
            weights, variances = repeat(0.0), repeat(0.0)
            for block in range(logged, N_BLOCKS if channel.n_terms else 2, 2):
                short_loop()
                j, shaped = block * BLOCK + k, block * SHAPED + min(k, SHAPED - LANES)
                if not (is_learning or total(bank[lanes_at(WEIGHT, j)])):
                    continue
                slope = _SETTINGS[lanes_at(_DAMPING, k)] * bank[lanes_at(_S, j)]
                transient = _SETTINGS[lanes_at(_DECAY, k)] * bank[lanes_at(_T, j)]
                level, cycle = bank[lanes_at(_L, j)] + slope, repeat(0.0)
                for term in range(channel.n_terms):
                    short_loop()
                    cycle += terms[term].value * shapes[lanes_at(terms[term].row, shaped)]
                bank[lanes_at(_L, j)], bank[lanes_at(_S, j)] = level, slope
                bank[lanes_at(_T, j)], bank[lanes_at(_CYCLES, j)] = transient, cycle
                weight, mean = bank[lanes_at(WEIGHT, j)], level - origin + transient + cycle
                weights += weight
                means += weight * mean
                cycles += weight * cycle
                squares += weight * mean * mean
                variances += weight * bank[lanes_at(VARIANCE, j)]
            lt, white = bank[lanes_at(_LT, k)], _SETTINGS[lanes_at(_WHITE, k)]
            variance = bank[lanes_at(_LL, k)] + lt + lt + bank[lanes_at(_TT, k)] + white
            # A mean of variances would be ruled by the unlikely filters whose slope wanders.
            share += total(weights)
            spread += math.sqrt(max(total(weights) * total(variances * variance), 0.0))
        if share > 0:
            middle, seasonal = total(means) / share, total(cycles) / share
            spread = math.sqrt(max((spread / share) ** 2 + total(squares) / share - middle**2, 0.0))
            middle += origin
            if logged:  # growth must not compound far beyond what has been seen
                most = max(min(channel.most / channel.least, 2.0 + outlook.horizon**2), 2.0)
                middle = min(math.exp(middle + outlook.log_effect), most * channel.most)
                seasonal, spread = middle - middle * math.exp(-seasonal), middle * spread
                outlook.log_share = share
            else:
                middle += outlook.effect
            outlook.smooth += share * middle
            outlook.seasonal += share * seasonal
            outlook.deviation += share * spread
    outlook.deviation = max(outlook.deviation, 1e-13 * abs(outlook.smooth) + 1e-100)


@subroutine
def update_bank(
    bank: Array,
    shapes: Array,
    terms: Array,
    channel: Any,
    outlook: Any,
    value: float,
    new_level: bool,
    new_row: int,
) -> None:
    """Learn the sample just predicted.

    All of its error goes into a `new_level`, or into a `new_row` of `shapes` if that is not -1.
    """
    is_usual = not new_level and new_row < 0
    log_value = math.log(value) if channel.positive else 0.0
    for k in range(0, BLOCK, LANES):
        short_loop()
        ll = bank[lanes_at(_LL, k)] + _UNKNOWN * new_level
        ls, lt = bank[lanes_at(_LS, k)], bank[lanes_at(_LT, k)]
        ss, st, tt = bank[lanes_at(_SS, k)], bank[lanes_at(_ST, k)], bank[lanes_at(_TT, k)]
        a, b, c = ll + lt, ls + st, lt + tt
        variance = a + c + _SETTINGS[lanes_at(_WHITE, k)]
        precision = 1.0 / variance
        bank[lanes_at(_LL, k)] = ll - a * a * precision
        bank[lanes_at(_LS, k)] = ls - a * b * precision
        bank[lanes_at(_LT, k)] = lt - a * c * precision
        bank[lanes_at(_SS, k)] = ss - b * b * precision
        bank[lanes_at(_ST, k)] = st - b * c * precision
        bank[lanes_at(_TT, k)] = tt - c * c * precision
        if is_usual:
            bank[lanes_at(_DET, k)] = bank[lanes_at(_DET, k)] * variance
        for block in range(N_BLOCKS):
            short_loop()
            if not is_active(channel, block):
                continue
            j, shaped = block * BLOCK + k, block * SHAPED + k
            target = log_value - outlook.log_effect if block & 1 else value - outlook.effect
            error = target - bank[lanes_at(_L, j)] - bank[lanes_at(_T, j)]
            error = error - bank[lanes_at(_CYCLES, j)]
            if new_level:
                bank[lanes_at(_L, j)] += error
            elif is_usual:
                step = error * precision
                bank[lanes_at(_L, j)] += a * step
                bank[lanes_at(_S, j)] += b * step
                bank[lanes_at(_T, j)] += c * step
                bank[lanes_at(SQUARES, j)] += error * step
                error = error - _ABSORBED * (a + _SETTINGS[lanes_at(_DECAY, k)] * c) * step
                for term in range(channel.n_terms if k < SHAPED else 0):
                    short_loop()
                    own = terms[term]
                    gain = max(_CYCLE_GAINS[block >> 1] * own.agility, own.gain)
                    shapes[lanes_at(own.row, shaped)] += gain * own.step * error
            elif k < SHAPED:
                shapes[lanes_at(new_row, shaped)] += error
    if is_usual:
        channel.n_errors += 1.0
        channel.n_unweighed += 1
        channel.log_values += log_value


@subroutine
def reweigh_bank(bank: Array, channel: Any, shrinking: float) -> None:
    """Renew the weights and variances, after `shrinking` the squared errors so far."""
    fading = 1 - channel.n_unweighed / _MEMORY
    channel.n_errors, channel.log_values = fading * channel.n_errors, fading * channel.log_values
    channel.n_unweighed, count = 0, max(channel.n_errors, 0.9)
    tempering = _TEMPERING[0] + (_TEMPERING[1] - _TEMPERING[0]) * count / _MEMORY
    best, weights = -math.inf, 0.0
    for k in range(BLOCK):
        bank[_LOG_DET, k] = fading * (bank[_LOG_DET, k] + math.log(bank[_DET, k]))
        bank[_DET, k] = 1.0
    for block in range(N_BLOCKS):
        # A density of logarithms is turned into one of values.
        odds = _LOG_ODDS - tempering * channel.log_values if block & 1 else 0.0
        for k in range(BLOCK if is_active(channel, block) else 0):
            j = block * BLOCK + k
            bank[SQUARES, j] = fading * shrinking * bank[SQUARES, j] + 1e-200
            bank[VARIANCE, j] = bank[SQUARES, j] / count
            loss = channel.n_errors * math.log(bank[VARIANCE, j]) + bank[_LOG_DET, k]
            bank[WEIGHT, j] = odds + _SETTINGS[_ODDS, k] - tempering / 2 * loss
            best = max(best, bank[WEIGHT, j])
    for block in range(N_BLOCKS):
        for j in range(block * BLOCK, (block + 1) * BLOCK):
            behind, bank[WEIGHT, j] = best - bank[WEIGHT, j], 0.0
            if is_active(channel, block) and behind < FAR_BEHIND:
                bank[WEIGHT, j] = math.exp(-behind)
                weights += bank[WEIGHT, j]
    for j in range(bank.shape[1]):
        bank[WEIGHT, j] /= weights
