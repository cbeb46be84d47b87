"""Fitting a record: least squares for one structure, and the search for the likeliest.

All of it is *work*: generators that pause often, and yield roughly the microseconds that they have
used. That is counted, never measured, so how the work is spread does not depend on the machine.
"""

import functools
import math
from collections.abc import Generator, Iterable, Sequence
from itertools import product
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.linalg import lapack

from neurodyn._checks import Array
from neurodyn.applications._adaptive.structure import MOST_DELAY, Structure, step_response
from neurodyn.applications._screen import RESOLUTION

T = TypeVar("T")
Work = Generator[float, None, T]

# An input's effect stands out if it beats the outputs' own past by this much in the score, and its
# gain and the outputs' movement are these many deviations.
_EVIDENCE, _GAIN_DEVIATIONS, _MOVEMENT_DEVIATIONS = 20.0, 6.0, 3.0
# The plainest form is kept if its errors' variance and its step response are this near the best's.
_PLAIN_VARIANCE, _PLAIN_RESPONSE = 4.0, 0.2
_CLEAR_CHANGE = 20.0  # as a ratio of variances
# The weight of a prior that the outputs die away: in errors' variances, and at most in their own.
_FADING, _MOST_FADING = 100.0, 1e-3
_DELAYS = np.unique(np.round(np.r_[0, np.geomspace(1, MOST_DELAY, 21)])).astype(int).tolist()
# In a factorisation: the products between pauses, and in a microsecond.
_PRODUCTS_AT_ONCE, _PRODUCTS_PER_MICROSECOND = 200_000, 1500


