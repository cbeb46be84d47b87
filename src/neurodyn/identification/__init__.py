"""Identification: simulation models of plants from recordings, and batch training of networks."""

from neurodyn.identification._automatic import identify
from neurodyn.identification._comparison import Comparison, compare
from neurodyn.identification._deployment import fitted_deployment as fitted_deployment
from neurodyn.identification._linearization import Linearization
from neurodyn.identification._model import FittedModel
from neurodyn.identification._residuals import Residuals
from neurodyn.identification._training import Training, train

__all__ = [
    "Comparison",
    "FittedModel",
    "Linearization",
    "Residuals",
    "Training",
    "compare",
    "identify",
    "train",
]
