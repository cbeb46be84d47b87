"""A model that is no network, written by hand, goes through the same fitting and search."""

import dataclasses
import types

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import approx_fprime

from neurodyn._parallel import Workers
from neurodyn.identification._data.preprocessing import Channels, Preprocessing
from neurodyn.identification._data.records import Record
from neurodyn.identification._fitting.objective import Objective
from neurodyn.identification._fitting.optimisers import descend
from neurodyn.identification._fitting.simulator import Fit
from neurodyn.identification._runtime.member import Member
from neurodyn.identification._runtime.operating_point import Process, linearize
from neurodyn.identification._search.policy import LONG, SHORT
from neurodyn.identification._search.proposals import Choices
from neurodyn.identification._search.search import Search
from neurodyn.identification._search.trainer import Plant
from neurodyn.identification._structures.structure import Structure

STEP, TRUTH, GUESS = 0.05, np.array([2.0, 0.7]), np.array([0.5, 0.2])


def step(parameters, v, u):
    """Return a midpoint step of ``dv/dt = thrust u - drag v |v|``, and its four derivatives."""
    thrust, drag = parameters

    def rate(v):
        slopes = np.array([u, -v * abs(v), 0, thrust])
        return thrust * u - drag * v * abs(v), slopes, -2 * drag * abs(v)

    own = np.array([0, 0, 1, 0])
    first, slopes, by_speed = rate(v)
    middle = own + STEP / 2 * (slopes + by_speed * own)
    second, slopes, by_speed = rate(v + STEP / 2 * first)
    return v + STEP * second, own + STEP * (slopes + by_speed * middle)


class SpeedRun:
    def __init__(self, parameters, wrt):
        self.parameters = parameters
        self.columns = {"parameters": slice(2), "start": slice(2, 3), "both": slice(3)}[wrt]

    def restart(self, parameters, start):
        self.parameters = self.parameters if parameters is None else parameters
        self.v, self.slopes = start[0], np.array([0.0, 0.0, 1.0])

    def run(self, u, y, *, out):
        speeds = np.empty_like(y)
        for k in range(len(u)):
            speeds[k], out[k, 0] = self.v, self.slopes[self.columns]
            self.v, slopes = step(self.parameters, self.v, u[k, 0])
            self.slopes = slopes[2] * self.slopes + [*slopes[:2], 0]
        return speeds


class Boat:
    """A `Simulator` whose output is its speed."""

    n_parameters, n_states, cost = 2, 1, 1e5

    def errors(self, segments):
        def errors_at(parameters, starts):
            pairs = zip(starts, segments, strict=True)
            return np.vstack([self._run(parameters, *pair)[0] for pair in pairs]) - segments.y

        return errors_at

    def jacobian(self, parameters, wrt):
        return SpeedRun(parameters, wrt)

    def pull_back(self, parameters, start, segment, errors):
        return errors[:, 0] @ self._run(parameters, start, segment)[1][:, 0]

    def _run(self, parameters, start, segment):
        run, rows = SpeedRun(parameters, "both"), np.empty((len(segment.u), 1, 3))
        run.restart(None, start)
        return run.run(*segment, out=rows), rows


@dataclasses.dataclass
class FittedBoat:
    """As much of a `System` as linearisation needs."""

    parameters: np.ndarray
    n_states, n_inputs, n_outputs, is_linear = 1, 1, 1, False

    def tangent(self, z, u):
        following, slopes = step(self.parameters, z[0], u[0])
        return np.array([following, z[0]]), np.array([slopes[2:], [1.0, 0.0]])

    def run(self, u, start):
        speed = start[0]
        for thrust in u[:, 0]:
            speed = step(self.parameters, speed, thrust)[0]
        return types.SimpleNamespace(final_state=np.array([speed]))


class BoatStructure(Structure):
    name = title = "boat"

    def start(self, recipe, rng):
        return Fit(Boat(), GUESS * (1 + recipe.variant), np.zeros((len(recipe.segments), 1)))

    def finish(self, fit, segments):
        return FittedBoat(fit.parameters), fit.starts


def voyage(n, speed, seed):
    def rate(_, v, u):
        return TRUTH[0] * u - TRUTH[1] * v * np.abs(v)

    rng = np.random.default_rng(seed)
    levels, speeds = rng.uniform(-1, 1, n // 10), [speed]
    for level in levels:
        times = STEP * np.arange(1, 11)
        run = solve_ivp(rate, (0, times[-1]), speeds[-1:], t_eval=times, args=(level,), rtol=1e-8)
        speeds.extend(run.y[0])
    y = np.array(speeds[:-1]) + 1e-3 * rng.standard_normal(n)
    y[20:25] = np.nan
    return Record(np.repeat(levels, 10)[:, None], y[:, None])


@pytest.fixture(scope="module")
def voyages():
    return [voyage(90, 1.0, seed=0), voyage(60, -0.5, seed=1)]


def test_its_parameters_and_starts_are_recovered(voyages):
    objective = Objective(Fit(Boat(), GUESS, np.zeros((2, 1))), voyages)
    point = objective.evaluate(objective.initial)
    expected = approx_fprime(point.unknowns, lambda x: objective.evaluate(x).value, 1e-7)
    assert objective.gradient(point) == pytest.approx(expected, abs=1e-5)
    fit = objective.fit_at(descend(objective, 30, 1e-6)[0].unknowns)
    assert fit.parameters == pytest.approx(TRUTH, rel=0.005)
    assert fit.starts.ravel() == pytest.approx([1.0, -0.5], abs=0.005)


@pytest.mark.parametrize("policy", [LONG, dataclasses.replace(SHORT, n_folds=2, idle_rounds=1)])
def test_the_search_fits_and_validates_it(voyages, policy):
    with Workers(1) as workers:
        choices = Choices(BoatStructure(), order=1)
        search = Search(policy.split(voyages), Plant(), choices, policy, 0, workers)
        search.run(deadline=np.inf)
    best = search.ensemble()[0]
    assert best.attempt.structure == "boat"
    assert best.fits[0].parameters == pytest.approx(TRUTH, rel=0.005)
    assert best.error < 0.002 < 0.1 * search.baseline.error


def test_it_is_linearised_at_its_terminal_speed():
    system, _ = BoatStructure().finish(Fit(Boat(), TRUTH, np.zeros((1, 1))), [])
    member = Member(system, np.ones(1), np.zeros((1, 1)), np.zeros(0), 0.0)
    sides = (Channels((name,), *np.array([[0.0], [1.0], [-1.0], [1.0]])) for name in "uv")
    unscaled = Preprocessing(*sides, originals=np.array([0]), delays=np.array([0]))
    options = {"order": None, "sample_time": STEP, "continuous": True}
    linear = linearize(
        unscaled, [member], None, np.ones(1), process=Process((), 1, None), **options
    )
    assert linear.u == pytest.approx(0.35)  # thrust u = drag v²
    assert linear.poles == pytest.approx(-1.4, rel=0.005)
