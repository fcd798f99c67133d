"""The ways to gather one row of a product. Each leaves its memory as the next row needs it.

Whether a column is new to a row cannot be foreseen, so no accumulator branches on it.
"""

from collections.abc import Iterator
from typing import Any

from llvmlite import ir

from distal_legate.leaves.accuracy import drifts
from distal_legate.leaves.llvm.emitter import WORD, Int, Variable
from distal_legate.leaves.sparse.generators.memory import Integers
from distal_legate.leaves.sparse.generators.sums import Sums
from distal_legate.leaves.sparse.generators.totals import cast, widened
from distal_legate.leaves.sparse.generators.workspaces import GOLDEN
from distal_legate.leaves.sparse.whole.chunks import products_in
from distal_legate.leaves.sparse.whole.structure import (
    SLOTS_PER_ENTRY,
    Accumulator,
    Rows,
    RowsRecord,
)
from distal_legate.notation.dtypes import DType


class Gatherer:
    """Appends rows to the `count` entries that it holds. Single precision adds up in double."""

    def __init__(
        self, kernel: Rows, dtype: DType, terms: list[Sums], record: RowsRecord, scratch: Int
    ) -> None:
        """`terms` are the product, and the mask if there is one."""
        self._kernel, self._terms, self._record, self._scratch = kernel, terms, record, scratch
        self._code, self._scalars = scratch.code, terms[0].scalar.vectors
        self._wide = widened(self._scalars) if drifts(dtype) else self._scalars
        self._sums, self._marks = scratch + record.sums, Integers(scratch + record.marks, 8)
        self.crd, self.values = Integers(scratch, kernel.bits), scratch + record.held_values
        self.count = Variable(self._code, 0)

    def gather(self, row: Int) -> None:
        accumulator, walk = self._kernel.accumulator, self._terms[0].walk
        if accumulator is Accumulator.NONE:
            for column, value in self._products(self._terms[0], row):
                self._append(column, value, 1)
        elif accumulator is Accumulator.DENSE:
            self._dense(row)
        elif accumulator is Accumulator.MASKED:
            with self._code.when(products_in(self._terms[1].walk, row) > 0):
                self._masked(row)
        else:
            most = products_in(walk, row).at_most(walk.ranges.records[self._kernel.column].hi)
            if accumulator is Accumulator.HASHED:
                self._hashed(row, most)
                return
            for is_long in self._code.branches(most > self._record.most_hashed):
                self._dense(row) if is_long else self._hashed(row, most)

    def _dense(self, row: Int) -> None:
        start = self.count.get()
        for column, value in self._products(self._terms[0], row):
            self._add(self._sums, column, value)
            self.crd[self.count.get()] = column
            self.count.set(self.count.get() + 1 - self._marks[column])
            self._marks[column] = 1
        with self._code.loop(start, self.count.get()) as at:
            self._marks[column := self.crd[at]] = 0
            self._move(self._sums, column, at)

    def _hashed(self, row: Int, most: Int) -> None:
        """A key is a column plus one. Until the row ends, an entry has its slot as its column."""
        code, start = self._code, self.count.get()
        sums, keys = (self._scratch + n for n in (self._record.hashed_sums, self._record.keys))
        wanted = (most * SLOTS_PER_ENTRY).at_least(2) - 1
        shift = Int(code, code.intrinsic("llvm.ctlz.i64", WORD, wanted.value, ir.IntType(1)(1)))
        for column, value in self._products(self._terms[0], row):
            slot = Variable(code, (key := column + 1) * GOLDEN >> shift)
            with code.repeat() as go_on:
                found = keys.word(slot.get())
                go_on(found.equals(key).pick(0, found).differs(0))
                slot.set((slot.get() + 1) & code.constant(-1) >> shift)
            self._add(sums, slot.get(), value)
            keys.set_word(slot.get(), key)
            self.crd[self.count.get()] = slot.get()
            self.count.set(self.count.get() + found.equals(0).pick(1, 0))
        with code.loop(start, self.count.get()) as at:
            own = self.crd[at]
            self.crd[at] = keys.word(own) - 1
            keys.set_word(own, 0)
            self._move(sums, own, at)

    def _masked(self, row: Int) -> None:
        """Only the mask's slots are cleared and read, so what the others get does no harm."""
        (product, mask), wide = self._terms, self._wide
        for column, _ in self._products(mask, row):
            wide.store(wide.zero, self._sums + column * wide.item)
            self._marks[column] = 0
        for column, value in self._products(product, row):
            self._add(self._sums, column, value)
            self._marks[column] = 1
        for column, value in self._products(mask, row):
            total = cast(wide.load(self._sums + column * wide.item), self._scalars)
            self._append(column, self._scalars.multiply(total, value), self._marks[column])

    def _products(self, sums: Sums, row: Int) -> Iterator[tuple[Int, Any]]:
        walk, column = sums.walk, self._kernel.column
        for place, total in sums.totals(
            walk.bind(walk.start, walk.product.order[0], row), [column]
        ):
            with self._code.when(total.is_found):
                yield place.coordinates[column], total.values[0]

    def _append(self, column: Int, value: Any, is_kept: Int | int) -> None:
        self.crd[at := self.count.get()] = column
        self._scalars.store(value, self.values + at * self._scalars.item)
        self.count.set(at + is_kept)

    def _add(self, sums: Int, slot: Int, value: Any) -> None:
        wide, place = self._wide, sums + slot * self._wide.item
        wide.store(wide.add(wide.load(place), cast(value, wide)), place)

    def _move(self, sums: Int, slot: Int, at: Int) -> None:
        wide, scalars, place = self._wide, self._scalars, sums + slot * self._wide.item
        scalars.store(cast(wide.load(place), scalars), self.values + at * scalars.item)
        wide.store(wide.zero, place)
