"""The saved form of an ensemble: what it has learnt, by channel, mechanism and member.

Only the members that a channel uses are saved. Arrays over members have a row for each, in the
order of the names saved beside them, so a member is removed by dropping its rows, its learner and
the running backtests.
"""

from typing import Any

import numpy as np

from neurodyn._checks import Array, as_count, as_real
from neurodyn._state import Memory, copy_memory, load_memory
from neurodyn.forecasting._columns import ColumnPlan
from neurodyn.forecasting._ensemble import Design, Ensemble
from neurodyn.forecasting._intervals import TRANSFORMS
from neurodyn.forecasting._learners import FIRST_NETWORK, LEARNER_NAMES
from neurodyn.forecasting._smoothers import N_PLAIN, N_SMOOTHERS, SMOOTHER_NAMES

# For each saved name, the array that holds the value and the index of it there.
_Places = dict[str, tuple[Array, Any]]


def save_ensemble(ensemble: Ensemble) -> dict[str, Any]:
    """Return a copy of what `ensemble` has learnt, as plain data."""
    used = _members_in_use(ensemble)
    return {
        "model": ensemble.design.model,
        "start": ensemble.start,
        "span": ensemble.span,
        "time": ensemble.time,
        "plan": [each._asdict() for each in ensemble.plan],
        "members": _member_names(ensemble, used),
        "columns": [_read(_places(ensemble, k, used)) for k in range(len(ensemble.plan))],
        "learners": {name: _plain(engine.memory()) for name, engine in _engines(ensemble).items()},
        "backtests": [
            {
                "origin": each.origin,
                "n_scored": each.n_scored,
                "paths": each.paths[:, used],
                "weights": each.weights.copy(),
                "model_states": [copy_memory(state) for state in each.model_states],
            }
            for each in ensemble.backtests.running
        ],
    }


def restore_ensemble(design: Design, saved: dict[str, Any]) -> Ensemble:
    """Undo `save_ensemble`, checking all that compiled code will rely on."""
    start = as_count(saved["start"], "start", at_least=0)
    time = as_count(saved["time"], "time", at_least=start, at_most=2**60)
    plan = tuple(_checked(ColumnPlan(**each), design) for each in saved["plan"])
    if not len(plan) == len(saved["columns"]) == design.n_channels + design.n_inputs:
        raise ValueError("The saved plan does not fit the columns.")
    span = as_count(saved["span"], "span")
    ensemble = Ensemble(design._replace(model=saved["model"]), plan, start, span)
    ensemble.move_to(time)
    used, engines = _members_in_use(ensemble), _engines(ensemble)
    if saved["members"] != _member_names(ensemble, used) or set(saved["learners"]) != set(engines):
        raise ValueError("The saved members are not those of the plan.")
    past = ensemble.state.regressions.past
    for k, column in enumerate(saved["columns"]):
        past[:, k] = np.ravel(column["past"])[0]  # it stands for all the samples before it
        _write(_places(ensemble, k, used), column)
    for name, engine in engines.items():
        load_memory(engine.memory(), saved["learners"][name])
    for each in saved["backtests"]:
        origin = as_count(each["origin"], "origin", at_least=start + 1, at_most=time)
        backtest = ensemble.backtests.new(origin)
        length = len(backtest.paths)
        backtest.n_scored = as_count(each["n_scored"], "n_scored", at_least=0, at_most=length)
        places = {
            "paths": (backtest.paths, (slice(None), used)),
            "weights": (backtest.weights, ...),
        }
        _write(places, {name: each[name] for name in places})
        for state, saved_state in zip(backtest.model_states, each["model_states"], strict=True):
            load_memory(state, saved_state)
        ensemble.backtests.running.append(backtest)
    return ensemble


