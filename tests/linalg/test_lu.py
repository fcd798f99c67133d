"""LU and solve: their answers, their refusals, and the cost report."""

import numpy as np
import pytest
import scipy.linalg
from hypothesis import given, settings
from hypothesis import strategies as st
from lu_cases import MATRICES, check_factors, check_lu, check_solution, random
from numpy.linalg import LinAlgError
from programs import needs_ranks, on_ranks, under_python

import distal_legate as dl
from distal_legate import linalg

FLAT, LAYERED = dl.Machine(2, 2), dl.Machine(2, 2, 2)
grids = st.tuples(st.integers(1, 3), st.integers(1, 3), st.integers(1, 3))


@pytest.mark.parametrize("machine", [FLAT, LAYERED], ids=str)
@pytest.mark.parametrize("name", MATRICES)
def test_the_residual_is_that_of_rounding(name, machine):
    check_lu(MATRICES[name](101), machine)


@settings(max_examples=30)
@given(
    st.tuples(st.integers(0, 24), st.integers(0, 24)),
    grids,
    st.integers(3, 9),
    st.sampled_from(["float32", "float64", "complex64", "complex128"]),
    st.booleans(),
)
def test_any_shape_grid_block_and_type(shape, grid, block, dtype, pivots):
    a = random(shape, dtype) + (not pivots) * 30 * np.eye(*shape, dtype=dtype)
    perm, L, U = check_lu(a, dl.Machine(*grid), "tournament" if pivots else None, block=block)
    assert L.dtype == U.dtype == dtype
    assert pivots or (perm == np.arange(len(a))).all()


@pytest.mark.parametrize("n", [0, 1, 2])
def test_a_matrix_smaller_than_the_grid(n):
    a, b = random((n, n)), random((n,))
    check_lu(a, LAYERED)
    check_solution(a, b, linalg.solve(a, b, LAYERED))


def test_a_tournament_of_three_rounds_and_more_owners_than_one_launch_collects():
    check_lu(random((40, 4)), dl.Machine(17, 2), block=2)


@pytest.mark.parametrize("pivot", ["tournament", None])
def test_the_defaults(pivot):
    check_lu(random((300, 300)) + (pivot is None) * 50 * np.eye(300), pivot=pivot)


@pytest.mark.parametrize(("machine", "block"), [(dl.Machine(1, 2), 4), (LAYERED, 1)])
def test_one_player_or_one_column_is_partial_pivoting(machine, block):
    a = random((12, 12))
    perm, L, U = linalg.lu(a, machine, block=block)
    rows, l, u = scipy.linalg.lu(a, p_indices=True)
    np.testing.assert_array_equal(perm, np.argsort(rows))
    np.testing.assert_allclose(L, l, atol=1e-12)
    np.testing.assert_allclose(U, u, atol=1e-12)


def test_results_are_of_the_operands_kind_and_leave_it_alone():
    a, tiles = random((70, 70)), dl.Distribution("xy->y*", FLAT)
    A = dl.tensor(a, distribution=tiles)
    perm, L, U = linalg.lu(A, machine=LAYERED)
    check_factors(A.numpy(), perm, L, U)
    np.testing.assert_array_equal(A.numpy(), a)
    assert perm.dtype == np.int64
    assert L.distribution == U.distribution == tiles
    assert isinstance(linalg.solve(a, dl.tensor(a[0])), dl.Tensor)
    assert type(linalg.solve(a, list(a[0]))) is np.ndarray
    check_lu(a.T[::-1, ::2].astype(">f8"))


@pytest.mark.slow
def test_cupynumeric_gives_cupynumeric():
    under_python("""
        import numpy as np
        import distal_legate as dl
        from distal_legate import linalg

        a = np.array([[1.0, 2], [3, 4]])
        A = dl.tensor(a).cupynumeric()
        (perm, L, U), x = linalg.lu(A), linalg.solve(A, a[:, 1])
        assert type(L) is type(U) is type(x) is type(A)
        np.testing.assert_allclose(np.asarray(L) @ np.asarray(U), a[perm])
        np.testing.assert_allclose(np.asarray(x), [0, 1], atol=1e-15)
    """)


@pytest.mark.parametrize(
    ("given", "result"), [("bool", "float64"), ("int8", "float64"), ("float16", "float32")]
)
def test_other_types_are_promoted(given, result):
    a = np.array([[0, 1, 1], [1, 0, 1], [1, 1, 0]], given)
    assert check_lu(a)[1].dtype == linalg.lu(dl.tensor(a))[1].dtype == result


@settings(max_examples=15)
@given(st.integers(1, 20), st.sampled_from([(), (0,), (1,), (5,), (31,)]), grids, st.integers(3, 9))
def test_solve(n, sides, grid, block):
    a, b = random((n, n)), random((n, *sides), complex, seed=1)
    check_solution(a, b, linalg.solve(a, b, dl.Machine(*grid), block=block))


def test_a_zero_pivot_is_raised_and_the_runtime_goes_on():
    a = random((20, 20))
    a[:, 13] = 0
    with pytest.raises(LinAlgError, match="singular: column 13"):
        linalg.solve(a, a[0], LAYERED, block=4)
    with pytest.raises(LinAlgError, match="singular: column 1 "):
        linalg.solve(np.ones((20, 20)), np.ones(20), FLAT, block=4)
    swapped = np.eye(40)[[*range(25), 26, 25, *range(27, 40)]]
    with pytest.raises(LinAlgError, match="pivot in column 25 is zero"):
        linalg.lu(swapped, LAYERED, pivot=None)
    check_lu(swapped, LAYERED)


