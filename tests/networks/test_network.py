import numpy as np
import pytest

import neurodyn as nd
from neurodyn import _memory
from neurodyn import networks as nn
from neurodyn.networks import Input, Layer, Link, Measured, Network
from neurodyn.networks._rtrl_plan import RtrlPlanner

LAYERS = [Input("x", 2), Layer("a", 3), Layer("y", 1), Measured("m")]


@pytest.mark.parametrize(
    ("links", "message"),
    [
        ([Link("a", "y"), Link("y", "a")], "'a' -> 'y' -> 'a' form a cycle with no delay"),
        ([Link("a", "a", [0, 1])], "'a' -> 'a' form a cycle"),
        ([Link("b", "y")], "Unknown layer 'b' as the source.*'x', 'a', 'y', 'm'"),
        ([Link("a", "z")], "Unknown layer 'z' as the target"),
        ([Link("a", "x", 1)], "Only a Layer can be the target"),
        ([Link("m", "a")], "'m' is known only after the output"),
        ([Link("x", "a", mask="diagonal")], "'x' has size 2 and 'a' has size 3"),
        ([Link("x", "a", fixed=1.0)], "must be equal"),
        ([Link("x", "a", mask=np.ones((2, 3)))], r"from 'x' to 'a' has shape \(2, 3\).*\(3, 2\)"),
        ([Link("x", "a", fixed=np.ones((0, 2)))], "from 'x' to 'a' has shape"),
        ([Link("x", "a"), Link("x", "a", [1, 0])], "Delay 0 of the link from 'x' to 'a'"),
        ([Link("a", "a", 1, stable=True)], "stable=True suits only"),
        ([Link("x", "a", 10**12)], "This network would need"),
    ],
)
def test_faulty_links_are_refused_by_name(links, message):
    with pytest.raises(ValueError, match=message):
        Network(LAYERS, links)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Network([*LAYERS, Layer("a", 1)], []), "2 layers are called 'a'"),
        (lambda: Network(LAYERS, [], output="out"), "Unknown layer 'out' as output"),
        (lambda: Network(LAYERS, [], output="x"), "output must name a Layer"),
        (lambda: Network(["x"], []), "layers must hold"),
        (lambda: Network(LAYERS, [("x", "y")]), "links must hold"),
        (lambda: Layer("a", 2, "sine"), "activation of 'a' must be one of"),
        (lambda: Layer("a", 2.5), "size of 'a' must be a whole number"),
        (lambda: Link("a", "b", [-1]), "delay of the link from 'a' to 'b' must be at least 0"),
        (lambda: Link("a", "b", [1, 1]), "must differ"),
        (lambda: Link("a", "b", fixed=np.nan), "must be finite"),
        (lambda: nn.elman(1, 0), "n_hidden must be at least 1"),
        (lambda: nn.elman(1, 10**6), "This network would need"),
        (lambda: nn.narma(10**12, 1, 0), "delays of the link from 'x' to 'hidden' would need"),
        (lambda: nn.jordan(1, 2, decay=1), "decay must be below 1"),
        (lambda: nn.elman(1, 2).teacher_forced(), "nothing to force"),
        (lambda: nn.narx(1, 2).index("u", "y"), r"delay must be one of \[1, 2\]"),
        (lambda: nn.elman(1, 2).index("x", "y"), "No trained link"),
        (lambda: nn.elman(1, 2).state_index("hidden", 2), "No link reads 'hidden'"),
    ],
)
def test_other_mistakes_are_named(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()


def test_sensitivities_that_would_not_fit_are_refused(monkeypatch):
    monkeypatch.setattr(_memory, "memory_limit", lambda: 2**28)
    network = nn.elman(1, 400)
    with pytest.raises(ValueError, match="sensitivities of this network would need"):
        nn.Sensitivities(network, network.initial_weights())


def test_indices_cover_every_weight_and_state_once(case):
    network, weights, states = case.network, [], set()
    for link in network.links:
        for delay in link.delays:
            if link.fixed is None:
                weights += network.index(link.source, link.target, delay).ravel().tolist()
            for lag in range(1, delay + 1):
                states.update(network.state_index(link.source, lag))
    for layer in network.layers:
        if getattr(layer, "bias", False):
            weights += network.bias_index(layer.name).tolist()
    assert sorted(index for index in weights if index >= 0) == list(range(network.n_weights))
    assert states == set(range(network.n_states))


def test_start_weights_follow_the_seed_and_are_not_unstable(case):
    network = case.network
    assert np.array_equal(network.initial_weights(), network.initial_weights(network.seed))
    assert not np.array_equal(network.initial_weights(), network.initial_weights(1))
    for seed in range(5):
        assert nn.CanonicalForm(network, network.initial_weights(seed)).stability().pole_radius < 1


def test_a_saved_description_comes_back_equal(case, tmp_path):
    nd.save(case.network, tmp_path / "network.npz")
    assert nd.load(tmp_path / "network.npz") == case.network


@pytest.mark.parametrize("feedback", ["synapse", "activation", "output"])
def test_rtrl_work_is_linear_in_the_units_of_a_locally_recurrent_network(feedback):
    def work(n_hidden):
        layout = nn.lrgf(2, n_hidden, feedback=feedback).layout
        plan = RtrlPlanner(layout, layout.output_slots, "weights").plan
        products, spans, cone_groups = plan.products, plan.spans, plan.cone_groups
        tiles = products["stop"] - products["start"]
        return np.array(
            [
                np.sum(tiles * products["n_new"] * products["n_old"]),
                np.sum(spans["stop"] - spans["start"]),
                np.sum(cone_groups["size"] * cone_groups["fan_in"]),
            ]
        )

    assert np.all(work(128) < 4.2 * work(32))
