"""What a look at the recent past decides: the units, the seasons, and which channels lead which."""

import math
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn.forecasting._fitting import Fit, without_season
from neurodyn.forecasting._seasons import find_season, find_tones

FEW_CHANNELS = 4  # up to this many all see each other
RANGE = 100.0  # in scaled units: past this, a new plan is due
LARGEST = 1e6  # likewise: larger values are clipped
_MOST_LEADERS = 3
_LEAD_LAGS = 4
_MAIN_TONES = 3  # changes in the fainter ones are seldom worth a restart
_MOST_STEPS, _FEWEST_RECURRING = 8, 5
_SAMPLES_PER_INPUT = 20
_SPIKE = 8.0  # in median absolute deviations from the neighbours' median


class ColumnPlan(NamedTuple):
    """How one channel or input is treated.

    Members see ``(value - offset) / scale``. A scale of zero marks a column that has been constant.
    """

    offset: float = 0.0
    scale: float = 0.0
    roughness: float = 1.0  # the usual change in one sample, in scaled units
    sparse: bool = False  # it mostly stands still, so its jumps are the signal, and not outliers
    positive: bool = False
    season: int = 0
    tones: tuple[float, ...] = ()
    leaders: tuple[int, ...] = ()
    bends: bool = False  # it has networks

    @property
    def zero(self) -> float:
        """Where the user's zero lies in scaled units."""
        return -self.offset / self.scale if self.scale else 0.0


Plan = tuple[ColumnPlan, ...]


def make_plan(rows: Array, n_channels: int, season: int | None, longest_season: int) -> Plan:
    """Plan for the channels and then the inputs in `rows`. A `season` of None is searched for."""
    columns = np.ascontiguousarray(rows.T)
    units, usual = map(list, zip(*map(_measure, columns), strict=True))
    clean = np.array([scaled(column, each) for column, each in zip(usual, units, strict=True)])
    inputs = _as_regressors(clean[n_channels:])
    for k, unit in enumerate(units[:n_channels]):
        if unit.scale and season != 0:
            period, tones = _find_cycles(clean[k], columns[k], inputs, unit, season, longest_season)
            units[k] = unit._replace(season=period, tones=tones)
    for k, leaders in enumerate(_find_leaders(clean[:n_channels], units)):
        units[k] = units[k]._replace(leaders=leaders)
    return tuple(units)


def units_differ(old: Plan, new: Plan, tolerance: float) -> bool:
    """Tell whether a scale has changed by the factor `tolerance`, or an offset to match."""
    return any(
        not before.scale / tolerance**2 <= now.scale <= before.scale * tolerance
        or abs(now.offset / 2 - before.offset / 2) > before.scale * (tolerance - 1)
        for before, now in zip(old, new, strict=True)
    )


def structure_differs(old: Plan, new: Plan) -> bool:
    """Tell whether other members are called for, apart from other tones, or less to do."""
    return any(
        (before.season, before.sparse, before.positive) != (now.season, now.sparse, now.positive)
        or now.bends > before.bends
        or not set(now.leaders) <= set(before.leaders)
        for before, now in zip(old, new, strict=True)
    )


def tones_differ(before: ColumnPlan, now: ColumnPlan, n_rows: int, *, faint: bool) -> bool:
    """Tell whether many tones have come or gone, or one would slip over `n_rows`.

    Unless `faint`, only the main ones count as slipping.
    """
    return not len(now.tones) / 1.5 < len(before.tones) + 0.1 < 3 * len(now.tones) + 1 or any(
        min((abs(each - tone) for each in before.tones), default=1) > 0.02 / n_rows
        for tone in now.tones[: None if faint else _MAIN_TONES]
    )


def with_bends(plan: Plan, flags: list[bool]) -> Plan:
    """Return `plan` with networks for the channels that are flagged."""
    channels = (each._replace(bends=flag) for each, flag in zip(plan, flags, strict=False))
    return (*channels, *plan[len(flags) :])


