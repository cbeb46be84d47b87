"""The moving quadratic program, against DAQP, its optimality conditions and standard problems."""

import copy
import pickle
import subprocess
import sys
import tracemalloc

import daqp
import numpy as np
import pytest
import scipy.io
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import lsq_linear

import neurodyn as nd
from benchmarks.moving import Drift, Jumps, drifting_program
from neurodyn._native.jit import driver
from neurodyn.tracking import EmbeddedQP, solve_program

pytestmark = pytest.mark.filterwarnings("error")
INF = np.inf


def program(n, count, step=0.01, kind=Drift, box=INF):
    """Return the times and all seven stacks."""
    ts = np.cumsum(np.random.default_rng(1).uniform(0.5, 1.5, count)) * step
    limit = np.full((count, n), box)
    return ts, *drifting_program(kind(ts), n), -limit, limit


def by_daqp(*stacks):
    """Return x, and the multipliers of its bounds and of the rows."""
    answers = [
        daqp.solve(H, f, A, np.r_[x_max, upper], np.r_[x_min, lower], primal_tol=1e-12)
        for H, f, A, lower, upper, x_min, x_max in zip(*stacks, strict=True)
    ]
    assert all(each[2] == 1 for each in answers)
    return np.array([each[0] for each in answers]), np.array([each[3]["lam"] for each in answers])


def assert_optimal(x, report, H, f, A, lower, upper, x_min=-INF, x_max=INF, tol=1e-8):
    """Check the KKT conditions, which prove a minimum. Each coefficient is a stack or constant."""
    rows, pull = (A @ x[..., None])[..., 0], (report.multipliers[:, None] @ A)[:, 0]
    gradient = (H @ x[..., None])[..., 0] + f + pull + report.bound_multipliers
    assert abs(gradient).max() <= tol * max(abs(f).max(), abs(pull).max(), 1)
    pairs = (rows, lower, upper, report.active), (x, x_min, x_max, report.active_bounds)
    for values, low, high, sides in pairs:
        wanted = np.where(sides > 0, high, np.where(sides < 0, low, np.clip(values, low, high)))
        assert_allclose(values, wanted, rtol=tol, atol=tol)


@pytest.mark.kernels
@pytest.mark.parametrize("kind", [Drift, Jumps])
def test_small_steps_agree_with_daqp(kind):
    ts, *stacks = program(5, 25, 0.1, kind, box=1.0)
    tracker = nd.QPTracker()
    x = [tracker.step(*sample) for sample in zip(ts, *stacks, strict=True)]
    assert_allclose(x, by_daqp(*stacks)[0], atol=1e-9)
    assert tracker.corrections > 0


@pytest.mark.parametrize("box", [INF, 1.0])
@pytest.mark.parametrize(("n", "count"), [(1, 800), (3, 800), (8, 800), (21, 400), (70, 60)])
def test_the_working_set_changes_inside_the_loop(n, count, box):
    ts, *stacks = program(n, count, box=box)
    tracker = nd.QPTracker()
    x, report = tracker.run(ts, *stacks), tracker.report
    exact, multipliers = by_daqp(*stacks)
    assert_allclose(x, exact, atol=1e-9)
    assert_allclose(np.c_[report.bound_multipliers, report.multipliers], multipliers, atol=1e-7)
    assert_array_equal(np.c_[report.active_bounds, report.active], np.sign(multipliers))
    assert np.diff(np.sign(multipliers), axis=0).any()
    assert tracker.direct_solves <= 2
    assert report.residual.max() <= 1e-10
    assert report.violation.max() <= 1e-8
    assert_array_equal(abs(x[report.active_bounds != 0]), box)
    assert_array_equal(tracker.multipliers, report.multipliers[-1])
    assert_array_equal(tracker.active, report.active[-1])


