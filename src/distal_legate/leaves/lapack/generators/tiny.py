"""Generates a loop over a stack of tiny matrices, which factors one in each lane of a vector.

A call of LAPACK takes longer than such a matrix's arithmetic. The words are the length of the
stack, the status, and for each array its first matrix and the step to the next.
"""

from collections.abc import Hashable
from typing import Any

from llvmlite import ir

from distal_legate.leaves.lapack.generators import elimination, rotations
from distal_legate.leaves.lapack.generators.numbers import Lanes, Number, Table
from distal_legate.leaves.lapack.matrices import TINY, Words
from distal_legate.leaves.llvm.emitter import I32, Emitter, Int
from distal_legate.leaves.llvm.processor import Processor
from distal_legate.notation.dtypes import DType


def build(
    dtype: DType,
    processor: Processor,
    name: str,
    options: tuple[Hashable, ...],
    are_complex: tuple[bool, ...],
) -> Any:
    module, operands = ir.Module(), 2 if name == "solve" else 1
    with Emitter(module, "entry", 1) as code:
        (words,) = code.arguments
        part = dtype.itemsize // 2 if dtype.kind == "c" else dtype.itemsize
        lanes, count = Lanes(code, dtype, processor.vector_bytes // part), words.word(0)
        size = 8 * (len(Words._fields) + 1)
        stacks = [_Stack(lanes, words + (16 + n * size), x) for n, x in enumerate(are_complex)]
        with code.loop(0, count, lanes.count) as first:
            # Lanes past the end repeat the last matrix.
            numbers = [(first + lane).at_most(count - 1) for lane in range(lanes.count)]
            for stack in stacks[:operands]:
                stack.gather(numbers)
            emit = getattr(elimination, name, None) or getattr(rotations, name)
            emit(words.word(1), *options, *(stack.table for stack in stacks))
            for stack in stacks[operands:]:
                stack.scatter(numbers)
    return module


class _Stack:
    """An array, and a table with some of its matrices side by side."""

    def __init__(self, lanes: Lanes, words: Int, is_complex: bool) -> None:
        self._lanes, given = lanes, words.record(Words)
        self._first, self._step = Table(lanes, given, False), words.word(len(given))
        element = 2 * lanes.bytes if is_complex else lanes.bytes
        start = lanes.code.scratch(TINY * TINY * element)
        own = Words(start, given.rows, given.columns, TINY * element, element)
        self._parts, self.table = 2 if is_complex else 1, Table(lanes, own, is_complex)

    def gather(self, numbers: list[Int]) -> None:
        lanes, offsets = self._lanes, [number * self._step for number in numbers]
        with lanes.each(self.table.rows, self.table.columns) as (i, j):
            parts = []
            for start in self._starts(i, j):
                vector = ir.Constant(lanes.type, None)
                for lane, offset in enumerate(offsets):
                    one = lanes.builder.load((start + offset).pointer, typ=lanes.scalar, align=1)
                    vector = lanes.builder.insert_element(vector, one, I32(lane))
                parts.append(vector)
            self.table[i, j] = Number(lanes, *parts)

    def scatter(self, numbers: list[Int]) -> None:
        lanes, offsets = self._lanes, [number * self._step for number in numbers]
        with lanes.each(self.table.rows, self.table.columns) as (i, j):
            for start, vector in zip(self._starts(i, j), self.table[i, j].parts, strict=False):
                for lane, offset in enumerate(offsets):
                    one = lanes.builder.extract_element(vector, I32(lane))
                    lanes.builder.store(one, (start + offset).pointer, align=1)

    def _starts(self, i: Int, j: Int) -> list[Int]:
        (start,) = self._first.places(i, j)
        return [start + part * self._lanes.item for part in range(self._parts)]
