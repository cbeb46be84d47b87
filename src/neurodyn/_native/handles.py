"""Handles, which pass a nested tuple of arrays to compiled code at the cost of one pointer."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed
from numba.experimental import structref
from numba.extending import (
    NativeValue,
    box,
    intrinsic,
    lower_builtin,
    type_callable,
    typeof_impl,
    unbox,
)

from neurodyn._native import shortcuts
from neurodyn._native.jit import DISABLED, compiled, type_of

_MEMINFO = types.MemInfoPointer(types.voidptr)


class Handle(tuple[Any, int]):
    """The owner of a value that compiled code holds, and that owner's address.

    It is a tuple, since compiled code reads an item far sooner than an attribute.
    """

    numba_type: Any
    value: Any


def handle(value: object) -> Handle:
    """Wrap a (nested) NamedTuple so that passing it to a driver costs the same at any size.

    The driver reads ``handle.value``. Arrays are shared with the original, and scalars are frozen.
    A handle cannot be pickled or copied: keep the tuple, and wrap it again.
    """
    kind = type_of(value)
    made = Handle((None, 0) if DISABLED else compiled(_allocate, kind)(value))
    made.value, made.numba_type = value, kind and _handle_type(kind)
    return made


def contents(wrapped: Any) -> Any:
    """Return ``wrapped.value``. In a kernel, only the fields that are used are read."""
    return wrapped.value


@structref.register
class _HandleType(types.StructRef):
    pass


type_callable(contents)(lambda _: lambda wrapped: wrapped.field_dict["value"])


@lower_builtin(contents, _HandleType)
def _emit_contents(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    meminfo = _meminfo(context, builder, signature.args[0], arguments[0])
    value = builder.load(_payload(context, builder, meminfo, signature.return_type))
    return impl_ret_borrowed(context, builder, signature.return_type, value)


def _payload(context: Any, builder: Any, meminfo: Any, kind: Any) -> Any:
    data = shortcuts.payload_address(context, builder, meminfo)
    return builder.bitcast(data, context.get_value_type(kind).as_pointer())


_handle_types: dict[int, Any] = {}
typeof_impl.register(Handle)(lambda wrapped, _: wrapped.numba_type)


def _handle_type(kind: Any) -> Any:
    if id(kind) not in _handle_types:  # hashing a large type takes longer than making a handle
        _handle_types[id(kind)] = kind, _HandleType([("value", kind)])
    return _handle_types[id(kind)][1]


def _allocate(value: object) -> Any:
    return _new(value)


@intrinsic
def _new(_: Any, value: Any) -> Any:
    """Return the two items of a `Handle`."""
    kind = _handle_type(value)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        new = context.typing_context.resolve_value_type(structref.new)
        call = new.get_call_type(context.typing_context, (types.TypeRef(kind),), {})
        made = context.get_function(new, call)(builder, [context.get_dummy_value()])
        meminfo = _meminfo(context, builder, kind, made)
        context.nrt.incref(builder, value, arguments[0])
        builder.store(arguments[0], _payload(context, builder, meminfo, value))
        items = made, builder.ptrtoint(meminfo, cgutils.intp_t)
        return context.make_tuple(builder, signature.return_type, items)

    return types.Tuple((kind, types.intp))(value), emit


def _meminfo(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    return cgutils.create_struct_proxy(kind)(context, builder, value).meminfo


# Numba's own boxing runs Python code and does not look for errors, so Ctrl-C would break it.
@box(_HandleType)
def _box(kind: Any, value: Any, c: Any) -> Any:
    return c.box(_MEMINFO, _meminfo(c.context, c.builder, kind, value))


@unbox(_HandleType)
def _unbox(kind: Any, wrapped: Any, c: Any) -> Any:
    made = cgutils.create_struct_proxy(kind)(c.context, c.builder)
    made.meminfo = c.unbox(_MEMINFO, c.pyapi.tuple_getitem(wrapped, 0)).value
    return NativeValue(made._getvalue())
