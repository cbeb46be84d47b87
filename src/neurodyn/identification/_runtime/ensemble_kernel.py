"""Several state-space networks at once, one in each lane of the processor's vectors.

A small network on its own waits on each result in turn, so eight cost little more than one.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.exponential import tanh
from neurodyn._native.jit import driver, kernel
from neurodyn._native.lanes import LANES, Lanes, load, repeat, short_loop, store
from neurodyn._native.vectors import aligned_zeros


class Matrices(NamedTuple):
    """``[z⁺; y] = M [z; u; 1] + V tanh(W [z; u; 1])``; an observer adds ``K[k] errors`` to z⁺.

    The last gain in K holds from its sample on.
    """

    M: Array
    W: Array
    V: Array
    K: Array


class _Rows(NamedTuple):
    """A sparse matrix of vectors. It reads the *values* ``[z; u; 1; hidden; z⁺; y; errors]``.

    Its rows give the hidden units' sums, z⁺ and y. The observer's `gains` have a row a sample.
    """

    bounds: Array
    sources: Array
    entries: Array
    gains: Array
    n_states: int
    n_hidden: int


class EnsembleKernel:
    """A `Runner` for systems of any sizes that have the same inputs and outputs."""

    def __init__(self, systems: Sequence[Matrices]) -> None:
        self._n_outputs = systems[0].K.shape[2]
        self._groups = [slice(first, first + LANES) for first in range(0, len(systems), LANES)]
        self._rows = [_pack(systems[group]) for group in self._groups]

    def run(
        self, starts: Sequence[Array], u: Array, y: Array | None = None, horizon: int = 1
    ) -> Array:
        """Run them freely, or with `y`, as observers."""
        outputs = np.empty((len(starts), len(u), self._n_outputs))
        signals = np.ascontiguousarray(u), outputs[0, :0] if y is None else np.ascontiguousarray(y)
        for group, rows in zip(self._groups, self._rows, strict=True):
            size = 3 * rows.n_states + u.shape[1] + 1 + rows.n_hidden + 2 * self._n_outputs
            values = aligned_zeros((size, LANES))
            for lane, start in enumerate(starts[group]):
                values[: len(start), lane] = start
            _run(rows, values.ravel(), *signals, min(horizon, len(u)), outputs[group])
        return outputs


def _pack(systems: Sequence[Matrices]) -> _Rows:
    count, n, n_outputs = np.max([each.K.shape for each in systems], axis=0).tolist()
    units, n_given = max(len(e.W) for e in systems), systems[0].M.shape[1] - systems[0].K.shape[1]
    matrix = np.zeros((units + n + n_outputs, n + n_given + units, LANES))
    gains = aligned_zeros((count, n, n_outputs, LANES))
    for lane, (M, W, V, K) in enumerate(systems):
        own, hidden, states = matrix[:, :, lane], np.arange(len(W)), np.arange(K.shape[1])
        columns = np.r_[states, n : n + n_given]
        rows = units + np.r_[states, n : n + n_outputs]
        own[np.ix_(hidden, columns)] = W
        own[np.ix_(rows, np.r_[columns, n + n_given + hidden])] = np.hstack([M, V])
        gains[:, : len(states), :, lane] = K[np.arange(count).clip(max=len(K) - 1)]
    # The inputs come first in each sum, as they need not wait for the last sample's state.
    order = np.r_[n : n + n_given, :n, n + n_given : matrix.shape[1]]
    matrix = matrix[:, order]
    used = np.abs(matrix).max(axis=2) > 0
    entries = aligned_zeros(LANES * int(used.sum()))
    entries[:] = matrix[used].ravel()
    sources = LANES * order[used.nonzero()[1]]
    return _Rows(
        np.cumsum([0, *used.sum(axis=1)]), sources, entries, gains.reshape(count, -1), n, units
    )


@kernel
def _row(rows: _Rows, row: int, values: Array) -> Lanes:
    sums = repeat(0.0)
    for at in range(rows.bounds[np.uint64(row)], rows.bounds[np.uint64(row + 1)]):
        short_loop()
        sums += load(rows.entries, LANES * at) * load(values, rows.sources[np.uint64(at)])
    return sums


@kernel
def _move(values: Array, to: int, source: int, count: int) -> None:
    for slot in range(count):
        store(values, LANES * (to + slot), load(values, LANES * (source + slot)))


@driver
def _run(rows: _Rows, values: Array, u: Array, y: Array, horizon: int, outputs: Array) -> None:
    n, units, n_outputs = rows.n_states, rows.n_hidden, outputs.shape[2]
    hidden_at = n + u.shape[1] + 1
    next_at = hidden_at + units
    error_at = next_at + n + n_outputs
    estimate_at = error_at + n_outputs
    store(values, LANES * (hidden_at - 1), repeat(1.0))
    for k in range(len(u) - max(horizon, 1) + 1):
        for ahead in range(horizon):
            for channel in range(u.shape[1]):
                store(values, LANES * (n + channel), repeat(u[k + ahead, channel]))
            for row in range(units):
                sums = _row(rows, row, values)
                store(values, LANES * (hidden_at + row), tanh(sums))
            for row in range(units, units + n + n_outputs):
                store(values, LANES * (hidden_at + row), _row(rows, row, values))
            if k == 0 or ahead == horizon - 1:
                for lane in range(len(outputs)):
                    for output in range(n_outputs):
                        short_loop()
                        at = LANES * (next_at + n + output) + lane
                        outputs[lane, k + ahead, output] = values[at]
            if ahead == 0 and len(y):
                for output in range(n_outputs):
                    error = y[k, output] - load(values, LANES * (next_at + n + output))
                    known = repeat(0.0) if np.isnan(y[k, output]) else error
                    store(values, LANES * (error_at + output), known)
                gain = rows.gains[min(k, len(rows.gains) - 1)]
                for state in range(n):
                    estimate = load(values, LANES * (next_at + state))
                    for output in range(n_outputs):
                        short_loop()
                        error = load(values, LANES * (error_at + output))
                        estimate += load(gain, LANES * (state * n_outputs + output)) * error
                    store(values, LANES * (estimate_at + state), estimate)
            is_last = len(y) > 0 and ahead == horizon - 1
            _move(values, 0, estimate_at if is_last else next_at, n)
