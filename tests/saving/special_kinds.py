"""Objects whose saved state has what those of `kinds` lack: names, gaps, channels, long runs.

As there, never change the samples that a kind is fed.
"""

import functools
import warnings

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import neurodyn as nd
from neurodyn.networks import Input, Layer, Link, Measured, Network, Residual
from tests.saving.kinds import Kind, _learner, signal


def drifting(ks, rows, columns, shift):
    phases = np.arange(rows * columns).reshape(rows, columns) ** 2
    return 0.1 * np.sin(ks[:, None, None] / 100 + phases) + shift * np.eye(rows, columns)


def track_vectors(tracker, ks):
    before = np.zeros(3) if tracker.time is None else tracker.predict(ks[0] / 100)
    return np.r_[
        [before], tracker.run(ks / 100, drifting(ks, 3, 3, 1), drifting(ks, 3, 1, 1)[..., 0])
    ]


def track_by_eigenvectors(tracker, ks):
    return tracker.run(
        ks / 100, drifting(ks, 9, 9, 1), drifting(ks, 8, 8, 2), drifting(ks, 9, 8, 1)
    )


def track_tall(tracker, ks):
    return tracker.run(ks / 100, drifting(ks, 3, 2, 1))


def learn_unlike_columns(learner, ks):
    """Format 1 had turned to standardised columns by sample 70, and must go on with them."""
    xs = signal(ks, 2)
    return learner.run(xs * [1e3, 1e-3] + [0, 5], xs.sum(axis=1))


def learn_two_named_outputs(learner, ks):
    xs = pd.DataFrame(signal(ks, 2), columns=["a", "b"])
    ys = pd.DataFrame({"p": xs.a + 1, "q": (xs.a - xs.b).where(ks % 30 != 20)})
    if ks[0]:
        xs, ys = xs[["b", "a"]], ys[["q", "p"]]
    return learner.run(xs, ys).to_numpy()


def learn_past_the_first_range(learner, ks):
    """The ring of recent samples has wrapped when it is saved, and is learnt again afterwards."""
    ks = np.arange(16 * ks[0], 16 * ks[-1] + 16)
    xs = signal(ks)[:, 0] * np.where(ks < 1110, 1, 5)
    return learner.run(xs, np.sin(xs))


def cancel_two_channels(canceller, ks):
    """Its rings have wrapped, and it is saved in the middle of a block."""
    ks = np.arange(23 * ks[0], 23 * ks[-1] + 23)
    ys = 0.5 * signal(ks - 3, 2)
    ys[ks % 50 == 0, 1] = np.nan
    return canceller.run(signal(ks, 2), ys)


def _irregular_network():
    layers = [Layer("y", 1, "linear"), Input("x", 2), Layer("a", 5), Residual("e")]
    layers += [Layer("b", 5, "linear", bias=False), Layer("c", 3), Measured("m")]
    links = [
        Link("x", "a", [0, 2], mask=np.arange(10).reshape(5, 2) % 3 > 0),
        Link("a", "b", [0, 1], mask="diagonal"),
        Link("b", "b", [1, 2], fixed=0.3),
        Link("b", "y"),
        Link("e", "c", 1),
        Link("m", "c", 2),
        Link("c", "y", 1),
    ]
    return Network(layers, links)


def forecast_channels(forecaster, ks):
    """Two channels with a season, an outlier, a gap and an outside input."""
    u = signal(np.r_[ks, ks[-1] + 1 + np.arange(4)], 3)[:, 2]
    series = 0.1 * signal(ks, 2) + np.c_[9 + np.sin(ks * np.pi / 2), u[:-4]]
    series[ks == 69, 0], series[ks % 30 == 20, 1] = 20.0, np.nan
    one_step = forecaster.run(series, u[:-4])
    return np.r_[one_step, forecaster.forecast(4, u[-4:]), forecaster.interval(4, u[-4:]).upper]


def control_two(controller, ks):
    y, us = np.array([0.5, -0.2]), []
    for k in ks:
        us.append(controller.step(y, np.sign(np.sin(k / 9))))
        y = [0.8, 0.6] * y + 0.5 * us[-1] + 0.1 * us[-1][::-1] + 0.001 * signal(np.array([k]), 2)[0]
    return np.array(us)


