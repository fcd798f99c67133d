"""Calls on SciPy's arrays, which are read where they lie."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp

import distal_legate as dl
from distal_legate.compiler.sparse.whole import gathering, resident, scattering
from distal_legate.einsum import compiled
from distal_legate.leaves.sparse.whole.structure import Accumulator
from distal_legate.runtime.sparse import cores

SIZES = {"b": 3, "i": 23, "j": 31, "k": 18, "l": 27}


@pytest.fixture(autouse=True)
def in_many_pieces(monkeypatch):
    monkeypatch.setattr(cores, "WORTH_A_CORE", 8)
    yield
    scattering._scattering.cache_clear()


@pytest.fixture
def unplanned(monkeypatch):
    monkeypatch.setattr(compiled, "contract_sparse", None)


@pytest.fixture
def accumulators(monkeypatch, unplanned):
    used, choose = [], gathering.Gathering._accumulator

    def noting(*given):
        used.append(choose(*given))
        return used[-1]

    monkeypatch.setattr(gathering.Gathering, "_accumulator", noting)
    return used


def loose(shape, count, format="csr", seed=0, dtype=float, index=np.int32):
    """Small whole numbers, unsorted and with duplicates."""
    numbers = np.random.default_rng(seed)
    coordinates = [numbers.integers(0, n, count).astype(index) for n in shape]
    values = numbers.integers(-2, 4, count).astype(dtype)
    if format == "coo":
        return sp.coo_array((values, coordinates), shape)
    outer, inner = coordinates if format == "csr" else coordinates[::-1]
    order, extent = np.argsort(outer, kind="stable"), shape[format == "csc"]
    pos = np.searchsorted(outer[order], np.arange(extent + 1)).astype(index)
    return getattr(sp, f"{format}_array")((values[order], inner[order], pos), shape)


def pattern(x):
    found = np.zeros(x.shape)
    found[x.tocoo().coords] = 1
    return found


def assert_same(result, expected):
    assert result.shape == expected.shape
    assert (result != expected).nnz == 0


@pytest.mark.parametrize(
    ("text", "formats"),
    [
        ("ij,j->i", "csr -"),
        ("ij,j->i", "csc -"),
        ("ij,j->i", "coo -"),
        ("ij,jk->ik", "csr -"),
        ("ki,ij->kj", "- csr"),
        ("i,ij,j->", "- csr -"),
        ("ijk,jl,kl->il", "coo - -"),
        ("ij->i", "csr"),
        ("ij->j", "csr"),
        ("ij->ji", "csr"),
        ("ij,ik,kj->ij", "csr - -"),
        ("ij,jk->ik", "csr csr"),
        ("ij,jk->ik", "csc coo"),
        ("ij,j,kj->ik", "csr - csr"),
        ("ij,ij->ij", "csr csc"),
        ("ij,ik,kj->ij", "csr csr csr"),
        ("ij,ik,kj->", "csr csr csr"),
        ("ij,jk,kl->il", "csr csr csr"),
        ("ij,jk,k->i", "csr csr -"),
        ("bij,bjk->bik", "coo coo"),
    ],
)
def test_unsorted_operands_give_numpys_values_and_the_whole_pattern(text, formats, unplanned):
    operands, numbers = [], np.random.default_rng(0)
    for labels, format in zip(text.split("->")[0].split(","), formats.split(), strict=True):
        shape = tuple(SIZES[label] for label in labels)
        dense = numbers.integers(-2, 3, shape).astype(float)
        operands.append(dense if format == "-" else loose(shape, 90, format, len(operands)))
    before = [x.copy() for x in operands]
    result = dl.einsum(text, *operands)
    arrays = [x.toarray() if sp.issparse(x) else x for x in before]
    if sp.issparse(result):
        shapes = [pattern(x) if sp.issparse(x) else np.ones(x.shape) for x in before]
        assert np.array_equal(pattern(result), np.einsum(text, *shapes) > 0)
        assert result.nnz == pattern(result).sum()
        assert not any(np.shares_memory(result.data, x.data) for x in operands if sp.issparse(x))
        result = result.toarray()
    assert np.array_equal(result, np.einsum(text, *arrays))
    for x, old in zip(operands, before, strict=True):
        assert not sp.issparse(x) or np.array_equal(x.tocoo().coords, old.tocoo().coords)


@pytest.mark.parametrize("dtype", [np.complex64, np.int16, bool])
def test_other_types_and_mixed_index_types(dtype, unplanned):
    a = loose((40, 40), 200, dtype=dtype, index=np.int64)
    b, x = loose((40, 40), 150, seed=1, dtype=dtype), np.arange(40).astype(dtype)
    assert np.array_equal(dl.matmul(x, a), x @ a.toarray())
    assert np.array_equal(dl.matmul(a, b).toarray(), a.toarray() @ b.toarray())


@pytest.mark.parametrize("text", ["ij,j->i", "ij,i->j", "ij,jk->ik", "ji,jk->ik", "ij->i"])
@pytest.mark.parametrize(
    ("name", "at", "value"),
    [
        ("indices", 0, -1),
        ("indices", 100, 40),
        ("indices", -1, 2**31 - 1),
        ("indptr", 7, -5),
        ("indptr", 20, 2**30),
        ("indptr", 20, 0),
        ("indptr", -1, 201),
    ],
)
def test_a_bad_index_raises(text, name, at, value):
    good, bad = loose((40, 40), 200), loose((40, 40), 200)
    getattr(bad, name)[at] = value
    others = {"j": np.ones(40), "i": np.ones(40), "jk": good}
    operands = [bad, *(others[labels] for labels in text.split("->")[0].split(",")[1:])]
    with pytest.raises(ValueError, match=r"indptr|coordinate"):
        dl.einsum(text, *operands)


def test_a_bad_index_raises_in_a_list_and_in_a_row_that_no_product_reaches():
    listed, b = loose((40, 40), 200, "coo"), loose((40, 40), 200)
    listed.coords[0][17], b.indices[-1] = 40, 99
    first_column = sp.csr_array(([1.0], ([0], [0])), (40, 40))
    for operands in ((listed, np.ones(40)), (first_column, b)):
        with pytest.raises(ValueError, match="coordinate"):
            dl.matmul(*operands)


@pytest.mark.parametrize("format", ["csr", "csc"])
@pytest.mark.parametrize("oddity", ["room to spare", "mixed index types"])
def test_an_unsorted_array_with_odd_arrays_becomes_a_tensor(format, oddity):
    array = loose((7, 9), 40, format)
    expected = array.toarray()
    if oddity == "room to spare":
        array.indices = np.append(array.indices, np.int32(999))
        array.data = np.append(array.data, 1)
    else:
        array.indptr = array.indptr.astype(np.int64)
    assert np.array_equal(dl.tensor(array).numpy(), expected)
    assert dl.einsum("ij,jk", array, sp.csr_array((9, 4))).nnz == 0


def test_a_compressed_vector_ends_where_its_indptr_says():
    vector = sp.csr_array(np.array([1.0, 2, 5]))
    vector.indptr[1] = 2
    assert dl.einsum("i,i", vector, np.ones(3)) == 3
    assert dl.tensor(vector).numpy().tolist() == [1, 2, 0]
    vector.indptr[1] = 4
    with pytest.raises(ValueError, match="indptr"):
        dl.einsum("i,i", vector, np.ones(3))


def test_a_sparse_vector_says_that_it_is_sorted_only_if_it_is(unplanned):
    matrix = sp.csr_array(([1.0, 2, 3], [2, 0, 1], [0, 1, 3]), (2, 3))
    result = dl.einsum("j,jk->k", sp.coo_array(np.ones(2)), matrix)
    result.sum_duplicates()
    assert result.coords[0].tolist() == [0, 1, 2]
    assert result.data.tolist() == [2, 3, 1]
    assert dl.einsum("ij->i", matrix).has_canonical_format


def test_a_product_with_a_vector_takes_memory_only_for_its_result():
    a, x = loose((1000, 1000), 200_000), np.ones(1000)
    dl.matmul(a, x)
    tracemalloc.start()
    dl.matmul(a, x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * x.nbytes


def test_wide_rows_are_hashed(accumulators):
    a, b = loose((50, 60), 400), loose((60, 10**6), 500, seed=1)
    b.indices[::2] %= 7  # so that products meet
    assert_same(dl.matmul(a, b), a @ b)
    assert accumulators == [Accumulator.HASHED]


def test_short_rows_are_hashed_beside_long_ones(accumulators, monkeypatch):
    monkeypatch.setattr(gathering, "are_scattered", lambda *_: True)
    monkeypatch.setattr(gathering, "_MOST_HASHED", 60)
    a, b = loose((50, 60), 400), loose((60, 300), 500, seed=1)
    assert_same(dl.matmul(a, b), a @ b)
    assert accumulators == [Accumulator.EITHER]


@pytest.mark.parametrize(("count", "used"), [(10, Accumulator.NONE), (9000, Accumulator.MASKED)])
def test_a_thin_mask_takes_dot_products(count, used, accumulators):
    mask, a = loose((200, 200), count), loose((200, 200), 6000, seed=1)
    assert_same(dl.einsum("ij,ik,jk->ij", mask, a, a), mask * (a @ a.T))
    assert accumulators == [used]


@pytest.mark.parametrize("margin", [0.5, 1.5])
def test_a_result_is_whole_even_if_its_estimate_is_short(margin, accumulators, monkeypatch):
    monkeypatch.setattr(gathering, "_FEWEST_ESTIMATED", 16)
    monkeypatch.setattr(gathering, "_MARGIN", margin)
    monkeypatch.setattr(gathering, "_ROOM", 1000)
    a = loose((3000, 3000), 40_000)
    assert_same(dl.matmul(a, a), a @ a)
    assert len(accumulators) == (3 if margin < 1 else 2)


def test_nearly_full_matrices_are_multiplied_as_dense_ones(accumulators):
    a = loose((150, 150), 15_000)
    a.indices[a.indices == 3] = 4  # so that the product has an empty column
    result = dl.matmul(a, a)
    assert not accumulators
    assert_same(result, a @ a)
    assert np.array_equal(pattern(result), pattern(a) @ pattern(a) > 0)
    a.data[0] = np.inf  # which the zeros that are not stored annihilate
    assert np.array_equal(dl.matmul(a, a).toarray(), (a @ a).toarray(), equal_nan=True)


def test_a_chain_avoids_the_pair_with_a_crowded_row(accumulators, monkeypatch):
    n, counted, result = 300, [], gathering.Gathering.result
    monkeypatch.setattr(
        gathering.Gathering, "result", lambda x: counted.append(x.tally.products) or result(x)
    )
    column = sp.csr_array((np.ones(n), (np.arange(n), np.zeros(n, int))), (n, n))
    for chain in ((column, column.T, column), (column.T, column, column.T)):
        assert_same(dl.einsum("ij,jk,kl->il", *chain), chain[0] @ chain[1] @ chain[2])
    assert max(counted) == n


def test_a_thin_last_matrix_needs_no_intermediate(accumulators):
    a, fine = loose((60, 60), 400), np.arange(60)
    p = sp.csr_array((np.ones(60), (fine, fine // 4)))
    assert_same(dl.einsum("ji,jk,kl->il", p, a, p), p.T @ a @ p)
    assert len(accumulators) == 1


@pytest.mark.parametrize("shape", [(40, 40), (30, 55), (55, 30)])
def test_diagonals_lose_their_zeros_and_what_lies_outside(shape, unplanned):
    data = np.random.default_rng(0).integers(0, 3, (5, 45)).astype(float)
    a = sp.dia_array((data, [2, -7, 0, 90, -1]), shape)
    result = dl.einsum("ij->ji", a)
    assert_same(result, a.tocsr().T)
    assert result.nnz == a.count_nonzero()


def test_long_sums_of_singles_stay_accurate(unplanned):
    count, tenth = 1 << 20, np.float32(0.1)
    row = sp.csr_array(np.full((1, count), tenth))
    rows, ones = sp.vstack([row, row], "csr"), np.ones(count, np.float32)
    results = [dl.matmul(x, ones) for x in (rows, rows.tocsc(), rows.tocoo())]
    results.append(dl.matmul(rows, sp.csr_array(np.ones((count, 2), np.float32))).data)
    for result in results:
        assert result.dtype == np.float32
        np.testing.assert_allclose(result, count * float(tenth), rtol=2e-5)


@pytest.mark.parametrize("format", ["csr", "csc"])
def test_tensors_use_the_same_kernels(format, monkeypatch):
    ran, run = [], resident.ResidentSum.run
    monkeypatch.setattr(
        resident.ResidentSum, "run", lambda *given: ran.append(run(*given)) or ran[-1]
    )
    numbers, (i, j, k) = np.random.default_rng(0), dl.indices("i j k")
    x, y = (numbers.integers(-2, 3, (60, 20)).astype(float) for _ in range(2))
    A, X, Y = dl.zeros((60, 60), format=getattr(dl, format.upper())), dl.tensor(x), dl.tensor(y)
    for seed in range(2):
        A[...] = a = loose((60, 60), 500, format, seed)
        assert np.array_equal((A @ X[::-1, 3]).numpy(), a @ x[::-1, 3])
        Y[i, k] += (seed + 2.0) * A[i, j] * X[j, k]
        y += (seed + 2.0) * (a @ x)
        assert np.array_equal(Y.numpy(), y)
        Y[i, k] = X[i, k] - A[i, j] * X[j, k] + 3 * A[j, i] * X[j, k]
        y = x - a @ x + 3 * a.T @ x
        assert np.array_equal(Y.numpy(), y)
    assert ran == [True] * 6
