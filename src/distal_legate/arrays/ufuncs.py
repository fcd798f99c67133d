"""Ufuncs on tensors beyond a plain call: their keywords, their methods and two results."""

from typing import Any

import numpy as np

from distal_legate.arrays.assigning import assign
from distal_legate.arrays.datatypes import astype
from distal_legate.arrays.dispatch import override
from distal_legate.arrays.lines import accumulated
from distal_legate.arrays.operands import DeclinedError, as_tensor, dense, held_type, plain
from distal_legate.notation.expression import REDUCTIONS
from distal_legate.tensor.tensor import Tensor

_REDUCTIONS = {one.operator: name for name, one in REDUCTIONS.items() if not one.is_logical}
_REDUCTIONS |= {np.logical_or: "any", np.logical_and: "all"}


def _call(
    function: np.ufunc,
    /,
    *inputs: Any,
    into: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
    order: Any = "K",
    subok: bool = True,
) -> Any:
    if function is np.divmod and into is None and dtype is None:
        return np.floor_divide(*inputs), np.remainder(*inputs)
    if function.nout != 1 or function.signature or not isinstance(into, Tensor | None):
        raise DeclinedError
    operands = list(map(dense, inputs))
    given = (type(x) if type(x) in (int, float, complex) else np.result_type(x) for x in operands)
    *types, kind = function.resolve_dtypes(
        (*given, None if into is None else into.dtype),
        signature=(*[None] * function.nin, None if dtype is None else np.dtype(dtype)),
        casting=casting,
    )
    held_type(kind)
    pairs = zip(operands, map(held_type, types), strict=True)
    result = as_tensor(
        function(
            *(
                astype(x, own, copy=False) if isinstance(x, Tensor) else np.array(x).astype(own)[()]
                for x, own in pairs
            )
        )
    )
    if into is None:
        return result if where is True else np.where(where, result, kind.type(0))
    result = astype(result, into.dtype, copy=False)
    into[...] = result if where is True else np.where(where, result, into)
    return into


def _reduce(
    function: np.ufunc, x: Any, /, axis: Any = 0, dtype: Any = None, *, keepdims: bool = False
) -> Any:
    if function not in _REDUCTIONS or (dtype is not None and function not in (np.add, np.multiply)):
        raise DeclinedError
    typed = {} if dtype is None else {"dtype": dtype}
    return getattr(np, _REDUCTIONS[function])(
        x, axis if np.ndim(x) else None, keepdims=keepdims, **typed
    )


def _accumulate(function: np.ufunc, x: Any, /, axis: int = 0, dtype: Any = None) -> Any:
    if function not in (np.add, np.multiply) or axis is None or not np.ndim(x):
        raise DeclinedError
    return accumulated(function, x, axis, dtype)


def _outer(function: np.ufunc, a: Any, b: Any, /, *, dtype: Any = None) -> Any:
    a, b = plain(a), plain(b)
    return function(a[(..., *[None] * b.ndim)], b, dtype=dtype)


def _at(function: np.ufunc, x: Any, key: Any, value: Any = None, /) -> None:
    if not isinstance(x, Tensor):
        raise DeclinedError
    if function is not np.add:
        raise TypeError(f"{function.__name__}.at cannot change a tensor, and add.at can.")
    assign(x, key, value, adds=True)


override(np.ufunc.__call__, _call)
override(np.ufunc.reduce, _reduce)
override(np.ufunc.accumulate, _accumulate)
override(np.ufunc.outer, _outer)
override(np.ufunc.at, _at)
