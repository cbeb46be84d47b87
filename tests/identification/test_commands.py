from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import neurodyn as nd
from tests.identification.conftest import linear_plant


@pytest.fixture(autouse=True)
def _tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["first", "second"]):
        u, y = linear_plant(300, seed)
        frame = pd.DataFrame({"time": 0.1 * np.arange(300), "Valve": u, "Level": y})
        frame.to_csv(f"{name}.csv", index=False)
    frame.round(6).iloc[np.r_[:100, 98:300]].to_csv("back.csv", index=False)
    frame[["Valve"]].to_csv("inputs.csv", index=False)
    frame.assign(time=np.arange(300), other=1.0).to_csv("slow.csv", index=False)


def test_identify_then_simulate(cli, tmp_path):
    plots = ["--plot", "fit.png", "--residual-plot", "residuals.svg"]
    found = cli("identify", "first.csv", "--test", "second.csv", "--out", "plant.npz", *plots)
    assert found.status == 0
    assert "Model of Level from Valve (300 samples, sample time 0.1)" in found.out
    assert "fit 100.00%" in found.out
    assert (tmp_path / "fit.png").stat().st_size > 10_000
    assert "with Valve" in (tmp_path / "residuals.svg").read_text()

    expected = linear_plant(300, seed=1)[1]
    assert "fit 100.00%" in cli("simulate", "plant.npz", "second.csv", "--out", "run.csv").out
    assert list(pd.read_csv("run.csv")) == ["time", "Level_simulated"]
    unscored = cli("simulate", "plant.npz", "inputs.csv", "--out", "-", "--plot", "run.png")
    assert np.array(unscored.out.split()[1:], float) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("n_measured", [0, 10])
def test_outputs_that_are_too_few_to_score_still_set_the_start(cli, linear_model, n_measured):
    nd.save(linear_model, "plant.npz")
    u, y = (signal[100 if n_measured else 0 :] for signal in linear_plant(300))
    pd.DataFrame({"u": pd.Series(u), "y": pd.Series(y[:n_measured])}).to_csv(
        "plan.csv", index=False
    )
    outcome = cli("simulate", "plant.npz", "plan.csv", "--out", "run.csv", "--plot", "run.svg")
    assert f"started from {'the first measurements' if n_measured else 'rest'}" in outcome.out
    assert pd.read_csv("run.csv")["y_simulated"].to_numpy() == pytest.approx(y, abs=1e-5)
    assert "Free run on plan.csv" in Path("run.svg").read_text()


def test_an_untidy_table_is_identified_and_answered_row_for_row(cli):
    log = pd.read_csv("first.csv").iloc[np.r_[:150, 149:300]]
    log = log.assign(Level=log["Level"].mask(log.index == 7), time=(1000 * log["time"]).round())
    log.rename(columns={"time": "Time (ms)"}).to_csv("log.csv", index=False)
    found = cli("identify", "log.csv", "--structure", "linear", "--out", "plant.npz")
    assert "log.csv was put on a grid of step 0.1: 1 repeated stamp merged" in found.err
    assert "fit 100.00%" in cli("simulate", "plant.npz", "log.csv", "--out", "run.csv").out
    np.testing.assert_array_equal(pd.read_csv("run.csv")["Time (ms)"], log["time"])


def test_a_plan_starts_from_the_latest_measurements(cli, linear_model):
    nd.save(linear_model, "plant.npz")
    u, y = linear_plant(300)
    y = y + 100 * linear_model.simulate(np.arange(300) == 195)  # a knock that was not recorded
    pd.DataFrame({"u": pd.Series(u), "y": pd.Series(y[:210])}).to_csv("plan.csv", index=False)
    outcome = cli("simulate", "plant.npz", "plan.csv", "--init", 10, "--out", "-")
    assert "The last 90 rows start from the latest" in outcome.err
    assert np.array(outcome.out.split()[211:], float) == pytest.approx(y[210:], abs=1e-2)


