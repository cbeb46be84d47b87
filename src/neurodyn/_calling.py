"""Calls from a kernel through an address: to code that is compiled apart, or back to Python.

Numba optimises a callee again inside each of its callers. Large code that lies under many different
drivers, as a network's passes do, is compiled only once if it is reached through an address.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from neurodyn._jit import DISABLED, cgutils, compiled, intrinsic, machine_address, specialize, types

_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int64)
_entry_points: dict[int, Any] = {}


def address_of(driver: Callable[..., None], *argument_types: Any) -> int:
    """Compile a driver that returns nothing, and return the address to give to `call_at`."""
    entry_point = compiled(driver, *argument_types)
    return _register(entry_point)


@functools.cache
def _register(entry_point: Any) -> int:
    address = id(entry_point) if DISABLED else machine_address(entry_point)
    _entry_points[address] = entry_point
    return address


def call_at(address: int, *arguments: Any) -> None:
    """Call the driver at `address`. Nothing checks that the arguments have its types."""
    _entry_points[address](*arguments)


@specialize(call_at)
def _compile_call_at(address: Any, *arguments: Any) -> Any:
    return lambda address, *arguments: _emit_call(address, arguments)


@intrinsic
def _emit_call(_: Any, address: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        prototype = context.call_conv.get_function_type(types.none, arguments.types)
        function = builder.inttoptr(values[0], prototype.as_pointer())
        given = cgutils.unpack_tuple(builder, values[1])
        context.call_conv.call_function(builder, function, types.none, arguments.types, given)
        return context.get_dummy_value()

    return types.none(address, arguments), generate


class Callback:
    """A function with an `address` for `call_back`, which gives 0 unless the function raised."""

    def __init__(self, function: Callable[[], object]) -> None:
        # A list and not self, so that no reference cycle keeps large arrays alive.
        errors: list[BaseException] = []

        def guarded() -> int:
            try:
                with np.errstate(all="ignore"):  # the kernel itself notices what is not finite
                    function()
            except BaseException as error:  # even Ctrl-C would be lost inside a C callback
                errors.append(error)
                return 1
            return 0

        self._errors = errors
        self._pointer = _CALLBACK(guarded)
        self.address = ctypes.cast(self._pointer, ctypes.c_void_p).value or 0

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
    """Call, from a kernel, the `Callback` at `address`."""
    return _CALLBACK(int(address))()


@intrinsic
def _call_address(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        prototype = ir.FunctionType(ir.IntType(64), [])
        return builder.call(builder.inttoptr(values[0], prototype.as_pointer()), [])

    return types.int64(types.intp), emit


specialize(call_back)(lambda address: lambda address: _call_address(address))
