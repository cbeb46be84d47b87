"""Runs of one network over many stretches of data: their errors, and the derivatives of these."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.lanes import LANES
from neurodyn.identification._data.drift import DriftFilter
from neurodyn.identification._fitting.normal_equations import Products
from neurodyn.identification._records import Record
from neurodyn.networks import Network, SegmentedRun, Sensitivities, pull_back

# Jacobian entries made at once, which are few enough for the cache, and the most that are kept.
_BLOCK_ENTRIES = 2**16
_LEAST_BLOCK_ROWS = 256
_MOST_KEPT_ENTRIES = 2**23


class Stretches:
    """A network and the data that it is run on, joined end to end. Errors are joined alike."""

    def __init__(
        self, network: Network, records: Sequence[Record], drift: Array | None = None
    ) -> None:
        self.network = network
        self._u, self._y = (np.ascontiguousarray(np.vstack(e)) for e in zip(*records, strict=True))
        self.bounds = np.cumsum([0, *(len(each.u) for each in records)])
        self.spans = list(itertools.starmap(slice, itertools.pairwise(self.bounds.tolist())))
        self.missing = np.isnan(self._y)
        self._run = SegmentedRun(network, self._u, self._y, self.bounds)
        self.filter = None if drift is None else DriftFilter(drift, self.missing, self.bounds)

    def __iter__(self) -> Iterator[Record]:
        return (Record(self._u[span], self._y[span]) for span in self.spans)

    def errors(self, weights: Array, starts: Array) -> tuple[Array, float]:
        """Return the errors, zero where outputs are missing, and the sum of their squares.

        The sum is infinite if a run blows up.
        """
        if (outputs := self._run.outputs(weights, starts)) is None:
            return np.zeros_like(self._y), math.inf
        errors = np.where(self.missing, 0.0, outputs - self._y)
        errors = errors if self.filter is None else self.filter.apply(errors)
        return errors, float(np.vdot(errors, errors))

    def pull_back(self, weights: Array, starts: Array, errors: Array) -> Array:
        """Return ``Jᵀ errors`` of each stretch by BPTT: for the weights, then for its start."""
        errors = errors if self.filter is None else self.filter.apply_transposed(errors)
        parts = (
            pull_back(self.network, weights, u, errors[span], start=start, measured=y)
            for (u, y), span, start in zip(self, self.spans, starts, strict=True)
        )
        return np.array([np.concatenate([each.weights, each.start]) for each in parts])


class Jacobian:
    """The derivatives of the errors by RTRL, made in blocks and kept only if they are few."""

    def __init__(self, stretches: Stretches, weights: Array, wrt: str) -> None:
        self._stretches, network = stretches, stretches.network
        self._rtrl = Sensitivities(network, weights, wrt=wrt)
        self._n_weights = 0 if wrt == "start" else network.n_weights
        self._shape = network.n_outputs, self._rtrl.n_columns
        rows = max(_BLOCK_ENTRIES // max(self._shape[1], 1), _LEAST_BLOCK_ROWS)
        self._block, self._per_sample = rows // network.n_outputs + 1, math.prod(self._shape)
        self.is_kept = len(stretches.missing) * self._per_sample <= _MOST_KEPT_ENTRIES
        samples = len(stretches.missing) if self.is_kept else self._block
        self._entries = np.zeros(samples * self._per_sample + LANES)
        self._rows = self._entries[:-LANES].reshape(samples, *self._shape)

    def products(self, weights: Array, starts: Array, errors: Array) -> tuple[Products, Array]:
        """Return ``JᵀJ`` at this point, and ``Jᵀ errors`` of each stretch."""
        stretches, width = self._stretches, self._shape[1]
        products = Products(self._n_weights, width - self._n_weights, len(starts))
        slopes, levels = np.zeros((len(starts), width)), np.zeros(self._shape)
        for index, ((u, y), span) in enumerate(zip(stretches, stretches.spans, strict=True)):
            self._rtrl.restart(None if index else weights, starts[index])
            for first in range(0, len(u), self._block):
                block, at = slice(first, first + self._block), (span.start + first) * self.is_kept
                rows = self._rtrl.run(u[block], y[block], out=self._rows[at:])[1]
                rows[stretches.missing[span][block]] = 0.0
                if stretches.filter is not None:
                    stretches.filter.apply_to_rows(rows, span.start + first, levels)
                products.add(self._entries[at * self._per_sample :], len(rows) * self._shape[0])
                slopes[index] += _times(errors[span][block], rows)
            products.end_stretch(index)
        return products, slopes

    def pull_back(self, errors: Array) -> Array:
        """Return ``Jᵀ errors`` of each stretch, from the kept rows of the last `products`."""
        return np.array([_times(errors[span], self._rows[span]) for span in self._stretches.spans])


def _times(errors: Array, rows: Array) -> Array:
    return errors.ravel() @ rows.reshape(errors.size, rows.shape[2])
