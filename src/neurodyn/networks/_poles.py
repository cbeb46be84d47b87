"""Keeping linear feedback loops stable while their coefficients are learnt."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import kernel
from neurodyn._native.tables import table, unpack
from neurodyn.networks._description import Link
from neurodyn.networks._lowering import NetworkLayout

LARGEST_RADIUS = 0.9999

# The contraction is squared at each try, and after this many it has underflowed to zero.
_MOST_TRIES = 24
_MOST_SQUARINGS = 20
_EXPLODED = 1e100


class IirFilter(NamedTuple):
    """A loop ``v(k) = ... + Σ A_delay v(k − delay)`` on `size` units, and its terms."""

    first_term: int
    end_term: int
    size: int
    order: int


class FilterTerm(NamedTuple):
    """One entry of one of a filter's matrices."""

    weight: int
    delay: int
    row: int
    column: int
    negated: int  # a fed-back residual holds minus the output


class IirFilters(NamedTuple):
    """The loops of a network that must stay stable."""

    filters: Array
    terms: Array
    powers: Array  # room for two companion matrices; a filter on one unit needs only a row


def find_filters(layout: NetworkLayout, links: Sequence[Link]) -> IirFilters:
    """Return the loops that links mark as stable. A diagonal link makes one for each unit."""
    filters: list[IirFilter] = []
    terms: list[FilterTerm] = []
    for link in links:
        if link.stable:
            size = 1 if link.is_diagonal else layout.sizes[link.target]
            for own in _terms_of(layout, link, size):
                filters.append(IirFilter(len(terms), len(terms) + len(own), size, max(link.delays)))
                terms += own
    height = max((each.size * each.order for each in filters if each.size > 1), default=1)
    powers = np.zeros((2, height, max((each.size * each.order for each in filters), default=1)))
    return IirFilters(table(IirFilter, filters), table(FilterTerm, terms), powers)


def _terms_of(layout: NetworkLayout, link: Link, size: int) -> list[list[FilterTerm]]:
    units, negated = layout.slots_of(link.target), link.source != link.target
    places = {
        slot: (delay, column % size)
        for delay in link.delays
        for column, slot in enumerate(layout.slots_of(link.source, delay))
    }
    by_filter = defaultdict(list)
    for group in layout.groups:
        if group.slot in units and not group.fixed:
            for member, (position, slot) in itertools.product(
                range(group.size), enumerate(layout.sources_of(group))
            ):
                if slot in places:
                    index, row = divmod(group.slot - units.start + member, size)
                    weight, (delay, column) = group.weight_at + member * group.fan_in, places[slot]
                    by_filter[index].append(
                        FilterTerm(weight + position, delay, row, column, negated)
                    )
    return list(by_filter.values())


@kernel
def stabilize(filters: IirFilters, weights: Array) -> None:
    """Contract the poles of each filter, keeping their angles, until all are within the limit."""
    for index in range(len(filters.filters)):
        first, end, size, order = unpack(filters.filters, index)
        contraction = LARGEST_RADIUS
        for _ in range(_MOST_TRIES):
            if _is_stable(filters, weights, first, end, size, order):
                break
            for term in range(first, end):
                weight, delay, _, _, _ = unpack(filters.terms, term)
                weights[weight] *= contraction**delay
            contraction *= contraction


@kernel
def _is_stable(
    filters: IirFilters, weights: Array, first: int, end: int, size: int, order: int
) -> bool:
    companion, side = filters.powers[0], size * order
    for row in range(side if size > 1 else 1):
        for column in range(side):
            companion[row, column] = 1.0 if row == column + size else 0.0
    for term in range(first, end):
        weight, delay, row, column, negated = unpack(filters.terms, term)
        entry = weights[weight] * (1 / LARGEST_RADIUS) ** delay
        companion[row, (delay - 1) * size + column] = -entry if negated else entry
    if size == 1:
        return _passes_schur_cohn(companion[0], order)
    return _has_small_power(filters.powers, side)


@kernel
def _passes_schur_cohn(a: Array, order: int) -> bool:
    """Tell whether every reflection coefficient is less than one in size. It overwrites `a`."""
    for last in range(order - 1, -1, -1):
        reflection = a[last]
        if not abs(reflection) < 1.0:
            return False
        gain = 1.0 / (1.0 - reflection * reflection)
        for j in range((last + 1) // 2):
            low, high = a[j], a[last - 1 - j]
            a[j] = gain * (low + reflection * high)
            a[last - 1 - j] = gain * (high + reflection * low)
    return True


@kernel
def _has_small_power(powers: Array, side: int) -> bool:
    """Square the first matrix until its norm is below one, which puts all its poles there too."""
    for step in range(_MOST_SQUARINGS):
        power, square, energy = powers[step % 2], powers[1 - step % 2], 0.0
        for i in range(side):
            for j in range(side):
                total = 0.0
                for k in range(side):
                    total += power[i, k] * power[k, j]
                square[i, j] = total
                energy += total * total
        if not 1.0 <= energy < _EXPLODED:
            return energy < 1.0
    return False
