"""The jobs of ``neurodyn sweep``, and the way from typed options to a job and its grid.

Each job runs one of the library's tasks on a file, and scores it. Options are checked before any
work begins.
"""

import dataclasses
import functools
import hashlib
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from neurodyn import io
from neurodyn._checks import as_choice, as_count
from neurodyn.io import STANDARD_STREAM, FilePath, split_part
from neurodyn.sweeping._grid import MOST_JOBS
from neurodyn.sweeping._journal import Digest

Scores = dict[str, Any]

_NOISES = ("white", "bias", "measurement", "coefficients")


@dataclasses.dataclass(frozen=True)
class Source:
    """A file that any worker can find, with a digest that tells whether it has changed."""

    path: str
    digest: str

    @classmethod
    def of(cls, name: str, reads: Iterable[str | os.PathLike[str]] = ()) -> "Source":
        """Return the source `name`, whose content is that of the files it `reads`, or its own."""
        if name == STANDARD_STREAM:
            raise ValueError("A sweep reads its data many times, so it needs a file, not a stream.")
        digest = hashlib.sha256()
        for path in reads or [split_part(name)[0]]:
            with open(path, "rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        bundled = not os.path.exists(split_part(name)[0])
        return cls(name if bundled else os.path.abspath(name), digest.hexdigest())

    def table(self) -> io.Table:
        """Return the file's table. A worker reads it once for all the jobs on its columns."""
        return _read(self)


@functools.lru_cache(maxsize=2)
def _read(source: Source) -> io.Table:
    return io.read_table(source.path)


class TableOptions(NamedTuple):
    """What is the same in every job on tables: the columns, a test record, a folder for models."""

    inputs: list[str] | None = None
    outputs: list[str] | None = None
    time: str | None = None
    test: Source | None = None
    models: str | None = None


def _track(options: TableOptions, file: Source, **settings: Any) -> Scores:
    track = io.read_problem(file.path, **settings).track()
    settled = track.residual[track.times - track.times[0] >= track.settling_time]
    return {
        "settling_time": track.settling_time,
        "final_residual": track.residual[-1],
        "worst_settled_residual": settled.max() if len(settled) else None,
        "corrections": track.corrections.sum(),
        "factorisations": track.refactorized.sum(),
        "direct_solves": track.direct.sum(),
    }


def _zeroing(
    options: TableOptions,
    file: Source,
    scheme: str = "continuous",
    integral: float = 0.0,
    seed: int = 0,
    **settings: Any,
) -> Scores:
    from neurodyn.tracking.simulation import Noise, continuous, discrete

    noise = Noise(seed=seed, **{name: settings.pop(name) for name in _NOISES if name in settings})
    problem = io.read_problem(file.path, **settings)
    law = {**problem.glide_settings(), "integral": integral, "noise": noise}
    if scheme == "continuous":
        run = continuous(problem.for_simulation(), **law)
    elif "deadline" in law:
        raise ValueError("A discrete scheme takes a gain, not a deadline.")
    else:
        run = discrete(problem.for_simulation(), scheme=scheme, **law)
    late = run.times >= (run.times[0] + run.times[-1]) / 2
    return {
        "steady_residual": np.sqrt(np.mean(run.residual[late] ** 2)),
        "steady_error": np.sqrt(np.mean(run.error[late] ** 2)),
        "settling_time": run.settling_time,
    }


def _filter(
    options: TableOptions, file: Source, column: str | None = None, **settings: Any
) -> Scores:
    from neurodyn.applications import Recording, make_filter
    from neurodyn.online import LearningCurve

    desired = [column] if column else options.outputs
    recording = Recording(file.path, inputs=options.inputs, desired=desired, time=options.time)
    adaptive = make_filter(recording, **({"taps": None, "rule": None} | settings))
    curve = LearningCurve()
    for _ in recording.filtered(adaptive, curve):
        pass
    scores = {
        "final_attenuation_db": curve.attenuation(0.25),
        "attenuation_db": curve.attenuation(),
    }
    return scores | _saved(adaptive, options, file, column, settings)


def _forecast(options: TableOptions, file: Source, column: str, **settings: Any) -> Scores:
    from neurodyn.forecasting import Forecaster, Tail

    reader = io.SeriesReader([file.table()], options.time)
    rows = np.vstack([each.values for each in reader.read([column], options.inputs or [])])
    if np.isnan(rows[:, 0]).all():
        raise ValueError(f"There is no sample of {column} to learn from.")
    forecaster, tail, samples = Forecaster(**settings), Tail(), rows[:, :1]
    trace = forecaster.trace(samples, rows[:, 1:] if options.inputs else None)
    tail.add(np.arange(len(rows)), samples, trace)
    scores = tail.scores(len(rows))
    return {
        "rmse": scores.forecast,
        "last_value_rmse": scores.last_value,
        "linear_rmse": scores.linear,
        "coverage": scores.coverage,
        "season_used": forecaster.seasons[0] or 0,
    } | _saved(forecaster, options, file, column, settings)


def _identify(
    options: TableOptions, file: Source, column: str | None = None, **settings: Any
) -> Scores:
    from neurodyn.identification import compare, identify
    from neurodyn.io import choose_columns, read_recording

    outputs = [column] if column else options.outputs
    columns = choose_columns(file.table(), options.inputs, outputs, options.time)
    recording = read_recording(file.table(), *columns, options.time)
    test = options.test and read_recording(options.test.table(), *columns, options.time)
    model = identify(*recording, workers=1, **settings)
    saved = _saved(model, options, file, column, settings)
    scores: Scores = {
        "held_back_error": model.report.held_back_error,
        "linear_error": model.report.linear_error,
    }
    if test:
        errors = compare(model, *test).rmse()
        names = [""] if len(errors) == 1 else [f"_{name}" for name in model.output_names]
        scores |= {f"test_rmse{name}": error for name, error in zip(names, errors, strict=True)}
    best = model.report.chosen[0]
    return scores | {"chosen": best.structure, "states": best.order, "units": best.hidden} | saved


def _saved(
    model: object,
    options: TableOptions,
    file: Source,
    column: str | None,
    settings: Mapping[str, Any],
) -> Scores:
    """Save a job's model if that was asked for, under a name that no other job's can have."""
    if options.models is None:
        return {}
    words = [Path(file.path).stem, column, *(f"{name}={value}" for name, value in settings.items())]
    stem = re.sub(r"[^\w.=]+", "-", "-".join(filter(None, words)), flags=re.ASCII)[:120]
    name = f"{stem}-{Digest([options, file, column, settings]).text[:8]}.npz"
    io.save(model, Path(options.models) / name)
    return {"model": name}


class BuiltInJob(NamedTuple):
    """A function to sweep, with the type of each of its settings."""

    run: Callable[..., Scores]
    settings: dict[str, type]
    on_tables: bool = True


_TRANSIENT = {"activation": str, "x0": str} | dict.fromkeys(
    ["gain", "deadline", "step", "stop"], float
)
JOBS = {
    "track": BuiltInJob(_track, _TRANSIENT | {"tol": float, "damping": float}, on_tables=False),
    "zeroing": BuiltInJob(
        _zeroing,
        _TRANSIENT | {"scheme": str, "seed": int} | dict.fromkeys(["integral", *_NOISES], float),
        on_tables=False,
    ),
    "filter": BuiltInJob(
        _filter, {"taps": int, "rule": str, "step_size": float, "forgetting": float, "reuse": int}
    ),
    "forecast": BuiltInJob(_forecast, {"season": int}),
    "identify": BuiltInJob(
        _identify,
        {"structure": str, "weight_decay": float}
        | dict.fromkeys(["order", "hidden", "delay", "members", "seed"], int),
    ),
}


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

    if file == STANDARD_STREAM:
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
