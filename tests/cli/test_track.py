import io
from pathlib import Path

import numpy as np
import pytest
from scipy.io import loadmat

from neurodyn.io import read_problem, read_stacks
from neurodyn.plots.zeroing import plot_comparison
from tests.tracking.simulation.examples import SOLUTIONS, VALUES


@pytest.fixture
def samples(tmp_path):
    t = np.linspace(0, 2, 41)
    np.savez(
        tmp_path / "run.npz", t=t, **{name: f(t) for name, f in zip("ABC", VALUES, strict=True)}
    )
    return tmp_path / "run.npz"


def test_demo_writes_the_solution_a_plot_and_a_summary(cli, tmp_path):
    status, out, err = cli(
        "track", "example-4.1", "--out", tmp_path / "x.csv", "--plot", tmp_path / "x.png"
    )
    assert (status, err) == (0, "")
    assert "settles at t = 1.11503" in out
    t, stacks = read_stacks(tmp_path / "x.csv")
    np.testing.assert_allclose(stacks["X"][t > 1.116], SOLUTIONS["ex41"](t[t > 1.116]), atol=1e-9)
    assert (tmp_path / "x.png").read_bytes().startswith(b"\x89PNG")


def test_samples_are_solved_at_every_time_unless_a_glide_is_asked_for(cli, samples, tmp_path):
    np.save(tmp_path / "start.npy", np.ones((2, 2)))
    for options, first in [
        ([], [0, -1, 1, 0]),
        (["--deadline", 1], [0, 0, 0, 0]),
        (["--x0", "[[1, 2], [3, 4]]", "--gain", 5], [1, 2, 3, 4]),
        (["--x0", tmp_path / "start.npy"], [1, 1, 1, 1]),
    ]:
        status, out, err = cli("track", samples, "--out", "-", *options)
        table = np.loadtxt(io.StringIO(out), delimiter=",", skiprows=1)
        assert (status, "41, from t = 0 to 2" in err) == (0, True)
        np.testing.assert_allclose(table[0, 1:5], first, atol=1e-12)
        np.testing.assert_allclose(
            table[-1, 1:5], SOLUTIONS["ex41"](table[-1:, 0]).ravel(), atol=1e-9
        )


def test_comparison_at_equal_effort(cli, tmp_path):
    files = ["--out", tmp_path / "x.mat", "--plot", tmp_path / "x.svg"]
    status, out, _ = cli("track", "example-4.2", "--x0", 0, "--compare", "--match", "peak", *files)
    assert status == 0
    assert out.split("tunable")[1].split()[:2] == ["0.1667", "5.672"]
    assert loadmat(tmp_path / "x.mat")["X_sign_bi_power"].shape == (3, 2, 1001)


def test_repeated_activations_are_compared_and_x0_none_solves_every_sample(cli):
    out = cli("track", "example-4.1", "--activation", "sbp", "--activation", "tunable:r=0.3").out
    assert "tunable:r=0.3" in out
    assert "linear" not in out
    assert "glide" not in cli("track", "example-4.1", "--x0", "none").out


def test_plots_mark_the_predicted_settling_time_on_a_log_scale():
    problem = read_problem("example-4.1", start=3, step=1e-4, stop=6, deadline=0.5)
    for figure in (problem.track().plot(), plot_comparison(problem.compare(["sbp", "tunable"]))):
        panel = figure.axes[1]
        assert panel.get_yscale() == "log"
        assert [3.5, 3.5] in [list(line.get_xdata()) for line in panel.lines]
        assert len(panel.lines[0].get_xdata()) < 5000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["missing.toml"], "The bundled problems are example-4.1"),
        (["example-4.1", "--step", 1e-12], "memory"),
        (["example-4.1", "--gain", -1], "gain must be above 0"),
        (["example-4.1", "--gain", 1, "--deadline", 1], "not both"),
        (["example-4.1", "--x0", "[[1, 2, 3]]"], "x0 has shape"),
        (["example-4.1", "--activation", "relu"], "activation must be one of"),
        (["example-4.1", "--equation", "riccati"], "needs Q"),
        (["example-4.1", "--match", "noise"], "--match must be one of"),
        (["example-4.1", "--plot", "x.doc"], "not a picture"),
        (["example-4.1", "--out", "nowhere/x.csv"], "folder does not exist"),
    ],
)
def test_a_mistake_gives_one_line(cli, options, message):
    status, out, err = cli("track", *options)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err


def test_the_input_is_never_overwritten(cli, samples):
    before = samples.read_bytes()
    assert cli("track", samples, "--out", samples).status == 1
    assert samples.read_bytes() == before


def test_a_run_resumed_in_mid_glide_gives_the_same_solutions(cli, tmp_path):
    state, whole, rest = (tmp_path / f"{name}.npz" for name in ("state", "whole", "rest"))
    cli("track", "example-4.1", "--out", whole)
    cli("track", "example-4.1", "--stop", 0.5, "--save", state)
    status, out, _ = cli("track", "example-4.1", "--resume", state, "--save", state, "--out", rest)
    assert status == 0
    assert "settles at t = 1.11503" in out
    np.testing.assert_allclose(np.load(rest)["X"], np.load(whole)["X"][251:], atol=1e-12)
    for options, message in [
        ([], "no sample is later"),
        (["--gain", 2], "saved tracker's settings"),
        (["--equation", "inverse"], "InverseTracker"),
    ]:
        assert message in cli("track", "example-4.1", "--resume", state, *options).err


def test_x0_may_be_a_path_with_a_drive_letter(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path if tmp_path.drive else Path("C:")
    folder.mkdir(exist_ok=True)
    np.save(folder / "x0.npy", [[1.0, 2], [3, 4]])
    np.savez(folder / "starts.npz", first=np.eye(2), second=[[1.0, 2], [3, 4]])
    for x0 in folder / "x0.npy", folder / "starts.npz:second":
        assert cli("track", "example-4.1", "--x0", x0, "--out", "x.npz").status == 0
        np.testing.assert_array_equal(read_stacks("x.npz")[1]["X"][0], [[1, 2], [3, 4]])


def test_the_summary_gives_unix_times_in_full(cli, tmp_path):
    t = 1.8e9 + np.arange(41) / 8
    np.savez(tmp_path / "run.npz", t=t, A=np.ones((41, 1, 1)), B=np.ones((1, 1)), C=np.ones((1, 1)))
    out = cli("track", tmp_path / "run.npz", "--x0", 0, "--deadline", 1.5).out
    assert "from t = 1800000000 to 1800000005" in out
    assert "settles at t = 1800000001.5" in out
