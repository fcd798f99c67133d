"""Maps, reductions and scaled sums."""

import random

import numba
import numpy as np
import pytest
from library_cases import KINDS, check_map_and_reductions, check_reduction
from symmetric_cases import with_symmetry

import distal_legate as dl
from distal_legate.tensor.reductions import reduce

i, j = dl.indices("i j")
SYMMETRIC, ANTI = dl.Symmetric(0, 1), dl.Antisymmetric(0, 1)
CYCLIC = dl.Distribution("xy->xy", dl.Machine(2, 3), block=1)
X = np.random.default_rng(0).standard_normal((5, 5))
#: For each kind of tensor, an array that it can hold and the arguments that make it.
SQUARES = {
    "dense": (X, {}),
    "cyclic": (X, {"distribution": CYCLIC}),
    "sparse": (X * (X > 0), {"format": dl.CSR}),
    "symmetric": (X + X.T, {"symmetry": SYMMETRIC, "distribution": CYCLIC}),
    "antisymmetric": (X - X.T, {"symmetry": ANTI}),
}
each_kind = pytest.mark.parametrize(("x", "kind"), SQUARES.values(), ids=SQUARES)


@pytest.mark.parametrize("kind", KINDS)
def test_maps_and_reductions_of_random_tensors(kind):
    for seed in range(25):
        check_map_and_reductions(random.Random(seed), kind)


@pytest.mark.parametrize(
    ("function", "kept"),
    [
        (np.sin, [ANTI]),
        (lambda x: x**3, [ANTI]),
        (np.cos, [SYMMETRIC]),
        (np.exp, []),
        (lambda x: x + 1e-12 * x * x, []),
        (np.reciprocal, []),
    ],
)
def test_a_map_keeps_the_symmetry_that_its_result_has(function, kept):
    groups = [ANTI, dl.Symmetric(2, 3)]
    x = with_symmetry(np.random.default_rng(0).random((4, 4, 3, 3)), groups)
    T = dl.tensor(x, symmetry=groups)
    result = T.map(function)
    assert list(result.symmetry) == [*kept, groups[1]]
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(result.numpy(), function(T.numpy()), rtol=1e-14)


def test_numba_functions_of_a_number_or_of_an_array():
    @numba.njit
    def of_a_number(x):
        return x if x > 0 else 0.0

    @numba.njit
    def of_an_array(x):
        for at in range(len(x)):
            x[at] = max(x[at], 0.0)
        return x

    T = dl.tensor(X, distribution=CYCLIC)
    for function in (of_a_number, of_an_array):
        np.testing.assert_array_equal(T.map(function).numpy(), X.clip(min=0))
    np.testing.assert_array_equal(T.numpy(), X)


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (3, TypeError, "takes a function"),
        (np.sum, ValueError, "one value for each"),
        (lambda x: x.astype(str), TypeError, "cannot hold"),
        (np.emath.sqrt, TypeError, "float64 at first and then complex128"),
        (lambda x: np.arange(2)[x.astype(int)], IndexError, "out of bounds"),
    ],
)
def test_a_bad_function_leaves_the_tensor_usable(function, error, words):
    T = dl.tensor([1.0, -4.0])
    with pytest.raises(error, match=words):
        T.map(function)
    assert T.sum() == -3


def test_a_sparse_tensor_is_never_made_dense():
    T = dl.from_coordinates([[5, 2**39], [0, 7]], [3.0, 4.0], (2**40, 2**40))
    assert (np.sum(T), np.min(T), np.max(T), np.linalg.norm(T), T.map(np.negative).max()) == (
        7,
        0,
        4,
        5,
        0,
    )
    with pytest.raises(ValueError, match=r"maps 0 to 1\.0"):
        T.map(np.cos)
    (columns,), largest = np.max(T, axis=0).coordinates()
    assert (columns.tolist(), largest.tolist()) == ([0, 7], [3, 4])
    assert (T.prod(), T.any(), T.all(), T.min(axis=1).any()) == (0, True, False, False)


@each_kind
@pytest.mark.parametrize("scale", [1e300, 1e-300])
def test_a_norm_neither_overflows_nor_underflows(x, kind, scale):
    assert dl.tensor(scale * x, **kind).norm() / scale == pytest.approx(np.linalg.norm(x))


