"""Trackers, which follow the solutions of time-varying matrix equations."""

from typing import TYPE_CHECKING

from neurodyn._lazy import lazy_names

if TYPE_CHECKING:
    from neurodyn.tracking._families.custom import EquationTracker as EquationTracker
    from neurodyn.tracking._families.linear_system import InverseTracker as InverseTracker
    from neurodyn.tracking._families.linear_system import LinearSystemTracker as LinearSystemTracker
    from neurodyn.tracking._families.pseudo_inverse import (
        PseudoInverseTracker as PseudoInverseTracker,
    )
    from neurodyn.tracking._families.qp.embedded import EmbeddedQP as EmbeddedQP
    from neurodyn.tracking._families.qp.embedded import Program as Program
    from neurodyn.tracking._families.qp.embedded import solve_program as solve_program
    from neurodyn.tracking._families.qp.family import QPReport as QPReport
    from neurodyn.tracking._families.qp.family import QPTracker as QPTracker
    from neurodyn.tracking._families.riccati import DiscreteRiccatiTracker as DiscreteRiccatiTracker
    from neurodyn.tracking._families.riccati import RiccatiTracker as RiccatiTracker
    from neurodyn.tracking._families.square_root import SquareRootTracker as SquareRootTracker
    from neurodyn.tracking._families.sylvester import (
        GeneralizedSylvesterTracker as GeneralizedSylvesterTracker,
    )
    from neurodyn.tracking._families.sylvester import LyapunovTracker as LyapunovTracker
    from neurodyn.tracking._families.sylvester import SteinTracker as SteinTracker
    from neurodyn.tracking._families.sylvester import SylvesterTracker as SylvesterTracker
    from neurodyn.tracking._family import Family as Family
    from neurodyn.tracking._family import RankReport as RankReport
    from neurodyn.tracking._family import Report as Report
    from neurodyn.tracking._fleet.fleet import Fleet as Fleet
    from neurodyn.tracking._registry import FAMILIES as FAMILIES
    from neurodyn.tracking._registry import family_named as family_named
    from neurodyn.tracking._registry import tracker_named as tracker_named
    from neurodyn.tracking._tracker import Tracker as Tracker
else:
    __getattr__, __dir__, __all__ = lazy_names(
        globals(),
        public={
            "._families.custom": "EquationTracker",
            "._families.linear_system": "InverseTracker LinearSystemTracker",
            "._families.pseudo_inverse": "PseudoInverseTracker",
            "._families.qp.family": "QPReport QPTracker",
            "._families.riccati": "DiscreteRiccatiTracker RiccatiTracker",
            "._families.square_root": "SquareRootTracker",
            "._families.sylvester": (
                "GeneralizedSylvesterTracker LyapunovTracker SteinTracker SylvesterTracker"
            ),
            "._family": "RankReport Report",
            "._fleet.fleet": "Fleet",
            "._tracker": "Tracker",
        },
        shared={
            "._families.qp.embedded": "EmbeddedQP Program solve_program",
            "._family": "Family",
            "._registry": "FAMILIES family_named tracker_named",
        },
    )
