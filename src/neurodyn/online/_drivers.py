"""The compiled loops that feed an engine, and the ways from Python into them.

An engine has one loop that learns and one that predicts. Arrays and single samples reach those
through an address, from small drivers that serve every model and rule. So `step` and `run` share
their machine code, which makes their results equal to the last bit, and is compiled only once.

A single sample needs no lock: its driver holds the GIL, and either does the whole step or declines
and changes nothing.
"""

import functools
import math
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.borrow import OBJECT, borrow
from neurodyn._native.calls import Bound, call_bound
from neurodyn._native.handles import contents, handle
from neurodyn._native.jit import array_type, compiled, driver, kernel, type_of
from neurodyn._native.vectors import copy, energy
from neurodyn.online._autoscale import OUT_OF_RANGE_LIMIT
from neurodyn.online._engine import (
    BAD_INPUT,
    DONE,
    LARGEST,
    OUT_OF_RANGE,
    REVIEW_DUE,
    learn,
    predict,
)
from neurodyn.online._samples import as_result, number_types

# Entries of `LoopState.control`. COUNTDOWN is the samples to learn before the next review. STATUS
# and ROW say why and where a loop stopped. BUSY is set during a call that holds the lock.
SAMPLES, MISSING, ADAPTING, COUNTDOWN, STATUS, ROW, BUSY = range(7)


class LoopState(NamedTuple):
    """An engine, scaled or not, with its counts."""

    engine: Any
    control: Array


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
    return REVIEW_DUE if status == DONE and control[COUNTDOWN] <= 0 else status


@kernel
def _count_missing(targets: Array) -> int:
    count = 0
    for i in range(len(targets)):
        count += targets[i] != targets[i]
    return count


@driver
def trace_rows(
    held: Any, xs: Array, ys: Array, outputs: Array, record: tuple[Array, Array, int, int]
) -> None:
    """Do `learn_rows`, and fill a posteriori outputs and, `every` so many samples, weights."""
    state, latest_posterior, latest_weights = held.value
    posterior, weights, every, n_earlier = record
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
    if control[BUSY] or (
        review_is_near and control[ADAPTING] and _count_missing(port.ys[0]) < port.ys.shape[1]
    ):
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
    """The ways into one loop of one engine, each compiled when it is first wanted."""

    def __init__(
        self,
        loop: Callable[..., None],
        state: LoopState,
        sizes: tuple[int, int],
        dtype: np.dtype[Any],
    ) -> None:
        self._loop, self._state, self._dtype = loop, state, dtype
        self._n_inputs, self._n_outputs = sizes
        self._number_types = number_types(dtype)

    @functools.cached_property
    def _bound(self) -> Bound:
        return Bound(self._loop, handle(self._state), *[array_type(self._dtype, 2)] * 3)

    def _compile(self, function: Callable[..., Any], *argument_types: Any) -> Any:
        bound, state = self._bound, self._state
        rate = getattr(state.engine, "out_of_range_rate", np.zeros(1))
        sizes = self._n_inputs, self._n_outputs, self._n_outputs
        room = (np.zeros((1, size), self._dtype) for size in sizes)
        held: Any = handle(_Port(bound.address, state.control, rate, *room))
        held.owner = bound  # two threads may each have made one, and only the later is cached
        return types.MethodType(compiled(function, type_of(held), *argument_types), held)

    @functools.cached_property
    def numbers(self) -> Callable[[Any, Any], Any]:
        """Take two numbers, and return the output, or NaN to decline."""
        return self._compile(_numbers, *[type_of(self._dtype.type())] * 2)

    @functools.cached_property
    def vector(self) -> Callable[[Any, float], Any]:
        """Like `numbers`, but the input may be anything. All but plain vectors are declined."""
        return self._compile(_vector, OBJECT, type_of(self._dtype.type()))

    @functools.cached_property
    def _vectors(self) -> Callable[[Any, Any, Array], bool]:
        return self._compile(_vectors, OBJECT, OBJECT, OBJECT)

    def sample(self, x: Any, y: Any) -> Any:
        """Take numbers or NumPy vectors of any type, and return the result, or None to decline."""
        if type(y) in self._number_types and type(x) in self._number_types:
            output = self.numbers(x, y)
            return output if output == output else None
        outputs = np.empty(self._n_outputs, self._dtype)
        # The driver sees an empty vector in place of anything unfit, which would do for no inputs.
        if self._n_inputs and self._vectors(x, y, outputs):
            return as_result(outputs)
        x, y = self._converted(x), self._converted(y)
        is_done = x is not None and y is not None and self._vectors(x, y, outputs)
        return as_result(outputs) if is_done else None

    def _converted(self, value: Any) -> Array | None:
        kind = value.dtype.type if type(value) is np.ndarray and value.ndim == 1 else type(value)
        return np.ascontiguousarray(value, self._dtype) if kind in self._number_types else None

    def rows(self, xs: Array, ys: Array, outputs: Array) -> None:
        """Run the loop without the GIL. The caller holds the lock, and has checked the shapes."""
        bound = self._bound
        _rows(bound.address, xs, ys, outputs)
