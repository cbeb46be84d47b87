import copy
import threading

import numpy as np
import pytest
from numpy.polynomial import chebyshev, hermite_e, legendre
from numpy.testing import assert_allclose
from scipy.linalg import hadamard
from scipy.special import factorial

import neurodyn as nd
from neurodyn.forecasting.scores import rmse
from neurodyn.forecasting.series import lagged, rational_map
from neurodyn.models import GrowingNetwork
from neurodyn.online import Scaling
from tests.interrupts import interrupted

ORDERS = np.arange(8)


def haar(x):
    t = (x + 1) / 2
    places = [(2**p, 2**p * t - q) for p in range(3) for q in range(2**p)]
    waves = [np.sqrt(n) * (np.floor(z) == 0) * np.where(z < 0.5, 1, -1) for n, z in places]
    return np.column_stack([np.ones_like(x), *waves])


def walsh(x):
    by_sign_changes = sorted(hadamard(8), key=lambda row: np.count_nonzero(np.diff(row)))
    return np.transpose(by_sign_changes)[(4 * (x + 1)).astype(int)]


BASES = {
    "legendre": lambda x: legendre.legvander(x, 7) * np.sqrt(2 * ORDERS + 1),
    "chebyshev": lambda x: chebyshev.chebvander(x, 7) * np.sqrt(1 + (ORDERS > 0)),
    "hermite": lambda x: hermite_e.hermevander(x, 7) / np.sqrt(factorial(ORDERS)),
    "haar": haar,
    "walsh": walsh,
}


def pool_values(basis, xs):
    a, b = (BASES[basis](x) for x in xs.T)
    products = a[:, 1] * b[:, 1], a[:, 1] * b[:, 2], a[:, 2] * b[:, 1]
    return np.column_stack([a, b[:, 1:], *products])


def ridge_fit(values, ys, active, ridge, forgetting=1.0):
    known = ~np.isnan(ys)
    roots = np.sqrt(forgetting) ** np.arange(known.sum())[::-1]
    penalty = np.sqrt(ridge * forgetting ** known.sum()) * np.eye(len(active))
    matrix = np.r_[roots[:, None] * values[known][:, active], penalty]
    wanted = np.r_[roots * ys[known], np.zeros(len(active))]
    weights = np.zeros(values.shape[1])
    weights[active] = np.linalg.lstsq(matrix, wanted)[0]
    return weights, np.sum((matrix @ weights[active] - wanted) ** 2)


def active_of(learner):
    return [learner.model.pool.index(node.name) for node in learner.structure.nodes()]


@pytest.mark.parametrize("basis", BASES)
@pytest.mark.parametrize("forgetting", [1.0, 0.99])
@pytest.mark.parametrize("automatic", [False, True])
def test_any_history_of_changes_equals_batch_ridge_regression(basis, forgetting, automatic):
    rng = np.random.default_rng(0)
    xs = rng.uniform(-1, 1, (1200, 2))
    if basis == "hermite":
        xs = rng.standard_normal((1200, 2)).clip(-4, 4)
    ys = np.sin(2 * xs[:, 0]) * xs[:, 1] + xs[:, 0] ** 2 + 0.1 * rng.standard_normal(1200)
    ys[::17] = np.nan
    model = GrowingNetwork(2, basis=basis, order=7, product_order=3, automatic=automatic)
    learner = nd.Learner(model, nd.rules.RLS(forgetting), scaling=Scaling())
    values = pool_values(basis, xs)
    for end in range(40, 1201, 40):
        name = rng.choice(model.pool[1:])
        is_active = model.pool.index(name) in active_of(learner)
        (learner.structure.delete if is_active else learner.structure.add)(name)
        learner.run(xs[end - 40 : end], ys[end - 40 : end])
        expected, _ = ridge_fit(values[:end], ys[:end], active_of(learner), model.ridge, forgetting)
        assert_allclose(learner.weights, expected, atol=1e-10)


def test_worth_is_the_change_in_the_mean_squared_error():
    rng = np.random.default_rng(0)
    xs = rng.uniform(-1, 1, (300, 2))
    ys, values = np.exp(xs.sum(axis=1)), pool_values("legendre", xs)
    model = GrowingNetwork(2, order=7, product_order=3, automatic=False)
    learner = nd.Learner(model, nd.rules.RLS(1.0), scaling=Scaling())
    learner.run(xs, ys)
    active, candidates = set(active_of(learner)), learner.structure.candidates()
    cost = ridge_fit(values, ys, list(active), model.ridge)[1]
    for node in learner.structure.nodes() + candidates:
        other = ridge_fit(values, ys, list(active ^ {model.pool.index(node.name)}), model.ridge)[1]
        assert node.worth == pytest.approx(abs(other - cost) / 300, rel=1e-6, abs=1e-12)
    assert candidates[0].name == "P1(x0)*P1(x1)"
    assert "P1(x1)" in repr(learner.structure)
    assert len(learner.structure.plot().axes[0].patches) == 3 + 5


