import itertools
import os
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import neurodyn as nd
from neurodyn.forecasting import rmse
from neurodyn.forecasting._supervisor import Supervisor

RNG = np.random.default_rng(0)
SERIES = 3 * np.sin(np.arange(700) * np.pi / 6) + 0.3 * RNG.normal(size=700)
ROUGH = np.c_[SERIES, RNG.normal(size=700).cumsum()]
ROUGH[[99, 333], 0], ROUGH[200:210, 1], ROUGH[500:, 1] = 60, np.nan, ROUGH[500:, 1] + 1e5
INPUTS = RNG.normal(size=700)

SETTINGS = {
    "default": {},
    "known season": {"season": 12},
    "own rule": {"rule": nd.rules.Kalman()},
    "recurrent model": {"model": nd.networks.elman(3, 4, 2)},
    "placed model": {"model": nd.models.RBF(3, 10)},
}


@pytest.mark.parametrize("settings", SETTINGS.values(), ids=SETTINGS)
def test_results_do_not_depend_on_chunks_saving_or_looking_ahead(settings, tmp_path):
    whole, pieces = nd.Forecaster(**settings), nd.Forecaster(**settings)
    expected = whole.run(ROUGH, INPUTS)
    results = [pieces.step(ROUGH[k], INPUTS[k]) for k in range(100)]
    for start, end in [(100, 100), (100, 301), (301, 700)]:
        nd.save(pieces, tmp_path / "saved.npz")
        pieces = pickle.loads(pickle.dumps(nd.load(tmp_path / "saved.npz")))
        pieces.forecast(30, INPUTS[:30])
        np.testing.assert_allclose(pieces.predict(INPUTS[start]), expected[start], rtol=1e-12)
        results.extend(pieces.run(ROUGH[start:end], INPUTS[start:end]))
    np.testing.assert_array_equal(results, expected)
    np.testing.assert_array_equal(pieces.interval(40, INPUTS[:40]), whole.interval(40, INPUTS[:40]))


@pytest.mark.parametrize("changed", [0, 1, 11, 63, 300])
def test_no_forecast_sees_its_own_sample_or_a_later_one(changed):
    other = np.where(np.arange(700) < changed, SERIES, 1e6)[: changed + 5]
    expected = nd.Forecaster().run(SERIES[: changed + 5])
    np.testing.assert_array_equal(
        nd.Forecaster().run(other)[: changed + 1], expected[: changed + 1]
    )


@pytest.mark.parametrize(
    "model", [nd.models.FIR(12), nd.networks.elman(1, 4), nd.models.GrowingNetwork(12, order=2)]
)
def test_any_model_takes_the_place_of_the_default(model):
    forecaster = nd.Forecaster(model)
    forecaster.run(1e4 + SERIES[:680])
    assert forecaster.shares["model"] == 1
    assert rmse(1e4 + SERIES[680:], forecaster.forecast(20)) < 0.8


def test_a_growing_network_resumes_exactly():
    series = np.sin(np.arange(700) / 5) + 0.1 * np.random.default_rng(0).standard_normal(700)
    forecaster = nd.Forecaster(nd.models.GrowingNetwork(3), nd.rules.RLS(0.99))
    forecaster.run(series[:330])
    resumed = pickle.loads(pickle.dumps(forecaster))
    assert np.array_equal(resumed.run(series[330:]), forecaster.run(series[330:]))
    np.testing.assert_equal(
        *(each.__getstate__()["series"]["engines"] for each in (resumed, forecaster))
    )


def test_divergence_is_raised_and_undone():
    forecaster = nd.Forecaster(nd.models.FIR(12), nd.rules.Gradient(0.05))
    for sample in SERIES[:650]:
        forecaster.step(sample)
    before = forecaster.forecast(5)
    with pytest.raises(nd.DivergenceError, match="diverged at sample 6"):
        forecaster.run(8 * SERIES)
    assert forecaster.n_samples == 650
    np.testing.assert_array_equal(forecaster.forecast(5), before)


