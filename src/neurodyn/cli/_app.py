"""Assembles the commands, and turns a user's mistake into one line on stderr."""

import importlib
import os
import pkgutil
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from neurodyn import __version__
from neurodyn.cli import commands

_MISTAKES = (ValueError, TypeError, ArithmeticError, OSError, MemoryError, ModuleNotFoundError)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line, and exit with its status."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _report("warning", message)
        try:
            build_app()(arguments, prog_name="neurodyn")
        except _MISTAKES as error:
            if os.environ.get("NEURODYN_TRACEBACK"):
                raise
            named = isinstance(error, OSError) and error.filename
            _report("error", f"{error.filename}: {error.strerror}" if named else error)  # type: ignore[union-attr]
            sys.exit(1)


def _report(level: str, message: object) -> None:
    print(f"{level}: {' '.join(str(message).split())}", file=sys.stderr)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"neurodyn {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Track time-varying matrix equations, and learn signals and plants."""


def build_app() -> typer.Typer:
    """Return the application, with a command for each module of `commands`."""
    app = typer.Typer(
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for module in pkgutil.iter_modules(commands.__path__):
        app.command(module.name)(
            importlib.import_module(f"{commands.__name__}.{module.name}").command
        )
    return app
