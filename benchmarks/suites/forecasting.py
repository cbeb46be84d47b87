"""Forecasting."""

import copy
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from river import time_series
from statsmodels.tsa.exponential_smoothing.ets import ETSModel

import neurodyn as nd
from benchmarks.datasets import data_path
from benchmarks.harness import (
    Comparison,
    best_time,
    best_times,
    command_cost,
    compare,
    comparison_table,
    duration,
    latency,
    peak_bytes,
    python_cost,
    size,
    table,
)
from benchmarks.simulated_series import KINDS, Draw, Kind
from neurodyn.forecasting import lagged, lorenz, rmse

WARM_UP = 1000
RUNS, KIND_RUNS = 8, 20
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


def fitted_ets(series, season):
    """Return the likeliest of statsmodels' usual smoothers, by AICc, with gaps interpolated."""
    series = pd.Series(series).interpolate(limit_direction="both")
    forms = ["add", "mul"] if series.min() > 0 and season <= 24 else ["add"]
    start = "heuristic" if season > 24 else "estimated"
    models = [
        ETSModel(
            series,
            error=form,
            trend=trend,
            seasonal=form if season else None,
            seasonal_periods=season or None,
            initialization_method=start,
        )
        for form in forms
        for trend in [None, "add"]
    ]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return min(
            (model.fit(disp=False, maxiter=50) for model in models), key=lambda fit: fit.aicc
        )


def kind_rows():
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
            rivals = [
                forecaster.forecast(horizon, ahead),
                fitted_ets(past, season).forecast(horizon),
                repeated,
            ]
            squares.append([np.mean((future - np.asarray(each)) ** 2) for each in rivals])
        ours, ets, naive = np.sqrt(np.mean(squares, axis=0))
        thirds = [f"{part.mean():.0%}" for part in np.array_split(np.array(inside), 3, axis=1)]
        yield [name, n, horizon, f"{ours / naive:.2f}", f"{ets / naive:.2f}", ", ".join(thirds)]


def hourly(n, channels=1):
    """Return a season of 24 under coloured noise. The least one-step RMSE is 1."""
    draw = Draw(Kind(n, 0, 24, None), seed=1)
    return np.squeeze(np.array([3 * draw.profile(24) + draw.noise(0.7) for _ in range(channels)]).T)


def late_error(series, forecasts):
    return f"{np.mean(rmse(series[len(series) // 2 :], forecasts[len(series) // 2 :])):.2f}"


def river_step(model, sample, inputs=None):
    forecast = model.forecast(1, inputs and [inputs])[0]
    model.learn_one(sample, inputs)
    return forecast


def river_run(make, series, inputs=None):
    """Return one-step forecasts from a new model for each channel, which first sees two seasons."""
    rows = [None] * len(series) if inputs is None else [dict(enumerate(x)) for x in inputs.tolist()]
    forecasts = []
    for column in np.column_stack([series]).T.tolist():
        model, pairs = make(), list(zip(column, rows, strict=True))
        for pair in pairs[:48]:
            model.learn_one(*pair)
        forecasts.append(column[:48] + [river_step(model, *pair) for pair in pairs[48:]])
    return np.array(forecasts).T.reshape(series.shape)


def once(work):
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def run_row(case, series, inputs=None, peers=RIVER, **settings):
    works = {"neurodyn": lambda: nd.Forecaster(**settings).run(series, inputs)}
    works |= {name: partial(river_run, make, series, inputs) for name, make in peers.items()}
    errors = ", ".join(f"{name} {late_error(series, work())}" for name, work in works.items())
    times = best_times(list(works.values()), repeats=2)
    seconds = {name: each / series.size for name, each in zip(works, times, strict=True)}
    ours, memory = seconds.pop("neurodyn"), peak_bytes(works["neurodyn"])
    return Comparison(case, ours, seconds, note=f"RMSE: {errors}", memory=memory)


