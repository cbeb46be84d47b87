"""Recurrent networks: online learning and exact derivatives."""

from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np

import neurodyn as nd
from benchmarks.harness import (
    Comparison,
    best_time,
    comparison_table,
    duration,
    latency,
    peak_bytes,
    table,
)
from neurodyn import networks

jax.config.update("jax_enable_x64", True)

STEP_SIZE = 0.01


def plant(n_samples):
    x = np.random.default_rng(0).standard_normal(n_samples)
    return x, np.tanh(np.convolve(x, [0.5, 0.3, -0.2])[:n_samples])


def elman_learner(n_hidden):
    network = networks.elman(1, n_hidden)
    return nd.Learner(network, nd.rules.Gradient(STEP_SIZE), weights=network.initial_weights())


def jax_elman(n_hidden):
    """Return the start and the update of RTRL with the gradient rule, written out for Elman."""
    n = n_hidden
    weights = networks.elman(1, n).initial_weights()
    W, v = weights[: n * (n + 2)].reshape(n, n + 2), weights[n * (n + 2) :]

    def update(carry, sample):
        W, v, h, S = carry
        x, y = sample
        u = jnp.concatenate([x[None], h, jnp.ones(1)])
        h = jnp.tanh(W @ u)
        direct = (jnp.eye(n)[:, :, None] * u).reshape(n, -1)
        S = (1 - h * h)[:, None] * (W[:, 1:-1] @ S + direct)
        output = v[:-1] @ h + v[-1]
        step = STEP_SIZE * (y - output)
        W = W + step * (v[:-1] @ S).reshape(W.shape)
        return (W, v + step * jnp.append(h, 1.0), h, S), output

    return (jnp.array(W), jnp.array(v), jnp.zeros(n), jnp.zeros((n, W.size))), update


def elman_runs():
    for n_hidden, n_samples, target in [
        (4, 50_000, 3),
        (8, 20_000, None),
        (16, 8000, 1),
        (32, 1500, 1),
    ]:
        x, y = plant(n_samples)
        start, update = jax_elman(n_hidden)
        scan = jax.jit(lambda carry, samples, update=update: jax.lax.scan(update, carry, samples))
        samples, learner = (jnp.array(x), jnp.array(y)), elman_learner(n_hidden)
        gap = np.abs(learner.run(x, y) - np.asarray(scan(start, samples)[1])).max()
        ours = best_time(lambda: learner.run(x, y))  # noqa: B023
        theirs = best_time(lambda: jax.block_until_ready(scan(start, samples)))  # noqa: B023
        peers = {"JAX `lax.scan`": theirs / n_samples}
        note = f"outputs differ by {gap:.0e}"
        yield Comparison(f"{n_hidden} units", ours / n_samples, peers, target, note)


def elman_steps():
    samples = np.column_stack(plant(20_000)).tolist()
    learner, (start, update) = elman_learner(4), jax_elman(4)
    jitted, few = jax.jit(update), samples[:1000]

    def ours():
        step = learner.step
        for x, y in few:
            step(x, y)

    def theirs():
        carry = start
        for x, y in few:
            carry, output = jitted(carry, (x, y))
        return output.block_until_ready()

    seconds, peers = best_time(ours) / len(few), {"JAX": best_time(theirs) / len(few)}
    yield Comparison("4 units", seconds, peers, 20, latency(learner.step, samples))


def jax_mlp_loss(sizes, x, y):
    def loss(weights):
        values = x
        for n_in, n_out in pairwise(sizes):
            matrix, weights = jnp.split(weights, [n_out * (n_in + 1)])
            matrix = matrix.reshape(n_out, n_in + 1)
            sums = values @ matrix[:, :-1].T + matrix[:, -1]
            values = jnp.tanh(sums)
        return 0.5 * jnp.sum((y - sums) ** 2)

    return loss


def jax_state_space_loss(network, u, y):
    def matrix(weights, target, sources):
        columns = [network.index(source, target) for source in sources]
        return weights[np.column_stack([*columns, network.bias_index(target)])]

    def loss(weights):
        W = matrix(weights, "hidden", ["z", "u"])
        M = jnp.vstack([matrix(weights, target, ["z", "u", "hidden"]) for target in "zy"])

        def step(z, u):
            hidden = jnp.tanh(W @ jnp.concatenate([z, u[None], jnp.ones(1)]))
            both = M @ jnp.concatenate([z, u[None], hidden, jnp.ones(1)])
            return both[:-1], both[-1]

        return 0.5 * jnp.sum((y - jax.lax.scan(step, jnp.zeros(network.n_states), u)[1]) ** 2)

    return loss


def against_jax(case, ours, theirs, weights, target=None):
    jitted, point = jax.jit(theirs), jnp.array(weights)
    expected = np.asarray(jitted(point))
    gap = np.abs(ours(weights) - expected).max() / np.abs(expected).max()
    peers = {"JAX": best_time(lambda: jitted(point).block_until_ready())}
    note = f"relative difference {gap:.0e}"
    return Comparison(case, best_time(lambda: ours(weights)), peers, target, note)


