import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

pytest.importorskip("sklearn")

from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import check_estimator

import neurodyn.sklearn as regressors

NONLINEAR = [
    regressors.WaveletRegressor(),
    regressors.WaveletRegressor(double=True),
    regressors.RBFRegressor(),
    regressors.GrowingRegressor(),
    regressors.NetworkRegressor(),
]
ALL = [regressors.LinearRegressor(), *NONLINEAR]


def curved(seed, n=1500):
    """Return features in unlike units, sorted by the first, and a smooth function of them."""
    x = np.random.default_rng(seed).uniform(-1, 1, (n, 2))
    x = x[x[:, 0].argsort()]
    return x * [1e3, 1e-3] + [5e3, 0], 40 * np.sin(3 * x[:, 0]) + 30 * x[:, 1] ** 2 + 1000


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("regressor", ALL, ids=repr)
def test_passes_scikit_learns_own_checks(regressor):
    check_estimator(regressor)


@pytest.mark.parametrize("regressor", NONLINEAR, ids=repr)
def test_fits_sorted_data_in_any_units(regressor):
    assert clone(regressor).fit(*curved(0)).score(*curved(1)) > 0.995


@pytest.mark.parametrize("regressor", ALL, ids=repr)
def test_the_size_of_the_batches_makes_no_difference(regressor):
    X, y = curved(0, 300)
    order = np.random.default_rng(0).permutation(300)
    pieces = clone(regressor)
    for rows in np.split(order, [1, 2, 50]):
        pieces.partial_fit(X[rows], y[rows])
    whole = clone(regressor).partial_fit(X[order], y[order])
    np.testing.assert_array_equal(pieces.predict(X), whole.predict(X))


@pytest.mark.parametrize("shape", [(200,), (200, 1), (200, 3)])
def test_linear_regressor_is_least_squares(shape):
    rng = np.random.default_rng(0)
    X, y = rng.normal(3, [1e-3, 1, 1e3], (200, 3)), rng.standard_normal(shape)
    ours, batch = regressors.LinearRegressor().fit(X, y), LinearRegression(tol=1e-14).fit(X, y)
    for name in ("coef_", "intercept_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(batch, name), 1e-4, strict=True)
    assert ours.predict(X).shape == shape


def test_a_search_finds_that_products_are_needed():
    X = np.random.default_rng(0).uniform(0, 5, (600, 2))
    search = GridSearchCV(regressors.GrowingRegressor(), {"product_order": [0, 2]}, cv=3)
    assert search.fit(X, X[:, 0] * X[:, 1]).best_params_ == {"product_order": 2}


def test_the_missing_extra_is_named():
    program = "import sys; sys.modules['sklearn'] = None; import neurodyn.sklearn"
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "pip install 'neurodyn[sklearn]'" in run.stderr


def test_a_refit_on_a_plain_array_forgets_the_names_and_the_width():
    xs = np.random.default_rng(0).normal(size=(30, 3))
    regressor = regressors.LinearRegressor().fit(pd.DataFrame(xs, columns=list("abc")), xs[:, 0])
    regressor.fit(xs[:, :2], xs[:, 0])
    assert regressor.n_features_in_ == 2
    assert not hasattr(regressor, "feature_names_in_")
