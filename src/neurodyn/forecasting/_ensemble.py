"""The members that one plan calls for, and the state that they share."""

from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.tables import records
from neurodyn.forecasting._analysis.nonlinearity import test_nonlinearity
from neurodyn.forecasting._backtests import WARMUP, Backtests, ModelStates
from neurodyn.forecasting._columns import Plan, start_columns
from neurodyn.forecasting._intervals import start_intervals
from neurodyn.forecasting._loop import GOING, EnsembleCalls
from neurodyn.forecasting._members.recipes import (
    FIRST_NETWORK,
    LEARNER_NAMES,
    LearnerRecipe,
    custom_recipes,
    default_recipes,
    network_places,
)
from neurodyn.forecasting._members.regressions import BoundEngine, start_regressions
from neurodyn.forecasting._members.smoothers import (
    LINE,
    N_SMOOTHERS,
    Smoothers,
    smoother_priors,
    start_season,
    start_smoothers,
)
from neurodyn.forecasting._outliers import scaled_without_lone_spikes, start_outliers
from neurodyn.forecasting._paths import EnsembleState
from neurodyn.forecasting._weights import ALL_HORIZONS, LONGEST_SEGMENT, start_weights
from neurodyn.online import Model, Rule

_GROWTH_STRIDE = 64
_STEADY_PARTS, _STEADY_SPREAD = 4, 1.2
_FIRST_ERRORS = 10  # which are made before the learners' taps are full
_LEARNER_PRIOR = 2.0  # a learner's, where each of the many similar smoothers has 1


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
        self._model_states = ModelStates(
            [each.engine for each in self.engines if each.model is design.model]
        )
        self.backtests = Backtests(self._calls, self._model_states, start, span)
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
                self.time, rows, first, stop if stop < end else end, results, level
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
        overwritten, present = past[future], self._model_states.copy()
        self._calls.look_ahead(self.time, inputs, results, level)
        past[future] = overwritten
        self._model_states.load(present)

    def nonlinearity(self, channel: int, n_rows: int) -> float:
        """Return the evidence that networks could explain a channel's last errors."""
        past, errors = self.state.regressions.past, self.state.errors
        season = self.plan[channel].season
        first = max(self.time - n_rows, self.start + max(season, _FIRST_ERRORS))
        places = network_places(self.plan, channel, self.design.n_channels, self.time - first)
        return test_nonlinearity(past, errors, channel, season, places, first, self.time)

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
            for engine in self._model_states.engines:  # a model that grows does so now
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
