"""Recurrent and layered networks: descriptions, a catalogue, and exact derivatives."""

from neurodyn.networks._layered_hessian import InputHessian
from neurodyn.networks.backpropagation import Gradient, pull_back
from neurodyn.networks.canonical import CanonicalForm, Jacobians
from neurodyn.networks.catalogue import (
    elman,
    jordan,
    mlp,
    narma,
    narx,
    state_space,
    williams_zipser,
)
from neurodyn.networks.locally_recurrent import (
    activation_feedback_neuron,
    lrgf,
    nonlinear_iir,
    output_feedback_neuron,
    recurrent_perceptron,
)
from neurodyn.networks.loss import Loss
from neurodyn.networks.network import Network
from neurodyn.networks.parts import Input, Layer, Link, Measured, Residual
from neurodyn.networks.sensitivities import Sensitivities
from neurodyn.networks.simulation import Simulation, simulate
from neurodyn.networks.stability import Stability

__all__ = [
    "CanonicalForm",
    "Gradient",
    "Input",
    "InputHessian",
    "Jacobians",
    "Layer",
    "Link",
    "Loss",
    "Measured",
    "Network",
    "Residual",
    "Sensitivities",
    "Simulation",
    "Stability",
    "activation_feedback_neuron",
    "elman",
    "jordan",
    "lrgf",
    "mlp",
    "narma",
    "narx",
    "nonlinear_iir",
    "output_feedback_neuron",
    "pull_back",
    "recurrent_perceptron",
    "simulate",
    "state_space",
    "williams_zipser",
]
