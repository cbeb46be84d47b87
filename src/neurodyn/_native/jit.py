"""Kernels, dispatch at compile time, and the entry points through which Python calls them.

A *kernel* is a function that compiled code calls. It does not allocate, and it also runs as plain
Python. A *driver* is a function that Python calls, through `driver` or, where a microsecond
matters, through the entry point that `compiled` returns.
"""

import contextlib
import functools
import gc
import logging
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba import literal_unroll, types
from numba.extending import overload, register_jitable
from numpy.typing import DTypeLike

from neurodyn._native import cache, shortcuts
from neurodyn._native.fingerprint import fingerprint, is_ours, processor

__all__ = [
    "DISABLED",
    "array_type",
    "compiled",
    "driver",
    "generic",
    "has_wide_vectors",
    "kernel",
    "literal_unroll",
    "specialize",
    "strict_routine",
    "subroutine",
    "type_of",
    "types",
]

F = TypeVar("F", bound=Callable[..., Any])

DISABLED = bool(numba.config.DISABLE_JIT)

# Full fastmath would delete every NaN check.
_ARITHMETIC = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
_SUBROUTINE = {**_ARITHMETIC, **shortcuts.KERNEL_OPTIONS}
_KERNEL = {**_SUBROUTINE, "forceinline": True}
_OBJECTS_PER_PASS = 500_000

_results: dict[Any, Any] = {}  # they own the machine code behind the entry points
_types: dict[Any, Any] = {}
_compiling = threading.RLock()


def kernel(function: F) -> F:
    """Let compiled code call `function`, inlined and without reference counting.

    It cannot allocate, return a new view, or assign one array to a slice of another.
    """
    return _register(function, "kernel", _KERNEL)


def subroutine(function: F) -> F:
    """Like `kernel`, but for code that is too large to copy into each of its callers.

    Numba hands the demand to inline downwards, so a subroutine that a kernel calls is inlined too.
    """
    return _register(function, "subroutine", _SUBROUTINE)


def strict_routine(function: F) -> F:
    """Like `subroutine`, but with IEEE arithmetic in the order written."""
    return _register(function, "strict", {**_SUBROUTINE, "fastmath": False})


def _register(function: F, manner: str, options: dict[str, Any]) -> F:
    vars(function)["compiled_as"] = manner  # for its fingerprint
    return register_jitable(**options)(function)


def specialize(stub: Callable[..., Any]) -> Callable[[F], F]:
    """Decorate a function that takes argument types and returns the kernel to use for `stub`."""

    def decorate(choose: F) -> F:
        vars(stub)["compiled_as"] = choose
        return overload(stub, jit_options=_KERNEL, strict=False)(choose)

    return decorate


def generic(stub: F) -> F:
    """Make ``stub(obj, ...)`` call the method of that name on obj's NamedTuple class.

    The stub's own body, which should do the same, serves plain Python.
    """
    specialize(stub)(lambda obj, *rest: getattr(obj.instance_class, stub.__name__))
    return stub


def has_wide_vectors() -> bool:
    """Tell whether code is compiled for AVX-512, where a vector of eight lanes is one register."""
    return not DISABLED and bool(numba.config.ENABLE_AVX) and "+avx512f" in processor()[1]


def array_type(dtype: DTypeLike, ndim: int, layout: str = "C", *, readonly: bool = False) -> Any:
    """Return the type of an array argument. Layout ``"A"`` accepts any strides."""
    return types.Array(numba.from_dtype(np.dtype(dtype)), ndim, layout, readonly=readonly)


def type_of(value: object) -> Any:
    """Return the type that compiled code gives to `value`."""
    if DISABLED:
        return None
    # Numba takes milliseconds over a nested tuple, which is longer than many a whole run.
    if (key := _structure(value)) not in _types:
        _types[key] = _keep(numba.typeof(value))
    return _types[key]


def _structure(value: Any) -> Any:
    """Return a cheap key that is equal for values of one type."""
    kind = type(value)
    if kind is np.ndarray:
        flags = value.flags
        return value.dtype, value.ndim, flags.c_contiguous, flags.f_contiguous, flags.writeable
    if kind in (int, float, bool) or isinstance(value, np.number):
        return kind
    if hasattr(value, "numba_type"):  # a handle
        return id(value.numba_type)
    if isinstance(value, tuple):
        return kind, *map(_structure, value)
    return id(_keep(numba.typeof(value)))


def _keep(numba_type: Any) -> Any:
    """Keep a type alive. Numba makes one object for each, so its id is a cheap, lasting key."""
    return _types.setdefault(id(numba_type), numba_type)


