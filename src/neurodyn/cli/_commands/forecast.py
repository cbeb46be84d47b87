"""``neurodyn forecast``."""

import contextlib
import sys
import warnings
from typing import Annotated

from typer import Argument, Option

from neurodyn import io
from neurodyn.cli._outputs import check_outputs
from neurodyn.cli._progress import progress
from neurodyn.cli._stopping import ends_input_on_signal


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
    id_column: Annotated[
        str | None, Option("--id", help="The column that names each row's series, or none.")
    ] = None,
    sample_time: Annotated[float | None, Option(help="Resample to this step.")] = None,
    horizon: Annotated[
        int | None, Option(min=1, help="Samples to forecast.  [default: a season, or 12]")
    ] = None,
    level: Annotated[float, Option(help="The share of samples that intervals should hold.")] = 0.9,
    season: Annotated[
        list[int] | None,
        Option(min=0, help="Samples in a season, if known. Repeat it for several."),
    ] = None,
    backtest: Annotated[
        int, Option(min=0, help="Also forecast this many last horizons, and score them.")
    ] = 0,
    backtest_out: Annotated[str | None, Option(help="Write those forecasts here.")] = None,
    out: Annotated[str | None, Option(help="Write the forecast and its interval here.")] = None,
    one_step: Annotated[
        str | None, Option(help="Write each sample's one-step forecast here, as it is read.")
    ] = None,
    plot: Annotated[str | None, Option(help="Draw the forecast in this picture.")] = None,
    save: Annotated[str | None, Option(help="Save the forecaster here at the end.")] = None,
    resume: Annotated[str | None, Option(help="Go on from this saved forecaster.")] = None,
) -> None:
    """Forecast the columns of a table, with intervals."""
    tables = [out, one_step, backtest_out]
    check_outputs([file], tables=tables, figures=[plot], save=save, resume=resume)
    if tables.count("-") > 1:
        raise ValueError(
            "Only one of --out, --one-step and --backtest-out can go to standard output."
        )
    if resume and season:
        raise ValueError("--season cannot change a saved forecaster.")
    if backtest_out and not backtest:
        raise ValueError("--backtest-out needs --backtest, the number of horizons to score.")

    from neurodyn.cli._forecasting import (
        USUAL_HORIZON,
        Job,
        Summary,
        Writers,
        first_warnings,
        read_series,
    )
    from neurodyn.forecasting import Forecaster

    id_name, groups = read_series(file, id_column, time)
    if id_name and (save or resume or plot):
        raise ValueError(
            f"--save, --resume and --plot are for one series, but {id_name} names {len(groups):,}. "
            "To take the rows as one series, give --id none."
        )
    summary, n_rows = Summary(), 0
    with contextlib.ExitStack() as stack:
        if id_name:
            stack.enter_context(first_warnings())
        writers = [stack.enter_context(io.table_writer(path)) for path in tables]
        report = stack.enter_context(progress("Samples", None))
        for name, chunks in groups.items():
            new = (
                io.load(resume, expected=Forecaster)
                if resume
                else Forecaster(season=season or None)
            )
            series = io.SeriesReader(chunks, time, sample_time)
            reader = io.ForecastReader(
                series, columns or [], inputs or [], new.calendar, new.n_samples
            )
            job = Job(new, reader, level, {id_name: name} if id_name else {}, Writers(*writers))
            for count in job.learn(backtest, horizon or USUAL_HORIZON, bool(one_step)):
                report(n_rows := n_rows + count)
            if not job.is_measured:
                message = f"There is no sample of {', '.join(job.names)} to learn from."
                if not id_name:
                    raise ValueError(message)
                warnings.warn(message, stacklevel=2)
                continue
            if save:
                job.save(save)
            usual = USUAL_HORIZON if id_name else max(USUAL_HORIZON, *new.seasons)
            summary.add(job, job.forecast(horizon or len(reader.future_inputs) or usual, plot))
        if not summary.scores:
            raise ValueError(f"None of the {len(groups):,} series has a sample to learn from.")
    title = f"Learnt {n_rows:,} samples. One step ahead, over the last {summary.n_scored:,}:"
    if id_name:
        title = f"Learnt {n_rows:,} samples of {len(groups):,} series. One step ahead:"
    lines = summary.lines(horizon or USUAL_HORIZON, level)
    print(title, *lines, sep="\n", file=sys.stderr if "-" in tables else sys.stdout)
