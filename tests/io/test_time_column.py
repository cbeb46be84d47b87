import io as streams
import sys

import numpy as np
import pandas as pd
import pytest

from neurodyn import io
from tests.io.test_text_tables import Trickle

SECOND = np.timedelta64(1, "s")


@pytest.fixture
def table(tmp_path):
    def write_and_read(cells, name="date"):
        rows = [f"{cell};{k % 3}" for k, cell in enumerate(cells)]
        header = name if "\n" in name else f"{name};y"
        (tmp_path / "data.csv").write_text("\n".join([header, *rows]), encoding="utf-8")
        return io.read_table(tmp_path / "data.csv")

    return write_and_read


@pytest.mark.parametrize(
    ("spelling", "step"),
    [
        *[(each, "D") for each in ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y"]],
        *[(each, "D") for each in ["%d/%m/%y", "%d %b %Y", "%d-%b-%y", "%B %d, %Y", "%Y%m%d"]],
        *[(each, "MS") for each in ["%Y-%m", "%m/%Y", "%b %Y", "%B %Y", "%b-%y", "%Y%m"]],
        *[(each, "7h") for each in ["%Y-%m-%dT%H:%M:%SZ", "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M %p"]],
        *[(each, "7h") for each in ["%Y-%m-%d %H:%M:%S UTC", "%Y-%m-%d %I:%M %p"]],
        *[(each, "7h") for each in ["%Y%m%d%H%M", "%Y%m%d%H%M%S"]],
        ("%d.%m.%Y %H:%M:%S,%f", "250ms"),
    ],
)
def test_dates_in_their_usual_spellings(table, spelling, step):
    dates = pd.date_range("2024-05-01", periods=25, freq=step)
    read = table(dates.strftime(spelling))
    np.testing.assert_array_equal(read.calendar().stamps, dates)
    assert read.signals() == ["y"]


@pytest.mark.parametrize("step", ["6h", "500ms"])
def test_a_clock_or_a_fraction_of_zero_may_be_left_out(table, step):
    dates = pd.date_range("2024-05-13", periods=25, freq=step)
    cells = dates.strftime("%d/%m/%Y %H:%M:%S.%f").str.replace(r"( 00:00:00)?\.0+$", "", regex=True)
    np.testing.assert_array_equal(table(cells).calendar().stamps, dates)


@pytest.mark.parametrize(
    ("name", "cells", "last"),
    [
        ("quarter", ["2023Q3", "2023Q4"], "2023-10-01"),
        ("Year;Month", ["2023;11", "2023;12"], "2023-12-01"),
        ("year;month", ["2023;Nov", "2023;December"], "2023-12-01"),
        ("Date;Time", ["30.12.2023;23:30", "31.12.2023;11:45"], "2023-12-31T11:45"),
        ("Date;Time", ["2023-12-30;23:30", "2023-12-31;11:45"], "2023-12-31T11:45"),
    ],
)
def test_dates_in_parts(table, name, cells, last):
    assert table(cells, name).calendar().stamps[-1] == np.datetime64(last)


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/St_Johns"])
@pytest.mark.parametrize("spelling", [None, "%d.%m.%Y %H:%M %z"])
def test_offsets_are_kept_beside_utc(table, zone, spelling):
    days = pd.date_range("2024-03-01", periods=40, tz=zone)
    calendar = table(days.strftime(spelling) if spelling else days).calendar()
    np.testing.assert_array_equal(calendar.stamps, days.tz_convert(None))
    np.testing.assert_array_equal(calendar.stamps + calendar.offsets, days.tz_localize(None))


@pytest.mark.parametrize(
    ("name", "unit"),
    [
        *[(each, 1e-3) for each in ["Time (ms)", "t [ms]", "time_ms", "timeMs", "millis"]],
        *[(each, 1e-3) for each in ["Time/ms", "Zeit in ms", "TIME (MSEC)", "Time;y\n(ms);(V)"]],
        *[(each, 1e-6) for each in ["Time (µs)", "t_us", "micros", "x;y\nμs;V"]],
        *[("timestamp_ns", 1e-9), ("Time (min)", 60), ("Time [h]", 3600), ("time (days)", 86400)],
        *[("Time (10 ms)", 0.01), ("Hours", 3600), ("Time;y\nms;RH", 1e-3)],
        *[(each, 1) for each in ["Time (s)", "time", "Time of day", "Elapsed time"]],
    ],
)
def test_the_unit_of_time_is_taken_from_the_header(table, name, unit):
    read = table([0, 10, 20, 30], name)
    assert (read.calendar().stamps.tolist(), read.calendar().unit) == ([0, 10, 20, 30], unit)
    assert read.signals() == ["y"]


@pytest.mark.parametrize(
    ("name", "first", "unit"),
    [
        *[("timestamp", 17 * 10 ** (8 + digits), 10.0**-digits) for digits in (0, 3, 6, 9)],
        *[("Date", 45292, 86400), ("time", 45292, 1), ("Time (us)", 17 * 10**11, 1e-6)],
    ],
)
def test_the_unit_of_a_count_since_an_epoch_shows_in_its_size(table, name, first, unit):
    assert table([first + 1000 * k for k in range(4)], name).calendar().unit == pytest.approx(unit)


CLOCKS = {
    "minutes": (["00:59.5", "01:00.0", "01:00.5"], [59.5, 60, 60.5]),
    "a decimal comma": (["5:07,25", "5:07,5", "5:07,75"], [307.25, 307.5, 307.75]),
    "a bare whole second": (["00:59.5", "01:00", "01:00.5"], [59.5, 60, 60.5]),
    "a hundred minutes": (["99:59.5", "100:00.0", "100:00.5"], [5999.5, 6000, 6000.5]),
    "a stopwatch's hour": (["59:59.5", "1:00:00.0", "1:00:00.5"], [3599.5, 3600, 3600.5]),
    "a spreadsheet's hour": (["59:59.5", "00:00.0", "00:00.5"], [3599.5, 3600, 3600.5]),
    "midnight": (["23:59:59", "00:00:00", "00:00:01"], [86399, 86400, 86401]),
    "twelve hours": (["11:30 PM", "12:00 AM", "12:30 AM"], [84600, 86400, 88200]),
    "three days": (["00:00", "06:00", "12:00", "18:00"] * 3, list(range(0, 259200, 21600))),
    "hours past a day": (["99:00:00", "100:00:00"], [356400, 360000]),
    "a step back": (["17:00", "08:00"], [61200, 28800]),
    "pandas' durations": (["0 days 23:00:00", "1 days 00:00:00"], [82800, 86400]),
    "MATLAB's durations": (["0 sec", "0.25 sec", "0.5 sec"], [0, 0.25, 0.5]),
    "changing units": (["500 ms", "1 s", "1.5 s"], [0.5, 1, 1.5]),
}


@pytest.mark.parametrize(("cells", "seconds"), CLOCKS.values(), ids=CLOCKS)
def test_clocks_and_durations_give_seconds_whole_or_in_chunks(table, monkeypatch, cells, seconds):
    text = "time;y\n" + "".join(f"{each};1\n" for each in cells)
    monkeypatch.setattr(sys, "stdin", streams.TextIOWrapper(Trickle(text.encode())))
    for tables in [table(cells, "time")], io.read_chunks("-"):
        stamps = [each.calendar() for each in tables]
        assert [t * each.unit for each in stamps for t in each.stamps] == seconds


def test_whole_minutes_and_seconds_need_a_sign(table):
    cells = ["00:59", "01:00"]
    assert table(cells, "t").calendar().stamps.tolist() == [3540, 3600]
    assert table(cells, "t").calendar("t:%M:%S").stamps.tolist() == [59, 60]
    assert table(cells, "Time (mm:ss)").calendar().stamps.tolist() == [59, 60]


def test_day_and_month_are_never_guessed(table):
    read = table(["01/02/2024", "02/02/2024", "03/02/2024"])
    with pytest.raises(ValueError, match=r"row 2.*'01/02/2024' is ambiguous.*%d/%m/%Y"):
        read.calendar()
    assert read.calendar("date:%d/%m/%Y").stamps[2] == np.datetime64("2024-02-03")
    assert read.calendar("date:%m/%d/%Y").stamps[2] == np.datetime64("2024-03-02")


def test_a_given_format_overrules_text_that_looks_like_iso(table):
    read = table(["2024-01-03", "2024-02-03"])
    assert read.calendar("date:%Y-%d-%m").stamps[1] == np.datetime64("2024-03-02")


@pytest.mark.parametrize("fault", ["", "soon", "2024-02-30T00:00:00"])
def test_a_bad_date_deep_in_a_file_is_placed(table, fault):
    dates = np.datetime64("2024-01-01T00:00:00") + np.arange(5000) * SECOND
    with pytest.raises(ValueError, match="row 4002, column date"):
        table([*dates[:4000], fault, *dates[4001:]]).calendar()


@pytest.mark.parametrize(("names", "joint"), [("when", "T"), ("Date,Time", ",")])
def test_dates_agree_whole_in_chunks_and_from_a_pipe(tmp_path, monkeypatch, names, joint):
    dates = np.datetime64("2024-01-01T23:00:00") + np.arange(6000) * SECOND
    text = f"{names},y\n" + "".join(f"{each},1.5\n" for each in dates).replace("T", joint)
    (tmp_path / "log.csv").write_text(text)
    monkeypatch.setattr(sys, "stdin", streams.TextIOWrapper(streams.BytesIO(text.encode())))
    wholes = [[io.read_table(source)] for source in (tmp_path / "log.csv", "-")]
    for tables in [*wholes, io.read_chunks(tmp_path / "log.csv")]:
        np.testing.assert_array_equal(np.hstack([each.calendar().stamps for each in tables]), dates)


RISING = {
    "jitter": [0, 10.2, 20, 29.9, 40],
    "three digits": [f"{0.02 + 2.5e-5 * k:.2E}" for k in range(200)],
    "a long pause": [*range(50), *range(5000, 5050)],
    "a restart": [*range(50), *range(50)],
}


@pytest.mark.parametrize("name", ["Elapsed Time", "runTime", "Zeit [s]", "tout", "x (µs)"])
@pytest.mark.parametrize("cells", RISING.values(), ids=RISING)
def test_a_column_that_mentions_the_time_counts_if_it_rises(table, caplog, name, cells):
    assert table(cells, name).signals() == ["y"]
    assert f"column {name} is taken as the time" in caplog.text
    assert table([3, 1, 4, 1, 5], name).signals() == [name, "y"]


def test_a_temperature_is_a_signal_unless_it_ticks_and_that_is_announced(table):
    for name in ["T", "t (°C)"]:
        assert table([20, 25, 27, 28], name).signals() == [name, "y"]
    with pytest.warns(UserWarning, match="column T is taken as the time"):
        assert table([20, 21, 22, 23], "T").signals() == ["y"]
    assert table([20, 21, 22, 23], "T").signals("none") == ["T", "y"]


def test_coarse_stamps_yield_to_a_count_of_seconds(table):
    read = table([f"2024-01-01 00:00:0{k // 10};{k / 10}" for k in range(30)], "Stamp;Time")
    assert read.time_name() == "Time"


def test_pandas_row_numbers_are_no_signals(table):
    read = table([f"{k};{k};{k / 2}" for k in (0, 1, 3, 4)], ";Unnamed: 0;Time")
    with pytest.warns(UserWarning, match="left out index .*index_2"):
        assert read.signals() == ["y"]


def test_an_index_that_counts_no_rows_is_a_signal(table):
    read = table(["2024-01;101.5", "2024-02;99.2", "2024-03;100"], "month;Index")
    assert read.signals() == ["Index", "y"]
