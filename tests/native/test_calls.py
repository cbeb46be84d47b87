"""Entry points, handles, borrowed arrays, and calls through an address."""

import gc
import operator
import signal
import sys
import weakref
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from neurodyn._native import fortran, shortcuts
from neurodyn._native.borrow import OBJECT, borrow
from neurodyn._native.calls import Bound, Callback, address_of, call_at, call_back, call_bound
from neurodyn._native.handles import contents, handle
from neurodyn._native.jit import DISABLED, array_type, compiled, driver, kernel, type_of, types
from neurodyn._native.tables import table, unpack
from tests.interrupts import interrupted

pytestmark = pytest.mark.kernels
compiled_only = pytest.mark.skipif(DISABLED, reason="plain Python has no types to check")
VECTOR = array_type(float, 1)


class Totals(NamedTuple):
    sums: np.ndarray
    factor: float


@kernel
def _accumulate(held, x):
    totals = contents(held)
    for k in range(len(x)):
        totals.sums[k] += totals.factor * x[k]


def accumulate(held, x):
    _accumulate(held, x)


def double(x):
    if len(x) == 0:
        raise ValueError("nothing to double")
    x[0] *= 2


@driver
def relay(address, x):
    call_at(address, x)
    return 1


@driver
def relay_bound(address, x):
    call_bound(address, x)


def test_a_handle_shares_its_arrays_and_neither_leaks_nor_loses_them():
    sums = np.zeros(2)
    held, alive = handle(Totals(sums, 3.0)), weakref.ref(sums)
    entry, x = compiled(accumulate, type_of(held), VECTOR), np.array([1.0, 2.0])
    del sums
    for _ in range(1000):
        entry(held, x)
    assert_array_equal(alive(), [3000, 6000])
    del held
    gc.collect()
    assert alive() is None


def test_ctrl_c_while_a_handle_is_made_is_a_keyboard_interrupt():
    totals = Totals(np.zeros(2), 3.0)
    handle(totals)
    count = interrupted(lambda: handle(totals), -1)
    # Any other exception would come through. An interrupt ends the count.
    assert [interrupted(lambda: handle(totals), k) for k in range(count)] == [*range(1, count + 1)]


def test_a_call_through_an_address_runs_and_passes_on_errors():
    address, x = address_of(double, VECTOR), np.ones(1)
    assert relay(address, x) == 1
    assert x[0] == 2
    with pytest.raises(ValueError if shortcuts.ENABLED or DISABLED else RuntimeError):
        relay(address, np.ones(0))


@compiled_only
@pytest.mark.parametrize("x", [np.ones(1, int), np.ones((1, 1))])
def test_a_call_with_other_types_is_refused(x):
    with pytest.raises(TypeError, match="types that its address was linked for"):
        relay(address_of(double, VECTOR), x)
    assert x.item() == 1


@compiled_only
def test_a_driver_with_a_result_cannot_be_linked():
    with pytest.raises(TypeError, match="returns a value"):
        address_of(lambda x: x[0], VECTOR)


def test_a_bound_driver_keeps_its_handle_and_is_refused_once_gone():
    sums = np.zeros(1)
    bound = Bound(accumulate, handle(Totals(sums, 3.0)), VECTOR)
    other = Bound(accumulate, handle(Totals(sums, 5.0)), VECTOR)
    address = bound.address
    gc.collect()
    relay_bound(address, np.ones(1))
    del other, bound
    assert Bound(accumulate, handle(Totals(sums, 7.0)), VECTOR).address != address
    with pytest.raises((TypeError, KeyError)):
        relay_bound(address, np.ones(1))
    assert sums[0] == 3


@driver
def last(x):
    return x[-1]


def test_a_driver_follows_the_types_of_each_call():
    assert [last(np.arange(3.0)), last(np.arange(4)), last(np.arange(5.0))] == [2, 3, 4]


