"""Online learning."""

import tempfile
from pathlib import Path

import numpy as np
import padasip
import pydaptivefiltering
import pyroomacoustics
from river import linear_model, optim
from scipy.signal import fftconvolve

import neurodyn as nd
from benchmarks.datasets import data_path
from benchmarks.harness import (
    Comparison,
    best_time,
    command_time,
    comparison_table,
    duration,
    latency,
    peak_bytes,
    table,
)
from neurodyn import io
from neurodyn.forecasting.scores import rmse, trefferquote, wegstrecke
from neurodyn.forecasting.series import lagged, rational_map
from neurodyn.models import FIR, RBF, DoubleWaveletNeuron, GrowingNetwork, Linear, WaveletNeuron
from neurodyn.online import EchoCanceller
from neurodyn.online.rules import RLS, Gradient, Kalman, Normalized, PerSynapse

RULES = {"NLMS": Normalized(0.5), "RLS": RLS(0.999)}
RUN_TARGETS = {"NLMS": {8: 100, 32: 100, 256: 30}, "RLS": {8: 50, 32: 20, 256: 4}}


def signals(taps, n):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(n)
    return x, np.convolve(x, rng.standard_normal(taps))[:n] + 0.05 * rng.standard_normal(n)


def each_time(step, *columns):
    """Return the seconds for one call of `step`, over the rows of `columns`."""

    def work():
        for x, y in zip(*columns, strict=True):
            step(x, y)

    return best_time(work, budget=0.1) / len(columns[0])


def peer_times(name, taps):
    """Return the seconds a sample that the peers take by calls, and on arrays."""
    n = 30 if (name, taps) == ("RLS", 256) else 1000
    x, y = signals(taps, n + taps)
    rows, x, y = padasip.input_from_history(x, taps)[:n], x[:n], y[:n]
    records = [dict(enumerate(row.tolist())) for row in rows]
    if name == "NLMS":
        pada = padasip.filters.FilterNLMS(taps, mu=0.5, w="zeros")
        room = pyroomacoustics.adaptive.NLMS(taps, mu=0.5)
        make = lambda: pydaptivefiltering.NLMS(taps - 1, step_size=0.5)  # noqa: E731
        river = linear_model.LinearRegression(optim.SGD(1e-3))
    else:
        pada = padasip.filters.FilterRLS(taps, mu=0.999, w="zeros")
        room = pyroomacoustics.adaptive.RLS(taps, lmbd=0.999, dtype=np.float64)
        make = lambda: pydaptivefiltering.RLS(taps - 1, 0.1, 0.999)  # noqa: E731
        river = linear_model.BayesianLinearRegression()
    targets = y.tolist()
    calls = {
        "padasip": each_time(lambda x, y: (pada.predict(x), pada.adapt(y, x)), rows, targets),
        "pyroomacoustics": each_time(room.update, x.tolist(), targets),
        "river": each_time(
            lambda x, y: (river.predict_one(x), river.learn_one(x, y)), records, targets
        ),
    }
    arrays = {
        "padasip": best_time(lambda: pada.run(y, rows), budget=0.1) / n,
        "pydaptivefiltering": best_time(lambda: make().optimize(x, y), budget=0.1) / n,
    }
    return calls, calls | arrays


def run_time(model, rule, xs, ys, **options):
    """Return the seconds a sample for a new learner, so that its start-up is counted."""
    return best_time(lambda: nd.Learner(model, rule, **options).run(xs, ys)) / len(ys)


def against_peers():
    for name, rule in RULES.items():
        for taps, target in RUN_TARGETS[name].items():
            calls, fastest = peer_times(name, taps)
            x, y = signals(taps, 20_000 if (name, taps) == ("RLS", 256) else 200_000)
            ours = run_time(FIR(taps), rule, x, y)
            yield Comparison(f"{name} `run`, {taps} taps", ours, fastest, target)
            step, samples = nd.Learner(FIR(taps), rule).step, (x[:5000].tolist(), y[:5000].tolist())
            ours, tail = each_time(step, *samples), latency(step, zip(*samples, strict=True))
            yield Comparison(f"{name} `step`, {taps} taps", ours, calls, 8 * (taps < 256), tail)


