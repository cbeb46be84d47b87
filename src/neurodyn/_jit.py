"""The only door to Numba: kernels, compile-time dispatch, entry points and a safe disk cache.

A *kernel* is a function that compiled code calls. It neither allocates nor raises, and it also
runs as plain Python. A *driver* is a function that Python calls, through the entry point that
`compiled` returns. Numba's own ``cache=True`` is not used, because it misses changes to callees
in other files and lets processes that compile different signatures corrupt each other's index.
"""

import contextlib
import functools
import gc
import hashlib
import logging
import pathlib
import re
import threading
from collections.abc import Callable, Iterator
from types import FunctionType, SimpleNamespace
from typing import Any, TypeVar

import numba
import numpy as np
from numba import literal_unroll, types
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.runtime import rtsys
from numba.cpython.unsafe.tuple import tuple_setitem
from numba.experimental import structref
from numba.extending import (
    NativeValue,
    intrinsic,
    lower_builtin,
    models,
    overload,
    register_jitable,
    register_model,
    type_callable,
    unbox,
)
from numpy.typing import DTypeLike

__all__ = [
    "DISABLED",
    "NativeValue",
    "array_type",
    "cgutils",
    "compiled",
    "generic",
    "intrinsic",
    "kernel",
    "literal_unroll",
    "lower_builtin",
    "machine_address",
    "models",
    "overload",
    "register_model",
    "specialize",
    "strict_routine",
    "structref",
    "subroutine",
    "tuple_setitem",
    "type_callable",
    "type_of",
    "types",
    "unbox",
]

F = TypeVar("F", bound=Callable[..., Any])

DISABLED = bool(numba.config.DISABLE_JIT)


class _UnfinishedLibrary(JITCodeLibrary):
    """The code of a kernel, left as unoptimised IR for its driver to finish.

    Numba otherwise optimises and assembles every function anew inside each of its callers, and
    then uses only the driver's copy. Skipping that makes a cold start several times quicker.
    """

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0  # Python never calls a kernel's machine code

    @property
    def codegen(self) -> Any:
        return SimpleNamespace(set_env=lambda name, environment: None)


class _KernelCompiler(Compiler):
    def __init__(self, typing: Any, target: Any, library: Any, *rest: Any) -> None:
        super().__init__(typing, target, _UnfinishedLibrary(target.codegen(), "kernel"), *rest)


class _DriverCache(FunctionCache):
    """Loads machine code without first setting up the compiler, which takes longer than loading."""

    def load_overload(self, signature: Any, target: Any) -> Any:
        rtsys.initialize(target)
        loaded = None
        with self._guard_against_spurious_io_errors():
            loaded = self._load_overload(signature, target)
        if loaded is None:
            logging.getLogger(__package__).info("Compiling on first use; later runs start sooner.")
        return loaded


# Full fastmath would delete every NaN check.
_DRIVER = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
# Reference counting costs several times the arithmetic of a small model.
_SUBROUTINE = {
    **_DRIVER,
    "_nrt": False,
    "no_cfunc_wrapper": True,
    "pipeline_class": _KernelCompiler,
}
_KERNEL = {**_SUBROUTINE, "forceinline": True}

_PACKAGE = pathlib.Path(__file__).parent
_CACHE_NAME = re.compile(r"_src([0-9a-f]{16})_")
_dispatchers: list[Any] = []  # they own the machine code behind the entry points
_entry_points: dict[Any, Any] = {}
_types: dict[Any, Any] = {}
_compiling = threading.RLock()


def kernel(function: F) -> F:
    """Let compiled code call `function`, inlined and without reference counting.

    It cannot allocate, return a new view, or assign one array to a slice of another.
    """
    return register_jitable(**_KERNEL)(function)


def subroutine(function: F) -> F:
    """Like `kernel`, but forced inline only under a kernel, as Numba hands that option down."""
    return register_jitable(**_SUBROUTINE)(function)


def strict_routine(function: F) -> F:
    """Like `subroutine`, but with IEEE arithmetic in the order written."""
    return register_jitable(**{**_SUBROUTINE, "fastmath": False})(function)


def specialize(stub: Callable[..., Any]) -> Callable[[F], F]:
    """Decorate a function that takes argument types and returns the kernel to use for `stub`."""
    return overload(stub, jit_options=_KERNEL, strict=False)


def generic(stub: F) -> F:
    """Make ``stub(obj, ...)`` call the method of that name on obj's NamedTuple class.

    The stub's own body, which should do the same, serves plain Python.
    """
    specialize(stub)(lambda obj, *rest: getattr(obj.instance_class, stub.__name__))
    return stub


