"""The compiled loops that feed an engine, and the counts that they keep."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.borrow import OBJECT, borrow
from neurodyn._native.handles import contents, handle
from neurodyn._native.jit import array_type, compiled, kernel, type_of, types
from neurodyn._native.lanes import PANEL, reals
from neurodyn._native.tiles import new_tile, read_tile, write_tile
from neurodyn._native.vectors import copy, energy
from neurodyn.online._engine import LARGEST, LEARNED, STRAINED, learn, peek, peek_at_tile

# Entries of `Stream.counts`. COUNTDOWN is the samples to learn before the learner's next review.
SAMPLES, MISSING, ADAPTING, COUNTDOWN = range(4)
REVIEW_DUE = -1  # a status beside the engine's: the sample was learnt, and the countdown ran out
UNFIT = -1  # from a step: the sample needs converting


class Stream(NamedTuple):
    """An engine, scaled or not, with room for one sample."""

    engine: Any
    counts: Array
    status: Array  # why the last call stopped early
    x: Array
    targets: Array
    outputs: Array


@kernel
def _take(stream: Stream, x: Array, targets: Array, outputs: Array) -> bool:
    """Learn and count one sample, and tell whether Python can be left out of it."""
    counts = stream.counts
    status = learn(stream.engine, x, targets, outputs, counts[ADAPTING] != 0)
    if status <= STRAINED:
        n_missing = 0
        for i in range(len(targets)):
            n_missing += targets[i] != targets[i]
        counts[SAMPLES] += 1
        counts[MISSING] += n_missing > 0
        counts[COUNTDOWN] -= counts[ADAPTING] * (n_missing < len(targets))
        if status == LEARNED:
            if counts[COUNTDOWN] > 0:
                return True
            status = REVIEW_DUE
    stream.status[0] = status
    return False


@kernel
def _take_rows(stream: Stream, xs: Array, ys: Array, outputs: Array, start: int, stop: int) -> int:
    for k in range(start, stop):
        if not _take(stream, xs[k], ys[k], outputs[k]):
            return k
    return stop


@kernel
def _take_target(stream: Stream, y: float) -> float:
    stream.targets[0] = y
    return (
        stream.outputs[0] if _take(stream, stream.x, stream.targets, stream.outputs) else math.nan
    )


@kernel
def _take_number(held: Any, x: float, y: float) -> float:
    stream = contents(held)
    stream.x[0] = x
    return _take_target(stream, y)


@kernel
def _take_vector(held: Any, x: Array, y: float) -> float:
    stream = contents(held)
    for i in range(len(x)):
        stream.x[i] = x[i]
    return _take_target(stream, y)


@kernel
def _take_vectors(held: Any, given_x: Any, given_y: Any) -> int:
    stream = contents(held)
    x, y = borrow((given_x, given_y), stream.x)
    if len(x) != len(stream.x) or len(y) != len(stream.targets):
        return UNFIT
    return int(_take(stream, x, y, stream.outputs))


@kernel
def _peek_at(stream: Stream, x: Array, outputs: Array) -> bool:
    if not energy(x, len(x)) < LARGEST**2:
        return False
    peek(stream.engine, x, outputs)
    return True


@kernel
def _peek_at_sample(held: Any, number: float, vector: Any) -> Any:
    stream = contents(held)
    (x,) = borrow((vector,), stream.x)
    if not 0 < len(x) == len(stream.x):
        if len(stream.x) != 1:
            return math.nan
        x = stream.x
        x[0] = number
    return stream.outputs[0] if _peek_at(stream, x, stream.outputs) else math.nan


@kernel
def _peek_at_rows(stream: Stream, xs: Array, outputs: Array) -> bool:
    all_usable = True
    for k in range(len(xs)):
        all_usable &= _peek_at(stream, xs[k], outputs[k])
    return all_usable


@kernel
def _peek_at_tiles(held: Any, x_tile: Array, y_tile: Array, xs: Array, outputs: Array) -> bool:
    all_usable = True
    for first in range(0, len(xs), PANEL):
        rows = reals(xs[first : first + PANEL])
        all_usable &= energy(rows, len(rows)) < LARGEST**2
        read_tile(x_tile, xs, first)
        peek_at_tile(contents(held).engine, x_tile[: xs.shape[1]], y_tile[: outputs.shape[1]])
        write_tile(y_tile, outputs, first)
    return all_usable


def _run(held: Any, xs: Array, ys: Array, outputs: Array, start: int, stop: int) -> int:
    return _take_rows(held.value, xs, ys, outputs, start, stop)


def _trace(held: Any, xs: Array, ys: Array, outputs: Array, posterior: Array, weights: Array,
           every: int, start: int, stop: int) -> int:  # fmt: skip
    stream, latest_posterior, latest_weights = held.value
    for k in range(start, stop):
        goes_on = _take(stream, xs[k], ys[k], outputs[k])
        copy(posterior[k], latest_posterior, len(latest_posterior))
        if every and (k + 1) % every == 0:
            copy(weights[k // every], latest_weights, len(latest_weights))
        if not goes_on:
            return k
    return stop


def _step_number(held: Any, x: float, y: float) -> float:
    return _take_number(held, x, y)


def _step_vector(held: Any, x: Array, y: float) -> float:
    return _take_vector(held, x, y)


def _step_vectors(held: Any, x: Any, y: Any) -> int:
    return _take_vectors(held, x, y)


def _predict_sample(held: Any, number: float, vector: Any) -> Any:
    return _peek_at_sample(held, number, vector)


def _predict_tiles(held: Any, x_tile: Array, y_tile: Array, xs: Array, outputs: Array) -> bool:
    return _peek_at_tiles(held, x_tile, y_tile, xs, outputs)


def _predict(held: Any, xs: Array, outputs: Array) -> bool:
    return _peek_at_rows(held.value, xs, outputs)


class Drivers:
    """The entry points for one stream, each compiled when it is first wanted.

    They trust their arrays. `run` and `trace` return the row at which they stopped, and the steps
    return NaN or False, when `Stream.status` has something to say. So do the predictions, for a
    bad input.
    """

    def __init__(self, stream: Stream, traced: tuple[Array, Array] | None = None) -> None:
        self.held = handle(stream if traced is None else (stream, *traced))
        self._rows = array_type(stream.outputs.dtype, 2)
        self._sizes = len(stream.x), len(stream.outputs)

    def _compile(self, driver: Any, *argument_types: Any, nogil: bool = False) -> Any:
        return compiled(driver, type_of(self.held), *argument_types, nogil=nogil)

    def _bind(self, driver: Any, *argument_types: Any, nogil: bool = False) -> Any:
        return functools.partial(self._compile(driver, *argument_types, nogil=nogil), self.held)

    @functools.cached_property
    def run(self) -> Any:
        """Take ``(xs, ys, outputs, start, stop)``."""
        return self._bind(_run, *[self._rows] * 3, types.intp, types.intp, nogil=True)

    @functools.cached_property
    def trace(self) -> Any:
        """Take ``(xs, ys, outputs, posterior, weights, every, start, stop)``."""
        return self._bind(_trace, *[self._rows] * 5, *[types.intp] * 3, nogil=True)

    @functools.cached_property
    def step_number(self) -> Any:
        """Take ``(held, x, y)``, two real numbers."""
        return self._compile(_step_number, types.float64, types.float64)

    @functools.cached_property
    def step_vector(self) -> Any:
        """Take ``(held, x, y)``, a real vector with any stride and a real number."""
        vector = array_type(np.float64, 1, "A", readonly=True)
        return self._compile(_step_vector, vector, types.float64)

    @functools.cached_property
    def step_vectors(self) -> Any:
        """Take ``(held, x, y)``; return UNFIT unless both are plain arrays like the stream's."""
        return self._compile(_step_vectors, OBJECT, OBJECT)

    @functools.cached_property
    def predict(self) -> Any:
        """Take ``(xs, outputs)``."""
        return self._bind(_predict, self._rows, self._rows)

    @functools.cached_property
    def predict_tiles(self) -> Any:
        """Like `predict`, for real rows and a model that has `respond_to_tile`."""
        entry_point = self._bind(_predict_tiles, *[self._rows] * 4)
        return functools.partial(entry_point, *map(new_tile, self._sizes))

    @functools.cached_property
    def predict_sample(self) -> Any:
        """Take ``(held, number, vector)``, use whichever fits, and return the first output."""
        return self._compile(_predict_sample, types.float64, OBJECT)
