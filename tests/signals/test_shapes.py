"""Shapes, names and scales of signals."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from neurodyn._signals.labels import match_columns
from neurodyn._signals.scaling import mean_and_deviation
from neurodyn._signals.shapes import as_sample, as_signal

MASKED = np.ma.masked_equal([[1, 9], [3, 4]], 9)
NULLABLE = pd.DataFrame({"a": [1.0, 3.0], "b": pd.array([None, 4], "Int64")})


@pytest.mark.parametrize("values", [MASKED, list(MASKED), tuple(MASKED), NULLABLE])
def test_every_mark_of_a_gap_is_missing(values):
    assert_array_equal(as_signal(values, "y", allow_nan=True), [[1, np.nan], [3, 4]])
    with pytest.raises(ValueError, match=r"y\[0, 1\] is nan"):
        as_signal(values, "y")


def test_masked_entries_of_one_sample_are_missing():
    assert_array_equal(as_sample(list(MASKED[0]), "y", allow_nan=True), [1, np.nan])


@pytest.mark.parametrize(
    ("shape", "sizes", "message"),
    [
        ((2, 5), (2,), r"\(samples, 2\). Is it transposed"),
        ((5,), (2,), r"\(samples, 2\)\.$"),
        ((5,), (1, 4), r"\(4,\)"),
        ((), (), "channels"),
        ((5, 0), (), "channels"),
        ((5, 1, 1), (1,), "samples"),
    ],
)
def test_a_wrong_shape_is_named(shape, sizes, message):
    with pytest.raises(ValueError, match=f"u has shape .*{message}"):
        as_signal(np.zeros(shape), "u", *sizes)


@pytest.mark.parametrize(
    ("columns", "keep", "select", "refuse"),
    [
        ("ba", "ab", "ab", "ab"),
        ("bca", "bca", "ab", None),
        ("bc", None, None, None),
        ("cb", "cb", None, None),
        ("cd", "cd", "cd", None),
        ("baa", "baa", None, None),
    ],
)
def test_columns_are_matched_by_name(columns, keep, select, refuse):
    table = pd.DataFrame([list(columns)], columns=list(columns))
    for otherwise, wanted in {"keep": keep, "select": select, "refuse": refuse}.items():
        for data in (table, table.iloc[0]):
            options = {"one_sample": data.ndim == 1, "otherwise": otherwise}
            if wanted is None:
                with pytest.raises(ValueError, match=r"u has .* needs the columns a, b"):
                    match_columns(data, ["a", "b"], "u", **options)
            else:
                matched = match_columns(data, ["a", "b"], "u", **options)
                assert "".join(matched.to_numpy().ravel()) == wanted


@pytest.mark.parametrize("unit", [1e-300, 1.0, 1e307])
def test_mean_and_deviation_do_not_depend_on_units(unit):
    signal = np.random.default_rng(0).normal(2, 1, (50, 4))
    signal[::3, 1], signal[:, 2], signal[:, 3] = np.nan, 0.1, np.nan
    mean, deviation = mean_and_deviation(unit * signal)
    assert_allclose(mean / unit, [*np.nanmean(signal[:, :3], 0), 0])
    assert_allclose(deviation / unit, [*np.nanstd(signal[:, :2], 0), 0, 0])