def array_type(dtype: DTypeLike, ndim: int, layout: str = "C", *, readonly: bool = False) -> Any:
    """Return the type of an array argument. Layout ``"A"`` accepts any strides."""
    return types.Array(numba.from_dtype(np.dtype(dtype)), ndim, layout, readonly=readonly)


def type_of(value: object) -> Any:
    """Return the type that compiled code gives to `value`."""
    if DISABLED:
        return None
    # Numba takes milliseconds over a nested tuple, which is longer than many a whole run.
    if (key := _structure(value)) not in _types:
        _types[key] = numba.typeof(value)
    return _types[key]


def _structure(value: Any) -> Any:
    if isinstance(value, tuple):
        return type(value), *map(_structure, value)
    if type(value) is np.ndarray:
        flags = value.flags
        return value.dtype, value.ndim, flags.c_contiguous, flags.f_contiguous, flags.writeable
    return type(value) if type(value) in (int, float) else id(_keep(numba.typeof(value)))


def _keep(numba_type: Any) -> Any:
    """Keep a type alive. Numba makes one object for each, so its id is a cheap, lasting key."""
    return _types.setdefault(id(numba_type), numba_type)


def compiled(driver: Callable[..., Any], *argument_types: Any, nogil: bool = False) -> Any:
    """Return the raw entry point of `driver` for exactly these argument types.

    The entry point converts scalars but trusts its arrays: the caller must make sure of their
    dtype, number of dimensions, layout and shape.
    """
    if DISABLED:
        return driver
    key = driver, nogil, *map(id, argument_types)
    if key not in _entry_points:
        _entry_points[key] = _compile(driver, tuple(map(_keep, argument_types)), nogil)
    return _entry_points[key]


def _compile(driver: Callable[..., Any], argument_types: tuple[Any, ...], nogil: bool) -> Any:
    # Users' own classes can change without our knowledge, so their code is never cached.
    cache = _is_ours(driver) and all(map(_is_our_type, argument_types))
    names = [getattr(each, "name", each) for each in argument_types]
    key = f"{names}{_class_names(argument_types)}{nogil}{numba.config.BOUNDSCHECK}"
    # Numba names cache files after __qualname__, so this gives each signature its own.
    twin = FunctionType(driver.__code__, driver.__globals__, driver.__name__)
    twin.__qualname__ += f"_src{_fingerprint()}_{_digest(key.encode())}"
    with _compiling, _without_collecting():
        dispatcher = numba.njit(nogil=nogil, **_DRIVER)(twin)
        if cache:
            with contextlib.suppress(RuntimeError):  # no writable cache directory
                dispatcher._cache = _DriverCache(twin)
        _dispatchers.append(dispatcher)
        entry_point = dispatcher.compile(argument_types)
    if dispatcher.stats.cache_path and dispatcher.stats.cache_misses:
        _remove_stale_files(dispatcher.stats.cache_path)
    return entry_point


@contextlib.contextmanager
def _without_collecting() -> Iterator[None]:
    """Pause the garbage collector, whose passes over Numba's objects take a sixth of the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def machine_address(entry_point: Any) -> int:
    """Return where the machine code behind an entry point starts, for other compiled code."""
    results = (result for each in _dispatchers for result in each.overloads.values())
    result = next(result for result in results if result.entry_point is entry_point)
    return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


@functools.cache
def _fingerprint() -> str:
    return _digest(b"".join(path.read_bytes() for path in sorted(_PACKAGE.rglob("*.py"))))


def _is_ours(definition: Any) -> bool:
    return definition.__module__.partition(".")[0] == __package__


def _classes_in(numba_type: Any) -> list[type]:
    if isinstance(numba_type, types.StructRef):
        return _classes_in(numba_type.field_dict["value"])
    if not isinstance(numba_type, types.BaseTuple):
        return []
    own = [numba_type.instance_class] if isinstance(numba_type, types.BaseNamedTuple) else []
    return own + [each for member in numba_type.types for each in _classes_in(member)]


def _is_our_type(numba_type: Any) -> bool:
    return all(map(_is_ours, _classes_in(numba_type)))


def _class_names(argument_types: tuple[Any, ...]) -> list[str]:
    # A type's name omits the module, and two modules may use one class name.
    classes = [each for numba_type in argument_types for each in _classes_in(numba_type)]
    return [f"{each.__module__}.{each.__qualname__}" for each in classes]


@functools.cache
def _remove_stale_files(directory: str) -> None:
    for path in pathlib.Path(directory).glob("*_src*.nb[ic]"):
        if (match := _CACHE_NAME.search(path.name)) and match[1] != _fingerprint():
            with contextlib.suppress(OSError):  # another process got there first
                path.unlink()
