"""Progress of long work, on stderr."""

import contextlib
import time
from collections.abc import Callable, Iterator

_QUIET_SECONDS = 1.0
_LOG_SECONDS = 10.0


@contextlib.contextmanager
def progress(label: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the amount done so far; `total` is None if unknown.

    Short work shows nothing. Longer work draws a bar on a terminal, and writes a line now and then
    to a log.
    """
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    bar = Progress(console=console, transient=True, redirect_stdout=False)
    task = bar.add_task(label, total=total)
    due = time.monotonic() + (_QUIET_SECONDS if console.is_terminal else _LOG_SECONDS)

    def report(done: float) -> None:
        nonlocal due
        bar.update(task, completed=done)
        if time.monotonic() < due:
            return
        if console.is_terminal:
            bar.start()
        else:
            console.out(f"{label}: {done / total:.0%}" if total else f"{label}: {done:,.0f}")
            due = time.monotonic() + _LOG_SECONDS

    try:
        yield report
    finally:
        if bar.live.is_started:
            bar.stop()
