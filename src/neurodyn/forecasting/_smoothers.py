"""A bank of exponential smoothers, with and without trend and season, of values and of logarithms.

Each has fixed gains, and starts with those of least squares, so that it needs no initial guess.
They carry short series, level shifts and long horizons, where learned weights are least sure.
"""

import math
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import subroutine
from neurodyn._native.tables import record_table, records
from neurodyn.forecasting._columns import ColumnPlan, Plan

_SEASONS = "plain", "additive", "multiplicative"
_PLAIN, _ADDITIVE, _MULTIPLICATIVE = range(3)

# By kind of season and whether they see logarithms: the gain of the level, the gain of the trend,
# the share of the trend that persists, and the gain of the season. Plain ones come first.
_GROUPS: dict[tuple[int, bool], list[tuple[float, ...]]] = {
    (_PLAIN, False): [
        *[(gain, 0, 0, 0) for gain in [1, 0.7, 0.45, 0.25, 0.12, 0.04, 0]],
        *[(gain, 0, 1, 0) for gain in [1, 0.5, 0.15, 0]],
        *[(0.1, 0.003, 1, 0), (0.2, 0.015, 1, 0), (0.3, 0.03, 0.98, 0), (0.4, 0.05, 1, 0)],
        *[(0.6, 0.15, 1, 0), (0.9, 0.3, 0.97, 0), (1, 0.5, 0.85, 0), (1, 0.7, 1, 0)],
    ],
    (_PLAIN, True): [*[(gain, 0, 1, 0) for gain in [1, 0.5, 0.15, 0]], (0.3, 0.03, 0.99, 0)],
    (_ADDITIVE, False): [
        *[(gain, 0, trend, 0.02) for gain in [0, 0.05, 0.2, 0.5, 0.8] for trend in [0, 1]],
        *[(0.05, 0, 0, 0.3), (0.6, 0, 0, 0.6), (0.3, 0, 1, 0.4)],
        *[(0.2, 0.012, 1, 0.1), (0.4, 0.07, 1, 0.1)],
    ],
    (_MULTIPLICATIVE, False): [
        *[(gain, 0, 1, 0.05) for gain in [0.05, 0.25, 0.6]],
        *[(0, 0, 1, 0), (0.3, 0.005, 1, 0.6)],
    ],
    (_ADDITIVE, True): [
        *[(gain, 0, 1, 0.03) for gain in [0.03, 0.2, 0.5, 0.8]],
        *[(0.5, 0, 0, 0.03), (0.5, 0, 1, 0.5)],
    ],
}
_ROWS = [(gains, kind, logged) for (kind, logged), group in _GROUPS.items() for gains in group]
_GAINS = record_table(
    [(*gains, kind, logged, logged or kind == _MULTIPLICATIVE) for gains, kind, logged in _ROWS],
    **dict.fromkeys(["level", "trend", "persistence", "season"], float),
    kind=int,
    logged=bool,
    proportional=bool,  # such smoothers need a positive series
)
SMOOTHER_NAMES = [
    " ".join(["log"] * logged + [_SEASONS[kind], *map(str, gains)]) for gains, kind, logged in _ROWS
]
N_SMOOTHERS, N_PLAIN = len(_GAINS), int(np.sum(_GAINS["kind"] == _PLAIN))
_LAST_VALUE, _MEAN, LINE, LOG_LINE = map(
    SMOOTHER_NAMES.index, ["plain 1 0 0 0", "plain 0 0 0 0", "plain 0 0 1 0", "log plain 0 0 1 0"]
)

# The last value, the mean and the line are often exactly right, and have many near rivals.
_PRIORS = np.ones(N_SMOOTHERS)
_PRIORS[[_LAST_VALUE, _MEAN, LINE]] = 7.0, 7.0, 3.0
_UNSEASONAL_PRIOR = 0.05  # the factor for a smoother that ignores a season that has been found

_OLDEST = 1000  # the start-up gains stop falling after so many samples
_LOCAL_REACH = 256  # further ahead, a trend that follows recent samples fades
_LEAST_FACTOR = 1e-3
_LEAST_SHIFTED = 0.05  # as a share of the mean; a drop to almost nothing has no meaningful ratio
_LEAST_RATIO, _LARGEST_LOG = 1e-9, 14.0  # of a value to the channel's mean


