"""The largest singular values and their vectors: by subspace iteration, while that is cheaper."""

import math
from typing import Any

import numpy as np

from distal_legate.linalg import calls
from distal_legate.linalg.call import Call
from distal_legate.linalg.operands import adjoint, converted, random_like
from distal_legate.linalg.point.methods import truncated_svd
from distal_legate.linalg.routes import computed, grid_for

#: The subspace has this many times as many vectors as are wanted, and at least this many more.
_WIDER, _LEAST_SPARE = 1.5, 10
#: The time of a thin SVD of m x n, as flops of a product: for each m n n, and for each n n n.
_TALL_FLOPS, _SQUARE_FLOPS = 12, 40
#: An iteration's other calls take as long as this many flops.
_OVERHEAD = 5e6
#: The share of the whole decomposition's time that iterations may take, and the fewest worth a try.
_SHARE, _FEWEST = 0.7, 3


def leading_triplets(call: Call, rank: int, rtol: float) -> list[Any]:
    """The results of a thin SVD's call, cut to this rank."""
    (a,), ((shape, dtype),) = call.operands, call.given
    width = max(int(rank * _WIDER), rank + _LEAST_SPARE)
    turn = 4 * math.prod(shape) * width + _OVERHEAD + sum(_svd_flops(n, width) for n in shape)
    whole = _svd_flops(max(shape), min(shape)) / (1 if len(call.results) > 1 else 3)
    found = None
    rank = min(rank, *shape)
    is_one = a.ndim == 2 and rank > 0
    if is_one and (turns := int(_SHARE * whole / turn)) >= _FEWEST:
        least = max(shape) * float(np.finfo(dtype).eps)
        found = _iterated(call, converted(a, dtype), rank, width, max(rtol, least), turns)
    if is_one and not found and len(call.results) > 1 and grid_for(call, ()) is None:
        (m, n), real = shape, call.results[0][1]
        results = (((rank,), real), ((m, rank), dtype), ((rank, n), dtype))
        return computed(call._replace(on_point=truncated_svd, options=(rtol,), results=results))
    values, *vectors = (found or computed(call))[: len(call.results)]
    if rank >= values.shape[-1]:
        return [values, *vectors]
    keys = (np.s_[..., :rank], np.s_[..., :rank], np.s_[..., :rank, :])
    return [converted(x, x.dtype)[key].copy() for x, key in zip([values, *vectors], keys)]  # noqa: B905


def _iterated(
    call: Call, a: Any, rank: int, width: int, rtol: float, turns: int
) -> list[Any] | None:
    """None once the rate so far shows that the residuals will not be small enough in time."""
    grid = call.grid or (None, None)
    image, last = a @ random_like(a, (a.shape[1], width), seed=0), math.inf
    for left in reversed(range(turns)):
        basis = computed(calls.qr(image, "reduced", *grid))[1]
        values, turn, vh = computed(calls.svd(adjoint(basis) @ a, False, True, *grid))
        u, image = basis @ turn, a @ adjoint(vh)
        # The other residual, of adjoint(a) @ u, is zero by construction.
        largest = float(values[0]) or 1.0
        squares = abs((image - u * values)[:, :rank] / largest) ** 2
        residual = math.sqrt(squares.sum(axis=0).max())
        if residual <= rtol:
            return [values, u, vh]
        if not residual * min(residual / last, 1) ** left <= rtol:
            break
        last = residual
    return None


def _svd_flops(m: int, n: int) -> float:
    return _TALL_FLOPS * m * n * n + _SQUARE_FLOPS * n**3
