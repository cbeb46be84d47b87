"""The speed of fitted models, of `train` and of exported C, beside baselines."""

import ctypes
import dataclasses
import functools
import subprocess

import jax
import numpy as np
import scipy.signal
from numpy.testing import assert_allclose

import neurodyn as nd
from benchmarks import identification_peers as peers
from benchmarks import plants
from benchmarks.harness import Comparison, best_times, compare, peak_bytes
from neurodyn.identification import train
from neurodyn.identification._structures.state_space import StateSpace
from neurodyn.io import export_c

HORIZON, ITERATIONS = 5, 6


def standardised(model, u, y):
    return model.preprocessing.inputs.standardise(u), model.preprocessing.outputs.standardise(y)


def simulation(title, model, u, y):
    matrices, z = peers.stacked(model)

    def rival():
        found = peers.jax_simulate(matrices, z, model.preprocessing.inputs.standardise(u))
        return model.preprocessing.outputs.restore(np.asarray(found))

    assert_allclose(rival(), model.simulate(u), atol=1e-9)
    rivals = {"JAX scan": rival}
    if model.is_linear:
        rivals["scipy.signal.dlsim"] = functools.partial(
            scipy.signal.dlsim, (*model.linearize(), 1), u
        )
    return compare(title, lambda: model.simulate(u), rivals, samples=len(u))


def prediction(model, u, y):
    matrices, z = peers.stacked(model)
    gains = np.array([each.observer_gain for each in model.members])
    observer = matrices, gains, model.members[0].disturbance_poles, z

    def rival():
        found = peers.jax_predict(*observer, *standardised(model, u, y), horizon=HORIZON)
        return model.preprocessing.outputs.restore(np.asarray(found))

    # The baseline has only the steady gain, so it is checked against a model that never resets.
    members = [dataclasses.replace(each, innovation_variance=None) for each in model.members]
    steady = dataclasses.replace(model, members=tuple(members)).predict(u, y, HORIZON)
    assert_allclose(rival(), steady[HORIZON - 1 :], atol=1e-8)
    ours = functools.partial(model.predict, u, y, HORIZON)
    return compare(f"`predict`, {HORIZON} ahead", ours, {"JAX scan": rival}, samples=len(u))


def adaptation(model, u, y):
    learn, first = peers.kalman_learner(*peers.stacked(model))
    run = jax.jit(lambda *data: jax.lax.scan(learn, first, data)[1])
    rivals = {"JAX scan": lambda: np.asarray(run(*standardised(model, u, y)))}
    ours = functools.partial(model.learner().run, u, y)
    return compare("`learner().run`", ours, rivals, samples=len(u))


def training(linear, u, y):
    rng, (u, y) = np.random.default_rng(0), standardised(linear, u, y)
    system = linear.members[0].system
    system = system.with_units(0.3 * rng.standard_normal((8, system.M.shape[1])))
    V = 1e-3 * rng.standard_normal(system.V.shape)
    network, weights = StateSpace(system.M, system.W, V, system.n_states).lowered
    matrices, z = (system.M[None], system.W[None], V[None]), np.zeros((1, system.n_states))
    ours = functools.partial(
        train, network, u, y, weights=weights, iterations=ITERATIONS, tolerance=0
    )
    rival = functools.partial(peers.scipy_trainer(matrices, z, u, y), ITERATIONS)
    history, (error, count), (mine, theirs) = ours().history, rival(), best_times([ours, rival])
    return Comparison(
        "`train`, an iteration of one network",
        mine / (len(history) - 1) / len(u),
        {"SciPy with JAX": theirs / count / len(u)},
        note=f"Error {history[-1]:.3g}; the peer's {error:.3g}",
        memory=peak_bytes(ours),
    )


_C_LOOP = """
long net_size(void) { return sizeof(net_state); }
void net_run(const double *u, double *y, long n, long n_inputs, long n_outputs) {
    net_state state;
    net_init(&state);
    for (long k = 0; k < n; ++k) net_step(&state, u + k * n_inputs, y + k * n_outputs);
}
"""


def c_runner(source, u, y):
    """Compile a file; return a call that runs it on `u` into `y`, and the bytes of its state."""
    source.write_text(source.read_text() + _C_LOOP)
    binary = source.with_suffix(".so")
    flags = ["-O2", "-shared", "-fPIC", "-fno-semantic-interposition"]
    subprocess.run(["cc", *flags, source, "-o", binary, "-lm"], check=True)
    library, sizes = ctypes.CDLL(binary), map(ctypes.c_long, (*u.shape, y.shape[1]))
    return functools.partial(library.net_run, u.ctypes, y.ctypes, *sizes), library.net_size()


def c_step(folder, model, u, y):
    export_c(model, folder / "exported.c", name="net")
    (folder / "dense.c").write_text(peers.dense_c(*peers.stacked(model)))
    found, expected = np.empty((2, *y.shape))
    ours, memory = c_runner(folder / "exported.c", u, found)
    rival, _ = c_runner(folder / "dense.c", model.preprocessing.inputs.standardise(u), expected)
    row = compare("Exported C, `cc -O2`", ours, {"plain C loops": rival}, samples=len(u))
    assert_allclose(found, model.preprocessing.outputs.restore(expected), atol=1e-9)
    return row._replace(memory=memory)


def comparisons(folder):
    rng = np.random.default_rng(0)
    u, y = (each[:, None] for each in plants.duffing(10_000, rng))
    y, sizes = plants.with_noise(y, rng), {"order": 2, "hidden": 8, "weight_decay": 1.0, "delay": 0}
    one, linear = (
        nd.identify(u[:3200], y[:3200], structure=each, members=1, workers=1, **sizes)
        for each in ("state-space", "linear")
    )
    model = dataclasses.replace(one, members=one.members * 3)  # copies take as long as any
    yield simulation("`simulate`", model, u, y)
    yield simulation("`simulate`, a linear model", linear, u, y)
    yield prediction(model, u, y)
    yield adaptation(model, u[:2000], y[:2000])
    yield training(linear, u[:1000], y[:1000])
    yield c_step(folder, model, u[:2000], y[:2000])
