"""Conversion between an object and a tree of JSON values whose arrays are held beside it."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn.io._saving.classes import SAVED_CLASSES, class_named, name_of

_NUMERIC_KINDS = "biufc"


@dataclasses.dataclass(frozen=True)
class Saved:
    """An object that has been read but not built: its class's name in files, and its state."""

    name: str
    state: Any


class UnknownClassError(LookupError):
    """A tree names a class that is not in the table."""


def to_tree(value: object, arrays: dict[str, Array], where: str) -> Any:
    """Return the JSON form of `value`, and add its arrays to `arrays`.

    `where` is the value's place in the saved object, for the error if it cannot be saved.
    """
    if isinstance(value, np.generic) and value.dtype.kind in _NUMERIC_KINDS + "U":
        value = value.item()
    if value is None or type(value) in (bool, int, str):
        return value
    if type(value) is float:
        return value if math.isfinite(value) else {"float": repr(value)}
    if type(value) is complex:
        return {"complex": to_tree([value.real, value.imag], arrays, where)}
    if isinstance(value, np.memmap):  # which is how a sweep's workers get large arrays
        value = np.asarray(value)
    if type(value) is np.ndarray and value.dtype.kind in _NUMERIC_KINDS:
        name = f"array_{len(arrays)}"
        arrays[name] = value
        return {"array": name}
    if type(value) is list:
        return [to_tree(item, arrays, f"{where}[{index}]") for index, item in enumerate(value)]
    if type(value) is tuple:
        return {"tuple": to_tree(list(value), arrays, where)}
    if type(value) is dict and all(isinstance(key, str) for key in value):
        return {"dict": {key: to_tree(value[key], arrays, f"{where}.{key}") for key in value}}
    if (saved_name := name_of(type(value))) is None:
        raise TypeError(
            f"Cannot save {where}: it is {_describe(value)}. A saved file holds numbers and "
            "neurodyn's own objects, never code; use pickle for an object with parts of your own."
        )
    return {"class": saved_name, "state": to_tree(_state_of(value), arrays, where)}


def from_tree(tree: Any, read_array: Callable[[str], Array]) -> Any:
    """Return what `to_tree` described, with each object `Saved`. A malformed tree raises."""
    match tree:
        case None | bool() | int() | float() | str():
            return tree
        case list():
            return [from_tree(item, read_array) for item in tree]
        case {"float": "inf" | "-inf" | "nan" as text}:
            return float(text)
        case {"complex": list(parts)}:
            return complex(*from_tree(parts, read_array))
        case {"array": str(name)}:
            array = read_array(name)
            if array.dtype.kind not in _NUMERIC_KINDS:
                raise TypeError(f"{name} does not hold numbers")
            return np.require(array, array.dtype.newbyteorder("="), ["C", "W", "A"])
        case {"tuple": list(items)}:
            return tuple(from_tree(items, read_array))
        case {"dict": dict(items)}:
            return {key: from_tree(item, read_array) for key, item in items.items()}
        case {"class": str(name), "state": state}:
            return Saved(name, from_tree(state, read_array))
    raise ValueError("its description holds an entry of no known form")


def replace_saved(data: Any, convert: Callable[[Saved], Any]) -> Any:
    """Return `data` with each `Saved` object in it converted, the innermost first."""
    if isinstance(data, Saved):
        return convert(Saved(data.name, replace_saved(data.state, convert)))
    if type(data) is dict:
        return {key: replace_saved(item, convert) for key, item in data.items()}
    if type(data) in (list, tuple):
        return type(data)(replace_saved(item, convert) for item in data)
    return data


def build(data: Any) -> Any:
    """Return `data` with its objects built. Each class checks the state that it is given."""
    return replace_saved(data, _build)


def _state_of(value: Any) -> Any:
    if hasattr(value, "__setstate__"):
        return value.__getstate__()
    if dataclasses.is_dataclass(value):
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
    return value._asdict()


def _build(saved: Saved) -> Any:
    if saved.name not in SAVED_CLASSES:
        raise UnknownClassError(saved.name)
    cls: Any = class_named(saved.name)
    if not hasattr(cls, "__setstate__"):
        return cls(**saved.state)
    value = cls.__new__(cls)
    value.__setstate__(saved.state)
    return value


def _describe(value: object) -> str:
    if type(value) is np.ndarray:
        return f"an array of {value.dtype.name} values"
    if type(value) is dict:
        return "a dict whose keys are not all strings"
    if callable(value) and hasattr(value, "__name__"):
        return f"the {'class' if isinstance(value, type) else 'function'} {value.__name__}"
    return f"an object of class {type(value).__module__}.{type(value).__qualname__}"
