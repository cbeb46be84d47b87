import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import settings

from benchmarks.datasets import data_path
from neurodyn._native.jit import DISABLED
from neurodyn.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# Child processes must import this checkout, whatever is installed.
os.environ["PYTHONPATH"] = str(Path(__file__).parents[1] / "src")

if DISABLED:
    # Kernels test their results for infinity and NaN, and are silent when compiled.
    np.seterr(over="ignore", invalid="ignore")


@pytest.fixture(scope="session")
def data():
    """Give the path of a public data file, or skip the test where it is absent."""

    def find(name):
        if not data_path(name).exists():
            pytest.skip(f"the public data file {name} is absent; set NEURODYN_DATA to its folder")
        return data_path(name)

    return find


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Run the command line in this process."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code or 0, *capsys.readouterr())

    return run
