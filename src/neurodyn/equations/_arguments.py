"""Checking of the matrices that users pass, and their broadcasting into stacks."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import FLOAT64, Array, as_numbers, check_finite
from neurodyn._linalg.blas import is_finite
from neurodyn._memory import check_fits, memory_limit

Matrix = Any  # an array, or one of SciPy's sparse arrays

_COMPLEX = np.dtype(np.complex128)
_COPIES = 6
_REMEDY = "Only the low-rank solvers can keep a matrix sparse."


def as_matrices(names: str, *values: ArrayLike) -> list[Array]:
    """Return matrices, or stacks of them, of one dtype; each letter of `names` names one.

    A scalar counts as a 1 by 1 matrix. Entries are not yet checked to be finite.
    """
    for value in values:
        if type(value) is not np.ndarray or value.dtype is not FLOAT64 or value.ndim < 2:
            break
    else:
        return list(values)  # type: ignore[arg-type]
    arrays = [_as_matrix(value, name) for name, value in zip(names, values, strict=False)]
    if any(array.dtype.kind == "c" for array in arrays):
        return [array.astype(_COMPLEX, copy=False) for array in arrays]
    return arrays


def as_single_matrices(names: str, *values: ArrayLike, copy: bool = False) -> list[Array]:
    """Return finite matrices of one dtype, where stacks are not accepted."""
    matrices = as_matrices(names, *values)
    for name, matrix in zip(names, matrices, strict=False):
        if matrix.ndim > 2:
            raise ValueError(f"{name} has shape {matrix.shape}, but it must be one matrix here.")
        if not is_finite(matrix):
            check_finite(matrix, name)
    return [matrix.copy() for matrix in matrices] if copy else matrices


def as_sparse_or_dense(names: str, square: str, *values: Any) -> list[Matrix]:
    """Do as `as_single_matrices`, but let those that are named in `square` stay sparse."""
    matrices = [
        _as_sparse(value, name)
        if name in square and hasattr(value, "tocoo") and value.ndim == 2
        else as_single_matrices(name, value)[0]
        for name, value in zip(names, values, strict=False)
    ]
    dtype = np.result_type(*(matrix.dtype for matrix in matrices))
    return [matrix.astype(dtype, copy=False) for matrix in matrices]


def _as_sparse(value: Any, name: str) -> Matrix:
    entries = value.tocoo(copy=True)
    entries.data = as_numbers(entries.data, name)
    if not (finite := np.isfinite(entries.data)).all():
        k = np.argmin(finite)
        where = f"{name}[{entries.row[k]}, {entries.col[k]}]"
        raise ValueError(f"{where} is {entries.data[k]}; {name} must be finite.")
    return entries.tocsc()


def dense_fits(n_entries: int, itemsize: int) -> bool:
    """Say whether the work on a coefficient with this many entries can fit in memory."""
    return _COPIES * n_entries * itemsize <= memory_limit()


def check_dense_fits(n_entries: int, itemsize: int, what: str) -> None:
    """Raise ValueError if the work on a coefficient with this many entries cannot fit."""
    check_fits(_COPIES * n_entries * itemsize, what, _REMEDY)


def _as_matrix(value: ArrayLike, name: str) -> Array:
    if hasattr(value, "toarray"):
        check_dense_fits(math.prod(np.shape(value)), FLOAT64.itemsize, f"Solving with {name}")
    array = as_numbers(value, name)
    if array.ndim == 1 and len(array) != 1:
        raise ValueError(
            f"{name} has shape {array.shape}, but it must be a matrix; "
            f"{name}[:, None] makes it a column."
        )
    return array.reshape(1, 1) if array.ndim < 2 else array


def square_size(matrix: Array, name: str) -> int:
    """Return the order of a square matrix, or of each in a stack."""
    shape = matrix.shape
    if shape[-1] != shape[-2]:
        raise ValueError(f"{name} has shape {shape}, but it must be square.")
    return shape[-1]


def check_shape(matrix: Array, name: str, m: int, n: int, deciders: str) -> None:
    """Raise ValueError unless `matrix` is m by n, as the matrices named in `deciders` demand."""
    shape = matrix.shape
    if shape[-2] != m or shape[-1] != n:
        hint = " Is it transposed?" if shape[-2:] == (n, m) else ""
        raise ValueError(
            f"{name} has shape {shape}, but it must be {m}x{n} to match {deciders}.{hint}"
        )


def stack_shape(names: str, matrices: list[Array]) -> tuple[int, ...]:
    """Return the leading axes that the stacks broadcast to."""
    try:
        return np.broadcast_shapes(*(matrix.shape[:-2] for matrix in matrices))
    except ValueError:
        shapes = ", ".join(f"{name} {M.shape}" for name, M in zip(names, matrices, strict=False))
        raise ValueError(f"The stacks differ in length: {shapes}.") from None


def as_stack(matrix: Array, leading: tuple[int, ...]) -> Array:
    """Return `matrix` with one leading axis, of length one if it is constant."""
    if matrix.ndim == 2:
        return matrix[None]
    shape = matrix.shape[-2:]
    if all(length == 1 for length in matrix.shape[:-2]):
        return matrix.reshape(1, *shape)
    return np.broadcast_to(matrix, leading + shape).reshape(math.prod(leading), *shape)