class Fit(NamedTuple):
    """A linear model of the step from a point's first outputs to the next outputs."""

    structure: Structure
    slopes: Array
    constant: Array
    variance: Array  # of each output's errors
    n_samples: int
    mean: Array  # of the points
    covariance: Array
    n_effective: int  # the inputs whose effect stands out from the noise

    @property
    def is_clear(self) -> bool:
        """Whether an output's change in a single sample stands out from the noise."""
        explained = (self.slopes.dot(self.covariance) * self.slopes).sum(axis=1)
        return bool((explained > _CLEAR_CHANGE * self.variance).any())

    def response(self, length: int) -> Array:
        """Return the step responses at times up to `length`, as (times, outputs, inputs)."""
        p, width = self.slopes.shape
        P, S, G = self.structure.realisation(p, width // self.structure.lags - p)
        states = step_response(S + G.dot(self.slopes).dot(P), length)
        return states[:, -p:] if self.structure.smoothing else states[:, :p]


class Search:
    """Finds the structure that makes a record most likely, with a penalty for each weight.

    Row k of the inputs, counted from the end, was applied after that row of the outputs. The chains
    start from zero, and a free weight on each lag's impulse response makes up for that. A fit that
    errs by more than `largest_error` has met a fault in the record, and shows no effect.
    """

    def __init__(self, ys: Array, us: Array, largest_error: Array) -> None:
        self.count, self.p, self.m = len(ys) - 1, ys.shape[1], us.shape[1]
        self._origin = np.concatenate([[0.0], ys[-1], us[-1]])
        self._ys, self._us = np.subtract(ys, ys[-1], order="C"), np.subtract(us, us[-1], order="C")
        self._spread = self._ys[1:].var(axis=0)
        self._floor = RESOLUTION**2 * self._spread + (1e-14 * ys[-1]) ** 2 + 1e-200
        self._ceiling = largest_error**2 + 2 * self._floor
        self._factors: dict[Structure, Array] = {}
        self._scored: dict[tuple[int, int], list[float]] = {}

    def best(self, orders: range, guess: Structure) -> Work[Fit]:
        """Return the best fit that a search from `guess` finds, or the plainest if it will do."""
        orders = orders[: max(self.count // (3 * (self.p + self.m + 1)) - orders[0] + 1, 1)]
        smoothings = [0, *(2**k for k in range(12) if 8 * 2**k <= self.count)]
        delays = [guess.delay, *(each for each in _DELAYS if 2 * each <= len(self._us))]
        likeliest = functools.partial(self._likeliest, orders[-1])
        best = yield from likeliest(orders, product([guess.delay], smoothings))
        best = yield from likeliest(orders, product(delays, [best.smoothing]))
        best = yield from likeliest(orders, product([best.delay], smoothings))
        for lags in orders:  # spare lags can mimic a dead time, so each order's own is sought
            own = yield from likeliest([lags], self._scored)
            stride = own.delay // 4 + 1
            while stride:
                near = [min(max(own.delay + k * stride, 0), MOST_DELAY) for k in (-1, 0, 1)]
                own = yield from likeliest([lags], product(near, [best.smoothing]))
                stride //= 2
        best = yield from likeliest(orders, self._scored)
        found, plain = (yield from self.fit(best)), Structure(orders[0])
        if best == plain or best.delay or not found.n_effective:
            return found
        simple = (yield from self.fit(plain))._replace(n_effective=found.n_effective)
        ours, theirs = simple.response(self.count // 2), found.response(self.count // 2)
        sizes = np.abs(theirs).max(axis=(0, 2))[:, None]
        is_alike = (np.abs(ours - theirs) <= _PLAIN_RESPONSE * sizes).all()
        # Among many outputs some hardly move, and their responses agree in no two fits.
        will_do = (any if self.p > 1 else all)([is_alike, simple.is_clear])
        is_close = (simple.variance <= _PLAIN_VARIANCE * found.variance).all()
        yield 250
        return simple if will_do and is_close else found

    def _likeliest(
        self, longest: int, orders: Sequence[int], forms: Iterable[tuple[int, int]]
    ) -> Work[Structure]:
        """Return the best of these orders, with any of these pairs of dead time and smoothing."""
        scores = []
        for form in forms:
            if form not in self._scored:
                R = yield from self._factor(Structure(longest, *form))
                extra = math.log(self.count) * (2 * (form[0] > 0) + (form[1] > 0))
                self._scored[form] = [each + extra for each in self._scores(R, longest)]
            scores += [(self._scored[form][lags - 1], lags, *form) for lags in orders]
        return Structure(*min(scores)[1:])

    def _factor(self, structure: Structure) -> Work[Array]:
        """Return R of the QR factorisation of a constant, the chains and the next outputs."""
        if structure in self._factors:
            return self._factors[structure]
        p, chains = self.p, np.zeros((structure.lags, 1 + self.p + self.m))
        width = 1 + chains.size + p
        R, most = np.zeros((width, width)), max(_PRODUCTS_AT_ONCE // width**2, width)
        for first in range(0, self.count, most):
            rows = min(most, self.count - first)
            table = np.ones((width, width + rows))
            table[:, :width], table[-p:, width:] = R.T, self._ys[first + 1 :][:rows].T
            structure.tabulate(self._ys, self._us, first, chains, table[1:-p, width:])
            R = _triangle(table.T)
            yield 35 + rows * width**2 / _PRODUCTS_PER_MICROSECOND
        self._factors[structure] = R
        return R

    def _scores(self, R: Array, lags: int) -> list[float]:
        """Return the score of each shorter chain too, since one factorisation gives them all."""
        width = (len(R) - 1 - self.p) // lags
        left = (R[::-1, -self.p :] ** 2).cumsum(axis=0)[::-1][1 + width :: width][:lags]
        misfits = np.log(left / self.count + self._floor).sum(axis=1).tolist()
        # The penalty grows as the weights use up the samples, which a short record would overfit.
        sizes = [1 + width * k for k in range(1, lags + 1)]
        cost = 1.5 * self.p * math.log(self.count)
        pairs = zip(misfits, sizes, strict=True)
        return [self.count * (each + cost * k / max(self.count - k, 1)) for each, k in pairs]

    def _regression(self, structure: Structure) -> Work[tuple[Array, Array, Array]]:
        """Return the means of the points and steps, and two factors with the rest of each."""
        p, places, free = self.p, structure.places(self.p, self.m), 1 + structure.lags
        R = yield from self._factor(structure)
        order = [0, *range(1, len(R) - p, 1 + p + self.m), *(1 + places).tolist(), *range(-p, 0)]
        R = R[:, order]
        R[:, -p:] -= R[:, free : free + p]
        R = _triangle(R)
        means = lapack.dtrtrs(R[:free, :free], R[:free, free:])[0][0]
        means[:-p] += self._origin[places % len(self._origin)]
        yield 50
        return means, R[free:, free:-p], R[free:, -p:]

    def fit(self, structure: Structure) -> Work[Fit]:
        """Return the least-squares model of this structure."""
        means, X, Y = yield from self._regression(structure)
        p, gram, width = self.p, X.T.dot(X), X.shape[1]
        inverse, n_weights = _pseudo_inverse(X), width + 1 + structure.lags
        slopes = inverse.dot(Y).T
        variance = ((Y - X.dot(slopes.T)) ** 2).sum(axis=0) / max(self.count - n_weights, 1)
        variance += self._floor
        doubts = np.outer(variance, (structure.effects(inverse.T, p) ** 2).sum(axis=0))
        is_sure = structure.effects(slopes, p) ** 2 > _GAIN_DEVIATIONS**2 * doubts
        count = int(is_sure[self._spread > _MOVEMENT_DEVIATIONS**2 * variance].any(axis=0).sum())
        yield 150 + width**2 / 4
        if count and (
            self.count < max(4 * structure.delay, 2.5 * n_weights)
            or (variance > self._ceiling).any()
            or (yield from self._evidence(structure)) < _EVIDENCE
        ):
            count = 0
        if structure == (1, 0, 0) and p > 1:
            # Drift would pass for unstable modes along directions that hardly move, so those fade.
            fading = np.minimum(_FADING * self.count * variance, _MOST_FADING * gram.diagonal()[:p])
            prior = np.sqrt(fading)[:, None] * np.eye(p, width)
            slopes = _pseudo_inverse(np.vstack([X, prior])).dot(np.vstack([Y, -prior[:, :p]])).T
            yield 100 + width**2 / 4
        mean, covariance = means[:width], gram / self.count
        constant = means[width:] - slopes.dot(mean)
        return Fit(structure, slopes, constant, variance, self.count, mean, covariance, count)

    def _evidence(self, structure: Structure) -> Work[float]:
        """Return by how much the inputs improve on the outputs' own past.

        Under feedback alone they do not, nor does a drift that happens to go with the probe.
        """
        p, width, without = self.p, 1 + self.p + self.m, math.inf
        lags = structure.lags + (self.count > 3 * (structure.lags + 1) * (p + 1))
        own = [0, *(1 + k for k in range(lags * width) if k % width <= p), *range(-p, 0)]
        for smoothing in {0, structure.smoothing // 2, structure.smoothing}:
            R = yield from self._factor(Structure(lags, 0, smoothing))
            without = min(without, *self._scores(_triangle(R[:, own]), lags))
        return without - self._scores((yield from self._factor(structure)), structure.lags)[-1]

    def advantage(self, fit: Fit, structure: Structure, slopes: Array) -> Work[float]:
        """Return the most by which a fit divides the variance of another model's errors."""
        _, X, Y = yield from self._regression(structure)
        variance = ((Y - X.dot(slopes.T)) ** 2).sum(axis=0) / self.count + self._floor
        return float((variance / fit.variance).max())


def _pseudo_inverse(X: Array) -> Array:
    """Return one that does not depend on the columns' units."""
    sizes = np.sqrt((X**2).sum(axis=0)) + 1e-150
    return np.linalg.pinv(X / sizes, 1e-11) / sizes[:, None]


def _triangle(table: Array) -> Array:
    """Return R of a QR factorisation, which may overwrite the table."""
    width = table.shape[1]
    return lapack.dgeqrf(table, overwrite_a=True)[0][:width] * _upper(width)


@functools.lru_cache(maxsize=16)
def _upper(width: int) -> Array:
    return np.tri(width, dtype=bool).T
