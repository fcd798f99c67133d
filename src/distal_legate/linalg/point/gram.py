"""The SVD from the eigenvectors V of the Gram matrix, which are much less work.

QR of `a @ V` gives U, and a triangle whose diagonal holds the values. The rest of a row of the
triangle is error: about `eps * S[0]**2 / s` beside a value s. So only the values within some reach
of the largest are taken, and the corner that holds the others gets an SVD of its own.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from distal_legate.leaves.lapack import drivers
from distal_legate.linalg.point.running import run
from distal_legate.notation.dtypes import Array, DType
from distal_legate.runtime import recycling

#: With fewer columns, the calls take longer than they save.
_FEWEST = 80
#: Values down to this many times less than the largest come out about as accurate as LAPACK's.
_REACH = 12
#: A bound on the error of the eigenvectors, in units of the precision.
_ERROR = 16
#: This pays if one value in so many is within reach. As few columns, evenly spaced, can show that.
_SAMPLE = 3


def _negated_gram(a: Array) -> Array:
    """Its lower triangle alone is sure to be there."""
    run(drivers.negated_gram, (), a, gram := _empty(a.shape[1], a.shape[1], a.dtype))
    return gram


def _product(a: Array, b: Array) -> Array:
    """By LAPACK's own BLAS, whose threads are awake."""
    run(drivers.product, (), a, b, out := _empty(len(a), b.shape[1], a.dtype))
    return out


def _empty(rows: int, columns: int, dtype: DType) -> Array:
    """In Fortran's order."""
    return recycling.empty((columns, rows), dtype)[0].T


class Steps(NamedTuple):
    """The methods that this one is made of. The defaults are for NumPy's arrays."""

    eigh: Callable[..., None]
    qr: Callable[..., None]
    svd: Callable[..., None]
    xp: Any = np
    negated_gram: Callable[[Any], Any] = _negated_gram
    product: Callable[[Any, Any], Any] = _product
    empty: Callable[[int, int, DType], Any] = _empty


def through_gram(steps: Steps, rtol: float, a: Array, values: Array, u: Array, vh: Array) -> bool:
    """Writes as many triplets as `values` has room for, or gives False if it would not pay.

    `a` is not wide. `rtol` is the error that is allowed beyond rounding, relative to `S[0]`.
    """
    (m, n), k, limits = a.shape, len(values), np.finfo(a.dtype)
    if n < _FEWEST:
        return False
    xp, gram = steps.xp, steps.negated_gram(a)  # negated, so that the largest values come first
    longest = -float(gram.diagonal().real.min())
    if not limits.tiny**0.5 < longest < limits.max**0.5:
        return False
    reach = max(_REACH, min(rtol, 1) / (_ERROR * float(limits.eps)))
    is_loose = reach * rtol >= 1  # the values out of reach are themselves below the tolerance
    if not is_loose:
        sample = gram[::_SAMPLE, ::_SAMPLE]
        steps.eigh(False, sample, squares := xp.empty(len(sample), values.dtype))
        if -float(squares[:k][-1]) * reach**2 < max(-float(squares[0]) * _SAMPLE, longest):
            return False

    steps.eigh(False, gram, squares := xp.empty(n, values.dtype), v := steps.empty(n, n, a.dtype))
    del gram
    near = k if is_loose else min(k, int((squares * reach**2 <= squares[0]).sum()))
    width = k if near == k else n
    q = u if u.shape[1] >= width else steps.empty(m, width, a.dtype)
    r = steps.empty(q.shape[1], width, a.dtype)
    steps.qr(steps.product(a, v[:, :width]), r, q)
    diagonal = r.diagonal()[:near].real
    values[:near] = xp.abs(diagonal)
    xp.multiply(v[:, :near].T.conj(), xp.copysign(1, diagonal)[:, None], out=vh[:near])
    if q is not u:
        u[:, :near] = q[:, :near]
    if near < k:
        left, right = xp.empty((2, n - near, n - near), a.dtype)
        steps.svd(r[near:n, near:], small := xp.empty(n - near, values.dtype), left, right)
        values[near:] = small[: k - near]
        u[:, near:k] = steps.product(q[:, near:n], left[:, : k - near])
        vh[near:] = steps.product(v[:, near:].conj(), right[: k - near].T).T
    # Values that are equal to within the error may have come out in either order.
    values[...] = xp.asarray(np.minimum.accumulate(values.tolist()))
    return True


def truncated(steps: Steps, rtol: float, a: Array, values: Array, u: Array, vh: Array) -> None:
    """As many triplets of one matrix as the results have room for, by this method if it pays."""
    if len(a) < a.shape[1]:
        a, u, vh = a.T, vh.T, u.T
    if not through_gram(steps, rtol, a, values, u, vh):
        n, k, empty = a.shape[1], len(values), steps.xp.empty
        left, right = empty(a.shape, a.dtype), empty((n, n), a.dtype)
        steps.svd(a, every := empty(n, values.dtype), left, right)
        values[...], u[...], vh[...] = every[:k], left[:, :k], right[:k]
