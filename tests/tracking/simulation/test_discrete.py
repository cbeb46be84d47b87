from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose

from neurodyn.errors import DivergenceError
from neurodyn.tracking import simulation as sim
from neurodyn.tracking.simulation import SCHEMES, Noise, Scheme, SylvesterProblem
from neurodyn.zeroing.activations import SignPower
from tests.tracking.simulation.examples import RATES, ROTATION, VALUES, complex_problem, still
from tests.zeroing.golden import GOLDEN

TS = np.arange(2001) / 100
REFERENCE = GOLDEN["discrete"]["schemes"]
every_scheme = pytest.mark.parametrize("name", SCHEMES)


def late_error(run):
    return run.error[len(run.times) // 2 :].max()


@every_scheme
def test_weights_order_and_stability_limit(name):
    scheme, row = SCHEMES[name], REFERENCE[name]
    assert scheme == Scheme(*([float(Fraction(each)) for each in row[key]] for key in "ab"))
    assert scheme.order == row["p"]
    assert scheme.stability_limit == pytest.approx(row["h_max"], abs=1e-6)


@every_scheme
def test_reference_errors_with_each_source_of_derivatives(name):
    exact = REFERENCE[name]["max_error_exact_derivatives"]
    backward = REFERENCE[name]["max_error_backward_difference_order_p"]
    for problem, differences, expected in [
        (SylvesterProblem(*VALUES, derivatives=RATES, vectorized=True), None, exact),
        (ROTATION, None, exact),
        (
            SylvesterProblem(*(f(TS) for f in VALUES), ts=TS, derivatives=[f(TS) for f in RATES]),
            None,
            exact,
        ),
        (SylvesterProblem(*(f(TS) for f in VALUES), ts=TS), None, backward),
        (ROTATION, SCHEMES[name].order, backward),
    ]:
        run = sim.discrete(problem, TS, x0=None, scheme=name, gain=10, differences=differences)
        assert late_error(run) == pytest.approx(expected, rel=1e-3)


@every_scheme
@pytest.mark.parametrize("backward", [False, True])
def test_measured_order(name, backward):
    def error(step, gain):
        options = {"gain": gain, "differences": order if backward else None}
        return late_error(
            sim.discrete(ROTATION, np.arange(0, 16, step), x0=None, scheme=name, **options)
        )

    order = SCHEMES[name].order
    coarse = error(0.02, 5)
    assert np.log2(coarse / error(0.01, 5)) == pytest.approx(order, abs=0.1)
    assert np.log2(coarse / error(0.01, 10)) == pytest.approx(order + 1, abs=0.1)


def test_solve_then_extrapolate_matches_the_reference():
    for points, expected in GOLDEN["discrete"]["solve_then_extrapolate_max_error"].items():
        run = sim.solve_then_extrapolate(ROTATION, TS, points=int(points))
        assert late_error(run) == pytest.approx(expected, rel=3e-3)


def test_first_order_differences_and_noisy_samples_undo_a_high_order():
    options = {"x0": None, "gain": 10}
    spoiled = sim.discrete(ROTATION, TS, scheme="ab4", differences=1, **options)
    assert late_error(spoiled) == pytest.approx(8.9e-4, rel=0.02)
    noise = Noise(coefficients=1e-4)
    euler, ab4 = (
        late_error(sim.discrete(ROTATION, TS, scheme=s, noise=noise, **options))
        for s in ("euler", "ab4")
    )
    assert 5e-4 < euler < 2e-3 < 7e-3 < ab4 < 3e-2


def test_each_x_uses_only_earlier_samples():
    stacks = [f(TS[:50]) for f in VALUES]
    changed = [np.concatenate([stack[:30], 1.1 * stack[30:] + 0.1]) for stack in stacks]
    for simulate in (lambda p: sim.discrete(p, scheme="zead6"), sim.solve_then_extrapolate):
        first, second = (
            simulate(SylvesterProblem(*each, ts=TS[:50])).X for each in (stacks, changed)
        )
        assert_allclose(first[:31], second[:31], atol=1e-13)
        assert np.abs(first[31] - second[31]).max() > 1e-3


def test_short_steps_approach_the_continuous_network_on_complex_data():
    ts, options = np.linspace(0, 1, 1001), {"activation": "power_sigmoid", "gain": sim.PowerGain(1)}
    stepped = sim.discrete(complex_problem(), ts, scheme="ab3", **options)
    assert_allclose(stepped.X, sim.continuous(complex_problem(), ts, **options).X, atol=3e-6)


@pytest.mark.parametrize("case", GOLDEN["chatter"])
def test_euler_chatters_with_the_reference_amplitude(case):
    law = SignPower(case["r"], case["k1"], case["k2"])
    run = sim.discrete(still(1), TS, x0=case["x0"], activation=law)
    assert run.X[-1] * run.X[-2] < 0
    assert run.residual[-1] == pytest.approx(case["euler_cycle_amplitude"], rel=1e-3, abs=0)


@every_scheme
def test_a_gain_just_inside_the_limit_converges_and_one_outside_is_refused(name):
    limit = SCHEMES[name].stability_limit / 0.01
    assert sim.discrete(still(1), TS, x0=1.0, scheme=name, gain=0.95 * limit).residual[-1] < 1e-6
    with pytest.raises(ValueError, match=r"gain \* step"):
        sim.discrete(still(1), TS, x0=1.0, scheme=name, gain=1.01 * limit)


def test_a_start_from_which_euler_would_overflow_is_refused():
    assert sim.discrete(still(1), TS, x0=390.0, activation="sbp").residual[-1] < 1e-4
    with pytest.raises(ValueError, match=r"gain \* step"):
        sim.discrete(still(1), TS, x0=410.0, activation="sbp")


def test_a_runaway_that_could_not_be_foreseen_raises():
    with pytest.raises(DivergenceError, match="diverged at t"):
        sim.discrete(still(1), TS, activation="power_sigmoid", noise=Noise(bias=5e4))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gain": 250}, r"gain \* step is 2.5"),
        ({"gain": 250, "activation": "tunable", "x0": None}, r"gain \* step is 2.5"),
        ({"gain": sim.PowerGain(2)}, r"gain \* step"),
        ({"gain": sim.TerminalGain(1.0)}, r"gain \* step is inf"),
        ({"gain": 10, "integral": 1100}, "integral=1100 is unstable"),
        ({"scheme": "rk4"}, "scheme must be one of"),
        ({"differences": 0}, "differences must be at least 1"),
        ({"ts": [0, 0.1, 0.3]}, "evenly spaced"),
    ],
)
def test_unstable_or_impossible_settings_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        sim.discrete(SylvesterProblem(lambda t: 2 + np.sin(t), 0, 1, ts=TS), **options)


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ((0, 1), (2,), "unstable"),
        ((-1.5, 3, -0.5), (3,), "unstable"),
        ((1,), (2,), "not consistent"),
    ],
)
def test_formulas_that_cannot_work_are_refused(a, b, message):
    with pytest.raises(ValueError, match=message):
        Scheme(a, b)
