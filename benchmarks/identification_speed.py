"""The speed of fitted models, of `train`, of exported C and of the commands, beside baselines."""

import ctypes
import dataclasses
import functools
import subprocess

import control
import jax
import numpy as np
import scipy.signal
from numpy.testing import assert_allclose

import neurodyn as nd
from benchmarks import identification_peers as peers
from benchmarks import plants
from benchmarks.harness import (
    Comparison,
    best_time,
    command_cost,
    compare,
    duration,
    latency,
    peak_bytes,
    python_cost,
)
from neurodyn.identification import train
from neurodyn.identification._structures.state_space import StateSpace
from neurodyn.io import export_c

LENGTHS = (200, 10_000, 100_000)
MEMBERS = (1, 3, 30)
PLANTS = {"1 x 1": (plants.duffing, 2), "5 x 4": (plants.five_inputs_four_outputs, 6)}


@functools.cache
def record(plant, n):
    rng = np.random.default_rng(n)
    u, y = PLANTS[plant][0](n, rng)
    return u.reshape(n, -1), plants.with_noise(y, rng).reshape(n, -1)


@functools.cache
def fitted(plant, structure="state-space"):
    sizes = {"order": PLANTS[plant][1], "hidden": 8, "weight_decay": 1.0, "delay": 0}
    return nd.identify(*record(plant, 3200), structure=structure, members=1, **sizes)


def model_of(plant, members):
    """Return a model whose members are copies of one fit; the time does not depend on that."""
    return dataclasses.replace(fitted(plant), members=fitted(plant).members * members)


def standardised(model, u, y):
    return model.preprocessing.inputs.standardise(u), model.preprocessing.outputs.standardise(y)


def cases():
    """Yield a title, a model and a record: at three lengths, then in unusual forms."""
    for n in LENGTHS:
        yield f"3 members, {n:,} samples", model_of("1 x 1", 3), *record("1 x 1", n)
    yield "30 members, 10,000 samples", model_of("1 x 1", 30), *record("1 x 1", 10_000)
    strided = (
        each.astype(np.float32).repeat(2, axis=1)[:, ::2] for each in record("5 x 4", 10_000)
    )
    yield "5 inputs, 4 outputs, strided float32, 10,000 samples", model_of("5 x 4", 3), *strided


def simulation(title, model, u, y):
    (matrices, z), (inputs, outputs) = (
        peers.stacked(model),
        (model.preprocessing.inputs, model.preprocessing.outputs),
    )

    def by(simulate):
        return lambda: outputs.restore(np.asarray(simulate(matrices, z, inputs.standardise(u))))

    rivals = {"JAX scan": by(peers.jax_simulate)}
    if len(u) <= 10_000:
        rivals["NumPy loop"] = by(peers.numpy_simulate)
    for rival in rivals.values():
        assert_allclose(rival(), model.simulate(u), atol=1e-9)
    return compare(title, lambda: model.simulate(u), rivals, samples=len(u))


def simulations():
    yield from (simulation(*case) for case in cases())
    linear, (u, y) = fitted("1 x 1", "linear"), record("1 x 1", 10_000)
    system, bare = (*linear.linearize(), 1), peers.stacked(linear)
    rivals = {
        "scipy.signal.dlsim": lambda: scipy.signal.dlsim(system, u),
        "JAX scan": lambda: np.asarray(peers.jax_simulate(*bare, u)),
    }
    note = (
        f"50 samples of y_init add {duration(best_time(lambda: linear.simulate(u[:50], y[:50])))}"
    )
    ours = functools.partial(linear.simulate, u)
    yield compare("linear, 10,000 samples", ours, rivals, samples=len(u), note=note)


def prediction(title, model, u, y, horizon):
    matrices, z = peers.stacked(model)
    gains = np.array([each.observer_gain for each in model.members])
    observer = matrices, gains, model.members[0].disturbance_poles, z

    def rival():
        found = peers.jax_predict(*observer, *standardised(model, u, y), horizon=horizon)
        return model.preprocessing.outputs.restore(np.asarray(found))

    ours = functools.partial(model.predict, u, y, horizon)
    # The baseline has only the steady gain, so it is checked against a model that never resets.
    members = [dataclasses.replace(each, innovation_variance=None) for each in model.members]
    steady = dataclasses.replace(model, members=tuple(members)).predict(u, y, horizon)
    assert_allclose(rival(), steady[horizon - 1 :], atol=1e-8)
    return compare(f"{title}, {horizon} ahead", ours, {"JAX scan": rival}, samples=len(u))


def predictions():
    yield from (prediction(*case, 5) for case in cases())
    usual = model_of("1 x 1", 3), *record("1 x 1", 10_000)
    yield from (prediction("3 members, 10,000 samples", *usual, horizon) for horizon in (1, 50))


def linearization(plant, members):
    model = model_of(plant, members)
    (matrices, z), u = peers.stacked(model), np.full(len(model.input_names), 0.3)
    level = model.preprocessing.inputs.standardise(u)
    system = control.nlsys(
        lambda _t, x, u, _p: peers.step(matrices, x.reshape(z.shape), u, np)[0].ravel(),
        lambda _t, x, u, _p: peers.step(matrices, x.reshape(z.shape), u, np)[1].mean(axis=0),
        states=z.size,
        inputs=len(u),
        outputs=len(model.output_names),
        dt=1,
    )

    def rival():
        return control.linearize(system, control.find_operating_point(system, z.ravel(), level))

    assert_allclose(rival().A, model.linearize(u, order=z.size).A, atol=1e-4)
    title = f"{plant} plant, {members} members"
    return compare(title, lambda: model.linearize(u), {"python-control": rival})