@pytest.mark.parametrize("n", [4, 24])
def test_equalities_and_duplicate_dependent_and_empty_rows(n):
    ts, H, f, A, lower, upper, *box = program(n, 300)
    lower[:, :2] = upper[:, :2] = 0.1 * np.sin(ts)[:, None]
    exact = by_daqp(H, f, A, lower, upper, *box)[0]
    mixes = np.eye(2 * n)
    mixes = np.vstack([mixes, mixes, 3 * mixes[::2], mixes[:-1] + mixes[1:], 0 * mixes[:1]])
    stacks = H, f, mixes @ A, lower @ mixes.T, upper @ mixes.T
    tracker = nd.QPTracker()
    x = tracker.run(ts, *stacks)
    assert_allclose(x, exact, atol=1e-8)
    assert_optimal(x, tracker.report, *stacks)
    assert tracker.direct_solves <= 10


@pytest.mark.parametrize("cost", [1e-12, 1.0, 1e12])
@pytest.mark.parametrize(("of_x", "of_rows"), [(0, 8), (6, 0), (6, 8)])
def test_units_do_not_matter(cost, of_x, of_rows):
    ts, H, f, A, lower, upper, x_min, x_max = program(9, 300, box=1.5)
    exact = by_daqp(H, f, A, lower, upper, x_min, x_max)[0]
    rng = np.random.default_rng(2)
    d, r = 10 ** rng.uniform(-of_x, of_x, 9), 10 ** rng.uniform(-of_rows, of_rows, 18)
    H, f, A = cost * H * d * d[:, None], cost * f * d, A * d * r[:, None]
    tracker = nd.QPTracker()
    x = tracker.run(ts, H, f, A, lower * r, upper * r, x_min / d, x_max / d)
    assert_allclose(x * d, exact, atol=1e-8)
    assert tracker.direct_solves <= 2


@pytest.mark.parametrize("curvature", [0.0, 1e-16, 1e-12, 1e-9, 1e-6])
def test_linear_and_nearly_linear_programs_in_any_unit_of_cost(curvature):
    ts, H, f, *rest = program(6, 300, box=2.0)
    tracker = nd.QPTracker()
    x = tracker.run(ts, curvature * H, f, *rest)
    assert_optimal(x, tracker.report, curvature * H, f, *rest)
    assert tracker.direct_solves <= 60
    for cost in 1e-12, 1e12:
        assert_allclose(nd.QPTracker().run(ts, cost * curvature * H, cost * f, *rest), x, atol=1e-8)


def test_x_stays_accurate_while_the_multipliers_grow_by_orders():
    ts, H, f, A, *bounds = program(5, 1500, 0.003, box=2.0)
    stacks = H[0], f * np.exp(4 * ts)[:, None], A[0], *bounds
    tracker = nd.QPTracker()
    assert_optimal(tracker.run(ts, *stacks), tracker.report, *stacks)


def test_a_slight_multiplier_is_heeded_where_it_moves_x_far():
    ts = np.arange(600) * 5e-3
    free = np.c_[np.sin(9 * ts), 2 * np.sin(2 * ts)]
    turn, curvatures = np.array([[0.8, 0.6], [-0.6, 0.8]]), np.array([1, 1e-10])
    H, f = turn.T * curvatures @ turn, -curvatures * free @ turn
    x = nd.QPTracker().run(ts, H, f, turn[1:], -1, 1)
    assert_allclose(x @ turn.T, free.clip(-1, 1), atol=1e-4)


def allocation(m, n, dtype=float):
    """Return times, H and f for the least ``|J x - b|``, with H singular, and J and b."""
    drift = Drift(ts := np.arange(200) * 6e-3)
    J, b = drift.matrix(m, n).astype(dtype), drift.matrix(m, 1).astype(dtype)
    return ts, J.mT @ J, -(J.mT @ b)[..., 0], J.astype(float), b[..., 0].astype(float)


