"""The saved classes of applications, and their upgrades from format 1."""

from collections.abc import Callable
from typing import Any

import numpy as np

from neurodyn.io._saving.saved import Saved

CLASSES = {
    "Arm": "applications.Arm",
    "ArmController": "applications.ArmController",
    "AdaptiveController": "applications.AdaptiveController",
}


def _adaptive_controller_from_1(saved: Saved) -> Saved:
    old = saved.state
    memory, design, flags = dict(old["memory"]), old["design"], old["flags"]
    del memory["to_set_point"]
    memory["input_peak"] = memory.pop("peak")
    levels = "bias", "error_power", "noise_power", "mean", "largest"
    memory |= zip([f"dead_zone.{name}" for name in levels], memory.pop("levels"), strict=True)
    if "spread" in memory:
        memory["regularizer.mean"], memory["regularizer.variance"] = memory.pop("spread")
    if "choice" in design:
        memory["design.G"], memory["design.H"] = design["choice"]
        memory["design.size_when_chosen"] = np.array([design["size"]])
    state = {
        "settings": old["settings"],
        "adapting": flags["adapting"],
        "learner": old["learner"],
        "tracker": design["tracker"],
        "memory": memory,
        "n_samples": old["samples"],
        "has_gain": flags["has_gain"],
        "is_stale": flags["stale"],
    }
    return Saved(saved.name, state)


FROM_1: dict[str, Callable[[Saved], Any]] = {"AdaptiveController": _adaptive_controller_from_1}