@pytest.mark.parametrize("machine", [None, dl.Machine(5), LAYERED], ids=str)
def test_a_singular_matrix_has_factors(machine):
    sparse = (random((3, 20, 20)) > 1.3).astype(float)
    sparse[:, :, 13] = 0
    for a in (*sparse, np.ones((9, 12)), np.zeros((7, 5))):
        assert not check_lu(a, machine, block=machine and 4)[2].diagonal().all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("pivot", ["tournament", None])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_what_is_not_finite_reaches_the_factors(value, pivot):
    a = random((20, 20))
    a[7] = value
    perm, L, U = linalg.lu(a, LAYERED, pivot, block=4)
    assert sorted(perm) == list(range(20))
    assert np.isnan(L).any() or np.isnan(U).any()


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda a: linalg.lu(a[0]), LinAlgError, "must be a matrix"),
        (lambda a: linalg.lu(a.astype(str)), TypeError, "cannot hold"),
        (lambda a: linalg.lu(np.ma.masked_equal(a, 0)), TypeError, "mask"),
        (lambda a: linalg.lu(a, pivot="partial"), ValueError, "tournament"),
        (lambda a: linalg.lu(a, (2, 2)), TypeError, "must be a Machine"),
        (lambda a: linalg.lu(a, dl.Machine(1, 1, 1, 2)), ValueError, "more dimensions"),
        (lambda a: linalg.lu(a, block=0), ValueError, "at least 1"),
        (lambda a: linalg.lu(a, block=2.0), TypeError, "whole number"),
        (lambda a: linalg.solve(a[:2], a[0]), LinAlgError, "square"),
        (lambda a: linalg.solve(a, a[:2]), ValueError, r"\(3,\) or \(3, sides\)"),
        (lambda a: linalg.lu_cost(a, network=1), TypeError, "Network"),
        (lambda a: linalg.lu(dl.zeros((10**6, 10**6))), MemoryError, "Factoring"),
    ],
)
def test_bad_arguments_are_named(call, error, text):
    with pytest.raises(error, match=text):
        call(np.eye(3))


def test_layers_save_traffic_on_4096_points_and_costing_starts_nothing():
    under_python("""
        import sys
        import distal_legate as dl
        from distal_legate import linalg

        n = 2**16
        A = dl.zeros((n, n))
        flat, layered = (linalg.lu_cost(A, dl.Machine(*grid)) for grid in [(64, 64), (32, 32, 4)])
        assert 63 < flat.bytes_moved / A.nbytes < 67
        assert layered.bytes_moved < 0.65 * flat.bytes_moved
        assert flat.peak_bytes < layered.peak_bytes < A.nbytes / 250
        for cost in (flat, layered):
            assert 1 < cost.flops / (2 / 3 * n**3) < 1.02
            assert cost.peak_flops < 2 * cost.flops / 4096
        assert "legate.core" not in sys.modules
    """)


@needs_ranks
@pytest.mark.slow
def test_factorisations_and_summa_cannon_on_four_ranks():
    program = """
        import linalg_cases as cases
        import numpy as np
        import pytest
        from algorithm_cases import RAGGED, check_algorithm
        from lu_cases import MATRICES, check_factors, check_lu, check_solution, random

        import distal_legate as dl
        from distal_legate import linalg

        flat, layered = dl.Machine(2, 2), dl.Machine(2, 2, 2)
        a = MATRICES["zero diagonal"](21)
        A = dl.tensor(a, distribution=dl.Distribution("xy->y*", flat))
        check_factors(a, *linalg.lu(A, layered, block=8))
        check_lu(MATRICES["graded"](45), block=32)
        a, b = random((7, 7)) + 9 * np.eye(7), random((7,))
        check_solution(a, b, linalg.solve(a, dl.tensor(b), layered, None, block=4))
        with pytest.raises(np.linalg.LinAlgError, match="column 1 "):
            linalg.solve(np.ones((7, 7)), b, flat)

        def tiled(a):
            text = "xyz"[: a.ndim] + "->xy"
            return dl.tensor(a, distribution=dl.Distribution(text, flat))

        def matrix(shape, spectrum, dtype=float, **keywords):
            return cases.with_values(shape, cases.SPECTRA[spectrum](min(shape)), dtype, **keywords)

        with dl.options(gather="raise", delegate_below=0):
            positive = matrix((11, 11), "condition 1e12", complex, is_hermitian=True)
            cases.check_cholesky(positive, tiled, block=4)
            cases.check_qr(matrix((13, 7), "deficient"), tiled, block=4)
            cases.check_svd(matrix((101, 5), "condition 1e12"), dl.tensor)
            cases.check_eigh(matrix((9, 9), "repeated", "float32", is_hermitian=True), tiled)
            cases.check_inv(random((5, 3, 3)), tiled)
            for function, a in [
                (linalg.cholesky, -positive),
                (linalg.cholesky, np.array([np.eye(3), -np.eye(3)])),
                (linalg.eigh, positive * np.nan),
            ]:
                with pytest.raises(np.linalg.LinAlgError):
                    function(tiled(a))
        check_algorithm("summa_cannon", RAGGED)
        print("checked")
    """
    output = on_ranks(4, program, timeout=300)
    assert output.stdout.count("checked") == 4
    assert not output.stderr
