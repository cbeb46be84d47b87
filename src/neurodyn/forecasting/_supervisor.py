"""When the plan is reviewed, and whether the members then start again; saving, and undoing.

Reviews fall at fixed sample numbers, or when the data leave their range, so results do not depend
on how the samples are split between calls.
"""

import math
from typing import Any

import numpy as np

from neurodyn._checks import Array, as_count, as_real
from neurodyn._state import copy_memory, load_memory
from neurodyn.errors import DivergenceError
from neurodyn.forecasting._cycles import SHORTEST, Cycle
from neurodyn.forecasting._ensemble import Ensemble
from neurodyn.forecasting._learners import placed
from neurodyn.forecasting._loop import DIVERGED, OUT_OF_RANGE, PATIENCE
from neurodyn.forecasting._plan import (
    EFFECT_LAGS,
    ChannelPlan,
    Design,
    Plan,
    Units,
    input_terms,
    make_plan,
    make_units,
    nonlinearity,
    standardized,
    terms_of_inputs,
)

# Short series tend to hold whole years of quarters or months, or whole weeks of days.
_EARLY_REVIEWS = 2, 4, 8, 12, 24, 36, 48, 72, 144, 192, 256
_REPLAYED_ROWS, _REPLAYED_CYCLES = 2048, 4
_TOLERANCE = 4.0  # the factor by which units may be off
_EFFECT_TOLERANCE = 0.1  # and the share of the errors' size by which the inputs' effects may
_GROWTH = 1.5  # of the errors from one test to the next, which brings the review forward
_SPOILT = 20.0  # errors of so many units were left by a fault

_FIRST_TEST, _TEST_STRIDE, _TESTED_LAGS = 144, 1024, 8  # for nonlinearity
_USEFUL_SHARE = 0.1  # with less weight, and no nonlinearity left to learn, networks are dropped
_TRAINED = 512  # after so many samples, networks do no better on those than on new ones


