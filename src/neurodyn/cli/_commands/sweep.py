"""``neurodyn sweep``: one job over many settings, seeds, files or columns."""

import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from neurodyn.cli._outputs import check_outputs, save_figure

if TYPE_CHECKING:
    from neurodyn.sweeping import Sweep

_ROWS_PRINTED = 30


def command(
    job: Annotated[str, Argument(help="track, zeroing, filter, forecast or identify.")],
    files: Annotated[list[str], Argument(help="Problems or tables; each gets its own jobs.")],
    assignments: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="NAME=VALUES",
            help="A setting's values: 1,2,5 or FIRST:STEP:LAST or log:FIRST:LAST:COUNT.",
        ),
    ] = None,
    seeds: Annotated[
        int | None, Option(min=1, help="Repeat each job with this many seeds.")
    ] = None,
    each: Annotated[
        list[str] | None, Option(help="Output columns that each get a model of their own.")
    ] = None,
    inputs: Annotated[list[str] | None, Option("--input", help="Input columns.")] = None,
    outputs: Annotated[
        list[str] | None, Option("--output", help="Output columns that share one model.")
    ] = None,
    time: Annotated[str | None, Option(help="The time column, or none.")] = None,
    test: Annotated[str | None, Option(help="A table to score identified models on.")] = None,
    out: Annotated[str | None, Option(help="Write the table: .csv, .npz, .mat, or -.")] = None,
    plot: Annotated[Path | None, Option(help="Draw the results against a setting.")] = None,
    models: Annotated[
        Path | None, Option(metavar="FOLDER", help="Save each job's model in this folder.")
    ] = None,
    journal: Annotated[
        Path | None, Option(help="Keep finished rows here. Default: beside --out, until the end.")
    ] = None,
    workers: Annotated[
        str | None, Option(help="A number of cores, or a Dask scheduler's address. Default: all.")
    ] = None,
) -> None:
    """Run a job over a grid of settings, noise seeds, files or columns, in parallel.

    After an interruption, the same command goes on from the finished rows. The exit status is 1 if
    any job failed; the table still holds the rest.
    """
    from neurodyn import io
    from neurodyn.cli._progress import progress
    from neurodyn.io import DELIMITERS, check_suffix
    from neurodyn.sweeping import plan_sweep, sweep

    plan = plan_sweep(
        job,
        files,
        assignments or [],
        seeds=seeds,
        each=each,
        inputs=inputs,
        outputs=outputs,
        time=time,
        test=test,
        models=models,
    )
    kept = journal or (Path(f"{out}.journal") if _is_file(out) else None)
    if out:
        check_suffix(out, [*DELIMITERS, ".npz", ".mat"], "a sweep's table")
    check_outputs(plan.reads, figures=[plot], others=[out, kept])
    if models:
        models.mkdir(parents=True, exist_ok=True)

    try:
        with progress("Sweeping", 1.0) as report, warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"[\d,]+ of [\d,]+ jobs")  # told below, if need be
            result = sweep(plan.job, plan.settings, workers=workers, journal=kept, progress=report)
    except KeyboardInterrupt:
        if kept:
            print(f"The finished rows are in {kept}; run this again to go on.", file=sys.stderr)
        raise
    if result.n_failed == len(result.table):
        if kept and not journal:
            kept.unlink()
        raise ValueError(
            f"No job worked. {result.table['failure'][0].removeprefix('ValueError: ')}"
        )
    for trouble in result.troubles():
        warnings.warn(trouble, stacklevel=1)
    if out:
        io.write_table(out, _columns(result.table))
    if plot:
        save_figure(result.plot(), plot)
    if kept and not journal:
        kept.unlink()
    written = [str(path) for path in (out, plot, models) if path not in (None, "-")]
    print(_summary(result, written), file=sys.stderr if out == "-" else sys.stdout)
    if result.n_failed:
        raise typer.Exit(1)


def _is_file(out: str | None) -> bool:
    return out not in (None, "-") and (Path(str(out)).is_file() or not Path(str(out)).exists())


def _columns(table: Any) -> dict[str, Any]:
    return {
        name: column.to_numpy() if column.dtype.kind in "biufc" else column.fillna("").tolist()
        for name, column in table.items()
    }


def _summary(result: "Sweep", written: list[str]) -> str:
    repeated = "seed" in result.settings and result.table["seed"].nunique() > 1
    shown = result.summary() if repeated else result.table[result.settings + result.results]
    if shown["file"].nunique() == 1:
        shown = shown.drop(columns="file")
    resumed = f", {result.n_resumed:,} of them from the journal" if result.n_resumed else ""
    text = shown.to_string(
        index=False, max_rows=_ROWS_PRINTED, na_rep="-", float_format="{:.4g}".format
    )
    lines = [f"Jobs: {len(result.table):,}{resumed}.", text]
    return "\n".join(lines + [f"Wrote {' and '.join(written)}."] * bool(written))
