"""Operations on short matrix rows, in whole vector registers.

The compiler's own vector loops spend longer on set-up and leftovers than on a row of a few dozen
numbers. Rows that are padded to whole chunks need neither. Each operation on a chunk is given
twice: in NumPy, which defines it, and as the portable LLVM vector code that kernels use.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir

from neurodyn._checks import Array
from neurodyn._jit import cgutils, intrinsic, kernel, specialize, types

F = TypeVar("F", bound=Callable[..., None])

CHUNK = 8
PANEL = 4 * CHUNK
_CACHE_LINE = 64
_INDEX = ir.IntType(32)


def padded_zeros(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Return zeros whose rows start on cache lines and are lengthened to whole chunks."""
    shape = (*shape[:-1], -(-shape[-1] // CHUNK) * CHUNK)
    size = math.prod(shape) * dtype.itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _CACHE_LINE)


class _Vectors:
    """Builds vector code for chunks of the first argument's type, float64 or complex128."""

    def __init__(self, context: Any, builder: Any, kinds: Any, values: Any) -> None:
        self.context, self.builder = context, builder
        self.is_complex = isinstance(kinds[0].dtype, types.Complex)
        self.lanes = CHUNK * (2 if self.is_complex else 1)
        self.type = ir.VectorType(ir.DoubleType(), self.lanes)
        self.arguments = [
            (kind, context.make_array(kind)(context, builder, value))
            if isinstance(kind, types.Array)
            else context.cast(
                builder,
                value,
                kind,
                types.intp if isinstance(kind, types.Integer) else kinds[0].dtype,
            )
            for kind, value in zip(kinds, values, strict=True)
        ]

    def entry(self, matrix: Any, i: Any, j: Any, down: int = 0, across: int = 0) -> Any:
        indices = [self.builder.add(i, i.type(down)), self.builder.add(j, j.type(across))]
        return cgutils.get_item_pointer(self.context, self.builder, *matrix, indices)

    def load(self, entry: Any) -> Any:
        return self.builder.load(self.builder.bitcast(entry, self.type.as_pointer()), align=8)

    def store(self, entry: Any, chunk: Any) -> None:
        self.builder.store(chunk, self.builder.bitcast(entry, self.type.as_pointer()), align=8)

    def shuffle(self, first: Any, second: Any, order: list[int]) -> Any:
        return self.builder.shuffle_vector(first, second, ir.VectorType(_INDEX, self.lanes)(order))

    def add_multiple(self, total: Any, factor: Any, chunk: Any) -> Any:
        if not self.is_complex:
            return self._add_real_multiple(total, factor, chunk)
        swapped = self.shuffle(chunk, chunk, [lane ^ 1 for lane in range(self.lanes)])
        times_i = self.builder.fmul(swapped, self.type([-1.0, 1.0] * CHUNK))
        total = self._add_real_multiple(total, self.builder.extract_value(factor, 1), times_i)
        return self._add_real_multiple(total, self.builder.extract_value(factor, 0), chunk)

    def _add_real_multiple(self, total: Any, factor: Any, chunk: Any) -> Any:
        single = self.builder.insert_element(self.type(None), factor, _INDEX(0))
        spread = self.shuffle(single, single, [0] * self.lanes)
        term = self.builder.fmul(spread, chunk, flags=["contract"])
        return self.builder.fadd(total, term, flags=["contract"])


def _compiled_as(build: Callable[..., None]) -> Callable[[F], F]:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        arguments = cgutils.unpack_tuple(builder, values[0])
        code = _Vectors(context, builder, signature.args[0].types, arguments)
        build(code, *code.arguments)

    @intrinsic
    def operation(_: Any, arguments: Any) -> Any:
        return types.void(arguments), emit

    def decorate(definition: F) -> F:
        def call(*arguments: Any) -> None:
            operation(arguments)

        # Machine symbols are named after the function, and two operations must not share one.
        call.__qualname__ += f"_{definition.__name__}"
        specialize(definition)(lambda *_: call)
        return definition

    return decorate


def _build_add(
    code: _Vectors, target: Any, i: Any, factor: Any, source: Any, k: Any, j: Any
) -> None:
    place = code.entry(target, i, j)
    code.store(
        place, code.add_multiple(code.load(place), factor, code.load(code.entry(source, k, j)))
    )


@_compiled_as(_build_add)
def _add_chunk(target: Array, i: int, factor: complex, source: Array, k: int, j: int) -> None:
    target[i, j : j + CHUNK] += factor * source[k, j : j + CHUNK]


@kernel
def add_row(target: Array, i: int, factor: complex, source: Array, k: int, start: int) -> None:
    """Add ``factor * source[k]`` to ``target[i]``, from the chunk that holds column `start`."""
    for j in range(start & -CHUNK, target.shape[1], CHUNK):
        _add_chunk(target, i, factor, source, k, j)


def _build_swap(code: _Vectors, M: Any, i: Any, k: Any, j: Any) -> None:
    first, second = code.entry(M, i, j), code.entry(M, k, j)
    chunks = code.load(first), code.load(second)
    code.store(first, chunks[1])
    code.store(second, chunks[0])


@_compiled_as(_build_swap)
def swap_chunks(M: Array, i: int, k: int, j: int) -> None:
    """Exchange the chunks of rows `i` and `k` that start at column `j`."""
    M[[i, k], j : j + CHUNK] = M[[k, i], j : j + CHUNK]


def _build_reflect(
    code: _Vectors, M: Any, k: Any, j: Any, log: Any, start: Any, count: Any
) -> None:
    # Two of a reflection's three rows stay in registers for the next.
    builder, offsets = code.builder, range(0, PANEL, CHUNK)
    held = {
        (down, across): cgutils.alloca_once_value(
            builder, code.load(code.entry(M, k, j, down, across))
        )
        for down in (0, 1)
        for across in offsets
    }
    with cgutils.for_range(builder, count) as loop:
        row, step = builder.add(k, loop.index), builder.add(start, loop.index)
        v1, v2, *w = (builder.load(code.entry(log, step, step.type(n))) for n in range(5))
        for across in offsets:
            rows = [builder.load(held[down, across]) for down in (0, 1)]
            rows.append(code.load(code.entry(M, row, j, 2, across)))
            overlap = code.add_multiple(code.add_multiple(rows[0], v2, rows[2]), v1, rows[1])
            rows = [code.add_multiple(*pair, overlap) for pair in zip(rows, w, strict=True)]
            code.store(code.entry(M, row, j, 0, across), rows[0])
            for down in (0, 1):
                builder.store(rows[down + 1], held[down, across])
    for (down, across), chunk in held.items():
        code.store(code.entry(M, builder.add(k, count), j, down, across), builder.load(chunk))


@_compiled_as(_build_reflect)
def reflect_down(M: Array, k: int, j: int, log: Array, start: int, count: int) -> None:
    """Apply `count` reflections to the panel of real `M` at column `j`, each one row lower.

    The first acts on rows `k` to ``k + 2``. It is ``I + w (1, v1, v2)ᵀ``, where ``log[start]``
    holds v1, v2 and the three entries of w.
    """
    for row, (v1, v2, *w) in enumerate(log[start : start + count], start=k):
        block = M[row : row + 3, j : j + PANEL]
        block += np.outer(w, block[0] + v2 * block[2] + v1 * block[1])


def _build_transpose(
    code: _Vectors, target: Any, i: Any, j: Any, source: Any, k: Any, l: Any
) -> None:
    rows = [code.load(code.entry(source, k, l, down)) for down in range(CHUNK)]
    for bit in (1, 2, 4):
        low = [lane - bit + CHUNK if lane & bit else lane for lane in range(CHUNK)]
        high = [lane + bit for lane in low]
        rows = [
            code.shuffle(rows[i & ~bit], rows[i | bit], high if i & bit else low)
            for i in range(CHUNK)
        ]
    for down, row in enumerate(rows):
        code.store(code.entry(target, i, j, down), row)


@_compiled_as(_build_transpose)
def transpose_tile(target: Array, i: int, j: int, source: Array, k: int, l: int) -> None:
    """Write the transpose of the real square tile at ``source[k, l]`` to ``target[i, j]``."""
    target[i : i + CHUNK, j : j + CHUNK] = source[k : k + CHUNK, l : l + CHUNK].T
