"""Learners that forecast from past samples: their tables, and the kernels that feed them."""

import math
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._jit import subroutine
from neurodyn.forecasting._engines import COAST, LEARN, PEEK, Linked, operate
from neurodyn.forecasting._gains import N_SMOOTHERS
from neurodyn.forecasting._members import FIRST_NETWORK, LINEAR, Recipe, Tap
from neurodyn.forecasting._records import table
from neurodyn.online.engine import DIVERGED

_LEARNER = {
    **dict.fromkeys(["code", "engine", "member", "reach", "epoch"], int),
    **dict.fromkeys(["first_tap", "first_target", "end", "first_tone", "end_tone"], int),
    "trend": float,
}


class Regressions(NamedTuple):
    """All the learners of an ensemble. `past` is a ring of scaled rows, indexed by time."""

    learners: Array
    taps: Array
    tones: Array
    past: Array
    work: Array  # rows for a learner's inputs, targets and outputs
    status: Array


def start_regressions(
    recipes: list[Recipe], linked: list[Linked], past: Array, epoch: int
) -> Regressions:
    """Return the tables of `recipes`, which point to the engines in `linked`.

    Trends and the phases of tones are zero at the time `epoch`.
    """
    rows: list[tuple[Any, ...]] = []
    taps: list[Tap] = []
    tones: list[float] = []
    for recipe, link in zip(recipes, linked, strict=True):
        reach = max((tap.lag + tap.of_change for tap in recipe.taps), default=0)
        spans = [len(taps), len(taps) + len(recipe.taps)]
        taps += recipe.taps + recipe.targets
        spans += [len(taps), len(tones), len(tones) + len(recipe.tones)]
        tones += recipe.tones
        rows.append((link.code, link.data, recipe.member, reach, epoch, *spans, recipe.trend))
    width = max(max(recipe.model.n_inputs, recipe.model.n_outputs) for recipe in recipes)
    return Regressions(
        table(rows, **_LEARNER),
        table(taps, **Tap.__annotations__),
        2 * np.pi * np.array(tones, float),
        past,
        np.zeros((3, width)),
        np.zeros(1, int),
    )


@subroutine
def project(
    bank: Regressions, columns: Array, origin: int, ahead: int, paths: Array, moving: bool
) -> None:
    """Fill ``paths[ahead]``, by channel and member, from the past and each member's own path.

    Forecasts stay within their columns' bounds. If `moving`, models with memory move on a sample.
    """
    learners, taps, _, past, work, _ = bank
    for k in range(len(learners)):
        learner = learners[k]
        member, n_outputs = N_SMOOTHERS + learner.member, learner.end - learner.first_target
        for output in range(n_outputs):
            work[1, output] = math.nan
        _operate(bank, learner, origin, ahead, paths, COAST if moving else PEEK)
        for output in range(n_outputs):
            tap = taps[learner.first_target + output]
            last = _value(past, origin, ahead - 1, tap.column, paths, member)
            value = work[2, output] / tap.gain + (last if tap.of_change else tap.shift)
            bound = columns[tap.column].bound
            value = min(max(value, -bound), bound) if value == value else last
            paths[ahead, tap.column, member] = value


@subroutine
def teach(bank: Regressions, columns: Array, time: int, paths: Array, n_taught: int) -> bool:
    """Learn the row of `past` at `time` in the wanted channels; tell whether any diverged.

    A learner waits until its taps are full. Only the first `n_taught` members learn.
    """
    learners, taps, _, past, work, status = bank
    mask, diverged = len(past) - 1, False
    for k in range(len(learners)):
        learner = learners[k]
        if learner.member >= n_taught:
            continue
        for output in range(learner.end - learner.first_target):
            tap = taps[learner.first_target + output]
            base = past[(time - 1) & mask, tap.column] if tap.of_change else tap.shift
            target, column = tap.gain * (past[time & mask, tap.column] - base), columns[tap.column]
            work[1, output] = target if column.wanted and column.age > learner.reach else math.nan
        _operate(bank, learner, time, 0, paths, LEARN)
        diverged |= status[0] == DIVERGED and learner.member >= FIRST_NETWORK
    return diverged


@subroutine
def _value(past: Array, origin: int, ahead: int, column: int, paths: Array, member: int) -> float:
    if ahead >= 0 and column < paths.shape[1]:
        return paths[ahead, column, member]
    return past[(origin + ahead) & (len(past) - 1), column]


@subroutine
def _operate(
    bank: Regressions, learner: Any, origin: int, ahead: int, paths: Array, task: int
) -> None:
    """Gather a learner's inputs, and have its engine do a task."""
    _, taps, tones, past, work, status = bank
    x, size, own = work[0], 0, taps[learner.first_target].column
    for k in range(learner.first_tap, learner.first_target):
        tap = taps[k]
        # Other channels may lack the members for cycles, but all have the first.
        shared = tap.column == own or learner.member >= FIRST_NETWORK
        member = N_SMOOTHERS + (learner.member if shared else LINEAR)
        value = _value(past, origin, ahead - tap.lag, tap.column, paths, member)
        if tap.of_change:
            value -= _value(past, origin, ahead - tap.lag - 1, tap.column, paths, member)
        x[size] = tap.gain * (value * value if tap.squared else value - tap.shift)
        size += 1
    elapsed = origin + ahead - learner.epoch
    for k in range(learner.first_tone, learner.end_tone):
        x[size], x[size + 1] = math.cos(tones[k] * elapsed), math.sin(tones[k] * elapsed)
        size += 2
    if learner.trend:
        x[size] = learner.trend * elapsed
        size += 1
    count = learner.end - learner.first_target
    operate(learner.code, learner.engine, task, x[:size], work[1][:count], work[2][:count], status)
