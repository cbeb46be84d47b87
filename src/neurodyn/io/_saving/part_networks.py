"""The saved classes of networks, and their upgrades from format 1."""

from collections.abc import Callable
from typing import Any

from neurodyn.io._saving.saved import Saved

CLASSES = {
    "Network": "networks.Network",
    "Input": "networks.Input",
    "Layer": "networks.Layer",
    "Link": "networks.Link",
    "Measured": "networks.Measured",
    "Residual": "networks.Residual",
}

FROM_1: dict[str, Callable[[Saved], Any]] = {}
