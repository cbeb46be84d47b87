"""Temporary single-threaded BLAS that is safe to ask for from several threads at once."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

_lock = threading.Lock()
_holders = 0
_limiter: Any = None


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
    """Limit BLAS to one thread, and restore its setting when the last holder leaves.

    The setting belongs to the whole process, so holders are counted: restoring it one by one
    would leave the limit in place whenever two of them overlap.
    """
    global _holders, _limiter
    with _lock:
        if _holders == 0:
            _limiter = _blas().limit(limits=1)
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if _holders == 0:
                _limiter.restore_original_limits()
