"""The compiled loops that feed an engine, and the ways from Python into them.

An engine has one loop that learns and one that predicts. Arrays and single samples reach those
through an address, from small drivers that serve every model and rule. So `step` and `run` share
their machine code, which makes their results equal to the last bit, and is compiled only once.

A single sample needs no lock: its driver holds the GIL, and either does the whole step or declines
and changes nothing.
"""

import math
from collections.abc import Callable
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.borrow import OBJECT, borrow
from neurodyn._native.calls import Bound, call_bound
from neurodyn._native.handles import contents, handle
from neurodyn._native.jit import array_type, compiled, driver, kernel, type_of
from neurodyn._native.lanes import short_loop
from neurodyn._native.vectors import copy, energy
from neurodyn.online._autoscale import OUT_OF_RANGE_LIMIT
from neurodyn.online._contracts import call_if_present, optional
from neurodyn.online._engine import (
    BAD_INPUT,
    DONE,
    LARGEST,
    OUT_OF_RANGE,
    REVIEW_DUE,
    learn,
    predict,
)

# Entries of `LoopState.control`. COUNTDOWN is the samples to learn before the next review, and
# NEXT_CHECK the samples to take, learnt or not, before `Recovery` looks at the errors. STATUS
# and ROW say why and where a loop stopped. BUSY is set during a call that holds the lock.
SAMPLES, MISSING, ADAPTING, COUNTDOWN, NEXT_CHECK, STATUS, ROW, BUSY = range(8)
NEVER = 2**62

_REAL_TYPES = frozenset({float, int, *(np.dtype(code).type for code in "dfbhilqBHILQ")})
_NUMBER_TYPES = _REAL_TYPES | {complex, np.complex128, np.complex64}


@optional
def record(log: Any, control: Array, x: Array, targets: Array, outputs: Array) -> bool:
    """Count a sample towards the next check, keep it if that is near, and tell if it is due."""
    return call_if_present(log, "record", control, x, targets, outputs)


class SampleLog(NamedTuple):
    """The samples before a check, with their forecasts. The last of them will be in row 0."""

    rows: Array  # inputs, targets and outputs, side by side

    def record(self, control: Array, x: Array, targets: Array, outputs: Array) -> bool:
        """See `record`."""
        control[NEXT_CHECK] = left = control[NEXT_CHECK] - 1
        if 0 <= left < len(self.rows):
            row = self.rows[left]
            copy(row, x, len(x))
            for i in range(len(targets)):
                short_loop()
                row[len(x) + i], row[len(x) + len(targets) + i] = targets[i], outputs[i]
        return left <= 0


class LoopState(NamedTuple):
    """An engine, scaled or not, with its counts."""

    engine: Any
    control: Array
    log: Any = None


def new_control(*, adapting: bool) -> Array:
    """Return the counts of an engine that has seen no sample, with no review to come."""
    control = np.zeros(BUSY + 1, np.int64)
    control[ADAPTING], control[COUNTDOWN], control[NEXT_CHECK] = adapting, NEVER, NEVER
    return control


def learn_rows(held: Any, xs: Array, ys: Array, outputs: Array) -> None:
    """Learn rows, until one has a status other than DONE."""
    _learn_rows(held, xs, ys, outputs)


@kernel
def _learn_rows(held: Any, xs: Array, ys: Array, outputs: Array) -> None:
    state, status, k = contents(held), DONE, 0
    for k in range(len(xs)):
        status = _learn_sample(state, xs[k], ys[k], outputs[k])
        if status != DONE:
            break
    state.control[STATUS], state.control[ROW] = status, k


@kernel
def _learn_sample(state: LoopState, x: Array, targets: Array, outputs: Array) -> int:
    control = state.control
    status = learn(state.engine, x, targets, outputs, control[ADAPTING] != 0)
    if status > OUT_OF_RANGE:
        return status
    n_missing = _count_missing(targets)
    control[SAMPLES] += 1
    control[MISSING] += n_missing > 0
    control[COUNTDOWN] -= control[ADAPTING] * (n_missing < len(targets))
    is_due = record(state.log, control, x, targets, outputs) | (control[COUNTDOWN] <= 0)
    return REVIEW_DUE if status == DONE and is_due else status


@kernel
def _count_missing(targets: Array) -> int:
    count = 0
    for i in range(len(targets)):
        count += targets[i] != targets[i]
    return count


