"""An engine behind a change of units, and the recent samples from which those are chosen."""

import math
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array, as_real
from neurodyn._native.jit import kernel
from neurodyn._signals.shapes import as_signal
from neurodyn._state import Memory
from neurodyn.online._contracts import Model
from neurodyn.online._engine import BAD_INPUT, DONE, LARGEST, OUT_OF_RANGE, Engine, learn, predict
from neurodyn.online._scaling import Scaling

WINDOW = 1024
# The scaling is outgrown once a third of the last fifty or so samples fall outside it.
OUT_OF_RANGE_LIMIT, _RATE_DECAY = 16, 0.98
_CLIP = 30.0


class Scaled(NamedTuple):
    """Takes and gives the user's units, while the engine inside sees unit-sized data."""

    inner: Any
    x_offset: Array
    x_scale: Array
    y_offset: Array
    y_scale: Array
    x: Array
    targets: Array
    input_limit: float
    target_limit: float
    clip: float
    recent: Array  # a ring of samples, inputs then targets; empty if the scaling is fixed
    n_recorded: Array
    out_of_range_rate: Array  # in samples, of the last fifty or so

    def learn(self, x: Array, targets: Array, outputs: Array, adapt: bool) -> int:
        """Learn a sample, and return OUT_OF_RANGE if the scaling should now be chosen again."""
        for i in range(len(x)):
            if not abs(x[i]) < LARGEST:
                return BAD_INPUT
        any_known = False
        for i in range(len(targets)):
            any_known |= targets[i] == targets[i]
            if abs(targets[i]) >= LARGEST:
                return BAD_INPUT
        outside = _scale(self.x, x, self.x_offset, self.x_scale, self.input_limit, self.clip)
        outside |= _scale(
            self.targets, targets, self.y_offset, self.y_scale, self.target_limit, self.clip
        )
        status = learn(self.inner, self.x, self.targets, outputs, adapt)
        _restore_units(self, outputs)
        # Samples with nothing to teach must not push out those that a restart would learn from.
        if status != DONE or not (adapt and any_known) or len(self.recent) == 0:
            return status
        slot = self.n_recorded[0] % WINDOW
        for i in range(len(x)):
            self.recent[slot, i] = x[i]
        for i in range(len(targets)):
            self.recent[slot, len(x) + i] = targets[i]
        self.n_recorded[0] += 1
        # Left to decay for ever, the rate would reach subnormal numbers, which are slow.
        rate = max(_RATE_DECAY * self.out_of_range_rate[0], 1e-9) + outside
        self.out_of_range_rate[0] = rate
        return OUT_OF_RANGE if rate > OUT_OF_RANGE_LIMIT else DONE

    def predict(self, x: Array, outputs: Array) -> None:
        """Put the forecast in `outputs`, and change nothing."""
        _scale(self.x, x, self.x_offset, self.x_scale, self.input_limit, self.clip)
        predict(self.inner, self.x, outputs)
        _restore_units(self, outputs)

    def memory(self) -> Memory:
        """Return views of the engine's state and of the recent samples."""
        names = "recent", "n_recorded", "out_of_range_rate"
        return self.inner.memory() | {name: getattr(self, name) for name in names}

    def recent_samples(self) -> Array:
        """Return the recorded samples, oldest first."""
        count = self.n_recorded[0]
        return self.recent[np.arange(max(count - WINDOW, 0), count) % WINDOW]

    def resume(self, samples: Array, out_of_range_rate: float) -> None:
        """Go on from saved `recent_samples`."""
        samples = as_signal(samples, "recent_samples", self.recent.shape[1], allow_nan=True)
        samples = samples[-WINDOW:]
        self.recent[: len(samples)], self.n_recorded[0] = samples, len(samples)
        self.out_of_range_rate[0] = as_real(out_of_range_rate, "out_of_range_rate")


@kernel
def _scale(
    to: Array, values: Array, offset: Array, scale: Array, limit: float, clip: float
) -> bool:
    """Fill `to`, and tell whether any entry is past `limit`. NaN stays NaN."""
    outside = False
    for i in range(len(values)):
        shifted = values[i] - offset[i]
        outside |= abs(shifted) > limit * scale[i]
        scaled = shifted / scale[i] if scale[i] > 0 else 0.0 * shifted
        to[i] = math.copysign(clip, scaled) if abs(scaled) > clip else scaled
    return outside


@kernel
def _restore_units(scaled: Scaled, outputs: Array) -> None:
    for i in range(len(outputs)):
        outputs[i] = scaled.y_offset[i] + scaled.y_scale[i] * outputs[i]


def with_scaling(engine: Engine, model: Model, scaling: Scaling, automatic: bool) -> Scaled:
    """Put `engine` behind `scaling`. An automatic one may be far off, so its data are clipped."""
    x_offset, x_scale, y_offset, y_scale = scaling.per_channel(model.n_inputs, model.n_outputs)
    return Scaled(
        engine,
        x_offset,
        x_scale,
        y_offset,
        y_scale,
        x=np.zeros(model.n_inputs),
        targets=np.zeros(model.n_outputs),
        input_limit=model.input_limit(),
        target_limit=model.target_limit(),
        clip=max(_CLIP, model.input_limit()) if automatic else model.clip,
        recent=np.zeros((WINDOW * automatic, model.n_inputs + model.n_outputs)),
        n_recorded=np.zeros(1, np.int64),
        out_of_range_rate=np.zeros(1),
    )


def without_glitches(samples: Array) -> Array:
    """Replace by the median the rare entries that lie far beyond all the others of a column."""
    ordered = np.sort(samples, axis=0)  # NaN comes last
    last = np.maximum((~np.isnan(samples)).sum(axis=0) - 1, 0)
    ranks = np.stack([last // 100, last // 2, last - last // 100])
    low, median, high = np.take_along_axis(ordered, ranks, axis=0)
    far = (samples > high + 5 * (high - low)) | (samples < low - 5 * (high - low))
    return np.where(far & (high > low), median, samples)
