"""Learning one sample: the only place where a model meets a rule."""

from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import generic, kernel
from neurodyn._native.lanes import short_loop
from neurodyn._native.vectors import add_scaled, aligned_zeros, copy, copy_scaled, energy, squared
from neurodyn._state import Memory, memory_of
from neurodyn.online._contracts import (
    Layout,
    Model,
    Rule,
    advance,
    call_if_present,
    constrain,
    evaluate,
    must_split,
    observe,
    optional,
    recover,
    respond,
    shift,
    update,
)

# What became of a sample. It was taken in the first three cases, and otherwise nothing has changed.
DONE, REVIEW_DUE, OUT_OF_RANGE, MUST_SPLIT, BAD_INPUT, DIVERGED, ALARM = range(7)

LARGEST = 1e140  # sums of squares of larger numbers could overflow
_HUGE = LARGEST**2
# Powers of an output, over the most that the targets and the start weights can explain.
_SUSPECT, _DIVERGING = 1e3, 1e8
_TARGET, _INPUT, _START = range(3)
_ROUNDING = 1e-24
_FAST_SHARE, _SLOW_SHARE = 1 / 8, 1 / 128  # of a new error, in the monitor's two means


@generic
def learn(engine: Any, x: Array, targets: Array, outputs: Array, adapt: bool) -> int:
    """Put the forecast in `outputs`, learn the targets if `adapt`, move on, and return a status."""
    return engine.learn(x, targets, outputs, adapt)


@kernel
def forecast(engine: "Engine", x: Array, outputs: Array) -> None:
    """Put the forecast in `outputs`, and change nothing. The model can then `advance`."""
    evaluate(engine.model, engine.weights, x, outputs, engine.jacobian)


@generic
def predict(engine: Any, x: Array, outputs: Array) -> None:
    """Like `forecast`, but quicker, since the model will not advance."""
    engine.predict(x, outputs)


@optional
def revisit(reuse: Any, engine: Any, x: Array, targets: Array) -> None:
    """Do whatever follows the first update of a sample."""
    call_if_present(reuse, "revisit", engine, x, targets)


@optional
def remember(reuse: Any, weights: Array, outputs: Array) -> None:
    """Keep what `revisit` will need from before the update."""
    call_if_present(reuse, "remember", weights, outputs)


@optional
def has_more(single_output: Any, engine: Any, targets: Array, outputs: Array) -> bool:
    """Tell whether an engine that was compiled for a single output has room for more."""
    return call_if_present(single_output, "has_more", engine, targets, outputs)


@optional
def is_alarming(monitor: Any, targets: Array, outputs: Array) -> bool:
    """Tell whether these errors would lift the recent ones far above their usual level."""
    return call_if_present(monitor, "is_alarming", targets, outputs)


@optional
def note_errors(monitor: Any, targets: Array, outputs: Array) -> None:
    """Take in the errors of a sample that is being learnt."""
    call_if_present(monitor, "note_errors", targets, outputs)


class ErrorMonitor(NamedTuple):
    """Two running means of each output's squared error, and the ratio of them that is an alarm."""

    recent: Array
    usual: Array
    share: Array  # of the next error in the usual level, which starts as a plain mean
    threshold: Array

    @classmethod
    def silenced(cls, n_outputs: int) -> "ErrorMonitor":
        """Return a monitor that has seen no error, and gives no alarm until it has a threshold."""
        return cls(np.zeros(n_outputs), np.zeros(n_outputs), np.ones(1), np.full(1, np.inf))

    def is_alarming(self, targets: Array, outputs: Array) -> bool:
        """See `is_alarming`."""
        alarming = False
        for i in range(len(targets)):
            short_loop()
            rise = _FAST_SHARE * (squared(targets[i] - outputs[i]) - self.recent[i])
            alarming |= self.recent[i] + rise > self.threshold[0] * self.usual[i]
        return alarming

    def note_errors(self, targets: Array, outputs: Array) -> None:
        """See `note_errors`."""
        share = self.share[0]
        for i in range(len(targets)):
            short_loop()
            # Rounding must raise no alarm, nor silence lead to subnormal numbers, which are slow.
            power = squared(targets[i] - outputs[i]) + _ROUNDING * squared(targets[i]) + 1 / _HUGE
            if power == power:
                self.recent[i] += _FAST_SHARE * (power - self.recent[i])
                self.usual[i] += share * (power - self.usual[i])
        if share > _SLOW_SHARE:
            self.share[0] = share / (1 + share)

    def memory(self) -> Memory:
        """Return views of the means."""
        return {"recent_error": self.recent, "usual_error": self.usual, "error_share": self.share}


