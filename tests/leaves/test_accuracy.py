"""Long sums in single precision stay accurate, and short ones pay nothing for that."""

from dataclasses import replace

import numpy as np
import pytest
import sparse_cases
from numpy.testing import assert_allclose, assert_array_equal

import distal_legate as dl
from distal_legate.compiler.sparse.whole import scattering
from distal_legate.leaves.dense import product
from distal_legate.leaves.dense.product import Labelled, multiply
from distal_legate.leaves.llvm.processor import host
from distal_legate.leaves.sparse import chains, operands
from distal_legate.runtime.sparse import cores

#: Added one by one, this many tenths are wrong in the third digit.
N = 2**18 + 5
RTOL = 5e-5


def tenths(shape, dtype="float32"):
    """Equal terms round alike, which is the worst case."""
    return np.full(shape, 0.1 + 0.05j if np.dtype(dtype).kind == "c" else 0.1, dtype)


def arrays_of(subscripts, extents, dtype="float32"):
    """The operands, and their product in double precision."""
    terms = subscripts.partition("->")[0].split(",")
    arrays = [tenths([extents[letter] for letter in term], dtype) for term in terms]
    return arrays, np.einsum(subscripts, *arrays, dtype=np.promote_types(dtype, float))


def by_leaf(subscripts, arrays, out, *options):
    terms, _, kept = subscripts.partition("->")
    factors = [Labelled(x, tuple(term)) for x, term in zip(arrays, terms.split(","), strict=True)]
    multiply(Labelled(out, tuple(kept)), factors, *options)
    return out


@pytest.mark.parametrize(
    ("subscripts", "extents", "formats", "result", "dtype"),
    [
        ("ij->i", {"i": 2, "j": N}, [dl.CSR], None, "float32"),
        ("ij->i", {"i": 2, "j": N}, [dl.COO], None, "complex64"),
        ("ij->i", {"i": 2, "j": N}, [dl.CSC], None, "float32"),
        ("ij,i->j", {"i": N, "j": 2}, [dl.DCSR, None], None, "complex64"),
        ("ij,ij->", {"i": 600, "j": 600}, [dl.CSR, dl.CSR], None, "float32"),
        ("ij,jk->ik", {"i": 2, "j": N, "k": 3}, [dl.CSR, None], None, "float32"),
        ("ji,jk->ik", {"i": 2, "j": N, "k": 3}, [dl.CSR, None], None, "float32"),
        ("ij,ik,jk->ij", {"i": 2, "j": 2, "k": 8 * N}, [dl.CSR, None, None], dl.CSR, "float32"),
        ("ij,jk->ik", {"i": 2, "j": N, "k": 2}, [dl.CSR, dl.CSR], dl.CSR, "float32"),
        ("ijk->jk", {"i": N, "j": 2, "k": 2}, [dl.CSF], dl.DCSR, "complex64"),
        (
            "ijk,il,jl->kl",
            {"i": 500, "j": 500, "k": 2, "l": 3},
            [dl.CSF, None, None],
            None,
            "float32",
        ),
    ],
)
def test_long_sparse_sums(subscripts, extents, formats, result, dtype):
    arrays, expected = arrays_of(subscripts, extents, dtype)
    tensors = [dl.tensor(x, format=format) for x, format in zip(arrays, formats, strict=True)]
    out = dl.zeros(expected.shape, dtype, format=result)
    assert_allclose(dl.einsum(subscripts, *tensors, out=out).numpy(), expected, rtol=RTOL)


@pytest.fixture
def found(monkeypatch):
    """What the sparse leaves have made of their sums."""
    seen = set()

    def long_sums(*arguments):
        seen.add(answer := chains.long_sums(*arguments))
        return answer

    def kernel_for(generator, dtype, structure):
        if generator == "shared":
            loops = structure.scatter.product
            seen.add((loops.gathers_long, loops.scatters_long))
        return cores.kernel_for(generator, dtype, structure)

    monkeypatch.setattr(operands, "long_sums", long_sums)
    monkeypatch.setattr(scattering, "kernel_for", kernel_for)
    scattering._scattering.cache_clear()
    return seen


@pytest.mark.parametrize("format", [dl.CSR, dl.DCSR])  # only the second is planned
@pytest.mark.parametrize("has_full_column", [False, True])
def test_only_a_pattern_with_a_long_sum_pays_for_it(found, has_full_column, format):
    n, (i, j) = 2**15, dl.indices("i j")
    rows = np.arange(n).repeat(4)
    columns = (rows + np.tile([0, 1, 2, 3], n)) % (n - 1)
    if has_full_column:
        columns[3::4] = n - 1
    B = dl.from_coordinates([rows, columns], tenths(4 * n), (n, n), format=format)
    for kept, summed, coordinates in ((i, j, rows), (j, i, columns)):
        y, x = dl.tensor(np.ones(n, "float32")), dl.tensor(np.ones(n, "float32"))
        y[kept] = 2 * y[kept] + B[i, j] * x[summed]
        assert_allclose(y.numpy(), 2 + 0.1 * np.bincount(coordinates, minlength=n), rtol=RTOL)
    assert found == {(False, False), (False, has_full_column)}


