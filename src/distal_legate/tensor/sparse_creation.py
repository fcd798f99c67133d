"""Makes sparse tensors from their entries."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from distal_legate.notation.distribution import Distribution
from distal_legate.notation.dtypes import DType
from distal_legate.notation.formats import Format, economical, fitted
from distal_legate.runtime import agreement, collectives, exchange
from distal_legate.runtime.sparse import SparseContents
from distal_legate.storage.sparse.entries import EntryList
from distal_legate.tensor.creation import as_shape, tensor
from distal_legate.tensor.sparse import SparseTensor
from distal_legate.tensor.sparse_arrays import checked_entries, take_checked
from distal_legate.tensor.tensor import Tensor


def from_coordinates(
    coordinates: Sequence[Any],
    values: Any,
    shape: int | Sequence[int],
    *,
    format: Format | None = None,
    distribution: Distribution | None = None,
    name: str | None = None,
    local: bool = False,
) -> Tensor:
    """A sparse tensor, from its values and an array of zero-based coordinates for each dimension.

    Entries may come in any order, and duplicates add up.

    Args:
        format: By default it is compressed at every level, but dense at the first if most of its
            coordinates could be in use.
        local: Whether each rank gives its own entries, of any part of the tensor. Otherwise all
            ranks give all of them.

    Example:
        >>> dl.from_coordinates([[0, 1, 0], [2, 0, 2]], [1.0, 2.0, 3.0], (2, 3)).numpy()
        array([[0., 0., 4.],
               [2., 0., 0.]])
    """
    if not (extents := as_shape(shape)):
        raise ValueError("A scalar has no coordinates, so the shape cannot be ().")
    if local:
        agreement.check_same("The shape, format or distribution", (extents, format, distribution))
    with exchange.failing_together():
        entries = checked_entries(extents, coordinates, values)
    count, dtype = _count_and_dtype(entries) if local else (len(entries), entries.values.dtype)

    def take(contents: SparseContents) -> None:
        if local:
            contents.take_parts([entries])
        else:
            take_checked(contents, entries.columns, entries.values)

    return of_entries(take, count, extents, dtype, format, distribution, name)


def of_entries(
    take: Callable[[SparseContents], object],
    count: int,
    shape: tuple[int, ...],
    dtype: DType,
    format: Format | None,
    distribution: Distribution | None,
    name: str | None,
) -> Tensor:
    """A tensor in any format, given a function that puts `count` entries in sparse contents."""
    is_dense = format is not None and not fitted(format, shape)
    levels = economical(shape, count) if format is None or is_dense else format
    result = SparseTensor(shape, dtype, levels, distribution, name)
    take(result.contents)
    return (
        tensor(result, format=format, distribution=distribution, name=name) if is_dense else result
    )


def _count_and_dtype(own: EntryList) -> tuple[int, DType]:
    """Of all ranks' entries. An empty list has no type of its own."""
    given = collectives.all_gather("counting entries", (len(own), own.values.dtype))
    dtypes = [dtype for count, dtype in given if count] or [given[0][1]]
    return sum(count for count, _ in given), np.result_type(*dtypes)
