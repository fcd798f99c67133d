"""Tensors in Legate: their values over time, failures and memory."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from programs import under_python

import distal_legate as dl
from distal_legate.runtime import tasks

i, j, k, io, jo, ii, ji = dl.indices("i j k io jo ii ji")
m = dl.Machine(2, 2)
numbers = np.random.default_rng(0)


def gated(A, B, gate):
    """A kernel for `A = B` that waits for an event."""

    def copy(out, values):
        assert gate.wait(60)
        out += values

    return dl.schedule(A[i], B[i]).substitute([i], copy).compile()


def failing(A, B):
    def divide(out, values):
        raise ZeroDivisionError("in the leaf")

    schedule = dl.schedule(A[i], B[i]).distribute([i], [io], [ii], dl.Machine(3))
    return schedule.substitute([ii], divide).compile()


def test_a_tensor_does_not_see_later_changes_to_its_array():
    dl.start()
    x = np.arange(5.0)
    T = dl.tensor(x)
    x[:] = -1
    T.numpy()[:] = -2
    assert_array_equal(T.numpy(), np.arange(5.0))


def test_a_kernel_returns_at_once_and_sees_the_values_of_its_moment():
    gate, A, B = threading.Event(), dl.zeros(4), dl.tensor(np.ones(4))
    gated(A, B, gate)()
    threading.Timer(0.1, gate.set).start()
    B[...] = 5
    assert_array_equal(A.numpy(), np.ones(4))
    assert_array_equal(B.numpy(), np.full(4, 5))


def test_reading_a_tensor_waits_for_that_tensor_alone():
    gate, A, B = threading.Event(), dl.zeros(4), dl.tensor(np.ones(4))
    gated(A, B, gate)()
    assert_array_equal(B.numpy(), dl.tensor(np.ones(4)).numpy())
    gate.set()
    dl.wait()


def test_a_program_that_caught_a_tasks_exception_exits_cleanly():
    under_python("""
        import distal_legate as dl

        try:
            (i,), A = dl.indices("i"), dl.zeros(4)
            dl.schedule(A[i], dl.random(4)[i]).substitute([i], lambda *_: 1 / 0).compile()()
            dl.wait()
        except ZeroDivisionError as error:
            kept = error
        assert "In a task" in kept.__notes__[0]
    """)


def test_summa_is_one_manual_launch_over_the_grid(monkeypatch):
    b = numbers.random((8, 8))
    A, B, C = dl.tensor(b), dl.tensor(b), dl.tensor(b)
    kernel = dl.algorithms.summa(A, B, C, m).compile()
    kernel()
    grids, create = [], tasks.create
    monkeypatch.setattr(tasks, "create", lambda *given: grids.append(given[0]) or create(*given))
    kernel()
    assert grids == [(2, 2)]
    assert_allclose(A.numpy(), b @ b)


def test_an_exception_in_a_leaf_reaches_the_caller_and_the_next_call_works():
    A, B, C = dl.zeros(6), dl.tensor(np.ones(6)), dl.zeros(6)
    failing(A, B)()
    C[i] = 2 * A[i]
    with pytest.raises(ZeroDivisionError, match="in the leaf"):
        C.numpy()
    with pytest.raises(RuntimeError, match="lost to an earlier exception"):
        A.numpy()
    A[i] = 3 * B[i]
    assert_array_equal(A.numpy(), np.full(6, 3))
    failing(A, B)()
    with pytest.raises(ZeroDivisionError):
        dl.wait()
    dl.wait()


def test_an_exception_in_an_einsum_leaf_reaches_the_caller(monkeypatch, compiled):
    x = np.ones((4, 4), np.int16)  # for which no leaf has been recorded
    with monkeypatch.context() as patch:
        patch.setattr("distal_legate.leaves.leaf.record_product", lambda *_, **__: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            dl.einsum("ik,kj->ij", x, x, machine=m)
    assert_array_equal(dl.einsum("ik,kj->ij", x, x), 4 * x)


def test_redistribute_keeps_the_values_and_compiled_kernels():
    b = numbers.random((7, 5))
    tiles = dl.Distribution("xy->xy", m)
    A, B = dl.zeros(b.shape, distribution=tiles), dl.tensor(b, distribution=tiles)
    schedule = dl.schedule(A[i, j], B[i, j]).distribute([i, j], [io, jo], [ii, ji], m)
    kernel = schedule.compile()
    assert schedule.cost().bytes_moved == 0
    B.redistribute(dl.Distribution("xy->00", m))
    assert schedule.cost().bytes_moved == 8 * (35 - 4 * 3)
    kernel()
    assert_array_equal(A.numpy(), b)


@pytest.mark.parametrize("text", ["abcdefgh->af", "abcdefgh->hg", "abcdefgh->b*"])
def test_a_tensor_may_have_more_dimensions_than_a_store(text):
    x = numbers.random((2, 3, 2, 1, 2, 3, 2, 3))
    axes, where = dl.indices("a b c d e f g h"), dl.Distribution(text, m)
    X, Y = dl.tensor(x, distribution=where), dl.zeros(x.T.shape, distribution=where)
    Y[axes[::-1]] = 2 * X[axes]
    assert_array_equal(Y.numpy(), 2 * x.T)


def test_a_state_of_twenty_qubits():
    state, gate = numbers.random((2,) * 20), numbers.random((2, 2, 2, 2))
    labels = list(range(20))
    after = [20 if n == 3 else 21 if n == 17 else n for n in labels]
    result = dl.einsum(dl.tensor(gate), [20, 21, 3, 17], dl.tensor(state), labels, after)
    assert_allclose(result.numpy(), np.einsum(gate, [20, 21, 3, 17], state, labels, after))


def test_results_are_the_same_from_run_to_run():
    A, B, C = dl.zeros((40, 40)), dl.random((40, 999)), dl.random((999, 40))
    kernel = dl.algorithms.johnson(A, B, C, dl.Machine(1, 2, 7)).compile()
    results = {kernel() or A.numpy().tobytes() for _ in range(10)}
    assert len(results) == 1


def test_running_out_of_memory_is_foreseen_and_dropped_tensors_give_theirs_back():
    under_python(
        """
        import numpy as np
        import pytest
        import distal_legate as dl

        S, M = dl.zeros((3, 3)), dl.tensor(np.ones((3, 3)))
        x = dl.tensor(np.ones(40_000))
        with pytest.raises(MemoryError, match="needs 12,207 MiB.*300 MiB.*--sysmem"):
            dl.einsum("i,j->ij", x, x).numpy()
        with pytest.raises(MemoryError, match="needs 12,207 MiB.*300 MiB.*--sysmem"):
            dl.einsum("i,j->ij", x, x, out=dl.zeros((40_000, 40_000)))
        with pytest.raises(MemoryError, match="needs 12,207 MiB.*300 MiB.*--sysmem"):
            dl.einsum("i,j->ij", x.numpy(), x.numpy())
        for n in range(85):
            y = dl.tensor(np.ones(2500 + 40 * n))
            assert float(dl.einsum("ij->", dl.einsum("i,j->ij", y, y))) == y.size**2
            dl.algorithms.johnson(S, M, M, dl.Machine(2, 1, 2)).compile()()
            assert (S.numpy() == 3).all() and (x.numpy() == 1).all()
        a = dl.tensor(np.ones((8000, 2)))
        path = ["einsum_path", (0, 1), (0, 1)]
        assert (dl.einsum("ik,jk,jl->il", a, a, a, optimize=path).numpy() == 16000).all()
        """,
        env={"LEGATE_CONFIG": "--sysmem 300 --window-size 8"},
    )


BESIDE_CUPYNUMERIC = {
    "views and broadcasts": """
        a = cn.ones((130, MIB))
        kept = [a[1:], a.T, *(cn.broadcast_to(cn.ones(n), (999, 900)) for n in (900, (1, 900)))]
        assert float(dl.einsum("ij->", a)) == a.size
        with refused("cuPyNumeric's arrays already take 130 MiB"):
            dl.random(160 * MIB)
        del a, kept
        assert 0.4 < dl.random(160 * MIB).sum() / (160 * MIB) < 0.6
    """,
    "unbound and attached": """
        dl.random(3)
        a = cn.ones(40 * MIB)
        kept = [a[a > 0], cn.asarray(np.zeros(400 * MIB))]
        with refused("already take 80 MiB"):
            dl.random(210 * MIB)
    """,
    "results": """
        v, kept = cn.ones(3200), []
        with refused("already take 234 MiB"):
            for _ in range(7):
                kept.append(dl.einsum("i,j", v, v))
        assert len(kept) == 3 and float(kept[-1].sum()) == 3200**2
        kept.clear()
        with refused("already take 15[45] MiB"):
            dl.einsum("i,j", cn.ones(4500), cn.ones(4500), out=cn.ones((4500, 4500)))
    """,
    "copies": """
        T, kept = dl.random(60 * MIB), []
        with refused("already take 240 MiB"):
            for _ in range(5):
                kept.append(T.cupynumeric())
        assert len(kept) == 3
    """,
}


@pytest.mark.parametrize("case", BESIDE_CUPYNUMERIC)
def test_the_account_of_memory_includes_the_arrays_of_cupynumeric(case):
    start = """
        import numpy as np
        import pytest
        import distal_legate as dl

        dl.start()
        import cupynumeric as cn

        MIB, refused = 2**17, lambda text: pytest.raises(MemoryError, match=text)
    """
    under_python(start + BESIDE_CUPYNUMERIC[case], env={"LEGATE_CONFIG": "--sysmem 300"})


def test_tensors_of_ever_new_shapes_do_not_fill_the_process():
    under_python("""
        import psutil
        import distal_legate as dl

        sizes = []
        for n in range(2000, 2040):
            x = dl.random(n)
            assert float(dl.einsum("ij->", dl.einsum("i,j->ij", x, x))) > 0
            sizes.append(psutil.Process().memory_info().rss)
        assert sizes[-1] - sizes[9] < 10 * 8 * n**2, sizes
    """)
