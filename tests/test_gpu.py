"""Runs on real GPUs. With DISTAL_REQUIRE_GPU=1, having none is a failure."""

import os
import random

import numpy as np
import pytest
from array_cases import DTYPES, PRODUCTS, WIDE, check_contraction
from programs import under_python
from random_cases import check_automatic_schedule, check_random_schedule

import distal_legate as dl
from distal_legate.runtime import access

HARDWARE = access.hardware()
pytestmark = pytest.mark.skipif(
    not HARDWARE.has_cupy and not os.environ.get("DISTAL_REQUIRE_GPU"),
    reason="CuPy is not installed" if HARDWARE.gpus else "this process has no GPU",
)
GPUS = dl.Machine(2, kind="gpu")
i, j, k, io, ii = dl.indices("i j k io ii")


@pytest.fixture(autouse=True)
def _has_gpus():
    assert HARDWARE.has_cupy, "these tests need a GPU and CuPy"


@pytest.mark.parametrize("leaf", [None, "cupynumeric"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type_and_many_axes(dtype, leaf):
    for number, subscripts in enumerate(PRODUCTS + WIDE):
        check_contraction(subscripts, dtype, leaf, adds=number % 2 and dtype != "?", machine=GPUS)


def test_random_schedules():
    for seed in range(100):
        check_random_schedule(random.Random(seed), most_calls=12)
        check_random_schedule(random.Random(seed), "cupynumeric", most_calls=4)
        check_automatic_schedule(random.Random(seed))


def test_gpus_are_the_default_and_the_host_never_reads_stale_values():
    A, B = dl.zeros((64, 64)), dl.random((64, 64))
    b = B.numpy()
    assert "processors: GPUs" in str(dl.explain("ik,kj->ij", B, B))
    for count in (1, 2, 3):
        A[i, j] += B[i, k] * B[k, j]
        np.testing.assert_allclose(A.numpy(), count * b @ b)
    assert A.contents.store().allocation.in_framebuffers


def test_host_arrays_and_a_kernel_of_ones_own(compiled):
    def double(out, values):
        assert isinstance(values, np.ndarray)
        out += 2 * values

    b = np.arange(36.0).reshape(6, 6)
    np.testing.assert_array_equal(dl.einsum("ik,kj->ij", b, b), b @ b)
    A, B = dl.zeros((6, 6)), dl.tensor(b) @ dl.tensor(b)
    rows = dl.schedule(A[i, j], B[i, j]).distribute([i], [io], [ii], GPUS)
    rows.substitute([ii, j], double).compile()()
    np.testing.assert_array_equal((A + B).numpy(), 3 * b @ b)


def test_float32_keeps_its_precision_unless_tf32_is_asked_for():
    b = np.random.default_rng(0).standard_normal((1024, 1024), np.float32)
    B, exact = dl.tensor(b), b.astype(float) @ b

    def error():
        return np.linalg.norm((B @ B).numpy() - exact) / np.linalg.norm(exact)

    with dl.options(tf32=True):
        assert error() < 2e-3
    assert error() < 5e-6


def test_more_than_the_framebuffer_holds():
    program = """
        import numpy as np
        import distal_legate as dl

        B = dl.random((4096, 4096))
        assert "streamed from the host" in str(dl.explain("ik,kj->ij", B, B))
        np.testing.assert_allclose((B @ B).numpy(), B.numpy() @ B.numpy())
        doubled = [2 * dl.tensor(np.full((1024, 1024), float(n))) for n in range(40)]
        assert [T.numpy().mean() for T in doubled] == list(range(0, 80, 2))
    """
    under_python(program, env={"LEGATE_CONFIG": "--gpus 1 --fbmem 128"})
