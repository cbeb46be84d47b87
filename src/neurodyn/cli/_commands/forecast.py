"""``neurodyn forecast``."""

import sys
import warnings
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from neurodyn.cli._stopping import ends_input_on_signal

if TYPE_CHECKING:
    from neurodyn._checks import Array
    from neurodyn._signals.calendar import Calendar
    from neurodyn.forecasting import Forecaster, Tail
    from neurodyn.io import ForecastReader

_USUAL_HORIZON = 12
_ROWS_AT_ONCE = 8192
_ROWS_PRINTED = 5


@ends_input_on_signal
def command(
    file: Annotated[str, Argument(help="A table, with or without dates; - for standard input.")],
    columns: Annotated[
        list[str] | None, Option("--columns", "--column", help="What to forecast.  [default: all]")
    ] = None,
    inputs: Annotated[
        list[str] | None,
        Option("--input", help="Outside inputs. Last rows with only these give their future."),
    ] = None,
    time: Annotated[str | None, Option(help="The column of times, or none.")] = None,
    sample_time: Annotated[float | None, Option(help="Resample to this step.")] = None,
    horizon: Annotated[
        int | None, Option(min=1, help="Samples to forecast.  [default: a season, or 12]")
    ] = None,
    level: Annotated[float, Option(help="The share of samples that intervals should hold.")] = 0.9,
    season: Annotated[int | None, Option(min=0, help="Samples in a season, if known.")] = None,
    out: Annotated[str | None, Option(help="Write the forecast and its interval here.")] = None,
    one_step: Annotated[
        str | None, Option(help="Write each sample's one-step forecast here, as it is read.")
    ] = None,
    plot: Annotated[str | None, Option(help="Draw the forecast in this picture.")] = None,
    save: Annotated[str | None, Option(help="Save the forecaster here at the end.")] = None,
    resume: Annotated[str | None, Option(help="Go on from this saved forecaster.")] = None,
) -> None:
    """Forecast the columns of a table, with intervals."""
    from neurodyn import io

    io.check_outputs([out, one_step, plot, save], inputs=[file])
    io.check_outputs([out, one_step, plot], inputs=[resume])
    io.check_table_path(out)
    io.check_table_path(one_step)
    if out == one_step == "-":
        raise ValueError("--out and --one-step cannot both go to standard output.")
    if resume and season is not None:
        raise ValueError("--season cannot change a saved forecaster.")
    if plot:
        from neurodyn.plots.canvas import check_figure_path

        check_figure_path(plot)

    from neurodyn.forecasting import Forecaster

    forecaster = io.load(resume, expected=Forecaster) if resume else Forecaster(season=season)
    chunks = io.SeriesReader(io.read_chunks(file), time, sample_time)
    reader = io.ForecastReader(
        chunks, columns or [], inputs or [], forecaster.calendar, forecaster.n_samples
    )
    tail = _learn(forecaster, reader, level, one_step)
    if save:
        io.save(forecaster, save)

    horizon = horizon or len(reader.future_inputs) or max(_USUAL_HORIZON, *forecaster.seasons)
    future_inputs = _future_inputs(reader, horizon)
    future = forecaster.forecast(horizon, future_inputs).to_numpy()
    interval = [
        each.to_numpy() for each in forecaster.interval(horizon, future_inputs, level=level)
    ]
    times = reader.following(horizon)
    parts = {"": future, "_lower": interval[0], "_upper": interval[1]}
    if out:
        io.write_table(out, _as_columns(reader, times, parts))
    if plot:
        from neurodyn.plots import plot_forecast
        from neurodyn.plots.canvas import save_figure

        past_times, samples, trace = tail.last(min(max(6 * horizon, 120), tail.n_rows))
        one_step_ahead = trace.forecast + 0 * trace.last_value  # nothing before the first sample
        labels: dict[str, Any] = {"names": reader.names, "time_name": reader.time_name}
        figure = plot_forecast(
            past_times,
            samples,
            one_step_ahead,
            times.local,
            future,
            interval,
            level=level,
            **labels,
        )
        save_figure(figure, plot)
    summary = [
        *_scores(forecaster, reader, tail, level),
        "",
        *_preview(reader, times, future, *interval),
    ]
    print("\n".join(summary), file=sys.stderr if "-" in (out, one_step) else sys.stdout)


