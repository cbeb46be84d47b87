"""Operations on the first `n` entries of vectors, for kernels. `n` is the last argument.

Contiguous float64 arrays go through whole vectors as far as those reach.
Other types run plain loops.
"""

import ctypes
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from neurodyn._checks import Array
from neurodyn._native.jit import kernel, specialize, types
from neurodyn._native.lanes import (
    LANES,
    PANEL,
    folded,
    lanes_at,
    panel_at,
    repeat,
    short_loop,
    total,
    with_first,
)

Operation = Callable[..., Any]


def _where_lanes_fit(wide: Operation) -> Callable[[Operation], Operation]:
    """Decorate a kernel with the form to use when all its arrays are contiguous float64."""

    def decorate(plain: Operation) -> Operation:
        wide.__qualname__ += f"_{plain.__name__}"  # machine symbols are named after the function

        @specialize(plain)
        def choose(*kinds: Any) -> Any:
            arrays = [kind for kind in kinds if isinstance(kind, types.Array)]
            fit = all(kind.dtype == types.float64 and kind.layout == "C" for kind in arrays)
            return wide if fit else plain

        return plain

    return decorate


def _everywhere(step: Operation) -> Operation:
    """Turn ``step(at, *operands)`` into ``operation(*operands, n)``; `at` is any kind of index."""
    kernel(step)

    def wide(*arguments: Any) -> None:
        operands, n, at = arguments[:-1], arguments[-1], 0
        while at < n & -LANES:
            short_loop()
            step(lanes_at(at), *operands)
            at += LANES
        while at < n:
            short_loop()
            step(np.uint64(at), *operands)  # an unsigned index needs no test for wrapping
            at += 1

    def plain(*arguments: Any) -> None:
        for at in range(arguments[-1]):
            step(at, *arguments[:-1])

    plain.__name__ = plain.__qualname__ = f"{step.__name__}_everywhere"
    return _where_lanes_fit(wide)(plain)


_CACHE_LINE = 64  # arrays start on one, so that no vector load straddles two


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


@_everywhere
def copy(at: Any, to: Array, source: Array) -> None:
    """Copy `source` into `to`. They must not overlap."""
    to[at] = source[at]


@_everywhere
def add_scaled(at: Any, y: Array, factor: Any, x: Array) -> None:
    """Do ``y += factor * x``."""
    y[at] += factor * x[at]


@_everywhere
def copy_scaled(at: Any, y: Array, factor: Any, x: Array) -> None:
    """Do ``y = factor * x``."""
    y[at] = factor * x[at]


@_everywhere
def multiply(at: Any, y: Array, x: Array) -> None:
    """Do ``y *= x``."""
    y[at] = y[at] * x[at]


@_everywhere
def add_difference(at: Any, y: Array, factor: Any, a: Array, b: Array) -> None:
    """Do ``y += factor * (a - b)``."""
    y[at] += factor * (a[at] - b[at])


@_where_lanes_fit(lambda y, factor, x, n: add_scaled(y, factor, x, n))
def add_conjugate(y: Array, factor: Any, x: Array, n: int) -> None:
    """Do ``y += factor * conj(x)``."""
    for i in range(n):
        y[i] += factor * x[i].conjugate()


def _copy_lanes_after(to: Array, first: float, source: Array, n: int) -> None:
    copy(to, source, n)
    if n >= LANES:  # storing one entry would stall the vector load that follows
        to[lanes_at(0)] = with_first(source[lanes_at(0)], first)
    else:
        to[0] = first


@_where_lanes_fit(_copy_lanes_after)
def copy_after(to: Array, first: Any, source: Array, n: int) -> None:
    """Do `copy`, with `first` in place of the first entry."""
    copy(to, source, n)
    to[0] = first


def _dot_of_lanes(a: Array, b: Array, n: int) -> float:
    result, at = 0.0, 0
    if n >= LANES:
        sums = repeat(0.0)
        if n >= PANEL:  # several sums in flight hide the latency of each
            wide, at = a[panel_at(0)] * b[panel_at(0)], PANEL
            while at < n & -PANEL:
                short_loop()
                wide += a[panel_at(at)] * b[panel_at(at)]
                at += PANEL
            sums = folded(wide)
        while at < n & -LANES:
            short_loop()
            sums += a[lanes_at(at)] * b[lanes_at(at)]
            at += LANES
        result = total(sums)
    while at < n:
        short_loop()
        result += a[np.uint64(at)] * b[np.uint64(at)]
        at += 1
    return result


@_where_lanes_fit(_dot_of_lanes)
def dot(a: Array, b: Array, n: int) -> Any:
    """Return the sum of ``a * b``, with no conjugation."""
    result = 0.0
    for i in range(n):
        result += a[i] * b[i]
    return result


@kernel
def magnitude(value: complex) -> float:
    """Return ``|re| + |im|``, which is the modulus to within √2 and needs no square root."""
    return abs(value.real) + abs(value.imag)


@kernel
def squared(value: Any) -> float:
    """Return the squared magnitude of a real or complex number."""
    return (value * value.conjugate()).real


@_where_lanes_fit(lambda a, n: dot(a, a, n))
def energy(a: Array, n: int) -> float:
    """Return the squared norm of `a`."""
    result = 0.0
    for i in range(n):
        result += squared(a[i])
    return result
