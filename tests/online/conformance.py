"""What every model must do with every rule: subclass `Conformance` with a `model` fixture."""

import dataclasses
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import neurodyn as nd
from neurodyn.online import Scaling

RULES = {
    "fixed-step": nd.rules.Gradient(0.01, leakage=1e-5),
    "gradient": nd.rules.Gradient(),
    "normalized": nd.rules.Normalized(),
    "smoothed": nd.rules.Normalized(1.0, smoothing=0.9),
    "rls": nd.rules.RLS(),
    "kalman": nd.rules.Kalman(),
}


def signals(model, n=150, seed=0):
    """Return inputs, and targets that any model can partly learn. Some targets are missing."""
    rng = np.random.default_rng(seed)
    xs = rng.uniform(-1, 1, (n, model.n_inputs))
    mixing = rng.uniform(0.5, 1, (model.n_inputs, model.n_outputs)) / max(model.n_inputs, 1)
    ys = np.tanh(xs @ mixing) + 0.01 * rng.standard_normal((n, model.n_outputs))
    ys[20] = ys[41, 0] = np.nan
    return xs, ys


# For each kind of fault: the signal that it strikes, its length, and what it makes of the values.
FAULTS = {
    "error codes as targets": ("y", 20, lambda values: -9999.0),
    "error codes as inputs": ("x", 500, lambda values: -9999.0),
    "error codes throughout": ("xy", 500, lambda values: -9999.0),
    "stuck inputs": ("x", 500, lambda values: values[0]),
    "stuck targets": ("y", 500, lambda values: values[0]),
    "a spike in the inputs": ("x", 1, lambda values: 1e12),
    "a spike in the targets": ("y", 1, lambda values: 1e12),
    "silence": ("xy", 1000, lambda values: 0.0),
    "shifted inputs": ("x", 1000, lambda values: values + 20),
    "shifted targets": ("y", 1000, lambda values: values + 20),
}


def with_fault(fault, xs, ys, end):
    """Return copies of the signals with a fault that ends at this sample."""
    struck, length, change = FAULTS[fault]
    copies = {"x": xs.copy(), "y": ys.copy()}
    for name in struck:
        copies[name][end - length : end] = change(copies[name][end - length : end])
    return copies["x"], copies["y"]


def check_recovery(make_learner, xs, ys, end, *, after=700):
    """Check that soon after each fault, the errors are as they were before, or without it."""

    def size(errors, start):
        return np.sqrt(np.nanmean(errors[start : start + 400] ** 2))

    clean, ratios = ys - make_learner().run(xs, ys), {}
    former = max(size(clean, end - 1400), size(clean, end + after))
    for fault in FAULTS:
        errors = ys - make_learner().run(*with_fault(fault, xs, ys, end))
        ratios[fault] = size(errors, end + after) / former
    assert {fault: ratio for fault, ratio in ratios.items() if not ratio < 1.5} == {}


def check_faulty_opening(make_learner, xs, ys):
    """Check that 3,000 samples after an opening fault, errors are as 1,500 into a clean stream."""

    def size(xs, ys, start):
        errors = ys[: start + 400] - make_learner().run(xs[: start + 400], ys[: start + 400])
        return np.sqrt(np.nanmean(errors[start:] ** 2))

    clean, ratios = size(xs, ys, 1500), {}
    for fault in "stuck inputs", "stuck targets", "shifted inputs", "error codes throughout":
        end = FAULTS[fault][1]
        ratios[fault] = size(*with_fault(fault, xs, ys, end), end + 3000) / clean
    assert {fault: ratio for fault, ratio in ratios.items() if not ratio < 1.5} == {}


def same_state(first, second):
    return all(map(same, *(each.__getstate__().values() for each in (first, second))))


def same(a, b):
    if dataclasses.is_dataclass(a):
        a, b = ([getattr(each, f.name) for f in dataclasses.fields(each)] for each in (a, b))
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(same(a[name], b[name]) for name in a)
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(same, a, b))
    return np.array_equal(a, b, equal_nan=True) if isinstance(a, np.ndarray) else a == b


def check_steps_and_chunks(model, rule, xs, ys, **options):
    whole, chunked, stepped = (nd.Learner(model, rule, **options) for _ in range(3))
    expected = whole.run(xs, ys)
    cuts = [0, 0, 1, 2, 17, 64, 65]
    chunks = map(chunked.run, np.split(xs, cuts), np.split(ys, cuts))
    assert_array_equal(np.concatenate(list(chunks)), expected)
    assert_array_equal(np.reshape(list(map(stepped.step, xs, ys)), ys.shape), expected)
    assert same_state(whole, stepped)
    assert same_state(whole, chunked)
    assert (whole.n_samples, whole.n_missing) == (len(xs), np.isnan(ys).any(axis=1).sum())
    return whole


