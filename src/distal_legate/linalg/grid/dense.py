"""What one point computes, on matrices with contiguous rows.

SciPy's Python wrappers copy strided arrays and may hold the GIL, so LAPACK is called by address.
"""

import ctypes
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import numpy as np

from distal_legate.leaves.dense.blas_threads import one_thread
from distal_legate.leaves.dense.fortran import PREFIX, routine_address
from distal_legate.leaves.dense.product import Labelled, multiply
from distal_legate.leaves.elementwise.accumulation import accumulate
from distal_legate.notation.dtypes import Array
from distal_legate.storage.boxes import Ints

#: Up to this order, elimination without pivoting goes a column at a time.
_UNBLOCKED = 16


def single_threaded() -> AbstractContextManager[None]:
    """Hold this while tasks use these functions, since every core has a point of its own."""
    _routines()  # the limit reaches only a BLAS that is loaded
    return one_thread()


def subtract_product(out: Array, left: Array, right: Array) -> None:
    factors = [Labelled(left, ("i", "k")), Labelled(right, ("k", "j"))]
    multiply(Labelled(out, ("i", "j")), factors, -1, 1)


def add_layers(out: Array, layers: Array, order: Ints | slice = slice(None)) -> None:
    """`out[order]` becomes the sum over the first axis of `layers`."""
    with np.errstate(all="ignore"):
        out[order] = layers[0] if len(layers) == 1 else layers.sum(axis=0)


def best_rows(rows: Array) -> tuple[Ints, Array]:
    """The rows that partial pivoting picks, in its order, and their L and U in one matrix."""
    height, width = rows.shape
    factors, swaps = np.empty_like(rows, order="F"), np.empty(min(height, width), np.intc)
    accumulate(factors, rows, 0)
    _call("getrf", height, width, factors, height, swaps, 0)
    order = np.arange(height)
    for row, other in enumerate((swaps - 1).tolist()):
        order[row], order[other] = order[other], order[row]
    return order[: len(swaps)], factors[: len(swaps)]


def factor_in_order(square: Array) -> None:
    """L and U in place, with no pivoting. A zero pivot stays on the diagonal."""
    if len(square) <= _UNBLOCKED:
        with np.errstate(all="ignore"):
            for k in range(len(square) - 1):
                square[k + 1 :, k] /= square[k, k]
                square[k + 1 :, k + 1 :] -= square[k + 1 :, k, None] * square[k, k + 1 :]
        return
    head, tail = slice(len(square) // 2), slice(len(square) // 2, None)
    factor_in_order(square[head, head])
    divide(square[head, tail], square[head, head], "L", on_left=True)
    divide(square[tail, head], square[head, head], "U", on_left=False)
    subtract_product(square[tail, tail], square[tail, head], square[head, tail])
    factor_in_order(square[tail, tail])


def divide(values: Array, factors: Array, triangle: str, *, on_left: bool) -> None:
    """Multiply in place by the inverse of the triangle "L" or "U" of `factors`."""
    # Fortran sees the transposes, so sides and triangles change places.
    side, (part, diagonal) = "R" if on_left else "L", "UU" if triangle == "L" else "LN"
    matrices = (factors, _row_distance(factors), values, _row_distance(values))
    one = np.ones(1, values.dtype)
    _call("trsm", side, part, "N", diagonal, *values.shape[::-1], one, *matrices)


def _row_distance(matrix: Array) -> int:
    assert matrix.shape[1] == 1 or matrix.strides[1] == matrix.itemsize
    return matrix.strides[0] // matrix.itemsize if len(matrix) > 1 else matrix.shape[1]


def _call(name: str, *arguments: str | int | Array) -> None:
    """Fortran takes everything by reference. The first array gives the routine its type."""
    dtype = next(one.dtype for one in arguments if isinstance(one, np.ndarray))
    held = [
        np.asarray(one, "S1" if isinstance(one, str) else getattr(one, "dtype", np.intc))
        for one in arguments
    ]
    _routines()[PREFIX[dtype.name] + name](*(one.ctypes.data for one in held))


@cache
def _routines() -> dict[str, Any]:
    return {
        prefix + name: ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(
            routine_address(library, prefix + name)
        )
        for library, name, arguments in (("lapack", "getrf", 6), ("blas", "trsm", 11))
        for prefix in PREFIX.values()
    }
