"""Generates one piece of the conversion of diagonals to compressed rows, which drops zeros.

A piece begins where it would if the pieces before it dropped none.
"""

from typing import Any

from llvmlite import ir

from distal_legate.leaves.llvm.emitter import Emitter, Int, Variable
from distal_legate.leaves.llvm.processor import Processor
from distal_legate.leaves.llvm.vectors import Vectors
from distal_legate.leaves.sparse.generators.memory import Integers, Words, is_below
from distal_legate.leaves.sparse.whole.structure import DiagonalsRecord
from distal_legate.notation.dtypes import DType


def build(dtype: DType, processor: Processor, bits: int) -> Any:
    module = ir.Module()
    with Emitter(module, "entry", 1) as code:
        words, scalars = Words(code.arguments[0]), Vectors(code, dtype, 1)
        piece, pieces, record = words.next(), words.next(), words.record(DiagonalsRecord)
        first, last = (record.rows * n // pieces for n in (piece, piece + 1))
        pos, crd, free = Integers(record.pos, bits), Integers(record.crd, bits), Variable(code, 0)

        def clipped(column: Int) -> Int:
            return column.at_least(0).at_most(record.columns)

        with code.loop(0, record.diagonals) as number:
            offset = record.offsets.word(number)
            free.set(free.get() + clipped(first + offset) - clipped(offset))
        record.spans.set_word(piece * 2, free.get())
        with code.loop(first, last) as row:
            with code.loop(0, record.diagonals) as number:
                column = row + record.offsets.word(number)
                with code.when(is_below(column, record.columns)):
                    value = scalars.load(record.starts.word(number) + column * scalars.item)
                    with code.when(scalars.is_nonzero(value)):
                        crd[at := free.get()] = column
                        scalars.store(value, record.values + at * scalars.item)
                        free.set(at + 1)
            pos[row + 1] = free.get()
        record.spans.set_word(piece * 2 + 1, free.get())
    return module
