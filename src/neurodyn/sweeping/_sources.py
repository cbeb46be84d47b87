"""The files that the built-in jobs read, and the members of a fleet."""

import dataclasses
import functools
import hashlib
import os
from collections.abc import Iterable

from neurodyn import io
from neurodyn.io import STANDARD_STREAM, split_part


@dataclasses.dataclass(frozen=True)
class Source:
    """A file that any worker can find, with a digest that tells whether it has changed."""

    path: str
    digest: str

    @classmethod
    def of(cls, name: str, reads: Iterable[str | os.PathLike[str]] = ()) -> "Source":
        """Return the source `name`, whose content is that of the files it `reads`, or its own."""
        if name == STANDARD_STREAM:
            raise ValueError("A sweep reads its data many times, so it needs a file, not a stream.")
        digest = hashlib.sha256()
        for path in reads or [split_part(name)[0]]:
            with open(path, "rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        bundled = not os.path.exists(split_part(name)[0])
        return cls(name if bundled else os.path.abspath(name), digest.hexdigest())

    def table(self) -> io.Table:
        """Return the file's table. A worker reads it once for all the jobs on its columns."""
        return _read(self)


@functools.lru_cache(maxsize=2)
def _read(source: Source) -> io.Table:
    return io.read_table(source.path)
