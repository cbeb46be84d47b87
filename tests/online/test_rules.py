import copy
import dataclasses
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import toeplitz

import neurodyn as nd
from neurodyn.models import RBF, Linear
from neurodyn.online.rules import RLS, Gradient, Kalman, Normalized, PerSynapse


def regression(n, width, dtype=float):
    rng = np.random.default_rng(0)
    xs = rng.standard_normal((n, width * (1 + (dtype is complex)))).view(dtype)
    return xs, xs @ rng.standard_normal(width) + 0.1 * rng.standard_normal(n)


def final_weights(rule, xs, ys, **options):
    learner = nd.Learner(Linear(xs.shape[1], **options), rule)
    learner.run(xs, ys)
    return learner.weights


@pytest.mark.parametrize("width", [1, 7, 8, 45])
@pytest.mark.parametrize("dtype", [float, complex])
def test_gradient_rule_is_leaky_lms(width, dtype):
    xs, ys = regression(100, width, dtype)
    w = np.zeros(width, dtype)
    for x, y in zip(xs, ys, strict=True):
        w = 0.99 * w + 0.005 * (y - w @ x) * x.conj()
    assert_allclose(final_weights(Gradient(0.005, leakage=0.01), xs, ys), w, rtol=1e-11)


@pytest.mark.parametrize("smoothing", [0.0, 0.9, 1.0])
def test_normalized_rule_is_the_textbook_one_on_a_steady_signal(smoothing):
    xs, ys = regression(300, 12)
    w, power = np.zeros(12), 0.0
    for x, y in zip(xs, ys, strict=True):
        power = smoothing * power + x @ x
        w += 0.7 * (y - w @ x) * x / power
    assert_allclose(final_weights(Normalized(0.7, smoothing=smoothing), xs, ys), w, rtol=1e-11)


UNLIKE = [([1, 1e3, 1e-3], 0), (1e-3, 0), (1e4, 0), (1, 10)]


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), *UNLIKE])
def test_a_given_step_size_is_the_textbook_one_on_any_columns(unit, offset):
    xs, ys = regression(400, 3)
    xs = offset + np.sign(xs) * unit  # of steady power, which leaves the floor nothing to do
    w = 0
    for x, y in zip(np.c_[xs, np.ones(400)], ys, strict=True):
        w += 0.3 * (y - np.sum(w * x)) * x / (x @ x)
    assert_allclose(final_weights(Normalized(0.3), xs, ys, bias=True), w, rtol=1e-9)


@pytest.mark.parametrize(("unit", "offset"), UNLIKE)
def test_standardised_steps_cope_with_columns_that_are_unlike(unit, offset):
    xs, ys = regression(600, 3)
    rule = Normalized(0.5, standardize=True)
    assert errors_of(rule, offset + xs * unit, ys + 2)[300:].std() < 0.13


def test_the_default_step_can_be_taken_on_raw_columns():
    xs, ys = regression(100, 3)
    rules = Normalized(standardize=False), Normalized(0.5), Normalized()
    raw, textbook, standardised = (final_weights(rule, 5 + xs, ys) for rule in rules)
    assert (raw == textbook).all()
    assert (raw != standardised).all()


def test_a_given_floor_limits_the_step():
    assert final_weights(Normalized(1.0, floor=4.0), np.ones((1, 1)), [1.0]) == 0.25


@pytest.mark.parametrize("width", [1, 7, 41])
@pytest.mark.parametrize("forgetting", [1.0, 0.99])
def test_rls_is_weighted_least_squares_whatever_the_unit_of_each_column(width, forgetting):
    xs, ys = regression(500, width)
    units, roots = np.logspace(-8, 8, width), np.sqrt(forgetting) ** np.arange(500)[::-1]
    expected = np.linalg.lstsq(roots[:, None] * xs, roots * ys)[0]
    assert_allclose(final_weights(RLS(forgetting), xs * units, ys) * units, expected, atol=1e-10)


@pytest.mark.parametrize("n", [5, 6, 10, 20])
def test_rls_that_forgets_nothing_is_least_squares_on_the_shortest_records(n):
    xs, ys = regression(n, 4)
    xs, units = 100 + xs[:, :1] + 0.05 * xs, np.logspace(-3, 3, 4)
    expected = np.linalg.lstsq(np.c_[xs, np.ones(n)], ys)[0] / np.r_[units, 1]
    assert_allclose(final_weights(RLS(1.0), xs * units, ys, bias=True), expected, rtol=1e-6)


def test_a_filter_that_forgets_nothing_is_least_squares_after_two_samples_for_each_tap():
    x, y = regression(32, 2)[0].T
    learner = nd.Learner(nd.models.FIR(16), RLS(1.0))
    assert abs(learner.run(x, y)).max() < 3 * abs(y).max()
    assert_allclose(learner.weights, np.linalg.lstsq(toeplitz(x, np.zeros(16)), y)[0], atol=1e-9)


