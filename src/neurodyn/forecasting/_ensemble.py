"""The members that one plan calls for, and the trials that score them at longer horizons."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array, as_count
from neurodyn.forecasting._calls import Calls
from neurodyn.forecasting._columns import start_columns
from neurodyn.forecasting._engines import Linked
from neurodyn.forecasting._gains import LINE, N_PLAIN, N_SMOOTHERS, PRIORS
from neurodyn.forecasting._loop import GOING
from neurodyn.forecasting._margins import start_margins
from neurodyn.forecasting._members import FIRST_NETWORK, N_LEARNERS, custom_recipes, default_recipes
from neurodyn.forecasting._paths import State
from neurodyn.forecasting._plan import Plan
from neurodyn.forecasting._records import fields_of, records
from neurodyn.forecasting._regressions import start_regressions
from neurodyn.forecasting._scoreboard import LONGEST_PIECE, LONGEST_TRIAL, start_scoreboard
from neurodyn.forecasting._smoothers import start_smoothers
from neurodyn.online import Model, Rule
from neurodyn.online.contracts import call_if_present
from neurodyn.online.memory import Memory, load_memory, memory_of

YOUTH = 256
_MATURITY, _OLD_AGE = 1024, 4096
_YOUNG_STRIDE, _STRIDE, _REVIEW_STRIDE = 4, 16, 64
_YOUNG_REACH = 8  # so many young trials overlap at any length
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


@dataclasses.dataclass
class Trial:
    """A forecast from `origin`, of which the first `done` samples have been scored.

    The smoothers' paths are laid at once. The learners need the outside inputs on the way, so they
    keep their weights and state as `snapshot`, and follow in arrears.
    """

    origin: int
    done: int
    paths: Array
    snapshot: list[Array]


class Ensemble:
    """Members that learn from the time `start`, whose `rows` to come give seasons their shape.

    The engines of an `earlier` ensemble are taken over, with what they have learnt, where they fit.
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
        self.trials: list[Trial] = []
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
        past = np.zeros((design.window, len(plan)))
        self._state = State(
            columns=start_columns(plan, n_channels, start, default=design.model is None),
            smoothers=smoothers,
            regressions=start_regressions(self.recipes, self._linked, past, start),
            board=start_scoreboard(priors),
            margins=start_margins(n_channels),
            observed=np.zeros((4 * LONGEST_PIECE, n_channels)),
            paths=np.zeros((1, *priors.shape)),
            piece=records(LONGEST_PIECE, ahead=int, truth=float, forecast=float, miss=float),
        )
        self._calls = Calls(self._state)
        self._weights = [each.engine.weights for each in self._linked]
        self._users = [each.engine for each in self._linked if each.model is design.model]

    def run(
        self, rows: Array, first: int, end: int, results: Array, level: float, n_taught: int
    ) -> tuple[int, int]:
        """Take ``rows[first:end]`` until the status changes; return the next row and the status."""
        status = GOING
        while first < end and status == GOING:
            stride = self._stride(self.time)
            due = first + stride - (self.time - self.start) % stride
            reached, status = self._calls.run_rows(
                self.time, rows, first, min(end, due), results, level, n_taught
            )
            self.time, first = self.time + reached - first, reached
            if reached == due:
                self._tend_trials()
        return first, status

    def forecast(self, inputs: Array, results: Array, level: float) -> None:
        """Fill `results` for the next samples, whose outside inputs are the rows of `inputs`."""
        paths, past = self._lay_paths(len(inputs)), self._state.regressions.past
        future = (self.time + np.arange(min(inputs.size, len(inputs), len(past)))) % len(past)
        overwritten, present = past[future], _copies(self._model_states())
        self._calls.look_ahead(self.time, paths, inputs, results, level)
        past[future] = overwritten
        _load(self._model_states(), present)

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
        views |= {"past": state.regressions.past, "observed": state.observed}
        for name in ["smoothers", "board", "margins"]:
            views |= memory_of(getattr(state, name), f"{name}.")
        for k, each in enumerate(self._linked):
            views |= memory_of(each.engine, f"learner{k}.")
        return views

    def forget(self, n_members: int) -> None:
        """Have the first `n_members` kinds of learner forget what they have learnt."""
        for recipe, each in zip(self.recipes, self._linked, strict=True):
            if recipe.member < n_members:
                each.forget()

    def adopt_trials(self, saved: list[dict[str, Any]]) -> None:
        """Take over saved trials, after checking that they fit."""
        for each in saved:
            origin = as_count(each["origin"], "origin", at_least=self.start + 1, at_most=self.time)
            trial = self._new_trial(origin)
            trial.done = as_count(each["done"], "done", at_least=0, at_most=len(trial.paths))
            views = {"paths": trial.paths} | {str(k): v for k, v in enumerate(trial.snapshot)}
            given = {"paths": each["paths"]} | {str(k): v for k, v in enumerate(each["snapshot"])}
            load_memory(views, given)
            self.trials.append(trial)

    def _link(self, earlier: "Ensemble | None") -> list[Linked]:
        spare = dict(zip(earlier._places(), earlier._linked, strict=True)) if earlier else {}
        linked = []
        for place, recipe in zip(self._places(), self.recipes, strict=True):
            old = spare.get(place)
            fits = old and (
                old.model is recipe.model
                or (recipe.member < FIRST_NETWORK and old.model == recipe.model)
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

    def _stride(self, time: int) -> int:
        if time < YOUTH:
            return _YOUNG_STRIDE
        return _STRIDE if time - self.start < _MATURITY else 2 * _STRIDE

    def _lay_paths(self, length: int) -> Array:
        paths = np.zeros((length, *self._state.paths.shape[1:]))
        self._calls.lay_paths(self.time, paths)
        return paths

    def _trial_length(self, origin: int) -> int:
        # Like the marks of a ruler, long trials are rare, so that each length costs the same.
        elapsed = origin - self.start
        mark = elapsed & -elapsed
        if origin < YOUTH:
            return min(mark * _YOUNG_REACH, YOUTH)
        if elapsed >= _OLD_AGE:  # by now, half as many are enough
            mark = mark // 2 if mark > 2 * _STRIDE else 0
        return min(mark, LONGEST_TRIAL)

    def _new_trial(self, origin: int) -> Trial:
        paths = self._lay_paths(self._trial_length(origin))
        return Trial(origin, 0, paths, _copies(self._views()))

    def _tend_trials(self) -> None:
        """Follow each trial that has a piece to score, and start another."""
        present = _copies(self._views())
        for trial in self.trials:
            end = min(self.time - trial.origin, len(trial.paths))
            if end >= min(2 * trial.done, trial.done + LONGEST_PIECE, len(trial.paths)):
                self._follow(trial, end)
        _load(self._views(), present)
        self.trials = [trial for trial in self.trials if trial.done < len(trial.paths)]
        if self.time < YOUTH or (self.time - self.start) % _REVIEW_STRIDE == 0:
            for engine in self._users:  # a model that grows does so now
                call_if_present(self.design.model, "review", engine)
        if self._trial_length(self.time):
            self.trials.append(self._new_trial(self.time))

    def _follow(self, trial: Trial, end: int) -> None:
        origin, paths = trial.origin, trial.paths
        least_worth = 1 / _YOUNG_REACH if origin < YOUTH else 0.5
        _load(self._views(), trial.snapshot)
        self._calls.follow_trial(origin, paths, trial.done, end, self._stride(origin), least_worth)
        trial.done, trial.snapshot[len(self._weights) :] = end, _copies(self._model_states())

    def _model_states(self) -> list[Array]:
        return [view for engine in self._users for view in memory_of(engine.model).values()]

    def _views(self) -> list[Array]:
        """Return views of what a forecast depends on: weights, and the state of a user's model."""
        return self._weights + self._model_states()


def _copies(views: list[Array]) -> list[Array]:
    return [view.copy() for view in views]


def _load(views: list[Array], saved: list[Array]) -> None:
    for view, values in zip(views, saved, strict=True):
        view[...] = values
