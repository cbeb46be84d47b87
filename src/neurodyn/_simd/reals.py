"""Any contiguous array as a flat run of real numbers, so that one loop serves all of them."""

from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn._jit import array_type, cgutils, lower_builtin, type_callable, types

_FLAT = array_type(np.float64, 1)
_PARTS = {types.float64: 1, types.complex128: 2}


def reals(array: Array) -> Array:
    """Return a flat float64 view of a C-ordered float64 or complex128 array."""
    return array.reshape(-1).view(np.float64)


type_callable(reals)(
    lambda _: lambda array: _FLAT if array.dtype in _PARTS and array.layout == "C" else None
)


@lower_builtin(reals, types.Array)
def _emit_view(context: Any, builder: Any, call: Any, values: Any) -> Any:
    given = context.make_array(call.args[0])(context, builder, values[0])
    view, step = context.make_array(_FLAT)(context, builder), cgutils.intp_t(8)
    context.populate_array(
        view,
        data=builder.bitcast(given.data, view.data.type),
        shape=[builder.mul(given.nitems, cgutils.intp_t(_PARTS[call.args[0].dtype]))],
        strides=[step],
        itemsize=step,
        meminfo=None,
    )
    return view._getvalue()
