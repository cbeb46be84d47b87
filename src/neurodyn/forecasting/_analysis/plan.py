"""What a look at the recent past decides: the units, the seasons, and which channels lead which."""

import math

import numpy as np

from neurodyn._checks import Array
from neurodyn._signals.scaling import mean_and_deviation
from neurodyn.forecasting._analysis.least_squares import GrowingFit, without_season
from neurodyn.forecasting._analysis.seasons import find_season, find_sinusoids
from neurodyn.forecasting._columns import ColumnPlan, Plan, scaled
from neurodyn.forecasting._members.recipes import FEW_CHANNELS
from neurodyn.forecasting._outliers import recurs, without_spikes, without_steps

_MOST_LEADERS = 3
_LEAD_LAGS = 4
_FEWEST_RECURRING = 5
_SAMPLES_PER_INPUT = 20


def make_plan(rows: Array, n_channels: int, season: int | None, longest_season: int) -> Plan:
    """Plan for the channels and then the inputs in `rows`. A `season` of None is searched for."""
    columns = np.ascontiguousarray(rows.T)
    plan, usual = map(list, zip(*map(_measure, columns), strict=True))
    clean = np.array([scaled(column, each) for column, each in zip(usual, plan, strict=True)])
    inputs = _as_regressors(clean[n_channels:])
    for k, own in enumerate(plan[:n_channels]):
        if own.scale and season != 0:
            plan[k] = _with_cycles(own, clean[k], columns[k], inputs, season, longest_season)
    for k, leaders in enumerate(_find_leaders(clean[:n_channels], plan)):
        plan[k] = plan[k]._replace(leaders=leaders)
    return tuple(plan)


def _measure(column: Array) -> tuple[ColumnPlan, Array]:
    """Return the units of `column`, and the column without its spikes unless it is sparse."""
    known = column[column == column]
    if not known.size or (least := known.min()) == known.max():
        return ColumnPlan(offset=float(known[0]) if known.size else 0.0), column
    sparse = 2 * np.count_nonzero(known[1:] == known[:-1]) > len(known) - 1
    column = column if sparse else without_spikes(column)
    usual = column[column == column]
    usual = usual if np.count_nonzero(usual != usual[0]) else known
    offset, scale = map(float, mean_and_deviation(usual))
    changes = (usual[1:] / 2 - usual[:-1] / 2) / (scale or 1.0) * 2  # halves cannot overflow
    roughness = max(math.sqrt(changes @ changes / len(changes)), 1e-6)
    return ColumnPlan(offset, scale, roughness, bool(sparse), positive=bool(least > 0)), column


def _as_regressors(inputs: Array) -> list[Array]:
    """Return the inputs as they are and a sample late, if there are samples enough to fit them."""
    if not len(inputs) or inputs.shape[1] < _SAMPLES_PER_INPUT * len(inputs):
        return []
    return [*inputs, *np.hstack([inputs[:, :1], inputs[:, :-1]])]


def _with_cycles(
    plan: ColumnPlan,
    clean: Array,
    column: Array,
    inputs: list[Array],
    season: int | None,
    longest: int,
) -> ColumnPlan:
    clean = clean if plan.sparse else without_steps(clean)
    found = find_sinusoids(clean, inputs)
    if season is None:
        hints = [frequency for frequency, _ in found]
        season = _find_season(scaled(column, plan), clean, longest, hints, inputs)
    elif len(column) < season + 2:
        season = 0
    frequencies = []
    for frequency, uncertainty in found:
        harmonic = round(frequency * season) / season if season else 0.0
        frequencies.append(harmonic if abs(frequency - harmonic) < uncertainty else frequency)
    return plan._replace(season=season, sinusoids=tuple(dict.fromkeys(frequencies)))


def _find_season(
    spiky: Array, clean: Array, longest: int, hints: list[float], inputs: list[Array]
) -> int:
    """Return the season of `clean`, unless what looked like outliers comes round regularly."""
    season = find_season(clean, longest, hints, inputs)
    if np.array_equal(spiky, clean) or not (other := find_season(spiky, longest, hints, inputs)):
        return season
    recurring = recurs(spiky, clean, other)[spiky != clean]
    # A few spikes may line up by chance, so it takes more of them to overturn a season.
    enough = _FEWEST_RECURRING if season and other % season else 0
    return other if recurring.mean() > 0.5 and recurring.sum() >= enough else season


def _find_leaders(channels: Array, plan: list[ColumnPlan]) -> list[tuple[int, ...]]:
    """Return, for each channel, the others whose innovations come before its own."""
    count, n = channels.shape
    if count <= FEW_CHANNELS:
        return [tuple(k for k in range(count) if k != channel) for channel in range(count)]
    if n <= 4 * _LEAD_LAGS:
        return [()] * count
    innovations = np.empty((count, n - _LEAD_LAGS))
    for k, channel in enumerate(channels):
        # Channels that only share a season would seem to lead one another.
        season = plan[k].season
        rest = without_season(channel, season) if 0 < 2 * season <= n else channel
        past = np.array([rest[lag : n - _LEAD_LAGS + lag] for lag in range(_LEAD_LAGS)])
        innovations[k] = GrowingFit(rest[_LEAD_LAGS:], past).residual
    innovations /= np.maximum(np.linalg.norm(innovations, axis=1, keepdims=True), 1e-12)
    strength = np.zeros((count, count))  # the largest squared correlation at any lag
    for lag in range(1, _LEAD_LAGS + 1):
        np.maximum(strength, (innovations[:, lag:] @ innovations[:, :-lag].T) ** 2, out=strength)
    np.fill_diagonal(strength, 0.0)
    by_chance = (4 * np.log(count) + 10) / n
    return [
        tuple(sorted(int(k) for k in np.argsort(-row)[:_MOST_LEADERS] if row[k] > by_chance))
        for row in strength
    ]
