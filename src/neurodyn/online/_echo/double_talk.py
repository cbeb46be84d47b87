"""Telling from a long filter's errors whether it helps, and a second voice from a changed room."""

import numpy as np

from neurodyn._checks import Array
from neurodyn._state import Memory

# Errors over targets, in power. No filter gives 1, and the filter of another room gives 2.
_SETTLED, _HARMFUL, _HOPELESS = 0.1, 2**0.5, 4.0
_POWER_MEMORY = 0.5
_CHANCE_GAIN = 10.0  # over a block's length, the most that a useless filter gains at three sigma
# A second voice is unrelated to the predicted echo, but a changed room leaves some of that in the
# errors, block after block. So the mean of their correlation is set against its mean square.
_EVIDENCE_MEMORY, _CONSISTENT = 0.8, 0.6
_OVERSHOOT, _UNDERSHOOT = 0.05, 0.5  # a filter that is still learning falls short anyway


class DoubleTalkDetector:
    """Keeps the verdicts on each output, from blocks with an output in each row."""

    def __init__(self, n_outputs: int) -> None:
        self.trusted = np.zeros(n_outputs, bool)
        self._settled = np.zeros(n_outputs, bool)
        self._powers = np.zeros((2, n_outputs))
        self._evidence = np.zeros((4, n_outputs))

    def failed(self, targets: Array, errors: Array) -> Array:
        """Trust a filter once it has helped, and tell which do harm.

        Before the input starts in earnest, a filter can only fit noise, with huge weights.
        """
        self._powers *= _POWER_MEMORY
        self._powers += [(targets**2).sum(axis=1), (errors**2).sum(axis=1)]
        target_power, error_power = self._powers
        failed = error_power > np.where(self.trusted, _HARMFUL, _HOPELESS) * target_power
        helps = error_power < (1 - _CHANCE_GAIN / targets.shape[1]) * target_power
        self.trusted[:] = ~failed & (self.trusted | helps)
        self._settled[:] = ~failed & (self._settled | (error_power < _SETTLED * target_power))
        error_power[failed] = target_power[failed]
        return failed

    def outdated(self, echo: Array, errors: Array) -> Array:
        """Tell which filters had settled, and belong to a room that has since changed."""
        product, echo_power = (errors * echo).sum(axis=1), (echo**2).sum(axis=1)
        size = np.sqrt(echo_power) * np.sqrt((errors**2).sum(axis=1))
        correlation = product / np.where(size > 0, size, np.inf)
        latest = np.array([correlation, correlation**2, product, echo_power])
        self._evidence += (1 - _EVIDENCE_MEMORY) * (latest - self._evidence)
        mean, mean_square, product, echo_power = self._evidence
        matters = (-product > _OVERSHOOT * echo_power) | (product > _UNDERSHOOT * echo_power)
        outdated = self._settled & matters & (mean**2 > _CONSISTENT * mean_square)
        self._settled &= ~outdated
        self._evidence *= self._settled
        return outdated

    def memory(self) -> Memory:
        """Return views of the state."""
        names = "correlation", "squared_correlation", "cross_power", "echo_power"
        return {
            "trusted": self.trusted,
            "settled": self._settled,
            "target_power": self._powers[0],
            "error_power": self._powers[1],
            **dict(zip(names, self._evidence, strict=True)),
        }
