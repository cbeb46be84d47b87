"""Getting jobs to the workers and back: quick ones in batches, and none lost with a worker."""

import collections
import contextlib
import functools
import itertools
import pickle
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import BrokenExecutor
from typing import Any, NamedTuple

from neurodyn._parallel import Workers
from neurodyn.sweeping._grid import Grid, Jobs
from neurodyn.sweeping._outcome import Outcome, run_jobs

_BATCH_SECONDS = 0.05  # long beside a trip to a worker, and little to lose with one
_LARGEST_BATCH = 2048
_DIED = "The worker died: a crash, or too little memory."


class _Reply(NamedTuple):
    outcomes: list[Outcome]
    rows_left: list[int]
    seconds: float


def run_rows(
    pool: Workers, function: Callable[..., Any], grid: Grid, rows: list[int]
) -> Generator[list[Outcome], None, None]:
    """Yield an outcome for each of `rows`, in any order, and as many at once as have arrived."""
    if pool.is_caller:
        with contextlib.closing(run_jobs(function, grid.jobs(rows))) as running:
            yield from ([outcome] for outcome in running)
        return
    run, groups = functools.partial(_run_batch, function), [(rows, _LARGEST_BATCH)]
    while groups:
        group, largest = groups.pop()
        if not group:
            continue
        queue = _Queue(grid, group, largest, pool.most_under_way())
        try:
            for reply in pool.map(run, queue.batches(), ordered=False):
                queue.receive(reply)
                yield reply.outcomes
            groups.append((list(queue.waiting), largest))
        except pickle.PicklingError as error:
            raise TypeError(
                "The function, or a value of a setting, cannot be pickled for the workers. Open "
                "files and the like inside the function, or give workers=1."
            ) from error
        except BrokenExecutor as error:
            # Locally, a death takes down all the jobs under way, and halving them finds the one to
            # blame. A cluster names a batch, but it may only have been waiting on the workers that
            # died, so it is tried again alone.
            named = getattr(error, "job", None)
            suspects = named.rows if named else sorted(queue.under_way)
            groups.append((sorted(queue.unfinished.difference(suspects)), largest))
            if len(group if named else suspects) == 1:
                yield [(suspects[0], {}, "", _DIED)]
            else:
                groups += [(suspects[1::2], 1), (suspects[::2], 1)]


class _Queue:
    """Rows to run, handed out in batches whose size follows the pace of the latest one."""

    def __init__(self, grid: Grid, rows: list[int], largest: int, most_under_way: int) -> None:
        self._grid, self._size, self._largest = grid, 1, largest
        self._most_under_way, self._n_received = most_under_way, 0
        self.waiting = collections.deque(rows)
        self.under_way: set[int] = set()
        self.unfinished = set(rows)

    def batches(self) -> Iterator[Jobs]:
        for n_sent in itertools.count():
            # joblib passes replies on only every 10 ms, but asks for a batch as soon as one ends.
            if n_sent - self._n_received > self._most_under_way:
                self._size = min(4 * self._size, self._largest)
            if not (count := min(self._size, len(self.waiting))):
                return
            rows = [self.waiting.popleft() for _ in range(count)]
            self.under_way.update(rows)
            yield self._grid.jobs(rows)

    def receive(self, reply: _Reply) -> None:
        self._n_received += 1
        rows = [outcome[0] for outcome in reply.outcomes]
        self.unfinished.difference_update(rows)
        self.under_way.difference_update(rows, reply.rows_left)
        fitting = int(_BATCH_SECONDS * len(rows) / max(reply.seconds, 1e-6))
        self._size = min(max(fitting, 1), self._largest)
        self.waiting.extendleft(reversed(reply.rows_left))


def _run_batch(function: Callable[..., Any], jobs: Jobs) -> _Reply:
    """Run jobs until they end or overrun, so that slow ones never queue up on one worker."""
    outcomes, start = [], time.perf_counter()
    with contextlib.closing(run_jobs(function, jobs)) as running:
        for outcome in running:
            outcomes.append(outcome)
            if time.perf_counter() - start > 4 * _BATCH_SECONDS:
                break
    return _Reply(outcomes, jobs.rows[len(outcomes) :], time.perf_counter() - start)
