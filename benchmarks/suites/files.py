"""Files: tables in and out, and saved objects."""

import functools
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import scipy.io
from scipy.io import wavfile

import neurodyn as nd
from benchmarks.harness import compare, comparison_table
from neurodyn import io

SIZES = (1000, 100_000, 1_000_000)
PANDAS_TARGET = 0.667  # at most 1.5 times its time
RATE = 48_000


def samples(rows):
    u, y = np.random.default_rng(0).normal(size=(2, rows))
    return {"t": np.arange(rows) / 1000, "u": u, "y": y}


def rounded(rows):
    return {name: column.round(5) for name, column in samples(rows).items()}


def dated(rows):
    seconds = np.arange(rows).astype("timedelta64[s]")
    return rounded(rows) | {"t": np.datetime64("2024-01-01T00:00:00") + seconds}


def checked(table):
    return table.timeline(), table.values(table.signals())


def read_and_check(path):
    return checked(io.read_table(path))


def reading(case, path, peers, *, target=None):
    peers = {name: functools.partial(read, path) for name, read in peers.items()}
    return compare(case, lambda: read_and_check(path), peers, target=target)


def text_files(path):
    """Write each file in turn, and yield its name and the options with which pandas reads it."""
    for rows in SIZES:
        io.write_table(path, samples(rows))
        yield f"{rows:,} rows, 17 digits", {}
    rows = SIZES[-1]
    io.write_table(path, rounded(rows))
    yield f"{rows:,} rows, 6 digits", {}
    text = path.read_text()
    path.write_text(text.replace(",", ";").replace(".", ","), newline="\r\n")
    yield f"{rows:,} rows, semicolons, decimal commas, CRLF", {"sep": ";", "decimal": ","}
    path.write_text(text.replace(",", " "))
    yield f"{rows:,} rows, separated by spaces", {"sep": r"\s+"}
    io.write_table(path, dated(rows))
    yield f"{rows:,} rows, ISO dates", {"parse_dates": ["t"]}
    day_first = "%d/%m/%Y %H:%M"
    minutes = pd.date_range("2024-01-01", periods=100_000, freq="min")
    pd.DataFrame(rounded(100_000) | {"t": minutes}).to_csv(path, index=False, date_format=day_first)
    yield "100,000 rows, day-first dates", {"parse_dates": ["t"], "date_format": day_first}
    io.write_table(path, {"u": np.random.default_rng(0).normal(size=(5000, 200))})
    yield "5,000 rows of 200 columns", {}


def text_rows(folder):
    path = folder / "table.csv"
    for case, options in text_files(path):
        target = PANDAS_TARGET if case.startswith("1,000,000") else None
        peers = {"pandas": functools.partial(pd.read_csv, **options)}
        yield reading(case, path, peers, target=target)


def piped(path, read):
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE, text=True) as source:  # noqa: SIM117
        with mock.patch.object(sys, "stdin", source.stdout):
            read()


def stream_rows(folder):
    path = folder / "stream.csv"

    def ours(source):
        for chunk in io.read_chunks(source):
            checked(chunk)

    def theirs(source):
        for frame in pd.read_csv(source, chunksize=50_000):
            frame.to_numpy()

    def theirs_dated():
        for frame in pd.read_csv(path, chunksize=50_000, index_col="t", parse_dates=True):
            frame.to_numpy()

    for rows in SIZES:
        io.write_table(path, samples(rows))
        yield compare(f"File, {rows:,} rows", lambda: ours(path), {"pandas": lambda: theirs(path)})
        yield compare(
            f"Standard input, {rows:,} rows",
            lambda: piped(path, lambda: ours("-")),
            {"pandas": lambda: piped(path, lambda: theirs(sys.stdin.buffer))},
        )
    io.write_table(path, dated(rows))
    yield compare(f"File, {rows:,} rows, ISO dates", lambda: ours(path), {"pandas": theirs_dated})


def by_hand(variables):
    """Do to loaded arrays what a careful script does: stack them, and check them."""
    values, steps = np.column_stack([variables["u"], variables["y"]]), np.diff(variables["t"].flat)
    assert np.isfinite(values).all()
    assert np.ptp(steps) < 0.1 * steps.min()
    return values


