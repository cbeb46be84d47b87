"""On the logs that plants give, `identify` is right, or says that it cannot be."""

import itertools
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.signal import cont2discrete, lfilter

import neurodyn as nd
from benchmarks.plants import heater, integrator_with_friction, loop, smooth_noise, with_noise
from neurodyn.identification._data.records import Record
from neurodyn.identification._search.sums import running_sums
from neurodyn.identification._structures.linear import stabilised
from neurodyn.identification._structures.process import Transfer
from neurodyn.identification._structures.state_space import StateSpace

STEP = np.repeat([0.0, 50.0], [10, 590])
STAIRS = np.repeat([0.0, 50, 20, 80, 40], [60, 600, 600, 600, 540])

pytestmark = pytest.mark.filterwarnings("error::neurodyn.AccuracyWarning")


def rng(seed=0):
    return np.random.default_rng(seed)


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


@pytest.mark.kernels
@pytest.mark.parametrize("integrates", [False, True])
def test_responses_are_those_of_a_finely_sampled_plant(integrates):
    transfer = Transfer((-0.1 + 0.3j, -0.1 - 0.3j, -0.5 + 0j), integrates, 2, 2.25, False)
    u = np.r_[0, rng().standard_normal(39)]
    found = transfer.responses(u, np.array([0, 40]))[0] @ [1.0, 3.0]
    (b,), a, _ = cont2discrete(([3.0, 1.0], transfer.denominator[::-1]), 0.25)
    expected = lfilter(np.r_[np.zeros(9), b], a, np.repeat(u, 4))[::4]
    assert found == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_one_step_from_rest_gives_the_gain_and_its_standard_error(seed):
    model = nd.identify(STEP, heater(STEP, rng(seed)))
    gain = model.report.process[0].gain
    assert abs(gain.value - 0.7) < 3 * gain.std < 0.01
    assert rms(model.simulate(STEP) - heater(STEP, None)) < 0.05


def test_a_step_before_the_first_row_needs_the_earlier_input():
    model = nd.identify(30 + STEP[10:], heater(STEP, rng())[10:], u_before=30)
    assert model.report.n_samples == 590
    assert rms(model.simulate(30 + STEP[10:]) - heater(STEP, None)[10:]) < 0.05


def test_a_measured_step_gives_its_gain_and_its_rest(data):
    log = pd.read_csv(data("logs/tclab/single_step.csv"))
    model = nd.identify(log["Q1"].to_numpy(), log["T1"].to_numpy())
    assert model.report.process[0].gain.value == pytest.approx(0.70, rel=0.05)
    assert model.simulate(np.zeros(500))[-1] == pytest.approx(21, abs=0.5)


@pytest.mark.parametrize(("places", "size"), [([], 0), ([1500], 5), ([7, 900, 901, 902], -9999)])
def test_the_heater_is_two_lags_and_a_dead_time_whatever_its_glitches(places, size, tmp_path):
    y = heater(STAIRS, rng())
    y[places] += size
    nd.save(nd.identify(STAIRS, y, sample_time=2.0), tmp_path / "plant.npz")
    model = nd.load(tmp_path / "plant.npz")
    (found,) = model.report.process
    assert [e.value for e in found.time_constants] == pytest.approx([280, 40], rel=0.03)
    assert found.dead_time.value == pytest.approx(24, abs=1)
    assert model.report.glitches[:, 1].tolist() == places
    assert not model.report.drifts
    new = np.repeat([0.0, 70, 10], [30, 500, 500])
    assert rms(model.simulate(new) - heater(new, None)) < 0.1
    assert model.expected_error == pytest.approx(np.hypot(0.1, 0.32 / 12**0.5), rel=0.1)


@pytest.mark.parametrize(
    ("signal", "rows", "value", "message"),
    [(0, [900], -9999, "u has wild.*900 to 900"), (1, range(900, 990), 0, "y sticks.*900 to 989")],
)
def test_an_error_code_in_the_input_and_a_long_dropout_are_missing(signal, rows, value, message):
    log = np.array([STAIRS, heater(STAIRS, rng())])
    log[signal, rows] = value
    with pytest.warns(nd.AccuracyWarning, match=message):
        model = nd.identify(*log)
    assert model.report.process[0].gain.value == pytest.approx(0.7, rel=0.01)
    assert model.expected_error < 0.15


