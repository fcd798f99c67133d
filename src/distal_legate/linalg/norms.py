"""Norms of vectors and matrices. Those of tensors are recorded reductions, and gather nothing."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from distal_legate.arrays import statistics
from distal_legate.linalg import calls
from distal_legate.linalg.operands import floating, operand
from distal_legate.linalg.routes import computed
from distal_legate.tensor import reductions
from distal_legate.tensor.base import holding
from distal_legate.tensor.tensor import Tensor

Axes = int | tuple[int, ...] | None


def norm(x: Any, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Any:
    """The norm of vectors along one axis or of matrices along two, as `numpy.linalg.norm` gives it.

    With no axis and without `keepdims`, the result is a NumPy number.

    Example:
        >>> dl.linalg.norm(dl.tensor([[3.0, 4.0], [6.0, 8.0]]), axis=1).numpy()
        array([ 5., 10.])
    """
    if not isinstance(x, Tensor):
        return np.linalg.norm(x, ord, axis, keepdims)
    if axis is None and ord is None and not keepdims:
        return reductions.norm(x, 2)
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if len(axes) == 1 or (axis is None and ord is None):
        result = _of_vectors(x, 2 if ord is None else ord, axes)
    elif len(axes) == 2:
        result = _of_matrices(x, ord, *axes)
    else:
        raise ValueError(f"A norm is along one axis or two, not {len(axes)}.")
    return result.numpy()[()] if axis is None and not keepdims else _kept(result, axes, keepdims)


def vector_norm(x: Any, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Any:
    """The norm of order `ord` of the elements along these axes, or of all of them.

    Example:
        >>> float(dl.linalg.vector_norm(dl.tensor([3.0, -4.0]), ord=1))
        7.0
    """
    if not isinstance(x, Tensor):
        return np.linalg.vector_norm(x, axis=axis, keepdims=keepdims, ord=ord)
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    return _kept(_of_vectors(x, ord, axes), axes, keepdims)


def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    """The norm of each matrix: "fro", "nuc", or an order of 1, 2 or inf, or its negative.

    Example:
        >>> float(dl.linalg.matrix_norm(dl.ones((2, 2))))
        2.0
    """
    return norm(x, ord, (-2, -1), keepdims)


def reduced(x: Any, name: str, axes: Sequence[int]) -> Any:
    """Of an array or a tensor. A tensor gives a tensor, even if no axis is left."""
    if not isinstance(x, Tensor):
        return getattr(x, name)(axis=tuple(axes))
    if name == "max" and not x.size:  # the values are sizes, so the largest of none is 0
        name = "sum"
    return statistics.reduced(name, x, tuple(axes))


def _of_vectors(x: Tensor, order: Any, axes: tuple[int, ...]) -> Any:
    if not isinstance(order, Real):
        raise ValueError(f"The order of a vector's norm is a number, not {order!r}.")
    if len(axes) == x.ndim and order in (1, 2, math.inf):
        return holding(reductions.norm(x, float(order)))
    own = np.finfo(x.dtype).dtype if x.dtype.kind in "fc" else np.dtype(float)
    sizes, power = abs(x.astype(floating(x.dtype), copy=False)), float(order)
    if math.isinf(power):
        result = reduced(sizes, "max" if power > 0 else "min", axes)
    elif power == 0:
        result = reduced(sizes != 0, "sum", axes)
    elif power == 1:
        result = reduced(sizes, "sum", axes)
    elif power == 2:
        result = np.sqrt(reduced(sizes * sizes, "sum", axes))
    else:
        result = reduced(sizes**power, "sum", axes) ** (1 / power)
    return result.astype(own, copy=False)


def _of_matrices(x: Tensor, order: Any, rows: int, columns: int) -> Any:
    if order in (None, "fro", "f"):
        return _of_vectors(x, 2, (rows, columns))
    if order in (2, -2, "nuc"):
        values = computed(
            calls.svdvals(np.moveaxis(operand(x), (rows, columns), (-2, -1)), None, None)
        )
        return reduced(values[0], {2: "max", -2: "min", "nuc": "sum"}[order], (-1,))
    if order not in (1, -1, math.inf, -math.inf):
        raise ValueError(f'A matrix\'s norm is "fro", "nuc", ±1, ±2 or ±inf, not {order!r}.')
    summed, other = (rows, columns) if abs(order) == 1 else (columns, rows)
    sums = _of_vectors(x, 1, (summed,))
    return reduced(sums, "max" if order > 0 else "min", (other - 1 if other > summed else other,))


def _kept(result: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    return np.expand_dims(result, axes) if keepdims else result
