import ctypes
import shutil
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import neurodyn as nd
from neurodyn import networks as nn
from neurodyn.io import export_c
from neurodyn.networks import Input, Layer, Link, Network
from tests.identification.lags import model_of_lags, random_networks
from tests.networks.examples import NETWORKS, Case

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is not installed")

WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wdouble-promotion", "-Wshadow"]


def gcc(*arguments):
    command = ["gcc", "-std=c99", *WARNINGS, "-Werror", *map(str, arguments), "-lm"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


class Compiled:
    def __init__(self, source, n_outputs=1, name="net", dtype=np.float64, level="-O0"):
        gcc(level, "-shared", "-fPIC", source, "-o", source.with_suffix(".so"))
        self.library, self.name = ctypes.CDLL(source.with_suffix(".so")), name
        self.state, self.y = np.full(10_000, np.nan, dtype), np.empty(n_outputs, dtype)
        self.call("init")

    def call(self, function, *arrays):
        return self.library[f"{self.name}_{function}"](*(a.ctypes for a in [self.state, *arrays]))

    def run(self, u, measured=None):
        outputs = []
        for k in range(len(u)):
            assert self.call("step", np.array(u[k], self.y.dtype), self.y) == 0
            outputs.append(self.y.copy())
            if measured is not None and hasattr(self.library, f"{self.name}_measure"):
                self.call("measure", np.array(measured[k], self.y.dtype))
        return np.array(outputs)


@pytest.fixture
def source(tmp_path):
    return tmp_path / "net.c"


@pytest.mark.parametrize("name", NETWORKS)
def test_every_architecture_matches_python(name, source):
    case = Case(NETWORKS[name], n_samples=100)
    export_c((case.network, case.weights, case.start), source)
    compiled = Compiled(source, case.network.n_outputs)
    for measured in [case.y, None]:
        compiled.call("init")
        expected = nn.simulate(case.network, case.weights, case.u, case.start, measured).outputs
        assert_allclose(compiled.run(case.u, measured), expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize("name", ["tangled", "mlp"])
def test_float_is_close_and_never_computes_in_double(name, source):
    case = Case(NETWORKS[name])
    export_c((case.network, case.weights), source, precision="float")
    compiled = Compiled(source, 2, dtype=np.float32, level="-O2")
    expected = nn.simulate(case.network, case.weights, case.u, measured=case.y).outputs
    assert_allclose(compiled.run(case.u, case.y), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_tanh_keeps_its_digits_at_every_size(dtype, source):
    layers = [Input("u", 1), Layer("y", 1, "tanh", bias=False)]
    precision = "double" if dtype is np.float64 else "float"
    export_c((Network(layers, [Link("u", "y")]), [1.0]), source, precision=precision)
    sizes = np.r_[0, np.geomspace(1e-30, 1e30, 500), np.linspace(0.01, 3, 500)]
    u = np.r_[sizes, -sizes].astype(dtype)[:, None]
    found = Compiled(source, dtype=dtype).run(u)
    assert_allclose(found, np.tanh(u.astype(float)), rtol=20 * np.finfo(dtype).eps)


def test_a_network_with_no_inputs_or_weights_compiles(source):
    network = Network([Layer("y", 1, "linear", bias=False)], [Link("y", "y", 1, fixed=0.5)])
    export_c((network, [], [8.0]), source)
    assert Compiled(source).run(np.empty((3, 0))).ravel().tolist() == [4, 2, 1]


@pytest.mark.parametrize("scaling", ["auto", None, nd.online.Scaling(3, 2, -1, 0.5)])
def test_a_learner_carries_on_from_its_state_in_physical_units(scaling, source):
    u = np.random.default_rng(0).normal(3, 2, size=(400, 2))
    u[:, 1], u[350, 0] = 7.0, 1e3  # a constant channel, and a glitch
    y = np.convolve(np.tanh(u[:, 0] - 3), [0.5, 0.2])[:400] - 1
    learner = nd.Learner(nn.narx(2, 3, input_delays=[0, 1], free_run=False), scaling=scaling)
    learner.run(u[:300], y[:300])
    export_c(learner, source)
    learner.adapting, y[320:325] = False, np.nan
    found = Compiled(source).run(u[300:], y[300:]).ravel()
    assert_allclose(found, learner.run(u[300:], y[300:]), rtol=0, atol=1e-10)


def test_a_saved_fitted_model_matches_its_simulation_in_physical_units(cli, source):
    random = np.random.default_rng(0)
    u = random.normal([50, 0], [10, 0.01], size=(300, 2))
    drive = np.tanh((u[:, 0] - 50) / 10) + 30 * u[:, 1]
    y = 20 + lfilter([0, 0, 0, 1], [1, -0.7], drive) + 0.02 * random.normal(size=300)
    model = nd.identify(u, y, structure="state-space", order=2, hidden=3, members=2, workers=1)
    nd.save(model, source.with_suffix(".npz"))
    assert cli("export", source.with_suffix(".npz")).status == 0
    assert "tanh" in source.read_text()
    assert_allclose(Compiled(source).run(u).ravel(), model.simulate(u), rtol=0, atol=1e-10)


@pytest.mark.filterwarnings("ignore::neurodyn.AccuracyWarning")
@pytest.mark.parametrize("runaways", [[1.02], [30.0], [-1.1, 5.0]])
@pytest.mark.parametrize(("precision", "tolerance"), [("double", 1e-10), ("float", 1e-4)])
def test_members_that_run_away_are_overruled_as_in_python(runaways, precision, tolerance, source):
    model = model_of_lags([0.5, *runaways, 0.6, 0.8], outputs=("a", "b"))
    u = np.random.default_rng(0).standard_normal((400, 1))
    export_c(model, source, precision=precision)
    compiled = Compiled(source, 2, dtype=np.float32 if precision == "float" else float, level="-O2")
    assert_allclose(compiled.run(u), model.simulate(u), rtol=0, atol=tolerance)


@pytest.mark.filterwarnings("ignore::neurodyn.AccuracyWarning")
def test_the_learner_of_a_fitted_model_overrules_them_too(source):
    model, u = model_of_lags([0.5, 0.6, 1.2]), np.sin(np.arange(100.0))[:, None]
    export_c(model.learner(), source)
    assert_allclose(Compiled(source).run(u).ravel(), model.simulate(u), rtol=0, atol=1e-10)


def test_the_loss_of_a_sound_majority_is_reported_at_the_sample_that_python_names(source):
    model, u = model_of_lags([0.5, 2.0]), np.ones((100, 1))
    with pytest.raises(nd.DivergenceError) as caught:
        model.simulate(u)
    export_c(model, source)
    compiled = Compiled(source)
    assert [compiled.call("step", each, compiled.y) for each in u].index(1) == caught.value.step


def eventful_record(model, length=400):
    """Return a record with a wrong start, gaps, a glitch, a jump, and nonsense that lasts."""
    random = np.random.default_rng(1)
    u = random.uniform(-1, 1, (length, len(model.input_names)))
    y = model.simulate(u).reshape(length, -1) + 0.01 * random.standard_normal((length, 1))
    y[:2], y[2:6], y[300:], y[360:363] = np.nan, y[2:6] + 1, y[300:] + 0.5, y[360:363] + 3
    y[20:25, 0] = y[23:30, -1] = y[280:283] = np.nan
    y[270] += 50
    return u, y


def check_measure(model, source, u, y, tolerance=1e-9, dtype=float):
    export_c(model, source, precision="double" if dtype is float else "float")
    reader = f"void net_read(net_state *s, {'double' if dtype is float else 'float'} *y)"
    source.write_text(source.read_text() + reader + "{ *y = s->estimate[0]; }\n")
    compiled, watch = Compiled(source, y.shape[1], dtype=dtype), model.estimator()
    for inputs, measured in zip(u, y, strict=True):
        assert compiled.call("step", inputs.astype(dtype), compiled.y) == 0
        assert_allclose(compiled.y, watch.predict(inputs), rtol=tolerance, atol=tolerance)
        estimate = np.ravel(watch.step(inputs, measured))[0]
        if np.isfinite(measured).any():  # a call that is left out is a missing measurement
            assert compiled.call("measure", measured.astype(dtype)) == 0
            compiled.call("read", compiled.y)
            assert_allclose(compiled.y[0], estimate, rtol=tolerance, atol=tolerance)
    assert compiled.call("measure", measured.astype(dtype)) == 1  # a second time


@pytest.mark.filterwarnings("ignore::neurodyn.AccuracyWarning")
@pytest.mark.parametrize(("dtype", "tolerance"), [(float, 1e-9), (np.float32, 1e-3)])
@pytest.mark.parametrize("model", [random_networks(1e-3), model_of_lags([0.5, 0.6])], ids="ab")
def test_the_measurement_update_is_the_estimators(model, dtype, tolerance, source):
    check_measure(model, source, *eventful_record(model), tolerance, dtype)


def test_the_estimator_can_be_left_out(source):
    model, u = random_networks(), np.ones((9, 2))
    export_c(model, source)
    source.write_text("#define NET_WITHOUT_MEASURE\n" + source.read_text())
    compiled = Compiled(source, 2)
    assert not hasattr(compiled.library, "net_measure")
    assert_allclose(compiled.run(u), model.simulate(u), rtol=0, atol=1e-10)


def test_an_output_that_is_not_finite_is_reported(source):
    export_c((nn.mlp(1, []), [1e300, 0.0]), source)
    compiled = Compiled(source)
    assert compiled.call("step", np.array([1e300]), compiled.y) == 1


def test_names_cannot_act_as_code(source):
    names = ["*/ int injected = 1; /*", "a\n#error no", "*??/\n/", "*\\\n/", "$name ${x} µ"]
    layers = [Input(names[0], 5), *(Layer(name, 1) for name in names[1:])]
    network = Network(layers, [Link(names[0], name) for name in names[1:]], names[-1])
    weights, u = network.initial_weights(), np.ones((3, 5))
    export_c((network, weights), source)
    compiled = Compiled(source)
    assert not hasattr(compiled.library, "injected")
    assert_allclose(compiled.run(u), nn.simulate(network, weights, u).outputs)
    model, other = model_of_lags([0.5], tuple(names), names[0]), source.with_name("other.c")
    export_c(model, other, name="net")
    compiled = Compiled(other, 5)
    assert not hasattr(compiled.library, "injected")
    assert_allclose(compiled.run(u[:, :1]), model.simulate(u[:, :1]))


def test_two_models_link_into_one_program(tmp_path):
    export_c((nn.mlp(1, []), [2.0, 1.0]), tmp_path / "2nd stage.c")
    export_c((nn.mlp(1, []), [3.0, 0.0]), tmp_path / "first.h", name="int")
    (tmp_path / "main.c").write_text(
        '#define MODEL_2ND_STAGE_DECLARATIONS_ONLY\n#include "2nd stage.c"\n#include "first.h"\n'
        "int main(void) { int_state a; model_2nd_stage_state b; double u = 1, v, y;\n"
        "int_init(&a); model_2nd_stage_init(&b);\n"
        "int_step(&a, &u, &v); model_2nd_stage_step(&b, &v, &y); return (int)y; }\n"
    )
    gcc(tmp_path / "main.c", tmp_path / "2nd stage.c", "-o", tmp_path / "main")
    assert subprocess.run([tmp_path / "main"]).returncode == 7


LINE = nn.mlp(1, [])


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ((LINE, [1, 0]), {"name": "a; b"}, "name must begin with a letter"),
        ((LINE, [1, 0]), {"name": "ok\n"}, "name must begin with a letter"),
        ((LINE, [1, 0]), {"precision": "half"}, "precision must be one of"),
        ((LINE, [1e39, 0]), {"precision": "float"}, "fit in a float"),
        ((LINE, [1]), {}, "weights has shape"),
        (LINE, {}, "holds no weights"),
        ({"gain": 1}, {}, "Cannot export a dict"),
    ],
)
def test_a_refusal_leaves_the_old_file(model, options, message, source):
    source.write_text("old")
    with pytest.raises((ValueError, TypeError), match=message):
        export_c(model, source, **options)
    assert source.read_text() == "old"


def test_the_command_exports_a_saved_model_and_overwrites_only_on_request(cli, source):
    saved = source.with_suffix(".npz")
    nd.save((LINE, [2.0, 1.0]), saved)
    outcome = cli("export", saved)
    assert outcome.status == 0
    assert "net_init, net_step" in outcome.out
    assert Compiled(source).run([[3.0]]).item() == 7
    assert "exists" in cli("export", saved).err
    assert cli("export", saved, "--out", source, "--precision", "float").status == 0
    assert "float *u" in source.read_text()


def test_the_command_names_a_mistake_in_one_line(cli, tmp_path):
    nd.save(nd.Learner(nd.models.FIR(2)), tmp_path / "fir.npz")
    for arguments, cause in [
        ([tmp_path / "fir.npz"], "Learner on FIR"),
        ([tmp_path / "absent.npz"], "No such file"),
        ([tmp_path / "fir.npz", "--out", tmp_path / "fir.npz"], "also an input"),
        ([tmp_path / "fir.npz", "--out", tmp_path / "fir.txt"], "end the name with"),
    ]:
        outcome = cli("export", *arguments)
        assert outcome.status == 1
        assert cause in outcome.err
        assert outcome.err.count("\n") == 1
