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

from neurodyn._checks import EPSILON, Array
from neurodyn._native.jit import kernel

N_NODES = 16
NODES = (1 - np.cos(np.linspace(0, np.pi, N_NODES))) / 2  # Chebyshev points of [0, 1]
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(2 * NODES - 1, N_NODES - 1))
_TO_INTEGRAL = (
    chebyshev.chebvander(2 * NODES - 1, N_NODES) @ chebyshev.chebint(_TO_SERIES, lbnd=-1) / 2
)
_LOG_TINIEST = 870.0  # far enough for exp(-u) to be zero and exp(u) infinite
_MANY_PANELS = 8192

# A panel's rows. In Newton's form: the share of its duration that lies below u; the logarithm of
# the slowness at u; and the inverse of the first, whose nodes are the last row.
SHARE, LOG_SLOWNESS, INVERSE, INVERSE_NODES = range(4)


class Clock(NamedTuple):
    """Panels in u, each with the time as a polynomial in u, and u as a polynomial in the time."""

    edges: Array  # (panels + 1,) values of u
    # Time at the edges, counted from the bottom, from e = 1 and from the top. Where the law is
    # fast, a short step would vanish in the rounding of a time counted from far away.
    readings: Array  # (3, panels + 1)
    durations: Array  # (panels,)
    polynomials: Array  # (panels, 4, nodes), with the rows named above
    reaches_zero: bool

    def read(self, sizes: Array) -> Array:
        """Return the three readings at each of these sizes of residual, stacked on axis 0."""
        with np.errstate(divide="ignore"):
            u = np.clip(np.log(sizes), self.edges[0], self.edges[-1])
        panel = np.searchsorted(self.edges[1:-1], u, side="right")
        return self.readings[:, panel] + self.durations[panel] * look_up(self, SHARE, panel, u)[0]


@kernel
def look_up(clock: Clock, row: int, panel: Any, u: Any) -> tuple[Any, Any]:
    """Return a polynomial in u and its slope, for scalars in compiled code or arrays in Python."""
    width = clock.edges[panel + 1] - clock.edges[panel]
    place = (u - clock.edges[panel]) / width
    value, slope = clock.polynomials[panel, row, N_NODES - 1], 0.0
    for i in range(N_NODES - 2, -1, -1):
        slope = slope * (place - NODES[i]) + value
        value = value * (place - NODES[i]) + clock.polynomials[panel, row, i]
    return value, slope / width


def build_clock(
    slowness: Callable[[Array], Array], *, reaches_zero: bool, leaves_infinity: bool
) -> Clock:
    """Tabulate a law from its slowness as a function of u, halving panels until they resolve it."""
    with np.errstate(all="ignore"):
        below = _outwards(slowness, -1.0, reaches_zero)
        edges = np.concatenate([below[::-1], [0.0], _outwards(slowness, 1.0, leaves_infinity)])
        lefts, widths, tolerance = edges[:-1], np.diff(edges), 2 * EPSILON
        finished = []
        while len(lefts):
            if len(lefts) > _MANY_PANELS:  # halving is chasing the rounding noise of the function
                tolerance *= 100
            errors, *tables = _fit_panels(slowness, lefts, widths)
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
    readings = np.array([_count_from(origin, durations) for origin in origins])
    nodes = np.broadcast_to(NODES, fractions.shape)
    rows = [_divided_differences(nodes, each) for each in (fractions, np.log(values))]
    polynomials = np.ascontiguousarray(np.stack([*rows, inverse, fractions], axis=1))
    return Clock(np.append(lefts, edges[-1]), readings, durations, polynomials, reaches_zero)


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
) -> tuple[Array, ...]:
    values = slowness(lefts[:, None] + widths[:, None] * NODES)
    integrals = values @ _TO_INTEGRAL.T
    fractions = integrals / integrals[:, -1:]
    fractions[:, 0] = 0.0
    inverse = _divided_differences(fractions, np.broadcast_to(NODES, fractions.shape))
    # The last Chebyshev coefficients of each polynomial estimate its error, as a share of the
    # width. Rounding u and the slowness sets a floor.
    tails = np.abs(values @ _TO_SERIES[-2:].T).max(axis=1) / values.min(axis=1) / N_NODES
    tails += np.abs(inverse[:, -1]) * 2 / 4.0 ** (N_NODES - 1)
    floors = 1 + np.abs(lefts) + np.abs(np.log(values[:, 0]))
    return tails * widths / floors, integrals[:, -1] * widths, values, fractions, inverse


def _count_from(origin: int, durations: Array) -> Array:
    below = -np.cumsum(durations[:origin][::-1])[::-1]
    return np.concatenate([below, [0.0], np.cumsum(durations[origin:])])


def _divided_differences(nodes: Array, values: Array) -> Array:
    x, table = np.array(nodes.T, order="C"), np.array(values.T, order="C")
    for level in range(1, N_NODES):
        table[level:] = (table[level:] - table[level - 1 : -1]) / (x[level:] - x[:-level])
    return table.T