def with_units_of(old: Plan, new: Plan) -> Plan:
    """Return `new` with the offsets and scales of `old`."""
    return tuple(
        now._replace(offset=before.offset, scale=before.scale, roughness=before.roughness)
        for before, now in zip(old, new, strict=True)
    )


def scaled(column: Array, plan: ColumnPlan) -> Array:
    """Return `column` in scaled units, with straight lines across its gaps."""
    known = (column == column).nonzero()[0]
    if not (plan.scale and known.size):
        return np.zeros(len(column))
    with np.errstate(over="ignore"):
        values = (column[known] / 2 - plan.offset / 2) / plan.scale * 2
    values = np.minimum(np.maximum(values, -LARGEST), LARGEST)
    return values if len(known) == len(column) else np.interp(np.arange(len(column)), known, values)


def cleaned(column: Array, plan: ColumnPlan) -> Array:
    """Return `column` as `scaled` does, and without lone spikes."""
    return scaled(column if plan.sparse else _without_spikes(column), plan)


def recurs(spiky: Array, clean: Array, season: int) -> Array:
    """Tell where a sample one season away is more like the spike than like what replaced it."""
    found, early, late = np.zeros(len(spiky), bool), slice(-season), slice(season, None)
    for here, there in [(early, late), (late, early)]:
        found[here] |= abs(spiky[there] - spiky[here]) < abs(spiky[there] - clean[here])
    return found


def without_wild_samples(rows: Array, plan: Plan) -> Array:
    """Return `rows` with NaN for the spikes that a plan made from them leaves out of range."""
    wild = np.array(
        [abs(scaled(column, each)) > RANGE for column, each in zip(rows.T, plan, strict=True)]
    )
    for flags, each in zip(wild, plan, strict=True):
        if each.season:  # those that come round again belong to the season
            flags &= ~(np.roll(flags, each.season) | np.roll(flags, -each.season))
        flags[-1] = False  # the next sample will judge it
    return np.where(wild.T, np.nan, rows)


def _measure(column: Array) -> tuple[ColumnPlan, Array]:
    """Return the units of `column`, and what `cleaned` would scale."""
    known = column[column == column]
    if not known.size or (least := known.min()) == known.max():
        return ColumnPlan(offset=float(known[0]) if known.size else 0.0), column
    sparse = 2 * np.count_nonzero(known[1:] == known[:-1]) > len(known) - 1
    column = column if sparse else _without_spikes(column)
    usual = column[column == column]
    usual = usual if np.count_nonzero(usual != usual[0]) else known
    size = abs(usual).max()  # squares of the raw values could overflow or vanish
    usual = usual / size
    mean = usual.sum() / len(usual)
    spread = _root_mean_square(usual - mean)
    roughness = max(_root_mean_square(usual[1:] - usual[:-1]) / spread, 1e-6)
    offset, scale = float(mean * size), float(spread * size)
    return ColumnPlan(offset, scale, roughness, bool(sparse), positive=bool(least > 0)), column


def _root_mean_square(values: Array) -> float:
    return math.sqrt(values @ values / len(values))


def _without_spikes(column: Array) -> Array:
    """Return `column` with NaN for each sample that stands far from those around it."""
    known = (column == column).nonzero()[0]
    if len(known) < 8:
        return column
    values = column[known] / 4
    # With the ends mirrored, two last samples that agree stay: they may begin a new level.
    padded = np.concatenate([values[2:0:-1], values, values[-2:-4:-1]])
    a, b, c, d = (padded[first : first + len(values)] for first in [0, 1, 3, 4])
    # The median of five is the middle one, held between the two inner ones of the rest.
    inner = (
        np.maximum(np.minimum(a, b), np.minimum(c, d)),
        np.minimum(np.maximum(a, b), np.maximum(c, d)),
    )
    deviations = abs(values - values.clip(np.minimum(*inner), np.maximum(*inner)))
    result = column.copy()
    result[known[deviations / _SPIKE > _median(abs(values[1:] - values[:-1]))]] = np.nan
    return result


