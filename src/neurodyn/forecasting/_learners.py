"""The members that learn weights on past samples: two regressions, and networks or a user's model.

A tuple of engines would be a new type, to be compiled afresh, for each number of channels and each
model. So the one compiled loop reaches each engine through an address.
"""

import functools
from typing import Any, NamedTuple, cast

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.calls import Bound
from neurodyn._native.handles import contents, handle
from neurodyn._native.jit import array_type, kernel, subroutine, types
from neurodyn._state import Memory, memory_of
from neurodyn.forecasting._plan import FEW_CHANNELS, Design, Plan, input_terms
from neurodyn.networks import Network, mlp
from neurodyn.online import Model, Rule, Scaling, advance, build_engine, forecast, learn, predict
from neurodyn.online.rules import RLS, Kalman

# The bank of filters is the first member. A user's model takes the place of the first network.
SMOOTHERS, LINEAR, FIRST_NETWORK, N_MEMBERS = 0, 1, 3, 6

# For each regression: the changes that it sees, the lags of other columns, and its forgetting.
_REGRESSIONS = [(22, 4, 0.9995), (4, 2, 0.98)]
_LAG_PRIOR = 0.2  # the variance of the weight on the last change; the distant past gets less
_UNIT_PRIOR = 10.0  # and on a standardised term, whose effect is in halves of the usual change

# Lags, hidden units and rule. A fixed noise variance gives rare large events their full weight;
# one that follows the errors fits the usual behaviour more closely.
_NETWORKS = [
    (10, (12,), Kalman(noise=0.01, process_noise=3e-6, initial_covariance=0.3)),
    (8, (8, 6), Kalman(process_noise=2e-6, initial_covariance=0.3)),
    (6, (10,), Kalman(initial_covariance=1.0)),
]

VALUE, CHANGE, DISTANCE, CONSTANT = range(4)
# What an engine can be asked: to forecast and change nothing; to move on too; to learn as well.
PREDICT, ADVANCE, LEARN = range(3)


class Tap(NamedTuple):
    """One input of a learner: `gain` times a past value less `shift`, or another `kind` of term.

    The columns of the past are the channels and the inputs, standardised, and then the channels
    without their cycles and level shifts. `prior` is the variance of a regression's weight.
    """

    column: int
    lag: int
    kind: int = VALUE
    shift: float = 0.0
    gain: float = 1.0
    prior: float = 0.0


class Recipe(NamedTuple):
    """One learner. A regression has a `forgetting` factor, and any other a `model` and `rule`."""

    member: int
    taps: list[Tap]
    targets: list[Tap]
    forgetting: float = 1.0
    model: Model | None = None
    rule: Rule | None = None


def regression_recipes(inputs: range, leaders: tuple[tuple[int, ...], ...]) -> list[Recipe]:
    """Return the regressions of channels with these `leaders`. They forecast a channel's change."""
    recipes, first = [], inputs.stop
    for k, others in enumerate(leaders):
        for member, (n_changes, n_lags, forgetting) in enumerate(_REGRESSIONS, LINEAR):
            own = first + k
            taps = [Tap(own, 1, CONSTANT, prior=_UNIT_PRIOR), Tap(own, 1, prior=_LAG_PRIOR)]
            taps += [Tap(own, j, CHANGE, prior=_LAG_PRIOR / j) for j in range(1, n_changes + 1)]
            taps += [Tap(first + i, j + 1, prior=_LAG_PRIOR) for i in others for j in range(n_lags)]
            recipes.append(
                Recipe(member, taps + input_taps(inputs, n_lags), [Tap(k, 0)], forgetting)
            )
    return recipes


def input_taps(inputs: range, n_lags: int) -> list[Tap]:
    """Return the taps of the `input_terms`."""
    return [
        Tap(column, lag, VALUE if knot is None else DISTANCE, knot or 0.0, 1.0, _UNIT_PRIOR * prior)
        for column, lag, knot, prior in input_terms(inputs, n_lags)
    ]


