"""Sums, extremes and norms of the full dense tensor, from its stored values."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from distal_legate.leaves.elementwise.slabs import slabs
from distal_legate.notation.dtypes import Array, DType, is_supported, storable, working_dtype
from distal_legate.planning.launches import Mode
from distal_legate.runtime import exchange
from distal_legate.tensor.operators import OVERRIDES
from distal_legate.tensor.stored import is_antisymmetric, stored_values

_SLAB = 1 << 16
#: A sum of squares above this has lost nothing that matters to underflow.
_SAFE_SQUARES = 1e-200


def total(tensor: Any, axis: Any, dtype: DTypeLike | None) -> Any:
    result = storable(np.empty(0, tensor.dtype).sum().dtype if dtype is None else dtype)
    if not np.can_cast(tensor.dtype, result, "same_kind"):
        raise TypeError(f"{tensor.dtype} values cannot be summed as {result}.")
    if axis is not None:
        summed, axes = normalize_axis_tuple(axis, tensor.ndim), list(range(tensor.ndim))
        kept = [axis for axis in axes if axis not in summed]
        if kept:
            return OVERRIDES[np.einsum](tensor, axes, kept, dtype=result, casting="same_kind")
    working = working_dtype(result)
    summed_slab = _sum_with_negatives if is_antisymmetric(tensor) else _weighted_sum
    sums = _partials(tensor, partial(summed_slab, working), is_weighted=True)
    with np.errstate(all="ignore"):
        return np.array(sums, working).sum(dtype=working).astype(result)


def extreme(tensor: Any, function: Callable[..., Any]) -> Any:
    """`function` is `np.min` or `np.max`."""
    if not tensor.size:
        raise ValueError(f"{tensor} has no elements, so it has no {function.__name__}.")
    if has_negatives := is_antisymmetric(tensor):
        found = _partials(tensor, lambda slab, _: function([function(slab), function(-slab)]))
    else:
        found = _partials(tensor, lambda slab, _: function(slab))
    has_zeros = has_negatives or (tensor.format is not None and tensor.nnz < tensor.size)
    return function(np.array(found + [0] * has_zeros, tensor.dtype))


def norm(tensor: Any, order: float) -> Any:
    if order not in (1, 2, math.inf):
        raise ValueError(f"A tensor's norm has the order 1, 2 or inf, not {order!r}.")
    norms = _partials(tensor, partial(_norm, order), is_weighted=order != math.inf)
    dtype = np.finfo(tensor.dtype if tensor.dtype.kind in "fc" else float).dtype
    with np.errstate(all="ignore"):
        return dtype.type(_norm(order, np.array(norms), None))


def _partials(
    tensor: Any, reduce: Callable[[Array, Array | None], Any], *, is_weighted: bool = False
) -> list[Any]:
    """`reduce(slab, weights)` for every slab of the stored values, in one order on all ranks.

    The weights say how many elements each value stands for. With None, that is one.
    """
    found: dict[tuple[int, ...], Any] = {}
    stored = tensor.arrangement if is_weighted and tensor.symmetry else None

    def reduction(tile: Array, lo: tuple[int, ...]) -> None:
        with np.errstate(all="ignore"):
            for slab, at in slabs(tile, lo, _SLAB):
                found[at] = reduce(slab, stored.multiplicities(at, slab.shape) if stored else None)

    if (values := stored_values(tensor)).is_untouched and values.nbytes:
        return [reduce(np.zeros(1, tensor.dtype), None)]
    values.visit(Mode.READ, reduction)
    everywhere = {at: x for part in exchange.all_gather(found) for at, x in part.items()}
    return [everywhere[at] for at in sorted(everywhere)]


def _weighted_sum(dtype: DType, values: Array, weights: Array | None) -> Any:
    if weights is None:
        return values.sum(dtype=dtype)
    values = values.astype(dtype)
    # A complex product would make NaN of an infinite part.
    for part in (values.real, values.imag) if dtype.kind == "c" else (values,):
        part *= weights.astype(part.dtype)  # noqa: PLW2901
    return values.sum(dtype=dtype)


def _sum_with_negatives(dtype: DType, values: Array, weights: Array | None) -> Any:
    """A value and its negative cancel, unless it is not finite or is its type's least integer."""
    pairs = values.astype(dtype) + (-values).astype(dtype)
    return _weighted_sum(dtype, pairs, None if weights is None else weights // 2)


def _norm(order: float, values: Array, weights: Array | None) -> float:
    def summed(terms: Array) -> float:
        return float((terms if weights is None else terms * weights).sum())

    sizes = np.abs(values.astype(np.result_type(values, float), copy=False))
    if order == 1:
        return summed(sizes)
    if order == 2 and _SAFE_SQUARES < (squares := summed(sizes**2)) < math.inf:
        return math.sqrt(squares)
    largest = float(sizes.max(initial=0))
    if order == 2 and 0 < largest < math.inf:
        return largest * math.sqrt(summed((sizes / largest) ** 2))
    return largest


def _numpy_sum(a: Any, axis: Any = None, dtype: Any = None, *more: Any, **others: Any) -> Any:
    if more or others:
        return NotImplemented
    is_held = dtype is None or (
        is_supported(np.dtype(dtype)) and np.can_cast(a.dtype, dtype, "same_kind")
    )
    return total(a, axis, dtype) if is_held else NotImplemented


def _numpy_extreme(function: Any, a: Any, axis: Any = None, *more: Any, **others: Any) -> Any:
    return NotImplemented if more or others or axis is not None else extreme(a, function)


def _numpy_norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    """Of a matrix, NumPy's orders 1, 2 and inf are operator norms."""
    if axis is not None or keepdims:
        return NotImplemented
    if ord is None or (ord == "fro" and x.ndim == 2):
        return norm(x, 2)
    return norm(x, ord) if x.ndim == 1 and ord in (1, 2, math.inf) else NotImplemented


OVERRIDES.update({np.sum: _numpy_sum, np.linalg.norm: _numpy_norm})
OVERRIDES.update({f: partial(_numpy_extreme, f) for f in (np.min, np.max, np.amin, np.amax)})
