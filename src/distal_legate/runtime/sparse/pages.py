"""Vectors that take memory a page at a time, and give it back as soon as it has been read.

Entries pass from one list to the next as they are sorted and sent, and only one copy should be held
meanwhile. The allocator would keep what is freed, and NumPy's huge pages are all touched at once.
"""

import mmap
from collections.abc import Sequence

import numpy as np

from distal_legate.leaves.dense.records import address
from distal_legate.notation.dtypes import Array, DType
from distal_legate.notation.levels import coordinate_dtype
from distal_legate.storage.sparse.entries import EntryList

_LEAST_MAPPED = 1 << 15


class _Pages(mmap.mmap):
    """Told apart from a mapping of the user's, whose pages must be left alone."""


def zeros(length: int, dtype: DType) -> Array:
    if (size := length * dtype.itemsize) < _LEAST_MAPPED:
        return np.zeros(length, dtype)
    try:
        return np.ndarray(length, dtype, _Pages(-1, size, mmap.MAP_PRIVATE))
    except OSError as error:
        raise MemoryError(f"There is no room for {size:,} bytes of entries: {error}") from None


def copy_of(entries: EntryList, extents: Sequence[int] | None = None) -> EntryList:
    """Given their extents, the coordinates are made as narrow as those allow."""
    kinds = map(coordinate_dtype, extents) if extents else (x.dtype for x in entries.columns)
    copies = []
    for array, dtype in zip(entries.arrays, (*kinds, entries.values.dtype), strict=True):
        copies.append(zeros(len(array), dtype))
        copies[-1][...] = array
    return EntryList(copies[:-1], copies[-1])


def release(part: Array) -> None:
    """Give back the whole pages of a part of such a vector. Any other array is left alone."""
    whole = part.base if isinstance(part.base, np.ndarray) else part
    if isinstance(whole.base, _Pages):
        start = address(part) - address(whole)
        first, end = start + -start % mmap.PAGESIZE, start + part.nbytes
        if (size := end - end % mmap.PAGESIZE - first) > 0:
            whole.base.madvise(mmap.MADV_DONTNEED, first, size)
