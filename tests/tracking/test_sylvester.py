"""The Sylvester tracker on hard inputs."""

import copy
import gc
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.linalg
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.linalg import norm

import neurodyn as nd
from benchmarks.moving import EXAMPLES, Drift, spring_chain
from neurodyn.tracking import tracker_named
from tests.interrupts import interrupted


def smooth(m, n, count, step=1e-3, **options):
    ts = np.arange(count) * step
    return ts, *EXAMPLES["sylvester"].make(Drift(ts, **options), m, n)


def by_scipy(A, B, C):
    return np.array([scipy.linalg.solve_sylvester(*sample) for sample in zip(A, B, C, strict=True)])


def relative(difference, reference):
    return norm(difference, axis=(1, 2)) / norm(reference, axis=(1, 2))


def track(ts, A, B, C, error=1e-9):
    """Run a tracker, and check each sample's residual, its report, and its error against SciPy."""
    tracker = nd.SylvesterTracker()
    X = tracker.run(ts, A, B, C)
    residuals = relative(A @ X + X @ B - C, C)
    sizes = norm(A, axis=(1, 2)) + norm(B, axis=(1, 2))
    floor = 1e-15 * sizes * relative(X, C)
    assert (residuals <= np.maximum(1e-10, floor)).all()
    assert (abs(tracker.report.residual - residuals) <= floor).all()
    assert relative(X - by_scipy(A, B, C), X).max() < error
    return tracker


@given(
    m=st.integers(1, 14),
    n=st.integers(1, 14),
    step=st.sampled_from([1e-5, 1e-3, 3e-2]),
    is_complex=st.booleans(),
    units=st.sampled_from([(0, 0), (-120, 100), (150, -130), (0, -200), (0, 200), (30, 0)]),
)
def test_any_shape_step_and_scale(m, n, step, is_complex, units):
    ts, A, B, C = smooth(m, n, 25, step, is_complex=is_complex)
    left, right = 10.0 ** np.array(units)
    X = nd.SylvesterTracker().run(ts, A * left, B * left, C * right) * (left / right)
    assert relative(A @ X + X @ B - C, C).max() <= 1e-10


@pytest.mark.parametrize("n", [4, 24])
def test_smooth_data_need_about_one_correction_and_few_factorisations(n):
    tracker = track(*smooth(n, n, 600))
    report = tracker.report
    assert tracker.corrections == report.corrections.sum() < 1.4 * 600
    assert 1 <= tracker.refactorizations == report.refactorized.sum() < 12
    assert tracker.direct_solves == report.direct.sum() <= 1


