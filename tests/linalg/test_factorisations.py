"""The functions of `linalg` in one process, where LAPACK and the loops for tiny stacks run."""

import numpy as np
import pytest
import scipy.sparse
from linalg_cases import (
    DTYPES,
    SPECTRA,
    assert_orthonormal,
    check_all,
    check_cholesky,
    check_det,
    check_eigh,
    check_lstsq,
    check_qr,
    check_solve,
    check_svd,
    with_values,
)
from lu_cases import check_lu, random
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose, assert_array_equal

import distal_legate as dl
from distal_legate import linalg
from distal_legate.linalg import truncation
from distal_legate.linalg.point import gram

ROWS = dl.Distribution("xy->x", dl.Machine(2))


def backwards(a):
    """With strides that no BLAS takes."""
    memory = np.zeros([2 * n for n in a.shape], a.dtype)
    view = memory[(slice(None, None, -2),) * a.ndim]
    view[...] = a
    return view


def transposed_view(a):
    return dl.tensor(a.T.copy()).T


SHAPES = [(1, 1), (5, 3), (2, 7), (133, 130), (67, 250), (3, 9, 4), (0, 3), (3, 0), (0, 2, 2)]


@pytest.mark.parametrize(
    ("dtype", "make"),
    list(zip(DTYPES, [transposed_view, backwards, np.asarray, dl.tensor], strict=True)),
)
def test_every_shape_type_and_layout(dtype, make):
    for seed, shape in enumerate(SHAPES, start=len(dtype + make.__name__)):
        check_all(shape, dtype, make, seed)


@pytest.mark.parametrize(("shape", "dtype"), [((37, 4, 4), "float64"), ((5, 7, 3, 5), "complex64")])
def test_stacks_of_tiny_matrices(shape, dtype):
    check_all(shape, dtype, dl.tensor)


@pytest.mark.parametrize("n", [4, 33])
def test_hard_spectra_and_scales_in_one_stack(n):
    scales = np.array([1, 1e-140, 1e140, 3, 1e-9, -1])[:, None, None, None]
    hermitian = [with_values((n, n), f(n), is_hermitian=True) for f in SPECTRA.values()]
    check_eigh(np.array(hermitian) * scales)
    general = np.array([with_values((n + 1, n), f(n)) for f in SPECTRA.values()]) * scales
    check_svd(general)
    check_qr(general)
    check_cholesky(hermitian[1] * abs(scales))


def test_a_long_stack_is_split_among_the_cores():
    a = random((300, 12, 12))
    check_solve(a, random((12,)), dl.tensor)
    check_svd(a)
    a[-2] = 0
    with pytest.raises(LinAlgError, match="singular: column 0"):
        linalg.inv(a)


@pytest.mark.parametrize("dtype", ["float64", "complex64"])
@pytest.mark.parametrize("spectrum", ["condition 1e12", "deficient"])
def test_tall_and_wide_matrices_go_through_a_tree(spectrum, dtype):
    a = with_values((60_001, 9), SPECTRA[spectrum](9), dtype)
    check_qr(a)
    check_qr(a, mode="r")
    check_svd(a, dl.tensor)
    check_svd(a.T.copy())
    check_lstsq(random(a.shape, dtype), a[:, 0])


def test_determinants_at_the_ends_of_the_range():
    for count in (1, 37):
        a = np.broadcast_to(np.diag([1e200, 1e200, 1e-250, -1e-150]), (count, 4, 4))
        assert_allclose(linalg.det(a), -1, 1e-12)
        twice = np.repeat(random((count, 2, 4)), 2, axis=1)
        assert_array_equal(linalg.det(twice), 0)
        assert_array_equal(linalg.slogdet(twice), np.linalg.slogdet(np.zeros(twice.shape)))
    check_det(random((400, 400)))


