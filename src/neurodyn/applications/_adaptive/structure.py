"""The form of a plant's model, and how a record of outputs and inputs decides it.

The next outputs are regressed on outputs and inputs that have passed through chains of equal lags.
With the lags' pole at zero those are past samples: an ARX model. A pole near one averages the noise
away, however fast the sampling. Either way the model's state is known exactly.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
import scipy

from neurodyn._checks import Array

MOST_ORDER, MOST_DELAY = 4, 1000
RESOLUTION = 1e-7  # of an output's size; below it, even exact data count as noise
# An input's effect stands out if it beats the outputs' own past by this much in the score, and its
# gain and the outputs' movement are these many deviations.
_EVIDENCE, _GAIN_DEVIATIONS, _MOVEMENT_DEVIATIONS = 20.0, 6.0, 3.0
# The plainest form is kept if its errors' variance and its step response are this near the best's.
_PLAIN_VARIANCE, _PLAIN_RESPONSE = 4.0, 0.2
_CLEAR_CHANGE = 20.0  # as a ratio of variances
_DELAYS = np.unique(np.round(np.r_[0, np.geomspace(1, MOST_DELAY, 21)])).astype(int).tolist()


class Structure(NamedTuple):
    """A chain's length, the dead time, and the time constant of a lag, in samples."""

    lags: int
    delay: int = 0
    smoothing: int = 0

    @property
    def pole(self) -> float:
        """The pole of each lag, which is also the observer's."""
        return self.smoothing / (1 + self.smoothing)

    @property
    def span(self) -> int:
        """The samples that an input takes to show in the state."""
        return self.delay + self.lags * self.smoothing

    def chain(self, signal: Array) -> list[Array]:
        """Return a signal after each lag, from rest at its first sample."""
        pole, stage, stages = self.pole, signal - signal[0], []
        for k in range(self.lags):
            stage = scipy.signal.lfilter([0, 1 - pole] if k else [1 - pole], [1, -pole], stage, 0)
            stages.append(stage + signal[0])
        return stages

    def points(self, ys: Array, us: Array) -> Array:
        """Return the regressors at each sample: the outputs' chain, older inputs, the newest.

        `us` ends with `ys`, and may start before it.
        """
        newest, *older = (_delayed(stage, self.delay, len(ys)) for stage in self.chain(us))
        return np.hstack([*self.chain(ys), *older, newest])

    def starts(self, length: int) -> list[Array]:
        """Return the transients by which the chains can differ from their true start."""
        return [each[1:] for each in self.chain(np.eye(length + 1, 1, -1))]

    def effects(self, slopes: Array) -> Array:
        """Return the sum of each input's weights for each output, which is its lasting effect."""
        p = len(slopes)
        return slopes[:, self.lags * p :].reshape(p, self.lags, -1).sum(axis=1)

    def realisation(self, p: int, m: int) -> tuple[Array, Array, Array]:
        """Return P, S and G. With ``v = [x; u]``, the point is ``P v`` and ``x⁺ = S v + G f``.

        f is the step from the first lag's outputs to the next outputs. The state is the point but
        for its newest input. With smoothing, the last such input and the outputs follow.
        """
        pole, past = self.pole, self.lags * p
        k = past + (self.lags - 1) * m
        n = k + (m + p) * (pole > 0)
        P, S, G = np.eye(k + m, n + m), np.zeros((n, n + m)), np.eye(n, p) * (1 - pole)
        P[k:] = pole * P[k:] + (1 - pole) * np.eye(m, n + m, n)
        sources = [*range(p), *range(past - p), *range(k, k + m), *range(past, k)][:k]
        S[:k] = pole * P[:k] + (1 - pole) * P[sources]
        if pole:
            S[k:], G[-p:] = np.r_[P[k:], P[:p]], np.eye(p)
        return P, S, G


def _delayed(signal: Array, delay: int, length: int) -> Array:
    """Return the last samples of a signal that comes late, and that rested before its start."""
    missing = length + delay - len(signal)
    if missing <= 0:
        return signal[-missing : len(signal) - delay]
    return np.r_[signal[:1].repeat(missing, axis=0), signal][:length]