def numpy_rls(features, xs, ys):
    size = len(features(xs[0]))
    weights, P = np.zeros(size), 1e4 * np.eye(size)
    for x, y in zip(xs, ys, strict=True):
        a = features(x)
        q = P @ a
        gain = q / (1 + a @ q)
        weights += gain * (y - a @ weights)
        P -= np.outer(gain, q)


def against_numpy(xs, ys):
    centres, orders = np.linspace(-1, 1, 20), np.arange(1, 21)

    def wavelets(x):
        squares = ((x[:, None] - centres) * (19 / 4)).ravel() ** 2
        return (1 - squares) * np.exp(-squares / 2)

    def chebyshev(x):
        return np.append(1.0, np.cos(np.arccos(x)[:, None] * orders))

    growing = GrowingNetwork(5, basis="chebyshev", order=20)
    cases = [("Wavelet neuron, 100 weights", WaveletNeuron(5), wavelets)]
    for name, model, features in [*cases, ("Growing network, pool of 101", growing, chebyshev)]:
        loop = best_time(lambda f=features: numpy_rls(f, xs[:2000] / 3.2, ys[:2000])) / 2000
        yield Comparison(name, run_time(model, RLS(1.0), xs, ys), {"NumPy": loop}, 10)


def other_inputs():
    x, y = signals(32, 20_000)
    rows = np.random.default_rng(1).standard_normal((20_000, 32))
    cases = {
        "NLMS, 32 taps, reused a million times": (FIR(32), Normalized(), x, y, {"reuse": 10**6}),
        "NLMS, 32 taps, float32": (FIR(32), Normalized(), x.astype("f4"), y.astype("f4"), {}),
        "NLMS, 32 taps, complex": (FIR(32), Normalized(), x + 1j * y, y + 0j, {}),
        "NLMS, 32 columns in Fortran order": (Linear(32), Normalized(), rows.copy("F"), y, {}),
        "NLMS, 4096 taps": (FIR(4096), Normalized(), x, y, {}),
        "NLMS, 32 inputs and outputs": (Linear(32, n_outputs=32), Normalized(), rows, rows, {}),
        "RLS, 32 taps, complex": (FIR(32), RLS(), x + 1j * y, y + 0j, {}),
        "RLS, 32 taps, one tone": (FIR(32), RLS(0.99), np.sin(0.3 * np.arange(20_000)), y, {}),
        "Kalman, 32 taps": (FIR(32), Kalman(), x, y, {}),
    }
    for name, (model, rule, xs, ys, options) in cases.items():
        yield name, duration(run_time(model, rule, xs, ys, **options))


def memory():
    x, y = signals(32, 100_000)
    for name, make in [
        ("RLS, 32 taps", lambda: nd.Learner(FIR(32), RLS())),
        ("Growing network", lambda: nd.Learner(GrowingNetwork(1))),
    ]:
        make().run(x, y)

        def stream(chunks, make=make):
            learner = make()
            for _ in range(chunks):
                learner.run(x, y)

        yield name, *(f"{peak_bytes(lambda n=n: stream(n)) / 1e6:.2f} MB" for n in (10, 100))


def accuracy(xs, ys):
    for name, model, rule in [
        ("Double wavelet-neuron, Kalman (default)", DoubleWaveletNeuron(5), None),
        (
            "The same in its published form and rule",
            DoubleWaveletNeuron(5, bypass=False),
            PerSynapse(),
        ),
        ("Wavelet neuron, RLS (default)", WaveletNeuron(5), None),
        ("Wavelet neuron, gradient", WaveletNeuron(5), Gradient()),
        ("Growing network, RLS (default)", GrowingNetwork(5, order=20), None),
        ("RBF network, RLS (default)", RBF(5, 100), None),
        ("Linear, RLS (default)", Linear(5, bias=True), None),
    ]:
        learner = nd.Learner(model, rule)
        learner.run(xs[:10_000], ys[:10_000])
        scored = ys[10_000:10_500], learner.predict(xs[10_000:10_500])
        scores = (
            f"{rmse(*scored):.2g}",
            f"{wegstrecke(*scored):.3f}",
            f"{trefferquote(*scored):.1f}",
        )
        yield name, np.count_nonzero(learner.weights), *scores


