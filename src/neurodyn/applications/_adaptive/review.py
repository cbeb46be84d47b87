"""A review of the record, whose work is spread over as many samples as it needs."""

from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array, as_count, as_finite
from neurodyn.applications._adaptive.arguments import Settings
from neurodyn.applications._adaptive.search import Fit, Search, Work
from neurodyn.applications._adaptive.structure import Structure

_WORK_PER_SAMPLE = 300.0
_CLEARLY_BETTER = 2.0  # by how much the later part's own fit must divide the errors' variance
_SPIKE = 5.0  # in usual steps


class Question(NamedTuple):
    """A record, and the present model."""

    ys: Array
    us: Array  # which may start before the outputs
    structure: Structure
    slopes: Array
    keeps_structure: bool
    n_needed: int  # the inputs whose effect must show
    shortest: int  # the least part of the record that can show it


class Finding(NamedTuple):
    """A fit, by how much it divides the present model's variance, and facts of the record."""

    fit: Fit
    advantage: float
    quantum: Array  # the step of each sensor that is coarse, or zero
    inputs: Array  # the least and the most


def examine(question: Question, orders: range) -> Work[Finding]:
    """Fit the record, or its later part if the plant has changed."""

    def fit_of(search: Search, guess: Structure) -> Work[Fit]:
        return search.fit(guess) if question.keeps_structure else search.best(orders, guess)

    (ys, quantum, large), us, needed = (
        (yield from _tidied(question.ys)),
        question.us[:-1],
        question.n_needed,
    )
    fit = yield from fit_of(search := Search(ys, us, large), question.structure)
    for length in len(ys) // 2, len(ys) // 4, len(ys) // 8:
        if length < question.shortest:
            break
        late = yield from fit_of(
            later := Search(ys[-length:], us[-2 * length :], large), fit.structure
        )
        if late.n_effective >= needed and (
            fit.n_effective < needed
            or (yield from later.advantage(late, fit.structure, fit.slopes)) > _CLEARLY_BETTER
        ):
            fit, search = late, later
        elif fit.n_effective >= needed:
            break
    advantage = yield from search.advantage(fit, question.structure, question.slopes)
    return Finding(fit, advantage, quantum, np.array([us.min(axis=0), us.max(axis=0)]))


def _tidied(ys: Array) -> Work[tuple[Array, Array]]:
    """Return outputs without lone glitches, and with the steps of a coarse sensor blurred.

    A sensor that stays on one step would otherwise seem to be exact. The last sample goes, since
    only the next could tell whether it is a glitch.
    """
    tidy, (quantum, large) = ys[:-1].copy(), np.zeros((2, ys.shape[1]))
    for i, y in enumerate(ys.T):
        steps = y[1:] - y[:-1]
        sizes = np.sort(np.abs(steps[:: len(y) // 1024 + 1]))
        moves = sizes[sizes > 0]
        if len(moves):
            ratios = moves / moves[len(moves) // 10]
            quantum[i] = moves[len(moves) // 10] * (
                np.mean(abs(ratios - ratios.round()) < 0.02) > 0.8
            )
        wild = _SPIKE * (sizes[len(sizes) * 4 // 5] + quantum[i])
        large[i] = sizes[max(len(sizes) * 39 // 40 - 2, 0)] + quantum[i]
        yield 60 + len(y) / 200
        at = np.flatnonzero(np.abs(steps[:-1]) > wild) + 1
        around = np.maximum(
            np.abs(steps.take(at - 2, mode="wrap")), np.abs(steps.take(at + 1, mode="wrap"))
        )
        height = np.minimum(np.abs(steps[at - 1]), -steps[at] * np.sign(steps[at - 1]))
        at = at[height > np.maximum(wild, _SPIKE * around)]
        tidy[at, i] = (y[at - 1] + y[at + 1]) / 2
        if quantum[i]:
            tidy[:, i] += quantum[i] * np.random.default_rng(i).uniform(-0.87, 0.87, len(tidy))
        yield 40 + len(y) / 100
    return tidy, quantum, large


class Review:
    """The work on one question. It is saved as that question and its `age`, in turns."""

    def __init__(self, question: Question, orders: range) -> None:
        self.question, self.age = question, 0
        self._work = examine(question, orders)
        self.finding: Finding | None = None

    def take_turn(self) -> None:
        """Do one sample's share of the work, which may leave a `finding`."""
        self.age, spent = self.age + 1, 0.0
        try:
            while spent < _WORK_PER_SAMPLE:
                spent += next(self._work)
        except StopIteration as end:
            self.finding = end.value

    def finish(self, age: float = np.inf) -> Any:
        """Work until there is a finding, or until this age, and return `finding`."""
        while self.finding is None and self.age < age:
            self.take_turn()
        return self.finding

    def state(self) -> dict[str, Any]:
        """Return what `resumed` needs. The arrays are shared, as they never change."""
        own = {"lengths": [len(self.question.ys), len(self.question.us)], "age": self.age}
        return self.question._asdict() | own | {"structure": None}

    @classmethod
    def resumed(cls, state: dict[str, Any], structure: Structure, settings: Settings) -> "Review":
        """Return a saved review of a model with this structure, as far on as it was."""
        p, m, (count, n_rows) = settings.n_outputs, settings.n_inputs, state["lengths"]
        as_count(count, "the length of the review", at_least=settings.least_samples, at_most=n_rows)
        shapes = {"ys": (count, p), "us": (n_rows, m)}
        shapes["slopes"] = p, structure.lags * (p + m)
        ys, us, slopes = (as_finite(state[name], name, real=True) for name in shapes)
        if [ys.shape, us.shape, slopes.shape] != [*shapes.values()]:
            raise ValueError(f"The saved review must have the shapes {shapes}.")
        rest = (state[name] for name in Question._fields[4:])
        review = cls(Question(ys, us, structure, slopes, *rest), settings.orders)
        review.finish(state["age"])
        return review