class Fit(NamedTuple):
    """A linear model of a record."""

    structure: Structure
    weights: Array  # a row for each output, with the constant last
    points: Array
    changes: Array
    variance: Array  # of each output's errors
    n_effective: int  # the inputs whose effect stands out from the noise

    @property
    def is_clear(self) -> bool:
        """Whether an output's change in a single sample stands out from the noise."""
        return bool((self.changes.var(axis=0) > _CLEAR_CHANGE * self.variance).any())

    def response(self, length: int) -> Array:
        """Return the step responses at times up to `length`, as (times, outputs, inputs)."""
        p, lags = len(self.weights), self.structure.lags
        P, S, G = self.structure.realisation(p, (self.weights.shape[1] - 1) // lags - p)
        states = step_response(S + G @ self.weights[:, :-1] @ P, length)
        return states[:, -p:] if self.structure.smoothing else states[:, :p]


def step_response(AB: Array, length: float) -> Array:
    """Return the states' responses to steps of the inputs, at a few times up to `length`."""
    n, count = len(AB), min(math.ceil(length), 8)
    M, responses = np.r_[AB, np.eye(AB.shape[1])[n:]], [np.eye(AB.shape[1])[:, n:]]
    with np.errstate(all="ignore"):
        M = np.linalg.matrix_power(M, round(length / count))
        for _ in range(count):
            responses.append(M @ responses[-1])
    return np.nan_to_num(np.array(responses)[1:, :n]).clip(-1e50, 1e50)


def least_samples(lags: int, p: int, m: int) -> int:
    """Return the length of the shortest record that is worth fitting."""
    return 4 * (lags * (p + m) + 1)


class Search:
    """Finds the structure that makes a record most likely, with a penalty for each weight.

    Row k of the inputs, counted from the end, was applied after that row of the outputs.
    """

    def __init__(self, ys: Array, us: Array) -> None:
        self.ys, self.us = _tidied(ys), us
        self.count, (self.p, self.m) = len(ys) - 1, (ys.shape[1], us.shape[1])
        self._floor = (RESOLUTION * self.ys.std(axis=0)) ** 2 + (1e-14 * self.ys[0]) ** 2 + 1e-200
        self._chains: dict[Structure, tuple[list[Array], list[Array]]] = {}

    def best(self, orders: range, guess: Structure) -> Fit:
        """Return the best fit that a search from `guess` finds, or the plainest if it will do."""
        plain = Structure(orders[0])
        fitting = [n for n in orders if 3 * n * (self.p + self.m + 1) <= self.count] or orders[:1]

        @functools.cache
        def score(delay: int, smoothing: int) -> tuple[float, Structure]:
            scores = self._scores(Structure(fitting[-1], delay, smoothing), self.m)
            extra = math.log(self.count) * (2 * (delay > 0) + (smoothing > 0))
            return min((scores[n - 1] + extra, Structure(n, delay, smoothing)) for n in fitting)

        smoothings = [0, *(2**k for k in range(12) if 8 * 2**k <= self.count)]
        delays = [each for each in _DELAYS if 2 * each <= len(self.us)]
        best = min(score(guess.delay, smoothing) for smoothing in smoothings)[1]
        best = min(score(delay, best.smoothing) for delay in [*delays, guess.delay])[1]
        best = min(score(best.delay, smoothing) for smoothing in smoothings)[1]
        stride = best.delay // 4 + 1
        while stride:
            near = (min(max(best.delay + k * stride, 0), MOST_DELAY) for k in (-1, 0, 1))
            best, stride = min(score(delay, best.smoothing) for delay in near)[1], stride // 2
        found = self.fit(best)
        if best == plain or best.delay or not found.n_effective:
            return found
        simple = self.fit(plain)._replace(n_effective=found.n_effective)
        ours, theirs = (each.response(self.count // 2) for each in (simple, found))
        sizes = np.abs(theirs).max(axis=(0, 2))[:, None]
        is_alike = (np.abs(ours - theirs) <= _PLAIN_RESPONSE * sizes).all()
        # Among many outputs some hardly move, and their responses agree in no two fits.
        will_do = (any if self.p > 1 else all)([is_alike, simple.is_clear])
        is_close = (simple.variance <= _PLAIN_VARIANCE * found.variance).all()
        return simple if will_do and is_close else found

    def _scores(self, structure: Structure, n_inputs: int) -> list[float]:
        """Return the score of each shorter chain too, since one QR factorisation gives them all."""
        key = structure._replace(delay=0)
        if key not in self._chains:
            pairs = zip(key.starts(len(self.ys)), key.chain(self.ys - self.ys[0]), strict=True)
            self._chains[key] = [np.hstack(each) for each in pairs], key.chain(self.us - self.us[0])
        width, p = 1 + self.p + n_inputs, self.p
        table = np.ones((1 + key.lags * width + p, self.count)).T
        for k, (own, inputs) in enumerate(zip(*self._chains[key], strict=True)):
            block = table[:, 1 + k * width : 1 + (k + 1) * width]
            block[:, : 1 + p] = own[:-1]
            block[:, 1 + p :] = _delayed(inputs, structure.delay, len(own))[:-1, :n_inputs]
        table[:, -p:] = self.ys[1:] - self.ys[0]
        R = scipy.linalg.lapack.dgeqrf(table, overwrite_a=True)[0][: table.shape[1], -p:]
        squares = np.triu(R, p - table.shape[1]) ** 2
        sizes = 1 + width * np.arange(1, key.lags + 1)
        left = squares[::-1].cumsum(axis=0)[::-1][sizes.clip(max=len(R) - 1)]
        misfits = self.count * np.log(left / self.count + self._floor).sum(axis=1)
        return (misfits + 1.5 * p * sizes * math.log(self.count)).tolist()

    def _regression(self, structure: Structure) -> tuple[Array, Array, Array]:
        points = structure.points(self.ys, self.us)[:-1]
        free = np.c_[np.ones(len(self.ys)), *structure.starts(len(self.ys))][:-1]
        return points, self.ys[1:] - points[:, : self.p], free

    def fit(self, structure: Structure) -> Fit:
        """Return the least-squares model of this structure."""
        points, changes, free = self._regression(structure)
        middle, sizes, width = points.mean(axis=0), np.ptp(points, axis=0), points.shape[1]
        sizes[sizes == 0] = 1.0
        table = np.c_[(points - middle) / sizes, free]
        inverse = np.linalg.pinv(table, 1e-11)
        solution = inverse @ changes
        spare = max(self.count - table.shape[1], 1)
        variance = ((changes - table @ solution) ** 2).sum(axis=0) / spare + self._floor
        slopes = solution[:width].T / sizes
        # The weights of an input add up to its lasting effect.
        rows = (inverse[:width] / sizes[:, None])[structure.lags * self.p :]
        rows = rows.reshape(structure.lags, self.m, -1).sum(axis=0)
        doubt = _GAIN_DEVIATIONS**2 * np.outer((rows**2).sum(axis=1), variance)
        has_moved = self.ys.var(axis=0) > _MOVEMENT_DEVIATIONS**2 * variance
        count = int((((rows @ changes) ** 2 > doubt) & has_moved).any(axis=1).sum())
        is_short = self.count < max(4 * structure.delay, 2.5 * table.shape[1])
        if count and (is_short or self._evidence(structure) < _EVIDENCE):
            count = 0
        weights = np.c_[slopes, solution[width] - slopes @ middle]
        changes = changes - free[:, 1:] @ solution[width + 1 :]
        return Fit(structure, weights, points, changes, variance, count)

    def _evidence(self, structure: Structure) -> float:
        """Return by how much the inputs improve on the outputs' own past.

        Under feedback alone they do not, nor does a drift that happens to go with the probe.
        """
        lags = structure.lags + (self.count > 3 * (structure.lags + 1) * (self.p + 1))
        others = {0, structure.smoothing // 2, structure.smoothing}
        without = min(min(self._scores(Structure(lags, 0, each), 0)) for each in others)
        return without - self._scores(structure, self.m)[-1]

    def advantage(self, fit: Fit, structure: Structure, slopes: Array) -> float:
        """Return the most by which a fit divides the variance of another model's errors."""
        points, changes, free = self._regression(structure)
        errors = changes - points @ slopes.T
        errors -= free @ np.linalg.lstsq(free, errors, rcond=None)[0]
        return float((((errors**2).mean(axis=0) + self._floor) / fit.variance).max())


def _tidied(ys: Array) -> Array:
    """Return outputs without lone glitches, and with the steps of a coarse sensor blurred.

    A sensor that stays on one step would otherwise seem to be exact.
    """
    ys, steps = ys.copy(), np.diff(ys, axis=0)
    spikes = np.minimum(np.abs(steps[:-1]), np.abs(steps[1:])) * (steps[:-1] * steps[1:] < 0)
    usual = np.quantile(np.abs(steps), 0.8, axis=0)
    for i, y in enumerate(ys.T):
        gaps = np.diff(np.unique(y))
        ratios = gaps / gaps.min() if len(gaps) else gaps
        is_coarse = len(gaps) and np.abs(ratios - ratios.round()).max() < 0.02
        quantum = gaps.min() if is_coarse else 0.0
        at = np.flatnonzero(spikes[:, i] > 5 * (usual[i] + quantum)) + 1
        y[at] = (y[at - 1] + y[at + 1]) / 2
        for end, neighbour in (0, 1), (-1, -2):  # these have only one to be judged by
            if abs(y[end] - y[neighbour]) > 20 * (np.abs(np.diff(y[1:-1])).max() + quantum) > 0:
                y[end] = y[neighbour]
        if quantum:
            y += quantum / 2 * np.random.default_rng(i).standard_normal(len(y))
    return ys
