"""The verdict on an echo canceller's filter: whether it helps, and whether its room has changed."""

import numpy as np

from neurodyn._checks import Array
from neurodyn._state import Memory

# Errors over targets, in power. No filter gives 1, and the filter of another room gives 2.
SETTLED, _HARMFUL, _HOPELESS = 0.1, 2**0.5, 4.0
_POWER_MEMORY, _PEAK_MEMORY = 0.5, 0.9
_JUMP = 4.0
_CHANCE_GAIN = 10.0  # over a block's length, the most that a useless filter gains at three sigma
# A second voice is unrelated to the predicted echo, but a changed room leaves some of that in the
# errors, block after block. So the mean of their correlation is set against its mean square.
_EVIDENCE_MEMORY, _CONSISTENT = 0.8, 0.6
_OVERSHOOT, _UNDERSHOOT = 0.05, 0.5  # a filter that is still learning falls short anyway


class DoubleTalkDetector:
    """Tells from a filter's errors whether it helps, and a second voice from a changed room.

    It keeps a verdict on each output, from blocks with an output in each row.
    """

    def __init__(self, n_outputs: int) -> None:
        self.trusted = np.zeros(n_outputs, bool)
        self.settled = np.zeros(n_outputs, bool)
        self._powers = np.zeros((3, n_outputs))
        self._evidence = np.zeros((4, n_outputs))

    def is_alarmed(self, errors: Array) -> Array:
        """Tell which trusted filters have errors that are far above their recent ones."""
        return self.trusted & ((errors**2).sum(axis=1) > _JUMP * self._powers[1])

    def failed(self, targets: Array, errors: Array) -> Array:
        """Trust a filter once it has helped, and tell which do harm.

        Before the input starts in earnest, a filter can only fit noise, with huge weights.
        """
        self._powers[:2] *= _POWER_MEMORY
        self._powers[:2] += [(targets**2).sum(axis=1), (errors**2).sum(axis=1)]
        target_power, error_power, recent_power = self._powers
        # A late echo pauses while the input goes on, and a useful filter then adds to the error.
        np.maximum(_PEAK_MEMORY * recent_power, target_power / 2, out=recent_power)
        limit = np.where(self.trusted, _HARMFUL, _HOPELESS) * np.maximum(target_power, recent_power)
        failed = error_power > limit
        share = 1 - _CHANCE_GAIN / targets.shape[1]
        helps = error_power < share * target_power
        if not self.trusted.all():  # to make up for a stale offset is no help
            helps &= errors.var(axis=1) < share * targets.var(axis=1)
        self.trusted[:] = ~failed & (self.trusted | helps)
        self.settled[:] = ~failed & (self.settled | (error_power < SETTLED * target_power))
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
        outdated = self.settled & matters & (mean**2 > _CONSISTENT * mean_square)
        self.settled &= ~outdated
        self._evidence *= self.settled
        return outdated

    def restart(self, outputs: Array) -> None:
        """Forget all about these outputs."""
        self.trusted[outputs] = self.settled[outputs] = False
        self._powers[:, outputs] = self._evidence[:, outputs] = 0.0

    def memory(self) -> Memory:
        """Return views of the state."""
        names = "correlation", "squared_correlation", "cross_power", "echo_power"
        return {
            "trusted": self.trusted,
            "settled": self.settled,
            "target_power": self._powers[0],
            "error_power": self._powers[1],
            "recent_target_power": self._powers[2],
            **dict(zip(names, self._evidence, strict=True)),
        }
