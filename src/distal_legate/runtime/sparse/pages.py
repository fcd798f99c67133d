"""Vectors that take memory a page at a time, and give it back as soon as it has been read.

Entries pass from one list to the next as they are sorted and sent, and only one copy should be held
meanwhile. The allocator would keep what is freed, and NumPy's huge pages are all touched at once.
"""

import mmap
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from distal_legate.leaves.dense.records import address
from distal_legate.notation.dtypes import Array, DType
from distal_legate.notation.levels import coordinate_dtype
from distal_legate.storage.sparse.entries import EntryList

_LEAST_MAPPED = 1 << 15


class _Pages(mmap.mmap):
    """Told apart from a mapping of the user's, whose pages must be left alone."""


def zeros(length: int, dtype: DType, flags: int = 0) -> Array:
    if (size := length * dtype.itemsize) < _LEAST_MAPPED:
        return np.zeros(length, dtype)
    try:
        return np.ndarray(length, dtype, _Pages(-1, size, mmap.MAP_PRIVATE | flags))
    except OSError as error:
        raise MemoryError(f"There is no room for {size:,} bytes of entries: {error}") from None


def in_order(length: int, dtype: DType) -> Array:
    """Zeros that will be written from the start on, and so may take huge pages one by one."""
    vector = zeros(length, dtype)
    if isinstance(vector.base, _Pages):
        with suppress(OSError):  # the kernel has none
            vector.base.madvise(mmap.MADV_HUGEPAGE)
    return vector


def holding(values: Array, dtype: DType | None = None) -> Array:
    """A copy. Its pages are mapped in one call, and not by a fault each."""
    copy = zeros(len(values), dtype or values.dtype, mmap.MAP_POPULATE)
    copy[...] = values
    return copy


def copy_of(entries: EntryList, extents: Sequence[int] | None = None) -> EntryList:
    """Given their extents, the coordinates are made as narrow as those allow."""
    kinds = map(coordinate_dtype, extents) if extents else (x.dtype for x in entries.columns)
    return EntryList(list(map(holding, entries.columns, kinds)), holding(entries.values))


def release(part: Array) -> None:
    """Give back the whole pages of a part of such a vector. Any other array is left alone."""
    whole = part.base if isinstance(part.base, np.ndarray) else part
    if isinstance(whole.base, _Pages):
        start = address(part) - address(whole)
        first, end = start + -start % mmap.PAGESIZE, start + part.nbytes
        if (size := end - end % mmap.PAGESIZE - first) > 0:
            whole.base.madvise(mmap.MADV_DONTNEED, first, size)
