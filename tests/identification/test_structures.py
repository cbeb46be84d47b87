import numpy as np
import pytest
from scipy.signal import lfilter

from benchmarks.plants import smooth_noise, twenty_modes
from neurodyn.identification._data.delays import estimate_delays
from neurodyn.identification._data.splits import Split
from neurodyn.identification._records import Record
from neurodyn.identification._starts import as_fit, block_start, grown, narx_start, whitened
from neurodyn.identification._structures.linear import (
    clearest_order,
    observability_estimates,
    unforced_system,
)
from neurodyn.identification._structures.state_space import StateSpace
from neurodyn.networks import simulate


def run(fit, record):
    return simulate(fit.network, fit.weights, record.u, fit.starts[0]).outputs


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def record(rng):
    return Record(rng.standard_normal((200, 2)), rng.standard_normal((200, 3)))


@pytest.fixture
def linear(rng):
    return as_fit(
        StateSpace.linear(0.3 * rng.standard_normal((5, 5)), 2), rng.standard_normal((1, 2))
    )


def test_the_engine_runs_the_stated_equation(rng, record):
    system = StateSpace(*(0.3 * rng.standard_normal(s) for s in [(5, 5), (4, 5), (5, 4)]), 2)
    state, expected = np.zeros(2), []
    for u in record.u:
        x = np.concatenate([state, u, [1]])
        state, y = np.split(system.M @ x + system.V @ np.tanh(system.W @ x), [2])
        expected.append(y)
    assert run(as_fit(system, np.zeros((1, 2))), record) == pytest.approx(np.array(expected))


@pytest.mark.parametrize("wiener", [True, False])
def test_a_block_start_behaves_as_its_linear_model(linear, record, rng, wiener):
    assert run(block_start(linear, [record], 3, wiener, rng), record) == pytest.approx(
        run(linear, record)
    )


@pytest.mark.parametrize("structure", ["linear", "narx", "block"])
def test_growing_and_whitening_keep_the_behaviour(linear, record, rng, structure):
    fit = {
        "linear": lambda: linear,
        "narx": lambda: narx_start([record], 2, 3, 10.0, rng),
        "block": lambda: block_start(linear, [record], 3, True, rng),
    }[structure]()
    fit = fit._replace(weights=fit.weights + 0.01 * rng.standard_normal(len(fit.weights)))
    assert run(grown(fit, [record], 2, 1, rng), record) == pytest.approx(run(fit, record))
    assert run(as_fit(*whitened(fit, [record])), record) == pytest.approx(run(fit, record))


def test_the_subspace_start_finds_twenty_modes(rng):
    u, y = twenty_modes(4000, rng)
    estimate = observability_estimates([Record(2 * np.tanh(u[:, None] / 2), y[:, None])])[0]
    assert clearest_order(estimate) == 40
    angles = np.sort(np.angle(np.linalg.eigvals(unforced_system(estimate, 40, 1, 1).A)))
    assert angles[20:] == pytest.approx(np.linspace(0.15, 2.8, 20), abs=1e-4)


@pytest.mark.parametrize("delays", [(0, 0), (7, 0), (30, 400)])
def test_each_input_gets_its_own_dead_time(rng, delays):
    u = smooth_noise((4000, 2), rng)
    y = sum(lfilter([0] * (d + 1) + [0.2], [1, -0.8], x) for d, x in zip(delays, u.T, strict=True))
    y += 0.02 * rng.standard_normal(4000)
    assert tuple(estimate_delays([Record(u, y[:, None])])) == delays


def test_the_dead_time_of_an_input_without_linear_effect_is_found(rng):
    u = rng.standard_normal((4000, 2))
    y = lfilter([0] * 41 + [0.3], [1, -0.7], u[:, 0] ** 2) + lfilter([0] * 8 + [1], [1], u[:, 1])
    y += 0.02 * rng.standard_normal(4000)
    assert estimate_delays([Record(u, y[:, None])]).tolist() == [40, 7]


def test_a_sine_wave_cannot_show_a_dead_time():
    u = np.sin(0.1 * np.arange(500))[:, None]
    assert not estimate_delays([Record(u, lfilter([0, 0.1], [1, -1.5, 0.59], u, axis=0))]).any()


def test_an_input_without_effect_gets_no_dead_time(rng):
    assert not estimate_delays([Record(*rng.standard_normal((2, 3000, 1)))]).any()


@pytest.mark.parametrize("length", [500, 9000])
def test_no_sample_both_trains_and_judges(rng, length):
    split = Split([Record(*rng.standard_normal((2, length, 1)))])
    for training, held_back, _ in split.folds(length):
        for trained, held, whole in zip(training, held_back, split.pieces, strict=True):
            used = np.pad(np.isfinite(trained.y[:, 0]), (0, len(held.y) - len(trained.y)))
            assert (used ^ np.isfinite(held.y[:, 0])).all()
            assert 0.15 < np.isfinite(held.y).sum() / len(whole.y) < 0.3
