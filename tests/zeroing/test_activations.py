import copy
import itertools
import math
import pickle

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.special import hyp2f1

from neurodyn.zeroing import activations as act
from neurodyn.zeroing import as_activation

LAWS = [kind() for kind in act.BY_NAME.values()]
every_law = pytest.mark.parametrize("law", LAWS, ids=list(act.BY_NAME))
STARTS = np.array([1e-200, 1e-30, 1e-6, 0.3, 1.0, 2.9, 1e3, 1e12, 1e80])[:, None]
TIMES = np.array([1e-40, 1e-9, 1e-3, 0.1, 0.7, 3.0, 40.0])


def time_between(law, low, high):
    cuts = np.unique(np.clip([np.log(low), 0.0, np.log(high)], np.log(low), np.log(high)))
    pieces = [
        quad(lambda u: math.exp(u) / law(math.exp(u)), a, b, epsabs=0, epsrel=1e-13)[0]
        for a, b in itertools.pairwise(cuts)
    ]
    return sum(pieces)


@every_law
def test_settling_time_is_the_integral_of_the_time_constant(law):
    for low, high in [(1e-6, 3.0), (1e-12, 1e-9), (0.2, 0.9), (50.0, 400.0)]:
        expected = time_between(law, low, high) / 2.5
        assert law.settling_time(high, 2.5, low) == pytest.approx(expected, rel=1e-12, abs=0)


@every_law
def test_flow_inverts_the_settling_time_and_keeps_the_phase(law):
    start = 3.0 * np.exp([0.4j, -2.0j])
    for size in [2.0, 0.5, 1e-3]:
        reached = law.flow(start, time_between(law, size, 3.0) / 2, gain=2)
        np.testing.assert_allclose(reached, start / 3 * size, rtol=1e-12)
    np.testing.assert_allclose(law(start), law(3.0) * start / 3, rtol=1e-14)
    assert law(0j) == law(0.0) == law.flow(0.0, 1.0) == 0


@pytest.mark.parametrize(
    ("law", "exact"),
    [
        (act.Linear(), lambda e, t: e * np.exp(-t)),
        (act.Custom(lambda e: e**3), lambda e, t: e / np.sqrt(1 + 2 * t * e**2)),
        (act.SignPower(0.2), lambda e, t: np.maximum(e**0.8 - 0.8 * t, 0) ** 1.25),
        (act.Custom(np.sign), lambda e, t: np.maximum(e - t, 0)),
    ],
)
def test_flow_matches_closed_forms_over_the_range_of_floats(law, exact):
    np.testing.assert_allclose(law.flow(STARTS, TIMES), exact(STARTS, TIMES), rtol=2e-13)


def test_a_short_step_from_a_huge_start_is_not_lost_in_rounding():
    e, t = STARTS[5:], TIMES[:4]
    exact = np.tan(np.arctan(e**-0.5) + np.pi * t / 2) ** -2
    np.testing.assert_allclose(act.PredefinedPower(0.5).flow(e, t), exact, rtol=2e-13)


def test_predefined_exponential_flow():
    e, t = np.array([[0.9], [4.0], [900.0]]), TIMES[:4]
    exact = np.log(np.exp(-(e**0.3)) + t) ** 2
    flowed = act.PredefinedExponential(0.3).flow(e, t) ** 0.6
    np.testing.assert_allclose(flowed, exact, rtol=1e-13)


@pytest.mark.parametrize("r", [0.01, 0.05, 0.5, 0.95, 0.999])
def test_sign_bi_power_settles_at_its_hypergeometric_time(r):
    law, a, e0 = act.SignBiPower(r), r / (1 + r), np.array([1e-4, 0.5, 1.0, 1.1])
    exact = 2 * e0 ** (1 - r) / (1 - r) * hyp2f1(1, a, 1 + a, -(e0 ** (1 / r - r)))
    np.testing.assert_allclose(law.settling_time(e0), exact, rtol=1e-12)
    supremum = 2 * np.pi / ((1 / r - r) * np.sin(np.pi * a))
    assert law.settling_time(math.inf) == pytest.approx(supremum, rel=1e-12)


@every_law
def test_residual_is_exactly_zero_from_the_deadline_on(law):
    tolerance = 0.0 if law.finite_time else 1e-9
    for e0 in [1e-3, 0.7, 3.0, 1e4]:
        gain = law.gain_for_deadline(0.3, e0, tolerance)
        assert law.flow(e0, 0.3, gain) == pytest.approx(tolerance, rel=1e-9, abs=0)
        assert law.flow(e0, 0.299, gain) > tolerance


