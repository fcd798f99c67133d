"""Sums, products, extremes and norms, along some axes or of all elements. Each is a statement."""

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from distal_legate.compiler.graph.eager import FLOPS_PER_ELEMENT, is_tiny
from distal_legate.compiler.graph.recording import values_of
from distal_legate.compiler.graph.signatures import Signature, signature_of
from distal_legate.leaves.elementwise.interpreted import quietly
from distal_legate.notation.dtypes import Array, DType, is_supported, storable, working_dtype
from distal_legate.notation.expression import REDUCTIONS, Access, Expression
from distal_legate.notation.formats import along_axes
from distal_legate.notation.symmetry import symmetry_as
from distal_legate.tensor import statements
from distal_legate.tensor.base import Base, new_tensor, to_read
from distal_legate.tensor.operators import OVERRIDES

#: A sum of squares above this power of the least normal number has lost nothing to underflow.
_SAFE_POWER = 0.6
_SAFE_SQUARES = np.finfo(float).tiny ** _SAFE_POWER
#: From a sparse tensor comes a dense vector, unless it is longer than this.
_LONGEST_DENSE = 1 << 24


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
    if (values := _tiny(tensor)) is not None and kind != np.float16:
        return quietly(REDUCTIONS[name].operator.reduce, values, None, kind)
    return _number(reduced(tensor, name, summed, kind), tensor)


def reduced(
    tensor: Any, name: str, axes: Sequence[int], dtype: DType, *, keepdims: bool = False
) -> Any:
    """As a tensor, which is not computed until it is needed."""
    everything, source = range(tensor.ndim), statements.whole(tensor)
    kept = [axis for axis in everything if axis not in axes]
    result = new_tensor(_result(tensor.signature, name, kept, dtype))
    left = Access(result, tuple([source.indices[axis] for axis in kept]))
    statements.assign(left, source if name == "sum" else getattr(source, name)(), dtype)
    if keepdims and axes:
        return result[tuple([None if axis in axes else slice(None) for axis in everything])]
    return result


def _result(source: Signature, name: str, kept: list[int], dtype: DType) -> Signature:
    """Two or more axes that were sparse or packed stay so."""
    shape = tuple([source.shape[axis] for axis in kept])
    if source.is_plain or not kept:
        return signature_of(shape, dtype)
    if source.format:
        is_sparse = (len(kept) > 1 or shape[0] > _LONGEST_DENSE) and 0 not in source.shape
        format = along_axes(source.format, source.shape, kept) if is_sparse else None
        return signature_of(shape, dtype, None, format)
    groups = []
    for group in symmetry_as(source.symmetry, source.dtype, dtype):
        axes = [kept.index(axis) for axis in group.axes if axis in kept]
        if len(axes) > 1 and (group.sign > 0 or name == "sum"):
            groups.append(type(group)(*axes))
    return signature_of(shape, dtype, None, None, tuple(sorted(groups, key=lambda g: g.axes)))


def norm(tensor: Any, order: float) -> Any:
    if order not in (1, 2, math.inf):
        raise ValueError(f"A tensor's norm has the order 1, 2 or inf, not {order!r}.")
    dtype = np.finfo(tensor.dtype if tensor.dtype.kind in "fc" else float).dtype
    if (values := _tiny(tensor)) is not None:
        return quietly(lambda: dtype.type(_norm_at_once(order, values.ravel())))
    return quietly(dtype.type, _norm(tensor, order, working_dtype(dtype)))


def _norm(tensor: Any, order: float, dtype: DType) -> float:
    def value(right: Expression) -> float:
        statements.assign(Access(result := new_tensor(signature_of((), dtype)), ()), right, dtype)
        return float(_number(result, tensor))

    x = statements.whole(tensor)
    size = abs(x if tensor.dtype.kind in "fc" else x * 1.0)
    if order == 1:
        return value(size)
    if order == 2:
        if not tensor.signature.is_plain:  # a product would look up each value twice
            squares = value(size**2)
        else:
            squares = value(
                x.real * x.real + x.imag * x.imag if x.tensor.dtype.kind == "c" else x * x
            )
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
    if (contents := tensor.variable.contents) and not tensor.format and contents.is_untouched:
        return np.zeros(1, tensor.dtype)
    return to_read(tensor) if is_tiny(FLOPS_PER_ELEMENT * tensor.size) else None


def _number(result: Any, operand: Any) -> Any:
    """The operand is still an argument of this call, though it may be only a temporary."""
    return values_of(result.variable, operand.variable).download()[()]


def _norm_at_once(order: float, values: Array) -> float:
    sizes = np.abs(values.astype(np.result_type(values, float), copy=False))
    if order == 1:
        return float(sizes.sum())
    if order == 2 and _SAFE_SQUARES < (squares := (sizes**2).sum()) < math.inf:
        return math.sqrt(squares)
    largest = float(sizes.max(initial=0))
    if order == 2 and 0 < largest < math.inf:
        return largest * math.sqrt(((sizes / largest) ** 2).sum())
    return largest


def _numpy_reduction(name: str, a: Any, axis: Any = None, *more: Any, **others: Any) -> Any:
    dtype = others.pop("dtype", None)
    if more and name in ("sum", "prod"):
        dtype, more = more[0], more[1:]
    is_held = dtype is None or (
        is_supported(np.dtype(dtype)) and np.can_cast(a.dtype, dtype, "same_kind")
    )
    is_ours = isinstance(a, Base) and is_held and not (more or others)
    return reduce(a, name, axis, dtype) if is_ours else NotImplemented


for _name in (*REDUCTIONS, "amin", "amax"):
    OVERRIDES[getattr(np, _name)] = partial(
        _numpy_reduction, _name[-3:] if "am" in _name else _name
    )
