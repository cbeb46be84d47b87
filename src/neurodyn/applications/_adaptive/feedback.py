"""From a linear model to the input: the gain, the set point, dither and limits."""

import functools
import math

import numpy as np
from scipy.linalg import lapack

from neurodyn._checks import Array
from neurodyn._native.jit import array_type, compiled, types
from neurodyn._state import Memory, memory_of
from neurodyn.applications._adaptive.arguments import Settings
from neurodyn.applications._adaptive.gains import PolePlacement, Regulator
from neurodyn.applications._adaptive.plant import AffineModel, Plant
from neurodyn.applications._adaptive.structure import step_response

# The model is trusted only for inputs near those that it has seen. An estimate that is nearly
# uncontrollable asks for huge ones, and this gives it the time to be corrected.
GROWTH, _FADING = 0.5, 0.99
_MOST_DITHER = 0.3  # of the largest recent input


class Feedback:
    """``u = M [reference; -offset] - K x`` for one `Plant`, within bounds that follow `peak`.

    Attributes
    ----------
    model : AffineModel
        The last that admitted a gain.
    reach : array
        The projection on those errors of the tracked outputs that the inputs can remove.
    peak : array
        Each input's largest recent distance from `u0`, and at least its first probe.
    act : callable
        `_act`, from its argument `record` on.
    """

    def __init__(self, plant: Plant, settings: Settings, peak: Array) -> None:
        self._plant, self._settings, structure = plant, settings, plant.structure
        n, m, count = len(plant.state), settings.n_inputs, len(settings.tracked)
        self._design: Regulator | PolePlacement
        if settings.poles is None:
            Q, own = np.zeros((n, n)), np.eye(settings.n_outputs)
            # An unstable mode that no weight saw would be left unstable.
            own = own if settings.Q is None else settings.Q + 1e-12 * (settings.Q.max() or 1) * own
            Q[plant.outputs[:, None], plant.outputs] = own
            self._design = Regulator(Q, np.eye(m) if settings.R is None else settings.R.copy())
        else:
            spare = n - settings.n_outputs * (structure.smoothing > 0) - len(settings.poles)
            self._design = PolePlacement(np.append(settings.poles, [structure.pole] * spare), m)
        self.model = AffineModel(np.zeros((n, n)), np.zeros((n, m)), np.zeros(n))
        self.K, self._M, self.reach = np.zeros((m, n)), np.zeros((m, count + n)), np.eye(count)
        self._identity = np.eye(n)
        self._picks = self._identity[:, plant.outputs[settings.tracked]]
        inputs = np.array([settings.u_min, settings.u_max, settings.u0, settings.probe, peak])
        self.peak = inputs[-1]
        held = *self.model, self.K, self._M, plant.entry, inputs, np.zeros((3, n)), plant.state
        whole, number, vector = types.int64, types.float64, array_type(float, 1)
        given = array_type(float, 2), vector, vector, vector, whole, number, number
        act = compiled(_act, *(array_type(float, each.ndim) for each in held), whole, *given)
        self.act = functools.partial(act, *held, structure.delay)

    def tune(self, step: float, probe: Array) -> None:
        """Choose R, unless it was given, for steps of the reference of this size.

        An input costs as much as the error that it can mend within the model's time scale. It costs
        more if such a step would ask for more than its range.
        """
        plant, settings = self._plant, self._settings
        if not isinstance(self._design, Regulator) or settings.R is not None:
            return
        horizon = 4 + plant.structure.span
        responses = step_response(np.hstack(plant.linearize()[:2]), horizon)[:, plant.outputs]
        half_range = (settings.u_max - settings.u_min) / 2
        room = np.where(np.isfinite(half_range), half_range, 10 * probe)
        costs = (responses**2).sum(axis=1).max(axis=0) + (step / room) ** 2
        self._design.R[:] = np.diag(costs + 1e-12 * costs.max() + 1e-200)

    def redesign(self, seed: int) -> bool:
        """Follow the plant's model. If it admits no gain, the last that did stays in force."""
        A, B, offset = self._plant.linearize()
        if (K := self._design.gain(A, B, seed)) is None:
            return False
        # The steady outputs that follow from each entry of the offset, and from each input.
        _, _, by_offset, failure = lapack.dgesv((self._identity - A + B.dot(K)).T, self._picks)
        gains, (m, count) = by_offset.T.dot(B), (len(K), len(self.reach))
        if failure or not math.isfinite(gains.sum()):
            return False
        inverse = lapack.dgelss(gains, np.eye(max(m, count), count), 1e-10)[1][:m]
        self._M[:, :count], self._M[:, count:] = inverse, inverse.dot(by_offset.T)
        self.model.A[:], self.model.B[:], self.model.offset[:] = A, B, offset
        self.K[:], self.reach[:] = K, gains.dot(inverse)
        return True

    def times(self) -> tuple[float, Array]:
        """Return the closed loop's slowest time constant, and each tracked output's mean delay."""
        closed, count = self.model.A - self.model.B.dot(self.K), len(self.reach)
        radius, settling = np.abs(np.linalg.eigvals(closed)).max(), self._identity - closed
        steady = lapack.dgesv(settling, self.model.B.dot(self._M[:, :count]))[2]
        lags = self._picks.T.dot(lapack.dgesv(settling, steady)[2]).diagonal()
        return 1 / max(1 - float(radius), 1e-9), lags + self._plant.structure.delay

    def can_hold(self, aim: Array, bias: Array) -> bool:
        """Tell whether, by the model, inputs within their limits hold the outputs at `aim`."""
        (A, B, offset), settings = self.model, self._settings
        offset = offset + self._plant.entry.dot(bias)
        drive = self._M.dot(np.r_[aim, -offset])
        x = lapack.dgesv(self._identity - A + B.dot(self.K), B.dot(drive) + offset)[2]
        u = drive - self.K.dot(x)
        return bool(((settings.u_min <= u) & (u <= settings.u_max)).all())

    def memory(self) -> Memory:
        """Return views of the state."""
        own = {"gain": self.K, "set_point_map": self._M, "reach": self.reach, "peak": self.peak}
        return own | self.model._asdict() | memory_of(self._design)


