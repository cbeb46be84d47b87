"""Sweeps on a real Dask cluster of processes, started here on the loopback interface."""

import os
import signal
import socket
import threading
import time

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import neurodyn as nd
from neurodyn._parallel import Workers
from tests.sweeping.test_workers import import_from

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def cluster():
    import dask

    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 1}),
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as started,
    ):
        yield started


def test_killing_a_worker_midway_changes_nothing(cluster, tmp_path):
    data, home = np.random.default_rng(0).standard_normal((200, 200)), os.getpid()
    hostage = tmp_path / "hostage"

    def job(power, seed):
        if (power, seed) == (2, 0) and os.getpid() != home and not hostage.exists():
            hostage.write_text(f"{os.getpid()}\n")
            time.sleep(100)
        noise = np.random.default_rng(seed).standard_normal(data.shape)
        return np.linalg.norm(np.linalg.matrix_power(data + noise, power))

    def kill_the_hostage():
        while not (hostage.exists() and hostage.read_text().endswith("\n")):
            time.sleep(0.05)
        os.kill(int(hostage.read_text()), signal.SIGKILL)

    shares = []

    def watch(done):
        shares.append(done)
        if len(shares) == 1:
            kill_the_hostage()

    grid = {"power": [1, 2, 3]}
    remote = nd.sweep(job, grid, seeds=6, workers=cluster.scheduler_address, progress=watch)
    assert_frame_equal(
        remote.table, nd.sweep(job, grid, seeds=6, workers=1).table, check_exact=True
    )
    assert len(shares) == 18


def test_a_job_that_kills_every_worker_loses_only_its_own_row(cluster):
    with pytest.warns(UserWarning, match="1 of 4 jobs failed"):
        result = nd.sweep(
            lambda k: os._exit(1) if k == 1 else k,
            {"k": range(4)},
            workers=cluster.scheduler_address,
        )
    assert result.table["result"].dropna().tolist() == [0, 2, 3]


def test_what_cannot_reach_the_clusters_workers_is_explained(cluster, tmp_path, monkeypatch):
    job, lock = import_from(tmp_path / "hidden_jobs.py", monkeypatch).job, threading.Lock()
    with pytest.raises(TypeError, match=r"cannot load .*No module named 'hidden_jobs'"):
        nd.sweep(job, {"k": [1, 2]}, workers=cluster.scheduler_address)
    with pytest.raises(TypeError, match="cannot be pickled"):
        nd.sweep(lambda k: lock.locked(), {"k": [1]}, workers=cluster.scheduler_address)


def test_more_jobs_than_are_kept_under_way_all_run(cluster):
    table = nd.sweep(lambda seed: seed, seeds=200, workers=cluster.scheduler_address).table
    assert table["result"].tolist() == list(range(200))


def test_workers_that_are_neither_number_nor_address_are_refused_at_once():
    with pytest.raises(ValueError, match=r"workers must be a number .* but it is 'two'"):
        Workers("two")


def test_an_address_where_no_scheduler_answers_is_named(cli, monkeypatch, tmp_path):
    monkeypatch.setattr("neurodyn._cluster._CONNECT_SECONDS", 0.3)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))  # and never listens
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(ConnectionError, match=f"No Dask scheduler answers at '{address}'"):
            nd.sweep(lambda k: k, {"k": [1]}, workers=address, journal=tmp_path / "rows")
        options = ["--workers", address, "--out", tmp_path / "t.csv"]
        status, _, err = cli("sweep", "track", "example-4.1", *options)
    assert (status, len(err.splitlines())) == (1, 1)
    assert address in err
    assert not list(tmp_path.iterdir())
