"""The saved classes of identification, and their upgrades from format 1."""

from collections.abc import Callable
from typing import Any

from neurodyn.io._saving.saved import Saved

CLASSES = {
    "FittedModel": "identification.FittedModel",
    "identification.Attempt": "identification._search.trainer.Attempt",
    "identification.Channels": "identification._data.preprocessing.Channels",
    "identification.Member": "identification._runtime.member.Member",
    "identification.Report": "identification._report.Report",
    "identification.StateSpace": "identification._structures.state_space.StateSpace",
    "identification.Wiring": "identification._data.preprocessing.Wiring",
}

FROM_1: dict[str, Callable[[Saved], Any]] = {}
