"""A score test for nonlinearity: whether products of past samples explain a channel's errors.

Networks cost about twice as much as all the other members, so they run only where it finds some.
"""

import functools
import itertools

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import array_type, compiled, subroutine, types
from neurodyn._native.vectors import dot, energy
from neurodyn.forecasting._analysis.least_squares import (
    MATRIX,
    centre_phases,
    project_out,
    take_out,
)

_PAIRED, _TRIPLED = 6, 3  # so many leading variables are multiplied by the others
_SIZE_MEMORY, _WORST_ERROR = 8, 2.5  # the latter in recent mean absolute errors
_CHANCE = 4.0  # the squared score that one term in twenty reaches by chance
_LEAST_GAIN = 0.01  # as a share of the squared error
_INDICES = array_type(int, 2)


def test_nonlinearity(
    past: Array, errors: Array, channel: int, season: int, places: Array, first: int, end: int
) -> float:
    """Return the evidence that products of some variables explain errors from `first` to `end`.

    Chance gives more than 1 once in a hundred times. `past` and `errors` are rings, and `places`
    holds each variable's column and lag, the likeliest first.
    """
    n, terms = end - first, _terms(len(places))
    if n < 4 * len(places):
        return 0.0
    # What is left of a season is a function of the past too, but not one for networks to learn.
    period = season if 0 < 2 * season <= n else 1
    score = compiled(_score, MATRIX, MATRIX, *[types.int64] * 3, _INDICES, _INDICES, MATRIX)
    work = np.empty((len(places) + 3, n))  # a constant, the variables, the errors and one term
    total = score(past, errors, channel, period, first, places, terms, work)
    critical_value = 0.8 * len(terms) ** 0.7  # fitted to simulations of linear series
    return (total - _LEAST_GAIN * n) / critical_value


@functools.cache
def _terms(count: int) -> Array:
    """Return the three factors of each term. Factor 0 is the constant."""
    variables = range(1, count + 1)
    pairs = [(0, i, j) for i in variables for j in variables if i == j or i < min(j, _PAIRED + 1)]
    triples = itertools.combinations_with_replacement(variables[:_TRIPLED], 3)
    return np.array([*pairs, *triples, *((i, i, i) for i in variables[_TRIPLED:])])


def _score(
    past: Array,
    errors: Array,
    channel: int,
    period: int,
    first: int,
    places: Array,
    terms: Array,
    work: Array,
) -> float:
    _gather(past, errors, channel, first, places, work)
    centre_phases(work[-2], period, work[-1])
    return _add_scores(terms, work, work.shape[1] - len(places) - period)


@subroutine
def _gather(
    past: Array, errors: Array, channel: int, first: int, places: Array, work: Array
) -> None:
    """Fill `work` with a constant, the variables, and the errors over their size at the time."""
    n, mask, size = work.shape[1], len(past) - 1, 0.0
    for k in range(len(places)):
        column, start = places[k, 0], first - places[k, 1]
        for t in range(n):
            work[k + 1, t] = past[(start + t) & mask, column]
    for t in range(n):
        error = errors[(first + t) & mask, channel]
        size += (abs(error) - size) / min(t + 1, _SIZE_MEMORY)
        work[0, t] = 1.0
        work[-2, t] = min(max(error / (size + 1e-100), -_WORST_ERROR), _WORST_ERROR)


@subroutine
def _add_scores(terms: Array, work: Array, freedom: int) -> float:
    """Add up how far each term's squared score is beyond chance: one strong term, or many weak."""
    basis, residual, term, n, total = work[:-2], work[-2], work[-1], work.shape[1], 0.0
    # Neighbouring samples are alike. Made orthogonal, they are a level, a slope, a curvature...
    variance = take_out(basis[:0], basis, residual) / max(freedom, 1)
    for k in range(len(terms)):
        a, b, c = basis[terms[k, 0]], basis[terms[k, 1]], basis[terms[k, 2]]
        for t in range(n):
            term[t] = a[t] * b[t] * c[t]
        project_out(basis, term)
        product = dot(term, residual, n)
        total += max(product * product / (variance * energy(term, n) + 1e-20) - _CHANCE, 0.0)
    return total
