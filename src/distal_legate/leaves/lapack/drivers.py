"""The calls that factor one matrix. Each function takes options, operands and then results.

Operands are only read, and may have any strides. Results have contiguous rows or columns. To
Fortran, C's order is the transpose, so the transposed problem is solved where that saves a copy.
"""

from contextlib import nullcontext

from distal_legate.leaves.lapack.calls import INDEX, Calls, Work, indexed
from distal_legate.leaves.lapack.matrices import LOWER, UPPER, Matrix

#: Up to this many elements, QR goes a column at a time, as LAPACK's own `geqrf` does.
_UNBLOCKED = 128 * 128
#: The least and the most columns of a panel of QR, and how many panels there are in between.
_NARROW, _WIDE, _PANELS = 32, 128, 12
#: The most reflectors that LAPACK applies at once.
_BLOCK = 64
#: Up to this order, OpenBLAS's Cholesky of a lower triangle saves more than transposing costs.
_WORTH_TURNING = 256


def cholesky(do: Calls, upper: bool, a: Matrix, factor: Matrix) -> None:
    if upper:
        a, factor = a.T, factor.T
    with do.fortran(factor) if a.rows <= _WORTH_TURNING else nullcontext(factor) as own:
        do.copy(own, a, LOWER, finite=True)
        part, lead = "L" if own.lead else "U", own.in_fortran_order.lead
        do.lapack("potrf", part, a.rows, own, lead, is_checked=True)


def lu_factor(do: Calls, a: Matrix, factors: Matrix, swaps: Matrix) -> None:
    """The swaps are contiguous, and count from 0."""
    with do.fortran(factors) as own:
        do.lapack("getrf", a.rows, a.columns, do.copy(own, a), own.lead, swaps)
    do.generated("count from 0", (swaps.address, swaps.rows), 1)


def lu(do: Calls, a: Matrix, swaps: Matrix, lower: Matrix, upper: Matrix) -> None:
    """The factor that has the shape of `a` holds both at first."""
    both, rank = lower if a.rows >= a.columns else upper, slice(swaps.rows)
    lu_factor(do, a, both, swaps)
    if both is lower:
        do.copy(upper, both.part(rank), UPPER)
    do.copy(lower, both.part(columns=rank), LOWER, unit=True)
    if both is upper:
        do.copy(upper, both, UPPER)


def solve(do: Calls, a: Matrix, b: Matrix, x: Matrix) -> None:
    n, factors, swaps = a.rows, do.copy_of(a), do.empty(a.rows, 1, INDEX)
    do.lapack("getrf", n, n, factors, n, swaps, is_checked=True)
    with do.fortran(x) as own:
        do.lapack("getrs", "N", n, b.columns, factors, n, swaps, do.copy(own, b), own.lead)


def lu_solve(do: Calls, trans: str, factors: Matrix, swaps: Matrix, b: Matrix, x: Matrix) -> None:
    """The swaps are contiguous, and count from 1."""
    with do.fortran(x) as own:
        do.copy(own, b, conjugates=trans == "C")
        if trans == "N":
            do.lapack("laswp", b.columns, own, own.lead, 1, b.rows, swaps, 1)
        for lower in (True, False):
            a, unit = (factors, lower) if trans == "N" else (factors.T, not lower)
            do.divide(own, a, lower=lower, unit=unit)
        if trans != "N":
            do.lapack("laswp", b.columns, own, own.lead, 1, b.rows, swaps, -1)
        if trans == "C":
            do.copy(own, own, conjugates=True)


def solve_triangular(
    do: Calls, lower: bool, unit: bool, trans: str, a: Matrix, b: Matrix, x: Matrix
) -> None:
    do.copy(x, b, conjugates=trans == "C")
    do.divide(x, a if trans == "N" else a.T, lower=lower == (trans == "N"), unit=unit)
    if trans == "C":
        do.copy(x, x, conjugates=True)


def inv(do: Calls, a: Matrix, inverse: Matrix) -> None:
    n, swaps = a.rows, do.empty(a.rows, 1, INDEX)
    with do.fortran(inverse) as own:
        do.lapack("getrf", n, n, do.copy(own, a), own.lead, swaps, is_checked=True)
        do.lapack("getri", n, own, own.lead, swaps, Work(do.dtype))


def det(do: Calls, a: Matrix, *results: Matrix) -> None:
    """The determinant, or its sign and the logarithm of its size."""
    n, factors, swaps = a.rows, do.copy_of(a), do.empty(a.rows, 1, INDEX)
    do.lapack("getrf", n, n, factors, n, swaps)
    words = (*factors.words, swaps.address, *(word for one in results for word in one.words))
    do.generated("determinant", words, 1, len(results))


def reflectors(do: Calls, a: Matrix, factors: Matrix, scales: Matrix) -> None:
    """As `geqrf` leaves them. `factors` is the transpose."""
    own = do.copy(factors.T, a)
    do.lapack("geqrf", a.rows, a.columns, own, own.lead, scales, Work(do.dtype))


