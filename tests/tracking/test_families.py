"""Every family, against SciPy and against the rules that all trackers share."""

import copy
import pickle

import numpy as np
import pytest
from numpy.linalg import norm

import neurodyn as nd
from benchmarks.moving import EXAMPLES, Drift, Jumps
from neurodyn._native.jit import DISABLED
from neurodyn.tracking import FAMILIES, family_named, tracker_named

# Each number type compiles anew, so complex data visit one family of each kind of linearisation.
COMPLEX = ["sylvester", "generalized-sylvester", "stein", "pseudo-inverse", "riccati"]
CASES = [(name, False) for name in EXAMPLES] + [(name, True) for name in COMPLEX]


def problem(name, m, n, count, step=2e-3, is_complex=False):
    ts = np.cumsum(np.random.default_rng(1).uniform(0.5, 1.5, count)) * step
    return ts, EXAMPLES[name].make(Drift(ts, is_complex=is_complex), m, n)


def errors(X, exact):
    return norm(X - exact, axis=(1, 2)) / norm(exact, axis=(1, 2))


def test_the_registry_lists_every_tracker_under_the_name_of_its_family():
    public = {name for name in nd.tracking.__all__ if name.endswith("Tracker")}
    assert {tracker_named(name).__name__ for name in FAMILIES} == public - {
        "Tracker",
        "EquationTracker",
    }
    assert [family_named(name).name for name in FAMILIES] == list(FAMILIES)
    assert EXAMPLES.keys() == FAMILIES.keys() - {"qp"}  # which has tests of its own


# Without the JIT a family costs no compilation, so all of them have their bounds checked.
SMALL = [(name, 3, 2) for name in (EXAMPLES if DISABLED else ["sylvester", "riccati"])]


@pytest.mark.kernels
@pytest.mark.parametrize(("name", "m", "n"), [*SMALL, ("sylvester", 9, 8)])
def test_steps_through_a_jump_agree_with_scipy(name, m, n):
    ts, stacks = problem(name, m, n, 14)
    for stack in stacks:
        stack[10:] = 1.5 * stack[:4]
    samples, tracker = list(zip(*stacks, strict=True)), tracker_named(name)()
    X = np.array([tracker.step(t, *sample) for t, sample in zip(ts, samples, strict=True)])
    assert errors(X, np.array([EXAMPLES[name].solve(*sample) for sample in samples])).max() < 2e-10
    assert tracker.corrections > 0


@pytest.mark.parametrize(("m", "n", "count"), [(3, 5, 1200), (13, 10, 300)])
@pytest.mark.parametrize(("name", "is_complex"), CASES)
def test_agrees_with_scipy_at_every_uneven_sample(name, is_complex, m, n, count):
    ts, stacks = problem(name, m, n, count, is_complex=is_complex)
    tracker = tracker_named(name)()
    X = tracker.run(ts, *stacks)
    exact = np.array([EXAMPLES[name].solve(*sample) for sample in zip(*stacks, strict=True)])
    assert X.dtype == stacks[0].dtype
    assert errors(X, exact).max() < 2e-10
    assert tracker.report.residual.max() <= 1e-10
    assert tracker.direct_solves < 0.1 * count
    assert tracker.corrections < 3 * count


@pytest.mark.filterwarnings("ignore::neurodyn.SingularityWarning")
@pytest.mark.parametrize(("m", "n"), [(1, 1), (3, 5), (21, 18), (70, 9)])
@pytest.mark.parametrize(("name", "is_complex"), CASES)
def test_unrelated_samples_agree_with_scipy_and_waste_little_work(name, is_complex, m, n):
    ts = np.arange(60 if m < 70 else 3)
    stacks = EXAMPLES[name].make(Jumps(ts, is_complex=is_complex), m, n)
    if name == "stein" and m == 1:
        stacks = np.tanh(abs(stacks[0])), stacks[1]
    tracker = tracker_named(name)()
    X = tracker.run(ts, *stacks)
    exact = np.array([EXAMPLES[name].solve(*sample) for sample in zip(*stacks, strict=True)])
    assert errors(X, exact).max() < 2e-10
    assert tracker.corrections < (5 if m < 20 else 1) * 60


@pytest.mark.parametrize("name", ["linear-system", "inverse", "pseudo-inverse"])
def test_large_dense_inverses_are_as_accurate_though_kept_in_single_precision(name):
    ts, stacks = problem(name, 40, 50, 100)
    tracker = tracker_named(name)()
    exact = np.array([EXAMPLES[name].solve(*sample) for sample in zip(*stacks, strict=True)])
    assert errors(tracker.run(ts, *stacks), exact).max() < 2e-10
    assert tracker.direct_solves < 20


