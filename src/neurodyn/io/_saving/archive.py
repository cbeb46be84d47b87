"""Saving an object to one versioned .npz file, and loading it without running any of it."""

import json
import os
import zipfile
from typing import IO, Any

import numpy as np

from neurodyn import __version__
from neurodyn._checks import Array
from neurodyn._memory import check_fits
from neurodyn.io._paths import replacing
from neurodyn.io._saving.migrations import FORMAT_VERSION, upgraded
from neurodyn.io._saving.tree import UnknownClassError, build, from_tree, to_tree

_MANIFEST = "neurodyn"


class _RefusalError(ValueError):
    """An intact file that this release cannot open."""


def save(obj: object, path: str | os.PathLike[str]) -> None:
    """Save a tracker, learner, forecaster, controller or model, so that it can resume exactly.

    The file is an ordinary .npz archive with no pickle in it. It is written under another name and
    then moved into place, so a crash leaves any earlier file whole.

    Parameters
    ----------
    obj : object
        One of neurodyn's objects, or a list, tuple or dict of them, of numbers and of arrays.
    path : path
        Used as given: no suffix is added.

    Raises
    ------
    TypeError
        If a part of `obj` is a function or a class of your own. Nothing is written.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "gains.npz"
    >>> save({"gain": np.eye(2), "time": 1.5}, path)
    >>> load(path)["time"]
    1.5
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(
            f"path must be a file name, not {type(path).__name__}; the call is save(obj, path)."
        )
    arrays: dict[str, Any] = {}
    tree = to_tree(obj, arrays, type(obj).__name__)
    manifest = {"format": FORMAT_VERSION, "written_by": __version__, "object": tree}
    arrays[_MANIFEST] = np.frombuffer(json.dumps(manifest, allow_nan=False).encode(), np.uint8)
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, **arrays)


def load(path: str | os.PathLike[str], expected: type | tuple[type, ...] | None = None) -> Any:
    """Return the object that `save` wrote to `path`.

    Loading runs no code from the file, and builds only classes from a fixed table.

    Parameters
    ----------
    path : path
    expected : class or tuple of classes, optional
        Refuse a file that holds anything else.

    Raises
    ------
    ValueError
        If the file is damaged, was not written by `save`, or needs a newer neurodyn.
    """
    with open(os.fspath(path), "rb") as file:
        try:
            obj = _read(file)
        except _RefusalError as refusal:
            raise ValueError(f"{path} {refusal}") from None
        # Damage can surface anywhere in zipfile, NumPy, json or a class's own checks.
        except Exception as error:
            cause = f"it has no {error}" if type(error) is KeyError else str(error).rstrip(".")
            raise ValueError(f"{path} is damaged: {cause or type(error).__name__}.") from error
    if expected is not None and not isinstance(obj, expected):
        wanted = expected if isinstance(expected, tuple) else (expected,)
        raise ValueError(
            f"{path} holds a saved {type(obj).__name__}, but a "
            f"{' or '.join(cls.__name__ for cls in wanted)} is needed here."
        )
    return obj


def _read(file: IO[bytes]) -> Any:
    foreign = _RefusalError("is not a file that neurodyn saved.")
    if file.read(2) != b"PK":
        raise foreign
    if not zipfile.is_zipfile(file):
        raise ValueError("its end is missing, as after an interrupted copy")
    with zipfile.ZipFile(file) as archive:
        unread = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        if _MANIFEST not in unread:
            raise foreign
        size = sum(member.file_size for member in unread.values())
        check_fits(size, "its arrays", "Was it saved on a larger machine?")

        def read_array(name: str) -> Array:
            # Each member is read once, so a small file cannot ask for much memory.
            with archive.open(unread.pop(name)) as member:
                array = np.lib.format.read_array(member, allow_pickle=False)
                if member.read(1):  # the checksum is tested only at a member's end
                    raise ValueError(f"{name} is longer than its header says")
            return array

        manifest = json.loads(read_array(_MANIFEST).tobytes())
        upgrade = (
            f"neurodyn {str(manifest['written_by'])[:20]!r} wrote it, and this is {__version__}; "
            "upgrade neurodyn to open it."
        )
        if manifest["format"] > FORMAT_VERSION:
            raise _RefusalError(f"is in a newer format: {upgrade}")
        try:
            return build(upgraded(from_tree(manifest["object"], read_array), manifest["format"]))
        except UnknownClassError as name:
            raise _RefusalError(f"holds an unknown kind, {str(name)[:60]!r}: {upgrade}") from None
