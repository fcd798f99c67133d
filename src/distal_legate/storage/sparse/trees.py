"""A sparse tensor's pattern, as coordinate trees, and the parts of them that boxes cover."""

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from distal_legate.notation.dtypes import DType
from distal_legate.notation.formats import Format
from distal_legate.notation.levels import Level, LevelArrays, coordinate_dtype
from distal_legate.storage.boxes import Ints
from distal_legate.storage.sparse.entries import BATCH
from distal_legate.storage.sparse.shares import Spread

PositionSpan: TypeAlias = tuple[int, int]
#: A range of coordinates for each level, from the top. It lies in one tree.
LevelBox: TypeAlias = Sequence[range]
Coordinates: TypeAlias = Sequence[NDArray[Any]]
#: One of a tensor's arrays: a level, and "pos" or "crd".
ArrayName: TypeAlias = tuple[int, str]


@dataclass(frozen=True)
class Forest:
    """All that is fixed about how a sparse tensor is stored.

    A distribution that cuts a lower level makes one tree for each block of it, so that what a point
    owns is one range of every array. The trees' roots are the parents of the first level.
    """

    shape: tuple[int, ...]
    format: Format
    #: For each level, where its blocks start.
    blocks: tuple[tuple[int, ...], ...]

    @classmethod
    def uncut(cls, shape: tuple[int, ...], format: Format) -> "Forest":
        return cls(shape, format, ((0,),) * len(shape))

    @property
    def levels(self) -> tuple[Level, ...]:
        return self.format.levels

    @cached_property
    def extents(self) -> tuple[int, ...]:
        """Level by level."""
        return tuple(self.shape[axis] for axis in self.format.order)

    @cached_property
    def roots(self) -> int:
        return math.prod(map(len, self.blocks))

    @cached_property
    def array_names(self) -> list[ArrayName]:
        return [(depth, name) for depth, level in enumerate(self.levels) for name in level.arrays]

    def dtype_of(self, name: ArrayName) -> DType:
        return np.dtype(np.int64) if name[1] == "pos" else coordinate_dtype(self.extents[name[0]])

    def length_of(self, name: ArrayName | None, sizes: Sequence[int]) -> int:
        """Of an array, given the positions at each level."""
        depth, array = name or (-1, "crd")
        return sizes[depth] if array == "crd" else (self.roots, *sizes)[depth] + 1

    def sizes_of(self, lengths: Mapping[Any, int]) -> list[int]:
        """The positions at each level, given the length of each array."""
        sizes = [self.roots]
        for depth, (level, extent) in enumerate(zip(self.levels, self.extents, strict=True)):
            sizes.append(sizes[-1] * extent if level.is_full else lengths[depth, "crd"])
        return sizes[1:]

    def root_of(self, coordinates: Coordinates) -> Ints:
        """The tree that holds each entry. The coordinates are given level by level."""
        root = np.zeros(len(coordinates[0]), np.int64)
        for starts, column in zip(self.blocks, coordinates, strict=True):
            if len(starts) > 1:
                root = root * len(starts) + np.searchsorted(starts, column, "right") - 1
        return root

    def root_at(self, box: Sequence[range]) -> int:
        """The tree that holds the first coordinates of a box, which are given level by level."""
        root = 0
        for starts, values in zip(self.blocks, box, strict=False):
            root = root * len(starts) + bisect_right(starts, values.start) - 1
        return root

    def is_cut(self, depth: int, values: range) -> bool:
        """Whether these coordinates are less than all of their block."""
        edges = (*self.blocks[depth], self.extents[depth])
        block = bisect_right(self.blocks[depth], values.start) - 1
        return len(values) < edges[block + 1] - edges[block]


class Window(NamedTuple):
    """What lies under a root, within a box: a range of positions at each level."""

    #: -1 if there is none.
    root: int
    spans: list[PositionSpan]
    #: Whether the ranges hold nothing that is outside the box.
    is_exact: bool = True

    def of_array(self, name: ArrayName | None) -> PositionSpan:
        """The values, which have no name, lie like the last level's coordinates."""
        depth, array = name or (-1, "crd")
        if array == "crd":
            return self.spans[depth]
        lo, hi = self.spans[depth - 1] if depth else (max(self.root, 0), self.root + 1)
        return lo, hi + (hi > lo)


