"""Learning one sample: the only place where a model meets a rule."""

from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import generic, kernel
from neurodyn._native.vectors import add_scaled, aligned_zeros, copy, energy, squared
from neurodyn._state import Memory, memory_of
from neurodyn.online._contracts import (
    Layout,
    Model,
    Rule,
    advance,
    call_if_present,
    constrain,
    evaluate,
    observe,
    optional,
    recover,
    respond,
    respond_to_tile,
    shift,
    update,
)

LEARNED, STRAINED, BAD_INPUT, DIVERGED = range(4)

LARGEST = 1e140  # sums of squares of larger numbers could overflow
_HUGE = LARGEST**2
# Powers of an output, over the most that the targets and the start weights can explain.
_SUSPECT, _DIVERGING = 1e3, 1e8
_TARGET, _INPUT, _START = range(3)


@generic
def learn(engine: Any, x: Array, targets: Array, outputs: Array, adapt: bool) -> int:
    """Put the forecast in `outputs`, learn the targets if `adapt`, move on, and return a status.

    After BAD_INPUT or DIVERGED nothing has changed.
    """
    return engine.learn(x, targets, outputs, adapt)


@generic
def forecast(engine: Any, x: Array, outputs: Array) -> None:
    """Put the forecast in `outputs`, and change nothing. The model can then `advance`."""
    engine.forecast(x, outputs)


@generic
def peek(engine: Any, x: Array, outputs: Array) -> None:
    """Like `forecast`, but quicker, since the model will not advance."""
    engine.peek(x, outputs)


@generic
def peek_at_tile(engine: Any, xs: Array, outputs: Array) -> None:
    """Do `peek` for a tile of inputs, which may be overwritten."""
    engine.peek_at_tile(xs, outputs)


@optional
def join(twins: Any, rule: Any, targets: Array) -> bool:
    """Tell whether only the first block needs a whole update."""
    return call_if_present(twins, "join", rule, targets)


@optional
def catch_up(twins: Any, engine: Any, targets: Array) -> None:
    """Update the other blocks, if so."""
    call_if_present(twins, "catch_up", engine, targets)


@optional
def revisit(reuse: Any, engine: Any, x: Array, targets: Array) -> None:
    """Do whatever follows the first update of a sample."""
    call_if_present(reuse, "revisit", engine, x, targets)


@optional
def remember(part: Any, weights: Array, outputs: Array) -> None:
    """Keep what `revisit` or `correct` will need from before the update."""
    call_if_present(part, "remember", weights, outputs)


@optional
def correct(correction: Any, engine: Any) -> None:
    """Do whatever follows the commit of a sample that was learnt."""
    call_if_present(correction, "correct", engine)


class Correction(NamedTuple):
    """Keeps a model's state where its present weights would have led it, to first order.

    Otherwise the error that old weights left in the state is corrected again at every sample for
    as long as the state remembers it, and learning overshoots on any plant with a long memory.
    """

    change: Array

    def remember(self, weights: Array, outputs: Array) -> None:
        """Begin the change with minus the weights that made the forecast."""
        for i in range(len(weights)):
            self.change[i] = -weights[i]

    def correct(self, engine: Any) -> None:
        """Finish the change, and pass it on to the state."""
        add_scaled(self.change, 1.0, engine.weights, len(self.change))
        shift(engine.model, self.change)


@optional
def breaks_promise(promise: Any, engine: Any, targets: Array, outputs: Array) -> bool:
    """Tell whether the shapes differ from what the engine was compiled for."""
    return call_if_present(promise, "breaks_promise", engine, targets, outputs)


class _OneOutput(NamedTuple):
    """Past this test the compiler knows that each loop over outputs runs once, and removes it."""

    def breaks_promise(self, engine: Any, targets: Array, outputs: Array) -> bool:
        return (
            len(targets) != 1
            or len(outputs) != 1
            or len(engine.blocks) != 1
            or len(engine.jacobian) != 1
            or len(engine.fed_back) != 1
            or engine.block_jacobians.shape[1] != 1
            or engine.errors.shape[1] != 1
        )


