"""Operations on the first `n` entries of contiguous vectors, for kernels.

The compiler's own vectoriser spends more on set-up and remainders than a filter of a few dozen taps
spends on arithmetic, so for float64 these loops are emitted as vector instructions directly. LLVM
maps them onto whatever registers the processor has. Other types run the plain loops.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from neurodyn._checks import Array
from neurodyn._jit import cgutils, intrinsic, kernel, specialize, types

F = TypeVar("F", bound=Callable[..., Any])

LANES = 8
# The widest pass keeps several registers in flight, which hides the latency of a sum.
_WIDTHS = (4 * LANES, LANES, 1)
_FLAGS = ("contract",)


def aligned_zeros(shape: int | tuple[int, ...], dtype: DTypeLike = np.float64) -> Array:
    """Return zeros that start on a cache line, so that no vector load straddles two."""
    size = (shape if isinstance(shape, int) else math.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


@kernel
def padded(n: int) -> int:
    """Round `n` up to whole vectors."""
    return (n + LANES - 1) & -LANES


@kernel
def squared(value: Any) -> float:
    """Return the squared magnitude of a real or complex number."""
    return (value * value.conjugate()).real


class _Lanes:
    """Emits arithmetic on `width` entries from one position. Scalars are broadcast."""

    def __init__(self, builder: Any, width: int, position: Any, total: Any) -> None:
        self.builder, self.position, self.total = builder, position, total
        self.type = ir.VectorType(ir.DoubleType(), width)

    def _address(self, data: Any) -> Any:
        return self.builder.bitcast(self.builder.gep(data, [self.position]), self.type.as_pointer())

    def load(self, value: Any) -> Any:
        if isinstance(value.type, ir.PointerType):
            return self.builder.load(self._address(value), typ=self.type, align=8)
        first = self.builder.insert_element(self.type(None), value, ir.IntType(32)(0))
        zeros = ir.VectorType(ir.IntType(32), self.type.count)(None)
        return self.builder.shuffle_vector(first, first, zeros)

    def store(self, data: Any, value: Any) -> None:
        self.builder.store(value, self._address(data), align=8)

    def multiply_add(self, a: Any, b: Any, c: Any) -> Any:
        return self.builder.fadd(self.builder.fmul(a, b, flags=_FLAGS), c, flags=_FLAGS)

    def accumulate(self, a: Any, b: Any) -> None:
        self.builder.store(self.multiply_add(a, b, self.builder.load(self.total)), self.total)


def _fold(builder: Any, vector: Any, width: int) -> Any:
    """Add the halves of `vector` until `width` entries are left."""
    while (count := vector.type.count) > width:
        mask = ir.VectorType(ir.IntType(32), count // 2)
        low, high = list(range(count // 2)), list(range(count // 2, count))
        halves = [builder.shuffle_vector(vector, vector, mask(half)) for half in (low, high)]
        vector = builder.fadd(*halves)
    return vector


def _emit_loops(body: Any, context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Run `body` over all entries in passes of falling width, and return what it accumulated."""
    *operands, count = [
        context.make_array(kind)(context, builder, value).data
        if isinstance(kind, types.Array)
        else context.cast(builder, value, kind, types.intp if is_count else types.float64)
        for kind, value, is_count in zip(
            signature.args[0].types,
            cgutils.unpack_tuple(builder, values[0]),
            [False] * (len(signature.args[0]) - 1) + [True],
            strict=True,
        )
    ]
    done = count.type(0)
    totals = [cgutils.alloca_once(builder, ir.VectorType(ir.DoubleType(), w)) for w in _WIDTHS]
    for width, total in zip(_WIDTHS, totals, strict=True):
        builder.store(ir.VectorType(ir.DoubleType(), width)(None), total)
    for width, total, narrower in zip(_WIDTHS, totals, [*totals[1:], None], strict=True):
        stop = builder.and_(count, count.type(-width))
        with cgutils.for_range_slice(builder, done, stop, count.type(width)) as (position, _):
            body(_Lanes(builder, width, position, total), *operands)
            # An empty assembly statement stops the compiler from vectorising the loop again.
            builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)
        if narrower is not None:
            with builder.if_then(builder.icmp_signed(">", stop, count.type(0))):
                size = narrower.allocated_type.count
                builder.store(_fold(builder, builder.load(total), size), narrower)
        done = stop
    return builder.extract_element(builder.load(totals[-1]), ir.IntType(32)(0))


