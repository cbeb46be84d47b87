"""Calls to any number of learning engines, of any types, from one compiled loop.

A tuple of engines would be a new type, to be compiled afresh, for each number of channels and each
model. So an engine is reached through an address, with `call_bound`.
"""

from typing import Any

from neurodyn._checks import Array
from neurodyn._native.calls import Bound
from neurodyn._native.handles import contents, handle
from neurodyn._native.jit import (
    array_type,
    kernel,
    types,
)
from neurodyn._state import copy_memory
from neurodyn.online import (
    Model,
    Rule,
    advance,
    build_engine,
    call_if_present,
    forecast,
    learn,
    predict,
)

# To forecast and change nothing; to forecast and move on; to learn as well; to copy the weights
# into `x`; and to exchange them with it.
PEEK, COAST, LEARN, KEEP, EXCHANGE = range(5)


class Linked:
    """An engine and its address, which is valid while this object lives."""

    def __init__(self, model: Model, rule: Rule) -> None:
        self.model, self.rule = model, rule
        self.engine = build_engine(model, rule)
        # A growing network reads its rule's forgetting here, which no saved state holds.
        call_if_present(model, "review", self.engine)
        self._fresh = copy_memory(self.engine.memory())
        vector, status = array_type(float, 1), array_type(int, 1)
        arguments = types.int64, vector, vector, vector, status
        self._bound = Bound(_operate, handle(self.engine), *arguments)
        self.address = self._bound.address

    def forget(self) -> None:
        """Go back to having seen no sample, which is far quicker than building anew."""
        for name, view in self.engine.memory().items():
            view[...] = self._fresh[name]


def _operate(held: Any, task: int, x: Array, targets: Array, outputs: Array, status: Array) -> None:
    _do_task(held, task, x, targets, outputs, status)


@kernel
def _do_task(held: Any, task: int, x: Array, targets: Array, outputs: Array, status: Array) -> None:
    engine = contents(held)
    if task == LEARN:
        status[0] = learn(engine, x, targets, outputs, True)
    elif task == PEEK:
        predict(engine, x, outputs)
    elif task == COAST:
        forecast(engine, x, outputs)
        advance(engine.model, x, targets, outputs)
    else:
        weights = engine.weights
        for k in range(len(x)):
            x[k], weights[k] = weights[k], x[k] if task == EXCHANGE else weights[k]
