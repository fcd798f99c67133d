"""What sparse files have in common: a list of entries, and the types of their values."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from distal_legate.notation.dtypes import DType
from distal_legate.runtime import collectives
from distal_legate.storage.sparse.entries import EntryList

#: The largest extent, and so the largest coordinate in a file.
LARGEST = 2**63 - 1


class Entries(NamedTuple):
    """A rank's share of a file's entries. Coordinates count from 0, and duplicates add up."""

    #: Each is freed as it is used, so nothing else may hold them.
    parts: list[EntryList]
    shape: tuple[int, ...]
    #: It holds the values of all parts, whatever their own types.
    dtype: DType
    #: Whether the file lists a dense array, so that no element comes twice.
    is_dense: bool = False


def nonzeros_of(block: NDArray[Any], box: Sequence[slice]) -> EntryList:
    """All that is not a plain zero, in a box of a dense tensor: -0.0 is kept."""
    kept = block != 0
    if block.dtype.kind in "fc":
        kept |= np.signbit(block.real) | np.signbit(block.imag)
    return EntryList([x + at.start for x, at in zip(kept.nonzero(), box, strict=True)], block[kept])


def common_dtype(values: Iterable[NDArray[Any]], wide: DType, noted: DType | None) -> DType:
    """The noted type, if all ranks' values could be narrowed to it."""
    narrow = narrowed(np.zeros(0, wide), noted).dtype
    fits = all(narrowed(one, noted).dtype == narrow for one in values)
    return narrow if all(collectives.all_gather("reading a file", fits)) else wide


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
