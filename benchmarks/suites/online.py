"""Online learning."""

import subprocess
import sys
import tempfile
import time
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
    command_cost,
    comparison_table,
    duration,
    peak_bytes,
    python_cost,
    size,
    table,
)
from benchmarks.learners import Ekf, Nlms, call_row, each_time, quickly, run_row, weighing
from neurodyn import io
from neurodyn.forecasting.scores import rmse, trefferquote, wegstrecke
from neurodyn.forecasting.series import lagged, rational_map
from neurodyn.models import FIR, RBF, DoubleWaveletNeuron, GrowingNetwork, Linear, WaveletNeuron
from neurodyn.online import EchoCanceller
from neurodyn.online.rules import RLS, Gradient, Kalman, Normalized, PerSynapse

RULES = {"LMS": Gradient(1e-3), "NLMS": Normalized(0.5), "RLS": RLS(0.999), "Kalman": Kalman()}
RUN_TARGETS = {"NLMS": {8: 100, 32: 100, 256: 30}, "RLS": {8: 50, 32: 20, 256: 4}}


def signals(taps, n):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(n)
    return x, np.convolve(x, rng.standard_normal(taps))[:n] + 0.05 * rng.standard_normal(n)


def peer_filters(name, taps):
    """Return the filters of padasip, river and pyroomacoustics, and a maker of the fourth's."""
    if name == "RLS":
        return (
            padasip.filters.FilterRLS(taps, mu=0.999, w="zeros"),
            linear_model.BayesianLinearRegression(),
            pyroomacoustics.adaptive.RLS(taps, lmbd=0.999, dtype=np.float64),
            lambda: pydaptivefiltering.RLS(taps - 1, 0.1, 0.999),
        )
    step_size = 0.5 if name == "NLMS" else 1e-3
    return (
        getattr(padasip.filters, f"Filter{name}")(taps, mu=step_size, w="zeros"),
        linear_model.LinearRegression(optim.SGD(1e-3)),
        pyroomacoustics.adaptive.NLMS(taps, mu=0.5),
        lambda: getattr(pydaptivefiltering, name)(taps - 1, step_size=step_size),
    )


def delayed(taps, n):
    x, y = signals(taps, n + taps)
    return padasip.input_from_history(x, taps)[:n], x[:n], y[:n]


def peer_times(name, taps):
    """Return the seconds a sample that the peers take by calls, and on arrays."""
    n = 20 if (name, taps) == ("RLS", 256) else 500
    rows, x, y = delayed(taps, n)
    if name == "Kalman":
        baseline = Ekf(weighing(lambda row: row), taps, process_noise=1e-6)
        return [{"NumPy": each_time(baseline.step, rows, y)}] * 2
    records, targets = [dict(enumerate(row.tolist())) for row in rows], y.tolist()
    pada, river, room, make = peer_filters(name, taps)
    calls = {
        "padasip": each_time(lambda x, y: (pada.predict(x), pada.adapt(y, x)), rows, targets),
        "pyroomacoustics": each_time(room.update, x.tolist(), targets),
        "river": each_time(
            lambda x, y: (river.predict_one(x), river.learn_one(x, y)), records, targets
        ),
    }
    arrays = {
        "padasip": quickly(lambda: pada.run(y, rows), n),
        "pydaptivefiltering": quickly(lambda: make().optimize(x, y), n),
    }
    return calls, calls | arrays


def new_run(case, model, rule, xs, ys, peers, target=None, **options):
    """Time a new learner, so that its start-up is counted."""
    work = lambda: nd.Learner(model, rule, **options).run(xs, ys)  # noqa: E731
    return run_row(case, work, len(ys), peers, target)


def against_peers():
    for name, rule in RULES.items():
        for taps in [8, 32, 256]:
            calls, fastest = peer_times(name, taps)
            x, y = signals(taps, 20_000 if taps == 256 and name in ("RLS", "Kalman") else 200_000)
            target = RUN_TARGETS.get(name, {}).get(taps)
            yield new_run(f"{name} `run`, {taps} taps", FIR(taps), rule, x, y, fastest, target)
            step, samples = nd.Learner(FIR(taps), rule).step, (x[:5000].tolist(), y[:5000].tolist())
            target = 8 if target and taps < 256 else None
            yield call_row(f"{name} `step`, {taps} taps", step, samples, calls, target)


