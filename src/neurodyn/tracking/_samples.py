"""Turns what users pass to `step` and `run` into checked stacks of matrices."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_finite, as_numbers

Coefficient = ArrayLike | Callable[[float], ArrayLike]


def as_times(value: ArrayLike) -> Array:
    """Return finite, increasing sample times."""
    times = np.array(as_finite(value, "ts", real=True), ndmin=1)
    if np.ndim(value) != 1:
        raise ValueError(f"ts must be a 1-D array of times, but it has shape {np.shape(value)}.")
    if len(late := np.flatnonzero(times[1:] <= times[:-1])):
        k = late[0] + 1
        raise ValueError(f"ts must increase, but ts[{k}] = {times[k]} follows {times[k - 1]}.")
    return times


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
                f"{name}({time:g}) has shape {each.shape}, but {name}({times[0]:g}) has "
                f"{values[0].shape}."
            )
    return np.stack(values) if values else np.empty((0, 1, 1))


def as_matrix(array: Array, name: str) -> Array:
    """Return one sample of a coefficient as a matrix; a number is a 1x1 matrix."""
    if array.ndim not in (0, 2):
        remedy = "Use run for a stack." if array.ndim > 2 else "Make it a row or a column."
        raise ValueError(f"{name} must be a matrix, but it has shape {array.shape}. {remedy}")
    return array if array.ndim else array.reshape(1, 1)


def as_stack(array: Array, name: str, count: int) -> Array:
    """Return `count` samples of a coefficient, or just one if it is constant."""
    stack = array[None] if array.ndim == 2 else array.reshape(-1, 1, 1) if array.ndim < 2 else array
    if stack.ndim != 3 or len(stack) not in (1, count):
        raise ValueError(
            f"{name} has shape {array.shape}, but there are {count} times. It must be one constant "
            f"matrix, or {count} matrices stacked on axis 0."
        )
    return stack[:1] if stack.strides[0] == 0 else stack


def match_sizes(patterns: Mapping[str, str], shapes: list[tuple[int, ...]]) -> dict[str, int]:
    """Return the size that each letter of patterns such as ``{"A": "mm", "C": "mn"}`` takes."""
    sizes: dict[str, int] = {}
    seen: list[str] = []
    for (name, pattern), shape in zip(patterns.items(), shapes, strict=True):
        written = f"{shape[0]}x{shape[1]}"
        if 0 in shape:
            raise ValueError(f"{name} is {written}, but it must not be empty.")
        if pattern[0] == pattern[1] and shape[0] != shape[1]:
            raise ValueError(f"{name} is {written}, but it must be square.")
        wanted = tuple(sizes.setdefault(*pair) for pair in zip(pattern, shape, strict=True))
        if shape != wanted:
            hint = " Is it transposed?" if shape == wanted[::-1] else ""
            raise ValueError(
                f"{name} is {written}, but {' and '.join(seen)}; {name} must be "
                f"{wanted[0]}x{wanted[1]}.{hint}"
            )
        seen.append(f"{name} is {written}")
    return sizes
