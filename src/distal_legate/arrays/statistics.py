"""Reductions along axes, and what is made of them: moments, counts, comparisons, places."""

import builtins
import math
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from distal_legate.arrays.datatypes import astype
from distal_legate.arrays.dispatch import Function, array_function, override
from distal_legate.arrays.operands import as_tensor, axes_of, dense, held_type
from distal_legate.arrays.pointwise import isclose
from distal_legate.notation.dtypes import DType, working_dtype
from distal_legate.tensor import reductions
from distal_legate.tensor.tensor import Tensor


@cache
def total_type(name: str, dtype: DType) -> DType:
    """What NumPy's method of this name gives for these values."""
    return np.dtype(getattr(np.ones(1, dtype), name)().dtype)


def _prepared(name: str, x: Any, dtype: DTypeLike | None) -> tuple[Any, DType]:
    """The values, in a type that the reduction's own can take, and that type."""
    x = as_tensor(x)
    if dtype is None:
        return x, total_type(name, x.dtype)
    kind = held_type(dtype)
    return x if np.can_cast(x.dtype, kind, "same_kind") else astype(x, kind), kind


def reduced(
    name: str, x: Any, axis: Any = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Any:
    x, kind = _prepared(name, x, dtype)
    axes = axes_of(x, axis)
    if name in ("min", "max") and not builtins.all(x.shape[at] for at in axes):
        raise ValueError(f"{x} has no elements, so it has no {name}.")
    return reductions.reduced(x, name, axes, kind, keepdims=keepdims)


def _for_numpy(
    name: str, x: Any, axis: Any = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Any:
    if dtype is not None or not isinstance(x, Tensor):
        x, dtype = _prepared(name, x, dtype)
    return reductions.reduce(x, name, axis, dtype, keepdims=keepdims)


def _reduction(name: str, *aliases: Function) -> Function:
    """The namespace's gives a tensor in any case, and so leaves the program pending."""

    def with_type(reduce: Function) -> Function:
        return partial(reduce, name)

    def without_type(reduce: Function) -> Function:
        return lambda x, /, axis=None, *, keepdims=False: reduce(name, x, axis, keepdims=keepdims)

    form = with_type if name in ("sum", "prod") else without_type
    function = array_function(getattr(np, name))(form(reduced))
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"As `numpy.{name}`, but the result is a tensor even if it has no axes."
    for original in (getattr(np, name), *aliases):
        override(original, form(_for_numpy))
    return function


sum, prod, any, all = map(_reduction, ("sum", "prod", "any", "all"))
min, max = _reduction("min", np.amin), _reduction("max", np.amax)


def _count(x: Any, axes: Sequence[int]) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def _inexact(x: Any, dtype: DTypeLike | None) -> DType:
    own = x.dtype if x.dtype.kind in "fc" else np.dtype(float)
    return own if dtype is None else held_type(dtype)


@array_function(np.mean, at_once=True, gives_number=True)
def mean(
    x: Any, /, axis: Any = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Any:
    """The arithmetic mean."""
    x = as_tensor(x)
    axes, kind = axes_of(x, axis), _inexact(x, dtype)
    total = reduced("sum", x, axes, working_dtype(kind), keepdims=keepdims)
    count = _count(x, axes)
    return astype((total if count else dense(total)) / float(count), kind, copy=False)


@array_function(np.var, at_once=True, gives_number=True)
def var(
    x: Any,
    /,
    axis: Any = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: float = 0,
    correction: float | None = None,
    keepdims: bool = False,
) -> Any:
    """The variance: the squares about the mean, over their count less `ddof` or `correction`."""
    if ddof and correction is not None:
        raise ValueError("Give ddof or correction, which mean the same, and not both.")
    x = dense(as_tensor(x))
    axes, kind = axes_of(x, axis), _inexact(x, dtype)
    away = x - mean(
        x,
        axes,
        np.result_type(working_dtype(kind), 1j if x.dtype.kind == "c" else 1),
        keepdims=True,
    )
    squares = np.square(abs(away) if away.dtype.kind == "c" else away)
    del away  # so that it is not stored
    freedom = builtins.max(_count(x, axes) - (ddof or correction or 0), 0)
    result = reduced("sum", squares, axes, keepdims=keepdims) / float(freedom)
    return astype(result, np.finfo(kind).dtype if dtype is None else kind, copy=False)


@array_function(np.std, at_once=True, gives_number=True)
def std(
    x: Any,
    /,
    axis: Any = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: float = 0,
    correction: float | None = None,
    keepdims: bool = False,
) -> Any:
    """The standard deviation, with the arguments of `var`."""
    return np.sqrt(var(x, axis, dtype, ddof=ddof, correction=correction, keepdims=keepdims))


@array_function(np.count_nonzero, at_once=True, gives_number=True)
def count_nonzero(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Any:
    """How many elements are not zero."""
    return reduced("sum", astype(as_tensor(x), bool, copy=False), axis, keepdims=keepdims)


@array_function(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> bool:
    """Whether all elements are `isclose`, as a Python boolean."""
    return bool(reduced("all", isclose(a, b, rtol, atol, equal_nan)))


@array_function(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    """Whether the shapes and all elements are equal, as a Python boolean."""
    a, b = as_tensor(a1), as_tensor(a2)
    if a.shape != b.shape:
        return False
    a, b = dense(a), dense(b)
    return bool(reduced("all", (a == b) | (np.isnan(a) & np.isnan(b)) if equal_nan else a == b))
