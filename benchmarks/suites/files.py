"""Reading and writing tables."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import best_time, command_time, duration, peak_bytes, table
from neurodyn import io

ROWS = 1_000_000


def write_samples(folder):
    """Yield the name of each case, its file, and the options with which pandas reads it."""
    values = np.random.default_rng(0).normal(size=(ROWS, 2))
    columns = {"t": np.arange(ROWS) / 1000, "u": values[:, 0], "y": values[:, 1]}
    io.write_table(folder / "full.csv", columns)
    yield "Time and two signals, 17 digits", folder / "full.csv", {}
    short = {name: column.round(5) for name, column in columns.items()}
    io.write_table(folder / "short.csv", short)
    yield "The same, 6 digits", folder / "short.csv", {}
    text = (folder / "short.csv").read_text().replace(",", ";").replace(".", ",")
    (folder / "german.csv").write_text(text, newline="\r\n")
    yield "Semicolons, decimal commas, CRLF", folder / "german.csv", {"sep": ";", "decimal": ","}
    io.write_table(folder / "spaces.dat", short)
    yield "Separated by spaces", folder / "spaces.dat", {"sep": r"\s+"}
    dates = np.datetime64("2024-01-01T00:00:00") + np.arange(ROWS)
    io.write_table(folder / "dates.csv", short | {"t": dates})
    yield "ISO dates", folder / "dates.csv", {"parse_dates": ["t"]}


def read_and_check(path):
    loaded = io.read_table(path)
    return loaded.timeline(), loaded.values(loaded.signals())


def reading_rows(folder):
    for case, path, options in write_samples(folder):
        peer = best_time(lambda path=path, options=options: pd.read_csv(path, **options))
        ours = best_time(lambda path=path: io.read_table(path).values("u,y"))
        checked = best_time(lambda path=path: read_and_check(path))
        verdict = f"{ours / peer:.2f}x{'' if ours <= 1.5 * peer else ', missed'}"
        yield [case, duration(peer), duration(ours), verdict, duration(checked)]


def other_rows(folder):
    columns = {"u": np.random.default_rng(0).normal(size=(ROWS // 5, 3))}
    frame, path = pd.DataFrame(columns["u"]), folder / "out.csv"
    ours = best_time(lambda: io.write_table(path, columns), repeats=2)
    peer = best_time(lambda: frame.to_csv(path, index=False), repeats=2)
    yield ["Writing 200,000 rows of three numbers", f"{duration(ours)}; pandas {duration(peer)}"]
    peak = peak_bytes(lambda: sum(map(len, io.read_chunks(folder / "full.csv"))))
    size = (folder / "full.csv").stat().st_size
    yield [f"Peak memory, a file of {size / 1e6:.0f} MB in chunks", f"{peak / 1e6:.0f} MB"]
    start_up = command_time("--help", repeats=5)
    yield ["`neurodyn --help`, target 0.3 s", duration(start_up) + ", missed" * (start_up > 0.3)]


def sections():
    with tempfile.TemporaryDirectory() as name:
        yield table(
            "A million rows",
            "pandas is told the delimiter and the types; neurodyn finds them, and checks each row. "
            "The target is at most 1.5x pandas' time.",
            ["File", "pandas.read_csv", "read_table", "Ratio", "With the time stamps checked"],
            reading_rows(Path(name)),
        )
        yield table("Writing, memory and start-up", "", ["Case", "Result"], other_rows(Path(name)))
