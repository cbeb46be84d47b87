"""Compiled vector code against NumPy, at lengths on both sides of each width."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from neurodyn._linalg.matrices import add_row, swap_rows
from neurodyn._native.exponential import tanh
from neurodyn._native.jit import compiled, type_of
from neurodyn._native.lanes import lanes_at, load_some, store_some, total
from neurodyn._native.vectors import (
    add_conjugate,
    add_scaled,
    copy_after,
    dot,
    energy,
    padded_zeros,
)

pytestmark = pytest.mark.kernels


def call(driver, *arguments):
    return compiled(driver, *map(type_of, arguments))(*arguments)


def random(shape, dtype):
    values = np.random.default_rng(0).normal(size=(*shape, 2)) @ [1, 1j]
    return np.array(values if dtype is complex else values.real)


def operate(a, b, c, n):
    add_conjugate(a, 2.0, b, n)
    add_scaled(b, -3.0, a, n)
    copy_after(c, 7.0, a, n)
    return dot(b, c, n), energy(a, n)


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("n", [1, 7, 8, 9, 31, 32, 45, 64, 79])
def test_operations_match_numpy_and_stop_at_the_count(n, dtype):
    vectors = random((3, 80), dtype)
    expected = vectors.copy()
    a, b, c = expected[:, :n]
    a += 2 * b.conj()
    b -= 3 * a
    c[:] = np.r_[7, a[1:]]
    assert_allclose(call(operate, *vectors, n), [b @ c, np.vdot(a, a)])
    assert_allclose(vectors, expected)


def project(M):
    return total(M[lanes_at(1, 8)] * M[lanes_at(0, 0)])


@pytest.mark.parametrize("dtype", [float, complex])
def test_vectors_are_multiplied_and_summed(dtype):
    M = random((2, 24), dtype)
    assert_allclose(call(project, M), M[1, 8:16] @ M[0, :8])


def eliminate(M, factor):
    add_row(M, 0, factor, M, 1, 9)
    swap_rows(M, 0, 2, 0)


@pytest.mark.parametrize("factor", [1.5, 1.5 - 2j])
def test_rows_change_from_the_vector_that_holds_the_start(factor):
    M = padded_zeros((3, 20), type(factor))
    M[:] = random((3, 24), type(factor))
    expected = M.copy()
    expected[0, 8:] += factor * expected[1, 8:]
    call(eliminate, M, factor)
    assert M.ctypes.data % 64 == 0
    assert_allclose(M, expected[::-1])


def squash(values, out):
    for at in range(0, len(values), 8):
        out[lanes_at(at)] = tanh(values[lanes_at(at)])


def test_the_vector_tanh_is_accurate_from_tiny_to_huge_and_keeps_nan():
    sizes = np.r_[np.logspace(-300, 300, 61), np.linspace(0, 25, 201), np.inf, np.nan]
    values, out = np.r_[sizes, -sizes], np.empty(2 * len(sizes))
    call(squash, values, out)
    assert_allclose(out, np.tanh(values), rtol=2e-15)


def shift_some(values, count):
    store_some(values, 0, count, load_some(values, 1, count) + 10.0)


@pytest.mark.parametrize("count", [0, 1, 7, 8, 20])
def test_a_partial_load_and_store_touch_only_their_count(count):
    values = np.arange(12.0)
    expected, n = values.copy(), min(count, 8)
    expected[:n] = values[1 : n + 1] + 10
    call(shift_some, values, count)
    assert_allclose(values, expected)