@each_kind
@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_values_that_are_not_finite_act_as_in_numpy(x, kind, special):
    T = dl.tensor(x, **kind)
    T.write_pairs([1], special)
    x = T.numpy().ravel()
    with np.errstate(invalid="ignore"):
        expected = [x.sum(), x.min(), x.max(), *(np.linalg.norm(x, n) for n in (1, 2, np.inf))]
    found = [T.sum(), T.min(), T.max(), *(T.norm(n) for n in (1, 2, np.inf))]
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "f2", "c8"])
def test_reductions_have_numpys_types_and_do_not_wrap(dtype):
    x = np.full((20, 20), 100).astype(dtype)
    T = dl.tensor(x, symmetry=SYMMETRIC)
    for function in (np.sum, np.min, np.max, lambda a: np.asarray(np.sum(a, axis=-1))):
        np.testing.assert_array_equal(function(T), function(x), strict=True)
    assert T.norm() == 20 * abs(x.item(0))


def test_reductions_over_many_slabs():
    x = with_symmetry(np.random.default_rng(0).random((800, 800)), [SYMMETRIC])
    T = dl.tensor(x, symmetry=SYMMETRIC)
    assert (T.sum(), T.norm(), T.max()) == pytest.approx((x.sum(), np.linalg.norm(x), x.max()))
    np.testing.assert_array_equal(T.map(np.sqrt).numpy(), np.sqrt(x))


def test_reductions_of_nothing_and_of_zeros():
    empty, zeros = dl.zeros((0, 3)), dl.zeros((2**25, 2**25))
    assert (empty.sum(), empty.norm(), zeros.sum(), zeros.min(), zeros.norm()) == (0,) * 5
    assert empty.map(np.exp).shape == (0, 3)
    with pytest.raises(ValueError, match="no elements"):
        empty.min()
    with pytest.raises(ValueError, match="order 1, 2 or inf"):
        zeros.norm(3)


@pytest.mark.parametrize("kind", KINDS)
def test_a_reduction_over_axes_is_a_tensor(kind):
    for seed, name in enumerate(("sum", "sum", "sum", "max", "min", "prod", "any", "all")):
        check_reduction(random.Random(seed), kind, name)


def test_the_axes_that_a_reduction_leaves_keep_their_storage():
    groups = [ANTI, dl.Symmetric(2, 3, 4)]
    G = dl.tensor(
        with_symmetry(np.arange(72.0).reshape(3, 3, 2, 2, 2) ** 2, groups), symmetry=groups
    )
    assert G.sum(2).symmetry == (ANTI, dl.Symmetric(2, 3))
    assert G.max(2).symmetry == (dl.Symmetric(2, 3),)
    T = dl.tensor(np.eye(3)[:, None] * np.ones((4, 1)), format=dl.CSF)
    assert (T.max(1).format, T.max(1).nnz, T.sum((0, 1)).format) == (dl.CSF, 3, None)


@pytest.mark.parametrize("group", [SYMMETRIC, ANTI])
def test_a_point_reduces_about_its_own_share_of_a_packed_tensor(group):
    S, y = dl.zeros((400, 400), symmetry=group), dl.zeros(400)
    for left, right in ((y[i], S[i, j].max()), (y[j], S[i, j]), (dl.zeros(())[()], S[i, j].prod())):
        assert (
            dl.automatic(dl.schedule(left, right), dl.Machine(8)).cost().bytes_moved < S.nbytes / 10
        )


def test_numpys_other_arguments_keep_their_meaning():
    T = dl.tensor(X)
    for function in (
        lambda a: np.linalg.norm(a, 2),
        lambda a: np.linalg.norm(a, axis=0),
        lambda a: np.sum(a, 0, keepdims=True),
        lambda a: np.sum(a, dtype=int),
        lambda a: np.max(a, 1),
        lambda a: np.min(a, initial=-9),
    ):
        np.testing.assert_array_equal(function(T), function(X), strict=True)


@each_kind
def test_a_scaled_sum(x, kind):
    A, B = dl.tensor(x, **kind), dl.tensor(x * np.abs(x.T + 1) * np.abs(x + 1), **kind)
    A[i, j] = 2 * A[i, j] - 3 * B[j, i]
    np.testing.assert_allclose(A.numpy(), 2 * x - 3 * B.numpy().T)


@each_kind
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_reduced_axes_can_be_kept(x, kind, axis):
    for name in ("sum", "max"):
        found = reduce(dl.tensor(x, **kind), name, axis, keepdims=True).numpy()
        np.testing.assert_allclose(
            found, getattr(x, name)(axis, keepdims=True), 0, 1e-14, strict=True
        )
