"""A sparse tensor that is larger than any rank's pool, from its entries to its checkpoint."""

import numpy as np
import pytest
from effort import thorough
from numpy.testing import assert_allclose, assert_array_equal
from programs import needs_ranks, on_ranks

import distal_legate as dl

pytestmark = [needs_ranks, pytest.mark.slow]

POOL_MIB, SIDE, COMPONENTS = 36, 128, 2

PROGRAM = """
    import sys

    import numpy as np

    import distal_legate as dl

    folder = sys.argv[1]
    entries, start = np.load(f"{folder}/entries.npy", "r"), np.load(f"{folder}/start.npy")
    own = entries[:, dl.rank() :: 3] if dl.rank() < 3 else entries[:, :0]
    with dl.options(gather="raise"):
        shape = (start.shape[1],) * 3
        X = dl.from_coordinates(own[:3], own[3].astype(float), shape, format=dl.COO, local=True)
        factors = [dl.tensor(factor) for factor in start]
        for mode in (0, 1, 2) * 2:
            (p, P), (q, Q) = (x for at, x in enumerate(zip("ijk", factors)) if at != mode)
            projected = dl.einsum(f"ijk,{p}r,{q}r->{'ijk'[mode]}r", X, P, Q)
            factors[mode] = projected @ np.linalg.inv((P.T @ P) * (Q.T @ Q))
        for name, tensor in zip("XABC", (X, *factors)):
            dl.write(f"{folder}/{name}.zarr", tensor)
"""


@thorough
def test_it_is_built_factored_and_saved_on_four_ranks(tmp_path):
    numbers = np.random.default_rng(0)
    x = numbers.integers(16, size=(SIDE,) * 3, dtype=np.uint8)
    entries = np.array([*x.nonzero(), x[x != 0]], np.uint8)
    np.save(tmp_path / "entries.npy", entries)
    np.save(tmp_path / "start.npy", factors := numbers.standard_normal((3, SIDE, COMPONENTS)))
    on_ranks(4, PROGRAM, "--cpus", 1, "--sysmem", POOL_MIB, args=[tmp_path], timeout=400)

    X = dl.read(tmp_path / "X.zarr")
    assert X.contents.nbytes > POOL_MIB << 20
    assert_array_equal(X.numpy(), x)
    for mode in (0, 1, 2) * 2:
        P, Q = np.delete(factors, mode, axis=0)
        projected = np.einsum("ijk,jr,kr->ir", np.moveaxis(x, mode, 0), P, Q)
        factors[mode] = projected @ np.linalg.inv((P.T @ P) * (Q.T @ Q))
    for name, expected in zip("ABC", factors, strict=True):
        found = dl.read(tmp_path / f"{name}.zarr").numpy()
        assert_allclose(found, expected, atol=1e-8 * abs(expected).max())