class Engine(NamedTuple):
    """The kernels of a model and a rule, with the weights and the space that they share."""

    model: Any
    rule: Any
    reuse: Any  # None, unless samples are revisited
    correction: Any  # a `Correction`, or None
    promise: Any  # `_OneOutput`, or None
    twins: Any  # `Twins`, or None
    weights: Array
    blocks: Array  # the weights again, a block to a row
    jacobian: Array
    block_jacobians: Array  # the Jacobian again, by block
    errors: Array  # (n_blocks, n_rows)
    fed_back: Array  # the outputs that the model commits
    peaks: Array  # the largest powers so far of target and input, and that of the start weights
    linear: bool
    bounded: bool

    def learn(self, x: Array, targets: Array, outputs: Array, adapt: bool) -> int:
        """See `learn`."""
        input_power = energy(x, len(x))
        if breaks_promise(self.promise, self, targets, outputs) or not input_power < _HUGE:
            return BAD_INPUT
        target_peak, any_known = self.peaks[_TARGET], False
        for i in range(len(targets)):
            power = squared(targets[i])
            any_known |= power >= 0
            if power > target_peak:
                target_peak = power
        if target_peak >= _HUGE:
            return BAD_INPUT
        adapt &= any_known
        input_peak = max(self.peaks[_INPUT], input_power)

        evaluate(self.model, self.weights, x, self.fed_back, self.jacobian)
        output_power = energy(self.fed_back, len(outputs))
        explained = len(outputs) * (target_peak + self.peaks[_START] * (1 + input_peak))
        if not (output_power < _HUGE and (self.linear or _is_finite(self.jacobian))):
            return DIVERGED
        copy(outputs, self.fed_back, len(outputs))
        if output_power > _SUSPECT * explained and (adapt or not self.linear):
            if not self.bounded:
                if output_power > _DIVERGING * explained:
                    return DIVERGED
            elif recover(self.rule, output_power / explained):
                self.weights[:] = 0.0
                self.fed_back[:] = 0.0

        self.peaks[_TARGET], self.peaks[_INPUT] = target_peak, input_peak
        remember(self.reuse, self.weights, self.fed_back)
        if adapt:
            remember(self.correction, self.weights, self.fed_back)
            observe(self.model, targets)
            for block in range(1 if join(self.twins, self.rule, targets) else len(self.blocks)):
                if measure_errors(self, block, targets):
                    jacobian, errors = self.block_jacobians[block], self.errors[block]
                    update(self.rule, block, self.blocks[block], jacobian, errors)
            catch_up(self.twins, self, targets)
            constrain(self.model, self.weights)
            revisit(self.reuse, self, x, targets)
        advance(self.model, x, targets, self.fed_back)
        if adapt:
            correct(self.correction, self)
        return LEARNED

    def forecast(self, x: Array, outputs: Array) -> None:
        """See `forecast`."""
        evaluate(self.model, self.weights, x, outputs, self.jacobian)

    def peek(self, x: Array, outputs: Array) -> None:
        """See `peek`."""
        if not respond(self.model, self.weights, x, outputs, self.jacobian):
            forecast(self, x, outputs)

    def peek_at_tile(self, xs: Array, outputs: Array) -> None:
        """See `peek_at_tile`."""
        respond_to_tile(self.model, self.weights, xs, outputs)

    def memory(self) -> Memory:
        """Return views of the weights and of the state of the model and the rule."""
        parts = memory_of(self.model, "model.") | memory_of(self.rule, "rule.")
        return {"weights": self.weights, "peaks": self.peaks, **parts}

    def set_weights(self, weights: Array) -> None:
        """Replace the weights, and allow for the outputs that they can give."""
        self.weights[:] = weights
        self.peaks[_START] = np.vdot(weights, weights).real + (not self.linear)


@kernel
def _is_finite(jacobian: Array) -> bool:
    total = 0.0
    for row in range(len(jacobian)):
        total += energy(jacobian[row], jacobian.shape[1])
    return total < _HUGE


@kernel
def measure_errors(engine: Any, block: int, targets: Array) -> bool:
    """Fill a block's errors, blank the rows of missing targets, and tell whether any is known."""
    n_rows, any_known = engine.errors.shape[1], False
    for row in range(n_rows):
        output = block * n_rows + row
        if targets[output] == targets[output]:
            engine.errors[block, row] = targets[output] - engine.fed_back[output]
            any_known = True
        else:
            engine.errors[block, row] = 0.0
            engine.jacobian[output, :] = 0.0
    return any_known


def build_engine(
    model: Model,
    rule: Rule,
    *,
    weights: Array | None = None,
    dtype: Any = np.float64,
    corrected: bool = False,
    raw: bool = False,
) -> Engine:
    """Return an engine that has seen no sample. `raw` says that nothing has scaled the data."""
    start = model.initial_weights() if weights is None else weights
    model_kernel = model.start(dtype)
    n_blocks = model.n_outputs if model.separable else 1
    n_rows, width = model.n_outputs // n_blocks, len(start) // n_blocks
    spread = model.weight_spread()
    layout = Layout(
        n_blocks,
        n_rows,
        width,
        dtype,
        start.reshape(n_blocks, width).astype(dtype),
        None if spread is None else spread.reshape(n_blocks, width),
        model.linear,
        model.recurrent,
        model_kernel,
        raw_columns=raw and model.regression,
    )
    blocks = aligned_zeros((n_blocks, width), dtype)
    jacobian = aligned_zeros((model.n_outputs, width), dtype)
    engine = Engine(
        model=model_kernel,
        rule=rule.start(layout),
        reuse=None,
        correction=Correction(aligned_zeros(len(start), dtype))
        if corrected and model.recurrent
        else None,
        promise=_OneOutput() if model.n_outputs == 1 and model.linear else None,
        twins=None,
        weights=blocks.reshape(-1),
        blocks=blocks,
        jacobian=jacobian,
        block_jacobians=jacobian.reshape(n_blocks, n_rows, width),
        errors=np.zeros((n_blocks, n_rows), dtype),
        fed_back=np.zeros(model.n_outputs, dtype),
        peaks=np.zeros(3),
        linear=model.linear,
        bounded=model.linear and rule.is_bounded(),
    )
    engine.set_weights(start)
    return engine