def _median(values: Array) -> float:
    return np.partition(values, len(values) // 2)[len(values) // 2]


def _without_steps(series: Array) -> Array:
    """Return `series` without its few largest jumps, if they dwarf the other changes."""
    changes = np.zeros(len(series))
    changes[1:] = series[1:] - series[:-1]
    steps = abs(changes) > _SPIKE * _median(abs(changes))
    if not 0 < np.count_nonzero(steps) <= min(_MOST_STEPS, len(series) // 12):
        return series
    return np.cumsum(np.where(steps, 0.0, changes))


def _as_regressors(inputs: Array) -> list[Array]:
    """Return the inputs as they are and a sample late, if there are samples enough to fit them."""
    if not len(inputs) or inputs.shape[1] < _SAMPLES_PER_INPUT * len(inputs):
        return []
    return [*inputs, *np.hstack([inputs[:, :1], inputs[:, :-1]])]


def _find_cycles(
    clean: Array,
    column: Array,
    inputs: list[Array],
    plan: ColumnPlan,
    season: int | None,
    longest: int,
) -> tuple[int, tuple[float, ...]]:
    clean = clean if plan.sparse else _without_steps(clean)
    found = find_tones(clean, inputs)
    if season is None:
        hints = [frequency for frequency, _ in found]
        season = _find_season(scaled(column, plan), clean, longest, hints, inputs)
    elif len(column) < season + 2:
        season = 0
    tones = []
    for frequency, uncertainty in found:
        harmonic = round(frequency * season) / season if season else 0.0
        tones.append(harmonic if abs(frequency - harmonic) < uncertainty else frequency)
    return season, tuple(dict.fromkeys(tones))


def _find_season(
    spiky: Array, clean: Array, longest: int, hints: list[float], inputs: list[Array]
) -> int:
    """Return the season of `clean`, unless what looked like outliers comes round regularly."""
    season = find_season(clean, longest, hints, inputs)
    if np.array_equal(spiky, clean) or not (other := find_season(spiky, longest, hints, inputs)):
        return season
    recur = recurs(spiky, clean, other)[spiky != clean]
    # A few spikes may line up by chance, so it takes more of them to overturn a season.
    enough = _FEWEST_RECURRING if season and other % season else 0
    return other if recur.mean() > 0.5 and recur.sum() >= enough else season


def _find_leaders(channels: Array, units: list[ColumnPlan]) -> list[tuple[int, ...]]:
    """Return, for each channel, the others whose past may tell of its future."""
    count, n = channels.shape
    if count <= FEW_CHANNELS:
        return [tuple(k for k in range(count) if k != channel) for channel in range(count)]
    if n <= 4 * _LEAD_LAGS:
        return [()] * count
    news = np.empty((count, n - _LEAD_LAGS))
    for k, channel in enumerate(channels):
        # Channels that only share a season would seem to lead one another.
        season = units[k].season
        rest = without_season(channel, season) if 0 < 2 * season <= n else channel
        past = np.array([rest[lag : n - _LEAD_LAGS + lag] for lag in range(_LEAD_LAGS)])
        news[k] = Fit(rest[_LEAD_LAGS:], past).left
    news /= np.maximum(np.linalg.norm(news, axis=1, keepdims=True), 1e-12)
    strength = np.zeros((count, count))
    for lag in range(1, _LEAD_LAGS + 1):
        np.maximum(strength, (news[:, lag:] @ news[:, :-lag].T) ** 2, out=strength)
    np.fill_diagonal(strength, 0.0)
    by_luck = (4 * np.log(count) + 10) / n
    return [
        tuple(sorted(int(k) for k in np.argsort(-row)[:_MOST_LEADERS] if row[k] > by_luck))
        for row in strength
    ]
