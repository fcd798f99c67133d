"""The functions of `methods` on a GPU's arrays, which take CuPy's solvers first.

One that meets anything amiss raises `LinAlgError`, with no word of why. The call is then repeated
on CPUs, which give the error or the result that they always do.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from distal_legate.leaves.gpu.solvers import Solvers
from distal_legate.linalg.operands import adjoint
from distal_legate.linalg.point import gram, methods

#: From order 19,000 `gesvd` is reported to give wrong values and no error.
_MOST_IN_GESVD = 17_500**2


def cholesky(on: Solvers, upper: bool, a: Any, factor: Any) -> None:
    if upper:
        a, factor = a.mT, factor.mT
    factor[...] = on.xp.linalg.cholesky(_finite(on, on.xp.tril(a)))


def lu_factor(on: Solvers, a: Any, *results: Any) -> None:
    _write(results, _factors(on, a))


def lu(on: Solvers, a: Any, order: Any, lower: Any, upper: Any) -> None:
    xp, (factors, swaps), k = on.xp, _factors(on, a), min(a.shape)
    order[...] = xp.asarray(methods.order_of(swaps, len(a)))
    lower[...] = xp.tril(factors[:, :k], -1) + xp.eye(*lower.shape, dtype=a.dtype)
    upper[...] = xp.triu(factors[:k])


def solve(on: Solvers, a: Any, b: Any, x: Any) -> None:
    b, x = _as_columns(a, b, x)
    x[...] = on.xp.linalg.solve(_finite(on, a), b)


def lu_solve(on: Solvers, trans: str, factors: Any, swaps: Any, b: Any, x: Any) -> None:
    _require(((swaps >= 0) & (swaps < len(swaps)) & (factors.diagonal() != 0)).all())
    both = factors, swaps.astype(np.int32)
    x[...] = on.scipy.lu_solve(both, b, "NTC".index(trans), check_finite=False)


def solve_triangular(
    on: Solvers, lower: bool, unit: bool, trans: str, a: Any, b: Any, x: Any
) -> None:
    _require(unit or a.diagonal(0, -2, -1).all())
    b, x = _as_columns(a, b, x)
    x[...] = on.scipy.solve_triangular(a, b, trans, lower, unit, check_finite=False)


def inv(on: Solvers, a: Any, inverse: Any) -> None:
    """CuPy's own factors the transpose, whose pivots may miss an exact zero."""
    solve(on, a, on.xp.broadcast_to(on.xp.eye(a.shape[-1], dtype=a.dtype), a.shape), inverse)


def det(on: Solvers, a: Any, *results: Any) -> None:
    """CuPy factors the transpose of what it is given."""
    turned = _finite(on, a).mT
    _write(results, on.xp.linalg.slogdet(turned) if results[1:] else [on.xp.linalg.det(turned)])


def reflectors(on: Solvers, a: Any, *results: Any) -> None:
    _write(results, on.xp.linalg.qr(_finite(on, a), "raw"))


def qr(on: Solvers, a: Any, r: Any, q: Any = None) -> None:
    if q is None:
        r[...] = on.xp.linalg.qr(_finite(on, a), "r")
    else:
        mode = "complete" if q.shape[-1] > a.shape[-1] else "reduced"
        _write((q, r), on.xp.linalg.qr(_finite(on, a), mode))


def eigh(on: Solvers, upper: bool, a: Any, *results: Any) -> None:
    lower, linalg = _finite(on, on.xp.tril(adjoint(a) if upper else a)), on.xp.linalg
    _write(results, linalg.eigh(lower, "L") if results[1:] else [linalg.eigvalsh(lower, "L")])


def svd(on: Solvers, a: Any, values: Any, u: Any = None, vh: Any = None) -> None:
    """cuSOLVER's is QR iteration, which suits a GPU far less than its `eigh` does."""
    if u is None:
        values[...] = _gesvd(on, a, False, False)
        return
    if a.shape[-2] < a.shape[-1]:
        a, u, vh = a.mT, vh.mT, u.mT
    with on.frame():
        if a.ndim == 2 and gram.through_gram(_steps(on), 0, a, values, u, vh):
            return
    _write((u, values, vh), _gesvd(on, a, u.shape != a.shape, True))


