"""Two jobs at once, for work that BLAS's own threads do not speed up."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

from neurodyn._threads import blas_threads, single_threaded_blas

First = TypeVar("First")
Second = TypeVar("Second")


def both(first: Callable[[], First], second: Callable[[], Second]) -> tuple[First, Second]:
    """Return the results of two jobs that release the GIL.

    They run at once, on one BLAS thread each, if the user's BLAS setting allows two threads, and
    otherwise in turn. If both fail, the error of `first` is raised.

    Examples
    --------
    >>> both(lambda: 1, lambda: 2)
    (1, 2)
    """
    if blas_threads() < 2:
        return first(), second()
    results: list[Any] = []
    errors: list[BaseException] = []

    def run_second() -> None:
        try:
            results.append(second())
        except BaseException as error:
            errors.append(error)

    # A pool would save a few microseconds, but its thread would not survive a fork.
    worker = threading.Thread(target=run_second)
    with single_threaded_blas():
        worker.start()
        try:
            result = first()
        finally:
            worker.join()
    if errors:
        raise errors[0]
    return result, results[0]
