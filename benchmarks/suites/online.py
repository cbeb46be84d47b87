"""Adaptive filters and regression."""

import time
import warnings

import numpy as np
import padasip
import pyroomacoustics
from river import linear_model, optim
from scipy.signal import fftconvolve
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline

import neurodyn as nd
from benchmarks.datasets import data_path
from benchmarks.harness import Comparison, best_times, compare, comparison_table, peak_bytes, table
from neurodyn import sklearn
from neurodyn.forecasting import lagged, rmse
from neurodyn.forecasting.series import rational_map
from neurodyn.models import FIR, DoubleWaveletNeuron, GrowingNetwork
from neurodyn.online import EchoCanceller
from neurodyn.online.rules import RLS, Normalized

RULES = {"NLMS": Normalized(0.5), "RLS": RLS(0.999)}
PEER_SAMPLES = 200


def signals(taps, n):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(n)
    return x, np.convolve(x, rng.standard_normal(taps))[:n] + 0.05 * rng.standard_normal(n)


def calls(step, xs, ys):
    samples = list(zip(xs, ys, strict=True))

    def work():
        for x, y in samples:
            step(x, y)

    return work


def peer_filters(name, taps, interface):
    """Return each peer's work on some samples, whose delay vectors are built beforehand."""
    x, y = signals(taps, PEER_SAMPLES + taps - 1)
    rows = padasip.input_from_history(x, taps)
    x, y = x[taps - 1 :].tolist(), y[taps - 1 :].tolist()
    if name == "RLS":
        pada = padasip.filters.FilterRLS(taps, mu=0.999, w="zeros")
        river = linear_model.BayesianLinearRegression()
        room = pyroomacoustics.adaptive.RLS(taps, lmbd=0.999, dtype=np.float64)
    else:
        pada = padasip.filters.FilterNLMS(taps, mu=0.5, w="zeros")
        river = linear_model.LinearRegression(optim.SGD(1e-3))
        room = pyroomacoustics.adaptive.NLMS(taps, mu=0.5)
    records = [dict(enumerate(row)) for row in rows.tolist()]
    peers = {
        "padasip": calls(lambda x, y: (pada.predict(x), pada.adapt(y, x)), rows, y),
        "pyroomacoustics": calls(room.update, x, y),
        "river": calls(lambda x, y: (river.predict_one(x), river.learn_one(x, y)), records, y),
    }
    return peers | ({"padasip": lambda: pada.run(y, rows)} if interface == "run" else {})


def beside(case, ours, count, peers, target=None):
    seconds, *others = best_times([ours, *peers.values()], budget=0.15, repeats=2)
    times = {name: each / PEER_SAMPLES for name, each in zip(peers, others, strict=True)}
    return Comparison(case, seconds / count, times, target, "", peak_bytes(ours))


def filter_row(name, taps, interface, target):
    x, y = signals(taps, 100_000 if (interface, taps) == ("run", 32) else 10_000)
    ours = {
        "run": lambda: nd.Learner(FIR(taps), RULES[name]).run(x, y),
        "step": calls(nd.Learner(FIR(taps), RULES[name]).step, x.tolist(), y.tolist()),
    }[interface]
    peers = peer_filters(name, taps, interface)
    return beside(f"{name} `{interface}`, {taps} taps", ours, len(x), peers, target)


def filter_rows():
    for name, short, long in ("NLMS", 100, 30), ("RLS", 20, 4):
        yield filter_row(name, 32, "run", short)
        yield filter_row(name, 32, "step", 8)
        yield filter_row(name, 256, "run", long)
    x, y = signals(32, 2**15)
    for taps in 512, 40_000:
        update = pyroomacoustics.adaptive.NLMS(taps).update
        peers = {"pyroomacoustics NLMS": calls(update, x[:PEER_SAMPLES], y[:PEER_SAMPLES])}
        run = EchoCanceller(taps).run
        yield beside(f"`EchoCanceller.run`, {taps:,} taps", lambda f=run: f(x, y), len(x), peers)


