"""Learners that forecast from past samples: their tables, and the kernels that feed them."""

import math
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.calls import call_bound
from neurodyn._native.jit import kernel, subroutine
from neurodyn._native.tables import record_table, records
from neurodyn.forecasting._engines import COAST, LEARN, PEEK, Linked
from neurodyn.forecasting._gains import N_SMOOTHERS
from neurodyn.forecasting._members import FIRST_NETWORK, LINEAR, Recipe, Tap
from neurodyn.forecasting._plan import Plan
from neurodyn.online import DIVERGED

_LEARNER = {
    **dict.fromkeys(["engine", "member", "reach", "epoch"], int),
    **dict.fromkeys(["first_tap", "first_target", "end", "first_tone", "end_tone"], int),
    **dict.fromkeys(["first_weight", "end_weight"], int),
    "trend": float,
    **dict.fromkeys(["users", "paused"], bool),
}
_BLOCK = 32  # samples for which a tone's phase is turned from one computed anchor


class Regressions(NamedTuple):
    """All the learners of an ensemble. `past` is a ring of scaled rows, indexed by time."""

    learners: Array
    taps: Array
    tones: Array
    turns: Array  # how far each tone has turned at each place in a block
    past: Array
    inputs: Array  # each learner's for the next sample, and then a row for any other
    work: Array  # rows for a learner's targets and outputs
    status: Array


def start_regressions(
    recipes: list[Recipe], linked: list[Linked], plan: Plan, past: Array, epoch: int
) -> Regressions:
    """Return the tables of `recipes`, which point to the engines in `linked`.

    Trends and the phases of tones are zero at the time `epoch`.
    """
    rows: list[tuple[Any, ...]] = []
    taps: list[Tap] = []
    frequencies: list[float] = []
    first_tones: dict[tuple[float, ...], int] = {}
    n_weights = 0
    for recipe, link in zip(recipes, linked, strict=True):
        reach = max([tap.lag + tap.of_change for tap in recipe.taps], default=0)
        spans = [len(taps), len(taps) + len(recipe.taps)]
        taps += recipe.taps + recipe.targets
        if recipe.tones not in first_tones:
            first_tones[recipe.tones] = len(frequencies)
            frequencies += recipe.tones
        first_tone = first_tones[recipe.tones]
        spans += [len(taps), first_tone, first_tone + len(recipe.tones)]
        spans += [n_weights, n_weights := n_weights + len(link.engine.weights)]
        own = recipe.trend, recipe.users, False
        rows.append((link.address, recipe.member, reach, epoch, *spans, *own))
    all_taps = record_table(taps, **Tap.__annotations__)
    roughness = np.array([each.roughness for each in plan])[all_taps["column"]]
    all_taps["gain"] /= np.where(all_taps["of_change"], roughness, 1.0)
    tones = records(len(frequencies), speed=float, start=int, anchor=complex)
    tones["speed"], tones["anchor"] = 2 * np.pi * np.array(frequencies), 1.0
    return Regressions(
        record_table(rows, **_LEARNER),
        all_taps,
        tones,
        np.exp(1j * tones["speed"][:, None] * np.arange(_BLOCK)),
        past,
        np.zeros((len(recipes) + 1, max(recipe.model.n_inputs for recipe in recipes))),
        np.zeros((2, max(len(recipe.targets) for recipe in recipes))),
        np.zeros(1, int),
    )


@subroutine
def project(
    bank: Regressions,
    columns: Array,
    origin: int,
    ahead: int,
    paths: Array,
    needed: Array,
    moving: bool,
) -> None:
    """Fill ``paths[ahead]``, by channel and member, from the past and each member's own path.

    Members go only as far as they are `needed`, and stay within their columns' bounds. If `moving`,
    models with memory move on a sample. If not, the inputs are kept for `teach`.
    """
    learners, taps, _, _, past, inputs, work, _ = bank
    for k in range(len(learners)):
        learner = learners[k]
        member, n_outputs = N_SMOOTHERS + learner.member, learner.end - learner.first_target
        if ahead >= needed[member]:
            continue
        for output in range(n_outputs):
            work[0, output] = math.nan
        x = inputs[len(learners) if moving else k]
        _gather(bank, columns, learner, origin, ahead, paths, x)
        _operate(bank, learner, x, COAST if moving and learner.users else PEEK)
        for output in range(n_outputs):
            tap = taps[learner.first_target + output]
            last = _value(past, origin, ahead - 1, tap.column, paths, member)
            value = work[1, output] / tap.gain + (last if tap.of_change else tap.shift)
            bound = columns[tap.column].bound
            value = min(max(value, -bound), bound) if value == value else last
            paths[ahead, tap.column, member] = value


