"""The mean of the members' outputs, unspoilt by a minority that runs away.

The rule looks at one sample only, so exported C and python-control can follow it exactly.
"""

import numpy as np

from neurodyn._checks import Array

# In standard deviations of the output: from the members' median, and from the training mean.
ASTRAY = 3.0
BLOWN_UP = 1e6


@np.errstate(all="ignore")
def consensus(outputs: Array) -> tuple[Array, bool]:
    """Return the mean over the first axis, and whether any member was overruled.

    A value that has blown up is left out, and one that is astray gives way to the median of the
    rest. The mean is NaN where half or more have blown up.
    """
    if len(outputs) == 1:
        return outputs[0], False
    mean, low, high = outputs.mean(axis=0), outputs.min(axis=0), outputs.max(axis=0)
    doubtful = ~((high - low <= ASTRAY) & (np.abs(mean) < BLOWN_UP - ASTRAY))
    if not doubtful.any():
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
