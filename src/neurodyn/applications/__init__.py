"""Complete jobs built on the library: driving an arm, and controlling a changing plant."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from neurodyn.applications.adaptive.controller import AdaptiveController
    from neurodyn.applications.arm.controller import ArmController, ArmMotion
    from neurodyn.applications.arm.frames import make_pose
    from neurodyn.applications.arm.law import Limit
    from neurodyn.applications.arm.model import Arm, JointRates

__all__ = [
    "AdaptiveController",
    "Arm",
    "ArmController",
    "ArmMotion",
    "JointRates",
    "Limit",
    "make_pose",
]

_HOMES = {
    "AdaptiveController": "adaptive.controller",
    "Arm": "arm.model",
    "ArmController": "arm.controller",
    "ArmMotion": "arm.controller",
    "JointRates": "arm.model",
    "Limit": "arm.law",
    "make_pose": "arm.frames",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
