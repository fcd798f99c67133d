"""Sums, products, extremes and norms, along some axes or of all elements."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from distal_legate.compiler.graph.eager import FLOPS_PER_ELEMENT, is_tiny
from distal_legate.compiler.graph.recording import values_of
from distal_legate.compiler.graph.signatures import signature_of
from distal_legate.leaves.elementwise.interpreted import quietly
from distal_legate.leaves.elementwise.slabs import slabs
from distal_legate.notation.dtypes import Array, DType, is_supported, storable, working_dtype
from distal_legate.notation.expression import REDUCTIONS, Access, Expression
from distal_legate.planning.launches import Mode
from distal_legate.runtime import exchange
from distal_legate.tensor import statements
from distal_legate.tensor.base import Base, new_tensor, to_read
from distal_legate.tensor.operators import OVERRIDES
from distal_legate.tensor.stored import is_antisymmetric, stored_values

_SLAB = 1 << 16
#: A sum of squares above this power of the least normal number has lost nothing to underflow.
_SAFE_POWER = 0.6
_SAFE_SQUARES = np.finfo(float).tiny ** _SAFE_POWER


def reduce(
    tensor: Any,
    name: str,
    axis: Any = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
) -> Any:
    """A NumPy number if no axis is left, and else a tensor. `name` is that of NumPy's method."""
    summed = range(tensor.ndim) if axis is None else normalize_axis_tuple(axis, tensor.ndim)
    kind = _result_type(tensor.dtype, name, None if dtype is None else storable(dtype))
    if name in ("min", "max") and not all(tensor.shape[at] for at in summed):
        raise ValueError(f"{tensor} has no elements, so it has no {name}.")
    if len(summed) < tensor.ndim or (keepdims and tensor.ndim):
        return reduced(tensor, name, summed, kind, keepdims=keepdims)
    if tensor.signature.is_plain or name not in ("sum", "min", "max"):
        if (values := _tiny(tensor)) is not None and kind != np.float16:
            return quietly(REDUCTIONS[name].operator.reduce, values, None, kind)
        return _number(reduced(tensor, name, summed, kind), tensor)
    return (
        _stored_total(tensor, kind) if name == "sum" else _stored_extreme(tensor, getattr(np, name))
    )


def reduced(
    tensor: Any, name: str, axes: Sequence[int], dtype: DType, *, keepdims: bool = False
) -> Any:
    """As a tensor, which is not computed until it is needed."""
    everything = list(range(tensor.ndim))
    kept = [axis for axis in everything if axis not in axes]
    if name == "sum" and not (tensor.signature.is_plain or keepdims):
        return OVERRIDES[np.einsum](tensor, everything, kept, dtype=dtype, casting="same_kind")
    source = statements.whole(tensor if tensor.signature.is_plain else tensor.dense())
    result = new_tensor(signature_of(tuple([tensor.shape[axis] for axis in kept]), dtype))
    left = Access(result, tuple([source.indices[axis] for axis in kept]))
    statements.assign(left, source if name == "sum" else getattr(source, name)(), dtype)
    if keepdims and axes:
        return result[tuple([None if axis in axes else slice(None) for axis in everything])]
    return result


def norm(tensor: Any, order: float) -> Any:
    if order not in (1, 2, math.inf):
        raise ValueError(f"A tensor's norm has the order 1, 2 or inf, not {order!r}.")
    dtype = np.finfo(tensor.dtype if tensor.dtype.kind in "fc" else float).dtype
    if not tensor.signature.is_plain:
        norms = _partials(tensor, partial(_norm, order), is_weighted=order != math.inf)
        return quietly(lambda: dtype.type(_norm(order, np.array(norms), None)))
    if (values := _tiny(tensor)) is not None:
        return quietly(lambda: dtype.type(_norm(order, values.ravel(), None)))
    return quietly(dtype.type, _dense_norm(tensor, order, working_dtype(dtype)))


def _dense_norm(tensor: Any, order: float, dtype: DType) -> float:
    def value(right: Expression) -> float:
        statements.assign(Access(result := new_tensor(signature_of((), dtype)), ()), right, dtype)
        return float(_number(result, tensor))

    x = statements.whole(tensor)
    size = abs(x if tensor.dtype.kind in "fc" else x * 1.0)
    if order == 1:
        return value(size)
    if order == 2:
        squares = value(x.real * x.real + x.imag * x.imag if tensor.dtype.kind == "c" else x * x)
        if np.finfo(dtype).tiny ** _SAFE_POWER < squares < math.inf:
            return math.sqrt(squares)
    largest = value(size.max())
    if order == 2 and 0 < largest < math.inf:
        return largest * math.sqrt(value((size / largest) ** 2))
    return largest


@lru_cache(maxsize=256)
def _result_type(own: DType, name: str, dtype: DType | None) -> DType:
    result: DType = getattr(np.ones(1, own), name)().dtype if dtype is None else dtype
    if not (REDUCTIONS[name].is_logical or np.can_cast(own, result, "same_kind")):
        raise TypeError(
            f"{own} values cannot be {'summed' if name == 'sum' else 'multiplied'} as {result}."
        )
    return result


def _tiny(tensor: Any) -> Array | None:
    if not tensor.size:
        return np.zeros(0, tensor.dtype)
    if (
        (contents := tensor.variable.contents)
        and tensor.signature.is_plain
        and contents.is_untouched
    ):
        return np.zeros(1, tensor.dtype)
    return to_read(tensor) if is_tiny(FLOPS_PER_ELEMENT * tensor.size) else None


def _number(result: Any, operand: Any) -> Any:
    """The operand is still an argument of this call, though it may be only a temporary."""
    return values_of(result.variable, operand.variable).download()[()]


def _stored_total(tensor: Any, dtype: DType) -> Any:
    working = working_dtype(dtype)
    summed_slab = _sum_with_negatives if is_antisymmetric(tensor) else _weighted_sum
    sums = _partials(tensor, partial(summed_slab, working), is_weighted=True)
    with np.errstate(all="ignore"):
        return np.array(sums, working).sum(dtype=working).astype(dtype)


def _stored_extreme(tensor: Any, function: Callable[..., Any]) -> Any:
    if has_negatives := is_antisymmetric(tensor):
        found = _partials(tensor, lambda slab, _: function([function(slab), function(-slab)]))
    else:
        found = _partials(tensor, lambda slab, _: function(slab))
    has_zeros = has_negatives or (tensor.format is not None and tensor.nnz < tensor.size)
    return function(np.array([*found, 0] if has_zeros else found, tensor.dtype))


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


def _numpy_reduction(name: str, a: Any, axis: Any = None, *more: Any, **others: Any) -> Any:
    dtype = others.pop("dtype", None)
    if more and name in ("sum", "prod"):
        dtype, more = more[0], more[1:]
    is_held = dtype is None or (
        is_supported(np.dtype(dtype)) and np.can_cast(a.dtype, dtype, "same_kind")
    )
    is_ours = isinstance(a, Base) and is_held and not (more or others)
    if is_ours and a.format and not (name == "sum" or (name in ("min", "max") and axis is None)):
        return NotImplemented
    return reduce(a, name, axis, dtype) if is_ours else NotImplemented


for _name in (*REDUCTIONS, "amin", "amax"):
    OVERRIDES[getattr(np, _name)] = partial(
        _numpy_reduction, _name[-3:] if "am" in _name else _name
    )
