"""The simplest process model that the data of one output support, and whether it is enough.

The search begins at a gain, a lag and a dead time for each input. It takes a step up or down the
ladder of models only if that lowers the Bayesian information criterion. A score test then asks
whether the residuals still depend on the inputs.
"""

import dataclasses
import itertools
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy

from neurodyn._checks import Array
from neurodyn.identification._data.inspection import glitches
from neurodyn.identification._data.splits import is_clearly_smaller
from neurodyn.identification._fitting.noise import Noise, NoiseFilter
from neurodyn.identification._fitting.prediction_error import (
    EXACT,
    Problem,
    Process,
    ProcessFit,
    Uncertainty,
    attempt,
    refined,
)
from neurodyn.identification._search.lack_of_fit import lack_of_fit
from neurodyn.identification._search.shortening import part_of, reduced, slowed
from neurodyn.identification._structures.process import Transfer

_MOST_SAMPLES = 4000  # on which models are compared; the winner gets all
_MOST_TESTED = 100_000
MOST_POLES = 4
FEWEST_MOVES = 3  # of the inputs, if what some show is to be checked by others
_MOST_NOISE_ORDER = 3
_MOST_UPSETS = 3
_WORK = 1.5e7  # samples run, with `_OVERHEAD` more for each run
_OVERHEAD = 1500
_FEWEST_INDEPENDENT = 100  # samples that a record is worth, however slow its errors
_UNEXPLAINED = 0.5  # a free run's error, over the output's spread
_SPURIOUS = 0.2  # the least share of a random walk that a slow state is likely to leave by chance
_GLITCH_ROUNDS = 3
_PATIENCE = 10  # iterations at its present pace within which a fit must catch up
_LEAST_GAIN = 0.003  # in the deviance, for each sample, that a parameter must bring
_DOUBT_OF_MOTION = 25.0  # what a free start must bring besides, where the input is stepped
_DOUBT_OF_QUIET = 25.0  # what noise must bring that is far weaker at low frequencies
_DOUBT_OF_UPSET = 15.0  # what an unrecorded step must bring, since it may come at any time
_FEW_SKIPPED = 30
_RIVAL = 4.0  # a model whose criterion is this close to the best might as well be the true one
# Noise from quick to drifting, and then drifting in its rate, as a level does under a load.
_NOISES = ((1.0, 0.0), (2.5, 0.3), (3.0, 1.5), (4.0, 2.5), (5.0, -2.5, 2.5, -0.9))
_FIRST_RATE = 30.0  # time constants in a record
# Beside a lag, an integrator or a pole with so few time constants in a record can mimic any drift.
_DOUBT_OF_RAMP, _SLOW = 15.0, 5.0


class Rules(NamedTuple):
    """What the user and the experiment have settled. `rests` is None if the data must tell."""

    order: int | None
    rests: bool | None
    effort: float
    deadline: float
    is_stepped: bool = False

    @property
    def is_late(self) -> bool:
        """Whether the deadline has passed."""
        return time.time() > self.deadline


class Verdict(NamedTuple):
    """The best process model of an output.

    Attributes
    ----------
    fit : ProcessFit
        Its problem has the glitches left out.
    noise : Noise
    uncertainty : Uncertainty
    rival_gains : list of array
        Those of the other models that explain the data about as well.
    lacks_dynamics, lacks_nonlinearity : bool
        Whether the residuals depend on the inputs, in a linear way or in another.
    onsets : tuple of float
        The samples at which the problem's upsets begin.
    """

    fit: ProcessFit
    noise: Noise
    uncertainty: Uncertainty
    rival_gains: list[Array]
    lacks_dynamics: bool
    lacks_nonlinearity: bool
    onsets: tuple[float, ...] = ()


