"""Lets a package load each of its public names on first use."""

import ast
import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any


def lazy_names(namespace: dict[str, Any]) -> tuple[Callable[[str], Any], Any, list[str]]:
    """Return ``__getattr__``, ``__dir__`` and ``__all__`` for the package with these globals.

    The names are those that it imports under ``if TYPE_CHECKING``, so that one list serves both
    type checkers and programs.
    """
    tree = ast.parse(Path(namespace["__file__"]).read_text(encoding="utf-8"))
    block = next(node for node in tree.body if isinstance(node, ast.If))
    homes = {
        alias.name: str(node.module)
        for node in block.body
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }

    def load(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        home = importlib.import_module(homes[name])
        is_elsewhere = vars(home) is not namespace and hasattr(home, name)
        value = (
            getattr(home, name)
            if is_elsewhere
            else importlib.import_module(f"{homes[name]}.{name}")
        )
        namespace[name] = value
        return value

    return load, lambda: sorted(homes), sorted(homes)
