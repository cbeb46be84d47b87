"""Updates of short matrix rows in whole vector registers.

The compiler's own vector loops spend longer on set-up and leftovers than on a row of a few dozen
numbers. Rows that are padded with zeros to whole chunks need neither.
"""

from typing import Any

import numpy as np
from llvmlite import ir

from neurodyn._checks import Array
from neurodyn._jit import cgutils, intrinsic, kernel, specialize, types

CHUNK = 8
_CACHE_LINE = 64


def padded_zeros(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Return zeros whose rows start on cache lines and are lengthened to whole chunks."""
    shape = (*shape[:-1], -(-shape[-1] // CHUNK) * CHUNK)
    size = int(np.prod(shape)) * dtype.itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


@kernel
def add_row(target: Array, i: int, factor: complex, source: Array, k: int, start: int) -> None:
    """Add ``factor * source[k]`` to ``target[i]``, from the chunk that holds column `start`."""
    for column in range(start & -CHUNK, target.shape[1], CHUNK):
        _add_chunk(target, i, factor, source, k, column)


def _add_chunk(target: Array, i: int, factor: complex, source: Array, k: int, column: int) -> None:
    target[i, column : column + CHUNK] += factor * source[k, column : column + CHUNK]


@specialize(_add_chunk)
def _compile_add_chunk(*_: Any) -> Any:
    return lambda *arguments: _emit_add_chunk(arguments)


@intrinsic
def _emit_add_chunk(_: Any, arguments: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kinds = signature.args[0].types
        target, i, factor, source, k, column = cgutils.unpack_tuple(builder, values[0])
        is_complex = isinstance(kinds[0].dtype, types.Complex)
        lanes = CHUNK * (2 if is_complex else 1)
        vector = ir.VectorType(ir.DoubleType(), lanes)

        def address(kind: Any, array: Any, row: Any) -> Any:
            array = context.make_array(kind)(context, builder, array)
            first = cgutils.get_item_pointer(context, builder, kind, array, [row, column])
            return builder.bitcast(first, vector.as_pointer())

        def shuffled(value: Any, order: list[int]) -> Any:
            mask = ir.Constant(ir.VectorType(ir.IntType(32), lanes), order)
            return builder.shuffle_vector(value, value, mask)

        def add_multiple(total: Any, scalar: Any, value: Any) -> Any:
            spread = builder.insert_element(vector(None), scalar, ir.IntType(32)(0))
            term = builder.fmul(shuffled(spread, [0] * lanes), value, flags=["contract"])
            return builder.fadd(total, term, flags=["contract"])

        destination = address(kinds[0], target, i)
        total = builder.load(destination, align=8)
        chunk = builder.load(address(kinds[3], source, k), align=8)
        factor = context.cast(builder, factor, kinds[2], kinds[0].dtype)
        if is_complex:
            swapped = shuffled(chunk, [lane ^ 1 for lane in range(lanes)])
            times_i = builder.fmul(swapped, vector([-1.0, 1.0] * CHUNK))
            total = add_multiple(total, builder.extract_value(factor, 1), times_i)
            factor = builder.extract_value(factor, 0)
        builder.store(add_multiple(total, factor, chunk), destination, align=8)

    return types.void(arguments), emit
