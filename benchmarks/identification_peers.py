"""What one would write without neurodyn to run, adapt and train ``[z⁺; y] = M x + V tanh(W x)``.

Here ``x = [z; u; 1]``. M, W and V are stacked over a model's members, which must be of one size.
"""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import scipy.optimize
import scipy.signal
from jax.flatten_util import ravel_pytree
from nfoursid.nfoursid import NFourSID

jax.config.update("jax_enable_x64", True)


def stacked(model):
    """Return the matrices of all members, and their states at rest."""
    systems = [each.system for each in model.members]
    matrices = tuple(np.array([getattr(each, name) for each in systems]) for name in "MWV")
    return matrices, np.array([each.rest_state for each in model.members])


def step(matrices, z, u, xp=jnp):
    """Return every member's next state and outputs. z is (..., members, states)."""
    M, W, V = matrices
    fed = xp.broadcast_to(u[..., None, :], (*z.shape[:-1], u.shape[-1]))
    x = xp.concatenate([z, fed, xp.ones((*z.shape[:-1], 1))], axis=-1)[..., None]
    both = (M @ x + V @ xp.tanh(W @ x))[..., 0]
    return both[..., : z.shape[-1]], both[..., z.shape[-1] :]


@jax.jit
def jax_simulate(matrices, z, u):
    return jax.lax.scan(lambda z, u: step(matrices, z, u), z, u)[1].mean(axis=1)


@jax.jit(static_argnames="horizon")
def jax_predict(matrices, gains, poles, z, u, y, horizon):
    """Return predictions from entry ``horizon - 1`` on, of observers with disturbance states."""
    n, shape = z.shape[1], (len(poles), y.shape[1])

    def advance(state, u):
        levels = state[..., n:].reshape(*state.shape[:-1], *shape)
        z, outputs = step(matrices, state[..., :n], u)
        decayed = (poles[:, None] * levels).reshape(*state.shape[:-1], -1)
        return jnp.concatenate([z, decayed], axis=-1), outputs + levels.sum(axis=-2)

    def observe(state, sample):
        following, outputs = advance(state, sample[0])
        return following + (gains @ (sample[1] - outputs)[..., None])[..., 0], state

    first, count = jnp.pad(z, [(0, 0), (0, gains.shape[1] - n)]), len(u) - horizon + 1
    states = jax.lax.scan(observe, first, (u[:count], y[:count]))[1]
    for ahead in range(horizon):
        states, outputs = advance(states, u[ahead : ahead + count])
    return outputs.mean(axis=1)


def kalman_learner(matrices, z):
    """Return the step and first state of an extended Kalman filter on RTRL's Jacobian."""
    weights, unravel = ravel_pytree(matrices)

    def mean_step(weights, state, u):
        following, outputs = step(unravel(weights), state.reshape(z.shape), u)
        both = jnp.concatenate([following.ravel(), outputs.mean(axis=0)])
        return both, both

    def learn(carry, sample):
        weights, state, sensitivities, P = carry
        differentiate = jax.jacrev(mean_step, (0, 1), has_aux=True)
        (direct, through), both = differentiate(weights, state, sample[0])
        rows = direct + through @ sensitivities
        J, outputs = rows[z.size :], both[z.size :]
        reach = P @ J.T
        gain = reach @ jnp.linalg.inv(J @ reach + 1e-2 * jnp.eye(len(J)))
        weights += gain @ (sample[1] - outputs)
        return (weights, both[: z.size], rows[: z.size], P - gain @ reach.T), outputs

    size = len(weights)
    return learn, (weights, jnp.ravel(z), jnp.zeros((z.size, size)), 1e-4 * jnp.eye(size))


