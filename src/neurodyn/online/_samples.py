"""Samples, checked and ordered on their way in, and the results that are made of them."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_numbers, check_finite
from neurodyn._signals.labels import (
    column_names,
    column_places,
    is_labelled,
    labelled_like,
    match_columns,
)
from neurodyn._signals.shapes import as_rows
from neurodyn.online._engine import LARGEST

LARGEST_SAMPLE = LARGEST / 1e4

_BINS = 512


def as_paired_rows(
    xs: Any, ys: Any, n_inputs: int, n_outputs: int, *, real: bool
) -> tuple[Array, Array]:
    """Return inputs and targets with a sample in each row."""
    targets = as_rows(ys, "ys", n_outputs, real=real)
    rows = as_rows(np.empty((len(targets), 0)) if xs is None else xs, "xs", n_inputs, real=real)
    if len(rows) != len(targets):
        raise ValueError(f"xs has {len(rows)} samples, but ys has {len(targets)}.")
    # Rows are paired by position, which must not go against their labels.
    differ = is_labelled(xs) and is_labelled(ys) and not xs.index.equals(ys.index)
    if differ and xs.index.sort_values().equals(ys.index.sort_values()):
        raise ValueError("xs and ys have the same labels in different orders; sort them alike.")
    return rows, targets


def check_values(values: ArrayLike | None, name: str, *, allow_nan: bool = False) -> None:
    """Raise ValueError, naming the entry, if any cannot be learnt from."""
    if values is None:
        return
    array = as_numbers(values, name)
    check_finite(array, name, allow_nan=allow_nan)
    if (too_large := abs(array) > LARGEST_SAMPLE).any():
        index = np.unravel_index(too_large.argmax(), array.shape)
        where = f"{name}[{', '.join(map(str, index))}]" if index else name
        raise ValueError(f"{where} is {array[index]}, too large to square; rescale {name}.")


def as_names(names: Sequence[str] | None, name: str, count: int) -> list[str] | None:
    """Return a user's names for `count` channels."""
    if names is None:
        return None
    if isinstance(names, set | frozenset) or not isinstance(names, Iterable):
        raise TypeError(f"{name} must be a list of names, not {names!r}.")
    listed = [names] if isinstance(names, str) else [str(each) for each in names]
    if len(listed) != count:
        raise ValueError(f"{name} has {len(listed)} names, but the model needs {count}.")
    if len(set(listed)) < count:
        raise ValueError(f"{name} must all differ, but are {listed}.")
    return listed


class ChannelNames(NamedTuple):
    """The names of the inputs and of the outputs, in the model's order, once they are known."""

    inputs: list[str] | None
    outputs: list[str] | None

    def completed_by(self, x: Any, y: Any, *, one_sample: bool) -> "ChannelNames":
        """Return these names, with any that are lacking taken from the data."""
        return ChannelNames(
            self.inputs or column_names(x, one_sample=one_sample),
            self.outputs or column_names(y, one_sample=one_sample),
        )

    def arranged(self, x: Any, y: Any, *, one_sample: bool) -> tuple[Any, Any]:
        """Put pandas channels in this order, if they have just these names."""
        return (
            match_columns(x, self.inputs, "x", one_sample=one_sample, otherwise="keep"),
            match_columns(y, self.outputs, "y", one_sample=one_sample, otherwise="keep"),
        )

    def as_given(self, results: Any, y: Any, *, one_sample: bool) -> Any:
        """Undo `arranged` for results, so that each lies where its target was given."""
        given = column_names(y, one_sample=one_sample)
        places = given != self.outputs and column_places(self.outputs or [], given or [])
        return results[..., places] if places else results


def like_targets(values: Array, xs: Any, ys: Any) -> Any:
    """Give rows the shape and labels of `ys`, or failing those the index of `xs`."""
    values = values.reshape(np.shape(ys)) if len(values) or values.shape[1] == 1 else values
    return labelled_like(values, ys) if is_labelled(ys) else indexed_like(values, xs)


def indexed_like(values: Array, inputs: Any) -> Any:
    """Give predictions the index of pandas inputs, but not their names."""
    if is_labelled(inputs):
        return labelled_like(values, inputs.index.to_frame().iloc[:, :0])
    return values


def as_result(outputs: Array) -> Any:
    """Return the outputs of one sample; a lone one as a number."""
    return outputs if len(outputs) > 1 else outputs.item()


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