def test_the_true_nodes_are_found_in_noise():
    found = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        xs = rng.uniform(-1, 1, (2000, 5))
        terms = [BASES["legendre"](xs[:, i])[:, j] for i, j in [(0, 1), (1, 3), (2, 2), (4, 7)]]
        learner = nd.Learner(GrowingNetwork(5), nd.rules.RLS(1.0), scaling=Scaling())
        learner.run(xs, np.dot([1, 0.5, -0.7, 0.3], terms) + 0.1 * rng.standard_normal(2000))
        names = [node.name for node in learner.structure.nodes()]
        found += names == ["1", "P1(x0)", "P3(x1)", "P2(x2)", "P7(x4)"]
    assert found >= 19


def test_a_few_nodes_forecast_the_map():
    xs, ys = lagged(rational_map(10_505), 5)
    learner = nd.Learner(GrowingNetwork(5, order=20))
    learner.run(xs[:10_000], ys[:10_000])
    assert rmse(ys[10_000:], learner.predict(xs[10_000:])) < 0.0078
    assert len(learner.structure.nodes()) < 50


def test_a_requested_change_outlasts_reviews_and_rescaling():
    x = np.random.default_rng(0).uniform(0, 50, 3000)
    learner = nd.Learner(GrowingNetwork(1))
    learner.structure.add("P8(x0)")
    learner.structure.delete("P2(x0)")
    learner.run(x, x**2)
    assert 8 in active_of(learner)
    assert 2 not in active_of(learner)


def test_an_input_far_out_of_range_is_held_at_the_edge():
    x = np.random.default_rng(0).uniform(-1, 1, 2000)
    learner = nd.Learner(GrowingNetwork(1, order=20))
    learner.run(x, np.sin(3 * x))
    assert learner.predict(1.1) == learner.predict(1e6) == pytest.approx(np.sin(3), abs=0.2)


def test_a_stuck_sensor_does_not_wind_the_network_up():
    rng = np.random.default_rng(0)
    x = np.r_[rng.uniform(-1, 1, 2000), np.full(80_000, 0.3), rng.uniform(-1, 1, 2000)]
    y = x**2 + 0.01 * rng.standard_normal(len(x))
    errors = y - nd.Learner(GrowingNetwork(1), nd.rules.RLS(0.99)).run(x, y)
    assert abs(errors[100:]).max() < 3
    assert np.std(errors[-1000:]) < 0.012


def test_impossible_requests_are_refused():
    learner = nd.Learner(GrowingNetwork(2, ridge=1e-12), scaling=Scaling())
    x = np.linspace(-1, 1, 20)
    learner.run(np.c_[x, x], x)
    learner.structure.add("P2(x0)")
    with pytest.raises(ValueError, match="combination"):
        learner.structure.add("P2(x1)")
    with pytest.raises(ValueError, match="constant"):
        learner.structure.delete("1")
    with pytest.raises(ValueError, match="no node 'P9"):
        learner.structure.add("P9(x0)")
    with pytest.raises(ValueError, match="limit is 2,048"):
        GrowingNetwork(100, product_order=4)


def learnt_parabola():
    learner, x = nd.Learner(GrowingNetwork(1, automatic=False)), np.linspace(-1, 1, 40)
    learner.run(x, x**2)
    return learner


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # closing generators
def test_an_interrupted_change_of_nodes_is_whole_or_undone():
    start = learnt_parabola()

    def outcome(moment):
        learner = copy.copy(start)
        count = interrupted(lambda: learner.structure.add("P2(x0)"), moment)
        return count, (*active_of(learner), *learner.run([0.5, 0.7], [0.3, 0.4]))

    (count, done), (_, undone) = outcome(-1), outcome(0)
    assert done != undone
    assert {outcome(moment)[1] for moment in range(0, count, 3)} <= {done, undone}


def test_a_change_of_nodes_waits_for_another_thread():
    learner = learnt_parabola()
    adding = threading.Thread(target=learner.structure.add, args=["P2(x0)"])
    with learner._lock:
        adding.start()
        adding.join(0.1)
        assert active_of(learner) == [0, 1]
    adding.join()
    assert active_of(learner) == [0, 1, 2]
