"""Where the public data sets are. They belong to their makers, and are not part of the project."""

import os
from pathlib import Path

_BESIDE_CHECKOUT = Path(__file__).parents[2] / "shared" / "data"


def data_path(name: str) -> Path:
    return Path(os.environ.get("NEURODYN_DATA", _BESIDE_CHECKOUT)) / name
