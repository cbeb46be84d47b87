"""When the plan is reviewed, and whether what is found is worth starting the members again.

Reviews fall at fixed sample numbers, or when the data leave their range, so results do not depend
on how the samples are split between calls. Between them, only nonlinearity is tested for.
"""

import math
from typing import Any

import numpy as np

from neurodyn._checks import Array, as_count
from neurodyn._state import load_memory
from neurodyn.errors import DivergenceError
from neurodyn.forecasting._analysis import make_plan
from neurodyn.forecasting._columns import ColumnPlan, Plan
from neurodyn.forecasting._ensemble import WARMUP, Design, Ensemble
from neurodyn.forecasting._learners import placed
from neurodyn.forecasting._loop import DIVERGED, OUT_OF_RANGE
from neurodyn.forecasting._outliers import within_range
from neurodyn.forecasting._snapshot import restore_ensemble, save_ensemble

# Short series tend to hold whole years of quarters or months, or whole weeks of days.
_EARLY_REVIEWS = 2, 3, 5, 8, 12, 16, 20, 24, 28, 36, 48, 60, 72, 96, 120, 144, 192, WARMUP
_LONGEST_WAIT = 4096
_STEADY_WAITS = 4  # while the errors keep their size, only one review in so many plans anew
_WAIT_AFTER_RANGE = 8  # data that have left their range may soon be back
_REPLAYED_ROWS, _REPLAYED_CYCLES = 2048, 6

_WARMUP_TOLERANCE, _TOLERANCE = 1.5, 4.0  # the factor by which a scale may grow
_PATIENCE = 4  # a restart for a small matter waits until the past has grown by this factor
_MAIN_SINUSOIDS = 3  # changes in the fainter ones are seldom worth a restart
_MOST_SLIP = 0.02  # in cycles, over the recent rows

_TEST_STRIDE = 128  # between tests for nonlinearity; it divides the window
# The rows tested, and the evidence needed. Frequent tests give chance more tries, and while the
# past is short, networks cost little to try.
_FREQUENT_TEST, _REVIEW_TEST, _WARMUP_TEST = (256, 2.0), (4096, 1.0), (WARMUP, 0.7)
_USEFUL_SHARE = 0.1  # with less weight, and no nonlinearity left to learn, networks are dropped
_WINNING_SHARE = 0.95


