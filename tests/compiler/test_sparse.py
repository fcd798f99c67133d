"""Statements over sparse tensors, against dense NumPy and SciPy."""

import numpy as np
import pytest
import scipy.sparse
from effort import some_of, thorough
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from programs import needs_ranks, on_ranks, under_python
from sparse_cases import check_named_kernels, check_random_sparse_statement

import distal_legate as dl
from distal_legate.compiler.automatic.scheduler import scheduled_for
from distal_legate.storage.hardware import Hardware

i, j, k, f, p, outer, inner = dl.indices("i j k f p outer inner")


def matrix(rows, columns, density=0.2, seed=0):
    return scipy.sparse.random_array((rows, columns), density=density, rng=seed, format="csr")


def entries(tensor):
    coordinates, values = tensor.coordinates()
    return dict(
        zip(zip(*(c.tolist() for c in coordinates), strict=True), values.tolist(), strict=True)
    )


def by_nonzeros(schedule, access, machine):
    return schedule.fuse(i, j, f).pos(f, p, access).distribute([p], [outer], [inner], machine)


@settings(max_examples=some_of(80))
@given(st.integers(0, 2**32))
@example(1035)  # a target that is both added to and read, cut by its non-zeros
def test_any_expression_in_any_formats_under_any_schedule(seed):
    check_random_sparse_statement(seed)


@pytest.mark.parametrize("by_rows", [True, False], ids=["rows", "non-zeros"])
def test_the_named_kernels(by_rows):
    check_named_kernels(dl.Machine(3), by_rows)


@needs_ranks
@pytest.mark.slow
@pytest.mark.parametrize("ranks", [2, pytest.param(4, marks=thorough)])
def test_the_named_kernels_on_ranks(ranks):
    program = f"""
        from sparse_cases import check_named_kernels, check_random_sparse_statement

        import distal_legate as dl

        for by_rows in (True, False):
            check_named_kernels(dl.Machine({ranks}), by_rows)
        for seed in range({8 - ranks}):
            check_random_sparse_statement(seed)
        print("checked")
    """
    output = on_ranks(ranks, program, timeout=400)
    assert "checked" in output.stdout


@pytest.mark.parametrize("format", [dl.DCSR, dl.COO])
@pytest.mark.parametrize("n", [10**9, 2**40])
def test_time_and_memory_follow_the_nonzeros(n, format):
    B = dl.from_coordinates([[5, n - 1, 5], [n - 1, 7, 3]], [2.0, 3.0, 4.0], (n, n), format=format)
    A, total = dl.zeros((n, n), format=format), dl.zeros(())
    A[i, j] = B[i, k] * B[k, j] + B[j, i]
    assert entries(A) == {(3, 5): 4, (5, 7): 6, (7, n - 1): 3, (n - 1, 5): 2}
    total[()] = A[i, j] * B[j, i]
    assert float(total) == 29
    assert B.nbytes < 200
    with pytest.raises(MemoryError, match="dense form"):
        B.numpy()


def test_a_dense_term_of_a_huge_result_is_refused():
    n = 10**9
    B, A = (dl.from_coordinates([[1], [2]], [1.0], (n, n)) for _ in range(2))
    with pytest.raises(MemoryError, match="dense"):
        A[i, j] = B[i, j] + 1
    assert entries(A) == {(1, 2): 1}


def test_a_workspace_grows_with_a_long_row_of_a_wide_result():
    columns = np.arange(5000) * 10**6
    C = dl.from_coordinates([columns % 3, columns], np.ones(5000), (3, 2**33))
    A = dl.zeros((1, 2**33), format=dl.CSR)
    A[i, j] = dl.tensor(np.array([[1.0, 2, 3]]), format=dl.CSR)[i, k] * C[k, j]
    assert_array_equal(A.coordinates()[0][1], columns)
    assert_array_equal(A.coordinates()[1], columns % 3 + 1)


def test_only_a_zero_that_is_not_stored_annihilates():
    B = dl.from_coordinates([[0, 1], [1, 0]], [2.0, 0.0], (3, 2), format=dl.CSR)
    y = dl.zeros(3)
    y[i] = B[i, j] * dl.tensor([np.inf, 1.0])[j]
    assert_array_equal(y.numpy(), [2, np.nan, 0])


def test_a_kernel_follows_new_values_and_new_patterns():
    B, C = (dl.tensor(matrix(30, 30, seed=seed)) for seed in range(2))
    A, c = dl.zeros((30, 30), format=dl.CSR), C.numpy()
    kernel = by_nonzeros(dl.schedule(A[i, j], B[i, j] + C[j, i]), B[i, j], dl.Machine(4)).compile()
    for b in (matrix(30, 30), 2 * matrix(30, 30), matrix(30, 30, 0.6, 5), matrix(30, 30, 0)):
        B[...] = b
        kernel()
        assert_allclose(A.numpy(), b + c.T)
        assert A.nnz == np.count_nonzero(b + c.T)


def test_a_heavy_row_shows_in_pieces_and_costs_and_is_shared_out():
    b = scipy.sparse.vstack([matrix(1, 10**5, 1), matrix(399, 10**5, 0.0025)], format="csr")
    x, y, machine = dl.tensor(np.ones(10**5)), dl.zeros(400), dl.Machine(4)
    rows, even = (
        dl.tensor(b, distribution=dl.Distribution(text, machine)) for text in ("xy->x", "xy->~(xy)")
    )
    assert rows.piece_sizes()[0] > b.nnz / 2
    assert np.ptp(even.piece_sizes()) < 4
    assert rows.piece_sizes().sum() == even.piece_sizes().sum() == b.nnz
    by_rows = dl.schedule(y[i], rows[i, j] * x[j]).distribute([i], [outer], [inner], machine)
    shared = by_nonzeros(dl.schedule(y[i], even[i, j] * x[j]), even[i, j], machine)
    assert by_rows.cost().flops == shared.cost().flops == 2 * b.nnz
    assert by_rows.cost().peak_flops > 2 * shared.cost().peak_flops
    chosen = dl.automatic(dl.schedule(y[i], even[i, j] * x[j]))
    assert chosen.cost().peak_flops == shared.cost().peak_flops


