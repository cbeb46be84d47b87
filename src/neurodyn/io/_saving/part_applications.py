"""The saved classes of applications, and their upgrades from format 1."""

from collections.abc import Callable
from typing import Any

from neurodyn.io._saving.saved import Saved

CLASSES = {
    "Arm": "applications.Arm",
    "ArmController": "applications.ArmController",
    "AdaptiveController": "applications.AdaptiveController",
}

FROM_1: dict[str, Callable[[Saved], Any]] = {}