@pytest.mark.parametrize("offset", [10, 1e4, 1e9])
def test_the_bias_is_least_squares_far_from_the_origin(offset):
    xs, ys = regression(5000, 1)
    xs += offset
    slope, level = np.polyfit(xs[:, 0] - offset, ys, 1)
    expected = slope, level - slope * offset
    assert_allclose(final_weights(RLS(1.0), xs, ys, bias=True), expected, rtol=1e-7)
    # Process noise that costs 1% of the error moves the slope by 0.003, as a standard deviation.
    assert abs(final_weights(Kalman(), xs, ys, bias=True)[0] - slope) < 0.009
    kalman, rls = (np.mean(errors_of(rule, xs, ys)[500:] ** 2) for rule in (Kalman(), RLS(1.0)))
    assert kalman < 1.01 * rls


SELF_SCALING = [Gradient(), Normalized(), RLS(), Kalman()]


def errors_of(rule, xs, ys, **options):
    return ys - nd.Learner(Linear(xs.shape[1], bias=True), rule, **options).run(xs, ys)


@pytest.mark.parametrize("rule", SELF_SCALING)
def test_defaults_are_blind_to_the_unit_and_offset_of_each_column(rule):
    xs, ys = regression(1000, 4)
    raw = [1.7e9, 1e6, -5, 0] + xs * [1e3, 1, 1e-3, 1e-9]
    errors = errors_of(rule, raw, ys + 1e4)
    assert_allclose(errors[200:], errors_of(rule, xs, ys + 1e4)[200:], atol=1e-3)
    assert errors[500:].std() < 0.15


@pytest.mark.parametrize("rule", SELF_SCALING)
def test_a_glitch_and_a_stuck_column_do_no_lasting_harm(rule):
    xs, ys = regression(30_000, 3)
    xs[100, 0] = 1e3
    stuck = 300 + np.spacing(300.0) * (xs[:, 1] > 0)
    stuck[-500:] = 301
    assert abs(errors_of(rule, np.c_[xs, stuck], ys)[-1000:]).max() < 1


@pytest.mark.parametrize("rule", SELF_SCALING)
def test_good_start_weights_are_kept_far_from_the_origin(rule):
    xs = regression(100, 2)[0] + 1e6
    assert abs(errors_of(rule, xs, xs @ [2, -1] + 3, weights=[2, -1, 3])).max() < 1e-6


@pytest.mark.parametrize("bias", [False, True])
def test_standardised_steps_remove_their_share_of_a_complex_error(bias):
    xs, ys = regression(50, 3, complex)
    learner = nd.Learner(Linear(3, bias=bias), Normalized(), reuse=3)
    trace = learner.trace(5j + xs * [1, 10, 100], ys)
    assert_allclose(trace.posterior_errors[3:], trace.errors[3:] / 8)


def test_a_silent_input_beside_a_huge_target_leaves_the_weights_alone():
    assert final_weights(Normalized(0.5), np.zeros((3, 1)), [1e30] * 3) == 0


def test_rls_takes_a_column_that_starts_late_and_one_that_is_a_copy():
    xs, ys = regression(400, 3)
    xs[:300, 0] = 0
    expected = np.linalg.lstsq(xs, ys)[0]
    weights = final_weights(RLS(1.0), np.c_[xs, xs[:, 2]], ys)
    assert_allclose([*weights[:2], weights[2] + weights[3]], expected, rtol=1e-8)
    assert abs(weights).max() < 2 * abs(expected).max()


@pytest.mark.parametrize("dtype", [float, complex])
def test_a_given_covariance_is_a_ridge(dtype):
    xs, ys = regression(30, 10, dtype)
    expected = np.linalg.solve(xs.conj().T @ xs + 4 * np.eye(10), xs.conj().T @ ys)
    assert_allclose(final_weights(RLS(1.0, initial_covariance=0.25), xs, ys), expected, rtol=1e-11)


def textbook_kalman(jacobians, targets, noise, process_noise):
    identity = np.eye(jacobians.shape[2])
    w, P = 0 * identity[0], 2 * identity
    for J, y in zip(jacobians, targets, strict=True):
        J, y = J[~np.isnan(y)], y[~np.isnan(y)]
        gain = P @ J.conj().T @ np.linalg.inv(J @ P @ J.conj().T + noise * np.eye(len(y)))
        w, P = w + gain @ (y - J @ w), P - gain @ J @ P + process_noise * identity
    return w


@pytest.mark.parametrize(
    ("width", "dtype", "tolerance"), [(11, float, 1e-11), (3, complex, 1e-11), (30, float, 0.01)]
)
def test_kalman_rule_is_the_textbook_filter(width, dtype, tolerance):
    xs, ys = regression(400, width, dtype)
    rule = Kalman(noise=0.1, process_noise=1e-5, initial_covariance=2.0)
    expected = textbook_kalman(xs[:, None], ys[:, None], 0.1, 1e-5)
    assert_allclose(final_weights(rule, xs, ys), expected, atol=tolerance)


@pytest.mark.parametrize("rule", [RLS(), Kalman()])
def test_defaults_follow_a_system_that_changes(rule):
    xs, ys = regression(12_000, 4)
    ys[3000:] *= -1
    expected = np.linalg.lstsq(xs[3000:], ys[3000:])[0]
    assert_allclose(final_weights(rule, xs, ys), expected, atol=0.03)


