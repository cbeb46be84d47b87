"""Finished rows on disk, so that an interrupted sweep can go on.

A journal is lines of JSON: one that says which sweep it belongs to, and then one for each batch of
rows that arrived together, which lists the number, results and warning of each in turn.
"""

import contextlib
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from neurodyn.io import FilePath, replacing
from neurodyn.sweeping._outcome import Outcome

_FORMAT = "neurodyn sweep 1"
_LONGEST_HEADING = 2**20


class Journal:
    """The journal at `path`, made if there is none. `identity` holds a digest of each part."""

    def __init__(self, path: FilePath, identity: Mapping[str, str]) -> None:
        self._path = Path(path)
        if self._path.is_file() and self._path.stat().st_size:
            self._check_belongs(identity)
        else:
            with replacing(path) as draft:
                draft.write_text(json.dumps({"format": _FORMAT, "sweep": identity}) + "\n")

    def _check_belongs(self, identity: Mapping[str, str]) -> None:
        with self._path.open("rb") as file:
            first = file.readline(_LONGEST_HEADING)
        try:
            heading = json.loads(first)
            theirs = dict(heading["sweep"]) if heading["format"] == _FORMAT else None
        except (ValueError, TypeError, KeyError):
            theirs = None
        if theirs is None:
            raise ValueError(f"{self._path} exists and is not a sweep's journal; name another.")
        if list(theirs.items()) != list(identity.items()):
            parts = [
                part for part in {**theirs, **identity} if theirs.get(part) != identity.get(part)
            ]
            raise ValueError(
                f"{self._path} holds the rows of another sweep, which differs in "
                f"{' and '.join(parts) or 'the order of the settings'}. Delete it to start afresh, "
                "or name another journal."
            )

    def finished(self) -> Iterator[Outcome]:
        """Yield the rows that were kept. Those that a crash cut short are left to be run again."""
        with self._path.open("rb") as file:
            file.readline()
            for line in file:
                try:
                    entries = json.loads(line)
                    rows = zip(entries[::3], entries[1::3], entries[2::3], strict=True)
                    outcomes = [
                        (int(row), _cells(results), note, "") for row, results, note in rows
                    ]
                except (ValueError, TypeError, LookupError, AttributeError):
                    continue
                yield from outcomes

    @contextlib.contextmanager
    def appending(self) -> Iterator[Callable[[list[Outcome]], None]]:
        """Yield a function that keeps rows at once. Failures are not kept, so they are retried."""
        encode = json.JSONEncoder(default=lambda z: [z.real, z.imag], check_circular=False).encode
        with self._path.open("ab", buffering=0) as file:

            def keep(outcomes: list[Outcome]) -> None:
                if entries := [entry for each in outcomes if not each[3] for entry in each[:3]]:
                    file.write(f"{encode(entries)}\n".encode())

            file.write(b"\n")  # ends a line that was cut short
            yield keep


def _cells(results: dict[str, Any]) -> dict[str, Any]:
    return {name: complex(*cell) if type(cell) is list else cell for name, cell in results.items()}
