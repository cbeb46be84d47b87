"""NARX networks, whose state is a line of past inputs and outputs."""

import math
from collections.abc import Sequence

import numpy as np

from neurodyn._checks import Array
from neurodyn.identification._data.records import Record
from neurodyn.identification._data.splits import without_gaps
from neurodyn.identification._fitting.objective import Objective
from neurodyn.identification._fitting.optimisers import descend
from neurodyn.identification._fitting.simulator import Fit, NetworkSimulator, weights_from
from neurodyn.identification._structures.state_space import StateSpaceStructure, link, random_units
from neurodyn.identification._structures.structure import Recipe
from neurodyn.networks import Input, Layer, Link, Network

_MOST_LAGS = 6
_ONE_STEP_ITERATIONS = 25
_ONE_STEP_ROWS = 4096


class NarxStructure(StateSpaceStructure):
    """A NARX network with a linear bypass; a variant is a number of extra lags."""

    name, title, variants = "narx", "NARX network", (0,)

    def start(self, recipe: Recipe, rng: np.random.Generator) -> Fit:
        """Train on the one-step error, which also finds plants that have no useful linear model."""
        needed = math.ceil(recipe.linear.simulator.n_states / recipe.segments[0].y.shape[1])
        lags = recipe.order or min(max(2, needed) + recipe.variant, _MOST_LAGS)
        return _one_step_fit(recipe.segments, lags, recipe.units, recipe.decay, rng)


NARX = NarxStructure()


def _one_step_fit(
    segments: Sequence[Record], lags: int, units: int, decay: float, rng: np.random.Generator
) -> Fit:
    n_inputs, n_outputs = segments[0].u.shape[1], segments[0].y.shape[1]
    channels = n_inputs + n_outputs
    n = lags * channels
    layers = [Layer("hidden", units), Layer("y", n_outputs, "linear")]
    pairs = [("u", "hidden"), ("z", "hidden"), ("u", "y"), ("z", "y"), ("hidden", "y")]
    static = Network([Input("u", n_inputs), Input("z", n), *layers], [Link(*p) for p in pairs], "y")
    pasts = [_delay_line(np.hstack(without_gaps(each)), lags) for each in segments]
    regressors = np.hstack([np.vstack([each.u for each in segments]), np.vstack(pasts)])
    stride = math.ceil(len(regressors) / _ONE_STEP_ROWS)
    targets = np.vstack([_where_past_is_known(each.y, lags) for each in segments])
    u, z, bias = np.split(random_units(units, n_inputs + n, rng), [n_inputs, -1], axis=1)
    weights = weights_from(static, {("u", "hidden"): u, ("z", "hidden"): z, ("1", "hidden"): bias})
    data = Record(regressors[::stride].copy(), targets[::stride].copy())
    fit = Fit(NetworkSimulator(static), weights, np.zeros((1, 0)))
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
    starts = np.array([each[0] for each in pasts])
    return Fit(NetworkSimulator(network), weights_from(network, blocks), starts)


def _delay_line(signals: Array, lags: int) -> Array:
    padded = np.pad(signals, [(lags, 0), (0, 0)], mode="edge")
    return np.hstack([padded[lags - lag : -lag] for lag in range(1, lags + 1)])


def _where_past_is_known(y: Array, lags: int) -> Array:
    known = np.isfinite(_delay_line(y, lags)).all(axis=1) & (np.arange(len(y)) >= lags)
    return np.where(known[:, None], y, np.nan) if known.mean() > 0.1 else y