def driver(function: F) -> F:
    """Compile `function` for the types of each call's arguments, to run without the GIL.

    Arrays must be C-ordered, and in double precision if they hold floats, because vector loads
    assume both. Their shapes remain the caller's to check.
    """
    entry_points: dict[Any, Any] = {}

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        if (key := _structure(arguments)) not in entry_points:
            entry_points[key] = compiled(function, *map(_argument_type, arguments), nogil=True)
        return entry_points[key](*arguments)

    return cast(F, call)


def _argument_type(value: object) -> Any:
    if type(value) is tuple:
        return None if DISABLED else types.Tuple(tuple(map(_argument_type, value)))
    if not isinstance(value, np.ndarray):
        return type_of(value)
    is_narrow = value.dtype.kind in "fc" and value.dtype not in (np.float64, np.complex128)
    if is_narrow or not (value.flags.c_contiguous and value.dtype.isnative):
        raise TypeError(
            "Compiled code needs C-ordered arrays in double precision, but it was given one of "
            f"{value.dtype} with shape {value.shape} and strides {value.strides}."
        )
    return array_type(value.dtype, value.ndim)


def compiled(function: Callable[..., Any], *argument_types: Any, nogil: bool = False) -> Any:
    """Return the raw entry point of the driver `function` for exactly these argument types.

    The entry point converts scalars but trusts its arrays: the caller must make sure of their
    dtype, number of dimensions, layout and shape.
    """
    return function if DISABLED else compile_result(function, argument_types, nogil).entry_point


def compile_result(function: Callable[..., Any], signature: tuple[Any, ...], nogil: bool) -> Any:
    """Return Numba's record of a compiled driver: from memory, from the disk, or made now."""
    key = function, nogil, *map(id, signature)
    if key not in _results:
        with _compiling:
            if key not in _results:
                _results[key] = _load_or_compile(function, tuple(map(_keep, signature)), nogil)
    return _results[key]


def jitted(function: Callable[..., Any], *, nogil: bool = False) -> Any:
    """Return a stock Numba dispatcher for a driver."""
    return numba.njit(nogil=nogil, **_ARITHMETIC, **shortcuts.DRIVER_OPTIONS)(function)


def _load_or_compile(function: Callable[..., Any], signature: tuple[Any, ...], nogil: bool) -> Any:
    definitions = [function, *(cls for each in signature for cls in _classes_in(each))]
    # Users' own classes can change without our knowledge, so their code is never cached.
    name = all(map(is_ours, definitions)) and fingerprint(nogil, *signature, *definitions)
    if name and (stored := cache.read(name)) and (result := shortcuts.load_result(stored)):
        return result
    _announce(definitions, is_cached=bool(name))
    dispatcher = jitted(function, nogil=nogil)
    with _collecting_seldom():
        dispatcher.compile(signature)
    (result,) = dispatcher.overloads.values()
    _results[dispatcher] = result  # Numba forgets the code when its dispatcher dies
    if name and (stored := shortcuts.dump_result(result)):
        cache.write(name, stored)
    return result


@contextlib.contextmanager
def _collecting_seldom() -> Iterator[None]:
    """Space out the garbage collector's passes, which would take a sixth of the time to compile.

    It stays on, for the sake of other threads, and a setting that one of them makes is kept.
    """
    before = gc.get_threshold()
    gc.set_threshold(before[0] and max(before[0], _OBJECTS_PER_PASS))
    ours = gc.get_threshold()
    try:
        yield
    finally:
        if gc.get_threshold() == ours:
            gc.set_threshold(*before)


def _classes_in(numba_type: Any) -> list[type]:
    if isinstance(numba_type, types.StructRef):
        return _classes_in(numba_type.field_dict["value"])
    if not isinstance(numba_type, types.BaseTuple):
        return []
    own = [numba_type.instance_class] if isinstance(numba_type, types.BaseNamedTuple) else []
    return own + [each for member in numba_type.types for each in _classes_in(member)]


def _announce(definitions: list[Any], *, is_cached: bool) -> None:
    """Say which feature is being compiled, since the wait can be many seconds."""
    if not is_cached:
        own = next(each for each in definitions if not is_ours(each))
        return _say_once(f"neurodyn is compiling your {own.__name__}; this takes some seconds.")
    packages = (each.__module__.split(".")[1].lstrip("_") for each in definitions)
    if feature := next((name for name in packages if name != "native"), None):
        _say_once(f"neurodyn is compiling its {feature} kernels; later runs start sooner.")


@functools.cache
def _say_once(message: str) -> None:
    # Python shows a warning on stderr unless the program has set up logging for itself.
    logging.getLogger("neurodyn").warning(message)
