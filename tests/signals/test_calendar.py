import contextlib
import datetime

import numpy as np
import pandas as pd
import pytest
from dateutil import tz
from dateutil.relativedelta import TU

import neurodyn as nd

offsets = pd.offsets
BERLIN = "Europe/Berlin"
HOLIDAYS = ["2024-01-17", "2024-04-01", "2024-04-03", "2024-04-05"]


def dates(frequency, start="2024-01-01", zone=None, count=80):
    return pd.date_range(start, periods=count, freq=frequency, tz=zone, name="when")


def monthly(first, months=1):
    steps = (pd.DateOffset(months=months * k) for k in range(80))
    return pd.DatetimeIndex([pd.Timestamp(first) + each for each in steps])


# Calendars that their stamps alone show.
EVIDENT = {
    **{name: dates(name) for name in ["D", "2D", "W-WED", "4W", "B", "7h", "15min", "250ms"]},
    **{name: dates(name) for name in ["MS", "ME", "2MS", "QS", "QE-NOV", "YS", "YE", "BME", "BQS"]},
    **{name: dates(name) for name in ["SMS", "SME", "WOM-3FRI"]},
    "last Tuesdays": dates(offsets.LastWeekOfMonth(weekday=1)),
    "the 15th at noon": monthly("2019-01-15 12:00"),
    "the 30th": monthly("2019-01-30"),
    "the 29th of each quarter": monthly("2018-11-29", 3),
    "Sunday to Thursday": dates(offsets.CDay(weekmask="Sun Mon Tue Wed Thu")),
    "three days a week": dates(offsets.CDay(weekmask="Mon Wed Sat"), "2024-01-01 09:30"),
    "business hours": dates("bh", count=170),
    "days into summer time": dates("D", "2024-01-20", BERLIN),
    "days over both changes": dates("D", "2024-01-01", BERLIN, 310),
    "hours into winter time": dates("h", "2024-10-24", BERLIN),
    "hours past winter time": dates("h", "2024-10-26", BERLIN),
    "six o'clock and noon": dates("6h", "2024-03-25").tz_localize(BERLIN),
    "months in a zone": dates("MS", zone="America/New_York"),
    "a fixed offset": dates("D", zone=datetime.timezone(datetime.timedelta(hours=5.5))),
    "dateutil's offset": dates("B", zone=tz.tzoffset(None, -7200)),
    "durations": pd.timedelta_range(0, periods=80, freq="250ms"),
    "microseconds": pd.timedelta_range(0, periods=80, freq="2500ns"),
    "tenths": pd.Index(np.arange(80) / 10, name="t"),
    "rows": pd.RangeIndex(5, 165, 2),
    **{f"period {f}": pd.period_range("2020", periods=80, freq=f) for f in ["Q", "M", "2M", "h"]},
}
with contextlib.suppress(AttributeError):  # pandas 2.2 itself fails on the zones of dateutil 4
    EVIDENT["a dateutil zone"] = dates("D", "2024-01-20", tz.gettz("Europe/London"))
GIVEN = {
    "holidays": dates(offsets.CDay(holidays=HOLIDAYS)),
    "a late shift": dates(offsets.BusinessHour(start=["06:00", "22:00"], end=["09:00", "02:00"])),
    "hours with holidays": dates(offsets.CustomBusinessHour(holidays=["2024-01-12"])),
    "month ends with holidays": dates(offsets.CBMonthEnd(holidays=["2030-01-31"])),
    "DateOffset": dates(pd.DateOffset(months=1), "2019-01-31"),
    "second Tuesdays": dates(pd.DateOffset(months=1, day=1, weekday=TU(2)), "2024-01-09"),
    "24 hours": dates("24h", "2024-01-20", BERLIN),
}


def series(index):
    return pd.Series(np.random.default_rng(0).normal(size=len(index)), index, name="level")


def assert_same_times(found, expected):
    assert list(map(str, found)) == list(map(str, expected))
    assert found.name == expected.name


@pytest.mark.parametrize("name", [*EVIDENT, *GIVEN])
def test_a_frequency_is_continued_after_saving(name, tmp_path):
    index, forecaster = (EVIDENT | GIVEN)[name], nd.Forecaster()
    forecaster.run(series(index[:-16]))
    forecaster.step(0.0)
    nd.save(forecaster, tmp_path / "saved.npz")
    assert_same_times(nd.load(tmp_path / "saved.npz").forecast(15).index, index[-15:])


@pytest.mark.parametrize("index", EVIDENT.values(), ids=EVIDENT)
@pytest.mark.parametrize("cut", [None, 41])
def test_skipped_labels_are_missing_samples(index, cut):
    whole, forecaster = series(index[:-15]), nd.Forecaster()
    logged = whole.drop(index[[25, 26, 43]])
    parts = [logged] if cut is None else [logged.iloc[:cut], logged.iloc[cut:]]
    one_step = pd.concat([forecaster.run(each) for each in parts])
    expected = nd.Forecaster().run(logged.reindex(whole.index).to_numpy())
    np.testing.assert_array_equal(one_step, np.delete(expected, [25, 26, 43]))
    assert_same_times(forecaster.forecast(15).index, index[-15:])


@pytest.mark.parametrize("convert", [lambda i: i.astype(object), lambda i: pd.Index(i.date)])
def test_dates_held_as_objects(convert):
    index, forecaster = dates("B").rename(None), nd.Forecaster()
    forecaster.run(series(convert(index[:70].delete(30))))
    assert forecaster.n_samples == 70
    assert_same_times(forecaster.forecast(10).index, index[70:])


@pytest.mark.parametrize("zone", [None, BERLIN])
def test_arrow_stamps(zone):
    arrow = pytest.importorskip("pyarrow")
    index, forecaster = dates("D", "2024-01-20", zone), nd.Forecaster()
    forecaster.run(series(index[:65].delete(30).astype(pd.ArrowDtype(arrow.timestamp("us", zone)))))
    assert forecaster.n_samples == 65
    assert_same_times(forecaster.forecast(15).index, index[65:])


def test_dates_that_waver_are_continued_as_dates():
    index, forecaster = (
        dates("MS") + pd.to_timedelta(np.arange(80) * 7 % 5 + 9, "D"),
        nd.Forecaster(),
    )
    forecaster.run(series(index[:70]))
    future = forecaster.forecast(10).index
    assert future.is_normalized
    assert future.to_period("M").equals(index[70:].to_period("M"))


def test_a_repeated_label_is_one_sample():
    index, forecaster = dates("D"), nd.Forecaster()
    with pytest.warns(nd.AccuracyWarning, match="1 repeated stamp merged"):
        one_step = forecaster.run(series(index.insert(30, index[30])))
    assert (len(one_step), forecaster.n_samples) == (81, 80)


def test_several_series_stacked_by_date_are_refused():
    with pytest.raises(ValueError, match=r"series, row 2: time goes from 2024-01-01"):
        nd.Forecaster().run(series(dates("D").repeat(3)))


@pytest.mark.parametrize("index", [[0, 1, 2, 0, 1, 2], list("abcdef")])
def test_labels_that_tell_no_time_are_consecutive(index):
    forecaster = nd.Forecaster()
    forecaster.run(series(index))
    assert list(forecaster.forecast(2).index) == [6, 7]