def truncated_svd(on: Solvers, rtol: float, a: Any, *results: Any) -> None:
    gram.truncated(_steps(on), rtol, a, *results)


def lstsq(on: Solvers, share: float, a: Any, b: Any, x: Any, rank: Any, values: Any) -> None:
    """CuPy's own would not go through the Gram matrix."""
    (m, n), (b, x) = a.shape, _as_columns(a, b, x)
    u, vh = (on.xp.empty(shape, a.dtype) for shape in ((m, len(values)), (len(values), n)))
    svd(on, a, values, u, vh)
    rank[...] = kept = int((values > values[0] * share).sum())
    x[...] = adjoint(vh[:kept]) @ (adjoint(u[:, :kept]) @ b / values[:kept, None])


class Method(NamedTuple):
    function: Callable[..., None]
    #: Its time, as flops of a product for each m n min(m, n). Right sides take their own.
    flops: float
    #: All that it and cuSOLVER allocate, as a multiple of the largest operand or result.
    copies: int
    #: The largest matrices of which it takes a stack at once.
    batched: int = 0
    #: The elements that it also takes for each matrix, however small. Jacobi's method takes many.
    extra: int = 32


#: By the method for CPUs that each stands for.
METHODS: dict[Callable[..., None], Method] = {
    methods.cholesky: Method(cholesky, 0.5, 5, batched=256),
    methods.lu_factor: Method(lu_factor, 1, 4),
    methods.lu: Method(lu, 1, 8),
    methods.solve: Method(solve, 1, 6, batched=256),
    methods.lu_solve: Method(lu_solve, 0, 4),
    methods.solve_triangular: Method(solve_triangular, 0, 5, batched=256),
    methods.inv: Method(inv, 3, 6, batched=256),
    methods.det: Method(det, 1, 4, batched=256),
    methods.reflectors: Method(reflectors, 3, 4),
    methods.qr: Method(qr, 6, 6),
    methods.eigh: Method(eigh, 15, 9, batched=32, extra=2048),
    methods.svd: Method(svd, 30, 12, batched=32, extra=2048),
    methods.truncated_svd: Method(truncated_svd, 20, 16),
    methods.lstsq: Method(lstsq, 20, 16),
}


def _steps(on: Solvers) -> gram.Steps:
    def step(function: Callable[..., None], *arguments: Any) -> None:
        with on.frame():
            function(on, *arguments)

    return gram.Steps(
        eigh=partial(step, eigh),
        qr=partial(step, qr),
        svd=partial(step, svd),
        xp=on.xp,
        negated_gram=lambda a: adjoint(a) @ -a,
        product=operator.matmul,
        empty=lambda rows, columns, dtype: on.xp.empty((rows, columns), dtype),
    )


def _factors(on: Solvers, a: Any) -> tuple[Any, Any]:
    """Past a zero pivot, cuSOLVER's may have NaN."""
    factors, swaps = on.scipy.lu_factor(_finite(on, a), check_finite=False)
    _require(factors.diagonal().all())
    return factors, swaps


def _gesvd(on: Solvers, a: Any, is_full: bool, has_vectors: bool) -> Any:
    _require(a.size <= _MOST_IN_GESVD)
    return on.xp.linalg.svd(_finite(on, a), is_full, has_vectors)


def _finite(on: Solvers, a: Any) -> Any:
    """cuSOLVER does not promise to return from anything else."""
    _require(on.xp.isfinite(a).all())
    return a


def _as_columns(a: Any, b: Any, x: Any) -> tuple[Any, Any]:
    return (b, x) if b.ndim == a.ndim else (b[..., None], x[..., None])


def _require(condition: Any) -> None:
    if not condition:
        raise LinAlgError


def _write(results: Any, found: Any) -> None:
    for result, values in zip(results, found, strict=True):
        result[...] = values
