"""The members that learn weights: a recipe for each, and the kernels that feed them past samples.

A tuple of engines would be a new type, to be compiled afresh, for each number of channels and each
model. So one compiled loop reaches each engine through an address.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.calls import Bound, call_bound
from neurodyn._native.handles import contents, handle
from neurodyn._native.jit import array_type, kernel, subroutine, types
from neurodyn._native.tables import record_table, records
from neurodyn._state import copy_memory
from neurodyn.forecasting._columns import Plan, scaled
from neurodyn.forecasting._smoothers import N_SMOOTHERS
from neurodyn.models import Linear
from neurodyn.networks import Network, mlp
from neurodyn.online import (
    DIVERGED,
    Model,
    Rule,
    Scaling,
    advance,
    build_engine,
    forecast,
    learn,
    predict,
)
from neurodyn.online.rules import RLS, Kalman

FEW_CHANNELS = 4  # up to this many all see each other

# Each with its response, as in `LearnerRecipe`.
_LINEAR_MEMBERS = {
    "linear": 0.3,
    "short": 0.3,
    "changes": 0.7,
    "agile": 0.3,
    "sinusoids": 0.0,
    "sinusoid changes": 0.7,
    "seasonal": 0.0,
}
_MODEL_RESPONSE = 0.4
_INPUT_LAGS, _MOST_INPUT_TAPS = 4, 40
_SQUARE_GAIN = 0.2
_ROWS_FOR_ALL_LAGS = 200

_LEAST_SQUARES, _AGILE = RLS(), RLS(0.98)
# A ridge steadies the first fits to a rough series, but would blur the fine detail of a smooth one.
_ROUGH, _AGILE_WITH_RIDGE = 0.6, RLS(0.98, initial_covariance=2.0)
_WEAK_PRIOR, _STRONG_PRIOR = Kalman(initial_covariance=1.0), Kalman(initial_covariance=0.2)

# Lags, hidden units and rule. A fixed noise variance gives rare large events their full weight;
# one that follows the errors fits the usual behaviour more closely.
_NETWORKS = [
    (10, (12,), Kalman(noise=0.01, process_noise=3e-6, initial_covariance=0.3)),
    (8, (8, 6), Kalman(process_noise=2e-6, initial_covariance=0.3)),
    (6, (10,), Kalman(initial_covariance=1.0)),
]

# A user's model takes the place of the first network.
LINEAR, FIRST_NETWORK = 0, len(_LINEAR_MEMBERS)
LEARNER_NAMES = [*_LINEAR_MEMBERS, *(f"network {k + 1}" for k in range(len(_NETWORKS)))]

# What an engine can be asked: to forecast and change nothing; to forecast and move on; to learn as
# well; to copy its weights into `x`; and to swap them with it.
_PREDICT, _ADVANCE, _LEARN, COPY_WEIGHTS, SWAP_WEIGHTS = range(5)

_LEARNER = {
    **dict.fromkeys(["engine", "member", "longest_lag", "epoch"], int),
    **dict.fromkeys(["first_tap", "first_target", "end", "first_sinusoid", "end_sinusoid"], int),
    **dict.fromkeys(["first_weight", "end_weight"], int),
    "trend": float,
    **dict.fromkeys(["custom", "paused"], bool),
}
_BLOCK = 32  # samples for which a sinusoid's phase is turned from one that was computed


class Tap(NamedTuple):
    """One input of a model: ``gain * (value - shift)``, or `gain` times the value's last change.

    A change is measured against its column's usual one.
    """

    column: int
    lag: int
    gain: float = 1.0
    shift: float = 0.0
    of_change: bool = False
    squared: bool = False


class LearnerRecipe(NamedTuple):
    """One learner. Its inputs are its taps, two for each sinusoid, and the time times `trend`.

    `response` is the share of an error that is taken to stay in all its later forecasts.
    """

    member: int
    model: Model
    rule: Rule
    taps: list[Tap]
    targets: list[Tap]
    sinusoids: tuple[float, ...] = ()
    trend: float = 0.0
    response: float = 0.0
    custom: bool = False  # it is the user's model, which may have a state of its own


def default_recipes(
    plan: Plan, n_channels: int, rule: Rule | None, span: int
) -> list[LearnerRecipe]:
    """Return the default learners; `rule` trains the networks, and `span` is the time seen."""
    recipes = []
    for channel in range(n_channels):
        recipes += _linear_recipes(plan, channel, n_channels, span)
        outside = _outside_taps(plan, channel, n_channels)
        for k, (lags, hidden, own_rule) in enumerate(_NETWORKS if plan[channel].nonlinear else []):
            taps = [Tap(channel, lag) for lag in range(1, lags + 1)] + outside
            network = _network(len(taps), hidden, k)
            recipes.append(
                LearnerRecipe(FIRST_NETWORK + k, network, rule or own_rule, taps, [Tap(channel, 0)])
            )
    return recipes


def network_places(plan: Plan, channel: int, n_channels: int, n_rows: int) -> Array:
    """Return the column and lag of what a channel's networks could learn from, nearest first."""
    n_lags = _NETWORKS[0 if n_rows >= _ROWS_FOR_ALL_LAGS else -1][0]
    own = [(channel, lag) for lag in range(1, n_lags + 1)]
    outside = sorted(_outside_taps(plan, channel, n_channels), key=lambda tap: tap.lag)
    return np.array([*own[:3], *((tap.column, tap.lag) for tap in outside), *own[3:]])


