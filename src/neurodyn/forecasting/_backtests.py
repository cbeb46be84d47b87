"""Backtests: forecasts from past origins, which score the members beyond one step."""

import dataclasses
from typing import Any

from neurodyn._checks import Array
from neurodyn._state import Memory, copy_memory, load_memory, memory_of
from neurodyn.forecasting._loop import EnsembleCalls
from neurodyn.forecasting._weights import LONGEST_BACKTEST, LONGEST_SEGMENT

WARMUP = 256  # the first samples of a series, in which backtests are dense and reviews frequent
_WARMUP_STRIDE, _STRIDE = 4, 16
_WARMUP_OVERLAP = 4  # so many early backtests overlap at any length
_LONGER_STRIDE_AFTER, _HALF_AS_MANY_AFTER = 1024, 2048


@dataclasses.dataclass
class Backtest:
    """A forecast from `origin`, of which the first `n_scored` samples have been scored.

    The smoothers' paths are laid at once. The learners need the outside inputs on the way, so they
    keep their `weights`, and a user's model its `model_states`, and follow as samples arrive.
    """

    origin: int
    n_scored: int
    paths: Array
    weights: Array
    model_states: list[Memory]


class ModelStates:
    """What the engines of a user's model remember of past samples, which a forecast moves on."""

    def __init__(self, engines: list[Any]) -> None:
        self.engines = engines

    def copy(self) -> list[Memory]:
        """Return the states as they are now."""
        return [copy_memory(memory_of(each.model)) for each in self.engines] if self.engines else []

    def load(self, saved: list[Memory]) -> None:
        """Go back to a `copy`."""
        for k, state in enumerate(saved):
            load_memory(memory_of(self.engines[k].model), state)


class Backtests:
    """The running backtests of members that began at `start`, with `span` rows at hand."""

    def __init__(self, calls: EnsembleCalls, states: ModelStates, start: int, span: int) -> None:
        self.running: list[Backtest] = []
        self._calls, self._states, self._start = calls, states, start
        # With many rows at hand, what dense early backtests show would soon be forgotten.
        self._warmup = WARMUP if start + span < 2 * WARMUP else 0

    def due_after(self, time: int) -> int:
        """Return when to `score` them and `begin` another next."""
        stride = self._stride(time)
        return time + stride - (time - self._start) % stride

    def score(self, time: int) -> None:
        """Follow each backtest that has a whole band or segment to score, and renew the weights."""
        present = self._states.copy()
        for backtest in self.running:
            age, done, length = time - backtest.origin, backtest.n_scored, len(backtest.paths)
            if age >= 2 * done or age >= done + LONGEST_SEGMENT or age >= length:
                self._follow(backtest, min(age, length))
        self._states.load(present)
        self._calls.reweigh_all()
        self.running = [each for each in self.running if each.n_scored < len(each.paths)]

    def begin(self, time: int) -> None:
        """Start the backtest that belongs to this time, if there is one."""
        if self._length(time):
            self.running.append(self.new(time))

    def new(self, origin: int) -> Backtest:
        """Return a backtest from the members as they are, of the length that `origin` calls for."""
        paths, weights = self._calls.start_backtest(origin, self._length(origin))
        return Backtest(origin, 0, paths, weights, self._states.copy())

    def _stride(self, time: int) -> int:
        if time < self._warmup:
            return _WARMUP_STRIDE
        return _STRIDE if time - self._start < _LONGER_STRIDE_AFTER else 2 * _STRIDE

    def _length(self, origin: int) -> int:
        # Like the marks of a ruler, long backtests are rare, so that each length costs the same.
        elapsed = origin - self._start
        length = elapsed & -elapsed  # the largest power of two that divides it
        if origin < self._warmup:
            return min(length * _WARMUP_OVERLAP, WARMUP)
        if elapsed >= _HALF_AS_MANY_AFTER:
            length = length // 2 if length > 2 * _STRIDE else 0
        return min(length, LONGEST_BACKTEST)

    def _follow(self, backtest: Backtest, end: int) -> None:
        origin = backtest.origin
        most_overlap = _WARMUP_OVERLAP if origin < self._warmup else 2
        self._states.load(backtest.model_states)
        self._calls.follow_backtest(
            origin,
            backtest.paths,
            backtest.weights,
            backtest.n_scored,
            end,
            self._stride(origin),
            1 / most_overlap,
        )
        backtest.n_scored, backtest.model_states = end, self._states.copy()
