"""Writes reference.md from the docstrings and the commands' own help. `make docs` runs it."""

import importlib
import inspect
from pathlib import Path

import typer

import neurodyn as nd
from neurodyn.cli._app import build_app

MODULES = [
    "equations",
    "tracking",
    "activations",
    "zeroing",
    "simulation",
    "online",
    "models",
    "rules",
    "networks",
    "forecasting",
    "identification",
    "applications",
    "sweeping",
    "sklearn",
    "io",
]


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("``", "`").replace("|", "\\|")


def _summary(thing: object) -> str:
    return _cell((inspect.getdoc(thing) or "").partition("\n\n")[0])


def _call(name: str, thing: object) -> str:
    if inspect.isclass(thing) and issubclass(thing, BaseException | int):
        return name
    arguments = []
    for each in inspect.signature(thing).parameters.values():  # type: ignore[arg-type]
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        arguments.append(stars + each.name + ("" if each.default is each.empty else "="))
    return f"{name}({', '.join(arguments)})"


def _names(title: str, module: object, skip: set[str]) -> list[str]:
    lines = [f"### {title}", "", "| Name | Purpose |", "|---|---|"]
    for name in sorted(set(module.__all__) - skip, key=str.lower):  # type: ignore[attr-defined]
        thing = getattr(module, name)
        if inspect.isclass(thing) or inspect.isfunction(thing):
            lines.append(f"| `{_call(name, thing)}` | {_summary(thing)} |")
    return [*lines, ""]


def _commands() -> list[str]:
    lines = []
    for name, command in typer.main.get_command(build_app()).commands.items():  # type: ignore[attr-defined]
        lines += [f"### neurodyn {name}", "", _summary(command.callback), ""]
        lines += ["| Argument | Meaning |", "|---|---|"]
        for each in command.params:
            label = each.opts[0] if each.opts[0].startswith("-") else each.opts[0].upper()
            lines.append(f"| `{label}` | {_cell(each.help or '')} |")
        lines.append("")
    return lines


def reference() -> str:
    """Return the page."""
    lines = [
        "# Reference",
        "",
        "Every command and public name. For details, use `--help` or `help(name)`.",
        "An argument that ends in `=` is optional. `make docs` writes this page.",
        "",
        "## Commands",
        "",
        *_commands(),
        "## Python",
        "",
        *_names("nd", nd, set()),
    ]
    for name in MODULES:
        module = getattr(nd, name, None) or importlib.import_module(f"neurodyn.{name}")
        lines += _names(f"nd.{name}", module, set(nd.__all__))
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(reference(), encoding="utf-8")
