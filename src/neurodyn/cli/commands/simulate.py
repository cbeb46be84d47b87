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
    from neurodyn import io
    from neurodyn.identification import FittedModel, compare
    from neurodyn.io.recordings import common_sample_time, read_recording

    io.check_outputs([out, plot], inputs=[model, file])
    io.check_table_path(out)
    if plot:
        from neurodyn.plots import canvas, identification

        canvas.check_figure_path(plot)
    fitted, table = io.load(model, expected=FittedModel), io.read_table(file)
    names, present = fitted.output_names, {name.casefold() for name in table.names}
    if not outputs and present >= {name.casefold() for name in names}:
        outputs = list(names)
    recording = read_recording(table, inputs or fitted.input_names, outputs or [], time)
    common_sample_time({str(model): fitted.sample_time, file: recording.sample_time})

    if recording.y is not None:
        comparison = compare(fitted, recording.u, recording.y, n_init=init, horizon=horizon)
        response, scores = comparison.simulated, comparison.summary()
    elif horizon is not None:
        raise ValueError("--horizon needs measured outputs; name their columns with --output.")
    else:
        response = fitted.simulate(recording.u).reshape(len(table), -1)
        scores = "It started from rest. There are no measured outputs to score it on."
    if out:
        suffix = "simulated" if horizon is None else "predicted"
        columns = {f"{name}_{suffix}": each for name, each in zip(names, response.T, strict=True)}
        rate = table.rate or (1 / fitted.sample_time if fitted.sample_time else None)
        io.write_table(out, recording.stamps | columns, rate=rate)
    if plot and recording.y is not None:
        canvas.save_figure(identification.comparison_figure(comparison), plot)
    elif plot:
        canvas.save_figure(
            identification.response_figure(response, names, fitted.sample_time), plot
        )
    kind = "Free run" if horizon is None else f"Prediction {horizon} ahead"
    stream = sys.stderr if out == "-" else sys.stdout
    print(f"{kind} on {len(table):,} samples of {table.source}:\n{scores}", file=stream)
