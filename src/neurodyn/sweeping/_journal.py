"""Finished rows on disk, so that an interrupted sweep can go on, and no other sweep takes them.

A journal is lines of JSON. The first holds a digest of each part of the sweep. Each of the others
lists the number, results and warning of one row, or of several in turn.
"""

import contextlib
import dataclasses
import functools
import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Set
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from neurodyn import __version__
from neurodyn._signals.labels import is_labelled
from neurodyn.errors import warn_caller
from neurodyn.io import FilePath, replacing
from neurodyn.sweeping._grid import SweepGrid
from neurodyn.sweeping._result import JobOutcome

_FORMAT, _VERSION = "neurodyn sweep 1", "neurodyn's version"
_LONGEST_HEADING = 2**20
# Parts of neurodyn whose digests must be the same in every release.
_LASTING_CLASSES = ("Axis", "Source")


class Journal:
    """The journal at `path` of the sweep of `function` over `grid`, made if there is none."""

    def __init__(self, path: FilePath, function: Callable[..., Any], grid: SweepGrid) -> None:
        self._path = Path(path)
        parts = {"the job": Digest(function)}
        parts |= {f"the values of {name}": Digest(axis) for name, axis in grid.axes.items()}
        if self._path.is_file() and self._path.stat().st_size:
            self._check_belongs(parts)
        else:
            heading = {_VERSION: __version__} | {name: each.text for name, each in parts.items()}
            with replacing(path) as draft:
                draft.write_text(json.dumps({"format": _FORMAT, "sweep": heading}) + "\n")
        for name, digest in parts.items():
            if digest.unreadable:
                kinds = ", ".join(sorted(digest.unreadable))
                message = f"The journal cannot notice a change to this part of {name}: {kinds}."
                warn_caller(f"{message} Delete {path} after such a change.", UserWarning)

    def _check_belongs(self, parts: Mapping[str, "Digest"]) -> None:
        with self._path.open("rb") as file:
            first = file.readline(_LONGEST_HEADING)
        try:
            heading = json.loads(first)
            theirs = dict(heading["sweep"]) if heading["format"] == _FORMAT else {}
            version = theirs.pop(_VERSION)
        except (ValueError, TypeError, KeyError):
            raise ValueError(
                f"{self._path} exists and is not a sweep's journal; name another."
            ) from None
        ours = {name: digest.text for name, digest in parts.items()}
        changed = [name for name in theirs | ours if theirs.get(name) != ours.get(name)]
        # A new release changes the digests of its own code and objects, whatever the user does.
        doubtful = [
            name
            for name in changed
            if version != __version__ and name in theirs.keys() & ours and parts[name].has_library
        ]
        differing = [name for name in changed if name not in doubtful]
        if differing or list(theirs) != list(ours):
            raise ValueError(
                f"{self._path} holds the rows of another sweep, which differs in "
                f"{' and '.join(differing) or 'the order of the settings'}. Delete it to start "
                "afresh, or name another journal."
            )
        if doubtful:
            warn_caller(
                f"{self._path} is from neurodyn {version}, so {' and '.join(doubtful)} cannot be "
                "compared. Its rows are used; delete it if they belong to another sweep.",
                UserWarning,
            )

    def finished(self) -> Iterator[JobOutcome]:
        """Yield the rows that were kept. Those that a crash cut short are left to be run again."""
        with self._path.open("rb") as file:
            file.readline()
            for line in file:
                try:
                    entries = json.loads(line)
                    rows = zip(entries[::3], entries[1::3], entries[2::3], strict=True)
                    outcomes = [
                        JobOutcome(int(row), _cells(results), note) for row, results, note in rows
                    ]
                except (ValueError, TypeError, LookupError, AttributeError):
                    continue
                yield from outcomes

    @contextlib.contextmanager
    def appending(self) -> Iterator[Callable[[JobOutcome], None]]:
        """Yield a function that keeps a row at once. Failures are not kept, so they are retried."""
        encode = json.JSONEncoder(default=lambda z: [z.real, z.imag]).encode
        with self._path.open("ab", buffering=0) as file:

            def keep(outcome: JobOutcome) -> None:
                if not outcome.failure:
                    file.write(f"{encode(outcome[:3])}\n".encode())

            file.write(b"\n")  # ends a line that was cut short
            yield keep


