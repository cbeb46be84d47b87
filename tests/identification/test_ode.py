"""Equations as users write them: their checks, their integration, and its derivatives."""

import math

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import neurodyn as nd
from neurodyn.identification._data.records import Record
from neurodyn.identification._physics.integration import METHODS, Scales, count_weights
from neurodyn.identification._physics.system import ODESystem


def system_of(ode, step=0.1, method="Runge-Kutta", substeps=1, units=0):
    """Return the system at the guesses, with random nets and no scaling."""
    *pairs, terms = Scales.shapes(ode)
    scales = Scales(*(np.array([np.zeros(n), np.ones(n)]) for _, n in pairs), np.ones(terms))
    weights = np.random.default_rng(0).standard_normal(count_weights(ode, units))
    weights[: len(ode.parameters)] = [each.value for each in ode.parameters.values()]
    return ODESystem(ode, units, weights, scales, step, method, substeps)


def differences(function, x):
    steps = 1e-6 * np.eye(len(x))
    return np.stack([(function(x + h) - function(x - h)) / 2e-6 for h in steps], axis=-1)


def of_product(function):
    return lambda x, u: function(x * u)


UNARY = "sin cos tan sinh cosh tanh exp log log10 sqrt abs sign floor ceil asin acos atan"
FORMULAS = {f"{name}(x * u)": of_product(getattr(np, name)) for name in UNARY.split()} | {
    "atan2(x, -u) + pi * e": lambda x, u: math.atan2(x, -u) + math.pi * math.e,
    "min(x, u) - 2 * max(x, u)": lambda x, u: min(x, u) - 2 * max(x, u),
    "x^3 / u - u**x + pow(x, 0.5) + x^-2": lambda x, u: x**3 / u - u**x + x**0.5 + x**-2,
    "(x < u) + 2 * (x >= u) + u % x": lambda x, u: (x < u) + 2 * (x >= u) + u % x,
    "sqrt(x - 1) + x if x > 1 else -x": lambda x, u: -x,
    "where(x <= u, x * u, log(x - u) * u)": lambda x, u: x * u,
}


@pytest.mark.kernels
def test_every_function_has_its_value_and_its_slopes():
    outputs = {f"y{k}": formula for k, formula in enumerate(FORMULAS)}
    system, point = system_of(nd.ODE({"x": 0}, outputs, ["u"])), np.array([0.3, 0.8])

    def expected(at):
        return np.array([each(*at) for each in FORMULAS.values()])

    values, slopes = system.tangent(*np.split(point, 2))
    assert values[1:] == pytest.approx(expected(point), rel=1e-14)
    assert slopes[1:] == pytest.approx(differences(expected, point), abs=1e-7)


VAN_DER_POL = nd.ODE(
    {"x": "v", "v": "mu * (1 - x^2) * v - x + u"}, ["x", "v"], ["u"], parameters={"mu": 1.5}
)


@pytest.mark.parametrize(("method", "order"), [("Runge-Kutta", 4), ("Rosenbrock", 3)])
def test_each_method_converges_at_its_order(method, order):
    def rates(_, z):
        return z[1], 1.5 * (1 - z[0] ** 2) * z[1] - z[0] + 0.4

    exact = solve_ivp(rates, (0, 1), [1.0, 0.5], "DOP853", rtol=1e-13, atol=1e-13).y[:, -1]
    systems = (system_of(VAN_DER_POL, 1.0, method, substeps) for substeps in (64, 128))
    ends = (each.run(np.array([[0.4]]), np.array([1.0, 0.5])).final_state for each in systems)
    coarse, fine = (np.linalg.norm(each - exact) for each in ends)
    assert math.log2(coarse / fine) == pytest.approx(order, abs=0.1)


@pytest.mark.kernels
@pytest.mark.parametrize("method", METHODS)
def test_sensitivities_are_those_of_the_run(method):
    ode = nd.ODE(
        {"x": "v", "v": "u - k * x - drag", "heat": "drag * v - sqrt(heat)"},
        {"y": "x + net(heat)", "force": "drag + c * u"},
        ["u"],
        parameters={"k": 3.0, "c": 0.2},
        helpers={"drag": "c * v + 0.1 * net(x, v)"},
        limits={"x": (-1, 0.55)},
    )
    system, u = system_of(ode, 0.1, method, 2, units=2), np.cos(np.arange(12.0))[:, None]
    simulator, at, _ = system.as_fit(np.zeros(0))
    start, bounds = np.array([0.5, 0.6, 2.0]), np.array([0, 12])

    def outputs(x):
        return system.runs(u, x[None, -3:], bounds, simulator.mapping.weights(x[:-3]))[0]

    assert system.run(u, start).states[:, 0].max() == 0.55
    jacobian = simulator.whole_jacobian(at, start, Record(u, np.zeros((12, 2))))
    assert jacobian == pytest.approx(differences(outputs, np.append(at, start)), abs=1e-7)

    stepper = ODESystem.side_by_side([system])
    assert stepper.run([start], u)[0] == pytest.approx(outputs(np.append(at, start)), abs=1e-14)


