"""Arrays that start on a cache line, so that no vector load straddles two."""

import ctypes
import itertools
import math

import numpy as np
from numpy.typing import DTypeLike

from neurodyn._checks import Array
from neurodyn._jit import kernel
from neurodyn._simd.lanes import LANES

_CACHE_LINE = 64


@kernel
def padded(n: int) -> int:
    """Round `n` up to whole vectors."""
    return (n + LANES - 1) & -LANES


def aligned_zeros(shape: int | tuple[int, ...], dtype: DTypeLike = np.float64) -> Array:
    """Return zeros that start on a cache line."""
    size = (shape if isinstance(shape, int) else math.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory.data))  # quicker than .ctypes
    return np.ndarray(shape, dtype, memory, -address % _CACHE_LINE)


def padded_zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> Array:
    """Return aligned zeros whose rows are lengthened to whole vectors."""
    return aligned_zeros((*shape[:-1], padded(shape[-1])), dtype)


def zero_arrays(*sizes: int) -> list[Array]:
    """Return aligned arrays of whole vectors from one allocation."""
    whole, ends = aligned_zeros(sum(sizes)), itertools.accumulate(sizes)
    return [whole[end - size : end] for size, end in zip(sizes, ends, strict=True)]
