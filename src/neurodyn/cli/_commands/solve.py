"""``neurodyn solve``: a static matrix equation from files."""

import re
import sys
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from neurodyn import io

_LETTERS = "ABCDEFGQR"
_NAMED = re.compile(rf"([{_LETTERS}])=(.+)")
_KIND_BY_COUNT = {2: "lyapunov", 3: "sylvester", 4: "lowrank", 5: "generalized"}
_MOST_PRINTED = 36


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
            help="sylvester, lyapunov, stein, generalized, lowrank, gramian or hankel. "
            "By default the names of the matrices decide."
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
    """Solve a Sylvester, Lyapunov or Stein equation, or find a model's Gramian.

    \b
    sylvester    A X + X B = C
    lyapunov     A X E' + E X A' + Q = 0     E is optional
    stein        A X A' - E X E' + Q = 0     E is optional
    generalized  A X B + C X D = R
    lowrank      A X + X B = F G             gives Y and Z, with X = Y Z
    gramian      A X E' + E X A' + B B' = 0  gives Z, with X = Z Z'
    hankel       Hankel singular values of the model A, B, C and optional E
    """  # noqa: D301
    import numpy as np

    from neurodyn.equations import Problem

    sources = [(m[1], m[2]) if (m := _NAMED.fullmatch(each)) else (None, each) for each in files]
    io.check_matrix_path(out)
    io.check_outputs([out, plot], inputs=[path for _, path in sources])
    if plot is not None:
        from neurodyn.plots.canvas import check_figure_path

        check_figure_path(plot)
    problem = Problem.of(_read(sources, equation), equation)
    if report and not problem.is_dense:
        raise ValueError(f"--report needs X itself, which {problem.kind} does not form.")
    several = problem.kind == "lowrank" or any(np.ndim(M) > 2 for M in problem.matrices.values())
    if out is not None and several and out.suffix.lower() not in (".npz", ".mat"):
        raise ValueError(f"{out} cannot hold several matrices; use .npz or .mat.")

    start = time.perf_counter()
    results = problem.solve(method)
    seconds = time.perf_counter() - start
    shapes = ", ".join(f"{name} {'x'.join(map(str, M.shape))}" for name, M in results.items())
    lines = [f"{problem.kind}: {problem.formula}", f"found {shapes} in {seconds:.2g} s"]
    if problem.kind == "hankel":
        lines.append("largest: " + " ".join(f"{value:.6g}" for value in results["hankel"][:6]))
    else:
        lines.append(f"relative residual {problem.residual(results):.1e}")
    if out is not None:
        io.write_matrices(out, results)
    elif "X" in results and results["X"].size <= _MOST_PRINTED:
        lines.append(f"X =\n{results['X']}")
    print(*lines, sep="\n", file=(summary := sys.stderr if str(out) == "-" else sys.stdout))
    if report:
        _, _, separation, error = problem.report(results["X"])
        print(f"separation {separation:.2g}, error bound {error:.1e} (estimates)", file=summary)
    if plot is not None:
        from neurodyn.plots import plot_solution
        from neurodyn.plots.canvas import save_figure

        save_figure(plot_solution(results, problem.formula), plot)


def _read(sources: list[tuple[str | None, str]], equation: str | None) -> dict[str, Any]:
    """Return the matrices by letter; a name given on the command line outranks one in a file."""
    from neurodyn.equations import Problem

    named = {letter: io.read_matrix(path) for letter, path in sources if letter}
    contents = [(path, io.read_matrices(path)) for letter, path in sources if not letter]
    found: dict[str, Any] = {}
    for path, matrices in contents:
        for letter in _LETTERS:
            matrix = None if letter in named else io.pick(matrices, letter, path, required=False)
            if matrix is not None and found.setdefault(letter, matrix) is not matrix:
                raise ValueError(f"Two files hold {letter}; choose one with {letter}=FILE.")
    singles = [next(iter(matrices.values())) for _, matrices in contents if len(matrices) == 1]
    if found or named or len(singles) < max(2, len(contents)):
        return found | named
    letters = Problem.letters(equation or _KIND_BY_COUNT.get(len(singles), "generalized"))
    if len(singles) > len(letters):
        raise ValueError(f"There are {len(singles)} files for the matrices {', '.join(letters)}.")
    return dict(zip(letters, singles, strict=False))
