"""Handles, which pass a nested tuple of arrays to compiled code at the cost of one pointer."""

from typing import Any

from neurodyn._jit import (
    cgutils,
    compiled,
    intrinsic,
    overload,
    specialize,
    structref,
    type_of,
    types,
)


@structref.register
class _HandleType(types.StructRef):
    pass


class _Handle(structref.StructRefProxy):
    pass


structref.define_boxing(_HandleType, _Handle)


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
    """Return ``wrapped.value`` in a kernel, which spares a driver counting each array inside."""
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
