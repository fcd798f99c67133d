"""The program's collector, BLAS threads and signals stay its own while Legate runs."""

import gc
import sys
import threading
from contextlib import contextmanager

import pytest
from programs import needs_ranks, on_ranks, under_python
from threadpoolctl import threadpool_info, threadpool_limits

import distal_legate as dl
from distal_legate.runtime import tasks

i, io, ii = dl.indices("i io ii")


def launch(leaf, points=1):
    schedule = dl.schedule(dl.zeros(8)[i], dl.random(8)[i])
    schedule.distribute([i], [io], [ii], dl.Machine(points)).substitute([ii], leaf).compile()()


@contextmanager
def running_leaf():
    """Inside, a leaf is under way. It has ended afterwards."""
    entered, released = threading.Event(), threading.Event()
    launch(lambda out, values: entered.set() or released.wait(60))
    assert entered.wait(60)
    try:
        yield
    finally:
        released.set()
        dl.wait()


def collector():
    return gc.isenabled(), gc.get_threshold(), gc.get_debug()


def blas_threads():
    """Of NumPy's BLAS. Other tests load libraries that have no threads."""
    return {one["num_threads"] for one in threadpool_info() if "/numpy" in one["filepath"]}


def test_the_collectors_settings_are_the_programs_during_and_after_a_launch():
    before = collector()
    try:
        with running_leaf():
            assert collector() == before
            gc.disable()
            gc.set_threshold(0)
        assert collector() == (False, (0, *before[1][1:]), before[2])
    finally:
        gc.enable()
        gc.set_threshold(*before[1])


def test_garbage_with_a_store_is_not_freed_in_a_task_but_after_it():
    under_python("""
        import gc, sys
        import distal_legate as dl

        dl.start()
        import cupynumeric

        class Marker: ...

        marker, (i, io, ii) = Marker(), dl.indices("i io ii")
        cycles = [[cupynumeric.ones(100_000)._thunk.base, marker] for _ in range(8)]
        for cycle in cycles:
            cycle.append(cycle)
        del cycle

        def littering(out, values):
            cycles.pop()
            gc.collect()

        schedule = dl.schedule(dl.zeros(8)[i], dl.random(8)[i])
        schedule.distribute([i], [io], [ii], dl.Machine(8)).substitute([ii], littering).compile()()
        dl.wait()
        gc.collect()
        assert (sys.getrefcount(marker), gc.garbage, gc.get_debug()) == (2, [], 0)
    """)


@pytest.mark.parametrize("nth", range(7))
def test_ctrl_c_at_any_line_of_a_launch_leaves_nothing_pending(nth):
    before, lines = collector(), iter(range(99))

    def interrupt(frame, event, argument):
        if event == "line" and next(lines) == nth:
            raise KeyboardInterrupt
        return interrupt

    sys.settrace(lambda frame, *_: interrupt if frame.f_code is tasks.Job.submit.__code__ else None)
    try:
        with pytest.raises(KeyboardInterrupt):
            launch(lambda out, values: None)
    finally:
        sys.settrace(None)
    dl.wait()
    assert (collector(), tasks.is_busy()) == (before, False)


def test_limits_on_blas_threads_survive_leaves_that_overlap_either_end():
    with running_leaf():  # loads whichever BLAS the leaves use
        pass
    with threadpool_limits(3):
        with running_leaf():
            limits = threadpool_limits(2)
        assert blas_threads() == {2}
        with running_leaf():
            limits.restore_original_limits()
        assert blas_threads() == {3}
        seen = []
        launch(lambda out, values: seen.append(blas_threads()))
        dl.wait()
        assert seen == [{1}]


SIGNALS = """
    import ctypes, faulthandler, os, signal, time
    import distal_legate as dl

    def handlers():
        actions = {number: (ctypes.c_void_p * 32)() for number in range(1, 32)}
        for number, action in actions.items():
            ctypes.CDLL(None).sigaction(number, None, action)
        return {number: action[0] for number, action in actions.items()}

    def checkpoint(*_):
        sums.append(float(T.sum()))

    sums = []
    faulthandler.enable()
    signal.signal(signal.SIGUSR1, checkpoint)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
    before = handlers()
    dl.start()
    T = dl.from_function(lambda i: i, 4)
    assert handlers() == before
    assert signal.pthread_sigmask(signal.SIG_BLOCK, []) == {signal.SIGUSR2}
    os.kill(os.getpid(), signal.SIGHUP)
    os.kill(os.getpid(), signal.SIGUSR1)
    while not sums:
        time.sleep(0.01)
    assert sums == [6]
"""


def test_every_signal_is_handled_as_the_program_left_it():
    under_python(SIGNALS, timeout=60)


@needs_ranks
@pytest.mark.slow
def test_on_several_ranks_too():
    on_ranks(2, SIGNALS, timeout=60)


@pytest.mark.slow
def test_the_package_works_without_numba():
    under_python("""
        import sys

        sys.modules["numba"] = None
        import numpy as np
        import distal_legate as dl

        x = np.arange(6.0).reshape(2, 3)
        with dl.options(delegate_below=0):
            assert dl.einsum("ij,kj->", dl.tensor(x).map(np.abs), x) == (x @ x.T).sum()
    """)


@needs_ranks
@pytest.mark.slow
def test_legion_does_not_warn_of_boxes_that_overlap_much():
    program = """
        import numpy as np
        import distal_legate as dl
        from distal_legate.planning.launches import Launch, Mode
        from distal_legate.runtime import execution
        from distal_legate.storage.boxes import Boxes

        launch, lo = Launch((40,)), np.arange(40)[:, None] % 3 * np.ones(2, int)
        launch.add(0, Boxes(lo, lo + 50), Mode.READ)
        T = dl.from_function(np.add, (64, 64), distribution=dl.Distribution("xy->x", dl.Machine(2)))
        execution.launch([launch], [T.contents.store()])
    """
    assert not on_ranks(2, program).stderr
