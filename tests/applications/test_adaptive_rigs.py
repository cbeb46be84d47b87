"""The adaptive controller with what a real rig adds: noise, dead time, outages and faults."""

import copy
import subprocess
import sys
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import neurodyn as nd
from benchmarks import random_loops
from neurodyn.applications import AdaptiveController
from neurodyn.errors import AccuracyWarning
from tests.applications.test_adaptive import COUPLED, TOPPLING, sampled, simulate

HEATER = [59 / 60], [0.8 / 60], [1.0], 0
quietly = pytest.mark.filterwarnings("error", "ignore::neurodyn.errors.AccuracyWarning")


def heater(**options):
    return AdaptiveController(1, 1, u_min=0, u_max=100, **options)


def heat(controller, count, reference=None, *, delay=0, power=None, sensor=None, lag=60, seed=0):
    """Return the true temperatures, the inputs and the statuses."""
    noise, T = 0.2 * np.random.default_rng(seed).standard_normal(count), 20.0
    Ts, us, statuses = [], [0.0] * delay, []
    for k in range(count):
        y = sensor(k, T + noise[k]) if sensor else T + noise[k]
        us.append(controller.step(y, reference(k) if reference else 60.0)[0])
        T += (20 + 0.8 * us[k] * (power(k) if power else 1) - T) / lag
        Ts.append(T)
        statuses.append(controller.status)
    return np.array(Ts), np.array(us), np.array(statuses)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("delay", [0, 1, 10])
@pytest.mark.parametrize("seed", range(3))
def test_a_noisy_heater_reaches_its_reference_and_its_dead_time_is_found(delay, seed):
    Ts, us, statuses = heat(controller := heater(), 800, delay=delay, seed=seed)
    assert_allclose(Ts[500:], 60, atol=0.5)
    assert us[600:].std() < 2
    assert statuses[0] == "probing"
    assert statuses[-1] == "settled"
    assert abs(controller.structure.delay - delay) <= 2


@pytest.mark.parametrize("seed", range(3))
def test_a_power_cut_is_reported_and_outlasted(seed):
    with pytest.warns(AccuracyWarning, match="probing"):
        Ts, _, statuses = heat(heater(), 1800, power=lambda k: not 600 <= k < 800, seed=seed)
    assert not {"settled", "approaching"} & set(statuses[720:800])
    assert_allclose(Ts[1500:], 60, atol=0.5)


def two_lags(seed, reference, valve, count):
    """Return the errors and statuses of a slow heater, from when it has first settled."""
    controller, rng, x, us = heater(), np.random.default_rng(seed), np.zeros(2), [0.0] * 12
    errors, statuses = [], []
    for k in range(count):
        us.append(controller.step(21 + x[1] + 0.1 * rng.normal(), reference(k))[0])
        x += [(0.7 * valve(k, us[k]) - x[0]) / 140, (x[0] - x[1]) / 20]
        errors.append(21 + x[1] - reference(k))
        statuses.append(controller.status)
    return np.abs(errors[800:]), statuses[800:]


@quietly
@pytest.mark.parametrize("seed", range(4))
def test_a_drifting_load_neither_opens_the_loop_nor_spoils_the_model(seed):
    errors, statuses = two_lags(seed, lambda _: 50.0, lambda k, u: u + 15 * np.sin(k / 200), 4000)
    assert errors.max() < 6  # a steady input would leave 8.5
    assert "probing" not in statuses


