import io as streams
import sys

import numpy as np
import pandas as pd
import pytest

from neurodyn import io
from tests.io.test_text_tables import Trickle


@pytest.fixture
def timeline(tmp_path):
    def read(stamps, name="time", values=None):
        rows = [f"{t};{y}" for t, y in zip(stamps, values or range(len(stamps)), strict=True)]
        (tmp_path / "data.csv").write_text("\n".join([f"{name};y", *rows]))
        return io.read_table(tmp_path / "data.csv").timeline()

    return read


@pytest.mark.parametrize(
    ("stamps", "slots", "step"),
    [
        ([10, 12, 14, 20, 22], [0, 1, 2, 5, 6], 2),
        ([0, 2, 3, 4, 5], [0, 2, 3, 4, 5], 1),
        ([0, 1, 2, 2, 3, 4], [0, 1, 2, 2, 3, 4], 1),
        ([k // 4 for k in range(20)], range(20), 0.25),
        ([7], [0], None),
        (["2024-01", "2024-02", "2024-04", "2024-05"], [0, 1, 3, 4], None),
        (pd.bdate_range("2024-01-01", periods=9).date, range(9), None),
        (pd.date_range("2024-03-28", periods=9, tz="Europe/Berlin"), range(9), 86400),
    ],
)
def test_rows_are_numbered_on_their_grid(timeline, stamps, slots, step):
    line = timeline(stamps)
    assert (line.slots.tolist(), line.step) == (list(slots), step)


def test_copies_of_rows_do_not_halve_the_step(timeline):
    twice = [k // 2 for k in range(20)]
    assert timeline(twice, values=twice).step == 1


def test_a_unit_gives_seconds(timeline):
    line = timeline([0, 10, 20], "Time (ms)")
    assert (line.stamps.tolist(), line.step) == ([0, 0.01, 0.02], 0.01)


@pytest.mark.parametrize(
    ("stamps", "message"),
    [
        ([0, 1, 3, 2, 4], "row 5: time goes from 3 to 2, but it must increase"),
        (["2024-01-02", "2024-01-01"], "row 3: time goes from 2024-01-02 to 2024-01-01, but"),
        (np.cumsum(np.arange(100) ** 2 % 17), r"data.csv, row \d+: .* off the usual step"),
    ],
)
def test_bad_stamps_are_reported_with_their_row(timeline, stamps, message):
    with pytest.raises(ValueError, match=message):
        timeline(stamps)


def test_the_order_is_checked_across_chunks(monkeypatch):
    text = b"t,y\n0,1.25\n1,1.25\n2,1.25\n3,1.25\n2,1.25\n"
    monkeypatch.setattr(sys, "stdin", streams.TextIOWrapper(Trickle(text)))
    with pytest.raises(ValueError, match="standard input, row 6: time goes from 3 to 2"):
        [table.timeline() for table in io.read_chunks("-")]
