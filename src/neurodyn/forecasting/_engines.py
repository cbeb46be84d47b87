"""Calls to any number of learning engines, of any types, from one compiled loop.

A tuple of engines would be a new type, to be compiled afresh, for each number of channels and each
model. So an engine is reached through two addresses: that of its code, and that of its data.
"""

import functools
import weakref
from typing import Any

from neurodyn._calling import address_of, call_at
from neurodyn._checks import Array
from neurodyn._handles import contents, handle
from neurodyn._jit import (
    DISABLED,
    array_type,
    cgutils,
    compiled,
    intrinsic,
    kernel,
    specialize,
    type_of,
    types,
)
from neurodyn.online.contracts import Model, Rule, advance, call_if_present
from neurodyn.online.engine import build_engine, forecast, learn, peek
from neurodyn.online.memory import copy_memory

# To forecast and change nothing; to forecast and move on; to learn as well; to copy the weights
# into `x`; and to exchange them with it.
PEEK, COAST, LEARN, KEEP, EXCHANGE = range(5)

_uncompiled: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class Linked:
    """An engine and its two addresses, which are valid while this object lives."""

    def __init__(self, model: Model, rule: Rule) -> None:
        self.model, self.rule = model, rule
        self.engine = build_engine(model, rule)
        # A growing network reads its rule's forgetting here, which no saved state holds.
        call_if_present(model, "review", self.engine)
        self._fresh = copy_memory(self.engine.memory())
        self._held = handle(self.engine)
        self.code, locate = _entry_points(type_of(self._held))
        if DISABLED:
            self.data = id(self._held)
            _uncompiled[self.data] = self._held
        else:
            self.data = locate(self._held)

    def forget(self) -> None:
        """Go back to having seen no sample, which is far quicker than building anew."""
        for name, view in self.engine.memory().items():
            view[...] = self._fresh[name]


@functools.cache
def _entry_points(held: Any) -> tuple[int, Any]:
    vector, status = array_type(float, 1), array_type(int, 1)
    code = address_of(_operate, held, types.int64, vector, vector, vector, status)
    return code, compiled(_locate, held)


def operate(
    code: int, data: int, task: int, x: Array, targets: Array, outputs: Array, status: Array
) -> None:
    """Have the engine at these addresses do a task. Learning leaves its outcome in `status`."""
    call_at(code, _uncompiled[data], task, x, targets, outputs, status)


@specialize(operate)
def _compile_operate(*_: Any) -> Any:
    return lambda code, data, task, x, targets, outputs, status: call_at(
        code, _as_pointer(data), task, x, targets, outputs, status
    )


def _operate(held: Any, task: int, x: Array, targets: Array, outputs: Array, status: Array) -> None:
    _do_task(held, task, x, targets, outputs, status)


@kernel
def _do_task(held: Any, task: int, x: Array, targets: Array, outputs: Array, status: Array) -> None:
    engine = contents(held)
    if task == LEARN:
        status[0] = learn(engine, x, targets, outputs, True)
    elif task == PEEK:
        peek(engine, x, outputs)
    elif task == COAST:
        forecast(engine, x, outputs)
        advance(engine.model, x, targets, outputs)
    else:
        weights = engine.weights
        for k in range(len(x)):
            x[k], weights[k] = weights[k], x[k] if task == EXCHANGE else weights[k]


def _locate(held: Any) -> int:
    return _as_integer(held)


# To machine code, a handle is a single pointer.
@intrinsic
def _as_integer(_: Any, held: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(builder.extract_value(values[0], 0), cgutils.intp_t)

    return types.intp(held), generate


@intrinsic
def _as_pointer(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], cgutils.voidptr_t)

    return types.voidptr(address), generate
