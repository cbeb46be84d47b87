"""What all objects with state share: copying, turns among threads, undoing, and named memory."""

import copy
import functools
import threading
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeVar, cast

import numpy as np

from neurodyn._checks import Array

F = TypeVar("F", bound=Callable[..., Any])
Memory = dict[str, Array]


class Stateful:
    """An object whose calls change it. Subclasses define ``__getstate__`` and ``__setstate__``.

    A copy shares nothing with its original. Methods that read the state are `exclusive`, and those
    that change it in more than one compiled call are `atomic`.
    """

    _lock: Any

    def __new__(cls, *_: Any, **__: Any) -> Self:
        made = super().__new__(cls)
        made._lock = threading.RLock()  # here, since loading does not call __init__
        return made

    def __copy__(self) -> Self:
        return copy.deepcopy(self)

    def _checkpoint(self) -> Any:
        """Return what `_roll_back` needs. Override both if saving the state is too slow."""
        return self.__getstate__()

    def _roll_back(self, checkpoint: Any) -> None:
        self.__setstate__(checkpoint)  # type: ignore[attr-defined]


def exclusive(method: F) -> F:
    """Make the threads that call a method of one `Stateful` object take turns."""

    @functools.wraps(method)
    def call(self: Stateful, *arguments: Any, **options: Any) -> Any:
        with self._lock:
            return method(self, *arguments, **options)

    return cast(F, call)


def atomic(method: F) -> F:
    """Like `exclusive`, and put the object back as it was if the method raises, even on Ctrl-C."""

    @functools.wraps(method)
    def call(self: Stateful, *arguments: Any, **options: Any) -> Any:
        with self._lock:
            checkpoint = self._checkpoint()
            try:
                return method(self, *arguments, **options)
            except BaseException:
                self._roll_back(checkpoint)
                raise

    return cast(F, call)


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
