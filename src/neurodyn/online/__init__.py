"""Online learning: any model with any rule, through one `Learner`."""

from neurodyn.online import rules
from neurodyn.online._results import Trace
from neurodyn.online.canceller import EchoCanceller
from neurodyn.online.contracts import Layout, Model, Rule
from neurodyn.online.curve import LearningCurve
from neurodyn.online.learner import Learner
from neurodyn.online.reuse import reuse_gain, step_size_bound
from neurodyn.online.scaling import Scaling

__all__ = [
    "EchoCanceller",
    "Layout",
    "Learner",
    "LearningCurve",
    "Model",
    "Rule",
    "Scaling",
    "Trace",
    "reuse_gain",
    "rules",
    "step_size_bound",
]
