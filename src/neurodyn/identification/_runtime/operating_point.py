"""From a user's operating point to the linear model there."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn.errors import warn_caller
from neurodyn.identification._data.preprocessing import Preprocessing
from neurodyn.identification._data.records import Record
from neurodyn.identification._runtime.equilibria import Tangent, settled, trim
from neurodyn.identification._runtime.linear_system import LinearSystem
from neurodyn.identification._runtime.linearization import Linearization, Spread
from neurodyn.identification._runtime.member import Member
from neurodyn.identification._runtime.system import System

_FEW_STATES = 4
_STEADY_SAMPLES = 50
# In standard deviations of the output.
_EXACT = 1e-5


class Process(NamedTuple):
    """What may be known of a model beyond its one member.

    `variants` are its system with the parameters moved by `step` standard errors. Only a process
    model has `dead_times`.
    """

    variants: Sequence[System]
    step: float
    dead_times: Sequence[float] | None


def linearize(
    preprocessing: Preprocessing,
    members: Sequence[Member],
    u: Array | None,
    y: Array | None,
    order: int | None,
    sample_time: float | None,
    continuous: bool,
    process: Process,
) -> Linearization:
    """Return the members' mean, reduced, at the equilibrium for `u`, for `y`, or for both."""
    inputs, outputs, used = preprocessing.inputs, preprocessing.outputs, preprocessing.used
    error = float(np.sqrt(np.mean([each.error_variance for each in members])))
    wanted = None if y is None else outputs.standardise(y)
    drive = None if u is None else preprocessing.held(u)
    drive, tangents = _equilibrium(members, drive, wanted, preprocessing)
    level = preprocessing.rest_input.copy() if u is None else u
    if u is None and y is not None:
        level[used] = drive * inputs.scale[used] + inputs.mean[used]
    if not tangents:
        where = f"u = {level}" if y is None or u is not None else f"y = {y}"
        raise ValueError(f"The model has no equilibrium for {where}.")
    output = outputs.restore(np.mean([each.y for each in tangents], axis=0))
    miss = 0.0 if wanted is None else _miss(tangents, wanted)
    nearest = f"at y = {y}: the nearest equilibrium has u = {level} and y = {output}."
    if u is None and miss > max(error, _EXACT):
        raise ValueError(f"No constant input holds the model {nearest}")
    if miss > _EXACT + (0.0 if u is None else 3 * error):
        warn_caller(f"The model does not settle {nearest}")

    before, after = np.diag(1 / inputs.scale)[used], np.diag(outputs.scale)
    each_own = [LinearSystem(*each[:4]) for each in tangents]
    mean = LinearSystem.sum_of(each_own)
    mean = mean._replace(C=mean.C / len(each_own), D=mean.D / len(each_own))
    is_small = process.dead_times is not None or (len(members) == 1 and len(mean.A) <= _FEW_STATES)
    system = mean if is_small and order is None else mean.reduced(order, error)
    others, weight = each_own, 1 / max(len(each_own) - 1, 1)
    delays, step = np.where(before.any(axis=0), preprocessing.delays, 0), sample_time or 1.0
    dead_times = delays * step
    if process.variants:
        moved = (Tangent.of(each, members[0].rest_state, drive) for each in process.variants)
        others, weight = [LinearSystem(*each[:4]) for each in moved], process.step**-2
    if process.dead_times is not None and system is mean and not system.has_instant_modes:
        dead_times = np.clip(process.dead_times, dead_times - step, dead_times)
    system, mean, *others = (each.between(before, after) for each in (system, mean, *others))
    point = level, output, 0.0 if continuous else sample_time, inputs.names, outputs.names
    spread = Spread(mean, others, weight)
    return Linearization(*point, system, delays, dead_times, step, spread, tangents[0].state)


def _equilibrium(
    members: Sequence[Member], u: Array | None, y: Array | None, preprocessing: Preprocessing
) -> tuple[Array, list[Tangent]]:
    """Return the standardised input, and the members' tangents there."""
    systems, rests = [each.system for each in members], [each.rest_state for each in members]
    if y is None:
        u = preprocessing.held(preprocessing.rest_input) if u is None else u
        return u, settled(systems, rests, u, None)
    inputs = preprocessing.inputs
    low, high = preprocessing.held(inputs.low), preprocessing.held(inputs.high)

    def attempts() -> Iterator[tuple[Array, list[Tangent]]]:
        for guess in [0 * low, 0.8 * low, 0.8 * high] if u is None else [u]:
            steady = Record(*(np.tile(each, (_STEADY_SAMPLES, 1)) for each in (guess, y)))
            # From rest if that will do, and else as a simulation that is given y would start.
            for from_rest in (True, False):
                starts = rests if from_rest else [each.start(steady) for each in members]
                held = trim(systems, starts, y, guess) if u is None else u
                yield held, settled(systems, starts, held, y)

    def faults(attempt: tuple[Array, list[Tangent]]) -> tuple[float, float]:
        """Return by how much it misses the output, and leaves the range of the inputs."""
        outside = np.abs(attempt[0] - attempt[0].clip(low, high)).max() * (u is None)
        return max(_miss(attempt[1], y) - _EXACT, 0.0), outside

    tried = []
    for attempt in attempts():
        tried.append(attempt)
        if not any(faults(attempt)):
            break
    return min(tried, key=faults)


def _miss(tangents: Sequence[Tangent], y: Array) -> float:
    return float(np.abs(np.mean([e.y for e in tangents], axis=0) - y).max()) if tangents else np.inf
