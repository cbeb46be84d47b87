"""How files are named, and writing that leaves either the old file or the whole new one."""

import contextlib
import errno
import os
import secrets
import shutil
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

FilePath = str | os.PathLike[str]

STANDARD_STREAM = "-"


def suffix_of(path: FilePath) -> str:
    """Return the suffix that names the format of `path`, in lower case."""
    return Path(path).suffix.lower()


def split_part(path: FilePath) -> tuple[str, str | None]:
    """Split ``book.xlsx:Sheet2`` or ``model.mat:A`` into the file and the part that is wanted."""
    whole = os.fspath(path)
    file, _, part = whole.rpartition(":")
    if part and suffix_of(file) and not os.path.exists(whole):
        return file, part
    return whole, None


def check_suffix(path: FilePath, suffixes: Collection[str], what: str) -> None:
    """Raise ValueError unless `path` names one of the formats in which `what` can be written."""
    if suffix_of(path) not in suffixes:
        listed = ", ".join(filter(None, suffixes))
        raise ValueError(f"Cannot write {what} to {path}; end the name with one of {listed}.")


def check_writable(path: FilePath) -> None:
    """Raise OSError now if `path` could not be written after long work."""
    target = Path(path)
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, "this is a folder, not a file", str(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "its folder does not exist", str(path))
    if not os.access(target if target.exists() else target.parent, os.W_OK):
        raise PermissionError(errno.EACCES, "no permission to write here", str(path))


@contextlib.contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, and move it onto `path` on success."""
    check_writable(path)
    if Path(path).exists() and not Path(path).is_file():  # a device or a pipe must stay one
        yield Path(path)
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{target.stem}-{secrets.token_hex(4)}{Path(path).suffix}")
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def check_outputs(
    outputs: Iterable[FilePath | None], inputs: Iterable[FilePath | None] = ()
) -> None:
    """Raise now if an output could not be written, or would replace an input or another output.

    Entries that are None or ``"-"`` are skipped.
    """
    taken = {_identity(split_part(path)[0]): "is also an input" for path in _files(inputs)}
    for path in _files(outputs):
        check_writable(path)
        if os.path.exists(path) and not os.path.isfile(path):  # a device loses nothing
            continue
        if reason := taken.get(_identity(path)):
            raise ValueError(f"{path} {reason}, and would be overwritten; choose another name.")
        taken[_identity(path)] = "is named for two outputs"


def _files(paths: Iterable[FilePath | None]) -> list[FilePath]:
    return [path for path in paths if path is not None and os.fspath(path) != STANDARD_STREAM]


def _identity(path: FilePath) -> object:
    if not os.path.exists(path):
        return Path(path).resolve()
    status = os.stat(path)
    return status.st_dev, status.st_ino
