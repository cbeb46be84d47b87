"""What a learner returns, in the shapes and with the labels that its caller used."""

from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._signals.labels import is_labelled, labelled_like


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


def as_sample(outputs: Array) -> Any:
    """Return one sample's outputs for the caller to keep; a lone one as a number."""
    return outputs.copy() if len(outputs) > 1 else outputs.item()


def like_targets(values: Array, xs: Any, ys: Any) -> Any:
    """Give rows the shape and labels of `ys`, or failing those the index of `xs`."""
    values = values.reshape(np.shape(ys)) if len(values) or values.shape[1] == 1 else values
    if is_labelled(ys) or not is_labelled(xs):
        return labelled_like(values, ys)
    return indexed_like(values, xs)


def indexed_like(values: Array, inputs: Any) -> Any:
    """Give predictions the index of pandas inputs, but not their names."""
    if is_labelled(inputs):
        return labelled_like(values, inputs.index.to_frame().iloc[:, :0])
    return values
