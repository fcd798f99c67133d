"""Each factorisation on arrays. A function takes options, operands of one type, and its results.

The results are in C order, and all arrays begin with the axes of the stack, if there is one.
"""

from collections.abc import Hashable

import numpy as np
from numpy.linalg import LinAlgError

from distal_legate.leaves.lapack import drivers
from distal_legate.leaves.lapack.matrices import NOT_FINITE
from distal_legate.linalg import errors
from distal_legate.linalg.point import gram
from distal_legate.linalg.point.running import Driver, run
from distal_legate.linalg.point.tall import block_count, through_triangles
from distal_legate.notation.dtypes import Array

#: An SVD begins with QR from this many rows for each column, and this many elements.
_TALL, _WORTH_QR = 2, 64 * 64


def cholesky(upper: bool, a: Array, factor: Array) -> None:
    if status := _run(drivers.cholesky, (upper,), a, factor):
        raise errors.not_positive(status - 1)


def lu_factor(a: Array, factors: Array, swaps: Array) -> None:
    _run(drivers.lu_factor, (), a, factors, swaps)


def lu(a: Array, order: Array, lower: Array, upper: Array) -> None:
    _run(drivers.lu, (), a, swaps := np.empty(min(a.shape), np.int32), lower, upper)
    order[...] = order_of(swaps, len(a))


def order_of(swaps: Array, rows: int) -> Array:
    """The rows in the order that LAPACK's exchanges, counted from 0, leave them in."""
    order = list(range(rows))
    for row, other in enumerate(swaps.tolist()):
        order[row], order[other] = order[other], order[row]
    return np.array(order, np.int64)


def solve(a: Array, b: Array, x: Array) -> None:
    if status := _run(drivers.solve, (), a, b, x):
        raise errors.singular(status - 1)


def lu_solve(trans: str, factors: Array, swaps: Array, b: Array, x: Array) -> None:
    errors.check_swaps(swaps)
    errors.check_pivots(factors.diagonal(0, -2, -1))
    _run(drivers.lu_solve, (trans,), factors, np.array(swaps + 1, np.int32, order="C"), b, x)


def solve_triangular(lower: bool, unit: bool, trans: str, a: Array, b: Array, x: Array) -> None:
    if not unit:
        errors.check_pivots(a.diagonal(0, -2, -1))
    _run(drivers.solve_triangular, (lower, unit, trans), a, b, x)


def inv(a: Array, inverse: Array) -> None:
    if status := _run(drivers.inv, (), a, inverse):
        raise errors.singular(status - 1)


def det(a: Array, *results: Array) -> None:
    _run(drivers.det, (), a, *results)


def reflectors(a: Array, factors: Array, scales: Array) -> None:
    _run(drivers.reflectors, (), a, factors, scales)


def qr(a: Array, r: Array, q: Array | None = None) -> None:
    if a.ndim == 2 and len(r) < len(a) and block_count(a) > 1:
        through_triangles(a, q, lambda shorter, left: qr(shorter, r, left))
    else:
        _run(drivers.qr, (), a, r, *[] if q is None else [q])


def eigh(upper: bool, a: Array, *results: Array) -> None:
    if _run(drivers.eigh, (upper,), a, *results):
        raise errors.not_converged("The eigenvalues")


def svd(a: Array, values: Array, u: Array | None = None, vh: Array | None = None) -> None:
    if a.shape[-2] < a.shape[-1]:
        a, u, vh = a.mT, vh if vh is None else vh.mT, u if u is None else u.mT
    is_tall = a.ndim == 2 and len(a) >= _TALL * a.shape[1] and a.size > _WORTH_QR
    if is_tall and (u is None or u.shape == a.shape):
        through_triangles(a, u, lambda shorter, left: _svd_in_order(shorter, values, left, vh))
    elif u is None or vh is None:
        _by_bidiagonal(a, values)
    elif a.ndim > 2 or not gram.through_gram(_STEPS, 0, a, values, u, vh):
        _by_bidiagonal(a, values, u, vh)


def truncated_svd(rtol: float, a: Array, *results: Array) -> None:
    gram.truncated(_STEPS, rtol, a, *results)


_STEPS = gram.Steps(eigh, qr, svd)


def eig(a: Array, *results: Array) -> None:
    if not np.isfinite(a).all():
        raise errors.not_finite()
    found = np.linalg.eig(a) if len(results) > 1 else [np.linalg.eigvals(a)]
    for result, values in zip(results, found, strict=True):
        result[...] = values


def lstsq(share: float, a: Array, b: Array, x: Array, rank: Array, values: Array) -> None:
    """Singular values up to this share of the largest count as zero."""
    import scipy.linalg

    n, sides = a.shape[1], b.reshape(len(b), -1)
    if sides.shape[1] <= n and block_count(a) > 1:
        both = np.concatenate([a, sides], axis=1)
        qr(both, r := np.empty((both.shape[1],) * 2, a.dtype))
        a, sides = r[:n, :n], r[:n, n:]
    if not np.isfinite(a).all():
        raise errors.not_finite()
    found, _, rank[...], values[...] = scipy.linalg.lstsq(a, sides, share, check_finite=False)
    x[...] = found.reshape(x.shape)


def _by_bidiagonal(a: Array, *results: Array) -> None:
    if _run(drivers.svd, (), a, *results):
        raise errors.not_converged("The SVD")


def _svd_in_order(a: Array, values: Array, u: Array | None, vh: Array | None) -> None:
    """U is in C order. LAPACK needs Vh in the same."""
    own = vh if vh is None or vh.flags.c_contiguous else np.empty(vh.shape, vh.dtype)
    svd(a, values, u, own)
    if vh is not None and own is not vh:
        vh[...] = own


def _run(driver: Driver, options: tuple[Hashable, ...], *arrays: Array) -> int:
    status = run(driver, options, *arrays, depth=arrays[0].ndim - 2)
    if status == NOT_FINITE:
        raise errors.not_finite()
    if status < 0:
        raise LinAlgError(f"LAPACK refused argument {-status} in {driver.__name__}.")
    return status