@pytest.mark.parametrize("x", [np.ones(4)[::2], np.ones(2, np.float32), np.ones(2, ">f8")])
def test_a_driver_refuses_arrays_that_it_would_misread(x):
    last(np.ones(2))
    with pytest.raises(TypeError, match="C-ordered arrays in double precision"):
        last(x)


@driver
def ask(address):
    return call_back(address)


def test_a_callback_runs_without_the_gil_held_and_keeps_its_error():
    calls = []
    fine, failing = Callback(lambda: calls.append(1)), Callback(lambda: operator.truediv(1, 0))
    assert (ask(fine.address), calls, fine.take_error()) == (0, [1], None)
    assert ask(failing.address) == 1
    with pytest.raises(ZeroDivisionError) as raised:
        failing.reraise()
    assert raised.traceback[-1].name == "<lambda>"
    assert failing.take_error() is None


@driver
def ask_after(address, seconds):
    total = 0.0
    for k in range(int(seconds * 1e8)):
        total = np.sqrt(total + k)
    return call_back(address), total


@compiled_only
@pytest.mark.skipif(sys.platform == "win32", reason="needs a timer signal")
def test_a_ctrl_c_that_is_pending_at_a_callback_is_not_lost():
    callback = Callback(lambda: None)
    ask_after(callback.address, 0.0)
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)  # of processor time, so load cannot matter
        failed, _ = ask_after(callback.address, 0.5)
    finally:
        signal.signal(signal.SIGVTALRM, before)
    assert failed
    assert isinstance(callback.take_error(), KeyboardInterrupt)


@kernel
def _describe(given, model):
    (view,) = borrow((given,), model)
    return view.shape[0], view.shape[1], view[-1, -1] if view.size else 0.0


def describe(given, model):
    return _describe(given, model)


def unaligned(a):
    moved = np.ndarray(a.shape, a.dtype, bytearray(a.nbytes + 1), 1)
    moved[:] = a
    return moved


GOOD = np.arange(6.0).reshape(2, 3)
OTHERS = [None, 1.0, "ab", GOOD.tolist(), GOOD.T, GOOD[:, ::2], GOOD[0], GOOD[None], GOOD + 0j]
OTHERS += [GOOD.astype(kind) for kind in (int, np.float32, ">f8", object)]
OTHERS += [np.ma.array(GOOD), unaligned(GOOD)]


def test_only_a_plain_array_of_the_right_kind_is_borrowed():
    entry = compiled(describe, OBJECT, array_type(float, 2))
    references = sys.getrefcount(GOOD)
    assert entry(GOOD, GOOD) == (2, 3, 5)
    assert [entry(other, GOOD) for other in OTHERS] == [(0, 0, 0)] * len(OTHERS)
    assert sys.getrefcount(GOOD) == references


class Row(NamedTuple):
    start: int
    count: int


@kernel
def _pick(rows):
    start, count = unpack(rows, 1)
    return start + count


@driver
def pick(rows):
    return _pick(rows)


def test_tables_give_rows_of_wide_integers():
    assert pick(table(Row, [Row(0, 0), Row(2, 2**32 - 1)])) == 2**32 + 1


_scal = fortran.fortran("scal")


def scale(x, factor):
    _scal(len(x), factor, x, 1)


@pytest.mark.parametrize("dtype", [np.float32, complex])
def test_a_kernel_calls_blas_in_the_precision_of_its_array(dtype):
    x = np.array([1, 2], dtype)
    compiled(scale, type_of(x), types.float64)(x, 3.0)
    assert_array_equal(x, [3, 6])


def test_a_blas_with_64_bit_integers_is_refused(monkeypatch):
    def wide_scal(count, factor, x, stride):
        x[: max(count.view(np.int64)[0], 0)] *= factor

    monkeypatch.setattr(fortran, "fortran", lambda name: wide_scal)
    with pytest.raises(ImportError, match="64-bit integers"):
        fortran._check_integers()
