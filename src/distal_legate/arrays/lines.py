"""Running totals and sorting. Each line along the axis is done whole, by one point."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from distal_legate.arrays.dispatch import Function, array_function
from distal_legate.arrays.joining import concatenate, pad
from distal_legate.arrays.operands import blank, held_type, plain
from distal_legate.arrays.positions import BLOCK, POSITION, blocks
from distal_legate.arrays.shapes import ravel
from distal_legate.arrays.statistics import total_type
from distal_legate.leaves.elementwise import lines
from distal_legate.notation.dtypes import DType
from distal_legate.runtime import config
from distal_legate.tensor import statements
from distal_legate.tensor.base import note_gathered


def _by_lines(function: Function, x: Any, axis: int, dtype: DType, *settings: Any) -> Any:
    result = blank(x.shape, dtype, x)
    if x.size:
        _write_lines(lines.Lines(function, settings, axis), result, x)
    else:
        result[...] = 0
    return result


def _write_lines(body: lines.Lines, result: Any, x: Any) -> None:
    source = statements.whole(x)
    if arrays := statements.tiny_arrays(result, x):
        body.run(*arrays)
    else:
        statements.assign_by(body, statements.whole(result), source, [source.indices[body.axis]])


def _is_one_line(x: Any, axis: int) -> bool:
    return x.size == x.shape[axis]


def accumulated(operator: np.ufunc, x: Any, axis: int | None, dtype: DTypeLike | None) -> Any:
    x = plain(x)
    x, axis = (
        (ravel(x), 0) if axis is None or not x.ndim else (x, normalize_axis_index(axis, x.ndim))
    )
    kind = total_type("sum", x.dtype) if dtype is None else held_type(dtype)
    if _is_one_line(x, axis):
        if operator is not np.add:  # a block of a product can overflow, where the whole does not
            note_gathered("A running product of a vector", x)
        elif config.rank_count() > 1 and x.size > BLOCK:
            return _sums_in_blocks(ravel(x), kind).reshape(x.shape)
    return _by_lines(lines.accumulate, x, axis, kind, operator)


def _sums_in_blocks(x: Any, dtype: DType) -> Any:
    """Each block's own running sums, plus the total of the blocks before it."""
    result, parts = blank(x.shape, dtype, x), blocks(x.size)
    sums = [part.of(result, 0) for part in parts]
    for part, own in zip(parts, sums, strict=True):
        if part.length == 1:  # in a statement, a view has no axes of extent 1
            own[...] = part.of(x, 0).astype(dtype)
        else:
            _write_lines(lines.Lines(lines.accumulate, (np.add,), -1), own, part.of(x, 0))
    totals = concatenate([np.zeros(1, dtype), *(own[:, -1] for own in sums)])
    before = accumulated(np.add, totals, 0, dtype)[:, None]
    for part, own in zip(parts, sums, strict=True):
        np.add(own, before[part.start // BLOCK :][: part.rows], out=own)
    return result


@array_function(np.cumsum)
def cumsum(x: Any, /, axis: int | None = None, dtype: DTypeLike | None = None) -> Any:
    """The running sums along an axis, or of all elements in C order."""
    return accumulated(np.add, x, axis, dtype)


@array_function(np.cumprod)
def cumprod(x: Any, /, axis: int | None = None, dtype: DTypeLike | None = None) -> Any:
    """The running products along an axis, or of all elements in C order."""
    return accumulated(np.multiply, x, axis, dtype)


def _cumulative(original: Function, operator: np.ufunc) -> Function:
    def function(
        x: Any,
        /,
        *,
        axis: int | None = None,
        dtype: DTypeLike | None = None,
        include_initial: bool = False,
    ) -> Any:
        if axis is None and np.ndim(x) > 1:
            raise ValueError(f"{original.__name__} needs an axis, since {x} has several.")
        result = accumulated(operator, x, axis, dtype)
        if not include_initial:
            return result
        widths = [(int(at == (axis or 0) % result.ndim), 0) for at in range(result.ndim)]
        return pad(result, widths, constant_values=operator.identity)

    function.__name__ = function.__qualname__ = original.__name__
    function.__doc__ = f"As `numpy.{original.__name__}`."
    return array_function(original)(function)


cumulative_sum = _cumulative(np.cumulative_sum, np.add)
cumulative_prod = _cumulative(np.cumulative_prod, np.multiply)


def _sorted(function: Function, x: Any, axis: int | None, *settings: bool) -> Any:
    x = plain(x)
    is_flat = axis is None or (function is lines.argsort and not x.ndim)
    x, axis = (ravel(x), 0) if is_flat else (x, normalize_axis_index(axis, x.ndim))  # type: ignore[arg-type]
    if _is_one_line(x, axis):
        note_gathered("Sorting a vector", x)
    return _by_lines(function, x, axis, x.dtype if function is lines.sort else POSITION, *settings)


@array_function(np.sort)
def sort(
    x: Any,
    /,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> Any:
    """The values in order along an axis. NaN counts as the largest."""
    # Equal values can be told apart only by the signs of zeros, which NumPy's default ignores.
    return _sorted(lines.sort, x, axis, kind in ("stable", "mergesort"), bool(descending))


@array_function(np.argsort)
def argsort(
    x: Any,
    /,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> Any:
    """The positions that put the values in order. Equal values keep theirs, unless not `stable`."""
    return _sorted(
        lines.argsort,
        x,
        axis,
        stable is not False and kind in (None, "stable", "mergesort"),
        bool(descending),
    )
