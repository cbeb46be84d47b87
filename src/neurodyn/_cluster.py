"""Jobs on a Dask cluster, which outlives the loss of its workers.

joblib's Dask backend waits for ever once Dask gives up on a job, leaves large arguments on one
worker, with which they are lost, and runs the jobs locally if the cluster has a single thread.
"""

import concurrent.futures
import itertools
import pickle
import traceback
from collections.abc import Callable, Iterable, Iterator
from typing import Any

_CONNECT_SECONDS = 10
_LEAST_UNDER_WAY = 64  # so that workers which join later find jobs waiting


class FatalJobError(concurrent.futures.BrokenExecutor):
    """The scheduler gave up on `job`, having seen several workers die while they ran it."""

    def __init__(self, job: Any) -> None:
        super().__init__("A job killed every worker that tried it.")
        self.job = job


class Cluster:
    """The cluster whose scheduler is at `address`, until `close`."""

    def __init__(self, address: str) -> None:
        try:
            from distributed import Client
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(
                "Running on a cluster needs Dask: pip install 'neurodyn[dask]'."
            ) from error
        try:
            self._client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ConnectionError(
                f"No Dask scheduler answers at {address!r}. Give workers as a number of local "
                "cores, or as an address such as tcp://host:8786."
            ) from error

    def close(self) -> None:
        """Disconnect, which cancels whatever is left."""
        self._client.close()

    def map(
        self, function: Callable[[Any], Any], jobs: Iterable[Any], *, ordered: bool
    ) -> Iterator[Any]:
        """Do `Workers.map`. The scheduler runs a job again elsewhere if its worker is lost."""
        from distributed import KilledWorker, as_completed

        waiting, under_way = iter(jobs), dict[Any, Any]()  # each future's job, oldest first
        finishing = as_completed(loop=self._client.loop)
        most = max(_LEAST_UNDER_WAY, 2 * sum(self._client.nthreads().values()))
        try:
            while True:
                for job in itertools.islice(waiting, most - len(under_way)):
                    future = self._client.submit(
                        _unpickle_and_run, _pickled(function, job), pure=False
                    )
                    under_way[future] = job
                    if not ordered:
                        finishing.add(future)
                if not under_way:
                    return
                future = next(iter(under_way) if ordered else finishing)
                job = under_way.pop(future)
                yield future.result()
        except KilledWorker as error:
            raise FatalJobError(job) from error
        except concurrent.futures.CancelledError as error:
            raise ConnectionError("The connection to the Dask scheduler was lost.") from error
        finally:
            if self._client.status == "running":
                self._client.cancel(list(under_way))


def _pickled(function: Callable[[Any], Any], job: Any) -> bytes:
    """Hide a job from the scheduler, which would otherwise have to import all that it names."""
    import cloudpickle  # type: ignore[import-untyped]  # it comes with Dask

    try:
        return cloudpickle.dumps((function, job))
    except Exception as error:
        raise pickle.PicklingError(str(error)) from error


def _unpickle_and_run(pickled: bytes) -> Any:
    try:
        function, job = pickle.loads(pickled)
    except Exception as error:
        raise pickle.UnpicklingError(traceback.format_exception_only(error)[0].strip()) from error
    return function(job)
