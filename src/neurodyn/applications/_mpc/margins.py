"""The loop without limits in frequency, and the tuning with which it bears a wrong model.

A planner and a filter each have wide margins. Together they have little, above all where they are
equally quick. A slower filter then costs a mass its hold against loads, and a gentler planner
costs a plant with dead time its speed, so both are tried.
"""

import math
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
import scipy

from neurodyn._checks import Array
from neurodyn.applications._mpc.tuning import law, riccati
from neurodyn.identification import LinearSystem, Plant

_FACTORS, _SPEEDS = 3.0 ** np.arange(16), 1.3 ** np.arange(-10, 7)  # on R, and on the settling
_LAST_RESORTS = 4  # the slowest filters, which are tried only if R is given
_QUICKEST, _FREQUENCIES = 2.0, 300
# The loop must bear these gains, and the greater also with a sample and a tenth more dead time.
_WEAKER, _STRONGER, _LATER = 0.6, 2.0, 0.1
_RESERVE = 0.8  # of the way to instability
_CALM = 0.05  # the most noise in an input, over half its range
_RESOLVED, _SLOW = 3e-3, 1 / 8  # a share of a move, and its frequency beside the filter's
_LOOK_AHEAD, _SATURATED = 3.0, 2.5  # in times of the loop
_ENDLESS = 2**14


class Tuning(NamedTuple):
    """A factor on R, the least horizon that suits it, and the filter's time."""

    factor: float
    horizon: int
    settling: float


class Margins:
    """A plant's tangent with its loads and offsets, under the first tuning and others like it.

    `Q` and `R` are standardised. All inputs are taken to have the longest dead time.
    """

    def __init__(self, plant: Plant, manipulated: Array, Q: Array, R: Array, first: Tuning) -> None:
        self._plant, self._Q, self._R, self._first = plant, Q, R, first
        (A, B, C, D), used = plant.tangent(), plant.preprocessing.used
        (p, n), self._delay = C.shape, int(plant.preprocessing.delays[manipulated].max())
        whole = scipy.linalg.block_diag(A, np.eye(len(used) + p))
        whole[:n, n:-p], seen = B[:, used], np.hstack([C, D[:, used], np.eye(p)])
        B, D = B[:, manipulated], D[:, manipulated]
        self._system = LinearSystem(whole, np.pad(B, [(0, len(whole) - n), (0, 0)]), seen, D)
        angles = np.geomspace(0.01 / first.settling, math.pi, _FREQUENCIES)
        self._z, self._widths = np.exp(1j * angles)[:, None, None], np.gradient(angles) / math.pi
        self._response = self._through(A, B, C) + D / self._z
        self._planner, self._filter = cache(self._find_planner), cache(self._find_filter)
        self._risk = cache(self._find_risk)

    def _through(self, A: Array, B: Array, C: Array) -> Array:
        """Return C (z − A)⁻¹ B at each frequency, for one factorisation."""
        T, U = scipy.linalg.schur(A, "complex")
        left, right, unit = C @ U, U.conj().T @ B, np.eye(len(A))
        solve = scipy.linalg.lapack.ztrtrs
        return np.array([left @ solve(z * unit - T, right)[0] for z in self._z.ravel()])

    def _power(self, response: Array) -> Array:
        return self._widths @ (np.abs(response) ** 2).sum(axis=2)

    def _find_planner(self, factor: float) -> tuple[Array, float]:
        """Return the inputs' response to corrections of the state, and the time of the loop."""
        (A, _, C, _), z, Q = self._system, self._z, self._Q
        closed = law(
            self._system, Q, factor * self._R, self._first.horizon if factor == 1 else _ENDLESS
        )
        ahead = np.eye(len(closed), len(A)) @ np.linalg.matrix_power(A, self._delay)
        inputs = -z * self._through(closed, ahead, closed[len(A) :])
        # The time is the summed square of the error after a step, of those that can be removed.
        outputs = self._response @ inputs[:, :, -len(C) :] * (1 - 1 / z)
        time = self._power((outputs[0] - outputs) / (z - 1)) @ Q.diagonal()
        return inputs / z**self._delay, time / (np.abs(outputs[0]) ** 2).sum(axis=1).dot(
            Q.diagonal()
        )

    def _find_filter(self, settling: float) -> Array:
        """Return the response of the state's corrections to the outputs."""
        (A, _, C, _), model = self._system, self._plant.members[0].noise_model(settling)
        P = riccati(
            A.T, C.T / model.noise @ C, np.diag(np.asarray(model.steps)), round(64 * settling)
        )
        L = np.linalg.solve(C @ P @ C.T + np.diag(model.noise), C @ P).T
        return L @ (np.eye(len(C)) - self._through(A - A @ L @ C, A @ L, C))

    def _find_risk(self, factor: float, settling: float) -> float:
        """Return the share of the margins that is used."""
        # A plant that is k times its model is stable if Re (k − 1) T > −1 at every frequency.
        T = np.linalg.eigvals(self._response @ self._planner(factor)[0] @ self._filter(settling))
        gains = _WEAKER, _STRONGER, _STRONGER * self._z[:, 0] ** -(1 + _LATER * self._delay)
        return max(-((k - 1) * T).real.min() for k in gains) / _RESERVE

    def _least_noise(self, reach: Array) -> Array:
        """Return a share of a slow move of each output, since matrices say nothing of noise."""
        moves = np.abs(self._response) @ reach
        slow = moves[np.angle(self._z.ravel()) > _SLOW / self._first.settling][0]
        # A mass moves ever further, and has no size of its own to go by.
        return _RESOLVED * np.where(moves[0] > 50 * slow, slow / 5, slow)

    @np.errstate(all="ignore")
    def best(self, swing: float, reach: Array, keeps_R: bool, keeps_settling: bool) -> Tuning:
        """Return the first tuning if it has the margins, and else the quickest of the safest.

        The inputs have the half ranges `reach`, and take `swing` samples to cross the whole.
        """
        first, time = self._first, self._planner(1.0)[1]
        tried: list[tuple[float, ...]] = []
        # At a limit an input acts as under a greater R, so the loop must be safe with those too.
        slowest = max(swing / 2, _SATURATED * time * np.isfinite(reach).any())
        count = next((k for k, e in enumerate(_FACTORS) if not self._planner(e)[1] < slowest), 0)
        reach = np.where(np.isfinite(reach), reach, 1.0)
        noise = np.fmax(np.sqrt(self._plant.noise), self._least_noise(reach))
        speeds = [1.0] if keeps_settling else _SPEEDS[: None if keeps_R else -_LAST_RESORTS]
        settlings = [e * first.settling for e in speeds if e * first.settling >= _QUICKEST]
        for settling, k in product(
            [first.settling, *settlings], range(1 if keeps_R else len(_FACTORS))
        ):
            risk = max(1.0, *(self._risk(e, settling) for e in _FACTORS[k : max(k, count) + 1]))
            planner, time = self._planner(_FACTORS[k])
            spread = np.sqrt(self._power(planner @ self._filter(settling) * noise))
            unrest = max(1.0, *(spread / (_CALM * reach)))
            if risk == unrest == 1 and not tried:
                return first
            tried.append((risk, unrest, k > 0, time**2 * settling, _FACTORS[k], settling))
        for column in 0, 1:  # the further an aim is out of reach, the less a step to it is worth
            least = min(each[column] for each in tried)
            tried = [each for each in tried if not each[column] > 1.05 * least**2]
        *_, factor, settling = min(each[2:] for each in tried)
        horizon = round(_LOOK_AHEAD * self._planner(factor)[1]) if factor > 1 else 0
        return Tuning(factor, horizon, settling)
