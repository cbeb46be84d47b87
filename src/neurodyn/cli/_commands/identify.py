"""``neurodyn identify``: a simulation model from recordings."""

import itertools
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from neurodyn.cli._outputs import check_outputs, save_figure

if TYPE_CHECKING:
    from neurodyn.identification import ODE


def command(
    files: Annotated[list[str], typer.Argument(help="Tables of samples, one for each experiment.")],
    inputs: Annotated[
        list[str] | None, Option("--input", help="Input columns. Default: u, u1, u2...")
    ] = None,
    outputs: Annotated[
        list[str] | None, Option("--output", help="Output columns. Default: y, y1, y2...")
    ] = None,
    time: Annotated[str | None, Option(help="The time column. Default: found by name.")] = None,
    test: Annotated[
        list[str] | None, Option(help="A table to score the model on; it steers nothing.")
    ] = None,
    init: Annotated[
        int, Option(min=0, help="Samples of a scored table that set the state, unscored.")
    ] = 50,
    out: Annotated[Path | None, Option(help="Save the model here, such as plant.npz.")] = None,
    plot: Annotated[Path | None, Option(help="Draw the simulation beside the data.")] = None,
    residual_plot: Annotated[Path | None, Option(help="Draw the tests of the residuals.")] = None,
    step_plot: Annotated[Path | None, Option(help="Draw the step response, with its band.")] = None,
    bode_plot: Annotated[Path | None, Option(help="Draw the Bode plot, with its band.")] = None,
    transfer_functions: Annotated[
        bool, Option("--transfer-functions", help="Print them, in continuous time.")
    ] = False,
    at: Annotated[
        list[float] | None,
        Option(help="The level of each input for those three. Default: its mean."),
    ] = None,
    structure: Annotated[
        str | None,
        Option(help="process, linear, state-space, narx or block; or a .toml file of equations."),
    ] = None,
    horizon: Annotated[
        int | None, Option(help="With equations: fit predictions this many samples ahead.")
    ] = None,
    black_box: Annotated[
        bool, Option("--black-box", help="With equations: show the error without them too.")
    ] = False,
    terms_plot: Annotated[Path | None, Option(help="With equations: draw each net(...).")] = None,
    order: Annotated[int | None, Option(help="The number of states.")] = None,
    hidden: Annotated[int | None, Option(help="The number of tanh units.")] = None,
    delay: Annotated[
        list[int] | None, Option(help="Dead time in samples: once, or once for each input.")
    ] = None,
    u_before: Annotated[
        list[float] | None, Option(help="The input before the first row: once, or once for each.")
    ] = None,
    weight_decay: Annotated[float | None, Option(help="The penalty on hidden weights.")] = None,
    members: Annotated[int | None, Option(help="The most fits to average.")] = None,
    time_budget: Annotated[float | None, Option(help="Stop after this many seconds.")] = None,
    sample_time: Annotated[
        float | None, Option(help="Resample to this step; with no time column, the rows' step.")
    ] = None,
    workers: Annotated[
        str | None, Option(help="A number of cores, or a Dask scheduler's address. Default: all.")
    ] = None,
    seed: Annotated[int, Option(help="The same seed gives the same model.")] = 0,
) -> None:
    """Find a model that simulates a plant, from recordings of its inputs and outputs.

    Whatever is not given is chosen on samples held back from FILES. Ctrl-C keeps the best so far.
    """
    from neurodyn import io
    from neurodyn.cli._progress import progress
    from neurodyn.identification import PhysicalModel, compare, identify
    from neurodyn.io import choose_columns, read_recording

    sources = [*files, *(test or [])]
    figures = [plot, residual_plot, step_plot, bode_plot, terms_plot]
    has_equations = (structure or "").lower().endswith(".toml")
    check_outputs([*sources, *[structure] * has_equations], figures=figures, others=[out])
    ode = io.read_ode(structure) if structure and has_equations else None
    if terms_plot and not (ode and ode.unknowns):
        raise ValueError("--terms-plot needs a --structure file with a net(...) term.")
    tables = {source: io.read_table(source) for source in sources}
    if ode:
        columns = inputs or list(ode.input_names), outputs or list(ode.outputs)
    else:
        columns = choose_columns(tables[files[0]], inputs, outputs, time)
    recordings = {name: read_recording(table, *columns, time) for name, table in tables.items()}
    if ode:
        recordings = {name: _as_named(ode, *pair) for name, pair in recordings.items()}
    for name in test or []:
        if len(recordings[name][0]) <= init:
            raise ValueError(f"{name} has no samples after the first {init}; lower --init.")
    if at and len(at) != len(columns[0]):
        raise ValueError(f"Give --at once for each of {', '.join(columns[0])}.")
    u, y = map(list, zip(*(recordings[name] for name in files), strict=True))

    with progress("Identifying", 1.0) as report:
        model = identify(
            u if len(u) > 1 else u[0],
            y if len(y) > 1 else y[0],
            seed=seed,
            structure=ode or structure,
            order=order,
            hidden=hidden,
            delay=delay[0] if delay and len(delay) == 1 else delay or None,
            u_before=u_before[0] if u_before and len(u_before) == 1 else u_before or None,
            weight_decay=weight_decay,
            members=members,
            horizon=horizon,
            black_box=black_box,
            time_budget=time_budget,
            sample_time=sample_time,
            workers=workers,
            progress=report,
        )
    # The model is safe on disk before a test record has the chance to blow it up.
    if out:
        io.save(model, out)
    print(model.summary() + (f"\n\nSaved to {out}." if out else ""))
    for name in test or []:
        comparison = compare(model, *recordings[name], n_init=init)
        print(f"\nFree run on {name}:\n{comparison.summary()}")
        if isinstance(model, PhysicalModel) and model.black_box:
            comparison = compare(model.black_box, *recordings[name], n_init=init)
            print(f"With a black box instead:\n{comparison._replace(linear=None).summary()}")
    warnings.filterwarnings("ignore", ".* was (put on|resampled to) an? ")  # said already
    shown = recordings[(test or files)[0]]
    if plot:
        n_init = init if test else min(init, len(shown[0]) // 2)
        save_figure(model.plot_comparison(*shown, n_init=n_init), plot)
    if terms_plot and isinstance(model, PhysicalModel):
        save_figure(model.plot_terms(), terms_plot)
    if residual_plot:
        lags = max(1, min(25, len(shown[0]) // 8))
        save_figure(model.plot_residuals(*shown, lags=lags), residual_plot)
    if step_plot or bode_plot or transfer_functions:
        linear = model.linearize(at or model.preprocessing.inputs.mean, continuous=True)
    if transfer_functions:
        print("\nTransfer functions:")
        for output, source in itertools.product(model.output_names, model.input_names):
            print(f"  {output} from {source}: {linear.transfer_function(output, source)}")
    if step_plot:
        save_figure(linear.plot_step(), step_plot)
    if bode_plot:
        save_figure(linear.plot_bode(), bode_plot)


def _as_named(ode: "ODE", u: Any, y: Any) -> tuple[Any, Any]:
    """Return columns, which were chosen in the order of the equations, under their names there."""
    y = y.to_frame() if y.ndim == 1 else y
    for option, frame, names in ("--input", u, ode.input_names), ("--output", y, ode.outputs):
        if frame.shape[1] != len(names):
            raise ValueError(f"Give {option} once for each of: {', '.join(names) or 'none'}.")
        frame.columns = list(names)
    return u if ode.input_names else u.assign(u=0.0), y.squeeze("columns")
