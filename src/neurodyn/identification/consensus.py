"""The mean of the members' outputs, unspoilt by a minority that runs away.

The rule looks at one sample only, so exported C and python-control can follow it exactly.
"""

from collections.abc import Callable, Sequence

import numpy as np

from neurodyn._checks import Array
from neurodyn.errors import DivergenceError, warn_caller
from neurodyn.identification.members import Member

# In standard deviations of the output: from the members' median, and from the training mean.
ASTRAY = 3.0
BLOWN_UP = 1e6


def consensus(outputs: Array) -> tuple[Array, bool]:
    """Return the mean over the first axis, and whether any member was overruled.

    A value that has blown up is left out, and one that is astray gives way to the median of the
    rest. The mean is NaN where half or more have blown up.
    """
    mean, low, high = outputs.mean(axis=0), outputs.min(axis=0), outputs.max(axis=0)
    doubtful = ~((high - low <= ASTRAY) & (np.abs(mean) < BLOWN_UP - ASTRAY))
    if len(outputs) == 1 or not doubtful.any():
        return mean, False
    values = outputs[:, doubtful]
    sound = np.abs(values) < BLOWN_UP
    count, places = sound.sum(axis=0), np.arange(values.shape[1])
    ordered = np.sort(np.where(sound, values, BLOWN_UP), axis=0)
    median = (ordered[(count - 1) // 2, places] + ordered[count // 2, places]) / 2
    near = sound & (np.abs(values - median) <= ASTRAY)
    total = np.where(near, values, median).sum(axis=0, where=sound)
    mean[doubtful] = np.where(2 * count > len(outputs), total / count.clip(1), np.nan)
    return mean, not near.all()


def mean_response(members: Sequence[Member], run: Callable[[Member, int], Array], n: int) -> Array:
    """Return the consensus on `n` samples; ``run(member, k)`` gives a member's first `k`."""
    outputs = np.full((len(members), n, members[0].system.n_outputs), np.nan)
    for member, own in zip(members, outputs, strict=True):
        length = n
        while length:
            try:
                own[:length] = run(member, length)
                break
            except DivergenceError as error:  # it still has a say until then
                length = min(error.step or 0, length - 1)
    mean, overruled = consensus(outputs)
    if overruled and not np.isnan(mean).any():
        warn_caller("Some of the model's members run away on this input, and were overruled.")
    return mean
