"""Tensors in other threads, which compute by themselves."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from programs import under_python

import distal_legate as dl

i, j, k = dl.indices("i j k")


def compute(seed):
    a = np.random.default_rng(seed).random((20 + seed, 20 + seed))
    A, C = dl.tensor(a), dl.zeros(a.shape)
    C[i, j] = A[i, k] * A[j, k]
    assert_allclose((C + A).numpy(), a @ a.T + a)
    assert_allclose(dl.einsum("ij,j", scipy.sparse.csr_array(a), a[0]), a @ a[0])
    assert_allclose(dl.symmetrize(A).numpy(), (a + a.T) / 2)
    assert_allclose(a @ dl.linalg.solve(a, a[0]), a[0])
    with dl.options(delegate_below=0):
        assert_allclose(dl.einsum("ik,kj", a, a), a @ a)
    assert_allclose(A.map(np.exp).sum(), np.exp(a).sum())
    dl.wait()
    return seed


def test_threads_compute_while_the_main_one_does_too_and_while_it_waits():
    with ThreadPoolExecutor(4) as threads:
        results = threads.map(compute, range(8))
        compute(9)
        assert list(results) == list(range(8))


def test_a_thread_computes_under_an_event_loop():
    dl.start()
    assert asyncio.run(asyncio.to_thread(compute, 1)) == 1


def test_a_thread_may_be_the_first_and_may_outlive_the_main_one():
    output = under_python("""
        import threading
        import distal_legate as dl

        def square():
            print((dl.tensor([3]) * dl.tensor([3])).numpy())

        threading.Thread(target=square).start()
    """)
    assert (output.stdout, output.stderr) == ("[9]\n", "")


def test_a_thread_gets_its_own_exception():
    with ThreadPoolExecutor(1) as threads:
        with pytest.raises(ZeroDivisionError):
            threads.submit(dl.from_function, lambda i: 1 / 0, 4).result()
        with pytest.raises(RuntimeError, match="main thread alone"):
            threads.submit(dl.random(4).cupynumeric).result()


def test_a_tensor_may_be_dropped_in_any_thread():
    held = [dl.random(5)]
    (thread := threading.Thread(target=held.clear)).start()
    thread.join()
    assert dl.random(5).numpy().shape == (5,)


def test_a_task_cannot_use_tensors():
    T = dl.random(4)
    with pytest.raises(RuntimeError, match="in a task cannot use tensors"):
        dl.from_function(lambda i: T.numpy()[i], 4)


def test_a_thread_works_on_large_tensors_and_schedules_while_the_main_one_is_blocked():
    a = np.arange(3e6)
    A, B = dl.tensor(a), dl.zeros(a.shape)
    dl.schedule(B[i], 2 * A[i]).compile()()

    def work():
        A[1:] += B[1:]
        dl.schedule(B[i], A[i] + B[i]).compile()()
        return (B - A).numpy()

    with ThreadPoolExecutor(1) as threads:
        assert_allclose(threads.submit(work).result(), 2 * a)
    assert_allclose((B + A).numpy(), 8 * a)