def derivatives():
    random = np.random.default_rng(0)
    for sizes, target in [([3, 6, 1], None), ([10, 20, 20, 3], 3)]:
        network = networks.mlp(sizes[0], sizes[1:-1], sizes[-1])
        x, y = random.normal(size=(1000, sizes[0])), random.normal(size=(1000, sizes[-1]))
        case = f"Hessian, {'-'.join(map(str, sizes))} network"
        ours, theirs = networks.Loss(network, x, y).hessian, jax.hessian(jax_mlp_loss(sizes, x, y))
        yield against_jax(case, ours, theirs, network.initial_weights(), target)
    network, (u, y) = networks.state_space(1, 6, 10), plant(1000)
    loss, peer = networks.Loss(network, u, y), jax_state_space_loss(network, u, y)
    for name, ours, theirs in [
        ("Gradient", lambda w: loss.gradient(w).weights, jax.grad(peer)),
        (
            "Hessian product",
            lambda w: loss.hessian_product(w, w),
            lambda w: jax.jvp(jax.grad(peer), [w], [w])[1],
        ),
        ("Hessian", loss.hessian, jax.hessian(peer)),
    ]:
        case = f"{name}, 6 states and 10 hidden units"
        yield against_jax(case, ours, theirs, network.initial_weights())


def per_sample(work, n_samples):
    return best_time(work, budget=0.1) / n_samples


def local_recurrence():
    x, y = plant(1000)
    for n_hidden in [4, 16, 64, 256, 1024]:
        row = [n_hidden]
        for feedback in ["synapse", "activation", "output"]:
            network = networks.lrgf(1, n_hidden, feedback=feedback)
            learner = nd.Learner(network, nd.rules.Normalized(0.1), scaling=None)
            seconds = per_sample(lambda: learner.run(x, y), len(x))  # noqa: B023
            row.append(f"{duration(seconds)} ({duration(seconds / n_hidden)})")
        yield row


def sweep_row(n_states, n_hidden):
    network, (u, y) = networks.state_space(1, n_states, n_hidden), plant(1024)
    weights, loss = network.initial_weights(), networks.Loss(network, u, y)
    run, jacobian = networks.Sensitivities(network, weights), np.empty((len(u), 1, len(weights)))
    sweeps = [
        lambda: networks.simulate(network, weights, u),
        lambda: loss.gradient(weights),
        lambda: loss.hessian_product(weights, weights),
        lambda: run.run(u, out=jacobian),
    ]
    times = [duration(per_sample(sweep, len(u))) for sweep in sweeps]
    return [n_states, n_hidden, len(weights), *times]


def default_learning():
    x, y = plant(20_000)
    for name, network in [
        ("Recurrent perceptron, 4 lags, 2 fed back", networks.recurrent_perceptron(4, 2)),
        ("Jordan, 4 units", networks.jordan(1, 4)),
        ("Williams–Zipser, 4 units", networks.williams_zipser(1, 4)),
        ("Elman, 4 units", networks.elman(1, 4)),
        ("NARX, 5 hidden units", networks.narx(1, 5)),
        ("State space, 4 states, 10 hidden units", networks.state_space(1, 4, 10)),
    ]:
        learner = nd.Learner(network)
        seconds = per_sample(lambda: learner.run(x, y), len(x))  # noqa: B023
        held = peak_bytes(lambda: learner.run(x, y)) - y.nbytes  # noqa: B023
        steps = latency(learner.step, np.column_stack([x, y]).tolist())
        yield [name, network.n_weights, duration(seconds), steps, f"{held / 1024:,.0f} KiB"]


def sections():
    yield comparison_table(
        "Online RTRL of an Elman network",
        "Time a sample of `Learner.run` with the gradient rule, against the same update written "
        "out by hand in JAX, in float64 and with compilation excluded.",
        elman_runs(),
    )
    yield comparison_table(
        "One sample from Python",
        "`Learner.step` on that network, against one call of the jitted update.",
        elman_steps(),
    )
    yield comparison_table(
        "Exact derivatives",
        "The squared error on 1000 samples, against jitted `jax.grad`, `jvp` and `hessian`.",
        derivatives(),
    )
    yield table(
        "Locally recurrent networks",
        "Time a sample of online RTRL with the normalised rule, and in brackets for each unit.",
        ["Units", "IIR synapses", "Activation feedback", "Output feedback"],
        local_recurrence(),
    )
    yield table(
        "Sweeps with frozen weights",
        "Time a sample on a state-space network with one input and one output.",
        ["States", "Hidden", "Weights", "Simulation", "BPTT", "Hessian product", "RTRL Jacobian"],
        (sweep_row(*size) for size in [(2, 10), (3, 12), (6, 10), (8, 24), (20, 20), (40, 0)]),
    )
    yield table(
        "The default learner",
        "`Learner(network)`: the Kalman rule with automatic scaling. Memory is the peak during "
        "a run, less its result.",
        ["Network", "Weights", "`run`, a sample", "`step`", "Memory"],
        default_learning(),
    )
