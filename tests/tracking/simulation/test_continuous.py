import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp

from neurodyn.errors import SingularEquationError, SingularityWarning
from neurodyn.tracking import simulation as sim
from neurodyn.tracking.simulation import Noise, SylvesterProblem
from tests.tracking.simulation.examples import (
    PROBLEMS,
    ROTATION,
    SOLUTIONS,
    VALUES,
    complex_problem,
)
from tests.zeroing.golden import GOLDEN, LAWS


@pytest.mark.parametrize("case", GOLDEN["znn"])
def test_reference_paths(case):
    golden, example = GOLDEN["znn"][case], case[:4]
    ts = np.array([0, *golden["times"]])
    for name, expected in golden["activations"].items():
        run = sim.continuous(PROBLEMS[example], ts, x0=golden["X0"], activation=LAWS[name])
        errors = [golden["error_at_0"], *expected["error_fro"]]
        assert_allclose(run.exact, SOLUTIONS[example](ts), atol=1e-13)
        assert_allclose(run.error, errors, rtol=1e-9, atol=1e-12)
        assert_allclose(run.X[2], expected["X_at_0.5"], rtol=1e-9)
        assert_allclose(run.E[0] * (1 if example == "ex41" else -1), golden["E0"], atol=1e-15)
        assert not run.crossed.any()
        assert run.settling_time == pytest.approx(expected["settling_time"] or np.inf)


@pytest.mark.parametrize("case", GOLDEN["gradient_network_error_at_t10"])
def test_gradient_network_lags_by_the_reference_error(case):
    example, gain = case.split("_gamma")
    run = sim.gradient_network(PROBLEMS[example], [0, 10], gain=float(gain))
    assert run.error[-1] == pytest.approx(GOLDEN["gradient_network_error_at_t10"][case], rel=1e-6)


def test_gradient_network_descends_on_complex_data():
    problem = complex_problem()
    frozen = SylvesterProblem(*(stack[0] for stack in problem.values(np.ones(1))))
    assert sim.gradient_network(frozen, [0, 20]).error[-1] < 1e-9


@pytest.mark.parametrize(
    "options",
    [
        {"activation": "power_sigmoid", "gain": 3.0},
        {"activation": "sbp", "gain": sim.PowerGain(1.5, cap=2)},
        {"activation": np.arcsinh, "gain": lambda t: 2 + np.cos(3 * t)},
        {"activation": "bipolar_sigmoid", "gain": 2.0, "integral": 5.0},
        {
            "activation": "tunable",
            "gain": 0.3,
            "integral": (3.0, 1.0),
            "bias": lambda t: 1 - 2j * t,
        },
    ],
)
def test_network_agrees_with_its_right_hand_side_integrated_by_scipy(options):
    problem, ts, x0 = complex_problem(), np.linspace(0, 0.8, 3), np.full((3, 2), 1 - 1j)
    sums = np.zeros(6 * np.size(options.get("integral", [])))
    velocity = sim.right_hand_side(problem, **options)
    path = solve_ivp(velocity, (0, 0.8), np.append(x0, sums), "DOP853", ts, rtol=1e-10, atol=1e-11)
    others = {key: value for key, value in options.items() if key != "bias"}
    run = sim.continuous(problem, ts, x0=x0, noise=Noise(bias=options.get("bias", 0)), **others)
    assert_allclose(run.X.reshape(3, 6), path.y[:6].T, atol=2e-8)


def test_samples_serve_as_well_as_functions():
    ts = np.linspace(0, 2, 201)
    recorded = SylvesterProblem(*(f(ts) for f in VALUES), ts=ts)
    assert_array_equal(sim.continuous(recorded).X, sim.continuous(ROTATION, ts).X)
    between = ts[:-1] + 0.003
    assert_allclose(
        sim.continuous(recorded, between).X, sim.continuous(ROTATION, between).X, atol=1e-8
    )
    slopes = [sim.right_hand_side(each)(0.777, np.ones((2, 2))) for each in (recorded, ROTATION)]
    assert_allclose(*slopes, atol=1e-6)
    with pytest.raises(ValueError, match=r"not known at t = 2\.5"):
        sim.continuous(recorded, [0, 2.5])


def test_deadline_and_predefined_time_laws_settle_on_time():
    ts = 5 + np.array([0, 0.25, 0.5, 1.0])
    for options in [
        {"activation": "tunable", "deadline": 0.5},
        {"activation": "predefined_power", "gain": 2.0},
        {"activation": "predefined_exponential", "gain": 2.0},
        {"gain": sim.TerminalGain(0.5)},
    ]:
        run = sim.continuous(ROTATION, ts, x0=30.0, **options)
        assert 0.25 < run.settling_time <= 0.5 + 1e-12
        assert run.error[1] > 1e-3 > 1e-13 > run.error[2:].max()
    assert sim.continuous(ROTATION, ts, deadline=0.5).residual[2] < 1e-9
    assert sim.continuous(ROTATION, ts, x0=None, deadline=0.5).error.max() < 1e-13


