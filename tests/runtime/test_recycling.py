"""Results whose memory serves again."""

import pickle
import time
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from programs import under_python

import distal_legate as dl
from distal_legate.runtime import recycling

DOUBLE = np.dtype(float)
A, B = np.arange(600.0), np.arange(500.0)


def outer(scale=1):
    return dl.einsum("i,j->ij", scale * A, B)


def test_a_dropped_result_serves_the_next_and_a_view_keeps_it():
    first = outer()
    start, row = first.ctypes.data, first[3]
    del first
    others = [outer(2) for _ in range(3)]
    assert_array_equal(row, 3 * B)
    assert start not in [x.ctypes.data for x in others]
    del row
    assert outer().ctypes.data == start


def test_a_result_is_an_ordinary_array():
    result, expected = outer(), np.outer(A, B)
    assert (type(result), result.base) == (np.ndarray, None)
    assert all(result.flags[name] for name in ("OWNDATA", "WRITEABLE", "ALIGNED"))
    assert_array_equal(pickle.loads(pickle.dumps(result)), expected)
    for rows in (2000, 7, 600):
        result.resize((rows, 500), refcheck=False)
        assert_array_equal(result[:7], expected[:7])
    result.resize((20, 500), refcheck=False)
    reference = weakref.ref(result)
    del result
    assert reference() is None
    assert_array_equal(outer(), expected)  # which the shrunken block could not hold


def test_a_result_may_be_dropped_while_an_exception_passes():
    with pytest.raises(ZeroDivisionError):
        _ = [outer(), 1 / 0]


def test_other_arrays_keep_numpys_allocator():
    outer()
    before = recycling.kept_bytes()
    np.ones(10**6)
    assert recycling.kept_bytes() <= before


def test_what_is_kept_follows_what_was_alive_and_goes_back(monkeypatch):
    recycling.keep_at_most(0)
    monkeypatch.setattr(recycling, "PERIOD_SECONDS", 0.05)
    deadline = time.monotonic() + 60
    while recycling._blocks.is_watched and time.monotonic() < deadline:
        time.sleep(0.02)
    monkeypatch.setattr(recycling, "PERIOD_SECONDS", 0.5)
    alive = recycling._blocks._given - recycling.allocator.installed()[0].dropped_bytes
    for size in range(100_000, 1_000_000, 30_000):
        recycling.empty((size,), DOUBLE)
        assert 0 < recycling.kept_bytes() <= 2.3 * (8 * size + max(alive, 0))
    while recycling.kept_bytes() and time.monotonic() < deadline:
        time.sleep(0.02)
    assert recycling.kept_bytes() == 0


def test_what_is_kept_counts_against_the_budget_and_survives_exit():
    program = """
        import atexit
        import numpy as np
        import distal_legate as dl
        from distal_legate.runtime import recycling

        x = np.ones(1500)
        outer = lambda: dl.einsum("i,j->ij", x, x)
        results = [outer() for _ in range(12)]
        del results
        print(0 < recycling.kept_bytes() <= 50 << 20)
        large = dl.ones(22 << 20)
        dl.wait()
        print(recycling.kept_bytes() <= 32 << 20)
        last = outer()
        atexit.register(lambda: print(outer().sum() == last.sum()))
    """
    assert (
        under_python(program, env={"LEGATE_CONFIG": "--sysmem 200"}).stdout.split() == ["True"] * 3
    )
