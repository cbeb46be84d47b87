"""Recurrent networks: online learning and exact derivatives."""

from functools import partial
from itertools import pairwise, product

import jax
import jax.numpy as jnp
import numpy as np

import neurodyn as nd
from benchmarks import recurrent
from benchmarks.harness import comparison_table, duration, table
from benchmarks.learners import call_row, each_time, quickly, run_row
from neurodyn import networks
from neurodyn._threads import single_threaded_blas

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
        peers = {"JAX `lax.scan`": jax_time(scan, start, samples) / n_samples}
        case, note = f"{n_hidden} units", f"outputs differ by {gap:.0e}"
        yield run_row(case, partial(learner.run, x, y), n_samples, peers, target, note)


def jax_time(jitted, *arguments):
    return quickly(lambda: jax.block_until_ready(jitted(*arguments)))


def jax_step_time(update, start, x, y):
    jitted, samples = jax.jit(update), list(zip(x.tolist(), y.tolist(), strict=True))

    def steps():
        carry = start
        for sample in samples:
            carry, output = jitted(carry, sample)
        return output

    return jax_time(steps) / len(samples)


def elman_steps():
    (x, y), (start, update) = plant(5000), jax_elman(4)
    peers = {"JAX": jax_step_time(update, start, x[:500], y[:500])}
    yield call_row("4 units", elman_learner(4).step, [x.tolist(), y.tolist()], peers, 20)


def default_learning():
    x, y = plant(2000)
    for describe, size in product(recurrent.CATALOGUE, [2, 4, 20]):
        network, *description = describe(size)
        start, update, predict = recurrent.kalman_learner(*description)
        assert len(start[0]) == network.n_weights
        learner, case = nd.Learner(network), f"`{describe.__name__}`, {network.n_weights} weights, "
        scan = jax.jit(partial(jax.lax.scan, update))
        peers = {"JAX": jax_time(scan, start, (jnp.array(x[:500]), jnp.array(y[:500]))) / 500}
        yield run_row(case + "`run`", partial(learner.run, x, y), len(x), peers)
        peers = {"JAX": jax_step_time(update, start, x[:50], y[:50])}
        yield call_row(case + "`step`", learner.step, [x.tolist(), y.tolist()], peers)
        if size == 4:
            peers = {"JAX": each_time(partial(jax.jit(predict), *start[:2]), x[:100].tolist())}
            yield call_row(case + "`predict`", learner.predict, [x.tolist()], peers)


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


def jax_state_space(network):
    """Return the step ``(weights, z, u) -> [next z, y]``, and the run of a whole input."""

    def matrix(weights, target, sources):
        columns = [network.index(source, target) for source in sources]
        return weights[np.column_stack([*columns, network.bias_index(target)])]

    def stepper(weights):
        W = matrix(weights, "hidden", ["z", "u"])
        M = jnp.vstack([matrix(weights, target, ["z", "u", "hidden"]) for target in "zy"])

        def step(z, u):
            hidden = jnp.tanh(W @ jnp.concatenate([z, u[None], jnp.ones(1)]))
            both = M @ jnp.concatenate([z, u[None], hidden, jnp.ones(1)])
            return both[:-1], both[-1]

        return step

    return stepper, lambda w, u: jax.lax.scan(stepper(w), jnp.zeros(network.n_states), u)[1]


def against_jax(case, ours, theirs, point, target=None):
    jitted, on_device = jax.jit(theirs), jnp.array(point)
    expected = np.asarray(jitted(on_device))
    gap = np.abs(ours(point) - expected).max() / np.abs(expected).max()
    peers, note = {"JAX": jax_time(jitted, on_device)}, f"relative difference {gap:.0e}"
    return run_row(case, partial(ours, point), 1, peers, target, note)


def layered(sizes, target):
    rng, name = np.random.default_rng(0), f"{'-'.join(map(str, sizes))} network"
    network = networks.mlp(sizes[0], sizes[1:-1], sizes[-1])
    x, y = rng.normal(size=(1000, sizes[0])), rng.normal(size=(1000, sizes[-1]))
    loss, peer, weights = (
        networks.Loss(network, x, y),
        jax_mlp_loss(sizes),
        network.initial_weights(),
    )
    hessian = jax.hessian(partial(peer, x=x, y=y))
    yield against_jax(f"Hessian, {name}", loss.hessian, hessian, weights, target)
    mixed = jax.vmap(jax.jacfwd(jax.grad(peer), 1), (None, 0, 0))
    ours, theirs = lambda w: loss.input_hessian(w).mixed, lambda w: mixed(w, x, y)
    yield against_jax(f"Input Hessian, {name}", ours, theirs, weights)


