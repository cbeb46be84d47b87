"""Recurrent and layered networks: descriptions, a catalogue, and exact derivatives."""

from neurodyn.networks._activations import TANH as TANH
from neurodyn.networks._activations import activate as activate
from neurodyn.networks._backpropagation import Gradient, pull_back
from neurodyn.networks._c_source import LONGEST_NAME as LONGEST_NAME
from neurodyn.networks._c_source import Deployment as Deployment
from neurodyn.networks._c_source import Vote as Vote
from neurodyn.networks._c_source import c_source as c_source
from neurodyn.networks._calls import as_vector as as_vector
from neurodyn.networks._calls import growth_limit as growth_limit
from neurodyn.networks._canonical import CanonicalForm, Jacobians
from neurodyn.networks._catalogue import (
    elman,
    jordan,
    mlp,
    narma,
    narx,
    state_space,
    williams_zipser,
)
from neurodyn.networks._layered_hessian import InputHessian
from neurodyn.networks._locally_recurrent import (
    activation_feedback_neuron,
    lrgf,
    nonlinear_iir,
    output_feedback_neuron,
    recurrent_perceptron,
)
from neurodyn.networks._loss import Loss
from neurodyn.networks._network import Network
from neurodyn.networks._parts import Input, Layer, Link, Measured, Residual
from neurodyn.networks._parts import Part as Part
from neurodyn.networks._passes import Frame as Frame
from neurodyn.networks._passes import advance as advance
from neurodyn.networks._passes import forward as forward
from neurodyn.networks._passes import is_bounded as is_bounded
from neurodyn.networks._passes import new_frame as new_frame
from neurodyn.networks._passes import put as put
from neurodyn.networks._sensitivities import Sensitivities
from neurodyn.networks._simulation import Simulation, simulate
from neurodyn.networks._stability import Stability
from neurodyn.networks._wiring import Wiring as Wiring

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
