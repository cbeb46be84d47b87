"""Calls between separately compiled pieces of machine code.

Numba optimises a callee again inside each of its callers. A network's passes are large, and lie
under several layers of a learner, for each rule and each way of feeding it. Reached through an
address, they are compiled once.
"""

from collections.abc import Callable
from typing import Any

from neurodyn._jit import DISABLED, _dispatchers, cgutils, compiled, intrinsic, specialize, types

_entry_points: dict[int, Any] = {}


def address_of(driver: Callable[..., None], *argument_types: Any) -> int:
    """Compile a driver that returns nothing, and return the address to give to `call_at`."""
    entry_point = compiled(driver, *argument_types)
    if DISABLED:
        address = id(entry_point)
    else:
        results = (result for each in _dispatchers for result in each.overloads.values())
        result = next(result for result in results if result.entry_point is entry_point)
        address = result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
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
