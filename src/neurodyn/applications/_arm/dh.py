"""Denavit-Hartenberg parameters: as a chain of links, and from a file."""

import math
import os
import re
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_choice, as_finite, as_numbers
from neurodyn.applications._arm.frames import as_pose
from neurodyn.applications._arm.kinematics import Chain

_COLUMN = re.compile(
    r"(a|alpha|d|theta|prismatic|q_min|q_max|speed_max|qdot_max)(?:_(m|mm|rad|deg)(?:_s)?)?"
)
_IN_SI = {"mm": 1e-3, "deg": math.pi / 180}
_LIMITS = ("q_min", "q_max", "speed_max")
_LABELS = ("joint", "link", "name")


def per_joint(value: ArrayLike, name: str, n: int, *, finite: bool = True) -> Array:
    """Return a fresh array of `n` numbers from as many, or from one for all joints."""
    array = (as_finite if finite else as_numbers)(value, name, real=True)
    if array.shape not in ((), (n,)):
        raise ValueError(f"{name} has shape {array.shape}, but the arm has {n} joints.")
    return np.full(n, array)


def dh_chain(
    table: dict[str, ArrayLike], convention: str, base: ArrayLike | None, tool: ArrayLike | None
) -> Chain:
    """Return the chain whose columns a, alpha, d, theta and prismatic are in `table`."""
    modified = as_choice(convention, "convention", ["standard", "modified"]) == "modified"
    n = max(as_numbers(column, name).size for name, column in table.items())
    columns = {name: per_joint(column, name, n) for name, column in table.items()}
    for name in ("alpha", "theta"):
        if np.abs(columns[name]).max() > 6.3:
            raise ValueError(f"{name} is {columns[name]}, but it must be in radians.")
    if not np.isin(columns["prismatic"], [0, 1]).all():
        raise ValueError("prismatic must be True or False for each joint.")
    links = np.tile(np.eye(4), (n + 1, 1, 1))
    if base is not None:
        links[0] = as_pose(base, "base")
    for k in range(n):
        links[k if modified else k + 1] @= _screw(0, columns["alpha"][k], columns["a"][k])
        links[k] @= _screw(2, columns["theta"][k], columns["d"][k])
    if tool is not None:
        links[n] @= as_pose(tool, "tool")
    return Chain(links, columns["prismatic"] == 1)


def read_dh_table(path: str | os.PathLike[str], options: dict[str, Any]) -> dict[str, Any]:
    """Return arguments for `Arm.from_dh`: a file's columns in metres and radians, and `options`."""
    from neurodyn.io import read_table

    table, columns, limits = read_table(path), {}, {}
    for name in table.names:
        if name.lower() in _LABELS:
            continue
        # Skipping a misspelt column could drop a limit without a word.
        if not (match := _COLUMN.fullmatch(name.lower())):
            raise ValueError(
                f"{path} has a column {name!r}. The known ones are joint, a, alpha, d, theta, "
                "prismatic, q_min, q_max and speed_max, which may end in _m, _mm, _rad or _deg."
            )
        argument = match[1].replace("qdot", "speed")
        if argument in columns:
            raise ValueError(f"{path} has two columns for {argument}.")
        columns[argument] = table.values(name)[:, 0] * _IN_SI.get(match[2], 1.0)
        if argument in _LIMITS and argument not in options and match[2] in _IN_SI:
            limits[name] = match[2]
    if missing := [name for name in ("a", "alpha", "d") if name not in columns]:
        raise ValueError(f"{path} has no column for {', '.join(missing)}.")
    columns |= options
    sliding = per_joint(columns.get("prismatic", False), "prismatic", len(table)) == 1
    for name, unit in limits.items():
        for k in np.flatnonzero(sliding != (unit == "mm")):
            raise ValueError(
                f"{path} gives {name} in {unit}, but joint {k + 1} "
                f"{'slides' if sliding[k] else 'turns'}. Give such a column in metres and radians, "
                "with no unit in its name."
            )
    return columns


def _screw(axis: int, angle: float, shift: float) -> Array:
    T, i, j = np.eye(4), (axis + 1) % 3, (axis + 2) % 3
    T[i, i] = T[j, j] = math.cos(angle)
    T[j, i], T[i, j], T[axis, 3] = math.sin(angle), -math.sin(angle), shift
    return T
