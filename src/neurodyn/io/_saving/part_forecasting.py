"""The saved classes of forecasting, and their upgrades from format 1."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from neurodyn.io._saving.part_learning import learning_engine_memory
from neurodyn.io._saving.saved import Saved

CLASSES = {
    "Forecaster": "forecasting.Forecaster",
}

# The members of format 1, in the order of its arrays. A smoother is named by its gains.
_SMOOTHERS_1 = [
    f"{kind} {gains}"
    for kind, group in {
        "plain": "1 0 0 0, 0.7 0 0 0, 0.45 0 0 0, 0.25 0 0 0, 0.12 0 0 0, 0.04 0 0 0, 0 0 0 0, "
        "1 0 1 0, 0.5 0 1 0, 0.15 0 1 0, 0 0 1 0, 0.1 0.003 1 0, 0.2 0.015 1 0, 0.3 0.03 0.98 0, "
        "0.4 0.05 1 0, 0.6 0.15 1 0, 0.9 0.3 0.97 0, 1 0.5 0.85 0, 1 0.7 1 0",
        "log plain": "1 0 1 0, 0.5 0 1 0, 0.15 0 1 0, 0 0 1 0, 0.3 0.03 0.99 0",
        "additive": "0 0 0 0.02, 0 0 1 0.02, 0.05 0 0 0.02, 0.05 0 1 0.02, 0.2 0 0 0.02, "
        "0.2 0 1 0.02, 0.5 0 0 0.02, 0.5 0 1 0.02, 0.8 0 0 0.02, 0.8 0 1 0.02, 0.05 0 0 0.3, "
        "0.6 0 0 0.6, 0.3 0 1 0.4, 0.2 0.012 1 0.1, 0.4 0.07 1 0.1",
        "multiplicative": "0.05 0 1 0.05, 0.25 0 1 0.05, 0.6 0 1 0.05, 0 0 1 0, 0.3 0.005 1 0.6",
        "log additive": "0.03 0 1 0.03, 0.2 0 1 0.03, 0.5 0 1 0.03, 0.8 0 1 0.03, 0.5 0 0 0.03, "
        "0.5 0 1 0.5",
    }.items()
    for gains in group.split(", ")
]
_LEARNERS_1 = ["linear", "short", "changes", "agile", "sinusoids", "sinusoid changes", "seasonal"]
_MEMBERS_1 = [*_SMOOTHERS_1, *_LEARNERS_1, "network 1", "network 2", "network 3"]
_N_PLAIN_1, _LINE_1, _LINEAR_1, _MODEL_1 = 24, 10, 50, 57

# The new name of each array by channel that is taken over as it is.
_CHANNEL_FIELDS_1 = {
    "peak": "column.peak",
    "n_known": "column.age",
    "gap": "column.gap",
    "outliers.jump": "column.jump",
    "outliers.applied": "column.belief",
    "outliers.shift_rate": "column.trust",
    "outliers.n_judged": "column.verdicts",
    "smoothers.level_age": "smoothers.channel.level_age",
    "mixture.error": "board.band.error",
    "mixture.n_effective": "board.band.worth",
    "intervals.growth": "margins.band.growth",
    "intervals.n_paths": "margins.band.worth",
    "intervals.histograms": "margins.shapes",
}


def _forecaster_from_1(saved: Saved) -> Saved:
    old = saved.state
    state = {name: old[name] for name in ("model", "rule", "season")} | {"series": None}
    if session := old.get("session"):
        series = {name: old[name] for name in ("n_channels", "n_inputs", "flat", "input_names")}
        state["series"] = series | {
            "labels": forecasting_labels_from_1(old["labels"]),
            "rows": session["rows"],
            "next_review": session["next_review"],
            "ensemble": _forecaster_ensemble_from_1(session, old["n_channels"]),
        }
    return Saved(saved.name, state)


def _forecaster_ensemble_from_1(session: dict[str, Any], n_channels: int) -> dict[str, Any]:
    memory, model = session["memory"], session["placed_model"]
    renamed = {"tones": "sinusoids", "bends": "nonlinear"}
    plan = [{renamed.get(key, key): each[key] for key in each} for each in session["plan"]]
    names = np.array(_MEMBERS_1)
    if model is None:
        used = np.array([_forecaster_members_in_1(each) for each in plan[:n_channels]])
        learners = [f"{k} {names[_LINEAR_1 + j]}" for k, j in np.argwhere(used[:, _LINEAR_1:])]
    else:  # a baseline for each channel, and then one model for all or a copy for each
        used = np.zeros((n_channels, len(names)), bool)
        used[:, [_LINE_1, _LINEAR_1, _MODEL_1]], names[_MODEL_1] = True, "model"
        learners = [f"{k} linear" for k in range(n_channels)]
        learners += [
            f"{k} model" for k in range(n_channels) if f"learner{n_channels + k}.weights" in memory
        ]
    engines = {name: _under(memory, f"learner{k}.") for k, name in enumerate(learners)}
    custom = [each for name, each in engines.items() if name.endswith("model")]

    def model_states(flat: list[Any]) -> list[dict[str, Any]]:
        """Name the states of the user's models, which a backtest held in one list."""
        arrays = iter(flat)
        whole = [{k: next(arrays) if k.startswith("model.") else e[k] for k in e} for e in custom]
        return [_under(learning_engine_memory(each, model), "model.") for each in whole]

    return {
        "model": model,
        **{name: session[name] for name in ("start", "span", "time")},
        "plan": plan,
        "members": [names[row].tolist() for row in used],
        "columns": [_forecaster_column_from_1(session, k, used) for k in range(len(plan))],
        "learners": {
            name: learning_engine_memory(each, model if name.endswith("model") else None)
            for name, each in engines.items()
        },
        "backtests": [
            {
                "origin": each["origin"],
                "n_scored": each["done"],
                "paths": each["paths"][:, used],
                "weights": each["weights"][0],
                "model_states": model_states(each["states"]),
            }
            for each in session["trials"]
        ],
    }


