"""Generates one piece of a pass that counts the products of each row, and cuts rows into chunks."""

from contextlib import ExitStack
from typing import Any

from llvmlite import ir

from distal_legate.leaves.llvm.emitter import Emitter, InMemory, Int, Variable
from distal_legate.leaves.llvm.processor import Processor
from distal_legate.leaves.sparse.generators.walk import Walk
from distal_legate.leaves.sparse.whole.opening import Opening
from distal_legate.leaves.sparse.whole.structure import CHUNK, ROW_WORK, ChunksRecord, Rows, Tally
from distal_legate.notation.dtypes import DType


def build(dtype: DType, processor: Processor, kernel: Rows) -> Any:
    module = ir.Module()
    with Emitter(module, "entry", 1) as code:
        opening = Opening(code, kernel.space)
        walk, mask = opening.walk(kernel.product, 0), kernel.mask and opening.walk(kernel.mask, 0)
        record, piece = opening.words.record(ChunksRecord), opening.head.piece
        ends = record.ends + piece * record.step
        chunks, products, entries, longest, work = (Variable(code, 0) for _ in range(5))
        first, last = opening.rows(walk.factors[0])
        with code.loop(first, last) as row:
            most = products_in(mask, row) if mask else None
            own = Variable(code, 0)
            with code.when(most and most > 0):
                own.set(products_in(walk, row) + (most or 0))
            most = own.get().at_most(most or opening.extents[kernel.column])
            products.set(products.get() + own.get())
            entries.set(entries.get() + most)
            longest.set(longest.get().at_least(most))
            work.set(work.get() + own.get() + ROW_WORK)
            with code.when((work.get() > CHUNK - 1) | (row + 1).equals(last)):
                ends.set_word(chunks.get(), row + 1)
                chunks.set(chunks.get() + 1)
                work.set(0)
        tally = Tally(*(one.get() for one in (chunks, products, entries, longest)))
        InMemory(record.tallies + piece * (8 * len(tally)), Tally).set(**tally._asdict())
    return module


def products_in(walk: Walk, row: Int) -> Int:
    """The steps of a row's innermost loops, which are not taken."""
    first, *middle, last = walk.product.order
    place, total = walk.bind(walk.start, first, row), Variable(walk.code, 0)
    with ExitStack() as loops:
        for index in middle:
            place = loops.enter_context(walk.each(place, index))
        for number in walk.iterated(place, last):
            lo, hi = walk.children(place, number)
            total.set(total.get() + (hi - lo))
    found: Int = total.get()
    return found
