"""Files of named arrays: NumPy's, MATLAB's, Matrix Market and WAV. Nothing is ever unpickled."""

import re
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn.io._atomic import replacing
from neurodyn.io._paths import FilePath, suffix_of
from neurodyn.io._tables.names import distinct

ARRAY_SUFFIXES = (".npz", ".npy", ".mat", ".mtx")


def read_arrays(path: str) -> dict[str, Any]:
    """Return the arrays of numbers or dates in a file, as stored. A lone array takes its stem."""
    readers = {".npz": _read_numpy, ".npy": _read_numpy, ".mat": _read_matlab, ".mtx": _read_market}
    variables = _attempt(readers[suffix_of(path)], path)
    arrays = dict(pair for name, value in variables.items() for pair in _fields(name, value))
    if not arrays:
        raise ValueError(f"{path} holds no arrays of numbers.")
    return arrays


def read_wave(path: str, *, mapped: bool) -> tuple[int, Array]:
    """Return the rate of a WAV file, and its samples as stored, one column a channel."""
    rate, samples = _attempt(lambda path: _read_wave(path, mapped), path)
    return rate, np.asarray(samples[:, None] if samples.ndim == 1 else samples)


def full_scale(samples: Array) -> Array:
    """Return a WAV file's integers as floats between -1 and 1."""
    half = 2.0 ** (8 * samples.itemsize - 1)
    return samples * (1 / half) if samples.dtype.kind == "i" else samples / half - 1


def write_arrays(path: FilePath, arrays: Mapping[str, Any]) -> None:
    """Write `arrays` in the format that `path` names. A .npy or .mtx file takes the first only."""
    suffix, first = suffix_of(path), next(iter(arrays.values()))
    # Given a name, these writers would add their own suffix to one in capitals.
    with replacing(path) as draft, draft.open("wb") as file:
        if suffix == ".npz":
            _write_archive(file, arrays)
        elif suffix == ".npy":
            np.save(file, first, allow_pickle=False)
        else:
            import scipy.io

            if suffix == ".mat":
                scipy.io.savemat(file, _for_matlab(arrays), oned_as="column")
            else:
                scipy.io.mmwrite(file, first, symmetry="general")


def write_wave(path: FilePath, rate: int, samples: Array) -> None:
    """Write float32 samples, which unlike integers cannot clip."""
    from scipy.io import wavfile

    with replacing(path) as draft:
        wavfile.write(draft, rate, samples)


def _attempt(read: Callable[[str], Any], path: str) -> Any:
    open(path, "rb").close()  # a missing file is best reported in the system's own words
    try:
        return read(path)
    except Exception as error:  # on a damaged file, these libraries raise almost anything
        reason = "it holds Python objects, or is not NumPy's" if "pickle" in str(error) else error
        raise ValueError(f"{path} cannot be read as a {suffix_of(path)} file: {reason}") from error


def _read_numpy(path: str) -> dict[str, Any]:
    loaded = np.load(path, mmap_mode="r", allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        return {Path(path).stem: np.asarray(loaded)}
    with loaded:
        if not {"format", "shape", "data"} <= set(loaded):
            return dict(loaded)
    from scipy.sparse import load_npz

    return {Path(path).stem: _checked_sparse(load_npz(path))}


def _read_matlab(path: str) -> dict[str, Any]:
    from scipy.io import loadmat

    try:
        variables = loadmat(path, appendmat=False, spmatrix=False)
    except NotImplementedError as error:
        raise ValueError("it is in version 7.3; write it again with save -v7.") from error
    return {name: _checked_sparse(value) for name, value in variables.items() if name[:2] != "__"}


def _read_market(path: str) -> dict[str, Any]:
    from scipy.io import mmread

    return {Path(path).stem: mmread(path, spmatrix=False)}


def _read_wave(path: str, mapped: bool) -> tuple[int, Array]:
    from scipy.io import wavfile

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Chunk .* not understood")  # tags, which hold no sound
        try:
            return wavfile.read(path, mmap=mapped)
        except ValueError:  # 24-bit samples and files cut short cannot be mapped
            return wavfile.read(path)


def _checked_sparse(value: Any) -> Any:
    # Compiled code trusts the indices, and loading does not check them.
    if hasattr(value, "check_format"):
        value.check_format(full_check=True)
    return value


def _fields(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the arrays in a variable, looking into NumPy's records and MATLAB's structures."""
    if not hasattr(value, "dtype"):
        return
    if value.dtype.kind in "biufcMm":
        yield name, value
    for field in value.dtype.names or []:
        if not value.dtype.hasobject:
            yield from _fields(field, value[field])
        elif value.size == 1:
            yield from _fields(f"{name}.{field}", value[field].item())


def _write_archive(file: Any, arrays: Mapping[str, Any]) -> None:
    # numpy.savez takes names as keywords, so it cannot store a column called "file".
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            entry = name.replace("/", "_").replace("\\", "_")
            with archive.open(f"{entry}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def _for_matlab(arrays: Mapping[str, Any]) -> dict[str, Any]:
    names = [re.sub(r"^(?![A-Za-z])", "x", re.sub(r"\W", "_", n, flags=re.ASCII)) for n in arrays]
    # SciPy writes text only from a contiguous array, which the copy is.
    values = [each.astype(str) if each.dtype.kind in "MU" else each for each in arrays.values()]
    return dict(zip(distinct(names), values, strict=True))