@pytest.mark.parametrize("box", [INF, 1.0, 0.3])
@pytest.mark.parametrize("m", [3, 6])
@pytest.mark.parametrize("types", ["dd", "ff", "fd", "df"])
def test_a_singular_h_gives_a_minimum_that_does_not_jump_in_any_precision(types, m, box):
    ts, H, f, J, b = allocation(m, 7, types[0])
    H, f = H.astype(types[1]), f.astype(types[1])
    tracker, stepper = nd.QPTracker(), nd.QPTracker()
    x = tracker.run(ts, H, f, x_min=-box, x_max=box)
    steps = [stepper.step(*each, x_min=-box, x_max=box) for each in zip(ts, H, f, strict=True)]
    assert_array_equal(steps, x)
    for k in range(0, 200, 10):
        best = lsq_linear(J[k], b[k], (-box, box), "bvls").x
        assert_allclose(J[k] @ x[k], J[k] @ best, atol=1e-8 if types == "dd" else 1e-5)
    assert abs(np.diff(x, axis=0)).max() < 0.05
    assert tracker.report.residual.max() < 1e-6


def test_single_precision_keeps_a_true_slope_and_exact_numbers_a_small_curvature():
    H = np.outer([0.6, 0.8], [0.6, 0.8]).astype(np.float32)
    with pytest.raises(nd.UnboundedError):
        nd.QPTracker().step(0.0, H - np.diag(np.spacing(H.diagonal())), [0.8e-3, -0.6e-3])
    H = scipy.linalg.pascal(9).astype(float)
    assert_allclose(nd.QPTracker().step(0.0, H, -H @ np.eye(9)[4]), np.eye(9)[4], atol=1e-6)


def test_bounds_come_and_go_and_close_up():
    ts, *stacks = program(6, 300, box=1.0)
    lower, upper, x_min, x_max = stacks[3:]
    lower[50:100], upper[80:150], x_max[120:200] = -INF, INF, INF
    x_min[220:260, 0] = x_max[220:260, 0] = lower[240:280, 1] = upper[240:280, 1] = 0.1
    tracker = nd.QPTracker()
    assert_allclose(tracker.run(ts, *stacks), by_daqp(*stacks)[0], atol=1e-9)
    assert tracker.direct_solves <= 2


@pytest.mark.parametrize("moving", [True, False], ids=["all", "vectors"])
@pytest.mark.parametrize("n", [4, 40])
def test_steps_chunks_and_resumed_runs_give_the_same_bits_through_jumps(n, moving):
    ts, *stacks = program(n, 120, 0.03, box=1.0)
    for stack, jumps in zip(stacks, program(n, 30, kind=Jumps, box=1.0)[1:], strict=True):
        stack[50:80] = jumps
    if not moving:
        stacks[0][:], stacks[2][:] = stacks[0][0], stacks[2][0]
    whole = nd.QPTracker().run(ts, *stacks)
    assert_allclose(whole, by_daqp(*stacks)[0], atol=1e-9)
    tracker = nd.QPTracker()
    assert_array_equal([tracker.step(*sample) for sample in zip(ts, *stacks, strict=True)], whole)
    tracker = nd.QPTracker()
    for chunk in np.split(np.arange(120), [0, 1, 7, 7, 50, 63, 64, 71, 100]):
        assert_array_equal(tracker.run(ts[chunk], *(a[chunk] for a in stacks)), whole[chunk])
        tracker = pickle.loads(pickle.dumps(tracker))


def test_arguments_can_be_left_out_or_be_numbers_lists_or_functions():
    H, A, ts = np.eye(2), np.ones((1, 2)), np.arange(4.0)
    cases = [
        ({}, [2, -4]),
        ({"x_min": -1, "x_max": [1.5, 3]}, [1.5, -1]),
        ({"A": A, "lower": 0}, [3, -3]),
        ({"A": [[1, 1]], "upper": [-4.0], "x_min": -4.5}, [0.5, -4.5]),
        ({"A": np.zeros((0, 2)), "lower": [], "upper": []}, [2, -4]),
    ]
    for options, expected in cases:
        tracker, f = nd.QPTracker(), np.array([-2.0, 4.0])
        assert_allclose([tracker.step(t, H, f, **options) for t in ts], [expected] * 4)
        assert_allclose(tracker.run(ts + 4, H, lambda t: [-2, 4], **options), [expected] * 4)
    x = nd.QPTracker().run(ts, H, [-2, -9], x_max=lambda t: t)
    assert_allclose(x, [[0, 0], [1, 1], [2, 2], [2, 3]])
    assert_allclose(nd.QPTracker().run(ts, 2.0, -ts[:, None], 1.0, None, 1.0)[:, 0], [0, 0.5, 1, 1])


