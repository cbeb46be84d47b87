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

from neurodyn._labels import is_labelled

_lock = threading.Lock()
_heard: dict[int, list[str]] = {}  # by thread, since a cluster's worker runs several jobs at once
_listening = contextlib.ExitStack()


class Outcome(NamedTuple):
    """What one job gave. `failure` and `warning` are empty if all went well."""

    row: int
    results: dict[str, Any]
    warning: str = ""
    failure: str = ""


def run_job(function: Callable[..., Any], job: tuple[int, dict[str, Any]]) -> Outcome:
    """Call `function` with the job's arguments, and report an error instead of raising it."""
    row, results, failure = job[0], {}, ""
    with _lasting_interrupts(), _collected_warnings() as heard:
        try:
            # Jobs in one process would otherwise see each other's changes to a learner or array.
            own_function, arguments = copy.deepcopy((function, job[1]))
            results = _as_results(own_function(**arguments))
        except (Exception, SystemExit) as error:
            failure = " ".join(f"{type(error).__name__}: {error}".split())
    return Outcome(row, results, " ".join(" ".join(heard[:1]).split()), failure)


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
    for kind in (bool, int, float, complex, str):
        if isinstance(value, kind):
            return kind(value)
    if value is not None:
        raise TypeError(
            f"{name} is a {type(value).__name__}, which does not fit in a cell of the table. "
            "Return a number, or a dict of numbers and strings."
        )
    return None


@contextlib.contextmanager
def _lasting_interrupts() -> Iterator[None]:
    """Raise Ctrl-C again if the job swallows it, as `identify` does: half a job is not a row."""
    usual = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(usual):
        yield
        return
    interrupted = threading.Event()

    def interrupt(number: int, frame: Any) -> None:
        interrupted.set()
        usual(number, frame)

    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
    if interrupted.is_set():
        raise KeyboardInterrupt


@contextlib.contextmanager
def _collected_warnings() -> Iterator[list[str]]:
    """Gather this thread's warnings. Filters belong to the process, so jobs share one change."""
    with _lock:
        if not _heard:
            _listening.enter_context(warnings.catch_warnings())
            for category in (UserWarning, RuntimeWarning):
                warnings.simplefilter("always", category)
            warnings.showwarning = _listener(warnings.showwarning)
        nested = threading.get_ident() in _heard
        heard = _heard.setdefault(threading.get_ident(), [])
    try:
        yield heard
    finally:
        with _lock:
            if not nested:
                del _heard[threading.get_ident()]
            if not _heard:
                _listening.close()


def _listener(show: Callable[..., None]) -> Callable[..., None]:
    def listen(message: Warning | str, *rest: Any) -> None:
        heard = _heard.get(threading.get_ident())
        if heard is None or not isinstance(message, UserWarning | RuntimeWarning):
            show(message, *rest)
        elif not heard:
            heard.append(str(message))

    return listen