class _SingleOutput(NamedTuple):
    """Past this test the compiler knows that each loop over outputs runs once, and removes it."""

    def has_more(self, engine: Any, targets: Array, outputs: Array) -> bool:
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
    monitor: Any  # an `ErrorMonitor`, or None
    single_output: Any  # a `_SingleOutput`, or None
    weights: Array
    blocks: Array  # the weights again, a block to a row
    change: Array  # of the weights in one sample; empty unless the model's state is corrected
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
        if has_more(self.single_output, self, targets, outputs) or not input_power < _HUGE:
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
        if adapt and must_split(self.rule, targets):
            return MUST_SPLIT
        input_peak = max(self.peaks[_INPUT], input_power)

        evaluate(self.model, self.weights, x, self.fed_back, self.jacobian)
        output_power = energy(self.fed_back, len(outputs))
        explained = len(outputs) * (target_peak + self.peaks[_START] * (1 + input_peak))
        if not (output_power < _HUGE and (self.linear or total_power(self.jacobian) < _HUGE)):
            return DIVERGED
        copy(outputs, self.fed_back, len(outputs))
        if adapt and is_alarming(self.monitor, targets, self.fed_back):
            return ALARM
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
            copy_scaled(self.change, -1.0, self.weights, len(self.change))
            note_errors(self.monitor, targets, self.fed_back)
            observe(self.model, targets)
            for block in range(len(self.blocks)):
                if measure_errors(self, block, targets):
                    jacobian, errors = self.block_jacobians[block], self.errors[block]
                    update(self.rule, block, self.blocks[block], jacobian, errors)
            constrain(self.model, self.weights)
            revisit(self.reuse, self, x, targets)
        advance(self.model, x, targets, self.fed_back)
        if adapt and len(self.change):
            add_scaled(self.change, 1.0, self.weights, len(self.change))
            shift(self.model, self.change)
        return DONE

    def predict(self, x: Array, outputs: Array) -> None:
        """See `predict`."""
        if not respond(self.model, self.weights, x, outputs, self.jacobian):
            forecast(self, x, outputs)

    def memory(self) -> Memory:
        """Return views of the weights and of the state of the model and the rule."""
        own = {
            "weights": self.weights,
            "peak_target_power": self.peaks[_TARGET, ...],
            "peak_input_power": self.peaks[_INPUT, ...],
            "start_power": self.peaks[_START, ...],
        }
        return own | memory_of(self.model, "model.") | memory_of(self.rule, "rule.")

    def set_weights(self, weights: Array) -> None:
        """Replace the weights, and allow for the outputs that they can give."""
        self.weights[:] = weights
        self.peaks[_START] = np.vdot(weights, weights).real + (not self.linear)


@kernel
def total_power(jacobian: Array) -> float:
    """Return the sum of the squared norms of the rows."""
    total = 0.0
    for row in range(len(jacobian)):
        total += energy(jacobian[row], jacobian.shape[1])
    return total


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
    shared: bool = False,
) -> Engine:
    """Return an engine that has seen no sample.

    `raw` says that nothing has scaled the data, and `shared` is as in `Layout`. If `corrected`, a
    recurrent model's state is kept where its present weights would have led it, to first order.
    Otherwise the error that old weights left in the state is corrected again at every sample for
    as long as the state remembers it, and learning overshoots on any plant with a long memory.
    """
    start = model.initial_weights() if weights is None else weights
    model_kernel = model.start(dtype)
    width = len(start) // (model.n_outputs if model.separable else 1)
    n_blocks = model.n_outputs if model.separable and not shared else 1
    n_rows, spread = model.n_outputs // n_blocks, model.weight_spread()
    layout = Layout(
        n_blocks,
        n_rows,
        width,
        dtype,
        start.reshape(-1, width).astype(dtype),
        None if spread is None else spread.reshape(-1, width),
        model.linear,
        model.recurrent,
        model_kernel,
        raw_columns=raw and model.regression,
        shared=shared,
    )
    blocks = aligned_zeros((n_blocks, len(start) // n_blocks), dtype)
    jacobian = aligned_zeros((model.n_outputs, width), dtype)
    engine = Engine(
        model=model_kernel,
        rule=rule.start(layout),
        reuse=None,
        monitor=None,
        single_output=_SingleOutput() if model.n_outputs == 1 and model.linear else None,
        weights=blocks.reshape(-1),
        blocks=blocks,
        change=aligned_zeros(len(start) if corrected and model.recurrent else 0, dtype),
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