@pytest.mark.parametrize("n", [3, 16])
def test_jumps_are_survived_and_tracking_resumes(n):
    ts, *first = smooth(n, n, 300)
    _, *second = smooth(n, n, 300, seed=5)
    switched = (np.arange(300) // 75 % 2 == 1)[:, None, None]
    tracker = track(ts, *(np.where(switched, b, a) for a, b in zip(first, second, strict=True)))
    assert tracker.report.corrections[-30:].mean() < 2
    assert not tracker.report.direct[-30:].any()


@pytest.mark.parametrize("n", [8, 20])
def test_unrelated_samples_are_solved_directly(n):
    rng = np.random.default_rng(0)
    A, B, C = rng.standard_normal((3, 300, n, n)) / np.sqrt(n)
    tracker = track(np.arange(300.0), A + 3 * np.eye(n), B + 3 * np.eye(n), C)
    assert tracker.refactorizations <= 3


@pytest.mark.parametrize(("n", "coupling"), [(4, 1.0), (4, 30.0), (16, 3.0), (48, 1.0)])
def test_defective_and_highly_non_normal_matrices(n, coupling):
    ts, _, _, C = smooth(n, n, 200)
    turn = np.linalg.qr(np.random.default_rng(0).standard_normal((n, n)))[0]
    jordan = np.eye(n) * (2 + 0.3 * np.sin(ts))[:, None, None] + coupling * np.eye(n, k=1)
    tracker = track(ts, turn @ jordan @ turn.T, jordan.mT, C, error=1e-7)
    # Schur factors take over from the eigenvectors, except where a direct solve is cheaper.
    assert n == 16 or tracker.direct_solves < 20


def test_spring_chains():
    ts = np.arange(300) * 1e-3
    assert track(ts, *spring_chain(ts, 10)).direct_solves < 10


@pytest.mark.parametrize("copies", [1, 6])
@pytest.mark.parametrize("step", [1e-3, 3e-2])
@pytest.mark.parametrize("family", ["sylvester", "lyapunov"])
def test_resonator_in_si_units_keeps_its_tiny_variance(family, step, copies):
    ts = np.arange(400) * step
    stiffness = 1e12 * np.multiply.outer(1 + 0.5 * np.sin(3 * ts), 1.0 + np.arange(copies))
    stiffness[200:] *= 1.01
    A = np.kron(np.eye(copies), [[0, 1], [0, -1e5]]) * np.ones((400, 1, 1))
    A[:, 1::2, ::2] = -stiffness[:, None] * np.eye(copies)
    Q = np.diag([0.0, 1.0] * copies)
    if family == "sylvester":
        X = nd.SylvesterTracker().run(ts, A, A.mT, -Q)
    else:
        X = nd.LyapunovTracker().run(ts, A, Q)
    variances = X.diagonal(axis1=1, axis2=2)
    np.testing.assert_allclose(variances[:, ::2], 1 / (2e5 * stiffness), rtol=1e-10)
    np.testing.assert_allclose(variances[:, 1::2], 1 / 2e5, rtol=1e-10)


def test_slow_and_fast_modes():
    ts = np.arange(300) * 1e-2
    rates = -np.array([1e-9, 1e9]) * (1 + 0.3 * np.sin(np.multiply.outer(ts, [1, 2])))
    X = nd.SylvesterTracker().run(ts, rates[:, None] * np.eye(2), [[-1e-9]], [[1], [1]])
    np.testing.assert_allclose(X[:, :, 0], 1 / (rates - 1e-9), rtol=2e-10)


@pytest.mark.parametrize(("name", "count"), [("building", 150), ("CDplayer", 40)])
def test_gramians_of_real_models_with_drifting_stiffness_and_damping(data, name, count):
    model = scipy.io.loadmat(data(f"matrices/{name}.mat"))
    A, B = (np.array(scipy.sparse.csr_array(model[key]).todense(), float) for key in "AB")
    # Stiffness scales the oscillatory part of A. Damping is on the diagonal of the CD player's
    # modal form, and in the last block of the building's second-order form.
    damping, half = np.diag(A.diagonal()), len(A) // 2
    stiffness = A - damping
    if name == "building":
        damping[half:, half:], stiffness[:half], stiffness[half:, half:] = A[half:, half:], 0, 0
    t = np.arange(count)[:, None, None] * 1e-3
    moving = A + 0.1 * np.sin(2 * t) * stiffness + 0.3 * np.sin(3 * t) * damping
    Q = np.broadcast_to(B @ B.T, moving.shape)
    tracker = track(t.ravel(), moving, moving.mT, -Q, error=1e-8)
    assert tracker.direct_solves < count / 2
    gramians = nd.LyapunovTracker().run(t.ravel(), moving, Q[0])
    assert relative(gramians - by_scipy(moving, moving.mT, -Q), gramians).max() < 1e-8


def test_moving_covariance_of_measured_signals(data):
    signals = np.loadtxt(data("sysid/evaporator.csv"), delimiter=",", skiprows=1)
    windows = np.lib.stride_tricks.sliding_window_view(signals, 200, axis=0)
    centred = windows - windows.mean(axis=2, keepdims=True)
    moments = centred @ centred.mT / 200
    track(np.arange(len(moments)), moments[:, :3, :3], moments[:, 3:, 3:], moments[:, :3, 3:])


def test_constant_coefficients_functions_and_other_layouts_agree():
    ts, A, B, C = smooth(3, 2, 30)
    expected = nd.SylvesterTracker().run(ts, A, np.repeat(B[:1], 30, axis=0), C)
    for constant in B[0], B[:1], np.broadcast_to(B[0], B.shape), lambda t: B[0].tolist():
        X = nd.SylvesterTracker().run(ts.tolist(), np.asfortranarray(A), constant, C.astype(">f8"))
        np.testing.assert_array_equal(X, expected)
    tracker = nd.SylvesterTracker()
    B.flags.writeable = False
    for k, t in enumerate(ts):
        X = tracker.step(t, np.asfortranarray(A[k]), B[0], C[k].tolist() if k % 2 else C[k])
        np.testing.assert_array_equal(X, expected[k])
        X[:] = np.nan


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float32, np.complex64, ">f8"])
def test_other_number_types_are_converted_even_in_mid_stream(dtype):
    tracker, A = nd.SylvesterTracker(), np.array([[200.0, 2], [3, 100]])
    for t in range(4):
        given = A.astype(dtype) if t % 2 else A
        X = tracker.step(t, given, given, given)
        np.testing.assert_allclose(X, 0.5 * np.eye(2), atol=1e-12)


