"""Ways to give a kernel many small things as one argument: records and tables.

Each further array in a kernel's state makes it slower to compile.
"""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from neurodyn._checks import Array


def records(shape: int | tuple[int, ...], **fields: type) -> Array:
    """Return zeroed records, whose fields are attributes both in kernels and in plain Python."""
    return np.zeros(shape, _dtype(*fields.items()))


def record_table(rows: Iterable[tuple[Any, ...]], **fields: type) -> Array:
    """Return a record for each of `rows`."""
    return np.array(list(rows), _dtype(*fields.items()))


@functools.cache
def _dtype(*fields: tuple[str, type]) -> np.dtype[Any]:
    return np.dtype((np.record, np.dtype(list(fields), align=True)))


def table(record: Any, rows: list[Any]) -> Array:
    """Pack NamedTuples of non-negative integers for `unpack`."""
    return np.array([tuple(row) for row in rows], [(name, np.uint32) for name in record._fields])


def unpack(records: Array, index: int) -> Any:
    """Return one row of a table as plain integers, which the compiler knows are not negative."""
    return records[index].item()


@type_callable(unpack)
def _type_unpack(_: Any) -> Any:
    return lambda records, index: types.UniTuple(types.int64, len(records.dtype.fields))


@lower_builtin(unpack, types.Array, types.Integer)
def _lower_unpack(context: Any, builder: Any, call: Any, values: Any) -> Any:
    data = context.make_array(call.args[0])(context, builder, values[0]).data
    index = context.cast(builder, values[1], call.args[1], types.intp)
    row = builder.bitcast(builder.gep(data, [index]), cgutils.int32_t.as_pointer())
    fields = [builder.load(cgutils.gep(builder, row, k)) for k in range(len(call.return_type))]
    wide = context.get_value_type(types.int64)
    return cgutils.pack_array(builder, [builder.zext(field, wide) for field in fields])
