"""Activations F for the zeroing law ``de/dt = -gain * F(e)``, each with its exact flow."""

from neurodyn.zeroing.activations._base import Activation, Custom
from neurodyn.zeroing.activations._published import (
    BY_NAME,
    BipolarSigmoid,
    Linear,
    PiecewisePowerSigmoid,
    PowerSigmoid,
    PredefinedExponential,
    PredefinedPower,
    SignBiPower,
    SignBiPowerLinear,
    SignPower,
    Tunable,
    as_activation,
)
from neurodyn.zeroing.activations._published import COMPARED as COMPARED
from neurodyn.zeroing.activations._published import ActivationLike as ActivationLike
from neurodyn.zeroing.activations._published import by_label as by_label
from neurodyn.zeroing.activations._published import label as label

__all__ = [
    "BY_NAME",
    "Activation",
    "BipolarSigmoid",
    "Custom",
    "Linear",
    "PiecewisePowerSigmoid",
    "PowerSigmoid",
    "PredefinedExponential",
    "PredefinedPower",
    "SignBiPower",
    "SignBiPowerLinear",
    "SignPower",
    "Tunable",
    "as_activation",
]
