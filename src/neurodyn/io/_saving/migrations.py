"""Upgrades of saved state from each older format to the next.

An upgrade works on plain data, before any object is built, so no class knows its own past. It takes
the state that one class wrote, whose parts are already upgraded, and returns the new form. It must
not use the classes of today, which will change again.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn.io._saving.tree import Saved, replace_saved

FORMAT_VERSION = 2


def upgraded(data: Any, version: int) -> Any:
    """Return what a file in format `version` holds, as the present format would have it."""
    for step in range(version, FORMAT_VERSION):
        data = _upgrade(data, _UPGRADES[step])
    return data


def _upgrade(data: Any, upgrades: dict[str, Callable[[Saved], Any]]) -> Any:
    def convert(saved: Saved) -> Any:
        return upgrades[saved.name](saved) if saved.name in upgrades else saved

    return replace_saved(data, convert)


# Tracking


def _tracker_from_1(saved: Saved) -> Saved:
    old, shapes = saved.state, list(saved.state["shapes"])
    state = {"settings": dict(old["settings"]), "transient": old["glide"]}
    if old["settings"]["x0"] is None:  # these had no effect
        state["settings"] |= {"activation": "tunable", "gain": None, "deadline": None}
    if old["engine"] is None:
        return Saved(saved.name, state | {"dimensions": None, "loop": None})
    if old.get("vectors"):
        shapes[1] = shapes[1][:1]
    loop = _tracker_loop_from_1(old["engine"], old["last"])
    if "Riccati" in saved.name:  # it had no cross term, and did not keep its feedback gain
        arrays, zeros = loop["arrays"], np.zeros_like(loop["arrays"]["anchor.1"])
        arrays["anchor.4"], arrays["derived"] = zeros, zeros + np.nan
        arrays["anchor.reciprocal_norms"] = np.append(arrays["anchor.reciprocal_norms"], 1.0)
        shapes.append(shapes[1])
    return Saved(saved.name, state | {"dimensions": {"shapes": shapes}, "loop": loop})


def _tracker_loop_from_1(engine: dict[str, Any], last: dict[str, Any]) -> dict[str, Any]:
    control, cursor, anchor = dict(engine["control"]), engine["cursor"], engine["anchor"]
    slots = np.arange(cursor["newest"] + 1 - cursor["count"], cursor["newest"] + 1)  # of a ring
    for name in "position", "scaled", "regime", "factor_regime", "tolerance":
        del control[name]
    control["has_factors"], control["age"] = control["age"] >= 0, max(control["age"], 0)
    control["backoff"], control["deepest_residual"] = control.pop("setbacks"), 0.0
    control["method"] = ("single-precision eigenvectors", "eigenvectors", "schur")[
        control["method"]
    ]
    last_sample = {name: values.item() for name, values in last.items()}
    last_sample["time"], control["stage"] = engine["times"][slots[-1]].item(), -2  # no renewal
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
        "predictor": {"points": cursor["points"], "review_in": cursor["review_in"], "skipped": 0},
        "schedule": control,
        "last_sample": last_sample,
        "arrays": arrays,
    }


_TRACKERS_OF_1 = (
    "Sylvester GeneralizedSylvester Lyapunov Stein LinearSystem Inverse PseudoInverse Riccati "
    "DiscreteRiccati SquareRoot"
)


# Networks


def _sensitivities_from_1(network: Saved, padded: Array) -> Array:
    """Return only those of a network's saved sensitivities that its links let be non-zero.

    Format 1 held each row from its first such entry to its last, widened to multiples of eight,
    with a gap of eight between rows.
    """
    if not padded.size:
        return padded
    rows, at = [], 0
    for weights in filter(None, _state_pattern(network.state)):
        columns = np.flatnonzero([digit == "1" for digit in reversed(f"{weights:b}")])
        first, end = columns[0] // 8 * 8, columns[-1] // 8 * 8 + 8
        rows.append(padded[at + columns - first])
        at += end - first + 8
    if at - 8 != len(padded):
        raise ValueError("The saved sensitivities do not fit the network.")
    return np.concatenate(rows)


def _state_pattern(network: dict[str, Any]) -> list[int]:
    """Return the weights on which each entry of a saved network's state can depend, as bits."""
    parts = {part.state["name"]: part for part in network["layers"]}
    links = [link.state for link in network["links"]]
    n_outputs = parts[network["output"]].state["size"]
    sizes = {name: part.state.get("size", n_outputs) for name, part in parts.items()}
    # For each (layer, unit): the weights and the past values that reach it within one sample.
    weights: dict[tuple[str, int], int] = defaultdict(int)
    past: dict[tuple[str, int], set[tuple[str, int]]] = defaultdict(set)
    waiting, n_weights = [name for name, part in parts.items() if part.name == "Layer"], 0
    while waiting:
        late = {e["target"] for e in links if 0 in e["delays"] and e["source"] in waiting}
        name = waiting.pop([each in late for each in waiting].index(False))
        for unit in range(sizes[name]):
            first = n_weights
            n_weights += parts[name].state["bias"]
            for link in (each for each in links if each["target"] == name):
                sources = [(link["source"], k) for k in _link_sources(link, unit, sizes)]
                n_weights += len(sources) * len(link["delays"]) * (link["fixed"] is None)
                past[name, unit].update(sources if any(link["delays"]) else [])
                for source in sources if 0 in link["delays"] else []:
                    weights[name, unit] |= weights[source]
                    past[name, unit] |= past[source]
            weights[name, unit] |= (1 << n_weights) - (1 << first)
    for name, part in parts.items():
        if name == network["output"] or part.name in ("Measured", "Residual"):
            weights |= {(name, unit): (1 << n_weights) - 1 for unit in range(n_outputs)}
    while stale := [(a, b) for a in past for b in past[a] if weights[b] & ~weights[a]]:
        for reader, source in stale:
            weights[reader] |= weights[source]
    state = []
    for name in parts:
        delays = [delay for link in links if link["source"] == name for delay in link["delays"]]
        state += [weights[name, unit] for unit in range(sizes[name])] * max(delays, default=0)
    return state