def test_only_the_symmetric_part_of_h_counts():
    ts, H, *rest = program(5, 100, box=1.0)
    skew = np.triu(np.ones((5, 5)), 1)
    x = nd.QPTracker().run(ts, H + skew - skew.T, *rest)
    assert_allclose(x, by_daqp(H, *rest)[0], atol=1e-9)


def test_the_predictor_has_no_lag_and_starts_again_at_a_kink():
    tracker, ts = nd.QPTracker(), np.arange(12.0)
    tracker.run(ts[:9], [[1.0]], -(ts[:9, None] ** 2), x_max=110)
    assert_allclose(tracker.predict(9.0), [81])
    tracker.run(ts[9:], [[1.0]], -(ts[9:, None] ** 2), x_max=110)
    assert_allclose(tracker.predict(12.0), [110])


def test_a_prediction_keeps_the_bounds_that_stand_still():
    tracker, ts = nd.QPTracker(), np.arange(200) / 200
    tracker.run(ts, np.eye(2), -np.c_[ts, ts], x_max=np.c_[np.ones(200), ts + 0.01])
    with pytest.raises(nd.InfeasibleError):
        tracker.step(1.0, np.eye(2), [0, 0], x_min=1, x_max=0)
    for each in tracker, copy.copy(tracker):
        assert_allclose(each.predict([0.998, 1.03]), [[0.998, 0.998], [1, 1.03]])


@pytest.mark.parametrize("start", [0.0, 3.0], ids=["feasible", "infeasible"])
def test_a_glide_meets_its_deadline_and_breaks_no_bound_further(start):
    ts, *stacks = program(4, 300, 0.003, box=1.0)
    x0, exact = np.full(4, start), by_daqp(*stacks)[0]
    tracker, stepper = nd.QPTracker(x0=x0, deadline=0.5), nd.QPTracker(x0=x0, deadline=0.5)
    x = tracker.run(ts, *stacks)
    assert_array_equal([stepper.step(*sample) for sample in zip(ts, *stacks, strict=True)], x)
    assert_array_equal(x[0], x0)
    assert abs(np.diff(x, axis=0)).max() < 0.2 * abs(x0 - exact[0]).max()
    assert abs(x[5] - exact[5]).max() > 0.1
    assert_allclose(x[ts >= ts[0] + 0.5], exact[ts >= ts[0] + 0.5], atol=1e-9)
    rows = (stacks[2] @ x[..., None])[..., 0]
    excess = np.c_[rows - stacks[4], stacks[3] - rows, abs(x) - 1].clip(0)
    assert (excess <= excess[0] + 1e-9).all()


def test_a_glide_from_the_solution_stays_on_it():
    ts, *stacks = program(4, 50, box=1.0)
    exact = by_daqp(*stacks)[0]
    assert_allclose(nd.QPTracker(x0=exact[0], gain=1).run(ts, *stacks), exact, atol=1e-8)


GOOD = {"H": np.eye(2), "f": np.ones(2), "A": np.array([[1.0, 0], [1, 0]])}
GOOD |= {"lower": np.zeros(2), "upper": np.full(2, 2.0)}


