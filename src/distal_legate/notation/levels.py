"""The kinds of level in a coordinate tree. All else that handles sparse tensors asks these.

A level's nodes are numbered by position, in order of parent and then of coordinate. `children` and
`coordinate` use only arithmetic and indexing, so they serve the planner, with numbers and arrays,
and the code generator, with the values that it emits.
"""

from abc import ABC, abstractmethod
from bisect import bisect_left
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np


class LevelArrays(NamedTuple):
    extent: Any
    #: For each parent, the position of its first child. One more entry ends the last.
    pos: Any = None
    #: The coordinate at each position.
    crd: Any = None


def coordinate_dtype(extent: int) -> np.dtype[Any]:
    """The largest value of the type is never a coordinate, so it can mark the end of a level."""
    return np.dtype(np.int32 if extent < 1 << 31 else np.int64)


@dataclass(frozen=True, repr=False)
class Level(ABC):
    #: Which of `pos` and `crd` it stores.
    arrays: ClassVar[tuple[str, ...]]
    #: Whether every parent has every coordinate, so that one is found by arithmetic.
    is_full: ClassVar[bool] = False
    #: Whether it has its parent's positions. The parent then repeats a coordinate for each child.
    shares_positions: ClassVar[bool] = False

    @abstractmethod
    def children(self, arrays: LevelArrays, lo: Any, hi: Any) -> tuple[Any, Any]:
        """The image of a range of the parent's positions."""

    @abstractmethod
    def parent(self, arrays: LevelArrays, position: Any) -> Any:
        """The preimage of positions."""

    def parents(self, arrays: LevelArrays, lo: int, hi: int) -> Any:
        """The parent of each position in a range."""
        return self.parent(arrays, np.arange(lo, hi))

    def coordinate(self, arrays: LevelArrays, position: Any) -> Any:
        return arrays.crd[position]

    def seek(self, arrays: LevelArrays, lo: int, hi: int, coordinate: int) -> int:
        """Among one node's children, the first position with this coordinate or a later one."""
        return bisect_left(arrays.crd, coordinate, lo, hi)

    def __repr__(self) -> str:
        return type(self).__name__.removesuffix("Level")


class DenseLevel(Level):
    """A level of a `Format` that has every coordinate, as the rows of CSR do. It stores nothing."""

    arrays = ()
    is_full = True

    def children(self, arrays: LevelArrays, lo: Any, hi: Any) -> tuple[Any, Any]:
        return lo * arrays.extent, hi * arrays.extent

    def parent(self, arrays: LevelArrays, position: Any) -> Any:
        return position // arrays.extent

    def coordinate(self, arrays: LevelArrays, position: Any) -> Any:
        return position % arrays.extent

    def seek(self, arrays: LevelArrays, lo: int, hi: int, coordinate: int) -> int:
        return min(lo + coordinate, hi)


class CompressedLevel(Level):
    """A level of a `Format` that lists the coordinates in use, as the columns of CSR do."""

    arrays = ("pos", "crd")

    def children(self, arrays: LevelArrays, lo: Any, hi: Any) -> tuple[Any, Any]:
        return arrays.pos[lo], arrays.pos[hi]

    def parent(self, arrays: LevelArrays, position: Any) -> Any:
        return np.searchsorted(arrays.pos, position, "right") - 1

    def parents(self, arrays: LevelArrays, lo: int, hi: int) -> Any:
        first, last = self.parent(arrays, [lo, max(hi - 1, lo)])
        starts = arrays.pos[first : last + 2].clip(lo, hi)
        return np.repeat(np.arange(first, first + len(starts) - 1), np.diff(starts))


class SingletonLevel(Level):
    """A level of a `Format` with one coordinate for each entry above, as COO's columns have."""

    arrays = ("crd",)
    shares_positions = True

    def children(self, arrays: LevelArrays, lo: Any, hi: Any) -> tuple[Any, Any]:
        return lo, hi

    def parent(self, arrays: LevelArrays, position: Any) -> Any:
        return position


Dense, Compressed, Singleton = DenseLevel(), CompressedLevel(), SingletonLevel()


def last_sharing(levels: tuple[Level, ...], depth: int) -> int:
    """The deepest level that has the positions of this one."""
    while depth + 1 < len(levels) and levels[depth + 1].shares_positions:
        depth += 1
    return depth
