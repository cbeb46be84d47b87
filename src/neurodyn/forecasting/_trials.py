"""Trial forecasts, which score an ensemble's members at horizons beyond one step."""

import dataclasses
from typing import Any

from neurodyn._checks import Array, as_count
from neurodyn._state import Memory, load_memory, memory_of
from neurodyn.forecasting._calls import Calls
from neurodyn.forecasting._scoreboard import LONGEST_PIECE, LONGEST_TRIAL

YOUTH = 256
_MATURITY, _OLD_AGE = 1024, 2048
_YOUNG_STRIDE, _STRIDE = 4, 16
_YOUNG_REACH = 4  # so many young trials overlap at any length


@dataclasses.dataclass
class Trial:
    """A forecast from `origin`, of which the first `done` samples have been scored.

    The smoothers' paths are laid at once. The learners need the outside inputs on the way, so they
    keep their `weights`, and a user's model its `states`, and follow in arrears.
    """

    origin: int
    done: int
    paths: Array
    weights: Array
    states: list[Array]


class ModelStates:
    """What the engines of a user's model remember of past samples, which a forecast moves on."""

    def __init__(self, engines: list[Any]) -> None:
        self.engines = engines

    def copy(self) -> list[Array]:
        """Return the states as they are now."""
        return [view.copy() for view in self._views()] if self.engines else []

    def load(self, saved: list[Array]) -> None:
        """Go back to a `copy`."""
        if self.engines:
            for view, values in zip(self._views(), saved, strict=True):
                view[...] = values

    def _views(self) -> list[Array]:
        return [view for engine in self.engines for view in memory_of(engine.model).values()]


class Trials:
    """The running trials of members that began at `start`, with `span` rows at hand."""

    def __init__(self, calls: Calls, states: ModelStates, start: int, span: int) -> None:
        self.running: list[Trial] = []
        self._calls, self._states, self._start = calls, states, start
        # Early trials are dense, unless so many rows are at hand that they will soon be forgotten.
        self._youth = YOUTH if start + span < 2 * YOUTH else 0

    def due_after(self, time: int) -> int:
        """Return when to `tend` them next."""
        stride = self._stride(time)
        return time + stride - (time - self._start) % stride

    def tend(self, time: int) -> None:
        """Follow each trial that has a piece to score."""
        present = self._states.copy()
        for trial in self.running:
            age, done, length = time - trial.origin, trial.done, len(trial.paths)
            if age >= 2 * done or age >= done + LONGEST_PIECE or age >= length:
                self._follow(trial, min(age, length))
        self._states.load(present)
        self._calls.reweigh_all()
        self.running = [trial for trial in self.running if trial.done < len(trial.paths)]

    def begin(self, time: int) -> None:
        """Start the trial that belongs to this time, if there is one."""
        if length := self._length(time):
            self.running.append(self._new(time, length))

    def adopt(self, saved: list[dict[str, Any]], time: int) -> None:
        """Take over saved trials, after checking that they fit."""
        for each in saved:
            origin = as_count(each["origin"], "origin", at_least=self._start + 1, at_most=time)
            trial = self._new(origin, self._length(origin))
            trial.done = as_count(each["done"], "done", at_least=0, at_most=len(trial.paths))
            load_memory(_memory(vars(trial)), _memory(each))
            self.running.append(trial)

    def _stride(self, time: int) -> int:
        if time < self._youth:
            return _YOUNG_STRIDE
        return _STRIDE if time - self._start < _MATURITY else 2 * _STRIDE

    def _length(self, origin: int) -> int:
        # Like the marks of a ruler, long trials are rare, so that each length costs the same.
        elapsed = origin - self._start
        mark = elapsed & -elapsed
        if origin < self._youth:
            return min(mark * _YOUNG_REACH, YOUTH)
        if elapsed >= _OLD_AGE:  # by now, half as many are enough
            mark = mark // 2 if mark > 2 * _STRIDE else 0
        return min(mark, LONGEST_TRIAL)

    def _new(self, origin: int, length: int) -> Trial:
        return Trial(origin, 0, *self._calls.start_trial(origin, length), self._states.copy())

    def _follow(self, trial: Trial, end: int) -> None:
        origin = trial.origin
        least_worth = 1 / _YOUNG_REACH if origin < self._youth else 0.5
        self._states.load(trial.states)
        self._calls.follow_trial(
            origin, trial.paths, trial.weights, trial.done, end, self._stride(origin), least_worth
        )
        trial.done, trial.states = end, self._states.copy()


def _memory(fields: dict[str, Any]) -> Memory:
    states = {f"state {k}": each for k, each in enumerate(fields["states"])}
    return {"paths": fields["paths"], "weights": fields["weights"]} | states
