"""Independent jobs, run through joblib on local cores, or on a Dask cluster."""

import contextlib
import functools
import os
import pickle
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import BrokenExecutor
from typing import Any, TypeVar

from neurodyn._checks import as_count
from neurodyn._cluster import Cluster
from neurodyn._threads import single_threaded_blas

Job = TypeVar("Job")
Result = TypeVar("Result")

_WATCH_SECONDS = 0.5


class Workers:
    """A place to run jobs, open for the length of a ``with`` block.

    Every job gets one BLAS thread, so its rounding is the same with any number of workers.

    Parameters
    ----------
    workers : int, str or None
        How many local cores to use (None for all), or the address of a Dask scheduler.
    processes : bool
        Use local processes instead of threads, for jobs that hold the GIL. Quick jobs then travel
        in batches.

    Examples
    --------
    >>> with Workers(2) as workers:
    ...     list(workers.map(abs, [-1, -2, 3]))
    [1, 2, 3]
    """

    def __init__(self, workers: int | str | None = None, *, processes: bool = False) -> None:
        if isinstance(workers, str) and ":" not in workers:
            workers = _as_number(workers)
        self._address = workers if isinstance(workers, str) else None
        self._count = -1 if workers is None or self._address else as_count(workers, "workers")
        self._processes = processes
        self._cluster: Cluster | None = None
        self._resources = contextlib.ExitStack()

    def __enter__(self) -> "Workers":
        if self._address is not None:
            self._cluster = Cluster(self._address)
            self._resources.callback(self._cluster.close)
        self._resources.enter_context(single_threaded_blas())
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def map(
        self, function: Callable[[Job], Result], jobs: Iterable[Job], *, ordered: bool = True
    ) -> Generator[Result, None, None]:
        """Yield ``function(job)`` for each job: in their order, or else as they finish.

        Raises
        ------
        BrokenExecutor
            If a job kills its worker.
        PicklingError, UnpicklingError
            If `function` or a job cannot be sent to another process, or rebuilt there.
        """
        run = functools.partial(_run_job, function)
        if self._cluster is not None:
            yield from self._cluster.map(run, jobs, ordered=ordered)
            return
        from joblib import Parallel, delayed
        from joblib.externals.loky.process_executor import TerminatedWorkerError

        settings = _process_settings() if self._processes else {"backend": "threading"}
        kind = "generator" if ordered else "generator_unordered"
        try:
            yield from Parallel(self._count, return_as=kind, **settings)(map(delayed(run), jobs))
        except BrokenExecutor as error:
            if isinstance(error, TerminatedWorkerError) or error.__cause__ is None:
                raise
            # The pool also breaks if a worker cannot unpickle a job. The cause is its traceback.
            lines = str(error.__cause__).strip('"\n').splitlines()
            raise pickle.UnpicklingError(lines[-1]) from error


def _process_settings() -> dict[str, Any]:
    """Return the settings under which a job sees what it would see in this process."""
    return {
        "backend": "loky",
        "max_nbytes": None,  # or large arrays would arrive as read-only memory maps
        "initializer": _follow_parent,
        # Idle workers are reused only while these are equal. They inherit the last two at birth.
        "initargs": (os.getpid(), os.getcwd(), tuple(sys.path)),
    }


def _follow_parent(parent_id: int, *_: object) -> None:
    """Make a worker end with the process that started it, even if that is killed outright."""
    import psutil

    def watch() -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            parent = psutil.Process(parent_id)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(_WATCH_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _run_job(function: Callable[[Job], Result], job: Job) -> Result:
    with single_threaded_blas():
        return function(job)


def _as_number(workers: str) -> int:
    try:
        return int(workers)
    except ValueError:
        raise ValueError(
            "workers must be a number of local cores, or a Dask scheduler's address such as "
            f"tcp://host:8786, but it is {workers!r}."
        ) from None
