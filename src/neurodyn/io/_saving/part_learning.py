"""The saved classes of learning, and their upgrades from format 1."""

from collections.abc import Callable
from typing import Any

import numpy as np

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


_LEARNING_RENAMED = {
    "rule.columns": "rule.covariance_columns",
    "rule.diagonal": "rule.covariance_diagonal",
    "rule.units": "rule.reference_power",
    "rule.prior": "rule.prior_information",
    "rule.age": "rule.n_updates",
    "rule.silence": "rule.n_silent",
}


def learning_engine_memory(memory: dict[str, Any], model: Saved | None = None) -> dict[str, Any]:
    """Upgrade the memory of one engine. Only a recurrent network needs its `model`."""
    memory = {_LEARNING_RENAMED.get(name, name): array for name, array in memory.items()}
    names = "peak_target_power", "peak_input_power", "start_power"
    memory |= zip(names, memory.pop("peaks"), strict=True)
    for name in memory.keys() & {"rule.error_power", "rule.peak_error_power"}:
        memory[name] = memory[name].ravel()
    if model is not None and (name := "model.sensitivities") in memory:
        memory[name] = networks_sensitivities_from_1(model, memory[name])
    return memory


def _learning_learner(saved: Saved) -> Saved:
    first, setup, memory = (dict(saved.state[key]) for key in ("first_setup", "setup", "memory"))
    n_samples, n_missing, adapting, countdown = memory.pop("counts").tolist()
    age, recent, count, rate = (
        memory.pop(name, None) for name in ("age", "recent", "n_recorded", "strain")
    )
    # Given a step size, Normalized used to turn to standardised columns when it saw fit.
    standard = {name: memory.pop(name) for name in list(memory) if ".standard." in name}
    if standard.pop("rule.standard.switched", np.zeros(1)).any():
        memory |= {name.replace(".standard.", "."): array for name, array in standard.items()}
        first["rule"] = Saved(first["rule"].name, first["rule"].state | {"standardize": True})
    arguments = "model", "rule", "reuse", "contraction", "feedback", "weights", "scaling"
    given, names = (
        {"inputs": inputs, "outputs": outputs} for inputs, outputs in saved.state["names"]
    )
    state = {
        "arguments": {name: first[name] for name in arguments},
        "given_names": given,
        "names": names,
        "n_samples": n_samples,
        "n_missing": n_missing,
        "adapting": bool(adapting),
        "next_review": countdown if countdown < 2**61 else None,
        "is_complex": setup["is_complex"],
        "shares_covariance": False,
        "memory": learning_engine_memory(memory, setup["model"]),
    }
    if setup["automatic"]:
        state["arguments"]["scaling"] = "auto"
        state["autoscaling"] = {
            **{name: setup[name] for name in ("model", "scaling", "settled_scaling")},
            "age": age.item(),
            "recent_samples": np.roll(recent[: count.item()], -count.item(), axis=0),
            "out_of_range_rate": rate.item(),
        }
    return Saved(saved.name, state)


def _learning_canceller(saved: Saved) -> Saved:
    memory = dict(saved.state["memory"])
    count, frame, spectra, targets, noises = (
        memory.pop(name) for name in ("count", "frame", "spectra", "targets", "noises")
    )
    index, place = divmod(int(count), block := targets.shape[2])
    memory |= {
        "last_inputs": frame[:, : block + place],
        "last_targets": targets[index % len(targets), :, :place],
        "input_spectra": np.roll(spectra, -index, axis=1)[:, 1:],
        "target_blocks": np.roll(targets, -index, axis=0)[1:],
        "noise_spectra": np.roll(noises, -index, axis=0)[1:],
        "input_energy": memory["input_energy"].ravel(),
    }
    memory["target_power"], memory["error_power"] = memory.pop("powers")
    names = "correlation", "squared_correlation", "cross_power", "echo_power"
    memory |= zip(names, memory.pop("evidence"), strict=True)
    return Saved(saved.name, {**saved.state, "n_samples": int(count), "memory": memory})


FROM_1: dict[str, Callable[[Saved], Any]] = {
    "Learner": _learning_learner,
    "EchoCanceller": _learning_canceller,
}
