"""Inverses, Hermitian parts and balancing, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from neurodyn._linalg.balance import balancing
from neurodyn._linalg.hermitian import hermitian_part, is_nearly_hermitian
from neurodyn._linalg.inverse import examined_inverse, inverse_of
from tests.equations.oracles import draw, error


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("n", [1, 2, 7, 8, 9, 128, 129, 170])
@pytest.mark.parametrize("complex_", [False, True])
def test_both_inverses_agree_with_numpy(rng, n, complex_):
    for M in draw(rng, 3, n, n, complex_=complex_):
        exact, sign = np.linalg.inv(M), 0 if complex_ else np.linalg.slogdet(M).sign
        examined = examined_inverse(M)
        assert_allclose(examined.condition, np.linalg.cond(M, np.inf), rtol=1e-9 + complex_)
        for inverse, found in inverse_of(M), (examined.matrix, examined.sign):
            assert error(inverse, exact) < 1e-10
            assert found == sign


@pytest.mark.parametrize("M", [[[1.0, 2.0], [2.0, 4.0]], [[1.0, np.nan], [0.0, 1.0]], [[np.inf]]])
def test_a_matrix_that_is_singular_or_not_finite_has_no_inverse(M):
    assert examined_inverse(np.array(M)) is None


@pytest.mark.parametrize("size", [1.0, 1.7e308])
def test_the_hermitian_part_is_exact_and_does_not_overflow(rng, size):
    M = rng.uniform(0.6, 1, (37, 37)) + 1j * rng.uniform(-1, 1, (37, 37))
    found = hermitian_part(size * M)
    assert_array_equal(found, found.conj().T)
    assert error(found / size, (M + M.conj().T) / 2) < 1e-15


def test_asymmetry_among_small_entries_is_noticed():
    assert is_nearly_hermitian(np.array([[1, 0.1 + 0.2], [0.3, 1]]))
    assert not is_nearly_hermitian(np.array([[1, 0, 0], [0, 1e-30, 1e-30], [0, 0, 1e-30]]))


def test_balancing_is_exact_and_evens_out_rows_and_columns(rng):
    A, units = draw(rng, 12, 12), 10.0 ** rng.uniform(-20, 20, 12)
    assert_array_equal(balancing(A), np.ones(12))
    A *= np.outer(units, 1 / units)
    d = balancing(A)
    assert_array_equal(np.frexp(d)[0], 0.5)
    balanced = np.abs(A * d[None, :] / d[:, None])
    assert np.abs(np.log2(balanced.sum(axis=0) / balanced.sum(axis=1))).max() <= 2
