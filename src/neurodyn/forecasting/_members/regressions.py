"""Learners that forecast from past samples: their tables, and the kernels that feed them.

A tuple of engines would be a new type, to be compiled afresh, for each number of channels and each
model. So one compiled loop reaches each engine through an address.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.calls import Bound, call_bound
from neurodyn._native.handles import contents, handle
from neurodyn._native.jit import array_type, kernel, subroutine, types
from neurodyn._native.tables import record_table, records
from neurodyn._state import copy_memory
from neurodyn.forecasting._columns import Plan
from neurodyn.forecasting._members.recipes import FIRST_NETWORK, LINEAR, LearnerRecipe, Tap
from neurodyn.forecasting._members.smoothers import N_SMOOTHERS
from neurodyn.online import (
    DIVERGED,
    Model,
    Rule,
    advance,
    build_engine,
    forecast,
    learn,
    predict,
)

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
    first_sinusoids: dict[tuple[float, ...], int] = {}  # a channel's learners share theirs
    n_weights = 0
    for recipe, bound in zip(recipes, engines, strict=True):
        longest_lag = max([tap.lag + tap.of_change for tap in recipe.taps], default=0)
        spans = [len(taps), len(taps) + len(recipe.taps)]
        taps += recipe.taps + recipe.targets
        if recipe.sinusoids not in first_sinusoids:
            first_sinusoids[recipe.sinusoids] = len(frequencies)
            frequencies += recipe.sinusoids
        first_sinusoid = first_sinusoids[recipe.sinusoids]
        spans += [len(taps), first_sinusoid, first_sinusoid + len(recipe.sinusoids)]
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
