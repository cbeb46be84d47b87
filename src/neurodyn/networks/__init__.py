"""Recurrent and layered networks: descriptions, a catalogue, and exact derivatives."""

from neurodyn.networks._analysis import CanonicalForm, Jacobians, Stability
from neurodyn.networks._c_export import CFile as CFile
from neurodyn.networks._c_export import Deployment as Deployment
from neurodyn.networks._c_export import NetworkFile as NetworkFile
from neurodyn.networks._c_export import RobustMean as RobustMean
from neurodyn.networks._c_export import Signals as Signals
from neurodyn.networks._c_export import c_name as c_name
from neurodyn.networks._catalogue import (
    activation_feedback_neuron,
    elman,
    jordan,
    lrgf,
    mlp,
    narma,
    narx,
    nonlinear_iir,
    output_feedback_neuron,
    recurrent_perceptron,
    state_space,
    williams_zipser,
)
from neurodyn.networks._description import Input, Layer, Link, Measured, Residual
from neurodyn.networks._description import Part as Part
from neurodyn.networks._ensemble import BLOWN_UP as BLOWN_UP
from neurodyn.networks._ensemble import LARGEST_STATE as LARGEST_STATE
from neurodyn.networks._ensemble import OUTLIER as OUTLIER
from neurodyn.networks._ensemble import Ensemble as Ensemble
from neurodyn.networks._ensemble import robust_mean as robust_mean
from neurodyn.networks._ensemble import robust_mean_of as robust_mean_of
from neurodyn.networks._hessians import InputHessian
from neurodyn.networks._loss import Loss
from neurodyn.networks._network import Network
from neurodyn.networks._sensitivities import Sensitivities
from neurodyn.networks._simulation import Gradient, Simulation, pull_back, simulate
from neurodyn.networks._simulation import SegmentedRun as SegmentedRun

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
