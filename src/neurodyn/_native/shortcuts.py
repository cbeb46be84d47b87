"""The private parts of Numba that are used, here and in `pipeline`, and the test of that.

Each has the stock way behind it, so an unknown release of Numba is slower and no less right.
``NEURODYN_STOCK_NUMBA=1`` takes the stock way on any release.
"""

import os
import pickle
from typing import Any

import numba

TESTED_RELEASES = (0, 61), (0, 68)
"""The first and last release of Numba on which the tests have passed with the shortcuts."""


def _kernel_compiler(*arguments: Any) -> Any:
    from neurodyn._native.pipeline import KernelCompiler  # a warm start has no need of it

    return KernelCompiler(*arguments)


def _kernel_options() -> dict[str, Any]:
    first, last = TESTED_RELEASES
    if os.environ.get("NEURODYN_STOCK_NUMBA") or not first <= numba.version_info.short <= last:
        return {}
    # Reference counting costs several times the arithmetic of a small model.
    return {"_nrt": False, "no_cfunc_wrapper": True, "pipeline_class": _kernel_compiler}


KERNEL_OPTIONS = _kernel_options()
ENABLED = bool(KERNEL_OPTIONS)
DRIVER_OPTIONS = {"no_cfunc_wrapper": True} if ENABLED else {}


def machine_address(result: Any) -> int:
    """Return where a compiled function's machine code starts. It has Numba's own convention."""
    return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)


def payload_address(context: Any, builder: Any, meminfo: Any) -> Any:
    """Emit the address of what a meminfo owns, even in a kernel that has no reference counting."""
    from numba.core.runtime.context import NRTContext

    return NRTContext(context, True).meminfo_data(builder, meminfo)


def dump_result(result: Any) -> bytes | None:
    """Return a compiled function as bytes, or None if it cannot be stored."""
    try:
        from numba.core.serialize import dumps

        return None if result.library.has_dynamic_globals else dumps(result._reduce())
    except Exception:  # on an unknown release, the code is compiled in every process
        return None


def load_result(data: bytes) -> Any:
    """Return the compiled function that `dump_result` stored, or None if that fails."""
    try:
        from numba.core.compiler import CompileResult
        from numba.core.registry import cpu_target
        from numba.core.runtime import rtsys

        target = cpu_target.target_context
        if ENABLED:  # setting up the whole compiler takes longer than loading
            rtsys.initialize(target)
        else:
            target.refresh()
        return CompileResult._rebuild(target, *pickle.loads(data))
    except Exception:
        return None
