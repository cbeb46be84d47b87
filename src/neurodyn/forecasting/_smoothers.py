"""A bank of exponential smoothers, with and without trend and season.

Each has fixed gains, and starts with those of least squares, so that it needs no initial guess.
They carry short series, level shifts and long horizons, where learned weights are least sure.
"""

from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._jit import kernel, subroutine
from neurodyn.forecasting._plan import ColumnPlan, cleaned, scaled

_PLAIN, _ADDED, _MULTIPLIED = range(3)
_OLDEST = 1000  # the start-up gains stop falling at this age
_LEAST_FACTOR = 1e-3

# Gain of the level, gain of the trend, share of the trend that persists, gain and kind of season.
_SETTINGS = [
    *[(gain, 0, 0, 0, _PLAIN) for gain in [1, 0.7, 0.45, 0.25, 0.12, 0.05, 0.02, 0]],
    *[(gain, 0, 1, 0, _PLAIN) for gain in [1, 0.5, 0.15, 0]],
    *[(0.1, 0.003, 1, 0, _PLAIN), (0.3, 0.03, 0.98, 0, _PLAIN)],
    *[(0.6, 0.12, 0.97, 0, _PLAIN), (1, 0.1, 0.95, 0, _PLAIN)],
    *[(gain, 0, trend, 0.02, _ADDED) for gain in [0, 0.05, 0.2, 0.5, 0.8] for trend in [0, 1]],
    *[(0.05, 0, 0, 0.3, _ADDED), (0.3, 0, 1, 0.4, _ADDED), (0.3, 0.03, 0.98, 0.1, _ADDED)],
    *[(gain, 0, 1, 0.05, _MULTIPLIED) for gain in [0.05, 0.25, 0.6]],
    *[(0.3, 0.005, 1, 0.6, _MULTIPLIED), (0.3, 0.03, 0.99, 0.1, _MULTIPLIED)],
]
_LEVEL_GAIN, _TREND_GAIN, _PERSISTENCE, _SEASON_GAIN, _KIND = map(
    np.array, zip(*_SETTINGS, strict=True)
)
N_SMOOTHERS = len(_SETTINGS)
STRAIGHT_LINE = _SETTINGS.index((0, 0, 1, 0, _PLAIN))
N_PLAIN = int(np.sum(_KIND == _PLAIN))


class Smoothers(NamedTuple):
    """The smoothers of all channels. A channel uses the first `counts` of them."""

    counts: Array
    seasons: Array
    first_phases: Array  # each channel's first row in `profiles`
    zeros: Array  # where the user's zero lies in scaled units
    levels: Array  # (channels, smoothers)
    trends: Array
    profiles: Array  # (all channels' phases, seasonal smoothers)
    level_ages: Array  # samples since the level last jumped


def start_smoothers(plan: tuple[ColumnPlan, ...], rows: Array, start: int) -> Smoothers:
    """Return smoothers that are about to see `rows`, whose first cycle gives the profiles."""
    seasons = np.array([each.season for each in plan])
    ends = np.cumsum(seasons)
    kinds = [_PLAIN + bool(each.season) * (1 + each.positive) for each in plan]
    bank = Smoothers(
        counts=np.array([np.sum(kind >= _KIND) for kind in kinds]),
        seasons=seasons,
        first_phases=ends - seasons,
        zeros=np.array([-each.offset / (each.scale or 1.0) for each in plan]),
        levels=np.zeros((len(plan), N_SMOOTHERS)),
        trends=np.zeros((len(plan), N_SMOOTHERS)),
        profiles=np.zeros((ends[-1], N_SMOOTHERS - N_PLAIN)),
        level_ages=np.zeros(len(plan), int),
    )
    for channel in np.flatnonzero(seasons).tolist() if len(rows) else []:
        _start_seasons(bank, channel, _first_cycles(rows[:, channel], plan[channel]), start)
    return bank


def _first_cycles(column: Array, plan: ColumnPlan) -> Array:
    """Return up to two cycles, without the spikes that do not come round again."""
    spiky, clean, season = scaled(column, plan), cleaned(column, plan), plan.season
    later = np.roll(spiky, -season)
    return np.where(abs(later - spiky) < abs(later - clean), spiky, clean)[: 2 * season]


