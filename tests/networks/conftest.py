import pytest

from tests.networks.examples import NETWORKS, Case


@pytest.fixture(params=NETWORKS)
def case(request):
    return Case(NETWORKS[request.param])