def test_numpy_dispatches_and_nothing_is_gathered():
    a = random((12, 12))
    a = a @ a.T + np.eye(12)
    A = dl.tensor(a, distribution=ROWS)
    calls = [(name, ()) for name in ("cholesky", "inv", "det", "slogdet", "pinv", "matrix_rank")]
    calls += [(name, ()) for name in ("qr", "eigh", "eigvalsh", "svd", "svdvals", "matrix_norm")]
    calls += [("solve", (a[0],)), ("matmul", (a,)), *(("matrix_power", (n,)) for n in (0, 5, -2))]
    for name, others in calls:
        with dl.options(gather="raise"):
            found = getattr(np.linalg, name)(A, *others)
        expected = getattr(np.linalg, name)(a, *others)
        if not isinstance(expected, tuple):
            found, expected = [found], [expected]
        assert getattr(found, "_fields", None) == getattr(expected, "_fields", None)
        for ours, numpys in zip(found, expected, strict=True):
            assert isinstance(ours, dl.Tensor)
            assert ours.dtype == numpys.dtype
            assert_allclose(abs(ours.numpy()), abs(numpys), 1e-7, 1e-12)
    assert np.linalg.inv(A).distribution == ROWS


def test_packed_cyclic_integer_and_sparse_operands():
    a = np.array([[4, 1, 0], [1, 5, 2], [0, 2, 6]])
    cyclic = dl.Distribution("xy->x", dl.Machine(2), block=1)
    operands = [dl.tensor(a, symmetry=[dl.Symmetric(0, 1)]), dl.tensor(a, distribution=cyclic)]
    for A in (*operands, dl.tensor(a), a.tolist(), a.astype(">i2")):
        assert_allclose(np.asarray(linalg.cholesky(A)), np.linalg.cholesky(a))
        assert_allclose(linalg.norm(A, 1), 8)
    assert linalg.inv(operands[1]).distribution == cyclic
    assert linalg.matrix_power(dl.tensor(a), 2).dtype == a.dtype
    sparse = dl.tensor(scipy.sparse.csr_array(a))
    with pytest.raises(TypeError, match="dense"):
        np.linalg.inv(sparse)
    assert_allclose(np.linalg.norm(sparse, axis=0).numpy(), np.linalg.norm(a, axis=0))


def test_results_are_their_own_and_operands_are_left_alone():
    a = random((6, 6))
    A = dl.tensor(a)
    for result in (linalg.matrix_power(A, 1), linalg.lu_factor(A)[0], linalg.qr(A).Q):
        result[...] = 0
    assert_array_equal(A.numpy(), a)


@pytest.mark.parametrize("dtype", ["complex64", "int16"])
def test_norms(dtype):
    a = (9 * random((3, 4, 5), complex if dtype == "complex64" else float)).astype(dtype)
    A = dl.tensor(a)
    cases = [(order, 1) for order in (None, 0, 1, 3, np.inf, -np.inf)] + [(None, None)]
    cases += [(order, (2, 0)) for order in ("fro", "nuc", 1, -1, 2, -2, np.inf)]
    for (order, axis), keepdims in ((case, keeps) for case in cases for keeps in (False, True)):
        found, expected = (np.linalg.norm(x, order, axis, keepdims) for x in (A, a))
        assert isinstance(found, np.generic if axis is None and not keepdims else dl.Tensor)
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        assert_allclose(np.asarray(found), expected, 1e-5)
    for axis in (None, (0, 2)):
        found, expected = (np.linalg.vector_norm(x, axis=axis, ord=1.5) for x in (A, a))
        assert_allclose(found.numpy(), expected, 1e-5)
    assert type(np.linalg.norm(A[0], 1)) is type(np.linalg.norm(a[0], 1))


def test_rank_pseudo_inverse_and_least_squares_of_a_deficient_matrix():
    a = with_values((9, 6), [3, 2, 1e-3, 0, 0, 0], complex)
    assert linalg.matrix_rank(dl.tensor(a)).item() == 3
    assert linalg.matrix_rank(a, 0.1) == linalg.matrix_rank(a, rtol=0.01) == 2
    assert_array_equal(linalg.matrix_rank(np.array([a, a]), rtol=[0.9, 1e-9]), [1, 3])
    assert_allclose(linalg.pinv(dl.tensor(a)).numpy(), np.linalg.pinv(a, rtol=None), atol=1e-9)
    check_lstsq(a, random((9, 2), complex), dl.tensor)


