"""Calls from a kernel through an address: to code that is compiled apart, or back to Python.

Numba optimises a callee again inside each of its callers. Large code that lies under many different
drivers, as a network's passes do, is compiled only once if it is reached through an address.

An address leads to a *link*: the callee's code, a digest of its argument types, and any handle that
is bound to it. The caller has the digest of its own arguments, and enters no callee that differs.
"""

import ctypes
import functools
import hashlib
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from neurodyn._checks import Array
from neurodyn._native import shortcuts
from neurodyn._native.handles import Handle
from neurodyn._native.jit import DISABLED, compile_result, jitted, specialize

_CODE, _DIGEST, _BOUND = range(3)
_MISMATCH = "A compiled call does not have the types that its address was linked for."

_links: dict[Any, Array] = {}
_spare_links: list[Array] = []  # never freed, so that a stale address can be refused
_held: dict[Any, tuple[Array, Handle]] = {}  # by a weak reference to each `Bound`
_ended: list[Any] = []
_binding = threading.Lock()
_uncompiled: dict[int, Callable[..., None]] = {}


def address_of(function: Callable[..., None], *argument_types: Any) -> int:
    """Compile a driver that returns nothing, and return the address to give to `call_at`."""
    if DISABLED:
        _uncompiled[id(function)] = function
        return id(function)
    return _link(function, argument_types, argument_types).ctypes.data


def call_at(address: int, *arguments: Any) -> None:
    """Call the driver at `address`, and raise what it raises.

    Raises
    ------
    TypeError
        If the arguments do not have exactly the types given to `address_of`.
    """
    _uncompiled[address](*arguments)


class Bound:
    """A driver with a handle as its first argument, so that callers need not know that type.

    Attributes
    ----------
    address : int
        For `call_bound`. If it outlives this object it may be refused, or lead to another driver
        of the same types, but never to freed memory.
    """

    def __init__(self, function: Callable[..., None], first: Handle, *other_types: Any) -> None:
        link = _vacant_link()
        self.address = link.ctypes.data
        if DISABLED:
            _uncompiled[self.address] = functools.partial(function, first)
        else:
            signature = first.numba_type, *other_types
            link[:] = _link(function, signature, (types.voidptr, *other_types))
            link[_BOUND] = first[1]
        # A finaliser in Python would swallow a Ctrl-C, so the next `Bound` clears up instead.
        _held[weakref.ref(self, _ended.append)] = link, first


def call_bound(address: int, *arguments: Any) -> None:
    """Call a `Bound` driver with its remaining arguments, as `call_at` does."""
    _uncompiled[address](*arguments)


def _vacant_link() -> Array:
    """Return a link for a `Bound`, after letting go of the handles of those that have ended."""
    with _binding:
        while _ended:
            link, _ = _held.pop(_ended.pop())
            link[:] = 0
            _uncompiled.pop(link.ctypes.data, None)
            _spare_links.append(link)
        return _spare_links.pop() if _spare_links else np.zeros(3, np.int64)


def _link(function: Callable[..., None], signature: tuple[Any, ...], seen: tuple[Any, ...]) -> Any:
    """Return the link to a driver, for callers that pass it arguments of the types `seen`."""
    key = function, id(seen[0]), *map(id, signature)
    if key not in _links:
        result = compile_result(function, signature, False)
        if result.signature.return_type != types.none:
            raise TypeError(f"{function.__name__} returns a value, so it cannot be linked.")
        if shortcuts.ENABLED:
            code = shortcuts.machine_address(result)
        else:
            code = _c_function(function, signature).address
        _links.setdefault(key, np.array([code, _digest(seen), 0], np.int64))
    return _links[key]


@functools.cache
def _c_function(function: Callable[..., None], signature: tuple[Any, ...]) -> Any:
    """Return the stock form of a driver, which can only say that it has raised, and not what."""
    callee = jitted(function)

    def fails(arguments: Any) -> int:
        try:
            callee(*arguments)
        except Exception:
            return 1
        return 0

    return numba.cfunc(types.int64(types.Tuple(signature)))(fails)


def _digest(argument_types: Iterable[Any]) -> int:
    names = repr([str(types.unliteral(each)) for each in argument_types])
    return int.from_bytes(hashlib.sha256(names.encode()).digest()[:7])


