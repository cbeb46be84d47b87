"""Checking the fields of a frozen description, and storing them as plain Python values."""

from collections.abc import Callable
from typing import Any

import numpy as np


def check_field(
    description: object, name: str, check: Callable[..., Any], *arguments: Any, **limits: Any
) -> None:
    """Replace a field by what `check` makes of it, unless it is None and so is its default."""
    value = getattr(description, name)
    if value is not None or getattr(type(description), name, False) is not None:
        object.__setattr__(description, name, check(value, name, *arguments, **limits))


def as_flag(value: object, name: str) -> bool:
    """Return a setting that must be True or False."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)
