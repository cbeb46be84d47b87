"""Lets a driver take any Python object, and see for itself whether it is the array it wants.

Checking an array's type and layout in Python, and then unboxing it, costs more than solving a
small equation. Here both are a few loads from the fields that NumPy's C interface guarantees.
"""

import ctypes
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from neurodyn._checks import Array
from neurodyn._native.jit import specialize

OBJECT = types.Object(object)
"""The argument type for `borrow`."""

_NDARRAY = "neurodyn_ndarray_type"
_C_CONTIGUOUS_AND_ALIGNED = 0x101
_TYPE_CODES = {"float64": "d", "complex128": "D"}
_SWAPPED = ord(">" if np.little_endian else "<")

_HEAD = ctypes.c_void_p * (object.__basicsize__ // ctypes.sizeof(ctypes.c_void_p))


class _Descriptor(ctypes.Structure):
    """The start of NumPy's ``PyArray_Descr``."""

    _fields_ = (
        ("head", _HEAD),
        ("typeobj", ctypes.c_void_p),
        *((name, ctypes.c_char) for name in ("kind", "type", "byteorder")),
    )


class _Array(ctypes.Structure):
    """The start of NumPy's ``PyArrayObject``."""

    _fields_ = (
        ("head", _HEAD),
        ("data", ctypes.c_void_p),
        ("nd", ctypes.c_int),
        *((name, ctypes.c_void_p) for name in ("dimensions", "strides", "base", "descr")),
        ("flags", ctypes.c_int),
    )


def _check_layouts() -> None:
    """Read a known array as compiled code would, without following any pointer not yet proven."""
    known = np.zeros((2, 3), np.dtype(complex).newbyteorder())
    array, descriptor = _Array.from_address(id(known)), _Descriptor.from_address(id(known.dtype))
    found = array.head[-1], array.data, array.nd, array.descr, array.flags, descriptor.type
    wanted = id(np.ndarray), known.ctypes.data, 2, id(known.dtype), known.flags.num, b"D"
    if (
        found != wanted
        or ord(descriptor.byteorder) != _SWAPPED
        or tuple((ctypes.c_ssize_t * 2).from_address(array.dimensions)) != known.shape
    ):
        raise ImportError(f"NumPy {np.__version__} does not lay out arrays as NumPy 2 does.")


_check_layouts()
binding.add_symbol(_NDARRAY, id(np.ndarray))


def borrow(values: tuple[Any, ...], model: Array) -> tuple[Array, ...]:
    """Return those values that are plain C-ordered arrays of the dtype and dimensions of `model`.

    Any other value gives an empty array in its place. The caller must keep the values alive.
    `model` is of float64 or complex128.
    """

    def fits(a: Array) -> bool:
        is_plain = a.flags.c_contiguous and a.flags.aligned
        return is_plain and a.dtype == model.dtype and a.ndim == model.ndim

    empty = np.empty((0,) * model.ndim, model.dtype)
    return tuple(a if type(a) is np.ndarray and fits(a) else empty for a in values)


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

    def field(base: Any, offset: int, kind: Any) -> Any:
        return builder.load(builder.bitcast(cgutils.gep(builder, base, offset), kind.as_pointer()))

    def equals(value: Any, number: int) -> Any:
        return builder.icmp_unsigned("==", value, value.type(number))

    ndarray = builder.module.globals.get(_NDARRAY) or ir.GlobalVariable(
        builder.module, byte, _NDARRAY
    )
    shape = [cgutils.alloca_once_value(builder, cgutils.intp_t(0)) for _ in range(kind.ndim)]
    data = cgutils.alloca_once_value(builder, pointer(None))
    its_class = field(address, _Array.head.size - ctypes.sizeof(ctypes.c_void_p), pointer)
    with builder.if_then(builder.icmp_unsigned("==", its_class, ndarray)):
        dtype = field(address, _Array.descr.offset, pointer)
        flags = field(address, _Array.flags.offset, integer)
        fits = builder.not_(equals(field(dtype, _Descriptor.byteorder.offset, byte), _SWAPPED))
        for condition in (
            equals(
                field(dtype, _Descriptor.type.offset, byte),
                ord(_TYPE_CODES[kind.dtype.name]),
            ),
            equals(field(address, _Array.nd.offset, integer), kind.ndim),
            equals(
                builder.and_(flags, integer(_C_CONTIGUOUS_AND_ALIGNED)), _C_CONTIGUOUS_AND_ALIGNED
            ),
        ):
            fits = builder.and_(fits, condition)
        with builder.if_then(fits):
            builder.store(field(address, _Array.data.offset, pointer), data)
            sizes = field(address, _Array.dimensions.offset, cgutils.intp_t.as_pointer())
            for axis, size in enumerate(shape):
                builder.store(builder.load(cgutils.gep(builder, sizes, axis)), size)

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