class Supervisor:
    """An ensemble, and the recent rows from which it can be started again under a better plan.

    It is new, or goes on from a `saved` state, which may have come from a file and so is checked.
    """

    def __init__(self, design: Design, saved: dict[str, Any] | None = None) -> None:
        self.design = design
        n_columns = design.n_channels + design.n_inputs
        self._ring = np.zeros((design.window, n_columns))
        if saved is None:
            flags = [design.insists_on_networks] * design.n_channels
            plan = _with_networks((ColumnPlan(),) * n_columns, flags)
            self.ensemble, self._next_review = Ensemble(design, plan, 0, 1), 1
            return
        self.ensemble = restore_ensemble(design, saved["ensemble"])
        time, rows = self.ensemble.time, self._recent()
        self._next_review = as_count(saved["next_review"], "next_review", at_least=time + 1)
        load_memory({"rows": rows}, {"rows": saved["rows"]})
        self._ring[np.arange(time - len(rows), time) % design.window] = rows

    def save(self) -> dict[str, Any]:
        """Return a copy of the state."""
        ensemble = save_ensemble(self.ensemble)
        return {"rows": self._recent(), "next_review": self._next_review, "ensemble": ensemble}

    def rows(self, first: int, end: int) -> Array:
        """Return a copy of the rows between two times, which must lie in the last window."""
        return self._ring[np.arange(first, end) % len(self._ring)]

    def run(self, rows: Array, results: Array, level: float) -> None:
        """Forecast and learn `rows` of channels and inputs, filling `results`."""
        done, ring, design = 0, self._ring, self.design
        while done < len(rows):
            first, time = done, self.ensemble.time
            end = done + _TEST_STRIDE - time % _TEST_STRIDE
            end = min(end, done + self._next_review - time, len(rows))
            done, status = self.ensemble.run(rows, first, end, results, level)
            place, time = time % len(ring), self.ensemble.time
            ring[place : place + done - first] = rows[first:done]
            if status == DIVERGED and (design.rule or design.model):
                step = time - 1
                remedy = design.rule.remedy if design.rule else "Try a smaller model."
                raise DivergenceError(f"Learning diverged at sample {step}. {remedy}", step)
            if status == OUT_OF_RANGE or time == self._next_review:
                self._review()
            elif time % _TEST_STRIDE == 0 and design.model is None:
                self._add_networks_if_needed()

    def _recent(self) -> Array:
        return self.rows(max(0, self.ensemble.time - len(self._ring)), self.ensemble.time)

    def _review(self) -> None:
        design, old, rows = self.design, self.ensemble, self._recent()
        if scheduled := old.time == self._next_review:
            self._next_review = _review_after(old.time, design.season)
        else:
            self._next_review = min(self._next_review, old.time + _WAIT_AFTER_RANGE)
        plan, may_skip = old.plan, old.time // _LONGEST_WAIT % _STEADY_WAITS != 0
        if not (scheduled and may_skip and old.is_steady()):
            season = design.season if design.model is None else 0
            plan = make_plan(rows, design.n_channels, season, design.window // 4)
        tolerance = _WARMUP_TOLERANCE if old.time < WARMUP else _TOLERANCE
        rescaled = _units_differ(old.plan, plan, tolerance)
        if design.model is not None:
            model = placed(design.model, plan, design.n_channels, rows[-_REPLAYED_ROWS:])
            if rescaled or (model is not design.model and old.time < _REPLAYED_ROWS):
                self._restart(design._replace(model=model), plan, same_units=False)
            return
        shares = old.shares()["networks"].tolist()
        flags = [_needs_networks(old, plan, k, share) for k, share in enumerate(shares)]
        plan = _with_networks(plan, flags)
        if rescaled:
            self._restart(design, plan, same_units=False)
        elif _members_differ(old.plan, plan) or _is_worth_a_restart(old, plan, shares, len(rows)):
            self._restart(design, _with_units_of(old.plan, plan), same_units=True)

    def _add_networks_if_needed(self) -> None:
        old = self.ensemble
        had = [each.nonlinear for each in old.plan[: self.design.n_channels]]
        flags = [flag or _is_nonlinear(old, k, *_FREQUENT_TEST) for k, flag in enumerate(had)]
        if flags != had:
            self._restart(self.design, _with_networks(old.plan, flags), same_units=True)

    def _restart(self, design: Design, plan: Plan, *, same_units: bool) -> None:
        """Start new members, and let them forecast and learn the recent rows in order."""
        old, rows = self.ensemble, self._recent()
        periods = [1 / frequency for each in plan for frequency in each.sinusoids]
        longest = max([each.season for each in plan] + periods)
        length = min(max(_REPLAYED_ROWS, int(_REPLAYED_CYCLES * longest)), len(rows))
        rows = np.ascontiguousarray(within_range(rows[-length:], plan))
        self.ensemble = Ensemble(design, plan, old.time - length, length, old)
        # Networks do not depend on the seasons, and can keep their weights once they have seen so
        # many rows that they do no better on those than on new ones.
        self.ensemble.replay(rows, keep_networks=same_units and old.time > 2 * WARMUP)


def _review_after(time: int, season: int | None) -> int:
    """Return the time of the next review. A known season is used as soon as it can be."""
    wait = min(max(time // 2, WARMUP // 2), _LONGEST_WAIT)
    return min(each for each in [*_EARLY_REVIEWS, (season or 0) + 2, time + wait] if each > time)


def _is_nonlinear(old: Ensemble, channel: int, n_rows: int, enough: float) -> bool:
    # More channels give chance more tries.
    return old.nonlinearity(channel, n_rows) > enough + math.log(old.design.n_channels) / 5


def _needs_networks(old: Ensemble, plan: Plan, channel: int, share: float) -> bool:
    before = old.plan[channel]
    if old.design.insists_on_networks or share > _USEFUL_SHARE:
        return True
    if plan[channel].season and not (before.season or before.nonlinear):
        return False  # a season that has only now been found would pass for nonlinearity
    return _is_nonlinear(old, channel, *(_WARMUP_TEST if old.time < WARMUP else _REVIEW_TEST))


def _units_differ(old: Plan, new: Plan, tolerance: float) -> bool:
    """Tell whether a scale has grown by `tolerance` or shrunk by its square, or an offset moved."""
    return any(
        not before.scale / tolerance**2 <= now.scale <= before.scale * tolerance
        or abs(now.offset / 2 - before.offset / 2) > before.scale * (tolerance - 1)
        for before, now in zip(old, new, strict=True)
    )


def _members_differ(old: Plan, new: Plan) -> bool:
    """Tell whether other members are needed at once: for a season, a sign, networks or leaders."""
    return any(
        (before.season, before.sparse, before.positive) != (now.season, now.sparse, now.positive)
        or (now.nonlinear and not before.nonlinear)
        or not set(now.leaders) <= set(before.leaders)
        for before, now in zip(old, new, strict=True)
    )


def _is_worth_a_restart(old: Ensemble, plan: Plan, shares: list[float], n_rows: int) -> bool:
    """Tell whether enough channels would get better sinusoids, or drop networks or leaders.

    All channels start again together, so among many, a few must wait for others.
    """
    restarted = old.start + old.span
    growth = 1 + (old.time - restarted) / min(restarted, old.design.window)
    overdue = growth >= _PATIENCE
    count = sum(
        # Where the networks have won, the series is not a sum of sinusoids.
        (share < _WINNING_SHARE and _sinusoids_differ(before, now, n_rows, faint=overdue))
        or (before.nonlinear, before.leaders) != (now.nonlinear, now.leaders)
        for before, now, share in zip(old.plan, plan, shares, strict=False)
    )
    return count > 0 and (overdue or count * growth**2 >= len(shares))


def _sinusoids_differ(before: ColumnPlan, now: ColumnPlan, n_rows: int, *, faint: bool) -> bool:
    """Tell whether many sinusoids have come or gone, or one would slip in phase over `n_rows`.

    Unless `faint`, only the main ones count as slipping.
    """
    had, has = len(before.sinusoids), len(now.sinusoids)
    if has > 1.5 * had or had > 3 * has:
        return True
    return any(
        min(abs(each - frequency) for each in before.sinusoids) > _MOST_SLIP / n_rows
        for frequency in now.sinusoids[: None if faint else _MAIN_SINUSOIDS]
    )


def _with_networks(plan: Plan, flags: list[bool]) -> Plan:
    channels = (each._replace(nonlinear=flag) for each, flag in zip(plan, flags, strict=False))
    return (*channels, *plan[len(flags) :])


def _with_units_of(old: Plan, new: Plan) -> Plan:
    return tuple(
        now._replace(offset=before.offset, scale=before.scale, roughness=before.roughness)
        for before, now in zip(old, new, strict=True)
    )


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

    def forecast(self, inputs: Array, results: Array, level: float) -> None:
        """See `Ensemble.forecast`, which changes the state for a while."""
        self._begin(0).ensemble.forecast(inputs, results, level)
        self._is_intact = True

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
