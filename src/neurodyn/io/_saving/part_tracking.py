"""The saved classes of tracking, and their upgrades from format 1."""

from collections.abc import Callable
from typing import Any

import numpy as np

from neurodyn.io._saving.saved import Saved
from neurodyn.tracking import FAMILIES

CLASSES = {
    **{name: f"tracking.{name}" for _, name in FAMILIES.values()},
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


def _tracker_from_1(saved: Saved) -> Saved:
    old, shapes = saved.state, list(saved.state["shapes"])
    state = {"settings": old["settings"], "transient": old["glide"]}
    if old["engine"] is None:
        return Saved(saved.name, state | {"dimensions": None, "loop": None})
    if old.get("vectors"):
        shapes[1] = shapes[1][:1]
    loop = _tracker_loop_from_1(old["engine"], old["last"])
    return Saved(saved.name, state | {"dimensions": {"shapes": shapes}, "loop": loop})


def _tracker_loop_from_1(engine: dict[str, Any], last: dict[str, Any]) -> dict[str, Any]:
    control, cursor, anchor = dict(engine["control"]), engine["cursor"], engine["anchor"]
    slots = np.arange(cursor["newest"] + 1 - cursor["count"], cursor["newest"] + 1)  # of a ring
    for name in "position", "scaled", "regime", "factor_regime", "tolerance":
        del control[name]
    control["has_factors"], control["age"] = control["age"] >= 0, max(control["age"], 0)
    control["backoff"] = control.pop("setbacks")
    control["method"] = ("single-precision eigenvectors", "eigenvectors", "schur")[
        control["method"]
    ]
    last_sample = {name: values.item() for name, values in last.items() if name != "time"}
    last_sample["determinant_sign"] = last_sample.pop("regime")
    arrays = {f"anchor.{i}": anchor["sample"][i] for i in range(len(anchor["units"]))}
    arrays |= {"anchor.reciprocal_norms": anchor["units"], "probe": engine["probe"]}
    if control["has_factors"]:
        arrays["anchor.solution"] = anchor["X"][None]
    if engine["last_right_side"].size:
        arrays["right_side"] = engine["last_right_side"]
    return {
        "times": engine["times"][slots],
        "solutions": engine["solutions"][slots],
        "predictor": {"points": cursor["points"], "review_in": cursor["review_in"]},
        "schedule": control,
        "last_sample": last_sample,
        "arrays": arrays,
    }


_TRACKERS_OF_1 = (
    "Sylvester GeneralizedSylvester Lyapunov Stein LinearSystem Inverse PseudoInverse Riccati "
    "DiscreteRiccati SquareRoot"
)
FROM_1: dict[str, Callable[[Saved], Any]] = {
    f"{name}Tracker": _tracker_from_1 for name in _TRACKERS_OF_1.split()
}
