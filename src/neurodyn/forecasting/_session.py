"""The life of a forecaster: it remembers recent rows, reviews its plan, and restarts its members.

Reviews fall at fixed sample numbers, or when the data leave their range, so results do not depend
on how the samples are split between calls.
"""

import dataclasses
from typing import Any

import numpy as np

from neurodyn._checks import Array, as_count, as_real
from neurodyn.errors import DivergenceError
from neurodyn.forecasting._ensemble import YOUTH, Design, Ensemble
from neurodyn.forecasting._loop import DIVERGED, OUT_OF_RANGE
from neurodyn.forecasting._members import FIRST_NETWORK, N_LEARNERS, placed
from neurodyn.forecasting._plan import (
    ColumnPlan,
    Plan,
    make_plan,
    structure_differs,
    tones_differ,
    units_differ,
    with_units_of,
    without_wild_samples,
)
from neurodyn.online.memory import Memory, copy_memory, load_memory

_YOUNG_TOLERANCE, _TOLERANCE = 1.5, 4.0
_REPLAYED_ROWS, _REPLAYED_CYCLES = 2048, 6
_LONGEST_WAIT, _SECOND_LOOK = 4096, 8
_UNDO_ROWS = 512
# Short series tend to hold whole years of quarters or months, or whole weeks of days.
_EARLY_REVIEWS = 2, 3, 5, 8, 12, 16, 20, 24, 28, 36, 48, 60, 72, 96, 120, 144, 192, YOUTH


