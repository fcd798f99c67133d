"""Generates one piece of the sum of a target's copies. With no copies, that clears it."""

from typing import Any

from llvmlite import ir

from distal_legate.leaves.llvm.emitter import Emitter, Int, Variable
from distal_legate.leaves.llvm.processor import Processor
from distal_legate.leaves.llvm.vectors import Vectors
from distal_legate.leaves.sparse.generators.memory import Words
from distal_legate.leaves.sparse.generators.totals import cast, widened
from distal_legate.leaves.sparse.whole.structure import Combine, CombineRecord
from distal_legate.notation.dtypes import DType


def build(dtype: DType, processor: Processor, kernel: Combine) -> Any:
    module, lanes = ir.Module(), processor.lanes(dtype)
    with Emitter(module, "entry", 1) as code:
        words = Words(code.arguments[0])
        piece, pieces, record = words.next(), words.next(), words.record(CombineRecord)
        lo, hi = (record.length * n // pieces for n in (piece, piece + 1))
        rest = hi - (hi - lo) % lanes
        for start, stop, count in ((lo, rest, lanes), (rest, hi, 1)):
            with code.loop(start, stop, count) as at:
                _add_up(kernel, record, Vectors(code, dtype, count), at)
    return module


def _add_up(kernel: Combine, record: CombineRecord, own: Vectors, at: Int) -> None:
    held, place = widened(own) if kernel.is_wide else own, record.target + at * own.item
    total = Variable(own.code, cast(own.load(place), held) if kernel.keeps else held.zero)
    with own.code.loop(0, record.copies) as copy:
        value = held.load(record.first + copy * record.step + at * held.item)
        total.set(held.add(total.get(), value))
    own.store(cast(total.get(), own), place)