def test_the_rest_of_the_extension():
    a, b = random((4, 3)), random((3,), seed=1)
    assert_allclose(np.linalg.cross(dl.tensor(a), b).numpy(), np.cross(a, b))
    stack = random((2, 3, 4), complex)
    for name, operands, keywords in [
        ("diagonal", [stack], {"offset": 1}),
        ("trace", [stack], {"offset": -1}),
        ("matrix_transpose", [stack], {}),
        ("outer", [b, b], {}),
        ("vecdot", [stack, a.T], {"axis": -2}),
    ]:
        expected = getattr(np.linalg, name)(*operands, **keywords)
        assert_allclose(getattr(linalg, name)(*operands, **keywords), expected)
        found = getattr(np.linalg, name)(*map(dl.tensor, operands), **keywords)
        assert_allclose(found.numpy(), expected)
    values, vectors = linalg.eig(dl.tensor(a[:3]))
    assert_allclose(a[:3] @ vectors.numpy(), (vectors * values).numpy())
    assert_allclose(linalg.eigvals(a[:3]), values.numpy())
    for ours, numpys in zip(linalg.qr(a, "raw"), np.linalg.qr(a, "raw"), strict=True):
        assert_allclose(ours, numpys)
    check_lu(np.ones((4, 6)))


@pytest.mark.parametrize(
    ("decay", "iterates", "make"), [(0.5, True, dl.tensor), (0.999, False, np.asarray)]
)
def test_a_truncated_svd_iterates_if_the_spectrum_allows(decay, iterates, make, monkeypatch):
    values, k, outcomes = decay ** np.arange(300), 5, []
    a, iterated = with_values((320, 300), values, complex), truncation._iterated
    monkeypatch.setattr(
        truncation, "_iterated", lambda *x: outcomes.append(iterated(*x)) or outcomes[0]
    )
    u, s, vh = map(np.asarray, linalg.svd(make(a), rank=k))
    assert [found is not None for found in outcomes] == [iterates]
    assert_allclose(s, values[:k], 1e-12)
    assert_orthonormal(u)
    assert_orthonormal(vh.T)
    assert np.linalg.norm(a @ vh.conj().T - u * s, axis=0).max() <= 320 * np.finfo(float).eps


@pytest.fixture
def gram_outcomes(monkeypatch):
    """Whether each try of the Gram matrix gave the SVD. The outermost comes last."""
    outcomes, tried = [], gram.through_gram
    monkeypatch.setattr(gram, "through_gram", lambda *x: outcomes.append(tried(*x)) or outcomes[-1])
    return outcomes


@pytest.mark.parametrize(
    ("shape", "dtype", "full", "make"),
    [
        ((97, 97), "float64", False, backwards),
        ((97, 120), "complex128", True, dl.tensor),
        ((120, 97), "float32", True, np.asfortranarray),
        ((120, 97), "complex64", False, np.asarray),
    ],
)
def test_the_gram_matrix_gives_an_svd_only_where_it_is_accurate(
    shape, dtype, full, make, gram_outcomes
):
    cliff = np.r_[np.ones(60), np.logspace(-0.5, -12, 30), np.zeros(7)]
    for values, scale, is_used in [
        (cliff, 1, True),
        (SPECTRA["repeated"](97), 1, True),
        (SPECTRA["condition 1e12"](97), 1, False),
        (cliff, float(np.finfo(dtype).tiny) ** 0.5, False),
    ]:
        a = with_values(shape, values * scale, dtype)
        check_svd(a, make, full)
        assert gram_outcomes[-1] == is_used
        found = np.asarray(linalg.svd(make(a)).S) / scale
        assert_allclose(found, np.sort(values)[::-1], rtol=0, atol=50 * np.finfo(dtype).eps)


