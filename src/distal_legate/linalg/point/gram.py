"""The SVD from the eigenvectors V of the Gram matrix, which are much less work.

QR of `a @ V` gives U, and a triangle whose diagonal holds the values. The rest of a row of the
triangle is error: about `eps * S[0]**2 / s` beside a value s. So only the values within some reach
of the largest are taken, and the corner that holds the others gets an SVD of its own.
"""

from collections.abc import Callable
from typing import NamedTuple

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


class Steps(NamedTuple):
    """The methods that this one is made of."""

    eigh: Callable[..., None]
    qr: Callable[..., None]
    svd: Callable[..., None]


def through_gram(steps: Steps, rtol: float, a: Array, values: Array, u: Array, vh: Array) -> bool:
    """Writes as many triplets as `values` has room for, or gives False if it would not pay.

    `a` is not wide. `rtol` is the error that is allowed beyond rounding, relative to `S[0]`.
    """
    (m, n), k, limits = a.shape, len(values), np.finfo(a.dtype)
    if n < _FEWEST:
        return False
    # Negated, so that the largest values come first.
    run(drivers.negated_gram, (), a, gram := _empty(n, n, a.dtype))
    longest = -gram.diagonal().real.min()
    if not limits.tiny**0.5 < longest < limits.max**0.5:
        return False
    reach = max(_REACH, min(rtol, 1) / (_ERROR * float(limits.eps)))
    is_loose = reach * rtol >= 1  # the values out of reach are themselves below the tolerance
    if not is_loose:
        sample = gram[::_SAMPLE, ::_SAMPLE]
        steps.eigh(False, sample, squares := np.empty(len(sample), values.dtype))
        if -squares[:k][-1] * reach**2 < max(-squares[0] * _SAMPLE, longest):
            return False

    steps.eigh(False, gram, squares := np.empty(n, values.dtype), v := _empty(n, n, a.dtype))
    del gram
    near = k if is_loose else min(k, int(np.sum(squares * reach**2 <= squares[0])))
    width = k if near == k else n
    q = u if u.shape[1] >= width else _empty(m, width, a.dtype)
    r = _empty(q.shape[1], width, a.dtype)
    steps.qr(_product(a, v[:, :width]), r, q)
    diagonal = r.diagonal()[:near].real
    values[:near] = abs(diagonal)
    np.multiply(v[:, :near].T.conj(), np.copysign(1, diagonal)[:, None], out=vh[:near])
    if q is not u:
        u[:, :near] = q[:, :near]
    if near < k:
        left, right = np.empty((2, n - near, n - near), a.dtype)
        steps.svd(r[near:n, near:], small := np.empty(n - near, values.dtype), left, right)
        values[near:] = small[: k - near]
        u[:, near:k] = _product(q[:, near:n], left[:, : k - near])
        vh[near:] = _product(v[:, near:].conj(), right[: k - near].T).T
    # Values that are equal to within the error may have come out in either order.
    np.minimum.accumulate(values, out=values)
    return True


def _product(a: Array, b: Array) -> Array:
    """By LAPACK's own BLAS, whose threads are awake."""
    run(drivers.product, (), a, b, out := _empty(len(a), b.shape[1], a.dtype))
    return out


def _empty(rows: int, columns: int, dtype: DType) -> Array:
    """In Fortran's order."""
    return recycling.empty((columns, rows), dtype)[0].T
