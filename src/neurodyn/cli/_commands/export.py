"""``neurodyn export``: a saved model as a C file, an FMU, or a linear model for MATLAB."""

from pathlib import Path
from typing import Annotated

import typer


def command(
    model: Annotated[
        Path, typer.Argument(help="A saved fitted model, network learner, or (network, weights).")
    ],
    out: Annotated[
        Path | None,
        typer.Option(help="The file to write: .c, .h, .fmu or .mat. Default: MODEL, ending in .c."),
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="The prefix of the C names. Default: the file's name.")
    ] = None,
    precision: Annotated[str, typer.Option(help="Of a C file: double or float.")] = "double",
) -> None:
    """Write a saved model as a C99 file, as an FMU, or linearised at rest for MATLAB."""
    from neurodyn import io

    if out is None:
        out = model.with_suffix(".c")
        if out.exists():
            raise FileExistsError(f"{out} exists; to replace it, name it with --out.")
    io.check_outputs([out], inputs=[model])
    io.check_suffix(out, [".c", ".h", ".fmu", ".mat"], "a model")
    suffix, loaded = out.suffix.lower(), io.load(model)
    if suffix in (".fmu", ".mat") and precision != "double":
        raise ValueError(f"--precision is for C files; {out} is always in double.")
    if suffix == ".mat":
        io.export_mat(loaded, out)
        print(f"Wrote {out}: A, B, C, D and Ts, linearised at rest, where u = u0 and y = y0.")
        return
    name = io.default_name(out) if name is None else name
    file = io.c_file_of(loaded, name, precision)
    if suffix == ".fmu":
        io.export_fmu(loaded, out, name=name)
        step = file.signals.sample_time or 1
        print(f"Wrote {out}: FMI 2.0 for co-simulation, with a sample time of {step:g}.")
    else:
        io.export_c(loaded, out, name=name, precision=precision)
        functions = ["init", "step", "measure"] if file.has_measure else ["init", "step"]
        print(f"Wrote {out}: {', '.join(f'{name}_{each}' for each in functions)}, in {precision}.")
    inputs, outputs, *_ = file.signals
    print(f"Inputs: {len(inputs)}, outputs: {len(outputs)}, states: {file.n_states}.")
    if (count := file.n_members) > 1:
        print(f"It is the mean of {count} networks; identify with members=1 for a smaller file.")
