"""The jobs of ``neurodyn sweep``: each runs one of the library's tasks on a file, and scores it."""

import dataclasses
import functools
import hashlib
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from neurodyn import io
from neurodyn.io import STANDARD_STREAM, split_part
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
