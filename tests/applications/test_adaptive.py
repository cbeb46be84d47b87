import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import neurodyn as nd
from neurodyn.applications import AdaptiveController
from neurodyn.errors import AccuracyWarning

pytestmark = pytest.mark.filterwarnings("error")


def sampled(A, B, h=0.1):
    n, m = np.shape(B)
    M = scipy.linalg.expm(h * np.block([[np.array(A), np.array(B)], [np.zeros((m, n + m))]]))
    return M[:n, :n], M[:n, n:]


SPRING = sampled([[0, 1], [-1, -0.5]], [[0], [1]])
TOPPLING = sampled([[0, 1], [0.5, -0.2]], [[0], [-2]])
COUPLED = sampled([[-1, 1, 0], [0, 0.2, 1], [0.5, 0, -2]], [[1, 0], [0, 1], [0.5, 1]])


def square_wave(k):
    return 1.0 if k % 300 < 150 else -1.0


def simulate(controller, plant_at, count, reference=square_wave, outputs=None, noise=0.0):
    """Return the states and the inputs; `plant_at` gives A and B for a sample's number."""
    rng, x = np.random.default_rng(0), np.zeros(len(plant_at(0)[0]))
    xs, us = [], []
    for k in range(count):
        A, B = plant_at(k)
        xs.append(x)
        us.append(controller.step((x + noise * rng.normal(size=len(x)))[:outputs], reference(k)))
        x = A @ x + B @ us[-1]
    return np.array(xs), np.array(us)


def recording(plant, count=200):
    us, xs = np.random.default_rng(1).normal(size=(count, plant[1].shape[1])), []
    x = np.zeros(len(plant[0]))
    for u in us:
        xs.append(x)
        x = plant[0] @ x + plant[1] @ u
    return np.array(xs), us


@pytest.mark.parametrize("design", [{"R": 0.05}, {"poles": [0.75, 0.8]}])
def test_the_adaptive_loop_recovers_where_the_fixed_one_does_not(design):
    def errors(adapting):
        controller = AdaptiveController(2, 1, tracked=[0], u_min=-20, u_max=20, **design)
        controller.learn(*recording(SPRING))
        controller.adapting = adapting
        xs, us = simulate(controller, lambda k: SPRING if k < 350 else TOPPLING, 900, noise=1e-4)
        assert np.abs(us).max() <= 20
        return np.abs(xs[[149, 299, 749, 899], 0] - [1, -1, 1, -1])

    assert errors(True).max() < 5e-3
    with pytest.warns(AccuracyWarning, match="cannot hold"):
        fixed = errors(False)
    assert fixed[:2].max() < 5e-3
    assert fixed[2:].min() > 100


def test_the_gain_becomes_the_true_plants_lqr_gain():
    (A, B), Q, R = COUPLED, np.diag([1.0, 2.0, 0.5]), np.array([[0.2, 0.05], [0.05, 0.1]])
    controller = AdaptiveController(3, 2, Q=Q, R=R, tracked=[0, 2])
    xs, _ = simulate(controller, lambda k: COUPLED, 150, lambda k: [1.0, -0.5])
    X = scipy.linalg.solve_discrete_are(A, B, Q, R)
    assert_allclose(controller.gain, np.linalg.solve(R + B.T @ X @ B, B.T @ X @ A), atol=1e-5)
    assert_allclose(controller.linearization.A, A, atol=1e-6)
    assert_allclose(xs[-1, [0, 2]], [1, -0.5], atol=1e-4)


@pytest.mark.parametrize(
    ("plant", "poles"),
    [
        (SPRING, [0.8 + 0.1j, 0.8 - 0.1j]),
        (SPRING, [0.7, 0.7]),
        (SPRING, np.linalg.eigvals(SPRING[0])),
        (COUPLED, [0.6, 0.7 + 0.2j, 0.7 - 0.2j]),
        (COUPLED, [0.5, 0.5, 0.5]),
    ],
)
def test_the_true_plant_gets_the_poles_that_were_asked_for(plant, poles):
    controller = AdaptiveController(*plant[1].shape, poles=poles)
    controller.learn(*recording(plant))
    controller.step(np.zeros(len(poles)))
    assert_allclose(np.poly(plant[0] - plant[1] @ controller.gain), np.poly(poles), atol=1e-6)


