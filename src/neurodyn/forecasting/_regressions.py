"""Learners that forecast from past samples: their tables, and the kernels that feed them."""

import math
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._jit import kernel, subroutine
from neurodyn.forecasting._engines import COAST, LEARN, PEEK, Linked, operate
from neurodyn.forecasting._members import FIRST_NETWORK, N_LEARNERS, Recipe, Tap
from neurodyn.online.engine import DIVERGED

_TAP = np.dtype(
    [("column", int), ("lag", int), ("gain", float), ("shift", float), ("of_change", bool)],
    align=True,
)
_LEARNER = np.dtype(
    [
        *[(name, int) for name in ["code", "data", "member", "reach"]],
        *[(name, int) for name in ["first_tap", "first_target", "end", "first_tone", "end_tone"]],
        ("trend", float),
    ]
)


class Regressions(NamedTuple):
    """All the learners of an ensemble. `past` is a ring of scaled rows, indexed by time."""

    learners: Array
    taps: Array
    tones: Array
    past: Array
    epoch: int  # the time at which trends are zero
    x: Array
    targets: Array
    outputs: Array
    status: Array


def start_regressions(
    recipes: list[Recipe], linked: list[Linked], past: Array, epoch: int
) -> Regressions:
    """Return the tables of `recipes`, which point to the engines in `linked`."""
    rows: list[tuple[Any, ...]] = []
    taps: list[Tap] = []
    tones: list[float] = []
    for recipe, link in zip(recipes, linked, strict=True):
        reach = max((tap.lag + tap.of_change for tap in recipe.taps), default=0)
        spans = [len(taps), len(taps) + len(recipe.taps)]
        taps += recipe.taps + recipe.targets
        spans += [len(taps), len(tones), len(tones) + len(recipe.tones)]
        tones += recipe.tones
        rows.append((link.code, link.data, recipe.member, reach, *spans, recipe.trend))
    n_inputs = max(recipe.model.n_inputs for recipe in recipes)
    n_outputs = max(recipe.model.n_outputs for recipe in recipes)
    return Regressions(
        np.array(rows, _LEARNER).view(np.recarray),
        np.array(list(map(tuple, taps)), _TAP).view(np.recarray),
        2 * np.pi * np.array(tones, float),
        past,
        epoch,
        np.zeros(n_inputs),
        np.zeros(n_outputs),
        np.zeros(n_outputs),
        np.zeros(1, int),
    )


@subroutine
def project(
    bank: Regressions, origin: int, ahead: int, paths: Array, bounds: Array, moving: bool
) -> None:
    """Fill ``paths[ahead]``, by channel and member, from the past and each member's own path.

    Forecasts stay within `bounds`. If `moving`, models with memory move on by a sample.
    """
    first = paths.shape[2] - N_LEARNERS
    bank.targets[:] = math.nan
    for k in range(len(bank.learners)):
        learner = bank.learners[k]
        n_inputs = _gather(bank, learner, origin, ahead, paths)
        _run(bank, learner, n_inputs, COAST if moving else PEEK)
        for output in range(learner.end - learner.first_target):
            tap, member = bank.taps[learner.first_target + output], first + learner.member
            last = _value(bank, origin, ahead - 1, tap.column, paths, member)
            value = bank.outputs[output] / tap.gain + (last if tap.of_change else tap.shift)
            bound = bounds[tap.column]
            value = min(max(value, -bound), bound) if value == value else last
            paths[ahead, tap.column, member] = value


@subroutine
def teach(
    bank: Regressions, time: int, wanted: Array, ages: Array, paths: Array, n_taught: int
) -> bool:
    """Learn the row of `past` at `time` in the `wanted` channels; tell whether any diverged.

    A learner waits until its taps are full. Only the first `n_taught` members learn.
    """
    mask, diverged = len(bank.past) - 1, False
    for k in range(len(bank.learners)):
        learner = bank.learners[k]
        if learner.member >= n_taught:
            continue
        for output in range(learner.end - learner.first_target):
            tap = bank.taps[learner.first_target + output]
            base = bank.past[(time - 1) & mask, tap.column] if tap.of_change else tap.shift
            target = tap.gain * (bank.past[time & mask, tap.column] - base)
            ready = wanted[tap.column] and ages[tap.column] > learner.reach
            bank.targets[output] = target if ready else math.nan
        _run(bank, learner, _gather(bank, learner, time, 0, paths), LEARN)
        diverged |= bank.status[0] == DIVERGED and learner.member >= FIRST_NETWORK
    return diverged


@kernel
def _value(
    bank: Regressions, origin: int, ahead: int, column: int, paths: Array, member: int
) -> float:
    if ahead >= 0 and column < paths.shape[1]:
        return paths[ahead, column, member]
    return bank.past[(origin + ahead) & (len(bank.past) - 1), column]


@kernel
def _gather(bank: Regressions, learner: Any, origin: int, ahead: int, paths: Array) -> int:
    x, size, member = bank.x, 0, paths.shape[2] - N_LEARNERS + learner.member
    own = bank.taps[learner.first_target].column
    for k in range(learner.first_tap, learner.first_target):
        tap = bank.taps[k]
        # Other channels may lack the members for cycles, but all have the first.
        path = (
            member
            if tap.column == own or learner.member >= FIRST_NETWORK
            else member - learner.member
        )
        value = _value(bank, origin, ahead - tap.lag, tap.column, paths, path)
        if tap.of_change:
            value -= _value(bank, origin, ahead - tap.lag - 1, tap.column, paths, path)
        x[size] = tap.gain * (value - tap.shift)
        size += 1
    elapsed = origin + ahead - bank.epoch
    for k in range(learner.first_tone, learner.end_tone):
        x[size], x[size + 1] = math.cos(bank.tones[k] * elapsed), math.sin(bank.tones[k] * elapsed)
        size += 2
    if learner.trend:
        x[size] = learner.trend * elapsed
        size += 1
    return size


@kernel
def _run(bank: Regressions, learner: Any, n_inputs: int, task: int) -> None:
    n_outputs = learner.end - learner.first_target
    x, targets, outputs = bank.x[:n_inputs], bank.targets[:n_outputs], bank.outputs[:n_outputs]
    operate(learner.code, learner.data, task, x, targets, outputs, bank.status)