def _vectorized(body: Callable[..., None]) -> Callable[[F], F]:
    """Decorate a plain loop, whose last argument is the count, with its float64 vector form."""

    @intrinsic
    def emit(_: Any, arguments: Any) -> Any:
        return types.float64(arguments), lambda *parts: _emit_loops(body, *parts)

    def decorate(plain: F) -> F:
        def wide(*arguments: Any) -> Any:
            return emit(arguments)

        wide.__qualname__ += f"_{plain.__name__}"  # machine symbols are named after the function

        @specialize(plain)
        def choose(*kinds: Any) -> Any:
            arrays = [kind for kind in kinds if isinstance(kind, types.Array)]
            suits = all(kind.dtype == types.float64 and kind.layout == "C" for kind in arrays)
            return wide if suits else plain

        return plain

    return decorate


@_vectorized(lambda lanes, a, b: lanes.accumulate(lanes.load(a), lanes.load(b)))
def dot(a: Array, b: Array, n: int) -> Any:
    """Return the sum of ``a * b``, with no conjugation."""
    total = 0.0
    for i in range(n):
        total += a[i] * b[i]
    return total


@_vectorized(lambda lanes, a: lanes.accumulate(lanes.load(a), lanes.load(a)))
def energy(a: Array, n: int) -> float:
    """Return the squared norm of `a`."""
    total = 0.0
    for i in range(n):
        total += squared(a[i])
    return total


@_vectorized(lambda lanes, to, source: lanes.store(to, lanes.load(source)))
def copy(to: Array, source: Array, n: int) -> None:
    """Copy `source` into `to`. They must not overlap."""
    for i in range(n):
        to[i] = source[i]


def _emit_copy_after(lanes: _Lanes, to: Any, first: Any, source: Any) -> None:
    builder, old = lanes.builder, lanes.load(source)
    at_start = builder.icmp_signed("==", lanes.position, lanes.position.type(0))
    new = builder.insert_element(old, first, ir.IntType(32)(0))
    lanes.store(to, builder.select(at_start, new, old))


@_vectorized(_emit_copy_after)
def copy_after(to: Array, first: Any, source: Array, n: int) -> None:
    """Do `copy`, with `first` in place of the first entry.

    Storing that entry by itself would stall the vector load that follows.
    """
    for i in range(n):
        to[i] = source[i] if i else first


def _emit_add_scaled(lanes: _Lanes, y: Any, factor: Any, x: Any) -> None:
    lanes.store(y, lanes.multiply_add(lanes.load(factor), lanes.load(x), lanes.load(y)))


@_vectorized(_emit_add_scaled)
def add_scaled(y: Array, factor: Any, x: Array, n: int) -> None:
    """Do ``y += factor * x``."""
    for i in range(n):
        y[i] += factor * x[i]


@_vectorized(_emit_add_scaled)
def add_conjugate(y: Array, factor: Any, x: Array, n: int) -> None:
    """Do ``y += factor * conj(x)``."""
    for i in range(n):
        y[i] += factor * x[i].conjugate()


def _emit_exchange(lanes: _Lanes, a: Any, into_a: Any, b: Any, into_b: Any) -> None:
    old_a, old_b = lanes.load(a), lanes.load(b)
    lanes.store(a, lanes.multiply_add(lanes.load(into_a), old_b, old_a))
    lanes.store(b, lanes.multiply_add(lanes.load(into_b), old_a, old_b))


@_vectorized(_emit_exchange)
def exchange(a: Array, into_a: Any, b: Array, into_b: Any, n: int) -> None:
    """Do ``a, b = a + into_a * b, b + into_b * a``."""
    for i in range(n):
        a[i], b[i] = a[i] + into_a * b[i], b[i] + into_b * a[i]
