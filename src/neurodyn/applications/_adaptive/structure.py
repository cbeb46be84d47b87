"""The form of a plant's model.

The next outputs are regressed on outputs and inputs that have passed through chains of equal lags.
With the lags' pole at zero those are past samples: an ARX model. A pole near one averages the noise
away, however fast the sampling. Either way the model's state is known exactly.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import array_type, compiled, types

MOST_ORDER, MOST_DELAY = 4, 1000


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

    def tabulate(self, ys: Array, us: Array, first: int, chains: Array, table: Array) -> None:
        """Run the `chains` on from sample `first`, and put each sample's in a column of `table`.

        Each lag has a row for an impulse at sample 0, then for each output and each input. `us`
        ends with `ys`, and may start before it.
        """
        chain_filter()(ys, us, first, len(us) - len(ys) - self.delay, self.pole, chains, table)

    def places(self, p: int, m: int) -> Array:
        """Return the rows of a table that make a *point*: outputs, older inputs, the newest."""
        rows = np.arange(self.lags * (1 + p + m)).reshape(self.lags, -1)
        return np.concatenate([rows[:, 1 : 1 + p], rows[1:, -m:], rows[0, -m:]], axis=None)

    def points(self, ys: Array, us: Array) -> Array:
        """Return the regressors at each sample, from rest at the first."""
        first = np.concatenate([[0.0], ys[0], us[max(len(us) - len(ys) - self.delay, 0)]])
        chains = np.tile(first, (self.lags, 1))
        table = np.empty((chains.size, len(ys)))
        self.tabulate(np.ascontiguousarray(ys), np.ascontiguousarray(us), 0, chains, table)
        return table[self.places(ys.shape[1], us.shape[1])].T

    def effects(self, slopes: Array, p: int) -> Array:
        """Return the sum of each input's slopes in each row, which is its lasting effect."""
        return slopes[:, self.lags * p :].reshape(len(slopes), self.lags, -1).sum(axis=1)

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
            S[k:-p], S[-p:], G[-p:] = P[k:], P[:p], np.eye(p)
        return P, S, G


@functools.cache
def chain_filter() -> Any:
    """Return the compiled `_filter`."""
    given, numbers = array_type(float, 2, readonly=True), (types.int64, types.int64, types.float64)
    return compiled(
        _filter, given, given, *numbers, array_type(float, 2), array_type(float, 2, "A")
    )


def _filter(
    ys: Array, us: Array, first: int, lead: int, pole: float, chains: Array, table: Array
) -> None:
    (lags, width), p = chains.shape, ys.shape[1]
    for column in range(table.shape[1]):
        k = first + column
        for j in range(width):
            entering = 0.0 if k else 1.0
            if j:
                entering = ys[k, j - 1] if j <= p else us[max(k + lead, 0), j - 1 - p]
            for lag in range(lags):
                before = chains[lag, j]
                after = pole * before + (1 - pole) * entering
                # A transient that has died away would otherwise linger in slow subnormal numbers.
                chains[lag, j] = table[lag * width + j, column] = after * (abs(after) > 1e-140)
                entering = before


def step_response(AB: Array, length: float) -> Array:
    """Return the states' responses to steps of the inputs, at a few times up to `length`."""
    n, count, M = len(AB), min(math.ceil(length), 8), np.eye(AB.shape[1])
    M[:n], responses = AB, [M[:, n:].copy()]
    with np.errstate(all="ignore"):
        M = np.linalg.matrix_power(M, round(length / count))
        for _ in range(count):
            responses.append(M.dot(responses[-1]))
    return np.fmax(np.fmin(np.array(responses)[1:, :n], 1e50), -1e50)
