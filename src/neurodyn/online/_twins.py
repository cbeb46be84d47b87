"""Outputs that weigh the same features, and so can share what a rule learns from those alone.

While that part of the rule's state is the same in every block, only the first block keeps it up,
and the others `follow`. It is copied out to them as soon as they are to differ, as when only some
targets are missing, so the results are those of separate blocks.
"""

from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import kernel, specialize
from neurodyn._native.lanes import short_loop
from neurodyn.online._contracts import call_if_present, optional


@optional
def must_part(rule: Any) -> bool:
    """Tell whether the next update of the common state could differ from block to block."""
    return call_if_present(rule, "must_part")


def follow(rule: Any, block: int, weights: Array, jacobian: Array, errors: Array) -> None:
    """Do `update` right after that of the first block, leaving the common state alone."""
    getattr(rule, "follow", rule.update)(block, weights, jacobian, errors)


@specialize(follow)
def _compile_follow(rule: Any, *rest: Any) -> Any:
    return getattr(rule.instance_class, "follow", rule.instance_class.update)


class Twins(NamedTuple):
    """The bits of the arrays that a rule's `common` lists, with a row for each block."""

    states: tuple[Array, ...]
    joined: Array

    def join(self, rule: Any, targets: Array) -> bool:
        """Tell whether the first block will lead on this sample; if not, each has its own state."""
        allowed = not must_part(rule)
        for i in range(len(targets)):
            short_loop()
            allowed &= targets[i] == targets[i]
        if self.joined[0] != allowed:
            self.joined[0] = _match(self.states, not allowed) and allowed
        return self.joined[0]

    def catch_up(self, engine: Any, targets: Array) -> None:
        """Update the blocks that follow."""
        for block in range(1, len(targets) * self.joined[0]):
            errors = engine.errors[block]
            errors[0] = targets[block] - engine.fed_back[block]
            follow(engine.rule, block, engine.blocks[block], engine.block_jacobians[0], errors)

    def part(self) -> None:
        """Give each block its state, for Python to read or replace."""
        for state in self.states if self.joined[0] else ():
            state[1:] = state[0]
        self.joined[0] = False


@kernel
def _match(states: tuple[Array, ...], by_copying: bool) -> bool:
    """Tell whether all blocks equal the first, or make them."""
    for index in range(len(states)):
        state = states[index]
        for block in range(1, len(state)):
            for i in range(state.shape[1]):
                short_loop()  # this seldom runs, and unrolling it would take long to compile
                if by_copying:
                    state[block, i] = state[0, i]
                elif state[block, i] != state[0, i]:
                    return False
    return True


def twins_of(rule: Any) -> Twins | None:
    """Return the twins of a rule's kernel, if it has any state in common."""
    common = call_if_present(rule, "common") or []
    states = tuple(each.reshape(len(each), -1).view(np.int64) for each in common if each.size)
    return Twins(states, np.zeros(1, bool)) if states else None
