"""The catalogue's networks in JAX, learnt by RTRL and the extended Kalman filter.

Each is a step ``(matrices, state, x, y) -> (next state, output)`` for one input and one output,
with the shapes of its matrices and the size of its state.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from neurodyn import networks


def joined(*parts):
    return jnp.concatenate([jnp.atleast_1d(part) for part in parts])


def mlp(n):
    def step(p, z, x, y):
        return z, p[1] @ joined(jnp.tanh(p[0] @ joined(x, 1.0)), 1.0)

    return networks.mlp(1, n), step, [(n, 2), n + 1], 0


def narx(n):
    def step(p, z, x, y):
        output = p[1] @ joined(z, jnp.tanh(p[0] @ joined(z, 1.0)), 1.0)
        return joined(x, z[0], output, z[2]), output

    return networks.narx(1, n), step, [(n, 5), n + 5], 4


def narma(n):
    def step(p, z, x, y):
        taps = joined(x, z, 1.0)
        output = p[1] @ joined(taps, jnp.tanh(p[0] @ taps))
        return joined(x, y - output), output

    return networks.narma(2, 1, n), step, [(n, 4), n + 4], 2


def recurrent_perceptron(n):
    def step(p, z, x, y):
        output = jnp.tanh(p[0] @ joined(x, z, 1.0))
        return joined(x, z[: n - 2], output, z[n - 1 : -1]), output

    return networks.recurrent_perceptron(n, n), step, [2 * n + 1], 2 * n - 1


def elman(n):
    def step(p, z, x, y):
        hidden = jnp.tanh(p[0] @ joined(x, z, 1.0))
        return hidden, p[1] @ joined(hidden, 1.0)

    return networks.elman(1, n), step, [(n, n + 2), n + 1], n


def jordan(n):
    def step(p, z, x, y):
        context = 0.5 * z[0] + z[1]
        output = p[1] @ joined(jnp.tanh(p[0] @ joined(x, context, 1.0)), 1.0)
        return joined(context, output), output

    return networks.jordan(1, n), step, [(n, 3), n + 1], 2


def williams_zipser(n):
    def step(p, z, x, y):
        units = jnp.tanh(p[0] @ joined(x, z, 1.0))
        return units, units[0]

    return networks.williams_zipser(1, n), step, [(n, n + 2)], n


def lrgf(n):
    def step(p, z, x, y):
        filtered = p[0] @ joined(x, z[0]) + p[1] * z[1:]
        return joined(x, filtered), p[3] @ joined(jnp.tanh(filtered + p[2]), 1.0)

    return networks.lrgf(1, n), step, [(n, 2), n, n, n + 1], n + 1


def state_space(n):
    def step(p, z, x, y):
        taps = joined(z, x, 1.0)
        both = p[1] @ joined(taps, jnp.tanh(p[0] @ taps))
        return both[:-1], both[-1]

    return networks.state_space(1, 3, n), step, [(n, 5), (4, n + 5)], 3


CATALOGUE = [
    mlp,
    narx,
    narma,
    recurrent_perceptron,
    elman,
    jordan,
    williams_zipser,
    lrgf,
    state_space,
]


def kalman_learner(step, shapes, n_states):
    """Return the start, the update for one sample, and the prediction."""
    rng = np.random.default_rng(0)
    weights, unravel = ravel_pytree([rng.uniform(-0.1, 0.1, shape) for shape in shapes])

    def both(weights, z, x, y):
        values = joined(*step(unravel(weights), z, x, y))
        return values, values

    def update(carry, sample):
        weights, z, S, P = carry
        (B, A), values = jax.jacrev(both, (0, 1), has_aux=True)(weights, z, *sample)
        rows = A @ S + B
        q = P @ rows[-1]
        gain = q / (1 + rows[-1] @ q)
        P = P - jnp.outer(gain, q) + 1e-6 * jnp.eye(len(P))
        return (weights + gain * (sample[1] - values[-1]), values[:-1], rows[:-1], P), values[-1]

    size = len(weights)
    start = weights, jnp.zeros(n_states), jnp.zeros((n_states, size)), 0.1 * jnp.eye(size)
    return start, update, lambda weights, z, x: step(unravel(weights), z, x, 0.0)[1]
