"""A rule that sees the columns of a regression centred and scaled, while the weights stay raw."""

import math
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._jit import kernel
from neurodyn._simd import dot, squared
from neurodyn.online.contracts import Layout, recover, repeat, update
from neurodyn.online.memory import Memory, memory_of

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
    row: Array

    def update(self, block: int, weights: Array, jacobian: Array, errors: Array) -> None:
        self.counts[block] += 1
        if self.bias and self.counts[block] == 1:
            for j in range(len(self.scales)):
                self.centres[block, j] = jacobian[0, j]
            self.origin[block, -1] += dot(self.origin[block], jacobian[0], len(self.scales))
        if self.running:
            _follow(self, block, jacobian[0])
        _enter(self, block, weights, jacobian[0])
        update(self.inner, block, weights, self.row, errors)
        _leave(self, block, weights)

    def repeat(self, block: int, weights: Array, jacobian: Array, errors: Array) -> None:
        _enter(self, block, weights, jacobian[0])
        repeat(self.inner, block, weights, self.row, errors)
        _leave(self, block, weights)

    def recover(self, excess: float) -> bool:
        return recover(self.inner, excess)

    def memory(self) -> Memory:
        names = "counts", "centres", "variances", "origin"
        return memory_of(self.inner) | {f"column_{name}": getattr(self, name) for name in names}


@kernel
def _follow(rule: _Columns, block: int, x: Array) -> None:
    """Update each column's mean and variance, or without a bias its mean square."""
    centres, variances, count = rule.centres[block], rule.variances[block], rule.counts[block]
    share = 1.0 / count
    for j in range(len(centres)):
        deviation = _deviation(x[j], centres[j])
        power, limit = squared(deviation), (_VARIANCE_GROWTH - 1) * count * variances[j]
        if power > limit > 0 and count > _FEWEST_SAMPLES:
            deviation, power = deviation * math.sqrt(limit / power), limit
        if rule.bias:
            centres[j] += share * deviation
            power *= 1 - share
        variances[j] += share * (power - variances[j])


@kernel
def _deviation(value: Any, centre: Any) -> Any:
    return (value - centre) * (squared(value - centre) > _ROUNDING * squared(centre))


@kernel
def _enter(rule: _Columns, block: int, weights: Array, x: Array) -> None:
    """Fill `row`, and change the weights so that they give the same output for it."""
    centres, variances = rule.centres[block], rule.variances[block]
    if rule.bias:
        weights[-1] += dot(weights, centres, len(centres))
    for j in range(len(centres)):
        rule.row[0, j] = _deviation(x[j], centres[j])
    if rule.running:
        ready = rule.counts[block] >= _FEWEST_SAMPLES
        for j in range(len(centres)):
            rule.scales[j] = math.sqrt(variances[j]) if variances[j] > 0 else 1.0
            rule.row[0, j] *= ready / rule.scales[j]
            weights[j] *= rule.scales[j]


@kernel
def _leave(rule: _Columns, block: int, weights: Array) -> None:
    if rule.running:
        for j in range(len(rule.scales)):
            weights[j] /= rule.scales[j]
    if rule.bias:
        weights[-1] -= dot(weights, rule.centres[block], len(rule.scales))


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
        row=np.ones((1, layout.width), layout.dtype),
    )
