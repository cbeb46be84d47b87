import math

import pytest

from neurodyn._parallel import Workers
from neurodyn._threads import blas_threads


@pytest.mark.parametrize("count", [1, 2, None])
def test_results_come_in_the_order_of_the_jobs(count):
    with Workers(count) as workers:
        assert list(workers.map(math.isqrt, range(50))) == [math.isqrt(n) for n in range(50)]


def test_processes_return_every_result():
    with Workers(2, processes=True) as workers:
        assert sorted(workers.map(abs, [-3, 1, -2], ordered=False)) == [1, 2, 3]


def test_jobs_get_one_blas_thread_and_the_setting_is_restored():
    before = blas_threads()
    with Workers(2) as workers:
        assert set(workers.map(lambda _: blas_threads(), range(4))) == {1}
    assert blas_threads() == before


def test_a_cluster_gives_the_local_results():
    distributed = pytest.importorskip("distributed")
    settings = {"processes": False, "protocol": "tcp", "host": "127.0.0.1"}
    with (
        distributed.LocalCluster(n_workers=2, dashboard_address=None, **settings) as cluster,
        Workers(cluster.scheduler_address) as workers,
    ):
        for _ in range(2):
            assert list(workers.map(math.isqrt, [4, 9, 16])) == [2, 3, 4]


def test_a_bad_number_of_workers_is_refused():
    with pytest.raises(ValueError, match="workers must be at least 1"):
        Workers(0)
