"""Forecasting."""

from functools import partial

import numpy as np
import pandas as pd
from river import time_series

import neurodyn as nd
from benchmarks.datasets import data_path
from benchmarks.harness import Comparison, best_times, comparison_table, peak_bytes, table
from benchmarks.simulated_series import KINDS, Draw, Kind
from neurodyn.forecasting import lagged, lorenz, rmse

WARM_UP = 1000
KIND_RUNS = 40
# Both are told the season, and Holt-Winters has gains that suit the series.
RIVER = {
    "HoltWinters": partial(time_series.HoltWinters, 0.6, 0.001, 0.2, 24),
    "SNARIMAX": partial(time_series.SNARIMAX, 2, 0, 1, m=24, sp=1, sq=1),
}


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


def kind_scores():
    for name, kind in KINDS.items():
        n, horizon, season, _ = kind
        squares, inside = [], []
        for seed in range(KIND_RUNS if n < 500 else KIND_RUNS // 4):
            draw, forecaster = Draw(kind, 500 + seed), nd.Forecaster()
            past, future = np.split(kind.make(draw), [n])
            inputs, ahead = (None, None) if draw.inputs is None else np.split(draw.inputs, [n])
            forecaster.run(past, inputs)
            lower, upper = forecaster.interval(horizon, ahead)
            inside.append((lower <= future) & (future <= upper))
            repeated = np.resize(pd.Series(past).ffill().to_numpy()[-(season or 1) :], horizon)
            rivals = [forecaster.forecast(horizon, ahead), repeated]
            squares.append([np.mean((future - each) ** 2) for each in rivals])
        ours, naive = np.sqrt(np.mean(squares, axis=0))
        yield ours / naive, np.mean(inside), name


def kind_rows():
    scores = sorted(kind_scores())
    for rank, k in ("Best", 0), ("Median", len(scores) // 2), ("Worst", -1):
        error, inside, name = scores[k]
        yield [f"{rank} of {len(scores)}: {name}", f"{error:.2f}", f"{inside:.0%}"]


def hourly(n):
    """Return a season of 24 under coloured noise. The least one-step RMSE is 1."""
    draw = Draw(Kind(n, 0, 24, None), seed=1)
    return 3 * draw.profile(24) + draw.noise(0.7)


def late_error(series, forecasts):
    return f"{np.mean(rmse(series[len(series) // 2 :], forecasts[len(series) // 2 :])):.2f}"


def river_step(model, sample, inputs=None):
    forecast = model.forecast(1, inputs and [inputs])[0]
    model.learn_one(sample, inputs)
    return forecast


def river_run(make, series, inputs=None):
    """Return one-step forecasts from a new model, which first sees two seasons."""
    rows = [None] * len(series) if inputs is None else [dict(enumerate(x)) for x in inputs.tolist()]
    model, pairs = make(), list(zip(series.tolist(), rows, strict=True))
    for pair in pairs[:48]:
        model.learn_one(*pair)
    return np.r_[series[:48], [river_step(model, *pair) for pair in pairs[48:]]]


def run_row(case, series, inputs=None, peers=RIVER):
    works = {"neurodyn": lambda: nd.Forecaster().run(series, inputs)}
    works |= {name: partial(river_run, make, series, inputs) for name, make in peers.items()}
    errors = ", ".join(f"{name} {late_error(series, work())}" for name, work in works.items())
    times = best_times(list(works.values()), repeats=2)
    seconds = {name: each / series.size for name, each in zip(works, times, strict=True)}
    ours, memory = seconds.pop("neurodyn"), peak_bytes(works["neurodyn"])
    return Comparison(case, ours, seconds, note=f"RMSE: {errors}", memory=memory)


def run_rows():
    for n in [400, 40_000]:
        yield run_row(f"`run`, {n:,} samples", hourly(n))
    inputs = np.random.default_rng(2).normal(size=(4000, 2))
    series, peers = hourly(4000) + inputs.sum(axis=1), {"SNARIMAX": RIVER["SNARIMAX"]}
    yield run_row("`run`, 4,000 samples, 2 outside inputs", series, inputs, peers)


def sections():
    yield table(
        "One step ahead",
        "10 log10 of the mean squared error after the first 1000 samples. The networks' settings "
        "were chosen on the laser among others. Its score moves by a decibel with where it starts.",
        ["Series", "Forecaster", "RLS, 10 lags", "Last value", "In the 90% interval"],
        one_step_rows(),
    )
    yield table(
        "Kinds of series",
        "RMSE over the horizon, where repeating the last season or value scores 1. The defaults "
        "were chosen on other draws of like series.",
        ["Series", "Forecaster", "In the 90% interval"],
        kind_rows(),
    )
    yield comparison_table(
        "Beside river",
        "Time for each sample, on a season of 24 under coloured noise, where the least RMSE is 1. "
        "River's models are single ones, and are told the season.",
        run_rows(),
    )
