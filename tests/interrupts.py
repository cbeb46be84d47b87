"""Ctrl-C at a chosen moment."""

import gc
import itertools
import sys


def interrupted(call, moment):
    """Raise KeyboardInterrupt at one of the moments when Python looks for signals; count them."""
    count = itertools.count()

    def watch(frame, event, _):
        # Closing an unfinished expression shows as a call, but runs no code that looks for signals.
        if event == "call" and frame.f_code.co_name == "<genexpr>":
            return
        if event in ("call", "c_return") and next(count) == moment:
            raise KeyboardInterrupt

    gc.disable()  # Python drops what a finaliser raises
    try:
        sys.setprofile(watch)
        call()
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
        gc.enable()
    return next(count)
