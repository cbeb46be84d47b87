"""Quadratic programs in problem files and in files of samples."""

import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_allclose

import neurodyn as nd
from benchmarks.moving import Drift, drifting_program
from neurodyn.io import read_problem, read_stacks, write_stacks

BOX = """
[time]
stop = 6
step = 0.02
[matrices]
J = "eye(2)"
H = "J.T @ J"
f = ["-2 * cos(t)", "-2 * sin(t)"]
x_max = [1, "inf if t > 2 else 0.5"]
x_min = "-x_max"
"""


def written(tmp_path, text):
    (tmp_path / "qp.toml").write_text(text)
    return tmp_path / "qp.toml"


def test_formulas_with_infinite_bounds_that_use_each_other(cli, tmp_path):
    files = "--out", tmp_path / "x.csv", "--plot", tmp_path / "x.png"
    status, out, err = cli("track", written(tmp_path, BOX), *files)
    assert (status, err) == (0, "")
    assert "active     0 to 2 constraints" in out
    with pytest.warns(UserWarning, match="left out"):
        t, stacks = read_stacks(tmp_path / "x.csv")
    free, limit = 2 * np.c_[np.cos(t), np.sin(t)], np.c_[1 + 0 * t, np.where(t > 2, np.inf, 0.5)]
    assert_allclose(stacks["X"][..., 0], free.clip(-limit, limit), atol=1e-9)
    assert_allclose(stacks["bound_multipliers"][..., 0], free - free.clip(-limit, limit), atol=1e-9)


def test_glides_comparisons_and_resuming(cli, tmp_path):
    path, state = written(tmp_path, BOX), tmp_path / "state.npz"
    assert cli("track", path, "--compare", "--match", "peak")[0] == 0
    assert cli("track", path, "--deadline", 3, "--stop", 2, "--save", state)[0] == 0
    assert cli("track", path, "--resume", state, "--out", tmp_path / "x.npz")[0] == 0
    whole = read_problem(path, deadline=3).track()
    assert_allclose(np.load(tmp_path / "x.npz")["X"], whole.X[101:], atol=1e-12)


@pytest.mark.parametrize("name", ["run.npz", "run.mat", "run.csv"])
def test_samples_with_vectors_that_move_or_not(name, tmp_path):
    t = np.arange(30) * 0.05
    H, f, A, lower, upper = drifting_program(Drift(t), 6)
    upper[10:20, 11], lower[:] = np.inf, lower[0]
    given = {"H": H, "f": f, "A": A, "lower": lower, "upper": upper, "x_max": 1 + t}
    if name == "run.csv":
        write_stacks(tmp_path / name, t, given)
    elif name == "run.npz":
        np.savez(tmp_path / name, t=t, **given | {"lower": lower[0]})
    else:
        turned = {key: np.moveaxis(each, 0, -1) for key, each in given.items()}
        scipy.io.savemat(tmp_path / name, turned | {"t": t, "lower": lower[0, :, None]})
    expected = nd.QPTracker().run(t, H, f, A, lower, upper, x_max=1 + t[:, None])
    assert_allclose(read_problem(tmp_path / name).track().X[..., 0], expected, atol=1e-9)


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ('A = [[1, 0]]\nlower = "t - 2.01"', "At t = 3.02 (sample 151): The problem is infeasible"),
        ("A = [[1, 0]]\nlower = [1, 2]", "lower must be of length 1"),
        ("A = [[1, inf]]\nlower = 0", "A is inf in row 1, column 2"),
        ('A = [[1, 0]]\nlower = "inf - inf"', "lower is nan"),
        ('A = [[1, 0]]\nlower = "eye(2)"', "lower must be a vector"),
        ("upper = 1", "there is no A"),
    ],
)
def test_a_mistake_is_one_line(more, words, cli, tmp_path):
    status, _, err = cli("track", written(tmp_path, BOX + more))
    assert status != 0
    assert words in err


def test_a_misspelt_bound_is_not_passed_over_in_silence(tmp_path):
    with pytest.warns(UserWarning, match="xmin is not used"):
        read_problem(written(tmp_path, BOX.replace("x_min", "xmin")))
