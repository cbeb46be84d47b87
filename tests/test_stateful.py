"""Every object with state meets the same trials: Ctrl-C, a copy, two threads, and resuming."""

import copy
import hashlib
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import neurodyn as nd
from neurodyn._state import Stateful
from neurodyn.io._saving.classes import SAVED_CLASSES, class_named
from neurodyn.io._saving.tree import to_tree
from tests.interrupts import interrupted
from tests.saving.kinds import EARLY, KINDS, LATE, fleet_samples, programs, signal

MOMENTS = 12


def coefficients(tracker, ks):
    ts = ks / 100
    wave = np.sin(ts[:, None, None] + np.arange(4).reshape(2, 2))
    M, symmetric = 0.1 * wave + [[0.5, 0.1], [0, 0.4]], np.eye(2) + wave @ wave.swapaxes(1, 2)
    M[ks % 7 == 0] += 0.1 * np.eye(2)  # jumps, which leave the quickest path
    return ts, *(symmetric if name in ("Q", "R") else M for name in tracker.coefficients)


def examples(learner, ks):
    xs = signal(ks, learner.model.n_inputs)
    return xs[:, 0] if xs.shape[1] == 1 else xs, np.tanh(xs.sum(axis=1))


# What `run` takes for the samples `ks`. `step` takes one row of each.
SAMPLES = {
    nd.QPTracker: lambda _, ks: programs(ks),
    nd.tracking.Tracker: coefficients,
    nd.Fleet: lambda _, ks: fleet_samples(ks),
    nd.Learner: examples,
    nd.online.EchoCanceller: lambda _, ks: (signal(ks)[:, 0], 0.5 * signal(ks - 3)[:, 0]),
    nd.identification.Estimator: lambda _, ks: (signal(ks)[:, 0], np.where(ks % 9, 0.1, np.nan)),
    nd.Forecaster: lambda _, ks: (np.sin(ks * np.pi / 3) + 0.1 * signal(ks)[:, 0],),
    nd.applications.ArmController: lambda _, ks: (ks / 100, np.c_[2 + ks / 400, 1 + ks / 500]),
    nd.applications.MPC: lambda _, ks: (0.1 * np.sin(ks / 9), 0.5 * np.sign(np.sin(ks / 9))),
    nd.applications.AdaptiveController: lambda _, ks: (signal(ks)[:, 0], np.sign(np.sin(ks / 9))),
}
NAMES = [name for name in KINDS if not name.startswith(("fitted", "glide"))] + ["glide_tunable"]
each_kind = pytest.mark.parametrize("name", NAMES)


def samples(obj, ks):
    return next(make for cls, make in SAMPLES.items() if isinstance(obj, cls))(obj, ks)


def steps(obj, ks):
    results = [obj.step(*row) for row in zip(*samples(obj, ks), strict=True)]
    return [np.hstack(each) if isinstance(each, tuple) else each for each in results]


def used(name):
    obj = KINDS[name].make()
    steps(obj, EARLY)
    return obj


def state(obj):
    arrays = {}
    text = repr(to_tree(obj, arrays, "obj")).encode()
    return hashlib.sha256(text + b"".join(a.tobytes() for a in arrays.values())).hexdigest()


def try_interrupts(start, call, later):
    """Yield whether `call` took effect when it was interrupted, and how near its end that was."""
    done, undone = start(), start()
    call(start())  # so that nothing is left to compile
    count = interrupted(lambda: call(done), -1)
    outcomes = {state(done): True, state(undone): False}
    futures = {True: steps(done, later), False: steps(undone, later)}
    for moment in np.random.default_rng(0).permutation(count)[:MOMENTS]:
        obj = start()
        interrupted(lambda: call(obj), moment)  # noqa: B023
        assert state(obj) in outcomes, f"moment {moment} of {count} left half a change"
        took_effect = outcomes[state(obj)]
        assert_array_equal(steps(obj, later), futures[took_effect])
        if took_effect:  # a call that finds more memory to reuse is shorter, so measure it again
            other, obj = start(), start()
            again = interrupted(lambda: call(other), -1) - (count - moment)  # noqa: B023
            interrupted(lambda: call(obj), again)  # noqa: B023
            took_effect = outcomes[state(obj)]
        yield took_effect, count - moment