def _start_seasons(bank: Smoothers, channel: int, values: Array, start: int) -> None:
    season, zero = bank.seasons[channel], bank.zeros[channel]
    cycle = values[:season]
    slope = np.mean(values[season:] - values[:-season]) / season
    slopes = slope * (_PERSISTENCE[N_PLAIN:] > 0)
    lines = cycle.mean() + np.outer(np.arange(season) - (season - 1) / 2, slopes)
    ratios = (cycle[:, None] - zero) / np.maximum(lines - zero, _LEAST_FACTOR)
    profiles = np.where(_KIND[N_PLAIN:] == _ADDED, cycle[:, None] - lines, ratios)
    bank.profiles[bank.first_phases[channel] + (start + np.arange(season)) % season] = profiles
    bank.levels[channel, N_PLAIN:] = lines[0] - slopes
    bank.trends[channel, N_PLAIN:] = slopes


@subroutine
def extrapolate(bank: Smoothers, origin: int, paths: Array) -> None:
    """Fill the smoothers' part of `paths`, by horizon, channel and member."""
    for channel in range(len(bank.counts)):
        for k in range(bank.counts[channel]):
            level, trend = bank.levels[channel, k], bank.trends[channel, k]
            for ahead in range(len(paths)):
                trend *= _PERSISTENCE[k]
                level += trend
                paths[ahead, channel, k] = _with_season(bank, channel, k, origin + ahead, level)


@subroutine
def smooth(bank: Smoothers, channel: int, time: int, value: float, age: int, gap: int) -> None:
    """Move on to `time`, and take in `value` unless it is NaN.

    It is the channel's sample number `age`, from 1, and comes after `gap` missing ones.
    """
    known = value == value
    bank.level_ages[channel] += known
    n = min(age, _OLDEST)
    mean_gain = 1 / min(max(bank.level_ages[channel], 1), _OLDEST)
    for k in range(bank.counts[channel]):
        bank.trends[channel, k] *= _PERSISTENCE[k]
        bank.levels[channel, k] += bank.trends[channel, k]
        if not known:
            continue
        error = value - _with_season(bank, channel, k, time, bank.levels[channel, k])
        settled = min(_LEVEL_GAIN[k] * (1 + gap) ** 0.5, 1.0) if gap else _LEVEL_GAIN[k]
        level_gain, trend_gain = max(settled, mean_gain), 0.0
        if _PERSISTENCE[k] > 0 and n > 1:
            level_gain = max(level_gain, 2 * (2 * n - 1) / (n * (n + 1)))
            trend_gain = max(_TREND_GAIN[k] / (1 + gap), settled / n, 6 / (n * (n + 1)))
        level_error = error / _factor(bank, channel, k, time)
        bank.levels[channel, k] += level_gain * level_error
        bank.trends[channel, k] += trend_gain * level_error
        if k >= N_PLAIN:
            season_gain = max(_SEASON_GAIN[k], 1 / (1 + (age - 1) // bank.seasons[channel]))
            if _KIND[k] == _MULTIPLIED:
                error /= max(bank.levels[channel, k] - bank.zeros[channel], _LEAST_FACTOR)
            change = season_gain * (1 - level_gain) * error
            bank.profiles[_phase(bank, channel, time), k - N_PLAIN] += change


@subroutine
def shift_levels(bank: Smoothers, channel: int, time: int, jump: float) -> None:
    """Move all levels of a channel, so that the fit at `time` moves by `jump`."""
    for k in range(bank.counts[channel]):
        bank.levels[channel, k] += jump / _factor(bank, channel, k, time)


@kernel
def _phase(bank: Smoothers, channel: int, time: int) -> int:
    return bank.first_phases[channel] + time % bank.seasons[channel]


@kernel
def _factor(bank: Smoothers, channel: int, k: int, time: int) -> float:
    if _KIND[k] != _MULTIPLIED:
        return 1.0
    return max(bank.profiles[_phase(bank, channel, time), k - N_PLAIN], _LEAST_FACTOR)


@kernel
def _with_season(bank: Smoothers, channel: int, k: int, time: int, level: float) -> float:
    if k < N_PLAIN:
        return level
    entry, zero = bank.profiles[_phase(bank, channel, time), k - N_PLAIN], bank.zeros[channel]
    return level + entry if _KIND[k] == _ADDED else zero + (level - zero) * entry
