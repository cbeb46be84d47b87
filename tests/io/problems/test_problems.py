import numpy as np
import pytest
import scipy.linalg as sl
from numpy.testing import assert_allclose
from scipy.io import savemat

from neurodyn.errors import SingularEquationError, SingularityWarning
from neurodyn.io.problems import _problem as problem_module
from neurodyn.io.problems import read_problem
from neurodyn.tracking import simulation
from tests.tracking.simulation.examples import SOLUTIONS, VALUES
from tests.zeroing.golden import GOLDEN

TIME = "[time]\nstop = 1\nstep = 0.05\n"
MATRICES = """
[matrices]
A = [["0.5 + 0.1 * sin(t)", 0.2], ["-0.1 * t", 0.4]]
B = "A.T + eye(2)"
C = [[1, "t"], [0, 2]]
D = "diag(2, 3 + t)"
J = "[[A, C]]"
Q = "C @ C.T"
R = "D"
"""


@pytest.fixture
def toml(tmp_path):
    def write(text):
        (tmp_path / "problem.toml").write_text(text)
        return tmp_path / "problem.toml"

    return write


@pytest.mark.parametrize(("name", "case"), [("example-4.1", "ex41"), ("example-4.2", "ex42")])
def test_bundled_examples_follow_their_reference_paths(name, case):
    problem, golden = read_problem(name, step=0.01), GOLDEN["znn"][f"{case}_fixed"]["activations"]
    track = problem.track()
    assert_allclose(track.X[50], golden["tunable"]["X_at_0.5"], rtol=1e-8)
    assert_allclose(track.X[120:], SOLUTIONS[case](track.times[120:]), atol=1e-9)
    assert track.settling_time == pytest.approx(golden["tunable"]["settling_time"])
    assert_allclose(
        problem.compare(["linear"])["linear"].X[50], golden["linear"]["X_at_0.5"], rtol=1e-8
    )
    run = simulation.continuous(problem.for_simulation(), x0=track.X[0], activation="tunable")
    assert_allclose(run.X, track.X, atol=1e-9)


@pytest.mark.parametrize(
    ("equation", "solve"),
    [
        ("sylvester", sl.solve_sylvester),
        ("linear-system", sl.solve),
        ("inverse", sl.inv),
        ("pseudo-inverse", sl.pinv),
        ("lyapunov", lambda A, Q: sl.solve_continuous_lyapunov(A, -Q)),
        ("stein", sl.solve_discrete_lyapunov),
        (
            "generalized-sylvester",
            lambda A, B, C, D, R: sl.solve(np.kron(A, B.T) + np.kron(C, D.T), R.ravel()).reshape(
                2, 2
            ),
        ),
        ("riccati", sl.solve_continuous_are),
        ("discrete-riccati", sl.solve_discrete_are),
        ("square-root", sl.sqrtm),
    ],
)
def test_every_family_from_a_file_matches_scipy(toml, equation, solve):
    path = toml(f'equation = "{equation}"\n{TIME}{MATRICES}')
    problem = read_problem(path)
    expected = np.array([solve(*sample) for sample in zip(*problem.stacks(), strict=True)])
    assert_allclose(problem.track().X, expected, atol=1e-8)
    glide = read_problem(path, x0=1.05 * np.real(expected[0]), deadline=0.5).track()
    assert np.abs(glide.X[2] - expected[2]).max() > 1e-6
    assert_allclose(glide.X[10:], expected[10:], atol=1e-8)


@pytest.mark.parametrize(
    ("matrices", "X"), [('q = 2\nA = "q"\nB = 1\nC = 6', 2), ("A = 2\nb = 6", 3)]
)
def test_a_small_letter_is_a_helper_or_a_coefficient_as_fits(toml, matrices, X):
    assert_allclose(read_problem(toml(f"{TIME}[matrices]\n{matrices}")).track().X, X)


def test_own_equation_follows_the_root_near_its_start(toml):
    path = toml(f'residual = "X @ X - (1 + t) * Q"\n{TIME}{MATRICES}[tracker]\nx0 = "-eye(2)"')
    track = read_problem(path, deadline=0.2).track()
    assert_allclose(track.X[0], -np.eye(2))
    assert_allclose(track.X[-1], -sl.sqrtm([[4, 4], [4, 8]]), rtol=1e-9)


def test_own_equation_from_a_guess_can_be_complex_and_compared(toml):
    problem = read_problem(toml(f'residual = "X^3 - exp(1j * t) * 8"\n{TIME}'), guess=1)
    assert_allclose(problem.track().X.ravel(), 2 * np.exp(1j * problem.times / 3), rtol=1e-9)
    tracks = problem.compare(["linear", "sbp"], match="peak")
    assert [track.residual[0] for track in tracks.values()] == pytest.approx([7, 7])


