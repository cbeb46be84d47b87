"""Lets a package load each of its names on first use."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any


def lazy_names(
    namespace: dict[str, Any], public: Mapping[str, str], shared: Mapping[str, str] | None = None
) -> tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]:
    """Return ``__getattr__``, ``__dir__`` and ``__all__`` for the package with these globals.

    Both tables map a module, relative to the package, to its names, with spaces between them. The
    `shared` names are for the other packages and not for users. Type checkers see the same names
    imported under ``if TYPE_CHECKING``, and a test keeps the two lists alike.
    """
    package = namespace["__name__"]
    tables = *public.items(), *(shared or {}).items()
    homes = {name: module for module, names in tables for name in names.split()}
    listed = sorted(name for names in public.values() for name in names.split())

    def load(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        home = importlib.import_module(homes[name], package)
        if vars(home) is not namespace and hasattr(home, name):
            namespace[name] = getattr(home, name)
        else:
            namespace[name] = importlib.import_module(f"{home.__name__}.{name}")
        return namespace[name]

    return load, lambda: listed, listed