def _places(ensemble: Ensemble, k: int, used: Array) -> _Places:
    """Return where the state of column `k` lies."""
    state, start, time = ensemble.state, ensemble.start, ensemble.time

    def ring(array: Array, first: int) -> tuple[Array, Any]:
        return array, (np.arange(max(first, time - len(array)), time) % len(array), k)

    def fields(prefix: str, records: Array, index: Any, *names: str) -> _Places:
        return {prefix + name: (records[name], index) for name in names}

    places = {"past": ring(state.regressions.past, start - 1)}
    places |= fields("", state.columns, k, "latest", "n_out_of_range", "n_zeros")
    if k >= len(used):  # an outside input
        return places
    smoothers, mixture, intervals = state.smoothers, state.mixture, state.intervals
    own, members, smoothing = smoothers.channels[k], (k, used[k]), (k, used[k, :N_SMOOTHERS])
    profiles = smoothers.profiles[own.first_phase : own.first_phase + own.season].T
    places |= {
        "observed": ring(state.observed, start),
        "errors": ring(state.errors, start),
        **fields("", state.columns, k, "peak", "n_known", "gap"),
        **fields("outliers.", state.outliers, k, "jump", "applied", "shift_rate", "n_judged"),
        **fields("smoothers.", smoothers.channels, k, "level_age"),
        **fields("smoothers.", smoothers.states, smoothing, "level", "trend"),
        "smoothers.level_gain": (smoothers.responses["level"][:, :N_SMOOTHERS], smoothing),
        "smoothers.trend_gain": (smoothers.responses["trend"][:, :N_SMOOTHERS], smoothing),
        "smoothers.profiles": (profiles, used[k, N_PLAIN:N_SMOOTHERS]),
        "mixture.losses": (mixture.losses.swapaxes(1, 2), members),
        "mixture.weights": (mixture.weights.swapaxes(1, 2), members),
        **fields("mixture.", mixture.bands, k, "error", "n_effective"),
        **fields("intervals.", intervals.bands, k, "growth", "n_paths"),
        "intervals.histograms": (intervals.histograms, k),
    }
    for j, transform in enumerate(TRANSFORMS):
        sizes = "error", "recent", "last", "relative", "log_unit"
        places |= fields(f"intervals.{transform}.", intervals.one_step, (k, j), *sizes)
    return places


def _read(places: _Places) -> dict[str, Any]:
    return _plain({name: array[index] for name, (array, index) in places.items()})


def _plain(memory: Memory) -> dict[str, Any]:
    """Return copies, and single values as numbers, which take far less room in a file."""
    return {name: each.copy() if each.shape else each.item() for name, each in memory.items()}


def _write(places: _Places, saved: dict[str, Any]) -> None:
    values = {name: np.array(array[index]) for name, (array, index) in places.items()}
    load_memory(values, saved)
    for name, (array, index) in places.items():
        array[index] = values[name]


def _members_in_use(ensemble: Ensemble) -> Array:
    used = np.zeros(ensemble.state.paths.shape[1:], bool)
    used[:, :N_SMOOTHERS] = ensemble.state.smoothers.states["used"]
    for recipe in ensemble.recipes:
        for target in recipe.targets:
            used[target.column, N_SMOOTHERS + recipe.member] = True
    return used


def _learner_names(ensemble: Ensemble) -> list[str]:
    is_default = ensemble.design.model is None
    return LEARNER_NAMES if is_default else [*LEARNER_NAMES[:FIRST_NETWORK], "model"]


def _member_names(ensemble: Ensemble, used: Array) -> list[list[str]]:
    names = SMOOTHER_NAMES + _learner_names(ensemble)
    return [[names[member] for member in np.flatnonzero(row)] for row in used]


def _engines(ensemble: Ensemble) -> dict[str, Any]:
    """Return the learners' engines, by their first channel and their name."""
    names = _learner_names(ensemble)
    return {
        f"{recipe.targets[0].column} {names[recipe.member]}": bound.engine
        for recipe, bound in zip(ensemble.recipes, ensemble.engines, strict=True)
    }


def _checked(plan: ColumnPlan, design: Design) -> ColumnPlan:
    as_count(plan.season, "season", at_least=0, at_most=design.window // 4)
    as_real(plan.roughness, "roughness", above=0)
    for leader in plan.leaders:
        as_count(leader, "leader", at_least=0, at_most=design.n_channels - 1)
    return plan._replace(positive=bool(plan.positive), nonlinear=bool(plan.nonlinear))
