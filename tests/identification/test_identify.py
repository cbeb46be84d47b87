import dataclasses
import time
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import neurodyn as nd
from benchmarks import plants
from neurodyn.identification._search import ladder, outcome
from neurodyn.identification._search.search import Search
from tests.identification.conftest import linear_plant, relative_error

QUICK = {"structure": "state-space", "order": 2, "hidden": 3, "weight_decay": 1.0}

pytestmark = pytest.mark.filterwarnings("ignore:.*extrapolating")


def test_a_linear_plant_is_recovered_exactly(linear_model):
    u, y = linear_plant(200, seed=1)
    assert linear_model.is_linear
    assert linear_model.report.chosen[0].order == 2
    assert linear_model.simulate(u) == pytest.approx(y, abs=1e-6)


def test_the_search_ends_when_a_process_model_explains_all_but_the_noise():
    u, y = linear_plant(3500)
    model = nd.identify(u, plants.with_noise(y, np.random.default_rng(1), 0.1))
    assert model.is_linear
    assert model.baseline is model
    tried = {each.structure for each in model.report.attempts}
    assert tried == {"process"}
    assert relative_error(model.simulate(u), y) < 0.01


def test_the_default_reaches_below_the_noise_on_a_nonlinear_plant():
    rng = np.random.default_rng(0)
    u, y = plants.duffing(3500, rng)
    model = nd.identify(u, plants.with_noise(y, rng, 0.05))
    u, y = plants.duffing(1000, rng)
    assert relative_error(model.simulate(u, y[:50]), y) < 0.03
    assert relative_error(model.baseline.simulate(u, y[:50]), y) > 0.1


@pytest.mark.parametrize(
    ("plant", "choices"),
    [
        (plants.long_delay, {"structure": "block", "hidden": 3}),
        (plants.sign_blind, {"structure": "narx", "order": 4}),
        (plants.five_inputs_four_outputs, {**QUICK, "order": 6}),
    ],
)
def test_hard_plants_are_simulated_far_better_than_linearly(plant, choices):
    rng = np.random.default_rng(0)
    u, y = plant(3200, rng)
    model = nd.identify(u, plants.with_noise(y, rng), **choices)
    comparison = nd.identification.compare(model, *plant(1000, rng), n_init=200)
    assert (comparison.rmse() < 0.4 * comparison.rmse(comparison.linear)).all()


def test_a_measured_plant_is_simulated_far_better_than_linearly(data):
    def read(name, n):
        path = data(f"sysid/silverbox_{name}.csv")
        return np.loadtxt(path, delimiter=",", skiprows=1, max_rows=n).T

    model = nd.identify(*read("train", 8000), structure="state-space", order=3, hidden=6)
    comparison = nd.identification.compare(model, *read("test_multisine", 5000))
    assert comparison.rmse() < 1e-3 < 5e-3 < comparison.rmse(comparison.linear)  # volts


@pytest.mark.parametrize("order", [None, 1])
def test_an_unstable_plant_is_predicted_well_and_its_free_run_raises(order):
    rng = np.random.default_rng(0)
    u, y = plants.unstable_under_feedback(1000, rng)
    model = nd.identify(u, plants.with_noise(y, rng), structure="linear", order=order)
    assert np.abs(model.linearize().poles).max() == pytest.approx(1.1, abs=0.02)
    assert relative_error(model.predict(u, y, 3), y) < 0.1
    with pytest.raises(nd.DivergenceError):
        model.simulate(u, y[:50])


def test_predictions_of_an_integrator_recover_from_a_wrong_start():
    u = linear_plant(1000)[0]
    y = plants.with_noise(np.cumsum(u), np.random.default_rng(1))
    model = nd.identify(u, y, structure="linear", order=1)
    assert relative_error(model.predict(u, y + 5), y + 5, skip=500) < 0.02


def test_unequal_experiments_with_gaps_offsets_feedthrough_and_extreme_units():
    rng = np.random.default_rng(0)
    us = [1e6 * (5 + rng.standard_normal(n)) for n in (300, 90, 170)]
    truths = [1e-15 * lfilter([1, 0.5], [1, -0.7], u, zi=[1e7 * k])[0] for k, u in enumerate(us)]
    ys = [np.where(rng.random(len(y)) < 0.3, np.nan, y) for y in truths]
    model = nd.identify(us, ys, structure="linear")
    assert model.report.n_missing == sum(np.isnan(y).sum() for y in ys)
    for simulated, truth in zip(model.simulate(us, [y[:20] for y in ys]), truths, strict=True):
        assert simulated == pytest.approx(truth, rel=1e-4, abs=1e-12)
    assert pytest.approx(1e-15, rel=1e-4, abs=0) == model.linearize().D


