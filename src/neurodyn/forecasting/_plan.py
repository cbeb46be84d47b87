"""What the recent rows show: units, cycles, effects of inputs, leading channels, nonlinearity."""

import functools
import itertools
import math
import sys
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._signals.scaling import mean_and_deviation
from neurodyn.forecasting._cycles import Cycle, bridged, clipped, find_cycles, usual_change
from neurodyn.online import Model, Rule

FEW_CHANNELS = 4  # up to this many all see each other
EFFECT_LAGS = 4
LARGEST = 1e60  # in a channel's unit
_MOST_LEADERS, _LEAD_LAGS = 3, 4
_MOST_INPUT_TERMS = 48
_KNOTS, _KNOT_PRIOR = (-1.0, -0.35, 0.35, 1.0), 0.05  # where an input's effect may bend
_OUT_OF_RANGE = 10.0  # times the range that a column has shown

# The test for nonlinearity.
_PAIRED, _TRIPLED = 6, 3  # so many leading variables are multiplied by the others
_CHANCE_SCORE = 4.0  # the squared score that one term in twenty reaches by chance
_LEAST_GAIN = 0.01  # as a share of the squared error


class Design(NamedTuple):
    """What never changes in the life of a forecaster. No `seasons` rule out cycles."""

    model: Model | None
    rule: Rule | None
    seasons: tuple[int, ...] | None
    n_channels: int
    n_inputs: int
    window: int  # the rows remembered, a power of two

    @property
    def inputs(self) -> range:
        """The columns of the outside inputs."""
        return range(self.n_channels, self.n_channels + self.n_inputs)


class Units(NamedTuple):
    """A column is standardised as ``(value - offset) / scale``, and should stay within `bound`."""

    offset: float = 0.0
    scale: float = 0.0
    bound: float = 0.0


class ChannelPlan(NamedTuple):
    """How one channel is treated. Filters and regressions see it divided by `unit`."""

    unit: float = 0.0  # half its usual change; or 0, to take the first value that is not zero
    cycles: tuple[Cycle, ...] = ()
    effects: Array | None = None  # of the `input_terms`, on the values and on their logarithms
    leaders: tuple[int, ...] = ()  # the other channels whose past helps to forecast it
    nonlinear: bool = False  # it has networks
    leverage: float = 0.0  # the share of its rows' freedom that fitting the `effects` took


class Plan(NamedTuple):
    """The units of the channels and then the inputs, and the treatment of each channel."""

    units: tuple[Units, ...]
    channels: tuple[ChannelPlan, ...]


