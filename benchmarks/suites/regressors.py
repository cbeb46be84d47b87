"""Regression: linear and nonlinear models, and the scikit-learn regressors."""

import warnings

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LassoLarsIC, LinearRegression, Ridge, SGDRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, SplineTransformer

import neurodyn as nd
import neurodyn.sklearn as ours
from benchmarks import learners
from benchmarks.harness import comparison_table
from benchmarks.learners import Ekf, Nlms, call_row, each_time, quickly, run_row, weighing
from neurodyn import models
from neurodyn.online.rules import RLS, Normalized


def table_of(n_rows, n_inputs, n_outputs=1):
    rng = np.random.default_rng(0)
    xs = rng.uniform(-1, 1, (n_rows, n_inputs))
    ys = np.sin(3 * xs) @ rng.standard_normal((n_inputs, n_outputs)) / np.sqrt(n_inputs)
    ys += 0.05 * rng.standard_normal(ys.shape)
    return xs, ys[:, 0] if n_outputs == 1 else ys


def through_each_interface(name, model, rule, baseline, predict, n_rows):
    """Yield `run` and `step` against a baseline's loop, and `predict` against its function."""
    xs, ys = table_of(n_rows, model.n_inputs, model.n_outputs)
    few, learner = max(n_rows // 100, 30), nd.Learner(model, rule)
    loop = {"NumPy": each_time(baseline.step, xs[:few], ys[:few])}
    learner.run(xs, ys)
    yield run_row(f"{name}, `run`", lambda: learner.run(xs, ys), n_rows, loop)
    some = n_rows // 5
    yield call_row(f"{name}, `step`", learner.step, [xs[:some], ys[:some]], loop)
    if predict is not None:
        calls = {"NumPy": each_time(predict, xs[:few])}
        yield call_row(f"{name}, `predict`", learner.predict, [xs[:some]], calls)
        arrays = {"NumPy": quickly(lambda: predict(checked(xs)), n_rows)}
        yield run_row(f"{name}, `predict` on rows", lambda: learner.predict(xs), n_rows, arrays)


def checked(xs):
    return np.asarray_chkfinite(xs)


def linear():
    shapes = [(3, 1, 20_000), (30, 1, 20_000), (300, 1, 4000)]
    for n_inputs, n_outputs, n_rows in [*shapes, (30, 2, 10_000), (30, 10, 5000), (30, 100, 1000)]:
        model, nlms = (
            models.Linear(n_inputs, bias=True, n_outputs=n_outputs),
            Nlms(n_inputs, n_outputs),
        )
        name = f"{n_inputs} inputs" + f", {n_outputs} outputs" * (n_outputs > 1)
        rls = Ekf(weighing(learners.with_one), n_inputs + 1, n_outputs)
        yield from through_each_interface(f"NLMS, {name}", model, Normalized(), nlms, None, n_rows)
        yield from through_each_interface(f"RLS, {name}", model, RLS(), rls, nlms.predict, n_rows)


def nonlinear():
    for n_inputs, count, n_rows in [(2, 5, 20_000), (5, 20, 8000), (20, 50, 300)]:
        size = n_inputs * count
        for name, model, features in [
            ("Neuron", models.Neuron(size // 3), learners.neuron),
            ("Wavelet", models.WaveletNeuron(n_inputs, count), weighing(learners.wavelets(count))),
            (
                "Double wavelet",
                models.DoubleWaveletNeuron(n_inputs, count),
                learners.double_wavelets(count),
            ),
            ("RBF", models.RBF(n_inputs, size), weighing(learners.bells(size, n_inputs))),
            (
                "Growing",
                models.GrowingNetwork(n_inputs, basis="chebyshev", order=count),
                weighing(learners.chebyshev(count)),
            ),
        ]:
            n_weights = len(model.initial_weights())
            baseline = Ekf(features, n_weights, process_noise=0.0 if model.linear else 1e-6)
            predict = lambda x, f=features, b=baseline: f(x, b.weights)[0]  # noqa: E731
            case = f"{name}, {n_weights} weights"
            yield from through_each_interface(case, model, None, baseline, predict, n_rows)


def estimators():
    polynomials = FunctionTransformer(learners.chebyshev(8))
    return [
        (ours.LinearRegressor(), "LinearRegression", LinearRegression()),
        (ours.WaveletRegressor(), "splines", make_pipeline(SplineTransformer(18), Ridge(1e-3))),
        (
            ours.RBFRegressor(),
            "Nystroem",
            make_pipeline(Nystroem(n_components=50, random_state=0), Ridge(1e-3)),
        ),
        (ours.GrowingRegressor(), "LassoLarsIC", make_pipeline(polynomials, LassoLarsIC("bic"))),
        (
            ours.NetworkRegressor(),
            "MLPRegressor",
            MLPRegressor(hidden_layer_sizes=[12], activation="tanh", random_state=0),
        ),
    ]


def whole_tables(n_rows):
    xs, ys = table_of(2 * n_rows, 5)
    train, test = (xs[:n_rows], ys[:n_rows]), (xs[n_rows:], ys[n_rows:])
    for own, name, peer in estimators():
        case = f"`{type(own).__name__}.%s`, {n_rows:,} rows"
        fitting = {name: quickly(lambda: peer.fit(*train))}  # noqa: B023
        note = f"R² {own.fit(*train).score(*test):.3f} against {peer.score(*test):.3f}"
        yield run_row(case % "fit", lambda: own.fit(*train), 1, fitting, note=note)  # noqa: B023
        predicting = {name: quickly(lambda: peer.predict(test[0]))}  # noqa: B023
        yield run_row(case % "predict", lambda: own.predict(test[0]), 1, predicting)  # noqa: B023


def chunks():
    xs, ys = table_of(10_000, 5)
    network = estimators()[-1]
    for own, name, peer in [(ours.LinearRegressor(), "SGDRegressor", SGDRegressor()), network]:
        for n_rows in [1, 100, 1000]:
            parts = [np.split(each[: 10 * n_rows], 10) for each in (xs, ys)]
            peers = {name: each_time(clone(peer).partial_fit, *parts)}
            case = f"`{type(own).__name__}.partial_fit`, {n_rows:,} at a time"
            yield call_row(case, own.fit(xs, ys).partial_fit, parts, peers)._replace(note="")


def scikit_learn():
    warnings.simplefilter("ignore", ConvergenceWarning)
    for n_rows in [300, 3000, 30_000]:
        yield from whole_tables(n_rows)
    yield from chunks()


def sections():
    yield comparison_table(
        "Linear regression",
        "Time a sample for `Linear` with a bias under the default rules, which also centre or "
        "standardise the columns. The baseline is a NumPy loop with no guards; its RLS uses BLAS "
        "on one triangle, shared among the outputs, and its `predict` on rows checks that they are "
        "finite. With 100 outputs, NLMS spends its time moving each one's weights into standard "
        "units and back. On rows with one output, both sides do little but read the table twice.",
        linear(),
    )
    yield comparison_table(
        "Nonlinear models",
        "Time a sample under the default rule, with automatic scaling and growth. The baseline is "
        "the same NumPy loop on the same kind of features, with neither. At 1000 weights both wait "
        "on a covariance that outgrows the second-level cache, and `run` also copies it, to undo a "
        "failed call. A neuron's `predict` on rows is one weighted sum, beside which transposing "
        "and scaling the inputs cost as much again.",
        nonlinear(),
    )
    yield comparison_table(
        "The scikit-learn regressors",
        "Time a call with default settings on five features, against scikit-learn's nearest "
        "estimator. R² is on as many rows again. `fit` learns row by row, so that `partial_fit` "
        "can go on from it, where the linear peers make one matrix product of the whole table. "
        "The network's `partial_fit` makes a Kalman update for each row, where the peer makes one "
        "gradient step for 200.",
        scikit_learn(),
    )
