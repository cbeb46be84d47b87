import numpy as np
import pytest
import scipy.io
import scipy.linalg
import scipy.sparse
from numpy.testing import assert_allclose

from tests.equations.oracles import draw, stable

SYLVESTER = {"A": [[-2, 1], [0, -3]], "B": [[-1, -2], [2, -1]], "C": [[4, -4], [-4, -22]]}
X = [[1, 2], [3, 4]]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("problem.npz", **SYLVESTER)
    return tmp_path


def printed_residual(outcome):
    assert outcome.status == 0, outcome.err
    return float(outcome.out.partition("relative residual ")[2].split()[0])


def test_an_archive_is_solved_reported_and_drawn(cli, folder):
    outcome = cli("solve", "problem.npz", "--out", "X.npz", "--plot", "X.png", "--report")
    assert printed_residual(outcome) < 1e-14
    assert "A X + X B = C" in outcome.out
    assert "separation" in outcome.out
    assert_allclose(np.load("X.npz")["X"], X)
    assert (folder / "X.png").stat().st_size > 1000


@pytest.mark.parametrize(
    "arguments",
    [
        ["C.csv", "A.csv", "B.csv"],
        ["0.mtx", "1.mtx", "2.mtx"],
        ["C=2.mtx", "A.csv", "B=problem.npz:B"],
    ],
)
def test_separate_files_go_by_name_or_by_order(cli, arguments):
    for index, (name, matrix) in enumerate(SYLVESTER.items()):
        np.savetxt(f"{name}.csv", matrix, delimiter=",")
        scipy.io.mmwrite(f"{index}.mtx", scipy.sparse.coo_array(matrix))
    outcome = cli("solve", *arguments, "--out", "-")
    assert_allclose(np.loadtxt(outcome.out.splitlines(), delimiter=","), X)


def test_sparse_and_integer_variables_of_a_mat_file(cli):
    scipy.io.savemat(
        "m.mat", {"A": -scipy.sparse.eye_array(2).tocsc(), "Q": np.uint8([[2, 0], [0, 200]])}
    )
    assert cli("solve", "m.mat", "--out", "X.mat").status == 0
    assert_allclose(scipy.io.loadmat("X.mat")["X"], np.diag([1, 100]))


@pytest.mark.parametrize(
    ("kind", "names", "options"),
    [
        ("generalized", "ABCDR", []),
        ("lowrank", "ABFG", []),
        ("lyapunov", "AQE", ["--method", "sign"]),
        ("stein", "AQE", ["--equation", "stein", "--report"]),
        ("gramian", "ABE", ["--equation", "gramian"]),
    ],
)
def test_every_kind_is_solved_and_drawn(cli, rng, kind, names, options):
    matrices = {name: stable(rng, 3, complex_=True) for name in names}
    np.savez(
        "p.npz", **matrices | ({"E": np.eye(3) + 0.05 * draw(rng, 3, 3)} if "E" in names else {})
    )
    outcome = cli("solve", "p.npz", "--plot", "p.svg", *options)
    assert outcome.out.startswith(kind)
    assert printed_residual(outcome) < 1e-13


@pytest.mark.parametrize(
    ("kind", "solve"),
    [
        ("riccati", scipy.linalg.solve_continuous_are),
        ("discrete-riccati", scipy.linalg.solve_discrete_are),
    ],
)
def test_a_riccati_equation_gives_its_root_and_gain(cli, kind, solve):
    A, B, Q, R, S = [[0, 1], [2, 0]], [[0], [1]], np.eye(2), 2, [[0.5], [0]]
    np.savez("p.npz", A=A, B=B, Q=Q, R=R, S=S)
    outcome = cli("solve", "p.npz", "--equation", kind, "--out", "X.csv", "--plot", "X.png")
    assert printed_residual(outcome) < 1e-13
    assert "K =" in outcome.out
    assert_allclose(np.loadtxt("X.csv", delimiter=","), solve(A, B, Q, R, s=S), atol=1e-12)
    assert cli("solve", "p.npz", "--equation", kind, "--out", "X.npz").status == 0
    assert np.load("X.npz")["K"].shape == (1, 2)


def test_a_model_gives_its_gramian_or_its_hankel_values(cli):
    np.savez("model.npz", A=np.diag([-2, -1]), B=[[1], [0]], C=[[3, 0]])
    assert cli("solve", "model.npz").out.startswith("gramian")
    assert cli("solve", "model.npz", "--equation", "hankel", "--out", "h.csv").status == 0
    assert_allclose(np.loadtxt("h.csv"), [0.75, 0])


def test_square_matrices_that_may_be_a_model_are_solved_with_a_note(cli):
    assert "--equation gramian" in cli("solve", "problem.npz").err
    assert "--equation" not in cli("solve", "problem.npz", "--equation", "sylvester").err


def test_the_residual_is_measured_near_the_top_of_the_range(cli):
    A, C = 1e308 * np.array([[1.5, 1], [0, 1.5]]), 1e308 * np.eye(2)
    np.savez("p.npz", A=A, B=-A.T / 3 * 2, C=C / 2)
    assert printed_residual(cli("solve", "p.npz", "--equation", "sylvester", "--report")) < 1e-14


@pytest.mark.parametrize(
    ("matrices", "options", "message"),
    [
        ({"A": [[1]], "B": [[-1]], "C": [[1]]}, [], "roth"),
        ({"A": [[1]], "K": [[1]]}, [], "do not settle"),
        (SYLVESTER | {"E": X}, [], "do not settle"),
        (SYLVESTER | {"C": np.eye(2)}, [], "state-space model"),
        (SYLVESTER | {"B": [[0, 0.5], [2, 0]]}, [], "state-space model"),
        (SYLVESTER | {"C": [[1, 1]]}, [], "state-space model"),
        (SYLVESTER | {"D": X, "Q": X, "R": X}, [], "do not settle"),
        (SYLVESTER, ["--equation", "stein"], "needs Q"),
        (SYLVESTER, ["--equation", "bernoulli"], "must be one of"),
        (dict.fromkeys("ABQR", X), [], "discrete-riccati"),
        (dict.fromkeys("ABQRE", X), ["--equation", "riccati"], "takes no E"),
        (SYLVESTER, ["--method", "lu"], "must be one of"),
        (SYLVESTER, ["--out", "p.npz"], "p.npz"),
        (SYLVESTER, ["problem.npz"], "Two files hold A"),
        (SYLVESTER | {"A": [X, X]}, ["--out", "X.csv"], "several matrices"),
    ],
)
def test_a_mistake_gives_one_line(cli, matrices, options, message):
    np.savez("p.npz", **matrices)
    outcome = cli("solve", "p.npz", *options)
    assert outcome.status == 1
    assert message in outcome.err
    assert outcome.err.count("\n") == 1
