"""`sweep`: run the jobs wherever the user says, and lose none of the finished ones."""

import contextlib
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from neurodyn import __version__
from neurodyn._parallel import Workers
from neurodyn.errors import warn_caller
from neurodyn.io import FilePath
from neurodyn.sweeping._dispatch import run_rows
from neurodyn.sweeping._grid import Grid
from neurodyn.sweeping._journal import Journal
from neurodyn.sweeping._result import Outcomes, Sweep


def sweep(
    function: Callable[..., Any],
    settings: Mapping[str, Any] | None = None,
    *,
    seeds: int | Iterable[int] | None = None,
    workers: int | str | None = None,
    journal: FilePath | None = None,
    progress: Callable[[float], None] | None = None,
) -> Sweep:
    """Call `function` with every combination of `settings`, in parallel, and tabulate the results.

    Each job gets its own copy of its arguments and one BLAS thread, so the table is the same with
    any number of workers, as long as random numbers come from `seed`. A job that raises, or kills
    its worker, gets a row that says so, and the rest go on.

    Parameters
    ----------
    function : callable
        Takes the settings as keywords, and returns a number, or a dict or named tuple of numbers
        and strings. Bind what does not vary with `functools.partial`.
    settings : dict
        The values of each setting, as a list. For a fleet, give a dict from names to data, or a
        DataFrame for one job on each column; the table then shows the names.
    seeds : int or iterable of int, optional
        Repeat each combination with ``seed=0, 1, ...``, or with these. All combinations get the
        same seeds, so they can be compared run for run.
    workers : int or str, optional
        How many processes to use (default: one for each core), or the address of a Dask scheduler.
        With 1, the jobs run in this process.
    journal : str or path, optional
        A file that keeps each row as it finishes. The same call then runs only the missing and
        failed rows. A journal of another function, or other settings or data, is refused.
    progress : callable, optional
        Called after each job with the share that is done.

    Examples
    --------
    >>> sweep(lambda a, b: {"sum": a + b}, {"a": [1, 2], "b": [10]}, workers=1).table
       a   b  sum
    0  1  10   11
    1  2  10   12
    """
    grid, pool = Grid({} if settings is None else settings, seeds), Workers(workers, processes=True)
    _check_takes(function, grid.axes)
    outcomes = Outcomes(grid.size)
    with pool, contextlib.ExitStack() as stack:
        keep = None
        if journal is not None:
            book = Journal(journal, _identity(function, grid))
            outcomes.add(each for each in book.finished() if 0 <= each[0] < grid.size)
            keep = stack.enter_context(book.appending())
        waiting = outcomes.missing()
        n_done = n_resumed = grid.size - len(waiting)
        running = contextlib.closing(run_rows(pool, function, grid, waiting))
        for batch in stack.enter_context(running):
            outcomes.add(batch)
            if keep:
                keep(batch)
            if progress:
                for count in range(n_done + 1, n_done + len(batch) + 1):
                    progress(count / grid.size)
            n_done += len(batch)
    result = Sweep(grid.columns(), outcomes, n_resumed)
    for trouble in result.troubles():
        warn_caller(trouble, UserWarning)
    return result


def _check_takes(function: Callable[..., Any], names: Iterable[str]) -> None:
    if not callable(function):
        raise TypeError(f"function must be callable, not {function!r}.")
    try:
        inspect.signature(function).bind(**dict.fromkeys(names))
    except TypeError as error:
        raise TypeError(f"function cannot be called with {', '.join(names)}: {error}.") from None
    except ValueError:  # a compiled function may have no signature
        pass


def _identity(function: Callable[..., Any], grid: Grid) -> dict[str, str]:
    from neurodyn.sweeping._identity import fingerprint

    axes = {f"the values of {name}": fingerprint(axis) for name, axis in grid.axes.items()}
    return {"neurodyn's version": __version__, "the job": fingerprint(function), **axes}