def interrupt_reviews(monkeypatch, *numbers):
    """Raise KeyboardInterrupt after these reviews, counted from now."""
    count, review = itertools.count(1), Supervisor._review

    def interrupted(supervisor, flags):
        review(supervisor, flags)
        if next(count) in numbers:
            raise KeyboardInterrupt

    monkeypatch.setattr(Supervisor, "_review", interrupted)


@pytest.mark.parametrize("chunks", [[300], [9000], [5000, 3000], [5000, 3000, 150, 150]])
def test_an_interrupted_run_is_undone_however_long_the_past(chunks, monkeypatch):
    series, forecaster, whole = np.resize(SERIES, 30_000), nd.Forecaster(), nd.Forecaster()
    *early, late, _ = np.split(series, np.cumsum([*chunks, 18_000]))
    for chunk in early:
        forecaster.run(chunk)
    expected = whole.run(series[: sum(chunks) + 400])[-400:]
    interrupt_reviews(monkeypatch, 2)
    with pytest.raises(KeyboardInterrupt):
        forecaster.run(late)
    assert forecaster.n_samples == sum(chunks)
    np.testing.assert_array_equal(forecaster.run(late[:400]), expected)


def test_a_second_interrupt_while_the_first_is_undone_does_no_harm(monkeypatch):
    forecaster, expected = nd.Forecaster(), nd.Forecaster().run(SERIES)
    forecaster.run(SERIES[:300])
    interrupt_reviews(monkeypatch, 1, 5)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            forecaster.run(SERIES[300:])
    np.testing.assert_array_equal(forecaster.run(SERIES[300:]), expected[300:])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda state: state["channels"][0]["cycles"][0].update(period=99), "fit its period"),
        (lambda state: state["channels"][0].update(leaders=(2,)), "leader"),
        (lambda state: state["channels"][0].update(nonlinear=True), "saved members"),
        (lambda state: state["units"].pop(), "fit the columns"),
    ],
)
def test_a_saved_plan_is_checked(spoil, message):
    forecaster = nd.Forecaster()
    forecaster.run(np.c_[SERIES + 20, INPUTS][:100])
    state = forecaster.__getstate__()
    spoil(state["series"])
    with pytest.raises(ValueError, match=message):
        nd.Forecaster().__setstate__(state)


def test_numbers_one_at_a_time_give_what_a_run_does():
    series, forecaster = np.where(np.arange(80) == 50, np.nan, SERIES[:80]), nd.Forecaster()
    results = [forecaster.step(sample) for sample in series.tolist()]
    np.testing.assert_array_equal(results, nd.Forecaster().run(series))


@pytest.mark.kernels
def test_a_short_season_is_followed_through_an_outlier_a_gap_and_an_input():
    inputs = 0.1 * INPUTS[:22]
    truth = 20 + np.resize([1.0, -1.0], 22) + inputs + 0.01 * INPUTS[100:122]
    series, forecaster = truth[:19].copy(), nd.Forecaster(season=2)
    series[14], series[17] = 40.0, np.nan
    forecaster.trace(series, inputs[:19])
    np.testing.assert_allclose(forecaster.forecast(3, inputs[19:]), truth[19:], atol=0.3)
    lower, upper = forecaster.interval(3, inputs[19:])
    assert ((lower < truth[19:]) & (truth[19:] < upper)).all()


def test_plain_python_agrees_with_compiled_code():
    code = (
        "import neurodyn as nd; forecaster = nd.Forecaster(season=2); "
        "forecaster.run([3, 5, 3.1, 5.2, float('nan'), 5.1, 2.9, 5.3, 3.2]); "
        "print(*forecaster.interval(3).upper)"
    )
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    forecaster = nd.Forecaster(season=2)
    forecaster.run([3, 5, 3.1, 5.2, np.nan, 5.1, 2.9, 5.3, 3.2])
    np.testing.assert_allclose(np.array(printed.split(), float), forecaster.interval(3).upper)


