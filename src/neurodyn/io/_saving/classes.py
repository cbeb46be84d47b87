"""The only classes that a saved file can name.

A key is written into files, so it never changes. Its value says where the class lives today.
"""

import importlib

from neurodyn.io._saving import (
    part_applications,
    part_forecasting,
    part_identification,
    part_learning,
    part_networks,
    part_tracking,
)

SAVED_CLASSES: dict[str, str] = {
    **part_tracking.CLASSES,
    **part_learning.CLASSES,
    **part_forecasting.CLASSES,
    **part_applications.CLASSES,
    **part_networks.CLASSES,
    **part_identification.CLASSES,
}


def class_named(name: str) -> type:
    """Return the class that files call `name`, importing only its own module."""
    module, _, attribute = SAVED_CLASSES[name].rpartition(".")
    return getattr(importlib.import_module(f"neurodyn.{module}"), attribute)


def name_of(cls: type) -> str | None:
    """Return the name that files give to exactly this class, or None if it cannot be saved."""
    candidates = (name for name, home in SAVED_CLASSES.items() if home.endswith(f".{cls.__name__}"))
    return next((name for name in candidates if class_named(name) is cls), None)
