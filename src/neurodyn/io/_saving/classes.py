"""The only classes that a saved file can name.

A key is written into files, so it never changes. Its value says where the class lives today.
"""

import importlib

from neurodyn.tracking import FAMILIES

SAVED_CLASSES: dict[str, str] = {
    **{name: f"tracking.{name}" for _, name in FAMILIES.values()},
    "Fleet": "tracking.Fleet",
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
    "Network": "networks.Network",
    "Ensemble": "networks.Ensemble",
    "Input": "networks.Input",
    "Layer": "networks.Layer",
    "Link": "networks.Link",
    "Measured": "networks.Measured",
    "Residual": "networks.Residual",
    "Learner": "online.Learner",
    "EchoCanceller": "online.EchoCanceller",
    "Scaling": "online.Scaling",
    "rules.Gradient": "online.rules.Gradient",
    "rules.Normalized": "online.rules.Normalized",
    "rules.RLS": "online.rules.RLS",
    "rules.Kalman": "online.rules.Kalman",
    "rules.PerSynapse": "online.rules.PerSynapse",
    "models.Linear": "models.Linear",
    "models.FIR": "models.FIR",
    "models.Neuron": "models.Neuron",
    "models.WaveletNeuron": "models.WaveletNeuron",
    "models.DoubleWaveletNeuron": "models.DoubleWaveletNeuron",
    "models.RBF": "models.RBF",
    "models.GrowingNetwork": "models.GrowingNetwork",
    "Forecaster": "forecasting.Forecaster",
    "MPC": "applications.MPC",
    "identification.LinearPlant": "identification._runtime.plant.LinearPlant",
    "Estimator": "identification.Estimator",
    "FittedModel": "identification.FittedModel",
    "ODE": "identification.ODE",
    "PhysicalModel": "identification.PhysicalModel",
    "identification.DriftingODE": "identification._physics.learning.DriftingODE",
    "identification.ODESystem": "identification._physics.system.ODESystem",
    "identification.Scales": "identification._physics.integration.Scales",
    "identification.Attempt": "identification._report.Attempt",
    "identification.Channels": "identification._data.preprocessing.Channels",
    "identification.Estimate": "identification._report.Estimate",
    "identification.Member": "identification._runtime.member.Member",
    "identification.Preprocessing": "identification._data.preprocessing.Preprocessing",
    "identification.Report": "identification._report.Report",
    "identification.Response": "identification._report.Response",
    "identification.StateSpace": "identification._structures.state_space.StateSpace",
    "Arm": "applications.Arm",
    "arm.Sphere": "applications.Sphere",
    "arm.Task": "applications.Task",
    "arm.Wall": "applications.Wall",
    "ArmController": "applications.ArmController",
    "AdaptiveController": "applications.AdaptiveController",
}


def class_named(name: str) -> type:
    """Return the class that files call `name`, importing only its own module."""
    module, _, attribute = SAVED_CLASSES[name].rpartition(".")
    return getattr(importlib.import_module(f"neurodyn.{module}"), attribute)


def name_of(cls: type) -> str | None:
    """Return the name that files give to exactly this class, or None if it cannot be saved."""
    candidates = (name for name, home in SAVED_CLASSES.items() if home.endswith(f".{cls.__name__}"))
    return next((name for name in candidates if class_named(name) is cls), None)
