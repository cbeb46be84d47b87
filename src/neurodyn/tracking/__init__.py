"""Trackers, which follow the solutions of time-varying matrix equations."""

from neurodyn.tracking.families.custom import EquationTracker
from neurodyn.tracking.families.linear_system import InverseTracker, LinearSystemTracker
from neurodyn.tracking.families.lyapunov import LyapunovTracker, SteinTracker
from neurodyn.tracking.families.pseudo_inverse import PseudoInverseTracker
from neurodyn.tracking.families.riccati import DiscreteRiccatiTracker, RiccatiTracker
from neurodyn.tracking.families.square_root import SquareRootTracker
from neurodyn.tracking.families.sylvester import GeneralizedSylvesterTracker, SylvesterTracker
from neurodyn.tracking.report import RankReport, Report
from neurodyn.tracking.tracker import Tracker

__all__ = [
    "DiscreteRiccatiTracker",
    "EquationTracker",
    "GeneralizedSylvesterTracker",
    "InverseTracker",
    "LinearSystemTracker",
    "LyapunovTracker",
    "PseudoInverseTracker",
    "RankReport",
    "Report",
    "RiccatiTracker",
    "SquareRootTracker",
    "SteinTracker",
    "SylvesterTracker",
    "Tracker",
]