class Smoothers(NamedTuple):
    """The smoothers of all channels.

    In `channels`, ``first_phase`` is a row of `profiles`, and ``level_age`` counts the samples
    since the level last jumped. `responses` tell how much of an error goes into the level and the
    trend of each member, learners included.
    """

    gains: Array
    channels: Array
    states: Array  # (channels, smoothers)
    profiles: Array  # (all channels' phases, seasonal smoothers)
    responses: Array  # (channels, members)


def start_smoothers(plan: Plan, n_learners: int) -> Smoothers:
    """Return smoothers for the channels in `plan`. Those with a season need `start_season`."""
    channels = records(len(plan), season=int, first_phase=int, level_age=int)
    seasons = channels["season"] = np.array([each.season for each in plan])
    channels["first_phase"] = np.cumsum(seasons) - seasons
    states = records((len(plan), N_SMOOTHERS), level=float, trend=float, used=bool)
    states["used"] = (seasons[:, None] > 0) | (np.arange(N_SMOOTHERS) < N_PLAIN)
    states["used"] &= np.array([[each.positive] for each in plan]) | ~_GAINS["proportional"]
    responses = records(
        (len(plan), N_SMOOTHERS + n_learners), level=float, trend=float, damping=float
    )
    responses["damping"][:, :N_SMOOTHERS] = 1 - _GAINS["persistence"]
    profiles = np.zeros((seasons.sum(), N_SMOOTHERS - N_PLAIN))
    return Smoothers(_GAINS, channels, states, profiles, responses)


def start_season(
    bank: Smoothers, channel: int, cycles: Array, plan: ColumnPlan, start: int
) -> None:
    """Fit the seasonal smoothers to the scaled `cycles` that they will see from time `start`."""
    gains, season, zero = _GAINS[N_PLAIN:], plan.season, plan.zero
    values = cycles[: 2 * season, None].repeat(len(gains), axis=1)
    if plan.positive:
        logs = np.log1p(np.maximum(values / -zero, _LEAST_RATIO - 1))
        values = np.where(gains["logged"], logs, values)
    cycle = values[:season]
    slopes = np.mean(values[season:] - values[:-season], axis=0) / season
    slopes *= gains["persistence"] > 0
    lines = cycle.mean(axis=0) + np.outer(np.arange(season) - (season - 1) / 2, slopes)
    ratios = (cycle - zero) / np.maximum(lines - zero, _LEAST_FACTOR)
    phases = bank.channels[channel].first_phase + (start + np.arange(season)) % season
    bank.profiles[phases] = np.where(gains["kind"] == _ADDITIVE, cycle - lines, ratios)
    bank.states["level"][channel, N_PLAIN:] = lines[0] - slopes
    bank.states["trend"][channel, N_PLAIN:] = slopes


def smoother_priors(bank: Smoothers) -> Array:
    """Return the prior weight of each smoother, by channel."""
    priors = bank.states["used"] * _PRIORS
    priors[bank.channels["season"] > 0, :N_PLAIN] *= _UNSEASONAL_PRIOR
    return priors


@subroutine
def extrapolate(bank: Smoothers, columns: Array, origin: int, paths: Array, needed: Array) -> None:
    """Fill the smoothers' part of `paths`, by horizon, channel and member, as far as `needed`."""
    states, profiles = bank.states, bank.profiles
    for channel in range(len(states)):
        season, first_phase = bank.channels[channel].season, bank.channels[channel].first_phase
        zero, n_known = columns[channel].zero, columns[channel].n_known
        growth = abs(states[channel, LOG_LINE].trend)
        first = origin % season if season else 0
        for k in range(len(bank.gains)):
            state, gains = states[channel, k], bank.gains[k]
            # In locals, since for all the compiler knows, writing a path could change a record.
            start, trend, phase = state.level, state.trend, first
            level, persistence, local = start, gains.persistence, gains.trend > 0
            logged, kind = gains.logged, gains.kind
            for ahead in range(min(len(paths), needed[k]) if state.used else 0):
                if local and ahead == _LOCAL_REACH:
                    persistence *= 1 - 1 / _LOCAL_REACH
                trend *= persistence
                level += trend
                if logged:  # growth must not compound far beyond what has been seen
                    most = start + 1 + 2 * growth * (ahead if ahead < n_known else n_known)
                    level = level if level < most else most
                value = level
                if k >= N_PLAIN:
                    entry = profiles[np.uint64(first_phase + phase), k - N_PLAIN]
                    value = _with_season(level, entry, kind, zero)
                    phase = phase + 1 if phase + 1 < season else 0
                if logged:
                    value = -zero * math.expm1(min(value, _LARGEST_LOG))
                paths[ahead, channel, k] = value