def _cells(results: dict[str, Any]) -> dict[str, Any]:
    return {name: complex(*cell) if type(cell) is list else cell for name, cell in results.items()}


class Digest:
    """A digest of a value's content, which is the same in every process.

    For a function that is its code and defaults, the variables that it reads from outside, and the
    functions of its own module that it calls. Its source would not do: a function that was typed at
    a prompt has none, and two lambdas can share a line. Saved journals hold these digests, so the
    way in which they are made must not change.

    Attributes
    ----------
    text : str
    unreadable : set of str
        The classes of the objects within that have no content to compare, such as open files.
    has_library : bool
        Whether it covers functions or objects of neurodyn's own.

    Examples
    --------
    >>> Digest(lambda x: x + 1).text == Digest(lambda x: x + 2).text
    False
    """

    def __init__(self, value: object) -> None:
        self.unreadable: set[str] = set()
        self.has_library = False
        self.text = self._hash(value)

    def _hash(self, value: object) -> str:
        digest = hashlib.sha256()
        for token in self._tokens(value, ()):
            digest.update(f"{len(token)}:{token}".encode(errors="backslashreplace"))
        return digest.hexdigest()

    def _tokens(self, value: Any, within: tuple[int, ...]) -> Iterator[str]:
        if isinstance(value, bool | int | float | complex | str | bytes | None):
            yield repr(value)
        elif isinstance(value, ModuleType | type):
            yield value.__name__
        elif id(value) in within:
            yield "itself"
        else:
            self.has_library |= _is_library(value)
            yield f"{type(value).__name__}("
            for part in self._parts(value):
                yield from self._tokens(part, (*within, id(value)))
            yield ")"

    def _parts(self, value: Any) -> list[Any]:
        if isinstance(value, list | tuple):
            return list(value)
        if isinstance(value, Mapping):
            return list(value.items())
        if isinstance(value, Set):
            return sorted(map(self._hash, value))
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, FunctionType):
            return [value.__code__, value.__defaults__, value.__kwdefaults__, self._outside(value)]
        if isinstance(value, CodeType):
            return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
        if isinstance(value, np.ndarray) and value.dtype.kind == "O":
            return value.tolist() if value.ndim else [value.item()]
        if is_labelled(value):
            names = list(value.columns) if value.ndim == 2 else value.name
            return [names, value.index.to_numpy(), np.ascontiguousarray(value)]
        if hasattr(value, "__wrapped__"):
            return [value.__wrapped__]
        call = [type(value).__call__] if callable(value) else []
        if dataclasses.is_dataclass(value):
            return [*call, *(getattr(value, field.name) for field in dataclasses.fields(value))]
        import joblib

        try:
            return [*call, joblib.hash(value, coerce_mmap=True)]
        except Exception:  # pickling can raise anything
            self.unreadable.add(type(value).__name__)
            return []

    def _outside(self, function: FunctionType) -> dict[str, Any]:
        code, known = function.__code__, function.__globals__
        found = {name: known[name] for name in _names(code) if name in known}
        for name, value in found.items():
            if isinstance(value, FunctionType) and value.__module__ != function.__module__:
                self.has_library |= _is_library(value)
                found[name] = f"{value.__module__}.{value.__qualname__}"
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        return found | dict(zip(code.co_freevars, cells, strict=True))


def _is_library(value: object) -> bool:
    owner = value if isinstance(value, FunctionType) else type(value)
    return str(owner.__module__).startswith("neurodyn.") and owner.__name__ not in _LASTING_CLASSES


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
