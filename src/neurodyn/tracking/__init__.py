"""Trackers, which follow the solutions of time-varying matrix equations."""

from neurodyn.tracking._families.custom import EquationTracker
from neurodyn.tracking._families.linear_system import InverseTracker, LinearSystemTracker
from neurodyn.tracking._families.lyapunov import LyapunovTracker, SteinTracker
from neurodyn.tracking._families.pseudo_inverse import PseudoInverseTracker
from neurodyn.tracking._families.riccati import DiscreteRiccatiTracker, RiccatiTracker
from neurodyn.tracking._families.square_root import SquareRootTracker
from neurodyn.tracking._families.sylvester import GeneralizedSylvesterTracker, SylvesterTracker
from neurodyn.tracking._report import RankReport, Report
from neurodyn.tracking._tracker import Tracker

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
