"""Online learning: any model with any rule, through one `Learner`."""

from neurodyn.online import rules
from neurodyn.online.contracts import Layout, Model, Rule
from neurodyn.online.learner import Learner, Trace
from neurodyn.online.reuse import reuse_gain, step_size_bound
from neurodyn.online.scaling import Scaling

__all__ = [
    "Layout",
    "Learner",
    "Model",
    "Rule",
    "Scaling",
    "Trace",
    "reuse_gain",
    "rules",
    "step_size_bound",
]
