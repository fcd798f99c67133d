"""Functions whose results are made of copies of their operands' parts."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from distal_legate.arrays.dispatch import array_function
from distal_legate.arrays.operands import (
    DeclinedError,
    along,
    as_tensor,
    blank,
    held_type,
    plain,
)
from distal_legate.arrays.shapes import atleast_1d, atleast_2d, broadcast_to, expand_dims, ravel
from distal_legate.tensor import statements, views
from distal_legate.tensor.creation import as_shape, zeros
from distal_legate.tensor.sparse import check_dense


def _put(result: Any, key: tuple[Any, ...], source: Any) -> None:
    statements.copy_into(views.indexed(result, key), source)


@array_function(np.concatenate, at_once=True)
def concatenate(arrays: Any, /, axis: int | None = 0, *, dtype: DTypeLike | None = None) -> Any:
    """Join tensors along an axis that they have. With None, they are taken as vectors."""
    parts = list(map(as_tensor, arrays))
    if axis is None:
        parts, axis = list(map(ravel, parts)), 0
    # NumPy itself gives the shape, the type and the errors, on arrays with no memory.
    shape = np.concatenate([np.empty(x.shape, np.dtype([])) for x in parts], axis).shape
    kind = held_type(np.concatenate([np.empty(0, x.dtype) for x in parts], dtype=dtype).dtype)
    check_dense(shape, *parts)
    result, axis, start = blank(shape, kind), axis % len(shape), 0
    for x in parts:
        _put(result, along(axis, slice(start, start + x.shape[axis])), x)
        start += x.shape[axis]
    return result


@array_function(np.stack, at_once=True)
def stack(arrays: Any, /, axis: int = 0, *, dtype: DTypeLike | None = None) -> Any:
    """Join tensors of one shape along a new axis."""
    parts = list(map(as_tensor, arrays))
    if len({x.shape for x in parts}) != 1:
        raise ValueError(f"stack takes tensors of one shape, not {[x.shape for x in parts]}.")
    return concatenate([expand_dims(x, operator.index(axis)) for x in parts], axis, dtype=dtype)


@array_function(np.vstack, at_once=True)
def vstack(arrays: Any, /, *, dtype: DTypeLike | None = None) -> Any:
    """Join along the first axis. A vector is one row."""
    return concatenate([atleast_2d(as_tensor(x)) for x in arrays], dtype=dtype)


@array_function(np.hstack, at_once=True)
def hstack(arrays: Any, /, *, dtype: DTypeLike | None = None) -> Any:
    """Join along the second axis, or vectors along their only one."""
    parts = [atleast_1d(as_tensor(x)) for x in arrays]
    return concatenate(parts, 0 if parts and parts[0].ndim == 1 else 1, dtype=dtype)


@array_function(np.roll, at_once=True)
def roll(x: Any, /, shift: Any, axis: Any = None) -> Any:
    """Move the elements along axes. Those that leave at the end come in at the start."""
    x = plain(x)
    if axis is None:
        return roll(ravel(x), shift, 0).reshape(x.shape)
    shifts = [0] * x.ndim
    for count, at in np.broadcast(shift, axis):
        shifts[normalize_axis_index(at, x.ndim)] += int(count)
    result = blank(x.shape, x.dtype, x)
    for moves in itertools.product(*map(_rolled, shifts, x.shape)):
        into, source = (tuple(move[side] for move in moves) for side in (0, 1))
        _put(result, into, views.indexed(x, source))
    return result


def _rolled(shift: int, extent: int) -> list[tuple[slice, slice]]:
    """Where each part of an axis goes, and where it comes from."""
    if not (shift := shift % max(extent, 1)):
        return [(slice(None), slice(None))]
    return [(slice(shift, None), slice(-shift)), (slice(shift), slice(-shift, None))]


@array_function(np.tile)
def tile(x: Any, reps: Any, /) -> Any:
    """The whole tensor, several times along each axis."""
    x, counts = as_tensor(x), as_shape(reps)
    shape = (1,) * (len(counts) - x.ndim) + x.shape
    counts = (1,) * (x.ndim - len(counts)) + counts
    check_dense(tuple(map(operator.mul, counts, shape)), x)
    return _interleaved(plain(x), (1,) * len(shape), shape, counts, shape)


def repeated(x: Any, count: int, axis: int) -> Any:
    """Each element this many times in a row, along an axis."""
    once = (1,) * x.ndim
    counts = (*once[:axis], count, *once[axis + 1 :])
    check_dense(tuple(map(operator.mul, counts, x.shape)), x)
    return _interleaved(plain(x), x.shape, once, x.shape, counts)


def _interleaved(x: Any, *shapes: Sequence[int]) -> Any:
    """Each axis is a pair, outer and inner: the first two shapes are broadcast to the other two."""
    spread = broadcast_to(x.reshape(paired(*shapes[:2])), paired(*shapes[2:]))
    return spread.copy().reshape(tuple(map(operator.mul, *shapes[2:])))


def paired(outer: Sequence[int], inner: Sequence[int]) -> tuple[int, ...]:
    return tuple(itertools.chain(*zip(outer, inner, strict=True)))


@array_function(np.pad)
def pad(x: Any, /, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    """With constants before and after each axis. NumPy's other modes gather."""
    if mode != "constant" or isinstance(pad_width, dict):
        raise DeclinedError
    x = as_tensor(x)
    if (widths := np.asarray(pad_width)).dtype.kind not in "iu":
        raise TypeError(f"pad_width is made of whole numbers, not {pad_width!r}.")
    if (widths < 0).any():
        raise ValueError(f"pad_width cannot be negative, as it is in {pad_width!r}.")
    ends = np.broadcast_to(widths, (x.ndim, 2)).tolist()
    values = np.broadcast_to(np.asarray(constant_values).astype(x.dtype), (x.ndim, 2))
    shape = tuple(n + sum(pair) for n, pair in zip(x.shape, ends, strict=True))
    check_dense(shape, x)
    result = blank(zeros(shape).shape, x.dtype)
    inner = tuple(slice(before, before + n) for n, (before, _) in zip(x.shape, ends, strict=True))
    _put(result, inner, x)
    for axis, part in enumerate(inner):
        for edge, value in zip(
            (slice(part.start), slice(part.stop, None)), values[axis], strict=True
        ):
            if any(value.tobytes()) and (border := result[along(axis, edge)]).size:
                border[...] = value
    return result


@array_function(np.diff)
def diff(x: Any, /, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    """The difference of each element from the one before it, taken `n` times."""
    if n < 0:
        raise ValueError(f"diff is taken 0 or more times, not {n}.")
    x = plain(x)
    axis = normalize_axis_index(axis, x.ndim)
    if n and (prepend is not None or append is not None):
        edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        parts = [as_tensor(part) for part in (prepend, x, append) if part is not None]
        x = concatenate([part if part.ndim else broadcast_to(part, edge) for part in parts], axis)
    difference = np.not_equal if x.dtype.kind == "b" else np.subtract
    for _ in range(n):
        x = difference(x[along(axis, slice(1, None))], x[along(axis, slice(-1))])
    return x
