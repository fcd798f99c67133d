"""Generates the phases of a counting sort of entries into rows. It keeps their order in each."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import reduce
from typing import Any

from llvmlite import ir

from distal_legate.leaves.llvm.emitter import Emitter, Int, Variable
from distal_legate.leaves.llvm.processor import Processor
from distal_legate.leaves.llvm.vectors import Vectors
from distal_legate.leaves.sparse.generators.memory import Integers
from distal_legate.leaves.sparse.generators.sums import address_of
from distal_legate.leaves.sparse.generators.walk import Place
from distal_legate.leaves.sparse.whole.opening import Opening, clear
from distal_legate.leaves.sparse.whole.structure import Phase, Regroup, RegroupRecord
from distal_legate.notation.dtypes import DType


def build(dtype: DType, processor: Processor, kernel: Regroup) -> Any:
    module = ir.Module()
    with Emitter(module, "entry", 1) as code, ExitStack() as loops:
        opening, is_placing = Opening(code, kernel.space), kernel.phase is Phase.PLACE
        walk = opening.walk(kernel.product, dtype.itemsize if is_placing else 0)
        record = opening.words.record(RegroupRecord)
        if kernel.phase is Phase.ADD_UP:
            _add_up(code, record, kernel.bits)
            return module
        down, across = ([opening.words.next() for _ in opening.extents] for _ in range(2))
        size = record.rows * (kernel.bits // 8)
        counts = Integers(record.counts + opening.head.piece * size, kernel.bits)
        if not is_placing:
            clear(counts.address, size)
        opening.cut(walk)
        place = walk.start
        for index in kernel.product.order:
            place = loops.enter_context(walk.each(place, index))
        position = counts[row := _combined(place, down)]
        counts[row] = position + 1
        if is_placing:
            scalars = Vectors(code, dtype, 1)
            value = scalars.load(address_of(walk, 0, place, scalars.item))
            scalars.store(value, record.values + position * scalars.item)
            Integers(record.crd, kernel.bits)[position] = _combined(place, across)
    return module


def _combined(place: Place, steps: Sequence[Int]) -> Int:
    return reduce(Int.__add__, (place.coordinates[n] * step for n, step in enumerate(steps)))


def _add_up(code: Emitter, record: RegroupRecord, bits: int) -> None:
    pos, counts, total = (
        Integers(record.pos, bits),
        Integers(record.counts, bits),
        Variable(code, 0),
    )
    pos[0] = 0
    with code.loop(0, record.rows) as row:
        with code.loop(0, record.counters) as piece:
            count = counts[at := piece * record.rows + row]
            counts[at] = total.get()
            total.set(total.get() + count)
        pos[row + 1] = total.get()