@pytest.mark.parametrize(
    ("rest", "length", "work"), [("in order", 1, 4), ("in order", 30, 1.1), ("scattered", 30, 2.6)]
)
def test_balance_shares_out_rows_and_scattered_reads(rest, length, work):
    """Half of the values are one row, and each of the rest is `work` times as much work."""
    n, rng = 150_000, np.random.default_rng(0)
    columns = np.arange(n) if rest == "in order" else rng.permutation(n)
    starts = [0, *range(n, 2 * n + 1, length)]
    b = scipy.sparse.csr_array((np.ones(2 * n), np.concatenate([np.arange(n), columns]), starts))
    B, x, y = dl.tensor(b), dl.tensor(vector := rng.random(n)), dl.zeros(b.shape[0])
    even = by_nonzeros(dl.schedule(y[i], B[i, j] * x[j]), B[i, j], dl.Machine(2))
    assert even.cost().peak_flops == 2 * n
    first = 2 * n - (1 + work) * n / 2 / work
    assert even.balance().cost().peak_flops == pytest.approx(2 * first, rel=0.02)
    even.balance().compile()()
    np.testing.assert_allclose(y.numpy(), b @ vector)


def test_cores_share_the_work_of_a_heavy_row_and_of_scattered_ones():
    n, rng = 150_000, np.random.default_rng(0)
    columns, starts = np.concatenate([np.arange(n), rng.permutation(n)]), range(n, 2 * n + 1, 30)
    b = scipy.sparse.csr_array((np.ones(2 * n), columns, [0, *starts]))
    plain = dl.schedule(dl.zeros(b.shape[0])[i], dl.tensor(b)[i, j] * dl.zeros(n)[j])
    chosen = scheduled_for(plain, Hardware(1, 8, is_direct=True))
    assert "balance the work" in str(chosen)
    assert chosen.cost().peak_flops == pytest.approx(2 * n * 3.6 / 8, rel=0.05)


def test_a_point_fetches_only_the_columns_that_it_touches():
    machine = dl.Machine(4)
    b = scipy.sparse.diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(400, 400))
    B = dl.tensor(b, format=dl.CSR, distribution=dl.Distribution("xy->x", machine))
    x, y = (dl.zeros(400, distribution=dl.Distribution("x->x", machine)) for _ in range(2))
    schedule = dl.schedule(y[i], B[i, j] * x[j]).distribute([i], [outer], [inner], machine)
    assert 0 < schedule.cost().bytes_moved <= 3 * (2 + 1) * 8  # per cut: two of x, one of pos


def test_sparse_costs_start_nothing():
    under_python("""
        import sys
        import numpy as np, scipy.sparse
        import distal_legate as dl

        b = scipy.sparse.eye_array(50, format="csr")
        assert dl.explain("ij,j", b, np.ones(50), machine=dl.Machine(64)).cost().flops == 100
        assert "legate.core" not in sys.modules
    """)


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f2", "c8"])
def test_other_types(dtype):
    b = (matrix(9, 9, 0.4).toarray() * 20).astype(int).astype(dtype)
    B, A, y = (
        dl.tensor(b, format=dl.CSR),
        dl.zeros((9, 9), dtype, format=dl.CSC),
        dl.zeros(9, dtype),
    )
    A[i, j] = B[i, k] * B[k, j]
    y[i] = B[i, j] * dl.tensor(b[0])[j]
    assert_array_equal(A.numpy(), b @ b)
    assert_array_equal(y.numpy(), b @ b[0])


def test_sparse_operands_mix_with_packed_and_cyclic_ones():
    b, s = matrix(7, 7, 0.4), np.add.outer(np.arange(7.0), np.arange(7))
    B, S = dl.tensor(b), dl.tensor(s, symmetry=dl.Symmetric(0, 1))
    A = dl.zeros((7, 7), distribution=dl.Distribution("xy->xy", dl.Machine(2, 3), block=1))
    A[i, j] = B[i, k] * S[k, j]
    assert_allclose(A.numpy(), b @ s)
    S[i, j] += B[i, k] * B[j, k]
    assert_allclose(S.numpy(), s + b @ b.T)
    with pytest.raises(ValueError, match="lacks the symmetry"):
        S[i, j] = B[i, j]
    assert_allclose(S.numpy(), s + b @ b.T)


def test_pos_is_refused_where_it_has_no_meaning():
    B, D, y = dl.tensor(matrix(5, 5)), dl.zeros((5, 5)), dl.zeros(5)
    schedule = dl.schedule(y[i], B[i, j] * D[i, j])
    for loop, access in ((i, D[i, j]), (j, B[i, j]), (i, B[j, i])):
        with pytest.raises(dl.ScheduleError, match="pos"):
            schedule.pos(loop, p, access)


@pytest.mark.parametrize("rows", [2000, 8000, 40_000])
def test_a_product_that_picks_from_a_vector_larger_than_the_cache(rows):
    numbers, columns = np.random.default_rng(0), 5_000_000
    places = numbers.integers(0, [[rows], [columns]], (2, 40_000))
    B = dl.from_coordinates(places, numbers.random(40_000), (rows, columns))
    x = numbers.random(columns)
    np.testing.assert_allclose(dl.einsum("ij,j", B, x).numpy(), B.scipy() @ x)
