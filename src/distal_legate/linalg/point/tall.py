"""QR of a tall matrix by a tree. Its blocks fit in the cache, and are factored on all cores.

The blocks' triangles are stacked and factored in turn. That gives each block a square matrix,
by which its own Q is multiplied.
"""

from collections.abc import Callable

import numpy as np

from distal_legate.leaves.lapack import drivers
from distal_legate.leaves.llvm.processor import host
from distal_legate.linalg.point.running import cores, run
from distal_legate.notation.dtypes import Array

#: A block has at least this many rows for each column, so that the next level is small.
_LEAST_ASPECT = 8


def block_count(a: Array) -> int:
    """1 unless there is a block for every core."""
    (m, n), room = a.shape, host().l2 // 2
    count = m // max(room // (n * a.itemsize), _LEAST_ASPECT * n)
    return count if count >= max(cores(), 2) else 1


def through_triangles(
    a: Array, q: Array | None, finish: Callable[[Array, Array | None], None]
) -> None:
    """`finish(b, u)` factors a shorter matrix with the same R, and writes the left factor of that.

    `q` becomes the left factor of `a`. Both have the shape of the matrix that they belong to.
    """
    (m, n), count = a.shape, block_count(a)
    body, edge = m - m % count, count * n  # the rows that are left over go up as they are
    shorter = np.empty((edge + m - body, n), a.dtype)
    shorter[edge:] = a[body:]
    blocks, triangles = a[:body].reshape(count, -1, n), shorter[:edge].reshape(count, n, n)
    if q is None:
        run(drivers.qr, (), blocks, triangles, depth=1)
        finish(shorter, None)
        return
    reflectors, kernels = q[:body].reshape(count, -1, n), np.empty_like(triangles)
    run(drivers.reflect, (), blocks, triangles, reflectors, kernels, depth=1)
    finish(shorter, left := np.empty_like(shorter))
    run(drivers.expand, (), kernels, left[:edge].reshape(count, n, n), reflectors, depth=1)
    q[body:] = left[edge:]
