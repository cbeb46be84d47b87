"""The dead times of an `ODE`'s inputs, in whole samples. They stay zero unless the data insist."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn.identification._physics.problem import Solution
from neurodyn.identification._physics.search import Finding, Search
from neurodyn.identification._physics.uncertainty import CLEAR, Uncertainty, uncertainty

_POOR = 0.1  # an error, over the outputs' spread
_SCANNED, _SCAN_GAIN = 20, 1.25
_LONGEST = 0.25  # of the longest experiment


class Outcome(NamedTuple):
    """A search, its best finding, and the fit that has come of that."""

    search: Search
    found: Finding
    solution: Solution
    spread: Uncertainty

    @property
    def score(self) -> float:
        """The error; or the finding's score, if no run could follow the data for long."""
        return self.solution.error if self.follows else self.found.score

    @property
    def follows(self) -> bool:
        """Whether the pieces are as long as the user or an unstable plant allows."""
        return self.found.is_unstable or self.found.horizon == self.search.horizon

    def with_solution(self, solution: Solution) -> "Outcome":
        """Return it with another fit, and the uncertainty of that."""
        return self._replace(solution=solution, spread=uncertainty(self.search.problem, solution))


def with_dead_times(first: Outcome, search_with: Callable[[Array], Outcome]) -> Outcome:
    """Return the best outcome, given that of a search without dead times.

    A long one can lead the whole search astray. So a poor fit is searched for again, if another
    dead time looks clearly better, or if its horizon was cut short for want of one.
    """
    best = _moved(first)
    problem, is_good = best.search.problem, best.solution.is_white or best.score < _POOR
    if (best.follows and is_good) or time.time() > problem.deadline:
        return best
    delays = _scanned(best)
    if (delays == problem.delays).all() and (best.follows or not delays.any()):
        return best
    try:
        second = _moved(search_with(delays))
    except ValueError:
        return best
    except KeyboardInterrupt:
        best.search.interrupt()
        return best
    if second.search.is_interrupted:
        best.search.interrupt()
    gain = 2 * best.solution.count * math.log(best.score / second.score)
    return second if gain > (0 if problem.delays.any() else CLEAR**2) else best


def _scanned(best: Outcome) -> Array:
    """Return any dead time, the same for all inputs, with which a rough fit is clearly best."""
    problem, errors = best.search.problem, {}
    delays, mask = problem.delays, np.array(best.solution.system.ode.delayable)
    present = best.search.rough_error()
    for delay in np.unique(
        np.geomspace(1, 1 + _LONGEST * problem.longest, _SCANNED).astype(int) - 1
    ):
        problem.delay_by(delay * mask)
        errors[delay] = best.search.rough_error()
        if time.time() > problem.deadline:
            break
    problem.delay_by(delays)
    least = min(errors, key=errors.__getitem__)
    return least * mask if _SCAN_GAIN * errors[least] < present else delays


def _moved(best: Outcome) -> Outcome:
    """Take Gauss-Newton steps of whole samples, while the fit gains by them."""
    search, problem = best.search, best.search.problem
    while time.time() < problem.deadline:
        old, (steps, clarity) = problem.delays, best.spread.delays
        new = np.rint(old + steps * ((clarity > CLEAR) | (old > 0)))
        new = new.clip(0, _LONGEST * problem.longest).astype(int)
        if (new == old).all():
            break
        problem.delay_by(new)
        trial = search.settled(problem.moved_to(best.solution, best.solution.pieces))
        if not trial.error < best.solution.error:
            problem.delay_by(old)
            break
        best = best.with_solution(trial)
    return best
