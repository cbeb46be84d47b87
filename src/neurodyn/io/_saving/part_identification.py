"""The saved classes of identification, and their upgrades from format 1."""

from collections.abc import Callable
from typing import Any

from neurodyn.io._saving.saved import Saved

CLASSES = {
    "FittedModel": "identification.FittedModel",
    "identification.Attempt": "identification._trials.Attempt",
    "identification.Channels": "identification._channels.Channels",
    "identification.Member": "identification._members.Member",
    "identification.Report": "identification._report.Report",
    "identification.StateSpace": "identification._state_space.StateSpace",
    "identification.Wiring": "identification._channels.Wiring",
}

FROM_1: dict[str, Callable[[Saved], Any]] = {}