def _link_sources(link: dict[str, Any], unit: int, sizes: dict[str, int]) -> Iterable[int]:
    """Return the units of its source that a saved link brings to one unit of its target."""
    matrix = link["fixed"] if link["mask"] is None else link["mask"]
    if matrix is None:
        return range(sizes[link["source"]])
    return [unit] if isinstance(matrix, str | float) else np.flatnonzero(matrix[unit]).tolist()


# Learning


_ENGINE_NAMES_1 = {
    "rule.columns": "rule.covariance_columns",
    "rule.diagonal": "rule.covariance_diagonal",
    "rule.units": "rule.reference_power",
    "rule.prior": "rule.prior_information",
    "rule.age": "rule.n_updates",
    "rule.silence": "rule.n_silent",
}


def _engine_from_1(memory: dict[str, Any], model: Saved | None = None) -> dict[str, Any]:
    """Upgrade the memory of one engine. Only a recurrent network needs its `model`."""
    memory = {_ENGINE_NAMES_1.get(name, name): array for name, array in memory.items()}
    names = "peak_target_power", "peak_input_power", "start_power"
    memory |= zip(names, memory.pop("peaks"), strict=True)
    for name in memory.keys() & {"rule.error_power", "rule.peak_error_power"}:
        memory[name] = memory[name].ravel()
    if (peaks := memory.get("rule.peak_power")) is not None:
        memory |= {f"rule.former_{name}_power": np.zeros_like(peaks) for name in ("peak", "error")}
        memory |= {"rule.n_targets": memory["rule.count"], "rule.last_target": np.zeros_like(peaks)}
    if model is not None and (name := "model.sensitivities") in memory:
        memory[name] = _sensitivities_from_1(model, memory[name])
    return memory


def _learner_from_1(saved: Saved) -> Saved:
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
        "arguments": {name: first[name] for name in arguments} | {"recover": None},
        "given_names": given,
        "names": names,
        "n_samples": n_samples,
        "n_missing": n_missing,
        "adapting": bool(adapting),
        "next_review": countdown if countdown < 2**61 else None,
        "is_complex": setup["is_complex"],
        "shares_covariance": False,
        "monitor": None,
        "recovery": None,
        "memory": _engine_from_1(memory, setup["model"]),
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


