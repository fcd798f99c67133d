"""What one point computes in a phase, on matrices with contiguous rows."""

from collections.abc import Sequence

import numpy as np

from distal_legate.leaves.dense.product import Labelled, multiply
from distal_legate.leaves.lapack import drivers
from distal_legate.leaves.lapack.calls import Calls
from distal_legate.leaves.lapack.matrices import Band, Matrix
from distal_legate.linalg.point import methods
from distal_legate.linalg.point.running import run
from distal_legate.notation.dtypes import Array
from distal_legate.storage.boxes import Ints

#: Up to this order, elimination without pivoting goes a column at a time.
_UNBLOCKED = 16
#: Larger triangles are halved, since a product runs much faster than the BLAS's solve does.
_SMALL_TRIANGLE = 64
#: The rows at a time in which the edge of a band is cut. Only that edge is read.
_STRIP = 128


def add_product(out: Array, left: Array, right: Array, alpha: float = -1, beta: float = 1) -> None:
    factors = [Labelled(left, ("i", "k")), Labelled(right, ("k", "j"))]
    multiply(Labelled(out, ("i", "j")), factors, alpha, beta)


def set_product(out: Array, left: Array, right: Array) -> None:
    add_product(out, left, right, 1, 0)


def subtract_stairs(
    out: Array, left: Array, right: Array, stairs: Sequence[tuple[int, int, int]]
) -> None:
    """Subtract the product from adjacent ranges of columns, each from a row on. Those ascend.

    The stairs are halved, so that most of the work is in a few large products.
    """
    if not (stairs := [one for one in stairs if one[2] < len(out)]):
        return
    middle = len(stairs) // 2
    columns, row = slice(stairs[0][0], stairs[middle][1]), stairs[middle][2]
    add_product(out[row:, columns], left[row:], right[:, columns])
    subtract_stairs(out[:row], left[:row], right, stairs[:middle])
    subtract_stairs(out, left, right, stairs[middle + 1 :])


def add_layers(out: Array, layers: Array, order: Ints | slice = slice(None)) -> None:
    """`out[order]` becomes the sum over the first axis of `layers`."""
    with np.errstate(all="ignore"):
        out[order] = layers[0] if len(layers) == 1 else layers.sum(axis=0)


def best_rows(rows: Array) -> tuple[Ints, Array]:
    """The rows that partial pivoting picks, in its order, and their L and U in one matrix."""
    factors, swaps = np.empty_like(rows, order="F"), np.empty(min(rows.shape), np.int32)
    methods.lu_factor(rows, factors, swaps)
    return methods.order_of(swaps, len(rows))[: len(swaps)], factors[: len(swaps)]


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
    divide(square[head, tail], square[head, head], lower=True, unit=True)
    divide_by_upper(square[tail, head], square[head, head])
    add_product(square[tail, tail], square[tail, head], square[head, tail])
    factor_in_order(square[tail, tail])


def factor_positive(square: Array, out: Array) -> None:
    """L, with its adjoint above it. From a pivot that is not positive on, the diagonal is NaN."""
    status = run(drivers.cholesky, (False,), square, out)
    out += np.tril(out, -1).conj().T
    if status:
        failed = np.arange(max(status - 1, 0), len(out))
        out[failed, failed] = np.nan


def divide(values: Array, factors: Array, *, lower: bool, unit: bool) -> None:
    """Multiply in place, from the left, by the inverse of a triangle of `factors`."""
    if len(factors) <= _SMALL_TRIANGLE or values.shape[1] < _SMALL_TRIANGLE:
        run(_divide, (lower, unit), factors, values)
        return
    halves = slice(len(factors) // 2), slice(len(factors) // 2, None)
    first, second = halves if lower else halves[::-1]
    divide(values[first], factors[first, first], lower=lower, unit=unit)
    add_product(values[second], factors[second, first], values[first])
    divide(values[second], factors[second, second], lower=lower, unit=unit)


def divide_by_upper(values: Array, factors: Array) -> None:
    """From the right."""
    divide(values.T, factors.T, lower=True, unit=False)


def multipliers(rows: Array, factors: Array) -> None:
    """Replace rows with their L, given the pivot rows' factors. Those may be singular."""
    if factors.diagonal().all() or not np.isfinite(factors).all():
        divide_by_upper(rows, factors)
        return
    # The pivot rows span the others, and the shortest combinations are no longer than pivoting's.
    u, values, vh = np.linalg.svd(np.triu(factors))
    is_kept = values > values[0] * np.finfo(values.dtype).eps
    with np.errstate(all="ignore"):
        rows[...] = rows @ vh[is_kept].conj().T / values[is_kept] @ u[:, is_kept].conj().T


def keep_band(tile: Array, corner: tuple[int, ...], band: Band, *, unit: bool) -> None:
    """Zero what lies outside a band of the matrix that this is a tile of."""
    shift = corner[1] - corner[0]
    for top in range(0, len(tile), _STRIP):
        rows, (least, most) = tile[top : top + _STRIP], (end - shift + top for end in band)
        rows[:, : max(least, 0)] = rows[:, max(most + len(rows), 0) :] = 0
        for edge in (least, most):
            start = max(edge, 0)
            if (cut := rows[:, start : max(edge + len(rows), 0)]).size:
                own = Band(max(least - start, -_STRIP), min(most - start, _STRIP))
                run(_keep_band, (own,), cut)
    if unit:
        np.fill_diagonal(tile[max(shift, 0) :, max(-shift, 0) :], 1)


def _divide(do: Calls, lower: bool, unit: bool, factors: Matrix, values: Matrix) -> None:
    do.divide(values, factors, lower=lower, unit=unit)


def _keep_band(do: Calls, band: Band, tile: Matrix) -> None:
    do.copy(tile, tile, band)
