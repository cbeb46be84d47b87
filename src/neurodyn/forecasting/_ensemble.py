"""The members that one plan calls for, the state that they share, and their backtests.

A backtest is a forecast from a past origin, which scores the members beyond one step.
"""

from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.tables import records
from neurodyn._state import Memory, copy_memory, load_memory, memory_of
from neurodyn.forecasting._analysis import nonlinearity_evidence
from neurodyn.forecasting._columns import Plan, start_columns
from neurodyn.forecasting._intervals import start_intervals
from neurodyn.forecasting._learners import (
    FIRST_NETWORK,
    LEARNER_NAMES,
    BoundEngine,
    LearnerRecipe,
    custom_recipes,
    default_recipes,
    network_places,
    start_regressions,
)
from neurodyn.forecasting._loop import GOING, Backtest, EnsembleCalls
from neurodyn.forecasting._outliers import scaled_without_lone_spikes, start_outliers
from neurodyn.forecasting._paths import EnsembleState
from neurodyn.forecasting._smoothers import (
    LINE,
    N_SMOOTHERS,
    Smoothers,
    smoother_priors,
    start_season,
    start_smoothers,
)
from neurodyn.forecasting._weights import (
    ALL_HORIZONS,
    LONGEST_BACKTEST,
    LONGEST_SEGMENT,
    start_weights,
)
from neurodyn.online import Model, Rule

_GROWTH_STRIDE = 64
_STEADY_PARTS, _STEADY_SPREAD = 4, 1.2
_FIRST_ERRORS = 10  # which are made before the learners' taps are full
_LEARNER_PRIOR = 2.0  # a learner's, where each of the many similar smoothers has 1

WARMUP = 256  # the first samples of a series, in which backtests are dense and reviews frequent
_WARMUP_STRIDE, _STRIDE = 4, 16
_WARMUP_OVERLAP = 4  # so many early backtests overlap at any length
_LONGER_STRIDE_AFTER, _HALF_AS_MANY_AFTER = 1024, 2048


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
    """Members that learn from the time `start`, with `span` rows at hand to `replay`.

    The engines of an `earlier` ensemble are taken over where they fit, and `replay` must follow.
    """

    def __init__(
        self, design: Design, plan: Plan, start: int, span: int, earlier: "Ensemble | None" = None
    ) -> None:
        self.design, self.plan, self.start, self.span = design, plan, start, span
        self.time = start
        n_channels = design.n_channels
        smoothers = start_smoothers(plan[:n_channels], len(LEARNER_NAMES))
        if design.model is None:
            self.recipes = default_recipes(plan, n_channels, design.rule, span)
        else:
            self.recipes = custom_recipes(plan, n_channels, design.model, design.rule)
            smoothers.states["used"] = np.arange(N_SMOOTHERS) == LINE  # it bounds the forecasts
        responses = smoothers.responses["level"]
        for recipe in self.recipes:
            for target in recipe.targets:
                responses[target.column, N_SMOOTHERS + recipe.member] = recipe.response
        self.engines = self._find_engines(earlier)
        self._inherited = set(earlier.engines) if earlier else set()
        priors = self._priors(smoothers)
        self.state = EnsembleState(
            columns=start_columns(plan, n_channels, start, default=design.model is None),
            smoothers=smoothers,
            regressions=start_regressions(self.recipes, self.engines, plan, design.window, start),
            mixture=start_weights(priors),
            intervals=start_intervals(n_channels),
            outliers=start_outliers(n_channels),
            observed=np.zeros((4 * LONGEST_SEGMENT, n_channels)),
            errors=np.zeros((design.window, n_channels)),
            paths=np.zeros((1, *priors.shape)),
            segment=records(LONGEST_SEGMENT, ahead=int, truth=float, forecast=float, error=float),
            all_horizons=np.full(priors.shape[1], ALL_HORIZONS),
            needed=np.zeros(priors.shape[1], int),
        )
        self._calls = EnsembleCalls(self.state)
        self._custom = [each.engine for each in self.engines if each.model is design.model]
        self.backtests = Backtests(self._calls, [each.model for each in self._custom], start, span)
        self.move_to(start)

    def move_to(self, time: int) -> None:
        """Take `time` to be that of the next sample."""
        self.time, self._due = time, self.backtests.due_after(time)

    def run(
        self, rows: Array, first: int, end: int, results: Array, level: float
    ) -> tuple[int, int]:
        """Take ``rows[first:end]`` until the status changes; return the next row and the status."""
        status = GOING
        while first < end and status == GOING:
            stop = first + self._due - self.time
            reached, status = self._calls.run_rows(
                self.time, rows, first, min(stop, end), results, level
            )
            self.time, first = self.time + reached - first, reached
            if reached == stop:
                self._do_periodic_work()
        return first, status

    def replay(self, rows: Array, *, keep_networks: bool) -> None:
        """Forecast and learn the first `rows`. Inherited engines forget, unless they are kept."""
        for channel, plan in enumerate(self.plan):
            if plan.season:
                cycles = scaled_without_lone_spikes(rows[:, channel], plan)
                start_season(self.state.smoothers, channel, cycles, plan, self.start)
        paused = self.state.regressions.learners["paused"]
        for k, (recipe, engine) in enumerate(zip(self.recipes, self.engines, strict=True)):
            if engine in self._inherited:
                paused[k] = keep = keep_networks and recipe.member >= FIRST_NETWORK
                if not keep:
                    engine.forget()
        results, done = np.empty((1, len(rows), self.design.n_channels)), 0
        while done < len(rows):
            done, _ = self.run(rows, done, len(rows), results, 0.0)
        paused[:], self._inherited = False, set()

    def forecast(self, inputs: Array, results: Array, level: float) -> None:
        """Fill `results` for the next samples, whose outside inputs are the rows of `inputs`."""
        if not (self.design.n_inputs or self.design.model):  # there will be nothing to put back
            self._calls.look_ahead(self.time, inputs, results, level)
            return
        past = self.state.regressions.past
        future = (self.time + np.arange(min(len(inputs), len(past)))) % len(past)
        overwritten, present = past[future], self.backtests.model_states()
        self._calls.look_ahead(self.time, inputs, results, level)
        past[future] = overwritten
        self.backtests.load_model_states(present)

    def nonlinearity(self, channel: int, n_rows: int) -> float:
        """Return the evidence that networks could explain a channel's last errors."""
        past, errors = self.state.regressions.past, self.state.errors
        season = self.plan[channel].season
        first = max(self.time - n_rows, self.start + max(season, _FIRST_ERRORS))
        places = network_places(self.plan, channel, self.design.n_channels, self.time - first)
        return nonlinearity_evidence(past, errors, channel, season, places, first, self.time)

    def is_steady(self) -> bool:
        """Tell whether each channel's errors have kept their size through a whole window."""
        errors = self.state.errors
        if self.time - self.start < len(errors):
            return False
        sizes = abs(errors).reshape(_STEADY_PARTS, -1, errors.shape[1]).sum(axis=1)
        return bool((sizes.max(axis=0) < _STEADY_SPREAD * sizes.min(axis=0)).all())

    def shares(self) -> dict[str, Array]:
        """Return the weight of each kind of member in the next forecast, by channel."""
        weights = self.state.mixture.weights[:, 0]
        parts = np.add.reduceat(weights, [0, N_SMOOTHERS, N_SMOOTHERS + FIRST_NETWORK], axis=1)
        last = "networks" if self.design.model is None else "model"
        return dict(zip(["smoothers", "linear", last], parts.T, strict=True))

    def _do_periodic_work(self) -> None:
        self.backtests.score(self.time)
        model = self.design.model
        if model and (self.time < WARMUP or (self.time - self.start) % _GROWTH_STRIDE == 0):
            for engine in self._custom:  # a model that grows does so now
                model.review(engine)
        self.backtests.begin(self.time)
        self._due = self.backtests.due_after(self.time)

    def _find_engines(self, earlier: "Ensemble | None") -> list[BoundEngine]:
        spare: dict[tuple[int, int], BoundEngine] = {}
        if earlier:
            spare = dict(zip(map(_role, earlier.recipes), earlier.engines, strict=True))
        engines = []
        for recipe in self.recipes:
            old = spare.get(_role(recipe))
            fits = old and (
                old.model is recipe.model
                if recipe.member >= FIRST_NETWORK
                else (old.model, old.rule) == (recipe.model, recipe.rule)
            )
            engines.append(old if old and fits else BoundEngine(recipe.model, recipe.rule))
        return engines

    def _priors(self, smoothers: Smoothers) -> Array:
        priors = np.zeros(smoothers.responses.shape)
        if self.design.model is not None:
            priors[:, N_SMOOTHERS + FIRST_NETWORK] = 1.0
            return priors
        priors[:, :N_SMOOTHERS] = smoother_priors(smoothers)
        for channel, member in map(_role, self.recipes):
            priors[channel, N_SMOOTHERS + member] = _LEARNER_PRIOR
        return priors