@pytest.mark.parametrize(
    ("changes", "kind", "words"),
    [
        ({"lower": [1.5, 0], "upper": [2, 1]}, nd.InfeasibleError, "infeasible: no x"),
        ({"lower": [1, 2], "upper": [1, 2]}, nd.InfeasibleError, "infeasible: no x"),
        ({"lower": [0, 3]}, nd.InfeasibleError, r"lower\[1\] = 3.0 and upper\[1\] = 2.0"),
        ({"x_min": [0, INF]}, nd.InfeasibleError, r"x_min\[1\] = inf"),
        ({"x_max": [-1, 0]}, nd.InfeasibleError, "infeasible: no x"),
        ({"A": [[0, 0], [1, 0]], "lower": [1, 0]}, nd.InfeasibleError, "infeasible: no x"),
        ({"H": [[1, 0], [0, 0]]}, nd.UnboundedError, "unbounded"),
        ({"H": [[0, 0], [0, 0]]}, nd.UnboundedError, "unbounded"),
        ({"H": [[-1e-6, 0], [0, 1]]}, nd.NonConvexError, "eigenvalue -1e-06"),
        ({"H": [[1, 2], [2, 1]]}, nd.NonConvexError, "not convex"),
        ({"H": [[1, 0], [np.nan, 1]]}, ValueError, r"H\[1, 0\] is nan"),
        ({"f": [INF, 0]}, ValueError, r"f\[0\] is inf"),
        ({"A": [[1, 0], [1, INF]], "upper": [2, INF]}, ValueError, r"A\[1, 1\] is inf"),
        ({"upper": [2, np.nan]}, ValueError, "upper holds NaN"),
    ],
)
def test_a_bad_sample_is_named_with_its_time_and_changes_nothing(changes, kind, words):
    tracker, ts = nd.QPTracker(), np.arange(5.0)
    tracker.run(ts, **GOOD | {"f": lambda t: [1, t]})
    untouched = copy.copy(tracker)
    bad = GOOD | {name: np.array(value, float) for name, value in changes.items()}
    for each in tracker, tracker, nd.QPTracker():
        with pytest.raises(kind, match=f"At t = 7: .*{words}") as caught:
            each.step(7.0, **bad)
        assert getattr(caught.value, "time", 7.0) == 7.0
    with pytest.raises(kind, match=r"At t = 7 \(sample 0\)"):
        tracker.run([7.0], **bad)
    later = GOOD | {"f": lambda t: [np.sin(t), t]}
    assert_array_equal(tracker.run(ts + 5, **later), untouched.run(ts + 5, **later))


def test_convexity_is_lost_at_the_right_sample_even_behind_an_active_bound():
    ts = np.arange(2000) * 1e-3
    turn = np.array([[0.8, 0.6], [-0.6, 0.8]])
    H = turn * np.c_[1.0005 - ts, 1 + ts][:, None] @ turn.T
    with pytest.raises(nd.NonConvexError, match="sample 1001"):
        nd.QPTracker().run(ts, H, [-50.0, 50.0], x_min=-1, x_max=1)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"f": np.ones(3)}, "f is of length 3, but H is 2x2"),
        ({"upper": np.ones(3)}, "upper must be of length 2"),
        ({"A": None}, "there is no A"),
        ({"lower": None, "upper": None}, "A needs bounds"),
        ({"H": [[2, 1], [0, 2]]}, "whole symmetric matrix"),
        ({"f": [1j, 0]}, "must be real"),
    ],
)
def test_bad_arguments_are_named(changes, words):
    with pytest.raises((ValueError, TypeError), match=words):
        nd.QPTracker().step(0.0, **GOOD | changes)


def test_a_saved_basis_cannot_point_outside_the_problem():
    ts, *stacks = program(3, 10)
    tracker = nd.QPTracker()
    tracker.run(ts, *stacks)
    for name in "basis", "order", "structure":
        state = tracker.__getstate__()
        state["loop"]["arrays"][name][0] = 10**6
        with pytest.raises(ValueError, match="does not fit"):
            nd.QPTracker().__setstate__(state)


