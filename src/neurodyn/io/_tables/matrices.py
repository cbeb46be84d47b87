"""Named matrices, in and out."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurodyn.io._atomic import replacing
from neurodyn.io._paths import STANDARD_STREAM, FilePath, check_suffix, split_part, suffix_of
from neurodyn.io._tables.arrays import ARRAY_SUFFIXES, read_arrays, write_arrays
from neurodyn.io._tables.names import find_name, listed
from neurodyn.io._tables.reading import read_table
from neurodyn.io._tables.writing import DELIMITERS, write_rows

_HOLD_SEVERAL = (".npz", ".mat")


def read_matrices(path: FilePath) -> dict[str, Any]:
    """Return every array of numbers in a file, by name, as float64 or complex128.

    Sparse matrices stay sparse. A .npy, .mtx, text or spreadsheet file holds one matrix, which
    takes the file's stem as its name. ``model.mat:A`` reads that variable alone.
    """
    file, part = split_part(path)
    if suffix_of(file) not in ARRAY_SUFFIXES:
        return {Path(file).stem: _read_grid(path)}
    arrays = {name: a for name, a in read_arrays(file).items() if a.dtype.kind not in "Mm"}
    if part is not None:
        arrays = {part: pick(arrays, part, file)}
    return {name: _widen(array) for name, array in arrays.items()}


def read_matrix(path: FilePath) -> Any:
    """Return the only matrix in a file, or the one picked as in ``model.mat:A``."""
    matrices = read_matrices(path)
    if len(matrices) != 1:
        raise ValueError(f"{path} holds {listed(list(matrices))}; pick one as {path}:NAME.")
    return next(iter(matrices.values()))


def pick(matrices: Mapping[str, Any], name: str, source: FilePath, *, required: bool = True) -> Any:
    """Return the matrix called `name`, in any letter case; or None, unless it is `required`."""
    names = list(matrices)
    for spelled in [names, [each.rpartition(".")[2] for each in names]]:  # then structures' fields
        if (position := find_name(name, spelled, str(source))) is not None:
            return matrices[names[position]]
    if required:
        raise ValueError(f"{source} has no variable {name}; it has {listed(names)}.")
    return None


def check_matrix_path(path: FilePath | None) -> None:
    """Raise ValueError unless `path` is None or names a format in which a matrix can be written."""
    if path is not None:
        check_suffix(path, [*ARRAY_SUFFIXES, *DELIMITERS], "a matrix")


def write_matrices(path: FilePath, matrices: Mapping[str, ArrayLike]) -> None:
    """Write dense matrices to a .npz or .mat file, or one to .npy, .mtx, text or ``"-"``."""
    check_matrix_path(path)
    arrays, suffix = {name: np.asarray(each) for name, each in matrices.items()}, suffix_of(path)
    if len(arrays) > 1 and suffix not in _HOLD_SEVERAL:
        raise ValueError(f"{path} cannot hold {listed(list(arrays))} together; use .npz or .mat.")
    if suffix in ARRAY_SUFFIXES:
        write_arrays(path, arrays)
        return
    (matrix,) = arrays.values()
    columns = list(matrix.reshape(len(matrix), -1).T)
    if os.fspath(path) == STANDARD_STREAM:
        write_rows(sys.stdout, columns, ",")
        return
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        write_rows(file, columns, DELIMITERS[suffix])


def _read_grid(path: FilePath) -> Any:
    table = read_table(path)
    return table.values(table.without_margin(), real=False)


def _widen(array: Any) -> Any:
    dtype = complex if array.dtype.kind == "c" else float
    return array.tocsr().astype(dtype) if hasattr(array, "tocsr") else np.array(array, dtype)