def _learn(
    forecaster: "Forecaster", reader: "ForecastReader", level: float, path: str | None
) -> "Tail":
    import numpy as np
    import pandas as pd

    from neurodyn import io
    from neurodyn.cli._progress import progress
    from neurodyn.forecasting import Tail, Trace

    tail, measured, width = Tail(), bool(forecaster.n_samples), len(reader.names)
    size = max(1, _ROWS_AT_ONCE // width)
    with io.table_writer(path) as write, progress("Samples", None) as report:
        for rows in reader:
            for start in range(0, len(rows.lines), size):
                times, values, *_ = rows.take(slice(start, start + size))
                # The rows are on their grid already, so the index must tell no time.
                index = pd.Index(np.empty(len(times), object), name=reader.time_name)
                samples = pd.DataFrame(values[:, :width], index, reader.names)
                inputs = pd.DataFrame(values[:, width:], index, reader.input_names)
                labelled = forecaster.trace(samples, None if inputs.empty else inputs, level=level)
                trace, values = Trace(*(each.to_numpy() for each in labelled)), values[:, :width]
                measured |= not np.isnan(values).all()
                tail.add(times.local, values, trace)
                if path:
                    parts = {
                        "": values,
                        "_forecast": trace.forecast,
                        "_lower": trace.lower,
                        "_upper": trace.upper,
                    }
                    write(_as_columns(reader, times, parts))
                report(tail.n_rows)
        if not (measured and tail.n_rows):
            raise ValueError(f"There is no sample of {', '.join(reader.names)} to learn from.")
    if reader.has_times:
        forecaster.calendar = reader.calendar
    return tail


def _future_inputs(reader: "ForecastReader", horizon: int) -> "Array | None":
    import numpy as np

    if not reader.input_names:
        return None
    known = reader.future_inputs[:horizon]
    if len(known) < horizon:
        warnings.warn(
            f"The inputs are known {len(known)} samples ahead, and are held still from there. To "
            "give more, end the table with rows that have only the inputs.",
            stacklevel=2,
        )
    return np.pad(known, [(0, horizon - len(known)), (0, 0)], constant_values=np.nan)


def _as_columns(
    reader: "ForecastReader", times: "Calendar", parts: dict[str, "Array"]
) -> dict[str, "Array"]:
    from neurodyn.io import distinct

    names = [reader.time_name, *(name + suffix for name in reader.names for suffix in parts)]
    columns = [
        times.column(),
        *(part[:, k] for k in range(len(reader.names)) for part in parts.values()),
    ]
    return dict(zip(distinct(names), columns, strict=True))


def _scores(
    forecaster: "Forecaster", reader: "ForecastReader", tail: "Tail", level: float
) -> list[str]:
    count, *errors, coverage = tail.scores(forecaster.n_samples)
    rows = [["", "RMSE", "last value", "linear", f"in {100 * level:g}% interval", "season"]]
    for k, name in enumerate(reader.names):
        season = str(forecaster.seasons[k] or "none")
        rows.append([name, *(f"{each[k]:.4g}" for each in errors), f"{coverage[k]:.0%}", season])
    title = f"Learnt {tail.n_rows:,} samples. One step ahead, over the last {count:,}:"
    return [title, *_aligned(rows)]


def _preview(
    reader: "ForecastReader", times: "Calendar", future: "Array", lower: "Array", upper: "Array"
) -> list[str]:
    shown, stamps = range(min(len(reader.names), 3)), times.index().astype(str)
    rows = [[reader.time_name, *(reader.names[k] for k in shown)]]
    for row in sorted({*range(min(len(times), _ROWS_PRINTED - 1)), len(times) - 1}):
        cells = (
            f"{future[row, k]:.6g} ({lower[row, k]:.6g} to {upper[row, k]:.6g})" for k in shown
        )
        if row >= _ROWS_PRINTED:
            rows.append(["...", *("" for _ in shown)])
        rows.append([stamps[row], *cells])
    return [f"Forecast of the next {len(times):,}:", *_aligned(rows)]


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
