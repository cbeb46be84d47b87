"""The saved classes of learning, and their upgrades from format 1."""

from collections.abc import Callable
from typing import Any

from neurodyn.io._saving.part_networks import networks_sensitivities_from_1
from neurodyn.io._saving.saved import Saved

CLASSES = {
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
}


def _learner_from_1(saved: Saved) -> Saved:
    model, memory = saved.state["setup"]["model"], saved.state["memory"]
    if (key := "model.sensitivities") in memory:
        memory[key] = networks_sensitivities_from_1(model, memory[key])
    return saved


FROM_1: dict[str, Callable[[Saved], Any]] = {"Learner": _learner_from_1}
