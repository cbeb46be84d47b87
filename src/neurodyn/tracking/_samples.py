"""Turns what users pass to `step` and `run` into checked times and stacks, or says what is wrong.

A *pattern* gives the shape of a coefficient, with a letter for each size: "mn" is a matrix, "n" a
vector, and "mn?" either a matrix or a vector of length m.
"""

import datetime
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_finite, as_numbers, as_real

Coefficient = ArrayLike | Callable[[Any], ArrayLike]
Shape = tuple[int, ...]


def in_seconds(value: Any, name: str) -> Any:
    """Return durations as seconds, and anything else as it is."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):  # the caller's own check will name the fault
        return value
    if array.dtype.kind == "M":
        raise TypeError(f"{name} holds dates. Subtract the start from them, to give durations.")
    if array.dtype.kind == "m":
        return array / np.timedelta64(1, "s")
    if array.dtype.kind == "O" and all(isinstance(each, datetime.timedelta) for each in array.flat):
        seconds = [each / datetime.timedelta(seconds=1) for each in array.flat]
        return np.reshape(seconds, array.shape)
    return value


def as_time(value: Any) -> float:
    """Return the time of one sample."""
    if type(value) in (int, np.int64, np.float32):
        return float(value)
    return as_real(in_seconds(value, "t"), "t")


def as_times(value: ArrayLike) -> Array:
    """Return finite, increasing sample times."""
    times = np.array(as_finite(in_seconds(value, "ts"), "ts", real=True), ndmin=1)
    if np.ndim(value) != 1:
        raise ValueError(f"ts must be a 1-D array of times, but it has shape {np.shape(value)}.")
    if len(late := np.flatnonzero(times[1:] <= times[:-1])):
        k = late[0] + 1
        raise ValueError(f"ts must increase, but ts[{k}] = {times[k]} follows {times[k - 1]}.")
    return times


def time_error(time: float, name: str, last_time: float | None) -> ValueError:
    """Return the error for a time that the loop has refused."""
    if not math.isfinite(time):
        return ValueError(f"{name} must be finite, but it is {time}.")
    return ValueError(
        f"Time must increase, but {name} = {time} follows {last_time}. Call reset() to start again."
    )


def as_array(value: Any, name: str) -> Array:
    """Return a numeric array; one that already is numeric is left to be converted in blocks."""
    if type(value) is np.ndarray and value.dtype.kind in "biufc":
        return value
    return as_numbers(value, name)


def sampled(value: Coefficient, name: str, times: Array) -> Array:
    """Return an array as it is, or the values of a function of time stacked on axis 0."""
    if not callable(value):
        return as_array(value, name)
    values = [as_array(value(time), name).copy() for time in times.tolist()]
    for time, each in zip(times, values, strict=True):
        if each.shape != values[0].shape:
            raise ValueError(
                f"{name}({time:.15g}) has shape {each.shape}, but {name}({times[0]:.15g}) has "
                f"{values[0].shape}."
            )
    return np.stack(values) if values else np.empty((0, 1, 1))


def as_one(array: Array, name: str, pattern: str) -> Array:
    """Return one sample of a coefficient. A number is a matrix or vector with one entry."""
    ndim = 1 if len(pattern) == 1 or ("?" in pattern and array.ndim == 1) else 2
    if array.ndim not in (0, ndim):
        kind = "vector" if ndim == 1 else "matrix"
        remedy = "Use run for a stack." if array.ndim > ndim else "Make it a row or a column."
        raise ValueError(f"{name} must be a {kind}, but it has shape {array.shape}. {remedy}")
    return array if array.ndim else array.reshape((1,) * ndim)


def as_stack(array: Array, name: str, pattern: str, count: int) -> Array:
    """Return `count` samples of a coefficient, or just one if it is constant."""
    ndim = 1 if len(pattern) == 1 or ("?" in pattern and array.ndim in (1, 2)) else 2
    stack = array[None] if array.ndim == ndim else array
    if array.ndim < ndim:
        stack = array.reshape(-1, *(1,) * ndim)
    if stack.ndim != ndim + 1 or len(stack) not in (1, count):
        kind, kinds = ("vector", "vectors") if ndim == 1 else ("matrix", "matrices")
        raise ValueError(
            f"{name} has shape {array.shape}, but there are {count} times. It must be one constant "
            f"{kind}, or {count} {kinds} stacked on axis 0."
        )
    return stack[:1] if stack.strides[0] == 0 else stack


def matrix_shape(shape: Shape) -> Shape:
    """Return the shape that the loop gives to a number, a vector or a matrix."""
    return (*shape, 1, 1)[: max(len(shape), 2)]


def match_sizes(
    patterns: Mapping[str, str], shapes: Sequence[Shape], may_be_empty: str = ""
) -> dict[str, int]:
    """Return the size that each letter of the patterns takes. Those in `may_be_empty` can be 0."""
    sizes: dict[str, int] = {}
    seen: list[str] = []
    for (name, pattern), shape in zip(patterns.items(), shapes, strict=True):
        letters = pattern[: len(shape)].rstrip("?") if "?" in pattern else pattern
        pairs, stated = list(zip(letters, shape, strict=True)), f"{name} is {_written(shape)}"
        if any(size == 0 and letter not in may_be_empty for letter, size in pairs):
            raise ValueError(f"{stated}, but it must not be empty.")
        if len(set(letters)) < len(set(shape)):
            raise ValueError(f"{stated}, but it must be square.")
        if shape != (wanted := tuple(sizes.setdefault(*pair) for pair in pairs)):
            hint = " Is it transposed?" if shape == wanted[::-1] else ""
            raise ValueError(
                f"{stated}, but {' and '.join(seen)}; {name} must be {_written(wanted)}.{hint}"
            )
        seen.append(stated)
    return sizes


def _written(shape: Shape) -> str:
    return f"of length {shape[0]}" if len(shape) == 1 else f"{shape[0]}x{shape[1]}"
