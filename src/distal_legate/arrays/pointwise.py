"""Functions of single elements that are not ufuncs. Each is written in those that are."""

from typing import Any

import numpy as np

from distal_legate.arrays.datatypes import astype
from distal_legate.arrays.dispatch import array_function, override
from distal_legate.arrays.operands import DeclinedError, as_tensor, dense, plain
from distal_legate.tensor.elementwise import elementwise
from distal_legate.tensor.operators import is_plain
from distal_legate.tensor.sparse_functions import of_elements
from distal_legate.tensor.tensor import Tensor


@array_function(np.real)
def real(x: Any, /) -> Any:
    """The real part, as a view."""
    return as_tensor(x).real


@array_function(np.imag)
def imag(x: Any, /) -> Any:
    """The imaginary part, as a view."""
    return as_tensor(x).imag


@array_function(np.angle)
def angle(z: Any, /, deg: bool = False) -> Any:
    """The argument of complex values."""
    z = plain(z)
    radians = np.arctan2(z.imag if z.dtype.kind == "c" else 0, z.real)
    return radians * (180 / np.pi) if deg else radians


@array_function(np.clip)
def clip(
    x: Any, /, min: Any = None, max: Any = None, *, a_min: Any = None, a_max: Any = None
) -> Any:
    """The values, limited to a range. None leaves an end open."""
    x, lo, hi = as_tensor(x), a_min if min is None else min, a_max if max is None else max
    if x.dtype.kind in "iu":  # as in NumPy, a Python integer may lie outside the type's range
        limits = np.iinfo(x.dtype)
        lo = None if type(lo) is int and lo <= limits.min else lo
        hi = None if type(hi) is int and hi >= limits.max else hi
    if lo is None and hi is None:
        return x.copy()
    keeps_zeros = all(map(np.isscalar, filter(_is_given, (lo, hi)))) and not np.clip(0, lo, hi)
    x = x if keeps_zeros else dense(x)
    x = x if lo is None else np.maximum(x, dense(lo))
    return x if hi is None else np.minimum(x, dense(hi))


def _is_given(x: Any) -> bool:
    return x is not None


@array_function(np.round, np.around, at_once=True)
def round(x: Any, /, decimals: int = 0) -> Any:
    """To this many decimals. A half goes to the even neighbour."""
    x = as_tensor(x)
    if x.dtype.kind == "b":
        raise DeclinedError
    if x.dtype.kind in "iu" and decimals >= 0:
        return x.copy()
    if not decimals:
        return np.rint(x)
    if x.dtype.kind == "c":
        result = plain(x).copy()
        result.real[...], result.imag[...] = (
            round(result.real, decimals),
            round(result.imag, decimals),
        )
        return result
    scale = 10.0 ** abs(decimals)
    rounded = np.rint(x * scale) / scale if decimals > 0 else np.rint(x / scale) * scale
    return astype(rounded, x.dtype, copy=False)


@array_function(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    """Where `abs(a - b) <= atol + rtol * abs(b)`, or the two are equal."""
    a, b, rtol, atol = map(dense, (a, b, rtol, atol))
    a = a if isinstance(b, Tensor) else as_tensor(a)
    b = astype(b, np.result_type(b.dtype, 1.0), copy=False) if isinstance(b, Tensor) else b * 1.0
    result = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return result | (np.isnan(a) & np.isnan(b)) if equal_nan else result


@array_function(np.nan_to_num, at_once=True)
def nan_to_num(x: Any, /, *, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    """With numbers in place of NaN and infinity: by default 0 and the largest."""
    x = dense(as_tensor(x))
    if x.dtype.kind == "c":
        result = plain(x).copy()
        for part in (result.real, result.imag):
            part[...] = nan_to_num(part, nan=nan, posinf=posinf, neginf=neginf)
        return result
    if x.dtype.kind != "f":
        return x.copy()
    new = np.nan_to_num(np.array([np.nan, np.inf, -np.inf], x.dtype), True, nan, posinf, neginf)
    return np.where(
        x != x, new[0], np.where(x == np.inf, new[1], np.where(x == -np.inf, new[2], x))
    )


def _where(condition: Any, if_true: Any, if_false: Any, /) -> Any:
    inputs = (condition, if_true, if_false)
    is_sparse = any(isinstance(x, Tensor) and x.format for x in inputs)
    if is_sparse and (result := of_elements(np.where, inputs)) is not None:
        return result
    result = elementwise(
        np.where, inputs if all(map(is_plain, inputs)) else list(map(dense, inputs))
    )
    return NotImplemented if result is None else result


def _copy_to(dst: Any, src: Any, *, where: Any = True) -> None:
    if not isinstance(dst, Tensor):
        raise DeclinedError
    dst[...] = src if where is True else np.where(where, src, dst)


override(np.where, _where)
override(np.copyto, _copy_to)
