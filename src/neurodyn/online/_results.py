"""Records of learning: the trace of a run, and the learning curve of a stream of any length."""

import math
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array

_BINS = 512


class Trace(NamedTuple):
    """The record of a run.

    Attributes
    ----------
    predictions, errors
        The forecasts, made before each target was seen, and the targets minus them.
    posterior_outputs, posterior_errors
        The same under the weights that each sample left behind. They have seen their target, so
        they show how hard the rule pulls, and say nothing of how well the model forecasts.
    weights : ndarray or None
        Row i holds the weights after ``(i + 1) * weights_every`` samples of the run.
    """

    predictions: Any
    errors: Any
    posterior_outputs: Any
    posterior_errors: Any
    weights: Array | None


class LearningCurve:
    """The power of targets and errors, in bins that double in length as the stream grows.

    Examples
    --------
    >>> curve = LearningCurve()
    >>> curve.add(np.full(1000, 10.0), np.ones(1000))
    >>> curve.attenuation()
    20.0
    """

    def __init__(self) -> None:
        self.n_samples, self._bin_length = 0, 1
        self._sums = np.zeros((3, _BINS))  # known entries, and the energy of targets and errors

    def add(self, targets: Array, errors: Array) -> None:
        """Take the next samples, one to a row. Missing ones are NaN."""
        end = self.n_samples + len(targets)
        while end > _BINS * self._bin_length:
            merged = self._sums[:, ::2] + self._sums[:, 1::2]
            self._sums = np.concatenate([merged, np.zeros_like(merged)], axis=1)
            self._bin_length *= 2
        length, known = self._bin_length, ~np.isnan(errors)
        bins = np.arange(self.n_samples // length, -(-end // length) if len(targets) else 0)
        starts = np.maximum(bins * length - self.n_samples, 0) * math.prod(errors.shape[1:])
        for sums, values in zip(self._sums, (known, targets, errors), strict=True):
            powers = np.where(known, np.abs(values), 0.0) ** 2
            sums[bins] += np.add.reduceat(powers.ravel(), starts)
        self.n_samples = end

    def powers(self) -> tuple[Array, Array, Array]:
        """Return the sample at the middle of each bin, and the mean power of targets and errors."""
        used = np.flatnonzero(self._sums[0])
        counts, targets, errors = self._sums[:, used]
        return (used + 0.5) * self._bin_length - 0.5, targets / counts, errors / counts

    def attenuation(self, last: float = 1.0) -> float:
        """Return the decibels by which errors lie below targets, in the `last` share of it."""
        first = int((1 - last) * self.n_samples) // self._bin_length
        _, targets, errors = self._sums[:, first:].sum(axis=1)
        if errors == 0:
            return math.inf if targets else 0.0
        return 10 * math.log10(targets / errors) if targets else -math.inf
