"""The copy between a dense block and a store whose axes are packed or reordered."""

import itertools
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from llvmlite import ir

from distal_legate.leaves.llvm.emitter import Emitter, Int
from distal_legate.leaves.llvm.processor import Processor
from distal_legate.leaves.packed.generators.rule import (
    EXPAND,
    GROUP,
    PUT,
    SWEPT_GROUP,
    TAKE,
    Axis,
    in_order,
)
from distal_legate.notation.dtypes import DType


def build(dtype: DType, processor: Processor, mode: int, loops: int, *structure: int) -> Any:
    """The arguments are the addresses of the block and the store, and those of a `Transfer`."""
    module = ir.Module()
    with Emitter(module, "entry", 1) as code, ExitStack() as nest:
        words = (code.arguments[0].word(at) for at in itertools.count())
        true, false = (code.constant(0).equals(n) for n in (0, 1))
        at = _Element(code, dtype, mode, next(words), next(words), true, false)
        walks = [(next(words), next(words)) for _ in range(loops)]
        numbers = iter(structure)
        axes = [Axis(kind, numbers, words) for kind in numbers]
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
        is_held, is_negated = in_order(values, sign, self.mode, self.is_held, self.is_negated)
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


def _sweep(row: _Element, axis: Axis, extent: Int, stride: Int) -> None:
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
