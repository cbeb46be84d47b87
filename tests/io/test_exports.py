"""Models in other tools: FMPy runs the FMU, CasADi the function, and SciPy reads the .mat file."""

import shutil
import sys
import zipfile

import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_allclose

import neurodyn as nd
from neurodyn.io import export_fmu, export_mat
from tests.identification.lags import model_of_lags, random_networks

U = np.random.default_rng(0).uniform(-1, 1, (60, 2))


@pytest.fixture
def fmpy():
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    return pytest.importorskip("fmpy")


def problems(path):
    return pytest.importorskip("fmpy.validation").validate_fmu(str(path))


def run_fmu(fmpy, path, u, step, between=1):
    """Return the outputs at each sample, of an importer that takes `between` steps to a sample."""
    description = fmpy.read_model_description(path)
    unit = fmpy.instantiate_fmu(fmpy.extract(path, path.with_suffix("")), description)
    m, references = u.shape[1], [each.valueReference for each in description.modelVariables]
    unit.setupExperiment(startTime=7.0)
    unit.enterInitializationMode()
    unit.exitInitializationMode()
    outputs = []
    for k, row in enumerate(u):
        unit.setReal(references[:m], row)
        outputs.append(unit.getReal(references[m:]))
        saved = unit.getFMUState()
        unit.doStep(7.0 + k * step, 3 * step)  # which the importer takes back
        unit.setFMUState(saved)
        unit.freeFMUState(saved)
        for part in range(between):
            assert unit.getReal(references[m:]) == outputs[-1]
            unit.doStep(7.0 + (k + part / between) * step, step / between)
            unit.setReal(references[:m], row + 1)  # between samples, which the model does not see
    unit.terminate()
    unit.freeInstance()
    return np.array(outputs)


def run_casadi(model, u):
    pytest.importorskip("casadi")
    outputs = model.to_casadi().mapaccum(len(u))(model.rest_state, u.T)[1]
    return np.array(outputs).T


@pytest.mark.parametrize("between", [1, 3])
def test_the_fmu_is_valid_and_runs_as_the_model_does(fmpy, between, tmp_path):
    model, path = random_networks(), tmp_path / "plant.fmu"
    export_fmu(model, path)
    assert problems(path) == []
    assert_allclose(run_fmu(fmpy, path, U, 0.5, between), model.simulate(U), rtol=0, atol=1e-10)
    outputs = fmpy.read_model_description(path).outputs
    assert [[e.name for e in each.dependencies] for each in outputs] == [["p"], ["p"]]


def test_the_command_writes_an_fmu_that_takes_long_steps(fmpy, cli, tmp_path):
    model, path = model_of_lags([0.5, 0.8]), tmp_path / "plant.fmu"
    nd.save(model, tmp_path / "plant.npz")
    assert cli("export", tmp_path / "plant.npz", "--out", path).status == 0
    result = fmpy.simulate_fmu(path, stop_time=20, output_interval=4, start_values={"u": 1.0})
    assert_allclose(result["y"], model.simulate(np.ones(21))[::4], rtol=0, atol=1e-10)
    assert fmpy.read_model_description(path).outputs[0].dependencies == []


def test_a_network_makes_an_fmu_too(fmpy, tmp_path):
    network, path = nd.networks.elman(2, 3), tmp_path / "net.fmu"
    weights = network.initial_weights()
    export_fmu((network, weights), path, sample_time=0.1)
    assert problems(path) == []
    expected = nd.networks.simulate(network, weights, U).outputs
    assert_allclose(run_fmu(fmpy, path, U, 0.1), expected, rtol=0, atol=1e-10)


def test_names_cannot_act_as_xml_or_c(fmpy, tmp_path):
    names = ['"/><x y="', "a\n#error no\x00", "a_#error no_", "*/ ]]> &µ;"]
    model, path = model_of_lags([0.5], tuple(names), names[0]), tmp_path / "1 <a>.fmu"
    export_fmu(model, path)
    assert problems(path) == []
    found = [each.name for each in fmpy.read_model_description(path).modelVariables]
    assert (len(set(found)), found[0], found[-1]) == (5, names[0], names[-1])
    assert_allclose(run_fmu(fmpy, path, U[:, :1], 1.0), model.simulate(U[:, :1]))


def test_without_a_compiler_the_fmu_holds_its_source(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.warns(nd.AccuracyWarning, match="No C compiler"):
        export_fmu(model_of_lags([0.5]), tmp_path / "plant.fmu")
    with zipfile.ZipFile(tmp_path / "plant.fmu") as archive:
        assert archive.namelist() == ["modelDescription.xml", "sources/plant.c"]


def test_casadi_runs_as_the_model_does_and_has_its_gain():
    model = random_networks()
    assert_allclose(run_casadi(model, U), model.simulate(U), rtol=0, atol=1e-10)
    model = model_of_lags([0.5, 0.8])
    slopes = model.to_casadi().factory(
        "slopes", ["x", "u"], ["jac:x_next:x", "jac:x_next:u", "jac:y:x"]
    )
    A, B, C = map(np.array, slopes(model.rest_state, 0.0))
    assert_allclose(C @ np.linalg.solve(np.eye(len(A)) - A, B), model.linearize().gain)


def test_without_casadi_the_error_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "casadi", None)
    with pytest.raises(ModuleNotFoundError, match=r"neurodyn\[casadi\]"):
        model_of_lags([0.5]).to_casadi()


def test_a_linearisation_goes_to_matlab(cli, tmp_path):
    model, path = model_of_lags([0.5], outputs=("level", "T")), tmp_path / "plant.mat"
    linear = model.linearize(u=1.0, continuous=True)
    export_mat(linear, path)
    found = scipy.io.loadmat(path)
    assert all(np.array_equal(found[name], each) for name, each in zip("ABCD", linear, strict=True))
    assert [found[name].item() for name in ("Ts", "InputDelay", "u0")] == [0, 2, 1]
    assert [each.item() for each in found["OutputName"].ravel()] == ["level", "T"]
    nd.save(model, tmp_path / "plant.npz")
    assert cli("export", tmp_path / "plant.npz", "--out", path).status == 0
    assert scipy.io.loadmat(path)["Ts"] == -1


@pytest.mark.parametrize(
    ("export", "model", "name", "options", "message"),
    [
        (export_fmu, model_of_lags([0.5]), "a.zip", {}, "end the name with"),
        (export_fmu, model_of_lags([0.5]), "a.fmu", {"name": "a<"}, "name must begin"),
        (export_fmu, model_of_lags([0.5]), "a.fmu", {"sample_time": 0}, "sample_time"),
        (export_fmu, {}, "a.fmu", {}, "Cannot export a dict"),
        (export_mat, {}, "a.mat", {}, "Cannot linearise a dict"),
    ],
)
def test_a_refusal_writes_nothing(export, model, name, options, message, tmp_path):
    with pytest.raises((ValueError, TypeError), match=message):
        export(model, tmp_path / name, **options)
    assert not list(tmp_path.iterdir())