@np.errstate(all="ignore")
def best_process(problem: Problem, measured: Array, rules: Rules) -> Verdict:
    """Return the verdict on an output; `measured` also has the values that `problem` left out."""
    sample, factor = reduced(problem, _MOST_SAMPLES)
    ladder = _Ladder(sample, rules)
    fit = ladder.climbed(ladder.first_fit())
    fit = ladder.without_glitches(fit, measured if sample is problem else sample.y)
    lacks, rivals, noisy = lack_of_fit(fit), ladder.rival_gains(fit, factor), fit.model
    halved = rules._replace(effort=rules.effort / 2)
    if sample is problem and (found := _beneath_upsets(fit, halved)):
        return found
    is_rough = any(lacks) or fit.error > _UNEXPLAINED
    if is_rough and noisy.reflections and not problem.feedback.any() and not rules.is_late:
        # A model that can only be near the truth should be near it in a free run. That also gives
        # a slow state the chance to explain what the noise model took for drift.
        redundancy = min(fit.error**2 / fit.variance, fit.count / _FEWEST_INDEPENDENT)
        ladder = _Ladder(fit.problem, halved, redundancy=redundancy)
        plain = ladder.climbed(ProcessFit(fit.problem, noisy._replace(reflections=())))
        if fit.error > _UNEXPLAINED:
            plain = min(plain, ladder.climbed(ladder.first_fit()), key=lambda each: each.error)
        ladder = _Ladder(fit.problem, halved)
        if better := ladder.overtaken(fit, plain.model):  # the noise model had hidden a misfit
            fit, noisy = better, better.model
            lacks, rivals = lack_of_fit(fit), ladder.rival_gains(fit, factor)
        known = ~(fit.missing | plain.missing)
        ratio = 1.0 if any(lacks) else _SPURIOUS
        if is_clearly_smaller(plain.errors[known], fit.errors[known], ratio):
            lacks = lack_of_fit(plain) if fit.error > 2 * plain.error else lacks
            fit, rivals = plain, []
    if sample is problem:
        return Verdict(fit, noisy.noise, Uncertainty(fit, noisy.reflections), rivals, *lacks)
    model, is_final = slowed(fit.model, factor, problem), not any(lacks)
    is_quick = factor == 1 and not (model.integrates or model.unstable)
    if is_quick and not is_final and problem.length > 2 * _MOST_TESTED:
        model = model._replace(rests=True)  # a start is a speck here, and takes half of the memory
        problem = dataclasses.replace(problem, restless=())
    ladder = _Ladder(problem, rules._replace(effort=float(is_final)), is_fixed=True)
    fit = ladder.without_glitches(ladder.climbed(ProcessFit(problem, model)), measured)
    tested = part_of(fit.problem, _MOST_TESTED)
    if is_final:
        lacks, noisy = lack_of_fit(ProcessFit(tested, fit.model)), fit.model
    uncertainty = Uncertainty(fit, noisy.reflections, fit.problem if is_final else tested)
    return Verdict(fit.slimmed(), noisy.noise, uncertainty, rivals, *lacks)


def _beneath_upsets(fit: ProcessFit, rules: Rules) -> Verdict | None:
    """Return the verdict if a few unrecorded steps explain all that `fit` lacks, and else None."""
    problem, n_inputs = fit.problem, len(fit.problem.u)
    if rules.order or np.count_nonzero(np.diff(problem.u), axis=1).max() < FEWEST_MOVES:
        return None
    span, step = max(problem.spans, key=lambda e: e.stop - e.start), np.zeros(len(problem.y))
    step[span][1:] = 1.0
    while fit.model.n_unrecorded < _MOST_UPSETS and not (rules.is_late or _is_plain(fit)):
        if not (better := _Ladder(fit.problem.with_input(step), rules).with_upset(fit.model)):
            break
        fit = better
    upsets = [k for k, each in enumerate(fit.model.transfers) if k >= n_inputs and each.n_terms]
    onsets = [span.start + 1 + fit.model.transfers[k].delay for k in upsets]
    for transfer, u in zip(fit.model.transfers, problem.u, strict=False):
        # What comes with a move may be that move's own gain, unless it outlasts later moves.
        moves = (
            np.flatnonzero(np.diff(u))[0 if len(upsets) > 1 else -FEWEST_MOVES :]
            + 1
            + transfer.delay
        )
        reach = 3 + sum(1 / abs(pole) for pole in transfer.poles) / 4
        if rules.is_stepped and (np.abs(np.subtract.outer(moves, onsets)) < reach).any():
            return None
    if not upsets:
        return None
    courses = np.column_stack([fit.responses[k][0] @ fit.terms()[k] for k in upsets])
    ladder = _Ladder(problem := dataclasses.replace(problem, upsets=courses), rules)
    model = fit.model._replace(transfers=fit.model.transfers[:n_inputs], n_unrecorded=0)
    fit = ladder.climbed(ProcessFit(problem, model))
    if any(lack_of_fit(fit)):
        return None
    uncertainty, rivals = Uncertainty(fit, fit.model.reflections), ladder.rival_gains(fit, 1)
    return Verdict(fit, fit.model.noise, uncertainty, rivals, False, False, tuple(sorted(onsets)))


