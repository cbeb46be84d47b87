"""The simulations on every family, and on a residual of the user's own."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp

import neurodyn as nd
from benchmarks.moving import EXAMPLES, Drift
from neurodyn.tracking import simulation as sim
from neurodyn.tracking import tracker_named
from neurodyn.tracking.simulation import Noise, Problem

TS = np.arange(101) / 200
every_family = pytest.mark.parametrize("name", EXAMPLES)


def moving(name):
    """Return a problem, its samples, and a start near its solution."""
    stacks = EXAMPLES[name].make(Drift(TS), 3, 2)
    samples = list(zip(*stacks, strict=True))
    x0 = 1.1 * EXAMPLES[name].solve(*samples[0])
    functions = [
        lambda ts, i=i: EXAMPLES[name].make(Drift(ts), 3, 2)[i] for i in range(len(stacks))
    ]
    return Problem(name, *functions, ts=TS, vectorized=True), samples, x0


def kepler(t, anomaly, eccentricity):
    return anomaly - eccentricity * np.sin(anomaly) - t


@every_family
def test_the_residual_of_the_continuous_network_follows_the_disturbed_law(name):
    problem, samples, x0 = moving(name)
    run = sim.continuous(problem, x0=x0, gain=4.0, noise=Noise(bias=0.02))
    assert_allclose(run.exact, [EXAMPLES[name].solve(*each) for each in samples], atol=1e-9)
    measure = tracker_named(name)().residual_matrix
    E = np.array([measure(x, *each) for x, each in zip(run.X, samples, strict=True)])
    assert_allclose(run.E, E, atol=1e-12)
    assert_allclose(E, 0.005 + np.multiply.outer(np.exp(-4 * TS), E[0] - 0.005), atol=1e-8)


@every_family
def test_schemes_and_the_right_hand_side_approach_the_continuous_network(name):
    problem, _, x0 = moving(name)
    options = {"gain": 2.0, "integral": 1.0}
    exact = sim.continuous(problem, x0=x0, **options).X
    euler, ab3 = (
        abs(sim.discrete(problem, x0=x0, scheme=scheme, **options).X - exact).max()
        for scheme in ("euler", "ab3")
    )
    assert 4 * ab3 < euler < 0.01 * abs(exact).max()
    f, state = sim.right_hand_side(problem, **options), np.append(x0, 0 * x0)
    end = solve_ivp(f, (0, TS[20]), state, rtol=1e-8, atol=1e-10).y[: x0.size, -1]
    assert_allclose(end, exact[20].ravel(), atol=1e-6)


@every_family
def test_the_gradient_network_descends_and_extrapolation_is_close(name):
    problem, samples, x0 = moving(name)
    frozen = Problem(name, *(each[None] for each in samples[0]))
    measure, turn = (
        tracker_named(name)().residual_matrix,
        np.sin(np.arange(x0.size)).reshape(x0.shape),
    )
    turn = turn + turn.T if "riccati" in name else turn
    ahead, behind = (np.sum(measure(x0 + h * turn, *samples[0]) ** 2) / 2 for h in (1e-6, -1e-6))
    moved = sim.gradient_network(frozen, [0, 1e-6], x0=x0).X[1] - x0
    assert np.sum(moved * turn) / 1e-6 == pytest.approx((behind - ahead) / 2e-6, rel=1e-3)
    run = sim.solve_then_extrapolate(problem, points=4)
    assert run.error[4:].max() < 1e-5 * abs(run.exact).max()


@pytest.mark.parametrize("simulate", [sim.continuous, sim.discrete])
def test_noise_keeps_a_riccati_solution_symmetric(simulate):
    A, B, S = [[0, 1], [2, 0]], [[0], [1]], [[0.1], [0]]
    problem = Problem(nd.RiccatiTracker, A, B, np.eye(2), 1.0, S, ts=np.arange(4000) / 200)
    run = simulate(problem, x0=None, gain=20.0, noise=Noise(white=0.05))
    assert_allclose(run.exact[0], scipy.linalg.solve_continuous_are(A, B, np.eye(2), 1, s=S))
    assert_array_equal(run.X, run.X.mT)
    assert_allclose(run.E.std(axis=0), 0.05 / np.sqrt(40), rtol=0.15)
    run = simulate(problem, TS, x0=None, noise=Noise(coefficients=1e-4, measurement=1e-3))
    assert 0 < run.error.max() < 0.1
    with pytest.raises(ValueError, match="x0 is not stabilising"):
        simulate(problem)


@pytest.mark.parametrize(("scheme", "order"), [("euler", 1), ("taylor_zhang", 2), ("ab4", 4)])
def test_a_scheme_has_its_order_on_a_residual_of_ones_own(scheme, order):
    problem = Problem(kepler, lambda t: 0.3 + 0.1 * np.sin(t), guess=0.1)
    coarse, fine = (
        sim.discrete(problem, np.arange(0, 3, step), x0=None, scheme=scheme, gain=10.0)
        for step in (0.01, 0.005)
    )
    assert fine.X.shape == (600,)
    assert np.log2(coarse.error[200:].max() / fine.error[400:].max()) == pytest.approx(
        order, abs=0.2
    )


def test_laws_are_compared_and_drawn_on_a_complex_residual_of_ones_own():
    from neurodyn.plots.zeroing import plot_comparison

    problem = Problem(
        lambda t, z: z + 0.2 * z.conj() ** 2 - np.exp(1j * t * np.array([1, 2])), guess=[1j, 1j]
    )
    runs = sim.compare(problem, 4 * TS, x0=0.0, activations=["linear", "tunable"])
    assert_allclose(runs["linear"].E, -np.exp(-4 * TS)[:, None] * np.ones(2), atol=1e-12)
    assert runs["tunable"].error[-1] < 1e-12
    assert plot_comparison(runs).axes
    assert runs["tunable"].plot().axes
    assert sim.gradient_network(problem, 4 * TS, gain=100.0).error[-1] < 0.1
    assert sim.discrete(problem, 4 * TS, gain=10.0, scheme="ab2").error[-1] < 1e-3


def test_vectors_stay_vectors_and_damping_is_part_of_the_problem():
    problem = Problem("linear-system", np.diag([1.0, 2.0]), lambda t: [t, 1], ts=TS)
    run = sim.discrete(problem, gain=100.0, noise=Noise(bias=[1.0, 0.0]))
    assert_allclose(run.X[-1], [0.51, 0.5])
    damped = Problem("pseudo-inverse", lambda t: [[t, 0.0]], damping=0.5, ts=TS)
    assert_allclose(sim.discrete(damped, gain=100.0).X[-1], [[1], [0]], atol=1e-3)


def test_a_quadratic_program_is_simulated_through_changes_of_its_active_set():
    def f(t):
        return [-2 * np.sin(2 * t), -np.cos(t), 0.3]

    ts, H, A = np.arange(300) / 100, np.diag([1.0, 2, 1]), [[1.0, 1, 1], [1, -1, 0]]
    program = H, f, A, [0.5, -np.inf], lambda t: [0.5, 0.2 + 0.1 * t], None, 0.6
    tracker, problem = nd.QPTracker(), Problem("qp", *program, ts=ts)
    x = tracker.run(ts, *program)
    assert len(np.unique(tracker.report.active_bounds, axis=0)) > 1
    run = sim.continuous(problem, activation="tunable", deadline=0.5)
    assert_allclose(run.X[50:, :3], x[50:], atol=2e-4)
    assert_allclose(run.exact[:, 3:5], tracker.report.multipliers, atol=1e-3)
    run = sim.discrete(problem, gain=40.0, integral=400.0, noise=Noise(bias=0.5))
    assert np.median(abs(run.X[100:, :3] - x[100:])) < 1e-3


def test_a_settling_time_is_shown_only_if_the_run_settles():
    problem, ts = Problem("inverse", 2.0), np.linspace(0, 5, 501)
    assert (
        sim.continuous(problem, ts, activation="sbp", noise=Noise(bias=0.1)).settling_time == np.inf
    )
    # The sign function overcomes a smaller bias, at the rate that is left.
    run = sim.continuous(problem, ts, activation=np.sign, noise=Noise(bias=-0.5))
    assert run.settling_time == pytest.approx(2.0, abs=0.011)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Problem("ricatti", 1, 1, 1, 1), "must be one of"),
        (lambda: Problem("riccati", 1, 1), "takes A, B, Q, R"),
        (lambda: Problem("qp", 1, 1, 1, lambda t: t, None, None, 0.5).sample([0, 1]), "t = 1"),
        (lambda: Problem("riccati", -1, 1, 1, 0).sample([0]).start(0.0), "R is singular"),
        (lambda: Problem(kepler, 0.3), "needs guess"),
        (lambda: Problem(kepler, [0.3, 0.4], guess=[0, 0]), r"value\[None\]"),
        (lambda: Problem("inverse", 1, derivatives=[0, 0]), "derivatives must hold 1"),
    ],
)
def test_bad_problems_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("kind", "text", "root"),
    [
        ('equation = "riccati"', 'A = "3 + t"\nB = "1"\nQ = "1"\nR = "1"\nS = "1"', 6.0),
        ('equation = "riccati"', 'A = "0"\nB = "1"\nQ = "S @ S"\nR = "1"\nS = "2 + t"', 3.0),
        ('residual = "X @ X - A"', 'A = "8 + t"\n[tracker]\nguess = "2"', 3.0),
    ],
)
def test_any_problem_file_is_tracked_and_simulated(tmp_path, kind, text, root):
    (tmp_path / "p.toml").write_text(f"{kind}\n[matrices]\n{text}\n[time]\nstop = 1\nstep = 0.01\n")
    problem = nd.io.read_problem(tmp_path / "p.toml")
    assert problem.track().X[-1].item() == pytest.approx(root)
    run = sim.discrete(problem.for_simulation(), x0=None, gain=10.0, scheme="ab3")
    assert run.X[-1].item() == pytest.approx(root, abs=1e-6)


def test_the_bounds_of_a_program_can_be_named():
    problem = Problem("qp", np.eye(2), [-3.0, 0.5], x_max=1.0)
    assert problem.sample([0.0, 1.0]).exact[0].ravel()[:2] == pytest.approx([1, -0.5], abs=1e-6)
