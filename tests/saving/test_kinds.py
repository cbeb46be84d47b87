import contextlib
import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import neurodyn as nd
from neurodyn.io._saving.classes import SAVED_CLASSES, class_named, name_of
from neurodyn.io._saving.tree import build, from_tree, to_tree
from tests.saving.kinds import EARLY, LATE, signal
from tests.saving.make_fixtures import (
    EXPECTED,
    KINDS,
    RELEASED,
    RELEASES,
    digest_of,
    write_fixtures,
)


@pytest.mark.parametrize("name", KINDS)
def test_a_saved_run_resumes_exactly(name, tmp_path):
    kind, path = KINDS[name], tmp_path / "state.npz"
    original = kind.make()
    for samples in EARLY, LATE:
        nd.save(original, path)
        resumed = nd.load(path)
        assert type(resumed) is type(original)
        results = kind.feed(resumed, samples)
        assert_array_equal(results, kind.feed(original, samples))
        assert np.ptp(results) > 0


@pytest.mark.parametrize("name", KINDS)
def test_an_array_of_the_wrong_size_never_reaches_compiled_code(name):
    arrays = {}
    tree = to_tree(KINDS[name].used(), arrays, name)
    expected = KINDS[name].feed(build(from_tree(tree, dict(arrays).pop)), LATE)
    for key in [key for key, array in arrays.items() if array.ndim]:
        spoilt = {**arrays, key: np.concatenate([arrays[key]] * 3)}
        with contextlib.suppress(ValueError):  # unless it is refused, it must be of no further use
            assert_array_equal(KINDS[name].feed(build(from_tree(tree, spoilt.pop)), LATE), expected)


def resume_controller(path):
    """Its law has since changed, so it is judged by what it knows, and by like inputs."""
    controller = nd.load(path)
    true_B = [[0.5, 0.1], [0.1, 0.5]] if "two" in path.stem else [[0.5]]
    assert_allclose(controller.linearization.B, true_B, atol=0.01)
    assert controller.in_control
    assert controller.learner.weights.size == np.size(true_B) * 2 + len(true_B)
    inputs = KINDS[path.stem].feed(controller, LATE)
    with np.load(path.with_name(EXPECTED)) as expected:
        assert np.corrcoef(inputs.ravel(), expected[path.stem].ravel())[0, 1] > 0.9
    assert controller.has_gain


def resume_fixture(path):
    if path.match("0.1.0/adaptive_*"):
        return resume_controller(path)
    with np.load(path.with_name(EXPECTED)) as expected:
        # Other processors round differently. The canceller has since come to learn its targets'
        # offset, which moves these results by 1.4e-6; with that at zero they agree to rounding.
        tolerance = 3e-6 if path.match("0.1.0/echo_canceller.npz") else 1e-6
        results = KINDS[path.stem].feed(nd.load(path), LATE)
        if path.match("0.1.0/arm.npz"):  # it kept no rates, and now starts softly from rest
            assert_allclose(results[0], expected["arm"][0], atol=0.011)
            tolerance = 0.15
        if path.match("0.1.0/forecaster*"):  # its members have changed since
            assert results.shape == expected[path.stem].shape
            assert np.median(abs(results - expected[path.stem])) < 0.3 * results.std()
        else:
            assert_allclose(results, expected[path.stem], atol=tolerance)


@pytest.mark.parametrize(
    "path",
    [path for path in sorted(RELEASES.glob("*/*.npz")) if path.name != EXPECTED],
    ids=lambda path: f"{path.parent.name}-{path.stem}",
)
def test_files_from_every_release_still_resume(path):
    resume_fixture(path)


@pytest.mark.parametrize("name", ["forecaster", "forecaster_one_model"])
def test_a_forecaster_from_the_first_release_forecasts_no_worse(name):
    truth = np.sin(LATE * np.pi / 3) + 0.1 * signal(LATE)[:, 0]
    with np.load(RELEASES / "0.1.0" / EXPECTED) as expected:
        before = expected[name][: len(LATE)] - truth
    after = nd.load(RELEASES / "0.1.0" / f"{name}.npz").run(truth) - truth
    assert np.linalg.norm(after) < 1.1 * np.linalg.norm(before)


@pytest.mark.parametrize("version", RELEASED)
def test_the_files_of_a_release_are_never_rewritten(version, tmp_path):
    assert digest_of(RELEASES / version) == RELEASED[version]
    with pytest.raises(SystemExit, match="must never change"):
        write_fixtures(tmp_path / version, KINDS)


def test_this_version_has_a_file_of_each_kind():
    names = {path.stem for path in (RELEASES / nd.__version__).glob("*.npz")}
    assert names >= KINDS.keys(), "Run python -m tests.saving.make_fixtures"


def test_a_fixture_notices_a_changed_state(tmp_path):
    write_fixtures(tmp_path / "release", {"linear_rls": KINDS["linear_rls"]})
    resume_fixture(path := tmp_path / "release" / "linear_rls.npz")
    nd.save(KINDS["linear_rls"].make(), path)
    with pytest.raises(AssertionError):
        resume_fixture(path)


def test_every_public_model_rule_activation_and_tracker_is_in_the_table():
    bases = nd.online.Model, nd.online.Rule, nd.activations.Activation, nd.tracking.Tracker
    hold_code = nd.activations.Custom, nd.tracking.EquationTracker
    modules = nd.models, nd.networks, nd.rules, nd.activations, nd.tracking
    public = [getattr(module, name) for module in modules for name in module.__all__]
    classes = {each for each in public if inspect.isclass(each) and issubclass(each, bases)}
    assert [cls for cls in classes - {*bases, *hold_code} if name_of(cls) is None] == []


def test_every_name_in_the_table_leads_to_its_own_class():
    assert [name_of(class_named(name)) for name in SAVED_CLASSES] == list(SAVED_CLASSES)


def test_every_class_in_the_table_occurs_in_some_kind():
    trees = str([to_tree(kind.used(), {}, name) for name, kind in KINDS.items()])
    assert [name for name in SAVED_CLASSES if f"'class': '{name}'" not in trees] == []


class MyModel(nd.models.FIR):
    pass


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: nd.Learner(MyModel(2)), r"Learner.*model: it is an object of class .*MyModel"),
        (lambda: nd.SylvesterTracker(x0=0.0, activation=np.tanh), "activation"),
        (lambda: nd.tracking.EquationTracker(lambda t, X: X, guess=[[1.0]]), "EquationTracker"),
        (lambda: nd.applications.Arm(1, np.sin, np.cos), "Arm.pose: it is the function sin"),
    ],
)
def test_an_object_with_a_users_code_in_it_is_refused(make, words, tmp_path):
    with pytest.raises(TypeError, match=words):
        nd.save(make(), tmp_path / "state.npz")
    assert not any(tmp_path.iterdir())