@pytest.mark.parametrize(("m", "n"), [(3, 2), (9, 10)])
@pytest.mark.parametrize("name", EXAMPLES)
def test_steps_chunks_and_resumed_runs_give_the_same_bits(name, m, n):
    ts, stacks = problem(name, m, n, 120, step=0.02)
    for stack in stacks:
        stack[60:80] = stack[:20][np.random.default_rng(2).permutation(20)]
    whole = tracker_named(name)().run(ts, *stacks)

    tracker = tracker_named(name)()
    stepped = [tracker.step(*sample) for sample in zip(ts, *stacks, strict=True)]
    np.testing.assert_array_equal(stepped, whole)

    tracker, parts = tracker_named(name)(), []
    for chunk in np.split(np.arange(120), [0, 1, 7, 7, 50, 63, 71, 100]):
        parts.append(tracker.run(ts[chunk], *(stack[chunk] for stack in stacks)))
        tracker = pickle.loads(pickle.dumps(tracker))
    np.testing.assert_array_equal(np.concatenate(parts), whole)


@pytest.mark.parametrize("name", EXAMPLES)
def test_saved_file_resumes_exactly(name, tmp_path):
    ts, stacks = problem(name, 3, 2, 40)
    tracker = tracker_named(name)()
    tracker.run(ts[:20], *(stack[:20] for stack in stacks))
    nd.save(tracker, tmp_path / "tracker.npz")
    rest = ts[20:], *(stack[20:] for stack in stacks)
    np.testing.assert_array_equal(nd.load(tmp_path / "tracker.npz").run(*rest), tracker.run(*rest))


@pytest.mark.parametrize("name", EXAMPLES)
def test_glide_follows_the_law_and_meets_its_deadline(name):
    ts, stacks = problem(name, 3, 2, 200, step=5e-3)
    family, law = EXAMPLES[name], nd.activations.Tunable()
    samples = list(zip(*stacks, strict=True))
    x0 = 1.2 * family.solve(*samples[0])
    x0 = 0.5 * (x0 + x0.T) if "riccati" in name else x0
    tracker = tracker_named(name)(x0=x0, activation=law, deadline=0.5)
    X = tracker.run(ts, *stacks)

    stepper, residuals = tracker_named(name)(x0=x0, activation=law, deadline=0.5), []
    for t, sample, x in zip(ts, samples, X, strict=True):
        np.testing.assert_array_equal(stepper.step(t, *sample), x)
        residuals.append(stepper.residual)
    np.testing.assert_allclose(residuals, tracker.report.residual, rtol=1e-12)

    np.testing.assert_array_equal(X[0], x0)
    E = np.array([tracker.residual_matrix(x, *s) for x, s in zip(X, samples, strict=True)])
    due = law.flow(E[0], (ts - ts[0])[:, None, None], gain=tracker.gain)
    np.testing.assert_allclose(E, due, rtol=0, atol=5e-9)
    late = ts >= ts[0] + 0.5
    assert abs(due[~late][-1]).max() > 0
    assert errors(X, np.array([family.solve(*s) for s in samples]))[late].max() < 2e-10


@pytest.mark.parametrize("name", EXAMPLES)
def test_prediction_has_no_lag(name):
    ts, stacks = problem(name, 3, 2, 51, step=1e-3)
    tracker = tracker_named(name)()
    tracker.run(ts[:-1], *(stack[:-1] for stack in stacks))
    exact = EXAMPLES[name].solve(*(stack[-1] for stack in stacks))
    assert norm(tracker.predict(ts[-1]) - exact) < 1e-8 * norm(exact)


@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_non_finite_sample_is_named_and_changes_nothing(name, bad):
    ts, stacks = problem(name, 3, 2, 30)
    tracker = tracker_named(name)()
    tracker.run(ts[:10], *(stack[:10] for stack in stacks))
    untouched = copy.deepcopy(tracker)
    for i, coefficient in enumerate(tracker.coefficients):
        spoilt = [stack[10:].copy() for stack in stacks]
        spoilt[i][5, 1, 0] = bad
        with pytest.raises(ValueError, match=rf"\(sample 5\): {coefficient}\[1, 0\] is {bad}"):
            tracker.run(ts[10:], *spoilt)
        with pytest.raises(ValueError, match=rf"{coefficient}\[1, 0\] is {bad}"):
            tracker.step(ts[10], *(stack[5] for stack in spoilt))
    rest = ts[10:], *(stack[10:] for stack in stacks)
    np.testing.assert_array_equal(tracker.run(*rest), untouched.run(*rest))


@pytest.mark.parametrize("name", ["lyapunov", "stein", "riccati", "discrete-riccati"])
@pytest.mark.parametrize("m", [4, 20])
def test_hermitian_problems_give_exactly_hermitian_solutions(name, m):
    ts, stacks = problem(name, m, 2, 50)
    X = tracker_named(name)().run(ts, *stacks)
    np.testing.assert_array_equal(X, X.mT)


@pytest.mark.parametrize("name", ["lyapunov", "stein"])
def test_right_side_need_not_be_hermitian(name):
    ts, (A, Q) = problem(name, 10, 10, 60)
    Q[20:40] += np.triu(Q[20:40])
    exact = np.array([EXAMPLES[name].solve(*sample) for sample in zip(A, Q, strict=True)])
    assert errors(tracker_named(name)().run(ts, A, Q), exact).max() < 2e-10
