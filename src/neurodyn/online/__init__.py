"""Online learning: any model with any rule, through one `Learner`."""

from neurodyn.online import rules
from neurodyn.online._contracts import Layout, Model, Rule
from neurodyn.online._contracts import advance as advance
from neurodyn.online._contracts import call_if_present as call_if_present
from neurodyn.online._contracts import evaluate as evaluate
from neurodyn.online._contracts import shift as shift
from neurodyn.online._echo.canceller import EchoCanceller
from neurodyn.online._engine import DIVERGED as DIVERGED
from neurodyn.online._engine import Engine as Engine
from neurodyn.online._engine import build_engine as build_engine
from neurodyn.online._engine import forecast as forecast
from neurodyn.online._engine import learn as learn
from neurodyn.online._engine import predict as predict
from neurodyn.online._learner import Learner
from neurodyn.online._reuse import reuse_gain, step_size_bound
from neurodyn.online._samples import LearningCurve, Trace
from neurodyn.online._scaling import Scaling
from neurodyn.online.rules._ud_factors import absorb as absorb
from neurodyn.online.rules._ud_factors import zero_covariances as zero_covariances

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
