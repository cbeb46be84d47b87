"""Machine code on disk, in files that are named by their fingerprint and checked before use.

Numba's own ``cache=True`` misses changes to callees in other files, lets processes corrupt each
other's index, and runs damaged files. Here a file is whole or absent, and a failure to read or
write one only costs the time to compile.
"""

import contextlib
import hashlib
import os
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

import numba

_MOST_BYTES = 2**30  # beyond this, the files that have lain unused for longest are deleted
_CHECKSUM_SIZE = hashlib.sha256().digest_size


def read(name: str) -> bytes | None:
    """Return what was stored under `name`, or None if there is no intact copy."""
    for folder in _folders():
        with contextlib.suppress(OSError):
            stored = (folder / name).read_bytes()
            checksum, data = stored[:_CHECKSUM_SIZE], stored[_CHECKSUM_SIZE:]
            if checksum == _checksum(name, data):
                with contextlib.suppress(OSError):  # a read-only folder serves as well
                    os.utime(folder / name)
                return data
    return None


def write(name: str, data: bytes) -> None:
    """Store `data` in the first folder that takes it, if any does."""
    for folder in _folders():
        draft = folder / f"{uuid.uuid4().hex[:20]}.tmp"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(_checksum(name, data) + data)
            draft.replace(folder / name)
        except OSError:
            with contextlib.suppress(OSError):
                draft.unlink()
        else:
            return _trim(folder)


def writable_folder() -> Path:
    """Return the folder that `write` would use, or raise OSError if there is none."""
    for folder in _folders():
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return folder
    raise OSError(
        f"Machine code cannot be stored in {' or '.join(map(str, _folders()))}. "
        "Name a writable folder in NUMBA_CACHE_DIR."
    )


def _folders() -> Iterator[Path]:
    if numba.config.CACHE_DIR:
        yield Path(numba.config.CACHE_DIR, "neurodyn")
        return
    yield Path(__file__).parents[1] / "__pycache__" / "native"
    from platformdirs import user_cache_path

    yield user_cache_path("neurodyn", appauthor=False) / "native"


def _checksum(name: str, data: bytes) -> bytes:
    return hashlib.sha256(name.encode() + data).digest()


def _trim(folder: Path) -> None:
    with contextlib.suppress(OSError):  # another process may be trimming too
        files = [(path.stat(), path) for path in folder.iterdir()]
        total = 0
        for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
            if (total := total + status.st_size) > _MOST_BYTES:
                path.unlink()
