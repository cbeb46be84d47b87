"""``neurodyn compile``: fill the cache of machine code ahead of its first use."""

import time
from typing import Annotated

import typer

from neurodyn.cli._progress import progress


def command(
    features: Annotated[
        list[str] | None,
        typer.Argument(
            help="Any of tracking, qp, solving, learning, forecasting, identification, "
            "control and arm. Default: all.",
            metavar="FEATURE",
        ),
    ] = None,
    workers: Annotated[
        int | None, typer.Option(help="A number of cores. Default: all.", metavar="N")
    ] = None,
) -> None:
    """Compile now, on all cores, so that first runs start at once."""
    from neurodyn._checks import as_choice
    from neurodyn._native.cache import writable_folder
    from neurodyn._parallel import Workers
    from neurodyn.cli._rehearsals import REHEARSALS, rehearse

    wanted = {as_choice(name, "A feature", REHEARSALS) for name in features or REHEARSALS}
    names = [name for name in REHEARSALS if name in wanted]
    jobs = [(name, index) for name in names for index in range(len(REHEARSALS[name]))]
    folder, start = writable_folder(), time.monotonic()
    with Workers(workers, processes=True) as pool, progress("Compiling", len(jobs)) as report:
        for done, _ in enumerate(pool.map(rehearse, jobs, ordered=False), 1):
            report(done)
    print(f"Compiled {', '.join(names)} in {time.monotonic() - start:.0f} s, into {folder}.")
