"""Handles, which pass a nested tuple of arrays to compiled code at the cost of one pointer."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.experimental import structref
from numba.extending import NativeValue, box, intrinsic, overload, typeof_impl, unbox

from neurodyn._native import shortcuts
from neurodyn._native.jit import DISABLED, compiled, specialize, type_of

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
    """Return ``wrapped.value`` in a kernel, which spares a driver counting each array inside.

    Never call it from a driver, which would release arrays that it had not counted.
    """
    return wrapped.value


@specialize(contents)
def _compile_contents(wrapped: Any) -> Any:
    if shortcuts.ENABLED:
        return lambda wrapped: _load_uncounted(wrapped)
    return lambda wrapped: wrapped.value


@intrinsic
def _load_uncounted(_: Any, wrapped: Any) -> Any:
    value = wrapped.field_dict["value"]

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        meminfo = _meminfo(context, builder, wrapped, arguments[0])
        data = shortcuts.payload_address(context, builder, meminfo)
        return builder.load(builder.bitcast(data, context.get_value_type(value).as_pointer()))

    return value(wrapped), emit


@structref.register
class _HandleType(types.StructRef):
    pass


_handle_types: dict[int, Any] = {}
typeof_impl.register(Handle)(lambda wrapped, _: wrapped.numba_type)


def _handle_type(kind: Any) -> Any:
    if id(kind) not in _handle_types:  # hashing a large type takes longer than making a handle
        _handle_types[id(kind)] = kind, _HandleType([("value", kind)])
    return _handle_types[id(kind)][1]


def _allocate(value: object) -> Any:
    return _new(value)


def _new(value: object) -> Any:
    """Return the two items of a `Handle`, in compiled code."""


@overload(_new)
def _compile_new(value: Any) -> Any:
    handle_type = _handle_type(value)

    def new(value: Any) -> Any:
        made = structref.new(handle_type)
        made.value = value
        return made, _address(made)

    return new


@intrinsic
def _address(_: Any, wrapped: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ptrtoint(_meminfo(context, builder, wrapped, arguments[0]), cgutils.intp_t)

    return types.intp(wrapped), emit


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
