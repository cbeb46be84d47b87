"""Settings as they are typed: ``gain=1,10``, ``order=1:4`` or ``step=log:1e-3:0.1:5``."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from neurodyn._checks import as_choice, as_count
from neurodyn.sweeping._grid import MOST_JOBS


def parse_assignments(texts: Iterable[str], types: Mapping[str, type]) -> dict[str, list[Any]]:
    """Return the values of each setting. A setting that is named twice gets the values of both.

    Examples
    --------
    >>> parse_assignments(["gain=0:0.1:0.3,5", "gain=log:10:1000:3"], {"gain": float})
    {'gain': [0.0, 0.1, 0.2, 0.3, 5.0, 10.0, 100.0, 1000.0]}
    >>> parse_assignments(["law=linear,tunable:r=0.3,k2=5"], {"law": str})
    {'law': ['linear', 'tunable:r=0.3,k2=5']}
    """
    settings: dict[str, list[Any]] = {}
    for text in texts:
        name, _, listed = text.partition("=")
        name = as_choice(name.strip().lower().replace("-", "_"), "A setting's name", types)
        if not listed.strip():
            raise ValueError(f"Give {name} its values, as in --set {name}=A,B,C.")
        values = settings.setdefault(name, [])
        if types[name] is not str:
            values += [n for item in listed.split(",") for n in _numbers(item, name, types[name])]
        elif "[" in listed:  # a matrix
            values.append(listed)
        else:  # a comma before "key=" goes on with an activation's parameters
            values += [item.strip() for item in re.split(r",(?!\s*\w+\s*=)", listed)]
    return settings


def _numbers(item: str, name: str, kind: type) -> list[Any]:
    geometric = item.strip().startswith("log:")
    try:
        parts = [float(part) for part in item.split(":")[geometric:]]
    except ValueError:
        parts = []
    if not all(map(math.isfinite, parts)) or len(parts) not in ([3] if geometric else [1, 2, 3]):
        raise ValueError(
            f"{name} takes numbers, FIRST:LAST, FIRST:STEP:LAST or log:FIRST:LAST:COUNT, "
            f"not {item!r}."
        )
    if len(parts) > 1:
        parts = _geometric(item, *parts) if geometric else _arithmetic(item, *parts)
    if kind is int and geometric:
        return list(dict.fromkeys(map(round, parts)))
    if kind is int and not all(part.is_integer() for part in parts):
        raise ValueError(f"{name} takes whole numbers, not {item!r}.")
    return list(map(kind, parts))


def _arithmetic(item: str, first: float, *rest: float) -> list[float]:
    step, last = (1.0, *rest)[-2:]
    steps = (last - first) / step + 1e-9 if step else -1
    if not 0 <= steps < MOST_JOBS:
        raise ValueError(f"The range {item} must hold from 1 to {MOST_JOBS:,} values.")
    decimals = 12 - math.floor(math.log10(abs(step)))
    return [round(first + k * step, decimals) for k in range(int(steps) + 1)]


def _geometric(item: str, first: float, last: float, count: float) -> list[float]:
    if min(first, last) <= 0 or not count.is_integer():
        raise ValueError(f"The range {item} needs ends above 0, and a whole number of values.")
    number = as_count(int(count), f"The count of {item}", at_most=MOST_JOBS)
    return [float(f"{value:.12g}") for value in np.geomspace(first, last, number)]
