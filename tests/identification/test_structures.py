import numpy as np
import pytest
from scipy.signal import lfilter

from benchmarks.plants import smooth_noise, twenty_modes
from neurodyn.identification._data.delays import estimate_delays
from neurodyn.identification._data.records import Record
from neurodyn.identification._search.policy import policy_for
from neurodyn.identification._structures import STRUCTURES
from neurodyn.identification._structures.linear import (
    clearest_order,
    observability_estimates,
    unforced_system,
)
from neurodyn.identification._structures.state_space import StateSpace
from neurodyn.identification._structures.structure import Recipe
from neurodyn.networks import simulate


def run(fit, record):
    return simulate(fit.simulator.network, fit.parameters, record.u, fit.starts[0]).outputs


def recipe(linear, record, variant=0):
    return Recipe(linear, [record], variant, None, 3, 10.0, 1.0, may_add_states=True)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def record(rng):
    return Record(rng.standard_normal((200, 2)), rng.standard_normal((200, 3)))


@pytest.fixture
def linear(rng):
    system = StateSpace.linear(0.3 * rng.standard_normal((5, 5)), 2)
    return system.as_fit(rng.standard_normal((1, 2)))


def test_the_engine_runs_the_stated_equation(rng, record):
    system = StateSpace(*(0.3 * rng.standard_normal(s) for s in [(5, 5), (4, 5), (5, 4)]), 2)
    state, expected = np.zeros(2), []
    for u in record.u:
        x = np.concatenate([state, u, [1]])
        state, y = np.split(system.M @ x + system.V @ np.tanh(system.W @ x), [2])
        expected.append(y)
    assert run(system.as_fit(np.zeros((1, 2))), record) == pytest.approx(np.array(expected))


@pytest.mark.parametrize("variant", [0, 1])
@pytest.mark.parametrize("name", ["state-space", "block"])
def test_a_start_behaves_as_its_linear_model(linear, record, rng, name, variant):
    start = STRUCTURES[name].start(recipe(linear, record, variant), rng)
    assert STRUCTURES[name].n_units(start) == 3
    assert run(start, record) == pytest.approx(run(linear, record))


@pytest.mark.parametrize("structure", STRUCTURES.values(), ids=STRUCTURES)
def test_growing_and_finishing_keep_the_behaviour(linear, record, rng, structure):
    fit = structure.start(recipe(linear, record), rng)
    fit = fit._replace(parameters=fit.parameters + 0.01 * rng.standard_normal(len(fit.parameters)))
    grown = structure.grow(fit, [record], 2, 1, rng)
    assert structure.grows_into.n_units(grown) == structure.n_units(fit) + 2
    assert run(grown, record) == pytest.approx(run(fit, record))
    system, starts = structure.finish(fit, [record])
    assert system.run(record.u, starts[0]).outputs == pytest.approx(run(fit, record))


@pytest.mark.parametrize("structure", STRUCTURES.values(), ids=STRUCTURES)
def test_without_its_penalised_weights_a_network_is_linear(linear, record, rng, structure):
    fit = structure.start(recipe(linear, record), rng)
    weights = fit.parameters + 0.01 * rng.standard_normal(len(fit.parameters))
    system = StateSpace.of(fit._replace(parameters=weights * (1 - structure.penalised(fit))))
    assert not system.V.any()
    assert system.M.any()


def test_the_subspace_start_finds_twenty_modes(rng):
    u, y = twenty_modes(4000, rng)
    estimate = observability_estimates([Record(2 * np.tanh(u[:, None] / 2), y[:, None])])[0]
    assert clearest_order(estimate) == 40
    angles = np.sort(np.angle(np.linalg.eigvals(unforced_system(estimate, 40, 1, 1, 0).A)))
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
    assert estimate_delays([Record(*rng.standard_normal((2, 3000, 1)))]) == -1


@pytest.mark.parametrize("lengths", [[500], [9000], [700, 600, 500], [4000, 4000]])
def test_no_sample_both_trains_and_validates(rng, lengths):
    records = [Record(*rng.standard_normal((2, length, 1))) for length in lengths]
    for fold in policy_for(sum(lengths), 1.0).split(records).folds(np.inf):
        trained, held = (
            np.vstack([e.y for e in each]) for each in (fold.training, fold.validation)
        )
        assert not np.isin(held, trained).any()
        assert 0.15 < np.isfinite(held).sum() / sum(lengths) < 0.5
        for each in fold.validation:  # a whole record, and of several, one that is left out whole
            (whole,) = (e for e in records if np.array_equal(e.u, each.u))
            assert np.isin(whole.y, trained).any() == (len(records) == 1)


def test_a_fit_that_runs_away_on_a_long_record_can_still_be_finished(rng):
    fit = StateSpace.linear(np.array([[1.2, 1.0, 0.0], [1.0, 0.0, 0.0]]), 1).as_fit(np.ones((1, 1)))
    record = Record(rng.standard_normal((6000, 1)), np.zeros((6000, 1)))
    system, starts = STRUCTURES["linear"].finish(fit, [record])
    head = record.part(0, 50)
    assert system.run(head.u, starts[0]).outputs == pytest.approx(run(fit, head), rel=1e-5)
