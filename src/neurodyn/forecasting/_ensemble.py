"""The members that one plan calls for, and the state that they share."""

from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.tables import fields_of, records
from neurodyn._state import Memory, load_memory, memory_of
from neurodyn.forecasting._bends import find_bend
from neurodyn.forecasting._calls import Calls
from neurodyn.forecasting._columns import start_columns
from neurodyn.forecasting._engines import Linked
from neurodyn.forecasting._gains import LINE, N_PLAIN, N_SMOOTHERS, PRIORS
from neurodyn.forecasting._loop import GOING
from neurodyn.forecasting._margins import start_margins
from neurodyn.forecasting._members import (
    FIRST_NETWORK,
    N_LEARNERS,
    custom_recipes,
    default_recipes,
    network_places,
)
from neurodyn.forecasting._paths import State
from neurodyn.forecasting._plan import Plan
from neurodyn.forecasting._regressions import start_regressions
from neurodyn.forecasting._scoreboard import EVERYWHERE, LONGEST_PIECE, start_scoreboard
from neurodyn.forecasting._smoothers import start_smoothers
from neurodyn.forecasting._trials import YOUTH, ModelStates, Trials
from neurodyn.online import Model, Rule, call_if_present

_GROWTH_STRIDE = 64
_STEADY_PARTS, _STEADY_SPREAD = 4, 1.2
_FIRST_ERRORS = 10  # which are made before the learners' taps are full
_LEARNER_PRIOR = 2.0  # a learner's, where each of the many similar smoothers has 1
_UNSEASONAL_PRIOR = 0.05  # of a smoother that ignores a season that has been found


class Design(NamedTuple):
    """What never changes in the life of a forecaster."""

    model: Model | None
    rule: Rule | None
    season: int | None
    n_channels: int
    n_inputs: int
    window: int  # the rows remembered, a power of two

    @property
    def insists_on_networks(self) -> bool:
        """Whoever gives the default networks a rule wants them to run."""
        return self.model is None and self.rule is not None