def run_rows():
    for n in [400, 4000, 40_000]:
        yield run_row(f"`run`, {n:,} samples", hourly(n))
    for channels in [4, 20]:
        yield run_row(f"`run`, {channels} channels of 2,000 samples", hourly(2000, channels))
    for count in [2, 20]:
        inputs = np.random.default_rng(2).normal(size=(4000, count))
        series = hourly(4000) + inputs.sum(axis=1)
        peers = {"SNARIMAX": RIVER["SNARIMAX"]}
        yield run_row(f"`run`, 4,000 samples, {count} outside inputs", series, inputs, peers)
    peers = {"SNARIMAX": partial(time_series.SNARIMAX, 26, 0, 0)}
    model = nd.models.Linear(26, bias=True)
    yield run_row("`run`, 40,000 samples, 26 lags alone", hourly(40_000), peers=peers, model=model)


def call_rows():
    series = hourly(20_000)
    forecaster, rivals = nd.Forecaster(), {name: make() for name, make in RIVER.items()}
    forecaster.run(series[:10_000])
    for rival in rivals.values():
        for sample in series[:10_000].tolist():
            rival.learn_one(sample)
    steps = {"neurodyn": forecaster.step} | {k: partial(river_step, v) for k, v in rivals.items()}
    samples, notes, seconds = series[10_000:, None].tolist(), {}, {}
    for name, step in steps.items():
        notes[name], seconds[name] = once(partial(latency, step, samples))
    seconds = {name: total / len(samples) for name, total in seconds.items()}
    note = "; ".join(f"{name} {words}" for name, words in notes.items())
    yield Comparison("`step`, mean", seconds.pop("neurodyn"), seconds, note=note)
    peers = {name: partial(rival.forecast, 1) for name, rival in rivals.items()}
    yield compare("`predict`", forecaster.predict, peers)
    fit = fitted_ets(series[-480:], 24)
    for horizon in [24, 240, 2400]:
        peers = {name: partial(rival.forecast, horizon) for name, rival in rivals.items()}
        yield compare(f"`forecast({horizon})`", partial(forecaster.forecast, horizon), peers)
        peers = {"ETS": lambda h=horizon: fit.get_prediction(480, 479 + h).pred_int(0.1)}
        yield compare(f"`interval({horizon})`", partial(forecaster.interval, horizon), peers)
    for n in [100, 1000]:

        def ours(past=series[:n]):
            forecaster = nd.Forecaster()
            forecaster.run(past)
            return forecaster.forecast(24)

        peers = {"ETS": lambda past=series[:n]: fitted_ets(past, 24).forecast(24)}
        errors = [rmse(series[n : n + 24], work()) for work in [ours, peers["ETS"]]]
        note = "RMSE: neurodyn {:.2f}, ETS {:.2f}".format(*errors)
        yield compare(f"Learn {n:,} samples and forecast 24", ours, peers, note=note)


RIVER_SCRIPT = """
import sys
import pandas as pd
from river.time_series import HoltWinters
model = HoltWinters(0.6, 0.001, 0.2, 24)
for sample in pd.read_csv(sys.argv[1], index_col=0, parse_dates=True)["load"]:
    model.learn_one(sample)
pd.Series(model.forecast(24)).to_csv(sys.argv[2])
"""
ETS_SCRIPT = """
import sys
import pandas as pd
from statsmodels.tsa.exponential_smoothing.ets import ETSModel
load = pd.read_csv(sys.argv[1], index_col=0, parse_dates=True)["load"].asfreq("h")
fit = ETSModel(load, seasonal="add", seasonal_periods=24).fit(disp=False)
fit.get_prediction(len(load), len(load) + 23).summary_frame(0.1).to_csv(sys.argv[2])
"""


def command_rows():
    with tempfile.TemporaryDirectory() as folder:
        file, out = Path(folder, "load.csv"), Path(folder, "out.csv")
        for n in [400, 4000, 40_000]:
            hours = pd.date_range("2020-01-01", periods=n, freq="h", name="time")
            pd.Series(hourly(n), hours, name="load").to_csv(file)
            ours = command_cost("forecast", file, "--out", out, repeats=1)
            scripts = {"HoltWinters": RIVER_SCRIPT, "ETS": ETS_SCRIPT}
            costs = {k: python_cost("-c", v, file, out, repeats=1) for k, v in scripts.items()}
            note = ", ".join(f"{name} {size(cost.memory)}" for name, cost in costs.items())
            peers = {name: cost.seconds for name, cost in costs.items()}
            case = f"`neurodyn forecast`, {n:,} rows"
            yield Comparison(case, ours.seconds, peers, note=note, memory=ours.memory)