class Session:
    """An ensemble, and the rows from which it can be started again under a better plan."""

    def __init__(self, design: Design) -> None:
        n_columns = design.n_channels + design.n_inputs
        self.design, self.takes_numbers = design, n_columns == 1
        self._ring = np.zeros((design.window, n_columns))
        self._next_review = 1
        self._checkpoint: dict[str, Any] | None = None
        self._since: list[Array] = []
        self.ensemble = Ensemble(design, (ColumnPlan(),) * n_columns, 0, 1, self._ring[:0])

    def run(self, rows: Array, results: Array, level: float) -> None:
        """Forecast and learn `rows` of channels and inputs, filling `results`; all or nothing."""
        if self.design.model is None and self.design.rule is None:  # these cannot diverge
            self._run(rows, results, level)
            return
        # A copy of the state for each sample would cost far more than the sample.
        if self._checkpoint is None or self.ensemble.time > self._checkpoint["time"] + _UNDO_ROWS:
            self._checkpoint, self._since = self.state(), []
        try:
            self._run(rows, results, level)
        except DivergenceError:
            self.restore(self._checkpoint)
            for earlier in self._since:
                self._run(earlier, np.empty((1, len(earlier), self.design.n_channels)), 0.0)
            raise
        self._since.append(rows)
        if len(rows) > _UNDO_ROWS:
            self._checkpoint, self._since = None, []

    def _run(self, rows: Array, results: Array, level: float) -> None:
        done = 0
        while done < len(rows):
            time = self.ensemble.time
            end = done + min(self._next_review - time, len(self._ring) - time % len(self._ring))
            first, place = done, time % len(self._ring)
            done, status = self.ensemble.run(
                rows, first, min(end, len(rows)), results, level, N_LEARNERS
            )
            self._ring[place : place + done - first] = rows[first:done]
            if status == DIVERGED and (self.design.rule or self.design.model):
                step = self.ensemble.time - 1
                remedy = self.design.rule.remedy if self.design.rule else "Try a smaller model."
                raise DivergenceError(f"Learning diverged at sample {step}. {remedy}", step)
            if status == OUT_OF_RANGE or self.ensemble.time == self._next_review:
                self._review()

    def state(self) -> dict[str, Any]:
        """Return copies of all that `restore` needs."""
        ensemble = self.ensemble
        return {
            "time": ensemble.time,
            "start": ensemble.start,
            "span": ensemble.span,
            "placed_model": ensemble.design.model,
            "next_review": self._next_review,
            "plan": [each._asdict() for each in ensemble.plan],
            "rows": self._recent(),
            "memory": copy_memory(ensemble.memory()),
            "trials": [dataclasses.asdict(trial) for trial in ensemble.trials],
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Go on from a state that may have come from a file, and so is checked."""
        start = as_count(state["start"], "start", at_least=0)
        time = as_count(state["time"], "time", at_least=start, at_most=2**60)
        plan = tuple(self._checked(ColumnPlan(**each)) for each in state["plan"])
        if len(plan) != self._ring.shape[1]:
            raise ValueError("The saved plan does not fit the columns.")
        design = self.design._replace(model=state["placed_model"])
        ensemble = Ensemble(design, plan, start, as_count(state["span"], "span"), self._ring[:0])
        ensemble.time = time
        self._ring[self._places(time)] = state["rows"]
        self._next_review = as_count(state["next_review"], "next_review", at_least=time + 1)
        self.ensemble = ensemble
        if "ages" in state["memory"]:
            self._upgrade(state["memory"])
        else:
            load_memory(ensemble.memory(), state["memory"])
            ensemble.adopt_trials(state["trials"])

    def _upgrade(self, saved: Memory) -> None:
        """Go on from a state that was saved with other smoothers and scores.

        Those are learnt again from the saved rows. The networks, or the user's model, may know of
        earlier rows too, so they go on as they were saved.
        """
        self._restart(self.ensemble.design, self.ensemble.plan, self._recent(), N_LEARNERS)
        kept = tuple(
            f"learner{k}."
            for k, recipe in enumerate(self.ensemble.recipes)
            if recipe.member >= FIRST_NETWORK
        )
        load_memory(
            *(
                {name: part for name, part in memory.items() if name.startswith(kept)}
                for memory in (self.ensemble.memory(), saved)
            )
        )

    def _checked(self, plan: ColumnPlan) -> ColumnPlan:
        as_count(plan.season, "season", at_least=0, at_most=self.design.window // 4)
        as_real(plan.roughness, "roughness", above=0)
        for leader in plan.leaders:
            as_count(leader, "leader", at_least=0, at_most=self.design.n_channels - 1)
        return plan._replace(positive=bool(plan.positive))

    def _places(self, time: int) -> Array:
        return np.arange(max(0, time - len(self._ring)), time) % len(self._ring)

    def _recent(self) -> Array:
        return self._ring[self._places(self.ensemble.time)]

    def _review(self) -> None:
        design, old, rows = self.design, self.ensemble, self._recent()
        if old.time == self._next_review:
            self._next_review = _review_after(old.time, design.season)
        else:  # the data left their range, and may soon be back
            self._next_review = min(self._next_review, old.time + _SECOND_LOOK)
        season = design.season if design.model is None else 0
        plan = make_plan(rows, design.n_channels, season, design.window // 4)
        young = old.time < YOUTH
        if design.model is not None:
            model = placed(design.model, plan, design.n_channels, rows[-_REPLAYED_ROWS:])
            moved = model is not design.model and old.time < _REPLAYED_ROWS
            if moved or units_differ(old.plan, plan, _YOUNG_TOLERANCE if young else _TOLERANCE):
                self._restart(design._replace(model=model), plan, rows, N_LEARNERS)
        elif units_differ(old.plan, plan, _YOUNG_TOLERANCE if young else _TOLERANCE):
            self._restart(design, plan, rows, N_LEARNERS)
        elif structure_differs(old.plan, plan) or (
            # Where the networks have won, the series is not a sum of steady tones.
            old.shares()["networks"].min() < 0.95 and tones_differ(old.plan, plan, len(rows))
        ):
            # Networks do not depend on the seasons. Once they are too well taught to flatter
            # themselves on rows that they have seen, they keep their weights.
            n_taught = FIRST_NETWORK if old.time > 2 * YOUTH else N_LEARNERS
            self._restart(design, with_units_of(old.plan, plan), rows, n_taught)

    def _restart(self, design: Design, plan: Plan, rows: Array, n_taught: int) -> None:
        """Start new members, and let them forecast and learn the recent rows in order."""
        cycles = [each.season for each in plan] + [1 / tone for each in plan for tone in each.tones]
        length = min(max(_REPLAYED_ROWS, int(_REPLAYED_CYCLES * max(cycles))), len(rows))
        old, rows = self.ensemble, np.ascontiguousarray(without_wild_samples(rows[-length:], plan))
        new = Ensemble(design, plan, old.time - length, length, rows, old)
        new.forget(n_taught)
        results, done = np.empty((1, length, design.n_channels)), 0
        while done < length:
            done, _ = new.run(rows, done, length, results, 0.0, n_taught)
        self.ensemble = new


def _review_after(time: int, season: int | None) -> int:
    """Return the time of the next review. A known season is used as soon as it can be."""
    times = [
        *_EARLY_REVIEWS,
        (season or 0) + 2,
        time + min(max(time // 2, YOUTH // 2), _LONGEST_WAIT),
    ]
    return min(each for each in times if each > time)
