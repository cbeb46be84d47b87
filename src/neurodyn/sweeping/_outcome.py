"""Jobs, from their arguments to rows of plain values, whatever goes wrong in them."""

import contextlib
import copy
import dataclasses
import signal
import threading
import types
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any

import numpy as np

from neurodyn._signals.labels import is_labelled
from neurodyn.sweeping._grid import Jobs

_CELL_TYPES = (bool, int, float, complex, str)
_NEVER_COPIED = {*_CELL_TYPES, types.NoneType, types.FunctionType}

_lock = threading.Lock()
_listeners = 0
_listening = contextlib.ExitStack()
_this_thread = threading.local()  # a cluster's worker runs several jobs at once


# A job's row, results, warning and failure; the last two are empty if all went well. A plain tuple
# is made and pickled several times quicker than a named one.
Outcome = tuple[int, dict[str, Any], str, str]


def run_jobs(function: Callable[..., Any], jobs: Jobs) -> Generator[Outcome, None, None]:
    """Call `function` with each job's arguments, and report an error instead of raising it."""
    kinds = {type(function)}.union(*(map(type, values) for values in jobs.settings.values()))
    needs_copies, names = not kinds <= _NEVER_COPIED, list(jobs.settings)
    with _noting_interrupts() as interrupts, contextlib.ExitStack() as listening:
        filters = None
        for row, values in zip(jobs.rows, zip(*jobs.settings.values(), strict=True), strict=True):
            if warnings.filters != filters:  # at first, and after a job has set filters of its own
                listening.close()
                listening.enter_context(_diverted_warnings())
                filters = warnings.filters[:]
            outcome = _run_job(row, function, dict(zip(names, values)), needs_copies)  # noqa: B905
            if interrupts:  # a job may swallow Ctrl-C, as `identify` does: half a job is not a row
                raise KeyboardInterrupt
            yield outcome


def _run_job(
    row: int, function: Callable[..., Any], arguments: dict[str, Any], needs_copies: bool
) -> Outcome:
    results, failure = {}, ""
    heard: list[str] = []
    outer, _this_thread.heard = getattr(_this_thread, "heard", None), heard
    try:
        # Jobs in one process would otherwise see each other's changes to a learner or array.
        if needs_copies:
            arguments, function = copy.deepcopy((arguments, function))
        results = _as_results(function(**arguments))
    except (Exception, SystemExit) as error:
        failure = " ".join(f"{type(error).__name__}: {error}".split())
    finally:
        _this_thread.heard = outer
    return row, results, " ".join(heard[0].split()) if heard else "", failure


def _as_results(returned: Any) -> dict[str, Any]:
    if returned is None:
        return {}
    if type(returned) in _CELL_TYPES:
        return {"result": returned}
    if type(returned) is dict:
        named = returned
    elif dataclasses.is_dataclass(returned):
        named = {f.name: getattr(returned, f.name) for f in dataclasses.fields(returned)}
    elif hasattr(returned, "_asdict"):
        named = returned._asdict()
    elif isinstance(returned, Mapping) or is_labelled(returned):
        named = dict(returned.items())
    else:
        named = {"result": returned}
    return {str(name): _as_cell(value, name) for name, value in named.items()}


def _as_cell(value: Any, name: object) -> Any:
    if type(value) in _CELL_TYPES:
        return value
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
def _diverted_warnings() -> Iterator[None]:
    """Send warnings to their jobs. Filters belong to the process, so threads share one change."""
    global _listeners
    with _lock:
        if not _listeners:
            _listening.enter_context(warnings.catch_warnings())
            for category in (UserWarning, RuntimeWarning):
                warnings.simplefilter("always", category)
            warnings.showwarning = _listener(warnings.showwarning)
        _listeners += 1
    try:
        yield
    finally:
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
