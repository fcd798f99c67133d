"""What sparse files have in common: a list of entries, and the types of their values."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from distal_legate.notation.dtypes import DType

#: The largest extent, and so the largest coordinate in a file.
LARGEST = 2**63 - 1


class Entries(NamedTuple):
    """One array of zero-based coordinates for each dimension. Duplicates add up."""

    coordinates: Sequence[NDArray[Any]]
    values: NDArray[Any]
    shape: tuple[int, ...]

    @classmethod
    def of_dense(cls, array: NDArray[Any]) -> "Entries":
        """All that is not a plain zero: -0.0 is kept."""
        kept = array != 0
        if array.dtype.kind in "fc":
            kept |= np.signbit(array.real) | np.signbit(array.imag)
        return cls(np.nonzero(kept), array[kept], array.shape)


def widest(dtype: DType) -> DType:
    """The type in which values are written, so that a reader of doubles gets them exactly."""
    if dtype == np.uint64:
        return dtype
    return np.dtype({"f": np.float64, "c": np.complex128}.get(dtype.kind, np.int64))


def narrowed(values: NDArray[Any], dtype: DType | None) -> NDArray[Any]:
    """The values in the noted type, unless that would change one."""
    if dtype is None or dtype == values.dtype:
        return values
    if widest(dtype) != values.dtype and (dtype.name, values.dtype.name) != ("uint64", "int64"):
        return values
    with np.errstate(all="ignore"):
        narrow = values.astype(dtype)
    return narrow if np.array_equal(narrow, values, equal_nan=True) else values