@pytest.mark.parametrize(("rtol", "is_used"), [(None, False), (1e-9, True), (1e-7, True)])
@pytest.mark.parametrize(("shape", "dtype"), [((96, 96), float), ((96, 110), complex)])
def test_a_truncated_svd_meets_its_tolerance(shape, dtype, rtol, is_used, gram_outcomes):
    a = with_values(shape, values := np.logspace(0, -12, 96), dtype)
    u, s, vh = map(np.asarray, linalg.svd(dl.tensor(a), rank=70, rtol=rtol))
    assert gram_outcomes[-1] == is_used
    bound = rtol or max(shape) * np.finfo(float).eps
    assert_allclose(s, values[:70], rtol=0, atol=bound)
    assert_orthonormal(u)
    assert_orthonormal(vh.T)
    assert np.linalg.norm(a @ vh.conj().T - u * s, axis=0).max() <= bound
    assert np.linalg.norm(u.conj().T @ a - s[:, None] * vh, axis=1).max() <= bound


def test_truncation_of_stacks_and_past_the_end():
    a = random((2, 5, 4))
    assert [x.shape for x in linalg.svd(dl.tensor(a), rank=2)] == [(2, 5, 2), (2, 2), (2, 2, 4)]
    assert_allclose(linalg.svd(a, rank=9, compute_uv=False), np.linalg.svdvals(a))
    assert linalg.svd(a[0], rank=0).U.shape == (5, 0)


@pytest.mark.parametrize("shape", [(4, 4), (37, 4, 4), (90, 90)])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_what_is_not_finite_is_raised_or_spreads(shape, value, capfd):
    a = random(shape) + 9 * np.eye(shape[-1])
    a[..., 2, 1] = value
    for function in (linalg.svd, linalg.eigh, linalg.cholesky, linalg.pinv, linalg.eig):
        with pytest.raises(LinAlgError):
            function(a)
    assert not np.isfinite(linalg.qr(a).R).all()
    assert not np.isfinite(linalg.det(a)).any()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda a: linalg.cholesky(-a), LinAlgError, "not positive definite"),
        (lambda a: linalg.cholesky(a[:2]), LinAlgError, "square"),
        (lambda a: linalg.inv(a[0]), LinAlgError, "must be a matrix"),
        (lambda a: linalg.inv(a * [1, 0, 1]), LinAlgError, "singular: column 1"),
        (lambda a: linalg.solve_triangular(a * [1, 0, 1], a), LinAlgError, "column 1"),
        (lambda a: linalg.solve_triangular(a, a, 3), ValueError, "trans"),
        (lambda a: linalg.lu_solve((a, [0, 1, 3]), a), ValueError, "from 0 to 2"),
        (lambda a: linalg.lu_solve((a, [0, 1]), a), ValueError, "3 integers"),
        (lambda a: linalg.lu_factor(a + np.nan, check_finite=True), ValueError, "NaN"),
        (lambda a: linalg.qr(a, "full"), ValueError, "mode"),
        (lambda a: linalg.eigh(a, "X"), ValueError, "UPLO"),
        (lambda a: linalg.svd(a, rank=-1), ValueError, "rank"),
        (lambda a: linalg.svd(a, rtol=0.1), ValueError, "needs a rank"),
        (lambda a: linalg.lstsq(a, a[:2]), LinAlgError, "shape"),
        (lambda a: linalg.matrix_power(a, 0.5), TypeError, "integer"),
        (lambda a: linalg.norm(dl.tensor(a), 3), ValueError, "norm"),
        (lambda a: linalg.qr(np.broadcast_to(1.0, (10**6, 10**6))), MemoryError, "Factoring"),
    ],
)
def test_bad_arguments_are_named(call, error, text):
    with pytest.raises(error, match=text):
        call(np.eye(3))