def dated(index):
    def feed(forecaster, ks):
        one_step = forecaster.run(pd.Series(signal(ks)[:, 0], index()[ks], name="level"))
        future = forecaster.forecast(9).index
        if ks[0]:  # as 0.1.0 could not continue every calendar, they are compared with pandas'
            assert list(map(str, future)) == list(map(str, index()[90:]))
        return one_step.to_numpy()

    return Kind(lambda: nd.Forecaster(), feed)


def _plant_inputs(ks):
    valve, pump = signal(ks, 2).T
    return pd.DataFrame({"valve": valve, "pump": 3 + pump, "return": -valve})


def _plant_outputs(inputs):
    level = lfilter([0, 0, 0, 0.3], [1, -0.7], np.tanh(2 * inputs["valve"]))
    flow = lfilter([0, 0.5], [1, -0.4], inputs["pump"] - 3)
    return pd.DataFrame({"level": 5 + level, "flow": flow})


def _fitted_plant(**options):
    """Named channels, a repeated input, dead times, a gap, and a linear baseline."""

    @functools.cache
    def make():
        u = _plant_inputs(np.arange(150))
        y = _plant_outputs(u)
        y.loc[40:44, "flow"] = np.nan
        sizes = {"order": 2, "hidden": 1, "members": 2, "weight_decay": 1.0}
        with warnings.catch_warnings(action="ignore"):
            return nd.identify(
                u, y, delay=[2, 0, 0], sample_time=0.5, workers=1, **sizes, **options
            )

    return Kind(make, respond_by_name)


def respond_by_name(model, ks):
    u = _plant_inputs(ks)
    y, u = _plant_outputs(u), u.iloc[:, ::-1]
    with warnings.catch_warnings(action="ignore"):
        runs = model.simulate(u, y[:8]), model.predict(u, y, 2), model.baseline.simulate(u)
    return np.vstack([*runs, model.linearize().y])


@functools.cache
def _drifting():
    ks = np.arange(600)
    u, noise = signal(ks, 2).T
    y = lfilter([0, 0.5], [1, -0.6], u) + 0.3 * np.sin(ks / 70) + 0.02 * noise
    return nd.identify(u, y, structure="linear", order=1, workers=1)


def respond_to_drift(model, ks):
    u = 0.5 * signal(ks)[:, 0]
    return np.r_[model.predict(u, lfilter([0, 0.3], [1, -0.6], u)), model.report.drifts]


SPECIAL_KINDS = {
    "track_vectors": Kind(lambda: nd.LinearSystemTracker(), track_vectors),
    "track_by_eigenvectors": Kind(lambda: nd.SylvesterTracker(), track_by_eigenvectors),
    "glide_damped_tall": Kind(
        lambda: nd.PseudoInverseTracker(damping=0.1, x0=np.ones((2, 3)), deadline=0.8), track_tall
    ),
    "normalized_switched": Kind(
        lambda: nd.Learner(nd.models.Linear(2, bias=True), nd.rules.Normalized(0.5)),
        learn_unlike_columns,
    ),
    "rls_two_named_outputs": Kind(
        lambda: nd.Learner(nd.models.Linear(2, bias=True, n_outputs=2)), learn_two_named_outputs
    ),
    "wavelet_rescaled": Kind(
        lambda: nd.Learner(nd.models.WaveletNeuron(1, 8)), learn_past_the_first_range
    ),
    "echo_two_channels": Kind(
        lambda: nd.online.EchoCanceller(16, n_inputs=2, n_outputs=2), cancel_two_channels
    ),
    "iir_synapses": _learner(nd.networks.lrgf(2, 5, n_feedback=2), nd.rules.Gradient(0.05)),
    "irregular_network": _learner(_irregular_network(), nd.rules.Gradient(0.05)),
    "forecaster_channels": Kind(lambda: nd.Forecaster(), forecast_channels),
    "forecaster_recurrent": Kind(
        lambda: nd.Forecaster(nd.networks.elman(3, 2, 2)), forecast_channels
    ),
    "adaptive_two_inputs": Kind(
        lambda: nd.applications.AdaptiveController(2, 2, poles=[0.5, 0.4]), control_two
    ),
    "forecaster_of_local_days": dated(
        lambda: pd.date_range("2024-01-01", periods=99, tz="Europe/Berlin")
    ),
    "fitted_narx": _fitted_plant(structure="narx"),
    "fitted_block": _fitted_plant(structure="block"),
    "fitted_drift": Kind(_drifting, respond_to_drift),
}
