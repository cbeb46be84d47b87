"""One small object of each kind that can be saved, and how to run it.

Fixture files from earlier releases are resumed with these same functions. So add kinds freely, but
never change the samples that an existing kind is fed. They are closed forms, which no change to a
random generator can alter.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import neurodyn as nd

EARLY, LATE = np.arange(70), np.arange(70, 90)


class Kind(NamedTuple):
    make: Callable[[], Any]
    feed: Callable[[Any, np.ndarray], np.ndarray]  # the object and sample numbers, to its results

    def used(self):
        obj = self.make()
        self.feed(obj, EARLY)
        return obj


def signal(ks, channels=1):
    return np.sin(np.outer(ks**2, np.sqrt(2.0 + 3 * np.arange(channels))))


def track(tracker, ks):
    ts = ks / 100
    wave = np.sin(ts[:, None, None] + np.arange(4).reshape(2, 2))
    M, symmetric = 0.1 * wave + [[0.5, 0.1], [0, 0.4]], np.eye(2) + wave @ wave.swapaxes(1, 2)
    names = enumerate(tracker.coefficients)
    return tracker.run(
        ts, *(symmetric if name in ("Q", "R") else M + 0.1 * i * np.eye(2) for i, name in names)
    )


def fleet_samples(ks):
    """Return a member that elimination solves, and one so badly scaled that the loop must."""
    A = 0.1 * np.sin(ks[:, None, None, None] / 100 + np.arange(8).reshape(2, 2, 2)) + np.eye(2)
    A[:, 1, 0] *= 1e-9
    return ks / 100, A


def programs(ks):
    ts = ks / 100
    wave = np.sin(9 * ts[:, None, None] + np.arange(9).reshape(3, 3))
    H, f, A = np.eye(3) + wave @ wave.swapaxes(1, 2), 4 * wave[:, 0], wave[:, 1:] + np.eye(2, 3)
    f[ks % 7 == 0] *= -1  # jumps
    rows, box = np.full((len(ks), 2), 0.3), np.ones((len(ks), 3))
    return ts, H, f, A, -rows, rows, -box, box


def learn(learner, ks):
    xs = signal(ks, learner.model.n_inputs)
    return learner.run(xs, np.tanh(xs.sum(axis=1)) + 0.3 * signal(ks - 1)[:, 0])


def cancel(canceller, ks):
    ks = np.arange(9 * ks[0], 9 * ks[-1] + 9)  # it learns once a block
    return canceller.run(signal(ks)[:, 0], 0.5 * signal(ks - 3)[:, 0])


def forecast(forecaster, ks):
    series = np.sin(ks * np.pi / 3) + 0.1 * signal(ks)[:, 0]
    return np.r_[forecaster.run(series), forecaster.forecast(4)]


def respond(model, ks):
    u = 0.3 * signal(ks)[:, 0]
    return np.r_[model.simulate(u, y_init=[0.1, 0.2]), model.predict(u, np.tanh(u), horizon=2)]


def estimate(estimator, ks):
    u = 0.3 * signal(ks)[:, 0]
    return np.r_[estimator.run(u, np.where(ks % 9, np.tanh(u), np.nan)), estimator.state]


def drive_arm(controller, ks):
    return controller.run(ks / 100, np.c_[2 + 0.2 * np.sin(ks / 30), 1 + ks / 500]).q


def control(controller, ks):
    y, us = 0.5, []
    for k in ks:
        us.append(controller.step(y, np.sign(np.sin(k / 9))))
        y = 0.8 * y + 0.5 * us[-1][0] + 0.001 * np.sin(k**2)
    return np.array(us)


def _tracker(name, **options):
    return Kind(lambda: getattr(nd.tracking, name)(**options), track)


def _gliding(activation):
    return _tracker("SylvesterTracker", x0=np.ones((2, 2)), activation=activation, gain=0.5)


def _learner(model, rule=None, **options):
    return Kind(lambda: nd.Learner(model, rule, **options), learn)


def _fitted(**options):
    @functools.cache
    def make():
        u = signal(np.arange(300))[:, 0]
        y = np.tanh(np.convolve(u, 0.6 ** np.arange(20))[:300])
        return nd.identify(u, y, order=1, workers=1, sample_time=0.1, **options)

    return Kind(make, respond)


@functools.cache
def _physical():
    ode = nd.ODE(
        {"x": "b * u - x / tau"}, {"y": "x + net(x)"}, ["u"], parameters={"b": 1, "tau": 1}
    )
    u = signal(np.arange(300))[:, 0]
    y = np.tanh(np.convolve(u, 0.3 * 0.6 ** np.arange(20))[:300])
    return nd.identify(u[1:], y[:-1], structure=ode, hidden=2)


def _arm_controller():
    arm = nd.applications.Arm.from_dh([1, 1, 1], 0, 0, convention="standard", q_max=1, speed_max=1)
    options = {"task": "planar", "deadline": 1.0, "posture": [0.0, np.nan, 0.5]}
    return nd.applications.ArmController(arm, [0.1, 0.2, 0.3], posture_gain=1, **options)


def _arm_among_obstacles():
    app = nd.applications
    arm = app.Arm.from_dh([1, 1, 1], 0, 0, convention="standard")
    obstacles = [app.Wall([0, 0.12, 0], [0, -1, 0], "joint2"), app.Sphere([2.5, 1, 0], 0.1)]
    task = app.Task("planar", ("tip", (0.1, 0, 0)))
    return app.ArmController(arm, [0.1, 0.2, 0.3], task=task, obstacles=obstacles)


_TRACKERS = ["Sylvester", "GeneralizedSylvester", "Lyapunov", "Stein", "LinearSystem", "Inverse"]
_TRACKERS += ["PseudoInverse", "Riccati", "DiscreteRiccati", "SquareRoot"]
_models, _rules, _networks = nd.models, nd.rules, nd.networks

KINDS = {
    **{f"track_{name}": _tracker(f"{name}Tracker") for name in _TRACKERS},
    "fleet": Kind(lambda: nd.Fleet(nd.InverseTracker()), lambda f, ks: f.run(*fleet_samples(ks))),
    "track_QP": Kind(lambda: nd.QPTracker(), lambda tracker, ks: tracker.run(*programs(ks))),
    **{f"glide_{name}": _gliding(name) for name in nd.activations.BY_NAME},
    "fir_normalized": _learner(_models.FIR(4), _rules.Normalized(), reuse=2),
    "fir_gradient": _learner(_models.FIR(4), _rules.Gradient()),
    "linear_rls": _learner(_models.Linear(2, bias=True), _rules.RLS(0.95)),
    "linear_kalman": _learner(_models.Linear(2), _rules.Kalman()),
    "neuron": _learner(_models.Neuron(2)),
    "wavelet": _learner(_models.WaveletNeuron(1)),
    "double_wavelet": _learner(_models.DoubleWaveletNeuron(1), _rules.PerSynapse()),
    "rbf": _learner(_models.RBF(2)),
    "growing": _learner(_models.GrowingNetwork(1)),
    "elman": _learner(_networks.elman(1, 2)),
    "narx": _learner(_networks.narx(1, 2, free_run=False)),
    "narma": _learner(_networks.narma(1, 1, 2)),
    "echo_canceller": Kind(lambda: nd.online.EchoCanceller(16), cancel),
    "forecaster": Kind(lambda: nd.Forecaster(), forecast),
    "forecaster_one_model": Kind(lambda: nd.Forecaster(_models.Linear(3)), forecast),
    "fitted_linear": _fitted(structure="linear"),
    "fitted_network": _fitted(hidden=2, members=2),
    "fitted_learner": Kind(lambda: KINDS["fitted_network"].make().learner(), learn),
    "fitted_physical": Kind(_physical, respond),
    "physical_learner": Kind(lambda: _physical().learner(), learn),
    "estimator": Kind(lambda: KINDS["fitted_network"].make().estimator(), estimate),
    "physical_estimator": Kind(lambda: _physical().estimator(), estimate),
    "mpc": Kind(
        lambda: nd.applications.MPC(([0.8], [0.4], [1], 0), 5, u_max=1, y_max=1.5), control
    ),
    "mpc_adapting": Kind(
        lambda: nd.applications.MPC(KINDS["fitted_network"].make(), 5, du_max=0.2, adapt=True),
        control,
    ),
    "arm": Kind(_arm_controller, drive_arm),
    "arm_obstacles": Kind(_arm_among_obstacles, drive_arm),
    "adaptive_lqr": Kind(lambda: nd.applications.AdaptiveController(1, 1, u_max=2), control),
    "adaptive_poles": Kind(lambda: nd.applications.AdaptiveController(1, 1, poles=[0.5]), control),
}
