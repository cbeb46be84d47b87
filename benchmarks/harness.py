"""Timing, memory measurement and tables, for every suite."""

import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

RATIO_COLUMN = "Against the fastest"
_TURNS = 5


class Comparison(NamedTuple):
    """Seconds that neurodyn and each peer took for the same work, and neurodyn's peak bytes."""

    case: str
    ours: float
    peers: Mapping[str, float]
    target: float | None = None
    note: str = ""
    memory: int | None = None


def compare(
    case: str,
    ours: Callable[[], object],
    peers: Mapping[str, Callable[[], object]],
    *,
    samples: int = 1,
    target: float | None = None,
    note: str = "",
) -> Comparison:
    """Time `ours` and each peer, all of which handle `samples` samples in a call."""
    seconds, *others = (each / samples for each in best_times([ours, *peers.values()]))
    theirs = dict(zip(peers, others, strict=True))
    return Comparison(case, seconds, theirs, target, note, peak_bytes(ours))


def best_time(work: Callable[[], object], *, budget: float = 0.3, repeats: int = 3) -> float:
    """Return the least wall time of one call, over `repeats` or more batches after a warm-up."""
    return best_times([work], budget=budget, repeats=repeats)[0]


def best_times(
    works: Sequence[Callable[[], object]], *, budget: float = 0.3, repeats: int = 3
) -> list[float]:
    """Return `best_time` of each work. They take turns, so a drifting machine slows all alike."""
    for work in works:
        work()
    least, spent = [np.inf] * len(works), [0.0] * len(works)
    for turn in range(max(repeats, _TURNS)):
        for k, work in enumerate(works):
            if turn < repeats or spent[k] < budget:
                _let_threads_sleep()
                start = time.perf_counter()
                least[k] = min(least[k], _least_time_until(work, start + budget / _TURNS))
                spent[k] += time.perf_counter() - start
    return least


def _least_time_until(work: Callable[[], object], stop: float) -> float:
    least = _time_batch(work, 1)
    while time.perf_counter() < stop:
        least = min(least, _time_batch(work, max(1, int(2e-3 / max(least, 1e-7)))))
    return least


def _let_threads_sleep() -> None:
    """Wait while the BLAS threads of earlier work spin, as they would slow whatever comes next."""
    for _ in range(50):
        busy = time.process_time()
        time.sleep(0.01)
        if time.process_time() - busy < 0.002:
            return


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


class ProcessCost(NamedTuple):
    seconds: float
    memory: int


def python_cost(*arguments: object, repeats: int = 3) -> ProcessCost:
    """Return the least wall time and peak bytes of ``python <arguments>``, after a warm-up."""
    command = [sys.executable, *map(str, arguments)]
    costs = [process_cost(command) for _ in range(repeats + 1)][1:]
    return ProcessCost(*map(min, zip(*costs, strict=True)))


def command_cost(*arguments: object, repeats: int = 3) -> ProcessCost:
    return python_cost("-m", "neurodyn", *arguments, repeats=repeats)


# A child's peak memory starts at its parent's, so a bare interpreter stands in between.
_WATCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def process_cost(
    command: Sequence[str], environment: Mapping[str, str] | None = None
) -> ProcessCost:
    done = subprocess.run(
        [sys.executable, "-c", _WATCHER, *command], env=environment, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{done.stderr}")
    seconds, peak = done.stdout.split()
    return ProcessCost(float(seconds), int(peak) * (1 if sys.platform == "darwin" else 1024))


def duration(seconds: float) -> str:
    for unit, scale in [("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)]:
        if seconds >= scale:
            return f"{_three_digits(seconds / scale)} {unit}"
    return f"{_three_digits(seconds / 1e-9)} ns"


def size(n_bytes: float) -> str:
    for unit, scale in [("GB", 1e9), ("MB", 1e6)]:
        if n_bytes >= scale:
            return f"{_three_digits(n_bytes / scale)} {unit}"
    return f"{_three_digits(n_bytes / 1e3)} kB"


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


def verdict(target: object, met: bool) -> str:
    return f"{target}{'' if met else ', missed'}"


def comparison_table(title: str, method: str, comparisons: Iterable[Comparison]) -> str:
    """Return a section that sets neurodyn beside the fastest peer of each case."""
    header = ["Case", "neurodyn", "Peers", RATIO_COLUMN, "Target", "Peak memory", "Note"]
    return table(title, method, header, map(_comparison_row, comparisons))


def _comparison_row(row: Comparison) -> list[str]:
    ratio = min(row.peers.values()) / row.ours
    ranked = sorted(row.peers.items(), key=lambda peer: peer[1])
    peers = ", ".join(f"{name} {duration(seconds)}" for name, seconds in ranked)
    target = verdict(f"{row.target:g}x", ratio >= row.target) if row.target else ""
    memory = "" if row.memory is None else size(row.memory)
    speed = [duration(row.ours), peers, f"{_three_digits(ratio)}x"]
    return [row.case, *speed, target, memory, row.note]
