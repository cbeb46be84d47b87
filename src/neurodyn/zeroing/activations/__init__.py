"""Activations F for the zeroing law ``de/dt = -gain * F(e)``, each with its exact flow."""

from neurodyn.zeroing.activations.base import Activation
from neurodyn.zeroing.activations.catalogue import BY_NAME, as_activation
from neurodyn.zeroing.activations.custom import Custom
from neurodyn.zeroing.activations.exponential import (
    BipolarSigmoid,
    Linear,
    PiecewisePowerSigmoid,
    PowerSigmoid,
)
from neurodyn.zeroing.activations.finite_time import (
    PredefinedExponential,
    PredefinedPower,
    SignBiPower,
    SignBiPowerLinear,
    SignPower,
    Tunable,
)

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
