"""``neurodyn simulate``: a saved model's response to recorded inputs."""

import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from neurodyn.cli._outputs import check_outputs, save_figure

if TYPE_CHECKING:
    from neurodyn._checks import Array


def command(
    model: Annotated[Path, typer.Argument(help="A model saved by identify.")],
    file: Annotated[str, typer.Argument(help="A table of inputs, and perhaps measured outputs.")],
    inputs: Annotated[
        list[str] | None, Option("--input", help="Input columns. Default: the model's names.")
    ] = None,
    outputs: Annotated[
        list[str] | None,
        Option("--output", help="Measured outputs. Default: the model's names, if they are there."),
    ] = None,
    time: Annotated[str | None, Option(help="The time column. Default: found by name.")] = None,
    init: Annotated[
        int, Option(min=0, help="Measured samples that set the state, unscored. 0: from rest.")
    ] = 50,
    u_before: Annotated[
        list[float] | None, Option(help="The input before the first row: once, or once for each.")
    ] = None,
    horizon: Annotated[
        int | None, Option(help="Predict this many samples ahead, in place of a free run.")
    ] = None,
    level: Annotated[
        float | None, Option(help="Add an interval that holds this share of samples, such as 0.9.")
    ] = None,
    out: Annotated[str | None, Option(help="The table to write; - for standard output.")] = None,
    plot: Annotated[Path | None, Option(help="Draw the response, beside any measurements.")] = None,
) -> None:
    """Run a saved model on a table of inputs, and score it if the outputs are there too."""
    import numpy as np

    from neurodyn import io, plots
    from neurodyn.identification import FittedModel, compare, resting_at
    from neurodyn.io import read_recording

    check_outputs([model, file], tables=[out], figures=[plot])
    fitted, table = io.load(model, expected=FittedModel), io.read_table(file)
    if u_before:
        fitted = resting_at(fitted, u_before[0] if len(u_before) == 1 else u_before)
    names, present = fitted.output_names, {name.casefold() for name in table.names}
    absent = [name for name in names if name.casefold() not in present]
    if not (outputs or absent):
        outputs = list(names)
    u, y = read_recording(table, inputs or fitted.input_names, outputs or [], time)
    if inputs and len(u.columns) == len(fitted.input_names):  # they are given in the model's order
        u.columns = fitted.input_names
    if y is not None and y.ndim == 2 and len(y.columns) == len(names):
        y.columns = names
    is_measured = np.isfinite(np.c_[np.full(len(u), np.nan) if y is None else y])

    if horizon is not None and y is None:
        raise ValueError("--horizon needs measured outputs; name their columns with --output.")
    if horizon is not None and level is not None:
        raise ValueError("--level gives intervals of a free run, so it cannot go with --horizon.")

    def free_run(u: Any, y_init: Any) -> "Array":
        """Return the response, and the bounds of its interval if one is wanted."""
        if level is None:
            return np.array([np.c_[fitted.simulate(u, y_init)]])
        low, high = fitted.interval(u, y_init, level=level)
        with warnings.catch_warnings(action="ignore"):  # the interval has given them
            return np.array([np.c_[each] for each in (fitted.simulate(u, y_init), low, high)])

    comparison, first_rows = None, None if y is None else y.iloc[:init]
    if horizon is not None or is_measured[init:].any(axis=0).all():
        comparison = compare(fitted, u, y, n_init=init, horizon=horizon)
        runs, remarks = comparison.simulated[None].copy(), [comparison.summary()]
        if level is not None:
            with warnings.catch_warnings(action="ignore"):  # the comparison has given them
                bounds = free_run(u, first_rows)
            # After a gap in the log, the comparison starts afresh.
            runs = runs + (bounds - bounds[0])
            is_held = (runs[1] <= comparison.measured) & (comparison.measured <= runs[2])
            share = is_held[init:][np.isfinite(comparison.measured[init:])].mean()
            remarks.append(f"The {100 * level:g}% interval holds {share:.0%} of the measurements.")
    else:
        runs = free_run(u, first_rows)
        start = "the first measurements" if is_measured[:init].any() else "rest"
        lack = f"a column for {', '.join(absent)}"
        if y is not None:
            lack = f"measurements of every output after the first {init} samples (--init)"
        remarks = [f"It started from {start}. A score would need {lack}."]
    measured = np.flatnonzero(is_measured.any(axis=1))
    n_planned = len(u) - 1 - measured.max(initial=-1)
    # Blank rows at the end are a plan, unless they only await a slower channel's next turn.
    turn = np.median(np.diff(measured)) if len(measured) > 1 else 1
    if horizon is None and 0 < init <= measured.max(initial=0) and n_planned >= turn:
        # Inputs from before the latest rows still act on them, after the dead time.
        first = max(measured[-init:][0] - fitted.preprocessing.delays.max(), 0)
        with warnings.catch_warnings(action="ignore"):  # the run over all rows has given them
            latest = free_run(u.iloc[first:], y.iloc[first : measured[-1] + 1])
        runs[:, -n_planned:] = latest[:, -n_planned:]
        remarks.append(f"The last {n_planned:,} rows start from the latest measurements.")
    if out:
        suffixes = "simulated" if horizon is None else "predicted", "low", "high"
        columns = {
            f"{name}_{suffix}": run[:, output]
            for output, name in enumerate(names)
            for suffix, run in zip(suffixes, runs, strict=False)
        }
        rate = table.rate or (1 / fitted.sample_time if fitted.sample_time else None)
        if name := table.time_name(time):
            columns = {name: table.rows([], time).calendar.column()} | columns
        io.write_table(out, columns, rate=rate)
    kind = "Free run" if horizon is None else f"Prediction {horizon} ahead"
    if plot:
        from neurodyn.plots.canvas import plain

        band = None if level is None else (runs[1], runs[2], level)
        if comparison:
            figure = plots.comparison_figure(comparison._replace(simulated=runs[0]), band)
        else:
            figure = plots.response_figure(runs[0], names, fitted.sample_time, band)
        figure.suptitle(plain(f"{kind} on {Path(table.source).name}"))
        save_figure(figure, plot)
    stream = sys.stderr if out == "-" else sys.stdout
    print(f"{kind} on {len(table):,} samples of {table.source}:", *remarks, sep="\n", file=stream)
