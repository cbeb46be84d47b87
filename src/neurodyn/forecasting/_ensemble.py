"""The members that one plan calls for: their state, and the way into the compiled loop."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.handles import handle
from neurodyn._native.jit import array_type, compiled, type_of, types
from neurodyn._native.tables import record_table, records
from neurodyn._native.vectors import padded
from neurodyn._state import Memory, load_memory
from neurodyn.forecasting import _loop
from neurodyn.forecasting._cycles import Cycle
from neurodyn.forecasting._learners import (
    FIRST_NETWORK,
    LINEAR,
    N_MEMBERS,
    BoundEngine,
    Recipe,
    Tap,
    engine_recipes,
    input_taps,
    regression_recipes,
)
from neurodyn.forecasting._mixture import BAND, FIRST_HISTOGRAM, GAUSSIAN_SIZE, N_BANDS
from neurodyn.forecasting._plan import EFFECT_LAGS, Design, Plan
from neurodyn.forecasting._smoothers import (
    BLOCK,
    N_BLOCKS,
    ROWS,
    SHAPED,
    SQUARES,
    VARIANCE,
    WEIGHT,
    new_bank,
)
from neurodyn.online import zero_covariances

# Their lengths are primes, so that they start at every phase of a season.
_BACKTESTS = np.array([11, 47, 251])
_MODEL_STRIDE = 32  # a user's model has one backtest, and is reviewed when that starts again
_ODDS = [0.0, -1.0, -1.0, 0.0, 0.0, 0.0]  # the members' log-odds before any sample
_FIRST_LIMIT = 40.0  # on errors, in a channel's unit, until they have a size of their own
_DOMAINS = np.arange(N_BLOCKS * SHAPED) // SHAPED % 2  # 1 for the filters of logarithms
_NEW_BANK = new_bank()
_BAND, _COLUMN, _CHANNEL, _TERM, _OUTLOOK = (
    records(0, **fields).dtype
    for fields in (BAND, _loop.COLUMN, _loop.CHANNEL, _loop.TERM, _loop.OUTLOOK)
)
_ARGUMENTS = (
    *(types.int64, array_type(float, 2), types.int64, types.int64, array_type(float, 3)),
    *(types.float64, types.boolean, types.boolean),
)


class Ensemble:
    """Members that follow a `plan`, made at the time `planned`, and learn from the time `start`.

    They take over those of the `kept` engines that fit.
    """

    def __init__(
        self,
        design: Design,
        plan: Plan,
        start: int,
        planned: int,
        kept: dict[str, BoundEngine] | None = None,
    ) -> None:
        self.design, self.plan, self.start, self.planned = design, plan, start, planned
        self.time = start
        others = engine_recipes(design, plan)
        self.engines: dict[str, BoundEngine] = {}
        for recipe in others:
            name = f"{recipe.targets[0].column} {recipe.member - FIRST_NETWORK}"
            old = (kept or {}).get(name)
            self.engines[name] = old if old and old.model is recipe.model else BoundEngine(recipe)
        # A user's model may have a state, so each track that branches off needs a copy of it.
        self._copies = [[BoundEngine(each) for each in others if design.model] for _ in range(2)]
        self.state = self._start(others)
        self._held = handle(self.state)
        self._run = compiled(_loop.run_rows, type_of(self._held), *_ARGUMENTS)

    def run(
        self, rows: Array, first: int, end: int, results: Array, level: float, train: bool = True
    ) -> tuple[int, int]:
        """Take ``rows[first:end]``, or fewer; return the next row and the status.

        Networks and a user's model learn only if they `train`. Arrays must be contiguous.
        """
        if self.design.model:
            if self.time % _MODEL_STRIDE == 0:
                for each in self.engines.values():  # a model that grows does so now
                    each.model.review(each.engine)
                self._branch(self._copies[0])
            end = min(end, first + _MODEL_STRIDE - self.time % _MODEL_STRIDE)
        done, status = self._run(
            self._held, self.time, rows, first, end, results, level, False, train
        )
        self.time += done - first
        return done, status

    def replay(self, rows: Array, *, train: bool) -> None:
        """Forecast and learn the `rows` from `start` to the time of the plan."""
        results, done = np.empty((1, len(rows), self.design.n_channels)), 0
        while done < len(rows):
            done, _ = self.run(rows, done, len(rows), results, 0.0, train)
        # Cycles and effects were fitted to these very rows, so errors to come will be larger. The
        # fit took its share out of these errors, and fixed effects add as much again to the next.
        for k, own in enumerate(self.plan.channels):
            share = own.leverage + sum(each.shape.shape[1] / each.n_samples for each in own.cycles)
            factor = (1 + own.leverage) / (1 - min(share, 0.9))
            self.state.banks[0, k, VARIANCE : SQUARES + 1] *= factor

    def forecast(self, inputs: Array, results: Array, level: float) -> None:
        """Fill `results` for the next samples, whose outside inputs are the rows of `inputs`."""
        rows = np.empty((len(inputs), len(self.plan.units)))
        rows[:, self.design.n_channels :] = inputs
        self._branch(self._copies[1])
        self._run(self._held, self.time, rows, 0, len(rows), results, level, True, False)

    def shares(self) -> dict[str, Array]:
        """Return the weight of each kind of member in the next forecast, by channel."""
        parts = np.add.reduceat(self.state.weights[:, 0], [0, LINEAR, FIRST_NETWORK], axis=1)
        last = "networks" if self.design.model is None else "model"
        return dict(zip(["smoothers", "linear", last], parts.T, strict=True))

    def learnt_cycles(self, channel: int) -> tuple[Cycle, ...]:
        """Return a channel's cycles with the shapes that the filters now give them."""
        row = self.state.terms["first_row"][self.state.channels["first_term"][channel] :][:1].sum()
        weights = self.state.banks[0, channel, WEIGHT].reshape(-1, 2, BLOCK)[..., :SHAPED] + 1e-9
        cycles = []
        for each in self.plan.channels[channel].cycles:
            shapes = self.state.shapes[row : (row := row + each.shape.shape[1])]
            sums = np.einsum("rgdk,gdk->dr", shapes.reshape(-1, *weights.shape), weights)
            shape = (sums / weights.sum(axis=(0, 2))[:, None])[: len(each.shape)]
            cycles.append(
                each._replace(shape=shape, n_samples=each.n_samples + self.time - self.planned)
            )
        return tuple(cycles)

    def memory(self) -> Memory:
        """Return views of all that has been learnt since `start`, but for the `engines`."""
        state = self.state
        own = "shapes", "covariances", "diagonals", "losses", "weights", "histograms"
        memory = {name: getattr(state, name) for name in own}
        memory["errors"] = state.errors[:, : min(self.time, state.errors.shape[1])]
        memory |= {"past": state.past[:-1], "coefficients": state.coefficients[:-1]}
        memory |= {f"filters.{name}": state.banks[:-1, :, k] for k, name in enumerate(ROWS)}
        memory |= {f"channels.{name}": state.channels[name] for name in _loop.FIRST_STATE}
        memory |= {f"bands.{name}": state.bands[name] for name in BAND}
        memory |= {f"tracks.{name}": state.outlooks[name][:-1] for name in _loop.TRACK_STATE}
        memory["n_beyond"] = state.columns["n_beyond"]
        for k, each in enumerate(self._copies[0]):
            memory |= {f"backtest {k}.{name}": view for name, view in each.predictor().items()}
        return memory

    def _branch(self, copies: list[BoundEngine]) -> None:
        for copy, original in zip(copies, self.engines.values(), strict=False):
            load_memory(copy.predictor(), original.predictor())

    def _start(self, others: list[Recipe]) -> _loop.State:
        design, plan, n_channels = self.design, self.plan, self.design.n_channels
        backtests = np.array([_MODEL_STRIDE]) if design.model else _BACKTESTS
        n_tracks, leaders = len(backtests) + 2, tuple(own.leaders for own in plan.channels)
        lists = tuple((each.member, tuple(each.taps), tuple(each.targets)) for each in others)
        fixed = _tables(design.inputs, leaders, lists)
        engines = np.zeros((len(fixed.learners), n_tracks), np.int64)
        for k, bound in enumerate(self.engines.values()):
            copies = (
                [each[k] for each in self._copies] if design.model else [bound] * (n_tracks - 1)
            )
            engines[len(fixed.diagonals) + k] = [each.address for each in [bound, *copies]]
        priors, effects = np.array([_ODDS] * n_channels), np.zeros((n_channels, 2, fixed.n_effects))
        bands = np.zeros((n_channels, N_BANDS), _BAND)
        weights = np.zeros((n_channels, N_BANDS, N_MEMBERS))
        bands["usual"], weights[..., FIRST_NETWORK if design.model else 0] = GAUSSIAN_SIZE, 1.0
        if design.model:
            priors[:, :FIRST_NETWORK] = -math.inf
        if design.n_inputs:
            for k, own in enumerate(plan.channels):
                effects[k] = 0.0 if own.effects is None else own.effects
        watched = [bool(design.model or own.nonlinear) for own in plan.channels]
        watched += [True] * design.n_inputs
        columns = [(*units, flag, 0) for units, flag in zip(plan.units, watched, strict=True)]
        channels, terms, shapes = self._cycle_tables()
        return _loop.State(
            backtests=backtests,
            columns=np.array(columns, _COLUMN),
            channels=channels,
            terms=terms,
            shapes=shapes,
            effects=effects,
            taps=fixed.taps,
            learners=fixed.learners,
            engines=engines,
            covariances=fixed.covariances.copy(),
            diagonals=fixed.diagonals.copy(),
            priors=priors,
            bands=bands,
            losses=np.zeros(weights.shape),
            weights=weights,
            histograms=_repeated(FIRST_HISTOGRAM, n_channels, 2),
            errors=np.zeros((n_channels, design.window)),
            banks=_repeated(_NEW_BANK, n_tracks, n_channels),
            past=np.zeros((n_tracks, fixed.n_lags, len(columns) + n_channels)),
            coefficients=np.zeros((n_tracks, *fixed.diagonals.shape)),
            outlooks=np.zeros((n_tracks, n_channels), _OUTLOOK),
            forecasts=np.zeros((n_tracks, n_channels, N_MEMBERS)),
            work=np.zeros((len(fixed.learners) + 4, fixed.width)),
            status=np.zeros(1, np.int64),
        )

    def _cycle_tables(self) -> tuple[Array, Array, Array]:
        """Return the channels' records, their cycles' terms, and the filters' shapes of those."""
        channels, shapes, n_rows = [], [np.zeros((0, len(_DOMAINS)))], 0
        terms: list[tuple[float, ...]] = []
        for own in self.plan.channels:
            first = len(terms)
            for cycle in own.cycles:
                season, times = 0, (self.planned - cycle.n_samples, self.planned)
                phases, agility = [0.0, math.pi / 2], 1.0
                if cycle.is_season:  # the shortest follows a change, and leaves little to the rest
                    season, phases = int(cycle.period), [0.0]
                    agility = min(each.period for each in own.cycles if each.is_season) / season
                for row, phase in enumerate(phases, n_rows):
                    terms.append((row, season, *times, 0, cycle.period, phase, agility, 0, 0, 0))
                shapes.append(cycle.shape.T.take(_DOMAINS, axis=1, mode="clip"))
                n_rows += len(shapes[-1])
            members = N_MEMBERS if own.nonlinear else FIRST_NETWORK
            members = FIRST_NETWORK + 1 if self.design.model else members
            positive = 1 not in [len(each.shape) for each in own.cycles]
            start = _loop.FIRST_STATE | {"unit": own.unit, "positive": positive}
            limit = _FIRST_LIMIT if own.unit else math.inf
            channels.append((first, len(terms) - first, members, limit, *start.values()))
        return np.array(channels, _CHANNEL), np.array(terms, _TERM), np.concatenate(shapes)