def numpy_wegstrecke(y, y_hat):
    moves = np.diff(y)
    return np.nansum(np.sign(y_hat[1:] - y[:-1]) * moves) / np.nansum(abs(moves))


def numpy_nmse(y, y_hat):
    return np.nanmean((y - y_hat) ** 2) / np.nanvar(y)


NUMPY_SCORES = {
    "rmse": lambda y, y_hat: np.sqrt(np.nanmean((y - y_hat) ** 2)),
    "nmse": numpy_nmse,
    "fit_percent": lambda y, y_hat: 100 * (1 - np.sqrt(numpy_nmse(y, y_hat))),
    "wegstrecke": numpy_wegstrecke,
    "trefferquote": lambda y, y_hat: (
        100 - 50 * np.nanmean(abs(np.sign(y_hat[1:] - y[:-1]) - np.sign(np.diff(y))))
    ),
}


def numpy_lagged(series, lags):
    return sliding_window_view(series[:-1], lags)[:, ::-1].copy(), series[lags:].copy()


def helper_rows():
    for n in [1000, 10_000, 100_000]:
        y, y_hat = hourly(n, 2).T.copy()
        y[::50] = np.nan
        cases = {name: ((y, y_hat), "NumPy", peer) for name, peer in NUMPY_SCORES.items()} | {
            "lagged": ((y, 10), "NumPy", numpy_lagged),
        }
        for name, (arguments, peer_name, peer) in cases.items():
            ours, theirs = (
                partial(each, *arguments) for each in [getattr(nd.forecasting, name), peer]
            )
            seconds = best_times([ours, theirs], budget=0.05, repeats=2)
            yield Comparison(
                f"`{name}`, {n:,} samples",
                seconds[0],
                {peer_name: seconds[1]},
                memory=peak_bytes(ours),
            )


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
        "Kinds of series",
        "RMSE over the horizon, where repeating the last season, or the last value if there is "
        f"none, scores 1. Each row pools {KIND_RUNS} runs, or {KIND_RUNS // 4} of the longest "
        "kind, so its coverage is uncertain by about five points. ETS is the best by AICc of up "
        "to four of statsmodels' smoothers; it is told the season, and cannot use inputs. The "
        "defaults were chosen on other draws of like series.",
        [
            "Series",
            "Samples",
            "Horizon",
            "Forecaster",
            "ETS",
            "In the 90% interval, by thirds of the horizon",
        ],
        kind_rows(),
    )
    yield table(
        "Speed",
        "From a new forecaster, with its code compiled. The target is 20,000 samples a second.",
        ["Case", "Result"],
        speed_rows(),
    )
    yield comparison_table(
        "Runs beside river",
        "Time for each sample of each channel, from a new forecaster, on a season of 24 under "
        "coloured noise. The RMSE is that of the second half, where the least possible is 1. "
        "River's models are told the season, and each is a single model. Here the default "
        "forecaster has to find the season, and trains 41 members and no networks. A sample costs "
        "them about 2 µs, and backtests 1 µs more. The first few hundred samples also cost about "
        "10 ms a channel in all, for 20 searches for seasons, about seven restarts and dense "
        "backtests. That decides the shorter rows. With 20 inputs, the searches take half "
        "the time, since each period is fitted with all the inputs, and seven Kalman filters have "
        "up to 70 weights each, where SNARIMAX takes one gradient step.",
        run_rows(),
    )
    yield comparison_table(
        "Single calls",
        "On the same series, after 10,000 samples. ETS is as above. A forecast runs the ten or so "
        "members that have weight, of which about three feed on their own output; HoltWinters is "
        "one member.",
        call_rows(),
    )
    yield comparison_table(
        "The command",
        "A whole process, beside a script that reads the table with pandas and writes a forecast. "
        "The HoltWinters script gives no intervals or scores. Notes give the scripts' peak memory.",
        command_rows(),
    )
    yield comparison_table(
        "Scores and lagged inputs",
        "One target in 50 is missing. The baselines do not check their input. Both sides make a "
        "few NumPy passes.",
        helper_rows(),
    )
