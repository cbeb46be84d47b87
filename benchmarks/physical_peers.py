"""The two tanks fitted as their users would with CasADi and JAX.

Each builder returns the residuals and their Jacobian, for three parameters and two starts. CasADi
and JAX take one Runge-Kutta step a sample, which is what `identify` settles on.
"""

import contextlib
import tempfile

import numpy as np
from scipy.optimize import least_squares

STEP = 4.0


def _step(x, u, p, sqrt, stack):
    def rates(x):
        fall = p[1] * sqrt(x[0])
        return stack(p[0] * u - fall, fall - p[2] * sqrt(x[1]))

    a = rates(x)
    b = rates(x + STEP / 2 * a)
    c = rates(x + STEP / 2 * b)
    return x + STEP / 6 * (a + 2 * b + 2 * c + rates(x + STEP * c))


def with_casadi(u, y, compiled=True):
    """One function carries the state and its sensitivities, which is CasADi's quickest way."""
    import casadi as ca

    x, level, p, S = ca.SX.sym("x", 2), ca.SX.sym("u"), ca.SX.sym("p", 3), ca.SX.sym("S", 2, 5)
    following = _step(x, level, p, ca.sqrt, ca.vertcat)
    slopes = ca.jtimes(following, ca.vertcat(p, x), ca.vertcat(ca.DM.eye(5)[:3, :], S))
    both = ca.vertcat(x, ca.vec(S)), ca.vertcat(following, ca.vec(slopes))
    options = {
        "jit": True,
        "compiler": "shell",
        "jit_options": {"flags": ["-O2"], "cleanup": False},
    }
    options = options | {"jit_cleanup": False} if compiled else {}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        plain = ca.Function("plain", [x, level, p], [following, x[1]], options)
        full = ca.Function("full", [both[0], level, p], [both[1], S[1, :].T], options)

    def over_samples(step, first, shape):
        unknowns = ca.MX.sym("unknowns", 5)
        start = ca.vertcat(unknowns[3:], first)
        run = step.mapaccum(len(u))(start, ca.DM(u).T, ca.repmat(unknowns[:3], 1, len(u)))[1]
        buffer, evaluate = ca.Function("run", [unknowns], [run]).buffer()

        def call(values):
            given, result = np.array(values), np.empty(shape)
            buffer.set_arg(0, memoryview(given))
            buffer.set_res(0, memoryview(result))
            evaluate()
            return result

        return call

    outputs = over_samples(plain, ca.DM(0, 1), len(u))
    return lambda v: outputs(v) - y, over_samples(full, np.eye(5)[3:].T.ravel(), (len(u), 5))


def with_jax(u, y):
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)

    def outputs(unknowns, u):
        def advance(x, level):
            return _step(x, level, unknowns, jnp.sqrt, lambda *rates: jnp.stack(rates)), x[1]

        return jax.lax.scan(advance, unknowns[3:], u)[1]

    run, slopes, u = jax.jit(outputs), jax.jit(jax.jacfwd(outputs)), jnp.asarray(u)
    return lambda v: np.asarray(run(v, u)) - y, lambda v: np.asarray(slopes(v, u))


def fit(build, u, y, guess, **options):
    residuals, jacobian = build(u, y, **options)
    return least_squares(residuals, [*guess, y[0], y[0]], jacobian, x_scale="jac").x[:3]
