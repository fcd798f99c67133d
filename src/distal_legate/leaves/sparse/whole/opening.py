"""How a kernel on whole operands begins: it reads its words, and finds its piece of the work."""

from collections.abc import Sequence
from dataclasses import replace

from llvmlite import ir

from distal_legate.leaves.llvm.emitter import Emitter, Int, Operand, Variable, raw
from distal_legate.leaves.sparse.generators.memory import Integers, Words
from distal_legate.leaves.sparse.generators.walk import Factor, Ranges, Walk
from distal_legate.leaves.sparse.structure import (
    IndexRecord,
    LevelRecord,
    Product,
    ProductRecord,
    Space,
)
from distal_legate.leaves.sparse.whole.structure import Head


class Computed(Words):
    """Words that the kernel has worked out, in place of its arguments."""

    def __init__(self, words: Sequence[Int]) -> None:
        self._words = iter(words)

    def next(self) -> Int:
        return next(self._words)


class Opening:
    def __init__(self, code: Emitter, space: Space) -> None:
        self.code, self.words = code, Words(code.arguments[0])
        self.head = self.words.record(Head)
        self.extents = [self.words.next() for _ in space.bits]
        ranges = (IndexRecord(code.constant(0), n, code.constant(1)) for n in self.extents)
        self.ranges = Ranges(Computed([word for one in ranges for word in one]), space)

    def walk(self, product: Product, item: int) -> Walk:
        """Of the factors whose words come next. The first is sparse, and only it may be a list."""
        words, zero = self.words, self.code.constant(0)
        given = list(ProductRecord(self.code.constant(1), self.head.coefficient))
        for array in product.factors:
            given.append(words.next())
            if not array.levels:
                given += [words.next() for _ in array.axes]
                continue
            count = words.next()
            given += [zero, self.head.fault] if array.is_loose else [zero]
            for level, axis in zip(array.levels, array.axes, strict=True):
                pos, crd = (words.next() if n in level.arrays else zero for n in ("pos", "crd"))
                given += LevelRecord(self.extents[axis], pos, crd, zero, count)
        walk = Walk(self.code, Computed(given), product, self.ranges, item)
        if (first := walk.factors[0]).levels[0].shares_positions:
            _start_at(walk, zero, first.records[0].hi)
        return walk

    def share(self, total: Int) -> tuple[Int, Int]:
        """This piece's part of a range."""
        piece, pieces = self.head.piece, self.head.pieces
        return total * piece // pieces, total * (piece + 1) // pieces

    def rows(self, factor: Factor) -> tuple[Int, Int]:
        """This piece's rows, for an even share of rows and entries together.

        The pieces have every row once even if the positions are out of order.
        """
        rows, pos = factor.records[0].extent, factor.arrays[1].pos
        lo, hi = (_bisected(pos, rows, n) for n in self.share(rows + factor.records[1].hi))
        return lo, (self.head.piece + 1).equals(self.head.pieces).choose(rows, hi)

    def cut(self, walk: Walk) -> None:
        """Narrow a walk to this piece of its first factor."""
        if (first := walk.factors[0]).levels[0].is_full:
            self.narrow(first.axes[0], *self.rows(first))
        else:
            _start_at(walk, *self.share(first.records[0].hi))

    def narrow(self, index: int, lo: Int, hi: Int) -> None:
        self.ranges.records[index] = self.ranges.records[index]._replace(lo=lo, hi=hi)


def clear(start: Int, size: Operand) -> None:
    values = (start.pointer, ir.IntType(8)(0), raw(size), ir.IntType(1)(0))
    start.code.intrinsic("llvm.memset.p0.i64", ir.VoidType(), *values)


def copy(into: Int, start: Int, size: Int) -> None:
    values = (into.pointer, start.pointer, size.value, ir.IntType(1)(0))
    start.code.intrinsic("llvm.memcpy.p0.p0.i64", ir.VoidType(), *values)


def _start_at(walk: Walk, lo: Int, hi: Int) -> None:
    """A list's root stands for a range of its entries."""
    walk.start = replace(walk.start, paths=(((lo, hi),), *walk.start.paths[1:]))


def _bisected(pos: Integers, rows: Int, work: Int) -> Int:
    """The first row that has this many rows and entries before it."""
    code = rows.code
    lo, hi = Variable(code, 0), Variable(code, (work > 0).choose(rows, 0))
    with code.repeat() as go_on:
        go_on(lo.get() < hi.get())
        middle = (lo.get() + hi.get()) >> 1
        is_short = pos[middle] + middle < work
        lo.set(is_short.pick(middle + 1, lo.get()))
        hi.set(is_short.pick(hi.get(), middle))
    found: Int = lo.get()
    return found