@quietly
def test_the_return_from_a_reference_out_of_reach_needs_no_probing():
    errors, statuses = two_lags(0, lambda k: (45.0, 120.0, 50.0)[k // 1000], lambda _, u: u, 3000)
    assert errors[-1] < 0.3
    assert "probing" not in statuses[1200:]


@pytest.mark.filterwarnings("ignore::neurodyn.AccuracyWarning")
@pytest.mark.parametrize(("reference", "status"), [(120.0, "limited"), (75.0, "approaching")])
def test_an_output_that_rises_at_full_power_approaches_only_what_it_can_reach(reference, status):
    _, statuses = two_lags(0, lambda k: 45.0 if k < 1000 else reference, lambda _, u: u, 1100)
    assert set(statuses[-80:]) == {status}


def test_a_heater_that_is_never_connected_is_never_said_to_be_in_control():
    with pytest.warns(AccuracyWarning, match="sees no effect"):
        _, us, statuses = heat(controller := heater(), 1500, power=lambda _: 0)
    assert set(statuses) == {"probing"}
    assert not controller.has_gain
    assert not controller.in_control
    assert 0 <= us.min() < 80 < us.max() <= 100


@pytest.mark.filterwarnings("error")
def test_glitches_of_the_sensor_do_not_reach_the_heater():
    Ts, us, _ = heat(heater(), 1000, sensor=lambda k, y: y + 500 * (k % 97 == 20))
    assert_allclose(Ts[500:], 60, atol=0.5)
    assert np.ptp(us[600:]) < 5


@pytest.mark.parametrize("code", [-999.0, 0.0])
def test_a_run_of_error_codes_does_not_reach_the_heater(code):
    def sensor(k, y):
        return code if 600 <= k < 608 or 800 <= k < 1100 else y

    with pytest.warns(AccuracyWarning, match="sensor") as caught:
        Ts, us, statuses = heat(heater(), 1300, sensor=sensor)
    assert len(caught) == 1
    assert_allclose(Ts[500:], 60, atol=0.7)
    assert np.ptp(us[550:]) < 5
    assert {*statuses[601:608], *statuses[801:1100]} == {"recovering", "lost"}
    assert statuses[-1] == "settled"


def test_a_sensor_that_freezes_at_the_reference_is_not_taken_for_success():
    with pytest.warns(AccuracyWarning, match="sensor") as caught:
        Ts, _, statuses = heat(heater(), 1400, sensor=lambda k, y: 60.1 if 600 <= k < 1100 else y)
    assert len(caught) == 1
    assert set(statuses[650:1100]) == {"lost"}
    assert_allclose(Ts[500:], 60, atol=1)
    assert statuses[-1] == "settled"


@quietly
def test_a_burst_of_wild_samples_does_not_widen_what_counts_as_settled():
    def sensor(k, y):
        return y - 150 * (600 <= k < 608)

    Ts, _, statuses = heat(heater(), 1800, lambda k: 60 - 20 * (k >= 1200), sensor=sensor)
    errors = Ts - np.repeat([60, 40], [1200, 600])
    assert np.abs(errors[statuses == "settled"]).max() < 2.5
    assert np.abs(errors[-200:]).max() < 0.5


@quietly
def test_a_plant_that_runs_away_is_not_said_to_approach():
    controller, y = AdaptiveController(1, 1, u_min=-1, u_max=1, plant=([1.02], [0.01])), 2.0
    statuses = []
    for _ in range(300):
        y = 1.02 * y + 0.01 * controller.step(y, 0.0)[0]
        statuses.append(controller.in_control)
    assert np.mean(statuses) < 0.15


@quietly
def test_a_wild_first_sample_and_a_mistyped_reference_leave_no_trace():
    faults = {
        "sensor": lambda k, y: y if k else 1e5,
        "reference": lambda k: 6e5 if k == 700 else 60,
    }
    Ts, _, statuses = heat(heater(), 1400, **faults)
    assert_allclose(Ts[1100:], 60, atol=0.5)
    assert_allclose(Ts[statuses == "settled"], 60, atol=2.5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("delay", [0, 10])
def test_a_ramp_is_followed_without_a_lag(delay):
    ramp = 40 + 0.04 * np.maximum(np.arange(1400) - 500, 0)
    Ts, _, _ = heat(heater(), len(ramp), ramp.__getitem__, delay=delay)
    assert_allclose(Ts[1000:], ramp[1000:], atol=0.3)  # a lag would be over 1


@pytest.mark.filterwarnings("error")
def test_noise_in_the_reference_is_not_taken_for_a_ramp():
    noisy = 60 + 0.1 * np.random.default_rng(1).standard_normal(1000)
    assert np.ptp(heat(heater(), len(noisy), noisy.__getitem__, delay=5)[1][600:]) < 3


@quietly
def test_sampling_far_faster_than_the_plant_does_no_harm():
    Ts, us, _ = heat(heater(), 6000, delay=40, lag=1000)
    assert_allclose(Ts[5000:], 60, atol=0.5)
    assert us[5000:].std() < 2


@quietly
@pytest.mark.parametrize("options", [{}, {"lags": 1}, {"lags": 2, "u_min": -12, "u_max": 12}])
def test_a_motor_with_only_an_encoder_holds_its_angle_quietly(options):
    (A, B), tick = sampled([[0, 1], [0, -20]], [[0], [400]], 1e-3), 2 * np.pi / 4096
    controller, x, history = AdaptiveController(1, 1, **options), np.zeros(2), []
    for _ in range(1500):
        u = controller.step(tick * round(x[0] / tick), 1.0)
        x = A @ x + B @ u
        history.append([x[0], u[0]])
    angles, us = np.transpose(history)
    assert_allclose(angles[1000:], 1, atol=2 * tick)
    assert np.abs(us).max() <= 12
    assert np.abs(us[1000:]).max() < 0.1


@quietly
@pytest.mark.parametrize("is_network", [False, True])
def test_without_limits_a_reversed_plant_does_not_run_away(is_network):
    model = nd.networks.mlp(2, hidden=(6,), bypass=True) if is_network else None
    controller, ys = AdaptiveController(1, 1, model=model), [0.0]
    for k in range(700):
        ys.append(0.9 * ys[-1] + (0.5 if k < 300 else -0.5) * controller.step(ys[-1], 2.0)[0])
    assert np.abs(ys).max() < 10
    assert_allclose([ys[300], ys[-1]], 2, atol=0.01)


@quietly
@pytest.mark.parametrize("seed", range(4))
def test_random_plants_settle(seed):
    outcome = random_loops.run(seed)
    assert outcome.settled
    assert outcome.within_limits


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("is_fitted", [False, True])
def test_a_known_plant_needs_no_probing(is_fitted):
    plant = HEATER
    if is_fitted:
        rng, Ts = np.random.default_rng(0), [20.0]
        us = np.repeat(rng.uniform(0, 100, 12), 50)
        for u in us[:-1]:
            Ts.append(Ts[-1] + (20 + 0.8 * u - Ts[-1]) / 60)
        plant = nd.identify(us, Ts + 0.2 * rng.normal(size=600), structure="process", workers=1)
    Ts, us, statuses = heat(controller := heater(plant=plant), 600)
    assert "probing" not in statuses
    assert_allclose(Ts[450:], 60, atol=0.5)
    controller.reset()
    assert_array_equal(heat(controller, 50)[1], us[:50])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("plant", [TOPPLING, COUPLED])
def test_known_matrices_give_their_poles_from_the_first_sample(plant):
    (A, B), poles = plant, [0.5, 0.6, 0.7][: len(plant[0])]
    controller = AdaptiveController(*B.shape, poles=poles, tracked=[0], plant=plant)
    assert_allclose(np.poly(A - B @ controller.gain), np.poly(poles), atol=1e-6)
    assert simulate(controller, lambda _: plant, 140)[0][-1, 0] == pytest.approx(1, abs=1e-3)


def test_a_wrong_model_does_not_leave_the_heater_off():
    with pytest.warns(AccuracyWarning, match="probing again"):
        Ts, _, _ = heat(heater(plant=([59 / 60], [-0.8 / 60])), 1200)
    assert_allclose(Ts[1000:], 60, atol=0.5)


@quietly
def test_a_model_with_dead_time_and_smoothing_resumes_from_a_file(tmp_path):
    heat(controller := heater(), 300, delay=10)
    assert min(controller.structure) > 0
    nd.save(controller, tmp_path / "heater.npz")
    assert_array_equal(heat(nd.load(tmp_path / "heater.npz"), 300)[1], heat(controller, 300)[1])


@quietly
def test_a_copy_made_in_the_middle_of_a_review_goes_on_alike():
    controller, ys = heater(), 20 + np.random.default_rng(0).normal(size=300).cumsum()
    samples = iter(ys)
    while (controller.__getstate__()["review"] or {"age": 0})["age"] < 4:
        controller.step(next(samples))
    twin = copy.copy(controller)
    assert_array_equal(heat(twin, 300)[1], heat(controller, 300)[1])


def test_a_warning_that_raises_undoes_its_step():
    controller, twin = heater(), heater()
    with warnings.catch_warnings(action="error"), pytest.raises(AccuracyWarning):
        heat(controller, 1500, power=lambda _: 0)
    heat(twin, controller._loop.progress.n_samples, power=lambda _: 0)
    with warnings.catch_warnings(action="ignore"):
        assert_array_equal(heat(controller, 200)[1], heat(twin, 200)[1])


@quietly
@pytest.mark.parametrize("signal", [np.zeros(300), np.full(300, 1e90), 1.9 ** np.arange(300)])
@pytest.mark.parametrize("options", [{}, {"poles": [0.5]}])
def test_outputs_that_ignore_the_input_keep_it_bounded(signal, options):
    controller = AdaptiveController(1, 1, **options)
    assert np.abs([controller.step(y, 1.0) for y in signal]).max() <= 10
    assert not controller.in_control


@pytest.mark.parametrize("length", [5, 500])
def test_a_recording_that_shows_nothing_is_not_trusted(length):
    controller, (ys, us) = heater(), np.random.default_rng(0).normal(size=(2, length))
    with pytest.warns(AccuracyWarning, match="no clear effect"):
        controller.learn(ys, us)
    assert controller.status == "probing"


@pytest.mark.parametrize(
    ("plant", "error", "words"),
    [
        ((np.eye(2), np.ones(2)), ValueError, "plant's A and B have shapes"),
        (([0.5], [np.nan]), ValueError, "plant's B"),
        (([0.5], [0.0]), ValueError, "must not be zero"),
        (([0.5], [[1.0, 1.0]], [1.0], 0), ValueError, "plant has"),
        (([0.5], [0.0], [1.0], 0), ValueError, "plant admits no gain"),
        ("heater", TypeError, "plant is not"),
    ],
)
@quietly
def test_a_bad_plant_is_refused_by_name(plant, error, words):
    with pytest.raises(error, match=words):
        heater(plant=plant)


SCRIPT = """
import numpy as np, neurodyn as nd
from neurodyn._native import jit
for options in [{}, {"poles": [0.7]}, {"model": nd.networks.mlp(2, hidden=(6,), bypass=True)}]:
    controller, ys, us = nd.applications.AdaptiveController(1, 1, **options), [0.0], [0.0]
    count = len(jit._results)
    for k in range(900):
        us.append(controller.step(ys[-1] + 0.01 * (k > 400) * np.sin(k**2), 1.0)[0])
        ys.append(0.9 * ys[-1] + (0.5 * us[-1] if k < 200 else -0.3 * us[-2]))
    controller.learn(ys, us)
    assert len(jit._results) == count, [key[0] for key in list(jit._results)[count:]]
"""


def test_nothing_is_compiled_after_the_constructor():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
