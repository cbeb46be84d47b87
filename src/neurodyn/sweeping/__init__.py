"""Many runs of one function: grids of settings, Monte Carlo over seeds, and fleets."""

from neurodyn.sweeping.result import Sweep
from neurodyn.sweeping.running import sweep

__all__ = ["Sweep", "sweep"]