def echo_rows(speech, room):
    rng = np.random.default_rng(0)
    # Playing the speech at other speeds makes a longer call that never repeats itself.
    speeds = [1.0, *rng.uniform(0.8, 1.25, 7)]
    ticks = np.arange(len(speech))
    call = np.concatenate([np.interp(np.arange(0, len(speech), s), ticks, speech) for s in speeds])
    cancellers = {
        "default": lambda taps: EchoCanceller(taps),
        "NLMS": lambda taps: nd.Learner(FIR(taps), Normalized()),
    }
    cases = [
        ("The recording", speech, room, 0.0, 22050, cancellers),
        ("Eight times, at varied speeds", call, room, 0.0, 22050, cancellers),
        ("The same, with a second voice 6 dB down", call, room, 0.5, 22050, cancellers),
        (
            "The recording, first 256 taps of the room",
            speech,
            room[:256],
            0.0,
            256,
            {"default": lambda taps: nd.Learner(FIR(taps))},
        ),
    ]
    for case, far, response, voice, taps, filters in cases:
        echo = fftconvolve(far, response)[: len(far)]
        microphone = echo + echo.std() * (
            voice * far[::-1] / far.std() + 0.003 * rng.standard_normal(len(far))
        )
        for name, make in filters.items():
            left = (echo - make(taps).run(far, microphone))[len(far) // 2 :]
            decibels = 20 * np.log10(echo[len(far) // 2 :].std() / left.std())
            part = far[:44100], microphone[:44100]
            seconds = best_time(lambda m=make, n=taps, p=part: m(n).run(*p), budget=0, repeats=2)
            yield (
                case,
                f"{len(far) / 44100:.1f} s",
                taps,
                name,
                f"{decibels:.1f} dB",
                f"{1 / seconds:.0f}x",
            )


def commands():
    x, y = signals(32, 2_646_000)
    with tempfile.TemporaryDirectory() as folder:
        sound, text = Path(folder, "call.wav"), Path(folder, "data.csv")
        io.write_table(sound, {"x": x, "y": y}, rate=44100)
        io.write_table(text, {"x": x[:100_000], "y": y[:100_000]})
        for case, path in [("A minute of WAV at 44.1 kHz", sound), ("100,000 rows of CSV", text)]:
            out = path.with_stem("out")
            yield case, duration(command_time("filter", path, "--out", out, repeats=1))


def sections():
    yield comparison_table(
        "Adaptive filters",
        "Time for each sample of white noise through an FIR filter, with all guards on. `run` "
        "includes making the learner, and is set against each peer's fastest way. `step` is a "
        "Python call that predicts and learns. Delay vectors and dictionaries are built for the "
        "peers beforehand; river has no NLMS, so its plain LMS is timed.",
        against_peers(),
    )
    xs, ys = lagged(rational_map(100_005), 5)
    yield comparison_table(
        "Nonlinear models under RLS",
        "Time for each of 100,000 samples of the rational map, including automatic scaling and "
        "growth. The NumPy loop has neither.",
        against_numpy(xs, ys),
    )
    header = ["Case", "Time for each sample"]
    yield table("Other inputs", "`run` on 20,000 samples.", header, other_inputs())
    header = ["Learner", "A million samples", "Ten million"]
    yield table("Memory", "The peak, fed in chunks of 100,000.", header, memory())
    yield table(
        "Accuracy on the rational map",
        "One pass over 10,000 samples with five lags, then 500 forecasts with the weights held. "
        "The published RMSE of a double wavelet-neuron with 105 weights is 0.0078.",
        ["Model and rule", "Weights in use", "RMSE", "Wegstrecke", "Trefferquote"],
        accuracy(xs, ys),
    )
    paths = [data_path(f"signals/{name}.wav") for name in ("speech_xmas", "room_impulse_response")]
    if all(path.exists() for path in paths):
        yield table(
            "Echo cancellation",
            "Recorded speech at 44.1 kHz through the measured one-second response of a seminar "
            "room, with noise 50 dB down. Attenuation is that of the echo itself over the second "
            "half. The defaults are those of `neurodyn filter`, whose settings for long filters "
            "were chosen on synthetic signals alone.",
            ["Far end", "Length", "Taps", "Filter", "Attenuation", "Real-time factor"],
            echo_rows(*(io.read_table(path).values(1)[:, 0] for path in paths)),
        )
    header = ["Input", "Wall time"]
    yield table(
        "Command line", "`neurodyn filter` with defaults, start-up included.", header, commands()
    )
