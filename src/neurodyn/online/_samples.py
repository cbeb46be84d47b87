"""Samples as users give them, checked and put in the form that the drivers trust."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import FLOAT64, Array, as_numbers, check_finite
from neurodyn._signals.labels import is_labelled
from neurodyn.online._engine import LARGEST

LARGEST_SAMPLE = LARGEST / 1e4
REAL_TYPES = frozenset({float, int, *(np.dtype(code).type for code in "dfbhilqBHILQ")})
_COMPLEX_TYPES = frozenset({complex, np.complex128, np.complex64})


def put_sample(slot: Array, value: Any) -> bool:
    """Copy a sample into `slot` and return True, if it plainly fits; else leave it to `as_row`."""
    if (kind := type(value)) is np.ndarray:
        if value.shape != slot.shape:
            return False
        if value.dtype is slot.dtype or _fits(value.dtype.type, slot):
            slot[...] = value
            return True
    elif len(slot) == 1 and (kind is float or _fits(kind, slot)):
        slot[0] = value
        return True
    return False


def _fits(kind: type, slot: Array) -> bool:
    return kind in REAL_TYPES or (kind in _COMPLEX_TYPES and slot.dtype is not FLOAT64)


def as_rows(values: ArrayLike, name: str, width: int, *, real: bool) -> Array:
    """Return `values` with a sample in each row. One channel may come as a vector."""
    array = as_numbers(values, name, real=real)
    if array.ndim == 1 and (width == 1 or len(array) == 0):
        return array.reshape(len(array), width)
    if array.ndim != 2 or array.shape[1] != width:
        wanted = "(samples,)" if width == 1 else f"(samples, {width})"
        hint = " Is it transposed?" if array.ndim == 2 and len(array) == width else ""
        raise ValueError(f"{name} has shape {array.shape}, but must be {wanted}.{hint}")
    return array


def as_row(value: ArrayLike, name: str, width: int, *, real: bool) -> Array:
    """Return one sample as an array of one row."""
    array = as_numbers(value, name, real=real)
    if array.ndim > 1 or array.size != width:
        wanted = "one number" if width == 1 else f"a vector of {width} numbers"
        raise ValueError(f"{name} has shape {array.shape}, but must be {wanted}.")
    return array.reshape(1, width)


def as_paired_rows(
    xs: ArrayLike | None, ys: ArrayLike, n_inputs: int, n_outputs: int, *, real: bool
) -> tuple[Array, Array]:
    """Return inputs and targets with a sample in each row."""
    targets = as_rows(ys, "ys", n_outputs, real=real)
    rows = as_rows(np.empty((len(targets), 0)) if xs is None else xs, "xs", n_inputs, real=real)
    if len(rows) != len(targets):
        raise ValueError(f"xs has {len(rows)} samples, but ys has {len(targets)}.")
    _check_aligned(xs, ys)
    return rows, targets


def _check_aligned(xs: object, ys: object) -> None:
    """Refuse pandas objects whose rows would be paired by position against their labels."""
    if is_labelled(xs) and is_labelled(ys):
        x_index, y_index = xs.index, ys.index  # type: ignore[attr-defined]
        if not x_index.equals(y_index) and x_index.sort_values().equals(y_index.sort_values()):
            raise ValueError("xs and ys have the same labels in different orders; sort them alike.")


def check_values(values: ArrayLike | None, name: str, *, allow_nan: bool = False) -> None:
    """Raise ValueError, naming the entry, if any cannot be learnt from."""
    if values is None:
        return
    array = as_numbers(values, name)
    check_finite(array, name, allow_nan=allow_nan)
    if (too_large := abs(array) > LARGEST_SAMPLE).any():
        index = np.unravel_index(too_large.argmax(), array.shape)
        where = f"{name}[{', '.join(map(str, index))}]" if index else name
        raise ValueError(f"{where} is {array[index]}, too large to square; rescale {name}.")
