"""A review of the record, whose work is spread over as many samples as it needs."""

from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn.applications._adaptive.search import Fit, Search, Work
from neurodyn.applications._adaptive.structure import MOST_DELAY, Structure

_WORK_PER_SAMPLE = 300.0
_CLEARLY_BETTER = 2.0  # by how much the later part's own fit must divide the errors' variance
_SPIKE = 5.0  # in usual steps


class Question(NamedTuple):
    """A record, and the slopes of the present model."""

    rows: Array  # of outputs and then inputs
    length: int  # those at the end that are to be fitted; the rest show inputs that come late
    shortest: int  # the least part of them that can show the inputs' effect
    n_needed: int  # the inputs whose effect must show
    slopes: Array
    keeps_structure: bool


class Finding(NamedTuple):
    """A fit, by how much it divides the present model's variance, and the sensors' steps."""

    fit: Fit
    advantage: float
    quantum: Array


class Review:
    """The work on one question. It is saved as that question and its `age`, in turns."""

    def __init__(self, question: Question, structure: Structure, orders: range) -> None:
        self.question, self.age = question, 0
        self._work = _examine(question, structure, orders)
        self.finding: Any = None

    def go_on(self, age: float) -> None:
        """Do a sample's share of the work for each turn up to this age, or until the `finding`."""
        while self.finding is None and self.age < age:
            self.age, spent = self.age + 1, 0.0
            try:
                while spent < _WORK_PER_SAMPLE:
                    spent += next(self._work)
            except StopIteration as end:
                self.finding = end.value


def _examine(question: Question, structure: Structure, orders: range) -> Work[Finding]:
    """Fit the record, or its later part if the plant has changed."""
    rows, length, shortest, needed, slopes, keeps_structure = question
    ys, quantum, large = yield from _tidied(rows[-length:, : len(slopes)])

    def fit_of(count: int, guess: Structure) -> Work[tuple[Fit, Search]]:
        us = rows[-1 - count - min(count, MOST_DELAY) : -1, len(slopes) :]
        search = Search(ys[-count:], us, large)
        work = search.fit(guess) if keeps_structure else search.best(orders, guess)
        return (yield from work), search

    fit, search = yield from fit_of(len(ys), structure)
    for count in [len(ys) // each for each in (2, 4, 8) if len(ys) >= each * shortest]:
        late, later = yield from fit_of(count, fit.structure)
        if late.n_effective >= needed and (
            fit.n_effective < needed
            or (yield from later.advantage(late, fit.structure, fit.slopes)) > _CLEARLY_BETTER
        ):
            fit, search = late, later
        elif fit.n_effective >= needed:
            break
    return Finding(fit, (yield from search.advantage(fit, structure, slopes)), quantum)


def _tidied(ys: Array) -> Work[tuple[Array, Array, Array]]:
    """Return tidy outputs, the step of each sensor that is coarse, and a large step of each.

    Lone glitches go, and so does the last sample, which may be one. Coarse steps are blurred, since
    a sensor that stays on one would seem to be exact.
    """
    tidy, (quantum, large) = ys[:-1].copy(), np.zeros((2, ys.shape[1]))
    for i, y in enumerate(ys.T):
        steps = y[1:] - y[:-1]
        sizes = np.sort(np.abs(steps[:: len(y) // 1024 + 1]))
        if len(moves := sizes[sizes > 0]):
            ratios = moves / (small := moves[len(moves) // 10])
            quantum[i] = small * (np.mean(abs(ratios - ratios.round()) < 0.02) > 0.8)
        wild = _SPIKE * (sizes[len(sizes) * 4 // 5] + quantum[i])
        large[i] = sizes[max(len(sizes) * 39 // 40 - 2, 0)] + quantum[i]
        yield 60 + len(y) / 200
        at = np.flatnonzero(np.abs(steps[:-1]) > wild) + 1
        around = np.abs(steps.take([at - 2, at + 1], mode="wrap")).max(axis=0)
        height = np.minimum(np.abs(steps[at - 1]), -steps[at] * np.sign(steps[at - 1]))
        at = at[height > np.maximum(wild, _SPIKE * around)]
        tidy[at, i] = (y[at - 1] + y[at + 1]) / 2
        if quantum[i]:
            tidy[:, i] += quantum[i] * np.random.default_rng(i).uniform(-0.87, 0.87, len(tidy))
        yield 40 + len(y) / 100
    return tidy, quantum, large
