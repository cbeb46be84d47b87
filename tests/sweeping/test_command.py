from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import neurodyn as nd
from neurodyn.sweeping import _jobs as jobs
from neurodyn.sweeping._jobs import parse_assignments


@pytest.fixture
def sweep(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda line: cli("sweep", "--workers", "1", *line.split())


@pytest.fixture
def plant(tmp_path):
    rng = np.random.default_rng(0)
    u, noise = rng.standard_normal(600), rng.standard_normal((2, 600))
    near, far = (np.convolve(u, taps)[:600] for taps in ([0, 1, 0.5], [0, 0, 0, 0, 0, 2]))
    frame = pd.DataFrame({"u": u, "near": near + 0.01 * noise[0], "far": far + 0.01 * noise[1]})
    frame.to_csv(tmp_path / "plant.csv", index=False)
    return frame


def test_track_gives_the_settling_times_of_the_law(sweep, tmp_path):
    line = "track example-4.1 --set gain=1,4 --set stop=2 --out t.csv --plot t.png"
    assert sweep(line).status == 0
    table = pd.read_csv("t.csv")
    assert table["settling_time"][0] == pytest.approx(4 * table["settling_time"][1])
    assert (table["worst_settled_residual"] < 1e-9).all()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["t.csv", "t.png"]


def test_monte_carlo_gives_the_stationary_spread_of_the_linear_law(sweep):
    line = "zeroing example-4.1 --set activation=linear --set gain=8,32 --set white=0.1 --seeds 8"
    status, out, _ = sweep(f"{line} --out t.csv")
    assert status == 0
    assert "steady_residual_std" in out
    means = pd.read_csv("t.csv").groupby("gain")["steady_residual"].mean()
    np.testing.assert_allclose(means, np.sqrt(4 * 0.1**2 / (2 * means.index)), rtol=0.08)


def test_filter_of_each_column_needs_enough_taps(sweep, plant):
    line = "filter plant.csv --input u --each all --set taps=3,6 --models fleet --out t.mat"
    assert sweep(line).status == 0
    assert sweep(line.replace(".mat", ".csv")).status == 0
    table = pd.read_csv("t.csv")
    assert table["column"].tolist() == ["near", "near", "far", "far"]
    assert (table["final_attenuation_db"] > 30).tolist() == [True, True, False, True]
    np.testing.assert_allclose(
        nd.load(f"fleet/{table['model'][0]}").weights, [0, 1, 0.5], atol=0.01
    )


def test_forecast_of_each_column_equals_the_library(sweep, plant):
    assert sweep("forecast plant.csv --models fleet --out t.csv").status == 0
    table, alone = pd.read_csv("t.csv"), nd.Forecaster()
    assert table["column"].tolist() == list(plant)
    errors = (alone.run(plant["near"]) - plant["near"])[120:]
    assert table["rmse"][1] == pytest.approx(np.sqrt(np.mean(errors**2)))
    saved = nd.load(f"fleet/{table['model'][1]}")
    np.testing.assert_allclose(np.ravel(saved.forecast(3)), alone.forecast(3))


def test_identify_scores_each_order_on_a_test_record(sweep, plant):
    line = "identify plant.csv --input u --output near --set structure=linear --set order=1:2"
    # With a dead time of one sample, a single state would be enough.
    assert sweep(f"{line} --set delay=0 --test plant.csv --out t.csv").status == 0
    low, right = pd.read_csv("t.csv")["test_rmse"]
    assert right == pytest.approx(0.01, rel=0.2)
    assert low > 5 * right


def test_one_bad_file_does_not_lose_the_fleet(sweep, plant, tmp_path):
    (tmp_path / "bad.csv").write_text("u,near\n1,2\n3,oops\n")
    status, _, err = sweep("filter bad.csv plant.csv --input u --output near --out t.csv")
    table = pd.read_csv("t.csv")
    assert status == 1
    assert "1 of 2 jobs failed" in err
    assert "row 3" in table["failure"][0]
    assert table["final_attenuation_db"][1] > 30


def test_an_interrupted_command_resumes_unless_the_data_changed(sweep, plant, monkeypatch):
    line = "filter plant.csv --input u --output near --set taps=1:3 --out t.csv"
    real = jobs.JOBS["filter"]

    def interruptible(options, file, taps):
        if taps == 3 and Path("interrupt").exists():
            raise KeyboardInterrupt
        return jobs._filter(options, file, taps=taps)

    monkeypatch.setitem(jobs.JOBS, "filter", real._replace(run=interruptible))
    Path("interrupt").touch()
    assert "t.csv.journal" in sweep(line).err
    Path("interrupt").unlink()
    (2 * plant).to_csv("plant.csv", index=False)
    assert "differs in the values of file" in sweep(line).err
    plant.to_csv("plant.csv", index=False)
    assert "3, 2 of them from the journal" in sweep(line).out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("solve plant.csv", "'identify', not 'solve'"),
        ("filter absent.csv", "absent.csv"),
        ("filter -", "needs a file"),
        ("filter plant.csv --set tap=3", "'taps'"),
        ("filter plant.csv --set taps=2.5", "whole numbers"),
        ("filter plant.csv --set taps=many", "takes numbers"),
        ("filter plant.csv --set taps=5:1", "must hold from 1"),
        ("filter plant.csv --set taps=1:1e12", "must hold from 1"),
        ("filter plant.csv --set taps", "its values"),
        ("filter plant.csv --seeds 3", "--seeds does not apply"),
        ("filter plant.csv --each near", "--input"),
        ("filter plant.csv --out plant.csv", "also an input"),
        ("filter plant.csv --out t.wav", "a sweep's table"),
        ("filter plant.csv --set rule=magic", "error: No job worked. rule must be one of"),
        ("filter plant.csv --input u --each u", "no column left"),
        ("track example-9", "example-4.1"),
    ],
)
def test_mistakes_get_one_line(sweep, plant, line, message):
    status, _, err = sweep(line)
    assert status == 1
    assert message in err
    assert len(err.splitlines()) == 1


def test_ranges_end_where_they_say():
    texts = ["taps=log:1:8:6", "Step-Size=0.3:-0.1:0.1"]
    parsed = parse_assignments(texts, {"taps": int, "step_size": float})
    assert parsed == {"taps": [1, 2, 3, 5, 8], "step_size": [0.3, 0.2, 0.1]}
