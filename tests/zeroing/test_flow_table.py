import numpy as np
import pytest

from neurodyn._native.jit import compiled, type_of, types
from neurodyn.zeroing import _flow_table as flow
from neurodyn.zeroing import activations


def look_up_all(table, size, elapsed):
    return (
        flow.flow_size(table, size, elapsed),
        flow.secant_slope(table, size),
        flow.implicit_share(table, size, elapsed),
    )


@pytest.mark.kernels
@pytest.mark.parametrize("name", activations.BY_NAME)
def test_compiled_look_ups_agree_with_the_formula(name):
    law = activations.BY_NAME[name]()
    look_up = compiled(look_up_all, type_of(law.flow_table), types.float64, types.float64)
    assert look_up(law.flow_table, 0.0, 0.1) == (0, 0, 0)
    for size in [1e-30, 1e-4, 0.7, 1.0, 1.3, 2e3]:
        for elapsed in [1e-9, 0.01, 5.0]:
            flowed, slope, share = look_up(law.flow_table, size, elapsed)
            assert flowed == pytest.approx(law.flow(size, elapsed), rel=1e-12, abs=0)
            assert slope * size == pytest.approx(law(size), rel=1e-12, abs=0)
            after = share * size
            assert after + elapsed * law(after) == pytest.approx(size, rel=1e-12, abs=0)


def test_implicit_step_of_a_relay_stops_at_zero():
    table = activations.Custom(np.sign).flow_table
    assert flow.implicit_share(table, 0.1, 0.5) < 1e-200
    assert flow.implicit_share(table, 2.0, 0.5) == pytest.approx(0.75)
