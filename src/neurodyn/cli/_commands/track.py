"""``neurodyn track``: follow the solution of a moving matrix equation."""

import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from neurodyn.cli._outputs import check_outputs, save_figure
from neurodyn.cli._progress import progress
from neurodyn.tracking import FAMILIES

if TYPE_CHECKING:
    from neurodyn.io.problems import Problem, Track


def _option(help: str, metavar: str) -> Any:
    return typer.Option(help=help, metavar=metavar, show_default=False)


def command(
    problem: Annotated[
        str,
        typer.Argument(
            help="A TOML problem file; samples in .npz, .mat or CSV; or example-4.1, example-4.2.",
            metavar="PROBLEM",
        ),
    ],
    out: Annotated[
        str | None, _option("Write X(t): .csv, .npz, .mat, or - for stdout.", "FILE")
    ] = None,
    plot: Annotated[Path | None, _option("Draw the entries and the residual.", "FILE")] = None,
    equation: Annotated[str | None, _option(f"One of {', '.join(FAMILIES)}.", "NAME")] = None,
    residual: Annotated[
        str | None, _option("Your own equation, as in 'X @ X - A'.", "FORMULA")
    ] = None,
    guess: Annotated[
        str | None, _option("A matrix near the root of your own equation.", "FORMULA")
    ] = None,
    x0: Annotated[
        str | None,
        _option("Glide from this number, formula or file; none solves every sample.", "X0"),
    ] = None,
    activation: Annotated[
        list[str] | None,
        _option(
            "The law of the glide, as in linear or tunable:r=0.3. Repeat it to compare.", "NAME"
        ),
    ] = None,
    gain: Annotated[float | None, _option("The gain of the glide.", "NUMBER")] = None,
    deadline: Annotated[
        float | None, _option("Pick the gain that settles in this time.", "TIME")
    ] = None,
    compare: Annotated[
        bool, typer.Option("--compare", help="Overlay several activations.")
    ] = False,
    match: Annotated[
        str | None, _option("What a comparison holds equal: gain, unit, peak or energy.", "EFFORT")
    ] = None,
    tol: Annotated[
        float | None, _option("The relative residual to reach; 1e-10.", "NUMBER")
    ] = None,
    damping: Annotated[float | None, _option("Damping of a pseudo-inverse.", "NUMBER")] = None,
    start: Annotated[float | None, _option("The first time, for formulas.", "TIME")] = None,
    stop: Annotated[float | None, _option("The last time, for formulas.", "TIME")] = None,
    step: Annotated[
        float | None, _option("The time between samples, for formulas.", "TIME")
    ] = None,
    save: Annotated[Path | None, _option("Save the tracker at the end, as .npz.", "FILE")] = None,
    resume: Annotated[
        Path | None, _option("Go on from a saved tracker, at the samples after its last.", "FILE")
    ] = None,
) -> None:
    """Follow the solution X(t) of a moving matrix equation, such as A(t) X + X B(t) = C(t)."""
    from neurodyn import io
    from neurodyn._checks import as_choice
    from neurodyn.zeroing.activations import COMPARED

    laws = activation or []
    compare = compare or len(laws) > 1 or match is not None
    match = as_choice(match or "gain", "--match", ("gain", "unit", "peak", "energy"))
    if compare and (save or resume):
        raise ValueError("--save and --resume are for one tracker, not for a comparison.")
    if resume and any(each is not None for each in (x0, activation, gain, deadline, tol, damping)):
        raise ValueError("--resume keeps the saved tracker's settings, so none can be given.")
    moving = io.read_problem(
        problem,
        **{"equation": equation, "residual": residual, "start": start, "stop": stop, "step": step},
        **{
            "guess": guess,
            "x0": x0,
            "gain": gain,
            "deadline": deadline,
            "tol": tol,
            "damping": damping,
        },
        activation=laws[0] if laws else None,
    )
    check_outputs(moving.files, tables=[out], figures=[plot], save=save, resume=resume)
    if save:
        moving.savable_tracker()

    with progress("Tracking", 1.0) as report:
        if compare:
            tracks = moving.compare(laws if len(laws) > 1 else _with(laws, COMPARED), match, report)
        else:
            tracker = moving.resume(resume) if resume else moving.tracker()
            tracks = {"": moving.track(tracker, report)}
    first = next(iter(tracks.values()))
    if out:
        io.write_stacks(out, first.times, _columns(tracks))
    if plot and compare:
        from neurodyn.plots.zeroing import plot_comparison

        save_figure(plot_comparison(tracks, moving.title, first.measure), plot)
    elif plot:
        save_figure(first.plot(moving.title), plot)
    if save:  # last, so that a failure above leaves the old state to run again from
        io.save(tracker, save)

    lines = [
        *_heading(moving, first),
        *(_comparison(tracks, match) if compare else _summary(first)),
    ]
    if written := [str(path) for path in (out, plot, save) if path not in (None, "-")]:
        lines.append(f"Wrote {' and '.join(written)}.")
    print("\n".join(lines), file=sys.stderr if out == "-" else sys.stdout)