def engine_recipes(design: Design, plan: Plan) -> list[Recipe]:
    """Return the user's model, for all channels or a copy for each; or the default networks."""
    if design.model is not None:
        return _custom_recipes(design, design.model)
    recipes = []
    for k, own in enumerate(plan.channels):
        for index, (lags, hidden, rule) in enumerate(_NETWORKS if own.nonlinear else []):
            taps = [Tap(k, lag) for lag in range(1, lags + 1)]
            if design.n_channels <= FEW_CHANNELS:
                taps += [Tap(other, lag) for other in own.leaders for lag in [1, 2]]
            n_lags = max(1, min(4, 8 // max(design.n_inputs, 1)))
            taps += [Tap(column, lag) for column in design.inputs for lag in range(n_lags)]
            network = _network(len(taps), hidden, index)
            recipe = Recipe(FIRST_NETWORK + index, taps, [Tap(k, 0)])
            recipes.append(recipe._replace(model=network, rule=design.rule or rule))
    return recipes


def placed(design: Design, model: Model, rows: Array) -> Model:
    """Return `model` fitted to what it would see in standardised `rows`, as RBF centres are."""
    taps = _custom_recipes(design, model)[-1].taps
    xs = np.empty((len(rows), len(taps)))
    for k, tap in enumerate(taps):
        delayed = np.pad(rows[:, tap.column], (tap.lag, 0), "edge")[: len(rows)]
        xs[:, k] = tap.gain * (delayed - tap.shift)
    return model.fitted_to(xs)


def _custom_recipes(design: Design, model: Model) -> list[Recipe]:
    if model.n_outputs not in {1, design.n_channels}:
        raise ValueError(
            f"The model has {model.n_outputs} outputs, but the series has {design.n_channels} "
            "channels. Give it one output for each, or a single one."
        )
    lags, spare = divmod(model.n_inputs - design.n_inputs, model.n_outputs)
    if lags < 0 or spare:
        raise ValueError(
            f"The model has {model.n_inputs} inputs, but needs {model.n_outputs} for each past "
            f"sample that it sees, and {design.n_inputs} more for the outside inputs."
        )
    # Whatever scaling the model would choose for standardised data that reach well out.
    typical = np.concatenate([[-3.5, 3.5], np.linspace(-1.62, 1.62, 200)])[:, None]
    scaling = Scaling()
    if model.scaled:
        scaling = model.choose_scaling(typical.repeat(model.n_inputs, 1), typical)
    x_shift, x_scale, y_shift, y_scale = scaling.per_channel(model.n_inputs, model.n_outputs)
    rule, recipes = design.rule or (RLS() if model.linear else Kalman()), []
    for first in range(0, design.n_channels, model.n_outputs):
        channels = range(first, first + model.n_outputs)
        places = [(channel, lag) for lag in range(1, lags + 1) for channel in channels]
        places += [(column, 0) for column in design.inputs]
        taps = [Tap(*place, VALUE, x_shift[k], 1 / x_scale[k]) for k, place in enumerate(places)]
        targets = [
            Tap(each, 0, VALUE, y_shift[k], 1 / y_scale[k]) for k, each in enumerate(channels)
        ]
        recipes.append(Recipe(FIRST_NETWORK, taps, targets, model=model, rule=rule))
    return recipes


@functools.cache
def _network(n_inputs: int, hidden: tuple[int, ...], seed: int) -> Network:
    """Return the same object each time, by which a restart knows the networks that it may keep."""
    return mlp(n_inputs, hidden, bypass=True, seed=seed)


class BoundEngine:
    """An engine and its address, which is valid while this object lives."""

    def __init__(self, recipe: Recipe) -> None:
        self.model = cast(Model, recipe.model)
        self.engine = build_engine(self.model, cast(Rule, recipe.rule))
        # A growing network reads its rule's forgetting here, which no saved state holds.
        self.model.review(self.engine)
        vector, status = array_type(float, 1), array_type(int, 1)
        arguments = types.int64, vector, vector, vector, status
        self._bound = Bound(_enter_engine, handle(self.engine), *arguments)
        self.address = self._bound.address

    def predictor(self) -> Memory:
        """Return views of all that forecasts depend on."""
        return {"weights": self.engine.weights} | memory_of(self.engine.model, "model.")


def _enter_engine(
    held: Any, task: int, x: Array, targets: Array, out: Array, status: Array
) -> None:
    _do_task(held, task, x, targets, out, status)


@kernel
def _do_task(held: Any, task: int, x: Array, targets: Array, outputs: Array, status: Array) -> None:
    engine = contents(held)
    if task == LEARN:
        status[0] = learn(engine, x, targets, outputs, True)
    elif task == PREDICT:
        predict(engine, x, outputs)
    else:
        forecast(engine, x, outputs)
        advance(engine.model, x, targets, outputs)


@subroutine
def gather(taps: Array, past: Array, time: int, x: Array) -> None:
    """Fill `x` with these taps of the ring `past`, for the sample at `time`."""
    mask = len(past) - 1
    for k in range(len(taps)):
        tap, column = taps[k], np.uint64(taps[k].column)
        value = past[np.uint64((time - tap.lag) & mask), column] - tap.shift
        if tap.kind == CHANGE:
            value -= past[np.uint64((time - tap.lag - 1) & mask), column]
        elif tap.kind == DISTANCE:
            value = abs(value)
        elif tap.kind == CONSTANT:
            value = 1.0
        x[k] = tap.gain * value
