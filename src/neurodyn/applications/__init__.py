"""Complete jobs built on the library: driving an arm, and controlling a plant."""

from typing import TYPE_CHECKING

from neurodyn._lazy import lazy_names

if TYPE_CHECKING:
    from neurodyn.applications._adaptive.controller import AdaptiveController as AdaptiveController
    from neurodyn.applications._arm.controller import ArmController as ArmController
    from neurodyn.applications._arm.controller import ArmMotion as ArmMotion
    from neurodyn.applications._arm.geometry import make_pose as make_pose
    from neurodyn.applications._arm.model import Arm as Arm
    from neurodyn.applications._arm.model import JointRates as JointRates
    from neurodyn.applications._arm.program import Limit as Limit
    from neurodyn.applications._arm.tasks import Sphere as Sphere
    from neurodyn.applications._arm.tasks import Task as Task
    from neurodyn.applications._arm.tasks import Wall as Wall
    from neurodyn.applications._filtering import Recording as Recording
    from neurodyn.applications._filtering import describe as describe
    from neurodyn.applications._filtering import load_filter as load_filter
    from neurodyn.applications._filtering import make_filter as make_filter
    from neurodyn.applications._mpc.controller import MPC as MPC
    from neurodyn.applications._mpc.controller import Trajectory as Trajectory
else:
    __getattr__, __dir__, __all__ = lazy_names(
        globals(),
        public={
            "._adaptive.controller": "AdaptiveController",
            "._arm.controller": "ArmController ArmMotion",
            "._arm.geometry": "make_pose",
            "._arm.model": "Arm JointRates",
            "._arm.program": "Limit",
            "._arm.tasks": "Sphere Task Wall",
            "._mpc.controller": "MPC Trajectory",
        },
        shared={
            "._filtering": "Recording describe load_filter make_filter",
        },
    )
