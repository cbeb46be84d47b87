"""A bank of exponential smoothers, with and without trend and season, of values and of logarithms.

Each has fixed gains, and starts with those of least squares, so that it needs no initial guess.
They carry short series, level shifts and long horizons, where learned weights are least sure.
"""

import math
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import subroutine
from neurodyn._native.tables import fields_of, records
from neurodyn._state import Memory
from neurodyn.forecasting._gains import ADDED, GAINS, LOG_LINE, MULTIPLIED, N_PLAIN
from neurodyn.forecasting._plan import ColumnPlan, Plan, cleaned, recurs, scaled

_OLDEST = 1000  # the start-up gains stop falling at this age
_LOCAL_REACH = 256  # further ahead, a trend that follows recent samples fades
_LEAST_FACTOR = 1e-3
_LEAST_SHIFTED = 0.05  # as a share of the mean; a drop to almost nothing has no meaningful ratio
_LEAST_RATIO, _LARGEST_LOG = 1e-9, 14.0  # of a value to the channel's mean


class Smoothers(NamedTuple):
    """The smoothers of all channels.

    In `channels`, ``zero`` is where the user's zero lies in scaled units, ``first_phase`` is a row
    of `profiles`, and ``level_age`` counts the samples since the level last jumped. `responses`
    tell how much of an error goes into the level and the trend of each member, learners included.
    """

    gains: Array
    channels: Array
    states: Array  # (channels, smoothers)
    profiles: Array  # (all channels' phases, seasonal smoothers)
    responses: Array  # (channels, members)

    def memory(self) -> Memory:
        """Return views of the state."""
        return {
            **fields_of(self.channels, "channel", "age", "level_age"),
            **fields_of(self.states, "state", "level", "trend"),
            **fields_of(self.responses, "response", "level", "trend"),
            "profiles": self.profiles,
        }


def start_smoothers(plan: Plan, rows: Array, start: int, n_learners: int) -> Smoothers:
    """Return smoothers that are about to see `rows`, whose first cycle gives the profiles."""
    channels = records(len(plan), zero=float, season=int, first_phase=int, age=int, level_age=int)
    seasons = channels["season"] = np.array([each.season for each in plan])
    channels["first_phase"] = np.cumsum(seasons) - seasons
    channels["zero"] = [each.zero for each in plan]
    states = records((len(plan), len(GAINS)), level=float, trend=float, used=bool)
    states["used"] = (seasons[:, None] > 0) | (np.arange(len(GAINS)) < N_PLAIN)
    states["used"] &= np.array([[each.positive] for each in plan]) | ~GAINS["proportional"]
    responses = records(
        (len(plan), len(GAINS) + n_learners), level=float, trend=float, damping=float
    )
    responses["damping"][:, : len(GAINS)] = 1 - GAINS["persistence"]
    profiles = np.zeros((seasons.sum(), len(GAINS) - N_PLAIN))
    bank = Smoothers(GAINS, channels, states, profiles, responses)
    for channel in np.flatnonzero(seasons).tolist() if len(rows) else []:
        _start_seasons(bank, channel, rows[:, channel], plan[channel], start)
    return bank


def _first_cycles(column: Array, plan: ColumnPlan) -> Array:
    """Return up to two cycles, without the spikes that do not come round again."""
    spiky, clean, season = scaled(column, plan), cleaned(column, plan), plan.season
    return np.where(recurs(spiky, clean, season), spiky, clean)[: 2 * season]


def _start_seasons(
    bank: Smoothers, channel: int, column: Array, plan: ColumnPlan, start: int
) -> None:
    gains, own, season = GAINS[N_PLAIN:], bank.channels[channel], plan.season
    values = _first_cycles(column, plan)[:, None].repeat(len(gains), axis=1)
    if plan.positive:
        logs = np.log1p(np.maximum(values / -own.zero, _LEAST_RATIO - 1))
        values = np.where(gains["logged"], logs, values)
    cycle = values[:season]
    slopes = np.mean(values[season:] - values[:-season], axis=0) / season
    slopes *= gains["persistence"] > 0
    lines = cycle.mean(axis=0) + np.outer(np.arange(season) - (season - 1) / 2, slopes)
    ratios = (cycle - own.zero) / np.maximum(lines - own.zero, _LEAST_FACTOR)
    phases = own.first_phase + (start + np.arange(season)) % season
    bank.profiles[phases] = np.where(gains["kind"] == ADDED, cycle - lines, ratios)
    bank.states["level"][channel, N_PLAIN:] = lines[0] - slopes
    bank.states["trend"][channel, N_PLAIN:] = slopes