@driver
def trace_rows(
    held: Any, xs: Array, ys: Array, outputs: Array, traced: tuple[Array, Array, int, int]
) -> None:
    """Do `learn_rows`, and fill a posteriori outputs and, `every` so many samples, weights."""
    state, latest_posterior, latest_weights = held.value
    posterior, weights, every, n_earlier = traced
    for k in range(len(xs)):
        status = _learn_sample(state, xs[k], ys[k], outputs[k])
        state.control[STATUS], state.control[ROW] = status, k
        copy(posterior[k], latest_posterior, len(latest_posterior))
        if every and (n_earlier + k + 1) % every == 0:
            copy(weights[(n_earlier + k) // every], latest_weights, len(latest_weights))
        if status != DONE:
            break


def predict_rows(held: Any, xs: Array, ys: Array, outputs: Array) -> None:
    """Predict each row as if it were the next. `ys` is not used."""
    _predict_rows(held, xs, outputs)


@kernel
def _predict_rows(held: Any, xs: Array, outputs: Array) -> None:
    state, status = contents(held), DONE
    for k in range(len(xs)):
        if energy(xs[k], xs.shape[1]) < LARGEST**2:
            predict(state.engine, xs[k], outputs[k])
        else:
            status = BAD_INPUT
    state.control[STATUS] = status


class _Port(NamedTuple):
    """The address of a loop, with what decides whether it may run, and room for one row."""

    address: int
    control: Array
    out_of_range_rate: Array
    xs: Array
    ys: Array
    outputs: Array


@kernel
def _pass_row(port: _Port) -> bool:
    """Run the loop on the port's row, unless Python has or might have a part in this sample."""
    control = port.control
    review_is_near = control[COUNTDOWN] <= 1 or port.out_of_range_rate[0] + 1 > OUT_OF_RANGE_LIMIT
    if control[BUSY] or control[NEXT_CHECK] <= 1:
        return False
    if review_is_near and control[ADAPTING] and _count_missing(port.ys[0]) < port.ys.shape[1]:
        return False
    call_bound(port.address, port.xs, port.ys, port.outputs)
    return control[STATUS] == DONE


@kernel
def _pass_numbers(held: Any, x: Any, y: Any) -> Any:
    port = contents(held)
    if port.xs.shape[1] != 1 or port.ys.shape[1] != 1:
        return math.nan
    port.xs[0, 0], port.ys[0, 0] = x, y
    return port.outputs[0, 0] if _pass_row(port) else math.nan


@kernel
def _pass_vector(held: Any, given: Any, y: Any) -> Any:
    port = contents(held)
    (x,) = borrow((given,), port.xs[0])
    if not 0 < len(x) == port.xs.shape[1] or port.ys.shape[1] != 1:
        return math.nan
    copy(port.xs[0], x, len(x))
    port.ys[0, 0] = y
    return port.outputs[0, 0] if _pass_row(port) else math.nan


@kernel
def _pass_vectors(held: Any, given: tuple[Any, Any, Any]) -> bool:
    port = contents(held)
    x, y, outputs = borrow(given, port.xs[0])
    if len(x) != port.xs.shape[1] or not len(y) == len(outputs) == port.ys.shape[1]:
        return False
    copy(port.xs[0], x, len(x))
    copy(port.ys[0], y, len(y))
    is_done = _pass_row(port)
    copy(outputs, port.outputs[0], len(outputs))
    return is_done


def _numbers(held: Any, x: Any, y: Any) -> Any:
    return _pass_numbers(held, x, y)


def _vector(held: Any, x: Any, y: Any) -> Any:
    return _pass_vector(held, x, y)


def _vectors(held: Any, x: Any, y: Any, outputs: Any) -> bool:
    return _pass_vectors(held, (x, y, outputs))


@driver
def _rows(address: int, xs: Array, ys: Array, outputs: Array) -> None:
    call_bound(address, xs, ys, outputs)


class Entry:
    """The ways into one loop of one engine. Single samples are declined until it is `open`.

    Attributes
    ----------
    numbers : callable
        Takes two numbers, and returns the output, or NaN to decline.
    vector : callable
        Likewise, but the input may be anything. All but plain vectors are declined.
    no_targets : float or ndarray
        What to give as `y` to the loop that predicts.
    """

    def __init__(
        self, loop: Callable[..., None], state: LoopState, sizes: tuple[int, int], dtype: Any
    ) -> None:
        self._loop, self._state, self._dtype = loop, state, np.dtype(dtype)
        self._n_inputs, self._n_outputs = sizes
        self._number_types = _NUMBER_TYPES if self._dtype.kind == "c" else _REAL_TYPES
        self.no_targets = np.full(self._n_outputs, np.nan, dtype) if sizes[1] > 1 else math.nan
        self._bound: Bound | None = None
        self._is_open = False
        # Plain attributes, since a cached property would add a tenth to the time of a step.
        self.numbers: Callable[..., Any] = lambda x, y: math.nan
        self.vector: Callable[..., Any] = self.numbers
        self._vectors: Callable[..., bool] = lambda x, y, outputs: False

    def _address(self) -> int:
        if self._bound is None:
            self._bound = Bound(self._loop, handle(self._state), *[array_type(self._dtype, 2)] * 3)
        return self._bound.address

    def open(self) -> None:
        """Compile the drivers for single samples. The caller holds the lock."""
        if self._is_open:
            return
        engine, control, _ = self._state
        rate = getattr(engine, "out_of_range_rate", np.zeros(1))
        sizes = self._n_inputs, self._n_outputs, self._n_outputs
        room = (np.zeros((1, size), self._dtype) for size in sizes)
        held = handle(_Port(self._address(), control, rate, *room))
        port, number = type_of(held), type_of(self._dtype.type())
        self.numbers = MethodType(compiled(_numbers, port, number, number), held)
        self.vector = MethodType(compiled(_vector, port, OBJECT, number), held)
        self._vectors = MethodType(compiled(_vectors, port, OBJECT, OBJECT, OBJECT), held)
        self._is_open = True

    def sample(self, x: Any, y: Any) -> Any:
        """Take numbers or NumPy vectors of any type, and return the result, or None to decline."""
        if type(y) in self._number_types:
            take = self.numbers if type(x) in self._number_types else self.vector
            output = take(x, y)
            if output == output:
                return output
        outputs = np.empty(self._n_outputs, self._dtype)
        # The driver sees an empty vector in place of anything unfit, which would do for no inputs.
        if not (self._n_inputs and self._vectors(x, y, outputs)):
            x, y = self._converted(x), self._converted(y)
            if x is None or y is None or not self._vectors(x, y, outputs):
                return None
        return outputs if self._n_outputs > 1 else outputs.item()

    def _converted(self, value: Any) -> Array | None:
        kind = value.dtype.type if type(value) is np.ndarray and value.ndim == 1 else type(value)
        return np.ascontiguousarray(value, self._dtype) if kind in self._number_types else None

    def rows(self, xs: Array, ys: Array, outputs: Array) -> None:
        """Run the loop without the GIL. The caller holds the lock, and has checked the shapes."""
        _rows(self._address(), xs, ys, outputs)
