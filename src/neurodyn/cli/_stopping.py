"""Ending a live pipe by a signal, as if its input had ended."""

import functools
import io
import os
import queue
import re
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., None])

_SIGNALS = [getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGBREAK") if hasattr(signal, n)]
_PIECE_BYTES, _PIECES_QUEUED, _POLL_SECONDS = 2**16, 16, 0.05
_LINE_END = re.compile(rb".*[\r\n]\0?", re.DOTALL)  # the zero is UTF-16's


def ends_input_on_signal(command: F) -> F:
    """Let SIGINT or SIGTERM end a command's standard input, so that it writes all that it has.

    A second signal has its usual effect.
    """

    @functools.wraps(command)
    def run(**options: Any) -> None:
        given = sys.stdin
        if "-" not in (options["file"], options.get("desired_file")) or not _is_live(given):
            return command(**options)
        pipe = _Pipe(given.fileno())
        usual = {number: signal.getsignal(number) for number in _SIGNALS}

        def restore() -> None:
            for number, handler in usual.items():
                signal.signal(number, handler)

        def stop(number: int, _: object) -> None:
            restore()
            pipe.stopped_by = signal.Signals(number).name

        try:
            for number in usual:
                signal.signal(number, stop)
            sys.stdin = io.TextIOWrapper(io.BufferedReader(pipe))
            return command(**options)
        finally:
            sys.stdin = given
            restore()

    return cast(F, run)


def _is_live(stream: Any) -> bool:
    try:
        stream.fileno()
    except (AttributeError, OSError):
        return False
    return not stream.seekable() and threading.current_thread() is threading.main_thread()


class _Pipe(io.RawIOBase):
    """Whole lines from a pipe. A thread reads them, as a signal cannot wake a read on Windows."""

    def __init__(self, descriptor: int) -> None:
        self.stopped_by: str | None = None
        self._pieces = queue.Queue[bytes](_PIECES_QUEUED)
        self._held, self._has_ended = b"", False
        self._n_left = 3 * _PIECES_QUEUED  # after a signal: enough for what was sent before it
        threading.Thread(target=self._read, args=[descriptor], daemon=True).start()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._has_ended and len(self._held) < len(buffer):
            if self._held and self._pieces.empty():
                break
            try:
                self._held += (piece := self._pieces.get(timeout=_POLL_SECONDS))
                self._has_ended = not piece
                self._n_left -= bool(self.stopped_by)
            except queue.Empty:
                self._n_left *= not self.stopped_by
            if not self._n_left:
                self._has_ended = True
                print(f"note: {self.stopped_by} ends the input here.", file=sys.stderr)
        given, self._held = self._held[: len(buffer)], self._held[len(buffer) :]
        buffer[: len(given)] = given
        return len(given)

    def _read(self, descriptor: int) -> None:
        rest = b""
        try:
            while data := os.read(descriptor, _PIECE_BYTES):
                # A row that a signal cuts short must not be read as a shorter number.
                lines = _LINE_END.match(data)
                if lines or len(rest) > _PIECES_QUEUED * _PIECE_BYTES:
                    end = lines.end() if lines else len(data)
                    self._pieces.put(rest + data[:end])
                    rest, data = b"", data[end:]
                rest += data
            if rest and not self.stopped_by:
                self._pieces.put(rest)
        finally:
            self._pieces.put(b"")