def test_data_may_turn_complex():
    ts, A, B, C = smooth(10, 9, 40)
    tracker = nd.SylvesterTracker()
    assert tracker.run(ts[:20], A[:20], B[:20], C[:20]).dtype == float
    X = tracker.run(ts[20:], A[20:], B[20:] + 0.01j, C[20:])
    assert relative(X - by_scipy(A[20:] + 0j, B[20:] + 0.01j, C[20:]), X).max() < 1e-9


def test_zero_right_side_gives_zero():
    ts, A, B, C = smooth(3, 3, 30)
    C[10:20] = 0
    X = nd.SylvesterTracker().run(ts, A, B, C)
    np.testing.assert_allclose(X, by_scipy(A, B, C), rtol=1e-8, atol=0)


def test_looser_tolerance_is_met_with_less_work():
    ts, A, B, C = smooth(12, 12, 200, step=2e-2)
    loose, tight = nd.SylvesterTracker(tol=1e-4), nd.SylvesterTracker(tol=1e-18)
    for tracker, limit in (loose, 1e-4), (tight, 1e-13):
        X = tracker.run(ts, A, B, C)
        assert relative(A @ X + X @ B - C, C).max() <= limit
    assert loose.corrections < tight.corrections / 2


def test_a_long_gap_is_bridged_without_wild_extrapolation():
    ts = np.append(np.arange(100) * 1e-2, 1e5)
    A, B, C = EXAMPLES["sylvester"].make(Drift(ts), 10, 10)
    tracker = track(ts[:-1], A[:-1], B[:-1], C[:-1])
    with pytest.warns(nd.AccuracyWarning, match="too far"):
        assert norm(tracker.predict(1e9)) < 10
    track(ts, A, B, C)


def test_prediction_from_noisy_samples_does_not_amplify_the_noise():
    ts, A, B, C = smooth(3, 3, 200, step=1e-4)
    tracker = nd.SylvesterTracker()
    X = tracker.run(ts, A, B, C + 1e-3 * np.random.default_rng(0).standard_normal(C.shape))
    scatter = norm(np.diff(X, axis=0), axis=(1, 2)).mean()
    assert norm(tracker.predict(ts[-1] + 1e-4) - X[-1]) < 2 * scatter


def test_memory_is_flat_over_many_steps():
    tracker, (_, A, B, C) = nd.SylvesterTracker(), smooth(2, 2, 1)
    sizes = []
    tracemalloc.start()
    for k in range(20_000):
        tracker.step(k * 1e-2, A[0] * (2 + np.sin(k * 1e-2)), B[0], C[0])
        if k % 5000 == 4999:
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[-1] - sizes[0] < 20_000


@pytest.mark.parametrize("activation", ["linear", "tunable", lambda e: e + e**3])
def test_glide_meets_a_deadline_with_any_law_and_reports_its_residual(activation):
    ts, A, B, C = smooth(2, 3, 101, step=0.01, is_complex=True)
    tracker = nd.SylvesterTracker(x0=np.ones((2, 3)), activation=activation, deadline=0.5)
    X = np.array([tracker.step(*sample) for sample in zip(ts[:10], A, B, C, strict=False)])
    X = np.concatenate([X, tracker.run(ts[10:], A[10:], B[10:], C[10:])])
    residuals = relative(A @ X + X @ B - C, C)
    assert tracker.settling_time == 0.5
    assert residuals[40] > 1e-10 >= residuals[50:].max()
    np.testing.assert_allclose(tracker.report.residual, residuals[10:], rtol=0, atol=1e-10)


def test_gain_far_too_high_for_an_explicit_step_is_harmless():
    ts = np.arange(101) * 0.01
    tracker = nd.SylvesterTracker(x0=[[0.0]], activation="linear", gain=250)
    assert tracker.run(ts, 2 + np.sin(ts), 0, 1)[-1, 0, 0] == pytest.approx(0.351930, abs=1e-4)


def test_reset_forgets_the_samples_and_the_shape():
    ts, *stacks = smooth(2, 2, 20)
    tracker = nd.SylvesterTracker()
    tracker.step(5.0, [[1]], [[1]], [[1]])
    tracker.reset()
    np.testing.assert_array_equal(tracker.run(ts, *stacks), nd.SylvesterTracker().run(ts, *stacks))


