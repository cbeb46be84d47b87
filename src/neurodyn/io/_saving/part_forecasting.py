"""The saved classes of forecasting, and their upgrades from format 1."""

from collections.abc import Callable
from typing import Any

from neurodyn.io._saving.saved import Saved

CLASSES = {
    "Forecaster": "forecasting.Forecaster",
}

FROM_1: dict[str, Callable[[Saved], Any]] = {}
