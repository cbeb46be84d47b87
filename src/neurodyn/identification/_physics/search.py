"""The search for an `ODE`'s unknowns from rough guesses: several starts, and growing horizons."""

import dataclasses
import itertools
import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn.identification._physics.integration import signal_names
from neurodyn.identification._physics.priors import Prior, needs_effects, with_prior
from neurodyn.identification._physics.problem import (
    EXACT,
    SCHEMES,
    Problem,
    Solution,
    weight_bounds,
)
from neurodyn.identification._physics.system import ODESystem

LOST = 0.5
"""An error, over the outputs' spread, at which a run no longer follows the data."""

_DRAW_SPREAD, _HOP_SPREAD = 1.2, 0.5  # of the starts around the guess, and around the best so far
_LONGEST_SPARSE = 2048  # rows in a piece, beyond which whole experiments come next
_MOST_GROWTH = 1e3  # of a start's error within a piece
_UNSTABLE_HANDICAP = 4.0  # short pieces flatter a fit
_ROUGH_SCHEMES = range(7)
_ROUGH_ITERATIONS, _ITERATIONS, _ROUNDS = 20, 50, 6
_ROUGH_TOLERANCE, _TOLERANCE = 2e-3, 2e-4
# The search ends when this many starts have found the same least error, or after this much work.
_AGREEING, _SAME_ERROR, _MOST_WORK = 4, 1.005, 4.5
_LAST_HOPS = 6  # further starts around the best, if it leaves more than noise


class Finding(NamedTuple):
    """The end of one start: its run, the length of its pieces, and its score among the others."""

    solution: Solution
    horizon: int
    score: float
    is_unstable: bool = False
    prior: Prior | None = None


