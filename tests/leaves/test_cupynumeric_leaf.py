"""The "cupynumeric" leaf, on CPUs. Random schedules are in test_properties.py."""

import numpy as np
import pytest
from array_cases import DTYPES, PRODUCTS, WIDE, check_contraction
from programs import needs_ranks, on_ranks, under_python

import distal_legate as dl
from distal_legate.compiler.kernel import lowered
from distal_legate.runtime.timeline import recording
from distal_legate.storage.hardware import Hardware

i, j, k, io, ii = dl.indices("i j k io ii")


def summa(n, machine):
    A, B, C = (dl.random((n, n), seed=seed) for seed in range(3))
    schedule = dl.algorithms.summa(A, B, C, machine)
    return schedule.substitute(schedule.loops[-3:], "cupynumeric"), (A, B, C)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type(dtype):
    for number, subscripts in enumerate(PRODUCTS):
        check_contraction(subscripts, dtype, "cupynumeric", adds=number % 2 and dtype != "?")


@pytest.mark.parametrize("subscripts", WIDE)
def test_more_than_six_axes_are_folded(subscripts):
    check_contraction(subscripts, "f8", "cupynumeric")
    check_contraction(subscripts, "i4", "cupynumeric", adds=True)


@pytest.mark.parametrize(
    ("dtype", "into"), [("f8", "f4"), ("i8", "i1"), ("i4", "c8"), ("f4", "f2")]
)
def test_a_result_of_another_type(dtype, into):
    for adds in (False, True):
        check_contraction("ik,kj->ij", dtype, "cupynumeric", into=into, adds=adds)


def test_summa_in_one_process_is_one_product_a_point_and_no_task_of_ours():
    schedule, (A, B, C) = summa(96, dl.Machine(2, 2))
    (launch,) = lowered(schedule.nest, Hardware(1, 4)).program.launches
    assert launch.work[0].point.tolist() == [0, 1, 2, 3]
    schedule.compile()()  # which makes stores of small tensors
    with recording() as spans:
        schedule.compile()()
    assert not spans
    np.testing.assert_allclose(A.numpy(), B.numpy() @ C.numpy())


def test_it_follows_and_feeds_other_statements():
    schedule, (A, B, C) = summa(300, dl.Machine(2, 1))
    kernel, b, c = schedule.compile(), B.numpy(), C.numpy()
    for _ in range(2):
        B[i, j] = 2 * B[i, j]
        kernel()
        A[i, j] += C[i, j]
    np.testing.assert_allclose(A.numpy(), 4 * b @ c + c)
    np.testing.assert_allclose(np.asarray(A.cupynumeric()), 4 * b @ c + c)


def test_a_failure_passes_through_it_until_the_values_are_replaced():
    def fail(out, *factors):
        raise KeyError("mine")

    schedule, (A, B, C) = summa(8, dl.Machine(2, 1))
    kernel = schedule.compile()
    dl.schedule(B[i, j], C[i, j]).substitute([i, j], fail).compile()()
    kernel()
    with pytest.raises(KeyError, match="mine"):
        A.cupynumeric()
    B[...] = 1
    kernel()
    np.testing.assert_allclose(A.numpy(), np.ones((8, 8)) @ C.numpy())


@pytest.mark.slow
def test_its_copies_are_counted_so_memory_never_runs_out():
    program = """
        import numpy as np
        import pytest
        import distal_legate as dl

        def multiply(A, B):
            schedule = dl.algorithms.summa(A, B, B, dl.Machine(1, 2))
            schedule.substitute(schedule.loops[-3:], "cupynumeric").compile()()

        A, kept = dl.zeros((256, 256)), []
        with pytest.raises(MemoryError, match="--sysmem"):
            for _ in range(200):
                kept.append(dl.tensor(np.full((256, 256), len(kept) + 1.0)))
                multiply(A, kept[-1])
        assert len(kept) > 50
        np.testing.assert_array_equal(A.numpy(), 256 * (len(kept) - 1) ** 2)
        np.testing.assert_array_equal(kept[0].numpy(), 1)
    """
    under_python(program, env={"LEGATE_CONFIG": "--sysmem 64 --cpus 2"})


@needs_ranks
@pytest.mark.slow
def test_on_ranks():
    program = """
        import random
        from array_cases import WIDE, check_contraction
        from random_cases import check_random_schedule

        for seed in range(8):
            check_random_schedule(random.Random(seed), "cupynumeric", most_calls=4)
        check_contraction(WIDE[1], "f4", "cupynumeric")
    """
    assert not on_ranks(
        2,
        program,
    ).stderr


def test_views_are_read_and_written():
    i, j, k = dl.indices("i j k")
    x, y = np.arange(144.0).reshape(12, 12), np.arange(36.0).reshape(6, 6) * (1 + 2j)
    X, Y = dl.tensor(x), dl.tensor(y)
    left = X[::2, ::-2][i, j]
    update = dl.schedule(left, left + Y.imag[i, k] * Y.real.T[k, j])
    update.substitute([i, j, k], "cupynumeric").compile()()
    x[::2, ::-2] += y.imag @ y.real.T
    np.testing.assert_array_equal(X.numpy(), x)
