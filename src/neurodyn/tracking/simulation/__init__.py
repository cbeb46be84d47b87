"""Zeroing networks as published, and their baselines, on any moving equation, for study.

To solve a moving equation, use a tracker. To see how a network, a scheme or an activation
behaves, state a `Problem` and hand it to one of the functions here.
"""

from neurodyn.tracking.simulation._baselines import gradient_network, solve_then_extrapolate
from neurodyn.tracking.simulation._continuous import compare, continuous, right_hand_side
from neurodyn.tracking.simulation._discrete import SCHEMES, Scheme, discrete
from neurodyn.tracking.simulation._problem import Problem, SylvesterProblem
from neurodyn.tracking.simulation._result import Simulation
from neurodyn.zeroing import Noise, PowerGain, TerminalGain

__all__ = [
    "SCHEMES",
    "Noise",
    "PowerGain",
    "Problem",
    "Scheme",
    "Simulation",
    "SylvesterProblem",
    "TerminalGain",
    "compare",
    "continuous",
    "discrete",
    "gradient_network",
    "right_hand_side",
    "solve_then_extrapolate",
]