def qr(do: Calls, a: Matrix, r: Matrix, q: Matrix | None = None) -> None:
    """Q has as many columns as R has rows."""
    m, n, k = a.rows, a.columns, min(a.rows, a.columns)
    if m * n <= _UNBLOCKED:
        _qr_by_columns(do, a, r, q)
        return
    # The transpose of Q is the adjoint of the Q of the conjugate, which `larfb` can build up.
    is_turned = q is not None and not q.lead
    width = min(max(k // _PANELS // 16 * 16, _NARROW), _WIDE, k)
    v, t = do.copy_of(a, conjugates=is_turned), do.empty(width, k)
    work = do.empty(max(n, r.rows), width)
    do.lapack("geqrt", m, n, width, v, m, t, width, work)
    do.copy(r, v.part(slice(r.rows)), UPPER, conjugates=is_turned)
    if q is None:
        return
    do.identity(q)
    for start in reversed(range(0, k, width)):
        rest, panel = slice(start, None), slice(start, min(start + width, k))
        own, kernel = (q.T if is_turned else q).part(rest, rest), t.part(columns=panel)
        sizes = (own.rows, own.columns, kernel.columns)
        matrices = (v.part(rest, panel), m, kernel, width, own, q.in_fortran_order.lead)
        do.lapack("larfb", *"RCFC" if is_turned else "LNFC", *sizes, *matrices, work, work.rows)


def _qr_by_columns(do: Calls, a: Matrix, r: Matrix, q: Matrix | None) -> None:
    m, k = a.rows, min(a.rows, a.columns)
    v, scales = do.empty(m, max(a.columns, r.rows)), do.empty(k)
    reflectors(do, a, (factors := v.part(columns=slice(a.columns))).T, scales)
    do.copy(r, factors.part(slice(r.rows)), UPPER)
    if q is not None:
        do.lapack("orgqr", m, q.columns, k, v, m, scales, Work(do.dtype))
        do.copy(q, v.part(columns=slice(q.columns)))


def reflect(do: Calls, a: Matrix, r: Matrix, v: Matrix, t: Matrix) -> None:
    """The R of a tall matrix, and its Q as one block reflector: `I - v @ t @ adjoint(v)`."""
    m, n, own = a.rows, a.columns, do.copy_of(a)
    with do.fortran(t) as kernel:
        do.lapack("geqrt3", m, n, own, m, kernel, kernel.lead)
        do.copy(kernel, kernel, UPPER)
    do.copy(r, own.part(slice(n)), UPPER)
    do.copy(v, own, LOWER, unit=True)


def expand(do: Calls, t: Matrix, top: Matrix, v: Matrix) -> None:
    """Replace the `v` of `reflect` with the thin Q times the square matrix `top`."""
    n, head, tail = t.rows, slice(t.rows), slice(t.rows, None)
    own = do.copy_of(v) if v.lead else do.copy_of(v.T).T
    first, second = do.empty(n, n), do.empty(n, n)
    do.multiply(first, do.copy_of(own.part(head).T, conjugates=True), top, 1.0, 0.0)
    do.multiply(second, t, first, 1.0, 0.0)
    do.multiply(do.copy(v.part(head), top), own.part(head), second, -1.0, 1.0)
    do.multiply(v.part(tail), own.part(tail), second, -1.0, 0.0)


def product(do: Calls, a: Matrix, b: Matrix, out: Matrix) -> None:
    a, b = (x if x.in_fortran_order.lead else do.copy_of(x) for x in (a, b))
    do.multiply(out, a, b, 1.0, 0.0)


def negated_gram(do: Calls, a: Matrix, gram: Matrix) -> None:
    """The lower triangle of `-adjoint(a) @ a`, in Fortran's order."""
    if a.T.lead and not do.is_complex:
        turn, own = "N", a.T
    else:
        turn, own = "C", a if a.lead else do.copy_of(a)
    do.blas("syrk", "L", turn, a.columns, a.rows, -1.0, own, own.lead, 0.0, gram, gram.lead)


def eigh(do: Calls, upper: bool, a: Matrix, values: Matrix, vectors: Matrix | None = None) -> None:
    n, part = a.rows, "U" if upper else "L"
    # What LAPACK asks for can leave it no room to apply its reflectors in blocks.
    first = Work(do.dtype, spare=_BLOCK * (n + _BLOCK + 1))
    work = [first, Work(do.real)] if do.is_complex else [first]
    if vectors is not None:
        indexed(2 * n * n + 6 * n + 1)
    with do.fortran(vectors or do.empty(n, n)) as own:
        do.copy(own, a, UPPER if upper else LOWER, finite=True)
        job, matrix = "V" if vectors else "N", (n, own, own.lead)
        do.lapack("syevd", job, part, *matrix, values, *work, Work(INDEX), is_checked=True)


def svd(
    do: Calls, a: Matrix, values: Matrix, u: Matrix | None = None, vh: Matrix | None = None
) -> None:
    """U and Vh have one order. Their shapes say whether they are full."""
    k, longer = values.rows, max(a.rows, a.columns)
    if u is None or vh is None:
        a = a if a.rows >= a.columns else a.T
        job, u, vh, reals = "N", do.empty(1), do.empty(1), 7 * k
    else:
        if not (u.lead and vh.lead):
            a, u, vh = a.T, vh.T, u.T
        job = "S" if u.columns == vh.rows else "A"
        reals = k * max(5 * k + 7, 2 * longer + 2 * k + 1)
        indexed(reals if do.is_complex else 4 * k * k + 7 * k + longer)
    work = [Work(do.dtype), do.empty(reals, 1, do.real)] if do.is_complex else [Work(do.dtype)]
    matrix = (a.rows, a.columns, do.copy_of(a, finite=True), a.rows)
    results = (values, u, u.lead, vh, vh.lead)
    do.lapack("gesdd", job, *matrix, *results, *work, do.empty(8 * k, 1, INDEX), is_checked=True)