specialize(call_at)(lambda address, *rest: lambda address, *rest: _call(address, rest))
specialize(call_bound)(
    lambda address, *rest: lambda address, *rest: _call(address, (_bound_to(address),) + rest)  # noqa: RUF005
)


def _field(builder: Any, address: Any, index: int) -> Any:
    link = builder.inttoptr(address, ir.IntType(64).as_pointer())
    return builder.load(cgutils.gep(builder, link, index))


@intrinsic
def _bound_to(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        # To machine code, a handle is a single pointer.
        return builder.inttoptr(_field(builder, values[0], _BOUND), cgutils.voidptr_t)

    return types.voidptr(types.int64), emit


@intrinsic
def _call(_: Any, address: Any, arguments: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        convention, kinds = context.call_conv, arguments.types
        digest = _field(builder, values[0], _DIGEST)
        differs = builder.icmp_signed("!=", digest, digest.type(_digest(kinds)))
        with cgutils.if_unlikely(builder, differs):
            convention.return_user_exc(builder, TypeError, (_MISMATCH,))
        code = _field(builder, values[0], _CODE)
        if shortcuts.ENABLED:
            prototype = convention.get_function_type(types.none, kinds)
            callee = builder.inttoptr(code, prototype.as_pointer())
            given = cgutils.unpack_tuple(builder, values[1])
            status, _ = convention.call_function(builder, callee, types.none, kinds, given)
            with cgutils.if_unlikely(builder, status.is_error):
                convention.return_status_propagate(builder, status)
        else:
            prototype = ir.FunctionType(ir.IntType(64), [values[1].type])
            fails = builder.call(builder.inttoptr(code, prototype.as_pointer()), [values[1]])
            with cgutils.if_unlikely(builder, cgutils.is_true(builder, fails)):
                convention.return_user_exc(builder, RuntimeError, ("Compiled code raised.",))
        return context.get_dummy_value()

    return types.none(types.int64, arguments), emit


class Callback:
    """A function with an `address` for `call_back`, which is valid while this object lives."""

    def __init__(self, function: Callable[[], object]) -> None:
        self._errors: list[BaseException] = []
        # The kernel itself notices what is not finite.
        self._target = np.errstate(all="ignore")(function), self._errors
        self.address = id(self._target)

    def take_error(self) -> BaseException | None:
        """Return and forget the first exception that the function has raised, if any."""
        error = self._errors[0] if self._errors else None
        self._errors.clear()
        return error

    def reraise(self) -> None:
        """Raise what `take_error` gives, if anything."""
        if (error := self.take_error()) is not None:
            raise error


def call_back(address: int) -> int:
    """Call the `Callback` at `address` from a kernel, and return 1 if it raised or else 0."""
    function, errors = ctypes.cast(int(address), ctypes.py_object).value
    try:
        function()
    except BaseException as error:
        errors.append(error)
        return 1
    return 0


specialize(call_back)(lambda address: lambda address: _call_python(address))


@intrinsic
def _call_python(_: Any, address: Any) -> Any:
    # A ctypes callback would lose a Ctrl-C that is pending, as it is raised before any `try`.
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        python = context.get_python_api(builder)

        def call(name: str, *arguments: Any) -> None:
            prototype = ir.FunctionType(ir.VoidType(), [each.type for each in arguments])
            builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), arguments)

        target, lock = builder.inttoptr(values[0], python.pyobj), python.gil_ensure()
        result = python.call_function_objargs(python.tuple_getitem(target, 0), [])
        failed = cgutils.is_null(builder, result)
        with cgutils.if_unlikely(builder, failed):
            slots = [cgutils.alloca_once(builder, python.pyobj) for _ in range(3)]
            python.err_fetch(*slots)
            call("PyErr_NormalizeException", *slots)
            kind, error, traceback = map(builder.load, slots)
            with builder.if_then(cgutils.is_not_null(builder, traceback)):
                call("PyException_SetTraceback", error, traceback)
            python.list_append(python.tuple_getitem(target, 1), error)
            for each in kind, error, traceback:
                python.decref(each)
        python.decref(result)
        python.gil_release(lock)
        return builder.zext(failed, ir.IntType(64))

    return types.int64(types.intp), emit
