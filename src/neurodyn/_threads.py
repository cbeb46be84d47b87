"""Who gets the cores: BLAS's own threads, or two of ours with one BLAS thread each."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

First = TypeVar("First")
Second = TypeVar("Second")

_lock = threading.Lock()
_here = threading.local()
_AS_IT_IS = contextlib.nullcontext()


@functools.cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the controller looks)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def blas_threads() -> int:
    """Return how many threads the user's settings give to BLAS at present."""
    return max((library.num_threads for library in _blas().lib_controllers), default=1)


@contextlib.contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Limit BLAS to one thread, and then restore its setting.

    The setting belongs to the process with some libraries, and to the thread with others. Both
    come out right if a thread undoes only its own change, and makes none while it sees a limit.
    """
    changes = contextlib.ExitStack()
    try:
        with _lock:
            if blas_threads() > 1:
                changes.enter_context(_blas().limit(limits=1))
        yield
    finally:
        with _lock:
            changes.close()


@contextlib.contextmanager
def own_threads() -> Iterator[None]:
    """Keep BLAS on one thread, and leave any second core that it was allowed to `both`.

    BLAS's threads spin for a while after a product. They would take a core from the two reductions
    of the next equation, which at medium sizes costs more than they save.
    """
    before = has_spare_core()
    _here.spare = before or blas_threads() > 1
    try:
        with single_threaded_blas():
            yield
    finally:
        _here.spare = before


def own_threads_if(wanted: bool) -> contextlib.AbstractContextManager[None]:
    """Return `own_threads` if it is wanted, or else a context that costs next to nothing."""
    return own_threads() if wanted else _AS_IT_IS


def has_spare_core() -> bool:
    """Say whether this thread is within `own_threads`, and the user allows two."""
    return getattr(_here, "spare", False)


def both(first: Callable[[], First], second: Callable[[], Second]) -> tuple[First, Second]:
    """Return the results of two jobs that release the GIL.

    They run at once, on one BLAS thread each, if the user's BLAS setting allows two threads, and
    otherwise in turn. If both fail, the error of `first` is raised.

    Examples
    --------
    >>> both(lambda: 1, lambda: 2)
    (1, 2)
    """
    if not has_spare_core() and blas_threads() < 2:
        return first(), second()

    def run_second() -> Second:
        with single_threaded_blas():
            return second()

    # A lasting pool would save a few microseconds, but its thread would not survive a fork.
    with single_threaded_blas(), ThreadPoolExecutor(1) as pool:
        later = pool.submit(run_second)
        return first(), later.result()
