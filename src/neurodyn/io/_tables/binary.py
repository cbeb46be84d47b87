"""Reading named arrays: NumPy's, MATLAB's, Parquet, Matrix Market and WAV. Nothing is unpickled."""

import io
import os
import re
import struct
import warnings
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn.io._paths import suffix_of
from neurodyn.io._tables.names import distinct

Variables = list[tuple[str, Any]]

ARRAY_SUFFIXES = (".npz", ".npy", ".mat", ".mtx")

_EXTRA = "install it with: pip install 'neurodyn[{}]'"
_WHOLE = rb"-?\d+"
_REAL = rb"-?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf(?:inity)?|nan)"
_MARKET_HEADER = re.compile(
    rb"\W*?%%matrixmarket\s+(\w+\s+(\w+)\s+([-\w]+)\s+([-\w]+)).*\n(?:\s*%.*\n)*\s*(.+\n)"
)
_MARKET_VALUES = {b"pattern": [], b"integer": [_WHOLE], b"complex": [_REAL, _REAL]}


def read_arrays(path: str) -> dict[str, Any]:
    """Return the variables of a file as stored, and None for each that is no array.

    A lone array takes the file's stem, and a field or a table's column the name ``outer.inner``.
    """
    readers = {".mat": _read_matlab, ".mtx": _read_market, ".parquet": _read_parquet}
    variables = _attempt(readers.get(suffix_of(path), _read_numpy), path)
    pairs = [pair for name, value in variables for pair in _fields(name, value)]
    return dict(zip(distinct([name for name, _ in pairs]), (a for _, a in pairs), strict=True))


def read_wave(path: str) -> tuple[int, Array]:
    """Return the rate of a WAV file, and its samples as stored, one column a channel."""
    rate, samples = _attempt(_read_wave, path)
    return rate, np.asarray(samples[:, None] if samples.ndim == 1 else samples)


def _attempt(read: Callable[[str], Any], path: str) -> Any:
    open(path, "rb").close()  # a missing file is best reported in the system's own words
    try:
        return read(path)
    except ModuleNotFoundError:
        raise
    except Exception as error:  # on a damaged file, these libraries raise almost anything
        reason = "it holds Python objects, or is not NumPy's" if "pickle" in str(error) else error
        raise ValueError(f"{path} cannot be read as a {suffix_of(path)} file: {reason}") from error


