"""Random logs of the kind that plants give, and whether `identify` is right on them or says so.

Each log crosses a plant, an experiment and a trouble. ``python -m benchmarks.identification_logs
DRAW FIRST LAST [STRIDE]`` prints a line for each of those logs, and their scores.
"""

import itertools
import sys
import time
import warnings
from typing import NamedTuple

import numpy as np
from scipy.signal import cont2discrete, lfilter

import neurodyn as nd
from benchmarks.plants import smooth_noise

PLANTS = ["lags", "dead time", "resonance", "integrator", "saturation", "several inputs"]
EXPERIMENTS = ["one step", "a few steps", "noise", "closed loop"]
TROUBLES = ["none", "glitches", "quantising", "drift", "gaps"]
KINDS = list(itertools.product(TROUBLES, EXPERIMENTS, PLANTS))
N_LOGS = 2 * len(KINDS)
N_INIT = 50


class Path(NamedTuple):
    """The way from one input to the output, for signals of about unit size."""

    gain: float
    numerator: np.ndarray
    denominator: np.ndarray
    lag: float  # the main time constant
    delay: float  # the dead time and the lesser lags, as a tuning rule counts them


def random_path(plant, n, rng):
    lag, dead = n / rng.uniform(15, 50), rng.integers(0, 4)
    lesser = lag * rng.uniform(0.05, 0.5, rng.integers(0, 3))
    denominator = np.array([lag, 1.0])
    if plant == "dead time":
        dead = int(lag * rng.uniform(0.4, 1.5))
    elif plant == "resonance":
        damping, lesser = rng.uniform(0.08, 0.5), lesser[:1] / 4
        denominator = np.array([(damping * lag) ** 2, 2 * damping**2 * lag, 1.0])
    elif plant == "integrator":
        denominator, lesser = np.array([4 * lag, 0.0]), lesser[:1]
    for each in lesser:
        denominator = np.convolve(denominator, [each, 1.0])
    gain = rng.choice([-1, 1]) * rng.uniform(0.5, 1.5)
    (numerator,), denominator, _ = cont2discrete(([gain], denominator), 1.0)
    return Path(gain, np.r_[np.zeros(dead), numerator], denominator, lag, dead + lesser.sum() + 1)


