"""Generates a product with a sparse result in one pass, with no count of its entries beforehand.

Each piece takes the next chunk of rows, gathers it in its own memory, and says how many entries it
has. Once all earlier chunks have said so, its place in the result is known, and it is copied there.
A piece goes on to other chunks meanwhile, and only ever waits for one that is being worked on.
"""

from typing import Any

from llvmlite import ir

from distal_legate.leaves.llvm.emitter import WORD, Emitter, Int, Variable, atomic
from distal_legate.leaves.llvm.processor import Processor
from distal_legate.leaves.sparse.generators.memory import Integers
from distal_legate.leaves.sparse.generators.sums import Sums
from distal_legate.leaves.sparse.whole.accumulators import Gatherer
from distal_legate.leaves.sparse.whole.opening import Opening, clear, copy
from distal_legate.leaves.sparse.whole.structure import Rows, RowsRecord
from distal_legate.notation.dtypes import DType


def build(dtype: DType, processor: Processor, kernel: Rows) -> Any:
    module, item = ir.Module(), dtype.itemsize
    with Emitter(module, "entry", 1) as code:
        opening = Opening(code, kernel.space)
        walks = [opening.walk(one, item) for one in (kernel.product, kernel.mask) if one]
        record, piece = opening.words.record(RowsRecord), opening.head.piece
        scratch, terms = record.scratch + piece * record.step, [Sums(x, dtype, 1) for x in walks]
        clear(scratch + record.sums, record.step - record.sums)
        held = Gatherer(kernel, dtype, terms, record, scratch)
        placer = _Placer(record, held, piece, item)
        with code.repeat() as go_on:
            is_full = placer.position.get() > record.most
            chunk = atomic(record.ticket, "add", is_full.choose(0, 1))
            has_chunk = ~is_full & (chunk < record.chunks)
            with code.when(has_chunk):
                before = held.count.get()
                with code.loop(record.starts.word(chunk), record.stops.word(chunk)) as row:
                    held.gather(row)
                    placer.pos[row + 1] = held.count.get() - before
                record.owners.set_word(chunk, piece)
                atomic(record.counts + chunk * 8, "xchg", held.count.get() - before)
                placer.end.set(chunk + 1)
            placer.place(must=~has_chunk | (held.count.get() > record.room))
            go_on(has_chunk)
    return module


class _Placer:
    """Follows the chunks in order, and copies a piece's own to the result."""

    def __init__(self, record: RowsRecord, held: Gatherer, piece: Int, item: int) -> None:
        self._record, self._held, self._piece, self._item = record, held, piece, item
        self.pos, self._crd = (Integers(n, held.crd.size * 8) for n in (record.pos, record.crd))
        #: The next chunk and its position, the end of the piece's own, and the entries copied.
        self._chunk, self.position, self.end, self._copied = (
            Variable(piece.code, 0) for _ in range(4)
        )

    def place(self, must: Int) -> None:
        """As many of the chunks that are held as can be, or with `must` all."""
        code, record = must.code, self._record
        with code.repeat() as go_on:
            go_on((chunk := self._chunk.get()) < self.end.get())
            pointer = (record.counts + chunk * 8).pointer
            count = Int(code, code.builder.load_atomic(pointer, "acquire", 8, typ=WORD))
            go_on(must | (count > -1))
            for is_known in code.branches(count > -1):
                if not is_known:
                    code.call_address(record.sched_yield)
                    continue
                with code.when(record.owners.word(chunk).equals(self._piece)):
                    self._copy(chunk, count)
                self.position.set(self.position.get() + count)
                self._chunk.set(chunk + 1)
        with code.when(self._chunk.get().equals(self.end.get())):
            self._held.count.set(0)
            self._copied.set(0)

    def _copy(self, chunk: Int, count: Int) -> None:
        code, record, held, size = chunk.code, self._record, self._held, self._crd.size
        to, start, item = self.position.get(), self._copied.get(), self._item
        with code.when(to + count - 1 < record.capacity):
            copy(self._crd.address + to * size, held.crd.address + start * size, count * size)
            copy(record.values + to * item, held.values + start * item, count * item)
            with code.loop(record.starts.word(chunk) + 1, record.stops.word(chunk) + 1) as row:
                self.pos[row] = self.pos[row] + to
        self._copied.set(start + count)