def _act(
    A: Array,
    B: Array,
    offset: Array,
    K: Array,
    M: Array,
    entry: Array,
    inputs: Array,
    x: Array,
    state: Array,
    delay: int,
    record: Array,
    aim: Array,
    bias: Array,
    error_power: Array,
    now: int,
    excitation: float,
    growth: float,
) -> bool:
    """Record this sample's input, and tell whether any of it is at a limit.

    The feedback acts on the state that is foreseen for the end of the dead time. Under feedback
    alone, the effects of state and input cannot be told apart, so dither moves the outputs by
    `excitation` times the errors. An input without limits may pass its peak by the share `growth`.
    """
    (n, m), p, count, is_limited = B.shape, len(bias), len(aim), False
    for i in range(n):
        x[0, i], x[2, i] = state[i], offset[i]
        for k in range(p):
            x[2, i] += entry[i, k] * bias[k]
    for step in range(delay):
        row = (now - delay + step) % len(record)
        for i in range(n):
            total = x[2, i]
            for k in range(n):
                total += A[i, k] * x[step % 2, k]
            for j in range(m):
                total += B[i, j] * record[row, p + j]
            x[1 - step % 2, i] = total
    for j in range(m):
        low, high, u0, probe, peak = inputs[:, j]
        u = 0.0
        for k in range(count):
            u += M[j, k] * aim[k]
        for k in range(n):
            u -= M[j, count + k] * x[2, k] + K[j, k] * x[delay % 2, k]
        reach = peak * (1 + (growth if high - low == math.inf else GROWTH))
        u = u if math.isfinite(u) else record[(now - 1) % len(record), p + j]
        is_limited |= not low < u < high or (high - low == math.inf and abs(u - u0) > reach)
        u = min(max(u, u0 - reach, low), u0 + reach, high)
        inputs[4, j] = max(peak * (_FADING if excitation > 0 else 1.0), abs(u - u0), probe)
        if excitation > 0:
            size = max(probe, _MOST_DITHER * peak)
            for i in range(p):
                effect = excitation * math.sqrt(2 * error_power[i] / m)
                size = effect / abs(B[i, j]) if abs(B[i, j]) * size > effect else size
            # A chirp this fast is as white as noise, and needs no state.
            u += size * math.sin((now % 1_000_003 + 1.0) ** 2 * math.sqrt(2.5 + j))
        record[now % len(record), p + j] = min(max(u, low), high)
    return is_limited