def test_trajectory_and_every_broadcast_agree():
    law, rng = act.Tunable(), np.random.default_rng(0)
    start, times = rng.normal(size=(3, 4)).T, np.linspace(0, 1.2, 8)[::2]
    stacked = law.trajectory(start)(2 * times)
    np.testing.assert_array_equal(stacked[0], start)
    np.testing.assert_array_equal(law.flow(start, times[:, None, None], 2), stacked)
    np.testing.assert_array_equal(law.flow(start[..., None], times, 2), np.moveaxis(stacked, 0, 2))
    np.testing.assert_array_equal(law.flow(start[:, 0], times, 2), stacked[:, :, 0].diagonal())
    assert law.flow(np.zeros((0, 2)), 1.0).shape == (0, 2)


def test_bounds_hold_for_random_parameters():
    rng, e0 = np.random.default_rng(1), np.append(np.logspace(-4, 4, 17), np.inf)
    for _ in range(12):
        r, weights = rng.uniform(0.05, 0.95), 10 ** rng.uniform(-2, 2, 3)
        for law in [act.Tunable(r, *weights), act.SignBiPower(r), act.SignPower(r, *weights[:2])]:
            bound = law.settling_bound(e0, 3.0)
            assert np.all(law.settling_time(e0, 3.0) <= bound * (1 + 1e-12))
            assert np.all(bound <= law.settling_bound(e0, 3.0, sharp=False))


@pytest.mark.parametrize(
    ("function", "twin", "tolerance"),
    [
        (act.Tunable().__call__, act.Tunable(), 1e-12),
        (lambda e: math.tanh(e) / math.tanh(1), act.BipolarSigmoid(), 1e-12),
        (
            lambda e: (1 - np.exp(-2 * e)) / (1 + np.exp(-2 * e)) / np.tanh(1),
            "bipolar_sigmoid",
            1e-7,
        ),
        (
            lambda e: e**3 if abs(e) > 1 else math.tanh(1.5 * e) / math.tanh(1.5),
            "piecewise-power-sigmoid",
            1e-12,
        ),
    ],
)
def test_own_function_behaves_as_the_built_in_one(function, twin, tolerance):
    law, twin = as_activation(function), as_activation(twin)
    e, t = np.array([[-1e-12], [0.4], [25.0]]), TIMES[:-1]
    np.testing.assert_allclose(law.flow(e, t), twin.flow(e, t), rtol=tolerance)
    assert law.settling_time(2.0) == pytest.approx(twin.settling_time(2.0), rel=tolerance)


def test_own_function_with_a_corner_or_that_overflows():
    saturated = act.Custom(lambda e: np.clip(e, -0.3, 0.3))
    assert saturated.flow(3.0, 10.0) == pytest.approx(0.3 / math.e, rel=1e-12)
    expected = 2 * math.atanh(math.tanh(2.5) * math.exp(-0.5))
    assert act.Custom(math.sinh).flow(5.0, 0.5) == pytest.approx(expected, rel=1e-12)


def test_activations_survive_pickling_and_copying():
    for law in [act.Tunable(0.3), act.Custom(np.cbrt)]:
        time = law.settling_time(2.0)
        assert len(pickle.dumps(law)) < 300
        assert pickle.loads(pickle.dumps(law)).settling_time(2.0) == time
        assert copy.deepcopy(law) == law


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: act.Tunable(r=1.0), "r must be below 1"),
        (lambda: act.Tunable(k2=0), "k2 must be above 0"),
        (lambda: act.PowerSigmoid(p=4), "p must be an odd"),
        (lambda: act.BipolarSigmoid(xi=math.nan), "xi must be finite"),
        (lambda: act.Linear().flow(1.0, -0.1), "t must be at least 0"),
        (lambda: act.Linear().flow([1.0, math.nan], 0.1), r"e\[1\] is nan"),
        (lambda: act.Linear().settling_time(1.0, gain=0), "gain must be above 0"),
        (lambda: act.Linear().gain_for_deadline(1.0, 2.0), "a tolerance above 0"),
        (lambda: act.SignPower().gain_for_deadline(1.0), "the start e0"),
        (lambda: act.Custom(np.abs), "must be odd"),
        (lambda: act.Custom(np.negative), "must be positive"),
        (lambda: act.Custom(lambda e: e / (1 + e**2)), "must be increasing"),
        (lambda: as_activation("tuneable"), "activation must be one of"),
        (lambda: as_activation("tunable:q=1"), "no parameter 'q'"),
        (lambda: as_activation("tunable:r=x"), "must be a number"),
    ],
)
def test_impossible_requests_name_their_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    "function",
    [
        lambda e: e / np.sqrt(np.linalg.norm(e) + 1e-300),
        lambda e: e * np.abs(e).max(),
        lambda e: e / np.linalg.norm(e, "fro"),
        lambda e: np.eye(2) @ e,
    ],
)
def test_a_law_that_couples_the_entries_is_refused(function):
    with pytest.raises(ValueError, match="each entry alone"):
        act.Custom(function)
