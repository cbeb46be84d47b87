"""Neural dynamics for things that change with time.

Names load on first use, so that importing the package costs nothing and a program pays only for
the parts that it calls.
"""

import importlib
from typing import Any

__version__ = "0.1.0"

_MODULES = {
    "activations": "zeroing.activations",
    "applications": "applications",
    "equations": "equations",
    "forecasting": "forecasting",
    "identification": "identification",
    "io": "io",
    "models": "models",
    "networks": "networks",
    "online": "online",
    "rules": "online.rules",
    "simulation": "tracking.simulation",
    "tracking": "tracking",
    "zeroing": "zeroing",
}
_NAMES = {
    "errors": ["DivergenceError", "SingularEquationError", "AccuracyWarning", "SingularityWarning"],
    "equations": ["solve_sylvester", "solve_lyapunov", "solve_stein", "solve_sylvester_lowrank"],
    "tracking": [
        "DiscreteRiccatiTracker",
        "EquationTracker",
        "GeneralizedSylvesterTracker",
        "InverseTracker",
        "LinearSystemTracker",
        "LyapunovTracker",
        "PseudoInverseTracker",
        "RiccatiTracker",
        "SquareRootTracker",
        "SteinTracker",
        "SylvesterTracker",
    ],
    "online": ["Learner"],
    "forecasting": ["Forecaster"],
    "identification": ["identify"],
    "io": ["save", "load"],
    "sweeping": ["sweep"],
}
_HOMES = {name: home for home, names in _NAMES.items() for name in names}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        value = importlib.import_module(f"{__name__}.{_MODULES[name]}")
    elif name in _HOMES:
        value = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    else:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return sorted([*_MODULES, *_HOMES])