def _is_plain(fit: ProcessFit) -> bool:
    """Tell whether nothing slow is left over, nor a trend that an integrator may have taken up."""
    is_white = fit.error**2 < 2 * fit.variance and not fit.model.integrates
    return fit.variance < (10 * EXACT) ** 2 or (is_white and not any(lack_of_fit(fit)))


class _Ladder:
    """A search on one problem, which may be fixed to one rung for the plant.

    With a `redundancy` it has no noise model, and that many samples count as one.
    """

    def __init__(
        self, problem: Problem, rules: Rules, *, is_fixed: bool = False, redundancy: float = 0.0
    ) -> None:
        self._problem, self._rules, self._is_fixed = problem, rules, is_fixed
        self._redundancy = redundancy
        self._work = self._allowance = _WORK * rules.effort * min(len(problem.u), 2)
        self._seen: list[tuple[float, Process, list[Array]]] = []

    def first_fit(self) -> ProcessFit:
        """Return the best of a few starts, under white noise and under slow noise."""
        problem, rules = self._problem, self._rules
        rests = rules.is_stepped if rules.rests is None else rules.rests
        fits = []
        # There may be time for only one, and under feedback white noise gives a biased model.
        noises = [_NOISES[1], ()] if problem.feedback.any() else [(), _NOISES[1]]
        for noise in [()] if self._redundancy else noises:
            fit = ProcessFit(problem, Process((Transfer(),) * len(problem.u), noise, rests))
            for index in range(len(problem.u)):
                is_needed = len(problem.u) == 1 or rules.effort > 1  # however little time there is
                fit = self._best(self._scanned(fit, index), at_least=int(is_needed)) or fit
            if len(problem.u) > 1:  # one at a time, the inputs can mislead each other
                lag = Transfer((-_FIRST_RATE / problem.length + 0j,), False, 1, 0.5, False)
                plain = tuple(self._allowed(lag, k) or lag for k in range(len(problem.u)))
                fit = self._best([Process(plain, noise, rests), fit.model], at_least=1) or fit
            fits.append(fit)
            if rules.is_late:
                break
        return min(fits, key=self._criterion)

    def climbed(self, fit: ProcessFit) -> ProcessFit:
        """Take the best step for each input in turn, and for the noise, until none pays."""
        parts = [None, *range(0 if self._is_fixed else len(self._problem.u))]
        idle, fit = 0, self._best([fit.model]) or fit
        for part in itertools.cycle(parts):
            if idle == len(parts) or (self._is_fixed and fit.variance < 2 * EXACT**2):
                break
            steps = self._other_noises(fit) if part is None else self._steps(fit, part)
            best = self._best(steps, to_beat=self._criterion(fit))
            is_better = best is not None and self._criterion(best) < self._criterion(fit) - 0.5
            fit, idle = (best, 0) if best and is_better else (fit, idle + 1)
        return fit

    def with_upset(self, model: Process) -> ProcessFit | None:
        """Return the fit with a transfer function for the last input too, if that clearly pays.

        That input is a step at the start of a record, so its dead time is when the upset came. The
        transfer function may make it a change of load, a jump of the sensor, or a trend.
        """
        own, rate = model.transfers, -_FIRST_RATE / self._problem.length + 0j
        model = model._replace(transfers=(*own, Transfer()), n_unrecorded=model.n_unrecorded + 1)
        old = ProcessFit(self._problem, model)
        lags = [Transfer((rate,), False, 1, each.delay, False) for each in own]
        trend = model._replace(transfers=(*lags, Transfer((), True, 1)), reflections=())
        starts = [*self._scanned(old, len(own)), *[trend] * (model.n_unrecorded == 1)]
        new, limit = self._best(starts), self._criterion(old) - _DOUBT_OF_UPSET
        if not new or self._criterion(new) > limit + 2 * _DOUBT_OF_UPSET:
            return None
        new = self.climbed(new)
        return new if new.model.transfers[-1].n_terms and self._criterion(new) < limit else None

    def overtaken(self, fit: ProcessFit, other: Process) -> ProcessFit | None:
        """Climb from `other`, if it beats `fit` with its own noise or with that of `fit`."""
        limit = self._criterion(fit) - 0.5
        best = self._best([other, other._replace(reflections=fit.model.reflections)], to_beat=limit)
        return self.climbed(best) if best and self._criterion(best) < limit else None

    def without_glitches(self, fit: ProcessFit, measured: Array) -> ProcessFit:
        """Leave out the samples that the model cannot explain, take back the rest, and go on."""
        for _ in range(_GLITCH_ROUNDS):
            simulated = fit.simulated
            errors = np.where(fit.problem.age < fit.skip, np.nan, measured - simulated)
            marks = np.concatenate([glitches(errors[s], measured[s]) for s in fit.problem.spans])
            y = np.where(np.isnan(errors), fit.problem.y, np.where(marks, np.nan, measured))
            if np.array_equal(np.isnan(y), np.isnan(fit.problem.y)):
                break
            self._problem, self._seen = dataclasses.replace(fit.problem, y=y), []
            before, fit = fit.variance, ProcessFit(self._problem, fit.slimmed().model)
            self._work = max(self._work, self._allowance / 4)
            if fit.variance < before / 2 and not self._is_fixed:  # they may have led it far astray
                self._work = self._allowance
                fit = min(self._best([fit.model]) or fit, self.first_fit(), key=self._criterion)
            fit = self.climbed(fit)
            if self._rules.is_late:
                break
        return fit

    def rival_gains(self, fit: ProcessFit, factor: int) -> list[Array]:
        """Return the gains of the models that came close; NaN if one integrates and `fit` not."""
        limit, own = self._criterion(fit) + _RIVAL, fit.model.transfers

        def gain(transfer: Transfer, terms: Array, chosen: Transfer) -> float:
            if transfer.integrates != chosen.integrates:
                return math.nan
            return transfer.gain(terms) / factor**transfer.integrates if transfer.n_terms else 0.0

        close = [(model.transfers, terms) for cost, model, terms in self._seen if cost < limit]
        return [np.array(list(map(gain, *each, own))) for each in close]

    @property
    def _is_spent(self) -> bool:
        return self._work <= 0 or self._rules.is_late

    def _criterion(self, fit: ProcessFit) -> float:
        count, model = self._problem.count, fit.model
        price = max(math.log(count), _LEAST_GAIN * min(count, _MOST_SAMPLES))
        doubt = _DOUBT_OF_MOTION * (self._rules.is_stepped and not model.rests)
        # Slow terms take up slow errors, which makes white noise seem to have none.
        noise = model._replace(transfers=()).noise
        doubt += _DOUBT_OF_QUIET * (1 + sum(noise.ma) < (1 + sum(noise.ar)) / 4)
        # Skipping many samples could evade a misfit, but a high price on few would hide dead times.
        skipped = min(1 + fit.skip / _FEW_SKIPPED, price / 2) * fit.skip * len(self._problem.spans)
        for each in model.transfers:
            doubt += _RIVAL / 2 * (not each.holds_delay)
            is_slow = any(abs(pole) * self._problem.length < _SLOW for pole in each.poles)
            doubt += _DOUBT_OF_RAMP * ((each.integrates or is_slow) and each.n_terms > 1)
            doubt += 100 * count * abs(each.order - (self._rules.order or each.order))
        penalty = price * fit.n_parameters + doubt + skipped
        return fit.deviance + max(self._redundancy, 1.0) * penalty

    def _best(
        self, models: Iterable[Process], at_least: int = 0, to_beat: float = math.inf
    ) -> ProcessFit | None:
        best = None

        def is_hopeless(fit: ProcessFit, gain: float) -> bool:
            least = min(to_beat, self._criterion(best)) if best else to_beat
            return self._rules.is_late or self._criterion(fit) - _PATIENCE * gain > least + _RIVAL

        waiting = iter(models)  # even listing them is dear
        for number in itertools.count():
            if (number >= at_least and self._is_spent) or not (model := next(waiting, None)):
                break
            fit, runs = refined(self._problem, model, is_hopeless)
            self._work -= runs * (len(self._problem.y) + _OVERHEAD) * (not self._is_fixed)
            if fit is not None:
                self._seen.append((self._criterion(fit), fit.model, fit.terms()))
                best = fit if best is None else min(best, fit, key=self._criterion)
        return best

    def _other_noises(self, fit: ProcessFit) -> Iterator[Process]:
        """Yield the model with noise of other orders, and with the other kinds of start."""
        model, order = fit.model, len(fit.model.reflections) // 2
        ar, ma = model.reflections[:order], model.reflections[order:]
        if self._rules.rests is None and not model.unstable:
            yield model._replace(rests=not model.rests)
        if len(self._problem.spans) > 1 and not model.integrates:
            yield model._replace(has_offsets=not model.has_offsets)
        if self._redundancy:
            return
        starts = [attempt(self._problem, model._replace(reflections=each)) for each in _NOISES]
        yield min(filter(None, starts), key=lambda each: each.deviance, default=fit).model
        if order:
            yield model._replace(reflections=(*ar[:-1], *ma[:-1]))
        if 0 < order < _MOST_NOISE_ORDER:
            yield model._replace(reflections=(*ar, -0.1, *ma, 0.1))

    def _steps(self, fit: ProcessFit, index: int) -> Iterator[Process]:
        """Yield the neighbours of one input's transfer function, and fresh starts for it."""
        problem, transfer = self._problem, fit.model.transfers[index]
        for each in _neighbours(transfer, problem.length) if transfer.n_terms else []:
            if allowed := self._allowed(each, index):
                yield fit.model.with_transfer(index, allowed)
        yield from self._scanned(fit, index)

    def _allowed(self, transfer: Transfer, index: int) -> Transfer | None:
        """Return a transfer function within the bounds on its delay, or None if it is ruled out."""
        low, high = self._problem.delays[index]
        if transfer.n_terms > transfer.order:
            # Feedthrough takes a whole delay, and under feedback it would learn the controller.
            delay = high if high - low <= 1 else round(transfer.delay)
            if not delay and self._problem.feedback[index]:
                return None
            transfer = transfer._replace(delay=delay, holds_delay=True)
        if transfer.order > MOST_POLES:
            return None
        delay = min(max(transfer.delay, low), high) if transfer.n_terms else 0.0
        return transfer._replace(delay=delay)

    def _scanned(self, fit: ProcessFit, index: int) -> Iterator[Process]:
        """Yield the likeliest lag and resonance, by correlation at every dead time at once."""
        problem, model = self._problem, fit.model
        span = max(problem.spans, key=lambda each: each.stop - each.start)
        u, known, n = problem.u[index, span], ~fit.missing[span], problem.length
        own = fit.responses[index][0] @ fit.terms()[index]
        noise = model._replace(transfers=()).noise
        bounds, whole = np.array([0, n]), np.zeros((n, 1), bool)
        pair = np.column_stack([(fit.errors + own)[span], np.ones(n)])
        target, level = NoiseFilter([noise], ~known[:, None], bounds).apply(pair).T
        level = level / np.linalg.norm(level)
        target = target - level * (level @ target)
        rates = np.geomspace(1 / n, 2, max(4, int(2 * math.log(n))))
        shapes: list[tuple[complex, ...]] = [(-rate + 0j,) for rate in rates[::2]]
        shapes += [(rate * (-0.25 + 1j), rate * (-0.25 - 1j)) for rate in rates[rates > 5 / n]]
        plain = [Transfer(each, n_terms=1).responses(u - u[0], bounds)[0] for each in shapes]
        runs = NoiseFilter([noise], whole, bounds).apply(np.hstack(plain))
        low, high = problem.delays[index].astype(int)

        size = scipy.fft.next_fast_len(n + high, real=True)

        def correlation(columns: Array, signal: Array) -> Array:
            spectra = np.fft.rfft(columns, size, axis=0).conj() * np.fft.rfft(signal, size)[:, None]
            return np.fft.irfft(spectra, size, axis=0)[low : high + 1]

        sizes = correlation(runs**2, known) - correlation(runs, level) ** 2
        shares = correlation(runs, target) ** 2 / (sizes + 1e-9 * sizes.max(axis=0) + 1e-300)
        # Of dead times that are equally good, as for a periodic input, the shortest is likeliest.
        shares = np.nan_to_num(shares) * (1 - 0.05 * np.arange(len(shares))[:, None] / n)
        starts = []
        for order in (1, 2):
            scores = shares * [len(each) == order for each in shapes]
            delay, shape = np.unravel_index(scores.argmax(), scores.shape)
            starts.append(Transfer(shapes[shape], False, 1, low + delay + 0.5, False))
        if starts[0].delay > low + 2:
            starts.append(
                starts[0]._replace(
                    poles=(-1 / (starts[0].delay - 1 / starts[0].poles[0]),), delay=low + 0.5
                )
            )
        if problem.feedback[index] and not model.rests:  # no correlation shows an unstable pole
            starts += [starts[0]._replace(poles=(e + 0j,), delay=low + 0.5) for e in (0.01, 0.1)]
        for each in starts:
            if allowed := self._allowed(each, index):
                yield model.with_transfer(index, allowed)


