"""Builds coordinate trees from lists of entries."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from distal_legate.notation.dtypes import working_dtype
from distal_legate.notation.levels import LevelArrays, coordinate_dtype, last_sharing
from distal_legate.storage.boxes import Ints, Mask
from distal_legate.storage.sparse.trees import Coordinates, Forest, Trees


class Packing(NamedTuple):
    """How the values of the entries that made a pattern find their positions."""

    size: int
    #: What sorts the entries, if they were out of order.
    order: Ints | None
    #: Among the sorted entries, the first of each run of duplicates, if there were any.
    firsts: Ints | None
    #: The positions of the distinct entries, if a dense level leaves gaps between them.
    positions: Ints | None

    def values(self, given: NDArray[Any]) -> NDArray[Any]:
        """A new array. Duplicates add up, in the order in which they were given."""
        values = given.copy() if self.order is None else given[self.order]
        if self.firsts is not None:
            with np.errstate(all="ignore"):
                total = np.add.reduceat(values, self.firsts, dtype=working_dtype(values.dtype))
                values = total.astype(values.dtype, copy=False)
        if self.positions is None:
            return values
        padded = np.zeros(self.size, values.dtype)
        padded[self.positions] = values
        return padded


def pack(
    forest: Forest, coordinates: Coordinates, check: Callable[[int], object]
) -> tuple[Trees, Packing]:
    """`coordinates` has an array for each axis. `check` sees how many slots a dense level makes."""
    columns = [coordinates[axis] for axis in forest.format.order]
    root = forest.root_of(columns) if forest.roots > 1 else None
    keys = columns if root is None else [root, *columns]
    if (order := _order(keys)) is not None:
        columns, root = [c[order] for c in columns], None if root is None else root[order]

    is_new: list[Mask] = []  # for each level, the entries that begin a node of it
    changed = np.arange(len(columns[0])) == 0
    for column in columns:
        changed = changed.copy()
        changed[1:] |= column[1:] != column[:-1]
        if root is not None and not is_new:
            changed[1:] |= root[1:] != root[:-1]
        is_new.append(changed)
    firsts = None if changed.all() else np.flatnonzero(changed)

    # Each step down keeps the entries that begin a node, and the position of each of those.
    levels, parents, arrays = forest.levels, forest.roots, []
    above = np.arange(len(changed)) == 0 if root is None else np.diff(root, prepend=-1) != 0
    position = np.zeros(above.sum(), np.int64) if root is None else root[above]
    for depth, (level, extent) in enumerate(zip(levels, forest.extents, strict=True)):
        begins = is_new[last_sharing(levels, depth)]
        crd = columns[depth][begins].astype(coordinate_dtype(extent), copy=False)
        children = np.diff(np.flatnonzero(above[begins]), append=len(crd))
        if level.is_full:
            check(parents := parents * extent)
            position = np.repeat(position, children) * extent + crd
            arrays.append(LevelArrays(extent))
        elif level.shares_positions:
            arrays.append(LevelArrays(extent, None, crd))
        else:
            pos = np.zeros(parents + 1, np.int64)
            pos[position + 1] = children
            arrays.append(LevelArrays(extent, np.cumsum(pos, out=pos), crd))
            parents, position = len(crd), np.arange(len(crd) * (depth + 1 < len(levels)))
        above = begins
    packing = Packing(parents, order, firsts, position if levels[-1].is_full else None)
    return Trees(forest, tuple(arrays)), packing


def _order(columns: Coordinates) -> Ints | None:
    """What sorts the rows and keeps equal ones in order, or None if they are sorted.

    NumPy sorts numbers several times faster than it finds their order. So each pass sorts as many
    of the key's bits as fit in a word beside the row's number, from the least significant on.
    """
    count = len(columns[0])
    if count < 2 or _is_sorted(columns):
        return None
    row_bits = (count - 1).bit_length()
    room, order = 64 - row_bits, None
    widths = [int(column.max()).bit_length() for column in columns]
    lowest = [sum(widths[at + 1 :]) for at in range(len(widths))]
    for start in range(0, math.ceil(sum(widths) / room) * room, room):
        digits = np.zeros(count, np.uint64)
        for column, width, low in zip(columns, widths, lowest, strict=True):
            if low < start + room and start < low + width:
                part = column.astype(np.uint64)
                digits |= part << (low - start) if low >= start else part >> (start - low)
        digits &= (1 << room) - 1
        words = (digits if order is None else digits[order]) << row_bits
        words |= np.arange(count, dtype=np.uint64)
        words.sort()
        words &= (1 << row_bits) - 1
        order = words.view(np.int64) if order is None else order[words.view(np.int64)]
    return order


def _is_sorted(columns: Coordinates) -> bool:
    is_tied = np.ones(len(columns[0]) - 1, bool)
    for column in columns:
        if (is_tied & (column[1:] < column[:-1])).any():
            return False
        is_tied &= column[1:] == column[:-1]
    return True
