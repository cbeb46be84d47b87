"""The life of a forecaster: it remembers recent rows, reviews its plan, and restarts its members.

Reviews fall at fixed sample numbers, or when the data leave their range, so results do not depend
on how the samples are split between calls.
"""

import dataclasses
from typing import Any

import numpy as np

from neurodyn._checks import Array, as_count, as_real
from neurodyn._state import Memory, copy_memory
from neurodyn.errors import DivergenceError
from neurodyn.forecasting._ensemble import Design, Ensemble
from neurodyn.forecasting._loop import DIVERGED, OUT_OF_RANGE
from neurodyn.forecasting._members import FIRST_NETWORK
from neurodyn.forecasting._plan import ColumnPlan, with_bends, without_wild_samples
from neurodyn.forecasting._review import (
    GLANCE_STRIDE,
    REPLAYED_ROWS,
    Revision,
    glance,
    review,
    review_after,
)
from neurodyn.forecasting._trials import YOUTH

_REPLAYED_CYCLES = 6
_SECOND_LOOK = 8
_UNDO_ROWS = 512


class Session:
    """An ensemble, and the rows from which it can be started again under a better plan."""

    def __init__(self, design: Design) -> None:
        n_columns = design.n_channels + design.n_inputs
        self.design, self.takes_numbers = design, n_columns == 1
        self._ring = np.zeros((design.window, n_columns))
        self._next_review = 1
        self._checkpoint: dict[str, Any] | None = None
        self._since: list[Array] = []
        plan = with_bends(
            (ColumnPlan(),) * n_columns, [design.insists_on_networks] * design.n_channels
        )
        self.ensemble = Ensemble(design, plan, 0, 1, self._ring[:0])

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
        if len(rows) > _UNDO_ROWS:
            self._checkpoint, self._since = None, []
        else:
            self._since.append(rows.copy())

    def _run(self, rows: Array, results: Array, level: float) -> None:
        done, ring = 0, self._ring
        while done < len(rows):
            first, time = done, self.ensemble.time
            end = done + min(
                self._next_review - time, GLANCE_STRIDE - time % GLANCE_STRIDE, len(rows) - done
            )
            done, status = self.ensemble.run(rows, first, end, results, level)
            place, time = time % len(ring), self.ensemble.time
            ring[place : place + done - first] = rows[first:done]
            if status == DIVERGED and (self.design.rule or self.design.model):
                step = time - 1
                remedy = self.design.rule.remedy if self.design.rule else "Try a smaller model."
                raise DivergenceError(f"Learning diverged at sample {step}. {remedy}", step)
            if status == OUT_OF_RANGE or time == self._next_review:
                self._review()
            elif time % GLANCE_STRIDE == 0 and (revision := glance(self.ensemble)):
                self._restart(revision)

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
            "trials": [dataclasses.asdict(trial) for trial in ensemble.trials.running],
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Go on from a state that may have come from a file, and so is checked."""
        start = as_count(state["start"], "start", at_least=0)
        time = as_count(state["time"], "time", at_least=start, at_most=2**60)
        plan = tuple(self._checked(ColumnPlan(**each)) for each in state["plan"])
        if len(plan) != self._ring.shape[1]:
            raise ValueError("The saved plan does not fit the columns.")
        design = self.design._replace(model=state["placed_model"])
        outdated = "errors" not in state["memory"]
        if outdated:  # every channel had networks then
            plan = with_bends(plan, [design.model is None] * design.n_channels)
        ensemble = Ensemble(design, plan, start, as_count(state["span"], "span"), self._ring[:0])
        self._ring[self._places(time)] = state["rows"]
        self._next_review = as_count(state["next_review"], "next_review", at_least=time + 1)
        self.ensemble = ensemble
        if outdated:
            ensemble.time = time
            self._upgrade(state["memory"])
        else:
            ensemble.resume(time, state["memory"], state["trials"])

    def _upgrade(self, saved: Memory) -> None:
        """Go on from a state that was saved with other smoothers and scores.

        Those are learnt again from the saved rows. The networks, or the user's model, may know of
        earlier rows too, so they go on as they were saved.
        """
        self._restart(Revision(self.ensemble.design, self.ensemble.plan, same_units=False))
        kept = tuple(
            f"learner{k}."
            for k, recipe in enumerate(self.ensemble.recipes)
            if recipe.member >= FIRST_NETWORK
        )
        self.ensemble.load(saved, kept)

    def _checked(self, plan: ColumnPlan) -> ColumnPlan:
        as_count(plan.season, "season", at_least=0, at_most=self.design.window // 4)
        as_real(plan.roughness, "roughness", above=0)
        for leader in plan.leaders:
            as_count(leader, "leader", at_least=0, at_most=self.design.n_channels - 1)
        return plan._replace(positive=bool(plan.positive), bends=bool(plan.bends))

    def _places(self, time: int) -> Array:
        return np.arange(max(0, time - len(self._ring)), time) % len(self._ring)

    def _recent(self) -> Array:
        return self._ring[self._places(self.ensemble.time)]

    def _review(self) -> None:
        time = self.ensemble.time
        if scheduled := time == self._next_review:
            self._next_review = review_after(time, self.design.season)
        else:  # the data left their range, and may soon be back
            self._next_review = min(self._next_review, time + _SECOND_LOOK)
        if revision := review(self.design, self.ensemble, self._recent(), scheduled=scheduled):
            self._restart(revision)

    def _restart(self, revision: Revision) -> None:
        """Start new members, and let them forecast and learn the recent rows in order."""
        (design, plan, same_units), rows = revision, self._recent()
        cycles = [each.season for each in plan] + [1 / tone for each in plan for tone in each.tones]
        length = min(max(REPLAYED_ROWS, int(_REPLAYED_CYCLES * max(cycles))), len(rows))
        old, rows = self.ensemble, np.ascontiguousarray(without_wild_samples(rows[-length:], plan))
        new = Ensemble(design, plan, old.time - length, length, rows, old)
        # Networks do not depend on the seasons. Once they are too well taught to flatter
        # themselves on rows that they have seen, they can keep their weights.
        new.replay(rows, keep_networks=same_units and old.time > 2 * YOUTH)
        self.ensemble = new
