"""The disk cache, exercised by real processes on a copy of the package."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numba
import pytest

import neurodyn
from neurodyn._native import cache

DRIVER = """
from typing import NamedTuple
import numpy as np
from neurodyn import callee
from neurodyn._native.jit import generic

class Scaler(NamedTuple):
    values: np.ndarray
    def apply(self, factor):
        self.values[1] *= factor

@generic
def apply(scaler, factor):
    scaler.apply(factor)

def drive(scaler, factor):
    apply(scaler, factor)
    return scaler.values[1] + callee.offset()
"""
CALLEE = '''
from neurodyn._native.jit import kernel
from neurodyn.constants import OFFSETS

@kernel
def offset(sign=1):
    """Return one."""
    return sign * OFFSETS[0]

def unused():
    return 1
'''
PROGRAM = """
import sys
import numpy as np
from neurodyn._native.jit import driver
from neurodyn.feature import Scaler, drive
class Foreign(Scaler):
    pass
kind = Foreign if "foreign" in sys.argv else Scaler
print(driver(drive)(kind(np.array([1, 2], sys.argv[1])), 3).real)
"""
COMPILED, LOADED = (7, True), (7, False)


@pytest.fixture(scope="module")
def warm_package(tmp_path_factory):
    source, copy = Path(neurodyn.__file__).parent, tmp_path_factory.mktemp("warm") / "neurodyn"
    shutil.copytree(source / "_native", copy / "_native")
    for name in ["__init__.py", "_lazy.py", "_checks.py"]:
        shutil.copy(source / name, copy)
    (copy / "feature.py").write_text(DRIVER)
    (copy / "callee.py").write_text(CALLEE)
    (copy / "constants.py").write_text("OFFSETS = (1, 2)")
    assert run(copy) == COMPILED
    return copy


@pytest.fixture
def package(warm_package, tmp_path):
    return Path(shutil.copytree(warm_package, tmp_path / "neurodyn"))


def stored(package):
    return list(package.glob("__pycache__/native/*"))


def start(package, *arguments, **settings):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA")}
    home = str(package.parent / "home")
    environment |= dict.fromkeys(["HOME", "XDG_CACHE_HOME"], home)
    environment |= {"PYTHONPATH": str(package.parent), "PYTHONDONTWRITEBYTECODE": "1", **settings}
    command = [sys.executable, "-c", PROGRAM, *(arguments or ["float64"])]
    pipes = dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen(command, env=environment, text=True, **pipes)


def finish(process):
    """Return the program's answer, and whether it said that it was compiling."""
    out, err = process.communicate()
    assert process.returncode == 0, err
    return float(out), "is compiling" in err


def run(package, *arguments, **settings):
    return finish(start(package, *arguments, **settings))


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_edits_outside_the_kernels_keep_the_code(package):
    edit(package / "callee.py", "Return one.", "Return the first offset.")
    edit(package / "callee.py", "return 1", "return 2")
    edit(package / "feature.py", "@generic", "\n\n# A comment that moves the lines.\n@generic")
    assert run(package) == LOADED


@pytest.mark.parametrize(
    ("file", "old", "new", "answer"),
    [
        ("callee.py", "OFFSETS[0]", "OFFSETS[1]", 8),
        ("callee.py", "sign=1", "sign=-1", 5),
        ("constants.py", "(1,", "(100,", 106),
        ("feature.py", "*=", "+=", 6),
    ],
    ids=["callee", "default", "constant", "method"],
)
def test_an_edit_to_anything_compiled_is_seen(package, file, old, new, answer):
    edit(package / file, old, new)
    assert run(package) == (answer, True)


def test_a_damaged_file_is_compiled_again_and_replaced(package):
    (path,) = stored(package)
    whole = path.read_bytes()
    path.write_bytes(whole[:2000] + bytes(512) + whole[2512:])
    assert [run(package), run(package)] == [COMPILED, LOADED]


def test_another_processor_has_files_of_its_own_with_short_names(package):
    assert run(package, NUMBA_CPU_NAME="generic") == COMPILED
    assert [len(path.name) for path in stored(package)] == [24, 24]
    assert run(package) == LOADED


def test_processes_that_race_on_a_cold_cache_are_all_right(package):
    dtypes = ["int64", "complex128"]
    racers = [start(package, dtype) for dtype in dtypes * 2]
    assert [finish(racer)[0] for racer in racers] == [7] * 4
    assert [run(package, dtype) for dtype in dtypes] == [LOADED] * 2


def test_a_users_class_is_never_cached(package):
    assert run(package, "float64", "foreign") == COMPILED
    assert len(stored(package)) == 1


@pytest.mark.skipif(sys.platform == "win32", reason="the user's cache folder cannot be moved")
def test_a_package_in_a_zip_file_caches_in_the_users_folder(package, tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for path in package.rglob("*.py"):
            archive.write(path, path.relative_to(tmp_path))
    zipped = {"PYTHONPATH": str(tmp_path / "all.zip")}
    assert [run(package, **zipped), run(package, **zipped)] == [COMPILED, LOADED]


def test_the_stock_way_and_plain_python_give_the_same_answer(package):
    stock = {"NEURODYN_STOCK_NUMBA": "1"}
    assert [run(package, **stock)[0], run(package, **stock)] == [7, LOADED]
    assert run(package, NUMBA_DISABLE_JIT="1") == LOADED


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    cache.write("name", bytes(range(200)))
    return tmp_path / "neurodyn"


def refuse(*_):
    raise OSError(28, "No space left on device")


def test_any_damage_is_noticed(folder):
    whole = (folder / "name").read_bytes()
    assert cache.read("name") == bytes(range(200))
    for k in range(len(whole)):
        for damaged in whole[:k], whole[:k] + bytes([whole[k] ^ 1]) + whole[k + 1 :]:
            (folder / "name").write_bytes(damaged)
            assert cache.read("name") is None
    (folder / "other").write_bytes(whole)
    assert cache.read("other") is None


def test_a_full_or_read_only_folder_is_still_read(folder, monkeypatch):
    monkeypatch.setattr(os, "utime", refuse)
    monkeypatch.setattr(Path, "replace", refuse)
    cache.write("new", b"code")
    assert [path.name for path in folder.iterdir()] == ["name"]
    assert (cache.read("name"), cache.read("new")) == (bytes(range(200)), None)


def test_the_files_longest_unused_make_room(folder, monkeypatch):
    monkeypatch.setattr(cache, "_MOST_BYTES", 500)
    cache.write("unused", bytes(200))
    for age, name in enumerate(["name", "unused"]):
        os.utime(folder / name, (age, age))
    cache.read("name")
    cache.write("new", bytes(200))
    assert sorted(path.name for path in folder.iterdir()) == ["name", "new"]
