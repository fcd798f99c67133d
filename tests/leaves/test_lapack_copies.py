"""The generated copies between calls of LAPACK, around the edges of their vectors and tiles."""

import numpy as np
import pytest
from lu_cases import random
from numpy.testing import assert_array_equal

from distal_legate.leaves.lapack.matrices import LOWER, NOT_FINITE, UPPER, WHOLE
from distal_legate.linalg.point.running import run

PARTS = {WHOLE: np.asarray, LOWER: np.tril, UPPER: np.triu}


def copy(do, band, conjugates, source, target):
    do.copy(target, source, band, conjugates=conjugates, finite=True)


def transpose(do, a):
    with do.fortran(a):
        pass


def amid_nans(shape, dtype, order):
    around = np.full((shape[0] + 2, shape[1] + 2), np.nan, dtype, order)
    return around, around[1:-1, 1:-1]


@pytest.mark.parametrize("dtype", ["float64", "complex64"])
@pytest.mark.parametrize("orders", ["CC", "CF", "FC"])
def test_a_band_is_copied_and_nothing_else_is_read_or_written(dtype, orders):
    for shape in [(1, 9), (9, 1), (3, 20), (8, 8), (17, 9), (9, 17), (261, 35)]:
        for band, part in PARTS.items():
            (_, source), (around, target) = (amid_nans(shape, dtype, x) for x in orders)
            is_read = part(np.ones(shape, bool))
            source[is_read] = random(shape, dtype)[is_read]
            assert run(copy, (band, True), source, target) == 0
            assert_array_equal(target, part(source).conj())
            assert np.isnan(around).sum() == around.size - target.size
            assert run(copy, (band, False), target, target) == 0
            assert_array_equal(target, part(source).conj())
            for at in np.argwhere(is_read)[[0, -1]]:
                spoiled = np.array(source, order="K")
                spoiled[*at] = np.inf
                assert run(copy, (band, False), spoiled, target) == NOT_FINITE
                assert np.isfinite(target).all()


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_a_square_is_transposed_in_place(dtype):
    for n in (2, 7, 8, 9, 32, 43, 70):
        around, a = amid_nans((n, n), dtype, "C")
        a[...] = values = random((n, n), dtype)
        run(transpose, (), a)
        assert_array_equal(a, values.T)
        assert np.isnan(around).sum() == around.size - a.size
