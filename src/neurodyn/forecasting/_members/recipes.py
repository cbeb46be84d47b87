"""The members that learn weights, as data: what each one looks at, its model and its rule."""

import functools
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn.forecasting._columns import Plan, scaled
from neurodyn.models import Linear
from neurodyn.networks import Network, mlp
from neurodyn.online import Model, Rule, Scaling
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
    forms = _linear_forms(
        channel, own.leaders, inputs, own.season, len(own.sinusoids), own.roughness > _ROUGH
    )
    return [
        each._replace(sinusoids=own.sinusoids if each.sinusoids else (), trend=each.trend / span)
        if each.sinusoids or each.trend
        else each
        for each in forms
    ]


@functools.lru_cache(maxsize=1024)
def _linear_forms(
    channel: int,
    leaders: tuple[int, ...],
    inputs: range,
    season: int,
    n_sinusoids: int,
    rough: bool,
) -> list[LearnerRecipe]:
    """Return recipes that lack their frequencies and their trend's unit. Most plans share them."""
    most_lags = max(_MOST_INPUT_TAPS // max(len(inputs), 1), 2)
    extra_lags = range(2 if most_lags > _INPUT_LAGS else 0)  # only if the inputs are few

    def levels(lags: list[int] | range, outside: int) -> list[Tap]:
        taps = [Tap(channel, lag) for lag in lags]
        taps += [Tap(k, lag + 1) for k in leaders for lag in range(outside)]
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
        trend = float(name in {"sinusoids", "seasonal"})
        model = _linear(len(taps) + 2 * len(sinusoids) + bool(trend))
        member, response = LEARNER_NAMES.index(name), _LINEAR_MEMBERS[name]
        return LearnerRecipe(member, model, rule, taps, [target], sinusoids, trend, response)

    # The networks would find a curved response to an input, but they know nothing of cycles.
    squares = [Tap(k, lag, _SQUARE_GAIN, squared=True) for k in inputs for lag in extra_lags]
    recipes = [
        recipe("linear", _LEAST_SQUARES, levels(range(1, 13), 2 * _INPUT_LAGS)),
        recipe("short", _WEAK_PRIOR, levels([1, 2], 2)),
        recipe("changes", _STRONG_PRIOR, [*changes(range(1, 31), _INPUT_LAGS), Tap(channel, 1)]),
        recipe("agile", _AGILE_WITH_RIDGE if rough else _AGILE, levels(range(1, 7), 1)),
    ]
    if sinusoids := (0.0,) * n_sinusoids:
        recipes.append(recipe("sinusoids", _WEAK_PRIOR, levels([1, 2, 3], 2) + squares, sinusoids))
        recipes.append(
            recipe("sinusoid changes", _STRONG_PRIOR, changes(range(1, 7), 2), sinusoids)
        )
    if season:
        lags = sorted({1, 2, season, season + 1})
        last_season = [Tap(k, season + lag) for k in inputs for lag in extra_lags]
        recipes.append(recipe("seasonal", _WEAK_PRIOR, levels(lags, 2) + last_season))
    return recipes


@functools.lru_cache(maxsize=256)
def _linear(n_inputs: int) -> Linear:
    return Linear(n_inputs, bias=True)


@functools.lru_cache(maxsize=64)
def _network(n_inputs: int, hidden: tuple[int, ...], seed: int) -> Network:
    return mlp(n_inputs, hidden, bypass=True, seed=seed)
