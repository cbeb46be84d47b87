"""``neurodyn simulate``: a saved model's response to recorded inputs."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option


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
    horizon: Annotated[
        int | None, Option(help="Predict this many samples ahead, in place of a free run.")
    ] = None,
    out: Annotated[str | None, Option(help="The table to write; - for standard output.")] = None,
    plot: Annotated[Path | None, Option(help="Draw the response, beside any measurements.")] = None,
) -> None:
    """Run a saved model on a table of inputs, and score it if the outputs are there too."""
    import numpy as np

    from neurodyn import io
    from neurodyn.identification import FittedModel, compare
    from neurodyn.io import common_sample_time, read_recording

    io.check_outputs([out, plot], inputs=[model, file])
    io.check_table_path(out)
    if plot:
        from neurodyn import canvas, plots

        canvas.check_figure_path(plot)
    fitted, table = io.load(model, expected=FittedModel), io.read_table(file)
    names, present = fitted.output_names, {name.casefold() for name in table.names}
    absent = [name for name in names if name.casefold() not in present]
    if not (outputs or absent):
        outputs = list(names)
    recording = read_recording(table, inputs or fitted.input_names, outputs or [], time)
    common_sample_time({str(model): fitted.sample_time, file: recording.sample_time})

    y, comparison = recording.y, None
    if y is not None and (horizon is not None or np.isfinite(y[init:]).any(axis=0).all()):
        comparison = compare(fitted, recording.u, y, n_init=init, horizon=horizon)
        response, scores = comparison.simulated, comparison.summary()
    elif horizon is not None:
        raise ValueError("--horizon needs measured outputs; name their columns with --output.")
    else:
        head = None if y is None else y[:init]
        response = fitted.simulate(recording.u, head).reshape(len(table), -1)
        at_rest = head is None or np.isnan(head).all()
        lack = f"a column for {', '.join(absent)}"
        if y is not None:
            lack = f"measurements of every output after the first {init} samples (--init)"
        start = "rest" if at_rest else "the first measurements"
        scores = f"It started from {start}. A score would need {lack}."
    if out:
        suffix = "simulated" if horizon is None else "predicted"
        columns = {f"{name}_{suffix}": each for name, each in zip(names, response.T, strict=True)}
        rate = table.rate or (1 / fitted.sample_time if fitted.sample_time else None)
        io.write_table(out, recording.stamps | columns, rate=rate)
    kind = "Free run" if horizon is None else f"Prediction {horizon} ahead"
    if plot:
        if comparison:
            figure = plots.comparison_figure(comparison)
        else:
            figure = plots.response_figure(response, names, fitted.sample_time)
        figure.suptitle(canvas.plain(f"{kind} on {Path(table.source).name}"))
        canvas.save_figure(figure, plot)
    stream = sys.stderr if out == "-" else sys.stdout
    print(f"{kind} on {len(table):,} samples of {table.source}:\n{scores}", file=stream)
