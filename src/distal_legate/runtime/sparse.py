"""A sparse tensor's contents: a store for each of `pos`, `crd` and the values."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distal_legate.notation.dtypes import DType
from distal_legate.notation.formats import Format
from distal_legate.notation.levels import LevelArrays
from distal_legate.runtime import pool
from distal_legate.runtime.contents import Contents
from distal_legate.runtime.launcher import HostBuffer
from distal_legate.storage.homes import Home
from distal_legate.storage.sparse.packing import Packing, pack
from distal_legate.storage.sparse.summary import Summary
from distal_legate.storage.sparse.trees import ArrayName, Coordinates, Forest, Trees


class Vector(Contents):
    """One of the arrays. It takes the home that the first statement to use it gives it."""

    def __init__(self, length: int, dtype: DType, values: NDArray[Any] | None = None) -> None:
        """`values` become its own, with no copy."""
        super().__init__((length,), dtype, None)
        self.host = values
        self._home: Home | None = None

    @classmethod
    def of(cls, values: NDArray[Any]) -> "Vector":
        return cls(len(values), values.dtype, values)

    def home(self, preferred: Home | None = None) -> Home:
        if self._store is None and preferred is not None:
            self._home = preferred
        return super().home(self._home)

    @property
    def is_stored(self) -> bool:
        return self._store is not None

    def read(self) -> NDArray[Any]:
        """The values on the host, which must not be changed. On several ranks, all must call it."""
        if self.host is None:
            return self.download()
        self._is_own = False
        return self.host


class Borrowed(Vector):
    """The caller's own array, for a call that blocks in one process. Tasks reach it directly."""

    def __init__(self, length: int, dtype: DType, values: NDArray[Any]) -> None:
        super().__init__(length, dtype, values)
        self.shape, self.buffer = values.shape, HostBuffer(values)

    @classmethod
    def of(cls, values: NDArray[Any]) -> Vector:
        return cls(values.size, values.dtype, values)

    @property
    def stays_on_host(self) -> bool:
        return True

    def unallocated_bytes(self, preferred: Home | None = None) -> int:
        return 0

    def store(self, preferred: Home | None = None, *, overwritten: bool = False) -> Any:
        return self.buffer


class Pattern:
    """It never changes, so tensors share it, and plans are kept for as long as it lives."""

    def __init__(self, forest: Forest, sizes: list[int], arrays: dict[ArrayName, Vector]) -> None:
        self.forest, self.sizes, self.arrays = forest, sizes, arrays
        self._tops: dict[Forest, Pattern] = {}
        self._repacked: dict[Forest, tuple[Pattern, Packing]] = {}

    @classmethod
    def of(cls, trees: Trees, kind: type[Vector] = Vector) -> "Pattern":
        arrays = {
            (depth, name): kind.of(getattr(trees.arrays[depth], name))
            for depth, name in trees.forest.array_names
        }
        return cls(trees.forest, trees.sizes, arrays)

    def trees(self) -> Trees:
        """On several ranks this gathers the pattern, so all must call it."""
        read = {name: vector.read() for name, vector in self.arrays.items()}
        levels = (
            LevelArrays(extent, read.get((depth, "pos")), read.get((depth, "crd")))
            for depth, extent in enumerate(self.forest.extents)
        )
        return Trees(self.forest, tuple(levels))

    def summary(self) -> Summary:
        return Summary(
            self.forest, self.sizes, self.trees, lambda forest: self.repacked(forest)[0].summary()
        )

    def coordinates(self) -> list[NDArray[Any]]:
        """An array for each axis, which must not be changed."""
        columns, order = self.trees().coordinates(0, self.sizes[-1]), self.forest.format.order
        return [columns[order.index(axis)] for axis in range(len(order))]

    def top(self, forest: Forest) -> "Pattern":
        """Its first levels, as the pattern of another tensor."""
        if forest == self.forest:
            return self
        if forest not in self._tops:
            depth = len(forest.levels)
            format = Format(*self.forest.levels[:depth], order=forest.format.order)
            own = replace(forest, format=format)
            top = Pattern(own, self.sizes[:depth], {n: self.arrays[n] for n in own.array_names})
            self._tops[forest] = top if own == forest else top.repacked(forest)[0]
        return self._tops[forest]

    def repacked(self, forest: Forest) -> tuple["Pattern", Packing]:
        if forest not in self._repacked:
            trees, packing = pack(forest, self.coordinates(), _check_slots)
            self._repacked[forest] = Pattern.of(trees), packing
        return self._repacked[forest]


class SparseContents:
    def __init__(self, forest: Forest, dtype: DType) -> None:
        self.forest, self.shape, self.dtype = forest, forest.shape, dtype
        self._held: tuple[Pattern, Vector] | None = None
        self._copies: dict[Format, SparseContents] = {}

    @property
    def pattern(self) -> Pattern:
        return self._now()[0]

    @property
    def values(self) -> Vector:
        return self._now()[1]

    @property
    def nnz(self) -> int:
        return self._held[0].sizes[-1] if self._held else 0

    @property
    def nbytes(self) -> int:
        return sum(vector.nbytes for vector in (self.values, *self.pattern.arrays.values()))

    def has(self, pattern: Pattern) -> bool:
        return self._held is not None and self._held[0] is pattern

    def take(self, pattern: Pattern, values: Vector) -> None:
        self._held, self._copies = (pattern, values), {}

    def clear(self) -> None:
        self._held, self._copies = None, {}

    def take_entries(self, coordinates: Coordinates, values: NDArray[Any]) -> None:
        """Entries in any order, inside the shape. Duplicates add up."""
        trees, packing = pack(self.forest, coordinates, _check_slots)
        self.take(
            Pattern.of(trees), Vector.of(packing.values(values.astype(self.dtype, copy=False)))
        )

    def entries(self) -> tuple[list[NDArray[Any]], NDArray[Any]]:
        """Arrays that must not be changed."""
        return self.pattern.coordinates(), self.values.read()

    def reformatted(self, format: Format) -> "SparseContents":
        """A copy that is kept until the values change. Its sort is kept while the pattern stays."""
        if format not in self._copies:
            copy = SparseContents(Forest.uncut(self.shape, format), self.dtype)
            pattern, packing = self.pattern.repacked(copy.forest)
            copy.take(pattern, Vector.of(packing.values(self.values.read())))
            self._copies[format] = copy
        return self._copies[format]

    def _now(self) -> tuple[Pattern, Vector]:
        if self._held is None:
            self.take_entries([np.zeros(0, np.int64)] * len(self.shape), np.zeros(0, self.dtype))
        assert self._held is not None
        return self._held


def _check_slots(slots: int) -> None:
    """Each position of a dense level takes a word below it."""
    pool.check_result(8 * slots, "A dense level of this format")
