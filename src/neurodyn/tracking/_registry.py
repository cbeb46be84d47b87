"""The families of equations by name. Nothing is imported until a tracker is asked for."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from neurodyn.tracking._family import Family
    from neurodyn.tracking._tracker import Tracker

# Each family's tracker, as its module in `_families` and its class. Problem files, the command
# line, saving, the benchmarks and the tests all read this table.
FAMILIES = {
    "sylvester": ("sylvester", "SylvesterTracker"),
    "linear-system": ("linear_system", "LinearSystemTracker"),
    "inverse": ("linear_system", "InverseTracker"),
    "pseudo-inverse": ("pseudo_inverse", "PseudoInverseTracker"),
    "lyapunov": ("sylvester", "LyapunovTracker"),
    "stein": ("sylvester", "SteinTracker"),
    "generalized-sylvester": ("sylvester", "GeneralizedSylvesterTracker"),
    "riccati": ("riccati", "RiccatiTracker"),
    "discrete-riccati": ("riccati", "DiscreteRiccatiTracker"),
    "square-root": ("square_root", "SquareRootTracker"),
    "qp": ("qp.family", "QPTracker"),
}


def tracker_named(name: str) -> "type[Tracker]":
    """Return the class that tracks the family of this name."""
    module, tracker = FAMILIES[name]
    return getattr(importlib.import_module(f"neurodyn.tracking._families.{module}"), tracker)


def family_named(name: str) -> "Family":
    """Return the family of this name."""
    return tracker_named(name)._family