@subroutine
def extrapolate(bank: Smoothers, origin: int, paths: Array, needed: Array) -> None:
    """Fill the smoothers' part of `paths`, by horizon, channel and member, as far as `needed`."""
    table, channels, states, profiles, _ = bank
    for channel in range(len(channels)):
        own, growth = channels[channel], abs(states[channel, LOG_LINE].trend)
        season, zero, age, first_phase = own.season, own.zero, own.age, own.first_phase
        first = origin % season if season else 0
        for k in range(len(table)):
            state, gains = states[channel, k], table[k]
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
                    most = start + 1 + 2 * growth * (ahead if ahead < age else age)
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
def smooth(bank: Smoothers, channel: int, time: int, value: float, age: int, gap: int) -> None:
    """Move on to `time`, and take in `value` unless it is NaN.

    It is the channel's sample number `age`, from 1, and comes after `gap` missing ones.
    """
    table, channels, states, profiles, responses = bank
    own, known = channels[channel], value == value
    own.age, own.level_age = age, own.level_age + known
    n, logarithm = float(min(own.age, _OLDEST)), _logarithm(value, own.zero)
    mean_gain, widening = 1 / min(max(own.level_age, 1), _OLDEST), math.sqrt(1.0 + gap)
    line_gain, slope_gain = 0.0, 0.0
    if n > 1:
        line_gain, slope_gain = 2 * (2 * n - 1) / (n * (n + 1)), 6 / (n * (n + 1))
    row, cycle_gain = 0, 0.0
    if own.season and known:
        row = own.first_phase + time % own.season
        cycle_gain = 1 / (1 + (own.age - 1) // own.season)
    for k in range(len(table)):
        state, gains = states[channel, k], table[k]
        if not state.used:
            continue
        state.trend *= gains.persistence
        state.level += state.trend
        if not known:
            continue
        settled = min(gains.level * widening, 1.0)
        level_gain, trend_gain = max(settled, mean_gain), 0.0
        if gains.persistence > 0 and n > 1:
            level_gain = max(level_gain, line_gain)
            trend_gain = max(max(gains.trend / (1 + gap), settled / n), slope_gain)
        responses[channel, k].level, responses[channel, k].trend = level_gain, trend_gain
        entry = profiles[row, k - N_PLAIN] if k >= N_PLAIN else 0.0
        error = logarithm if gains.logged else value
        error -= _with_season(state.level, entry, gains.kind, own.zero)
        level_error = error / max(entry, _LEAST_FACTOR) if gains.kind == MULTIPLIED else error
        state.level += level_gain * level_error
        state.trend += trend_gain * level_error
        if gains.kind == MULTIPLIED:
            # Factors average one, so none can exceed the length of the season.
            error /= max(
                max(state.level - own.zero, (value - own.zero) / own.season), _LEAST_FACTOR
            )
        if k >= N_PLAIN:
            change = max(gains.season, cycle_gain) * (1 - level_gain) * error
            profiles[row, k - N_PLAIN] = entry + change


@subroutine
def shift_levels(bank: Smoothers, channel: int, time: int, before: float, after: float) -> None:
    """Move all levels of a channel, as if its value at `time` had gone from `before` to `after`."""
    table, channels, states, profiles, _ = bank
    own = channels[channel]
    least = own.zero * (1 - _LEAST_SHIFTED)
    log_jump = _logarithm(max(after, least), own.zero) - _logarithm(max(before, least), own.zero)
    for k in range(len(table)):
        jump = after - before
        if not states[channel, k].used:
            continue
        if table[k].logged:
            jump = log_jump
        elif table[k].kind == MULTIPLIED:
            row = own.first_phase + time % own.season
            jump /= max(profiles[row, k - N_PLAIN], _LEAST_FACTOR)
        states[channel, k].level += jump


@subroutine
def _logarithm(value: float, zero: float) -> float:
    return math.log1p(max(-value / zero, _LEAST_RATIO - 1)) if zero < 0 else 0.0


@subroutine
def _with_season(level: float, entry: float, kind: int, zero: float) -> float:
    return zero + (level - zero) * entry if kind == MULTIPLIED else level + entry