def _with(chosen: list[str], usual: tuple[str, ...]) -> list[Any]:
    from neurodyn.zeroing import as_activation

    return list(dict.fromkeys(map(as_activation, [*usual, *chosen])))


def _columns(tracks: Mapping[str, "Track"]) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for name, track in tracks.items():
        # MATLAB takes only letters, digits and underscores in a name.
        suffix = "".join(c if c.isalnum() else "_" for c in f"_{name}").rstrip("_")
        columns |= {f"X{suffix}": track.X, f"residual{suffix}": track.residual}
        columns |= {f"{key}{suffix}": each for key, each in track.constraints.items() if each.size}
    return columns


def _heading(problem: "Problem", track: "Track") -> Iterator[str]:
    times, (rows, columns) = track.times, problem.shape
    yield "".join(filter(str.isprintable, problem.title))
    yield f"  equation   {' '.join(problem.formula.split())}, for a {rows} x {columns} X"
    yield f"  samples    {len(times):,}, from t = {times[0]:.15g} to {times[-1]:.15g}"


def _summary(track: "Track") -> Iterator[str]:
    import numpy as np

    settled = track.times - track.times[0] >= track.settling_time
    if track.activation:
        yield f"  glide      {track.activation} at gain {track.gain:.6g}, {_settling(track)}"
    if not settled.any():
        outcome = f"{track.residual[-1]:.2g} at the end, and still settling"
    else:
        since = " from then on" if track.activation else ""
        outcome = f"at most {track.residual[settled].max():.2g}{since}"
    opening = f"{track.residual[0]:.3g} at the start, " if track.activation else ""
    yield f"  residual   {opening}{outcome}{' (relative)' * ('relative' in track.measure)}"
    pace = (
        f"; {track.seconds_per_sample * 1e6:,.1f} us a sample" if track.seconds_per_sample else ""
    )
    yield (
        f"  work       corrections {track.corrections.sum():,}, factorisations "
        f"{track.refactorized.sum():,}, direct solves {track.direct.sum():,}{pace}"
    )
    if found := track.constraints:
        active = np.sign(np.hstack([found["bound_multipliers"], found["multipliers"]]))
        counts, changes = abs(active).sum(axis=1), np.count_nonzero(np.diff(active, axis=0))
        yield (
            f"  active     {counts.min():.0f} to {counts.max():.0f} constraints; changes "
            f"{changes:,}, violation at most {found['violation'].max():.2g}"
        )
    if track.crossed.any():
        count, first = track.crossed.sum(), track.times[track.crossed.argmax()]
        yield f"  singular   before {count:,} of the samples, first at t = {first:.15g}"


def _settling(track: "Track") -> str:
    duration = float(f"{track.settling_time:.6g}")  # the start may need many more digits
    return f"settles at t = {track.times[0] + duration:.15g}"


def _comparison(tracks: Mapping[str, "Track"], match: str) -> Iterator[str]:
    width = max(map(len, [*tracks, "activation"]))
    yield f"\n  {'activation':{width}}  {'gain':>10}  {'settles after':>13}  {'final residual':>14}"
    for name, track in tracks.items():
        figures = f"{track.gain:10.4g}  {track.settling_time:13.4g}  {track.residual[-1]:14.2g}"
        yield f"  {name:{width}}  {figures}"
    if match == "gain" and len({track.gain for track in tracks.values()}) == 1:
        yield "\nAt equal gain a steeper law pushes harder; --match peak compares at equal effort."
