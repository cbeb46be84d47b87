"""Lets a driver take any Python object, and see for itself whether it is the array it wants.

Checking an array's type and layout in Python, and then unboxing it, costs more than solving a
small equation. Here both are a few loads from the fields that NumPy's C interface guarantees.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir

from neurodyn._checks import Array
from neurodyn._jit import cgutils, intrinsic, specialize, types

OBJECT = types.Object(object)
"""The argument type for `borrow`."""

_NDARRAY = "neurodyn_ndarray_type"
_C_CONTIGUOUS_AND_ALIGNED = 0x101
_TYPE_CODES = {"float64": "d", "complex128": "D"}
_SWAPPED = ord(">" if np.little_endian else "<")

binding.add_symbol(_NDARRAY, id(np.ndarray))


def borrow(values: tuple[Any, ...], model: Array) -> tuple[Array, ...]:
    """Return those values that are plain C-ordered arrays of the dtype and dimensions of `model`.

    Any other value gives an empty array in its place. The caller must keep the values alive, and
    record types are taken on trust.
    """
    empty, kind = np.empty((0,) * model.ndim, model.dtype), (model.dtype, model.ndim, True)
    return tuple(
        a if type(a) is np.ndarray and (a.dtype, a.ndim, a.flags.c_contiguous) == kind else empty
        for a in values
    )


specialize(borrow)(lambda values, model: lambda values, model: _borrow(values, model))


@intrinsic
def _borrow(_: Any, values: Any, model: Any) -> Any:
    result = types.UniTuple(model, len(values))

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        objects = cgutils.unpack_tuple(builder, arguments[0])
        views = [_view(context, builder, each, model) for each in objects]
        return context.make_tuple(builder, result, views)

    return result(values, model), emit


def _view(context: Any, builder: Any, address: Any, kind: Any) -> Any:
    pointer, integer, byte = cgutils.voidptr_t, cgutils.int32_t, cgutils.int8_t
    head = ir.ArrayType(pointer, object.__basicsize__ // np.intp(0).itemsize)
    # PyArrayObject: head, data, nd, dimensions, strides, base, descr, flags
    array = [
        head,
        pointer,
        integer,
        cgutils.intp_t.as_pointer(),
        pointer,
        pointer,
        pointer,
        integer,
    ]
    # PyArray_Descr: head, typeobj, kind, type, byteorder
    descriptor = [head, pointer, byte, byte, byte]

    def field(base: Any, layout: list[Any], *path: int) -> Any:
        record = builder.bitcast(base, ir.LiteralStructType(layout).as_pointer())
        return builder.load(cgutils.gep_inbounds(builder, record, 0, *path))

    def equals(value: Any, number: int) -> Any:
        return builder.icmp_unsigned("==", value, value.type(number))

    ndarray = builder.module.globals.get(_NDARRAY) or ir.GlobalVariable(
        builder.module, byte, _NDARRAY
    )
    shape = [cgutils.alloca_once_value(builder, cgutils.intp_t(0)) for _ in range(kind.ndim)]
    data = cgutils.alloca_once_value(builder, pointer(None))
    its_class = field(address, array, 0, head.count - 1)
    with builder.if_then(builder.icmp_unsigned("==", its_class, ndarray)):
        dtype, flags = field(address, array, 6), field(address, array, 7)
        fits = builder.not_(equals(field(dtype, descriptor, 4), _SWAPPED))
        for condition in (
            equals(field(dtype, descriptor, 3), ord(_TYPE_CODES.get(kind.dtype.name, "V"))),
            equals(field(address, array, 2), kind.ndim),
            equals(
                builder.and_(flags, integer(_C_CONTIGUOUS_AND_ALIGNED)), _C_CONTIGUOUS_AND_ALIGNED
            ),
        ):
            fits = builder.and_(fits, condition)
        with builder.if_then(fits):
            builder.store(field(address, array, 1), data)
            for axis, size in enumerate(shape):
                builder.store(
                    builder.load(cgutils.gep(builder, field(address, array, 3), axis)), size
                )

    view = context.make_array(kind)(context, builder)
    sizes = [builder.load(size) for size in shape]
    strides = [cgutils.intp_t(context.get_abi_sizeof(context.get_data_type(kind.dtype)))]
    for size in sizes[:0:-1]:
        strides.insert(0, builder.mul(strides[0], size))
    first = builder.bitcast(builder.load(data), view.data.type)
    context.populate_array(
        view, data=first, shape=sizes, strides=strides, itemsize=strides[-1], meminfo=None
    )
    return view._getvalue()