@subroutine
def teach(bank: Regressions, columns: Array, time: int) -> bool:
    """Learn the row of `past` at `time` in the wanted channels; tell whether any diverged.

    It must be the row last projected. A learner waits until its taps are full.
    """
    learners, taps, _, _, past, inputs, work, status = bank
    mask, diverged = len(past) - 1, False
    for k in range(len(learners)):
        learner = learners[k]
        if learner.paused:
            continue
        for output in range(learner.end - learner.first_target):
            tap = taps[learner.first_target + output]
            base = past[(time - 1) & mask, tap.column] if tap.of_change else tap.shift
            target, column = tap.gain * (past[time & mask, tap.column] - base), columns[tap.column]
            work[0, output] = target if column.wanted and column.age > learner.reach else math.nan
        _operate(bank, learner, inputs[k], LEARN)
        diverged |= status[0] == DIVERGED and learner.member >= FIRST_NETWORK
    return diverged


@subroutine
def move_weights(bank: Regressions, weights: Array, task: int) -> None:
    """Have every learner KEEP its weights in its part of `weights`, or EXCHANGE them with it."""
    learners, work = bank.learners, bank.work[0]
    for k in range(len(learners)):
        learner = learners[k]
        part = weights[learner.first_weight : learner.end_weight]
        call_bound(learner.engine, task, part, work, work, bank.status)


@kernel
def _value(past: Array, origin: int, ahead: int, column: int, paths: Array, member: int) -> float:
    # An unsigned index needs no test for wrapping.
    if ahead >= 0 and column < paths.shape[1]:
        return paths[np.uint64(ahead), np.uint64(column), np.uint64(member)]
    return past[np.uint64((origin + ahead) & (len(past) - 1)), np.uint64(column)]


@kernel
def _gather(
    bank: Regressions, columns: Array, learner: Any, origin: int, ahead: int, paths: Array, x: Array
) -> None:
    _, taps, tones, turns, past = bank[:5]
    own, kind, size = taps[learner.first_target].column, learner.member, 0
    for k in range(learner.first_tap, learner.first_target):
        tap = taps[np.uint64(k)]
        column, at, member = tap.column, ahead - tap.lag, N_SMOOTHERS + kind
        # Other channels may lack networks and the members for cycles, but all have the first.
        if column != own and not (kind >= FIRST_NETWORK and columns[column].bends):
            member = N_SMOOTHERS + LINEAR
        value = _value(past, origin, at, column, paths, member)
        if tap.of_change:
            value -= _value(past, origin, at - 1, column, paths, member)
        x[np.uint64(size)] = tap.gain * (value * value if tap.squared else value - tap.shift)
        size += 1
    elapsed = origin + ahead - learner.epoch
    start = elapsed & -_BLOCK
    for k in range(learner.first_tone, learner.end_tone):
        tone = tones[np.uint64(k)]
        if tone.start != start:
            angle = tone.speed * start
            tone.start, tone.anchor = start, complex(math.cos(angle), math.sin(angle))
        phase = tone.anchor * turns[np.uint64(k), np.uint64(elapsed - start)]
        x[np.uint64(size)], x[np.uint64(size + 1)] = phase.real, phase.imag
        size += 2
    if learner.trend:
        x[size] = learner.trend * elapsed


@kernel
def _operate(bank: Regressions, learner: Any, x: Array, task: int) -> None:
    size = learner.first_target - learner.first_tap + 2 * (learner.end_tone - learner.first_tone)
    size += learner.trend != 0
    count, work = learner.end - learner.first_target, bank.work
    targets, outputs = work[0][:count], work[1][:count]
    call_bound(learner.engine, task, x[:size], targets, outputs, bank.status)
