"""Makes sparse tensors from their entries."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distal_legate.notation.distribution import Distribution
from distal_legate.notation.formats import Format, economical, fitted
from distal_legate.tensor.creation import as_shape, tensor
from distal_legate.tensor.sparse import SparseTensor
from distal_legate.tensor.sparse_arrays import take_checked
from distal_legate.tensor.tensor import Tensor


def from_coordinates(
    coordinates: Sequence[Any],
    values: Any,
    shape: int | Sequence[int],
    *,
    format: Format | None = None,
    distribution: Distribution | None = None,
    name: str | None = None,
) -> Tensor:
    """A sparse tensor, from its values and an array of zero-based coordinates for each dimension.

    Entries may come in any order, and duplicates add up. The default format is compressed at every
    level, but dense at the first if most of its coordinates could be in use.
    """
    extents, values = as_shape(shape), np.asarray(values)
    if not extents:
        raise ValueError("A scalar has no coordinates, so the shape cannot be ().")
    is_dense = format is not None and not fitted(format, extents)
    levels = economical(extents, values.size) if format is None or is_dense else format
    result = SparseTensor(extents, values.dtype, levels, distribution, name)
    take_checked(result.contents, coordinates, values)
    return (
        tensor(result, format=format, distribution=distribution, name=name) if is_dense else result
    )