def test_the_seed_decides_the_model_and_the_workers_do_not():
    distributed = pytest.importorskip("distributed")
    u, y = plants.duffing(3100, np.random.default_rng(0))
    y = plants.with_noise(y, np.random.default_rng(0), 0.2)
    choices = {**QUICK, "structure": "narx"}
    first = nd.identify(u, y, workers=1, **choices).weights
    assert np.array_equal(first, nd.identify(u, y, workers=3, time_budget=1e4, **choices).weights)
    assert not np.array_equal(first, nd.identify(u, y, seed=1, **choices).weights)
    settings = {"processes": False, "protocol": "tcp", "host": "127.0.0.1"}
    with distributed.LocalCluster(n_workers=1, dashboard_address=None, **settings) as cluster:
        remote = nd.identify(u, y, workers=cluster.scheduler_address, **choices)
    assert np.array_equal(first, remote.weights)


def test_the_least_time_budget_still_gives_a_model():
    u, y = linear_plant(500)
    model = nd.identify(u, np.tanh(y), time_budget=1e-6)
    assert "cut short by the time budget" in model.summary()
    assert relative_error(model.simulate(u), np.tanh(y)) < 0.5


@pytest.mark.filterwarnings("ignore::neurodyn.AccuracyWarning")
def test_a_spent_budget_costs_one_fit_for_each_output(monkeypatch):
    fits, refined = [], ladder.refined
    monkeypatch.setattr(ladder, "refined", lambda *given: fits.append(given) or refined(*given))
    u = plants.smooth_noise((3100, 4), np.random.default_rng(0))
    y = np.column_stack([np.roll(np.tanh(u[:, k % 4]), 1 + 60 * k) for k in range(12)])
    model = nd.identify(u, y, time_budget=1e-6, workers=1)
    assert len(fits) == 12
    assert model.members[0].system.n_states <= 48  # no dead time was given a state a sample
    assert np.isfinite(model.predict(u[:50], y[:50])).all()


@pytest.mark.filterwarnings("ignore::neurodyn.AccuracyWarning")
def test_a_spent_budget_still_gives_each_output_of_a_loop_a_state_and_an_honest_error():
    def record(seed):
        rng, poles = np.random.default_rng(seed), np.linspace(0.5, 0.97, 5)
        u, y = plants.smooth_noise((3100, 5), rng), 0.02 * rng.standard_normal((3101, 5))
        for k in range(3100):
            u[k] -= 0.8 * y[k]
            y[k + 1] += poles * y[k] + 0.2 * (u[k] + 0.5 * np.roll(u[k], 1))
        return u, y[:-1]

    model, (u, y) = nd.identify(*record(0), time_budget=1e-6, workers=1), record(1)
    errors = nd.identification.compare(model, u, y).rmse()
    assert (errors < 0.3 * y.std(axis=0)).all()
    assert errors == pytest.approx(model.expected_error, rel=0.5)


@pytest.mark.filterwarnings("ignore:.*tasks which were still being processed")
def test_an_interruption_keeps_the_best_model_so_far():
    u, y = plants.duffing(3100, np.random.default_rng(0))

    def interrupt(done):
        if done > 0.12:
            raise KeyboardInterrupt

    with pytest.warns(UserWarning, match="Interrupted"):
        model = nd.identify(u, y, progress=interrupt)
    assert model.report.stopped_by == "an interruption"
    assert relative_error(model.simulate(u), y) < 0.05