def ramp(ts, n, excited=1.0, shift=0.0):
    """Return an equation whose first mode is singular at t = 1."""
    A = np.diag(np.arange(1.0, n + 1)) + shift * np.eye(n) - np.multiply.outer(ts, np.eye(n))
    C = np.ones((n, n))
    C[0] = excited
    return A, np.diag(np.linspace(0, 0.0 if n == 1 else 5, n) ** 2 + np.sign(np.arange(n)) * 3), C


@pytest.mark.parametrize("n", [1, 3, 12])
@pytest.mark.parametrize("step", [0.003, 0.07])
@pytest.mark.parametrize(("excited", "shift"), [(1, 0), (0, 0), (1, 1e-9j)])
def test_crossing_a_singularity_is_flagged_at_the_next_sample(n, step, excited, shift):
    ts = np.arange(0, 1.5, step)
    tracker = nd.SylvesterTracker()
    with pytest.warns(nd.SingularityWarning, match="passed through a singularity"):
        X = tracker.run(ts, *ramp(ts, n, excited, shift))
    assert np.flatnonzero(tracker.report.crossed).tolist() == [np.searchsorted(ts, 1)]
    np.testing.assert_allclose(X[:, 0, 0], excited / (1 + shift - ts), rtol=1e-9, atol=1e-9)


def test_oscillator_losing_its_damping_is_flagged():
    ts = np.arange(0, 2, 0.003)
    A = np.array([[0, 1], [-4, -1]]) + np.multiply.outer(ts, [[0, 0], [0, 1]])
    with pytest.warns(nd.SingularityWarning, match="t = 1.002"):
        nd.LyapunovTracker().run(ts, A, np.eye(2))


@pytest.mark.parametrize("n", [1, 3, 12])
@pytest.mark.parametrize("excited", [1, 0])
def test_singular_sample_raises_with_its_time_and_can_be_skipped(n, excited):
    ts = np.arange(1024) / 512
    A, B, C = ramp(ts, n, excited)
    tracker = nd.SylvesterTracker()
    with pytest.raises(nd.SingularEquationError, match=r"t = 1 \(sample 512\)") as caught:
        tracker.run(ts, A, B, C)
    assert caught.value.time == 1
    assert tracker.time is None

    tracker.run(ts[:512], A[:512], B, C)
    untouched = copy.deepcopy(tracker)
    with pytest.raises(nd.SingularEquationError, match="At t = 1:"):
        tracker.step(1.0, A[512], B, C)
    with pytest.warns(nd.SingularityWarning):
        np.testing.assert_array_equal(
            *(t.run(ts[513:], A[513:], B, C) for t in (tracker, untouched))
        )


@pytest.mark.parametrize("n", [2, 12])
def test_jump_to_a_singular_sample_that_the_old_solution_still_solves(n):
    A, B, C = ramp(np.zeros(200), n, excited=0)
    A[150, 0, 0] = 0
    with pytest.raises(nd.SingularEquationError, match="sample 150"):
        nd.SylvesterTracker().run(np.arange(200), A, B, C)


def test_a_small_equation_is_refused_or_flagged_as_the_static_solver_would():
    with pytest.raises(nd.SingularEquationError):
        nd.SylvesterTracker().step(0.0, 0.1 + 0.2, -0.3, 1.0)
    with pytest.raises(nd.SingularEquationError):
        nd.SteinTracker().step(0.0, np.nextafter(1, 2), 1.0)
    with pytest.warns(nd.AccuracyWarning, match="nearly singular"):
        nd.SylvesterTracker().step(0.0, [[1, 1], [1, 1 + 1e-13]], 0.0, [[1], [2]])