def scipy_trainer(matrices, z, u, y):
    """Return SciPy's `least_squares` on JAX's Jacobian, which gives its error and iterations."""
    first, unravel = ravel_pytree((matrices, z))

    def residuals(unknowns):
        return (jax_simulate(*unravel(unknowns), u) - y).ravel()

    errors, jacobian = jax.jit(residuals), jax.jit(jax.jacfwd(residuals))

    def least_squares(iterations):
        found = scipy.optimize.least_squares(errors, first, jacobian, max_nfev=iterations + 1)
        return np.sqrt(np.mean(found.fun**2)), found.njev - 1

    return least_squares


def n4sid_errors(training, test, n_init):
    """Return the test RMSE of nfoursid's model, of the order that runs best on the last fifth."""
    u_mean, y_mean, y_scale = training[0].mean(axis=0), training[1].mean(axis=0), training[1].std(0)

    def centred(u, y):
        return (u - u_mean) / training[0].std(axis=0), (y - y_mean) / y_scale

    def fitter(u, y):
        frame = pd.DataFrame(np.hstack([u, y]))
        inputs, outputs = list(frame)[: u.shape[1]], list(frame)[u.shape[1] :]
        method = NFourSID(frame, outputs, inputs, num_block_rows=10)
        method.subspace_identification()
        return lambda order: method.system_identification(order)[0]

    def errors(model, u, y):
        A, C = model.a, model.c
        missed = y - scipy.signal.dlsim((A, model.b, C, model.d, 1), u)[1]
        free = np.array([C @ np.linalg.matrix_power(A, k) for k in range(len(u))])
        start = np.linalg.lstsq(free[:n_init].reshape(-1, len(A)), missed[:n_init].ravel())[0]
        return np.nan_to_num(missed - free @ start, nan=np.inf)[n_init:]

    (u, y), cut = centred(*training), 4 * len(training[0]) // 5
    fit, held_back = fitter(u[:cut], y[:cut]), (u[cut - n_init :], y[cut - n_init :])
    with warnings.catch_warnings(action="ignore"):
        order = min((1, 2, 3, 4, 6, 8), key=lambda k: np.square(errors(fit(k), *held_back)).sum())
        return y_scale * np.sqrt(np.mean(errors(fitter(u, y)(order), *centred(*test)) ** 2, axis=0))


DENSE_C = """
#include <math.h>
enum { K = %(K)d, N = %(N)d, U = %(U)d, H = %(H)d, Y = %(Y)d, X = N + U + 1 };
static const double M[K][N + Y][X] = %(M)s, W[K][H][X] = %(W)s, V[K][N + Y][H] = %(V)s;
typedef struct { double z[K][N]; } net_state;
void net_init(net_state *s) { *s = (net_state){%(z)s}; }
int net_step(net_state *s, const double *u, double *y) {
    for (int i = 0; i < Y; ++i) y[i] = 0;
    for (int k = 0; k < K; ++k) {
        double x[X], h[H];
        for (int j = 0; j < X; ++j) x[j] = j < N ? s->z[k][j] : j < N + U ? u[j - N] : 1;
        for (int i = 0; i < H; ++i) {
            double sum = 0;
            for (int j = 0; j < X; ++j) sum += W[k][i][j] * x[j];
            h[i] = tanh(sum);
        }
        for (int i = 0; i < N + Y; ++i) {
            double sum = 0;
            for (int j = 0; j < X; ++j) sum += M[k][i][j] * x[j];
            for (int j = 0; j < H; ++j) sum += V[k][i][j] * h[j];
            if (i < N) s->z[k][i] = sum; else y[i - N] += sum / K;
        }
    }
    return 0;
}
"""


def dense_c(matrices, z):
    """Return C with plain loops of fixed length, for standardised signals and with no checks."""
    (M, W, _), n = matrices, z.shape[1]
    sizes = {"K": len(z), "N": n, "U": M.shape[2] - n - 1, "H": W.shape[1], "Y": M.shape[1] - n}
    braces = str.maketrans("[]", "{}")
    arrays = zip("MWVz", (*matrices, z), strict=True)
    return DENSE_C % (sizes | {name: str(e.tolist()).translate(braces) for name, e in arrays})
