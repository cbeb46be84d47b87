"""Conversion and checking of arguments, with errors that name the argument."""

import math
import numbers
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]

EPSILON = float(np.finfo(float).eps)
FLOAT64 = np.dtype(np.float64)


def as_numbers(value: ArrayLike, name: str, *, real: bool = False) -> Array:
    """Return `value` as float64 or complex128, copying only to convert.

    Conversion comes before any arithmetic, because narrow integers wrap around. Sparse matrices
    become dense, and masked entries and pandas' NA become NaN.
    """
    if type(value) is np.ndarray and value.dtype is FLOAT64:
        return value
    if hasattr(value, "toarray"):
        value = value.toarray()
    try:
        array = np.asarray(_unmasked(value))
        if array.dtype.kind == "O":
            array = np.array(array.tolist())
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers.") from error
    if array.dtype.kind not in "biufc":
        raise TypeError(f"{name} must hold numbers, not {array.dtype.name} values.")
    if real and array.dtype.kind == "c":
        raise TypeError(f"{name} must be real, but it is complex.")
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64, copy=False)


def _unmasked(value: Any) -> Any:
    """Put NaN for masked entries, which NumPy would take as data, at any depth of lists."""
    if isinstance(value, list | tuple):
        containers = list, tuple, np.ma.MaskedArray
        may_hide = any(issubclass(kind, containers) for kind in set(map(type, value)))
        return list(map(_unmasked, value)) if may_hide else value
    if isinstance(value, np.ma.MaskedArray) and value.dtype.kind in "biufcO":
        return np.where(np.ma.getmaskarray(value), np.nan, value.data)
    if hasattr(value, "iloc"):  # pandas, whose nullable columns mark gaps with NA
        kinds = [value.dtype] if value.ndim == 1 else list(value.dtypes)
        if all(each.kind in "biuf" for each in kinds):
            return value.to_numpy(dtype=float, na_value=np.nan)
    return value


def check_finite(array: Array, name: str, *, allow_nan: bool = False) -> None:
    """Raise ValueError, naming the first offending index, unless every entry is finite."""
    good = ~np.isinf(array) if allow_nan else np.isfinite(array)
    if np.count_nonzero(good) == good.size:  # on a small array, `all` takes four times as long
        return
    index = np.unravel_index(np.argmin(good), array.shape)
    where = f"{name}[{', '.join(map(str, index))}]" if index else name
    raise ValueError(f"{where} is {array[index]}; {name} must be finite.")


def check_storable(solution: Array) -> None:
    """Raise OverflowError unless a computed solution is finite."""
    if np.count_nonzero(np.isfinite(solution)) < solution.size:
        raise OverflowError("The solution is too large for float64; rescale the equation.")


def as_finite(value: ArrayLike, name: str, *, real: bool = False) -> Array:
    """Return `value` as a float64 or complex128 array with finite entries."""
    array = as_numbers(value, name, real=real)
    check_finite(array, name)
    return array


def as_real(
    value: object,
    name: str,
    *,
    above: float | None = None,
    at_least: float | None = None,
    below: float | None = None,
    at_most: float | None = None,
) -> float:
    """Return a setting as a finite float within the given bounds."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, (float, int, numbers.Real)):
        raise TypeError(f"{name} must be a real number, not {value!r}.")
    number = float(value)
    if not math.isfinite(number):
        demand = "finite"
    elif above is not None and number <= above:
        demand = f"above {above}"
    elif at_least is not None and number < at_least:
        demand = f"at least {at_least}"
    elif below is not None and number >= below:
        demand = f"below {below}"
    elif at_most is not None and number > at_most:
        demand = f"at most {at_most}"
    else:
        return number
    raise ValueError(f"{name} must be {demand}, but it is {value}.")


def as_count(value: object, name: str, *, at_least: int = 1, at_most: int | None = None) -> int:
    """Return a setting as a whole number within the given bounds."""
    if isinstance(value, bool) or not isinstance(value, (int, numbers.Integral)):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    as_real(value, name, at_least=at_least, at_most=at_most)
    return int(value)


def as_choice(value: object, name: str, choices: Collection[str]) -> str:
    """Return a setting that must be one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


def as_flag(value: object, name: str) -> bool:
    """Return a setting that must be True or False."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def check_field(
    description: object, name: str, check: Callable[..., Any], *arguments: Any, **limits: Any
) -> None:
    """Replace a field by what `check` makes of it, unless it is None and so is its default."""
    value = getattr(description, name)
    if value is not None or getattr(type(description), name, False) is not None:
        object.__setattr__(description, name, check(value, name, *arguments, **limits))