def test_a_pulse_that_the_output_follows_is_no_fault():
    u = STAIRS.copy()
    u[900] = 2000
    assert nd.identify(u, heater(u, rng())).expected_error < 0.15
    pump = np.repeat([1.0, 0, 1, 1.1, 1], [300, 30, 200, 200, 100])
    flow = np.roll(pump, 15) * (1 + 0.002 * rng().standard_normal(len(pump)))
    assert nd.identify(pump, flow).report.n_missing == 0


def test_a_glitch_does_not_hide_the_correlation_of_residuals():
    model, y = nd.identify(STAIRS, heater(STAIRS, rng())), heater(STAIRS, rng(1))
    y += 0.3 * smooth_noise(len(y), rng(2), 0.5)
    clean = model.residuals(STAIRS, y).autocorrelation
    y[1000] = -999
    assert model.residuals(STAIRS, y).autocorrelation == pytest.approx(clean, abs=0.02)


def test_a_run_can_start_from_rest_at_any_input():
    model = nd.identify(STAIRS, heater(STAIRS, rng()))
    expected = heater(np.repeat([60.0, 20.0], [3000, 300]), None)[3000:]
    assert model.simulate(np.full(300, 20.0), u_before=60) == pytest.approx(expected, abs=0.1)
    low, high = model.interval(np.full(300, 20.0), u_before=60)
    assert ((low < expected) & (expected < high)).all()
    with pytest.raises(ValueError, match="u_before must give one value"):
        model.simulate(STEP, u_before=[1, 2])


def test_a_glitch_after_a_single_step_is_not_fitted_as_a_response():
    y = heater(STEP, rng())
    y[[60, 61, 62, 200]] += [40, 40, 40, -8]
    report = nd.identify(STEP, y).report
    assert report.glitches[:, 1].tolist() == [60, 61, 62, 200]
    assert report.process[0].gain.value == pytest.approx(0.7, rel=0.02)


def test_experiments_from_warmer_and_colder_days_share_their_dynamics():
    us, ambients = [STEP * each for each in (0.4, 1.0, 1.6)], [3.0, 0.0, -2.0]
    ys = [heater(u, rng(k)) + ambients[k] for k, u in enumerate(us)]
    model = nd.identify(us, ys)
    assert model.report.process[0].gain.value == pytest.approx(0.7, rel=0.02)
    assert "offset differs between records" in model.summary()
    new = heater(STEP, rng(5)) + 4
    assert rms(model.simulate(STEP, new[:50]) - new) < 2 * model.expected_error < 1.5


def test_measured_runs_of_a_stable_heater_give_a_stable_model(data):
    paths = sorted(data("logs/tclab/single_step.csv").parent.glob("*.csv"))
    logs = [pd.read_csv(each) for each in paths]
    u, y = ([each[name].to_numpy() for each in logs] for name in ("Q1", "T1"))
    with warnings.catch_warnings(action="ignore"):
        linear = nd.identify(u, y, structure="linear", order=2).linearize()
    assert np.abs(linear.poles).max() < 1
    assert 0.6 < linear.gain < 0.8


@pytest.mark.parametrize(("pole", "expected"), [(1.001, 1 / 1.001), (1.02, 1.02), (0.9, 0.9)])
def test_only_plain_growth_is_believed_in_open_loop(pole, expected):
    M = np.array([[pole, 0.1, 1, 0], [0, 0.5, 1, 0], [1, 1, 0, 0]])
    fit = stabilised(StateSpace.linear(M, 2).as_fit(np.zeros((1, 2))), 500)
    assert sorted(np.linalg.eigvals(StateSpace.of(fit).A)) == pytest.approx([0.5, expected])


def test_a_linear_state_space_model_has_standard_errors_of_the_right_size():
    poles = np.outer([0.9, 0.8, 0.85], [1, 1]) * np.exp(np.outer([0.3j, 1j, 2j], [1, -1]))
    denominator, misses = np.poly(poles.ravel()).real, []
    for seed in range(5):
        u = rng(seed).standard_normal(1000)
        y = with_noise(lfilter([0, 1], denominator, u), rng(10 + seed), 0.05)
        linear = nd.identify(u, y, structure="linear", order=6).linearize(order=6)
        misses.append((linear.gain - 1 / denominator.sum()) / linear.gain_std)
    assert 0.3 < rms(np.array(misses)) < 2.5


def test_an_experiment_with_no_measured_output_changes_nothing():
    y = heater(STEP, rng())
    alone, beside = nd.identify(STEP, y), nd.identify([STEP, STEP[:50]], [y, np.nan * y[:50]])
    assert beside.expected_error == pytest.approx(alone.expected_error, rel=0.01)


