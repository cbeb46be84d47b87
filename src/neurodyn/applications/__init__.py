"""Complete jobs built on the library: driving an arm, and controlling a changing plant."""

from typing import TYPE_CHECKING

from neurodyn._lazy import lazy_names

if TYPE_CHECKING:
    from neurodyn.applications.adaptive.controller import AdaptiveController as AdaptiveController
    from neurodyn.applications.arm.controller import ArmController as ArmController
    from neurodyn.applications.arm.controller import ArmMotion as ArmMotion
    from neurodyn.applications.arm.frames import make_pose as make_pose
    from neurodyn.applications.arm.law import Limit as Limit
    from neurodyn.applications.arm.model import Arm as Arm
    from neurodyn.applications.arm.model import JointRates as JointRates
else:
    __getattr__, __dir__, __all__ = lazy_names(globals())