def linearizations():
    yield from (linearization("1 x 1", members) for members in MEMBERS)
    yield linearization("5 x 4", 3)


def adaptation(plant, members, n):
    model, (u, y) = model_of(plant, members), record(plant, n)
    learn, first = peers.kalman_learner(*peers.stacked(model))
    run = jax.jit(lambda *data: jax.lax.scan(learn, first, data)[1])
    rivals = {"JAX scan": lambda: np.asarray(run(*standardised(model, u, y)))}
    learner = model.learner()
    learner.step(u[0], y[0])  # loads the machine code
    note = f"step: {latency(learner.step, zip(u, y, strict=True))}"
    title = f"{plant} plant, {members} members, {len(learner.weights):,} weights"
    row = compare(title, lambda: learner.run(u, y), rivals, samples=n, note=note)
    return row._replace(memory=peak_bytes(lambda: model.learner().run(u, y)))


def adaptations():
    for case in [("1 x 1", 1, 2000), ("1 x 1", 3, 2000), ("1 x 1", 30, 30), ("5 x 4", 3, 100)]:
        yield adaptation(*case)


def training(plant, n):
    rng, linear = np.random.default_rng(0), fitted(plant, "linear")
    u, y = standardised(linear, *record(plant, n))
    system = linear.members[0].system
    system = system.with_units(0.3 * rng.standard_normal((8, system.M.shape[1])))
    system = StateSpace(
        system.M, system.W, 1e-3 * rng.standard_normal(system.V.shape), system.n_states
    )
    matrices, z = (system.M[None], system.W[None], system.V[None]), np.zeros((1, system.n_states))
    network, weights = system.lowered
    rivals = peers.scipy_trainers(matrices, z, u, y)
    for method, iterations in [("levenberg-marquardt", 6), ("newton", 2), ("l-bfgs", 20)]:
        settings = {"method": method, "iterations": iterations, "tolerance": 0}
        ours = functools.partial(train, network, u, y, weights=weights, **settings)
        rival = functools.partial(rivals[method], iterations)
        history, (error, count) = ours().history, rival()
        yield Comparison(
            f"{method}, {network.n_weights} weights, {n:,} samples",
            best_time(ours) / (len(history) - 1),
            {"SciPy with JAX": best_time(rival, repeats=1) / count},
            note=f"error {history[0]:.3g} to {history[-1]:.3g}; the peer's {error:.3g}",
            memory=peak_bytes(ours),
        )


def trainings():
    for case in [("1 x 1", 200), ("1 x 1", 1000), ("1 x 1", 10_000), ("5 x 4", 500)]:
        yield from training(*case)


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


def c_steps(folder):
    for number, case in enumerate([*(("1 x 1", k) for k in MEMBERS), ("5 x 4", 3)]):
        model, (u, y) = model_of(*case), record(case[0], 2000)
        exported, dense = folder / f"exported{number}.c", folder / f"dense{number}.c"
        export_c(model, exported, name="net")
        dense.write_text(peers.dense_c(*peers.stacked(model)))
        found, expected = np.empty((2, *y.shape))
        ours, memory = c_runner(exported, u, found)
        rival, _ = c_runner(dense, model.preprocessing.inputs.standardise(u), expected)
        title = "{} plant, {} members".format(*case)
        row = compare(title, ours, {"plain C loops": rival}, samples=len(u))
        assert_allclose(found, model.preprocessing.outputs.restore(expected), atol=1e-9)
        yield row._replace(memory=memory)


def commands(folder):
    def row(title, arguments, script, *files):
        cost = command_cost(*arguments, repeats=1)
        rival = python_cost("-c", script, *files, repeats=1)
        return Comparison(title, cost.seconds, {"script": rival.seconds}, memory=cost.memory)

    table, saved, bare = folder / "record.csv", folder / "model.npz", folder / "matrices.npz"
    out, fit = folder / "out.csv", folder / "fit.npz"
    for n, members in zip(LENGTHS, MEMBERS, strict=True):
        np.savetxt(table, np.hstack(record("1 x 1", n)), "%.8g", ",", header="u,y", comments="")
        for count, name in [(members, "export"), (3, "simulate")]:
            matrices, z = peers.stacked(model_of("1 x 1", count))
            nd.save(model_of("1 x 1", count), saved)
            np.savez(bare, *matrices, z)
            if name == "export":
                arguments = ["export", saved, "--out", folder / "out.c"]
                yield row(f"export, {count} members", arguments, peers.EXPORT_SCRIPT, bare, out)
            else:
                arguments, files = ["simulate", saved, table, "--out", out], (bare, table, out)
                yield row(f"simulate, {n:,} rows", arguments, peers.SIMULATE_SCRIPT, *files)
        arguments = ["identify", table, "--structure", "linear", "--order", 2, "--out", fit]
        yield row(f"identify, linear, {n:,} rows", arguments, peers.FIT_SCRIPT, table, fit)