def echo_rows(speech, room):
    rng = np.random.default_rng(0)
    # Playing the speech at other speeds makes a longer call that never repeats itself.
    speeds, ticks = [1.0, *rng.uniform(0.8, 1.25, 7)], np.arange(len(speech))
    call = np.concatenate([np.interp(np.arange(0, len(speech), s), ticks, speech) for s in speeds])
    for case, far, voice in [
        ("2.6 s of speech", speech, 0.0),
        ("21 s, at varied speeds", call, 0.0),
        ("The same, with a second voice 6 dB down", call, 0.5),
    ]:
        echo, late, cells = fftconvolve(far, room)[: len(far)], len(far) // 2, []
        near = voice * far[::-1] / far.std() + 0.003 * rng.standard_normal(len(far))
        for adaptive in EchoCanceller(22050), nd.Learner(FIR(22050), Normalized()):
            start = time.perf_counter()
            left = echo - adaptive.run(far, echo + echo.std() * near)
            factor = len(far) / 44100 / (time.perf_counter() - start)
            decibels = 20 * np.log10(echo[late:].std() / left[late:].std())
            cells.append(f"{decibels:.1f} dB, {factor:.0f}x real time")
        yield case, *cells


def regressor_row(ours, name, peer, n_rows=3000):
    rng = np.random.default_rng(0)
    xs = rng.uniform(-1, 1, (2 * n_rows, 5))
    ys = np.sin(3 * xs) @ rng.standard_normal(5) / 5**0.5 + 0.05 * rng.standard_normal(len(xs))
    train, test = (xs[:n_rows], ys[:n_rows]), (xs[n_rows:], ys[n_rows:])
    case = f"`{type(ours).__name__}.fit`"
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        row = compare(case, lambda: ours.fit(*train), {name: lambda: peer.fit(*train)})
    return row._replace(note=f"R² {ours.score(*test):.3f} against {peer.score(*test):.3f}")


def regressor_rows():
    yield regressor_row(sklearn.LinearRegressor(), "LinearRegression", LinearRegression())
    kernel = make_pipeline(Nystroem(n_components=50, random_state=0), Ridge(1e-3))
    yield regressor_row(sklearn.RBFRegressor(), "Nystroem", kernel)
    network = MLPRegressor(hidden_layer_sizes=[12], activation="tanh", random_state=0)
    yield regressor_row(sklearn.NetworkRegressor(), "MLPRegressor", network)


def accuracy_rows():
    xs, ys = lagged(rational_map(10_505), 5)
    for model in DoubleWaveletNeuron(5), GrowingNetwork(5, order=20):
        learner = nd.Learner(model)
        learner.run(xs[:10_000], ys[:10_000])
        error = rmse(ys[10_000:], learner.predict(xs[10_000:]))
        yield f"`{type(model).__name__}`", np.count_nonzero(learner.weights), f"{error:.2g}"


def sections():
    yield comparison_table(
        "Adaptive filters",
        "Time for each sample of white noise through an FIR filter, with all guards on. `run` "
        "includes making the learner. River has no NLMS, so its LMS is timed.",
        filter_rows(),
    )
    paths = [data_path(f"signals/{name}.wav") for name in ("speech_xmas", "room_impulse_response")]
    if all(path.exists() for path in paths):
        yield table(
            "Echo cancellation",
            "Attenuation over the second half, with 22,050 taps. Speech at 44.1 kHz goes through a "
            "seminar room's measured response of twice that length, with noise 50 dB down.",
            ["Far end", "`EchoCanceller`", "NLMS"],
            echo_rows(*(nd.io.read_table(path).values(1)[:, 0] for path in paths)),
        )
    yield comparison_table(
        "The scikit-learn regressors",
        "Defaults on 3,000 rows of five features, against scikit-learn's nearest estimator. "
        "R² is on as many rows again.",
        regressor_rows(),
    )
    yield table(
        "Accuracy on the rational map",
        "One pass over 10,000 samples with five lags under the default rule, then 500 forecasts. "
        "The published RMSE of a double wavelet-neuron with 105 weights is 0.0078.",
        ["Model", "Weights in use", "RMSE"],
        accuracy_rows(),
    )
