"""Where the public data sets are. They belong to their makers, and are not part of the project."""

import os
from pathlib import Path

import pandas as pd
from scipy.io import loadmat

_BESIDE_CHECKOUT = Path(__file__).parents[2] / "shared" / "data"


def data_path(name: str) -> Path:
    return Path(os.environ.get("NEURODYN_DATA", _BESIDE_CHECKOUT)) / name


def battery_log(name):
    path = data_path(f"logs/battery/{name}.mat")
    rows = loadmat(path, squeeze_me=True, struct_as_record=False)["meas"]
    return pd.Series(rows.Current, rows.Time), pd.Series(rows.Voltage, rows.Time)