I2, I3 = np.eye(2), np.eye(3)


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ((1.0, I2, I2, I2), ValueError, "Time must increase, but t = 1.0 follows 1.0"),
        ((np.nan, I2, I2, I2), ValueError, "t must be finite"),
        ((None, I2, I2, I2), TypeError, "t must be a real number"),
        ((2.0, I3, I2, np.ones((3, 2))), ValueError, r"A has shape \(3, 3\) now, but \(2, 2\)"),
        ((2.0, I2, I2, np.ones(2)), ValueError, "C must be a matrix"),
        ((2.0, I2[None], I2, I2), ValueError, "A must be a matrix.*Use run"),
        ((2.0, I2, [["a", "b"]], I2), TypeError, "B must hold numbers"),
        ((2.0, I2, I2, np.ma.masked_equal(I2, 0)), ValueError, r"C\[0, 1\] is nan"),
        ((2.0, 1e-200 * I2, 1e-200 * I2, 1e200 * I2), OverflowError, "At t = 2:"),
    ],
)
def test_bad_step_is_named_and_leaves_the_tracker_usable(arguments, kind, message):
    tracker = nd.SylvesterTracker()
    tracker.run([0, 1], I2, I2, I2)
    with pytest.raises(kind, match=message):
        tracker.step(*arguments)
    assert tracker.time == tracker.report.time[-1] == 1
    np.testing.assert_allclose(tracker.step(2.0, I2, I2, 4 * I2), 2 * I2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 2, 2], I2, I2, I2), r"ts\[2\] = 2.0 follows 2.0"),
        (([[0, 1]], I2, I2, I2), "ts must be a 1-D"),
        (
            ([0, 1, 2], np.stack([I2, I2]), I2, I2),
            r"A has shape \(2, 2, 2\), but there are 3 times",
        ),
        (([0], I3, I2, np.ones((2, 3))), "C must be 3x2. Is it transposed"),
        (([0], np.ones((2, 3)), I2, I2), "A is 2x3, but it must be square"),
        (([0], np.ones((0, 0)), I2, I2), "A is 0x0"),
        ((np.arange(10**6), *[np.eye(500)] * 3), "GiB of memory"),
    ],
)
def test_bad_run_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        nd.SylvesterTracker().run(*arguments)


@pytest.mark.parametrize(
    "settings",
    [{"tol": 0}, {"gain": -1}, {"deadline": 0}, {"gain": 1, "deadline": 1}, {"x0": [[np.nan]]}],
)
def test_impossible_settings_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        nd.SylvesterTracker(**settings)


def test_x0_of_the_wrong_shape_and_early_prediction_are_refused():
    tracker = nd.SylvesterTracker(x0=I3)
    with pytest.raises(ValueError, match=r"x0 has shape \(3, 3\)"):
        tracker.step(0.0, I2, I2, I2)
    with pytest.raises(ValueError, match="predict needs a sample"):
        tracker.predict(0.0)


@pytest.mark.parametrize(
    "convert",
    [
        lambda ms: ms.astype("m8[ms]"),
        lambda ms: ms.astype("m8[ms]").astype("m8[ns]"),
        lambda ms: ms.astype("m8[ms]").tolist(),
        lambda ms: pd.to_timedelta(ms, unit="ms"),
    ],
    ids=["ms", "ns", "timedelta", "pandas"],
)
def test_durations_count_in_seconds(convert):
    ts, *stacks = smooth(2, 2, 12, step=0.125)
    durations = convert(np.arange(12) * 125)
    expected = nd.SylvesterTracker(x0=I2, deadline=0.5).run(ts, *stacks)
    tracker = nd.SylvesterTracker(x0=I2, deadline=durations[4])
    np.testing.assert_array_equal(
        tracker.run(durations[:3], *(s[:3] for s in stacks)), expected[:3]
    )
    for k in range(3, 11):
        np.testing.assert_array_equal(
            tracker.step(durations[k], *(s[k] for s in stacks)), expected[k]
        )
        assert tracker.time == ts[k]
    np.testing.assert_array_equal(tracker.predict(durations[11]), tracker.predict(ts[11]))
    with pytest.raises(TypeError, match="t holds dates"):
        tracker.step(np.datetime64(10**18, "ns"), I2, I2, I2)


def test_messages_give_a_unix_time_in_full():
    ts = np.arange(0, 1.5, 0.07)
    with pytest.warns(nd.SingularityWarning, match=r"t = 1800000001\.05\."):
        nd.SylvesterTracker().run(1.8e9 + ts, *ramp(ts, 1))
    with pytest.raises(nd.SingularEquationError, match=r"t = 1800000000\.001:"):
        nd.SylvesterTracker().step(1800000000.001, 1.0, -1.0, 1.0)


