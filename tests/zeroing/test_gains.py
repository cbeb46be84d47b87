import numpy as np
import pytest
from scipy.integrate import quad

from neurodyn.zeroing._gains import PowerGain, TerminalGain, as_gain


@pytest.mark.parametrize(
    "gain",
    [
        2.5,
        PowerGain(1.5),
        PowerGain(2, cap=4),
        TerminalGain(2.0, 3, cap=9),
        lambda t: 2 + np.sin(t),
    ],
)
def test_integral_of_each_gain_law(gain):
    law, times = as_gain(gain), np.array([0.0, 0.3, 1.9, 6.0])
    expected = [quad(lambda t: float(law(np.array(t))), 0, end, epsrel=1e-11)[0] for end in times]
    np.testing.assert_allclose(law.integral(times), expected, rtol=1e-8, atol=1e-15)


def test_impossible_gains_are_refused():
    with pytest.raises(ValueError, match="gain must be above 0"):
        as_gain(-1.0)
    with pytest.raises(ValueError, match="cap must be above"):
        TerminalGain(1.0, k=2, cap=1)
    with pytest.raises(ValueError, match=r"gain is -1\.0 at 2"):
        as_gain(lambda t: 1 - t)(np.array([0.0, 2.0]))
