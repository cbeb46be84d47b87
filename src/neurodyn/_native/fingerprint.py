"""A digest of everything that goes into a driver's machine code, and of nothing else.

It follows names from the driver to its kernels, their constants, and the methods of its tuples. So
an edit to any of these is never missed, and an edit elsewhere, or to a docstring, costs nothing.
"""

import enum
import functools
import hashlib
import sys
from collections.abc import Iterable, Iterator
from importlib import resources
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from llvmlite import binding

from neurodyn import __version__
from neurodyn._native import shortcuts

_SETTINGS = "ENABLE_AVX", "BOUNDSCHECK", "OPT", "DEBUGINFO_DEFAULT"
_PLAIN = int, float, complex, str, bytes, slice, range, np.generic, np.dtype, numba.types.Type


def fingerprint(*roots: object) -> str:
    """Return a short name for the code that this process would compile from `roots`."""
    digest, queue = hashlib.sha256(_toolchain()), list(roots)
    places: dict[int, int] = {}
    for value in queue:  # which grows, and so keeps alive all whose ids are in `places`
        if isinstance(value, FunctionType | type):
            if id(value) in places:
                digest.update(b"again %d;" % places[id(value)])
                continue
            places[id(value)] = len(places)
        text, parts = _describe(value)
        digest.update(f"{text} of {len(parts)};".encode())
        queue += parts
    return digest.hexdigest()[:24]


def is_ours(definition: Any) -> bool:
    """Tell whether a function or class is part of this package."""
    return str(definition.__module__).partition(".")[0] == "neurodyn"


@functools.cache
def processor() -> tuple[str, str]:
    """Return the name and the features of the processor that Numba compiles for."""
    name, features = numba.config.CPU_NAME, numba.config.CPU_FEATURES
    if features is None:
        try:
            features = binding.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM cannot list them on every system
            features = ""
    return name or binding.get_host_cpu_name(), features


@functools.cache
def _toolchain() -> bytes:
    """Describe the processor, the compiler, and this folder, which emits code in many ways."""
    facts: list[Any] = [binding.get_process_triple(), *processor()]
    facts += [sys.version, np.__version__, numba.__version__, llvmlite.__version__, __version__]
    facts += [shortcuts.ENABLED, *(getattr(numba.config, name, None) for name in _SETTINGS)]
    files = sorted(resources.files(__package__).iterdir(), key=lambda file: file.name)
    sources = [file.read_bytes() for file in files if file.name.endswith(".py")]
    return hashlib.sha256(b"".join([repr(facts).encode(), *sources])).digest()


def _describe(value: Any) -> tuple[str, list[Any]]:
    """Return what is particular to `value`, and the values that it depends on."""
    if isinstance(value, FunctionType):
        return _describe_function(value)
    if isinstance(value, type):
        return _describe_class(value)
    if value is None or isinstance(value, _PLAIN):
        return repr(value), []
    if isinstance(value, np.ndarray):
        return f"{value.dtype} {value.shape} {value.tobytes().hex()}", []
    if isinstance(value, tuple | list):
        return "sequence", [type(value), *value]
    if isinstance(value, dict):
        return "dict", list(value.items())
    if isinstance(value, set | frozenset):
        return "set", sorted(value, key=repr)
    # Compiled code knows any other thing, such as a NumPy function, by its name alone.
    name = getattr(value, "__name__", type(value).__qualname__)
    return name, [value.__wrapped__] if hasattr(value, "__wrapped__") else []


def _describe_class(cls: Any) -> tuple[str, list[Any]]:
    name = f"{cls.__module__}.{cls.__qualname__}"
    if issubclass(cls, enum.Enum):
        return name, [member.value for member in cls]
    if not (issubclass(cls, tuple) and is_ours(cls)):
        return name, []
    members = [item for base in cls.__mro__ if is_ours(base) for item in vars(base).items()]
    return name, [item for item in members if item[0] == "_fields" or item[0][0] != "_"]


@functools.cache
def _describe_function(function: FunctionType) -> tuple[str, list[Any]]:
    name = f"{function.__module__}.{function.__qualname__}"
    if not is_ours(function):
        return name, []
    # The attributes say how it is compiled; see `jit.kernel` and `jit.specialize`.
    parts = [function.__defaults__, function.__kwdefaults__, vars(function)]
    parts += [cell.cell_contents for cell in function.__closure__ or ()]
    if function.__module__.startswith(f"{__package__}."):
        return name, parts
    codes = list(_nested(function.__code__))
    names = list(dict.fromkeys(each for code in codes for each in code.co_names))
    for code in codes:
        name += f" {code.co_argcount} {code.co_code.hex()} {code.co_varnames} {code.co_names}"
        constants = (each for each in code.co_consts if not isinstance(each, CodeType))
        parts += [None if each is function.__doc__ else each for each in constants]
    return name, parts + list(_look_up(names, function.__globals__))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _look_up(names: Iterable[str], namespace: dict[str, Any]) -> Iterator[Any]:
    """Yield what `names` mean in a namespace, and in those of our modules that they lead to."""
    for value in (namespace[name] for name in names if name in namespace):
        yield value
        if isinstance(value, ModuleType) and value.__name__.startswith("neurodyn."):
            inner = vars(value).items()
            yield from (v for name, v in inner if name in names and not isinstance(v, ModuleType))
