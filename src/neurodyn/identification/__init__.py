"""Identification: simulation models of plants from recordings, and batch training of networks."""

from neurodyn.identification.automatic import identify
from neurodyn.identification.comparison import Comparison, compare
from neurodyn.identification.linearization import Linearization
from neurodyn.identification.model import FittedModel
from neurodyn.identification.residuals import Residuals
from neurodyn.identification.training import Training, train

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
