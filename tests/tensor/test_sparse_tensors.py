"""Making and converting sparse tensors, and their meeting with other libraries."""

import copy
import itertools
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import distal_legate as dl

FORMATS = [dl.CSR, dl.CSC, dl.DCSR, dl.COO, dl.CSF, dl.Format(dl.Compressed, dl.Dense)]
numbers = np.random.default_rng(0)
b, c = (numbers.random((8, 8)) * (numbers.random((8, 8)) < 0.3) for _ in range(2))
x = numbers.random((8, 3))


def dense(result):
    return result.toarray() if scipy.sparse.issparse(result) else np.asarray(result)


def test_any_format_converts_to_any_other():
    for first, second in itertools.product(FORMATS, repeat=2):
        converted = dl.tensor(dl.tensor(b, format=first), format=second)
        assert converted.format == second
        assert_array_equal(converted.scipy().toarray(), b)


@pytest.mark.parametrize("format", FORMATS[:5])
def test_entries_may_be_unsorted_and_duplicates_add_up(format):
    listed = scipy.sparse.coo_array(([1.0, 2, 4, 8], ([2, 0, 2, 0], [1, 3, 1, 0])), (3, 4))
    jumbled = scipy.sparse.csr_array(([2.0, 8, 1, 4], [3, 0, 1, 1], [0, 2, 2, 4]), (3, 4))
    for array in (listed, jumbled):
        T = dl.tensor(array, format=format)
        assert T.nnz == 3
        assert_array_equal(T.numpy(), listed.toarray())


def test_coordinates_are_narrow_where_they_fit():
    sizes = [
        dl.from_coordinates([[0] * 9, range(9)], np.ones(9), (1, n), format=dl.CSR).nbytes
        for n in (2**31 - 1, 2**31 + 1)
    ]
    assert sizes[1] - sizes[0] == 9 * 4


@pytest.mark.parametrize("format", FORMATS)
def test_tiles_hold_each_value_once(format):
    T = dl.tensor(b, format=format, distribution=dl.Distribution("xy->xy", dl.Machine(2, 3)))
    assert_array_equal(T.numpy(), b)
    assert T.piece_sizes().sum() == T.nnz == dl.tensor(b, format=format).nnz


def test_a_tensor_keeps_its_own_values():
    array = scipy.sparse.csr_array(b)
    T = dl.tensor(array)
    product = dl.einsum("ij,j->ij", array, dl.tensor(np.ones(8)))
    array.data[:], array.indices[:] = 0, 0
    for twin in (T, product, copy.copy(T), pickle.loads(pickle.dumps(T))):
        assert_array_equal(twin.numpy(), b)
    T.redistribute(dl.Distribution("xy->xy", dl.Machine(2, 2)))
    assert_array_equal(T.piece_sizes(), (b != 0).reshape(2, 4, 2, 4).sum(axis=(1, 3)))
    assert_array_equal(T.dense().numpy(), b)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: dl.from_coordinates([[0], [4]], [1.0], (4, 4)), ValueError, "no coordinate 4"),
        (lambda: dl.from_coordinates([[-1]], [1.0], 4), ValueError, "no coordinate -1"),
        (lambda: dl.from_coordinates([[0.5]], [1.0], 4), TypeError, "whole numbers"),
        (lambda: dl.from_coordinates([[0, 1]], [1.0], 4), ValueError, "one length"),
        (lambda: dl.zeros((2, 2, 2), format=dl.CSR), ValueError, "level"),
        (lambda: dl.zeros((2, 2), format="csr"), TypeError, "Format"),
        (lambda: dl.Format(dl.Dense, dl.Dense, order=(0, 0)), ValueError, "order"),
        (lambda: dl.zeros((10**12, 2), format=dl.CSR).scipy(), MemoryError, "dense level"),
        (
            lambda: dl.zeros((2, 2), format=dl.CSR, symmetry=dl.Symmetric(0, 1)),
            ValueError,
            "sparse or packed",
        ),
        (
            lambda: dl.tensor(
                b, format=dl.CSR, distribution=dl.Distribution("xy->x", dl.Machine(2), block=1)
            ),
            ValueError,
            "cyclic",
        ),
        (lambda: np.exp(dl.tensor(b, format=dl.CSR)), TypeError, "dense"),
        (lambda: dl.linalg.lu(scipy.sparse.csr_array(b)), TypeError, "LU is dense"),
    ],
)
def test_bad_input_is_named(call, error, text):
    with pytest.raises(error, match=text):
        call()