@pytest.mark.parametrize("suffix", [".npz", ".mat"])
def test_samples_with_uneven_times_and_a_constant(tmp_path, suffix):
    t, B = np.linspace(0, 1, 30) ** 2, np.diag([2.0, 3.0])
    A, C, path = VALUES[0](t), VALUES[2](t), tmp_path / f"run{suffix}"
    if suffix == ".npz":
        np.savez(path, t=t, A=A, B=B, C=C)
    else:
        savemat(path, {"t": t, "A": np.moveaxis(A, 0, 2), "B": B, "C": np.moveaxis(C, 0, 2)})
    X = read_problem(path).track().X
    assert_allclose(A @ X + X @ B, C, atol=1e-9)
    assert_allclose(simulation.continuous(read_problem(path).for_simulation()).exact, X, atol=1e-9)


def test_formulas_can_build_on_a_data_file(toml, tmp_path):
    K = np.array([[2.0, 1.0], [0.0, 3.0]])
    savemat(tmp_path / "model.mat", {"K": K})
    path = toml(f'equation = "inverse"\ndata = "model.mat"\n{TIME}[matrices]\nA = "(1 + t) * K"')
    assert_allclose(read_problem(path).track().X[-1], sl.inv(2 * K), atol=1e-10)
    np.savez(tmp_path / "run.npz", t=[0, 1, 3], K=[K, 2 * K, 3 * K])
    path = toml('equation = "inverse"\ndata = "run.npz"\n[matrices]\nA = "K + t * eye(2)"')
    assert_allclose(read_problem(path).track().X[-1], sl.inv(3 * K + 3 * np.eye(2)), atol=1e-10)


def test_times_include_the_stop_and_accept_formulas(toml):
    assert read_problem("example-4.1", stop=0.3, step=0.1).times.tolist() == [0, 0.1, 0.2, 0.3]
    path = toml('[time]\nstart = -1\nstop = "2 * pi"\nsamples = 7\n[matrices]\nJ = [[1, "t"]]')
    assert_allclose(read_problem(path).times, np.linspace(-1, 2 * np.pi, 7))


def test_chunks_change_nothing_and_errors_count_from_the_first_sample(toml, monkeypatch):
    whole = read_problem("example-4.1", stop=2).track()
    monkeypatch.setattr(problem_module, "_CHUNK_ENTRIES", 40)
    assert_allclose(read_problem("example-4.1", stop=2).track().X, whole.X, atol=1e-12)
    path = toml('equation = "inverse"\n[time]\nstop = 2\nstep = 0.01\n[matrices]\nA = "1 - t"')
    with pytest.raises(SingularEquationError, match=r"t = 1 \(sample 100\)"):
        read_problem(path).track()
    with pytest.warns(SingularityWarning, match=r"t = 1\.002"):
        read_problem(path, step=0.003).track()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{TIME}[matrices]\nJ = sin(t)", "not valid TOML"),
        ("[matrices]\nJ = 1", r"needs \[time\]"),
        (f"{TIME}samples = 5\n[matrices]\nJ = 1", "step or samples, not both"),
        ("[time]\nstop = -1\nstep = 1\n[matrices]\nJ = 1", "stop must be above"),
        ("[time]\nstop = 1\nstep = 0\n[matrices]\nJ = 1", "step must be above 0"),
        ("[time]\nstop = 1e6\nstep = 1e-9\n[matrices]\nJ = 1", "memory"),
        ("[time]\nstop = 1e300\nstep = 1e-300\n[matrices]\nJ = 1", "memory"),
        ('[time]\nstop = 1\nsamples = 10000000\n[matrices]\nJ = "t * eye(500)"', "memory"),
        (f"{TIME}[matrices]\nJ = 1\n[tracker]\ngian = 2", "Did you mean gain"),
        (f"gain = 2\n{TIME}[matrices]\nJ = 1", r"under \[tracker\]"),
        (f"A = 2\n{TIME}", r"under \[matrices\]"),
        (f"{TIME}[matrices]\nJ = 1\ndeadline = 2", r"under \[tracker\]"),
        (f"{TIME}[matrices]\nA = 1\nQ = 1", "one of lyapunov, stein"),
        (f'equation = "stein"\n{TIME}[matrices]\nA = 1', "needs Q"),
        (f'{TIME}[matrices]\nJ = "omega * t"\nOmega = 2', "Did you mean Omega"),
        (f'{TIME}[matrices]\nJ = "K"\nK = "J"', "depends on itself"),
        (f"{TIME}[matrices]\nJ = 1\nt = 2", "already taken"),
        (f'{TIME}[matrices]\nJ = [[1, "log(0.5 - t)"]]', "J is -inf in row 1, column 2 at t = 0.5"),
        (f'residual = "X - A"\n{TIME}[matrices]\nA = 1', "guess, or x0"),
        (f'residual = "A"\n{TIME}[matrices]\nA = 1', "unknown X"),
        (f'equation = "square-root"\n{TIME}[matrices]\nA = 1\n[tracker]\ngain = 2', "needs x0"),
        (
            f'equation = "inverse"\n{TIME}[matrices]\nA = 1\n[tracker]\ndamping = 2',
            "damping applies",
        ),
    ],
)
def test_mistakes_in_a_file_are_named(toml, text, message):
    with pytest.raises(ValueError, match=message):
        read_problem(toml(text)).track()
