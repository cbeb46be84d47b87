import math

import pytest
from pytest import approx  # noqa: PT013

from neurodyn.zeroing import activations, bias_response, matched_gain, white_noise_response
from tests.zeroing.golden import GOLDEN, LAWS


@pytest.mark.parametrize("case", GOLDEN["znn"])
def test_settling_times_and_bounds(case):
    e0 = GOLDEN["znn"][case]["e0"]
    for name, expected in GOLDEN["znn"][case]["activations"].items():
        law = LAWS[name]
        assert law.settling_time(e0) == approx(expected["settling_time"] or math.inf, rel=1e-11)
        assert law.settling_time(e0, 1, 1e-6) == approx(expected["time_max_residual_1e-6"], 1e-11)
        if "bound" in expected:
            assert law.settling_bound(e0, sharp=name != "sbp") == approx(expected["bound"], 1e-13)


def test_worst_settling_times():
    for name, expected in GOLDEN["settling_supremum"].items():
        assert LAWS[name].settling_time(math.inf) == approx(expected, rel=1e-11)


def test_corrected_bound_holds_where_the_printed_one_fails():
    case, law = GOLDEN["printed_theorem_3_7_counterexample"], LAWS["tunable"]
    assert case["printed"] < law.settling_time(case["e0"]) == approx(case["exact"], rel=1e-11)
    assert law.settling_bound(case["e0"]) == approx(case["corrected"], rel=1e-13)


def test_gains_for_a_deadline():
    case, law = GOLDEN["deadline_design"], LAWS["tunable"]
    e0, deadline = case["e0"], case["deadline"]
    assert law.gain_for_deadline(deadline, e0) == approx(case["gamma_tunable_exact"], rel=1e-11)
    assert law.settling_bound(e0) / deadline == approx(case["gamma_tunable_bound"], rel=1e-13)
    assert law.settling_bound() / deadline == approx(case["gamma_tunable_any_start"], rel=1e-13)
    assert LAWS["sbp"].settling_bound(e0, sharp=False) / deadline == approx(case["gamma_sbp_bound"])


@pytest.mark.parametrize("e0", [1, 3])
def test_settling_times_at_equal_effort(e0):
    matches = {"gamma1": "gain", "equal_F1": "unit", "equal_peak": "peak", "equal_energy": "energy"}
    for name, row in GOLDEN["time_to_1e-6_at_equal_effort"][f"e0={e0}"].items():
        for column, expected in row.items():
            gain = matched_gain(LAWS[name], matches[column], e0=e0)
            assert LAWS[name].settling_time(e0, gain, 1e-6) == approx(expected, rel=1e-9)


@pytest.mark.parametrize("name", GOLDEN["noise"])
def test_responses_to_noise(name):
    law, row = LAWS[name], GOLDEN["noise"][name]
    assert white_noise_response(law, 0.1) == approx((row["white_rms"], row["white_effort"]), 1e-5)
    for match, column in [("unit", "white_rms_equal_F1"), ("noise", "white_rms_equal_effort")]:
        gain = matched_gain(law, match, white=0.1)
        assert white_noise_response(law, 0.1, gain).residual == approx(row[column], rel=1e-5)
    assert bias_response(law, -0.1) == approx(-row["bias"], rel=1e-9)


def test_a_bias_can_outrun_a_saturating_law():
    assert bias_response(activations.BipolarSigmoid(), 2.0) == math.inf


@pytest.mark.parametrize("case", GOLDEN["chatter"])
def test_settling_times_of_the_chattering_example(case):
    law = activations.SignPower(case["r"], case["k1"], case["k2"])
    assert law.settling_time(case["x0"]) == approx(case["settling_time"], rel=1e-11)
