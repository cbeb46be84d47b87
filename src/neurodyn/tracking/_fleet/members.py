"""One compiled loop for a whole fleet: each member's state is copied into it, and out again.

A member has two slots. A call writes only to the one that is not *current*, so it counts as a whole
or not at all, by which list of slots its caller keeps.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn._memory import check_fits
from neurodyn._native.handles import contents
from neurodyn._native.jit import array_type, compiled, kernel, type_of, types
from neurodyn._native.vectors import copy
from neurodyn._state import Memory, load_memory
from neurodyn.tracking._loop.driver import CROSSED, sample_at, take_sample
from neurodyn.tracking._loop.equation import Sample
from neurodyn.tracking._loop.host import LoopHost, SampleError, check_counts, flattened
from neurodyn.tracking._loop.state import LOG


class Members:
    """The states of `count` equations, which take turns in a new `host`."""

    def __init__(self, host: LoopHost, count: int) -> None:
        self._host = host
        kept, factors = host.parts()
        parts = {name: a for name, a in (kept | factors).items() if a.size}
        self._saved = [name for name in kept if name in parts]
        self._parts = tuple(a.reshape(-1).view(np.uint32) for a in parts.values())
        layout = np.dtype([(name, a.dtype, a.shape) for name, a in parts.items()])
        check_fits(2 * count * layout.itemsize, f"{count:,} members", "Make the fleet smaller.")
        self._words = np.tile(np.concatenate(self._parts), (2, count, 1))
        self._records = self._words.view(layout)[..., 0]

    def advance(
        self, times: Array, stacks: Sample, out: Array, log: Array, slots: Sample, before: float
    ) -> Iterator[tuple[int, int, Exception | None]]:
        """Solve the samples that are not marked "direct". Yield those that fail, with the cause.

        `slots` are the current ones, and the latest, which this updates. If the log comes with
        crossings, `before` is the time of the sample before it, and otherwise NaN.
        """
        host, members = self._host, log.shape[1]
        flat = tuple(flattened(a.reshape(-1, *a.shape[2:])) for a in (*stacks, out))
        given = (
            host.handle,
            self._parts,
            self._words,
            slots,
            times,
            flat[:-1],
            flat[-1],
            log,
            before,
        )
        matrix = array_type(host.dtype, 2)
        kinds = *map(type_of, given[:4]), array_type(float, 1), types.UniTuple(matrix, len(stacks))
        kinds += matrix, array_type(LOG, 2), types.float64, types.int64, types.int64
        entry, i, k = compiled(_advance, *kinds, nogil=True), 0, 0
        host.forget_stop()
        while True:
            i, k = entry(*given, i, k)
            if i == members:
                return
            sample = tuple(a[k % len(a), i % a.shape[1]] for a in stacks)
            last_time = host.time
            try:
                host.step(times[k], sample, out[k, i], 0.0, True)
            except SampleError as error:
                yield k, i, error.cause
                host.undo_stop()
            else:
                _enter(log[k], i, host.last_log, last_time, times[k - 1] if k else before, before)
            k += 1

    def state(self, slots: Array) -> Memory:
        """Return a copy of what the members keep, without their factors."""
        return _named(self._records[slots, np.arange(len(slots))], self._saved)

    def restore(self, saved: Memory) -> None:
        """Put a `state` into the first slots, and compute the factors again."""
        host, records = self._host, self._records[0]
        load_memory(_named(records, self._saved), saved)
        check_counts(records["control"], records["cursor"])
        ends = np.cumsum([len(part) for part in self._parts])[:-1]
        for words in self._words[0]:
            for part, own in zip(self._parts, np.split(words, ends), strict=True):
                part[:] = own
            host.rebuild()
            np.concatenate(self._parts, out=words)


def _named(records: Array, names: list[str]) -> Memory:
    """Return plain views of these fields, and of their own fields if they are records."""
    views: Memory = {}
    for name in names:
        fields = records[name].dtype.names
        views |= (
            {f"{name}.{f}": records[name][f] for f in fields} if fields else {name: records[name]}
        )
    return views


def _advance(
    wrapped: Any, parts: Sample, words: Array, slots: Sample, times: Array, stacks: Sample,
    out: Array, log: Array, before: float, member: int, start: int,
) -> tuple[int, int]:  # fmt: skip
    """Go on from this member and sample, and return where the loop has stopped."""
    return _take_turns(wrapped, parts, words, slots, times, stacks, out, log, before, member, start)


@kernel
def _take_turns(
    wrapped: Any, parts: Sample, words: Array, slots: Sample, times: Array, stacks: Sample,
    out: Array, log: Array, before: float, member: int, start: int,
) -> tuple[int, int]:  # fmt: skip
    loop, (current, latest), members = contents(wrapped), slots, log.shape[1]
    rows, is_loaded = len(loop.weights), start > 0
    for i in range(member, members):
        for k in range(start, len(times)):
            if log[k, i]["direct"]:
                continue
            if not is_loaded:
                _exchange(parts, words[latest[i], i], True)
                is_loaded = True
            at, last_time = k * members + i, loop.last_log[0]["time"]
            sample, X = sample_at(stacks, loop.anchor, at), out[at * rows : (at + 1) * rows]
            if take_sample(wrapped, times[k], sample, X) > CROSSED:
                return i, k
            _enter(log[k], i, loop.last_log, last_time, times[k - 1] if k else before, before)
        if is_loaded:
            latest[i] = 1 - current[i]
            _exchange(parts, words[latest[i], i], False)
        start, is_loaded = 0, False
    return members, 0


@kernel
def _enter(
    row: Array, i: int, solved: Array, last_time: float, previous: float, before: float
) -> None:
    """Log a member's sample. A crossing in samples that its loop never saw was flagged then."""
    is_new = last_time == previous or math.isnan(before)
    crossed = row[i]["crossed"] or (is_new and solved[0]["crossed"])
    row[i] = solved[0]
    row[i]["crossed"] = crossed


@kernel
def _exchange(parts: Sample, words: Array, inwards: bool) -> None:
    at = 0
    for part in parts:
        own = words[at:]
        copy(part if inwards else own, own if inwards else part, len(part))
        at += len(part)
