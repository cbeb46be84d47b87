"""Progress of long work, on stderr."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator

_QUIET_SECONDS = 1.0
_REDRAW_SECONDS = 0.1
_LOG_SECONDS = 10.0

Report = Callable[[float], None]


def progress(label: str, total: float | None) -> contextlib.AbstractContextManager[Report]:
    """Yield a function that takes the amount done so far; `total` is None if unknown.

    Short work shows nothing. Longer work draws a bar on a terminal, and writes a line now and then
    to a log.
    """
    return (_bar if sys.stderr.isatty() else _log)(label.capitalize(), total)


@contextlib.contextmanager
def _log(label: str, total: float | None) -> Iterator[Report]:
    due = 0.0

    def report(done: float) -> None:
        nonlocal due
        due = due or time.monotonic() + _LOG_SECONDS  # so a first compilation alone logs nothing
        if time.monotonic() >= due:
            amount = f"{done / total:.0%}" if total else f"{done:,.0f}"
            print(f"{label}: {amount}", file=sys.stderr)
            due = time.monotonic() + _LOG_SECONDS

    yield report


@contextlib.contextmanager
def _bar(label: str, total: float | None) -> Iterator[Report]:
    """Draw from another thread, so that the bar appears even before the first report."""
    latest, finished = [0.0], threading.Event()

    def draw() -> None:
        if finished.wait(_QUIET_SECONDS):
            return
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(label, total=total, completed=latest[0])  # type: ignore[arg-type]
            while not finished.wait(_REDRAW_SECONDS):
                bar.update(task, completed=latest[0])

    def report(done: float) -> None:
        latest[0] = done

    artist = threading.Thread(target=draw, daemon=True)
    artist.start()
    try:
        yield report
    finally:
        finished.set()
        artist.join()
