import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import neurodyn as nd
from neurodyn.identification import compare

GAIN, LAG, STEP = 2.0, 3.0, 0.1


def heater(n=3000, seed=0):
    """A lag, driven by levels that last five seconds."""
    rng, pole = np.random.default_rng(seed), np.exp(-STEP / LAG)
    u = rng.uniform(-1, 1, n // 50).repeat(50)
    y = lfilter([0, GAIN * (1 - pole)], [1, -pole], u)
    return pd.DataFrame({"u": u, "y": y + 1e-3 * rng.normal(size=n)}, STEP * np.arange(n))


def fit(log, **options):
    return nd.identify(log["u"], log["y"], structure="linear", order=1, workers=1, **options)


def gain_and_lag(model):
    A, B, C, D = model.linearize()
    pole = abs(np.linalg.eigvals(A)).max()
    return (C @ np.linalg.solve(np.eye(len(A)) - A, B) + D).item(), -model.sample_time / np.log(
        pole
    )


RNG = np.random.default_rng(1)
ROWS = np.arange(3000)
UNTIDY = {
    "uneven step": lambda log: log.set_axis(log.index + RNG.uniform(-0.03, 0.03, 3000)),
    "skipped": lambda log: log[RNG.random(3000) > 0.1],
    "repeated": lambda log: log.iloc[np.sort(np.r_[ROWS, ROWS[7::40]])],
    "coarse": lambda log: log.set_axis(np.floor(log.index + 1e-9)),
    "blank input": lambda log: log.assign(u=log["u"].where(RNG.random(3000) > 0.02)),
    "600 blank": lambda log: log.assign(u=log["u"].where(ROWS % 5 != 2), y=log["y"][::3]),
    "long gap": lambda log: pd.concat([log.iloc[:1210], log.iloc[1710:]]),
    "blank inputs filled, 1 long gap": lambda log: log.assign(
        u=log["u"].mask(abs(ROWS - 900) < 99)
    ),
    "1,000 uneven": lambda log: pd.concat(
        [log[["u"]], log[["y"]].iloc[::3].rename(lambda t: t + 0.013)]
    ).sort_index(),
}


@pytest.fixture(scope="module")
def model():
    return fit(heater())


@pytest.mark.parametrize(("word", "spoil"), UNTIDY.items(), ids=UNTIDY)
def test_an_untidy_log_gives_the_plant_and_lines_up(model, word, spoil):
    log = spoil(heater(seed=2))
    with pytest.warns(nd.AccuracyWarning, match=f"u was put on a grid of step 0.1: .*{word}"):
        found = fit(log)
    assert gain_and_lag(found) == pytest.approx((GAIN, LAG), rel=0.02)
    with pytest.warns(nd.AccuracyWarning, match=word):
        scores = compare(model, log["u"], log["y"])
    if "filled" not in word:
        assert scores.rmse() < 0.02


INDEXES = {
    "dates": lambda t: (
        pd.Timestamp("2024-03-31 01:58", tz="Europe/Berlin") + pd.to_timedelta(t, "s")
    ),
    "durations": lambda t: pd.to_timedelta(t, "s"),
    "periods": lambda t: pd.period_range("2024", periods=len(t), freq="100ms"),
    "rows": lambda t: pd.RangeIndex(len(t)),
}


@pytest.mark.parametrize("kind", INDEXES)
def test_gaps_show_in_any_index(kind):
    log = heater()
    log = log.set_axis(INDEXES[kind](log.index)).iloc[
        ROWS % 3 != 2 if kind == "rows" else ROWS % 7 != 5
    ]
    with pytest.warns(nd.AccuracyWarning, match="skipped"):
        found = fit(log, sample_time=STEP if kind == "rows" else None)
    assert gain_and_lag(found) == pytest.approx((GAIN, LAG), rel=0.01)


@pytest.mark.parametrize("sample_time", [0.5, 0.37])
def test_a_sample_time_resamples(sample_time):
    with pytest.warns(nd.AccuracyWarning, match=f"resampled to a grid of step {sample_time}"):
        found = fit(heater(), sample_time=sample_time)
    assert found.sample_time == sample_time
    assert gain_and_lag(found) == pytest.approx((GAIN, LAG), rel=0.02)


def test_without_times_a_sample_time_names_the_step(model):
    log = heater().reset_index(drop=True)
    with warnings.catch_warnings(action="error"):
        assert gain_and_lag(fit(log, sample_time=1)) == pytest.approx((GAIN, 10 * LAG), rel=0.01)


def test_irregular_times_need_a_sample_time():
    log = heater(6000)
    log = log.set_axis(log.index + RNG.uniform(-0.02, 0.02, 6000))[RNG.random(6000) < 0.3]
    log = log.rename(lambda t: t + 0.05 * np.sin(7 * t))
    with pytest.raises(ValueError, match=r"u, row \d+: time goes from .* giving a sample time"):
        fit(log)
    with pytest.warns(nd.AccuracyWarning, match="resampled"):
        assert gain_and_lag(fit(log, sample_time=1.0)) == pytest.approx((GAIN, LAG), rel=0.05)


def test_time_that_runs_backwards_names_its_row(model):
    log = heater().iloc[np.r_[:100, 98:3000]]
    for call in [lambda: fit(log), lambda: model.simulate(log["u"])]:
        with pytest.raises(ValueError, match=r"u, row 100: time goes from 9\.9 to 9\.8"):
            call()


def test_a_slower_plan_is_held_between_its_rows(model):
    log = heater(seed=3)
    with pytest.warns(nd.AccuracyWarning, match="resampled"):
        response = model.simulate(log["u"].iloc[::10])
    pd.testing.assert_series_equal(response, log["y"].iloc[::10], atol=0.01)


def test_a_plan_may_list_only_its_changes(model):
    plan = pd.Series([1.0, -1.0, 0.5, 0.0, 0.0], [0, 1.3, 20, 26.1, 30])
    with pytest.warns(nd.AccuracyWarning, match="resampled"):
        response = model.simulate(plan)
    elapsed = np.maximum(np.subtract.outer(*[plan.index.to_numpy()] * 2), 0)
    expected = GAIN * (1 - np.exp(-elapsed / LAG)) @ np.diff(plan, prepend=0)
    assert response.to_numpy() == pytest.approx(expected, abs=0.01)


def test_a_quicker_record_is_answered_at_its_own_rows():
    log = heater(seed=3).iloc[530:]
    with pytest.warns(nd.AccuracyWarning, match="resampled"):
        slow = fit(heater(), sample_time=0.5)
    with pytest.warns(nd.AccuracyWarning, match="resampled"):
        response = slow.simulate(log["u"], log["y"].iloc[:200])
    assert response.index.equals(log.index)
    assert np.std(response - log["y"]) < 0.02
