import os
import subprocess
import sys

import numba
import pytest

from neurodyn.cli import _rehearsals

PROGRAM = """
import numpy as np, neurodyn as nd
learner = nd.Learner(nd.models.FIR(5), nd.rules.RLS(0.99))
learner.run(np.sin(np.arange(99.0)), np.ones(99)), learner.step(1.0, 2.0)
"""
# The real command, with only one of a feature's rehearsals, since they start from nothing.
COMMAND = """
from neurodyn.cli import _rehearsals, main
_rehearsals.REHEARSALS["learning"] = _rehearsals.REHEARSALS["learning"][1:2]
main(["compile", "learning", "--workers", "1"])
"""


def test_another_process_then_compiles_nothing(tmp_path):
    def python(program):
        settings = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
        command = [sys.executable, "-c", program]
        return subprocess.run(command, env=settings, capture_output=True, text=True, check=True)

    done = python(COMMAND)
    assert str(tmp_path) in done.stdout
    assert "kernels" not in done.stderr
    stored = set(tmp_path.rglob("*"))
    assert python(PROGRAM).stderr == ""
    assert set(tmp_path.rglob("*")) == stored


@pytest.mark.parametrize("feature", _rehearsals.REHEARSALS)
def test_every_feature_is_rehearsed_and_named_in_the_help(cli, feature):
    status, out, _ = cli("compile", feature, "--workers", 1)
    assert (status, out.split()[:2]) == (0, ["Compiled", feature])
    assert feature in cli("compile", "--help").out


def test_an_unknown_feature_is_refused(cli):
    status, _, err = cli("compile", "trakcing")
    assert status == 1
    assert "trakcing" in err
    assert "tracking" in err


def test_a_cache_that_cannot_be_written_is_refused_at_once(cli, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "file"))
    status, _, err = cli("compile")
    assert status == 1
    assert "NUMBA_CACHE_DIR" in err
