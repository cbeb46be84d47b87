"""The limits on memory and on BLAS's threads."""

import contextlib
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import neurodyn as nd
from neurodyn import _memory, _threads

MB = 2**20


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/", {"memory.max": 200 * MB}),
        ("0::/job/step", {"job/memory.max": 200 * MB, "job/step/memory.max": "max"}),
        ("3:cpu:/a\n4:memory:/job", {"memory/job/memory.limit_in_bytes": 200 * MB}),
        ("4:memory:/docker/unseen", {"memory/memory.limit_in_bytes": 200 * MB}),
    ],
)
def test_a_control_groups_limit_counts(own, files, tmp_path, monkeypatch):
    for name, value in {"own": own, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")
    monkeypatch.setattr(_memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(_memory, "_GROUPS", tmp_path)
    assert _memory.memory_limit() == 100 * MB


@pytest.mark.parametrize("granted", [{"MEM_PER_NODE": 200}, {"MEM_PER_CPU": 50, "CPUS_ON_NODE": 4}])
def test_what_slurm_has_granted_counts(granted, monkeypatch):
    monkeypatch.delenv("SLURM_MEM_PER_NODE", raising=False)
    for name, value in granted.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    with pytest.raises(ValueError, match=r"limit here is 0\.1 GiB"):
        _memory.check_fits(101 * MB, "The job", "")


@pytest.mark.skipif(sys.platform != "linux", reason="others do not enforce it")
def test_what_is_left_of_the_address_space_counts():
    program = (
        "import resource, psutil; from neurodyn._memory import memory_limit;"
        "resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**28, -1));"
        "print(memory_limit())"
    )
    assert 120 * MB < int(subprocess.check_output([sys.executable, "-c", program])) <= 128 * MB


def counts():
    """Leave out any BLAS that a package has brought along since neurodyn looked."""
    known = {library.filepath for library in _threads._blas().lib_controllers}
    return {each["num_threads"] for each in threadpool_info() if each["filepath"] in known}


def overlap(read):
    """Let two threads hold the limit, the first to come being the first to go; return each view."""
    first_in, second_in, first_out = (threading.Event() for _ in range(3))

    def first():
        with _threads.single_threaded_blas():
            inside = read()
            first_in.set()
            second_in.wait()
        first_out.set()
        return inside

    def second():
        first_in.wait()
        with _threads.single_threaded_blas():
            inside = read()
            second_in.set()
            first_out.wait()
        return inside

    with ThreadPoolExecutor(2) as pool:
        jobs = pool.submit(first), pool.submit(second)
        inside = [job.result() for job in jobs]
        # The pool's threads are still alive, as they are in a server.
        both = threading.Barrier(2)
        after = list(pool.map(lambda _: (both.wait(), read())[1], range(2)))
        with threadpool_limits(1):
            own = counts()
    return inside, [*after, read()], own


@pytest.fixture
def two_blas_threads():
    counts()  # which loads SciPy's
    # Set from a thread that ends, as threadpoolctl may let only one living thread make changes.
    with ThreadPoolExecutor(1) as pool:
        limits = pool.submit(threadpool_limits, 2, "blas").result()
    if counts() != {2}:
        pytest.skip("this BLAS has no setting for the whole process")
    yield
    with ThreadPoolExecutor(1) as pool:
        pool.submit(limits.restore_original_limits).result()


@pytest.mark.usefixtures("two_blas_threads")
def test_overlapping_holders_leave_the_setting_and_the_users_own_limits():
    assert overlap(counts) == ([{1}] * 2, [{2}] * 3, {1})


def test_a_setting_that_belongs_to_each_thread_is_limited_and_restored_on_each(monkeypatch):
    class Library(threading.local):
        num_threads, filepath = 4, "per-thread"

    @contextlib.contextmanager
    def limit(limits):
        before, library.num_threads = library.num_threads, limits
        yield
        library.num_threads = before

    library = Library()
    controller = SimpleNamespace(lib_controllers=[library], limit=limit)
    monkeypatch.setattr(_threads, "_blas", lambda: controller)
    assert overlap(_threads.blas_threads)[:2] == ([1] * 2, [4] * 3)
    assert _threads.both(_threads.blas_threads, _threads.blas_threads) == (1, 1)


@pytest.mark.usefixtures("two_blas_threads")
def test_solves_from_a_pool_leave_the_setting():
    A, B, C = np.random.default_rng(0).standard_normal((3, 150, 150))
    with ThreadPoolExecutor(3) as pool:
        for X in pool.map(lambda _: nd.solve_sylvester(A, B, C), range(12)):
            np.testing.assert_allclose(A @ X + X @ B, C, atol=1e-8)
        assert counts() == {2}
        with threadpool_limits(1):
            assert counts() == {1}
