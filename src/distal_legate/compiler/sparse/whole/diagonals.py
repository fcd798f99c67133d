"""Puts a matrix that is stored by diagonals into compressed rows."""

import numpy as np

from distal_legate.compiler.sparse.whole.entries import Entries, index_dtype
from distal_legate.leaves.dense.records import address
from distal_legate.leaves.sparse.whole.structure import DiagonalsRecord
from distal_legate.notation.dtypes import Array
from distal_legate.notation.formats import economical
from distal_legate.runtime import recycling
from distal_legate.runtime.sparse.cores import UnsuitedError, cores_for, kernel_for

#: The kernel tries every diagonal in every row, which must find a value in one of this many.
_TRIES_PER_VALUE = 8


def from_diagonals(shape: tuple[int, ...], offsets: Array, data: Array) -> Entries:
    """`data[n, j]` is at column j and row `j - offsets[n]`. Its rows are contiguous."""
    rows, columns, order = shape[0], min(shape[1], data.shape[1]), np.argsort(offsets)
    offsets = offsets[order].astype(np.int64).clip(-rows, columns)
    most = int(((offsets + rows).clip(0, columns) - offsets.clip(0)).sum())
    if (
        rows * len(offsets) > _TRIES_PER_VALUE * most
        or not economical(shape, most).levels[0].is_full
    ):
        raise UnsuitedError
    kind, pieces = index_dtype(*shape, most), cores_for(most)
    lengths = ((rows + 1, kind), (most, kind), (most, data.dtype))
    (pos, crd, values), places = zip(*(recycling.empty((n,), x) for n, x in lengths), strict=True)
    starts, spans = address(data) + order * data.strides[0], np.empty((pieces, 2), np.int64)
    tables = map(address, (offsets, starts, spans))
    record = DiagonalsRecord(rows, columns, len(offsets), *tables, *places)
    kernel_for("diagonals", data.dtype, 8 * kind.itemsize).run(pieces, record)
    pos[0] = count = 0
    for piece, (start, stop) in enumerate(spans.tolist()):
        if start > count:
            for array in (crd, values):
                array[count : count + stop - start] = array[start:stop]
            pos[rows * piece // pieces + 1 : rows * (piece + 1) // pieces + 1] -= start - count
        count += stop - start
    return Entries(shape, pos, [crd[:count]], values[:count], is_sound=True)
