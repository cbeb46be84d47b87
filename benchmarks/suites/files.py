"""Files: tables in and out, and saved objects."""

import functools
import os
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import neurodyn as nd
from benchmarks.harness import compare, comparison_table
from neurodyn import io

PANDAS_TARGET = 0.667  # at most 1.5 times its time


def samples(rows):
    u, y = np.random.default_rng(0).normal(size=(2, rows))
    return {"t": np.arange(rows) / 1000, "u": u, "y": y}


def checked(table):
    return table.timeline(), table.values(table.signals())


def reading(case, path, read, target=None):
    peers = {"pandas": lambda: read(path)}
    return compare(case, lambda: checked(io.read_table(path)), peers, target=target)


def durably(path, write):
    """Return work that calls `write` as neurodyn would: on a draft, synced and then renamed."""

    def work():
        with path.with_stem("draft").open("wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        path.with_stem("draft").replace(path)

    return work


def rows(folder):
    path, columns = folder / "table.csv", samples(1_000_000)
    io.write_table(path, columns)
    yield reading("Read 1,000,000 rows of CSV", path, pd.read_csv, PANDAS_TARGET)
    yield compare(
        "The same by `read_chunks`",
        lambda: [len(checked(chunk)) for chunk in io.read_chunks(path)],
        {"pandas": lambda: [len(each.to_numpy()) for each in pd.read_csv(path, chunksize=50_000)]},
        target=PANDAS_TARGET,
    )
    seconds = np.arange(1_000_000).astype("timedelta64[s]")
    io.write_table(path, columns | {"t": np.datetime64("2024-01-01T00:00:00") + seconds})
    dated = functools.partial(pd.read_csv, parse_dates=["t"])
    yield reading("Read 1,000,000 rows with dates", path, dated, PANDAS_TARGET)

    columns = samples(100_000)
    to_csv = durably(path, functools.partial(pd.DataFrame(columns).to_csv, index=False))
    write = functools.partial(io.write_table, path, columns)
    yield compare("Write 100,000 rows of CSV", write, {"pandas": to_csv})

    learner = nd.Learner(nd.models.FIR(128), nd.rules.RLS())
    learner.run(columns["u"][:50], columns["y"][:50])
    ours, theirs = folder / "saved.npz", folder / "saved.pickle"
    dump = durably(theirs, functools.partial(pickle.dump, learner))
    yield compare(
        "Save and load an RLS filter of 128 taps",
        lambda: (nd.save(learner, ours), nd.load(ours)),
        {"pickle": lambda: (dump(), pickle.loads(theirs.read_bytes()))},
        note="pickle trusts the file",
    )


def sections():
    with tempfile.TemporaryDirectory() as folder:
        yield comparison_table(
            "Reading and writing",
            "A time column and two signals. neurodyn finds the layout and checks every value and "
            "stamp, and pandas does not. Writers on both sides wait until the file is on the disk.",
            rows(Path(folder)),
        )