def test_an_integrator_in_motion_is_exact_and_so_are_its_variants():
    u = 3 + smooth_noise(900, rng(), 0.9)
    y = lfilter([0, 0.001], np.convolve([1, -1], [1, -0.9]), u - 3.1)[100:]
    report = nd.identify(u[100:], with_noise(y, rng(1))).report
    assert report.process[0].integrates
    assert report.process[0].gain.value == pytest.approx(0.01, rel=0.01)
    assert all(np.abs(each.M).max() < 100 for each in report.variants)


def test_a_finely_sampled_step_is_fitted_whole():
    u = np.repeat([0.0, 1.0], [900, 29_100])
    pole = np.exp(-1 / 5000)
    y = lfilter([0, 2 * (1 - pole)], [1, -pole], np.r_[np.zeros(700), u[:-700]])
    (found,) = nd.identify(u, y + 0.02 * rng().standard_normal(len(u))).report.process
    values = found.gain.value, found.time_constants[0].value, found.dead_time.value
    assert values == pytest.approx((2, 5000, 700), rel=0.02)


def test_drift_is_reported_and_not_mistaken_for_dynamics():
    u = np.repeat(rng().uniform(0, 100, 30), 100)
    model = nd.identify(u, heater(u, rng(1)) + 0.05 * np.cumsum(rng(2).standard_normal(3000)))
    assert model.report.drifts
    assert model.report.process[0].gain.value == pytest.approx(0.7, rel=0.03)


def sampled(numerator, lags, u, delay=0, integrates=False):
    denominator = np.poly([*(-1 / np.array(lags)), *[0.0] * integrates]) * np.prod(lags)
    (b,), a, _ = cont2discrete((numerator, denominator), 1.0)
    return lfilter(np.r_[np.zeros(delay), b], a, u)


def moves(generator):
    return np.repeat([0.0, *generator.uniform(-1, 1, 8)], [40] + [95] * 8)


def assert_near(estimate, truth, most_std):
    assert abs(estimate.value - truth) < 3.5 * estimate.std < 3.5 * most_std


@pytest.mark.parametrize("seed", range(3))
def test_an_inverse_response_is_no_dead_time(seed):
    u = STEP[:250] / 50
    (found,) = nd.identify(
        u, rng(seed).normal(sampled([-50, 2], [30, 10], u, 2), 0.03)
    ).report.process
    assert_near(found.gain, 2, 0.02)
    assert found.zeros == pytest.approx([1 / 25], rel=0.1)


def test_a_lag_too_quick_to_show_leaves_the_gain_sure():
    u = moves(rng())
    (found,) = nd.identify(u, rng(1).normal(sampled([2], [0.1], u, 3), 0.03)).report.process
    assert_near(found.gain, 2, 0.005)


def test_a_step_is_timed_though_it_answers_in_the_second_half_of_the_record():
    u = STEP[:300] / 50
    (found,) = nd.identify(u, rng().normal(sampled([2], [10], u, 160), 0.03)).report.process
    assert_near(found.dead_time, 160, 0.5)


@pytest.mark.parametrize("kind", ["load", "jump", "trend"])
def test_the_plant_is_fitted_beneath_an_upset(kind):
    u, late = moves(rng()), 1.0 * (np.arange(800) >= 370)
    upsets = {"load": sampled([0.8], [30, 8], late), "jump": late, "trend": np.arange(800) / 1500}
    y = rng(1).normal(sampled([2], [30, 8], u, 5) + upsets[kind], 0.02)
    with pytest.warns(nd.AccuracyWarning, match=r"upset from about sample (36\d|37\d|\d\d?) on"):
        model = nd.identify(u, y)
    assert_near(model.report.process[0].gain, 2, 0.01)
    new = moves(rng(2)) / 3
    assert rms(model.simulate(new) - sampled([2], [30, 8], new, 5)) < 0.02
    assert model.expected_error > 0.5 * upsets[kind].std()


def test_a_step_with_a_gain_of_its_own_is_no_upset():
    u = np.repeat([0.0, 0.5, 0.2, 1.0], [40, 200, 200, 200])
    y = rng().normal(sampled([2], [30], np.minimum(u, 0.7)), 0.02)
    with warnings.catch_warnings(action="ignore"):
        said = nd.identify(u, y, structure="process").report.warnings
    assert not any("upset" in each for each in said)


