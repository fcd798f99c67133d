"""Applies a user's function to every element, a slab of the stored values at a time."""

import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from distal_legate.leaves.dense.blas_threads import one_thread
from distal_legate.leaves.elementwise.slabs import slabs
from distal_legate.notation.dtypes import Array, DType, storable
from distal_legate.notation.symmetry import Symmetric, has_sign
from distal_legate.planning.launches import Mode
from distal_legate.runtime import agreement, exchange
from distal_legate.runtime.contents import Contents
from distal_legate.runtime.sparse import Vector
from distal_legate.tensor.pairs import interface as pairs
from distal_legate.tensor.statements import copy_into
from distal_legate.tensor.stored import is_antisymmetric, stored_values

Function: TypeAlias = Callable[[Array], Any]

_SLAB = 1 << 16
#: On this many values of each tile, the ranks compare what their functions give.
_SAMPLES = 64
#: NumPy's vectorised functions may differ by this many roundings between x and -x.
_ROUNDINGS = 4


def mapped(tensor: Any, function: Function) -> Any:
    if not callable(function):
        raise TypeError(f"map takes a function, not {function!r}.")
    agreement.check_same_function("The function of map", function)
    # The function is tried on a value that the tensor has, since it may refuse others.
    sample = np.zeros(2, tensor.dtype)
    if tensor.size and not tensor.format:
        sample = pairs.read(tensor, [0, 0])
    with exchange.failing_together():
        function = _on_arrays(function, tensor.dtype)
        first = _applied(function, sample)
        dtype = storable(first.dtype)
    agreement.check_same("What the function returns", dtype, first)
    if tensor.format:
        return _sparse(tensor, function, first[0], dtype)
    if is_antisymmetric(tensor):
        tensor = _without_lost_signs(tensor, function, first[0])
    result = type(tensor)(tensor.shape, dtype, tensor.distribution, None, tensor.symmetry)
    _fill(result.contents, function, tensor.contents)
    return result


def _sparse(tensor: Any, function: Function, at_zero: Any, dtype: DType) -> Any:
    if at_zero != 0:
        raise ValueError(
            f"The function maps 0 to {at_zero}, which would make a sparse tensor dense. "
            "Map its .dense() instead."
        )
    result = type(tensor)(tensor.shape, dtype, tensor.format, tensor.distribution)
    _fill(values := Vector(tensor.nnz, dtype), function, stored_values(tensor))
    result.contents.take(tensor.contents.pattern, values)
    return result


def _without_lost_signs(tensor: Any, function: Function, at_zero: Any) -> Any:
    """A tensor that has the result's symmetry, and the same image under the function."""
    is_odd, is_even = [at_zero == 0 and has_sign(at_zero.dtype)], [True]

    def parity(tile: Array, lo: tuple[int, ...]) -> None:
        for slab, _ in slabs(tile, lo, _SLAB):
            values, images = _applied(function, slab), _applied(function, -slab)
            is_odd.append(is_odd[0] and _are_close(-values, images))
            is_even.append(_are_close(values, images))

    tensor.contents.visit(Mode.READ, parity)
    odd, even = np.all(exchange.all_gather((all(is_odd), all(is_even))), axis=0)
    if odd:
        return tensor
    groups = [Symmetric(*group.axes) for group in tensor.symmetry if even or group.sign > 0]
    wider = type(tensor)(tensor.shape, tensor.dtype, tensor.distribution, None, groups)
    copy_into(wider, tensor, unproven=())
    return wider


def _are_close(a: Array, b: Array) -> bool:
    if a.dtype.kind not in "fc":
        return np.array_equal(a, b)
    with np.errstate(all="ignore"):
        return np.allclose(a, b, _ROUNDINGS * np.finfo(a.dtype).eps, 0, equal_nan=True)


def _fill(result: Contents, function: Function, source: Contents) -> None:
    dtype, seen = result.dtype, []

    def map(tile: Array, out: Array) -> None:
        origin = (0,) * tile.ndim
        seen.append(tile.flat[:: -(-tile.size // _SAMPLES)])
        both = zip(slabs(tile, origin, _SLAB), slabs(out, origin, _SLAB), strict=True)
        for (slab, _), (into, _) in both:
            values = _applied(function, slab)
            if not np.can_cast(values.dtype, dtype):
                raise TypeError(
                    f"The function gave {dtype} at first and then {values.dtype}. It must return "
                    "one type."
                )
            into[...] = values.reshape(into.shape)

    source.visit_with(result, Mode.WRITE, map)
    if exchange.rank_count() > 1:
        _check_same_on(function, np.concatenate([np.zeros(0, source.dtype), *seen]))


def _check_same_on(function: Function, own_samples: Array) -> None:
    """One function may still ask for the rank, or the time. All try it on all ranks' values."""
    samples = np.concatenate(exchange.all_gather(own_samples, "trying the function of map"))
    if samples.size:
        with exchange.failing_together():
            images = _applied(function, samples)
        agreement.check_same("What the function returns", images.dtype, images)


def _applied(function: Function, values: Array) -> Array:
    """The function gets a vector of its own, so it may change it, and Numba compiles it once."""
    with np.errstate(all="ignore"), one_thread():
        result = np.asarray(function(values.flatten()))
    if result.shape != (values.size,):
        raise ValueError(
            f"The function must return one value for each that it is given. For {values.size} "
            f"it returned the shape {result.shape}."
        )
    return result


def _on_arrays(function: Function, dtype: DType) -> Function:
    """Numba takes long to import, and whoever has a function of it has done so."""
    extending = sys.modules.get("numba.extending")
    return _vectorized(function, dtype) if extending and extending.is_jitted(function) else function


@lru_cache(maxsize=64)
def _vectorized(function: Function, dtype: DType) -> Function:
    """A jitted function of one number as a ufunc. Any other is taken to work on arrays."""
    import numba

    ufunc = numba.vectorize(lambda x: function(x))  # noqa: PLW0108 (it takes no jitted function)
    try:
        ufunc.add((numba.from_dtype(dtype),))
    except numba.core.errors.NumbaError:
        return function
    return ufunc
