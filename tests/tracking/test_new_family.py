"""A family with vectors, empty and infinite coefficients and an active set needs no other edit.

It minimises ``½ xᵀ H x + fᵀ x`` with each of ``x[:m]`` at most its `upper` bound. The loop's
unknown is x on top of the multipliers, and its structure says which bounds are active.
"""

import copy
import dataclasses
import functools
import itertools
import pickle
from typing import ClassVar, NamedTuple

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.moving import Drift
from neurodyn._linalg.matrices import add_product, assign, norm
from neurodyn.tracking import Family, Report, Tracker
from neurodyn.tracking._loop.equation import Equation
from tests.interrupts import interrupted

pytestmark = pytest.mark.filterwarnings("error")


class Kernels(NamedTuple):
    active: np.ndarray

    def prepare(self, sample):
        size = norm(sample[1])
        for i in range(len(self.active)):
            size = size if sample[2][i, 0] > -np.inf else np.nan
        return size, False

    def residual(self, sample, Z, E, hermitian):
        H, f, upper = sample
        n = len(H)
        assign(E[:n], f, 1.0)
        add_product(E[:n], H, Z[:n], 1.0)
        for i in range(len(upper)):
            E[i, 0] += Z[n + i, 0]
            E[n + i, 0] = Z[i, 0] - upper[i, 0] if self.active[i] else Z[n + i, 0]
        return True

    def differentiate(self, sample, Z, matrix, weights):
        n = len(sample[0])
        matrix[:], weights[:] = 0.0, 1.0
        for i in range(n):
            assign(matrix[i, :n], sample[0][i], 1.0)
        for i in range(len(self.active)):
            matrix[i, n + i] = matrix[n + i, i if self.active[i] else n + i] = 1.0
        return 1.0

    def revise(self, sample, Z):
        n, upper = len(sample[0]), sample[2]
        for i in range(len(upper)):
            if Z[n + i, 0] < 0 if self.active[i] else Z[i, 0] > upper[i, 0]:
                self.active[i] = not self.active[i]
                return True
        return False


def try_each_active_set(kernels, Hs, fs, uppers, out):
    (sample,), (Z,) = zip(Hs, fs, uppers, strict=True), out
    matrix, E = np.empty((len(Z), len(Z))), np.empty_like(Z)
    for flags in itertools.product([0, 1], repeat=len(kernels.active)):
        kernels.active[:] = flags
        kernels.differentiate(sample, Z, matrix, np.empty_like(Z))
        kernels.residual(sample, np.zeros_like(Z), E, False)
        if np.isfinite(E).all():
            Z[:] = -np.linalg.solve(matrix, E)
            if not kernels.revise(sample, Z):
                return [np.sign(np.linalg.det(matrix))]
    raise ValueError("No x is feasible.")


@dataclasses.dataclass(frozen=True)
class BoundedReport(Report):
    multipliers: np.ndarray


class Bounded(Family):
    name, formula = "bounded", "min x' H x / 2 + f' x, x[:m] <= upper"
    coefficients: ClassVar = {"H": "nn", "f": "n", "upper": "m"}
    solution, right_side, right_side_sign = "n", 1, 1.0
    may_be_empty, may_be_infinite, reports_solutions = "m", ("upper",), True

    def equation(self, dtype):
        kernels, order = Kernels(np.zeros(self.sizes["m"], np.int64)), sum(self.sizes.values())
        solve = functools.partial(try_each_active_set, kernels)
        return Equation(kernels, (order, 1), solve, 100.0, 1, order, structure=kernels.active)

    def leave(self, X, due):
        return X[..., : self.sizes["n"], 0]

    def report(self, log, solutions):
        multipliers = solutions[:, self.sizes["n"] :, 0].copy()
        return BoundedReport(**vars(super().report(log, solutions)), multipliers=multipliers)


class BoundedTracker(Tracker):
    _family = Bounded()

    def step(self, t, H, f, upper):
        return self._step(t, (H, f, upper))

    def run(self, ts, H, f, upper):
        return self._run(ts, (H, f, upper))


