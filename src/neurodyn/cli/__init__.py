"""The ``neurodyn`` command line."""

from neurodyn.cli._app import main

__all__ = ["main"]