def test_any_sparse_statement_can_be_taken_as_long(found, monkeypatch):
    monkeypatch.setattr(chains, "LONGEST_CHAIN", 1)
    monkeypatch.setattr(chains, "_SAMPLED_RUN", 1)
    monkeypatch.setattr(sparse_cases, "DTYPES", ("f4", "f4", "c8"))
    for seed in range(25):
        sparse_cases.check_random_sparse_statement(seed)
    assert {(True, False), (False, True)} <= found


@pytest.mark.parametrize(
    ("subscripts", "extents", "method", "dtype"),
    [
        ("j->", {"j": 2**22}, None, "float32"),
        ("ij->j", {"i": 16 * N, "j": 2}, None, "float32"),
        ("ij->j", {"i": N, "j": 16}, None, "complex64"),
        ("ijk->j", {"i": N, "j": 2, "k": 8}, None, "float32"),
        ("ij,i,i->j", {"i": N, "j": 16}, None, "float32"),
        ("aik,akj->ij", {"a": N, "i": 4, "j": 4, "k": 4}, "loops", "float32"),
        ("ij,ji->", {"i": 3000, "j": 3000}, "loops", "float32"),
        ("ki,kj->ij", {"k": 16 * N, "i": 3, "j": 3}, "log", "float32"),
    ],
)
def test_long_dense_sums(subscripts, extents, method, dtype):
    arrays, expected = arrays_of(subscripts, extents, dtype)
    out = np.full(expected.shape, np.nan, dtype)
    assert_allclose(by_leaf(subscripts, arrays, out, 1, 0, method), expected, rtol=RTOL)


@pytest.fixture
def small_caches(monkeypatch):
    """GETT's blocks are then shallow, and the pieces of a sum come in several batches."""
    monkeypatch.setattr(product, "host", lambda: replace(host(), l1=2 << 10, l2=4 << 10))
    product.contraction_of_layouts.cache_clear()
    yield
    product.contraction_of_layouts.cache_clear()


def test_gett_with_very_many_blocks_in_its_sum(small_caches):
    arrays, expected = arrays_of("ki,kj->ij", {"k": 8 * N, "i": 2, "j": 2})
    out = np.empty((2, 2), "float32")
    assert_allclose(by_leaf("ki,kj->ij", arrays, out, 1, 0, "gett"), expected, rtol=RTOL)


@pytest.mark.parametrize("method", ["loops", "gett", "log"])
def test_pieces_of_a_dense_sum_apply_alpha_and_beta_once(small_caches, method):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-2, 3, (3, 150_001, n)).astype("float32")[:, 1:] for n in (3, 17))
    out = np.ones((17, 3), "float32").T
    expected = 2 * np.einsum("aki,akj->ij", a, b) - 3
    assert_array_equal(by_leaf("aki,akj->ij", [a, b], out, 2, -3, method), expected)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize(
    ("subscripts", "extents"),
    [
        ("j,j->", {"j": 8 * N}),
        ("ji->i", {"j": N, "i": 2}),
        ("j,ji->i", {"j": N, "i": 3}),
        ("ji,ji->i", {"j": N, "i": 3}),
        ("ji,jk->ik", {"j": N // 4, "i": 3, "k": 3}),
        ("ajk,kja->", {"a": 70, "j": 5000, "k": 3}),
        ("iija,ib->ib", {"i": 2, "j": N, "a": 2, "b": 2}),
    ],
)
def test_long_sums_that_are_left_to_numpy(subscripts, extents, dtype):
    arrays, expected = arrays_of(subscripts, extents, dtype)
    with dl.options(delegate_below=1e12):
        result = dl.einsum(subscripts, *arrays)
    assert result.dtype == dtype
    assert_allclose(result, expected, rtol=RTOL)


def test_small_calls_of_matmul_and_tensordot_with_a_long_sum():
    (x, b), expected = arrays_of("j,ji->i", {"j": N, "i": 3})
    out = np.empty(3, "float32")
    assert dl.matmul(x, b, out) is out
    for result in (out, dl.matmul(x, b), dl.tensordot(x, b, 1)):
        assert result.dtype == "float32"
        assert_allclose(result, expected, rtol=RTOL)


@pytest.mark.parametrize("columns", [2, 20])
def test_float16_that_is_left_to_numpy_is_summed_in_float32(columns):
    arrays, expected = arrays_of("ji,ji->i", {"j": 4000, "i": columns}, "float16")
    assert_allclose(dl.einsum("ji,ji->i", *arrays), expected, rtol=1e-3)


def test_a_packed_matrix_times_a_vector():
    n = 4096
    matrix = dl.tensor(np.broadcast_to(np.float32(0.1), (n, n)), symmetry=dl.Symmetric(0, 1))
    result = dl.einsum("ij,j->i", matrix, np.ones(n, "float32"), machine=dl.Machine(1))
    assert_allclose(result.numpy(), 0.1 * n, rtol=2e-5)
