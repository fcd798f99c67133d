"""Brackets, functions and reductions mean the same on every storage, and cost what is stored."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from random_expressions import check_random_expression

import distal_legate as dl

i, j, k = dl.indices("i j k")
#: A dense matrix of this extent would take terabytes. Only a corner of it has entries.
N, CORNER = 10**6, 9


@pytest.fixture(scope="module")
def operands():
    """By name: the tensors, and arrays of their corners."""
    numbers = np.random.default_rng(0)
    b, c = (
        numbers.integers(-3, 4, (2, CORNER, CORNER))
        * (numbers.random((2, CORNER, CORNER)) < 0.4)
        / 2
    )
    x, y = numbers.random((2, N, 2))
    sparse = (dl.from_coordinates(a.nonzero(), a[a != 0], (N, N), format=dl.DCSR) for a in (b, c))
    tensors = dict(zip("BCXY", [*sparse, dl.tensor(x), dl.tensor(y)], strict=True))
    arrays = dict(zip("BCXY", [b, c, x[:CORNER], y[:CORNER]], strict=True))
    return tensors, arrays


def corner_of(tensor):
    coordinates, values = tensor.coordinates()
    return scipy.sparse.coo_array((values, coordinates), (CORNER, CORNER)).toarray()


@pytest.mark.parametrize("seed", range(30))
def test_random_expressions(seed):
    check_random_expression(seed)


@pytest.mark.parametrize(
    "function",
    [
        lambda B, **_: abs(B) ** np.float64(2.5),
        lambda B, **_: np.where(B > 0.5, B, 0),
        lambda B, C, **_: np.maximum(B, C),
        lambda B, X, Y, **_: B * np.exp(X[:, :1] - Y[:, 0]),
        lambda B, X, Y, **_: B / (X @ Y.T),
        lambda B, C, X, Y: (B - X @ Y.T) ** 2 * C,
    ],
)
def test_operators_work_on_the_entries(operands, function):
    tensors, arrays = operands
    assert_allclose(corner_of(function(**tensors)), function(**arrays))


def test_statements_work_on_the_entries(operands):
    (B, C, X, Y), (b, c, x, y) = (named.values() for named in operands)
    A, least = dl.zeros((N, N), format=dl.DCSR), dl.tensor(0.5)
    for right, expected in (
        ((B[i, j] - X[i, k] * Y[j, k]) * C[i, j], (b - x @ y.T) * c),
        (np.cos(B[i, j]) - 1, np.cos(b) - 1),
        (B[i, j] > least[()], b > 0.5),
    ):
        A[i, j] = right
        assert_allclose(corner_of(A), expected)


def test_each_number_decides_whether_zeros_are_kept():
    b = np.array([[0, 2.0], [-3, 0]])
    A, B, limit = dl.zeros((2, 2), format=dl.CSR), dl.tensor(b, format=dl.CSR), dl.tensor(0.0)
    kernel = dl.schedule(A[i, j], np.maximum(B[i, j], limit[()])).compile()
    for number in (-1.0, 1.0, 0.0, np.nan):
        A[i, j] = np.maximum(B[i, j], number)
        assert_array_equal(A.numpy(), np.maximum(b, number))
        limit[...] = number
        kernel()
        assert_array_equal(A.numpy(), np.maximum(b, number))
    with pytest.raises(TypeError, match="dense form"):
        np.maximum(B, 1.0)


def test_only_a_zero_that_is_not_stored_annihilates():
    B = dl.from_coordinates([[0, 1], [0, 0]], [0.0, 1.0], (2, 2))
    A, D = dl.zeros((2, 2)), dl.tensor(np.full((2, 2), -0.0))
    A[i, j] = np.exp(B[i, j] / D[i, j])
    assert_array_equal(A.numpy(), [[np.nan, 1], [0, 1]])
    infinite = dl.tensor(np.full((2, 2), np.inf), format=dl.CSR)
    assert_array_equal((infinite * np.sin(B)).numpy(), [[np.nan, 0], [np.inf, 0]])
    assert_array_equal((infinite * B.dense()).numpy(), [[np.nan, np.nan], [np.inf, np.nan]])


@pytest.mark.parametrize("format", [None, dl.COO])
def test_any_is_one_however_its_sum_is_cut(format):
    y, B = dl.zeros(2, int, format=format), dl.tensor(np.ones((2, 6)), format=format)
    whole = dl.schedule(y[i], B[i, j].any())
    whole.distribute([j], *dl.indices("jo ji"), dl.Machine(3)).compile()()
    assert y.numpy().tolist() == [1, 1]