def other_calls():
    for taps in [8, 32, 256]:
        (rows, *_), (x, y) = delayed(taps, 500), signals(taps, 20_000)
        pada, learner = peer_filters("NLMS", taps)[0], nd.Learner(FIR(taps), RULES["NLMS"])
        peers = {"padasip": each_time(pada.predict, rows)}
        yield call_row(f"`predict`, {taps} taps", learner.predict, [x[:5000].tolist()], peers)
        peers = {"padasip": quickly(lambda: pada.run(y[:500], rows), 500)}  # noqa: B023
        trace = lambda: learner.trace(x, y, weights_every=1)  # noqa: B023, E731
        yield run_row(f"`trace` with all weights, {taps} taps", trace, len(x), peers)
        chunk = lambda: learner.run(x[:64], y[:64])  # noqa: B023, E731
        yield run_row(f"`run` on 64 samples, {taps} taps", chunk, 64, peers)
        for reuse in [5, 10**6]:
            peers = {"NumPy": each_time(Nlms(taps, reuse=reuse).step, rows, y[:500])}
            case = f"{reuse:,} reuses, `%s`, {taps} taps"
            yield new_run(case % "run", FIR(taps), RULES["NLMS"], x, y, peers, reuse=reuse)
        step = nd.Learner(FIR(taps), RULES["NLMS"], reuse=reuse).step
        yield call_row(case % "step", step, [x[:5000].tolist(), y[:5000].tolist()], peers)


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
    growing = GrowingNetwork(5, basis="chebyshev", order=20)
    centres, orders = np.linspace(-1, 1, 20), np.arange(1, 21)

    def wavelets(x):
        squares = ((x[:, None] - centres) * (19 / 4)).ravel() ** 2
        return (1 - squares) * np.exp(-squares / 2)

    def chebyshev(x):
        return np.append(1.0, np.cos(np.arccos(x)[:, None] * orders))

    cases = [("Wavelet neuron, 100 weights", WaveletNeuron(5), wavelets)]
    for name, model, features in [*cases, ("Growing network, pool of 101", growing, chebyshev)]:
        loop = quickly(lambda f=features: numpy_rls(f, xs[:2000] / 3.2, ys[:2000]), 2000)
        yield new_run(name, model, RLS(1.0), xs, ys, {"NumPy": loop}, 10)


def other_inputs():
    x, y = signals(32, 20_000)
    rows = np.random.default_rng(1).standard_normal((20_000, 64))
    tone, complex_ = np.sin(0.3 * np.arange(20_000)), (x + 1j * y, y + 0j)
    for case, name, model, rule, xs, ys in [
        ("32 taps, float32", "NLMS", FIR(32), Normalized(), x.astype("f4"), y.astype("f4")),
        ("32 taps, complex", "NLMS", FIR(32), Normalized(), *complex_),
        ("4096 taps", "NLMS", FIR(4096), Normalized(), x, y),
        ("32 columns in C order", "NLMS", Linear(32), Normalized(), rows[:, :32].copy(), y),
        (
            "32 columns in Fortran order",
            "NLMS",
            Linear(32),
            Normalized(),
            rows[:, :32].copy("F"),
            y,
        ),
        ("32 strided columns", "NLMS", Linear(32), Normalized(), rows[:, ::2], y),
        ("32 taps, complex", "RLS", FIR(32), RLS(), *complex_),
        ("32 taps, one tone", "RLS", FIR(32), RLS(0.99), tone, y),
    ]:
        taps = len(model.initial_weights())
        pada, _, room, make = peer_filters(name, taps)
        if xs.dtype == complex:
            whole = lambda: make().optimize(xs[:200], ys[:200])  # noqa: B023, E731
            peers = {"pydaptivefiltering": quickly(whole, 200)}
            step, samples = nd.Learner(model, rule).step, [xs[:5000].tolist(), ys[:5000].tolist()]
            yield call_row(f"{name} `step`, {case}", step, samples, peers)
        elif xs.ndim == 2:
            peers = {"padasip": quickly(lambda: pada.run(ys[:200], xs[:200]), 200)}  # noqa: B023
        else:
            peers = {"pyroomacoustics": each_time(room.update, xs[:20], ys[:20])}
        yield new_run(f"{name} `run`, {case}", model, rule, xs, ys, peers)


