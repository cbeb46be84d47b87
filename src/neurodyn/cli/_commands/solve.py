"""``neurodyn solve``: a static matrix equation from files."""

import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from neurodyn import io, plots
from neurodyn.cli._outputs import check_outputs, save_figure

_MOST_PRINTED = 36
_MODEL_NOTE = (
    "These matrices were taken for a {0} equation. If they are a state-space model, give "
    "--equation gramian or hankel; --equation {0} leaves out this note."
)


def command(
    files: Annotated[
        list[str],
        typer.Argument(
            help="A .npz or .mat file with the matrices by name, or one file for each (also .npy, "
            ".mtx or .csv): named as A.csv, given as A=any.csv or A=model.mat:K, or in order."
        ),
    ],
    equation: Annotated[
        str | None,
        typer.Option(
            help="One of those above. By default the names and shapes of the matrices decide."
        ),
    ] = None,
    method: Annotated[str, typer.Option(help="auto, schur, sign or roth.")] = "auto",
    report: Annotated[
        bool, typer.Option("--report", help="Also estimate the separation and the error.")
    ] = False,
    out: Annotated[
        Path | None, typer.Option(help="Write the result: .npz, .mat, .npy, .mtx, .csv or -.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw the result: .png, .svg or .pdf.")] = None,
) -> None:
    """Solve a Sylvester, Lyapunov, Stein or Riccati equation, or find a model's Gramian.

    \b
    sylvester         A X + X B = C
    lyapunov          A X E' + E X A' + Q = 0     E is optional
    stein             A X A' - E X E' + Q = 0     E is optional
    generalized       A X B + C X D = R
    riccati           X and the LQR gain K, from A, B, Q, R and optional S
    discrete-riccati  The same in discrete time
    lowrank           A X + X B = F G             gives Y and Z, with X = Y Z
    gramian           A X E' + E X A' + B B' = 0  gives Z, with X = Z Z'
    hankel            Hankel singular values of the model A, B, C and optional E
    """  # noqa: D301
    import numpy as np

    sources = [io.StaticProblem.source(each) for each in files]
    io.check_matrix_path(out)
    check_outputs([path for _, path in sources], figures=[plot], others=[out])
    problem = io.StaticProblem.read(sources, equation)
    if report and not problem.is_dense:
        raise ValueError(
            f"--report is for linear equations that give X itself, not {problem.kind}."
        )
    several = problem.kind == "lowrank" or any(np.ndim(M) > 2 for M in problem.matrices.values())
    holds_one = out is not None and out.suffix.lower() not in (".npz", ".mat")
    if several and holds_one:
        raise ValueError(f"{out} cannot hold several matrices; use .npz or .mat.")

    start = time.perf_counter()
    results, residual = problem.solve(method)
    seconds = time.perf_counter() - start
    shapes = ", ".join(f"{name} {'x'.join(map(str, M.shape))}" for name, M in results.items())
    lines = [f"{problem.kind}: {problem.formula}", f"found {shapes} in {seconds:.2g} s"]
    if residual is None:
        lines.append("largest: " + " ".join(f"{value:.6g}" for value in results["hankel"][:6]))
    else:
        lines.append(f"relative residual {residual:.1e}")
    if out is not None:
        io.write_matrices(out, {"X": results["X"]} if holds_one and "K" in results else results)
    shown = ["X", "K"] if out is None else ["K"] * holds_one
    small = {name: M for name, M in results.items() if name in shown and M.size <= _MOST_PRINTED}
    lines += [f"{name} =\n{M}" for name, M in small.items()]
    print(*lines, sep="\n", file=(summary := sys.stderr if str(out) == "-" else sys.stdout))
    if equation is None and problem.could_be_model:
        print(_MODEL_NOTE.format(problem.kind), file=sys.stderr)
    if report:
        _, _, separation, error = problem.report(results["X"])
        print(f"separation {separation:.2g}, error bound {error:.1e} (estimates)", file=summary)
    if plot is not None:
        save_figure(plots.plot_solution(results, problem.formula), plot)
