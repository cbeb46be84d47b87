"""Handles, which pass a nested tuple of arrays to compiled code at the cost of one pointer."""

import sys
from typing import Any

from llvmlite import binding, ir

from neurodyn._jit import (
    NativeValue,
    cgutils,
    compiled,
    intrinsic,
    overload,
    specialize,
    structref,
    type_of,
    types,
    unbox,
)

_FIELD, _FIELD_SYMBOL = sys.intern("_meminfo"), "neurodyn_meminfo_name"
binding.add_symbol(_FIELD_SYMBOL, id(_FIELD))


class _BoxedType(types.StructRef):
    pass


@structref.register
class _HandleType(_BoxedType):
    pass


class _Handle(structref.StructRefProxy):
    pass


structref.define_boxing(_BoxedType, _Handle)


@unbox(_HandleType)
def _unbox(kind: Any, proxy: Any, c: Any) -> Any:
    # Numba's own version builds the attribute's name anew at every call, which costs as much as
    # a step of a small filter.
    module = c.builder.module
    name = module.globals.get(_FIELD_SYMBOL) or ir.GlobalVariable(
        module, cgutils.int8_t, _FIELD_SYMBOL
    )
    holder = c.pyapi.object_getattr(proxy, name)
    made = cgutils.create_struct_proxy(kind)(c.context, c.builder)
    made.meminfo = c.unbox(types.MemInfoPointer(types.voidptr), holder).value
    c.pyapi.decref(holder)
    return NativeValue(made._getvalue())


class _PlainHandle:
    def __init__(self, value: object) -> None:
        self.value = value


def _new_handle(value: object) -> Any:
    return _PlainHandle(value)


@overload(_new_handle)
def _compile_new_handle(value: Any) -> Any:
    handle_type = _HandleType([("value", value)])

    def new_handle(value: Any) -> Any:
        made = structref.new(handle_type)
        made.value = value
        return made

    return new_handle


def _make_handle(value: object) -> Any:
    return _new_handle(value)


def contents(wrapped: Any) -> Any:
    """Return ``wrapped.value`` in a kernel, which spares a driver counting each array inside.

    Never call it from a driver, which would release arrays that it had not counted.
    """
    return wrapped.value


@intrinsic
def _load_contents(_: Any, wrapped: Any) -> Any:
    value = wrapped.field_dict["value"]

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        meminfo = cgutils.create_struct_proxy(wrapped)(context, builder, arguments[0]).meminfo
        # A meminfo holds a count, a destructor, its argument, and then the address of the data.
        words = builder.bitcast(meminfo, cgutils.voidptr_t.as_pointer())
        data = builder.load(cgutils.gep(builder, words, 3))
        return builder.load(builder.bitcast(data, context.get_value_type(value).as_pointer()))

    return value(wrapped), emit


specialize(contents)(lambda wrapped: lambda wrapped: _load_contents(wrapped))


def handle(value: object) -> Any:
    """Wrap a (nested) NamedTuple so that passing it to a driver costs the same at any size.

    The driver reads ``handle.value``. Arrays are shared with the original, and scalars are frozen.
    A handle cannot be pickled or copied: keep the tuple, and wrap it again.
    """
    return compiled(_make_handle, type_of(value))(value)
