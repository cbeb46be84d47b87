"""The exact flow of ``de/ds = -F(e)``, for any F, by tabulating its one trajectory.

The equation is autonomous, so every start lies on the same curve. With ``u = log(e)``, the time
along that curve is the integral over u of the local time constant ``e / F(e)``. A `FlowTable` holds
that integral and its inverse as piecewise polynomials, so that a flow is two look-ups, whatever the
length of the step. The same table gives compiled code the value of F, and an implicit step.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from neurodyn._checks import EPSILON, Array
from neurodyn._native.handles import contents, handle
from neurodyn._native.jit import array_type, compiled, kernel, subroutine, type_of

N_NODES = 16
NODES = (1 - np.cos(np.linspace(0, np.pi, N_NODES))) / 2  # Chebyshev points of [0, 1]
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(2 * NODES - 1, N_NODES - 1))
_TO_INTEGRAL = (
    chebyshev.chebvander(2 * NODES - 1, N_NODES) @ chebyshev.chebint(_TO_SERIES, lbnd=-1) / 2
)
_LOG_TINIEST = 870.0  # far enough for exp(-u) to be zero and exp(u) infinite
_MANY_PANELS = 8192

# A panel's rows. In Newton's form: the share of its duration that lies below u; the logarithm of
# the time constant at u; and the inverse of the first, whose nodes are the last row.
SHARE, LOG_TIME_CONSTANT, INVERSE, INVERSE_NODES = range(4)

# A time that was rounded down from the settling time must still give zero.
_JUST_BEFORE = 1 - 4 * EPSILON
_LOG_ZERO = -746.0


class FlowTable(NamedTuple):
    """Panels in u, each with the time as a polynomial in u, and u as a polynomial in the time."""

    edges: Array  # (panels + 1,) values of u
    # Time at the edges, counted from the bottom, from e = 1 and from the top. Where the law is
    # fast, a short step would vanish in the rounding of a time counted from far away.
    times: Array  # (3, panels + 1)
    durations: Array  # (panels,)
    polynomials: Array  # (panels, 4, nodes), with the rows named above
    reaches_zero: bool

    def times_at(self, sizes: Array) -> Array:
        """Return the three times at each of these sizes of residual, stacked on axis 0."""
        with np.errstate(divide="ignore"):
            u = np.clip(np.log(sizes), self.edges[0], self.edges[-1])
        panel = np.searchsorted(self.edges[1:-1], u, side="right")
        return self.times[:, panel] + self.durations[panel] * look_up(self, SHARE, panel, u)[0]


@kernel
def look_up(table: FlowTable, row: int, panel: Any, u: Any) -> tuple[Any, Any]:
    """Return a polynomial in u and its slope, for scalars in compiled code or arrays in Python."""
    width = table.edges[panel + 1] - table.edges[panel]
    place = (u - table.edges[panel]) / width
    value, slope = table.polynomials[panel, row, N_NODES - 1], 0.0
    for i in range(N_NODES - 2, -1, -1):
        slope = slope * (place - NODES[i]) + value
        value = value * (place - NODES[i]) + table.polynomials[panel, row, i]
    return value, slope / width


def build_flow_table(
    time_constant: Callable[[Array], Array], *, reaches_zero: bool, leaves_infinity: bool
) -> FlowTable:
    """Tabulate a law from its time constant at each u, halving panels until they resolve it."""
    with np.errstate(all="ignore"):
        below = _outwards(time_constant, -1.0, reaches_zero)
        edges = np.concatenate([below[::-1], [0.0], _outwards(time_constant, 1.0, leaves_infinity)])
        lefts, widths, tolerance = edges[:-1], np.diff(edges), 2 * EPSILON
        finished = []
        while len(lefts):
            if len(lefts) > _MANY_PANELS:  # halving is chasing the rounding noise of the function
                tolerance *= 100
            errors, *tables = _fit_panels(time_constant, lefts, widths)
            resolved = errors <= tolerance
            finished.append([column[resolved] for column in (lefts, *tables)])
            lefts, widths = lefts[~resolved], widths[~resolved] / 2
            if np.any(widths < EPSILON**2) or tolerance > 1:
                raise ValueError("activation must be finite and positive for positive residuals.")
            lefts, widths = np.concatenate([lefts, lefts + widths]), np.tile(widths, 2)
    columns = [np.concatenate(column) for column in zip(*finished, strict=True)]
    order = np.argsort(columns[0])
    lefts, durations, values, fractions, inverse = (column[order] for column in columns)
    origins = [0, int(np.searchsorted(lefts, 0.0)), len(lefts)]
    times = np.array([_count_from(origin, durations) for origin in origins])
    nodes = np.broadcast_to(NODES, fractions.shape)
    rows = [_divided_differences(nodes, each) for each in (fractions, np.log(values))]
    polynomials = np.ascontiguousarray(np.stack([*rows, inverse, fractions], axis=1))
    return FlowTable(np.append(lefts, edges[-1]), times, durations, polynomials, reaches_zero)


def _outwards(time_constant: Callable[[Array], Array], direction: float, converges: bool) -> Array:
    # A convergent time integral is followed past the range of floats: near r = 1, much of the
    # settling time is spent below 1e-308.
    grid = direction * np.concatenate([2.0 ** np.arange(-20, 0), 2.0 ** np.arange(0, 64, 0.25)])
    usable = (np.abs(np.log(time_constant(grid))) < 680) & (
        converges | (np.abs(grid) < _LOG_TINIEST)
    )
    grid = grid[np.logical_and.accumulate(usable)]
    if not len(grid):
        raise ValueError("activation is too steep or too flat near 1 to be integrated.")
    return grid


def _fit_panels(
    time_constant: Callable[[Array], Array], lefts: Array, widths: Array
) -> tuple[Array, ...]:
    values = time_constant(lefts[:, None] + widths[:, None] * NODES)
    integrals = values @ _TO_INTEGRAL.T
    fractions = integrals / integrals[:, -1:]
    fractions[:, 0] = 0.0
    inverse = _divided_differences(fractions, np.broadcast_to(NODES, fractions.shape))
    # The last Chebyshev coefficients of each polynomial estimate its error, as a share of the
    # width. Rounding u and the time constant sets a floor.
    tails = np.abs(values @ _TO_SERIES[-2:].T).max(axis=1) / values.min(axis=1) / N_NODES
    tails += np.abs(inverse[:, -1]) * 2 / 4.0 ** (N_NODES - 1)
    floors = 1 + np.abs(lefts) + np.abs(np.log(values[:, 0]))
    return tails * widths / floors, integrals[:, -1] * widths, values, fractions, inverse


def _count_from(origin: int, durations: Array) -> Array:
    below = -np.cumsum(durations[:origin][::-1])[::-1]
    return np.concatenate([below, [0.0], np.cumsum(durations[origin:])])


def _divided_differences(nodes: Array, values: Array) -> Array:
    x, terms = np.array(nodes.T, order="C"), np.array(values.T, order="C")
    for level in range(1, N_NODES):
        terms[level:] = (terms[level:] - terms[level - 1 : -1]) / (x[level:] - x[:-level])
    return terms.T


class Trajectory:
    """The flow from one array of residuals: call it with a 1-D array of ``gain * t``.

    The result stacks the residuals on axis 0. All work that depends on the start alone is done
    once, here, and a call then costs one polynomial and one exponential for each entry.
    """

    def __init__(self, table: FlowTable, start: Array) -> None:
        self._shape = start.shape
        self._phases = np.sign(start).ravel()
        sizes = np.abs(start).ravel()
        times = table.times_at(sizes)
        origins = np.abs(times).argmin(axis=0)
        starts = np.stack([sizes, np.choose(origins, times), times[0]], axis=1)
        self._start = handle((table, origins, np.ascontiguousarray(starts), self._phases))
        kind, dtype = type_of(self._start), self._phases.dtype
        elapsed, out = array_type(np.float64, 2, "A", readonly=True), array_type(dtype, 2)
        self._advance = compiled(_advance_all, kind, elapsed, out)

    def __call__(self, elapsed: Array) -> Array:
        """Return the residuals after each of the times `elapsed`, at unit gain."""
        elapsed = np.asarray(elapsed, np.float64)
        if elapsed.ndim != 1:
            raise ValueError(f"elapsed must be a 1-D array, but its shape is {elapsed.shape}.")
        return self._residuals(elapsed[:, None])

    def at(self, elapsed: float) -> Array:
        """Return the residuals after one time."""
        residuals = np.empty((1, len(self._phases)), self._phases.dtype)
        self._advance(self._start, np.array(elapsed, float, ndmin=2), residuals)
        return residuals.reshape(self._shape)

    def entrywise(self, elapsed: Array) -> Array:
        """Return the residuals when each entry has run for its own time."""
        elapsed = np.broadcast_to(np.asarray(elapsed, np.float64), self._shape)
        return self._residuals(elapsed.reshape(1, -1))[0]

    def _residuals(self, elapsed: Array) -> Array:
        residuals = np.empty((len(elapsed), len(self._phases)), self._phases.dtype)
        self._advance(self._start, elapsed, residuals)
        return residuals.reshape(len(elapsed), *self._shape)


@subroutine
def flow_size(table: FlowTable, size: float, elapsed: float) -> float:
    """Return what a residual of modulus `size` has become after ``gain * t = elapsed``."""
    if not size > 0:
        return size
    panel, u = _locate(table, math.log(size))
    offset = table.durations[panel] * look_up(table, SHARE, panel, u)[0]
    origin = 0
    for other in range(1, 3):
        if abs(table.times[other, panel] + offset) < abs(table.times[origin, panel] + offset):
            origin = other
    time, remaining = table.times[origin, panel] + offset, table.times[0, panel] + offset
    return _advance(table, origin, size, time, remaining, elapsed)


@subroutine
def secant_slope(table: FlowTable, size: float) -> float:
    """Return ``F(size) / size``, or 0 at 0, so that F of a residual is this times the residual."""
    if not size > 0:
        return 0.0
    panel, u = _locate(table, math.log(size))
    return np.exp(-look_up(table, LOG_TIME_CONSTANT, panel, u)[0])


@subroutine
def implicit_share(table: FlowTable, size: float, elapsed: float) -> float:
    """Return ``e / size`` for the e that solves ``e + elapsed * F(e) = size``."""
    if not size > 0:
        return 0.0
    # Newton's method on log(e), where the equation is nearly linear, inside a shrinking bracket.
    target = math.log(size)
    low, high, u = _LOG_ZERO, target, target
    for _ in range(100):
        panel, inside = _locate(table, u)
        log_constant, slope = look_up(table, LOG_TIME_CONSTANT, panel, inside)
        pull = min(elapsed * np.exp(-log_constant), 1e300)
        excess = u + math.log1p(pull) - target
        if excess > 0:
            high = u
        else:
            low = u
        step = excess / max(1 - slope * pull / (1 + pull), 1e-12)
        if abs(step) < 1e-7:  # the error after this step is about its square
            return math.exp(u - step - target)
        u = u - step if low < u - step < high else (low + high) / 2
    return math.exp(u - target)


@kernel
def _locate(table: FlowTable, u: float) -> tuple[int, float]:
    low, high = 0, len(table.durations)
    u = min(max(u, table.edges[0]), table.edges[high])
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if table.edges[middle] <= u else (low, middle)
    return low, u


@kernel
def _advance(
    table: FlowTable, origin: int, size: float, time: float, remaining: float, elapsed: float
) -> float:
    if not elapsed > 0:
        return size
    if table.reaches_zero and elapsed >= remaining * _JUST_BEFORE:
        return 0.0
    time -= elapsed
    panel, high = 0, len(table.durations)
    while high - panel > 1:
        middle = (panel + high) >> 1
        if table.times[origin, middle] <= time:
            panel = middle
        else:
            high = middle
    share = max((time - table.times[origin, panel]) / table.durations[panel], 0.0)
    place = table.polynomials[panel, INVERSE, N_NODES - 1]
    for i in range(N_NODES - 2, -1, -1):
        place *= share - table.polynomials[panel, INVERSE_NODES, i]
        place += table.polynomials[panel, INVERSE, i]
    later = np.exp(table.edges[panel] + (table.edges[panel + 1] - table.edges[panel]) * place)
    return later if later < size else size


def _advance_all(start: Any, elapsed: Array, residuals: Array) -> None:
    _fill_residuals(start, elapsed, residuals)


@kernel
def _fill_residuals(start: Any, elapsed: Array, residuals: Array) -> None:
    table, origins, starts, phases = contents(start)
    stride = 1 if elapsed.shape[1] > 1 else 0
    for k in range(residuals.shape[0]):
        for j in range(residuals.shape[1]):
            residuals[k, j] = phases[j] * _advance(
                table, origins[j], starts[j, 0], starts[j, 1], starts[j, 2], elapsed[k, j * stride]
            )
