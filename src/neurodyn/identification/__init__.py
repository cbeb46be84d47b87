"""Identification: simulation models of plants from recordings, and batch training of networks."""

from neurodyn.identification._diagnostics import Comparison, Residuals
from neurodyn.identification._fitting.train import Training, train
from neurodyn.identification._identify import identify
from neurodyn.identification._model import FittedModel, compare
from neurodyn.identification._model import resting_at as resting_at
from neurodyn.identification._physics.model import LearntTerm, PhysicalModel
from neurodyn.identification._physics.ode import ODE
from neurodyn.identification._runtime.c_export import ModelFile as ModelFile
from neurodyn.identification._runtime.estimator import Estimator
from neurodyn.identification._runtime.horizon import forecast as forecast
from neurodyn.identification._runtime.linear_system import LinearSystem as LinearSystem
from neurodyn.identification._runtime.linearization import (
    FrequencyResponse,
    Linearization,
    StepResponse,
    TransferFunction,
)
from neurodyn.identification._runtime.plant import Plant as Plant
from neurodyn.identification._runtime.plant import as_plant_model as as_plant_model

__all__ = [
    "ODE",
    "Comparison",
    "Estimator",
    "FittedModel",
    "FrequencyResponse",
    "LearntTerm",
    "Linearization",
    "PhysicalModel",
    "Residuals",
    "StepResponse",
    "Training",
    "TransferFunction",
    "compare",
    "identify",
    "train",
]
