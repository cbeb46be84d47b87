"""The recent outputs and inputs."""

import numpy as np

from neurodyn._checks import Array, as_finite
from neurodyn._state import load_memory
from neurodyn.applications._adaptive.structure import MOST_DELAY

_LONGEST, _ENTRIES = 2**14, 2**16


class Record:
    """A ring of samples, each with its outputs and then the inputs that were applied after them."""

    def __init__(self, p: int, u0: Array, least: int) -> None:
        self.longest = max(min(_LONGEST, _ENTRIES // (p + len(u0))), 4 * least)
        self.ring = np.tile(np.append(np.zeros(p), u0), (self.longest + MOST_DELAY + 2, 1))
        self.outputs, self.inputs = self.ring[:, :p], self.ring[:, p:]

    def used(self, n_samples: int) -> Array:
        """Return a view of the rows that so many samples have filled, and of one that rests."""
        return self.ring[: n_samples + 1]

    def restore(self, rows: Array, n_samples: int) -> None:
        """Take a copy of what `used` gave."""
        load_memory({"record": self.used(n_samples)}, {"record": as_finite(rows, "record")})
        self.ring[n_samples + 1 :] = rows[-1]

    def input_at(self, sample: int) -> Array:
        """Return a view of a sample's inputs."""
        return self.inputs[sample % len(self.ring)]

    def recent(self, now: int, count: int) -> Array:
        """Return a copy of the rows up to this sample's. Those before the first are at rest."""
        end = now % len(self.ring) + 1
        wrapped = self.ring[end - count :][: max(count - end, 0)]
        return np.concatenate([wrapped, self.ring[max(end - count, 0) : end]])