@each_kind
@pytest.mark.parametrize("is_new", [True, False], ids=["new", "used"])
def test_ctrl_c_undoes_a_run(name, is_new):
    start = KINDS[name].make if is_new else lambda: used(name)
    if not hasattr(start(), "run"):
        pytest.skip("it only takes steps")
    given = samples(start(), LATE)
    outcomes = try_interrupts(start, lambda obj: obj.run(*given), LATE + len(LATE))
    # Only a signal that comes as the call returns finds its work done.
    assert [left for took_effect, left in outcomes if took_effect and left > 3] == []


@each_kind
@pytest.mark.parametrize("count", [0, 1, 12, 63, 70])
def test_ctrl_c_in_a_step_leaves_a_state_between_two_samples(name, count):
    def start():
        obj = KINDS[name].make()
        steps(obj, np.arange(count))
        return obj

    row = [each[0] for each in samples(start(), np.array([count]))]
    assert list(try_interrupts(start, lambda obj: obj.step(*row), count + np.arange(1, 6)))


def through_a_file(obj, path):
    nd.save(obj, path)
    return nd.load(path)


@each_kind
@pytest.mark.parametrize(
    "duplicate",
    [
        lambda obj, _: copy.copy(obj),
        lambda obj, _: copy.deepcopy(obj),
        lambda obj, _: pickle.loads(pickle.dumps(obj)),
        through_a_file,
    ],
    ids=["copy", "deepcopy", "pickle", "file"],
)
def test_a_duplicate_goes_on_alike_and_alone(name, duplicate, tmp_path):
    original = used(name)
    twin, before = duplicate(original, tmp_path / "state.npz"), state(original)
    results = steps(twin, LATE)
    assert state(original) == before
    assert_array_equal(steps(original, LATE), results)
    assert state(original) == state(twin) != before


@pytest.fixture
def pool():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(2) as pool:
        yield pool
    sys.setswitchinterval(interval)


def feed(obj, ks):
    """Yield after each call: steps and short runs in turns."""
    for chunk in ks.reshape(-1, 5):
        if chunk[0] % 2 and hasattr(obj, "run"):
            yield obj.run(*samples(obj, chunk))
        else:
            yield from (obj.step(*row) for row in zip(*samples(obj, chunk), strict=True))


@each_kind
def test_a_second_thread_sees_only_whole_states(name, pool):
    alone, shared, ks = used(name), used(name), np.arange(70, 170)
    whole = {state(alone)} | {state(alone) for _ in feed(alone, ks)}
    writer, seen = pool.submit(list, feed(shared, ks)), set()
    while not writer.done():
        seen.add(state(shared))
    writer.result()
    assert seen <= whole
    assert state(shared) == state(alone)


@each_kind
def test_two_threads_lose_no_sample(name, pool):
    alone, shared = used(name), used(name)

    def offer(obj, ks):
        """Return the samples that were taken. Those with a time are refused if it has passed."""
        taken = []
        for k in ks:
            try:
                list(feed(obj, np.full(5, 71) if k == 0 else np.arange(k, k + 5)))
                taken.append(k)
            except ValueError:
                assert is_timed
        return taken

    is_timed = isinstance(alone, nd.tracking.Tracker | nd.Fleet | nd.applications.ArmController)
    # Odd starts are single runs. Untimed objects all get one sample, so that order cannot matter.
    ks = np.arange(71, 471, 10) if is_timed else np.zeros(40, int)
    jobs = [pool.submit(offer, shared, ks[first::2]) for first in (0, 1)]
    taken = sorted(k for job in jobs for k in job.result(timeout=300))
    assert offer(alone, taken) == taken
    assert state(shared) == state(alone)


def test_the_trials_cover_every_saved_class_that_takes_steps():
    classes = {cls for cls in map(class_named, SAVED_CLASSES) if hasattr(cls, "step")}
    assert classes == {type(KINDS[name].make()) for name in NAMES}
    assert all(issubclass(cls, Stateful) for cls in classes)
