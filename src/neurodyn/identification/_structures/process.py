"""Process models: a few lags or modes, perhaps an integrator, and a dead time for each input.

They are written in continuous time, with the sample as its unit, and sampled exactly for an input
that is held between samples.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from neurodyn._checks import Array
from neurodyn._native.jit import driver, kernel
from neurodyn.identification._structures.state_space import StateSpace

# Partial fractions need distinct poles.
_POLE_SPACING = 1e-7
# Keeps what dies away clear of subnormal numbers, which are slow.
_TINY = 1e-100


class Transfer(NamedTuple):
    """``exp(-delay s) B(s) / A(s)``, less the coefficients of B, which least squares finds.

    Attributes
    ----------
    poles : tuple of complex
        The roots of the monic A, apart from an integrator's.
    n_terms : int
        B's terms are ``1, s, s², ...``. If there are more terms than poles, the last is A itself,
        which passes the input straight through. None at all means that the input has no effect.
    holds_delay : bool
        Whether the delay is a whole number of samples that a fit leaves alone.
    """

    poles: tuple[complex, ...] = ()
    integrates: bool = False
    n_terms: int = 0
    delay: float = 0.0
    holds_delay: bool = True

    @property
    def order(self) -> int:
        """The number of states."""
        return len(self.poles) + self.integrates

    @property
    def n_parameters(self) -> int:
        """How many numbers the data have to tell."""
        return len(self.poles) + self.n_terms + (self.delay > 0 or not self.holds_delay)

    @property
    def denominator(self) -> Array:
        """The coefficients of A, from the constant up."""
        return np.atleast_1d(np.poly([*self.poles, *[0.0] * self.integrates])).real[::-1]

    def numerator(self, terms: Array) -> Array:
        """Return the coefficients of B, from the constant up."""
        direct = terms[self.order :].sum()
        return np.append(terms[: self.order], 0.0) + direct * self.denominator if direct else terms

    def gain(self, terms: Array) -> float:
        """Return the steady gain or, with an integrator, the steady slope."""
        return float(self.numerator(terms)[:1].sum() / self.denominator[int(self.integrates)])

    def responses(self, u: Array, bounds: Array) -> tuple[Array, Array]:
        """Return each term's response to records that start at rest, and a basis of transients.

        An unstable mode is run backwards in time, which differs only by a transient, and is finite.
        """
        poles = [p * (1 + _POLE_SPACING * k) for k, p in enumerate(self.poles)]
        poles += [0j] * self.integrates
        residues = [
            1 / math.prod(p - q for q in poles[:k] + poles[k + 1 :]) for k, p in enumerate(poles)
        ]
        forced, free = np.zeros((len(u), self.n_terms)), np.zeros((len(u), self.order))
        _respond(
            u,
            bounds,
            np.array(poles, complex),
            np.array(residues, complex),
            float(self.delay),
            forced,
            free,
        )
        return forced, free

    def sampled(self, terms: Array, shift: int, whole: int) -> tuple[Array, Array, Array, float]:
        """Return A, B, C and D for an input that has been delayed by `shift` samples already.

        `whole` is the dead time, rounded up, and no less than `shift`.
        """
        n = self.order
        rates = np.eye(n + 1, k=1)
        rates[n - 1 : n, :n] = -self.denominator[:n]
        step, late = (scipy.linalg.expm(t * rates)[:n] for t in (1.0, whole - self.delay))
        A, C = step[:, :n], np.pad(terms, (0, n))[:n]
        # The part of a sample's input that acts before the next is moved out of the state.
        B, D = step[:, n] + (A - np.eye(n)) @ late[:, n], terms[n:].sum() + C @ late[:, n]
        if whole == shift:
            return A, B, C, D
        line = np.eye(n + whole - shift, k=1)
        line[:n, :n], line[:n, n] = A, B
        return line, np.eye(len(line))[-1], np.pad(np.append(C, D), (0, whole - shift - 1)), 0.0


@driver
def _respond(
    u: Array, bounds: Array, poles: Array, residues: Array, delay: float, forced: Array, free: Array
) -> None:
    whole = math.ceil(delay)
    n_modal = min(forced.shape[1], len(poles))
    weights = np.zeros(len(poles), np.complex128)
    for record in range(len(bounds) - 1):
        first, last = bounds[record], bounds[record + 1]
        for k in range(first, last if forced.shape[1] > len(poles) else first):
            forced[k, len(poles)] = u[max(k - whole, first)]
        for mode in range(len(poles)):
            pole = poles[mode]
            for term in range(len(poles)):
                weights[term] = weights[term - 1] * pole if term else residues[mode]
            decay, newer = np.exp(pole), _held(pole, whole - delay)
            older, is_unstable = _held(pole, 1.0) - newer, pole.real > 0
            inverse = 1 / decay if is_unstable else decay
            state = -u[last - 1 if is_unstable else first] / pole if pole != 0 else 0j
            transient = 1 + 0j
            for count in range(last - first):
                k = last - 1 - count if is_unstable else first + count
                push = older * u[max(k - whole, first)] + _TINY
                push += newer * u[min(max(k + 1 - whole, first), last - 1)]
                now = (state - push) * inverse if is_unstable else state
                for term in range(n_modal):
                    forced[k, term] += (weights[term] * now).real
                for term in range(len(poles)):
                    free[k, term] += (weights[term] * transient).real
                state = now if is_unstable else decay * state + push
                transient = transient * inverse + _TINY


@kernel
def _held(pole: complex, time: float) -> complex:
    """Return a mode's state after this long under an input of one."""
    x = pole * time
    return time * (1 + x / 2 * (1 + x / 3 * (1 + x / 4)) if abs(x) < 1e-3 else (np.exp(x) - 1) / x)


class OutputModel(NamedTuple):
    """``y = offset + Σ transfer(u - balance)``, and for each transfer the coefficients of its B."""

    transfers: tuple[Transfer, ...]
    terms: list[Array]
    balance: Array
    offset: float


def as_state_space(outputs: Sequence[OutputModel], delays: Array, wholes: Array) -> StateSpace:
    """Return one system for inputs shifted by `delays`; `wholes` has each pair's whole delay."""
    parts = [
        (output, index, transfer.sampled(terms, int(delays[index]), int(wholes[output, index])))
        for output, model in enumerate(outputs)
        for index, (transfer, terms) in enumerate(zip(model.transfers, model.terms, strict=True))
        if transfer.n_terms
    ]
    n = max(1, sum(len(A) for *_, (A, *_) in parts))
    M, first = np.zeros((n + len(outputs), n + len(delays) + 1)), 0
    M[n:, -1] = [each.offset for each in outputs]
    for output, index, (A, B, C, D) in parts:
        own, first = slice(first, first + len(A)), first + len(A)
        M[own, own], M[n + output, own] = A, C
        for rows, weights in ((own, B), (n + output, D)):
            M[rows, n + index] = weights
            M[rows, -1] -= weights * outputs[output].balance[index]
    return StateSpace.linear(M, n)
