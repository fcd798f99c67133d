"""Views of sparse, packed and cyclic tensors: what they store, and that no write is lost."""

import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from programs import needs_ranks, on_ranks
from view_cases import LINE, STORAGES, A, S, check_random_views

import distal_legate as dl
from distal_legate.tensor import selected

i, j, k = dl.indices("i j k")
KINDS = {
    "sparse": {"format": dl.CSR},
    "packed": {"symmetry": S(0, 1)},
    "cyclic": {"distribution": dl.Distribution("xy->x", LINE, block=2)},
}


def symmetric(n=6):
    x = np.arange(n * n, dtype=float).reshape(n, n) % 5
    return x + x.T


@pytest.fixture(params=KINDS)
def pair(request):
    return dl.tensor(x := symmetric(), **KINDS[request.param]), x


@pytest.mark.parametrize(("seed", "storage"), list(enumerate(STORAGES)))
def test_random_views_are_numpys(storage, seed):
    check_random_views(storage, seed)


@pytest.mark.parametrize("storage", ["triple", "packed and cyclic"])
def test_values_that_move_in_several_rounds(storage, monkeypatch):
    monkeypatch.setattr(selected, "is_all_here", lambda contents: False)
    monkeypatch.setattr(selected, "_ROUND", 7)
    check_random_views(storage, 1)


def test_what_a_slice_stores():
    V = dl.zeros((6,) * 4, symmetry=[A(0, 1), A(2, 3)])
    assert V[:2, :2, 2:, 2:].symmetry == V.symmetry
    assert V[:2, 2:, ::-2, ::-2].symmetry == (A(2, 3),)
    assert V[0, :, 1:, 1:].T.symmetry == (A(0, 1),)
    assert dl.zeros((5,) * 3, symmetry=S(0, 1, 2))[1:, 0, 1:].symmetry == (S(0, 1),)
    B = dl.zeros((6, 6), format=dl.CSR)
    assert (B[1:, ::2].format, B.T.format) == (dl.CSR, dl.CSC)
    assert B[2].format == B[:, 2].format == B.diagonal().format == dl.Format(dl.Compressed)
    C = dl.zeros((6, 6), **KINDS["cyclic"])
    assert C[1:, 2:].distribution == C.distribution


def test_statements_write_through_transposes_and_diagonals(pair):
    T, x = pair
    y = x * x if T.symmetry else np.triu(x)
    T.T[i, j] = dl.tensor(y)[i, j]
    np.einsum("ii->i", T)[i] += T[1][i]
    T[1:4, 1:4] *= 2
    T[5, 5] = -3
    T[::2, ::2][[0], [0]] = 7
    x = y.T + np.diag(y.T[1])
    x[1:4, 1:4] *= 2
    x[5, 5], x[0, 0] = -3, 7
    assert_array_equal(T.numpy(), x)


def test_views_of_one_element(pair):
    T, x = pair
    one = T[2, 2, ...].reshape(1, 1)
    assert_array_equal(one.numpy(), x[2:3, 2:3], strict=True)
    one += 5
    x[2, 2] += 5
    assert_array_equal(T.numpy(), x)


def test_a_tensor_that_is_dealt_to_one_point():
    home = dl.Distribution("xy->x", dl.Machine(1), block=2)
    T = dl.tensor(x := symmetric(), distribution=home)
    assert_array_equal(T.reshape(-1)[3:].numpy(), x.reshape(-1)[3:])
    assert_array_equal(T[[0, 2], 1:].numpy(), x[[0, 2], 1:])


def test_a_view_follows_its_tensor(pair):
    T, x = pair
    changes = [lambda a: a[1:, :4], lambda a: a.T, lambda a: a.reshape(4, 9)[1:], np.diagonal]
    changes += [lambda a: np.broadcast_to(a[2], (3, 6)), lambda a: a[:, :3].reshape(-1)]
    views = [(change(T), change(x)) for change in changes]
    element, y = T[1, 2], dl.zeros(5)
    kernel = dl.schedule(y[i], views[0][0][i, j]).compile()
    writes = [lambda a: a.__imul__(2), lambda a: a.__setitem__(..., symmetric() ** 2)]
    for write in (*writes, lambda a: a.__setitem__((2, 2), 50)):
        before, expected = views[0][0] + 0 * views[0][0], views[0][1].copy()
        write(T)
        write(x)
        kernel()
        assert_array_equal(before.numpy(), expected)
        assert_array_equal(y.numpy(), x[1:, :4].sum(axis=1))
        for view, array in views:
            assert_array_equal(view.numpy(), array)
    T.redistribute(dl.Distribution("xy->y", LINE)).write_pairs([2 * 6 + 2], [-1])
    x[2, 2] = -1
    for view, array in views:
        assert_array_equal(view.numpy(), array)
    assert element.item() == symmetric()[1, 2]