def _canceller_from_1(saved: Saved) -> Saved:
    memory = dict(saved.state["memory"])
    count, frame, spectra, targets, noises = (
        memory.pop(name) for name in ("count", "frame", "spectra", "targets", "noises")
    )
    n_outputs, block = targets.shape[1:]
    index, place = divmod(int(count), block)
    # The inputs were kept as the spectra of pairs of blocks. Older samples than those are lost.
    past = np.fft.irfft(np.roll(spectra, -index, axis=1)[:, 1:])[..., block:]
    inputs = np.hstack([past.reshape(len(frame), -1), frame[:, block : block + place]])
    first = max(index + 1 - len(targets), 0)
    blocks = np.arange(first, index) % len(targets)
    memory |= {
        "last_inputs": inputs[:, max(inputs.shape[1] - int(count), 0) :],
        "last_targets": targets[index % len(targets), :, :place],
        "target_blocks": targets[blocks],
        "noise_spectra": noises[blocks],
        "input_energy": np.tile(memory["input_energy"].ravel(), (n_outputs, 1)),
        "delay": np.array(0),
        "standby_left": np.zeros(n_outputs, int),
        "drift_variance": np.full(n_outputs, (2e-4 * block) ** 2),
    }
    at_zero = "offset", "offset_weight", "first_valid", "recent_target_power", "drift"
    memory |= {name: np.zeros(n_outputs) for name in (*at_zero, "lag_variance", "lag_covariance")}
    clock = "drift", "drift_variance", "lag_variance", "lag_covariance"
    for name in "response", "variance", "input_energy", "target_energy", *clock:
        memory[f"standby_{name}"] = np.zeros_like(memory[name])
    memory["target_power"], memory["error_power"] = memory.pop("powers")
    names = "correlation", "squared_correlation", "cross_power", "echo_power"
    memory |= zip(names, memory.pop("evidence"), strict=True)
    return Saved(saved.name, {**saved.state, "n_samples": int(count), "memory": memory})


# Forecasting


# Where its arrays hold the seasonal smoothers, and those of them that add a profile to the values
# and to their logarithms.
_SEASONAL_1, _ADDITIVE_1 = slice(24, 50), (slice(0, 15), slice(20, 26))
_CYCLES_AVERAGED_1 = 50


def _forecaster_from_1(saved: Saved) -> Saved:
    """Keep the networks, a user's model and the seasons. The other members learn the rows again."""
    old = saved.state
    state = {name: old[name] for name in ("model", "rule", "season")} | {"series": None}
    if not (session := old.get("session")):
        return Saved(saved.name, state)
    memory, model, n_channels = session["memory"], session["placed_model"], old["n_channels"]
    engines, count = {}, 0 if model is None else n_channels  # each channel's baseline came first
    for k, plan in enumerate(session["plan"][:n_channels]):
        if model is None:
            count += 4 + 2 * bool(plan["tones"]) + bool(plan["season"])  # the linear members
        for j in range(3 * plan["bends"] if model is None else 1):
            if own := _under(memory, f"learner{count}."):
                engines[f"{k} {j}"], count = _engine_from_1(own, model), count + 1
    state["series"] = {
        **{name: old[name] for name in ("n_channels", "n_inputs", "flat", "input_names")},
        "labels": _labels_from_1(old["labels"]),
        "rows": session["rows"],
        "time": session["time"],
        "model": model,
        "units": [
            {"offset": each["offset"], "scale": each["scale"], "bound": 100.0 * bool(each["scale"])}
            for each in session["plan"]
        ],
        "channels": [_channel_from_1(session, k) for k in range(n_channels)],
        "engines": engines,
        "memory": None,
    }
    return Saved(saved.name, state)


def _channel_from_1(session: dict[str, Any], k: int) -> dict[str, Any]:
    plan, memory, cycles = session["plan"][k], session["memory"], []
    if season := plan["season"]:
        end = sum(each["season"] for each in session["plan"][: k + 1])
        profiles = memory["smoothers.profiles"][end - season : end]
        weights = memory["board.weights"][k].mean(axis=0)[_SEASONAL_1] + 1e-12
        kinds = _ADDITIVE_1[: 1 + plan["positive"]]
        shape = np.array([np.average(profiles[:, each], 1, weights[each]) for each in kinds])
        n_samples = min(session["time"] - session["start"], _CYCLES_AVERAGED_1 * season)
        cycles.append({"period": season, "is_season": True, "shape": shape, "n_samples": n_samples})
    nonlinear = bool(plan["bends"]) and session["placed_model"] is None
    return {
        "unit": plan["scale"],
        "cycles": cycles,
        "leaders": plan["leaders"],
        "nonlinear": nonlinear,
    }


def _under(memory: dict[str, Any], prefix: str) -> dict[str, Any]:
    return {key.removeprefix(prefix): memory[key] for key in memory if key.startswith(prefix)}


def _labels_from_1(labels: dict[str, Any] | None) -> dict[str, Any] | None:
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


# Identification


def _renamed(saved: Saved, **new_names: str) -> dict[str, Any]:
    return {new_names.get(key, key): value for key, value in saved.state.items()}


