"""Recurrent networks: online learning and exact derivatives."""

from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np

import neurodyn as nd
from benchmarks.harness import compare, comparison_table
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


def finished(jitted, *arguments):
    return lambda: jax.block_until_ready(jitted(*arguments))


def elman_run(n_hidden, count, target):
    (x, y), (start, update) = plant(count), jax_elman(n_hidden)
    scan = finished(jax.jit(partial(jax.lax.scan, update)), start, (jnp.array(x), jnp.array(y)))
    ours = partial(elman_learner(n_hidden).run, x, y)
    note = f"outputs differ by {np.abs(ours() - np.asarray(scan()[1])).max():.0e}"
    case = f"`run`, {n_hidden} units"
    return compare(case, ours, {"JAX `lax.scan`": scan}, samples=count, target=target, note=note)


def elman_step(n_hidden, count):
    samples, (start, update) = np.transpose(plant(count)).tolist(), jax_elman(n_hidden)
    step, jitted = elman_learner(n_hidden).step, jax.jit(update)

    def theirs():
        carry = start
        for sample in samples:
            carry, output = jitted(carry, sample)
        return output

    return compare(
        f"`step`, {n_hidden} units",
        lambda: [step(x, y) for x, y in samples],
        {"JAX": finished(theirs)},
        samples=count,
        target=20,
    )


def jax_mlp_loss(sizes):
    def loss(weights, x, y):
        values = x
        for n_in, n_out in pairwise(sizes):
            matrix, weights = jnp.split(weights, [n_out * (n_in + 1)])
            matrix = matrix.reshape(n_out, n_in + 1)
            sums = values @ matrix[:, :-1].T + matrix[:, -1]
            values = jnp.tanh(sums)
        return 0.5 * jnp.sum((y - sums) ** 2)

    return loss


def jax_state_space(network, weights, u):
    def matrix(target, sources):
        columns = [network.index(source, target) for source in sources]
        return weights[np.column_stack([*columns, network.bias_index(target)])]

    W = matrix("hidden", ["z", "u"])
    M = jnp.vstack([matrix(target, ["z", "u", "hidden"]) for target in "zy"])

    def step(z, u):
        hidden = jnp.tanh(W @ jnp.concatenate([z, u[None], jnp.ones(1)]))
        both = M @ jnp.concatenate([z, u[None], hidden, jnp.ones(1)])
        return both[:-1], both[-1]

    return jax.lax.scan(step, jnp.zeros(network.n_states), u)[1]


def against_jax(case, ours, theirs, point, target=None):
    peer = finished(jax.jit(theirs), jnp.array(point))
    expected = np.asarray(peer())
    note = (
        f"relative difference {np.abs(ours(point) - expected).max() / np.abs(expected).max():.0e}"
    )
    return compare(case, partial(ours, point), {"JAX": peer}, target=target, note=note)


def derivatives():
    network, (u, y) = networks.state_space(1, 6, 10), plant(1000)
    loss, run = networks.Loss(network, u, y), partial(jax_state_space, network, u=u)
    name, weights = "6 states and 10 hidden units", network.initial_weights()
    yield against_jax(
        f"Gradient, {name}",
        lambda w: loss.gradient(w).weights,
        jax.grad(lambda w: 0.5 * jnp.sum((y - run(w)) ** 2)),
        weights,
    )
    yield against_jax(
        f"Jacobian, {name}",
        lambda w: networks.Sensitivities(network, w).run(u)[1][:, 0],
        jax.jacfwd(run),
        weights,
    )
    rng, network = np.random.default_rng(0), networks.mlp(10, [20, 20], 3)
    x, targets = rng.normal(size=(1000, 10)), rng.normal(size=(1000, 3))
    yield against_jax(
        "Hessian, 10-20-20-3 network",
        networks.Loss(network, x, targets).hessian,
        jax.hessian(partial(jax_mlp_loss([10, 20, 20, 3]), x=x, y=targets)),
        network.initial_weights(),
        3,
    )


def sections():
    yield comparison_table(
        "Online RTRL of an Elman network",
        "Time a sample under the gradient rule, against the same update written out in JAX, in "
        "float64 and with compilation excluded.",
        [elman_run(4, 50_000, 3), elman_run(32, 1000, 1), elman_step(4, 500)],
    )
    yield comparison_table(
        "Exact derivatives",
        "On 1000 samples, against jitted `jax.grad`, `jacfwd` and `hessian`.",
        derivatives(),
    )
