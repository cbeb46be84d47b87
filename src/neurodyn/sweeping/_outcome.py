"""One job, from its arguments to a row of plain values, whatever goes wrong in it."""

import contextlib
import copy
import dataclasses
import signal
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from neurodyn._signals.labels import is_labelled

_CELL_TYPES = (bool, int, float, complex, str)

_lock = threading.Lock()
_listeners = 0
_listening = contextlib.ExitStack()
_this_thread = threading.local()  # a cluster's worker runs several jobs at once


class JobOutcome(NamedTuple):
    """What became of the job in one row. The last two are empty if all went well."""

    row: int
    results: dict[str, Any]
    warning: str = ""
    failure: str = ""


def run_job(function: Callable[..., Any], job: tuple[int, dict[str, Any]]) -> JobOutcome:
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
