"""The test signal."""

import numpy as np

from neurodyn._checks import Array
from neurodyn._state import Memory
from neurodyn.applications._adaptive.arguments import Settings

_GROWTH = 1.2
_LARGEST = 100.0  # for an input without limits, in first probes
_LONGEST_HOLD = 0.25  # of the time that has been spent probing
_ROWS = "size", "middle", "level", "end", "area"


class Probe:
    """Steps each input up and down at random, for longer as time goes on."""

    def __init__(self, settings: Settings) -> None:
        self._low, self._high = settings.u_min, settings.u_max
        half_range = (self._high - self._low) / 2
        self._largest = np.where(np.isfinite(half_range), half_range, _LARGEST * settings.probe)
        self._first = np.minimum(settings.probe, half_range)
        self._signal = np.zeros((len(_ROWS), settings.n_inputs))
        self.size = self._signal[0]
        self.start(settings.u0, is_gentle=True)

    def start(self, middle: Array, *, is_gentle: bool) -> None:
        """Begin again around these inputs, with the first size or the last."""
        self._signal[1], self._signal[2:] = middle, 0.0
        if is_gentle:
            self.size[:] = self._first

    def level(self, now: int, duration: float) -> Array:
        """Return this sample's inputs, in a test that has lasted so long."""
        size, middle, level, ends, area = self._signal
        if now >= min(ends.tolist()):
            low, high, longest = self._low, self._high, 2 + _LONGEST_HOLD * duration
            heights, holds = np.random.default_rng(now).random((2, len(level)))
            # Each step undoes the area of those before, so that an integrator does not wander off.
            step, is_due = np.where(area > 0, -size, size) * (1 - 0.3 * heights), now >= ends
            hold = 1 + np.floor(np.abs(area / step) + holds * longest / 2 + holds)
            wanted = (middle.clip(low + size, high - size) + step).clip(low, high)
            self._signal[2:, is_due] = np.array([wanted, now + hold, area + hold * step])[:, is_due]
        return level

    def enlarge(self) -> bool:
        """Make the steps larger, and tell whether there was room for that."""
        has_room = bool((self.size < self._largest).any())
        np.minimum(_GROWTH * self.size, self._largest, out=self.size)
        return has_room

    def memory(self) -> Memory:
        """Return views of the state."""
        return dict(zip(_ROWS, self._signal, strict=True))
