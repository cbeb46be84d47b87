"""Starting networks of each structure, and the ways to grow one.

Every network here has the input "u", the state "z", the tanh layer "hidden" and the output "y",
so that each is a special case of `StateSpace` and can be set free to become a general one.
"""

import math
from collections.abc import Sequence

import numpy as np

from neurodyn._checks import Array
from neurodyn.identification._data.splits import without_gaps
from neurodyn.identification._descent import descend
from neurodyn.identification._fitting.objective import Fit, Objective
from neurodyn.identification._records import Record
from neurodyn.identification._structures.state_space import (
    StateSpace,
    link,
    random_units,
    weights_from,
)
from neurodyn.networks import Input, Layer, Link, Network, simulate

_ONE_STEP_ITERATIONS = 25
_ONE_STEP_ROWS = 4096
_SPARE_POLES = (0.3, 0.7)


def as_fit(system: StateSpace, starts: Array) -> Fit:
    """Return the system in the form that is trained."""
    return Fit(*system.lowered, starts)


def visited_states(fit: Fit, stretches: Sequence[Record]) -> list[Array]:
    """Return the state before each sample of each stretch."""
    return [
        np.asarray(simulate(fit.network, fit.weights, each.u, start, record=True).states)
        for each, start in zip(stretches, fit.starts, strict=False)
    ]


def whitened(fit: Fit, stretches: Sequence[Record]) -> tuple[StateSpace, Array]:
    """Return `fit` as a general system whose state is white over the stretches, and its starts."""
    runs = visited_states(fit, stretches)
    system, states = StateSpace.of(fit.network, fit.weights).whitened(np.concatenate(runs))
    return system, states[np.cumsum([0, *map(len, runs[:-1])])]


def grown(
    fit: Fit,
    stretches: Sequence[Record],
    units: int,
    states: int,
    rng: np.random.Generator,
    sharpness: float = 1.0,
) -> Fit:
    """Return a general state-space network that behaves as `fit` does, with room to improve."""
    system, starts = StateSpace.of(fit.network, fit.weights), fit.starts
    # Once there are hidden units, a change of basis would change the penalty on their weights.
    is_linear = system.n_hidden == 0
    if is_linear:
        system, starts = whitened(fit, stretches)
    if states:
        n, drive = system.n_states, _units_for(as_fit(system, starts), stretches, states, rng)
        system = system.with_states(rng.uniform(0.0, 0.8, states))
        # Driven but unread, a new state changes nothing and yet has a gradient.
        system.M[n : n + states] += np.insert(drive, [n] * states, 0.0, axis=1)
        starts = np.pad(starts, [(0, 0), (0, states)])
        if is_linear:
            system, starts = whitened(as_fit(system, starts), stretches)
    rows = sharpness * _units_for(as_fit(system, starts), stretches, units, rng)
    return as_fit(system.with_units(rows), starts)


def _units_for(
    fit: Fit, stretches: Sequence[Record], count: int, rng: np.random.Generator
) -> Array:
    """Return random rows over ``[z; u; 1]``, scaled to the values that these take."""
    states = np.concatenate(visited_states(fit, stretches))
    signals = np.hstack([states, np.concatenate([each.u for each in stretches[: len(fit.starts)]])])
    units = random_units(count, signals.shape[1], rng)
    units[:, :-1] /= signals.std(axis=0).clip(0.1)
    units[:, -1] -= units[:, :-1] @ signals.mean(axis=0)
    return units


def narx_start(
    stretches: Sequence[Record], lags: int, units: int, decay: float, rng: np.random.Generator
) -> Fit:
    """Return a NARX network with a linear bypass, trained so far on its one-step error.

    It needs no linear model, so it also finds plants that have no useful one.
    """
    n_inputs, n_outputs = stretches[0].u.shape[1], stretches[0].y.shape[1]
    channels = n_inputs + n_outputs
    n = lags * channels
    layers = [Layer("hidden", units), Layer("y", n_outputs, "linear")]
    pairs = [("u", "hidden"), ("z", "hidden"), ("u", "y"), ("z", "y"), ("hidden", "y")]
    static = Network([Input("u", n_inputs), Input("z", n), *layers], [Link(*p) for p in pairs], "y")
    pasts = [_delay_line(np.hstack(without_gaps(each)), lags) for each in stretches]
    regressors = np.hstack([np.vstack([each.u for each in stretches]), np.vstack(pasts)])
    stride = math.ceil(len(regressors) / _ONE_STEP_ROWS)
    targets = np.vstack([_where_past_is_known(each.y, lags) for each in stretches])
    u, z, bias = np.split(random_units(units, n_inputs + n, rng), [n_inputs, -1], axis=1)
    weights = weights_from(static, {("u", "hidden"): u, ("z", "hidden"): z, ("1", "hidden"): bias})
    data = Record(regressors[::stride].copy(), targets[::stride].copy())
    fit = Fit(static, weights, np.zeros((1, 0)))
    objective = Objective(fit, [data], decay=decay / data.y.size, logarithmic=True)
    weights = descend(objective, _ONE_STEP_ITERATIONS, 1e-3)[0].unknowns

    blocks = {pair: weights[static.index(*pair)] for pair in pairs}
    blocks |= {("1", each.name): weights[static.bias_index(each.name), None] for each in layers}
    shifts = [
        link("u", "z", fixed=np.eye(n, n_inputs)),
        link("y", "z", fixed=np.eye(n, n_outputs, -n_inputs)),
        link("z", "z", fixed=np.eye(n, n, -channels)),
    ]
    parts = [Input("u", n_inputs), *layers, Layer("z", n, "linear", bias=False)]
    network = Network(parts, [*(link(*pair) for pair in pairs), *shifts], "y")
    return Fit(network, weights_from(network, blocks), np.array([each[0] for each in pasts]))