def test_varying_gains_follow_their_closed_forms():
    ts = np.linspace(0, 1.9, 20)
    rising = sim.continuous(ROTATION, ts, gain=sim.PowerGain(p=2)).residual
    assert_allclose(rising, rising[0] * np.exp(-(ts**3) / 3 - 2 * ts), rtol=1e-10)
    terminal = sim.continuous(ROTATION, ts, gain=sim.TerminalGain(2.0, k=3)).residual
    assert_allclose(terminal, terminal[0] * (1 - ts / 2) ** 3, rtol=1e-10)


def test_comparison_at_equal_effort_changes_the_winner():
    for match, winner in [("gain", "tunable"), ("peak", "sign_bi_power")]:
        runs = sim.compare(ROTATION, [0, 1e-7], match=match)
        assert min(runs, key=lambda name: runs[name].settling_time) == winner
    rates = [np.abs(np.diff(run.E, axis=0)).max() / 1e-7 for run in runs.values()]
    assert_allclose(rates, 1.0, rtol=1e-5)
    labels = sim.compare(ROTATION, [0], activations=["tunable:r=0.3", np.tanh, np.tanh])
    assert list(labels) == ["tunable:r=0.3", "tanh", "tanh (3)"]


def test_no_gain_is_too_high_for_the_step():
    run = sim.continuous(
        SylvesterProblem(lambda t: 2 + np.sin(t), 0, 1), np.arange(101) / 100, gain=250
    )
    assert run.X[-1, 0, 0] == pytest.approx(0.351930, abs=1e-6)


@pytest.mark.parametrize(
    "simulate",
    [
        lambda *given: sim.continuous(*given, x0=1.0, gain=10),
        lambda *given: sim.discrete(*given, x0=1.0, gain=10),
        lambda *given: sim.gradient_network(*given, x0=1.0, gain=10),
        sim.solve_then_extrapolate,
    ],
)
def test_a_pole_is_flagged_between_samples_and_refused_on_one(simulate):
    pole, ts = SylvesterProblem(lambda t: 1 - t, 0, 1), np.arange(667) * 0.003
    with pytest.warns(SingularityWarning) as caught:
        run = simulate(pole, ts)
    assert len(caught) == 1
    assert_allclose(ts[run.crossed], [1.002])
    with pytest.raises(SingularEquationError) as raised:
        simulate(pole, np.arange(33) / 16)
    assert raised.value.time == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sim.continuous(ROTATION), "ts must be given"),
        (lambda: sim.continuous(ROTATION, [0, 1, 1]), r"ts\[2\]"),
        (lambda: sim.continuous(ROTATION, []), "at least one"),
        (lambda: sim.continuous(ROTATION, [0, 1], x0=np.ones(3)), "x0 has shape"),
        (lambda: sim.continuous(ROTATION, [0, 1], gain=1, deadline=1), "not both"),
        (lambda: sim.continuous(ROTATION, [0, 1], integral=(1, 2)), "unstable"),
        (lambda: sim.continuous(ROTATION, [0, 1], noise=Noise(bias=[1, 2, 3])), "bias has shape"),
        (lambda: sim.compare(ROTATION, [0, 1], match="noise"), "white must be above 0"),
        (lambda: Noise(white=-1), "white must be at least 0"),
        (lambda: SylvesterProblem(np.ones((5, 1, 1)), 0, 1, ts=[0, 1]), "A has shape"),
        (lambda: SylvesterProblem(np.eye(2), np.eye(3), np.ones((3, 2))).sample([0]), "transposed"),
        (
            lambda: SylvesterProblem(1, 0, lambda t: [[np.inf if t else 0]]).sample([0, 2]),
            "C is not finite at t = 2",
        ),
        (lambda: sim.right_hand_side(ROTATION)(0.0, np.ones(3)), "x has 3 entries"),
        (
            lambda: SylvesterProblem(np.eye(300), np.eye(300), np.eye(300)).sample(np.arange(1e6)),
            "memory",
        ),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_coefficient_that_fails_between_outputs_is_named():
    problem = SylvesterProblem(lambda t: np.array([[np.nan if 0.1 < t < 0.9 else 1.0]]), 1, 2)
    with pytest.raises(ValueError, match="A is not finite at t = 0"):
        sim.gradient_network(problem, [0, 1], x0=[[0.0]])
    with pytest.raises(ValueError, match=r"A is not finite at t = 0\.5"):
        sim.right_hand_side(problem)(0.5, [0.0])


def test_single_precision_coefficients_are_widened_before_their_differences():
    def velocity(dtype):
        def A(t):
            return np.array([[2 + np.sin(t)]], np.float32).astype(dtype)

        return sim.right_hand_side(SylvesterProblem(A, 1, 2))(0.3, [0.7])

    assert velocity(np.float32) == velocity(np.float64)