@pytest.mark.filterwarnings("ignore::neurodyn.AccuracyWarning")
@pytest.mark.parametrize(("growth", "is_kept"), [(1.0, True), (1.5, False)])
def test_a_network_that_runs_away_on_a_new_input_gives_way(growth, is_kept, monkeypatch):
    finished = outcome.Outcome._finished

    def spoilt(self, chosen):
        model = finished(self, chosen)  # and scored, so only a new run can show the change
        systems = [dataclasses.replace(e.system, M=growth * e.system.M) for e in model.members]
        pairs = zip(model.members, systems, strict=True)
        members = tuple(dataclasses.replace(each, system=system) for each, system in pairs)
        return model if model.is_linear else dataclasses.replace(model, members=members)

    monkeypatch.setattr(outcome.Outcome, "_finished", spoilt)
    u, y = plants.duffing(3100, np.random.default_rng(0))
    y = plants.with_noise(y, np.random.default_rng(1), 0.05)
    assert nd.identify(u, y, order=2, weight_decay=1.0, members=1).is_linear != is_kept


def test_pandas_names_and_sample_time_are_kept():
    u, y = linear_plant(300)
    index = pd.date_range("2020-01-01", periods=300, freq="250ms")
    frame = pd.DataFrame({"valve": u, "draught": np.roll(u, 77), "level": y}, index)
    model = nd.identify(frame[["valve", "draught"]], frame["level"])
    assert (model.input_names, model.sample_time) == (("valve", "draught"), 0.25)
    pd.testing.assert_series_equal(model.simulate(frame.iloc[:, ::-1]), frame["level"], atol=1e-5)
    with pytest.raises(ValueError, match="no column 'draught'"):
        model.simulate(frame[["valve", "level"]])


def test_constant_and_repeated_inputs_are_reported_and_left_out():
    u, y = linear_plant(300)
    inputs = np.column_stack([np.full(300, 0.1), u, 3 - 2 * u])
    with pytest.warns(nd.AccuracyWarning) as caught:
        model = nd.identify(inputs, y)
    assert len(caught) == 2
    assert "u1 is constant" in model.summary()
    assert "u3 repeats u2" in model.summary()
    with warnings.catch_warnings(action="error"):
        assert model.simulate(inputs, y[:20]) == pytest.approx(y, abs=1e-5)
    with pytest.warns(nd.AccuracyWarning, match="u3 repeated u2 in training"):
        model.simulate(inputs * [1, 1, 0.9])


U, Y = linear_plant(100)


@pytest.mark.parametrize(
    ("u", "y", "options", "message"),
    [
        (U, Y[:-1], {}, "u has 100 samples and y has 99"),
        ([U, U], [Y, Y[1:]], {}, r"u\[1\] has 100 samples and y\[1\] has 99"),
        ([U, U], Y, {}, "u holds 2 experiments and y holds 1"),
        (U[:10], Y[:10], {}, "Too few samples"),
        ([], [], {}, "Too few samples"),
        (U, np.nan * Y, {}, "Too few samples: the output y has 0"),
        (U, Y, {"order": 50}, "Too few samples"),
        (np.r_[U[:7], np.nan, U[8:]], Y, {}, r"u\[7\] is nan"),
        (U, np.r_[np.inf, Y[1:]], {}, r"y\[0\] is inf"),
        (U, np.full(100, 0.1), {}, "output y is constant"),
        (np.ones(100), Y, {}, "Every input is constant.*u_before"),
        (U, Y, {"u_before": [1, 2]}, "u_before must give one value for each"),
        (U, Y, {"structure": "process", "hidden": 2}, "no hidden units"),
        (U[None], Y[None], {}, "transposed"),
        (U[:, None, None], Y, {}, "u has shape"),
        (U, Y, {"delay": [1, 2]}, "delay has 2 entries"),
        (U, Y, {"structure": "lstm"}, "structure must be one of"),
        (U, Y, {"time_budget": 0}, "time_budget must be above 0"),
    ],
)
def test_bad_input_is_refused_with_its_cause(u, y, options, message):
    with pytest.raises(ValueError, match=message):
        nd.identify(u, y, **options)


def test_a_budget_that_ends_before_the_last_training_gives_a_model(monkeypatch):
    train_on_all = Search._train_on_all

    def late(search):
        search.trainer.deadline = time.time() - 10
        train_on_all(search)

    monkeypatch.setattr(Search, "_train_on_all", late)
    u, y = plants.duffing(200, np.random.default_rng(0))
    model = nd.identify(u, y, order=2, hidden=2, workers=1)
    assert model.report.stopped_by == "the time budget"
    assert np.std(model.baseline.simulate(u, y[:20]) - y) < 0.5 * np.std(y)
