import io
import sys

import numpy as np
import pandas as pd
import pytest

import neurodyn as nd
from tests.io.test_text_tables import Trickle

DAYS = pd.date_range("2024-01-01", periods=100, name="date")
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"sales": 20 + 5 * (DAYS.day_of_week > 4) + RNG.normal(size=100)}, DAYS)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME[:90].to_csv("sales.csv")


def test_it_reports_writes_and_plots_the_librarys_forecast(cli, tmp_path):
    outcome = cli("forecast", "sales.csv", "--horizon", 10, "--out", "f.csv", "--plot", "f.png")
    forecaster = nd.Forecaster()
    error = (forecaster.run(FRAME[:90]) - FRAME[:90])["sales"][18:]
    assert f"{np.sqrt(np.mean(error**2)):.4g}" in outcome.out
    assert "last value" in outcome.out
    written = pd.read_csv("f.csv", index_col="date", parse_dates=True)
    assert list(written.index) == list(DAYS[90:])
    np.testing.assert_array_equal(written["sales"], forecaster.forecast(10)["sales"])
    np.testing.assert_array_equal(written["sales_upper"], forecaster.interval(10).upper["sales"])
    assert (tmp_path / "f.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("with_dates", [True, False])
def test_a_resumed_run_equals_a_whole_one(cli, with_dates):
    for name, rows in [("all", FRAME), ("old", FRAME[:60]), ("new", FRAME[60:])]:
        rows.to_csv(f"{name}.csv", index=with_dates)
    cli("forecast", "old.csv", "--save", "state.npz")
    resumed = cli(
        "forecast", "new.csv", "--resume", "state.npz", "--save", "state.npz", "--out", "-"
    )
    assert (resumed.status, resumed.out) == (0, cli("forecast", "all.csv", "--out", "-").out)
    if with_dates:
        assert "only the new rows" in cli("forecast", "new.csv", "--resume", "state.npz").err


def test_skipped_dates_are_missing_samples(cli):
    FRAME.drop(DAYS[[40, 41]]).to_csv("skipping.csv")
    FRAME.drop(DAYS[[40, 41]]).reindex(DAYS).to_csv("empty.csv")
    outcome = cli("forecast", "skipping.csv", "--one-step", "-")
    assert "2 skipped samples. The first row out of step is 42." in outcome.err
    assert outcome.out == cli("forecast", "empty.csv", "--one-step", "-").out


CALENDARS = {
    "the 30th": [pd.Timestamp("2019-01-30") + pd.DateOffset(months=k) for k in range(90)],
    "quarter ends": pd.date_range("2000-01-01", periods=90, freq="QE"),
    "weekdays": pd.bdate_range("2024-01-01", periods=90),
    "four days": pd.bdate_range("2024-01-01", periods=90, freq="C", weekmask="Mon Tue Thu Sat"),
    "hours": pd.date_range("2024-01-01", periods=200, freq="bh"),
    "summer time": pd.date_range("2024-02-01", periods=90, tz="Europe/Berlin"),
}


@pytest.mark.parametrize("days", CALENDARS.values(), ids=CALENDARS)
def test_the_calendar_goes_on_in_a_pipe_after_resuming_and_in_python(cli, monkeypatch, days):
    days = pd.DatetimeIndex(days, name="date")
    series = pd.Series(RNG.normal(size=len(days) - 8), days[:-8], name="v").drop(days[[20, -20]])
    series.iloc[:-11].to_csv("old.csv")
    series.iloc[-11:].to_csv("new.csv")
    cli("forecast", "old.csv", "--save", "state.npz")
    options = "--horizon", 8, "--out", "-"
    resumed = cli("forecast", "new.csv", "--resume", "state.npz", "--save", "state.npz", *options)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(Trickle(series.to_csv().encode())))
    assert cli("forecast", "-", *options).out == resumed.out

    written, forecaster = pd.read_csv(io.StringIO(resumed.out)), nd.Forecaster()
    assert [str(pd.Timestamp(each)) for each in written["date"]] == list(map(str, days[-8:]))
    forecaster.run(series)
    for future in forecaster.forecast(8), nd.load("state.npz").forecast(8).squeeze():
        assert list(future.index) == list(days[-8:])
        np.testing.assert_allclose(future, written["v"])


