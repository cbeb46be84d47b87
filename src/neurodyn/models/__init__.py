"""Models for `neurodyn.Learner`. Recurrent and layered networks are in `neurodyn.networks`."""

from neurodyn.models.growing import GrowingNetwork
from neurodyn.models.linear import FIR, Linear
from neurodyn.models.neuron import Neuron
from neurodyn.models.rbf import RBF
from neurodyn.models.structure import Node, Structure
from neurodyn.models.wavelet import DoubleWaveletNeuron, WaveletNeuron

__all__ = [
    "FIR",
    "RBF",
    "DoubleWaveletNeuron",
    "GrowingNetwork",
    "Linear",
    "Neuron",
    "Node",
    "Structure",
    "WaveletNeuron",
]