@functools.lru_cache(64)
def input_terms(inputs: range, n_lags: int) -> list[tuple[int, int, float | None, float]]:
    """Return the column, lag, knot and prior variance of each term that the inputs give.

    A term with a knot is the distance from it, so together they bend an effect as needed. Many
    inputs get fewer terms each.
    """
    terms: list[tuple[int, float | None, float]] = [(0, None, 1.0), (1, None, 0.5)]
    for lag in range(n_lags // 2 if n_lags > 2 else 0):
        terms += [(lag + 2, None, 0.2), *((lag, knot, _KNOT_PRIOR) for knot in _KNOTS)]
    terms += [(lag, None, 0.05) for lag in range(n_lags, 2 * n_lags) if n_lags > 2]
    kept = terms[: max(_MOST_INPUT_TERMS // max(len(inputs), 1), 2)]
    return [(column, *term) for column in inputs for term in kept]


def make_units(rows: Array) -> tuple[Units, ...]:
    """Return the units of each column, without the values that lie far beyond most."""
    return tuple(map(_units, rows.T))


def make_plan(
    design: Design, rows: Array, end: int, units: tuple[Units, ...], earlier: list[ChannelPlan]
) -> Plan:
    """Plan from the `rows` before the time `end`.

    The `earlier` plans tell which channels have networks. Their seasons are kept if they still fit,
    and were learnt from more than these rows.
    """
    times, terms = np.arange(end - len(rows), end), terms_of_inputs(design, rows, units)
    channels = [_plan_channel(design, rows[:, k], times, terms, e) for k, e in enumerate(earlier)]
    if design.n_channels > 1:
        leaders = _find_leaders(standardized(rows, units), times, channels, units)
        channels = [own._replace(leaders=each) for own, each in zip(channels, leaders, strict=True)]
    return Plan(units, tuple(channels))


def terms_of_inputs(design: Design, rows: Array, units: tuple[Units, ...]) -> Array:
    """Return a row for each of the `input_terms`."""
    places = input_terms(design.inputs, EFFECT_LAGS)
    terms = np.empty((len(places), len(rows)))
    if places:
        inputs = standardized(rows[:, design.n_channels :], units[design.n_channels :]).T
        for term, (column, lag, knot, _) in zip(terms, places, strict=True):
            values = inputs[column - design.n_channels]
            term[:lag], term[lag:] = values[0], values[: max(len(rows) - lag, 0)]
            if knot is not None:
                term[:] = abs(term - knot)
    return terms


def standardized(rows: Array, units: tuple[Units, ...]) -> Array:
    """Return `rows` in `units`, with straight lines across gaps and values out of bounds."""
    offsets, scales, bounds = np.array(units).T
    with np.errstate(over="ignore"):
        values = (rows / 2 - offsets / 2) / np.where(scales > 0, scales, 1.0) * 2
    return np.array([bridged(each) for each in np.where(abs(values) <= bounds, values, np.nan).T]).T


def _units(column: Array) -> Units:
    known = column[column == column]
    if not known.size:
        return Units()
    # An error code is only one of the distinct values, however often it comes.
    distinct = np.unique(known) / (4 * _OUT_OF_RANGE)
    low, high = distinct[[len(distinct) // 10, -1 - len(distinct) // 10]]
    known = known[abs(known / (4 * _OUT_OF_RANGE) - low) <= _OUT_OF_RANGE * (high - low)]
    offset, scale = map(float, mean_and_deviation(known))
    farthest = abs(known / 2 - offset / 2).max() / (scale or 1.0) * 2
    return Units(offset, scale, _OUT_OF_RANGE * float(farthest))


def _plan_channel(
    design: Design, column: Array, times: Array, terms: Array, earlier: ChannelPlan
) -> ChannelPlan:
    halves = column / 2  # whose changes cannot overflow
    if not (unit := usual_change(halves[1:] - halves[:-1])):
        return ChannelPlan(nonlinear=earlier.nonlinear)
    most = min(LARGEST * unit, sys.float_info.max)
    values = np.minimum(np.maximum(column, -most), most) / unit
    series = values[None] if np.count_nonzero(values <= 0) else np.array([values, np.log(values)])
    if design.seasons is None:
        given, longest = [], design.window // 4
    else:
        given, longest = [each for each in design.seasons if len(times) > each + 1], 0
    learnt = [
        _carried(each, earlier.unit / unit, series)
        for each in earlier.cycles
        if each.is_season and each.n_samples > len(times)
    ]
    find = functools.partial(
        find_cycles, times=times, seasons=given, longest=longest, learnt=learnt
    )
    if not len(terms):
        cycles = find(series) if design.seasons != () else []
        return ChannelPlan(unit, tuple(cycles), nonlinear=earlier.nonlinear)
    priors = np.array([prior for *_, prior in input_terms(design.inputs, EFFECT_LAGS)])
    cycles, effects, leverages = [], np.zeros((2, len(terms))), np.zeros(2)
    for _ in range(2):  # cycles and inputs may each hide the other
        for k, row in enumerate(series):
            effects[k], leverages[k] = _fit_effects(row, terms, priors, times, cycles)
        if design.seasons == () or not (cycles := find(series - effects[: len(series)] @ terms)):
            break
    cycles = _beyond_inputs(bridged(series[0]), terms, times, cycles, given)
    return ChannelPlan(unit, tuple(cycles), effects, (), earlier.nonlinear, float(leverages.max()))


def _carried(cycle: Cycle, factor: float, series: Array) -> Cycle:
    """Return `cycle` in a unit that is smaller by `factor`, with as many rows as `series`."""
    values = factor * cycle.shape[0]
    logs = cycle.shape[1] if len(cycle.shape) > 1 else values / max(bridged(series[0]).mean(), 1.0)
    return cycle._replace(shape=np.array([values, logs][: len(series)]))


def _fit_effects(
    series: Array, terms: Array, priors: Array, times: Array, cycles: list[Cycle]
) -> tuple[Array, float]:
    """Return the weights of `terms` by ridge regression with errors that may wander, and leverage.

    The `priors` are learnt too, by expectation maximisation, so that idle terms drop out.
    """
    known, count = series == series, len(terms)
    if known.sum() < 4:
        return np.zeros(count), 0.0
    rows = np.vstack([terms, np.ones(len(times)), np.linspace(-1, 1, len(times)), bridged(series)])
    for period in [int(each.period) for each in cycles if each.is_season]:
        phases = times % period
        counts = np.maximum(np.bincount(phases, None, period), 1)
        for row in rows:
            row -= (np.bincount(phases, row, period) / counts)[phases]
    rows[-1] -= rows[-1].mean()
    errors, persistence, steps = rows[-1], 0.5, np.empty_like(rows[:, 1:])
    variances = priors * (np.mean(clipped(np.diff(errors)) ** 2) + 1e-200)
    for _ in range(3):
        left = errors[1:] - persistence * errors[:-1]
        left -= np.median(left)
        tamed = clipped(left)  # what it cuts off counts for less
        np.multiply(rows[:, :-1], -persistence, out=steps)
        steps += rows[:, 1:]
        steps *= known[1:] * known[:-1] * (abs(tamed) + 1e-100) / (abs(left) + 1e-100)
        products, noise = steps @ steps.T, np.mean(tamed**2) + 1e-200
        ridge = np.append(noise / variances, [0, 0]) + 1e-9
        inverse = np.linalg.inv(products[:-1, :-1] + np.diag(ridge))
        weights = inverse @ products[-1, :-1]
        variances = (weights**2 + noise * abs(inverse.diagonal()))[:count] + 1e-200
        errors = rows[-1] - weights @ rows[:-1]
        changes = clipped(np.diff(errors))
        persistence = max(1 - (changes @ changes) / (2 * errors @ errors + 1e-200), 0.0)
    freedom = np.clip(1 - ridge * inverse.diagonal(), 0, 1)[:count].sum()
    return weights[:count], freedom / known.sum()


def _beyond_inputs(
    series: Array, terms: Array, times: Array, cycles: list[Cycle], given: list[int]
) -> list[Cycle]:
    """Return the `cycles` that are `given`, or are more than an echo of past inputs."""

    def squares(kept: list[Cycle]) -> float:
        rest = series - sum(each.at(times)[0] for each in kept)
        rest = np.cumsum(clipped(np.diff(rest, prepend=rest[0])))
        rows = np.vstack([terms[:, 2:], rest[1:-1], rest[:-2], np.ones(len(times) - 2)])
        weights = np.linalg.lstsq(rows @ rows.T, rows @ rest[2:])[0]
        return np.sum((rest[2:] - weights @ rows) ** 2)

    if len(times) < 4 * len(terms) or not cycles:
        return cycles
    whole = squares(cycles)
    others = [[other for other in cycles if other is not each] for each in cycles]
    return [
        e
        for e, rest in zip(cycles, others, strict=True)
        if e.period in given or whole < squares(rest)
    ]


def _find_leaders(
    standard: Array, times: Array, channels: list[ChannelPlan], units: tuple[Units, ...]
) -> list[tuple[int, ...]]:
    """Return, for each channel, the others whose innovations come before its own."""
    count, n = len(channels), len(times) - _LEAD_LAGS
    if count <= FEW_CHANNELS:
        return [tuple(k for k in range(count) if k != own) for own in range(count)]
    if n <= 3 * _LEAD_LAGS:
        return [()] * count
    innovations = np.empty((count, n))
    for k, own in enumerate(channels):
        # Channels that only share a season would seem to lead one another.
        cycles = sum(each.at(times)[0] for each in own.cycles)
        rest = standard[:, k] - cycles * (own.unit / (units[k].scale or 1.0))
        past = np.array([rest[lag : n + lag] for lag in range(_LEAD_LAGS)]).T
        innovations[k] = rest[-n:] - past @ np.linalg.lstsq(past, rest[-n:])[0]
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


def nonlinearity(variables: Array, errors: Array) -> float:
    """Return the evidence that products of the `variables`, likeliest first, explain `errors`.

    Networks cost several times as much as all the other members, so they run only where this score
    test finds some. Chance gives more than 1 once in a hundred times.
    """
    n, factors = len(errors), _factors(len(variables))
    # Errors that merely vary in size are no sign of it.
    sizes = np.convolve(abs(errors), np.ones(8) / 8, "same")
    errors = np.clip(errors / (sizes + 1e-100), -2.5, 2.5)
    # Neighbouring samples are alike. Made orthogonal, they are a level, a slope, a curvature...
    basis, triangle = np.linalg.qr(np.vstack([np.ones(n), variables]).T)
    basis = (basis * (abs(triangle.diagonal()) > 1e-6 * math.sqrt(n))).T.copy()
    terms = basis[factors[0]] * basis[factors[1]] * basis[factors[2]]
    errors -= (basis @ errors) @ basis
    energies = np.einsum("ij,ij->i", terms, terms) * (1 + 1e-9) - ((terms @ basis.T) ** 2).sum(
        axis=1
    )
    scores = (terms @ errors) ** 2 / (energies * (errors @ errors) / n + 1e-100)
    # One strong term counts, and so do many weak ones. The critical value is from simulations.
    excess = np.maximum(scores - _CHANCE_SCORE, 0.0).sum() - _LEAST_GAIN * n
    return excess / (0.8 * len(scores) ** 0.7)


@functools.cache
def _factors(count: int) -> Array:
    """Return the three factors of each term. Factor 0 is the constant."""
    variables = range(1, count + 1)
    pairs = [(0, i, j) for i in variables for j in variables if i == j or i < min(j, _PAIRED + 1)]
    triples = itertools.combinations_with_replacement(variables[:_TRIPLED], 3)
    return np.array([*pairs, *triples, *((i, i, i) for i in variables[_TRIPLED:])]).T
