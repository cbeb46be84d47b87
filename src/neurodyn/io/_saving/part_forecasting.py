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


def _forecaster_from_1(saved: Saved) -> Saved:
    labels = forecasting_labels_from_1(saved.state.get("labels"))
    return Saved(saved.name, saved.state | {"labels": labels})


def _forecaster_from_1(saved: Saved) -> Saved:
    memory = saved.state.get("session", {}).get("memory", {})
    for prefix in [name.removesuffix("peaks") for name in memory if name.endswith(".peaks")]:
        own = {k.removeprefix(prefix): memory.pop(k) for k in list(memory) if k.startswith(prefix)}
        memory |= {prefix + name: array for name, array in learning_engine_memory(own).items()}
    return saved


FROM_1: dict[str, Callable[[Saved], Any]] = {"Forecaster": _forecaster_from_1}