class RotationKernel(NamedTuple):
    def evaluate(self, weights, x, outputs, jacobian):
        jacobian[0, 0], jacobian[0, 1], jacobian[1, 0], jacobian[1, 1] = x[0], x[1], x[1], 2 * x[0]
        for row in range(2):
            outputs[row] = jacobian[row, 0] * weights[0] + jacobian[row, 1] * weights[1]


@dataclasses.dataclass(frozen=True)
class SharedWeights(nd.online.Model):
    n_inputs = n_outputs = 2

    def initial_weights(self):
        return np.zeros(2)

    def start(self, dtype):
        return RotationKernel()


def test_a_given_covariance_is_a_ridge_after_a_silent_start():
    xs, ys = regression(20, 2)
    xs[0] = 0.0
    learner = nd.Learner(SharedWeights(), RLS(0.9, initial_covariance=0.25))
    learner.run(xs, np.c_[ys, np.full(20, np.nan)])
    discounted = xs.T * 0.9 ** np.arange(20)[::-1]
    expected = np.linalg.solve(discounted @ xs + 4 * 0.9**20 * np.eye(2), discounted @ ys)
    assert_allclose(learner.weights, expected, rtol=1e-11)


def test_outputs_that_share_weights_are_one_joint_measurement():
    rng = np.random.default_rng(0)
    xs, ys = rng.standard_normal((2, 50, 2))
    ys[7, 0] = ys[9, 1] = np.nan
    learner = nd.Learner(
        SharedWeights(), Kalman(noise=0.5, process_noise=0.01, initial_covariance=2)
    )
    learner.run(xs, ys)
    jacobians = np.stack([xs, xs[:, ::-1] * [1, 2]], axis=1)
    assert_allclose(learner.weights, textbook_kalman(jacobians, ys, 0.5, 0.01), rtol=1e-11)


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: Normalized(2.5), "step_size"),
        (lambda: Normalized(smoothing=1.1), "smoothing"),
        (lambda: Normalized(floor=0), "floor"),
        (lambda: Gradient(-1), "step_size"),
        (lambda: Gradient(leakage=1), "leakage"),
        (lambda: RLS(1.5), "forgetting"),
        (lambda: RLS(-1), "forgetting"),
        (lambda: RLS(np.nan), "forgetting"),
        (lambda: Kalman(noise=0), "noise"),
        (lambda: PerSynapse(0), "smoothing"),
    ],
)
def test_impossible_settings_are_refused_by_name(make, name):
    with pytest.raises(ValueError, match=name):
        make()


def test_a_covariance_that_cannot_fit_in_memory_is_refused():
    with pytest.raises(ValueError, match="Normalized"):
        nd.Learner(nd.models.FIR(10**6), RLS())


@pytest.mark.parametrize(
    ("model", "unit"), [(Linear(9, bias=True), 1.0), (nd.models.FIR(5, n_inputs=9), 1 + 2j)]
)
@pytest.mark.parametrize(
    "rule",
    [RLS(), RLS(0.9), RLS(1.0), Kalman(noise=0.1, process_noise=0), Kalman(), Normalized()],
    ids=repr,
)
def test_outputs_with_the_same_features_learn_as_they_would_apart(model, rule, unit):
    rng = np.random.default_rng(0)
    xs = 3 + rng.standard_normal((1500, 9))
    xs[700:1100, 4] = 3.0  # forgetting winds up to each output's own ceiling
    ys = xs @ rng.standard_normal((9, 3)) + [1e-4, 0.1, 1] * rng.standard_normal((1500, 3))
    xs = unit * xs
    ys[450] = ys[1300, 0] = ys[1400, 2] = np.nan
    together = nd.Learner(dataclasses.replace(model, n_outputs=3), rule)
    found = [together.run(xs[:500], ys[:500]), together.trace(xs[500:550], ys[500:550])[0]]
    found.append(list(map(together.step, xs[550:600], ys[550:600])))
    found.append(copy.deepcopy(together).run(xs[600:], ys[600:]))
    expected = [nd.Learner(model, rule).run(xs, column) for column in ys.T]
    assert_allclose(np.concatenate(found).T, expected, rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("model", [Linear(3, bias=True, n_outputs=2), RBF(3, 9, n_outputs=2)])
def test_one_covariance_serves_all_outputs_until_only_some_targets_are_missing(model):
    xs, ys = regression(200, 3)
    learner, ys = nd.Learner(model), np.c_[ys, -ys]

    def n_covariances():
        return len(learner.__getstate__()["memory"]["rule.covariance_diagonal"])

    ys[50] = np.nan
    learner.run(xs, ys)
    learner.trace(xs, ys)
    learner.adapting = False
    learner.step(xs[0], [1.0, np.nan])
    assert n_covariances() == 1
    learner.adapting = True
    learner.step(xs[0], [1.0, np.nan])
    assert n_covariances() == 2
