"""Keeping IIR filters stable while their coefficients are learnt."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._jit import kernel
from neurodyn.networks._lanes import table, unpack
from neurodyn.networks._wiring import Layout
from neurodyn.networks.parts import Link

LARGEST_RADIUS = 0.9999

# The contraction is squared at each try, and after this many it has underflowed to zero.
_MOST_TRIES = 24


class Filter(NamedTuple):
    """The range of one filter's terms, and its longest delay."""

    first_term: int
    end_term: int
    order: int


class Term(NamedTuple):
    """One coefficient ``a`` of ``v(k) = ... + a v(k − delay)``."""

    weight: int
    delay: int
    negated: int  # a fed-back residual holds minus the output


class Filters(NamedTuple):
    """The filters of a network that must stay stable."""

    filters: Array
    terms: Array
    coefficients: Array  # scratch, by delay


def find_filters(layout: Layout, links: Sequence[Link]) -> Filters:
    """Return the filters that links mark as stable."""
    marked = {}
    residuals = {entry.slot for entry in layout.feedback}
    for link in links:
        for delay in link.delays if link.stable else ():
            units, past = layout.slots_of(link.target), layout.slots_of(link.source, delay)
            negated = layout.slots[link.source, 0] in residuals
            marked.update(dict.fromkeys(zip(units, past, strict=True), (delay, negated)))
    filters: list[Filter] = []
    terms: list[Term] = []
    for group in layout.groups:
        # A unit with a diagonal link is alone in its group.
        own = [
            Term(group.weight_at + position, *marked[group.slot, source])
            for position, source in enumerate(layout.sources_of(group))
            if (group.slot, source) in marked and not group.fixed
        ]
        if own:
            filters.append(Filter(len(terms), len(terms) + len(own), max(t.delay for t in own)))
            terms += own
    scratch = np.zeros(1 + max((term.delay for term in terms), default=0))
    return Filters(table(Filter, filters), table(Term, terms), scratch)


@kernel
def stabilize(filters: Filters, weights: Array) -> None:
    """Contract the poles of each filter, keeping their angles, until all are within the limit."""
    for index in range(len(filters.filters)):
        first, end, order = unpack(filters.filters, index)
        contraction = LARGEST_RADIUS
        for _ in range(_MOST_TRIES):
            if _is_stable(filters, weights, first, end, order):
                break
            for term in range(first, end):
                weight, delay, _ = unpack(filters.terms, term)
                weights[weight] *= contraction**delay
            contraction *= contraction


@kernel
def _is_stable(filters: Filters, weights: Array, first: int, end: int, order: int) -> bool:
    """Apply the Schur–Cohn test: every reflection coefficient must be less than one in size."""
    a = filters.coefficients
    for delay in range(order + 1):
        a[delay] = 0.0
    for term in range(first, end):
        weight, delay, negated = unpack(filters.terms, term)
        a[delay] = (1 - 2 * negated) * weights[weight] * (1 / LARGEST_RADIUS) ** delay
    for degree in range(order, 0, -1):
        reflection = a[degree]
        if not abs(reflection) < 1.0:
            return False
        gain = 1.0 / (1.0 - reflection * reflection)
        for j in range(1, degree // 2 + 1):
            low, high = a[j], a[degree - j]
            a[j], a[degree - j] = gain * (low + reflection * high), gain * (high + reflection * low)
    return True
