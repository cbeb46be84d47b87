"""A rule that sees the columns of a regression centred and scaled, while the weights stay raw."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import kernel
from neurodyn._native.vectors import dot, multiply, squared
from neurodyn._state import Memory, memory_of
from neurodyn.online._contracts import Layout, call_if_present, recover, repeat, update
from neurodyn.online._twins import follow, must_part

_FEWEST_SAMPLES = 4  # a scale taken from fewer is too often far too small
_VARIANCE_GROWTH = 4.0  # in one sample, so that a glitch is not taken for the column's size
_ROUNDING = 1e-28  # a squared deviation below this share of the squared centre is no signal
# The textbook step is kept until it looks this many times slower, judged every so many samples.
_TOLERATED_SLOWDOWN, _VERDICT_PERIOD = 30.0, 16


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

    def common(self) -> list[Array]:
        inner = call_if_present(self.inner, "common") or []
        return [self.counts, self.centres, self.variances, *inner]

    def must_part(self) -> bool:
        return self.counts[0] == 0 or must_part(self.inner)

    def follow(self, block: int, weights: Array, jacobian: Array, errors: Array) -> None:
        _enter(self, 0, weights)
        follow(self.inner, block, weights, self.row, errors)
        _leave(self, 0, weights)

    def repeat(self, block: int, weights: Array, jacobian: Array, errors: Array) -> None:
        _fill_row(self, block, jacobian[0])
        _enter(self, block, weights)
        repeat(self.inner, block, weights, self.row, errors)
        _leave(self, block, weights)

    def recover(self, excess: float) -> bool:
        return recover(self.inner, excess)

    def memory(self) -> Memory:
        names = "counts", "centres", "variances", "origin"
        return memory_of(self.inner) | {f"column_{name}": getattr(self, name) for name in names}


class _Switch(NamedTuple):
    """Steps on the raw columns, until they prove too unlike for that."""

    textbook: Any
    standard: _Columns
    switched: Array

    def update(self, block: int, weights: Array, jacobian: Array, errors: Array) -> None:
        count = self.standard.counts[block]
        # Columns that are delayed copies of one signal look unlike until all have filled.
        if count % _VERDICT_PERIOD == 0 and count >= 2 * (len(weights) + _VERDICT_PERIOD):
            self.switched[block] |= _slowdown(self.standard, block) > _TOLERATED_SLOWDOWN
        if self.switched[block]:
            update(self.standard, block, weights, jacobian, errors)
        else:
            _measure(self.standard, block, jacobian[0])
            update(self.textbook, block, weights, jacobian, errors)

    def repeat(self, block: int, weights: Array, jacobian: Array, errors: Array) -> None:
        if self.switched[block]:
            repeat(self.standard, block, weights, jacobian, errors)
        else:
            repeat(self.textbook, block, weights, jacobian, errors)

    def recover(self, excess: float) -> bool:
        return recover(self.textbook, excess) & recover(self.standard, excess)

    def memory(self) -> Memory:
        standard = memory_of(self.standard, "standard.") | {"standard.switched": self.switched}
        return memory_of(self.textbook) | standard


@kernel
def _slowdown(rule: _Columns, block: int) -> float:
    """Estimate the mean eigenvalue of the columns' moments over the least, if uncorrelated."""
    total, offsets, least = 1.0 * rule.bias, 1.0, math.inf
    for j in range(len(rule.reciprocals)):
        variance, offset = rule.variances[block, j], squared(rule.centres[block, j])
        total += variance + offset
        if variance > 0:
            least, offsets = min(least, variance), offsets + offset / variance
    return total / rule.row.shape[1] * max(1 / least, offsets * rule.bias)


@kernel
def _measure(rule: _Columns, block: int, x: Array) -> None:
    rule.counts[block] += 1
    if rule.bias and rule.counts[block] == 1:
        for j in range(len(rule.reciprocals)):
            rule.centres[block, j] = x[j]
        rule.origin[block, -1] += dot(rule.origin[block], x, len(rule.reciprocals))
    if rule.running:
        _follow(rule, block, x)


@kernel
def _follow(rule: _Columns, block: int, x: Array) -> None:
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
    if rule.bias:
        weights[-1] += dot(weights, rule.centres[block], len(rule.scales))
    if rule.running:
        multiply(weights, rule.scales, len(rule.scales))


@kernel
def _leave(rule: _Columns, block: int, weights: Array) -> None:
    if rule.running:
        multiply(weights, rule.reciprocals, len(rule.scales))
    if rule.bias:
        weights[-1] -= dot(weights, rule.centres[block], len(rule.reciprocals))


def on_standard_columns(inner: Any, layout: Layout) -> Any:
    """Wrap a first-order rule, whose one step size suits only columns of one size."""
    return _wrap(inner, layout, running=True) if layout.raw_columns else inner


def on_standard_columns_if_unlike(start: Callable[[], Any], layout: Layout) -> Any:
    """Like `on_standard_columns`, for a rule that should be the textbook's wherever that works."""
    if not layout.raw_columns:
        return start()
    return _Switch(start(), on_standard_columns(start(), layout), np.zeros(layout.n_blocks, bool))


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
