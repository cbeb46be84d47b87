"""TOML files: reading any of them, and those that hold a plant's equations."""

import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from neurodyn._formulas import suggestion
from neurodyn.io._paths import FilePath

if TYPE_CHECKING:
    from neurodyn.identification import ODE

_LARGEST_FILE = 2**26
_LISTS = ("inputs", "outputs")
_TABLES = ("states", "outputs", "parameters", "constants", "helpers", "limits", "starts")


def read_toml(path: Path) -> dict[str, Any]:
    """Return the contents of a file, or raise ValueError that names it."""
    with path.open("rb") as file:
        content = file.read(min(path.stat().st_size or _LARGEST_FILE, _LARGEST_FILE) + 1)
    if len(content) > _LARGEST_FILE:
        raise ValueError(f"{path} is over 64 MiB; move its large matrices to a data file.")
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{path} is not valid TOML (are its formulas in quotes?): {error}"
        ) from None


def read_ode(path: FilePath) -> "ODE":
    r"""Read a plant's equations from a TOML file whose keys are the arguments of `ODE`.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "lag.toml"
    >>> _ = path.write_text('outputs = ["x"]\n[states]\nx = "-k * x"\n[parameters]\nk = 2')
    >>> read_ode(path).parameters["k"].value
    2.0
    """
    from neurodyn.identification import ODE

    document = read_toml(Path(path))
    for key, value in document.items():
        if key not in (*_LISTS, *_TABLES):
            hint = suggestion(key, _LISTS + _TABLES) or f" It takes inputs, {', '.join(_TABLES)}."
            raise ValueError(f"{path} has no setting {key}.{hint}")
        for name in _LISTS:
            if isinstance(value, dict) and isinstance(value.get(name), list):
                raise ValueError(f"{path}: {name} belongs at the top, before any table.")
    try:
        return ODE(document.pop("states", {}), document.pop("outputs", {}), **document)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path}: {error}") from None
