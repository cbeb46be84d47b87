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


@pytest.mark.parametrize(("names", "joint"), [("when", "T"), ("Date,Time", ",")])
def test_long_dates_agree_whole_in_chunks_and_from_a_pipe(tmp_path, monkeypatch, names, joint):
    dates = np.datetime64("2024-01-01T20:00:00") + np.arange(60_000)
    text = f"{names},y\n" + "".join(f"{each},1.5\n" for each in dates).replace("T", joint)
    (tmp_path / "log.csv").write_text(text)
    monkeypatch.setattr(sys, "stdin", streams.TextIOWrapper(streams.BytesIO(text.encode())))
    wholes = [[io.read_table(source)] for source in (tmp_path / "log.csv", "-")]
    for tables in [*wholes, io.read_chunks(tmp_path / "log.csv")]:
        np.testing.assert_array_equal(np.hstack([each.timeline().stamps for each in tables]), dates)


def test_numbers_and_clock_times(timeline):
    assert timeline(["0,1", "0,2", "0,3"], "Time (s)").following(2).tolist() == [0.4, 0.5]
    assert timeline(["11:59:59.5 AM", "12:00:00 PM"], "clock").step == 0.5
    assert timeline([f"{k / 750:.4f}" for k in range(900)], "t").step == pytest.approx(
        1 / 750, 1e-4
    )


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
    "hours past a day": (["23:00", "24:00", "25:00"], [82800, 86400, 90000]),
}


@pytest.mark.parametrize(("stamps", "seconds"), CLOCKS.values(), ids=CLOCKS)
def test_clock_times_count_on_whole_or_in_chunks(timeline, monkeypatch, stamps, seconds):
    assert timeline(stamps, "clock").stamps.tolist() == seconds
    text = "clock;y\n" + "".join(f"{each};1\n" for each in stamps)
    monkeypatch.setattr(sys, "stdin", streams.TextIOWrapper(Trickle(text.encode())))
    assert [t for table in io.read_chunks("-") for t in table.timeline().stamps] == seconds


def test_whole_minutes_and_seconds_need_their_format(timeline):
    assert timeline(["00:59", "01:00"], "t").step == 60
    assert timeline(["00:59", "01:00"], "t", choice="t:%M:%S").step == 1


@pytest.mark.parametrize(
    "stamps", [["10:00", "09:00"], ["12:59", "01:00"], ["17:00", "08:00"], ["50:00.0", "00:00.0"]]
)
def test_a_clock_that_goes_back_has_not_gone_round(timeline, stamps):
    with pytest.raises(ValueError, match=r"row 3: .* must increase"):
        timeline(stamps, "time", even=False)


def test_two_time_columns_of_one_table_keep_their_own_formats(tmp_path):
    (tmp_path / "log.csv").write_text("clock,k\n10:00,0\n10:01,1\n")
    table = io.read_table(tmp_path / "log.csv")
    assert (table.timeline().step, table.timeline("k").step) == (60, 1)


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


@pytest.mark.parametrize("name", ["Elapsed Time", "run_time_us", "Zeit [s]", "tout", "x (µs)"])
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


def test_a_given_format_overrules_a_long_file_that_looks_like_iso(tmp_path):
    stamps = pd.date_range("2024-03-01", periods=100_000, freq="5s")
    pd.DataFrame({"when": stamps, "y": 1.5}).to_csv(
        tmp_path / "log.csv", index=False, date_format="%Y-%d-%m %H:%M:%S"
    )
    for tables in [io.read_table(tmp_path / "log.csv")], io.read_chunks(tmp_path / "log.csv"):
        found = [table.timeline("when:%Y-%d-%m %H:%M:%S").stamps for table in tables]
        assert np.array_equal(np.concatenate(found), stamps)
