import io as streams
import sys

import numpy as np
import pandas as pd
import pytest

from neurodyn import io
from tests.io.test_text_tables import Trickle


@pytest.fixture
def timeline(tmp_path):
    def read(stamps, name="date", choice=None, **options):
        rows = [f"{stamp};{k % 3}" for k, stamp in enumerate(stamps)]
        (tmp_path / "data.csv").write_text("\n".join([f"{name};y", *rows]))
        table = io.read_table(tmp_path / "data.csv")
        assert choice == "none" or table.signals(choice) == ["y"]
        return table.timeline(choice, **options)

    return read


@pytest.mark.parametrize(
    ("spelling", "step"),
    [
        *[(each, "D") for each in ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y"]],
        *[(each, "D") for each in ["%d/%m/%y", "%d %b %Y", "%d-%b-%y", "%B %d, %Y", "%Y%m%d"]],
        *[(each, "MS") for each in ["%Y-%m", "%m/%Y", "%b %Y", "%B %Y", "%b-%y", "%Y%m"]],
        *[(each, "7h") for each in ["%Y-%m-%dT%H:%M:%SZ", "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M %p"]],
        ("%d.%m.%Y %H:%M:%S,%f", "250ms"),
        *[("%Y-%m-%d", each) for each in ["B", "W", "ME", "QS", "QE", "YS", "YE"]],
    ],
)
def test_dates_are_read_and_continued(timeline, spelling, step):
    dates = pd.date_range("2024-05-01", periods=33, freq=step)
    line = timeline(dates[:25].strftime(spelling))
    np.testing.assert_array_equal(line.stamps, dates[:25])
    np.testing.assert_array_equal(line.following(8), dates[25:])


@pytest.mark.parametrize(
    ("name", "stamps", "following"),
    [
        ("quarter", ["2023Q3", "2023Q4"], "2024-01-01"),
        ("Year;Month", ["2023;11", "2023;12"], "2024-01-01"),
        ("year;month", ["2023;Nov", "2023;December"], "2024-01-01"),
        ("Date;Time", ["30.12.2023;23:30", "31.12.2023;11:45"], "2024-01-01"),
        ("when", ["2023-12-31T23:00+01:00", "2024-01-01T01:00+02:00"], "2024-01-01"),
    ],
)
def test_dates_in_parts_or_zones(timeline, name, stamps, following):
    assert timeline(stamps, name).following(1) == np.datetime64(following)


def test_a_long_dated_file_is_read_and_its_faults_are_placed(timeline):
    dates = np.datetime64("2024-01-01T00:00:00") + np.arange(5000)
    np.testing.assert_array_equal(timeline(dates).stamps, dates)
    for fault in ["", "soon", dates[0]]:
        with pytest.raises(ValueError, match="row 4002"):
            timeline([*dates[:4000], fault, *dates[4001:]])


def test_numbers_and_clock_times(timeline):
    assert timeline(["0,1", "0,2", "0,3"], "Time (s)").following(2).tolist() == [0.4, 0.5]
    assert timeline(["11:59:59.5 AM", "12:00:00 PM"], "clock").step == 0.5
    assert timeline([f"{k / 750:.4f}" for k in range(900)], "t").step == pytest.approx(
        1 / 750, 1e-4
    )


def test_day_and_month_are_never_guessed(timeline):
    stamps = ["01/02/2024", "02/02/2024", "03/02/2024"]
    with pytest.raises(ValueError, match=r"row 2.*'01/02/2024' is ambiguous.*%d/%m/%Y"):
        timeline(stamps)
    assert timeline(stamps, choice="date:%d/%m/%Y").step == 86400
    assert timeline(stamps, choice="date:%m/%d/%Y").unit == "months"


@pytest.mark.parametrize(
    ("stamps", "message"),
    [
        ([0, 1, 3, 2, 4], "row 5: time goes from 3 to 2, but it must increase"),
        ([0, 1, 1, 2], "row 4: .* must increase"),
        ([4, 3, 2, 1], "row 3: .* must increase"),
        ([0, 1, 2, 3.5, 4.5], "row 5: time goes from 2 to 3.5, but its usual step is 1"),
        ([0, 2, 3, 4, 5], "row 3: .* evenly spaced"),
        ([0, 1, "", 3], "row 4, column time: the time is missing"),
        (["2024-01", "2024-02", "2024-04", "2024-05"], "row 4: .* usual step is 1 month"),
        (["2024-02-28", "2024-02-29", "2024-02-30"], "row 4, .*'2024-02-30' is not a date"),
    ],
)
def test_bad_stamps_are_reported_with_their_row(timeline, stamps, message):
    with pytest.raises(ValueError, match=message):
        timeline(stamps, "time")


def test_gaps_and_uneven_steps_on_request(timeline):
    line = timeline([10, 12, 14, 20, 22], "t", gaps=True)
    assert line.slots.tolist() == [0, 1, 2, 5, 6]
    assert line.at(np.arange(8)).tolist() == list(range(10, 26, 2))
    assert timeline([0, 1, 2.5], "t", even=False).stamps.tolist() == [0, 1, 2.5]
    assert timeline([3, 1, 2], "t", choice="none") is None


def test_a_temperature_called_t_is_a_signal(tmp_path):
    (tmp_path / "data.csv").write_text("T,y\n20,1\n25,2\n27,3\n28,4\n")
    table = io.read_table(tmp_path / "data.csv")
    assert table.timeline() is None
    assert table.signals() == ["T", "y"]


def test_spacing_is_checked_across_chunks(monkeypatch):
    text = b"t,y\n0,1.25\n1,1.25\n2,1.25\n3,1.25\n5,1.25\n"
    monkeypatch.setattr(sys, "stdin", streams.TextIOWrapper(Trickle(text)))
    with pytest.raises(ValueError, match="standard input, row 6: t goes from 3 to 5"):
        [table.timeline() for table in io.read_chunks("-")]


@pytest.mark.parametrize("name", ["Elapsed Time", "time_us", "Zeit [s]", "tout", "x (µs)"])
def test_a_column_that_mentions_the_time_counts_only_if_it_rises_evenly(tmp_path, name):
    for first, signals in [([0, 10.2, 20, 29.9, 40], ["y"]), ([3, 1, 4, 1, 5], [name, "y"])]:
        text = f"{name},y\n" + "".join(f"{each},1\n" for each in first)
        (tmp_path / "log.csv").write_text(text, encoding="utf-8")
        assert io.read_table(tmp_path / "log.csv").signals() == signals


@pytest.mark.parametrize(
    ("stamps", "step"),
    [
        (["0 sec", "0.25 sec", "0.5 sec"], 0.25),
        (["1 min", "3 min", "5 min"], 120),
        (["0 days 23:00:00", "1 days 00:00:00", "1 days 01:00:00"], 3600),
    ],
)
def test_durations_count_in_seconds(tmp_path, stamps, step):
    (tmp_path / "log.csv").write_text("Time,y\n" + "".join(f"{each},1\n" for each in stamps))
    assert io.read_table(tmp_path / "log.csv").timeline().step == step
