"""Real Legate with GPU processors, on a mock driver whose devices' memory is the host's."""

import os
import signal
from pathlib import Path

import pytest
from effort import IS_THOROUGH
from mock_gpus import with_gpus
from programs import needs_ranks, on_ranks, passes_on_mock_gpus, under_python

pytestmark = pytest.mark.skipif("DISTAL_REQUIRE_GPU" in os.environ, reason="GPUs are at hand")
TESTS = Path(__file__).parents[1]
COUNTERS = """
        import ctypes
        import numpy as np
        import distal_legate as dl

        def counter(name, kind=ctypes.c_long):
            return kind.in_dll(ctypes.CDLL("libcuda.so.1"), name)
"""


@pytest.mark.slow
def test_the_tests_for_real_gpus_pass():
    chosen = "" if IS_THOROUGH else "not an_array_function"
    passes_on_mock_gpus(TESTS / "leaves" / "test_gpu.py", "-k", chosen)


def test_a_task_does_not_wait_for_the_whole_context():
    program = f"""{COUNTERS}
        A = dl.random((512, 512))
        dl.wait()
        before = counter("context_waits").value
        for _ in range(24):
            B = A @ A
            dl.wait()
        assert B.contents.store().allocation.is_on_gpus
        assert counter("context_waits").value - before < 12  # Legion's own tasks may wait
        np.testing.assert_allclose(B.numpy(), A.numpy() @ A.numpy())
    """
    under_python(program, env=with_gpus(1))


@pytest.mark.parametrize("gpus", [1, 3])
def test_arrays_are_carried_to_gpus_and_back_with_no_copy_on_the_host(gpus):
    program = f"""{COUNTERS}
        a, b = np.random.default_rng(0).random((2, 700, 700))
        for x, y, order in ((a, b, "C"), (a.T, b, "F"), (a, a, "K"), (a[::2, ::-1], b, "C")):
            before = counter("bytes_copied").value
            with dl.options(delegate_below=0):
                found = dl.einsum("ik,kj->ij", x, y, order=order, machine=dl.Machine({gpus}))
            np.testing.assert_allclose(found, x @ y)
            if {gpus} == 1:
                by_legion = counter("bytes_copied").value - before
                assert by_legion == (0 if x.flags.forc else x.nbytes), by_legion
        before = counter("bytes_copied").value
        r = dl.linalg.qr(a, "r", machine=dl.Machine(1, kind="gpu"))
        np.testing.assert_allclose(r.T @ r, a.T @ a)
        assert {gpus} > 1 or counter("bytes_copied").value == before
    """
    under_python(program, env=with_gpus(gpus))


def test_a_loop_stays_on_the_gpu_and_makes_no_stores():
    program = f"""{COUNTERS}
        from distal_legate.runtime import pool

        def step(A, w):
            B = np.zeros_like(A)
            B[1:] += A[:-1] * w
            return B - B.max(axis=1)[:, None] / 2 + A / 4

        a, w = np.random.default_rng(0).random((600, 600)), np.linspace(0, 1, 600)
        A = dl.tensor(a)
        for turn in range(8):
            if turn == 4:
                before, pool._allocated = counter("bytes_copied").value, None
            a, A = step(a, w + turn), step(A, w + turn)
            dl.wait()
        assert counter("bytes_copied").value == before
        np.testing.assert_allclose(A.numpy(), a)
    """
    under_python(program, env=with_gpus(1))


def test_arrays_that_do_not_repay_a_transfer_get_the_leaves_for_cpus():
    program = f"""{COUNTERS}
        import scipy.sparse
        from distal_legate.leaves.gpu import cuda
        from distal_legate.runtime import direct

        runs, recorded = [], direct._recorded
        direct._recorded = lambda *given: runs.append(given) or recorded(*given)
        cuda.library = None
        for n in (60, 240):
            x, y = np.random.default_rng(0).random((2, n, n, n))
            for _ in range(20 if n == 60 else 1):
                found = dl.einsum("ijk,kji->jik", x, y)
            np.testing.assert_allclose(found, np.einsum("ijk,kji->jik", x, y))
            assert runs
            runs.clear()
        b = scipy.sparse.eye_array(3_000_000, format="csr")
        assert dl.matmul(b, np.ones(3_000_000)).sum() == 3_000_000
    """
    under_python(program, env=with_gpus(1))


@pytest.mark.slow
def test_a_crowded_host_is_laid_out_afresh_before_a_tensor_on_a_gpu_loses_its_place():
    program = f"""{COUNTERS}
        def stored(order):
            (new := dl.tensor(np.ones((order, order)))).contents.store()
            return new

        B = dl.tensor(np.ones((2000, 1))) + dl.tensor(np.ones(2000))
        assert B.contents.store().allocation.is_on_gpus
        dl.wait()
        kept = [stored(400) for _ in range(45)]
        del kept[1:13]
        C = stored(1384)  # which Legion would put in B's place
        assert [x.numpy().mean() for x in (B, C, kept[0])] == [2, 1, 1]
    """
    under_python(program, env=with_gpus(1) | {"LEGATE_CONFIG": "--fbmem 64 --sysmem 100"})


def test_nothing_is_reserved_on_gpus_that_no_library_can_use():
    program = f"""{COUNTERS}
        import sys

        sys.modules["cupynumeric"] = sys.modules["cupy"] = None
        A = dl.random((600, 600), distribution=dl.Distribution("xy->x", dl.Machine(2)))
        np.testing.assert_allclose((A @ A).numpy(), A.numpy() @ A.numpy())
        assert counter("bytes_allocated").value == 0
    """
    under_python(program, env=with_gpus(1))


def test_a_fault_on_the_device_ends_the_process_with_cudas_error():
    program = f"""{COUNTERS}
        A = dl.random((512, 512))
        (A @ A).numpy()
        counter("sticky_error", ctypes.c_int).value = 700  # an illegal address
        (A @ A).numpy()
        dl.wait()
    """
    result = under_python(program, env=with_gpus(1), check=False)
    assert result.returncode == -signal.SIGABRT
    assert "CUDA error 700" in result.stdout


@needs_ranks
def test_random_programs_and_schedules_on_the_gpus_of_two_ranks():
    program = """
        import random

        from random_cases import check_random_schedule
        from random_programs import LARGE, Program

        import distal_legate as dl
        from distal_legate.runtime import config

        assert config.hardware().gpus == 2
        for seed in range(6):
            check_random_schedule(random.Random(seed), None, most_calls=12)
            with dl.options(delegate_below=(None, 0)[seed % 2]):
                Program(seed, LARGE).run(20)
    """
    on_ranks(2, program, "--fbmem", 256, env=with_gpus(1))