class Search:
    """One search. It can be stopped at any time, and `best` is then the best so far.

    Parameters
    ----------
    system : ODESystem
        With the guesses as its weights, and no units in its nets.
    horizon : int, optional
        How many samples past its start a piece reaches, if it is not a whole experiment.
    """

    def __init__(
        self,
        problem: Problem,
        system: ODESystem,
        horizon: int | None,
        seed: int,
        progress: Callable[[float], None] | None,
    ) -> None:
        self.problem, self._system, self._progress = problem, system, progress
        self.horizon = min(horizon + 1 if horizon else problem.longest, problem.longest)
        self._rng, self._shortest = np.random.default_rng(seed), self._first_horizon()
        self.findings: list[Finding] = []
        self.is_interrupted = False
        self._earlier: list[Finding] = []  # from before the nets had units

    @property
    def best(self) -> Finding | None:
        """The finding of the least score."""
        return min(self.findings or self._earlier, key=lambda each: each.score, default=None)

    def run(self, units: int, weight_decay: float) -> None:
        """Search; if there are nets, first as affine functions, to see what their arguments do."""
        guess = self._with_prior(self._run_at_guess(), 0, weight_decay)
        self._guess = guess, self.problem.prior
        has_units = bool(units and guess.ode.unknowns)
        self._try_starts([guess], _MOST_WORK / 4 if has_units else _MOST_WORK)
        if has_units and self.best:
            affine = self.best.solution
            grown = self._with_prior(affine, units, weight_decay)
            fresh = dataclasses.replace(
                grown, weights=self.problem.prior.mapping.weights(0 * grown.weights)
            )
            self._earlier, self.findings = self.findings, []
            self._try_starts([grown, fresh], self.problem.work + _MOST_WORK)

    def rough_error(self) -> float:
        """Return the error of a quick fit from the guess, on short pieces and without units."""
        problem, prior = self.problem, self.problem.prior
        system, problem.prior = self._guess
        run = self._begun(system, self._shortest)
        if math.isfinite(run.error):
            run = problem.improved(run, _ROUGH_ITERATIONS, _ROUGH_TOLERANCE, 2)
        problem.prior = prior
        return run.error

    def interrupt(self) -> None:
        """Note that the user will wait no longer."""
        self.is_interrupted, self.problem.deadline = True, 0.0

    def _first_horizon(self) -> int:
        """Return the rows within which the outputs move well, and are measured often enough."""
        y, length = self.problem.filled, 8
        needed = 4 * self._system.n_states * len(y) / np.isfinite(self.problem.data.y).sum()
        while 8 * length <= min(self.problem.longest, _LONGEST_SPARSE) and (
            length < needed or np.mean((y[length::4] - y[:-length:4]) ** 2, axis=0).max() < 0.5
        ):
            length *= 2
        return min(length, self.horizon)

    def _begun(self, system: ODESystem, length: int) -> Solution:
        """Return a run from guessed starts, on pieces that are short enough not to blow up."""
        while True:
            pieces = self.problem.pieces(length)
            run = self.problem.run(system, pieces, self.problem.guess_starts(system, pieces[:, 0]))
            run = self.problem.accurate(run, _ROUGH_SCHEMES)
            if run.rms.max() < _MOST_GROWTH or length <= 4:
                return run
            length //= 4

    def _run_at_guess(self) -> Solution:
        """Return a short run, or raise ValueError that names the formula which prevents it."""
        run = self._begun(self._system, self._shortest)
        if not math.isfinite(run.error):
            raise ValueError(why_not_finite(self.problem, run))
        return run

    def _with_prior(self, run: Solution, units: int, weight_decay: float) -> ODESystem:
        """Scale the weights by this run, and return its system with `units` in each net."""
        problem, effects, ranges = self.problem, np.ones(len(run.system.weights)), np.ones((2, 0))
        if needs_effects(run.system):
            short = problem.moved_to(run, problem.pieces(self._shortest)) if units else run
            effects, ranges = self._effects(short), problem.argument_ranges(run)
        system, problem.prior = with_prior(
            run.system, effects, ranges, units, weight_decay, self._rng
        )
        return system

    def _effects(self, run: Solution) -> Array:
        """Return how far a unit of each weight moves the output that it moves most, or 1."""
        system, (centre, scale) = run.system, run.system.scales.states
        simulator, unknowns = system.simulator, 0 * system.weights
        starts = (run.states[run.pieces[:, 0]] - centre) / scale
        pairs = zip(starts, self.problem.records(run.pieces), strict=True)
        rows = np.vstack([simulator.whole_jacobian(unknowns, *pair) for pair in pairs])
        effects = np.sqrt(np.mean(rows**2, axis=0)).max(axis=0)[: len(unknowns)]
        return np.where((effects > 0) & (effects < np.inf), effects, 1.0)

    def _try_starts(self, first: list[ODESystem], most_work: float) -> None:
        """Try these systems and then random ones, in one go and by growing horizons in turn."""
        problem, agreeing, n_hops, is_agreed = self.problem, [], 0, False
        # Growing horizons are the surer way, and come first where they add little to the cost.
        is_long = self.horizon > 2 * _LONGEST_SPARSE
        for number in itertools.count():
            given, is_direct = number < 2 * len(first), number % 2 == is_long
            is_hop = is_agreed or (not given and number % 3 == 0 and bool(self.findings))
            system = first[number // 2] if given else self._drawn(first[-1], is_hop)
            problem.work += 0.005
            if found := self._attempt(system, is_direct):
                self.findings.append(found._replace(prior=problem.prior))
                agreeing += [] if is_hop else [found.score]
            if self._progress:
                self._progress(min(problem.work / (1.25 * _MOST_WORK), 0.99))
            best = self.best if self.findings else None
            same = max(_SAME_ERROR * best.score, 10 * EXACT) if best else 0.0
            if best and (is_agreed or sum(each < same for each in agreeing) >= self._needed(best)):
                # Starts around one far guess can all end in one wrong valley, beside the right one.
                is_agreed, n_hops = True, n_hops + 1
                if n_hops > _LAST_HOPS or best.solution.is_white or best.score < 10 * EXACT:
                    return
            is_spent = problem.work > most_work or time.time() > problem.deadline
            if is_spent and (number > 0 or (best and best.score < LOST)):
                return

    def _needed(self, found: Finding) -> int:
        """Return how many starts must find this error before it is taken for the least."""
        run, is_full = found.solution, found.is_unstable or found.horizon == self.horizon
        if not (is_full and run.error < LOST):
            return 2 * _AGREEING
        if not (run.is_white or run.rms.max() < 10 * EXACT):
            return _AGREEING
        # Nothing but noise is left. Yet a wrong valley can hide in the noise, unless the guess
        # points to this one.
        moves = self.problem.prior.mapping.unknowns(run.system.weights)
        is_near = (abs(moves[: len(run.system.ode.parameters)]) < _DRAW_SPREAD).all()
        return 1 if is_near else _AGREEING - 1

    def _drawn(self, guess: ODESystem, is_hop: bool) -> ODESystem:
        mapping, n_named = self.problem.prior.mapping, len(guess.ode.parameters)
        around = self.best.solution.system if is_hop and self.best else guess
        steps = self._rng.normal(0, _HOP_SPREAD if is_hop else _DRAW_SPREAD, len(guess.weights))
        steps[n_named:] *= 0.1
        weights = mapping.weights(mapping.unknowns(around.weights) + steps)
        # A draw beyond a bound goes somewhere between it and the centre.
        nearest = weights.clip(*weight_bounds(guess))
        between = nearest + self._rng.uniform(size=len(weights)) * (around.weights - nearest)
        return dataclasses.replace(guess, weights=np.where(nearest == weights, weights, between))

    def _attempt(self, system: ODESystem, is_direct: bool) -> Finding | None:
        """Fit on longer and longer pieces, as long as a run can follow the data through one."""
        problem = self.problem
        length = self.horizon if is_direct else self._shortest
        length = _LONGEST_SPARSE if length > 2 * _LONGEST_SPARSE else length
        run, before = self._begun(system, length), None
        length = int(np.diff(run.pieces).max())
        if is_direct and length < min(self.horizon, _LONGEST_SPARSE):
            return None
        while math.isfinite(run.error):
            is_last = length >= self.horizon
            if is_last:
                run = self.settled(run)
            else:
                run = problem.improved(run, _ROUGH_ITERATIONS, _ROUGH_TOLERANCE, 2)
            if before and run.error > max(LOST, 2 * before.solution.error):
                break
            if is_last:
                return Finding(run, self.horizon, run.error)
            growth = problem.growth(run)
            if growth > _MOST_GROWTH ** (1 / 2):
                run = self.settled(run)
                return Finding(run, length, _UNSTABLE_HANDICAP * run.error, is_unstable=True)
            before = Finding(run, length, max(run.error, LOST))
            length = length * (2 if growth > _MOST_GROWTH ** (1 / 4) else 4)
            is_whole = length > _LONGEST_SPARSE and growth < 2
            length = self.horizon if is_whole else min(length, self.horizon)
            pieces = problem.pieces(length, spacing=length if length == problem.longest else None)
            run = problem.moved_to(run, pieces)
            run = run if length == self.horizon else problem.accurate(run, _ROUGH_SCHEMES)
        return before

    def settled(self, run: Solution) -> Solution:
        """Fit until the scheme, the outputs' noises and the priors' strength stay as they are."""
        problem, before, most_work = self.problem, None, self.problem.work + 2 * _MOST_WORK
        for _ in range(_ROUNDS):
            if before and (problem.work > most_work or time.time() > problem.deadline):
                break
            is_near, first = run.error < LOST, run.scheme if before else 0
            last = len(SCHEMES) if is_near else max(first + 1, _ROUGH_SCHEMES.stop)
            run = problem.accurate(run, range(first, last))
            if not math.isfinite(run.error):
                break
            count = run.count
            now = run.scheme, np.log(run.rms / run.error), count
            if before and now[0] == before[0]:
                has_settled = abs(now[1] - before[1]).max() < 0.05 and 0.5 < count / before[2] < 2
                if has_settled or not is_near:
                    break
            limits = min(_TOLERANCE, 0.1 / count), 1 if run.is_white else 3
            run, before = problem.improved(run, _ITERATIONS, *limits), now
        return run

    def completed(self, found: Finding) -> Solution:
        """Return the fit on all the pieces of its horizon, of which the search took only some."""
        problem, run, horizon = self.problem, found.solution, found.horizon
        if len(problem.pieces(horizon, spacing=horizon)) == len(run.pieces):
            return run
        # New starts are mere guesses, which an unstable plant would not survive for long.
        lengths = [e for e in (horizon // 16, horizon // 4) if e >= 4 and found.is_unstable]
        for length in lengths:
            run = problem.moved_to(run, problem.pieces(length, spacing=horizon))
            if math.isfinite(run.error):
                run = problem.improved(run, _ROUGH_ITERATIONS, _ROUGH_TOLERANCE, 2)
        run = self.settled(problem.moved_to(run, problem.pieces(horizon, spacing=horizon)))
        return run if math.isfinite(run.error) else found.solution


def why_not_finite(problem: Problem, run: Solution) -> str:
    """Return a message that names the first formula which is not finite along a run."""
    ode, signals = run.system.ode, problem.signals(run, with_starts=True)
    if not np.isfinite(signals).all():
        row, column = np.argwhere(~np.isfinite(signals))[0]
        centre, scale = run.system.scales.inputs
        u = problem.data.u[np.isfinite(run.states).all(axis=1)][row, :-2] * scale + centre
        values = [
            *zip(ode.rates, signals[row], strict=False),
            *zip(ode.input_names, u, strict=False),
        ]
        state = ", ".join(f"{name} = {value:.4g}" for name, value in values)
        return (
            f"With the guessed parameters, {signal_names(ode)[column]} is {signals[row, column]} "
            f"at {state}. Check that formula and the guesses, or give the states limits or starts."
        )
    for name, start in zip(ode.rates, run.states[run.pieces[0, 0] + 1], strict=True):
        if name in ode.starts and not np.isfinite(start):
            return f"With the guessed parameters, the start of {name} is {start}."
    return "With the guessed parameters, the equations blow up. Check their signs and sizes."
