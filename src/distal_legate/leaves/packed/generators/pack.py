"""The copy between a dense block and a store whose axes are packed or reordered."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from llvmlite import ir

from distal_legate.leaves.llvm.emitter import Emitter, Int
from distal_legate.leaves.llvm.processor import Processor
from distal_legate.notation.dtypes import DType

#: Store to block, mirror images included. The same for the unique part alone, and its reverse.
EXPAND, TAKE, PUT = range(3)
#: How a stored axis finds its position: it is counted, it is listed, or it follows from a group's
#: listed coordinates. In a swept group the innermost loop counts one of them, and moves no other.
RUN, LIST, GROUP, PHASED_GROUP, SWEPT_GROUP = range(5)


def build(dtype: DType, processor: Processor, mode: int, loops: int, *structure: int) -> Any:
    """`structure` has, for each stored axis: its kind, sign, number of members, and their loops.

    The arguments are the addresses of the block and the store, the extent and the block's stride
    for each loop, and what each `_Axis` reads.
    """
    module = ir.Module()
    with Emitter(module, "entry", 1) as code, ExitStack() as nest:
        words = (code.arguments[0].word(at) for at in itertools.count())
        true, false = (code.constant(0).equals(n) for n in (0, 1))
        at = _Element(code, dtype, mode, next(words), next(words), true, false)
        walks = [(next(words), next(words)) for _ in range(loops)]
        numbers = iter(structure)
        axes = [_Axis(kind, numbers, words) for kind in numbers]
        swept = next((axis for axis in axes if axis.kind == SWEPT_GROUP), None)
        for loop, (extent, stride) in enumerate(walks[:-1] if swept else walks):
            counter = nest.enter_context(code.loop(0, extent))
            at = replace(at, block=at.block + counter * stride)
            for axis in axes:
                axis.enter(loop, counter)
                if loop == max(axis.loops):
                    at = at.in_order(axis.values, axis.sign) if axis.kind >= GROUP else at
                    at = replace(at, stored=at.stored + axis.position() * axis.stride)
        if swept:
            _sweep(at, swept, *walks[-1])
        else:
            for is_held in code.branches(at.is_held):
                at.copy() if is_held else at.clear()
    return module


@dataclass(frozen=True)
class _Element:
    """Where the loops so far have led, in the block and in the store."""

    code: Emitter
    dtype: DType
    mode: int
    block: Int
    stored: Int
    is_held: Int
    is_negated: Int

    def in_order(self, values: list[Int], sign: int) -> "_Element":
        """Sorts a group's coordinates, or only notes whether they descend."""
        is_held, is_negated = self.is_held, self.is_negated
        for end in range(1, len(values) * (self.mode == EXPAND)):
            for at in range(end, 0, -1):
                a, b = values[at - 1 : at + 1]
                values[at - 1 : at + 1] = (a < b).choose(b, a), (a < b).choose(a, b)
                is_negated = is_negated.differs(a < b) if sign < 0 else is_negated
        if self.mode != EXPAND or sign < 0:
            for a, b in itertools.pairwise(values):
                is_held &= a + int(sign > 0) > b
        return replace(self, is_held=is_held, is_negated=is_negated)

    def copy(self) -> None:
        builder, width = self.code.builder, 8 * self.dtype.itemsize
        source, target = (
            (self.block, self.stored) if self.mode == PUT else (self.stored, self.block)
        )
        bits = builder.load(source.pointer, typ=ir.IntType(width), align=1)
        if self.dtype.kind in "fc":
            part, flips = width // (1 + (self.dtype.kind == "c")), bits.type(0)
            for low in range(0, width, part):  # as in 0 - x, a zero does not become -0.0
                sign, size = (bits.type(n << low) for n in (1 << part - 1, (1 << part - 1) - 1))
                carried = builder.add(builder.and_(bits, size), size)
                flips = builder.or_(flips, builder.and_(carried, sign))
            bits = builder.xor(bits, builder.select(self.is_negated.value, flips, bits.type(0)))
        else:
            bits = builder.select(self.is_negated.value, builder.neg(bits), bits)
        builder.store(bits, target.pointer, align=1)

    def clear(self) -> None:
        if self.mode != PUT:
            zero = ir.IntType(8 * self.dtype.itemsize)(0)
            self.code.builder.store(zero, self.block.pointer, align=1)


class _Axis:
    """Emits `Order`'s rule for one stored axis."""

    def __init__(self, kind: int, structure: Iterator[int], words: Iterator[Int]) -> None:
        self.kind, self.sign = kind, next(structure)
        self.loops = list(itertools.islice(structure, next(structure)))
        self.stride = next(words)
        self._sources = [next(words) for _ in self.loops]
        self.values = list(self._sources)
        if kind >= GROUP:
            self._starts, self._width = next(words), next(words)
            #: For each member: its counts, its phases, and the pieces of the members after it.
            self._tables = [(next(words), next(words), next(words)) for _ in self.loops]
            self.start = self._starts.word()

    def enter(self, loop: int, counter: Int) -> None:
        for member, source in enumerate(self._sources):
            if self.loops[member] == loop:
                self.values[member] = source + counter if self.kind == RUN else source.word(counter)

    def rank(self, member: int, value: Int) -> Int:
        """What a member adds to the position, in a group of one piece."""
        return value if member == len(self.loops) - 1 else self._tables[member][0].word(value)

    def position(self) -> Int:
        if self.kind < GROUP:
            return self.values[0]
        if self.kind == GROUP:
            return sum(itertools.starmap(self.rank, enumerate(self.values)), self.start)
        piece = rank = self.stride.code.constant(0)
        for value, (counts, phases, later) in zip(
            self.values[::-1], self._tables[::-1], strict=True
        ):
            piece += phases.word(value) * later
            rank += counts.word(piece * self._width + value)
        return rank + self._starts.word(piece)


def _sweep(row: _Element, axis: _Axis, extent: Int, stride: Int) -> None:
    """Between two other coordinates the counted one keeps its place, so nothing is sorted."""
    code, own, others = row.code, axis.loops.index(max(axis.loops)), list(axis.values)
    first = others.pop(own)
    end, is_strict = first + extent, axis.sign < 0
    row = row.in_order(others, axis.sign)

    def along(value: Int) -> _Element:
        return replace(row, block=row.block + (value - first) * stride)

    for is_held in code.branches(row.is_held):
        if not is_held or row.mode == TAKE:
            with code.loop(first, end) as value:
                along(value).clear()
        if not is_held:
            continue
        for place in range(len(others) + 1) if row.mode == EXPAND else [own]:
            lo, hi = first, end
            if place < len(others):
                least = others[place] + int(is_strict)
                lo = (least > first).choose(least, first)
            if place:
                hi = end.at_most(others[place - 1] + int(not is_strict))
            ranks = (axis.rank(at + (at >= place), other) for at, other in enumerate(others))
            stored = row.stored + sum(ranks, axis.start) * axis.stride
            is_negated = row.is_negated
            if is_strict and (place - own) % 2:
                is_negated = is_negated.differs(first.equals(first))
            with code.loop(lo, hi) as value:
                offset = axis.rank(place, value) * axis.stride
                replace(along(value), stored=stored + offset, is_negated=is_negated).copy()
        for other in others * (is_strict and row.mode == EXPAND):
            with code.when((other + 1 > first) & (other < end)):
                along(other).clear()
