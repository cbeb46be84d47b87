"""Upgrades of saved state from each older format to the next.

An upgrade works on plain data, before any object is built, so no class knows its own past. It takes
the state that one class wrote, whose parts are already upgraded, and returns the new form. It must
not use the classes of today, which will change again.
"""

from collections.abc import Callable
from typing import Any

from neurodyn.io._saving import (
    part_applications,
    part_forecasting,
    part_identification,
    part_learning,
    part_networks,
    part_tracking,
)
from neurodyn.io._saving.saved import Saved
from neurodyn.io._saving.tree import replace_saved

FORMAT_VERSION = 2

# For each format, the upgrades of the classes whose state or name the next one changed.
_UPGRADES: dict[int, dict[str, Callable[[Saved], Any]]] = {
    1: {
        **part_applications.FROM_1,
        **part_forecasting.FROM_1,
        **part_identification.FROM_1,
        **part_learning.FROM_1,
        **part_networks.FROM_1,
        **part_tracking.FROM_1,
    }
}


def upgraded(data: Any, version: int) -> Any:
    """Return what a file in format `version` holds, as the present format would have it."""
    for step in range(version, FORMAT_VERSION):
        data = _upgrade(data, _UPGRADES[step])
    return data


def _upgrade(data: Any, upgrades: dict[str, Callable[[Saved], Any]]) -> Any:
    def convert(saved: Saved) -> Any:
        return upgrades[saved.name](saved) if saved.name in upgrades else saved

    return replace_saved(data, convert)