@pytest.mark.parametrize("seed", range(3))
def test_a_level_under_a_wandering_load_is_an_integrator(seed):
    u, load = moves(rng(seed)), 0.1 * smooth_noise(800, rng(seed + 10), 0.99)
    y = rng(seed + 20).normal(sampled([0.02], [5], u + load, 3, integrates=True), 0.01)
    with warnings.catch_warnings(action="ignore"):
        (found,) = nd.identify(u, y).report.process
    slope = found.gain.value / (1 if found.integrates else found.time_constants[0].value)
    assert slope == pytest.approx(0.02, rel=0.1)


def test_noise_on_the_first_input_is_not_taken_for_its_rest():
    u = STEP[:300] / 50 + 0.01 * rng().standard_normal(300)
    u[0] = 0.05
    y = sampled([2], [10], np.r_[np.zeros(5), u])[5:]
    assert_near(nd.identify(u, rng(1).normal(y, 0.01)).report.process[0].gain, 2, 0.02)


@pytest.mark.parametrize("fault", ["dead band", "input a sample early"])
def test_a_constant_set_point_cannot_tell_through_a_historian(fault):
    log = np.array(loop(rng(), set_point=0.0, integral=0.05))[:, :800]
    if fault == "dead band":
        for k, band in zip(range(1, 800), itertools.repeat(0.8 * log.std(axis=1))):
            log[:, k] = np.where(abs(log[:, k] - log[:, k - 1]) < band, log[:, k - 1], log[:, k])
    else:
        log = log[0, 1:], log[1, :-1]
    with pytest.warns(nd.AccuracyWarning) as said:
        nd.identify(*log, structure="process")
    assert "Move the set point" in str(said[0].message)


@pytest.mark.parametrize(("seed", "pole"), [(0, 0.9), (1, 0.9), (0, 1.05)])
def test_a_closed_loop_gives_the_plant_and_not_the_controller(seed, pole):
    model = nd.identify(*loop(rng(seed), pole))
    assert model.report.feedback == ("u",)
    assert model.report.process[0].gain.value == pytest.approx(0.2 / (1 - pole), rel=0.05)
    assert model.linearize().poles == pytest.approx([pole], abs=0.005)
    assert np.isfinite(model.expected_error).all() == (pole < 1)


@pytest.mark.parametrize("integral", [0.0, 0.2])
def test_a_constant_set_point_cannot_tell(integral):
    with pytest.warns(nd.AccuracyWarning, match="cannot tell.*Move the set point"):
        nd.identify(*loop(rng(), set_point=0.0, integral=integral))


def test_one_sinusoid_cannot_tell():
    u = 40 + 30 * np.sin(np.arange(1200) / 30)
    with pytest.warns(nd.AccuracyWarning) as said:
        nd.identify(u, heater(u, rng()))
    assert "one sinusoid" in str(said[0].message)


def test_inputs_that_move_together_cannot_tell():
    u = smooth_noise((600, 1), rng()) + 0.01 * rng(1).standard_normal((600, 2))
    y = with_noise(lfilter([0, 0.1], [1, -0.9], u @ [1, 2]), rng(2), 0.1)
    with pytest.warns(nd.AccuracyWarning) as said:
        nd.identify(u, y)
    assert "u1 and u2 move together" in str(said[0].message)


def test_a_step_that_does_not_settle_cannot_tell():
    y = lfilter([0, 1 / 3000], [1, 1 / 3000 - 1], STEP) + 0.5 * rng().standard_normal(600)
    with pytest.warns(nd.AccuracyWarning, match="cannot tell"):
        nd.identify(STEP, y)


def test_a_few_steps_between_two_levels_give_a_linear_model():
    u = np.repeat([0.0, 1, 0, 1, 0, 1], 100)
    with pytest.warns(nd.AccuracyWarning, match="not as simple"):
        assert nd.identify(u, with_noise(lfilter([0, 0.1], [1, -0.9], u) ** 2, rng())).is_linear


def cell(seed, n=3200):
    """A current, and the voltage of a cell that it empties: a knee, and a resistance that grows."""
    generator = rng(seed)
    current = smooth_noise(n, generator, 0.9) + 0.4 * smooth_noise(n, generator, 0.995)
    current -= current.mean() + 1
    charge = 1 + 0.95 * (np.cumsum(current) - current) / n
    drop = 0.03 * current + lfilter([0, 0.003], [1, -0.9], current)
    return current, 0.8 * charge - 0.4 * np.exp(-12 * charge) + (1 + np.exp(-6 * charge)) * drop


def summed(*records):
    records = [Record(u.reshape(len(u), -1), y[:, None]) for u, y in records]
    return running_sums(records, np.zeros(records[0].u.shape[1]), [0])


