import copy
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import neurodyn as nd
from neurodyn.models import FIR, Linear, WaveletNeuron
from neurodyn.online import Scaling
from neurodyn.online.rules import RLS, Normalized
from tests.online.conformance import same_state

rng = np.random.default_rng(0)
XS = rng.standard_normal((700, 3))
YS = XS @ [1.0, 2.0, 3.0] + 0.1 * rng.standard_normal(700)


def test_any_array_layout_or_number_type_gives_the_same_steps():
    xs, ys = np.round(10 * XS[:30]), np.round(YS[:30])
    expected = nd.Learner(Linear(3)).run(xs, ys)
    frozen = xs.copy()
    frozen.flags.writeable = False
    variants = [xs.astype(kind) for kind in (np.int8, np.float32, ">f8")]
    for variant in [*variants, np.asfortranarray(xs), xs.tolist(), frozen]:
        assert_array_equal(nd.Learner(Linear(3)).run(variant, ys), expected)
        for targets in (ys, ys.astype(int)):
            steps = list(map(nd.Learner(Linear(3)).step, variant, targets))
            assert_array_equal(steps, expected)


def test_each_output_has_its_own_filters_and_its_own_missing_samples():
    responses = np.random.default_rng(1).standard_normal((2, 3, 4))
    ys = np.transpose([sum(map(np.convolve, XS.T, each))[:700] for each in responses])
    ys[::3, 1] = np.nan
    learner = nd.Learner(FIR(4, n_inputs=3, n_outputs=2))
    assert learner.run(XS, ys).shape == (700, 2)
    assert_allclose(learner.weights.reshape(2, 3, 4), responses, atol=1e-9)


def test_a_long_delay_line_is_a_convolution():
    taps, x = np.random.default_rng(1).standard_normal(300), XS.ravel()
    learner = nd.Learner(FIR(300), Normalized(), weights=taps)
    assert_allclose(learner.run(x, np.full(2100, np.nan)), np.convolve(x, taps)[:2100], atol=1e-11)


def test_a_real_learner_carries_on_with_complex_samples():
    xs = np.r_[XS[:50], 1j * XS[50:100]]
    learner = nd.Learner(Linear(3))
    parts = [*map(learner.step, XS[:50], YS[:50]), *map(learner.step, xs[50:], YS[50:100])]
    assert_allclose(parts, nd.Learner(Linear(3)).run(xs, YS[:100]), rtol=1e-9)
    assert_array_equal(pickle.loads(pickle.dumps(learner)).weights, learner.weights)


def test_pandas_keeps_its_index_and_names():
    index = pd.date_range("2020-01-01", periods=700)
    xs, ys = pd.DataFrame(XS, index, list("abc")), pd.Series(YS, index, name="flow")
    learner = nd.Learner(Linear(3))
    expected = pd.Series(nd.Learner(Linear(3)).run(XS, YS), index, name="flow")
    pd.testing.assert_series_equal(learner.run(xs, ys), expected)
    assert learner.predict(xs).index.equals(index)
    assert learner.run(xs, YS).name is None
    assert list(nd.Learner(Linear(3, n_outputs=3)).run(xs, xs).columns) == list("abc")
    with pytest.raises(ValueError, match="different orders"):
        learner.run(xs, ys[::-1])


@pytest.mark.parametrize("first_call", ["run", "step"])
def test_columns_in_another_order_are_matched_by_name(first_call, tmp_path):
    xs = pd.DataFrame(XS, columns=list("abc"))
    ys = pd.DataFrame({"p": YS, "q": XS[:, 0]})
    learner, plain = (nd.Learner(Linear(3, n_outputs=2)) for _ in range(2))
    expected = plain.run(XS, ys.to_numpy())
    with pytest.raises(ValueError, match="nan"):  # a refused call decides nothing
        learner.run(xs[list("bca")] * np.nan, ys)
    learner.run(xs[:1], ys[:1]) if first_call == "run" else learner.step(xs.loc[0], ys.loc[0])
    nd.save(learner, tmp_path / "learner.npz")
    learner, xs, ys = nd.load(tmp_path / "learner.npz"), xs[list("cab")], ys[list("qp")]
    assert learner.step(xs.loc[1], ys.loc[1]).tolist() == expected[1, ::-1].tolist()
    assert np.array_equal(learner.run(xs[2:], ys[2:])[list("pq")], expected[2:])
    assert np.array_equal(learner.predict(xs), plain.predict(XS))
    assert np.array_equal(learner.predict(xs.loc[5]), plain.predict(XS[5]))
    assert np.array_equal(learner.predict(xs.add_prefix("new_")), plain.predict(xs.to_numpy()))


