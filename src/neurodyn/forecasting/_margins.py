"""The combined forecast's past errors, and the intervals that they give.

A margin is the product of three things: the size of recent one-step errors, their growth with the
horizon, and a quantile of errors over their expected size. Errors are measured between values,
their square roots or their logarithms, whichever *form* has made them most nearly constant.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import subroutine
from neurodyn._native.tables import fields_of, records
from neurodyn._state import Memory
from neurodyn.forecasting._scoreboard import (
    LEAST_SIZE,
    LONGEST_TRIAL,
    N_BANDS,
    SURPRISE,
    forgetting,
)

_VALUES, _ROOTS, _LOGS = range(3)
_KNEE = 0.01  # as a share of the mean, added before a root or logarithm
_WIDEST_LOG = 4.0
_FARTHEST_ZERO = 1e3  # in scaled units; from further away, every form is a straight line
_CURVE_COST = 0.5  # the log-likelihood that a form must gain over the values themselves
_FORM_MEMORY, _SIZE_MEMORY, _SHAPE_MEMORY, _VOLATILITY_MEMORY = 300.0, 100.0, 500.0, 12.0
_HASTE, _FEWEST_ERRORS = 3.0, 4
_TRIAL_SURPRISE = 3.0  # a path further out than this many sizes has met a change in the series
_ASSUMED_PATHS = 6.0  # what the members' own account of their growth is worth
_CAUTION, _TREND_CAUTION = 1.3, 3.0  # on that account, which takes each member to be right
_CELLS_PER_OCTAVE, _OCTAVES_BELOW, _N_CELLS = 8, 8, 128
_ASSUMED_ERRORS = 8.0


class Margins(NamedTuple):
    """Arrays by channel.

    In `forms`, ``error``, ``recent`` and ``last`` are sizes of the one-step errors, and the rest
    gives the form's likelihood. In `bands`, ``growth`` is the error over that of one step.
    """

    forms: Array  # (channels, forms)
    bands: Array  # (channels, bands)
    shapes: Array  # histograms of error over size, for one step and for more, on a logarithmic axis

    def memory(self) -> Memory:
        """Return views of the state."""
        parts = fields_of(self.forms, "form") | fields_of(self.bands, "band")
        return parts | {"shapes": self.shapes}


def start_margins(n_channels: int) -> Margins:
    """Return margins that have seen no error."""
    edges = 2.0 ** (np.arange(1, _N_CELLS + 1) / _CELLS_PER_OCTAVE - _OCTAVES_BELOW)
    # Until errors arrive, they are taken to follow Student's t with four degrees of freedom.
    assumed = np.diff(edges * (6 + edges**2) / (4 + edges**2) ** 1.5, prepend=0.0)
    return Margins(
        forms=records(
            (n_channels, 3), error=float, recent=float, last=float, relative=float, log_unit=float
        ),
        bands=records((n_channels, N_BANDS), growth=float, worth=float),
        shapes=np.tile(_ASSUMED_ERRORS * assumed, (n_channels, 2, 1)),
    )


@subroutine
def note_errors(
    margins: Margins, column: Any, channel: int, band: int, piece: Array, count: int, share: float
) -> None:
    """Record the first `count` errors in `piece`, as this `share` of an independent path."""
    forms, bands, shapes = margins
    own, chosen = bands[channel, band], _best_form(forms, bands[channel, 0].worth, column, channel)
    unit = forms[channel, chosen].error
    if band and (bands[channel, 0].worth < _FEWEST_ERRORS or unit <= LEAST_SIZE):
        return
    expected = own.growth * unit if band else _one_step_size(forms[channel, chosen])
    most = math.inf
    if band:
        most = _TRIAL_SURPRISE * unit * max(max(own.growth, bands[channel, band - 1].growth), 1.0)
    mean = 0.0
    for k in range(count):
        piece[k].miss = _distance(piece[k].truth, piece[k].forecast, chosen, column.zero)
        mean += piece[k].miss / count
    if mean <= most and own.worth > (1 if band else 0):
        # Many places on one path tell more of the shape than one does.
        far, worth = min(band, 1), share * math.sqrt(count)
        for cell in range(_N_CELLS):
            kept = shapes[channel, far, cell] * (1 - worth / _SHAPE_MEMORY)
            shapes[channel, far, cell] = kept if kept > 1e-100 else 0.0  # subnormals are slow
        for k in range(count):
            cell = _cell_of(piece[k].miss / max(expected, LEAST_SIZE))
            shapes[channel, far, cell] += worth / count
    if band:
        growth = min(mean, most) / unit
        own.growth += forgetting(share, own.worth, 2.0, _SIZE_MEMORY) * (growth - own.growth)
    else:
        for form in range(_n_forms(column)):
            _note_one_step(forms[channel, form], form, column.zero, piece[0], own.worth)
    own.worth += share


@subroutine
def find_bounds(
    margins: Margins,
    weights: Array,
    responses: Array,
    column: Any,
    channel: int,
    ahead: int,
    level: float,
    value: float,
) -> tuple[float, float]:
    """Return the bounds of a forecast `value` this far `ahead`, which hold with chance `level`."""
    forms, bands, shapes = margins
    if not bands[channel, 0].worth:
        return -math.inf, math.inf
    form = _best_form(forms, bands[channel, 0].worth, column, channel)
    own = forms[channel, form]
    width = _one_step_size(own) * _quantile(shapes, channel, 0, level)
    unit = own.error * _quantile(shapes, channel, 1, level) if ahead else 0.0
    # Each sample on the way adds its error's response to the variance, and trials correct the sum.
    # Join the middles of the bands by straight lines on logarithmic axes.
    at, growth, band = 1.0, 1.0, 0
    while at < ahead + 1:
        band, next_at = min(band + 1, N_BANDS - 1), 2 * at - 0.5 if band else 2.0
        response = _response(weights, responses, channel, band, (at + next_at) / 2)
        growth = math.sqrt(growth * growth + _CAUTION * (next_at - at) * response * response)
        tried = bands[channel, band]
        if tried.worth and next_at < LONGEST_TRIAL:
            growth *= (tried.growth / growth) ** (tried.worth / (tried.worth + _ASSUMED_PATHS))
        growth = max(growth, LEAST_SIZE)
        if unit * growth > width > 0:
            share = min(math.log((ahead + 1) / at) / math.log(next_at / at), 1.0)
            width *= (unit * growth / width) ** share
        at = next_at
    if form == _LOGS:
        width = min(width, -column.zero * _WIDEST_LOG)
    middle = _into(value, form, column.zero)
    lower = _out_of(middle - width, form, column.zero)
    return min(lower, value), max(_out_of(middle + width, form, column.zero), value)


@subroutine
def _response(weights: Array, responses: Array, channel: int, band: int, lag: float) -> float:
    """Return the share of an error that stays in the forecast `lag` samples later."""
    total = 0.0
    for member in range(weights.shape[2]):
        own = responses[channel, member]
        total += weights[channel, band, member] * (
            own.level + _TREND_CAUTION * own.trend * lag / (1 + own.damping * lag)
        )
    return total


@subroutine
def _note_one_step(own: Any, form: int, zero: float, place: Any, count: float) -> None:
    size = _distance(place.truth, place.forecast, form, zero)
    if count > _FEWEST_ERRORS and own.error > LEAST_SIZE:
        size = min(size, SURPRISE * max(_one_step_size(own), own.last))
    own.last = size
    own.error += forgetting(1.0, count, _HASTE, _SIZE_MEMORY) * (size - own.error)
    own.recent += forgetting(1.0, count, _HASTE, _VOLATILITY_MEMORY) * (size - own.recent)
    log_unit = form / 2 * math.log(_ratio(place.forecast, zero)) if form else 0.0
    relative = abs(place.truth - place.forecast) * math.exp(-log_unit)
    rate = forgetting(1.0, count, _HASTE, _FORM_MEMORY)
    own.relative += rate * (relative - own.relative)
    own.log_unit += rate * (log_unit - own.log_unit)


@subroutine
def _n_forms(column: Any) -> int:
    """Roots need a series that has never been negative, and logarithms a positive one."""
    if column.zeros < 0 or not -_FARTHEST_ZERO < column.zero < 0:
        return _VALUES + 1
    return _ROOTS + 1 if column.zeros else _LOGS + 1


@subroutine
def _best_form(forms: Array, count: float, column: Any, channel: int) -> int:
    """Return the form under which the one-step errors are likeliest, by Laplace's law."""
    best, least = _VALUES, math.inf
    for form in range(_n_forms(column)):
        own = forms[channel, form]
        cost = min(count, _FORM_MEMORY) * (math.log(own.relative + LEAST_SIZE) + own.log_unit)
        cost += _CURVE_COST if form else 0.0
        if cost < least:
            best, least = form, cost
    return best