@pytest.mark.parametrize("coupling", [0.0, 3.0], ids=["eigenvectors", "schur"])
def test_ctrl_c_while_a_large_equation_is_factorised_changes_nothing(coupling):
    ts, _, _, C = smooth(30, 30, 8)
    A = np.diag(2 + (coupling == 0) * np.arange(30.0)) + coupling * np.eye(30, k=1) / 3
    As = A + np.multiply.outer(ts, np.eye(30))

    def start(count):
        tracker = nd.SylvesterTracker()
        tracker.run(ts[:count], As[:count], A.T, C[:count])
        return tracker

    whole = nd.SylvesterTracker()
    expected = whole.run(ts, As, A.T, C)
    k = whole.report.refactorized.argmax()
    sample = ts[k], As[k], A.T.copy(), C[k]
    count = interrupted(lambda tracker=start(k): tracker.step(*sample), -1)  # noqa: B008
    for moment in np.linspace(0, count - 1, 12).astype(int):
        tracker = start(k)
        interrupted(lambda: tracker.step(*sample), moment)  # noqa: B023
        rest = ts > tracker.time
        np.testing.assert_array_equal(tracker.run(ts[rest], As[rest], A.T, C[rest]), expected[rest])


def steps_with_stages(tracker, samples):
    """Return the solutions, and the stage of the renewal that each sample leaves."""
    results = [(tracker.step(*each), tracker._host.accepted["stage"].item()) for each in samples]
    return map(np.array, zip(*results, strict=True))


@pytest.mark.parametrize("n", [6, 12])
def test_a_smooth_run_renews_in_stages_which_survive_saving_and_refused_samples(n):
    ts, A, B, C = smooth(n, n, 700, step=4e-3)
    tracker = nd.SylvesterTracker()
    X, stages = steps_with_stages(tracker, zip(ts, A, B, C, strict=True))
    last_stage = tracker._host._loop.exchange["n_stages"].item() - 1
    assert np.count_nonzero(stages == last_stage) == tracker.refactorizations - 1 > 0
    assert relative(X - by_scipy(A, B, C), X).max() < 1e-10

    tracker.reset()
    start = np.argmax(stages == 0)
    tracker.run(ts[:start], A[:start], B[:start], C[:start])
    for k in range(start, start + last_stage + 5):
        if k % 2:
            tracker = copy.deepcopy(tracker)
        with pytest.raises(nd.SingularEquationError):
            tracker.step(ts[k], A[k], -A[k], C[k])
        np.testing.assert_array_equal(tracker.step(ts[k], A[k], B[k], C[k]), X[k])


@pytest.mark.parametrize("n", [4, 12])
@pytest.mark.parametrize("coupling", [0.0, 3.0])
def test_a_small_residual_does_not_hide_an_error_in_a_weak_direction(n, coupling):
    ts, A, B, C = smooth(n, n, 300)
    A, B = A[0].copy(), B[0]
    A[:2, :] = A[:, :2] = 0
    A[:2, :2] = (1e-2 - np.linalg.eigvalsh(B + B.T)[0] / 2) * I2 + [[0, coupling], [0, 0.1]]
    B, operator = (B + B.T) / 2, np.kron(A, np.eye(n)) + np.kron(np.eye(n), (B + B.T) / 2)
    _, values, right = np.linalg.svd(operator)
    # The solution keeps clear of the weakest direction, but for wobbles that barely move C.
    exact = np.multiply.outer(2 + np.sin(ts), right[0])
    exact += np.multiply.outer(1e-9 * (np.arange(300) % 50 == 49), right[-1])
    assert 1e-9 * values[-1] < 1e-11 * values[0]
    X = nd.SylvesterTracker().run(ts, A, B, (exact @ operator.T).reshape(C.shape))
    assert relative(X - exact.reshape(X.shape), X).max() < 1e-10


@pytest.mark.parametrize("name", ["sylvester", "generalized-sylvester", "stein"])
@pytest.mark.parametrize("is_complex", [False, True])
def test_the_estimated_norm_of_a_large_inverse_is_near_the_true_one(name, is_complex):
    ts = np.arange(2) * 1e-3
    stacks = EXAMPLES[name].make(Drift(ts, is_complex=is_complex), 10, 10)
    tracker = tracker_named(name)()
    tracker.run(ts, *stacks)
    sample = [stack[1] for stack in stacks[:-1]]
    columns = [
        EXAMPLES[name].solve(*sample, E)
        for E in np.eye(100, dtype=stacks[0].dtype).reshape(100, 10, 10)
    ]
    true = norm(np.reshape(columns, (100, 100)), 2)
    assert 0.999 < true * tracker._host._loop.corrector.form["least_slope"].item() < 1.5
