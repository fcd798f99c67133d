"""The cache of compiled kernels and tuned choices, as separate processes meet it."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from programs import under_python

pytestmark = pytest.mark.slow

PROGRAM = """
    import sys
    from dataclasses import replace

    import numpy as np
    from distal_legate.leaves.llvm import jit
    from distal_legate.leaves.dense import methods
    from distal_legate.leaves.dense import product

    counts = {"compiled": 0, "timed": 0}

    def counted(name, function):
        def call(*arguments):
            counts[name] += 1
            return function(*arguments)
        return call

    # Every leaf needs these two, and they are no part of what is counted.
    for module in ("llvm.player", "llvm.clear"):
        jit.native(module, np.dtype(np.uint8), product.host())
    jit._compile = counted("compiled", jit._compile)
    methods.seconds_of = counted("timed", methods.seconds_of)
    if "other" in sys.argv:
        other = replace(product.host(), vector_bytes=16)
        product.host = lambda: other
    for n in (50, 67, 131):
        a, out = np.arange(n * n, dtype=float).reshape(n, n), np.ones((n, n))
        factors = [product.Labelled(a, "ik"), product.Labelled(a.T, "kj")]
        tune = 3 * ("tune" in sys.argv)
        product.multiply(product.Labelled(out, "ij"), factors, 1, 1, "gett", tune)
        assert np.array_equal(out, 1 + a @ a.T)
    print(*counts.values())
"""


def counts(folder, *args):
    output = under_python(PROGRAM, env={"DISTAL_CACHE_DIR": str(folder)}, args=args)
    assert not output.stderr
    return tuple(map(int, output.stdout.split()))


def test_a_kernel_is_compiled_once_for_all_sizes_and_processes(tmp_path):
    with ThreadPoolExecutor() as pool:
        assert max(pool.map(counts, [tmp_path] * 3)) == (1, 0)
    assert counts(tmp_path) == (0, 0)
    assert counts(tmp_path, "other") == (1, 0)
    assert len(list(tmp_path.iterdir())) == 4


def test_a_damaged_entry_is_replaced(tmp_path):
    counts(tmp_path)
    entry = max(tmp_path.iterdir(), key=lambda path: path.stat().st_size)
    whole = entry.read_bytes()
    for damaged in (whole[:1000], whole[:2000] + bytes(64) + whole[2064:]):
        entry.write_bytes(damaged)
        assert counts(tmp_path) == (1, 0)
    assert counts(tmp_path) == (0, 0)


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path):
    (tmp_path / "file").touch()
    assert counts(tmp_path / "file" / "cache") == (1, 0)


def test_tuning_times_its_candidates_once_and_leaves_the_result_right(tmp_path):
    assert counts(tmp_path, "tune") == (1, 9)
    assert counts(tmp_path, "tune") == (0, 0)