def cancellers():
    x, y = signals(32, 2**16)
    for taps in [512, 4000, 40_000]:
        canceller, room = EchoCanceller(taps), pyroomacoustics.adaptive.NLMS(taps)
        peers = {"pyroomacoustics NLMS": each_time(room.update, x[:200].tolist(), y[:200].tolist())}
        case, samples = f"`%s`, {taps:,} taps", [x[:16384].tolist(), y[:16384].tolist()]
        yield run_row(case % "run", lambda: canceller.run(x, y), len(x), peers)  # noqa: B023
        yield call_row(case % "step", canceller.step, samples, peers)
        canceller.run(x[: taps // 10], y[: taps // 10])  # to the middle of a block
        peers = {"NumPy": each_time(lambda _: room.w @ room.x, x[:200])}  # noqa: B023
        yield call_row(case % "predict", canceller.predict, [samples[0][:5000]], peers)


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


def held(response):
    learner = nd.Learner(FIR(len(response)), Normalized(), weights=response)
    learner.adapting = False
    return learner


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
    default = {"default": cancellers["default"]}
    exact = {"the room's own first taps": lambda taps: held(room[:taps])}
    cases = [
        ("The recording", speech, room, 0.0, 22050, cancellers),
        ("Eight times, at varied speeds", call, room, 0.0, 22050, cancellers | exact),
        ("The same, with taps for the whole room", call, room, 0.0, 44100, default),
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
            adaptive, started = make(taps), time.perf_counter()
            left = (echo - adaptive.run(far, microphone))[len(far) // 2 :]
            seconds = (time.perf_counter() - started) * 44100 / len(far)
            decibels = 20 * np.log10(echo[len(far) // 2 :].std() / left.std())
            yield (
                case,
                f"{len(far) / 44100:.1f} s",
                taps,
                name,
                f"{decibels:.1f} dB",
                f"{1 / seconds:.0f}x",
            )


TABLE_SCRIPT = """
import sys, numpy, padasip, pandas
data = pandas.read_csv(sys.argv[1])
rows = padasip.input_from_history(numpy.r_[numpy.zeros(31), data.x], 32)
y, e, _ = padasip.filters.FilterRLS(32, mu=0.9997, w="zeros").run(data.y.to_numpy(), rows)
pandas.DataFrame({"desired": data.y, "prediction": y, "residual": e}).to_csv(sys.argv[2])
"""
SOUND_SCRIPT = """
import sys, numpy, pyroomacoustics, scipy.io.wavfile as wav
rate, sound = wav.read(sys.argv[1])
nlms, left = pyroomacoustics.adaptive.NLMS(rate // 2), []
for x, y in sound.tolist():
    nlms.update(x, y)
    left.append(y - nlms.w @ nlms.x)
wav.write(sys.argv[2], rate, numpy.array(left, "f4"))
"""


def commands():
    x, y = signals(32, 240_000)
    cases = [(f"{n:,} rows of CSV", n, None) for n in (1000, 10_000, 100_000)]
    cases += [(f"{n} s of WAV at 8 kHz", 8000 * n, 8000) for n in (1, 3, 30)]
    with tempfile.TemporaryDirectory() as folder:
        for case, n, rate in cases:
            path = Path(folder, "call.wav" if rate else "data.csv")
            io.write_table(path, {"x": x[:n], "y": y[:n]}, rate=rate)
            name, script = ("pyroomacoustics", SOUND_SCRIPT) if rate else ("padasip", TABLE_SCRIPT)
            own = command_cost("filter", path, "--out", path.with_stem("ours"), repeats=1)
            peer = python_cost("-c", script, path, path.with_stem("theirs"), repeats=1)
            note = f"the script holds {size(peer.memory)}"
            yield Comparison(case, own.seconds, {name: peer.seconds}, None, note, own.memory)


def long_recording():
    x, y = signals(32, 2_646_000)
    with tempfile.TemporaryDirectory() as folder:
        io.write_table(path := Path(folder, "call.wav"), {"x": x, "y": y}, rate=44100)
        cost = command_cost("filter", path, "--out", path.with_stem("out"), repeats=1)
    yield "A minute of WAV at 44.1 kHz", duration(cost.seconds), size(cost.memory)


def first_results():
    """Each start gets an empty folder for its compiled code, unless it is to be warm."""
    cold = "import os, tempfile; os.environ['NUMBA_CACHE_DIR'] = tempfile.mkdtemp(dir=%r); "
    program = "import neurodyn as nd; nd.Learner(nd.%s).run([0.1, 0.2], [0.3, 0.4])"
    with tempfile.TemporaryDirectory() as folder:
        for learner in ["models.FIR(8), nd.rules.RLS()", "networks.elman(1, 4)"]:
            started = time.perf_counter()
            subprocess.run([sys.executable, "-c", cold % folder + program % learner], check=True)
            first, later = (
                time.perf_counter() - started,
                python_cost("-c", program % learner, repeats=1),
            )
            yield f"`nd.Learner(nd.{learner})`", duration(first), duration(later.seconds)


def sections():
    yield comparison_table(
        "Adaptive filters",
        "Time for each sample of white noise through an FIR filter, with all guards on. `run` "
        "includes making the learner, and is set against each peer's fastest way. `step` is a "
        "Python call that predicts and learns. Delay vectors and dictionaries are built for the "
        "peers beforehand. River has no NLMS and pyroomacoustics no plain LMS, so the other is "
        "timed. None has a Kalman rule, so that is set against a NumPy loop with symmetric BLAS. "
        "Up to 32 taps the time of NLMS hardly depends on the length: it is that of the guards, "
        "and of each sample's wait for the last one's weights.",
        against_peers(),
    )
    yield comparison_table(
        "Other calls",
        "Time for each sample, under NLMS. The NumPy loop reuses data in closed form too.",
        other_calls(),
    )
    xs, ys = lagged(rational_map(100_005), 5)
    yield comparison_table(
        "Nonlinear models under RLS",
        "Time for each of 100,000 samples of the rational map, including automatic scaling and "
        "growth. The NumPy loop has neither.",
        against_numpy(xs, ys),
    )
    yield comparison_table(
        "Other inputs",
        "Time for each sample. The columns of `Linear` are standardised at every step, which costs "
        "more than the step. Complex arithmetic has four times the products of real.",
        other_inputs(),
    )
    yield comparison_table(
        "The echo canceller",
        "Time for each sample. Each block of 128 samples or more is learnt five times over, in "
        "NumPy calls whose overhead sets the cost of a short filter.",
        cancellers(),
    )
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
            "were chosen on synthetic signals alone. On the long call, what is left is the echo "
            "that comes after the last tap: the room's own taps leave as much. NLMS gets below "
            "that by chasing the error from sample to sample, which is why a second voice undoes "
            "it. At 256 taps the default is RLS, whose cost is quadratic.",
            ["Far end", "Length", "Taps", "Filter", "Attenuation", "Real-time factor"],
            echo_rows(*(io.read_table(path).values(1)[:, 0] for path in paths)),
        )
    yield comparison_table(
        "Command line",
        "`neurodyn filter` with defaults and `--out`, start-up included, against a script that "
        "does the same with pandas and padasip's RLS, or SciPy and pyroomacoustics' NLMS. Short "
        "files time only the imports, which for us include Numba.",
        commands(),
    )
    header = ["Input", "Wall time", "Peak memory"]
    yield table("A long recording", "The same command.", header, long_recording())
    yield table(
        "Time to a first result",
        "A new process that imports the package and runs two samples.",
        ["Learner", "Compiling", "From the cache"],
        first_results(),
    )