class Log:
    """A plant with its experiment and its trouble, which can be recorded any number of times."""

    def __init__(self, draw, number):
        self.trouble, self.experiment, self.plant = KINDS[number % len(KINDS)]
        self.rng = rng = np.random.default_rng([draw, number])
        self.n = int(rng.integers(500, 1200))
        count = rng.integers(2, 4) if self.plant == "several inputs" else 1
        self.paths = [random_path(self.plant, self.n, rng) for _ in range(count)]
        self.limit = rng.uniform(0.6, 1.2) if self.plant == "saturation" else None
        self.noise = rng.uniform(0.005, 0.03)
        self.u_unit, self.y_unit = 10 ** rng.uniform(-2, 2, count), 10 ** rng.uniform(-2, 2)
        self.u_rest = self.u_unit * rng.choice([0.0, 1.0], count) * rng.uniform(1, 5, count)
        self.y_rest = self.y_unit * rng.uniform(-5, 5)

    @property
    def is_well_posed(self):
        """One step cannot tell a response from a drift, nor an integrator from a slow lag."""
        is_ambiguous = self.trouble == "drift" or self.plant == "integrator"
        return not (self.experiment == "one step" and is_ambiguous)

    def valve(self, u):
        return u if self.limit is None else self.limit * np.tanh(u / self.limit)

    def record(self, *, spoilt):
        """Return inputs and outputs. Only a `spoilt` record has the glitches and the gaps."""
        rng, n = self.rng, self.n
        u = np.column_stack([self._moves(k) for k in range(len(self.paths))])
        disturbance = self.noise * rng.standard_normal(n)
        if self.trouble == "drift":
            disturbance += 0.1 * np.cumsum(rng.standard_normal(n)) / np.sqrt(n)
        if self.experiment == "closed loop":
            disturbance += 2 * self.noise * smooth_noise(n, rng, 0.9)
            u[:, 0] = self._controlled(u, disturbance)
        y = self._measured(self._response(u) + disturbance)
        if spoilt and self.trouble == "glitches":
            for at in rng.integers(0, n, rng.integers(1, 6)):
                y[at : at + rng.integers(1, 4)] += rng.choice([-1, 1]) * 10 ** rng.uniform(-0.5, 2)
        if spoilt and self.trouble == "gaps":
            y[rng.random(n) < 0.03] = np.nan
            for at in rng.integers(0, n, 3):
                y[at : at + rng.integers(5, n // 15)] = np.nan
        return self.u_rest + self.u_unit * u, self.y_rest + self.y_unit * y

    def _moves(self, index):
        """Return an input; in a closed loop the first is the set point."""
        rng, n = self.rng, self.n
        if self.experiment == "one step":
            at = rng.integers(5, n // 10) + index * n // len(self.paths)
            return 1.0 * (np.arange(n) >= at)
        if self.experiment == "noise":
            return smooth_noise(n, rng, np.exp(-3 / self.paths[index].lag))
        count = rng.integers(3, 8)
        times = (np.arange(count) + rng.uniform(0.1, 0.7, count)) * n / count
        levels = (-1) ** np.arange(count) * rng.uniform(0.3, 1, count)
        return np.r_[0, levels][np.searchsorted(times, np.arange(n))]

    def _response(self, u):
        pairs = zip(self.paths, self.valve(u).T, strict=False)
        return sum(lfilter(path.numerator, path.denominator, each) for path, each in pairs)

    def _measured(self, y):
        quantum = 3 * self.noise
        return quantum * np.round(y / quantum) if self.trouble == "quantising" else y

    def _controlled(self, moves, disturbance):
        """Return what a PI controller, tuned by the SIMC rule, does to follow the set point."""
        path, others = self.paths[0], moves * (np.arange(len(self.paths)) > 0)
        horizon = path.delay + max(path.delay, path.lag / 2)
        gain, reset = path.lag / (path.gain * horizon), path.lag
        if self.plant == "integrator":
            gain, reset = 4 * gain, 4 * horizon
        elif self.plant == "resonance":
            gain, reset = 0.01 / path.gain, 0.02 * (path.lag + path.delay)
        offsets = self._response(others) + disturbance
        wanted = moves[:, 0] * abs(path.gain) * (0.6 * self.limit if self.limit else 1.0)
        u, total, following = np.zeros(self.n), 0.0, 0.0
        state = np.zeros(max(len(path.numerator) - 1, len(path.denominator)) - 1)
        for k in range(self.n):
            error = wanted[k] - self._measured(following + offsets[k])
            total += error
            u[k] = gain * (error + total / reset)
            drive = [self.valve(u[k])]
            (following,), state = lfilter(path.numerator[1:], path.denominator, drive, zi=state)
        return u

    def gain_error(self, model, u):
        """Return the worst relative error of a gain, between two of the input's usual levels."""
        errors, n = [], 3 * self.n
        for k, path in enumerate(self.paths):
            low, high = np.percentile(u[:, k], [10, 90])
            low, high = (low, high) if high > low else (u[:, k].min(), u[:, k].max())
            ends = []
            for level in (low, high):
                held = np.tile(self.u_rest, (n, 1))
                held[:, k] = level
                y = model.simulate(held) / self.y_unit
                span = round(4 * path.lag)
                slope = (y[2 * span] - y[span]) * 4 * path.lag / span
                ends.append(slope if self.plant == "integrator" else y[-1])
            levels = self.valve((np.array([low, high]) - self.u_rest[k]) / self.u_unit[k])
            errors.append(abs((ends[1] - ends[0]) / (path.gain * np.diff(levels)[0]) - 1))
        return max(errors)


class Score(NamedTuple):
    """`ratio` is the error on a new record over `expected_error`; `held`, the share in the band."""

    log: Log
    gain_error: float
    warnings: list[str]
    ratio: float
    held: float
    chosen: str
    seconds: float


def score(draw, number):
    log = Log(draw, number)
    (u, y), (u_new, y_new) = log.record(spoilt=True), log.record(spoilt=False)
    started = time.process_time()
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        model = nd.identify(u, y, workers=1)
    seconds, gain_error, ratio, held = time.process_time() - started, np.inf, np.inf, 0.0
    with warnings.catch_warnings(action="ignore"):
        try:
            gain_error = log.gain_error(model, u)
            errors = (model.simulate(u_new, y_new[:N_INIT]) - y_new)[N_INIT:]
            ratio = np.sqrt(np.mean(errors**2)) / model.report.expected_error[0]
            if hasattr(model, "interval"):
                low, high = model.interval(u_new, y_init=y_new[:N_INIT], level=0.9)
                held = np.mean(((low <= y_new) & (y_new <= high))[N_INIT:])
        except nd.DivergenceError:
            pass
    best = model.report.chosen[0]
    chosen = f"{best.structure} {best.order}/{best.hidden}"
    return Score(log, gain_error, [str(e.message) for e in said], ratio, held, chosen, seconds)


def shares(scores):
    """Return percentages: right or warned, warned needlessly, error as stated, and in the band."""
    posed = [bool(each.warnings) for each in scores if each.log.is_well_posed]
    return [
        100 * np.mean([each.gain_error <= 0.1 or bool(each.warnings) for each in scores]),
        100 * np.mean(posed),
        100 * np.mean([0.5 <= each.ratio <= 2 for each in scores]),
        100 * np.mean([each.held for each in scores]),
    ]


if __name__ == "__main__":
    draw, *limits = map(int, sys.argv[1:])
    found = []
    for number in range(*limits):
        found.append(each := score(draw, number))
        kind = f"{each.log.plant}, {each.log.experiment}, {each.log.trouble}"
        figures = f"gain {each.gain_error:.3f} ratio {each.ratio:.2f} held {each.held:.2f}"
        said = " | ".join(text[:60] for text in each.warnings)
        print(f"{number} {kind}: {figures} {each.chosen} {each.seconds:.1f} s {said}", flush=True)
    print(np.round(shares(found), 1))