@pytest.mark.parametrize("seed", range(2))
def test_a_network_can_follow_an_exact_integrator(seed):
    (u, y), (u_new, y_new) = cell(seed), cell(seed + 10)
    choices = {"structure": "state-space", "order": 1, "hidden": 6, "weight_decay": 1.0}
    model = nd.identify(u, with_noise(y, rng(), 0.005), **choices)
    with warnings.catch_warnings(action="ignore"):  # the new record passes the range of the old
        assert rms(model.simulate(u_new, y_new[:50]) - y_new) < 0.03 * y.std()
        assert rms(model.simulate(u_new) - y_new) < 0.03 * y.std()


def test_records_that_begin_at_unlike_charges_are_put_on_one_scale():
    (u, y), first = cell(0), 1200
    whole, part = summed((u, y), (u[first:], y[first:]))[1]
    assert part == pytest.approx(whole[first:], abs=0.03)


def test_a_vessel_sums_its_flows_about_their_balance_and_nothing_else():
    u = smooth_noise((3000, 3), rng(), 0.9) + np.array([0.3, 0.1, 0])
    volume = np.cumsum(u @ [1, -2, 0] - 0.1)
    level = np.sqrt((volume - volume.min()) / np.ptp(volume) + 0.05) + 0.02 * u[:, 2]
    sums = summed((u, with_noise(level, rng(1))))[0]
    assert sums.inputs.tolist() == [0, 1]
    assert sums.balance @ [1, -2] == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize(("lag", "trend"), [(20, 2.0), (300, 0.0)])
def test_neither_a_trend_nor_a_slow_lag_is_a_running_sum(lag, trend):
    for seed in range(5):
        u = 1 + smooth_noise(3000, rng(seed), 0.95)
        y = np.tanh(lfilter([0, 1 / lag], [1, 1 / lag - 1], u)) + np.linspace(0, trend, 3000) ** 2
        assert not len(summed((u, with_noise(y, rng(9))))[0].inputs)


def test_a_trend_in_a_short_record_is_not_taken_for_an_integrator():
    def draining_tanks(n, generator):
        u, y, upper, lower = 3 + 1.2 * smooth_noise(n, generator, 0.97), np.empty(n), 4.0, 4.0
        for k in range(n):
            y[k] = lower
            upper = np.clip(upper + 0.08 * (max(u[k], 0) - 1.5 * upper**0.5), 0, 8)
            lower = np.clip(lower + 0.1 * (upper**0.5 - lower**0.5), 0, 7)
        return u, y

    generator = rng(7)
    u, y = draining_tanks(600, generator)
    choices = {"structure": "state-space", "order": 2, "hidden": 3, "weight_decay": 1.0}
    model = nd.identify(u, with_noise(y, generator, 0.03), **choices)
    u, y = draining_tanks(1000, generator)
    with warnings.catch_warnings(action="ignore"):  # the new record passes the range of the old
        assert rms(model.simulate(u, y[:50]) - y) < 0.7 * y.std()


def test_a_network_can_feed_an_exact_integrator():
    u, y = integrator_with_friction(3200, rng())
    model = nd.identify(u, with_noise(y, rng(), 0.002), structure="state-space", order=2, hidden=3)
    assert all(each.system.integrators.sum() == 1 for each in model.members)
    assert model.expected_error < 0.2 * model.baseline.expected_error


def test_the_cascaded_tanks_beat_every_published_linear_model(data):
    train, test = (
        np.loadtxt(data(f"sysid/cascaded_tanks_{each}.csv"), delimiter=",", skiprows=1).T
        for each in ("train", "test")
    )
    model = nd.identify(*train, structure="state-space", order=2, hidden=6, weight_decay=30.0)
    (error,) = nd.identification.compare(model, *test).rmse()
    assert error < 0.5 < 2.5 * model.expected_error  # volts; the best linear model has 0.588


@pytest.mark.parametrize("seed", [1, 22, 31])
def test_a_level_under_a_wandering_load_gets_a_process_model_and_its_true_error(seed):
    rng = np.random.default_rng(seed)
    u = np.repeat(rng.uniform(-1, 1, 8), 100) * (np.arange(800) > 30)
    load = lfilter([0.014], [1, -0.99], rng.standard_normal(800))
    y = lfilter([0, 0, 0, 0.004], [1, -1.8, 0.8], u + load) + 0.02 * rng.standard_normal(800)
    with warnings.catch_warnings(action="ignore"):  # the load leaves the integrator in doubt
        model = nd.identify(u, y, workers=1)
    assert model.report.process
    assert 0.25 < np.ravel(model.expected_error)[0] < 1.5  # the load alone makes 0.5
