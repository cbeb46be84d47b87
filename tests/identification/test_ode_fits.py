"""Fits of known equations to data from SciPy's integrators, and the models that they give."""

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import odeint
from scipy.linalg import expm
from scipy.optimize import curve_fit
from scipy.signal import lfilter

import neurodyn as nd
from benchmarks import physical_rigs as rigs
from benchmarks.datasets import data_path
from benchmarks.physical_plants import PLANTS, trial
from tests.io.test_c_export import check_measure
from tests.io.test_exports import fmpy, run_casadi, run_fmu  # noqa: F401
from tests.saving.kinds import KINDS

TANKS, MOTOR = PLANTS["two tanks"], PLANTS["motor and fan (stiff)"]


def lag(**changes):
    equations = {"states": {"y": "(k * u - y) / tau"}, "outputs": ["y"], "inputs": ["u"]}
    return nd.ODE(**equations | {"parameters": {"k": 1.0, "tau": 3.0}} | changes)


def response(u, k=2.0, tau=5.0, start=0.0):
    pole = np.exp(-1 / tau)
    return lfilter([0, k * (1 - pole)], [1, -pole], u, zi=[start])[0]


def lag_record(n=400, seed=0, noise=0.02, start=0.0):
    rng = np.random.default_rng(seed)
    u = np.repeat(rng.uniform(-1, 1, n // 10), 10)
    return u, response(u, start=start) + noise * rng.standard_normal(n)


def assert_holds(model, truth, relative_std):
    for name, value in truth.items():
        found = model.parameters[name]
        assert abs(found.value - value) < 4 * found.std < 4 * relative_std * abs(value), name


@pytest.fixture(scope="module")
def tanks():
    return nd.identify(*TANKS.record(400), structure=TANKS.ode(2.0), sample_time=4.0)


@pytest.mark.parametrize("name", PLANTS)
def test_the_truth_is_found_from_guesses_ten_times_off(name):
    shares, errors = trial(PLANTS[name], seed=0, n=300)
    assert abs(shares).max() < 0.05
    assert abs(errors).max() < 4


def test_values_and_errors_are_those_of_least_squares_on_the_closed_form():
    u, y = lag_record(start=1.0)
    model = nd.identify(u, y, structure=lag())
    values, covariance = curve_fit(response, u, y, [1, 3, 0])
    found = np.array(list(model.parameters.values()))
    assert found[:, 0] == pytest.approx(values[:2], rel=1e-4)
    assert found[:, 1] == pytest.approx(np.sqrt(covariance.diagonal())[:2], rel=0.01)
    assert model.expected_error == pytest.approx(0.02, rel=0.1)


def test_standard_errors_allow_for_coloured_noise():
    scores = []
    for seed in range(12):
        u, y = lag_record(600, seed, noise=0)
        noise = lfilter([0.01], [1, -0.9], np.random.default_rng([seed, 1]).standard_normal(600))
        values, std = np.transpose(
            [*nd.identify(u, y + noise, structure=lag()).parameters.values()]
        )
        scores.append((values - [2, 5]) / std)
    assert 0.6 < np.sqrt(np.mean(np.square(scores))) < 1.5  # as if white, it would be 3


def test_exact_data_refine_the_integration_until_they_are_met():
    u = lag_record()[0]
    model = nd.identify(u, response(u, tau=0.7), structure=lag())
    assert model.parameters["tau"].value == pytest.approx(0.7, rel=1e-5)


def test_experiments_with_gaps_glitches_and_starts_of_their_own():
    u, y = map(list, zip(*(lag_record(200, k, start=3.0 * k) for k in range(3)), strict=True))
    y[0][::2], y[1][40:120], y[2][77], y[2][150] = np.nan, np.nan, 1e6, 1.5 + y[2][150]
    model = nd.identify(u, y, structure=lag())
    assert_holds(model, {"k": 2, "tau": 5}, 0.01)
    assert model.report.glitches.tolist() == [[2, 77, 0], [2, 150, 0]]
    assert model.report.n_missing == 180


def test_a_clean_output_is_not_drowned_by_a_noisy_one():
    (u, clean), noisy = lag_record(noise=1e-4), lag_record(noise=0.3)[1]
    model = nd.identify(
        u,
        np.c_[noisy[::-1] - clean[::-1] + clean, clean],
        structure=lag(outputs={"a": "y", "b": "y"}),
    )
    assert_holds(model, {"k": 2, "tau": 5}, 1e-4)
    assert model.expected_error == pytest.approx([0.3, 1e-4], rel=0.15)


def test_uneven_times_are_integrated_as_they_are():
    rng = np.random.default_rng(0)
    times, u, y = np.cumsum(rng.exponential(1.0, 150)), rng.uniform(-1, 1, 150), [0.5]
    for step, level in zip(np.diff(times), u, strict=False):
        y.append(2 * level + (y[-1] - 2 * level) * np.exp(-step / 5))
    u, y = pd.Series(u, times), pd.Series(y, times)
    model = nd.identify(u, y + 1e-3 * rng.standard_normal(150), structure=lag())
    assert_holds(model, {"k": 2, "tau": 5}, 2e-3)
    assert model.simulate(u, y.iloc[:5]).to_numpy() == pytest.approx(y.to_numpy(), abs=2e-3)


def test_a_reaction_with_no_input_and_a_start_that_is_a_parameter():
    ode = nd.ODE(
        {"a": "-k1 * a", "b": "k1 * a - k2 * b"},
        ["b"],
        parameters={"k1": 1.0, "k2": 0.01, "dose": 1.0},
        starts={"a": "dose", "b": 0},
    )
    times = np.array([0, 0.5, 1, 2, 3, 5, 8, 12, 24, 48])
    b = 10 * 0.8 / 0.7 * (np.exp(-0.1 * times) - np.exp(-0.8 * times))
    model = nd.identify(None, pd.Series(b, times), structure=ode)
    assert [e.value for e in model.parameters.values()] == pytest.approx([0.8, 0.1, 10], rel=1e-4)
    run = model.signals(pd.Series(0.0, times))
    assert run.a.to_numpy() == pytest.approx(10 * np.exp(-0.8 * times), abs=1e-3)


def test_time_is_a_name_and_a_sign_can_change():
    u, y = lag_record()
    ode = lag(
        outputs={"v": "y + drift * t + bias"}, parameters={"k": -1, "tau": 3, "drift": 0, "bias": 0}
    )
    model = nd.identify(u, y + 0.002 * np.arange(400) - 30, structure=ode)
    assert_holds(model, {"k": 2, "tau": 5, "drift": 0.002, "bias": -30}, 0.01)


def test_a_parameter_stops_at_its_bound_and_the_others_make_the_best_of_it():
    u, y = lag_record()
    model = nd.identify(u, y, structure=lag(parameters={"k": 1, "tau": (3, 1, 4.5)}))
    best = curve_fit(lambda u, k, start: response(u, k, 4.5, start), u, y)[0][0]
    assert model.parameters["tau"].value == 4.5
    assert model.parameters["k"].value == pytest.approx(best, rel=1e-3)
    assert "at its bound" in model.summary()


@pytest.mark.parametrize("noise", [0.0, 0.02])
def test_parameters_that_only_act_together_are_named(noise):
    ode = lag(states={"y": "(a * b * u - y) / tau"}, parameters={"a": 1, "b": 3, "tau": 3})
    with pytest.warns(nd.AccuracyWarning, match="cannot tell a and b apart"):
        model = nd.identify(*lag_record(noise=noise), structure=ode)
    a, b, tau = model.parameters.values()
    assert model.inseparable == (("a", "b"),)
    assert a.std == b.std == np.inf > 0.05 > tau.std
    assert a.value * b.value == pytest.approx(2, rel=0.01)
    assert np.ptp(model.interval(np.ones(30) / 2), axis=0).max() < 0.1


def test_the_scale_of_a_hidden_state_is_not_determined():
    states = {"h1": "b * u - k1 * sqrt(h1)", "h2": "c * sqrt(h1) - k2 * sqrt(h2)"}
    ode = nd.ODE(states, ["h2"], ["u"], parameters=dict.fromkeys(["b", "k1", "c", "k2"], 0.05))
    with pytest.warns(nd.AccuracyWarning, match="cannot tell b, k1 and c apart"):
        model = nd.identify(*TANKS.record(400), structure=ode, sample_time=4.0)
    assert_holds(model, {"k2": 0.05}, 0.02)


def test_wrong_equations_are_warned_of():
    u, y = PLANTS["Duffing oscillator"].record(300)
    with pytest.warns(nd.AccuracyWarning, match="The equations miss y"):
        nd.identify(u, y, structure=lag(), time_budget=0.5)


def test_ctrl_c_keeps_the_best_so_far():
    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.warns(UserWarning, match="Interrupted"):
        model = nd.identify(*lag_record(), structure=lag(), progress=interrupt)
    assert_holds(model, {"k": 2, "tau": 5}, 0.01)
    assert "cut short by an interruption" in model.summary()


def test_a_simulation_begins_from_the_known_starts_or_else_at_rest():
    u, y = lag_record(start=0.5)
    known, free = (nd.identify(u, y, structure=lag(starts=e)) for e in ({"y": 0.5}, {}))
    assert known.simulate(u) == pytest.approx(response(u, start=0.5), abs=0.01)
    assert free.simulate(u, u_before=0.25) == pytest.approx(response(u, start=0.5), abs=0.01)
    assert free.simulate(u) == pytest.approx(response(u), abs=0.01)


def test_predictions_soon_find_a_running_plant_whose_tanks_are_empty_at_rest(tmp_path):
    plant = TANKS._replace(levels=(0.1, 5.0))
    model = nd.identify(*plant.record(600), structure=plant.ode(), sample_time=4.0)
    u, y = plant.record(900, 1)
    parts = [slice(first, first + 60) for first in range(30, 840, 60)]
    errors = np.array([model.predict(u[each], y[each]) - y[each] for each in parts])
    assert np.sqrt(np.mean(errors[:, 10:] ** 2)) < 2 * plant.noise[0]
    check_measure(model, tmp_path / "net.c", u[90:150, None], y[90:150])


def test_a_net_learns_the_missing_term():
    plant = PLANTS["Duffing oscillator"]
    states = {"x": "v", "v": "b * u - c * v - net(x)"}
    ode = nd.ODE(states, ["x"], ["u"], parameters={"b": 1, "c": 1})
    model = nd.identify(*plant.record(500), structure=ode, sample_time=0.1)
    assert_holds(model, {"b": 3, "c": 0.2}, 0.02)
    (spring,) = model.terms
    x = np.linspace(*0.9 * np.r_[spring.low, spring.high], 30)
    assert (abs(spring(x) - 4 * x - 2 * x**3) < 4 * spring.std(x)).all()
    assert spring.std(x).max() < 0.2
    assert model.plot_terms().axes[0].get_title() == "net(x) in dv/dt"


def test_a_horizon_fits_predictions_from_the_measured_state():
    u, y = lag_record(noise=0.2)
    model = nd.identify(u, y, structure=lag(), horizon=1)
    # The pieces follow a row that sets the known starts.
    pole, gain = np.linalg.lstsq(np.c_[y[1:-1:2], u[1:-1:2]], y[2::2])[0]
    expected = [gain / (1 - pole), -1 / np.log(pole)]
    assert [each.value for each in model.parameters.values()] == pytest.approx(expected, rel=0.01)


def test_it_simulates_predicts_and_bounds_a_new_record(tanks):
    u, y = TANKS.record(300, seed=1)
    assert np.std(tanks.simulate(u, y[:40]) - y) < 0.025
    assert np.std((tanks.predict(u, y, horizon=3) - y)[100:]) < 0.03
    low, high = tanks.interval(u, y[:40])
    assert 0.8 < np.mean((low < y) & (y < high)) < 0.99
    run = tanks.signals(u, start={"h1": 3, "h2": 5})
    upper = odeint(TANKS.rates, [3, 5], [0, 76], (u[0], *TANKS.truth.values()))[-1, 0]
    assert run["h1"][19] == pytest.approx(upper, rel=0.02)
    assert np.std(run["h2"] - y[:, 0]) < 0.03


def test_it_is_linearised_in_its_own_states_however_stiff():
    model = nd.identify(*MOTOR.record(300), structure=MOTOR.ode(), sample_time=0.01)
    R, K, J, d = (each.value for each in model.parameters.values())
    linear = model.linearize(6.0, continuous=True)
    A = np.array([[-R / 1e-5, -K / 1e-5], [K / J, -2 * d * linear.y[1] / J]])
    for found, expected in zip(linear, (A, [[1e5], [0]], np.eye(2), [[0], [0]]), strict=True):
        assert found == pytest.approx(np.array(expected), rel=1e-6)
    assert model.linearize(6.0).A[1] == pytest.approx(expm(0.01 * A)[1], abs=1e-3)
    assert linear.step_response().std.any()


@pytest.mark.kernels
def test_a_learner_follows_a_drifting_parameter():
    model, (u, _) = nd.identify(*lag_record(200), structure=lag()), lag_record(600, seed=1)
    gains = np.linspace(2, 2.5, 600)
    y = response(u * gains, k=1) + 0.02 * np.random.default_rng(2).standard_normal(600)
    for follow, tolerance in (None, 0.1), (["k"], 0.0):
        learner = model.learner(follow=follow)
        assert np.std((learner.run(u, y) - y)[300:]) < 0.03
        assert learner.structure["k"] == pytest.approx(2.5, abs=0.1)
        assert learner.structure["tau"] == pytest.approx(
            model.parameters["tau"].value, rel=tolerance
        )


FILE = """\
inputs = ["valve"]
[states]
x = "(k * valve - x) / tau"
[outputs]
level = "x + net(x)"
[parameters]
tau = [3, 0, inf]
[constants]
k = 2
"""


def test_the_command_reads_a_file_of_equations(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    u, y = lag_record(200)
    pd.DataFrame({"time": np.arange(200) / 2, "Valve": u, "h (m)": y}).to_csv(
        "log.csv", index=False
    )
    (tmp_path / "lag.toml").write_text(FILE)
    given = "identify", "log.csv", "--structure", "lag.toml", "--output", "h (m)", "--hidden", "1"
    extras = "--black-box", "--test", "log.csv", "--terms-plot", "terms.svg", "--out", "lag.npz"
    found = cli(*given, *extras)
    assert found.out.count("With a black box instead") == 2
    assert "net(x) in the output level" in (tmp_path / "terms.svg").read_text()
    assert_holds(nd.load("lag.npz"), {"tau": 2.5}, 0.02)
    assert "RMSE 0.0" in cli("simulate", "lag.npz", "log.csv", "--output", "h (m)").out
    for text, message in [
        (FILE.replace("[constants]", "[constant]"), "no setting constant. Did you mean constants?"),
        (FILE + 'outputs = ["x"]', "outputs belongs at the top"),
        (FILE.replace("k = 2", "k = '2'"), "lag.toml: The constant k must be a real number"),
    ]:
        (tmp_path / "lag.toml").write_text(text)
        assert message in cli(*given).err


@pytest.mark.skipif(not data_path("logs").exists(), reason="needs the public data sets")
@pytest.mark.parametrize(("rig", "most"), [(rigs.tanks, 0.22), (rigs.heated_cell, 0.743)])
def test_measured_rigs_meet_their_published_errors(rig, most):
    assert rig()[2][0] < most


@pytest.mark.filterwarnings("ignore::neurodyn.AccuracyWarning")
@pytest.mark.parametrize("kind", ["limits", "stiff", "net"])
def test_exported_forms_run_as_the_model_does(kind, tanks, fmpy, tmp_path):  # noqa: F811
    u, y = (MOTOR if kind == "stiff" else TANKS).record(200)
    model = tanks
    if kind == "stiff":
        model = nd.identify(u, y, structure=MOTOR.ode(), sample_time=0.01)
    elif kind == "net":
        model, u, y = KINDS["fitted_physical"].make(), u / 5, y / 10
    u, expected = u[:, None], model.simulate(u).reshape(y.shape)
    nd.io.export_fmu(model, tmp_path / "plant.fmu")
    in_fmu = run_fmu(fmpy, tmp_path / "plant.fmu", u, model.sample_time or 1.0)
    assert in_fmu == pytest.approx(expected, rel=1e-9, abs=1e-9)
    assert run_casadi(model, u) == pytest.approx(expected, rel=1e-9, abs=1e-9)
    check_measure(model, tmp_path / "net.c", u, y)


@pytest.mark.parametrize(("lag_samples", "word"), [(0.5, "(behind|ahead of)"), (-1, "ahead of")])
def test_a_lag_that_is_no_dead_time_is_pointed_out(lag_samples, word):
    (u, y), ks = lag_record(noise=0.005), np.arange(400)
    with pytest.warns(nd.AccuracyWarning, match=f"y runs {word} the equations"):
        model = nd.identify(u[5:-5], np.interp(ks - lag_samples, ks, y)[5:-5], structure=lag())
    found = float(model.report.warnings[-1].partition("about ")[2].partition(",")[0])
    assert found == pytest.approx(abs(lag_samples), rel=0.3)


@pytest.mark.parametrize(
    ("name", "delay"),
    [("two tanks", 1), ("Duffing oscillator", 30), ("upright pendulum (unstable)", 2)],
)
def test_a_dead_time_is_fitted(name, delay):
    plant = PLANTS[name]
    u, y = plant.record(400 + delay)
    model = nd.identify(u[delay:], y[:400], structure=plant.ode(2), sample_time=plant.sample_time)
    assert_holds(model, plant.truth, 0.03)
    assert f"u acts after a dead time of {delay * plant.sample_time:g}\n" in model.summary()
    assert not model.report.warnings
    assert not len(model.report.glitches)


def late_response(u):
    first, second = (
        np.r_[np.zeros(delay), e[:-delay]] for e, delay in zip(u.T, (3, 7), strict=True)
    )
    return response(first - 0.25 * second)


@pytest.mark.parametrize("starts", [{}, {"y": 0}])
def test_each_input_keeps_its_dead_time_in_every_use(starts, tmp_path):
    u = np.column_stack([lag_record(seed=seed)[0] for seed in (1, 2)])
    y, states = late_response(u), {"y": "(k * a - c * b - y) / tau"}
    ode = nd.ODE(states, ["y"], ["a", "b"], parameters={"k": 1, "c": 1, "tau": 3}, starts=starts)
    model = nd.identify(u, y + 0.01 * np.random.default_rng(0).normal(size=400), structure=ode)
    assert_holds(model, {"k": 2, "c": 0.5, "tau": 5}, 0.02)
    assert model.linearize(continuous=True).dead_times == pytest.approx([3, 7])
    for run in model.simulate(u), model.signals(u)["y"], model.predict(u, y):
        assert run == pytest.approx(y, abs=0.01)
    later = model.signals(u[95:], y[95:120])["y"]
    assert later == pytest.approx(model.simulate(u[95:], y[95:120]))
    assert later[7:] == pytest.approx(y[102:], abs=0.01)
    learner = model.learner(u_init=u[:103], y_init=y[:103])
    assert learner.run(u[103:202], y[103:202]) == pytest.approx(y[103:202], abs=0.01)
    nd.save(learner, tmp_path / "learner.npz")
    assert nd.load(tmp_path / "learner.npz").run(u[202:], y[202:]) == pytest.approx(
        y[202:], abs=0.01
    )


def test_a_dead_time_is_a_time_on_an_uneven_log():
    rng, (u, _) = np.random.default_rng(0), lag_record(800)
    y = response(np.r_[np.zeros(6), u[:-6]]) + 0.01 * rng.normal(size=800)
    kept = (np.arange(800) % 2 == 0) | (rng.random(800) < 0.8)
    log = pd.DataFrame({"u": u, "y": y}, np.arange(800.0))[kept]
    model = nd.identify(log.u, log.y, structure=lag())
    assert_holds(model, {"k": 2, "tau": 5}, 0.01)
    assert np.std(model.simulate(log.u) - log.y) < 0.012


def test_a_part_of_a_sample_that_is_left_of_a_dead_time_is_pointed_out():
    u, y = TANKS._replace(sample_time=2.0).record(1200)
    with pytest.warns(nd.AccuracyWarning, match=r"the equations by a time of about (1\.[4-9]|2)"):
        nd.identify(u[4::2], y[1:-3:2], structure=TANKS.ode(), sample_time=4.0)


def test_a_dead_time_can_be_given():
    u, y = lag_record()
    assert_holds(nd.identify(u[4:], y[:-4], structure=lag(), delay=4), {"k": 2, "tau": 5}, 0.02)
    with pytest.warns(nd.AccuracyWarning, match="y runs behind the equations"):
        assert "dead time" not in nd.identify(u[2:], y[:-2], structure=lag(), delay=0).summary()


def test_u_before_overrides_the_known_starts_of_states_that_settle():
    u, y = lag_record()
    states, starts = {"x": "(k * u - x) / tau", "total": "u"}, {"x": 0, "total": 5}
    ode = lag(states=states, outputs={"y": "x + total / 100"}, starts=starts)
    rest = (5 + np.r_[0, u.cumsum()[:-1]]) / 100
    model, expected = nd.identify(u, y + rest, structure=ode), response(u, start=1.0) + rest
    assert model.simulate(u, u_before=0.5) == pytest.approx(expected, abs=0.01)
    assert np.mean(model.interval(u, u_before=0.5), axis=0) == pytest.approx(expected, abs=0.01)
    assert model.simulate(u) == pytest.approx(response(u) + rest, abs=0.01)


def test_a_drift_is_not_taken_for_a_lag():
    u, y = lag_record()
    drift = 0.02 * np.random.default_rng(1).standard_normal(len(y)).cumsum()
    assert not nd.identify(u, y + drift, structure=lag()).report.warnings


def test_it_linearises_at_an_output_that_only_a_controller_can_hold():
    rng, x, y = np.random.default_rng(0), 0.0, []
    u = np.repeat(rng.uniform(-1, 1, 30), 10)
    for each in u:
        y.append(x + 0.01 * rng.standard_normal())
        x = odeint(lambda x, _, u=each: x - x**3 + u, x, [0, 0.2])[-1, 0]
    wells = lag(states={"y": "k * (y - y^3) + u"}, parameters={"k": 2.0})
    linear = nd.identify(u, y, structure=wells, sample_time=0.2).linearize(y=0.2, continuous=True)
    assert (linear.u[0], linear.A[0, 0]) == pytest.approx((0.2**3 - 0.2, 1 - 3 * 0.2**2), rel=0.01)


def test_starts_that_agree_on_a_wrong_valley_do_not_end_the_search():
    plant = PLANTS["two tanks"]  # with their lags exchanged, they fit nearly as well
    model = nd.identify(*plant.record(500, 123), structure=plant.ode([10, 0.1, 10]), sample_time=4)
    found = {name: each.value for name, each in model.parameters.items()}
    assert found == pytest.approx(plant.truth, rel=0.05)