@pytest.mark.parametrize("design", [{"R": 0.05}, {"poles": [0.7, 0.8]}])
def test_one_output_of_an_unstable_plant_is_enough(design):
    controller = AdaptiveController(1, 1, lags=2, **design)
    xs, _ = simulate(controller, lambda k: TOPPLING, 300, outputs=1)
    assert_allclose(xs[[149, 299], 0], [1, -1], atol=1e-3)


def test_a_long_noisy_rest_neither_spoils_the_model_nor_bursts():
    controller = AdaptiveController(2, 1, R=0.05, tracked=[0], probe=2)
    xs, _ = simulate(controller, lambda k: SPRING, 3000, lambda k: 1.0, noise=0.003)
    assert np.abs(xs[300:, 0] - 1).max() < 0.02
    assert_allclose(controller.linearization.B, SPRING[1], atol=0.01)


@pytest.mark.parametrize(("n", "m", "seed"), [(3, 1, 7), (10, 1, 8), (12, 2, 9)])
@pytest.mark.parametrize("noise", [0, 1e-3])
def test_a_drifting_plant_with_states_that_hardly_move_does_not_burst(n, m, seed, noise):
    rng = np.random.default_rng(seed)
    A, change = rng.normal(size=(2, n, n)) / np.sqrt(n)
    B = 0.3 * np.eye(n, m) + 0.05 * rng.normal(size=(n, m))

    def plant_at(k):
        return 0.8 * np.eye(n) + 0.08 * A + 0.02 * np.sin(k / 500) * change, B

    controller, sine = AdaptiveController(n, m, R=0.1, tracked=range(m)), np.sin(np.r_[:1500] / 30)
    xs, _ = simulate(controller, plant_at, len(sine), sine.__getitem__, noise=noise)
    assert np.abs(xs[:, :m] - sine[:, None])[500:].max() < 0.2


def test_a_constant_load_leaves_no_steady_error():
    controller, y = AdaptiveController(1, 1, poles=[0.6]), 0.0
    for k in range(800):
        y = 0.9 * y + 0.2 * controller.step(y, 3.0)[0] - 0.5 * (k > 200)
    assert y == pytest.approx(3, abs=1e-4)


def test_an_estimate_that_cannot_be_stabilised_is_outlasted():
    # An unstable plant whose actuator is dead at first: the estimate of B is zero.
    controller, y, had_gain = AdaptiveController(1, 1, u_min=-5, u_max=5, probe=0.5), 0.1, []
    for k in range(600):
        y = 1.01 * y + 0.3 * (k >= 100) * controller.step(y, 1.0)[0]
        had_gain.append(controller.has_gain)
    assert not all(had_gain[50:100])
    assert y == pytest.approx(1, abs=1e-4)


def test_a_reference_out_of_reach_causes_no_wind_up():
    controller, y, ys = AdaptiveController(1, 1, poles=[0.5], u_min=2, u_max=4), 0.0, []
    with pytest.warns(AccuracyWarning) as caught:  # noqa: PT031
        for k in range(500):
            u = controller.step(y, 100.0 if k < 400 else 6.0)
            assert 2 <= u[0] <= 4
            assert k != 399 or controller.status == "limited"
            ys.append(y := 0.75 * y + 0.5 * u[0])
    assert ["out of its reach" in str(each.message) for each in caught] == [False, True]
    assert ys[399] == pytest.approx(8, abs=0.01)
    assert_allclose(ys[420:], 6, atol=0.01)


def test_the_input_that_was_really_applied_is_the_one_learnt():
    controller, y, u = AdaptiveController(1, 1, probe=2), 0.0, None
    for k in range(100):
        u = np.round(controller.step(y, square_wave(10 * k), applied=u))
        y = 0.9 * y + 0.2 * u[0]
    assert controller.linearization.B.item() == pytest.approx(0.2, abs=1e-5)


