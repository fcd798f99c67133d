"""Long sums in single precision stay accurate, and short ones pay nothing for that."""

import numpy as np
import pytest
import sparse_cases
from numpy.testing import assert_allclose

import distal_legate as dl
from distal_legate.leaves.sparse import chains, operands

#: Added one by one, this many tenths are wrong in the third digit.
N = 2**18 + 5
RTOL = 3e-5


def tenths(shape, dtype="float32"):
    """Equal terms round alike, which is the worst case."""
    return np.full(shape, 0.1 + 0.05j if np.dtype(dtype).kind == "c" else 0.1, dtype)


def arrays_of(subscripts, extents, dtype="float32"):
    """The operands, and their product in double precision."""
    terms = subscripts.partition("->")[0].split(",")
    arrays = [tenths([extents[letter] for letter in term], dtype) for term in terms]
    return arrays, np.einsum(subscripts, *arrays, dtype=np.promote_types(dtype, float))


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

    monkeypatch.setattr(operands, "long_sums", long_sums)
    return seen


@pytest.mark.parametrize("has_full_column", [False, True])
def test_only_a_pattern_with_a_long_sum_pays_for_it(found, has_full_column):
    n, (i, j) = 2**15, dl.indices("i j")
    rows = np.arange(n).repeat(4)
    columns = (rows + np.tile([0, 1, 2, 3], n)) % (n - 1)
    if has_full_column:
        columns[3::4] = n - 1
    B = dl.from_coordinates([rows, columns], tenths(4 * n), (n, n), format=dl.CSR)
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
