"""Runs of a sparse tensor's entries, as the rank that has them reads them."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from distal_legate.notation.dtypes import Array
from distal_legate.storage.boxes import Ints
from distal_legate.storage.sparse.entries import BATCH, EntryList
from distal_legate.storage.sparse.shares import Share, bisected
from distal_legate.storage.sparse.trees import PositionSpan, Trees

#: Fewer entries are read sooner than a range of them is found.
_WORTH_A_SEARCH = 1 << 14


@dataclass(frozen=True, eq=False)
class Piece:
    """A range of the values, and the nodes that lead to those."""

    #: Its arrays may be shares.
    trees: Trees
    #: The range of the roots, and then that of each level.
    spans: list[PositionSpan]
    #: None if only the pattern is being read.
    values: Share | None = None

    @property
    def start(self) -> int:
        """The position of its first value."""
        return self.spans[-1][0]

    @property
    def stop(self) -> int:
        return self.spans[-1][1]

    def batches(self, size: int = BATCH) -> Iterator[EntryList]:
        """Its entries in order, with a column for each axis. They may be views of the arrays.

        With no values, each is True.
        """
        return self._batches(self.start, self.stop, size)

    def batches_around(self, lo: int, hi: int) -> Iterator[EntryList]:
        """Batches that have all its entries whose coordinate on the first level is in a range."""
        (first, end), positions = self.spans[0], range(self.start, self.stop)
        if end - first > 1 or len(positions) <= _WORTH_A_SEARCH:  # each root is sorted by itself
            return self.batches()
        start, stop = (
            self.start + bisect_left(positions, at, key=self._first_coordinate) for at in (lo, hi)
        )
        return self._batches(start, stop, BATCH)

    def _first_coordinate(self, position: int) -> int:
        return int(self.trees.coordinates(position, position + 1)[0][0])

    def _batches(self, start: int, stop: int, size: int) -> Iterator[EntryList]:
        order = self.trees.forest.format.order
        for lo in range(start, stop, size):
            levels = self.trees.coordinates(lo, hi := min(lo + size, stop))
            values = self.values[lo:hi] if self.values else np.broadcast_to(True, hi - lo)
            yield EntryList([levels[order.index(axis)] for axis in range(len(order))], values)

    def find(self, roots: Ints, columns: Sequence[Array]) -> tuple[Ints, Ints]:
        """Which rows of coordinates, given level by level, it stores, and at which positions."""
        first, end = self.spans[0]
        rows = np.flatnonzero((first <= roots) & (roots < end))
        lo, hi = roots[rows], roots[rows] + 1
        levels = zip(self.trees.forest.levels, self.trees.arrays, self.spans[1:], strict=True)
        for (level, arrays, span), column in zip(levels, columns, strict=True):
            (lo, hi), wanted = level.children(arrays, lo, hi), column[rows]
            if level.is_full:
                lo, hi = (lo + wanted).clip(*span), (lo + wanted + 1).clip(*span)
            else:
                lo, hi = lo.clip(*span), hi.clip(*span)
                lo = _sought(arrays.crd, lo, hi, wanted)
                is_last = arrays is self.trees.arrays[-1]  # where no coordinate repeats
                hi = _sought(arrays.crd, lo, hi.clip(max=lo + 1) if is_last else hi, wanted + 1)
            rows, lo, hi = (one[lo < hi] for one in (rows, lo, hi))
        return rows, lo


def _sought(crd: Any, lo: Ints, hi: Ints, wanted: Array) -> Ints:
    return bisected(lo, hi, lambda rows, at: crd[at] < wanted[rows])


def spans_above(trees: Trees, runs: Sequence[PositionSpan]) -> list[list[PositionSpan]]:
    """The spans of the piece that each run of values makes. None may be empty."""
    ends = np.array(runs, np.int64).reshape(-1, 2) - [0, 1]
    path = np.stack(trees.preimage(len(trees.arrays) - 1, ends), axis=1) + np.array([0, 1])
    return [list(map(tuple, spans)) for spans in path.tolist()]
