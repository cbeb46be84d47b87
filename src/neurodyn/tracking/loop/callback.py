"""Lets the compiled loop call Python, and carries exceptions back across it."""

import ctypes
from collections.abc import Callable

import numpy as np


class Callback:
    """A function with an `address` for `call_back`, which gives 0 unless the function raised."""

    def __init__(self, function: Callable[[], object]) -> None:
        # A list and not self, so that no reference cycle keeps large arrays alive.
        errors: list[BaseException] = []

        def guarded() -> int:
            try:
                with np.errstate(all="ignore"):  # the loop itself notices what is not finite
                    function()
            except BaseException as error:
                errors.append(error)
                return 1
            return 0

        self._errors = errors
        self._pointer = ctypes.CFUNCTYPE(ctypes.c_int64)(guarded)
        self.address = ctypes.cast(self._pointer, ctypes.c_void_p).value or 0

    def reraise(self) -> None:
        """Raise what the function raised since this was last called, if anything."""
        if self._errors:
            error = self._errors[0]
            self._errors.clear()
            raise error
