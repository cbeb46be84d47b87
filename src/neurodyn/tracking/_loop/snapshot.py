"""An engine's state as plain data. Factors are left out, and rebuilt from their anchor."""

from typing import Any

import numpy as np

from neurodyn._checks import Array, as_count
from neurodyn._linalg.matrices import reciprocal
from neurodyn.tracking._loop.engine import Engine
from neurodyn.tracking._loop.factors import SCHUR
from neurodyn.tracking._loop.history import MAX_POINTS, SLOTS
from neurodyn.tracking._loop.renewal import MAX_SETBACKS
from neurodyn.tracking._loop.state import ANCHOR


def snapshot(engine: Engine) -> dict[str, Any]:
    """Return a copy of all that decides the engine's future results."""
    loop = engine.loop
    return {
        "control": _fields(loop.control[:1]),
        "cursor": _fields(loop.history.cursor),
        "anchor": {
            "X": loop.work[ANCHOR].copy(),
            "sample": tuple(coefficient.copy() for coefficient in loop.anchor),
            "units": loop.anchor_units.copy(),
        },
        **{name: array.copy() for name, array in _arrays(engine).items()},
    }


def restore(engine: Engine, state: dict[str, Any]) -> None:
    """Put a snapshot back into an engine of the same size; a real one fits a complex engine."""
    loop, cursor, control = engine.loop, state["cursor"], state["control"]
    for name, array in _arrays(engine).items():
        _fill(array, state[name], name)
    as_count(cursor["newest"], "newest", at_least=0, at_most=SLOTS - 1)
    as_count(cursor["count"], "count", at_least=0, at_most=SLOTS)
    as_count(cursor["points"], "points", at_least=min(cursor["count"], 1), at_most=MAX_POINTS)
    as_count(control["method"], "method", at_least=0, at_most=SCHUR)
    as_count(control["direct_left"], "direct_left", at_least=0)
    as_count(control["setbacks"], "setbacks", at_least=0, at_most=MAX_SETBACKS)
    for record, values in (loop.history.cursor, cursor), (loop.control, control):
        record[0] = tuple(values[name] for name in record.dtype.names or ())
    anchor = state["anchor"] if "last_direct" not in state else _migrated_anchor(engine, state)
    _fill(loop.work[ANCHOR], anchor["X"], "anchor")
    _fill(loop.anchor_units, anchor["units"], "units")
    for array, saved in zip(loop.anchor, anchor["sample"], strict=True):
        _fill(array, saved, "a coefficient")
    engine.rebuild_factors()


def _migrated_anchor(engine: Engine, state: dict[str, Any]) -> dict[str, Any]:
    """Return the anchor of a state that kept the last direct sample apart, and no units."""
    loop, anchor = engine.loop, state["anchor"]
    if anchor is None or state["control"]["age"] < 0:
        engine.control["age"] = -1
        anchor = {"X": loop.work[ANCHOR], "sample": state["last_direct"] or loop.anchor}
    watched = anchor["sample"][: len(loop.anchor_units)]
    return {**anchor, "units": np.array([reciprocal(abs(a).max()) for a in watched])}


def _arrays(engine: Engine) -> dict[str, Array]:
    loop = engine.loop
    return {
        "times": loop.history.times,
        "solutions": loop.history.values,
        "last_right_side": loop.last_right_side,
        "probe": loop.probe,
    }


def _fields(record: Array) -> dict[str, Any]:
    return dict(zip(record.dtype.names or (), record.item(), strict=True))


def _fill(array: Array, value: Array, name: str) -> None:
    if value.shape != array.shape:
        raise ValueError(f"{name} has shape {value.shape}, and should have {array.shape}.")
    np.copyto(array, value, casting="safe")
