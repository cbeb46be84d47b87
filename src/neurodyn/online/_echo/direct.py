"""Single samples through a block filter, with no transform.

Within a block the filter is fixed. So an output is the echo of earlier blocks, which is known
beforehand, plus the first partition's taps times this block's inputs so far.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.handles import contents, handle
from neurodyn._native.jit import compiled, kernel, type_of, types
from neurodyn._native.vectors import dot
from neurodyn.online._samples import LARGEST_SAMPLE


class DirectFilter(NamedTuple):
    """Shares a canceller's count, frame and ring of targets, and has room for one sample."""

    n_samples: Array
    frame: Array
    targets: Array
    prepared: Array  # the block that the next two belong to
    earlier_echo: Array  # (n_outputs, block)
    taps: Array  # (n_outputs, n_inputs, block), last tap first
    x: Array
    y: Array
    outputs: Array


def new_direct_filter(count: Array, frame: Array, targets: Array) -> DirectFilter:
    """Return a direct filter that is prepared for no block."""
    n_inputs, (_, n_outputs, block) = len(frame), targets.shape
    shapes = (n_outputs, block), (n_outputs, n_inputs, block), (n_inputs,), *[(n_outputs,)] * 2
    return DirectFilter(count.reshape(1), frame, targets, np.array([-1]), *map(np.zeros, shapes))


def entry_point(direct: DirectFilter) -> Callable[[bool], bool]:
    """Return a function that fills the outputs for the filter's sample, and can commit it.

    It returns False and commits nothing if the sample is bad, the block is not the prepared one, or
    committing would end the block.
    """
    held = handle(direct)
    return functools.partial(compiled(_step, type_of(held), types.boolean), held)


def _step(held: Any, commit: bool) -> bool:
    return _take(held, commit)


@kernel
def _take(held: Any, commit: bool) -> bool:
    direct = contents(held)
    x, y, block = direct.x, direct.y, direct.taps.shape[2]
    index, place = divmod(direct.n_samples[0], block)
    usable = index == direct.prepared[0] and not (commit and place == block - 1)
    for channel in range(len(x)):
        usable &= abs(x[channel]) <= LARGEST_SAMPLE
    for output in range(len(y)):
        usable &= not (commit and abs(y[output]) > LARGEST_SAMPLE)
    if not usable:
        return False
    for output in range(len(y)):
        echo = direct.earlier_echo[output, place]
        for channel in range(len(x)):
            taps, inputs = direct.taps[output, channel], direct.frame[channel]
            echo += dot(taps[block - 1 - place :], inputs[block:], place) + taps[-1] * x[channel]
        direct.outputs[output] = echo
    if commit:
        for channel in range(len(x)):
            direct.frame[channel, block + place] = x[channel]
        for output in range(len(y)):
            direct.targets[index % len(direct.targets), output, place] = y[output]
        direct.n_samples[0] += 1
    return True
