"""Children that are forked after Legate has started, and so lack its threads."""

from textwrap import dedent

import pytest
from programs import under_python


def forked(before, in_child, flags=""):
    """The output of a program whose child's exit status becomes its own."""
    fork = """
        import os, sys
        if child := os.fork():
            released.set()
            sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    start = "import threading; import numpy as np; released = threading.Event()"
    return under_python(
        "\n".join(map(dedent, [start, before, fork, in_child])),
        env={"DISTAL_DELEGATE_BELOW": "0", "LEGATE_CONFIG": flags},
        timeout=40,
        check=False,
    )


def test_a_child_of_a_busy_parent_computes_on_arrays_and_refuses_what_needs_legate():
    result = forked(
        """
        import gc
        from threadpoolctl import threadpool_info
        import distal_legate as dl

        def settings():
            return gc.isenabled(), gc.get_threshold(), [x["num_threads"] for x in threadpool_info()]

        def multiply_until_released(out, values):
            while not released.is_set():
                np.ones((400, 400)) @ np.ones((400, 400))
                entered.set()

        (i,), A, B, entered = dl.indices("i"), dl.zeros(5), dl.random(5), threading.Event()
        c, before = B.cupynumeric(), settings()
        dl.schedule(A[i], B[i]).substitute([i], multiply_until_released).compile()()
        assert entered.wait(30)
        """,
        """
        x = np.ones((4, 4))
        print(dl.einsum("ik,kj->", x, x), settings() == before)
        on_numpy = lambda: dl.einsum("i,i", c, c, dtype=np.longdouble)
        for call in (A.numpy, B.numpy, dl.wait, lambda: (B + B).numpy(), on_numpy):
            try:
                call()
            except RuntimeError as error:
                print(str(error)[:51])
        """,
    )
    refusal = "Tensors that live in Legate cannot be used in a pro\n"
    assert (result.returncode, result.stdout) == (0, "64.0 True\n" + 5 * refusal)


def test_another_threads_fork_waits_until_legate_has_started():
    result = under_python(
        """
        import os, sys, threading, time
        import distal_legate as dl

        def fork():
            while "legate.core" not in sys.modules:
                time.sleep(0.001)
            if child := os.fork():
                os.waitpid(child, 0)
                return
            try:
                dl.random(3).cupynumeric()
            except RuntimeError as error:
                print(error, flush=True)
            os._exit(0)

        threading.Thread(target=fork).start()
        dl.start()
        """,
        timeout=40,
    )
    assert "forked after Legate started" in result.stdout
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("product", ["on_arrays", "in_a_blas_leaf"])
def test_forks_stop_neither_a_thread_that_multiplies_nor_the_main_one(product):
    program = f"""
        import os, threading, time

        # Hooks run in reverse, so this one follows the package's. It gives signals time to arrive.
        os.register_at_fork(before=lambda: time.sleep(0.02))
        import numpy as np
        import distal_legate as dl

        def on_arrays():
            return dl.einsum("ik,kj", x, x)

        def in_a_blas_leaf():
            (i, j, k), A, X = dl.indices("i j k"), dl.zeros(x.shape), dl.tensor(x)
            dl.schedule(A[i, j], X[i, k] * X[k, j]).substitute([i, j, k], "blas").compile()()
            return A.numpy()

        def multiply():
            while not done.is_set():
                results.add({product}()[0, 0].item())

        x, done = np.ones((300, 300)), threading.Event()
        results = {{{product}()[0, 0].item()}}
        (thread := threading.Thread(target=multiply)).start()
        for _ in range(30):
            if not (child := os.fork()):
                os._exit(0)
            os.waitpid(child, 0)
            time.sleep(0.01)
        done.set()
        thread.join()
        print(results)
    """
    assert under_python(program, timeout=40).stdout == "{300.0}\n"


def test_a_call_for_another_thread_ends_while_a_fork_waits_for_a_lock_of_the_main_one():
    program = """
        import os, threading

        # As concurrent.futures and logging do with their locks.
        lock, is_due, is_waiting = threading.Lock(), threading.Event(), threading.Event()
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release)
        os.register_at_fork(before=is_waiting.set)
        import distal_legate as dl
        from distal_legate.runtime.threads import one_at_a_time

        def fork():
            is_due.wait()
            os.waitpid(os.fork() or os._exit(0), 0)

        def late(out, values):
            is_due.set()
            is_waiting.wait()
            out += values + 1

        @one_at_a_time
        def call():
            dl.schedule(A[i], B[i]).substitute([i], late).compile()()
            print(A.numpy())

        (i,), A, B = dl.indices("i"), dl.zeros(2), dl.zeros(2)
        threading.Thread(target=fork).start()
        with lock:
            (thread := threading.Thread(target=call)).start()
            thread.join()
    """
    assert under_python(program, timeout=40).stdout == "[1. 1.]\n"


def test_a_child_computes_on_small_tensors_and_multiplies_sparse_arrays():
    result = forked(
        """
        import os, scipy.sparse
        import distal_legate as dl

        del os.environ["DISTAL_DELEGATE_BELOW"]
        dl.start()
        x, a = dl.tensor(np.ones(100_000)), scipy.sparse.eye_array(3_000_000, format="csr")
        pending = x * 2
        """,
        """
        print((pending + x).sum(), dl.einsum("ij,j", a, np.ones(a.shape[1])).sum())
        """,
    )
    assert result.stdout == "300000.0 3000000.0\n"


def test_a_fork_still_waits_after_ctrl_c():
    program = """
        import os, signal, threading, time
        from distal_legate.leaves.forking import no_forks

        os.register_at_fork(before=(is_forking := threading.Event()).set)

        @no_forks()
        def section():
            entered.set()
            is_forking.wait()
            time.sleep(0.1)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.3)
            print("left", flush=True)

        entered = threading.Event()
        threading.Thread(target=section).start()
        entered.wait()
        os.waitpid(os.fork() or os._exit(0), 0)
        print("forked")
    """
    assert under_python(program, timeout=40).stdout == "left\nforked\n"


def test_a_child_drops_more_stores_than_legion_queues_and_runs_no_static_destructor():
    result = forked(
        """
        import atexit, ctypes
        import distal_legate as dl

        tensors = [dl.random(5) for _ in range(1100)]
        import cupynumeric

        arrays = [cupynumeric.ones(100_000) for _ in range(1100)]
        libc = ctypes.CDLL(None)
        libc.strdup.restype = ctypes.c_void_p
        libc["__cxa_atexit"](libc.puts, ctypes.c_void_p(libc.strdup(b"a destructor")), None)
        dl.wait()
        """,
        """
        del arrays
        atexit.register(print, "from Python", flush=True)
        libc.fdopen.restype = ctypes.c_void_p
        libc.fputs(b"from C\\n", ctypes.c_void_p(libc.fdopen(1, b"w")))
        sys.exit(7)
        """,
    )
    assert result.returncode == 7
    assert result.stdout == "from Python\nfrom C\na destructor\n"  # the last is the parent's


def test_a_child_that_is_the_first_to_import_the_package_is_cut_off_too():
    result = forked(
        """
        import runpy, sys
        from importlib.util import find_spec
        from pathlib import Path

        package = Path(find_spec("distal_legate").origin).parent
        runpy.run_path(str(package / "runtime" / "workarounds" / "libcuda.py"))["load"]()
        import legate.core

        assert "distal_legate" not in sys.modules
        """,
        """
        np.ones((600, 600)) @ np.ones((600, 600))  # starts the BLAS's threads
        import distal_legate as dl

        print(dl.einsum("i,i", np.ones(3), np.ones(3)))
        print(dl.tensor([2.0]).sum())
        dl.random(5).cupynumeric()
        """,
        flags="--cpus 1 --gpus 0 --sysmem 100",
    )
    assert {"3.0", "2.0"} <= set(result.stdout.splitlines())
    assert "forked after Legate started" in result.stderr