@subroutine
def smooth(bank: Smoothers, columns: Array, channel: int, time: int, value: float) -> None:
    """Move on to `time`, and take in `value` unless it is NaN.

    The channel's count includes this sample, and its gap is the one before it.
    """
    profiles, own, known = bank.profiles, bank.channels[channel], value == value
    zero, n_known, gap = columns[channel].zero, columns[channel].n_known, columns[channel].gap
    own.level_age += known
    n, logarithm = float(min(n_known, _OLDEST)), _logarithm(value, zero)
    # The gains with which least squares would update a mean, a line, and the mean of a phase.
    mean_gain, widening = 1 / min(max(own.level_age, 1), _OLDEST), math.sqrt(1.0 + gap)
    line_gain, slope_gain = 0.0, 0.0
    if n > 1:
        line_gain, slope_gain = 2 * (2 * n - 1) / (n * (n + 1)), 6 / (n * (n + 1))
    row, phase_gain = 0, 0.0
    if own.season and known:
        row = own.first_phase + time % own.season
        phase_gain = 1 / (1 + (n_known - 1) // own.season)
    for k in range(len(bank.gains)):
        state, gains = bank.states[channel, k], bank.gains[k]
        if not state.used:
            continue
        state.trend *= gains.persistence
        state.level += state.trend
        if not known:
            continue
        steady_gain = min(gains.level * widening, 1.0)
        level_gain, trend_gain = max(steady_gain, mean_gain), 0.0
        if gains.persistence > 0 and n > 1:
            level_gain = max(level_gain, line_gain)
            trend_gain = max(max(gains.trend / (1 + gap), steady_gain / n), slope_gain)
        response = bank.responses[channel, k]
        response.level, response.trend = level_gain, trend_gain
        entry = profiles[row, k - N_PLAIN] if k >= N_PLAIN else 0.0
        error = logarithm if gains.logged else value
        error -= _with_season(state.level, entry, gains.kind, zero)
        level_error = error / max(entry, _LEAST_FACTOR) if gains.kind == _MULTIPLICATIVE else error
        state.level += level_gain * level_error
        state.trend += trend_gain * level_error
        if gains.kind == _MULTIPLICATIVE:
            # Factors average one, so none can exceed the length of the season.
            error /= max(max(state.level - zero, (value - zero) / own.season), _LEAST_FACTOR)
        if k >= N_PLAIN:
            change = max(gains.season, phase_gain) * (1 - level_gain) * error
            profiles[row, k - N_PLAIN] = entry + change


@subroutine
def shift_levels(
    bank: Smoothers, zero: float, channel: int, time: int, before: float, after: float
) -> None:
    """Move all levels of a channel, as if its value at `time` had gone from `before` to `after`."""
    own, least = bank.channels[channel], zero * (1 - _LEAST_SHIFTED)
    log_jump = _logarithm(max(after, least), zero) - _logarithm(max(before, least), zero)
    for k in range(len(bank.gains)):
        state, gains, jump = bank.states[channel, k], bank.gains[k], after - before
        if not state.used:
            continue
        if gains.logged:
            jump = log_jump
        elif gains.kind == _MULTIPLICATIVE:
            row = own.first_phase + time % own.season
            jump /= max(bank.profiles[row, k - N_PLAIN], _LEAST_FACTOR)
        state.level += jump


@subroutine
def _logarithm(value: float, zero: float) -> float:
    return math.log1p(max(-value / zero, _LEAST_RATIO - 1)) if zero < 0 else 0.0


@subroutine
def _with_season(level: float, entry: float, kind: int, zero: float) -> float:
    return zero + (level - zero) * entry if kind == _MULTIPLICATIVE else level + entry
