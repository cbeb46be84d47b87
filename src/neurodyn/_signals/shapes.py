"""Signals as users give them, as arrays with a sample in each row and a channel in each column."""

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_numbers, check_finite


def as_signal(
    values: ArrayLike,
    name: str,
    width: int | None = None,
    length: int | None = None,
    *,
    allow_nan: bool = False,
) -> Array:
    """Return a real, finite signal as a contiguous (samples, channels) array, maybe not a copy.

    One channel may come as a vector. With `allow_nan`, missing values come back as NaN, whether
    they were NaN, masked, or pandas' NA.

    >>> as_signal([1, 2], "u").shape
    (2, 1)
    """
    array = as_numbers(values, name, real=True)
    rows = as_rows(array, name, width, length)
    check_finite(array, name, allow_nan=allow_nan)
    return np.ascontiguousarray(rows)


def as_sample(
    value: ArrayLike, name: str, width: int | None = None, *, allow_nan: bool = False
) -> Array:
    """Like `as_signal`, for one sample, which comes back as a vector."""
    array = as_numbers(value, name, real=True)
    row = as_row(array, name, width)
    check_finite(array, name, allow_nan=allow_nan)
    return np.ascontiguousarray(row)


def as_rows(
    values: ArrayLike,
    name: str,
    width: int | None = None,
    length: int | None = None,
    *,
    real: bool = True,
) -> Array:
    """Check only the shape of a signal, for a caller whose compiled loop checks the values."""
    rows = array = as_numbers(values, name, real=real)
    if array.ndim == 1 and (width in (None, 1) or len(array) == 0):
        rows = array.reshape(len(array), 1 if width is None else width)
    has_width = rows.ndim == 2 and (rows.shape[1] > 0 if width is None else rows.shape[1] == width)
    if has_width and length in (None, len(rows)):
        return rows
    count = "samples" if length is None else length
    if width is None:
        wanted = f"({count},) or ({count}, channels)"
    else:
        wanted = f"({count},)" if width == 1 else f"({count}, {width})"
    transposed = array.ndim == 2 and len(array) == width and length in (None, array.shape[1])
    hint = " Is it transposed?" if transposed else ""
    raise ValueError(f"{name} has shape {array.shape}, but must be {wanted}.{hint}")


def as_row(value: ArrayLike, name: str, width: int | None = None, *, real: bool = True) -> Array:
    """Like `as_rows`, for one sample, which comes back as a vector."""
    array = as_numbers(value, name, real=real)
    if array.ndim <= 1 and width in (None, array.size):
        return array.reshape(array.size)
    wanted = {None: "a number or a vector", 1: "one number"}.get(
        width, f"a vector of {width} numbers"
    )
    raise ValueError(f"{name} has shape {array.shape}, but must be {wanted}.")