def _fields(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the arrays in a variable, looking into structures and data frames."""
    if hasattr(value, "columns"):
        is_counted = type(value.index).__name__ == "RangeIndex" and value.index.name is None
        frame = value if is_counted else value.reset_index(allow_duplicates=True)
        for label, column in frame.items():
            yield f"{name}.{label}".removeprefix("."), _frame_column(column)
    elif hasattr(value, "check_format"):  # compiled code trusts a sparse matrix's indices
        value.check_format(full_check=True)
        yield name, value
    elif type(value) is not np.ndarray:  # MATLAB's objects come as subclasses
        yield name, value if hasattr(value, "toarray") else None
    elif value.dtype.names and value.dtype.hasobject and value.size == 1:
        for field in value.dtype.names:
            yield from _fields(f"{name}.{field}", value[field].flat[0])
    elif value.dtype in ("m8[Y]", "m8[M]"):  # which NumPy will not divide by seconds
        yield name, value.astype("m8[s]")
    else:
        yield name, value if value.dtype.kind in "biufcMmUT" else None


def _frame_column(column: Any) -> Any:
    if column.dtype.kind in "biuf":
        return column.to_numpy(float, na_value=np.nan)
    if getattr(column.dtype, "tz", None):
        return column.array
    is_text = column.dtype.kind not in "cMm"
    return np.asarray(column.astype(str).where(column.notna(), "") if is_text else column)


def _read_numpy(path: str) -> Variables:
    loaded = np.load(path, mmap_mode="r", allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        arrays = {Path(path).stem: np.asarray(loaded)}
    else:
        with loaded:
            arrays = dict(loaded)
    if {"format", "shape", "data"} <= set(arrays) and arrays["format"].ndim == 0:
        from scipy.sparse import load_npz

        return [(Path(path).stem, load_npz(path))]
    records = [(field, a[field]) for a in arrays.values() for field in a.dtype.names or []]
    return [(name, a) for name, a in arrays.items() if not a.dtype.names] + records


def _read_parquet(path: str) -> Variables:
    import pandas as pd

    try:
        return [("", pd.read_parquet(Path(path).absolute()))]
    except ImportError as error:
        raise ModuleNotFoundError(f"{path} needs PyArrow; {_EXTRA.format('parquet')}") from error


def _read_matlab(path: str) -> Variables:
    """Read with SciPy, or with mat-io if there is more than SciPy understands."""
    from scipy.io import loadmat, matlab

    is_hdf = matlab.matfile_version(path, appendmat=False)[0] == 2
    with warnings.catch_warnings(action="ignore"):  # of objects, which are named later
        variables = {} if is_hdf else loadmat(path, appendmat=False, spmatrix=False)
    if is_hdf or "__function_workspace__" in variables:
        if find_spec("matio"):
            import pandas as pd

            option = "future.infer_string"  # which importing mat-io sets for the whole process
            with (
                warnings.catch_warnings(action="ignore"),
                pd.option_context(option, pd.get_option(option)),
            ):
                import matio

                variables = matio.load_from_mat(path, add_table_attrs=False, spmatrix=False)
        elif is_hdf:
            raise ModuleNotFoundError(f"{path} needs mat-io; {_EXTRA.format('matlab')}")
        else:
            message = f"The tables, times and strings in {path} need mat-io; "
            warnings.warn(message + _EXTRA.format("matlab"), stacklevel=2)
    return [(name, value) for name, value in variables.items() if name[:2] != "__"]


def _read_market(path: str) -> Variables:
    """Check each entry first: SciPy reads ``2,75`` as 2, and crashes on some odd files."""
    from scipy.io import mmread

    text = Path(path).read_bytes().lower().replace(b"\r\n", b"\n") + b"\n"
    if (header := _MARKET_HEADER.match(text)) is None:
        raise ValueError("it does not begin with a %%MatrixMarket line and the sizes.")
    banner, storage, field, symmetry, sizes = header.groups()
    body = re.sub(rb"\+(?<!\S\+)", b"", text[header.end() :]).replace(b"d", b"e")  # from Fortran
    cells = [_WHOLE, _WHOLE] * (storage == b"coordinate") + _MARKET_VALUES.get(field, [_REAL])
    if bad := re.search(rb"(?m)^(?![ \t]*(?:%b)?[ \t]*$)" % rb"[ \t]+".join(cells), body):
        line = text.count(b"\n", 0, header.end()) + body.count(b"\n", 0, bad.start())
        entry = text.split(b"\n")[line].decode(errors="replace")
        raise ValueError(
            f"row {line + 1}, {entry!r}, is not an entry of a {field.decode()} matrix."
        )
    rows, columns = map(int, sizes.split()[:2])
    if not rows or (symmetry != b"general" and rows != columns):
        raise ValueError(f"a {symmetry.decode()} matrix cannot be {rows} by {columns}.")
    count = rows * (rows + (-1 if symmetry[:4] == b"skew" else 1)) // 2
    if storage == b"array" and symmetry != b"general" and len(body.split()) != count * len(cells):
        raise ValueError(f"its lower triangle does not have {count} entries.")
    tidy = b"%%MatrixMarket " + banner + b"\n" + sizes + body
    matrix = mmread(io.BytesIO(tidy), spmatrix=False)
    if storage == b"coordinate" and symmetry != b"general" and matrix.nnz > matrix.tocsr().nnz:
        raise ValueError(f"it is {symmetry.decode()}, yet gives an entry twice.")
    return [(Path(path).stem, matrix)]


def _read_wave(path: str) -> tuple[int, Array]:
    from scipy.io import wavfile

    mended = _with_true_sizes(path)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Chunk .* not understood")  # tags, which hold no sound
        try:
            return wavfile.read(mended or path, mmap=not mended)
        except ValueError:  # 24-bit samples cannot be mapped
            return wavfile.read(path)


def _with_true_sizes(path: str) -> io.BytesIO | None:
    """Return a mended copy of a WAV file whose recorder did not bring its header up to date."""
    size, frame, name, length = os.path.getsize(path), 1, b"", 0
    with open(path, "rb") as file:
        magic, stated = struct.unpack("<4sI4x", file.read(12))
        if magic != b"RIFF":
            return None
        while name != b"data":
            file.seek(length + length % 2, os.SEEK_CUR)
            name, length = struct.unpack("<4sI", file.read(8))
            if name == b"fmt ":
                frame, length = struct.unpack("<12xH", file.read(14))[0], length - 14
        start = file.tell()
        file.seek(end := start + length + length % 2)
        after = file.read(8)
    # What follows the samples must be nothing, another chunk, or a music player's tag.
    is_chunk = re.match(rb"[ -~]{4}", after) and end + int.from_bytes(after[4:], "little") <= size
    if start + length > size or (len(after) == 8 and not is_chunk and after[:3] not in b"ID3 TAG"):
        length = (size - start) // frame * frame
        message = (
            f"{path} has a wrong length in its header; all {length // frame:,} frames are read."
        )
        warnings.warn(message, stacklevel=2)
    elif stated + 8 >= start + length:
        return None
    data = bytearray(Path(path).read_bytes()[: start + length])
    data[4:8], data[start - 4 : start] = struct.pack("<I", len(data) - 8), struct.pack("<I", length)
    return io.BytesIO(data)
