"""Puts a sparse factor's entries into compressed rows, by a counting sort that the cores share."""

import math

import numpy as np

from distal_legate.compiler.sparse.whole.entries import (
    NO_VALUES,
    Entries,
    Labelled,
    index_dtype,
    space_of,
)
from distal_legate.leaves.sparse.whole.structure import Phase, Regroup, RegroupRecord
from distal_legate.notation.formats import economical
from distal_legate.runtime import pool, recycling
from distal_legate.runtime.sparse.cores import UnsuitedError, cores_for, kernel_for
from distal_legate.scheduling.paths import Labels
from distal_legate.storage.views import c_strides

_MOST_COLUMNS = 1 << 62


def in_rows(factor: Labelled, rows: Labels, columns: Labels) -> Entries:
    """As a matrix, whose row runs over some of its labels, and whose column over the others."""
    entries: Entries = factor.array
    if entries.pos is not None and (rows, columns) == (factor.labels[:1], factor.labels[1:]):
        return entries
    sizes = dict(zip(factor.labels, entries.shape, strict=True))
    shapes = [tuple(sizes[label] for label in side) for side in (rows, columns)]
    height, width = shape = tuple(map(math.prod, shapes))
    if width > _MOST_COLUMNS or not economical(shape, entries.count).levels[0].is_full:
        raise UnsuitedError
    kind, count = index_dtype(*shape, entries.count), entries.count
    pieces = min(cores_for(2 * count), 1 + count // height)
    pool.check_result(count * entries.dtype.itemsize + (count + height * pieces) * kind.itemsize)
    lengths = ((pieces * height, kind), (height + 1, kind), (count, kind), (count, entries.dtype))
    (_, pos, crd, values), (counts, *places) = arrays = tuple(
        zip(*(recycling.empty((length,), dtype) for length, dtype in lengths), strict=True)
    )
    words = [*entries.shape, *entries.words, *RegroupRecord(height, counts, pieces, *places)]
    for side, extents in zip((rows, columns), shapes, strict=True):
        steps = dict(zip(side, c_strides(extents, 1), strict=False))
        words += [steps.get(label, 0) for label in factor.labels]
    space = space_of(len(entries.shape), entries.bits)
    for phase in Phase:
        structure = Regroup(space, entries.alone, phase, 8 * np.dtype(kind).itemsize)
        kernel = kernel_for(
            "regroup", entries.dtype if phase is Phase.PLACE else NO_VALUES, structure
        )
        kernel.run_checked(1 if phase is Phase.ADD_UP else pieces, words)
    del arrays
    entries.is_sound = True
    return Entries(shape, pos, [crd], values, is_sound=True)
