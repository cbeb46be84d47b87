"""The saved classes of tracking, and their upgrades from format 1."""

from collections.abc import Callable
from typing import Any

from neurodyn.io._saving.saved import Saved

CLASSES = {
    "DiscreteRiccatiTracker": "tracking.DiscreteRiccatiTracker",
    "GeneralizedSylvesterTracker": "tracking.GeneralizedSylvesterTracker",
    "InverseTracker": "tracking.InverseTracker",
    "LinearSystemTracker": "tracking.LinearSystemTracker",
    "LyapunovTracker": "tracking.LyapunovTracker",
    "PseudoInverseTracker": "tracking.PseudoInverseTracker",
    "RiccatiTracker": "tracking.RiccatiTracker",
    "SquareRootTracker": "tracking.SquareRootTracker",
    "SteinTracker": "tracking.SteinTracker",
    "SylvesterTracker": "tracking.SylvesterTracker",
    "activations.Linear": "zeroing.activations.Linear",
    "activations.BipolarSigmoid": "zeroing.activations.BipolarSigmoid",
    "activations.PowerSigmoid": "zeroing.activations.PowerSigmoid",
    "activations.PiecewisePowerSigmoid": "zeroing.activations.PiecewisePowerSigmoid",
    "activations.SignPower": "zeroing.activations.SignPower",
    "activations.SignBiPower": "zeroing.activations.SignBiPower",
    "activations.SignBiPowerLinear": "zeroing.activations.SignBiPowerLinear",
    "activations.Tunable": "zeroing.activations.Tunable",
    "activations.PredefinedPower": "zeroing.activations.PredefinedPower",
    "activations.PredefinedExponential": "zeroing.activations.PredefinedExponential",
}

FROM_1: dict[str, Callable[[Saved], Any]] = {}
