"""SciPy's BLAS and LAPACK, callable alike from kernels and from Python, without the GIL."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic
from scipy.linalg import cython_blas, cython_lapack

from neurodyn._native.jit import specialize

_PREFIXES = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}
_HOMES = {name: home for home in (cython_blas, cython_lapack) for name in home.__pyx_capi__}


def fortran(real_name: str, complex_name: str | None = None) -> Callable[..., None]:
    """Return the subroutine of this name, given without its precision letter.

    Call it with the arguments of the reference documentation. The first floating-point array
    picks the precision. An array stands for the address of its first element, so Fortran sees a
    C-ordered matrix transposed. Floats are passed in the chosen precision, integers as 32 bits, and
    a letter as its code, ``ord("N")``. Integer outputs need int32 arrays.

    Examples
    --------
    >>> x = np.array([1.0, 2.0])
    >>> fortran("scal")(2, 3.0, x, 1)
    >>> x
    array([3., 6.])
    """
    names = {
        dtype: prefix + (complex_name or real_name if prefix in "cz" else real_name)
        for dtype, prefix in _PREFIXES.items()
    }
    # Cached machine code refers to these symbols, so they must exist before it is loaded.
    for name in names.values():
        if name in _HOMES:
            binding.add_symbol(f"neurodyn_{name}", _address(name))

    def call(*arguments: Any) -> None:
        dtype = next(
            a.dtype for a in arguments if isinstance(a, np.ndarray) and a.dtype.kind in "fc"
        )
        arrays = [_by_reference(argument, dtype) for argument in arguments]
        _python_entry(names[dtype.name], len(arrays))(*[array.ctypes.data for array in arrays])

    @intrinsic
    def emit(_: Any, arguments: Any) -> Any:
        return types.void(arguments), functools.partial(_emit_call, names)

    @specialize(call)
    def compile_call(*arguments: Any) -> Any:
        def emit_call(*arguments: Any) -> None:
            emit(arguments)

        # Machine symbols are named after the function, and two routines must not share one.
        emit_call.__qualname__ += f"_{real_name}"
        return emit_call

    return call


def _address(name: str) -> int:
    return get_cython_function_address(_HOMES[name].__name__, name)


@functools.cache
def _python_entry(name: str, count: int) -> Any:
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * count)(_address(name))


def _by_reference(argument: Any, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    if isinstance(argument, np.ndarray):
        return argument
    return np.array(argument, np.int32 if isinstance(argument, int | np.integer) else dtype)


def _emit_call(
    names: dict[str, str], context: Any, builder: Any, signature: Any, values: Any
) -> None:
    kinds = signature.args[0].types
    dtype = next(k.dtype for k in kinds if isinstance(k, types.Array) and k.dtype.name in names)
    pointers = []
    for kind, value in zip(kinds, cgutils.unpack_tuple(builder, values[0]), strict=True):
        if isinstance(kind, types.Array):
            pointer = context.make_array(kind)(context, builder, value).data
        else:
            target = types.int32 if isinstance(kind, types.Integer | types.Boolean) else dtype
            pointer = cgutils.alloca_once_value(builder, context.cast(builder, value, kind, target))
        pointers.append(builder.bitcast(pointer, cgutils.voidptr_t))
    prototype = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(pointers))
    symbol = f"neurodyn_{names[dtype.name]}"
    builder.call(cgutils.get_or_insert_function(builder.module, prototype, symbol), pointers)


def _check_integers() -> None:
    """Refuse a SciPy whose routines would read 64 bits from each of our 32-bit integers."""
    # Read as 64 bits, this count is negative, and the routine does nothing.
    count, stride, x = np.array([1, -1], np.int32), np.array([1, 0], np.int32), np.ones(1)
    fortran("scal")(count, 2.0, x, stride)
    if x[0] != 2.0:
        raise ImportError(
            "neurodyn needs a SciPy whose BLAS and LAPACK take 32-bit integers, as the one on PyPI "
            "does, but this one's take 64-bit integers."
        )


_check_integers()