def _neighbours(transfer: Transfer, length: int) -> Iterator[Transfer]:
    """Yield the transfer functions that have a pole, a zero or a dead time more or less."""
    poles, delay, n_terms = sorted(transfer.poles, key=abs), transfer.delay, transfer.n_terms
    lags = [each for each in poles if not each.imag]
    loose = transfer._replace(holds_delay=not delay)

    def with_poles(kept: Sequence[complex], **changes: float) -> Transfer:
        changed = loose._replace(poles=tuple(kept), **changes)  # type: ignore[arg-type]
        n_terms = min(changed.n_terms, max(changed.order, 1))
        return changed._replace(n_terms=n_terms, holds_delay=not changed.delay)

    lag = max(delay / 2, 0.5, 0.1 / abs(poles[-1]) if poles else 0.0)
    yield with_poles([*poles, -1 / lag + 0j], delay=max(delay - lag, 0.0))
    wider = loose._replace(poles=(*poles, -1 / lag + 0j), n_terms=n_terms + 1)
    yield wider
    if delay > 2:  # an inverse response looks like a dead time
        yield wider._replace(delay=0.5)
    if poles:
        slower = -max(abs(poles[0]) / 5, 1 / length) + 0j
        yield loose._replace(poles=(slower, *poles), n_terms=n_terms + 1)
        last = poles[-1]
        rest = [*poles[:-2], -abs(last) + 0j] if last.imag else poles[:-1]
        yield with_poles(rest, delay=delay + (1 / abs(last) if rest or transfer.integrates else 0))
    if n_terms <= transfer.order:
        yield loose._replace(n_terms=n_terms + 1)
        other = delay + 0.3 if transfer.holds_delay else round(delay)
        yield transfer._replace(delay=other, holds_delay=not transfer.holds_delay)
    if n_terms > 1:  # the zero may stand in for a dead time
        yield transfer._replace(n_terms=n_terms - 1, delay=delay + 2 * lag, holds_delay=False)
    if delay >= 0.5:
        yield transfer._replace(delay=0.0, holds_delay=True)
    if transfer.integrates:
        yield loose._replace(poles=(-1 / length + 0j, *poles), integrates=False)
    elif lags:
        yield loose._replace(poles=tuple(p for p in poles if p is not lags[0]), integrates=True)
    if not transfer.integrates:
        yield loose._replace(integrates=True, n_terms=n_terms + 1)
    yield Transfer()
