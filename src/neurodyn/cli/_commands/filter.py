"""``neurodyn filter``: adaptive filtering, and echo or noise cancellation."""

import sys
import time as clock
import warnings
from pathlib import Path
from typing import Annotated

import typer

from neurodyn.cli._outputs import check_outputs, save_figure
from neurodyn.cli._progress import progress
from neurodyn.cli._stopping import ends_input_on_signal


@ends_input_on_signal
def command(
    file: Annotated[
        str,
        typer.Argument(
            help="A WAV or table file with the input (far end, or noise reference), and then the "
            "desired signal unless that has its own file. '-' is standard input."
        ),
    ],
    desired_file: Annotated[
        str | None, typer.Argument(help="The desired signal, such as the microphone's.")
    ] = None,
    input: Annotated[
        list[str] | None, typer.Option(help="Input columns. Default: all but the desired ones.")
    ] = None,
    output: Annotated[
        list[str] | None,
        typer.Option(
            "--desired",
            "--output",
            help="Desired columns. Default: y beside u, or the last, or all of DESIRED_FILE.",
        ),
    ] = None,
    time: Annotated[str | None, typer.Option(help="The time column, or 'none'.")] = None,
    sample_time: Annotated[float | None, typer.Option(help="Resample to this step.")] = None,
    taps: Annotated[
        int | None, typer.Option(help="The filter's length. Default: 0.5 s for WAV, else 32.")
    ] = None,
    rule: Annotated[
        str | None,
        typer.Option(
            help="rls, kalman, normalized (nlms), gradient (lms) or spectral. "
            "Default: rls up to 256 taps, then spectral."
        ),
    ] = None,
    step_size: Annotated[float | None, typer.Option(help="For normalized and gradient.")] = None,
    forgetting: Annotated[float | None, typer.Option(help="For rls.")] = None,
    reuse: Annotated[int | None, typer.Option(help="Updates on each sample.")] = None,
    out: Annotated[
        str | None,
        typer.Option(help="A table of predictions and residuals, or a WAV file of the residual."),
    ] = None,
    weights: Annotated[str | None, typer.Option(help="A table of the final responses.")] = None,
    plot: Annotated[Path | None, typer.Option(help="A picture of the learning curve.")] = None,
    save: Annotated[Path | None, typer.Option(help="Save the filter at the end (.npz).")] = None,
    resume: Annotated[Path | None, typer.Option(help="Go on from a saved filter.")] = None,
) -> None:
    """Learn a filter from an input to a desired signal, to cancel echo or noise."""
    from neurodyn import io, plots
    from neurodyn.applications import Recording, describe, load_filter, make_filter
    from neurodyn.online import LearningCurve

    check_outputs(
        [file, desired_file], tables=[out, weights], figures=[plot], save=save, resume=resume
    )
    recording = Recording(
        file, desired_file, inputs=input, desired=output, time=time, sample_time=sample_time
    )
    columns_match = len(recording.inputs) > 1 and recording.inputs == recording.desired
    if columns_match and not (input or output or recording.rate):
        warnings.warn(
            f"Both files have the columns {', '.join(recording.inputs)}: those of {file} are the "
            f"inputs, and those of {desired_file} are desired. Choose with --input and --desired. "
            "For two runs of one system, filter each in turn, with --save and --resume.",
            stacklevel=1,
        )
    settings = {"rule": rule, "step_size": step_size, "forgetting": forgetting, "reuse": reuse}
    if resume is None:
        adaptive = make_filter(recording, taps, **settings)  # type: ignore[arg-type]
    elif given := [name for name, value in {"taps": taps, **settings}.items() if value is not None]:
        raise ValueError(f"--{given[0].replace('_', '-')} cannot change a resumed filter.")
    else:
        adaptive = load_filter(resume, recording)

    curve, started = LearningCurve(), clock.perf_counter()
    as_sound = out is not None and out.lower().endswith(".wav")
    with io.table_writer(out, rate=recording.rate) as write, progress("filtering", None) as report:
        for columns in recording.filtered(adaptive, curve):
            write({"residual": columns["residual"]} if as_sound else columns)
            report(curve.n_samples)
    seconds = clock.perf_counter() - started

    responses = recording.responses(adaptive)
    if save is not None:
        io.save(adaptive, save)
    if weights is not None:
        io.write_table(weights, responses, rate=recording.rate)
    if plot is not None:
        samples, *powers = curve.powers()
        times = samples / (recording.rate or 1)
        label = "time (s)" if recording.rate else "sample"
        save_figure(plots.learning_curve(times, powers[0], powers[1], responses, label), plot)

    speed = f"in {seconds:,.2f} s"
    if recording.rate:
        speed = f"at {curve.n_samples / recording.rate / seconds:,.1f} times real time"
    lines = [
        f"Filtered {curve.n_samples:,} samples of {', '.join(recording.desired)} from "
        f"{', '.join(recording.inputs)}, {speed}.",
        f"Filter: {describe(adaptive)}.",
        f"Attenuation: {curve.attenuation():.1f} dB overall, "
        f"{curve.attenuation(last=0.25):.1f} dB in the last quarter.",
        *recording.notes(),
    ]
    print("\n".join(lines), file=sys.stderr if "-" in (out, weights) else sys.stdout)