def _fitted_model_from_1(saved: Saved) -> Saved:
    report, scale = saved.state["report"], saved.state["wiring"].state["outputs"].state["scale"]
    expected = {"expected_error": report.state["held_back_error"] * scale}
    state = _renamed(saved, wiring="preprocessing", baseline="linear_model")
    return Saved(saved.name, state | {"report": Saved(report.name, report.state | expected)})


def _wiring_from_1(saved: Saved) -> Saved:
    return Saved("identification.Preprocessing", _renamed(saved, twins="originals"))


def _member_from_1(saved: Saved) -> Saved:
    names = {"rest": "rest_state", "gain": "observer_gain", "noise": "error_variance"}
    poles = np.array([0.0, 0.6, 0.95])  # which the gains of format 1 were trained for
    return Saved(saved.name, _renamed(saved, **names) | {"disturbance_poles": poles})


# Applications


def _arm_from_1(saved: Saved) -> Saved:
    joints = [f"joint{k + 1}" for k in range(len(saved.state["q_min"]))]
    added: dict[str, Any] = {"acceleration_max": None, "joints": joints, "places": {}}
    return Saved(saved.name, saved.state | added)


def _arm_controller_from_1(saved: Saved) -> Saved:
    settings, numbers = dict(saved.state["settings"]), dict(saved.state["progress"])
    if np.isnan(settings["posture"]).all():  # none was given
        settings["posture"] = None
    # The joints' rates were not kept, so the arm goes on from rest.
    progress = {"q": numbers.pop("q"), "target": numbers.pop("target").ravel(), "tracker": None}
    return Saved(saved.name, {"settings": settings, "progress": progress | {"memory": numbers}})


def _adaptive_controller_from_1(saved: Saved) -> Saved:
    old, settings, flags = saved.state, saved.state["settings"], saved.state["flags"]
    memory, learner = old["memory"], old["learner"].state
    p, m, lags = settings["n_outputs"], settings["n_inputs"], settings["lags"]
    point, width, (bias, _, noise, *_) = memory["point"], lags * (p + m), memory["levels"]
    ys, us = point[: lags * p].reshape(lags, p), point[lags * p :].reshape(lags, m)
    rows = np.hstack([ys, np.roll(us, 1, axis=0)])[::-1]  # the newest input was last
    is_own = settings["model"] is not None or settings["rule"] is not None
    fit, count = None, max(50, 10 * (width + 1))
    if flags["has_gain"] or (flags["stale"] and learner["n_samples"] >= 4 * (width + 1)):
        weights = np.c_[
            memory["A"][:p] - np.eye(p, width - m), memory["B"][:p], memory["offset"][:p]
        ]
        mean, covariance = (
            point,
            np.diag(np.r_[np.tile(noise, lags), np.tile(memory["peak"], lags) ** 2]),
        )
        if not is_own:  # RLS kept the inverse of the moments of the point and a constant
            weights, rule = learner["memory"]["weights"].reshape(p, -1), learner["memory"]
            root = rule["rule.covariance_columns"][0].T * np.sqrt(
                rule["rule.covariance_diagonal"][0]
            )
            moments = np.linalg.pinv(root).T @ np.linalg.pinv(root)
            moments /= moments[-1, -1]
            mean = moments[-1, :-1]
            covariance = moments[:-1, :-1] - np.outer(mean, mean)
        fit = {"slopes": weights[:, :-1], "constant": weights[:, -1], "variance": noise}
        fit |= {"n_samples": count, "mean": mean, "covariance": covariance, "n_effective": m}
    known = {"rows": rows, "has_begun": old["samples"] > 0, "fit": fit, "bias": bias}
    state = {
        "settings": settings,
        "adapting": flags["adapting"],
        "start": None,
        "learner": old["learner"] if is_own else None,
        "without_record": known | {"peak": memory["peak"]},
    }
    return Saved(saved.name, state)


# For each format, the upgrades of the classes whose state or name the next one changed.
_UPGRADES: dict[int, dict[str, Callable[[Saved], Any]]] = {
    1: {
        **{f"{name}Tracker": _tracker_from_1 for name in _TRACKERS_OF_1.split()},
        "Learner": _learner_from_1,
        "EchoCanceller": _canceller_from_1,
        "Forecaster": _forecaster_from_1,
        "FittedModel": _fitted_model_from_1,
        "identification.Member": _member_from_1,
        "identification.Wiring": _wiring_from_1,
        "Arm": _arm_from_1,
        "ArmController": _arm_controller_from_1,
        "AdaptiveController": _adaptive_controller_from_1,
    }
}
