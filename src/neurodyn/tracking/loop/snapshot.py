"""An engine's state as plain data. Factors are left out, and rebuilt from their anchor."""

from typing import Any

import numpy as np

from neurodyn._checks import Array, as_count
from neurodyn.tracking.loop.engine import Anchor, Engine
from neurodyn.tracking.loop.factors import SCHUR
from neurodyn.tracking.loop.history import MAX_POINTS, SLOTS


def snapshot(engine: Engine) -> dict[str, Any]:
    """Return a copy of all that decides the engine's future results."""
    loop = engine.loop
    return {
        "control": _fields(loop.control),
        "cursor": _fields(loop.history.cursor),
        "anchor": engine.anchor and engine.anchor._asdict(),
        "last_direct": engine.last_direct,
        **{name: array.copy() for name, array in _arrays(engine).items()},
    }


def restore(engine: Engine, state: dict[str, Any]) -> None:
    """Put a snapshot back into an engine of the same size; a real one fits a complex engine."""
    loop, cursor = engine.loop, state["cursor"]
    for name, array in _arrays(engine).items():
        array[:] = _like(array, state[name], name)
    as_count(cursor["newest"], "newest", at_least=0, at_most=SLOTS - 1)
    as_count(cursor["count"], "count", at_least=0, at_most=SLOTS)
    as_count(cursor["points"], "points", at_least=min(cursor["count"], 1), at_most=MAX_POINTS)
    as_count(state["control"]["method"], "method", at_least=0, at_most=SCHUR)
    for record, values in (loop.history.cursor, cursor), (loop.control, state["control"]):
        record[0] = tuple(values[name] for name in record.dtype.names or ())
    engine.last_direct = state["last_direct"] and _sample(engine, state["last_direct"])
    anchor = state["anchor"]
    if anchor is not None:
        sample = _sample(engine, anchor["sample"])
        anchor = Anchor(_like(loop.probe, anchor["X"], "anchor"), sample, anchor["method"])
    if not engine.set_anchor(anchor):
        engine.control["age"] = -1


def _arrays(engine: Engine) -> dict[str, Array]:
    loop = engine.loop
    return {
        "times": loop.history.times,
        "solutions": loop.history.values,
        "last_right_side": loop.last_right_side,
        "probe": loop.probe,
    }


def _sample(engine: Engine, saved: Any) -> tuple[Array, ...]:
    pairs = zip(engine.loop.anchor, saved, strict=True)
    return tuple(_like(model, value, "a coefficient") for model, value in pairs)


def _fields(record: Array) -> dict[str, Any]:
    return dict(zip(record.dtype.names or (), record.item(), strict=True))


def _like(model: Array, value: Array, name: str) -> Array:
    if value.shape != model.shape:
        raise ValueError(f"{name} has shape {value.shape}, and should have {model.shape}.")
    return np.ascontiguousarray(value.astype(model.dtype, casting="safe", copy=False))