def test_memory_grows_with_the_rows_and_not_with_their_square():
    nd.QPTracker().step(0.0, **GOOD)
    A = np.random.default_rng(3).standard_normal((20_000, 4))
    tracemalloc.start()
    nd.QPTracker().run(np.arange(3.0), np.eye(4), lambda t: np.full(4, 9 + t), A, -1, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * A.nbytes


@pytest.mark.parametrize("options", ["", "x0=[0, 0], gain=0.1, activation='linear'"])
def test_nothing_compiles_after_the_constructor(options):
    script = f"""
import numpy as np, neurodyn as nd
from neurodyn._native import jit
tracker = nd.QPTracker({options})
del jit._load_or_compile
for t, H in enumerate([np.eye(2), np.eye(2), np.full((2, 2), 0.1, "f")]):
    tracker.step(t, H, [1, 1], np.eye(2), -1, 1)
tracker.run([3, 4], np.eye(2), [1, 2], np.eye(2), -1, 1)
tracker.predict([4.1, 4.2]), tracker.report
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_compiled_step_can_run_the_tracker_and_resume_it():
    stacks = program(4, 60, 0.05, box=1.0)[1:]
    solve, qp, twin, stops = driver(solve_program), EmbeddedQP(4, 8), EmbeddedQP(4, 8), 0
    for sample, exact in zip(zip(*stacks, strict=True), by_daqp(*stacks)[0], strict=True):
        twin.restore(qp.state())
        qp.program.x_min[0] = INF
        assert not solve(qp.program)
        with pytest.raises(nd.InfeasibleError):
            qp.finish()
        for each in qp, twin:
            for room, values in zip(each.program, sample, strict=False):
                room[:] = values
            if not solve(each.program):
                stops += 1
                each.finish()
        assert_allclose(qp.program.x, exact, atol=1e-9)
        assert_array_equal(qp.program.x, twin.program.x)
    assert stops == 0


# The least costs, to eight digits.
OPTIMA = {
    "CVXQP1_S": 1.1590718e4, "DUAL1": 3.5012966e-2, "DUALC1": 6.1552508e3, "DUALC2": 3.5513077e3,
    "GENHS28": 9.2717369e-1, "HS118": 6.6482045e2, "HS21": -99.96, "HS268": 0.0,
    "HS35": 1 / 9, "HS35MOD": 0.25, "HS51": 0.0, "HS52": 5.3266476, "HS53": 4.0930233,
    "HS76": -4.6818182, "LOTSCHD": 2.3984159e3, "QAFIRO": -1.5907818, "QPCBLEND": -7.8425431e-3,
    "QPTEST": 4.371875, "TAME": 0.0, "ZECEVIC2": -4.125,
}  # fmt: skip


@pytest.mark.parametrize("name", OPTIMA)
def test_maros_meszaros_problems_as_they_are_and_moving(name, data):
    given = scipy.io.loadmat(data(f"qp/{name}.mat"))
    H, A = (given[key].toarray().astype(float) for key in "PA")
    f, lower, upper = (given[key].ravel().astype(float) for key in "qlu")
    ts = np.arange(30) * 0.01
    fs = f * (1 + 0.3 * np.sin(np.outer(ts, np.arange(len(f)) % 5)))
    tracker = nd.QPTracker()
    x = tracker.run(ts, H, fs, A, lower, upper)
    cost = 0.5 * x[0] @ H @ x[0] + f @ x[0] + given["r"].item()
    assert cost == pytest.approx(OPTIMA[name], rel=1e-7, abs=1e-8)
    assert_optimal(x, tracker.report, H, fs, A, lower, upper)


def test_the_steps_of_a_walking_robot(data):
    tracker = nd.QPTracker()
    for k in range(30):
        with np.load(data(f"qp/LIPMWALK{k}.npz")) as given:
            H, f, A, upper = (np.ascontiguousarray(given[key], float) for key in "PqGh")
        exact = daqp.solve(H, f, A, upper, primal_tol=1e-12)[0]
        assert_allclose(tracker.step(k, H, f, A, upper=upper), exact, atol=1e-8)


def test_a_lone_zero_makes_a_linear_program():
    tracker = nd.QPTracker()
    for t, f in enumerate(np.array([[-3.0, 0.5], [1.0, 2.0]])):
        assert_array_equal(tracker.step(t, 0, f, x_min=-1, x_max=1), -np.sign(f))
    xs = nd.QPTracker().run([0, 1, 2], 0, lambda t: [t - 0.5, 1], x_min=-1, x_max=1)
    assert_array_equal(xs, [[1, -1], [-1, -1], [-1, -1]])
