"""The members that one plan calls for, and the trials that score them at longer horizons."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array, as_count
from neurodyn._handles import handle
from neurodyn._jit import array_type, compiled, type_of, types
from neurodyn.forecasting import _loop
from neurodyn.forecasting._engines import Linked
from neurodyn.forecasting._members import FIRST_NETWORK, N_LEARNERS, custom_recipes, default_recipes
from neurodyn.forecasting._plan import Plan
from neurodyn.forecasting._regressions import start_regressions
from neurodyn.forecasting._scoreboard import LONGEST_TRIAL, start_scoreboard
from neurodyn.forecasting._smoothers import N_PLAIN, N_SMOOTHERS, start_smoothers
from neurodyn.online import Model, Rule
from neurodyn.online.contracts import call_if_present
from neurodyn.online.memory import Memory, load_memory, memory_of

_YOUTH, _YOUNG_STRIDE, _STRIDE = 256, 4, 16
_MATURITY, _REVIEW_STRIDE = 1024, 64
_LEARNER_PRIOR = 3.0  # a learner's, where each of the many similar smoothers has 1
_UNSEASONAL_PRIOR = 0.05  # of a smoother that ignores a season that has been found
_NO_INPUTS = np.empty((0, 0))


class Design(NamedTuple):
    """What never changes in the life of a forecaster."""

    model: Model | None
    rule: Rule | None
    season: int | None
    n_channels: int
    n_inputs: int
    window: int  # the rows remembered, a power of two


class Trial(NamedTuple):
    """A forecast from `origin`, to be scored when its samples have arrived.

    The smoothers' paths are laid at once. The learners need the outside inputs on the way, so they
    keep their weights and state as `snapshot`, and follow in arrears.
    """

    origin: int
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
        if design.model is None:
            self._recipes = default_recipes(plan, n_channels, design.rule, span)
        else:
            self._recipes = custom_recipes(plan, n_channels, design.model, design.rule)
        past = np.zeros((design.window, len(plan)))
        self._linked = self._link(earlier)
        regressions = start_regressions(self._recipes, self._linked, past, start)
        smoothers = start_smoothers(plan[:n_channels], rows, start)
        priors = self._priors(smoothers.counts)
        self._state = _loop.State(
            columns=self._start_columns(),
            ages=np.zeros(n_channels, int),
            smoothers=smoothers,
            regressions=regressions,
            board=start_scoreboard(priors),
            observed=np.zeros((design.window, n_channels)),
            paths=np.zeros((1, *priors.shape)),
            bounds=np.zeros(n_channels),
            wanted=np.zeros(n_channels, bool),
            status=np.zeros(1, int),
        )
        self._held = handle(self._state)
        self._calls = _Calls.for_handle(type_of(self._held))
        self._weights = [each.engine.weights for each in self._linked]
        self._users = [each.engine for each in self._linked if each.model is design.model]

    def run(
        self, rows: Array, results: Array, level: float, n_taught: int = N_LEARNERS
    ) -> tuple[int, int]:
        """Take `rows` until they end or the status changes; return their number and the status."""
        done = 0
        while done < len(rows):
            stride = self._stride(self.time)
            end = min(len(rows), done + stride - (self.time - self.start) % stride)
            count = self._calls.run(
                self._held, self.time, rows[done:end], results[:, done:end], level, n_taught
            )
            self.time, done = self.time + count, done + count
            if (self.time - self.start) % stride == 0:
                self._tend_trials()
            if status := self._state.status[0]:
                return done, status
        return done, _loop.GOING

    def forecast(self, inputs: Array, results: Array, level: float) -> None:
        """Fill `results` for the next samples, whose outside inputs are the rows of `inputs`."""
        paths, past = self._lay_paths(len(inputs)), self._state.regressions.past
        future = (self.time + np.arange(min(len(inputs), len(past)))) % len(past)
        overwritten = past[future]
        with self._keeping_state():
            self._calls.project(self._held, self.time, paths, inputs)
        past[future] = overwritten
        self._calls.combine(self._held, paths, results, level)

    def shares(self) -> dict[str, Array]:
        """Return the weight of each member in the next forecast, by channel."""
        weights = self._state.board.weights[:, 0]
        parts = np.add.reduceat(weights, [0, N_SMOOTHERS, N_SMOOTHERS + FIRST_NETWORK], axis=1)
        last = "networks" if self.design.model is None else "model"
        return dict(zip(["smoothers", "linear", last], parts.T, strict=True))

    def memory(self) -> Memory:
        """Return views of all that changes, other than the time and the trials."""
        state, seen = self._state, min(self.time, self.design.window)
        views = {f"column.{name}": state.columns[name] for name in _loop.COLUMN.names or ()}
        views |= {"ages": state.ages, "past": state.regressions.past}
        views |= {"observed": state.observed[:seen]}
        for name in ["levels", "trends", "profiles", "level_ages"]:
            views[f"smoothers.{name}"] = getattr(state.smoothers, name)
        for name in ["losses", "weights", "counts", "sizes", "volatility", "shapes"]:
            views[f"board.{name}"] = getattr(state.board, name)
        for k, each in enumerate(self._linked):
            views |= memory_of(each.engine, f"learner{k}.")
        return views

    def forget(self, n_members: int) -> None:
        """Have the first `n_members` kinds of learner forget what they have learnt."""
        for recipe, each in zip(self._recipes, self._linked, strict=True):
            if recipe.member < n_members:
                each.forget()

    def adopt_trials(self, saved: list[dict[str, Any]]) -> None:
        """Take over saved trials, after checking that they fit."""
        for each in saved:
            origin = as_count(each["origin"], "origin", at_least=self.start + 1, at_most=self.time)
            trial = self._new_trial(origin)
            views = {"paths": trial.paths} | {str(k): v for k, v in enumerate(trial.snapshot)}
            given = {"paths": each["paths"]} | {str(k): v for k, v in enumerate(each["snapshot"])}
            load_memory(views, given)
            self.trials.append(trial)

    def _link(self, earlier: "Ensemble | None") -> list[Linked]:
        spare = dict(zip(earlier._places(), earlier._linked, strict=True)) if earlier else {}
        linked = []
        for place, recipe in zip(self._places(), self._recipes, strict=True):
            old = spare.get(place)
            fits = old and (
                old.model is recipe.model
                or (recipe.member < FIRST_NETWORK and old.model == recipe.model)
            )
            linked.append(old if old and fits else Linked(recipe.model, recipe.rule))
        return linked

    def _places(self) -> list[tuple[int, int]]:
        return [(recipe.member, recipe.targets[0].column) for recipe in self._recipes]

    def _priors(self, smoother_counts: Array) -> Array:
        priors = np.zeros((self.design.n_channels, N_SMOOTHERS + N_LEARNERS))
        if self.design.model is not None:
            priors[:, N_SMOOTHERS + FIRST_NETWORK] = 1.0
            return priors
        priors[:, :N_SMOOTHERS] = np.arange(N_SMOOTHERS) < smoother_counts[:, None]
        priors[smoother_counts > N_PLAIN, :N_PLAIN] = _UNSEASONAL_PRIOR
        for recipe in self._recipes:
            priors[recipe.targets[0].column, N_SMOOTHERS + recipe.member] = _LEARNER_PRIOR
        return priors

    def _start_columns(self) -> Array:
        columns = np.zeros(len(self.plan), _loop.COLUMN).view(np.recarray)
        columns["offset"] = [each.offset for each in self.plan]
        columns["scale"] = [each.scale for each in self.plan]
        columns["wary"] = [not each.sparse and self.design.model is None for each in self.plan]
        # Seasonal members are given their first cycle, so it cannot count for them.
        columns["scored_from"] = [self.start + each.season for each in self.plan]
        columns["latest"], columns["trust"] = np.nan, 0.5
        return columns

    def _stride(self, time: int) -> int:
        if time < _YOUTH:
            return _YOUNG_STRIDE
        return _STRIDE if time - self.start < _MATURITY else 2 * _STRIDE

    def _lay_paths(self, length: int) -> Array:
        paths = np.zeros((length, *self._state.paths.shape[1:]))
        self._calls.extrapolate(self._held, self.time, paths)
        return paths

    def _new_trial(self, origin: int) -> Trial:
        # Like the marks of a ruler, long trials are rare, so that each length costs the same.
        elapsed, stride = origin - self.start, self._stride(origin)
        length = (elapsed & -elapsed) * (8 if stride == _YOUNG_STRIDE else 1)
        length = min(length, max(elapsed // (2 * stride), 1) * stride, LONGEST_TRIAL)
        return Trial(origin, self._lay_paths(length), [view.copy() for view in self._views()])

    def _tend_trials(self) -> None:
        due = [trial for trial in self.trials if trial.origin + len(trial.paths) <= self.time]
        self.trials = [
            trial for trial in self.trials if trial.origin + len(trial.paths) > self.time
        ]
        with self._keeping_state():
            for origin, paths, snapshot in due:
                self._load(snapshot)
                self._calls.project(self._held, origin, paths, _NO_INPUTS)
                truths = np.empty(len(paths))
                self._calls.score(self._held, origin, paths, self._stride(origin), truths)
        if self.time < _YOUTH or (self.time - self.start) % _REVIEW_STRIDE == 0:
            for engine in self._users:  # a model that grows does so now
                call_if_present(self.design.model, "review", engine)
        self.trials.append(self._new_trial(self.time))

    def _views(self) -> list[Array]:
        """Return views of what a forecast depends on: weights, and the state of a user's model."""
        states = (memory_of(engine.model).values() for engine in self._users)
        return self._weights + [view for views in states for view in views]

    def _load(self, snapshot: list[Array]) -> None:
        for view, saved in zip(self._views(), snapshot, strict=True):
            view[...] = saved

    @contextlib.contextmanager
    def _keeping_state(self) -> Iterator[None]:
        present = [view.copy() for view in self._views()]
        try:
            yield
        finally:
            self._load(present)


class _Calls(NamedTuple):
    run: Any
    extrapolate: Any
    project: Any
    score: Any
    combine: Any

    @classmethod
    @functools.cache
    def for_handle(cls, held: Any) -> "_Calls":
        whole, real = types.int64, types.float64
        vector, matrix, paths = (array_type(float, ndim) for ndim in [1, 2, 3])
        results = array_type(float, 3, "A")
        return cls(
            compiled(_loop.run_rows, held, whole, matrix, results, real, whole),
            compiled(_loop.extrapolate_paths, held, whole, paths),
            compiled(_loop.project_paths, held, whole, paths, matrix),
            compiled(_loop.score_paths, held, whole, paths, whole, vector),
            compiled(_loop.combine_paths, held, paths, results, real),
        )
