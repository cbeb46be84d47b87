"""A job in a worker process meets what it would meet in the caller's."""

import importlib.util
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

import neurodyn as nd

ENDLESS = """
import os, pathlib, time
import neurodyn as nd

def job(k):
    pathlib.Path(f"{os.getpid()}.worker").touch()
    time.sleep(600)

nd.sweep(job, {"k": range(4)}, workers=2)
"""


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.1)
    return condition()


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_the_workers_of_a_killed_sweep_end(tmp_path):
    with subprocess.Popen([sys.executable, "-c", ENDLESS], cwd=tmp_path) as parent:
        started = wait_until(lambda: len(list(tmp_path.glob("*.worker"))) == 2)
        family = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
        ended = wait_until(lambda: not any(map(is_alive, family)), 30)
        for process in filter(is_alive, family):
            process.kill()
    assert started
    assert ended


def import_from(path, monkeypatch):
    """Import a module from a folder that is not on the path."""
    path.write_text("def job(k):\n    return k\n")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, path.stem, module)
    spec.loader.exec_module(module)
    return module


def test_a_job_that_workers_cannot_import_gives_the_cause(tmp_path, monkeypatch):
    module = import_from(tmp_path / "hidden_jobs.py", monkeypatch)
    for function, value in [(module.job, 1), (lambda k: 0, module.job)]:
        with pytest.raises(TypeError, match=r"cannot load .*No module named 'hidden_jobs'"):
            nd.sweep(function, {"k": [value]}, workers=2)


def test_workers_follow_a_change_of_folder_and_of_the_path(tmp_path, monkeypatch):
    nd.sweep(dict, {"k": [1, 2]}, workers=2)
    module = import_from(tmp_path / "later_jobs.py", monkeypatch)
    monkeypatch.syspath_prepend(tmp_path)
    assert nd.sweep(module.job, {"k": [1, 2]}, workers=2).table["result"].tolist() == [1, 2]
    monkeypatch.chdir(tmp_path)
    nd.sweep(lambda k: np.save(k, 0), {"k": ["a", "b"]}, workers=2)
    assert sorted(path.name for path in tmp_path.glob("*.npy")) == ["a.npy", "b.npy"]


def test_large_arrays_arrive_as_ordinary_ones_and_can_be_saved(tmp_path):
    given, outside = np.arange(300_000.0), np.ones(300_000)

    def job(data, k):
        nd.save({"data": data, "outside": outside}, tmp_path / f"{k}.npz")
        return all(type(each) is np.ndarray and each.flags.writeable for each in (data, outside))

    assert nd.sweep(job, {"data": {"x": given}, "k": [0, 1]}, workers=2).table["result"].all()
    assert_array_equal(nd.load(tmp_path / "1.npz")["data"], given)
