"""Generates one piece of the positions at which rows begin, from each entry's row, in order."""

from typing import Any

from llvmlite import ir

from distal_legate.leaves.llvm.emitter import Emitter, Variable
from distal_legate.leaves.llvm.processor import Processor
from distal_legate.leaves.sparse.generators.memory import Integers, Words
from distal_legate.leaves.sparse.whole.opening import clear
from distal_legate.leaves.sparse.whole.structure import StartsRecord
from distal_legate.notation.dtypes import DType


def build(dtype: DType, processor: Processor, bits: int) -> Any:
    """`dtype` is that of the rows, and `bits` those of a position."""
    module = ir.Module()
    with Emitter(module, "entry", 1) as code:
        words = Words(code.arguments[0])
        piece, pieces, record = words.next(), words.next(), words.record(StartsRecord)
        rows, pos = Integers(record.rows, 8 * dtype.itemsize), Integers(record.pos, bits)
        first, last = (record.extent * n // pieces for n in (piece, piece + 1))
        lo, hi = (rows.seek(code.constant(0), record.entries, row) for row in (first, last))
        clear(pos.address + (first + 1) * pos.size, (last - first) * pos.size)
        with code.loop(lo, hi) as at:  # a test for the end of a row would often be mispredicted
            pos[rows[at] + 1] = at + 1
        end = Variable(code, lo)
        with code.loop(first + 1, last + 1) as row:
            end.set(pos[row].at_least(end.get()))
            pos[row] = end.get()
    return module