def _delay_line(signals: Array, lags: int) -> Array:
    padded = np.pad(signals, [(lags, 0), (0, 0)], mode="edge")
    return np.hstack([padded[lags - lag : -lag] for lag in range(1, lags + 1)])


def _where_past_is_known(y: Array, lags: int) -> Array:
    known = np.isfinite(_delay_line(y, lags)).all(axis=1) & (np.arange(len(y)) >= lags)
    return np.where(known[:, None], y, np.nan) if known.mean() > 0.1 else y


def block_start(
    linear: Fit, stretches: Sequence[Record], units: int, wiener: bool, rng: np.random.Generator
) -> Fit:
    """Return a filter, a static network and a second filter that together behave as `linear`.

    The linear model becomes the first filter if `wiener`, and else the second. The other filter
    passes its input straight on, and has spare states with which to learn more.
    """
    system, starts = whitened(linear, stretches)
    width = system.n_outputs if wiener else system.n_inputs
    plain = StateSpace.linear(np.eye(width, width + 1), 0).with_states(np.array(_SPARE_POLES))
    plain.M[: plain.n_states, plain.n_states : -1] = random_units(plain.n_states, width, rng)[
        :, :-1
    ]
    front, back = (system, plain) if wiener else (plain, system)
    padding = (0, plain.n_states) if wiener else (plain.n_states, 0)
    return Fit(
        *_sandwich(front, random_units(units, width, rng), back), np.pad(starts, [(0, 0), padding])
    )


def _sandwich(front: StateSpace, units: Array, back: StateSpace) -> tuple[Network, Array]:
    """Join two linear systems through tanh units that have a linear bypass."""
    width, first, second = front.n_outputs, front.blocks(), back.blocks()
    in_front = np.arange(front.n_states + back.n_states) < front.n_states
    before, after = np.eye(len(in_front))[in_front], np.eye(len(in_front))[~in_front]
    blocks = {
        ("u", "v"): first["u", "y"],
        ("z", "v"): first["z", "y"] @ before,
        ("v", "hidden"): units[:, :-1],
        ("v", "w"): np.eye(width),
        ("hidden", "w"): np.zeros((width, len(units))),
        ("w", "y"): second["u", "y"],
        ("z", "y"): second["z", "y"] @ after,
        ("u", "z"): before.T @ first["u", "z"],
        ("w", "z"): after.T @ second["u", "z"],
        ("z", "z"): before.T @ front.A @ before + after.T @ back.A @ after,
    }
    masks = {
        ("z", "v"): np.tile(in_front, (width, 1)),
        ("z", "y"): np.tile(~in_front, (back.n_outputs, 1)),
        ("u", "z"): np.tile(in_front, (front.n_inputs, 1)).T,
        ("w", "z"): np.tile(~in_front, (width, 1)).T,
        ("z", "z"): before.T @ front.pattern @ before + after.T @ back.pattern @ after > 0,
    }
    layers = [
        Input("u", front.n_inputs),
        Layer("v", width, "linear"),
        Layer("hidden", len(units)),
        Layer("w", width, "linear", bias=False),
        Layer("y", back.n_outputs, "linear"),
        Layer("z", len(in_front), "linear"),
    ]
    network = Network(layers, [link(*pair, mask=masks.get(pair)) for pair in blocks], "y")
    blocks["1", "z"] = before.T @ first["1", "z"] + after.T @ second["1", "z"]
    blocks |= {("1", "v"): first["1", "y"], ("1", "y"): second["1", "y"]}
    return network, weights_from(network, blocks | {("1", "hidden"): units[:, -1:]})