def test_a_tank_that_runs_dry_stays_empty():
    system = system_of(nd.ODE({"h": "u - sqrt(h)"}, ["h"], ["u"]), step=0.3)
    levels = system.run(np.zeros((12, 1)), np.ones(1)).outputs[:, 0]
    assert levels == pytest.approx((1 - 0.15 * np.arange(12)).clip(0) ** 2, abs=2e-3)
    assert np.isfinite(system.tangent(np.zeros(1), np.zeros(1))[1]).all()


LAG = {
    "states": {"x": "(u - x) / tau"},
    "outputs": ["x"],
    "inputs": ["u"],
    "parameters": {"tau": 1},
}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"states": {"x": "(u - x) / Tau"}},
            "dx/dt needs Tau, which is not defined. Did you mean tau",
        ),
        ({"outputs": ["speed"]}, "the output speed needs speed"),
        ({"helpers": {"a": "b", "b": "2 * a"}}, "depends on itself: . uses . uses ."),
        ({"starts": {"x": "x + 1"}}, "the start of x depends on itself"),
        ({"parameters": {"tau": (5, 0, 1)}}, "parameter tau is 5, outside its bounds 0 to 1"),
        ({"parameters": {"tau": (1, 2)}}, r"the parameter tau as a guess or as \(guess, low, high"),
        ({"parameters": {"tau": math.nan}}, "guess for the parameter tau must be finite"),
        ({"parameters": {"tau": 10**400}}, "tau is too large"),
        ({"parameters": {"tau": 1, "spare": 1}}, "No state or output depends on spare"),
        ({"constants": {"tau": 1}}, "tau is defined twice"),
        ({"limits": {"x": (1, 0)}}, "limits of x, the lower"),
        ({"limits": {"X": (0, 1)}}, "X, which is no state. Did you mean x"),
        ({"starts": {"x": "net(u)"}}, "not allowed"),
        ({"inputs": ["u */ int"]}, "cannot be a name"),
        ({"inputs": ["lambda"]}, "cannot be a name"),
        ({"outputs": {"<y>": "x"}}, "cannot be a name"),
        ({"states": {}}, "1 to 64 states"),
        ({"states": {"x": "sqr(x) / tau"}}, "no function sqr. Did you mean sqrt"),
        ({"states": {"x": "min(x) / tau"}}, "wrong arguments"),
        ({"states": {"x": "x +"}}, "is not a formula"),
        ({"states": {"x": "__import__('os').getcwd()"}}, "not allowed"),
        ({"states": {"x": "tau.real"}}, "not allowed"),
        ({"states": {"x": "tau" + "+x" * 5000}}, "nested too deeply"),
    ],
)
def test_a_mistake_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        nd.ODE(**LAG | changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"parameters": {"tau": 0}}, "dx/dt is (nan|-?inf) at x = "),
        ({"states": {"x": "u - a"}, "helpers": {"a": "x * log(-tau)"}}, "parameters, a is nan"),
        ({"outputs": {"y": "x * sqrt(1 - 2 * tau)"}}, "the output y is nan"),
        ({"starts": {"x": "log(tau - 2)"}}, "the start of x is nan"),
    ],
)
def test_a_formula_that_is_not_finite_at_the_guess_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        nd.identify(np.ones(40), np.arange(40.0), structure=nd.ODE(**LAG | changes))


@pytest.mark.parametrize(
    ("u", "y", "options", "message"),
    [
        (np.ones((40, 2)), np.arange(40.0), {}, r"u has shape \(40, 2\), but the equations need"),
        (None, np.arange(40.0), {}, "u has shape"),
        (np.ones(30), np.arange(40.0), {}, "same length"),
        (np.ones(2), np.arange(2.0), {}, "Too few samples"),
        (np.ones(40), np.ones(40), {}, "x is constant"),
        (np.ones(40), np.arange(40.0), {"order": 2}, "do not apply to an ODE"),
        (np.ones(40), np.arange(40.0), {"horizon": 0}, "horizon must be at least 1"),
        (np.ones(40), np.arange(40.0), {"horizon": 9, "structure": None}, "only if the structure"),
    ],
)
def test_data_and_options_that_do_not_fit_are_refused(u, y, options, message):
    with pytest.raises(ValueError, match=message):
        nd.identify(u, y, **{"structure": nd.ODE(**LAG)} | options)
