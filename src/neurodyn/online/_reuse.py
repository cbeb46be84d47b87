"""Data reuse and a posteriori outputs: what happens to a sample after its first update."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_count, as_finite, as_real
from neurodyn._native.jit import kernel
from neurodyn._native.vectors import add_scaled, copy, dot, energy, squared
from neurodyn.online._contracts import constrain, evaluate, repeat
from neurodyn.online._engine import Engine, measure_errors


def step_size_bound(x: ArrayLike, *, slope: float = 1.0, monotone: bool = False) -> float:
    """Return the gradient step size below which no update or reuse can enlarge the error.

    The bound is ``2 / (slope**2 * |x|**2)`` for ``y = f(w @ x)``, where f rises with at most this
    `slope`: 1 for a linear filter and for tanh, and 1/4 for the logistic function.

    Parameters
    ----------
    x : array_like
        One regressor, or many as rows, of which the largest decides.
    monotone : bool
        Return half the bound, below which the error also keeps its sign.

    Examples
    --------
    >>> step_size_bound([[3.0, 4.0], [1.0, 0.0]])
    0.08
    """
    slope = as_real(slope, "slope", above=0)
    power = float((abs(np.atleast_2d(as_finite(x, "x"))) ** 2).sum(axis=-1).max(initial=0.0))
    return (1 if monotone else 2) / (slope**2 * power) if power else math.inf


def reuse_gain(step: float, reuse: int) -> float:
    """Return ``1 - (1 - step)**reuse``, the share of the error that a linear model removes.

    Here `step` is the share that one update removes: ``step_size * |x|**2`` for the gradient rule,
    and ``step_size`` for the normalised one.

    Examples
    --------
    >>> round(reuse_gain(0.5, 3), 12)
    0.875
    """
    return _gain(as_real(step, "step", at_least=0, at_most=2), as_count(reuse, "reuse"))


@kernel
def _gain(step: float, times: int) -> float:
    if step < 1e-3:  # the power would cancel
        return -math.expm1(times * math.log1p(-step))
    return 1.0 - (1.0 - step) ** times


class Reuse(NamedTuple):
    """Further updates on one sample, and its outputs under the weights that result."""

    repeats: int
    contraction: float
    closed_form: bool
    feeds_back: bool  # the model commits the a posteriori evaluation, not the forecast
    first_weights: Array
    spare: Array
    posterior: Array

    def remember(self, weights: Array, outputs: Array) -> None:
        """Keep the weights that made the forecast."""
        copy(self.posterior, outputs, len(outputs))
        if not self.feeds_back:
            copy(self.first_weights, weights, len(weights))

    def revisit(self, engine: Any, x: Array, targets: Array) -> None:
        """Reuse the sample, and leave the model holding the evaluation that it is to commit."""
        if self.closed_form:
            _reuse_linear(self, engine, targets)
        else:
            _reuse_by_steps(self, engine, x, targets)
        if not self.feeds_back:
            evaluate(engine.model, self.first_weights, x, engine.fed_back, engine.jacobian)
        else:
            copy(engine.fed_back, self.posterior, len(targets))


@kernel
def _reuse_linear(reuse: Reuse, engine: Any, targets: Array) -> None:
    """Every step is along one direction and removes one share of the error, so sum the series."""
    direction, width = reuse.spare, engine.blocks.shape[1]
    for block in range(len(engine.blocks)):
        if targets[block] != targets[block]:
            continue
        weights, gradient = engine.blocks[block], engine.jacobian[block]
        direction[:width] = 0.0
        engine.errors[block, 0] = 1.0
        repeat(engine.rule, block, direction, engine.block_jacobians[block], engine.errors[block])
        share, output = dot(gradient, direction, width).real, dot(gradient, weights, width)
        if share > 0 and abs(1 - share) <= reuse.contraction:
            removed = _gain(share, reuse.repeats) * (targets[block] - output)
            add_scaled(weights, removed / share, direction, width)
            output += removed
        reuse.posterior[block] = output


@kernel
def _reuse_by_steps(reuse: Reuse, engine: Any, x: Array, targets: Array) -> None:
    """Step until the reuses are spent, or one fails to shrink the error and is undone."""
    size, allowed, left = len(engine.weights), math.inf, reuse.repeats
    while True:
        evaluate(engine.model, engine.weights, x, engine.fed_back, engine.jacobian)
        power = 0.0
        for block in range(len(engine.blocks)):
            measure_errors(engine, block, targets)
            power += energy(engine.errors[block], engine.errors.shape[1])
        if allowed < math.inf and not power <= allowed:
            copy(engine.weights, reuse.spare, size)
            allowed, left = math.inf, 0
            continue
        if left == 0 or not 0 < power < math.inf:
            copy(reuse.posterior, engine.fed_back, len(targets))
            return
        allowed, left = squared(reuse.contraction) * power, left - 1
        copy(reuse.spare, engine.weights, size)
        for block in range(len(engine.blocks)):
            jacobian, errors = engine.block_jacobians[block], engine.errors[block]
            repeat(engine.rule, block, engine.blocks[block], jacobian, errors)
        constrain(engine.model, engine.weights)


def with_reuse(engine: Engine, reuse: int, contraction: float, feeds_back: bool) -> Engine:
    """Return an engine that shares the state of `engine`, and revisits each sample."""
    if not hasattr(engine.rule, "repeat"):
        raise TypeError(
            f"{type(engine.rule).__name__} needs a repeat method for reuse or a posteriori outputs."
        )
    constrained = hasattr(engine.model, "constrain")
    closed_form = engine.linear and engine.errors.shape[1] == 1 and not constrained
    return engine._replace(
        reuse=Reuse(
            repeats=reuse - 1,
            contraction=contraction,
            closed_form=closed_form,
            feeds_back=feeds_back or not hasattr(engine.model, "advance"),
            first_weights=np.zeros_like(engine.weights),
            spare=np.zeros_like(engine.weights),
            posterior=np.zeros_like(engine.fed_back),
        ),
    )