def test_results_and_refusals_follow_the_columns_as_given():
    names = {"input_names": list("abc"), "output_names": list("pqr")}
    learner = nd.Learner(Linear(3, n_outputs=3), weights=np.eye(3).ravel(), **names)
    xs = pd.DataFrame(XS[:5], columns=list("abc"))[list("cab")]
    ys = pd.DataFrame(XS[:5], columns=list("pqr"))[list("qrp")]
    assert np.allclose(learner.step(xs.loc[0], ys.loc[0]), ys.loc[0])
    for results in learner.run(xs, ys), learner.trace(xs, ys).posterior_outputs:
        pd.testing.assert_frame_equal(results, ys)
    xs.iloc[4, 0] = np.nan
    with pytest.raises(ValueError, match=r"xs\[4, 0\]"):
        learner.run(xs, ys)
    with pytest.raises(ValueError, match=r"x\[4, 0\]"):
        learner.predict(xs)
    with pytest.raises(ValueError, match=r"x\[0\]"):
        learner.step(xs.loc[4], ys.loc[4])


@pytest.mark.parametrize("names", [5, {"a", "b"}, ["a", "a"]])
def test_names_that_set_no_order_are_refused(names):
    with pytest.raises((TypeError, ValueError), match="input_names must"):
        nd.Learner(Linear(2), input_names=names)


def test_given_names_outlast_a_reset():
    learner = nd.Learner(Linear(2, bias=False), weights=[1, 10], input_names=["a", "b"])
    learner.reset()
    assert learner.predict(pd.Series({"b": 2.0, "a": 1.0})) == 21
    with pytest.raises(ValueError, match="input_names has 1 names, but the model needs 2"):
        nd.Learner(Linear(2), input_names=["a"])


def test_learning_does_not_load_pandas_or_matplotlib():
    code = (
        "import sys, neurodyn as nd; nd.Learner(nd.models.Linear(1)).run([1], [2]);"
        "sys.exit('pandas' in sys.modules or 'matplotlib' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda learner: learner.step(np.array([1, np.nan, 1]), 1.0), r"x\[1\] is nan"),
        (lambda learner: learner.step(np.ones(3), -np.inf), "y is -inf"),
        (lambda learner: learner.step(np.full(3, 1e200), 1.0), "too large"),
        (lambda learner: learner.step(np.ones(4), 1.0), r"x has shape \(4,\)"),
        (lambda learner: learner.step(np.ones(3), [1, 2]), "y has shape"),
        (lambda learner: learner.run(np.r_[XS[1:], [[0, 0, np.inf]]], YS), r"xs\[699, 2\]"),
        (lambda learner: learner.run(XS.T, YS), "transposed"),
        (lambda learner: learner.run(XS, YS[1:]), "700 samples, but ys has 699"),
        (lambda learner: learner.predict([0, np.nan, 0]), r"x\[1\] is nan"),
        (lambda learner: setattr(learner, "weights", [1.0]), "weights has shape"),
    ],
)
@pytest.mark.parametrize("model", [Linear(3), WaveletNeuron(3)])
@np.errstate(over="ignore")  # for kernels that run as plain Python
def test_bad_input_is_named_and_changes_nothing(model, call, message):
    learner = nd.Learner(model)
    for x, y in zip(XS[:5], YS, strict=False):
        learner.step(x, y)
    before = copy.deepcopy(learner)
    with pytest.raises(ValueError, match=message):
        call(learner)
    assert same_state(learner, before)