def test_operators_stay_sparse_where_they_can():
    B, C = dl.tensor(b, format=dl.CSR), dl.tensor(c, format=dl.COO)
    sparse = [(B + C, b + c), (B * c, b * c), (-2 * B, -2 * b), (B @ C, b @ c), (B.T, b.T)]
    sparse += [(np.sqrt(B), np.sqrt(b)), (B / 2, b / 2)]
    for result, expected in [*sparse, (B + c, b + c), (B @ x, b @ x)]:
        assert_allclose(result.numpy(), expected)
    assert all(result.format for result, _ in sparse)
    assert (B + c).format is (B @ x).format is None


@pytest.mark.parametrize(
    ("text", "operands", "is_sparse"),
    [
        ("ij,jk", "Bx", False),
        ("ij,jk", "BC", True),
        ("ij,ik,jk->ij", "Bxx", True),
        ("ij,ij->", "BC", False),
        ("ii->i", "B", True),
        ("ij,jk,kl,lm->mi", "BCBx", False),
        ("ab,cb,cd,de->ae", "xxcB", False),
    ],
)
def test_einsum_takes_and_gives_scipy_arrays_and_explains_itself(text, operands, is_sparse):
    named = {"B": scipy.sparse.csr_array(b), "C": scipy.sparse.coo_array(c), "x": x, "c": c.T}
    operands = [named[name] for name in operands]
    expected, result = np.einsum(text, *map(dense, operands)), dl.einsum(text, *operands)
    assert isinstance(result, scipy.sparse.sparray) == is_sparse
    assert_allclose(dense(result), expected)
    plan = dl.explain(text, *operands)
    assert "leaf" in str(plan)
    for schedule in plan.schedules:
        schedule.compile()()
    assert_allclose(plan.result.numpy(), expected)


def test_einsum_keeps_matrices_and_higher_orders():
    assert scipy.sparse.isspmatrix(dl.einsum("ij,jk", *[scipy.sparse.csr_matrix(b)] * 2))
    cube = b[:, :, None] * c[:, None, :]
    result = dl.einsum("ijk->kij", scipy.sparse.coo_array(cube))
    assert_array_equal(result.toarray(), cube.transpose(2, 0, 1))


def test_pydata_sparse_arrays_go_in():
    import sparse

    cube = b[:, :, None] * c[:, None, :]
    for array in (sparse.COO(cube), sparse.GCXS(cube)):
        expected = np.einsum("ijk,jl,kl->il", cube, x, x)
        assert_allclose(dl.einsum("ijk,jl,kl->il", array, x, x), expected)
    with pytest.raises(ValueError, match="fill value"):
        dl.tensor(sparse.COO(cube) + 1)


def test_stores_in_the_layout_of_legate_sparse_go_out_and_in():
    vals, crd, pos = dl.tensor(b, format=dl.CSC).csr_stores()
    rows, core = scipy.sparse.csr_array(b), pytest.importorskip("legate.core")
    assert (pos.type, crd.type) == (core.types.rect_type(1), core.int64)
    mapped = pos.get_physical_store()
    ends = np.asarray(mapped.get_inline_allocation()).view(np.int64)
    assert_array_equal(ends.reshape(-1, 2), np.stack([rows.indptr[:-1], rows.indptr[1:] - 1], 1))
    held = SimpleNamespace(vals=vals, crd=crd, pos=pos, shape=b.shape, dtype=b.dtype)
    assert_array_equal(dl.tensor(held).numpy(), b)


def hub(n):
    """Row and column 0 are full, so its square is."""
    zeros, all_ = np.zeros(n, int), np.arange(n)
    return scipy.sparse.csr_array((np.ones(2 * n), (np.r_[zeros, all_], np.r_[all_, zeros])))