def test_a_network_learns_the_slope_of_a_nonlinear_plant_at_each_level():
    def plant(y, u):
        return y + 0.2 * (u - y - y**3)

    ys, us = [0.0], np.repeat(np.random.default_rng(0).uniform(-5, 5, 1000), 2)
    for u in us[:-1]:
        ys.append(plant(ys[-1], u))
    model = nd.networks.mlp(2, hidden=(8,), bypass=True)
    controller, y = AdaptiveController(1, 1, poles=[0.5], model=model), 0.0
    controller.learn(ys, us)
    for level in [0.0, 1.0, -0.6]:
        for _ in range(200):
            y = plant(y, controller.step(y, level)[0])
        assert y == pytest.approx(level, abs=1e-3)
        assert controller.linearization.A.item() == pytest.approx(0.8 - 0.6 * level**2, abs=0.1)


@pytest.mark.parametrize("count", [13, 20, 140, 300])
@pytest.mark.parametrize("options", [{}, {"poles": [0.5]}], ids=["lqr", "poles"])
def test_a_step_that_fails_at_its_end_is_undone(options, count, monkeypatch):
    def drive(controller, ks):
        y, us = np.zeros(1), []  # the controller must not keep this array, which is reused
        for k in ks:
            if k == 15:
                controller.learn(*recording((np.array([[0.7]]), np.array([[0.6]])), 30))
            controller.adapting = k % 50 < 45
            us.append(controller.step(y, np.sin(k / 9), applied=us[-1] / 2 if k % 7 == 6 else None))
            y[:] = 0.8 * y + 0.5 * us[-1] + 0.01 * np.sin(k**2)
        return us

    def interrupt(*_):
        monkeypatch.undo()
        raise KeyboardInterrupt

    controller, twin = (AdaptiveController(1, 1, **options) for _ in range(2))
    for each in controller, twin:
        drive(each, range(count))
    monkeypatch.setattr(controller, "_deliver", interrupt)
    with pytest.raises(KeyboardInterrupt):
        controller.step(50.0, 1.0)
    assert_array_equal(drive(controller, range(350, 380)), drive(twin, range(350, 380)))


@pytest.mark.kernels
def test_a_first_order_plant_is_brought_to_its_reference():
    controller, y = AdaptiveController(1, 1), 0.0
    for _ in range(60):
        y = 0.8 * y + 0.5 * controller.step(y, 0.2)[0]
    assert y == pytest.approx(0.2, abs=0.01)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda c: c.step([0, np.nan]), r"y\[1\] is nan"),
        (lambda c: c.step([0, 1e200]), "run away"),
        (lambda c: c.step(0.0), "y has shape"),
        (lambda c: c.step([0, 0], [1, 2, 3]), "reference has shape"),
        (lambda c: c.step([0, 0], applied=np.inf), r"applied\[0\] is inf"),
        (
            lambda c: c.learn(np.zeros((9, 2)), np.zeros(8)),
            r"us has shape \(8,\), but must be \(9,\)",
        ),
    ],
)
def test_a_bad_sample_is_refused_and_changes_nothing(call, words):
    controller, twin = AdaptiveController(2, 1), AdaptiveController(2, 1)
    simulate(controller, lambda k: TOPPLING, 9)
    controller.reset()
    for each in controller, twin:
        simulate(each, lambda k: SPRING, 30)
    with pytest.raises(ValueError, match=words):
        call(controller)
    assert_array_equal(controller.step([0.1, 0.2], 1), twin.step([0.1, 0.2], 1))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"poles": [-2, -3]}, "inside the unit circle"),
        ({"poles": [0.5j, 0.1]}, "conjugate pairs"),
        ({"poles": [0.5]}, "number of poles"),
        ({"poles": [0.5, 0.5], "R": 1}, "not both"),
        ({"R": 0}, "R must be symmetric and positive definite"),
        ({"Q": [[1, 2], [0, 1]]}, "Q must be symmetric"),
        ({"Q": [1, 2, 3]}, "Q has shape"),
        ({"tracked": [2]}, "tracked must list outputs from 0 to 1"),
        ({"u_min": 1, "u_max": 0}, "u_min must be below u_max"),
        ({"u_max": 1, "u0": 2}, "u0 must be"),
        ({"probe": 0}, "probe must be"),
        ({"model": nd.models.Linear(2)}, "model must take 3 inputs"),
        ({"model": nd.models.FIR(2, n_inputs=3, n_outputs=2)}, "no memory of its own"),
    ],
)
def test_bad_settings_are_refused_by_name(options, words):
    with pytest.raises(ValueError, match=words):
        AdaptiveController(2, 1, **options)
