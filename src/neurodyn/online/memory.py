"""The state of kernels as named views, which serve saving, loading and rollback alike."""

from collections.abc import Mapping

import numpy as np

from neurodyn._checks import Array

Memory = dict[str, Array]


def memory_of(part: object, prefix: str = "") -> Memory:
    """Return the views that `part.memory()` gives, if it has that method, under `prefix`."""
    views = part.memory() if hasattr(part, "memory") else {}
    return {prefix + name: view for name, view in views.items()}


def copy_memory(views: Mapping[str, Array]) -> Memory:
    """Return copies that later samples will not change."""
    return {name: view.copy() for name, view in views.items()}


def load_memory(views: Mapping[str, Array], saved: Mapping[str, Array]) -> None:
    """Write `saved` into `views`, after checking that names and shapes agree."""
    if odd := sorted(views.keys() ^ saved.keys()):
        raise ValueError(f"The saved state does not fit the model and rule: see {', '.join(odd)}.")
    for name, view in views.items():
        if np.shape(saved[name]) != view.shape:
            raise ValueError(
                f"The saved {name} has shape {np.shape(saved[name])}, but must be {view.shape}."
            )
    for name, view in views.items():
        view[...] = saved[name]