@pytest.mark.parametrize(
    "options",
    [{"reuse": 0}, {"contraction": 2}, {"feedback": "late"}, {"scaling": "yes"}, {"rule": RLS}],
)
def test_impossible_options_are_refused_by_name(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        nd.Learner(Linear(3), **options)


def test_weights_are_copied_on_the_way_in_and_out():
    start = np.ones(3)
    learner = nd.Learner(Linear(3), weights=start)
    start[:] = learner.weights[:] = 7
    learner.run(XS, YS)
    learner.reset()
    assert learner.predict([1, 1, 1]) == 3
    learner.weights = [0, 0, 5]
    assert learner.predict([1, 1, 1]) == 5


def test_a_saved_state_of_the_wrong_shape_is_refused():
    state = nd.Learner(Linear(3)).__getstate__()
    state["memory"]["weights"] = np.zeros(1)
    with pytest.raises(ValueError, match="saved weights"):
        nd.Learner.__new__(nd.Learner).__setstate__(state)


def test_memory_does_not_grow_with_the_stream():
    learner, x = nd.Learner(FIR(8), Normalized()), XS.ravel()
    learner.run(x, x)
    tracemalloc.start()
    for _ in range(500):
        learner.run(x, x)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 100_000


def late_error(x, y, count=300):
    return np.std((y - nd.Learner(WaveletNeuron(1)).run(x, y))[-count:]) / np.std(y[-count:])


def test_scaling_waits_for_a_signal_that_starts_late():
    x = np.r_[np.zeros(3000), 50 + rng.uniform(-20, 20, 600)]
    assert late_error(x, x**2) < 0.02


def test_scaling_follows_data_that_leave_their_range():
    x = np.r_[rng.uniform(0, 1, 3000), rng.uniform(0, 5, 1000)]
    assert late_error(x, np.sin(x)) < 0.02


def test_running_out_of_range_without_targets_loses_nothing():
    x = rng.uniform(0, 1, 500)
    learner = nd.Learner(WaveletNeuron(1))
    learner.run(x, x**2)
    weights = learner.weights
    learner.run(np.linspace(0, 10, 3000), np.full(3000, np.nan))
    assert_array_equal(learner.weights, weights)


def test_scaling_is_not_set_by_one_glitch():
    x = rng.uniform(-1, 1, 3000)
    y = np.sin(3 * x)
    x[100] = 1e9
    assert late_error(x, y) < 0.1


def test_a_fixed_scaling_is_a_change_of_units():
    x, scaling = rng.uniform(-1, 1, 200), Scaling.from_ranges(x=(10, 30), y=(0, 8))
    plain = nd.Learner(WaveletNeuron(1), scaling=Scaling()).run(x, x**2)
    scaled = nd.Learner(WaveletNeuron(1), scaling=scaling).run(20 + 10 * x, 4 + 4 * x**2)
    assert_allclose(scaled, 4 + 4 * plain, rtol=1e-9)


@pytest.mark.parametrize(
    "form",
    [list, lambda a: a.astype(np.int32), lambda a: a.astype(">f8"), lambda a: a.repeat(2)[::2]],
    ids=["list", "integers", "big-endian", "strided"],
)
def test_samples_in_any_form_may_follow_plain_arrays(form):
    x, y = np.array([1.0, 2.0, 3.0]), np.array([4.0, 5.0])
    plain, mixed = (nd.Learner(nd.models.Linear(3, n_outputs=2)) for _ in range(2))
    for learner in (plain, mixed):
        learner.step(x[::-1].copy(), y)
        learner.predict(x)
    assert (mixed.predict(form(x)) == plain.predict(x)).all()
    assert (mixed.step(form(x), form(y)) == plain.step(x, y)).all()
    for bad, words in [(x[:2], "shape"), (x * np.inf, r"x\[0\] is inf"), (1.0, "shape")]:
        with pytest.raises(ValueError, match=words):
            mixed.step(bad, y)
        with pytest.raises(ValueError, match=words):
            mixed.predict(bad)
    assert (mixed.weights == plain.weights).all()


@pytest.mark.parametrize("form", [np.array, list, np.atleast_2d], ids=["vector", "list", "rows"])
@pytest.mark.parametrize("model", [Linear(3, n_outputs=2), WaveletNeuron(3, n_outputs=2)])
def test_two_threads_that_predict_get_their_own_answers(model, form):
    learner = nd.Learner(model)
    learner.run(XS[:100], XS[:100, :2])

    def n_wrong(x, expected):
        return sum((learner.predict(x) != expected).any() for _ in range(2000))

    questions = [form(x) for x in XS[:2]]
    answers = list(map(learner.predict, questions))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(2) as pool:
            assert list(pool.map(n_wrong, questions, answers)) == [0, 0]
    finally:
        sys.setswitchinterval(interval)


def test_steps_wait_for_a_run_in_another_thread():
    shared, alone = (nd.Learner(Linear(3), Normalized(1e-5)) for _ in range(2))
    xs, ys = np.ones((200_000, 3)), np.ones(200_000)
    with ThreadPoolExecutor(1) as pool:
        job, n_steps = pool.submit(shared.run, xs, ys), 0
        while not job.done():
            shared.step(xs[0], 1.0)
            n_steps += 1
    alone.run(np.ones((len(xs) + n_steps, 3)), np.ones(len(xs) + n_steps))
    assert same_state(shared, alone)


def test_masked_targets_are_missing():
    ys = np.ma.masked_greater(XS[:50, :2], 1.0)
    learners = [nd.Learner(Linear(3, n_outputs=2)) for _ in range(3)]
    learners[0].run(XS[:50], ys.filled(np.nan))
    learners[1].run(XS[:50], list(ys))
    list(map(learners[2].step, XS[:50], ys))
    assert learners[0].n_missing > 0
    assert all(same_state(learners[0], other) for other in learners[1:])


def test_a_model_without_inputs_takes_none_and_nothing_else():
    learner = nd.Learner(Linear(0, bias=True, n_outputs=2), RLS(1.0))
    for y in XS[:5, :2]:
        learner.step(None, y)
    assert_allclose(learner.predict(), XS[:5, :2].mean(axis=0))
    for x in np.ones(2, int), 1.0:
        with pytest.raises(ValueError, match="x has shape"):
            learner.step(x, np.ones(2))


class GainKernel(NamedTuple):
    def evaluate(self, weights, x, outputs, jacobian):
        outputs[0], jacobian[0, 0] = weights[0] * x[0], x[0]

    def respond_to_tile(self, weights, xs, outputs):
        outputs[0, :] = np.nan


@dataclass(frozen=True)
class Gain(nd.online.Model):
    n_inputs = n_outputs = 1

    def initial_weights(self):
        return np.array([2.0])

    def start(self, dtype):
        return GainKernel()


def test_other_methods_of_a_users_kernel_are_left_alone():
    assert_array_equal(nd.Learner(Gain()).predict(XS[:, :1]), 2 * XS[:, 0])
