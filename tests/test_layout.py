"""Imports point down the layout that docs/architecture.md draws."""

import ast
import functools
import importlib
import subprocess
import sys
from pathlib import Path

import pytest

import neurodyn as nd

PACKAGE = Path(nd.__file__).parent
WINGS = [
    ["equations", "zeroing", "tracking"],
    ["equations", "online", "networks", "models", "forecasting", "identification"],
]
TOP = ["io", "plots", "applications", "sklearn", "sweeping", "reproduction", "cli", "__main__"]
PUBLIC_MODULES = {
    "forecasting.scores",
    "forecasting.series",
    "io.problems",
    "online.rules",
    "plots.canvas",
    "plots.zeroing",
    "tracking.simulation",
    "zeroing.activations",
}
SOURCES = [path for path in sorted(PACKAGE.rglob("*.py")) if path != PACKAGE / "__init__.py"]


def part_of(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def is_ground(part):
    return part == "errors" or (part.startswith("_") and part not in TOP)


def may_import(part, other):
    if part == other or is_ground(other):
        return True
    if part in TOP:
        return other not in TOP or TOP.index(other) < TOP.index(part)
    return any(part in wing and other in wing[: wing.index(part)] for wing in WINGS)


@functools.cache
def imports(path):
    return list(walk_imports(path))


def walk_imports(path):
    """Yield each imported module, and whether it is imported only when a function runs."""
    tree = ast.parse(path.read_text(encoding="utf-8"))
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    deferred = {node for function in functions for node in ast.walk(function)}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            yield from ((f"{node.module}.{alias.name}", node in deferred) for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from ((alias.name, node in deferred) for alias in node.names)


def test_imports_point_down():
    upward = []
    for path in SOURCES:
        for module, deferred in imports(path):
            package, _, other = module.partition(".")
            other = other.partition(".")[0]
            # A result's plot method is the one way up.
            is_plot_method = deferred and other == "plots"
            if package == "neurodyn" and not (is_plot_method or may_import(part_of(path), other)):
                upward.append(f"{path.relative_to(PACKAGE)} imports {module}")
    assert not upward


def test_only_the_native_folder_knows_the_compiler():
    native = {"numba", "llvmlite", "ctypes"}
    users = {path for path in SOURCES for name, _ in imports(path) if name.split(".")[0] in native}
    assert {part_of(path) for path in users} == {"_native"}


def module_of(path):
    return ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__")


def is_private(module):
    return any(name.startswith("_") for name in module.split("."))


def test_every_other_module_is_private():
    inner = {module_of(path) for path in SOURCES if "." in module_of(path)}
    assert {module for module in inner if not is_private(module)} == PUBLIC_MODULES


def test_a_package_takes_nothing_private_from_another():
    taken = [
        f"{path.relative_to(PACKAGE)} imports {name}"
        for path in SOURCES
        for name, _ in imports(path)
        if name.startswith("neurodyn.") and (other := name.split(".")[1]) != part_of(path)
        if is_private(name) and not is_ground(other)
    ]
    assert not taken


@pytest.mark.parametrize(
    "path",
    [path for path in PACKAGE.rglob("__init__.py") if "lazy_names(" in path.read_text("utf-8")],
    ids=lambda path: path.parent.name,
)
def test_a_lazy_package_has_the_names_that_type_checkers_see(path):
    package = importlib.import_module(f"neurodyn.{module_of(path)}".removesuffix(".__init__"))
    block = next(node for node in ast.parse(path.read_text("utf-8")).body if type(node) is ast.If)
    seen = {}
    exec(compile(ast.Module(block.body, []), path, "exec"), {}, seen)
    tables = [ast.literal_eval(table.value) for table in block.orelse[0].value.keywords]
    names = " ".join(names for table in tables for names in table.values()).split()
    assert {name: package.__getattr__(name) for name in names} == seen


def test_the_library_loads_no_heavy_or_optional_package():
    program = (
        "import sys, neurodyn as nd; assert 'numpy' not in sys.modules;"
        "nd.SylvesterTracker, nd.solve_sylvester, nd.Learner, nd.Forecaster, nd.identify, nd.load;"
        "print(*{'pandas', 'matplotlib', 'sklearn', 'control', 'dask'} & set(sys.modules))"
    )
    assert not subprocess.check_output([sys.executable, "-c", program]).strip()


@pytest.mark.parametrize("name", nd.__all__)
def test_each_public_name_loads_and_is_documented(name):
    assert getattr(nd, name).__doc__
