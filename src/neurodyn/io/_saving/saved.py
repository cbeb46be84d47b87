"""A saved object as plain data."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Saved:
    """An object that has been read but not built: its class's name in files, and its state."""

    name: str
    state: Any