def _role(recipe: LearnerRecipe) -> tuple[int, int]:
    return recipe.targets[0].column, recipe.member


class Backtests:
    """The running backtests of members that began at `start`, with `span` rows at hand.

    `models` are the running copies of a user's model, whose states a forecast moves on.
    """

    def __init__(self, calls: EnsembleCalls, models: list[Any], start: int, span: int) -> None:
        self.running: list[Backtest] = []
        self._calls, self._models, self._start = calls, models, start
        # With many rows at hand, what dense early backtests show would soon be forgotten.
        self._warmup = WARMUP if start + span < 2 * WARMUP else 0

    def due_after(self, time: int) -> int:
        """Return when to `score` them and `begin` another next."""
        stride = self._stride(time)
        return time + stride - (time - self._start) % stride

    def score(self, time: int) -> None:
        """Follow each backtest that has a whole band or segment to score, and renew the weights."""
        present = self.model_states()
        for backtest in self.running:
            age, done, length = time - backtest.origin, backtest.n_scored, len(backtest.paths)
            if age >= 2 * done or age >= done + LONGEST_SEGMENT or age >= length:
                self._follow(backtest, min(age, length))
        self.load_model_states(present)
        self._calls.reweigh_all()
        self.running = [each for each in self.running if each.n_scored < len(each.paths)]

    def begin(self, time: int) -> None:
        """Start the backtest that belongs to this time, if there is one."""
        if self._length(time):
            self.running.append(self.new(time))

    def new(self, origin: int) -> Backtest:
        """Return a backtest from the members as they are, of the length that `origin` calls for."""
        paths, weights = self._calls.start_backtest(origin, self._length(origin))
        return Backtest(origin, 0, paths, weights, self.model_states())

    def model_states(self) -> list[Memory]:
        """Return a copy of what the user's models remember of past samples."""
        return [copy_memory(memory_of(each)) for each in self._models]

    def load_model_states(self, states: list[Memory]) -> None:
        """Go back to what `model_states` gave."""
        for model, state in zip(self._models, states, strict=True):
            load_memory(memory_of(model), state)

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
        self.load_model_states(backtest.model_states)
        self._calls.follow_backtest(backtest, end, self._stride(origin), 1 / most_overlap)
        backtest.n_scored, backtest.model_states = end, self.model_states()