@subroutine
def _one_step_size(own: Any) -> float:
    return 0.4 * own.error + 0.6 * own.recent


@subroutine
def _ratio(value: float, zero: float) -> float:
    return max(1 - value / zero, 0.0) + _KNEE


@subroutine
def _into(value: float, form: int, zero: float) -> float:
    """Return `value` in a form, whose slope is one at the mean."""
    if form == _VALUES:
        return value
    ratio = _ratio(value, zero)
    return -zero * (math.log(ratio) if form == _LOGS else 2 * math.sqrt(ratio))


@subroutine
def _out_of(value: float, form: int, zero: float) -> float:
    if form == _VALUES:
        return value
    half = max(value / -zero / 2, 0.0)
    ratio = math.exp(value / -zero) if form == _LOGS else half * half
    return zero - zero * max(ratio - _KNEE, 0.0)


@subroutine
def _distance(truth: float, forecast: float, form: int, zero: float) -> float:
    return abs(_into(truth, form, zero) - _into(forecast, form, zero))


@subroutine
def _cell_of(ratio: float) -> int:
    cell = _CELLS_PER_OCTAVE * (math.log2(max(ratio, 1e-100)) + _OCTAVES_BELOW)
    return int(min(cell, _N_CELLS - 1.0)) if cell > 0 else 0


@subroutine
def _quantile(shapes: Array, channel: int, far: int, level: float) -> float:
    beyond = 0.0
    for cell in range(_N_CELLS):
        beyond += (1 - level) * shapes[channel, far, cell]
    cell = _N_CELLS - 1
    while cell and shapes[channel, far, cell] < beyond:
        beyond -= shapes[channel, far, cell]
        cell -= 1
    last = shapes[channel, far, cell]
    place = cell + 1 - (beyond / last if last > beyond else 1.0)
    return 2.0 ** (place / _CELLS_PER_OCTAVE - _OCTAVES_BELOW)
