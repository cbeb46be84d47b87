"""The default forecaster."""

import copy

import numpy as np

import neurodyn as nd
from benchmarks.datasets import data_path
from benchmarks.harness import best_time, duration, latency, peak_bytes, table
from neurodyn.forecasting import lagged, lorenz, rmse

WARM_UP = 1000
RUNS = 8


def recordings():
    for name, file in [("Santa Fe laser", "santa_fe_laser"), ("Sunspots", "sunspots_monthly")]:
        if (path := data_path(f"signals/{file}.csv")).exists():
            yield name, np.loadtxt(path, skiprows=1, delimiter=",", ndmin=2)[:, -1]
    noise = np.random.default_rng(0).normal(size=5000)
    yield "Lorenz x, with noise", lorenz(5000, interval=0.1)[:, 0] + 0.1 * noise
    yield "Random walk", noise.cumsum()


def one_step_rows():
    for name, series in recordings():
        trace, scored = nd.Forecaster().trace(series), series[WARM_UP:]
        learner = nd.Learner(nd.models.Linear(10, bias=True), nd.rules.RLS(1.0))
        rivals = [trace.forecast, learner.run(*lagged(series, 10)), trace.last_value]
        errors = [f"{20 * np.log10(rmse(scored, each[-len(scored) :])):.2f}" for each in rivals]
        inside = (trace.lower <= series) & (series <= trace.upper)
        yield [name, *errors, f"{inside[WARM_UP:].mean():.1%}"]


def known_means(t, random):
    """Return series whose best possible forecast is known: each is this plus unit noise."""
    return {
        "Trend": 0.3 * t,
        "Season of 12, and a trend": 3 * random.normal(size=12)[t % 12] + 0.1 * t,
        "Period of 17.3": 4 * np.sin(2 * np.pi * t / 17.3),
        "Season of 7, and a level shift": 2 * random.normal(size=7)[t % 7] + 20 * (t > len(t) / 2),
    }


def horizon_rows():
    for n, horizon in [(60, 12), (200, 50), (1000, 300)]:
        results = {}
        for seed in range(RUNS):
            random = np.random.default_rng(100 + seed)
            for name, mean in known_means(np.arange(n + horizon), random).items():
                series, forecaster = mean + random.normal(size=n + horizon), nd.Forecaster()
                forecaster.run(series[:n])
                future, (lower, upper) = series[n:], forecaster.interval(horizon)
                rivals = [forecaster.forecast(horizon), np.full(horizon, series[n - 1])]
                ratios = [rmse(future, each) / rmse(future, mean[n:]) for each in rivals]
                inside = np.mean((lower <= future) & (future <= upper))
                results.setdefault(name, []).append([*ratios, inside])
        for name, runs in results.items():
            ours, last_value, inside = np.mean(runs, axis=0)
            yield [name, n, horizon, f"{ours:.2f}", f"{last_value:.2f}", f"{inside:.0%}"]


def rate(series, repeats=1):
    seconds = best_time(lambda: nd.Forecaster().run(series), budget=0, repeats=repeats)
    return f"{series.size / seconds:,.0f} samples a second"


def speed_rows():
    noise = np.random.default_rng(0).normal(size=40_000)
    seasonal = 3 * np.sin(np.arange(len(noise)) * np.pi / 12) + noise
    yield ["Random walk, 40,000 samples", rate(noise.cumsum())]
    yield ["Season of 24, 40,000 samples", rate(seasonal)]
    name, series = next(recordings())
    yield [f"{name}, {len(series):,} samples", rate(series, repeats=3)]
    yield ["20 channels of 2,000 samples", rate(noise.reshape(-1, 20))]
    yield [
        "A series of 100 samples",
        duration(best_time(lambda: nd.Forecaster().run(seasonal[:100]))),
    ]
    forecaster = nd.Forecaster()
    forecaster.run(seasonal[:10_000])
    yield ["`forecast(24)`", duration(best_time(lambda: forecaster.forecast(24)))]
    yield [
        "`step`",
        latency(copy.deepcopy(forecaster).step, seasonal[10_000:20_000, None].tolist()),
    ]

    def stream(n_chunks):
        streaming = nd.Forecaster()
        for chunk in np.split(seasonal, 40)[:n_chunks]:
            streaming.run(chunk)

    peaks = [f"{peak_bytes(lambda n=n: stream(n)) / 1e6:.1f} MB" for n in [12, 36]]
    yield ["Peak memory over 12,000 and 36,000 samples", " and ".join(peaks)]


def sections():
    yield table(
        "One step ahead",
        "10 log10 of the mean squared error after the first 1000 samples, strictly causal. "
        "Targets: laser at most 14.0; sunspots within 0.1 of RLS; coverage from 87 to 93%. The "
        "laser was one of five chaotic series on which the networks' settings were chosen.",
        ["Series", "Forecaster", "RLS, 10 lags", "Last value", "In the 90% interval"],
        one_step_rows(),
    )
    yield table(
        "Further ahead",
        f"RMSE over the horizon, where knowing the true mean scores 1. Means of {RUNS} runs.",
        ["Series", "Samples", "Horizon", "Forecaster", "Last value", "In the 90% interval"],
        horizon_rows(),
    )
    yield table(
        "Speed",
        "From a new forecaster, with its code compiled. The target is 20,000 samples a second.",
        ["Case", "Result"],
        speed_rows(),
    )