class _Tables(NamedTuple):
    """The learners' taps, and the covariances that the regressions start from."""

    taps: Array
    learners: Array
    covariances: Array
    diagonals: Array
    n_effects: int
    n_lags: int
    width: int


@functools.lru_cache(16)
def _tables(
    inputs: range, leaders: tuple[tuple[int, ...], ...], others: tuple[Any, ...]
) -> _Tables:
    regressions, taps = regression_recipes(inputs, leaders), input_taps(inputs, EFFECT_LAGS)
    recipes, learners, n_effects = regressions + [Recipe(*each) for each in others], [], len(taps)
    width = max(len(each.taps) for each in regressions)
    covariances, diagonals = zero_covariances(len(regressions), width, float)
    for k, each in enumerate(regressions):
        diagonals[k, : len(each.taps)] = [tap.prior for tap in each.taps]
    for each in recipes:
        first, middle = len(taps), len(taps) + len(each.taps)
        taps += [*each.taps, *each.targets]
        learners.append((each.member, first, middle, len(taps), each.forgetting))
    n_lags = 1 << (max(tap.lag for tap in taps) + 1).bit_length()
    width = padded(max(max(len(each.taps), len(each.targets)) for each in recipes))
    tables = record_table(taps, **Tap.__annotations__), record_table(learners, **_loop.LEARNER)
    return _Tables(*tables, covariances, diagonals, n_effects, n_lags, width)


def _repeated(array: Array, *counts: int) -> Any:
    result = np.empty((*counts, *array.shape))
    result[...] = array
    return result