def _forecaster_members_in_1(plan: dict[str, Any]) -> list[bool]:
    seasonal, positive = plan["season"] > 0, plan["positive"]
    smoothers = [
        (seasonal or "plain" in name) and (positive or name.startswith(("plain", "additive")))
        for name in _SMOOTHERS_1
    ]
    learners = [True] * 4 + [bool(plan["sinusoids"])] * 2 + [seasonal] + [plan["nonlinear"]] * 3
    return smoothers + learners


def _forecaster_column_from_1(session: dict[str, Any], k: int, used: Any) -> dict[str, Any]:
    memory, start, time = session["memory"], session["start"], session["time"]

    def recent(name: str, first: int) -> Any:
        ring = memory[name]
        return ring[np.arange(max(first, time - len(ring)), time) % len(ring), k]

    column = {
        "past": recent("past", start - 1),
        "latest": memory["column.latest"][k],
        "n_out_of_range": memory["column.strays"][k],
        "n_zeros": memory["column.zeros"][k],
    }
    if k >= len(used):
        return column
    members = np.flatnonzero(used[k])
    smoothers = members[members < _LINEAR_1]
    end = sum(each["season"] for each in session["plan"][: k + 1])
    profiles = memory["smoothers.profiles"][end - session["plan"][k]["season"] : end]
    column |= {new: memory[old][k] for new, old in _CHANNEL_FIELDS_1.items()}
    column |= {name: recent(name, start) for name in ("observed", "errors")}
    column["smoothers.profiles"] = profiles.T[used[k, _N_PLAIN_1:_LINEAR_1]]
    for name in "level", "trend":
        column[f"smoothers.{name}"] = memory[f"smoothers.state.{name}"][k, smoothers]
        column[f"smoothers.{name}_gain"] = memory[f"smoothers.response.{name}"][k, smoothers]
    for name in "losses", "weights":
        column[f"mixture.{name}"] = memory[f"board.{name}"][k].T[members]
    for j, transform in enumerate(["values", "roots", "logs"]):
        for name, sizes in _under(memory, "margins.form.").items():
            column[f"intervals.{transform}.{name}"] = sizes[k, j]
    return column


def _under(memory: dict[str, Any], prefix: str) -> dict[str, Any]:
    return {key.removeprefix(prefix): memory[key] for key in memory if key.startswith(prefix)}


def forecasting_labels_from_1(labels: dict[str, Any] | None) -> dict[str, Any] | None:
    """Return a forecaster's pandas labels. Format 1 kept the zone and the frequency as `str`."""
    if labels is None:
        return None
    kind, stamps, frequency = labels["kind"], labels["stamps"], labels["frequency"]
    zone, offsets = labels["zone"], None
    if named := re.fullmatch(r"tzfile\('(?:.*zoneinfo/)?([^/].*)'\)", zone or ""):
        zone = f"dateutil/{named[1]}"
    elif zone and "(" in zone and zone != "tzlocal()":
        fixed = re.fullmatch(r"(tzoffset\(.*, |pytz.FixedOffset\()(-?\d+)\)", zone)
        seconds = int(fixed[2]) * (60 if zone.startswith("pytz") else 1) if fixed else 0
        zone, offsets = None, np.full(len(stamps), float(seconds))
    if frequency and kind != "periods" and re.match(r"<|\d*(C|c?bh$)", frequency):
        frequency = None  # the text left out its days and hours, which the stamps still show
    dtype = kind if "64" in kind else "float64" if stamps.dtype.kind == "f" else "int64"
    calendar = {
        "stamps": stamps,
        "dtype": dtype,
        "offsets": offsets,
        "zone": zone,
        "frequency": frequency,
    }
    return {
        "names": labels["names"],
        "index_name": labels["index_name"],
        "calendar": None if kind == "count" else calendar,
        "n_samples": labels["seen"],
    }


FROM_1: dict[str, Callable[[Saved], Any]] = {"Forecaster": _forecaster_from_1}