class Ensemble:
    """Members that learn from the time `start`, whose `rows` to come give seasons their shape.

    The engines of an `earlier` ensemble are taken over where they fit, and `replay` must follow.
    """

    def __init__(
        self,
        design: Design,
        plan: Plan,
        start: int,
        span: int,
        rows: Array,
        earlier: "Ensemble | None" = None,
    ) -> None:
        self.design, self.plan, self.start, self.span = design, plan, start, span
        self.time = start
        n_channels = design.n_channels
        smoothers = start_smoothers(plan[:n_channels], rows, start, N_LEARNERS)
        if design.model is None:
            self.recipes = default_recipes(plan, n_channels, design.rule, span)
        else:
            self.recipes = custom_recipes(plan, n_channels, design.model, design.rule)
            smoothers.states["used"] = np.arange(N_SMOOTHERS) == LINE  # it bounds the forecasts
        priors = self._priors(smoothers.states["used"])
        for recipe in self.recipes:
            for target in recipe.targets:
                smoothers.responses[
                    target.column, N_SMOOTHERS + recipe.member
                ].level = recipe.response
        self._linked = self._link(earlier)
        self._inherited = set(earlier._linked) if earlier else set()
        past = np.zeros((design.window, len(plan)))
        self._state = State(
            columns=start_columns(plan, n_channels, start, default=design.model is None),
            smoothers=smoothers,
            regressions=start_regressions(self.recipes, self._linked, plan, past, start),
            board=start_scoreboard(priors),
            margins=start_margins(n_channels),
            observed=np.zeros((4 * LONGEST_PIECE, n_channels)),
            paths=np.zeros((1, *priors.shape)),
            piece=records(LONGEST_PIECE, ahead=int, truth=float, forecast=float, miss=float),
            errors=np.zeros((design.window, n_channels)),
            needed=np.full((2, priors.shape[1]), EVERYWHERE),
            evaluated=np.full(1, -1),
            eager=design.model is None and not design.n_inputs,
        )
        self._calls = Calls(self._state)
        self._users = ModelStates(
            [each.engine for each in self._linked if each.model is design.model]
        )
        self.trials = Trials(self._calls, self._users, start, span)
        self._due = self.trials.due_after(start)

    def run(
        self, rows: Array, first: int, end: int, results: Array, level: float
    ) -> tuple[int, int]:
        """Take ``rows[first:end]`` until the status changes; return the next row and the status."""
        status = GOING
        while first < end and status == GOING:
            stop = first + self._due - self.time
            reached, status = self._calls.run_rows(
                self.time, rows, first, stop if stop < end else end, results, level
            )
            self.time, first = self.time + reached - first, reached
            if reached == stop:
                self._tend()
        return first, status

    def replay(self, rows: Array, *, keep_networks: bool) -> None:
        """Forecast and learn the first `rows`. Inherited engines forget, unless they are kept."""
        paused = self._state.regressions.learners["paused"]
        for k, (recipe, each) in enumerate(zip(self.recipes, self._linked, strict=True)):
            if each in self._inherited:
                paused[k] = keep = keep_networks and recipe.member >= FIRST_NETWORK
                if not keep:
                    each.forget()
        results, done = np.empty((1, len(rows), self.design.n_channels)), 0
        while done < len(rows):
            done, _ = self.run(rows, done, len(rows), results, 0.0)
        paused[:], self._inherited = False, set()

    def predict(self, results: Array) -> None:
        """Fill `results` for the next sample, if there are no outside inputs."""
        self._calls.report_next(self.time, results)

    def forecast(self, inputs: Array, results: Array, level: float) -> None:
        """Fill `results` for the next samples, whose outside inputs are the rows of `inputs`."""
        if not (inputs.size or self._users.engines):  # there will be nothing to put back
            self._calls.look_ahead(self.time, inputs, results, level)
            return
        past = self._state.regressions.past
        future = (self.time + np.arange(min(inputs.size, len(inputs), len(past)))) % len(past)
        overwritten, present = past[future], self._users.copy()
        self._calls.look_ahead(self.time, inputs, results, level)
        past[future] = overwritten
        self._users.load(present)

    def bend(self, channel: int, n_rows: int) -> float:
        """Return the evidence that networks could explain a channel's last errors."""
        season, state = self.plan[channel].season, self._state
        first = max(self.time - n_rows, self.start + max(season, _FIRST_ERRORS))
        places = network_places(self.plan, channel, self.design.n_channels, self.time - first)
        past = state.regressions.past
        return find_bend(past, state.errors, channel, season, places, first, self.time)

    def is_steady(self) -> bool:
        """Tell whether each channel's errors have kept their size through a whole window."""
        errors = self._state.errors
        if self.time - self.start < len(errors):
            return False
        sizes = abs(errors).reshape(_STEADY_PARTS, -1, errors.shape[1]).sum(axis=1)
        return bool((sizes.max(axis=0) < _STEADY_SPREAD * sizes.min(axis=0)).all())

    def shares(self) -> dict[str, Array]:
        """Return the weight of each member in the next forecast, by channel."""
        weights = self._state.board.weights[:, 0]
        parts = np.add.reduceat(weights, [0, N_SMOOTHERS, N_SMOOTHERS + FIRST_NETWORK], axis=1)
        last = "networks" if self.design.model is None else "model"
        return dict(zip(["smoothers", "linear", last], parts.T, strict=True))

    def memory(self) -> Memory:
        """Return views of all that changes, other than the time and the trials."""
        state = self._state
        views = fields_of(state.columns, "column")
        views |= {
            "past": state.regressions.past,
            "observed": state.observed,
            "errors": state.errors,
        }
        for name in ["smoothers", "board", "margins"]:
            views |= memory_of(getattr(state, name), f"{name}.")
        for k, each in enumerate(self._linked):
            views |= memory_of(each.engine, f"learner{k}.")
        return views

    def load(self, memory: Memory, prefixes: tuple[str, ...] = ("",)) -> None:
        """Take over the parts of a saved `memory` whose names begin with one of `prefixes`."""
        load_memory(
            *(
                {name: part for name, part in each.items() if name.startswith(prefixes)}
                for each in (self.memory(), memory)
            )
        )
        self._state.evaluated[0] = -1

    def resume(self, time: int, memory: Memory, trials: list[dict[str, Any]]) -> None:
        """Go on from `time` with a saved memory and trials, after checking that they fit."""
        self.time, self._due = time, self.trials.due_after(time)
        self.load(memory)
        self.trials.adopt(trials, time)

    def _tend(self) -> None:
        self.trials.tend(self.time)
        if self.time < YOUTH or (self.time - self.start) % _GROWTH_STRIDE == 0:
            for engine in self._users.engines:  # a model that grows does so now
                call_if_present(self.design.model, "review", engine)
        self.trials.begin(self.time)
        self._due = self.trials.due_after(self.time)

    def _link(self, earlier: "Ensemble | None") -> list[Linked]:
        spare = dict(zip(earlier._places(), earlier._linked, strict=True)) if earlier else {}
        linked = []
        for place, recipe in zip(self._places(), self.recipes, strict=True):
            old = spare.get(place)
            fits = old and (
                old.model is recipe.model
                if recipe.member >= FIRST_NETWORK
                else (old.model, old.rule) == (recipe.model, recipe.rule)
            )
            linked.append(old if old and fits else Linked(recipe.model, recipe.rule))
        return linked

    def _places(self) -> list[tuple[int, int]]:
        return [(recipe.member, recipe.targets[0].column) for recipe in self.recipes]

    def _priors(self, used: Array) -> Array:
        priors = np.zeros((self.design.n_channels, N_SMOOTHERS + N_LEARNERS))
        if self.design.model is not None:
            priors[:, N_SMOOTHERS + FIRST_NETWORK] = 1.0
            return priors
        priors[:, :N_SMOOTHERS] = used * PRIORS
        priors[used[:, N_PLAIN], :N_PLAIN] *= _UNSEASONAL_PRIOR
        for recipe in self.recipes:
            priors[recipe.targets[0].column, N_SMOOTHERS + recipe.member] = _LEARNER_PRIOR
        return priors
