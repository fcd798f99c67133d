"""All that planning may ask of a sparse pattern."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from distal_legate.notation.distribution import Layout
from distal_legate.storage.boxes import Boxes, Ints, row_keys
from distal_legate.storage.sparse.homes import owned
from distal_legate.storage.sparse.trees import Forest, Trees, Window

#: A range of coordinates for each level, from the top. It lies in one tree.
LevelBox: TypeAlias = Sequence[range]


@dataclass(frozen=True, eq=False)
class Summary:
    """Questions come in batches, and an answer's size follows the question and not the pattern.

    Here they are answered from the gathered trees. On several ranks all must ask the same.
    """

    forest: Forest
    #: The positions at each level.
    sizes: list[int]
    _gather: Callable[[], Trees]
    #: The same entries in another forest.
    repacked: "Callable[[Forest], Summary]"

    @cached_property
    def _trees(self) -> Trees:
        return self._gather()

    def windows(self, boxes: Sequence[LevelBox]) -> list[Window]:
        """The positions that each box covers. A box may leave out the lowest levels."""
        return [self._trees.window(self.forest.root_at(box), box) for box in boxes]

    def owned(self, layout: Layout) -> list[Window]:
        """The positions that each point of a distribution has."""
        return owned(self._trees, layout)

    def counts(self, windows: Sequence[Window], boxes: Sequence[LevelBox]) -> list[int]:
        """The values that each box stores, given its window."""
        return list(map(self._trees.count, windows, boxes))

    def bounds(self, windows: Sequence[Window]) -> Boxes:
        """Level by level, a range around the coordinates in each window. None may be empty."""
        bounds = Boxes.whole(self.forest.extents, len(windows))
        for row, window in enumerate(windows):
            for depth, (lo, hi) in enumerate(window.spans):
                if (crd := self._trees.arrays[depth].crd) is not None:
                    bounds.lo[row, depth] = crd[lo:hi].min()
                    bounds.hi[row, depth] = crd[lo:hi].max() + 1
        return bounds

    def keys(self, depth: int, ordinals: Ints) -> Ints:
        """The coordinates, down to a level, of the nodes that have these places in their order."""
        if self.forest.roots == 1 or not len(ordinals):
            return self._trees.keys(depth, ordinals)
        every = self._trees.keys(depth, np.arange(self.sizes[depth]))  # the trees' nodes interleave
        return every[np.lexsort(every.T[::-1])[ordinals]]

    def at(self, positions: Ints) -> Ints:
        """The coordinates of some of the values, with a row for each axis."""
        levels = self._trees.keys(len(self.sizes) - 1, positions).T
        return levels[np.argsort(self.forest.format.order)]

    def distinct(self, depths: Sequence[int]) -> int:
        """How many different coordinates the values have at these levels."""
        columns = self._trees.coordinates(0, self.sizes[-1])
        return len(np.unique(row_keys(columns[depth] for depth in depths)))
