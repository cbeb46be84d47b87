"""A rule that sees the columns of a regression centred and scaled, while the weights stay raw."""

import math
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import kernel
from neurodyn._native.vectors import dot, multiply, squared
from neurodyn._state import Memory, memory_of
from neurodyn.online._contracts import Layout, must_split, recover, repeat, update

_FEWEST_SAMPLES = 4  # a scale taken from fewer is too often far too small
_VARIANCE_GROWTH = 4.0  # in one sample, so that a glitch is not taken for the column's size
_ROUNDING = 1e-28  # a squared deviation below this share of the squared centre is no signal


class _Columns(NamedTuple):
    """The first axis of each array of state is the block."""

    inner: Any
    bias: bool  # the last weight is one, and can make up for any centring of the others
    running: bool  # centres and scales follow the data; otherwise the first sample is the centre
    counts: Array
    centres: Array
    variances: Array
    origin: Array  # `Layout.start`, shared with the inner rule and moved to the first centre
    scales: Array
    reciprocals: Array
    row: Array

    def update(self, block: int, weights: Array, jacobian: Array, errors: Array) -> None:
        _measure(self, block, jacobian[0])
        _fill_row(self, block, jacobian[0])
        _enter(self, block, weights)
        update(self.inner, block, weights, self.row, errors)
        _leave(self, block, weights)

    def repeat(self, block: int, weights: Array, jacobian: Array, errors: Array) -> None:
        _fill_row(self, block, jacobian[0])
        _enter(self, block, weights)
        repeat(self.inner, block, weights, self.row, errors)
        _leave(self, block, weights)

    def recover(self, excess: float) -> bool:
        return recover(self.inner, excess)

    def must_split(self, targets: Array) -> bool:
        return must_split(self.inner, targets)

    def memory(self) -> Memory:
        names = "counts", "centres", "variances", "origin"
        return memory_of(self.inner) | {f"column_{name}": getattr(self, name) for name in names}


@kernel
def _measure(rule: _Columns, block: int, x: Array) -> None:
    rule.counts[block] += 1
    if rule.bias and rule.counts[block] == 1:
        for j in range(len(rule.reciprocals)):
            rule.centres[block, j] = x[j]
        for k in range(block, block + len(rule.origin) // len(rule.counts)):
            rule.origin[k, -1] += dot(rule.origin[k], x, len(rule.reciprocals))
    if rule.running:
        _update_moments(rule, block, x)


@kernel
def _update_moments(rule: _Columns, block: int, x: Array) -> None:
    """Update each column's mean and variance, or without a bias its mean square."""
    centres, variances, count = rule.centres[block], rule.variances[block], rule.counts[block]
    share, growth, deviations = 1.0 / count, (_VARIANCE_GROWTH - 1) * count, rule.row[0]
    n_glitches = 0
    for j in range(len(centres)):
        deviations[j] = _deviation(x[j], centres[j])
        n_glitches += (squared(deviations[j]) > growth * variances[j]) & (variances[j] > 0)
    if n_glitches and count > _FEWEST_SAMPLES:  # apart, since roots and quotients are slow
        for j in range(len(centres)):
            if squared(deviations[j]) > growth * variances[j] > 0:
                deviations[j] *= math.sqrt(growth * variances[j] / squared(deviations[j]))
    shift = share if rule.bias else 0.0
    for j in range(len(centres)):
        centres[j] += shift * deviations[j]
        variances[j] += share * ((1 - shift) * squared(deviations[j]) - variances[j])


@kernel
def _deviation(value: Any, centre: Any) -> Any:
    return value - centre if squared(value - centre) > _ROUNDING * squared(centre) else 0.0


@kernel
def _fill_row(rule: _Columns, block: int, x: Array) -> None:
    centres, variances = rule.centres[block], rule.variances[block]
    for j in range(len(centres)):
        rule.row[0, j] = _deviation(x[j], centres[j])
    if rule.running:
        ready = rule.counts[block] >= _FEWEST_SAMPLES
        for j in range(len(centres)):
            rule.scales[j] = scale = math.sqrt(variances[j]) if variances[j] > 0 else 1.0
            rule.reciprocals[j] = reciprocal = 1.0 / scale
            rule.row[0, j] *= ready * reciprocal


@kernel
def _enter(rule: _Columns, block: int, weights: Array) -> None:
    """Change the weights so that they give the same output for `row`."""
    n = len(rule.scales)
    if rule.bias:
        for at in range(0, len(weights), n + 1):  # a shared block has weights for each output
            weights[at + n] += dot(weights[at:], rule.centres[block], n)
    if rule.running:
        multiply(weights, rule.scales, n)


@kernel
def _leave(rule: _Columns, block: int, weights: Array) -> None:
    n = len(rule.scales)
    if rule.running:
        multiply(weights, rule.reciprocals, n)
    if rule.bias:
        for at in range(0, len(weights), n + 1):
            weights[at + n] -= dot(weights[at:], rule.centres[block], n)


def on_standard_columns(inner: Any, layout: Layout) -> Any:
    """Wrap a first-order rule, whose one step size suits only columns of one size."""
    return _wrap(inner, layout, running=True) if layout.raw_columns else inner


def on_centred_columns(inner: Any, layout: Layout) -> Any:
    """Wrap a second-order rule, to which a column with a large offset looks like the bias.

    Its covariance belongs to one centre, which therefore cannot move.
    """
    is_needed = layout.raw_columns and layout.model.bias
    return _wrap(inner, layout, running=False) if is_needed else inner


def _wrap(inner: Any, layout: Layout, *, running: bool) -> _Columns:
    shape = layout.n_blocks, layout.width - layout.model.bias
    return _Columns(
        inner,
        layout.model.bias,
        running,
        counts=np.zeros(layout.n_blocks, np.int64),
        centres=np.zeros(shape, layout.dtype),
        variances=np.zeros(shape),
        origin=layout.start,
        scales=np.ones(shape[1]),
        reciprocals=np.ones(shape[1]),
        row=np.ones((1, layout.width), layout.dtype),
    )