def test_sparse_measurements_start_a_plan_too_and_its_interval_is_written(cli, linear_model):
    nd.save(linear_model, "plant.npz")
    u, y = linear_plant(300)
    y = y + 100 * linear_model.simulate(np.arange(300) == 195)
    sparse = np.where(np.isin(np.arange(300), [200, 202, 204]), y, np.nan)
    pd.DataFrame({"u": u, "y": sparse}).to_csv("plan.csv", index=False)
    options = "--level", 0.9, "--out", "run.csv", "--plot", "run.svg"
    assert "The last 95 rows" in cli("simulate", "plant.npz", "plan.csv", *options).out
    run = pd.read_csv("run.csv")[205:]
    assert run["y_simulated"].to_numpy() == pytest.approx(y[205:], abs=1e-2)
    assert ((run["y_low"] < run["y_simulated"]) & (run["y_simulated"] < run["y_high"])).all()
    assert "90% interval" in Path("run.svg").read_text()


def test_a_run_starts_from_the_input_before_its_first_row(cli, linear_model):
    nd.save(linear_model, "plant.npz")
    pd.DataFrame({"u": np.ones(20)}).to_csv("held.csv", index=False)
    outcome = cli("simulate", "plant.npz", "held.csv", "--u-before", 1, "--out", "-")
    assert np.array(outcome.out.split()[1:], float) == pytest.approx(2, abs=1e-4)


def test_the_command_gives_transfer_functions_and_their_plots(cli):
    plots = "--step-plot", "step.svg", "--bode-plot", "bode.svg"
    found = cli("identify", "first.csv", "--transfer-functions", "--at", 0.5, *plots)
    assert "Valve to Level: gain 2 " in found.out
    assert "Level from Valve: (" in found.out
    assert "Unit step of Valve" in Path("step.svg").read_text()
    assert "phase" in Path("bode.svg").read_text()


@pytest.mark.parametrize(
    ("columns", "options", "word"),
    [("u y other", [], "other left out"), ("a b c", ["--output", "b"], "a, c taken as inputs")],
)
def test_no_column_is_dropped_or_given_a_role_without_a_word(cli, columns, options, word):
    signals = *linear_plant(300), linear_plant(300, seed=5)[0]
    pd.DataFrame(np.transpose(signals), columns=columns.split()).to_csv("three.csv", index=False)
    assert word in cli("identify", "three.csv", "--structure", "linear", *options).err


@pytest.mark.parametrize("name", ["sin_50_50_run_2", "single_step"])
def test_a_real_heater_log_is_taken_as_it_is(cli, data, name):
    log = data(f"logs/tclab/{name}.csv")
    options = "--input", "Q1", "--output", "T1", "--structure", "linear", "--order", 2
    assert cli("identify", log, *options, "--out", "plant.npz").status == 0
    assert nd.load("plant.npz").sample_time == 1
    assert "T1: RMSE" in cli("simulate", "plant.npz", log).out


def test_several_files_are_separate_experiments(cli):
    assert "600 samples in 2 experiments" in cli("identify", "first.csv", "second.csv").out


def test_scores_stand_beside_the_linear_baseline(cli, duffing_model, duffing_test):
    nd.save(duffing_model, "plant.npz")
    np.savez("test.npz", u=duffing_test[0], y=duffing_test[1])
    outcome = cli("simulate", "plant.npz", "test.npz", "--horizon", 3, "--plot", "ahead.png")
    assert "Prediction 3 ahead" in outcome.out
    assert "linear baseline: RMSE" in outcome.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["identify", "slow.csv"], "--input and --output"),
        (["identify", "first.csv", "slow.csv"], "sample times must be the same"),
        (
            ["identify", "first.csv", "--input", "valve", "--output", "VALVE"],
            "both input and output",
        ),
        (["identify", "first.csv", "--out", "first.csv"], "first.csv"),
        (["identify", "first.csv", "--plot", "fit.txt"], "not a picture's name"),
        (["identify", "first.csv", "--test", "second.csv", "--init", 300], "lower --init"),
        (["identify", "first.csv", "--at", 1, "--at", 2], "--at once for each of Valve"),
        (["simulate", "first.csv", "first.csv"], "first.csv"),
        (
            ["simulate", "plant.npz", "inputs.csv", "--input", "valve", "--horizon", 2],
            "needs measured",
        ),
        (["identify", "first.csv", "--sample-time", 1e-3], "If their units differ"),
        (
            ["identify", "first.csv", "--test", "back.csv"],
            "back.csv, row 102: time goes from 9.9 to 9.8",
        ),
    ],
)
def test_a_mistake_gives_one_line(cli, linear_model, arguments, message):
    nd.save(linear_model, "plant.npz")
    outcome = cli(*arguments)
    assert outcome.status == 1
    assert message in outcome.err
    assert outcome.err.count("\n") == 1