def state_space(n_states, n_hidden):
    network, (u, y) = networks.state_space(1, n_states, n_hidden), plant(1000)
    loss, (stepper, run) = networks.Loss(network, u, y), jax_state_space(network)
    name, weights = f"{n_states} states and {n_hidden} hidden units", network.initial_weights()

    def peer(w):
        return 0.5 * jnp.sum((y - run(w, u)) ** 2)

    cases = [
        ("Simulation", lambda w: networks.simulate(network, w, u).outputs[:, 0], partial(run, u=u)),
        ("Gradient", lambda w: loss.gradient(w).weights, jax.grad(peer)),
        (
            "Hessian product",
            lambda w: loss.hessian_product(w, w),
            lambda w: jax.jvp(jax.grad(peer), [w], [w])[1],
        ),
        (
            "RTRL Jacobian",
            lambda w: networks.Sensitivities(network, w).run(u)[1][:, 0],
            jax.jacfwd(partial(run, u=u)),
        ),
        ("Hessian", loss.hessian, jax.hessian(peer)),
    ]
    for case, ours, theirs in cases:
        yield against_jax(f"{case}, {name}", ours, theirs, weights)
    form, step = networks.CanonicalForm(network, weights), stepper(weights)
    whole = jax.jacfwd(lambda point: recurrent.joined(*step(point[:-1], point[-1])))
    points = np.random.default_rng(0).normal(size=(1000, n_states + 1))
    for case, at, theirs in [
        ("a point", points[0], whole),
        ("1000 points", points, jax.vmap(whole)),
    ]:
        peers = {"JAX": jax_time(jax.jit(theirs), at)}
        ours = partial(form.jacobians, at[..., :-1], at[..., -1])
        yield run_row(f"`jacobians` at {case}, {name}", ours, 1, peers)


def derivatives():
    for sizes, target in [([3, 6, 1], None), ([5, 10, 2], None), ([10, 20, 20, 3], 3)]:
        yield from layered(sizes, target)
    for size in [(2, 3), (6, 10), (10, 16)]:
        yield from state_space(*size)


def local_recurrence():
    x, y = plant(1000)
    for n_hidden in [4, 16, 64, 256, 1024]:
        row = [n_hidden]
        for feedback in ["synapse", "activation", "output"]:
            network = networks.lrgf(1, n_hidden, feedback=feedback)
            learner = nd.Learner(network, nd.rules.Normalized(0.1), scaling=None)
            seconds = quickly(partial(learner.run, x, y), len(x))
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
    times = [duration(quickly(sweep, len(u))) for sweep in sweeps]
    couplings, rows = np.ones((n_states + 1, n_states)), np.ones((n_states, len(weights)))
    with single_threaded_blas():
        product = quickly(partial(np.matmul, couplings, rows, out=couplings @ rows))
    return [n_states, n_hidden, len(weights), *times, duration(product)]


def sections():
    yield comparison_table(
        "Online RTRL of an Elman network",
        "Time a sample of `Learner.run` with the gradient rule, against the same update written "
        "out by hand in JAX, in float64 and with compilation excluded. From 16 units, both spend "
        "most of their time in the same dense product of sensitivities.",
        elman_runs(),
    )
    yield comparison_table(
        "One sample from Python",
        "`Learner.step` on that network, against one call of the jitted update.",
        elman_steps(),
    )
    yield comparison_table(
        "Exact derivatives",
        "The squared error on 1000 samples, against jitted `jax.grad`, `jvp`, `jacfwd` and "
        "`hessian`. JAX compiles each network apart, so it wins on the smallest: a simulation "
        "waits at each sample for values that our tables pass through memory. `jacobians` takes a "
        "backward pass for each row of each point, and at one point Python takes most of its time.",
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
        "Time a sample on a state-space network with one input and one output. The last column is "
        "one BLAS call for the matrix product that dense RTRL needs, which sets its cost.",
        [
            "States",
            "Hidden",
            "Weights",
            "Simulation",
            "BPTT",
            "Hessian product",
            "RTRL Jacobian",
            "Its product",
        ],
        (sweep_row(*size) for size in [(2, 10), (3, 12), (6, 10), (8, 24), (20, 20), (40, 0)]),
    )
    yield comparison_table(
        "The default learner",
        "Time a sample of `Learner(network)`, which is the Kalman rule with automatic scaling, at "
        "2, 4 and 20 units or lags. JAX does RTRL by automatic differentiation and the same rule, "
        "with no scaling, stability checks or correction of the state.",
        default_learning(),
    )
