import pytest

from tests.networks.examples import NETWORKS
from tests.online.conformance import Conformance


class TestNetworks(Conformance):
    @pytest.fixture(params=["mlp", "narx", "narma", "iir synapses", "forced williams-zipser"])
    def model(self, request):
        return NETWORKS[request.param]
