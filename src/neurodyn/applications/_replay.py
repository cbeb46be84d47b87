"""Undoing a controller's failed step, where a checkpoint costs as much as a step or more."""

from typing import Any, ClassVar

from neurodyn._checks import Array
from neurodyn._state import Stateful


class Replaying(Stateful):
    """A controller whose one checkpoint serves many steps, which are redone after a failure.

    Any other change of its state must set `_last_checkpoint` to None.
    """

    _STEPS_PER_CHECKPOINT: ClassVar[int]
    _last_checkpoint: Any
    _redo_log: list[tuple[Any, ...]]
    _step: Any  # takes a checked sample, and returns what has newly gone wrong

    def _deliver(self, trouble: Any) -> Array:
        """Warn of what `_step` returned, and return a copy of the input that it chose."""
        raise NotImplementedError

    def _step_or_undo(self, sample: tuple[Any, ...]) -> Array:
        with self._lock:
            if self._last_checkpoint is None or len(self._redo_log) == self._STEPS_PER_CHECKPOINT:
                self._last_checkpoint, self._redo_log = self._checkpoint(), []
            count = len(self._redo_log)
            try:
                inputs = self._deliver(self._step(*sample))
                self._redo_log.append(sample)
                return inputs
            except BaseException:
                checkpoint, log = self._last_checkpoint, self._redo_log[:count]
                self._roll_back(checkpoint)
                for earlier in log:
                    self._step(*earlier)
                raise