def binary_rows(folder):
    for rows in (500, 5000, 50_000):
        pd.DataFrame(samples(rows)).to_excel(folder / "book.xlsx", index=False)
        peers = {"pandas with calamine": functools.partial(pd.read_excel, engine="calamine")}
        yield reading(f".xlsx, {rows:,} rows", folder / "book.xlsx", peers)
    formats = {
        ".npz": {"numpy.load": lambda path: by_hand(dict(np.load(path)))},
        ".mat": {"scipy.io.loadmat": lambda path: by_hand(scipy.io.loadmat(path))},
    }
    for suffix, peers in formats.items():
        for rows in SIZES:
            io.write_table(folder / f"table{suffix}", samples(rows))
            yield reading(f"{suffix}, {rows:,} rows", folder / f"table{suffix}", peers)
    for rows in SIZES:
        sound = np.random.default_rng(0).integers(-(2**15), 2**15, (rows, 2), np.int16)
        wavfile.write(folder / "sound.wav", RATE, sound)
        peers = {"scipy.io.wavfile": lambda path: wavfile.read(path)[1] / 2.0**15}
        yield reading(f".wav, {rows:,} stereo samples", folder / "sound.wav", peers)


def durably(path, write):
    """Return work that calls `write` as neurodyn would: on a draft, synced and then renamed."""

    def work():
        with path.with_stem("draft").open("wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        path.with_stem("draft").replace(path)

    return work


def writing(case, path, columns, name, write):
    ours = functools.partial(io.write_table, path, columns, rate=RATE)
    return compare(case, ours, {name: durably(path, write)})


def writing_rows(folder):
    cases = {f"{rows:,} rows": samples(rows) for rows in (2000, 20_000, 200_000)}
    gappy = samples(50_000)
    gappy["y"][::3] = np.nan
    cases |= {"50,000 rows with gaps": gappy, "50,000 rows with dates": dated(50_000)}
    cases["50,000 complex rows"] = {"z": samples(50_000)["u"] * (1 + 0.3j)}
    for case, columns in cases.items():
        to_csv = functools.partial(pd.DataFrame(columns).to_csv, index=False)
        yield writing(f".csv, {case}", folder / "out.csv", columns, "pandas", to_csv)
    writers = {
        ".npz": ("numpy.savez", lambda columns, file: np.savez(file, **columns)),
        ".mat": ("scipy.io.savemat", lambda columns, file: scipy.io.savemat(file, columns)),
        ".wav": (
            "scipy.io.wavfile",
            lambda columns, file: wavfile.write(
                file, RATE, np.stack(list(columns.values()), axis=1, dtype=np.float32)
            ),
        ),
    }
    for suffix, (name, write) in writers.items():
        for rows in SIZES:
            columns, path = samples(rows), folder / f"out{suffix}"
            peer = functools.partial(write, columns)
            yield writing(f"{suffix}, {rows:,} rows", path, columns, name, peer)


def saved_objects():
    rng = np.random.default_rng(0)
    for taps in (8, 128, 1024):
        learner = nd.Learner(nd.models.FIR(taps), nd.rules.RLS())
        learner.run(*rng.standard_normal((2, 50)))
        yield f"RLS with {taps:,} taps", learner
    tracker = nd.SylvesterTracker()
    tracker.step(0.0, *(rng.standard_normal((3, 64, 64)) + 16 * np.eye(64)))
    yield "Sylvester tracker, n = 64", tracker


def saving_rows(folder):
    ours, theirs = folder / "saved.npz", folder / "saved.pickle"
    for case, obj in saved_objects():
        dump = durably(theirs, functools.partial(pickle.dump, obj))
        yield compare(f"Save {case}", functools.partial(nd.save, obj, ours), {"pickle": dump})
        peers = {"pickle": lambda: pickle.loads(theirs.read_bytes())}
        yield compare(f"Load {case}", lambda: nd.load(ours), peers)


def sections():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        yield comparison_table(
            "Reading text",
            "A time column and two signals. pandas is told the delimiter, decimal mark and date "
            "format, and checks nothing. neurodyn finds them, checks every value and time stamp, "
            "and returns an array.",
            text_rows(folder),
        )
        yield comparison_table(
            "Reading text in chunks",
            "`read_chunks` with the same checks, against `pandas.read_csv` with a chunk size.",
            stream_rows(folder),
        )
        yield comparison_table(
            "Reading other formats",
            "The peers of .npz and .mat then stack and check the arrays by hand.",
            binary_rows(folder),
        )
        yield comparison_table(
            "Writing",
            "Both sides write a draft, wait until it is on the disk, and rename it. For small "
            "files that wait is nearly all of the time, and varies from run to run.",
            writing_rows(folder),
        )
        yield comparison_table(
            "Saving and loading",
            "pickle, too, writes a draft and waits for the disk. It loads sooner because it "
            "trusts the file: `load` opens each array as a member of a zip archive, parses its "
            "header and tests its checksum. That takes about 40 µs an array, and these objects "
            "have 13 to 16.",
            saving_rows(folder),
        )
