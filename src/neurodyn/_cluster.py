"""A joblib backend for a Dask cluster, which outlives the loss of its workers.

joblib's own backend waits for ever once Dask gives up on a job, leaves large arguments on one
worker, with which they are lost, and runs the jobs locally if the cluster has a single thread.
"""

import concurrent.futures
import weakref
from collections.abc import Callable
from typing import Any

from joblib.parallel import ParallelBackendBase

_CONNECT_SECONDS = 10
_LEAST_SLOTS = 32  # so that workers which join later find jobs waiting


class FatalJobError(concurrent.futures.BrokenExecutor):
    """The scheduler gave up on `job`, having seen several workers die while they ran it."""

    def __init__(self, job: Any) -> None:
        super().__init__("A job killed every worker that tried it.")
        self.job = job


class Cluster(ParallelBackendBase):
    """The cluster whose scheduler is at `address`, until `close`."""

    supports_retrieve_callback = True

    def __init__(self, address: str) -> None:
        super().__init__(nesting_level=0)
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
        self._futures: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

    def close(self) -> None:
        """Disconnect, which cancels whatever is left."""
        self._client.close()

    def effective_n_jobs(self, n_jobs: int) -> int:
        """Return how many jobs to keep under way."""
        return max(_LEAST_SLOTS, sum(self._client.nthreads().values()))

    def submit(self, func: Callable[[], Any], callback: Callable[[Any], None]) -> Any:
        """Hand a batch to the scheduler, which reruns it elsewhere if its worker is lost."""
        future = self._client.submit(func, pure=False)
        self._futures[future] = func
        future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, future: Any) -> Any:
        """Return a batch's results, and raise as a pool of local processes would."""
        from distributed import KilledWorker

        try:
            return future.result()
        except KilledWorker as error:
            ((_, (*_, job), _),) = self._futures[future].items
            raise FatalJobError(job) from error
        except concurrent.futures.CancelledError as error:
            raise ConnectionError("The connection to the Dask scheduler was lost.") from error

    def abort_everything(self, ensure_ready: bool = True) -> None:
        """Cancel the batches under way."""
        if self._client.status == "running":
            self._client.cancel(list(self._futures))