def test_a_view_is_copied_once_while_its_tensor_stays(pair, monkeypatch):
    (T, x), reads, read = pair, [], selected.read
    monkeypatch.setattr(selected, "read", lambda *given: reads.append(read(*given)))
    rows, columns = T[:2], T[:, 3:]
    for _ in range(3):
        assert_array_equal((rows @ columns).numpy(), x[:2] @ x[:, 3:])
        assert_array_equal(T.numpy(), x)
    assert len(reads) == 2


@pytest.mark.parametrize("kind", ["sparse", "cyclic"])
def test_overlapping_slices_are_read_first(kind):
    T = dl.tensor(x := symmetric(), **KINDS[kind])
    for a in (T, x):
        a[1:] += a[:-1]
        a[:, ::-1] = a
        a[2] = a[:, 0]
    assert_array_equal(T.numpy(), x)


def test_a_write_that_could_break_a_symmetry_changes_nothing():
    P = dl.tensor(x := symmetric(), symmetry=S(0, 1))
    for key in ((0, 1), 2, (slice(3), slice(3, None)), slice(None, None, -1)):
        with pytest.raises(ValueError, match=r"read-only.*write_pairs"):
            P[key] = 1
    with pytest.raises(ValueError, match="lacks the symmetry"):
        P[:2, :2] = [[1, 2], [3, 4]]
    with pytest.raises(ValueError, match="lacks the symmetry"):
        P[:2, :2][i, j] += dl.tensor([[1.0, 2], [3, 4]])[i, j]
    with pytest.raises(ValueError, match="read-only"):
        dl.zeros((3, 3), symmetry=A(0, 1)).diagonal()[...] = 1
    assert_array_equal(P.numpy(), x)


@pytest.mark.parametrize("kind", KINDS)
def test_computed_views_are_read_only(kind):
    T = dl.tensor(x := symmetric() * (1 + 2j), **KINDS[kind])
    views = [(T.real, x.real), (T[1:, 1:].imag, x[1:, 1:].imag), (T.reshape(-1), x.reshape(-1))]
    assert (T.real.format, T.imag.symmetry) == (T.format, T.symmetry)
    T *= 1j
    x *= 1j
    for view, array in views:
        assert_array_equal(view.numpy(), array)
        for part in (view, view[1:], view.T):
            with pytest.raises(ValueError, match="read-only"):
                part[...] += 1


def test_copies_of_a_view_are_their_own(pair):
    T, x = pair
    for twin in (T[1:, 1:].copy(), pickle.loads(pickle.dumps(T.T)), dl.tensor(T[:2]), T.flatten()):
        twin[...] *= 0
    assert_array_equal(T.numpy(), x)
    with pytest.raises(ValueError, match="is a view"):
        T.T.redistribute(dl.Distribution("xy->y", LINE))
    with pytest.raises(IndexError):
        T[6]


def test_slices_of_a_tensor_too_large_to_number():
    n = 2**40
    T = dl.from_coordinates([[0, 5, n - 1], [n - 1, 5, 7], [3, 5, n - 2]], [1.0, 2, 3], (n,) * 3)
    coordinates, values = T[::-1, 1:, 5:].coordinates()
    assert np.array(coordinates).T.tolist() == [[0, 6, n - 7], [n - 6, 4, 0]]
    assert values.tolist() == [3, 2]
    assert np.einsum("iii->i", T).nnz == 1
    T[5], T[-1, 0, 0] = 0, 9
    assert (T.nnz, T[-1].sum(), T[5, 5, 5].item()) == (3, 12, 0)


def test_rows_of_a_long_matrix_are_found_by_search():
    b = scipy.sparse.random_array((3000, 400), density=0.05, format="csr", rng=0)
    B = dl.tensor(b)
    for key in (slice(1), slice(1000, 1500, 7), slice(2999, None), slice(2000, 10, -3)):
        assert (B[key].scipy() != b[key]).nnz == 0


def test_a_slice_of_a_packed_tensor_takes_little_memory():
    V = dl.random((40,) * 4, symmetry=[A(0, 1), A(2, 3)])
    V[:3, :3, 3:, 3:].numpy()  # which compiles
    tracemalloc.start()
    V[1:4, 1:4, 3:, 3:].numpy()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < V.nbytes / 4


@needs_ranks
@pytest.mark.slow
def test_views_on_two_ranks():
    program = """
        import numpy as np
        import pytest
        import distal_legate as dl
        from view_cases import LINE, S, check_random_views

        rows, own = dl.Distribution("xy->x", LINE), slice(dl.rank(), dl.rank() + 2)
        for storage in ({"format": dl.CSR}, {"symmetry": S(0, 1)}):
            T = dl.tensor(np.ones((4, 4)), distribution=rows, **storage)
            with pytest.raises(ValueError, match="not the same on rank 1"):
                T[:, dl.rank()].numpy()
            with pytest.raises(ValueError, match="not the same on rank 1"):
                T[own, own] = 2
            assert T.sum() == 16

        for seed, storage in enumerate(["shares", "packed and cyclic"]):
            with dl.options(delegate_below=0):
                check_random_views(storage, seed)
    """
    on_ranks(2, program, timeout=300)
