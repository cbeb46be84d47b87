"""Many runs of one function: grids of settings, Monte Carlo over seeds, and fleets."""

from neurodyn.sweeping._jobs import plan_sweep as plan_sweep
from neurodyn.sweeping._result import Sweep
from neurodyn.sweeping._sweep import sweep

__all__ = ["Sweep", "sweep"]
