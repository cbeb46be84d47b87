"""Timing, memory measurement and tables, for every suite."""

import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np


class Comparison(NamedTuple):
    """Seconds that neurodyn and each peer took for the same work."""

    case: str
    ours: float
    peers: Mapping[str, float]
    target: float | None = None
    note: str = ""


def best_time(work: Callable[[], object], *, budget: float = 0.3, repeats: int = 3) -> float:
    """Return the least wall time of one call, over `repeats` or more batches after a warm-up."""
    work()
    first = _time_batch(work, 1)
    calls = max(1, int(2e-3 / max(first, 1e-7)))
    times, stop = [first], time.perf_counter() + budget
    while len(times) < repeats or time.perf_counter() < stop:
        times.append(_time_batch(work, calls))
    return min(times)


def _time_batch(work: Callable[[], object], calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        work()
    return (time.perf_counter() - start) / calls


def latency(step: Callable[..., object], samples: Iterable[Sequence[object]]) -> str:
    """Call `step` on each sample, and describe the median and 99.9th percentile of its time."""
    clock, times = time.perf_counter, []
    for sample in samples:
        start = clock()
        step(*sample)
        times.append(clock() - start)
    median, tail = np.percentile(times, [50, 99.9])
    return f"median {duration(median)}, 99.9% {duration(tail)}"


def peak_bytes(work: Callable[[], object]) -> int:
    """Return the most memory that Python, NumPy and Numba held at once for `work`."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def command_time(*arguments: object, repeats: int = 3) -> float:
    """Return the least wall time of ``neurodyn <arguments>`` in a new process."""
    command = [sys.executable, "-m", "neurodyn", *map(str, arguments)]
    return best_time(
        lambda: subprocess.run(command, check=True, capture_output=True), budget=0, repeats=repeats
    )


def duration(seconds: float) -> str:
    for unit, size in [("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)]:
        if seconds >= size:
            return f"{_three_digits(seconds / size)} {unit}"
    return f"{_three_digits(seconds / 1e-9)} ns"


def _three_digits(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def table(title: str, method: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return one section of a results page, echoing rows as they are measured."""
    lines = [f"## {title}", "", method, "", _row(header), _row(["---"] * len(header))]
    print(f"\n{title}", flush=True)
    for row in rows:
        lines.append(_row(row))
        print(lines[-1], flush=True)
    return "\n".join(lines)


def _row(cells: Sequence[object]) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def comparison_table(title: str, method: str, comparisons: Iterable[Comparison]) -> str:
    """Return a section that sets neurodyn beside the fastest peer of each case."""
    header = ["Case", "neurodyn", "Peers", "Against the fastest", "Target", "Note"]
    return table(title, method, header, map(_comparison_row, comparisons))


def _comparison_row(row: Comparison) -> list[str]:
    ratio = min(row.peers.values()) / row.ours
    ranked = sorted(row.peers.items(), key=lambda peer: peer[1])
    peers = ", ".join(f"{name} {duration(seconds)}" for name, seconds in ranked)
    target = f"{row.target:g}x{'' if ratio >= row.target else ', missed'}" if row.target else ""
    return [row.case, duration(row.ours), peers, f"{_three_digits(ratio)}x", target, row.note]
