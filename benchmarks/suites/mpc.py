"""State estimation and model predictive control."""

import time
import warnings

import casadi
import numpy as np

import neurodyn as nd
from benchmarks.controlled_plants import CASES
from benchmarks.harness import Comparison, best_time, comparison_table, duration, table, verdict
from neurodyn.applications import MPC

HORIZON = 30


class ByIpopt:
    """The same problem by multiple shooting, warm-started, and given the true state."""

    def __init__(self, model, u0, u_min, u_max, du_max, Q, R):
        step = model.to_casadi()
        n, m, p = step.size1_in(0), step.size1_in(1), step.size1_out(1)
        X, U = casadi.SX.sym("X", n, HORIZON), casadi.SX.sym("U", m, HORIZON)
        given = x, last, reference = [casadi.SX.sym("p", size) for size in (n, m, p)]
        cost, rows = 0, []
        for k in range(HORIZON):
            following, y = step(x, U[:, k])
            cost += Q * casadi.sumsqr(y - reference) + R * casadi.sumsqr(U[:, k] - last)
            rows += [following - X[:, k], U[:, k] - last]
            x, last = X[:, k], U[:, k]
        cost += Q * casadi.sumsqr(step(x, last)[1] - reference)
        unknowns = casadi.vec(casadi.vertcat(X, U))
        problem = {
            "x": unknowns,
            "p": casadi.vertcat(*given),
            "f": cost,
            "g": casadi.vertcat(*rows),
        }
        options = {"print_level": 0, "sb": "yes", "tol": 1e-6, "warm_start_init_point": "yes"}
        options |= {"mu_init": 1e-4}
        self.solve = casadi.nlpsol("mpc", "ipopt", problem, {"ipopt": options, "print_time": False})

        def tiled(states, inputs):
            return casadi.DM(np.tile(np.r_[np.full(n, states), np.full(m, inputs)], HORIZON))

        self.bounds = {"lbx": tiled(-np.inf, u_min), "ubx": tiled(np.inf, u_max)}
        self.bounds |= {"lbg": tiled(0, -du_max), "ubg": tiled(0, du_max)}
        self.guess, self.u, self.n = {"x0": np.tile(np.r_[model.rest_state, u0], HORIZON)}, u0, n

    def step(self, x, reference):
        found = self.solve(p=np.r_[x, self.u, reference], **self.guess, **self.bounds)
        self.guess = {f"{name}0": found[name] for name in ("x", "lam_x", "lam_g")}
        self.u = found["x"].full()[self.n : self.n + len(self.u), 0]
        return self.u


def closed_loop(model, case, u, control):
    """Return the cost of a loop on the model itself, and the time of each step."""
    step, x, cost, times = model.to_casadi(), model.rest_state, 0.0, []
    for reference in np.repeat(np.array(case.levels, float), 80, axis=0):
        y = step(x, u)[1].full().ravel()
        start = time.perf_counter()
        last, u = u, control(x, y, reference)
        times.append(time.perf_counter() - start)
        cost += case.settings["Q"] * np.sum((y - reference) ** 2)
        cost += case.settings["R"] * np.sum((u - last) ** 2)
        x = step(x, u)[0].full().ravel()
    return cost, np.array(times)


def controllers(models):
    for title, case in CASES.items():
        model, runs = models[title], {"ours": [], "peer": []}
        u0 = model.preprocessing.rest_input
        for _ in range(2):
            mpc, peer = MPC(model, HORIZON, **case.settings), ByIpopt(model, u0, **case.settings)
            runs["ours"].append(closed_loop(model, case, u0, lambda _, y, r, c=mpc: c.step(y, r)))
            runs["peer"].append(closed_loop(model, case, u0, lambda x, _, r, c=peer: c.step(x, r)))
        ours, theirs = (np.min([times for _, times in each], axis=0) for each in runs.values())
        median = verdict(duration(np.median(ours)), np.median(ours) <= 100e-6)
        ratio = runs["ours"][0][0] / runs["peer"][0][0]
        note = f"median {median}, worst {duration(ours.max())}; cost {ratio:.4f} of IPOPT's"
        yield Comparison(title, ours.mean(), {"CasADi with IPOPT": theirs.mean()}, 20, note)


def estimators(models):
    random = np.random.default_rng(0)
    u = random.standard_normal(2000)
    y = np.convolve(u, 0.8 ** np.arange(40))[:2000] + 0.05 * random.standard_normal(2000)
    lag = nd.ODE(
        {"v": "a * u - b * v * abs(v) - c * v"}, ["v"], ["u"], parameters=dict.fromkeys("abc", 0.5)
    )
    small = {
        "A linear lag": nd.identify(u, y, structure="linear"),
        "A lag with drag, as an ODE": nd.identify(u, y, structure=lag, sample_time=1.0),
    }
    for title, model in [*small.items(), next(iter(models.items()))]:
        watch, level = model.estimator(), model.preprocessing.inputs.mean
        inputs = level + 0.1 * random.standard_normal((2000, len(level)))
        outputs = model.simulate(inputs).reshape(2000, -1)
        rows = list(
            zip(
                *(e[:, 0].tolist() if e.shape[1] == 1 else e for e in (inputs, outputs)),
                strict=True,
            )
        )

        def steps(watch=watch, rows=rows):
            watch.reset()
            for row in rows:
                watch.step(*row)

        seconds = best_time(steps) / len(rows)
        yield title, len(watch.state), duration(seconds), verdict("3 µs", seconds <= 3e-6)


def sections():
    warnings.simplefilter("ignore", nd.AccuracyWarning)
    models = {title: case.model() for title, case in CASES.items()}
    yield comparison_table(
        "Nonlinear MPC",
        "The mean step with 4 states, a horizon of 30, and limits on the inputs and their rates, "
        "through three jumps of the reference. Ours includes its estimator; its target is 100 µs.",
        controllers(models),
    )
    yield table(
        "Estimator",
        "One `step` from Python. A physical model carries its covariance at every sample.",
        ["Model", "States", "Time", "Target"],
        estimators(models),
    )