class Supervisor:
    """An ensemble, and the recent rows from which it can be started again under a better plan.

    It is new, or goes on from a `saved` state, which may have come from a file and so is checked.
    """

    def __init__(self, design: Design, saved: dict[str, Any] | None = None) -> None:
        self.design = design
        self._ring = np.zeros((design.window, design.n_channels + design.n_inputs))
        # Only a lone channel without networks can do without units.
        self._has_units = bool(design.model or design.rule or self._ring.shape[1] > 1)
        if saved is None:
            channels = (ChannelPlan(nonlinear=self._insists),) * design.n_channels
            self.ensemble = Ensemble(design, Plan((Units(),) * self._ring.shape[1], channels), 0, 0)
            self._next_review = self._review_after(0)
        else:
            self._restore(saved)

    def save(self) -> dict[str, Any]:
        """Return a copy of the state."""
        ensemble = self.ensemble
        channels = [
            each._asdict() | {"cycles": [cycle._asdict() for cycle in each.cycles]}
            for each in ensemble.plan.channels
        ]
        return {
            "rows": self._recent(ensemble.time),
            "model": ensemble.design.model,
            **{name: getattr(ensemble, name) for name in ("start", "planned", "time")},
            "next_review": self._next_review,
            "units": [each._asdict() for each in ensemble.plan.units],
            "channels": channels,
            "engines": {
                key: copy_memory(each.engine.memory()) for key, each in ensemble.engines.items()
            },
            "memory": copy_memory(ensemble.memory()),
        }

    def rows(self, first: int, end: int) -> Array:
        """Return a copy of the rows between two times, which must lie in the last window."""
        return self._ring.take(np.arange(first, end) & (len(self._ring) - 1), axis=0)

    def run(self, rows: Array, results: Array, level: float) -> None:
        """Forecast and learn `rows` of channels and inputs, filling `results`."""
        done, ring, design = 0, self._ring, self.design
        while done < len(rows):
            first, time = done, self.ensemble.time
            end = done + min(_TEST_STRIDE - time % _TEST_STRIDE, self._next_review - time)
            done, status = self.ensemble.run(rows, first, min(end, len(rows)), results, level)
            place, time = time % len(ring), self.ensemble.time
            ring[place : place + done - first] = rows[first:done]
            if status == DIVERGED and (design.rule or design.model):
                step = time - 1
                remedy = design.rule.remedy if design.rule else "Try a smaller model."
                raise DivergenceError(f"Learning diverged at sample {step}. {remedy}", step)
            if status == OUT_OF_RANGE:
                self._review([own.nonlinear for own in self.ensemble.plan.channels])
            elif time == self._next_review:
                self._review(self._networks_needed(_TEST_STRIDE))
            elif time % _TEST_STRIDE == 0:
                flags = self._networks_needed(_TEST_STRIDE // 4)
                channels = self.ensemble.plan.channels
                if any(flag > own.nonlinear for flag, own in zip(flags, channels, strict=True)):
                    self._review(flags)
                elif self._errors_have_grown():  # a new cycle may be the cause
                    self._next_review = min(self._next_review, time + _TEST_STRIDE)

    @property
    def _insists(self) -> bool:
        """Whoever gives the default networks a rule wants them to run."""
        return self.design.model is None and self.design.rule is not None

    def _recent(self, time: int) -> Array:
        return self.rows(max(0, time - len(self._ring)), time)

    def _review_after(self, time: int) -> int:
        """Return the time of the next review. A known season is used as soon as it can be."""
        seasons = self.design.seasons or ()
        first = 0 if self._has_units or seasons else SHORTEST
        soonest = time + min(max(time // 2, 128), self.design.window)
        for each in [*_EARLY_REVIEWS, *[own + 2 for own in seasons], *[2 * own for own in seasons]]:
            if time < each < soonest and each >= first:
                soonest = each
        return soonest

    def _errors_have_grown(self) -> bool:
        times = np.arange(self.ensemble.time - 2 * _TEST_STRIDE, self.ensemble.time)
        sizes = abs(self.ensemble.state.errors[:, times % self.design.window])
        before, now = sizes.reshape(len(sizes), 2, -1).sum(axis=2).T
        return bool((now > _GROWTH * before).any())

    def _networks_needed(self, n_rows: int) -> list[bool]:
        old, design = self.ensemble, self.design
        if self._insists or design.model or old.time < _FIRST_TEST:
            return [self._insists] * design.n_channels
        n = min(old.time - old.start - 2 * _TESTED_LAGS, n_rows)
        rows = self.rows(old.time - n - _TESTED_LAGS, old.time)
        past = standardized(rows, old.plan.units if self._has_units else make_units(rows)).T
        errors = old.state.errors[:, np.arange(old.time - n, old.time) % design.window]
        flags = []
        for k, share in enumerate(old.shares()["networks"]):
            places = [(k, lag + 1) for lag in range(_TESTED_LAGS)]
            places[3:3] = [(column, 0) for column in design.inputs] + [
                (other, lag) for lag in (1, 2) for other in old.plan.channels[k].leaders
            ]
            variables = [past[column, _TESTED_LAGS - lag :][:n] for column, lag in places[: n // 8]]
            enough = 1.5 + math.log(design.n_channels) / 5  # more channels give chance more tries
            flags.append(
                share > _USEFUL_SHARE or nonlinearity(np.array(variables), errors[k]) > enough
            )
        return list(map(bool, flags))

    def _review(self, flags: list[bool]) -> None:
        design, old = self.design, self.ensemble
        time, rows = old.time, self._recent(old.time)
        self._next_review = self._review_after(time)
        units, rescaled = old.plan.units, False
        if self._has_units or any(flags):
            units = make_units(self._typical(rows))
            tolerance = _TOLERANCE if time > _TRAINED else 1.5
            changes = zip(old.plan.units, units, old.state.columns["watched"], strict=True)
            rescaled = any(flag and _units_differ(a, b, tolerance) for a, b, flag in changes)
        had = [own.nonlinear for own in old.plan.channels]
        keep = any(had) and had == flags and not rescaled and time > _TRAINED
        earlier = [
            ChannelPlan(float(old.state.channels["unit"][k]), old.learnt_cycles(k), nonlinear=flag)
            if time > len(rows)
            else ChannelPlan(nonlinear=flag)
            for k, flag in enumerate(flags)
        ]
        plan = make_plan(design, rows, time, old.plan.units if keep else units, earlier)
        if design.model is not None:
            model = placed(design, design.model, standardized(rows[-_REPLAYED_ROWS:], units))
            if rescaled or (model is not design.model and time < _REPLAYED_ROWS):
                self._restart(design._replace(model=model), plan, time)
        elif rescaled or any(self._is_outdated(k, plan, rows) for k in range(design.n_channels)):
            self._restart(design, plan, time, old.engines if keep else None)

    def _typical(self, rows: Array) -> Array:
        """Return `rows` without what lies far from where each channel is now."""
        rows, columns = rows.copy(), self.ensemble.state.columns
        for k, units in enumerate(self.ensemble.plan.units[: self.design.n_channels]):
            if columns["n_beyond"][k] >= PATIENCE:
                rows[:-PATIENCE, k] = np.nan
            elif units.scale and columns["watched"][k] and len(rows) > 2 * PATIENCE:
                is_far = abs(rows[:, k] / 2 - units.offset / 2) / units.bound > units.scale / 2
                rows[is_far, k] = np.nan
        return rows

    def _is_outdated(self, k: int, plan: Plan, rows: Array) -> bool:
        """Tell whether a channel needs other members, or has fits that more rows would improve."""
        old = self.ensemble
        before, now, state = old.plan.channels[k], plan.channels[k], old.state.channels
        # In Python's floats, which overflow quietly.
        unit, size = float(state["unit"][k]), float(old.state.outlooks["deviation"][0, k])
        if (before.leaders, before.nonlinear) != (now.leaders, now.nonlinear):
            return True
        if self.design.n_inputs:
            if before.effects is None or now.effects is None or old.time < _TRAINED:
                return True
            recent = rows[-_REPLAYED_ROWS:]
            change = now.effects[0] @ terms_of_inputs(self.design, recent, plan.units)
            terms = terms_of_inputs(self.design, recent, old.plan.units)
            change -= before.unit / now.unit * before.effects[0] @ terms
            if change.std() > _EFFECT_TOLERANCE * size * (unit / now.unit):
                return True
        if before.cycles or now.cycles:
            periods = [sorted(cycle.period for cycle in each.cycles) for each in (before, now)]
            if old.time <= self.design.window or periods[0] != periods[1]:
                return True
        is_spoilt = (
            size * unit > _SPOILT * now.unit > 0
            or not 1e-9 * unit <= (now.unit or unit) <= 1e9 * unit
        )
        return is_spoilt or not (state["positive"][k] or (rows[-_REPLAYED_ROWS:, k] <= 0).any())

    def _restart(self, design: Design, plan: Plan, time: int, kept: Any = None) -> None:
        """Start new members, and let them forecast and learn the recent rows in order."""
        rows = self._replayed(plan, time)
        self.ensemble = Ensemble(design, plan, time - len(rows), time, kept)
        self.ensemble.replay(rows, train=not kept)

    def _replayed(self, plan: Plan, time: int) -> Array:
        periods = [cycle.period for each in plan.channels for cycle in each.cycles]
        length = max(_REPLAYED_ROWS, int(_REPLAYED_CYCLES * max(periods, default=0)))
        return self.rows(time - min(length, time, len(self._ring)), time)

    def _restore(self, saved: dict[str, Any]) -> None:
        design = self.design._replace(model=saved["model"])
        time = as_count(saved["time"], "time", at_least=0, at_most=2**60)
        rows, plan = self._recent(time), _plan_from(saved, design)
        load_memory({"rows": rows}, {"rows": saved["rows"]})
        self._ring[np.arange(time - len(rows), time) % design.window] = rows
        if saved["memory"] is None:  # it comes from other members, whose rows these must learn
            plan = make_plan(design, rows, time, plan.units, list(plan.channels))
            rows = self._replayed(plan, time)
            self.ensemble = Ensemble(design, plan, time - len(rows), time)
            self._load_engines(saved["engines"])
            self.ensemble.replay(rows, train=design.model is not None)
            self._next_review = self._review_after(time)
        else:
            start = as_count(saved["start"], "start", at_least=0, at_most=time)
            planned = as_count(saved["planned"], "planned", at_least=start, at_most=time)
            self._next_review = as_count(saved["next_review"], "next_review", at_least=time + 1)
            self.ensemble = Ensemble(design, plan, start, planned)
            self.ensemble.time = time
            load_memory(self.ensemble.memory(), saved["memory"])
        self._load_engines(saved["engines"])

    def _load_engines(self, saved: dict[str, Any]) -> None:
        if set(saved) != set(self.ensemble.engines):
            raise ValueError("The saved members are not those of the plan.")
        for name, each in self.ensemble.engines.items():
            load_memory(each.engine.memory(), saved[name])


def _units_differ(before: Units, now: Units, tolerance: float) -> bool:
    """Tell whether a scale has grown by `tolerance` or shrunk by its square, or an offset moved."""
    is_near = abs(now.offset / 2 - before.offset / 2) <= before.scale * (tolerance - 1)
    return not (is_near and before.scale / tolerance**2 <= now.scale <= before.scale * tolerance)


def _plan_from(saved: dict[str, Any], design: Design) -> Plan:
    """Return a saved plan, after checking all that compiled code will rely on."""
    units, channels = tuple(Units(**each) for each in saved["units"]), []
    n_terms = len(input_terms(design.inputs, EFFECT_LAGS))
    for each in saved["channels"]:
        own = ChannelPlan(**each | {"cycles": tuple(Cycle(**cycle) for cycle in each["cycles"])})
        as_real(own.unit, "unit", at_least=0)
        as_real(own.leverage, "leverage", at_least=0)
        for leader in own.leaders:
            as_count(leader, "leader", at_least=0, at_most=design.n_channels - 1)
        for cycle in own.cycles:
            size = as_count(cycle.period, "period") if cycle.is_season else 2
            if np.shape(cycle.shape) not in [(1, size), (2, size)]:
                raise ValueError("A saved cycle does not fit its period.")
        if own.effects is not None and np.shape(own.effects) != (2, n_terms):
            raise ValueError("The saved effects do not fit the inputs.")
        channels.append(own)
    if (len(channels), len(units)) != (design.n_channels, design.n_channels + design.n_inputs):
        raise ValueError("The saved plan does not fit the columns.")
    return Plan(units, tuple(channels))


class RedoLog:
    """A supervisor whose calls take effect whole or not at all, even on Ctrl-C.

    A copy of the state for each call would cost far more than a sample. So it is copied only once
    in a window, and after a failure the recent rows are learnt again from that copy.
    """

    def __init__(self, design: Design, saved: dict[str, Any] | None = None) -> None:
        self.design, self._supervisor = design, Supervisor(design, saved)
        self.time = self._supervisor.ensemble.time
        self._checkpoint, self._checkpoint_time, self._is_intact = saved, self.time, True

    def current(self) -> Supervisor:
        """Return the supervisor as it was after `time` samples."""
        if not self._is_intact:
            rows = self._supervisor.rows(self._checkpoint_time, self.time)
            supervisor = Supervisor(self.design, self._checkpoint)
            supervisor.run(rows, np.empty((1, len(rows), self.design.n_channels)), 0.0)
            self._supervisor, self._is_intact = supervisor, True
            self._take_checkpoint()  # one failure tends to follow another
        return self._supervisor

    def run(self, rows: Array, results: Array, level: float) -> None:
        """See `Supervisor.run`."""
        supervisor, end = self._begin(len(rows)), self.time + len(rows)
        supervisor.run(rows, results, level)
        self.time, self._is_intact = end, True

    def rewind(self, time: int) -> None:
        """Undo the last `run`, which began at `time`, if it took effect."""
        if time != self.time:
            self.time, self._is_intact = time, False

    def _begin(self, n_rows: int) -> Supervisor:
        """Return the supervisor, for a call that takes `n_rows` and may leave it half changed."""
        supervisor = self._supervisor if self._is_intact else self.current()
        n_logged = self.time - self._checkpoint_time
        if n_logged and n_logged + n_rows > self.design.window:  # the ring could not hold them all
            self._take_checkpoint()
        self._is_intact = False
        return supervisor

    def _take_checkpoint(self) -> None:
        self._checkpoint, self._checkpoint_time = self._supervisor.save(), self.time