def test_memory_is_flat():
    forecaster, sizes = nd.Forecaster(), []
    forecaster.run(RNG.normal(size=9000))
    tracemalloc.start()
    for _ in range(3):
        forecaster.run(RNG.normal(size=4096))
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[2] < sizes[0] + 50_000


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda f: f.run([1.0, np.inf]), r"series\[1\] is inf"),
        (lambda f: f.step(np.inf), "sample is inf"),
        (lambda f: f.run([1j]), "series must be real"),
        (lambda f: f.run(["a"]), "series must hold numbers"),
        (lambda f: f.run(ROUGH), "2 channels"),
        (lambda f: f.run(SERIES, INPUTS), "samples before had none"),
        (lambda f: f.run(pd.Series([1, 2], pd.to_datetime(["2021", "2020"]))), "must increase"),
        (lambda f: f.forecast(-1), "horizon"),
        (lambda f: f.forecast(10**12), "shorter horizon"),
        (lambda f: f.interval(3, level=90), "level"),
        (lambda f: nd.Forecaster().forecast(3), "no sample"),
        (lambda f: nd.Forecaster().run(np.zeros((1, 10**6))), "down axis 0"),
        (lambda f: nd.Forecaster("mlp"), "model must"),
        (lambda f: nd.Forecaster(nd.models.Linear(3, n_outputs=2)).run(ROUGH), "3 inputs"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(mistake, message):
    forecaster = nd.Forecaster()
    forecaster.run(SERIES[:8])
    before = forecaster.forecast(2)
    with pytest.raises((ValueError, TypeError), match=message):
        mistake(forecaster)
    np.testing.assert_array_equal(forecaster.forecast(2), before)


INDEXES = {
    "months": pd.date_range("2020-01-01", periods=40, freq="MS", name="month"),
    "weekdays with no rule given": pd.DatetimeIndex(
        pd.bdate_range("2020-01-01", periods=40).values
    ),
    "days over a clock change": pd.date_range("2020-02-25", periods=40, tz="Europe/Berlin"),
    "quarters": pd.period_range("2020Q1", periods=40, freq="Q"),
    "durations": pd.timedelta_range(0, periods=40, freq="250ms"),
    "seconds": pd.Index(np.arange(40) / 4, name="t"),
    "rows": pd.RangeIndex(5, 85, 2),
}


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_a_pandas_index_is_kept_bridged_and_continued(index, tmp_path):
    series, forecaster = pd.Series(SERIES[:30], index[:30], name="level"), nd.Forecaster()
    with_gap = series.drop(index[[15, 16]])
    one_step = forecaster.run(with_gap)
    assert one_step.index.equals(with_gap.index)
    expected = nd.Forecaster().run(with_gap.reindex(series.index).to_numpy())
    np.testing.assert_array_equal(one_step, np.delete(expected, [15, 16]))
    forecaster.step(0.0)
    nd.save(forecaster, tmp_path / "saved.npz")
    future = nd.load(tmp_path / "saved.npz").forecast(9)
    assert (future.name, future.index.name) == ("level", index.name)
    assert future.index.equals(index[31:])


def test_columns_are_matched_by_name():
    frame = pd.DataFrame(ROUGH[:60], columns=["a", "b"]).astype({"b": "Float64"})
    forecaster, expected = nd.Forecaster(), nd.Forecaster().run(frame)
    forecaster.run(frame[:30])
    pd.testing.assert_frame_equal(forecaster.run(frame[30:][["b", "a"]]), expected[30:][["b", "a"]])
    assert list(forecaster.interval(2).lower) == ["a", "b"]
    with pytest.raises(ValueError, match="needs the columns a, b"):
        forecaster.run(frame.rename(columns={"a": "c"}))
