"""Independent jobs, run through joblib on local cores or on a Dask cluster."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from neurodyn._checks import as_count
from neurodyn._threads import single_threaded_blas

Job = TypeVar("Job")
Result = TypeVar("Result")


class Workers:
    """A place to run jobs, open for the length of a ``with`` block.

    Every job gets one BLAS thread, so its rounding is the same with any number of workers.

    Parameters
    ----------
    workers : int, str or None
        How many local cores to use (None for all), or the address of a Dask scheduler.
    processes : bool
        Use local processes instead of threads, for jobs that hold the GIL.

    Attributes
    ----------
    is_caller : bool
        Whether the only worker is the thread that asks for the results.

    Examples
    --------
    >>> with Workers(2) as workers:
    ...     list(workers.map(abs, [-1, -2, 3]))
    [1, 2, 3]
    """

    def __init__(self, workers: int | str | None = None, *, processes: bool = False) -> None:
        if isinstance(workers, str) and ":" not in workers:
            workers = _as_number(workers)
        if isinstance(workers, str):
            self._settings: dict[str, Any] = {"n_jobs": -1}
        else:
            count = -1 if workers is None else as_count(workers, "workers")
            self._settings = {"backend": "loky" if processes else "threading", "n_jobs": count}
        self._address = workers if isinstance(workers, str) else None
        self.is_caller = workers == 1
        self._resources = contextlib.ExitStack()

    def __enter__(self) -> "Workers":
        if self._address is not None:
            from neurodyn._cluster import Cluster

            cluster = contextlib.closing(Cluster(self._address))
            self._settings["backend"] = self._resources.enter_context(cluster)
        self._resources.enter_context(single_threaded_blas())
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def most_under_way(self) -> int:
        """Return how many jobs `map` can have drawn that have not yet ended."""
        from joblib import effective_n_jobs, parallel_config

        with parallel_config(**self._settings):
            return 3 * effective_n_jobs(self._settings["n_jobs"])

    def map(
        self, function: Callable[[Job], Result], jobs: Iterable[Job], *, ordered: bool = True
    ) -> Iterator[Result]:
        """Yield ``function(job)`` for each job: in their order, or else as they finish.

        Processes and clusters need `function` and the jobs to be picklable, and raise
        ``BrokenExecutor`` if a job kills its worker.
        """
        from joblib import Parallel, delayed, parallel_config

        with parallel_config(**self._settings):
            run = Parallel(
                return_as="generator" if ordered else "generator_unordered", batch_size=1
            )
        return run(delayed(_run_job)(function, job) for job in jobs)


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
