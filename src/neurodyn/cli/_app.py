"""Assembles the commands, and turns a user's mistake into one line on stderr."""

import atexit
import gc
import importlib
import inspect
import io
import logging
import os
import pkgutil
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from neurodyn import __version__
from neurodyn.cli import _commands as commands

_MISTAKES = (ValueError, TypeError, ArithmeticError, OSError, MemoryError, ModuleNotFoundError)
_UsageError: Any = typer.BadParameter.__base__  # which Typer does not export
# What help calls an option's value, unless the option says: by its name, or else by its type.
_VALUE_NAMES: dict[object, str] = {
    **dict.fromkeys(["inputs", "outputs", "desired", "columns", "each"], "COLUMNS"),
    **dict.fromkeys(["out", "plot", "save", "resume", "test", "one_step", "weights"], "FILE"),
    "time": "COLUMN",
    "workers": "N|ADDRESS",
    int: "N",
    list[int]: "N",
    float: "NUMBER",
    Path: "FILE",
}


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line, and exit with its status."""
    if arguments is None:
        _prepare_own_process()
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _report("warning", message)
        try:
            given = sys.argv[1:] if arguments is None else arguments
            status = build_app()(
                arguments if given else ["--help"], prog_name="neurodyn", standalone_mode=False
            )
        except _UsageError as error:
            usage = f"{error.ctx.command_path if error.ctx else 'neurodyn'} --help"
            _report("error", f"{error.format_message()} (see {usage})")
            status = 2
        except _MISTAKES as error:
            if os.environ.get("NEURODYN_TRACEBACK"):
                raise
            named = isinstance(error, OSError) and error.filename
            _report("error", f"{error.filename}: {error.strerror}" if named else error)  # type: ignore[union-attr]
            status = 1
    sys.exit(status or 0)


def _prepare_own_process() -> None:
    # The libraries load some 200,000 lasting objects. Searching those for garbage, as they load and
    # again at exit, would take a third of a short command's time.
    gc.set_threshold(5000, 10, 100)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        # Windows would write a file or a pipe in a code page that lacks most letters.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="replace")
    logging.getLogger("neurodyn").addHandler(_EachNoticeOnce())


class _EachNoticeOnce(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._shown:
            self._shown.add(message)
            _report("note", message)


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
        context_settings={"help_option_names": ["-h", "--help"]},
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for module in pkgutil.iter_modules(commands.__path__):
        command = importlib.import_module(f"{commands.__name__}.{module.name}").command
        _name_values(command)
        app.command(module.name, short_help=command.__doc__.partition("\n")[0])(command)
    return app


def _name_values(command: Callable[..., Any]) -> None:
    for name, parameter in inspect.signature(command).parameters.items():
        kind, *details = get_args(parameter.annotation) or [None]
        kinds = [kind, *get_args(kind)]
        for option in details:
            if isinstance(option, typer.models.OptionInfo) and bool not in kinds:
                known = (_VALUE_NAMES[key] for key in [name, *kinds] if key in _VALUE_NAMES)
                option.metavar = option.metavar or next(known, "NAME")
