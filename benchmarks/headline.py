"""The speeds that must not fall, through names that every release has.

As a program, it reads the name of a case from each line of its input and prints that case's time.
So two releases, each in a process of its own, can be timed in turns.
"""

import functools
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import neurodyn as nd
from benchmarks import plants
from benchmarks.datasets import data_path


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def by_run(make, *samples):
    return lambda: seconds(functools.partial(make().run, *samples)) / len(samples[0])


def by_step(make, *samples):
    rows = list(zip(*(a.tolist() if a.ndim == 1 else list(a) for a in samples), strict=True))

    def work(step):
        for row in rows:
            step(*row)

    return lambda: seconds(functools.partial(work, make().step)) / len(rows)


def matrix(rng, n, shift):
    return rng.standard_normal((n, n)) / n**0.5 + shift * np.eye(n)


def tracking(by, n, count):
    rng, ts = np.random.default_rng(0), np.arange(count) * 1e-3
    t, shift = ts[:, None, None], 3.0 if n <= 8 else 1.5
    stacks = [
        matrix(rng, n, each)
        + 0.3 * (matrix(rng, n, 0) * np.sin(t) + matrix(rng, n, 0) * np.cos(1.7 * t))
        for each in (shift, shift, 0)
    ]
    return by(nd.SylvesterTracker, ts, *stacks)


def static(m, n, shift, count=None):
    rng = np.random.default_rng(1)
    parts = [
        (matrix(rng, m, shift), matrix(rng, n, shift), rng.standard_normal((m, n)))
        for _ in range(count or 1)
    ]
    A, B, C = (np.array(each) if count else each[0] for each in zip(*parts, strict=True))
    return lambda: seconds(lambda: nd.solve_sylvester(A, B, C))


def learning(by, model, rule, count):
    x = np.random.default_rng(2).standard_normal(count)
    y = np.convolve(np.tanh(x), [0.5, 0.3, 0.1])[:count] + 0.01 * x[::-1]
    return by(lambda: nd.Learner(model, rule), x, y)


def elman(n_hidden, count):
    return learning(by_run, nd.networks.elman(1, n_hidden), nd.rules.Gradient(0.01), count)


def forecasting(by):
    ks = np.arange(20_000)
    noise = np.random.default_rng(3).standard_normal(len(ks))
    return by(nd.Forecaster, np.sin(ks * np.pi / 12) + 0.2 * noise)


def silverbox():
    u, y = np.loadtxt(data_path("sysid/silverbox_train.csv"), delimiter=",", skiprows=1).T
    return lambda: seconds(lambda: nd.identify(u, y))


def simulation():
    u, y = plants.duffing(1000, np.random.default_rng(4))
    model, long = nd.identify(u, y, order=2, hidden=8, members=3), np.tile(u, 100)
    return lambda: seconds(lambda: model.simulate(long)) / len(long)


def writing():
    rng = np.random.default_rng(5)
    columns = {"t": np.arange(200_000) / 1000, **{name: rng.normal(size=200_000) for name in "uy"}}
    folder = tempfile.TemporaryDirectory()
    return lambda: seconds(lambda: nd.io.write_table(Path(folder.name, "out.csv"), columns))


_FIR = nd.models.FIR(32)
CASES = {
    "Tracker `run`, n = 2": lambda: tracking(by_run, 2, 50_000),
    "Tracker `run`, n = 8": lambda: tracking(by_run, 8, 20_000),
    "Tracker `run`, n = 128": lambda: tracking(by_run, 128, 400),
    "Tracker `run`, n = 256": lambda: tracking(by_run, 256, 200),
    "Tracker `step`, n = 2": lambda: tracking(by_step, 2, 20_000),
    "Tracker `step`, n = 8": lambda: tracking(by_step, 8, 20_000),
    **{
        f"Static, interlaced, n = {n}": functools.partial(static, n, n, 0) for n in (200, 500, 1000)
    },
    "Static, interlaced, 900 × 7": lambda: static(900, 7, 0),
    "Static, shifted, 900 × 7": lambda: static(900, 7, 1.5),
    "Static, 5,000 of n = 4": lambda: static(4, 4, 3, 5000),
    "NLMS-32 `run`": lambda: learning(by_run, _FIR, nd.rules.Normalized(0.5), 400_000),
    "NLMS-32 `step`": lambda: learning(by_step, _FIR, nd.rules.Normalized(0.5), 100_000),
    "RLS-32 `run`": lambda: learning(by_run, _FIR, nd.rules.RLS(0.999), 100_000),
    "RLS-32 `step`": lambda: learning(by_step, _FIR, nd.rules.RLS(0.999), 50_000),
    "Elman RTRL, 4 units": lambda: elman(4, 50_000),
    "Elman RTRL, 16 units": lambda: elman(16, 8000),
    "Forecaster `run`": lambda: forecasting(by_run),
    "Forecaster `step`": lambda: forecasting(by_step),
    "Simulation of 3 members": simulation,
    "Writing 200,000 CSV rows": writing,
    "Silverbox fit": silverbox,
}

if __name__ == "__main__":
    prepared = functools.lru_cache(1)(lambda name: CASES[name]())
    for line in sys.stdin:
        print(prepared(line.strip())(), flush=True)