def problem(m, count=400):
    ts = np.arange(count) * 5e-3
    f = np.sin(np.outer(ts, [3, 5, 7, 2]) + 1)
    upper = 0.1 * np.cos(np.outer(ts, [1, 2, 4]))
    upper[count // 2 :, 1] = upper[: count // 4, 2] = np.inf
    return ts, Drift(ts).definite(4), f, upper[:, :m].copy()


def by_scipy(H, f, upper):
    root, bounds = np.linalg.cholesky(H), np.append(upper, np.full(len(f) - len(upper), np.inf))
    return scipy.optimize.lsq_linear(root.T, -np.linalg.solve(root, f), (-np.inf, bounds), "bvls").x


@pytest.mark.parametrize("m", [0, 3])
def test_it_follows_changes_of_the_active_set_inside_the_loop_and_warns_of_none(m):
    ts, H, f, upper = problem(m)
    tracker = BoundedTracker()
    x = tracker.run(ts, H, f, upper)
    assert_allclose(x, [by_scipy(*sample) for sample in zip(H, f, upper, strict=True)], atol=1e-9)
    report = tracker.report
    assert_allclose(report.multipliers, -(np.einsum("kij,kj->ki", H, x) + f)[:, :m], atol=1e-9)
    changes = np.diff(report.multipliers > 1e-9, axis=0).any(axis=1)
    assert changes.sum() >= 2 * m
    assert (report.refactorized | report.direct)[1:][changes].all()
    assert tracker.direct_solves <= 2


def test_the_predictor_starts_again_at_a_kink():
    tracker, ts = BoundedTracker(), np.arange(12.0)
    x = tracker.run(ts, [[1.0]], -(ts[:, None] ** 2), [110.0])
    assert_allclose(x[:, 0], np.minimum(ts**2, 110))
    assert_allclose(tracker.predict(12.0), [110])


def test_steps_and_resumed_runs_give_the_same_bits():
    ts, *stacks = problem(3)
    whole, tracker = BoundedTracker(), BoundedTracker()
    expected = whole.run(ts, *stacks)
    for k, sample in enumerate(zip(ts, *stacks, strict=True)):
        assert_array_equal(tracker.step(*sample), expected[k])
        if k % 7 == 0:
            tracker = pickle.loads(pickle.dumps(tracker))
            assert_array_equal(tracker.report.multipliers[0], whole.report.multipliers[k])


@pytest.mark.parametrize(
    ("upper", "message"),
    [
        ([0, np.nan, np.inf], "upper holds NaN"),
        ([0, -np.inf, np.inf], "At t = 3: No x is feasible"),
        ([0, 0], r"upper has shape \(2, 1\) now"),
        ([[0, 0, 0]], "upper must be a vector"),
    ],
)
def test_a_bad_sample_is_named_and_leaves_the_active_set_as_it_was(upper, message):
    ts, H, f, bounds = problem(3, 40)
    tracker = BoundedTracker()
    tracker.run(ts[:20], H[:20], f[:20], bounds[:20])
    untouched = copy.copy(tracker)
    with pytest.raises(ValueError, match=message):
        tracker.step(3.0, H[0], f[0], upper)
    rest = ts[20:], H[20:], f[20:], bounds[20:]
    assert_array_equal(tracker.run(*rest), untouched.run(*rest))


def test_ctrl_c_in_a_run_puts_the_active_set_back():
    ts, *stacks = problem(3)
    expected, tracker, twin = BoundedTracker().run(ts, *stacks), BoundedTracker(), BoundedTracker()
    for each in tracker, twin:
        each.run(ts[:50], *(stack[:50] for stack in stacks))
    rest = ts[50:], *(stack[50:] for stack in stacks)
    count = interrupted(functools.partial(twin.run, *rest), -1)
    interrupted(functools.partial(tracker.run, *rest), count - 5)
    assert_array_equal(tracker.run(*rest), expected[50:])


def test_shapes_must_fit_each_other():
    with pytest.raises(ValueError, match="f is of length 3, but H is 2x2; f must be of length 2"):
        BoundedTracker().step(0.0, np.eye(2), np.ones(3), [])
