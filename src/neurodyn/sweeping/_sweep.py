"""`sweep`: run the jobs wherever the user says, and lose none of the finished ones."""

import contextlib
import copy
import dataclasses
import functools
import inspect
import pickle
import signal
import threading
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import BrokenExecutor
from typing import Any

import numpy as np

from neurodyn._cluster import FatalJobError
from neurodyn._parallel import Workers
from neurodyn._signals.labels import is_labelled
from neurodyn.errors import warn_caller
from neurodyn.io import FilePath
from neurodyn.sweeping._grid import SweepGrid
from neurodyn.sweeping._journal import Journal
from neurodyn.sweeping._result import JobOutcome, Sweep

_DIED = "The worker died: a crash, or too little memory."

_CELL_TYPES = (bool, int, float, complex, str)

_lock = threading.Lock()
_listeners = 0
_listening = contextlib.ExitStack()
_this_thread = threading.local()  # a cluster's worker runs several jobs at once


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
    grid = SweepGrid({} if settings is None else settings, seeds)
    pool = Workers(workers, processes=True)
    _check_takes(function, grid.axes)
    outcomes: dict[int, JobOutcome] = {}
    with pool, contextlib.ExitStack() as stack:
        keep = None
        if journal is not None:
            book = Journal(journal, function, grid)
            outcomes = {each.row: each for each in book.finished() if 0 <= each.row < grid.size}
            keep = stack.enter_context(book.appending())
        n_resumed = len(outcomes)
        waiting = [row for row in range(grid.size) if row not in outcomes]
        running = contextlib.closing(_run_rows(pool, function, grid, waiting))
        for outcome in stack.enter_context(running):
            outcomes[outcome.row] = outcome
            if keep:
                keep(outcome)
            if progress:
                progress(len(outcomes) / grid.size)
    result = Sweep(grid.columns(), [outcomes[row] for row in range(grid.size)], n_resumed)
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


def _run_rows(
    pool: Workers, function: Callable[..., Any], grid: SweepGrid, rows: list[int]
) -> Generator[JobOutcome, None, None]:
    """Yield an outcome for each of `rows`, in any order, even if some kill their workers."""
    under_way: set[int] = set()

    def jobs(group: list[int]) -> Iterator[tuple[int, dict[str, Any]]]:
        for row in group:
            under_way.add(row)
            yield row, grid.arguments(row)

    run, groups, unfinished = functools.partial(_run_job, function), [rows], set(rows)
    while groups:
        if not (group := groups.pop()):
            continue
        try:
            for outcome in pool.map(run, jobs(group), ordered=False):
                unfinished.remove(outcome.row)
                yield outcome
        except pickle.PicklingError as error:
            raise TypeError(
                "The function, or a value of a setting, cannot be pickled for the workers. Open "
                "files and the like inside the function, or give workers=1."
            ) from error
        except pickle.UnpicklingError as error:
            raise TypeError(
                f"The workers cannot load the function, or a value of a setting ({error}). Put the "
                "modules that these come from where the workers can import them, or give workers=1."
            ) from error
        except BrokenExecutor as error:
            # Locally, a death takes down all the jobs under way, and halving them finds the one to
            # blame. A cluster names a job, but it may only have been waiting on the workers that
            # died, so it is tried again alone.
            left = unfinished.intersection(group)
            suspects = (
                [error.job[0]] if isinstance(error, FatalJobError) else sorted(left & under_way)
            )
            under_way.clear()
            if len(group) == 1:
                yield JobOutcome(group[0], {}, failure=_DIED)
            else:
                groups += [sorted(left.difference(suspects)), suspects[1::2], suspects[::2]]


def _run_job(function: Callable[..., Any], job: tuple[int, dict[str, Any]]) -> JobOutcome:
    """Call `function` with a row's arguments, and report an error instead of raising it."""
    (row, arguments), results, failure = job, {}, ""
    with _noting_interrupts() as interrupts, _first_warning() as heard:
        try:
            # Jobs in one process would otherwise see each other's changes to a learner or array.
            arguments, function = copy.deepcopy((arguments, function))
            results = _as_results(function(**arguments))
        except (Exception, SystemExit) as error:
            failure = f"{type(error).__name__}: {error}"
    if interrupts:  # a job may swallow Ctrl-C, as `identify` does: half a job is not a row
        raise KeyboardInterrupt
    return JobOutcome(row, results, " ".join("".join(heard).split()), " ".join(failure.split()))


def _as_results(returned: Any) -> dict[str, Any]:
    if returned is None:
        return {}
    if dataclasses.is_dataclass(returned):
        named = {f.name: getattr(returned, f.name) for f in dataclasses.fields(returned)}
    elif hasattr(returned, "_asdict"):
        named = returned._asdict()
    elif isinstance(returned, Mapping) or is_labelled(returned):
        named = dict(returned.items())
    else:
        named = {"result": returned}
    return {str(name): _as_cell(value, name) for name, value in named.items()}


def _as_cell(value: Any, name: object) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        value = value.item()
    kind: Any
    for kind in _CELL_TYPES:
        if isinstance(value, kind):
            return kind(value)
    if value is not None:
        raise TypeError(
            f"{name} is a {type(value).__name__}, which does not fit in a cell of the table. "
            "Return a number, or a dict of numbers and strings."
        )
    return None


@contextlib.contextmanager
def _noting_interrupts() -> Iterator[list[int]]:
    """Yield a list that gains an entry at each Ctrl-C."""
    usual, interrupts = signal.getsignal(signal.SIGINT), list[int]()
    if threading.current_thread() is not threading.main_thread() or not callable(usual):
        yield interrupts
        return

    def interrupt(number: int, frame: Any) -> None:
        interrupts.append(number)
        usual(number, frame)

    signal.signal(signal.SIGINT, interrupt)
    try:
        yield interrupts
    finally:
        signal.signal(signal.SIGINT, usual)


@contextlib.contextmanager
def _first_warning() -> Iterator[list[str]]:
    """Yield a list that gets this thread's first warning.

    Filters belong to the process, so all the threads that listen share one change to them.
    """
    global _listeners
    outer, _this_thread.heard = getattr(_this_thread, "heard", None), []
    with _lock:
        if not _listeners:
            _listening.enter_context(warnings.catch_warnings())
            for category in (UserWarning, RuntimeWarning):
                warnings.simplefilter("always", category)
            warnings.showwarning = _listener(warnings.showwarning)
        _listeners += 1
    try:
        yield _this_thread.heard
    finally:
        _this_thread.heard = outer
        with _lock:
            _listeners -= 1
            if not _listeners:
                _listening.close()


def _listener(show: Callable[..., None]) -> Callable[..., None]:
    def listen(message: Warning | str, *rest: Any) -> None:
        heard = getattr(_this_thread, "heard", None)
        if heard is None or not isinstance(message, UserWarning | RuntimeWarning):
            show(message, *rest)
        elif not heard:
            heard.append(str(message))

    return listen