def _outside_taps(plan: Plan, channel: int, n_channels: int) -> list[Tap]:
    leaders = plan[channel].leaders if n_channels <= FEW_CHANNELS else ()
    n_lags = max(1, min(_INPUT_LAGS, 8 // max(len(plan) - n_channels, 1)))
    taps = [Tap(k, lag) for k in leaders for lag in [1, 2]]
    return taps + [Tap(k, lag) for k in range(n_channels, len(plan)) for lag in range(n_lags)]


def custom_recipes(
    plan: Plan, n_channels: int, model: Model, rule: Rule | None
) -> list[LearnerRecipe]:
    """Return the user's model, for all channels or a copy for each, and the linear baselines."""
    lags = _count_lags(model, n_channels, len(plan) - n_channels)
    # Whatever scaling the model would choose for standardised data that reach well out.
    typical = np.concatenate([[-3.5, 3.5], np.linspace(-1.62, 1.62, 200)])[:, None]
    scaling = Scaling()
    if model.scaled:
        scaling = model.choose_scaling(typical.repeat(model.n_inputs, 1), typical)
    x_shift, x_scale, y_shift, y_scale = scaling.per_channel(model.n_inputs, model.n_outputs)
    recipes = [_linear_recipes(plan, channel, n_channels, 1)[0] for channel in range(n_channels)]
    for first in range(0, n_channels, model.n_outputs):
        channels = range(first, first + model.n_outputs)
        places = [(channel, lag) for lag in range(1, lags + 1) for channel in channels]
        places += [(column, 0) for column in range(n_channels, len(plan))]
        taps = [Tap(*place, 1 / x_scale[k], x_shift[k]) for k, place in enumerate(places)]
        targets = [
            Tap(channel, 0, 1 / y_scale[k], y_shift[k]) for k, channel in enumerate(channels)
        ]
        chosen = rule or (RLS() if model.linear else Kalman())
        recipe = LearnerRecipe(
            FIRST_NETWORK, model, chosen, taps, targets, response=_MODEL_RESPONSE
        )
        recipes.append(recipe._replace(custom=True))
    return recipes


def placed(model: Model, plan: Plan, n_channels: int, rows: Array) -> Model:
    """Return `model` fitted to the inputs that it would see in `rows`, as an RBF's centres are."""
    taps = custom_recipes(plan, n_channels, model, None)[-1].taps
    columns = [scaled(column, each) for column, each in zip(rows.T, plan, strict=True)]
    xs = np.empty((len(rows), len(taps)))
    for k, tap in enumerate(taps):
        delayed = np.pad(columns[tap.column], (tap.lag, 0), "edge")[: len(rows)]
        xs[:, k] = tap.gain * (delayed - tap.shift)
    return model.fitted_to(xs)


def _count_lags(model: Model, n_channels: int, n_inputs: int) -> int:
    """Return how many past samples fill the inputs of `model`, beside the outside inputs."""
    if model.n_outputs not in {1, n_channels}:
        raise ValueError(
            f"The model has {model.n_outputs} outputs, but the series has {n_channels} channels. "
            "Give it one output for each, or a single one."
        )
    lags, spare = divmod(model.n_inputs - n_inputs, model.n_outputs)
    if lags < 0 or spare:
        raise ValueError(
            f"The model has {model.n_inputs} inputs, but needs {model.n_outputs} for each past "
            f"sample that it sees, and {n_inputs} more for the outside inputs."
        )
    return lags


def _linear_recipes(plan: Plan, channel: int, n_channels: int, span: int) -> list[LearnerRecipe]:
    own, inputs = plan[channel], range(n_channels, len(plan))
    season, sinusoids = own.season, own.sinusoids
    most_lags = max(_MOST_INPUT_TAPS // max(len(inputs), 1), 2)
    extra_lags = range(2 if most_lags > _INPUT_LAGS else 0)  # only if the inputs are few

    def levels(lags: list[int] | range, outside: int) -> list[Tap]:
        taps = [Tap(channel, lag) for lag in lags]
        taps += [Tap(k, lag + 1) for k in own.leaders for lag in range(outside)]
        return taps + [Tap(k, lag) for k in inputs for lag in range(min(outside, most_lags))]

    def changes(lags: list[int] | range, outside: int) -> list[Tap]:
        # A lower gain is a stronger prior: the distant past must prove that it matters.
        return [
            Tap(tap.column, tap.lag, gain_at(tap.lag), of_change=True)
            for tap in levels(lags, outside)
        ]

    def gain_at(lag: int) -> float:
        return 1.0 if abs(lag - season) <= 1 else max(lag, 1) ** -0.5

    def recipe(
        name: str, rule: Rule, taps: list[Tap], sinusoids: tuple[float, ...] = ()
    ) -> LearnerRecipe:
        target = Tap(channel, 0, of_change=taps[0].of_change)
        trend = 1 / span if name in {"sinusoids", "seasonal"} else 0.0
        model = Linear(len(taps) + 2 * len(sinusoids) + bool(trend), bias=True)
        member, response = LEARNER_NAMES.index(name), _LINEAR_MEMBERS[name]
        return LearnerRecipe(member, model, rule, taps, [target], sinusoids, trend, response)

    # The networks would find a curved response to an input, but they know nothing of cycles.
    squares = [Tap(k, lag, _SQUARE_GAIN, squared=True) for k in inputs for lag in extra_lags]
    recipes = [
        recipe("linear", _LEAST_SQUARES, levels(range(1, 13), 2 * _INPUT_LAGS)),
        recipe("short", _WEAK_PRIOR, levels([1, 2], 2)),
        recipe("changes", _STRONG_PRIOR, [*changes(range(1, 31), _INPUT_LAGS), Tap(channel, 1)]),
        recipe(
            "agile", _AGILE_WITH_RIDGE if own.roughness > _ROUGH else _AGILE, levels(range(1, 7), 1)
        ),
    ]
    if sinusoids:
        recipes.append(recipe("sinusoids", _WEAK_PRIOR, levels([1, 2, 3], 2) + squares, sinusoids))
        recipes.append(
            recipe("sinusoid changes", _STRONG_PRIOR, changes(range(1, 7), 2), sinusoids)
        )
    if season:
        lags = sorted({1, 2, season, season + 1})
        last_season = [Tap(k, season + lag) for k in inputs for lag in extra_lags]
        recipes.append(recipe("seasonal", _WEAK_PRIOR, levels(lags, 2) + last_season))
    return recipes


@functools.cache
def _network(n_inputs: int, hidden: tuple[int, ...], seed: int) -> Network:
    """Return the same object each time, by which a restart knows the networks that it may keep."""
    return mlp(n_inputs, hidden, bypass=True, seed=seed)


class BoundEngine:
    """An engine and its address, which is valid while this object lives."""

    def __init__(self, model: Model, rule: Rule) -> None:
        self.model, self.rule = model, rule
        self.engine = build_engine(model, rule)
        # A growing network reads its rule's forgetting here, which no saved state holds.
        model.review(self.engine)
        self._fresh = copy_memory(self.engine.memory())
        vector, status = array_type(float, 1), array_type(int, 1)
        arguments = types.int64, vector, vector, vector, status
        self._bound = Bound(_enter_engine, handle(self.engine), *arguments)
        self.address = self._bound.address

    def forget(self) -> None:
        """Go back to having seen no sample, which is far quicker than building anew."""
        for name, view in self.engine.memory().items():
            view[...] = self._fresh[name]


def _enter_engine(
    held: Any, task: int, x: Array, targets: Array, out: Array, status: Array
) -> None:
    _do_task(held, task, x, targets, out, status)


@kernel
def _do_task(held: Any, task: int, x: Array, targets: Array, outputs: Array, status: Array) -> None:
    engine = contents(held)
    if task == _LEARN:
        status[0] = learn(engine, x, targets, outputs, True)
    elif task == _PREDICT:
        predict(engine, x, outputs)
    elif task == _ADVANCE:
        forecast(engine, x, outputs)
        advance(engine.model, x, targets, outputs)
    else:
        weights = engine.weights
        for k in range(len(x)):
            x[k], weights[k] = weights[k], x[k] if task == SWAP_WEIGHTS else weights[k]


class Regressions(NamedTuple):
    """All the learners of an ensemble."""

    learners: Array
    taps: Array  # each learner's inputs and then its targets
    sinusoids: Array
    rotations: Array  # how far each sinusoid has turned at each place in a block
    past: Array  # a ring of scaled rows, indexed by time, with forecasts where samples are missing
    inputs: Array  # each learner's for the next sample, and then a row for any other
    targets: Array  # of one learner at a time, as are the next two
    outputs: Array
    status: Array


def start_regressions(
    recipes: list[LearnerRecipe], engines: list[BoundEngine], plan: Plan, window: int, epoch: int
) -> Regressions:
    """Return the tables of `recipes`, which point to their `engines`.

    Trends and the phases of sinusoids are zero at the time `epoch`.
    """
    rows: list[tuple[Any, ...]] = []
    taps: list[Tap] = []
    frequencies: list[float] = []
    n_weights = 0
    for recipe, bound in zip(recipes, engines, strict=True):
        longest_lag = max([tap.lag + tap.of_change for tap in recipe.taps], default=0)
        spans = [len(taps), len(taps) + len(recipe.taps)]
        taps += recipe.taps + recipe.targets
        spans += [len(taps), len(frequencies), len(frequencies) + len(recipe.sinusoids)]
        frequencies += recipe.sinusoids
        spans += [n_weights, n_weights + len(bound.engine.weights)]
        n_weights = spans[-1]
        options = recipe.trend, recipe.custom, False
        rows.append((bound.address, recipe.member, longest_lag, epoch, *spans, *options))
    all_taps = record_table(taps, **Tap.__annotations__)
    roughness = np.array([each.roughness for each in plan])[all_taps["column"]]
    all_taps["gain"] /= np.where(all_taps["of_change"], roughness, 1.0)
    sinusoids = records(len(frequencies), speed=float, block_start=int, block_phase=complex)
    sinusoids["speed"], sinusoids["block_phase"] = 2 * np.pi * np.array(frequencies), 1.0
    most_outputs = max(len(recipe.targets) for recipe in recipes)
    return Regressions(
        learners=record_table(rows, **_LEARNER),
        taps=all_taps,
        sinusoids=sinusoids,
        rotations=np.exp(1j * sinusoids["speed"][:, None] * np.arange(_BLOCK)),
        past=np.zeros((window, len(plan))),
        inputs=np.zeros((len(recipes) + 1, max(recipe.model.n_inputs for recipe in recipes))),
        targets=np.zeros(most_outputs),
        outputs=np.zeros(most_outputs),
        status=np.zeros(1, int),
    )


@subroutine
def predict_row(
    bank: Regressions,
    columns: Array,
    origin: int,
    ahead: int,
    paths: Array,
    needed: Array,
    advancing: bool,
) -> None:
    """Fill ``paths[ahead]``, by channel and member, from the past and each member's own path.

    Members go only as far as they are `needed`, and stay within their columns' bounds. If
    `advancing`, models with a state move on a sample. If not, the inputs are kept for `learn_row`.
    """
    for k in range(len(bank.learners)):
        learner = bank.learners[k]
        member, n_outputs = N_SMOOTHERS + learner.member, learner.end - learner.first_target
        if ahead >= needed[member]:
            continue
        for output in range(n_outputs):
            bank.targets[output] = math.nan
        x = bank.inputs[len(bank.learners) if advancing else k]
        _gather(bank, columns, learner, origin, ahead, paths, x)
        _call_engine(bank, learner, x, _ADVANCE if advancing and learner.custom else _PREDICT)
        for output in range(n_outputs):
            tap = bank.taps[learner.first_target + output]
            last = _value(bank.past, origin, ahead - 1, tap.column, paths, member)
            value = bank.outputs[output] / tap.gain + (last if tap.of_change else tap.shift)
            bound = columns[tap.column].bound
            value = min(max(value, -bound), bound) if value == value else last
            paths[ahead, tap.column, member] = value


@subroutine
def learn_row(bank: Regressions, columns: Array, time: int) -> bool:
    """Learn the row of the past at `time` in the learnable channels; tell whether any diverged.

    It must be the row last predicted. A learner waits until its taps are full.
    """
    past, mask, diverged = bank.past, len(bank.past) - 1, False
    for k in range(len(bank.learners)):
        learner = bank.learners[k]
        if learner.paused:
            continue
        for output in range(learner.end - learner.first_target):
            tap = bank.taps[learner.first_target + output]
            base = past[(time - 1) & mask, tap.column] if tap.of_change else tap.shift
            target, column = tap.gain * (past[time & mask, tap.column] - base), columns[tap.column]
            is_ready = column.learnable and column.n_known > learner.longest_lag
            bank.targets[output] = target if is_ready else math.nan
        _call_engine(bank, learner, bank.inputs[k], _LEARN)
        diverged |= bank.status[0] == DIVERGED and learner.member >= FIRST_NETWORK
    return diverged


@subroutine
def move_weights(bank: Regressions, weights: Array, task: int) -> None:
    """Have every learner copy its weights into its part of `weights`, or swap them with it."""
    for k in range(len(bank.learners)):
        learner = bank.learners[k]
        part = weights[learner.first_weight : learner.end_weight]
        call_bound(learner.engine, task, part, bank.targets, bank.outputs, bank.status)


@kernel
def _value(past: Array, origin: int, ahead: int, column: int, paths: Array, member: int) -> float:
    """Return a column's value from the past or, for a channel's future, from a member's path."""
    # An unsigned index needs no test for wrapping.
    if ahead >= 0 and column < paths.shape[1]:
        return paths[np.uint64(ahead), np.uint64(column), np.uint64(member)]
    return past[np.uint64((origin + ahead) & (len(past) - 1)), np.uint64(column)]


@kernel
def _gather(
    bank: Regressions, columns: Array, learner: Any, origin: int, ahead: int, paths: Array, x: Array
) -> None:
    """Fill `x` with a learner's inputs."""
    own, is_network = bank.taps[learner.first_target].column, learner.member >= FIRST_NETWORK
    size, own_member = 0, N_SMOOTHERS + learner.member
    for k in range(learner.first_tap, learner.first_target):
        tap = bank.taps[np.uint64(k)]
        column, at, member = tap.column, ahead - tap.lag, own_member
        # Other channels may lack networks and the members for cycles, but all have the first.
        if column != own and not (is_network and columns[column].nonlinear):
            member = N_SMOOTHERS + LINEAR
        value = _value(bank.past, origin, at, column, paths, member)
        if tap.of_change:
            value -= _value(bank.past, origin, at - 1, column, paths, member)
        x[np.uint64(size)] = tap.gain * (value * value if tap.squared else value - tap.shift)
        size += 1
    elapsed = origin + ahead - learner.epoch
    start = elapsed & -_BLOCK  # rounded down to a multiple
    for k in range(learner.first_sinusoid, learner.end_sinusoid):
        sinusoid = bank.sinusoids[np.uint64(k)]
        if sinusoid.block_start != start:
            angle = sinusoid.speed * start
            sinusoid.block_start = start
            sinusoid.block_phase = complex(math.cos(angle), math.sin(angle))
        phase = sinusoid.block_phase * bank.rotations[np.uint64(k), np.uint64(elapsed - start)]
        x[np.uint64(size)], x[np.uint64(size + 1)] = phase.real, phase.imag
        size += 2
    if learner.trend:
        x[size] = learner.trend * elapsed


@kernel
def _call_engine(bank: Regressions, learner: Any, x: Array, task: int) -> None:
    n_taps, n_outputs = learner.first_target - learner.first_tap, learner.end - learner.first_target
    size = n_taps + 2 * (learner.end_sinusoid - learner.first_sinusoid) + (learner.trend != 0)
    targets, outputs = bank.targets[:n_outputs], bank.outputs[:n_outputs]
    call_bound(learner.engine, task, x[:size], targets, outputs, bank.status)
