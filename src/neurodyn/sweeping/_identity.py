"""A digest that tells one sweep from another, and is the same in every process."""

import dataclasses
import functools
import hashlib
from collections.abc import Iterator, Mapping, Set
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import joblib
import numpy as np

from neurodyn._signals.labels import is_labelled


def fingerprint(value: object) -> str:
    """Return a digest of `value`'s content.

    For a function that is its code and defaults, the variables that it reads from outside, and the
    functions of its own module that it calls. Comments and line numbers do not count.

    Examples
    --------
    >>> fingerprint(lambda x: x + 1) == fingerprint(lambda x: x + 2)
    False
    """
    digest = hashlib.sha256()
    for token in _tokens(value, ()):
        digest.update(f"{len(token)}:{token}".encode(errors="backslashreplace"))
    return digest.hexdigest()


def _tokens(value: Any, within: tuple[int, ...]) -> Iterator[str]:
    if isinstance(value, bool | int | float | complex | str | bytes | None):
        yield repr(value)
    elif isinstance(value, ModuleType | type):
        yield value.__name__
    elif id(value) in within:
        yield "itself"
    else:
        yield f"{type(value).__name__}("
        for part in _parts(value):
            yield from _tokens(part, (*within, id(value)))
        yield ")"


def _parts(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, Set):
        return sorted(map(fingerprint, value))
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, FunctionType):
        return [value.__code__, value.__defaults__, value.__kwdefaults__, _outside(value)]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
    if isinstance(value, np.ndarray) and value.dtype.kind == "O":
        return value.tolist() if value.ndim else [value.item()]
    if is_labelled(value):
        names = list(value.columns) if value.ndim == 2 else value.name
        return [names, value.index.to_numpy(), np.ascontiguousarray(value)]
    if hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    call = [type(value).__call__] if callable(value) else []
    if dataclasses.is_dataclass(value):
        return [*call, *(getattr(value, field.name) for field in dataclasses.fields(value))]
    try:
        return [*call, joblib.hash(value, coerce_mmap=True)]
    except Exception:  # a lock or an open file has no content to compare
        return []


def _outside(function: FunctionType) -> dict[str, Any]:
    code, known = function.__code__, function.__globals__
    found = {name: known[name] for name in _names(code) if name in known}
    for name, value in found.items():
        if isinstance(value, FunctionType) and value.__module__ != function.__module__:
            found[name] = f"{value.__module__}.{value.__qualname__}"
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    return found | dict(zip(code.co_freevars, cells, strict=True))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
