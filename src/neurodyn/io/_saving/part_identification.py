"""The saved classes of identification, and their upgrades from format 1."""

from collections.abc import Callable
from typing import Any

import numpy as np

from neurodyn.io._saving.saved import Saved

CLASSES = {
    "FittedModel": "identification.FittedModel",
    "identification.Attempt": "identification._report.Attempt",
    "identification.Channels": "identification._data.preprocessing.Channels",
    "identification.Estimate": "identification._report.Estimate",
    "identification.Member": "identification._runtime.member.Member",
    "identification.Preprocessing": "identification._data.preprocessing.Preprocessing",
    "identification.Report": "identification._report.Report",
    "identification.Response": "identification._report.Response",
    "identification.StateSpace": "identification._structures.state_space.StateSpace",
}


def _identification_renamed(saved: Saved, **new_names: str) -> dict[str, Any]:
    return {new_names.get(key, key): value for key, value in saved.state.items()}


def _identification_model(saved: Saved) -> Saved:
    report, scale = saved.state["report"], saved.state["wiring"].state["outputs"].state["scale"]
    expected = {"expected_error": report.state["held_back_error"] * scale}
    state = _identification_renamed(saved, wiring="preprocessing", baseline="linear_model")
    return Saved(saved.name, state | {"report": Saved(report.name, report.state | expected)})


def _identification_wiring(saved: Saved) -> Saved:
    return Saved("identification.Preprocessing", _identification_renamed(saved, twins="originals"))


def _identification_member(saved: Saved) -> Saved:
    names = {"rest": "rest_state", "gain": "observer_gain", "noise": "error_variance"}
    poles = np.array([0.0, 0.6, 0.95])  # which the gains of format 1 were trained for
    return Saved(saved.name, _identification_renamed(saved, **names) | {"disturbance_poles": poles})


FROM_1: dict[str, Callable[[Saved], Any]] = {
    "FittedModel": _identification_model,
    "identification.Member": _identification_member,
    "identification.Wiring": _identification_wiring,
}