class Conformance:
    @pytest.fixture(params=RULES)
    def rule(self, request):
        return RULES[request.param]

    def test_gradient_matches_finite_differences(self, model):
        xs, ys = (each[:8] for each in signals(model))
        rng = np.random.default_rng(1)
        start = model.initial_weights() + 0.1 * rng.standard_normal(len(model.initial_weights()))
        step_size, scaling = 1e-4, Scaling() if model.scaled else None

        def last_step(weights):
            learner = nd.Learner(
                model, nd.rules.Gradient(step_size), weights=weights, scaling=scaling
            )
            learner.adapting = False
            learner.run(xs[:-1], ys[:-1])
            learner.adapting = True
            errors = ys[-1:] - learner.run(xs[-1:], ys[-1:])
            return (errors**2).sum() / 2, learner.weights

        descent = (last_step(start)[1] - start) / step_size
        for direction in rng.standard_normal((3, len(start))):
            above, below = (last_step(start + h * direction)[0] for h in (1e-6, -1e-6))
            assert_allclose(-descent @ direction, (above - below) / 2e-6, rtol=1e-6, atol=1e-8)

    def test_steps_chunks_and_one_run_agree(self, model, rule):
        check_steps_and_chunks(model, rule, *signals(model))

    def test_a_pickled_learner_resumes_exactly(self, model, rule):
        xs, ys = signals(model)
        learner = nd.Learner(model, rule)
        learner.run(xs[:50], ys[:50])
        resumed = pickle.loads(pickle.dumps(learner))
        assert_array_equal(resumed.run(xs[50:], ys[50:]), learner.run(xs[50:], ys[50:]))

    def test_reset_returns_to_the_start(self, model, rule):
        learner = nd.Learner(model, rule)
        first = learner.run(*signals(model))
        learner.reset()
        assert_array_equal(learner.run(*signals(model)), first)

    def test_a_prediction_never_sees_its_target_or_the_future(self, model, rule):
        xs, ys = signals(model)
        expected = nd.Learner(model, rule).run(xs, ys)
        for k in (0, 31, 90):
            other_xs, other_ys = xs.copy(), ys.copy()
            other_xs[k + 1 :] *= 0.5
            other_ys[k:] += 0.5
            changed = nd.Learner(model, rule).run(other_xs, other_ys)
            assert_array_equal(changed[: k + 1], expected[: k + 1])
            assert (changed[k + 1 :] != expected[k + 1 :]).any()

    def test_predict_gives_the_next_forecast_and_changes_nothing(self, model):
        xs, ys = signals(model)
        asked, left_alone = (nd.Learner(model, RULES["fixed-step"]) for _ in range(2))
        for learner in (asked, left_alone):
            learner.run(xs[:-1], ys[:-1])
        forecast = asked.predict(xs[-1])
        assert same_state(asked, left_alone)
        assert_allclose(forecast, asked.run(xs[-1:], ys[-1:])[0], rtol=1e-12, atol=1e-14)

    @pytest.mark.parametrize("n_rows", [0, 1, 8, 45])
    def test_each_row_is_predicted_as_if_it_were_the_next(self, model, n_rows):
        xs, ys = signals(model)
        learner = nd.Learner(model, RULES["fixed-step"])
        learner.run(xs, ys)
        before, rows = pickle.loads(pickle.dumps(learner)), 2 * xs[:n_rows]
        rows[3:4] *= 100  # past any clipping
        found = learner.predict(rows)
        expected = np.reshape(list(map(learner.predict, rows)), found.shape)
        assert_array_equal(found, expected)
        assert same_state(learner, before)
        if n_rows:
            rows[-1, -1] = np.nan
            with pytest.raises(ValueError, match=rf"x\[{n_rows - 1}, "):
                learner.predict(rows)

    def test_a_refused_run_changes_nothing(self, model, rule):
        xs, ys = signals(model)
        learner = nd.Learner(model, rule)
        learner.run(xs[:10], ys[:10])
        before = pickle.loads(pickle.dumps(learner))
        ys[99, 0] = np.inf
        with pytest.raises(ValueError, match=r"ys\[99, 0\]"):
            learner.run(xs, ys)
        assert same_state(learner, before)

    def test_pausing_holds_the_weights(self, model, rule):
        xs, ys = signals(model)
        learner = nd.Learner(model, rule)
        learner.run(xs[:50], ys[:50])
        weights, learner.adapting = learner.weights, False
        learner.run(xs[50:], ys[50:])
        assert_array_equal(learner.weights, weights)

    def test_defaults_do_as_well_in_any_units(self, model, rule):
        if not (model.scaled or rule.is_bounded()):
            rule = nd.rules.Gradient()  # a fixed step size has units of its own
        if model.regression and isinstance(rule, nd.rules.Normalized):
            rule = dataclasses.replace(rule, standardize=True)  # a bias has a unit of its own
        xs, ys = signals(model, 600)

        def late_error(x_unit, y_unit):
            errors = ys - nd.Learner(model, rule).run(x_unit * xs, y_unit * ys) / y_unit
            return np.sqrt(np.mean(errors[-200:] ** 2))

        large, small = late_error(2.0**20, 2.0**10), late_error(2.0**-20, 2.0**-30)
        assert_allclose(large, small, rtol=1e-6)
        assert large < 2 * np.nanstd(ys)

    @pytest.mark.parametrize("name", ["gradient", "normalized", "rls", "kalman"])
    def test_default_rules_return_to_their_former_error_after_a_fault(self, model, name):
        check_recovery(lambda: nd.Learner(model, RULES[name]), *signals(model, 4200), end=3100)

    @pytest.mark.parametrize("name", ["gradient", "normalized", "rls", "kalman"])
    def test_a_stream_may_begin_with_a_fault(self, model, name):
        check_faulty_opening(lambda: nd.Learner(model, RULES[name]), *signals(model, 4400))
