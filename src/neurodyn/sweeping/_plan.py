"""From what was typed on the command line to a function and its grid, checked before any work."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from neurodyn import io
from neurodyn._checks import as_choice
from neurodyn.io import FilePath
from neurodyn.sweeping._assignments import parse_assignments
from neurodyn.sweeping._jobs import JOBS, Options
from neurodyn.sweeping._sources import Source


class Plan(NamedTuple):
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
) -> Plan:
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
    options = Options(inputs, outputs, time, Source.of(test) if test else None, folder)
    paths = [*files, *filter(None, [test]), *(path for some in reads.values() for path in some)]
    return Plan(functools.partial(job.run, options), fleet | settings, paths)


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