def test_a_sample_time_resamples_in_the_columns_own_unit(cli):
    slow = np.sin(np.arange(3000) / 200)
    pd.DataFrame({"Time (ms)": 10 * np.arange(3000), "v": slow + np.resize([1, -1], 3000)}).to_csv(
        "quick.csv", index=False
    )
    outcome = cli("forecast", "quick.csv", "--sample-time", 0.1, "--one-step", "-")
    assert "resampled to a grid of step 0.1" in outcome.err
    written = pd.read_csv(io.StringIO(outcome.out))
    np.testing.assert_array_equal(written["Time (ms)"], 100 * np.arange(300))
    np.testing.assert_allclose(written["v"][10:-10], slow[100:-100:10], atol=0.002)


def test_last_rows_give_the_future_of_inputs_on_standard_input(cli, monkeypatch):
    price = RNG.normal(size=100)
    frame = pd.DataFrame({"price": price, "demand": np.r_[50 - 3 * price[:95], [np.nan] * 5]}, DAYS)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(frame.to_csv().encode())))
    written = pd.read_csv(io.StringIO(cli("forecast", "-", "--input", "PRICE", "--out", "-").out))
    assert list(written["date"]) == list(DAYS[95:].astype(str))
    np.testing.assert_allclose(written["demand"], 50 - 3 * price[95:], atol=0.05)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--columns", "cost"], "it has date, sales"),
        (["--input", "sales"], "no column left"),
        (["--out", "sales.csv"], "also an input"),
        (["--plot", "f.doc"], "not a picture"),
        (["--level", "90"], "level must be below 1"),
        (["--resume", "sales.csv"], "sales.csv"),
    ],
)
def test_a_mistake_gets_one_line(cli, arguments, message):
    outcome = cli("forecast", "sales.csv", *arguments)
    assert (outcome.status, outcome.err.count("\n")) == (1, 1)
    assert message in outcome.err


def long_table():
    shops = {"north": FRAME[:90], "south": 3 * FRAME[20:95], "west, old": FRAME[:40] - 9}
    return shops, pd.concat(shops, names=["id"]).reset_index()


@pytest.mark.parametrize("order", ["id", "date", "sales"])
def test_each_series_of_a_long_table_is_forecast_alone(cli, order):
    shops, table = long_table()
    table.sort_values(order).to_csv("long.csv", index=False)
    assert "of 3 series" in cli("forecast", "long.csv", "--horizon", 5, "--out", "f.csv").out
    written = pd.read_csv("f.csv", index_col=["id", "date"], parse_dates=["date"])
    for name, frame in shops.items():
        forecaster = nd.Forecaster()
        forecaster.run(frame)
        assert list(written.loc[name].index) == list(forecaster.forecast(5).index)
        np.testing.assert_allclose(written.loc[name]["sales"], forecaster.forecast(5)["sales"])
    assert "are for one series" in cli("forecast", "long.csv", "--save", "state.npz").err


def test_any_column_can_name_the_series_and_one_without_samples_is_left_out(cli):
    table = long_table()[1].rename(columns={"id": "shop"})
    table["shop"] = table["shop"].map({"north": 7, "south": 8, "west, old": 9})
    table.loc[table["shop"] == 8, "sales"] = np.nan
    table.to_csv("long.csv", index=False)
    outcome = cli("forecast", "long.csv", "--id", "shop", "--out", "-")
    assert "no sample of 8 sales" in outcome.err
    assert list(pd.read_csv(io.StringIO(outcome.out))["shop"]) == [7] * 12 + [9] * 12


def test_backtests_see_only_their_past_and_change_nothing(cli):
    options = "--horizon", 7, "--season", 7, "--season", 14, "--out", "-"
    outcome = cli("forecast", "sales.csv", *options, "--backtest", 3, "--backtest-out", "b.csv")
    assert outcome.out == cli("forecast", "sales.csv", *options).out
    written, expected = pd.read_csv("b.csv"), []
    for origin in 69, 76, 83:
        forecaster = nd.Forecaster(season=[7, 14])
        forecaster.run(FRAME["sales"][:origin])
        expected.extend(forecaster.forecast(7))
    np.testing.assert_allclose(written["sales_forecast"], expected)
    assert list(written["ahead"]) == [*range(1, 8)] * 3
    assert f"{np.sqrt(np.mean((FRAME['sales'][69:90] - expected) ** 2)):.4g}" in outcome.err
    assert "only 2 backtests" in cli("forecast", "sales.csv", "--horizon", 30, "--backtest", 5).err