@pytest.mark.parametrize("n", [300, 10**9])
def test_a_chain_through_a_hub_is_not_fused(n):
    W = dl.from_coordinates(*(lambda w: (w.coords, w.data))(hub(300).tocoo()), (n, n))
    X = dl.from_coordinates([np.arange(300)], np.ones(300), (n,))
    for arguments in (("ij,jk,k->i", W, W, X), ("ij,jk->i", W, W)):
        assert len(dl.explain(*arguments).schedules) == 2
        (rows,), values = dl.einsum(*arguments).coordinates()
        assert rows.tolist() == list(range(300))
        np.testing.assert_array_equal(values, hub(300) @ hub(300).sum(axis=1))


def test_the_kind_of_a_result_does_not_depend_on_the_order():
    vector, dense = scipy.sparse.coo_array(np.eye(300)[7]), np.ones(16)
    found = dl.einsum("ij,i,k->jk", hub(300), vector, dense)
    np.testing.assert_array_equal(found, np.outer(hub(300).toarray()[7], dense), strict=True)


def test_independent_sums_are_taken_apart():
    eye = scipy.sparse.eye_array(300_000, format="csr")
    assert len(dl.explain("ij,kl->", eye, eye).schedules) > 1
    assert dl.einsum("ij,kl->", eye, eye) == 300_000**2


@pytest.mark.parametrize("path", [[(0, 1), (0, 1)], [(0, 1, 2)], [(2,), (1, 2), (0, 1)]])
def test_a_given_path_is_followed(path):
    arguments, options = ("ij,jk,k", hub(9), hub(9), np.ones(9)), ["einsum_path", *path]
    assert len(dl.explain(*arguments, optimize=options).schedules) == len(path)
    found = dl.einsum(*arguments, optimize=options)
    np.testing.assert_array_equal(found, hub(9) @ hub(9).sum(axis=1))


def test_a_broadcast_that_cannot_be_stored_is_refused_at_once():
    n, places = 10**9, np.arange(1000) * 1000
    B = dl.from_coordinates([places, places], np.ones(1000), (n, n))
    i, j, k = dl.indices("i j k")
    with pytest.raises(MemoryError, match="which is dense"):
        dl.zeros((n, n), format=dl.DCSR)[i, j] = B[i, k]


def test_scipy_cannot_densify_a_large_tensor_unasked():
    with pytest.raises(TypeError, match="would become a dense array"):
        hub(4000) @ dl.tensor(hub(4000))


def test_division_by_a_dense_operand_keeps_the_pattern():
    for divisor in (np.arange(1, 10, dtype="f2"), dl.tensor(np.arange(1, 10, dtype="f2"))):
        found = dl.tensor(hub(9)) / divisor
        assert found.nnz == 17
        np.testing.assert_allclose(found.numpy(), hub(9).toarray() / np.arange(1, 10))


@pytest.mark.parametrize("text", ["ij,ij->ij", "ij,ij->i", "ik,kj->ij"])
def test_any_byte_but_zero_is_true(text):
    p, q = ((values != 0) * np.uint8(byte) for values, byte in ((b, 2), (c, 129)))
    P, expected = dl.tensor(p.view(bool), format=dl.CSR), np.einsum(text, b != 0, c != 0)
    for other in (q.view(bool), dl.tensor(q.view(bool), format=dl.CSR)):
        assert dl.einsum(text, P, other).numpy().tobytes() == expected.tobytes()


def test_a_sparse_array_with_no_dimensions_is_a_number():
    sparse = pytest.importorskip("sparse")
    stored = sparse.COO(np.zeros((0, 1), int), np.array([3.0]), shape=())
    for three in (stored, sparse.COO.from_numpy(np.array(3.0))):
        assert_array_equal(dl.tensor(three).numpy(), np.array(3.0), strict=True)
        assert_array_equal(dl.einsum(",ij", three, b), 3 * b)
        for B in (dl.tensor(b), dl.tensor(b, format=dl.CSR)):
            assert_array_equal((B * three).numpy(), 3 * b)
            B[...] = three
            assert (B.numpy() == 3).all()
