import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from neurodyn.tracking import simulation as sim
from neurodyn.tracking.simulation import Noise
from tests.tracking.simulation.examples import ROTATION, complex_problem, still
from tests.zeroing.golden import GOLDEN, LAWS

both_networks = pytest.mark.parametrize("simulate", [sim.continuous, sim.discrete])


def late_rms(run, after):
    return np.sqrt(np.mean(np.abs(run.E[run.times > after]) ** 2))


@pytest.mark.parametrize(
    ("match", "column"), [("gain", "white_rms"), ("noise", "white_rms_equal_effort")]
)
def test_white_noise_leaves_the_stationary_residual(match, column):
    laws = [LAWS[name] for name in GOLDEN["noise"]]
    ts, noise = np.arange(0, 70, 0.25), Noise(white=0.1)
    runs = sim.compare(still(6), ts, activations=laws, match=match, noise=noise)
    expected = [row[column] for row in GOLDEN["noise"].values()]
    assert_allclose([late_rms(run, 4) for run in runs.values()], expected, rtol=0.05)


def test_white_noise_stays_white_however_far_apart_the_samples_are():
    run = sim.continuous(still(6), np.arange(60.0), gain=1e4, noise=Noise(white=0.1))
    assert late_rms(run, 0) == pytest.approx(0.1 / np.sqrt(2e4), rel=0.05)


@both_networks
def test_complex_noise_and_integral_action_keep_the_linear_variance(simulate):
    options = {"x0": None, "gain": 20.0, "integral": 100.0, "noise": Noise(white=0.1)}
    run = simulate(complex_problem(), np.arange(0, 25, 0.004), **options)
    assert late_rms(run, 1) == pytest.approx(0.1 / np.sqrt(40), rel=0.05)


@pytest.mark.parametrize("name", GOLDEN["noise"])
def test_a_bias_leaves_the_reference_residual(name):
    run = sim.continuous(ROTATION, [0, 40], activation=LAWS[name], noise=Noise(bias=0.1))
    assert_allclose(run.E[-1], GOLDEN["noise"][name]["bias"], rtol=1e-8)


@both_networks
@pytest.mark.parametrize(
    ("integral", "bias", "left"),
    [(4.0, 0.7, 0.0), (4.0, lambda t: 0.6 * t, 0.15), ((16 / 3, 64 / 27), lambda t: 0.6 * t, 0.0)],
)
def test_each_integral_removes_one_more_degree_of_bias(simulate, integral, bias, left):
    ts = np.linspace(0, 30, 601)
    run = simulate(still(2), ts, x0=1.0, gain=4.0, integral=integral, noise=Noise(bias=bias))
    assert_allclose(run.E[-1], left, atol=1e-8)


@pytest.mark.parametrize("activation", ["sign_power:r=0.1", np.sign, "tunable"])
def test_steep_laws_neither_stall_nor_chatter_under_disturbance(activation):
    options = {"gain": 5.0, "integral": 60.0, "noise": Noise(bias=0.01)}
    run = sim.continuous(ROTATION, [0, 20, 21], activation=activation, **options)
    assert run.residual[1:].max() < 1e-4


@both_networks
def test_measurement_noise_hurts_the_steep_law_most(simulate):
    ts, noise = np.arange(0, 16, 0.002), Noise(measurement=0.1)
    for activation, expected in [("linear", 0.0032), ("tunable", 0.0081)]:
        run = simulate(still(5), ts, activation=activation, noise=noise)
        assert late_rms(run, 2) == pytest.approx(expected, rel=0.12)


def test_one_seed_gives_both_networks_the_same_noise():
    def path(simulate, seed):
        noise = Noise(white=0.1, measurement=0.05, seed=seed)
        return simulate(ROTATION, np.arange(0, 2, 0.001), noise=noise).X

    assert_array_equal(path(sim.continuous, 1), path(sim.continuous, 1))
    assert np.abs(path(sim.continuous, 1) - path(sim.discrete, 1)).max() < 2e-3
    assert np.abs(path(sim.continuous, 1) - path(sim.continuous, 2)).max() > 0.05


@pytest.mark.kernels
@pytest.mark.parametrize("simulate", [sim.continuous, sim.discrete])
def test_a_bias_drives_the_linear_law_to_its_known_level(simulate):
    problem, ts = sim.SylvesterProblem(1.0, 1.0, 2.0), np.arange(41) / 20
    run = simulate(problem, ts, x0=1.0, activation="linear", gain=10.0, noise=Noise(bias=0.5))
    assert run.E[-1].item() == pytest.approx(0.05, abs=1e-8)


@pytest.mark.parametrize("white", [0.0, 1e-3])
def test_a_bias_between_the_outputs_is_not_lost(white):
    ts, w = np.linspace(0, 10, 101), 20 * np.pi
    run = sim.continuous(still(1), ts, noise=Noise(bias=lambda t: 5 * np.sin(w * t), white=white))
    assert_allclose(run.E.ravel(), 5 * w * (np.exp(-ts) - 1) / (1 + w * w), atol=2e-5 + 3 * white)


def test_a_pulse_and_a_quick_gain_between_the_outputs_are_not_lost():
    pulse = sim.continuous(still(1), [0, 4], noise=Noise(bias=lambda t: 1.0 * (1.1 < t < 1.2)))
    assert pulse.E[-1].item() == pytest.approx(np.exp(-2.8) - np.exp(-2.9), rel=1e-5)
    quick = sim.continuous(still(1), [0, 1], x0=1.0, gain=lambda t: 1 + np.cos(2048 * np.pi * t))
    assert quick.E[-1].item() == pytest.approx(np.exp(-1), rel=1e-7)
    rising = sim.continuous(still(1), [0, 1], gain=lambda t: 1e4 * (1 + t), noise=Noise(bias=1.0))
    assert rising.E[-1].item() == pytest.approx(1 / 2e4, rel=3e-3)
