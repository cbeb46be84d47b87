"""The scale of each weight of an `ODE`, and what is taken for granted about it before the fit."""

import dataclasses
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn.identification._physics.integration import net_slices
from neurodyn.identification._physics.system import ODESystem, WeightMap

_LINEAR_SHARE = 0.03  # of a guess: below it, a parameter's unknown is no longer its logarithm
_BLIND_SHARE = 0.1  # of the outputs' spread, that a parameter with no guess moves them by a unit
_VAGUE = 0.01  # the precision of a prior that only settles what the data cannot


class Prior(NamedTuple):
    """The unknowns that stand for the weights, and the precision of a normal prior on each."""

    mapping: WeightMap
    precisions: Array


def needs_effects(system: ODESystem) -> bool:
    """Tell whether some weight has no guess to take its scale from."""
    return bool(system.ode.unknowns) or not all(e.value for e in system.ode.parameters.values())


def with_prior(
    system: ODESystem,
    effects: Array,
    ranges: Array,
    units: int,
    weight_decay: float,
    rng: np.random.Generator,
) -> tuple[ODESystem, Prior]:
    """Return an equivalent system with `units` in each of its affine nets, and its prior.

    `effects` tells how far a unit of each weight moves the outputs, over their spread. `ranges`
    holds the least and the greatest of each argument of the nets.
    """
    ode, n, (low, high) = system.ode, len(system.ode.parameters), ranges
    guesses = np.array([each.value for each in ode.parameters.values()])
    scale = np.where(guesses == 0, _BLIND_SHARE / effects[:n], _LINEAR_SHARE * abs(guesses))
    arguments = np.array([(low + high) / 2, np.where(high > low, (high - low) / 2, 1.0)])
    offsets, weights, precisions = [np.zeros(n)], [system.weights[:n]], [np.full(n, _VAGUE)]
    nets = net_slices(ode, 0)
    for own, at in nets:
        centre, spread = arguments[:, own]
        old_centre, old_spread = system.scales.arguments[:, own]
        bias, slopes = system.weights[at][0], system.weights[at][1:] / old_spread
        affine = np.append(bias + slopes @ (centre - old_centre), slopes * spread)
        offsets.append(_first_weights(len(slopes), units, rng))
        weights += [affine * effects[at.start], offsets[-1][len(affine) :]]
        precisions.append(np.append(_VAGUE, np.full(len(offsets[-1]) - 1, weight_decay)))
    offset = np.concatenate(offsets)
    rest = np.ones(len(offset) - n)
    mapping = WeightMap(
        offset, np.append(scale, rest), np.append(np.arcsinh(guesses / scale), 0 * rest)
    )
    terms = system.scales.terms / effects[[at.start for _, at in nets]]
    scales = system.scales._replace(arguments=arguments, terms=terms)
    grown = dataclasses.replace(system, units=units, weights=np.concatenate(weights), scales=scales)
    return grown, Prior(mapping, np.concatenate(precisions))


def _first_weights(n_arguments: int, units: int, rng: np.random.Generator) -> Array:
    """Return a net that is zero, with its units' bends spread over the range of its arguments."""
    directions = rng.standard_normal((units, n_arguments))
    directions *= np.sign(directions[:, :1]) / np.linalg.norm(directions, axis=1, keepdims=True)
    places = (2 * np.arange(units) + 1) / max(units, 1) - 1
    layer = np.column_stack([-places, directions]) * units ** (1 / n_arguments) / 2.5
    return np.concatenate([np.zeros(n_arguments + 1), layer.ravel(), np.zeros(units)])
