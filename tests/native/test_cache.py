"""The disk cache, exercised by real processes on a copy of the package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import neurodyn

DRIVER = """
from typing import NamedTuple
import numpy as np
from neurodyn._native.fortran import fortran
from neurodyn._native.jit import generic
from neurodyn.callee import offset

scal = fortran("scal")

class Scaler(NamedTuple):
    values: np.ndarray
    def apply(self, factor):
        scal(len(self.values), factor, self.values, 1)

@generic
def apply(scaler, factor):
    scaler.apply(factor)

def drive(wrapped, factor):
    apply(wrapped.value, factor)
    return wrapped.value.values[1] + offset()
"""
CALLEE = "from neurodyn._native.jit import kernel\n@kernel\ndef offset():\n    return {}\n"
PROGRAM = """
import sys
import numpy as np
from neurodyn._native import jit as _jit
from neurodyn._native.handles import handle
from neurodyn.driver import Scaler, drive
class Foreign(Scaler):
    pass
kind = Foreign if "foreign" in sys.argv else Scaler
wrapped = handle(kind(np.array([1, 2], sys.argv[1])))
value = _jit.compiled(drive, _jit.type_of(wrapped), _jit.types.float64)(wrapped, 3.0)
print(value.real, sum(bool(each.stats.cache_hits) for each in _jit._dispatchers))
"""


@pytest.fixture
def package(tmp_path):
    copy = tmp_path / "neurodyn"
    copy.mkdir()
    for name in ["__init__.py", "_jit.py", "_lazy.py", "_handles.py", "_fortran.py"]:
        shutil.copy(Path(neurodyn.__file__).with_name(name), copy)
    (copy / "driver.py").write_text(DRIVER)
    (copy / "callee.py").write_text(CALLEE.format(1))
    return copy


def start(package, *arguments, **settings):
    environment = {**os.environ, "PYTHONPATH": str(package.parent), "NUMBA_DISABLE_JIT": "0"}
    environment.pop("NUMBA_CACHE_DIR", None)
    command = [sys.executable, "-c", PROGRAM, *arguments]
    return subprocess.Popen(command, env=environment | settings, stdout=subprocess.PIPE, text=True)


def finish(process):
    value, cache_hits = process.communicate()[0].split()
    return float(value), int(cache_hits)


def test_second_process_hits_the_cache_until_a_callee_changes(package):
    assert finish(start(package, "float64")) == (7, 0)
    assert finish(start(package, "float64")) == (7, 2)
    old_files = set(package.rglob("*.nb[ic]"))
    (package / "callee.py").write_text(CALLEE.format(100))
    assert finish(start(package, "float64")) == (106, 0)
    assert old_files
    assert not old_files & set(package.rglob("*.nb[ic]"))


def test_eight_processes_racing_on_a_cold_cache_are_all_right(package):
    dtypes = ["float64", "float32", "complex128", "complex64"]
    racers = [start(package, dtype) for dtype in dtypes * 2]
    assert [finish(racer)[0] for racer in racers] == [7] * 8
    assert [finish(start(package, dtype)) for dtype in dtypes] == [(7, 2)] * 4


def test_a_users_class_is_never_cached(package):
    assert finish(start(package, "float64", "foreign")) == (7, 0)
    assert not list(package.rglob("*.nb[ic]"))


def test_works_with_nowhere_to_write(package):
    # A file in the place of a folder stops even the superuser.
    blocker = package / "__pycache__"
    blocker.touch()
    nowhere = {"HOME": str(blocker), "XDG_CACHE_HOME": str(blocker)}
    assert finish(start(package, "float64", **nowhere)) == (7, 0)


def test_same_answer_without_the_compiler(package):
    assert finish(start(package, "complex128", NUMBA_DISABLE_JIT="1")) == (7, 0)
