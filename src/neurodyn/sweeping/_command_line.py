"""From what was typed on the command line to a function and its grid, checked before any work."""

import functools
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from neurodyn import io
from neurodyn._checks import as_choice, as_count
from neurodyn.io import FilePath
from neurodyn.sweeping._grid import MOST_JOBS
from neurodyn.sweeping._jobs import JOBS, Source, TableOptions


class SweepPlan(NamedTuple):
    """The first two arguments of `sweep`, and every file that the jobs will read."""

    job: Callable[..., Any]
    settings: dict[str, Any]
    reads: list[FilePath]


def plan_sweep(
    name: str,
    files: Sequence[str],
    assignments: Sequence[str],
    *,
    seeds: int | None,
    each: list[str] | None,
    inputs: list[str] | None,
    outputs: list[str] | None,
    time: str | None,
    test: str | None,
    models: FilePath | None,
) -> SweepPlan:
    """Return the sweep of the built-in job `name`."""
    job = JOBS[as_choice(name, "The job", JOBS)]
    settings: dict[str, Any] = parse_assignments(assignments, job.settings)
    of_tables = {"each": each, "input": inputs, "output": outputs, "time": time, "models": models}
    refused: dict[str, object] = {}
    refused |= {} if job.on_tables else of_tables
    refused |= {} if name == "identify" else {"test": test}
    refused |= {} if "seed" in job.settings else {"seeds": seeds}
    if given := [option for option, value in refused.items() if value]:
        raise ValueError(f"--{given[0]} does not apply to a sweep of {name}.")
    if each and outputs:
        raise ValueError("Give --each for a model of each column, or --output for one of them all.")
    if seeds and "seed" in settings:
        raise ValueError("Give --seeds, or --set seed=..., but not both.")
    if seeds:
        settings["seed"] = range(seeds)

    reads: dict[str, list[FilePath]] = {
        file: [] if job.on_tables else _problem_files(file, settings) for file in files
    }
    fleet: dict[str, Any] = {"file": {file: Source.of(file, reads[file]) for file in files}}
    if each or name == "forecast":
        if name != "forecast" and not inputs:
            raise ValueError("With --each, say which columns are the inputs with --input.")
        fleet["column"] = _columns(files[0], each or outputs, inputs, time)
    folder = None if models is None else os.path.abspath(models)
    options = TableOptions(inputs, outputs, time, Source.of(test) if test else None, folder)
    paths = [*files, *filter(None, [test]), *(path for some in reads.values() for path in some)]
    return SweepPlan(functools.partial(job.run, options), fleet | settings, paths)


def _problem_files(file: str, settings: dict[str, Any]) -> list[FilePath]:
    """Return the files behind a problem; if it is faulty, its own jobs will say how."""
    from neurodyn.io.problems import bundled_problems

    if file == "-":
        return []
    grid = {name: settings[name][0] for name in ("step", "stop") if name in settings}
    try:
        files: list[FilePath] = list(io.read_problem(file, **grid).files)
    except (ValueError, TypeError):
        files = [bundled_problems().get(file, file)]
    starts = [start.partition(":")[0] for start in settings.get("x0", [])]
    return files + [start for start in starts if os.path.isfile(start)]


def _columns(
    file: str, chosen: list[str] | None, inputs: list[str] | None, time: str | None
) -> list[str]:
    """Return the members of a fleet of columns, as the first file names them."""
    table = next(iter(io.read_chunks(file)))
    everything = not chosen or chosen == ["all"]
    names = table.signals(time) if everything else table.select(chosen or [])
    if left := [name for name in dict.fromkeys(names) if name not in table.select(inputs or [])]:
        return left
    raise ValueError(f"{file} has no column left to model, beside the inputs.")


def parse_assignments(texts: Iterable[str], types: Mapping[str, type]) -> dict[str, list[Any]]:
    """Return the values of each setting. A setting that is named twice gets the values of both.

    They are typed as ``gain=1,10``, ``order=1:4`` or ``step=log:1e-3:0.1:5``.

    Examples
    --------
    >>> parse_assignments(["gain=0:0.1:0.3,5", "gain=log:10:1000:3"], {"gain": float})
    {'gain': [0.0, 0.1, 0.2, 0.3, 5.0, 10.0, 100.0, 1000.0]}
    >>> parse_assignments(["law=linear,tunable:r=0.3,k2=5"], {"law": str})
    {'law': ['linear', 'tunable:r=0.3,k2=5']}
    """
    settings: dict[str, list[Any]] = {}
    for text in texts:
        name, _, listed = text.partition("=")
        name = as_choice(name.strip().lower().replace("-", "_"), "A setting's name", types)
        if not listed.strip():
            raise ValueError(f"Give {name} its values, as in --set {name}=A,B,C.")
        values = settings.setdefault(name, [])
        if types[name] is not str:
            values += [n for item in listed.split(",") for n in _numbers(item, name, types[name])]
        elif "[" in listed:  # a matrix
            values.append(listed)
        else:  # a comma before "key=" goes on with an activation's parameters
            values += [item.strip() for item in re.split(r",(?!\s*\w+\s*=)", listed)]
    return settings


def _numbers(item: str, name: str, kind: type) -> list[Any]:
    geometric = item.strip().startswith("log:")
    try:
        parts = [float(part) for part in item.split(":")[geometric:]]
    except ValueError:
        parts = []
    if not all(map(math.isfinite, parts)) or len(parts) not in ([3] if geometric else [1, 2, 3]):
        raise ValueError(
            f"{name} takes numbers, FIRST:LAST, FIRST:STEP:LAST or log:FIRST:LAST:COUNT, "
            f"not {item!r}."
        )
    if len(parts) > 1:
        parts = _geometric(item, *parts) if geometric else _arithmetic(item, *parts)
    if kind is int and geometric:
        return list(dict.fromkeys(map(round, parts)))
    if kind is int and not all(part.is_integer() for part in parts):
        raise ValueError(f"{name} takes whole numbers, not {item!r}.")
    return list(map(kind, parts))


def _arithmetic(item: str, first: float, *rest: float) -> list[float]:
    step, last = (1.0, *rest)[-2:]
    steps = (last - first) / step + 1e-9 if step else -1
    if not 0 <= steps < MOST_JOBS:
        raise ValueError(f"The range {item} must hold from 1 to {MOST_JOBS:,} values.")
    decimals = 12 - math.floor(math.log10(abs(step)))
    return [round(first + k * step, decimals) for k in range(int(steps) + 1)]


def _geometric(item: str, first: float, last: float, count: float) -> list[float]:
    if min(first, last) <= 0 or not count.is_integer():
        raise ValueError(f"The range {item} needs ends above 0, and a whole number of values.")
    number = as_count(int(count), f"The count of {item}", at_most=MOST_JOBS)
    return [float(f"{value:.12g}") for value in np.geomspace(first, last, number)]
