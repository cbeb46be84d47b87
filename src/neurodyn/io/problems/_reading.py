"""From a TOML problem file, or a file of samples, to a `Problem`."""

import errno
import math
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from neurodyn import io
from neurodyn._checks import Array, as_count, as_real
from neurodyn._formulas import suggestion
from neurodyn._memory import check_fits
from neurodyn.io._toml import read_toml
from neurodyn.io.problems._expressions import Definitions, Expression
from neurodyn.io.problems._problem import Problem

_EXAMPLES = Path(__file__).parent / "examples"
_TABLES = {
    "time": ("start", "stop", "step", "samples"),
    "tracker": ("x0", "guess", "activation", "gain", "deadline", "tol", "damping"),
}
_TEXTS = ("title", "equation", "residual", "data")
# An override displaces the setting that it contradicts.
_RIVALS = [("gain", "deadline"), ("step", "samples"), ("equation", "residual")]


def bundled_problems() -> dict[str, Path]:
    """Return the example problem files that come with the package, by name."""
    return {path.stem: path for path in sorted(_EXAMPLES.glob("*.toml"))}


def read_problem(source: str | os.PathLike[str], **overrides: Any) -> Problem:
    """Read a moving equation: a TOML file, a bundled example's name, or samples in any format.

    Parameters
    ----------
    **overrides
        Settings that replace the file's, such as `equation`, `stop`, `x0` or `gain`. Those that
        are None are ignored.

    Examples
    --------
    >>> track = read_problem("example-4.1", stop=2.0, deadline=0.5).track()
    >>> track.X.shape, round(track.settling_time, 6)
    ((1001, 2, 2), 0.5)
    """
    path = _locate(os.fspath(source))
    is_toml = path.suffix.lower() == ".toml"
    settings = _overridden(_read_toml(path) if is_toml else {"data": path.name}, overrides)
    files = [path] if is_toml else []

    times, recorded = None, {}
    if "data" in settings:
        files.append(path.parent / settings["data"])
        if is_toml and "stop" in settings:
            recorded = io.read_matrices(files[-1])
            recorded = {name: each for name, each in recorded.items() if each.ndim <= 2}
            recorded.pop("t", None)
        elif given := [key for key in _TABLES["time"] if key in settings]:
            raise ValueError(f"{given[0]} does not apply: the samples have their own times.")
        else:
            times, recorded = io.read_stacks(files[-1])
    formulas = {name: Expression(each, name) for name, each in settings.get("matrices", {}).items()}
    definitions = Definitions(formulas, recorded)
    if isinstance(x0 := settings.get("x0"), str) and _names_a_file(x0) and "x0" in overrides:
        files.append(Path(io.split_part(x0)[0]))
        settings["x0"] = io.read_matrix(x0)

    start, step, count = _grid(settings) if times is None else (0.0, 0.0, 0.0)
    problem = Problem(
        settings.get("title", path.name),
        np.array([start]) if times is None else times,
        definitions,
        settings.get("equation"),
        settings.get("residual"),
        {key: settings[key] for key in _TABLES["tracker"] if key in settings},
        files,
    )
    if times is None:
        # One sample tells what all of them will need, before any memory is spent on them.
        remedy = "Lengthen the step, or stop earlier."
        check_fits(count * problem.bytes_per_sample, f"{count:.4g} samples", remedy)
        problem.times = _even_times(start, step, int(count))
    return problem


def _locate(source: str) -> Path:
    path, examples = Path(source), bundled_problems()
    if source == "-" or path.exists():
        return path
    if (name := source.removesuffix(".toml")) in examples:
        return examples[name]
    if ":" in path.name:  # a sheet or a variable, which the table reader resolves
        return path
    reason = f"no such file. The bundled problems are {', '.join(examples)}."
    raise FileNotFoundError(errno.ENOENT, reason, source)


def _names_a_file(text: str) -> bool:
    return Path(io.split_part(text)[0]).suffix.lower() in (".npy", ".npz", ".mat", ".csv", ".mtx")


def _read_toml(path: Path) -> dict[str, Any]:
    document = read_toml(path)
    _check_keys(document, [*_TEXTS, *_TABLES, "matrices"], str(path))
    for key, value in document.items():
        if not isinstance(value, str if key in _TEXTS else dict):
            form = "text in quotes" if key in _TEXTS else f"a table, headed [{key}]"
            raise ValueError(f"{path}: {key} must be {form}.")
    for key in set(document.get("matrices", ())) & {*_TEXTS, *_TABLES["tracker"]} - {"x0"}:
        if key != "damping":  # as likely to be a parameter of the user's model
            raise ValueError(f"{path}: {key} is not a matrix; it belongs {_home(key)}.")
    for table, keys in _TABLES.items():
        _check_keys(document.get(table, {}), keys, f"[{table}] in {path}")
        document |= document.pop(table, {})
    return document


def _check_keys(table: Mapping[str, Any], known: Collection[str], where: str) -> None:
    for key in table:
        if key not in known:
            hint = suggestion(key, known) if _home(key) == "under [matrices]" else ""
            raise ValueError(f"{where} has no setting {key}.{hint or f' Put it {_home(key)}.'}")


def _home(key: str) -> str:
    if key in _TEXTS:
        return "at the top, before any table"
    return f"under [{next((name for name in _TABLES if key in _TABLES[name]), 'matrices')}]"


def _overridden(settings: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    given = {key: value for key, value in overrides.items() if value is not None}
    for key in given.keys() - {"title", "equation", "residual"}.union(*_TABLES.values()):
        raise TypeError(f"read_problem has no setting {key}.")
    displaced = {key for pair in _RIVALS if given.keys() & pair for key in pair}
    merged = {key: value for key, value in settings.items() if key not in displaced} | given
    for pair in _RIVALS:
        if all(key in merged for key in pair):
            raise ValueError(f"Give {' or '.join(pair)}, not both.")
    return merged


def _grid(settings: Mapping[str, Any]) -> tuple[float, float, float]:
    """Return the first time, the step, and the number of samples, which may be absurd."""
    if "stop" not in settings or not settings.keys() & {"step", "samples"}:
        raise ValueError(
            "A problem of formulas needs [time], with stop and either step or samples."
        )
    start = _number(settings, "start")
    span = as_real(_number(settings, "stop"), "stop", above=start) - start
    if "samples" in settings:
        count = as_count(settings["samples"], "samples", at_least=2, at_most=10**300)
        return start, span / (count - 1), float(count)
    step = as_real(_number(settings, "step"), "step", above=0)
    return start, step, float(np.floor(span / step * (1 + 1e-12)) + 1)


def _number(settings: Mapping[str, Any], key: str) -> float:
    formula = Expression(settings.get(key, 0.0), key)
    (value,) = Definitions({}, {}).evaluate([formula], np.zeros(1), slice(None))
    if value.shape != (1, 1):
        raise ValueError(f"{key} must be one number.")
    return as_real(value.item(), key)


def _even_times(start: float, step: float, count: int) -> Array:
    # Dividing by a whole rate gives 0.07, where multiplying by the step gives 0.07000000000000001.
    whole_rate = math.isfinite(1 / step) and (1 / step).is_integer()
    counts = np.arange(float(count))
    return start + (counts / (1 / step) if whole_rate else counts * step)