@dataclass(frozen=True, eq=False)
class Trees:
    """A forest with its arrays, or with stand-ins for those from `shares`."""

    forest: Forest
    arrays: tuple[LevelArrays, ...]

    @classmethod
    def of(cls, forest: Forest, arrays: Mapping[Any, Any]) -> "Trees":
        """Given each array by its name."""
        levels = (
            LevelArrays(extent, arrays.get((depth, "pos")), arrays.get((depth, "crd")))
            for depth, extent in enumerate(forest.extents)
        )
        return cls(forest, tuple(levels))

    @cached_property
    def sizes(self) -> list[int]:
        """The positions at each level."""
        return [int(hi) for _, hi in self.image(-1, (0, self.forest.roots))]

    def image(self, depth: int, span: tuple[Any, Any]) -> list[tuple[Any, Any]]:
        """Ranges at one level, given by their starts and their ends, at all levels below it."""
        spans = []
        for level, arrays in list(zip(self.forest.levels, self.arrays, strict=True))[depth + 1 :]:
            spans.append(span := level.children(arrays, *span))
        return spans

    def preimage(self, depth: int, positions: Any) -> list[Any]:
        """The nodes on the way to positions at one level: their roots, and so on down to them."""
        path = [positions]
        for at in range(depth, -1, -1):
            path.insert(0, self.forest.levels[at].parent(self.arrays[at], path[0]))
        return path

    def windows(self, roots: Sequence[int], boxes: Sequence[LevelBox]) -> list[Window]:
        """Ranges are narrowed by coordinate for as long as they have one parent."""
        spans: list[list[PositionSpan]] = [[] for _ in boxes]
        lo, hi = list(roots), [root + 1 for root in roots]
        narrowed, is_exact = list(range(len(boxes))), [True] * len(boxes)
        for depth, ranges in enumerate(zip(*boxes, strict=True)):
            level, arrays = self.forest.levels[depth], self.arrays[depth]
            lo, hi = (x.tolist() for x in level.children(arrays, np.array(lo), np.array(hi)))
            ends = ((n, c) for n in narrowed for c in (ranges[n].start, ranges[n][-1] + 1))
            found = self._sought(depth, [(lo[n], hi[n], c) for n, c in ends])
            for n, first, end in zip(narrowed, found[::2], found[1::2], strict=True):
                lo[n], hi[n] = first, end
            has_one_parent = set(narrowed)
            for n, values in enumerate(ranges):
                is_whole = n in has_one_parent or not self.forest.is_cut(depth, values)
                is_exact[n] &= is_whole and values.step == 1
                spans[n].append((lo[n], hi[n]))
            narrowed = [n for n in narrowed if len(ranges[n]) == 1]
        return list(map(Window, roots, spans, is_exact))

    def count(self, lo: int, hi: int, box: LevelBox) -> int:
        """How many of the values from position `lo` up to `hi` are in a box."""
        total = 0
        for start in range(lo, hi, BATCH):
            inside = np.ones(min(BATCH, hi - start), bool)
            for c, values in zip(self.coordinates(start, start + len(inside)), box, strict=True):
                offset = c.astype(np.int64) - values.start
                inside &= (offset >= 0) & (c <= values[-1]) & (offset % values.step == 0)
            total += int(inside.sum())
        return total

    def coordinates(self, lo: int, hi: int) -> list[NDArray[Any]]:
        """Level by level, the coordinates of the values from position `lo` up to `hi`."""
        if hi <= lo:
            return [np.zeros(0, np.int64) for _ in self.arrays]
        columns: list[NDArray[Any]] = []
        node: Any = slice(None)  # each value's ancestor, counted from `lo`
        for level, arrays in zip(self.forest.levels[::-1], self.arrays[::-1], strict=True):
            here = np.arange(lo, hi) if level.is_full else slice(lo, hi)
            columns.insert(0, level.coordinate(arrays, here)[node])
            if len(columns) < len(self.arrays) and not level.shares_positions:
                parents = level.parents(arrays, lo, hi)
                lo, hi = int(parents[0]), int(parents[-1]) + 1
                node = (parents - lo)[node]
        return columns

    def keys(self, depth: int, positions: Ints) -> Ints:
        """The coordinates of nodes at one level, with a column for each level down to it."""
        path = self.preimage(depth, positions)[1:]
        levels = zip(self.forest.levels, self.arrays, path, strict=False)
        columns = [level.coordinate(arrays, nodes) for level, arrays, nodes in levels]
        return np.stack(columns, axis=1, dtype=np.int64)

    def _sought(self, depth: int, questions: Sequence[tuple[int, int, int]]) -> list[int]:
        level, arrays = self.forest.levels[depth], self.arrays[depth]
        if questions and isinstance(arrays.crd, Spread):
            return arrays.crd.seek(questions)
        return [level.seek(arrays, *question) for question in questions]
