"""A sparse operand's own arrays, and what has been found out about them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from distal_legate.leaves.dense.records import address
from distal_legate.leaves.sparse import structure
from distal_legate.leaves.sparse.structure import Product, Space
from distal_legate.leaves.sparse.whole.structure import Findings
from distal_legate.notation.dtypes import Array, DType
from distal_legate.notation.levels import Compressed, Dense, Singleton, coordinate_dtype
from distal_legate.runtime.sparse.cores import kernel_for, pieces_for
from distal_legate.runtime.sparse.sorting import row_starts, sorted_entries
from distal_legate.scheduling.paths import Labels
from distal_legate.storage.sparse.entries import EntryList

#: For kernels that read no values.
NO_VALUES = np.dtype(np.uint8)


class Entries:
    """Compressed rows, or with no `pos`, a list. They may come in any order, and repeat.

    The arrays are contiguous, and those of indices have one type, which holds every extent.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        pos: Array | None,
        columns: Sequence[Array],
        values: Array,
        *,
        is_sound: bool = False,
        is_sorted: bool = False,
    ) -> None:
        """`is_sound` says that every index is known to be good, and `is_sorted` that they rise."""
        self.shape, self.pos, self.columns, self.values = shape, pos, columns, values
        self.count, self.bits, self.is_sound = len(values), 8 * columns[0].itemsize, is_sound
        self.is_sorted = is_sorted
        self._findings: Findings | None = None
        self._words: list[int] = []

    @property
    def words(self) -> list[int]:
        """As a kernel's factor."""
        if not self._words:
            arrays = self.columns if self.pos is None else (self.pos, *self.columns)
            self._words = [address(self.values), self.count, *map(address, arrays)]
        return self._words

    @property
    def findings(self) -> Findings:
        """Of compressed rows, by one pass that also checks them."""
        if self._findings is None:
            pieces = pieces_for((self.count + self.shape[0]) / 2)
            table = np.zeros((pieces, len(Findings._fields)), np.int64)
            kernel = kernel_for("survey", NO_VALUES, space_of(2, self.bits), self.alone)
            kernel.run_checked(pieces, [*self.shape, *self.words, address(table)])
            falls, longest = zip(*table.tolist(), strict=True)
            self._findings, self.is_sound = Findings(sum(falls), max(longest)), True
        return self._findings

    @property
    def alone(self) -> Product:
        """The loops over these entries."""
        axes = tuple(range(len(self.shape)))
        return Product((array_of(axes, self.pos is None, True),), axes, None, 1, False)

    def checked(self) -> "Entries":
        if not self.is_sound:
            _ = self.findings
        return self

    def canonical(self) -> "Entries":
        """Compressed rows that are sorted, with duplicates added up."""
        if not self.findings.falls:
            return self
        listed = sorted_entries(
            [EntryList(self.coordinates(), self.values)], self.shape, self.dtype
        )
        (rows, crd), kind = listed.columns, self.columns[0].dtype
        pos = row_starts(rows, self.shape[0], kind)
        return Entries(
            self.shape, pos, [crd.astype(kind, copy=False)], listed.values, is_sound=True
        )

    def coordinates(self) -> Sequence[Array]:
        """An array for each axis. Compressed rows must be sound."""
        if self.pos is None:
            return self.columns
        rows = np.arange(self.shape[0], dtype=self.pos.dtype)
        return [np.repeat(rows, np.diff(self.pos)), *self.columns]

    def with_bits(self, bits: int) -> "Entries":
        if bits == self.bits:
            return self
        pos = None if self.pos is None else self.pos.astype(f"i{bits // 8}")
        columns = [column.astype(f"i{bits // 8}") for column in self.columns]
        return Entries(self.shape, pos, columns, self.values, is_sound=self.is_sound)

    def with_values(self, values: Array) -> "Entries":
        return Entries(self.shape, self.pos, self.columns, values, is_sound=self.is_sound)

    @property
    def dtype(self) -> DType:
        return self.values.dtype


class Labelled(NamedTuple):
    """A factor: `Entries` or a NumPy array, with its own label for each axis as it is stored."""

    labels: Labels
    array: Any

    @property
    def is_sparse(self) -> bool:
        return type(self.array) is Entries

    @property
    def words(self) -> Sequence[int]:
        array = self.array
        return array.words if self.is_sparse else (address(array), *array.strides)


def array_of(axes: Labels, is_listed: bool, is_loose: bool) -> structure.Array:
    levels = (Singleton,) * len(axes) if is_listed else (Dense, Compressed)
    return structure.Array(axes, levels, (False,) * len(axes), is_loose=is_loose or is_listed)


def space_of(indices: int, bits: int, position_bits: int | None = None) -> Space:
    return Space((bits,) * indices, (False,) * indices, position_bits or bits)


def index_dtype(*sizes: int) -> DType:
    """For positions and coordinates up to these."""
    return coordinate_dtype(max(sizes))
