import functools
import os
import threading
import time
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import neurodyn as nd

serial = functools.partial(nd.sweep, workers=1)


def test_rows_follow_the_grid_and_every_setting_gets_the_same_seeds():
    table = serial(
        lambda a, b, seed: 100 * a + seed, {"a": [1, 2], "b": ["x", None]}, seeds=2
    ).table
    assert list(table) == ["a", "b", "seed", "result"]
    assert table["result"].tolist() == [100, 101] * 2 + [200, 201] * 2
    assert table["b"].isna().tolist() == [False, False, True, True] * 2


def test_the_table_does_not_depend_on_the_number_of_workers():
    def job(size, seed):
        matrix = np.random.default_rng(seed).standard_normal((size, size))
        if seed == 1:
            warnings.warn("Take care.", stacklevel=1)
        return {"norm": np.linalg.norm(matrix @ matrix), "inverse": 1 / (seed - 2)}

    with pytest.warns(UserWarning, match="2 of 10 jobs (warned|failed)"):
        one, two = (nd.sweep(job, {"size": [3, 200]}, seeds=5, workers=n).table for n in (1, 2))
    assert_frame_equal(one, two, check_exact=True)
    assert one["warning"].tolist() == ["", "Take care.", "", "", ""] * 2
    assert one["failure"][2] == "ZeroDivisionError: division by zero"
    assert one["norm"].isna().tolist() == [False, False, True, False, False] * 2


def test_a_job_that_kills_its_process_loses_only_its_own_row():
    with pytest.warns(UserWarning, match="1 of 200 jobs failed. The first, with k=150"):
        result = nd.sweep(lambda k: os._exit(1) if k == 150 else k, {"k": range(200)}, workers=2)
    assert result.table["result"].dropna().tolist() == [k for k in range(200) if k != 150]
    assert "died" in result.table["failure"][150]


def test_jobs_cannot_change_each_others_arguments_or_the_callers():
    def spoil(bound, data, seed):
        bound += 1
        data += 1
        return bound.sum() + data.sum()

    bound, data = np.zeros(2), np.zeros(3)
    result = serial(functools.partial(spoil, bound), {"data": {"zeros": data}}, seeds=3)
    assert result.table["result"].tolist() == [5, 5, 5]
    assert not bound.any()
    assert not data.any()


def test_a_data_frame_is_a_fleet_of_columns():
    frame = pd.DataFrame({"north": [1.0, 3.0], "south": [10.0, 30.0]})
    table = serial(lambda series: series.mean(), {"series": frame}).table
    assert table.to_numpy().tolist() == [["north", 2.0], ["south", 20.0]]


def test_objects_get_labels_that_tell_them_apart():
    values = [(1, 2), abs, lambda: 1, lambda: 2, np.eye(2)]
    labels = serial(lambda value: 0, {"value": values}).table["value"].tolist()
    assert labels == ["(1, 2)", "abs", "<lambda>", "<lambda> #3", "ndarray #4"]


def test_results_keep_their_types_and_never_replace_a_setting():
    class Result(NamedTuple):
        order: int
        pole: complex
        stable: bool

    table = serial(lambda order: Result(np.int64(7), 1j, np.True_), {"order": [1]}).table
    assert table.to_dict("records") == [{"order": 1, "order_result": 7, "pole": 1j, "stable": True}]


def test_an_array_is_not_a_result():
    with pytest.warns(UserWarning, match="does not fit in a cell"):
        assert serial(lambda n: np.ones(n), {"n": [1, 2]}).n_failed == 1


@pytest.mark.filterwarnings("ignore:1 of 8 jobs failed")
def test_summary_averages_the_jobs_that_worked():
    def job(scale, seed):
        return 1 / 0 if (scale, seed) == (2, 3) else scale * seed

    summary = serial(job, {"scale": [1, 2]}, seeds=4).summary()
    assert list(summary) == ["scale", "runs", "result_mean", "result_std"]
    np.testing.assert_allclose(summary, [[1, 4, 1.5, (5 / 3) ** 0.5], [2, 3, 2, 2]])
    assert serial(lambda seed: seed, seeds=3).summary().to_numpy().tolist() == [[3, 1, 1]]


def test_plot_draws_a_median_for_each_other_setting():
    settings = {"law": ["a", "b$"], "gain": [100, 1, 10]}
    result = serial(lambda law, gain, seed: {"cost": gain * seed**2, "law": law}, settings, seeds=3)
    (panel,) = result.plot().axes
    assert (panel.get_xlabel(), panel.get_xscale()) == ("gain", "log")
    assert [line.get_ydata().tolist() for line in panel.lines] == [[1, 10, 100]] * 2
    assert len(result.plot("cost", x="law").axes[0].lines) == 3
    with pytest.raises(ValueError, match="y must be one of 'cost'"):
        result.plot("price")


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({"a": 3}, {}, r"must be a list, such as \[3\]"),
        ({"a": "linear"}, {}, "must be a list"),
        ({"a": []}, {}, "a has no values"),
        ({"a": [1, 1.0]}, {}, "twice"),
        ({"b": [1]}, {}, "cannot be called with b"),
        ({"a": [1]}, {"seeds": 2}, "cannot be called with a, seed"),
        ({"a": [1]}, {"seeds": 0}, "seeds must be at least 1"),
        ({"a": [1]}, {"workers": 0}, "workers must be at least 1"),
        ({"a": range(2000), "b": range(2000)}, {}, "the limit is 1,000,000"),
        ({}, {}, "nothing to sweep"),
    ],
)
def test_bad_input_is_refused_before_any_job(settings, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        nd.sweep(lambda a: pytest.fail("ran"), settings, **options)


def test_what_cannot_reach_the_workers_is_explained():
    lock = threading.Lock()
    with pytest.raises(TypeError, match="cannot be pickled"):
        nd.sweep(lambda a: lock.locked(), {"a": [1, 2]}, workers=2)


def test_slow_jobs_among_quick_ones_each_run_once(tmp_path):
    def job(k):
        (tmp_path / str(k)).touch(exist_ok=False)
        time.sleep(0.21 * (k in (300, 301)))
        return k

    table = nd.sweep(job, {"k": range(500)}, workers=2).table
    assert table["result"].tolist() == list(range(500))


def test_a_jobs_own_filters_and_inner_sweeps_do_not_reach_other_jobs():
    def inner(j):
        if j == 0:
            warnings.warn("Inner.", stacklevel=1)

    def job(k):
        if k == 0:
            warnings.simplefilter("error")
        elif k == 1:
            warnings.warn("Outer.", stacklevel=1)
        else:
            return "|".join(serial(inner, {"j": [0, 1]}).table["warning"])

    with pytest.warns(UserWarning, match="2 of 3 jobs warned"):
        table = serial(job, {"k": range(3)}).table
    assert (table["warning"][1], table["result"][2]) == ("Outer.", "Inner.|")
