"""``neurodyn export``: a saved model as a C file."""

from pathlib import Path
from typing import Annotated

import typer


def command(
    model: Annotated[
        Path, typer.Argument(help="A saved fitted model, network learner, or (network, weights).")
    ],
    out: Annotated[
        Path | None, typer.Option(help="The C file to write. Default: MODEL, ending in .c.")
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="The prefix of the C names. Default: the C file's name.")
    ] = None,
    precision: Annotated[str, typer.Option(help="double or float.")] = "double",
) -> None:
    """Write a saved model as one dependency-free C99 file."""
    from neurodyn import io
    from neurodyn.io import default_name, deployment_of

    if out is None:
        out = model.with_suffix(".c")
        if out.exists():
            raise FileExistsError(f"{out} exists; to replace it, name it with --out.")
    io.check_outputs([out], inputs=[model])
    loaded = io.load(model)
    name = default_name(out) if name is None else name
    io.export_c(loaded, out, name=name, precision=precision)
    deployment = deployment_of(loaded)
    layout = deployment.network.layout
    functions = ["init", "step", "measure"] if layout.feedback else ["init", "step"]
    print(f"Wrote {out}: {', '.join(f'{name}_{each}' for each in functions)}, in {precision}.")
    print(
        f"Inputs: {layout.wiring.n_inputs}, outputs: {deployment.n_outputs}, "
        f"states: {layout.n_states}, "
        f"multiplications a sample: {layout.n_weights + len(layout.wiring.constants)}."
    )
    if deployment.robust_mean:
        count = deployment.robust_mean.n_members
        print(f"It is the mean of {count} networks; identify with members=1 for a smaller file.")
