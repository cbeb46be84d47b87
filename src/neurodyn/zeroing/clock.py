"""The exact flow of ``de/ds = -F(e)``, for any F, by tabulating its one trajectory.

The equation is autonomous, so every start lies on the same curve. With ``u = log(e)``, the time
along that curve is the integral of the *slowness* ``e / F(e)`` over u. A `Clock` holds that
integral and its inverse as piecewise polynomials, so that a flow is two look-ups, whatever the
length of the step.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from neurodyn._checks import Array
from neurodyn._jit import array_type, compiled, kernel

_N_NODES = 16
_NODES = (1 - np.cos(np.linspace(0, np.pi, _N_NODES))) / 2  # Chebyshev points of [0, 1]
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(2 * _NODES - 1, _N_NODES - 1))
_TO_INTEGRAL = (
    chebyshev.chebvander(2 * _NODES - 1, _N_NODES) @ chebyshev.chebint(_TO_SERIES, lbnd=-1) / 2
)
_EPSILON = float(np.finfo(float).eps)
_LOG_TINIEST = 870.0  # far enough for exp(-u) to be zero and exp(u) infinite
_MANY_PANELS = 8192


class Clock(NamedTuple):
    """Panels in u, each with the time as a polynomial in u, and u as a polynomial in the time."""

    edges: Array  # (panels + 1,) values of u
    # Time at the edges, counted from the bottom, from e = 1 and from the top. Where the law is
    # fast, a short step would vanish in the rounding of a time counted from far away.
    readings: Array  # (3, panels + 1)
    durations: Array  # (panels,)
    fractions: Array  # (panels, nodes) share of the duration that lies below each node
    forward: Array  # (panels, nodes) divided differences of that share
    inverse: Array  # (panels, nodes) divided differences of the share of the width
    reaches_zero: bool

    def read(self, magnitudes: Array) -> Array:
        """Return the three readings at each of these sizes of residual, stacked on axis 0."""
        with np.errstate(divide="ignore"):
            u = np.clip(np.log(magnitudes), self.edges[0], self.edges[-1])
        panel = np.searchsorted(self.edges[1:-1], u, side="right")
        place = (u - self.edges[panel]) / (self.edges[panel + 1] - self.edges[panel])
        nodes = np.broadcast_to(_NODES, self.forward.shape)
        share = _interpolate(nodes, self.forward, panel, place)
        return self.readings[:, panel] + self.durations[panel] * share


class Trajectory:
    """The flow from one array of residuals: call it with a 1-D array of ``gain * t``.

    The result stacks the residuals on axis 0. All work that depends on the start alone is done
    once, here, and a call then costs one polynomial and one exponential for each entry.
    """

    def __init__(self, clock: Clock, start: Array) -> None:
        self._shape = start.shape
        self._phases = np.sign(start).ravel()
        magnitudes = np.abs(start).ravel()
        readings = clock.read(magnitudes)
        origins = np.abs(readings).argmin(axis=0)
        # Slightly early, so that a time rounded down from the settling time still gives zero.
        ends = readings[0] * (1 - 4 * _EPSILON) if clock.reaches_zero else readings[0] + np.inf
        starts = np.stack([magnitudes, np.choose(origins, readings), ends], axis=1)
        self._tables = (*clock[:4], clock.inverse, origins, np.ascontiguousarray(starts))
        self._advance = compiled(_advance, *_ADVANCE_TYPES)

    def __call__(self, elapsed: Array) -> Array:
        """Return the residuals after each of the times `elapsed`, at unit gain."""
        elapsed = np.asarray(elapsed, np.float64)
        if elapsed.ndim != 1:
            raise ValueError(f"elapsed must be a 1-D array, but its shape is {elapsed.shape}.")
        return self._residuals(elapsed[:, None])

    def entrywise(self, elapsed: Array) -> Array:
        """Return the residuals when each entry has run for its own time."""
        elapsed = np.broadcast_to(np.asarray(elapsed, np.float64), self._shape)
        return self._residuals(elapsed.reshape(1, -1))[0]

    def _residuals(self, elapsed: Array) -> Array:
        magnitudes = np.empty((len(elapsed), len(self._phases)))
        self._advance(*self._tables, elapsed, magnitudes)
        return (magnitudes * self._phases).reshape(len(elapsed), *self._shape)


def build_clock(
    slowness: Callable[[Array], Array], *, reaches_zero: bool, leaves_infinity: bool
) -> Clock:
    """Tabulate a law from its slowness as a function of u, halving panels until they resolve it."""
    with np.errstate(all="ignore"):
        below = _outwards(slowness, -1.0, reaches_zero)
        edges = np.concatenate([below[::-1], [0.0], _outwards(slowness, 1.0, leaves_infinity)])
        lefts, widths, tolerance = edges[:-1], np.diff(edges), 2 * _EPSILON
        finished = []
        while len(lefts):
            if len(lefts) > _MANY_PANELS:  # halving is chasing the rounding noise of the function
                tolerance *= 100
            errors, *tables = _fit_panels(slowness, lefts, widths)
            resolved = errors <= tolerance
            finished.append([column[resolved] for column in (lefts, *tables)])
            lefts, widths = lefts[~resolved], widths[~resolved] / 2
            if np.any(widths < _EPSILON**2) or tolerance > 1:
                raise ValueError("activation must be finite and positive for positive residuals.")
            lefts, widths = np.concatenate([lefts, lefts + widths]), np.tile(widths, 2)
    columns = [np.concatenate(column) for column in zip(*finished, strict=True)]
    order = np.argsort(columns[0])
    lefts, durations, fractions, inverse = (column[order] for column in columns)
    origins = [0, int(np.searchsorted(lefts, 0.0)), len(lefts)]
    readings = np.array([_count_from(origin, durations) for origin in origins])
    forward = _divided_differences(np.broadcast_to(_NODES, fractions.shape), fractions)
    edges = np.append(lefts, edges[-1])
    return Clock(edges, readings, durations, fractions, forward, inverse, reaches_zero)


def _outwards(slowness: Callable[[Array], Array], direction: float, converges: bool) -> Array:
    # A convergent time integral is followed past the range of floats: near r = 1, much of the
    # settling time is spent below 1e-308.
    grid = direction * np.concatenate([2.0 ** np.arange(-20, 0), 2.0 ** np.arange(0, 64, 0.25)])
    usable = (np.abs(np.log(slowness(grid))) < 680) & (converges | (np.abs(grid) < _LOG_TINIEST))
    grid = grid[np.logical_and.accumulate(usable)]
    if not len(grid):
        raise ValueError("activation is too steep or too flat near 1 to be integrated.")
    return grid


def _fit_panels(
    slowness: Callable[[Array], Array], lefts: Array, widths: Array
) -> tuple[Array, Array, Array, Array]:
    values = slowness(lefts[:, None] + widths[:, None] * _NODES)
    integrals = values @ _TO_INTEGRAL.T
    fractions = integrals / integrals[:, -1:]
    fractions[:, 0] = 0.0
    inverse = _divided_differences(fractions, np.broadcast_to(_NODES, fractions.shape))
    # The last Chebyshev coefficients of each polynomial estimate its error, as a share of the
    # width. Rounding u and the slowness sets a floor.
    tails = np.abs(values @ _TO_SERIES[-2:].T).max(axis=1) / values.min(axis=1) / _N_NODES
    tails += np.abs(inverse[:, -1]) * 2 / 4.0 ** (_N_NODES - 1)
    floors = 1 + np.abs(lefts) + np.abs(np.log(values[:, 0]))
    return tails * widths / floors, integrals[:, -1] * widths, fractions, inverse


def _count_from(origin: int, durations: Array) -> Array:
    below = -np.cumsum(durations[:origin][::-1])[::-1]
    return np.concatenate([below, [0.0], np.cumsum(durations[origin:])])


def _divided_differences(nodes: Array, values: Array) -> Array:
    x, table = np.array(nodes.T, order="C"), np.array(values.T, order="C")
    for level in range(1, _N_NODES):
        table[level:] = (table[level:] - table[level - 1 : -1]) / (x[level:] - x[:-level])
    return np.ascontiguousarray(table.T)


@kernel
def _interpolate(nodes: Array, differences: Array, panel: Any, x: Any) -> Any:
    # Serves scalars in compiled code and whole arrays in Python.
    value = differences[panel, _N_NODES - 1]
    for i in range(_N_NODES - 2, -1, -1):
        value = value * (x - nodes[panel, i]) + differences[panel, i]
    return value


@kernel
def _find_panel(readings: Array, origin: int, reading: float) -> int:
    low, high = 0, readings.shape[1] - 1
    while high - low > 1:
        middle = (low + high) >> 1
        if readings[origin, middle] <= reading:
            low = middle
        else:
            high = middle
    return low


def _advance(
    edges: Array,
    readings: Array,
    durations: Array,
    fractions: Array,
    inverse: Array,
    origins: Array,
    starts: Array,
    elapsed: Array,
    magnitudes: Array,
) -> None:
    stride = 1 if elapsed.shape[1] > 1 else 0
    for k in range(magnitudes.shape[0]):
        for j in range(magnitudes.shape[1]):
            time, size = elapsed[k, j * stride], starts[j, 0]
            if time > 0 and time >= starts[j, 2]:
                size = 0.0
            elif time > 0:
                reading = starts[j, 1] - time
                panel = _find_panel(readings, origins[j], reading)
                share = (reading - readings[origins[j], panel]) / durations[panel]
                place = _interpolate(fractions, inverse, panel, share if share > 0 else 0.0)
                later = np.exp(edges[panel] + (edges[panel + 1] - edges[panel]) * place)
                size = later if later < size else size
            magnitudes[k, j] = size


_VECTOR, _MATRIX = array_type(np.float64, 1), array_type(np.float64, 2)
_ADVANCE_TYPES = (
    *(_VECTOR, _MATRIX, _VECTOR, _MATRIX, _MATRIX, array_type(np.intp, 1), _MATRIX),
    *(array_type(np.float64, 2, "A", readonly=True), _MATRIX),
)
