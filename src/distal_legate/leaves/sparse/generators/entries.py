"""Finds each entry of a sparse tensor in another, to copy that value or to reduce into it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from llvmlite import ir

from distal_legate.leaves.elementwise import structure
from distal_legate.leaves.elementwise.generators.functions import Value, applied, joined, parts
from distal_legate.leaves.elementwise.generators.lanes import Lanes
from distal_legate.leaves.elementwise.generators.memory import Memory
from distal_legate.leaves.llvm.emitter import Emitter, Variable
from distal_legate.leaves.llvm.processor import Processor
from distal_legate.leaves.sparse.generators.memory import Integers, Words
from distal_legate.leaves.sparse.generators.sums import address_of
from distal_legate.leaves.sparse.generators.walk import Place, Ranges, Walk
from distal_legate.leaves.sparse.structure import Entries, EntriesRecord
from distal_legate.notation.dtypes import DType


def build(dtype: DType, processor: Processor, kernel: Entries) -> Any:
    module = ir.Module()
    with Emitter(module, "entry", 1) as code:
        words = Words(code.arguments[0])
        record = words.record(EntriesRecord)
        walk = Walk(code, words, kernel.product, Ranges(words, kernel.space), dtype.itemsize)
        if kernel.operator is None:
            _copy(walk, record)
        else:
            _reduce(walk, record, kernel.operator, dtype)
    return module


def _copy(walk: Walk, record: EntriesRecord) -> None:
    builder, bits = walk.code.builder, ir.IntType(8 * walk.item)
    with _loops(walk, walk.start, walk.product.order) as place:
        position = place.paths[0][-1][0]
        value = builder.load(address_of(walk, 1, place, walk.item).pointer, typ=bits, align=1)
        builder.store(value, (record.values + position * walk.item).pointer, align=1)
        if walk.factors[1].levels:
            Integers(record.tallies, 8)[position] = 1


def _reduce(walk: Walk, record: EntriesRecord, operator: str, dtype: DType) -> None:
    """Inside the loops that the result has, its value stays in registers."""
    code, order, kept = walk.code, walk.product.order, walk.factors[1].axes
    memory = Memory(code, dtype, structure.Walk.RUN, code.constant(walk.item), 1)
    depth = max((at + 1 for at, index in enumerate(order) if index in kept), default=0)
    with _loops(walk, walk.start, order[:depth]) as place:
        into, counts = address_of(walk, 1, place, walk.item), Integers(record.tallies)
        number, old = (into - record.values) // walk.item, parts(memory.load(into))
        count, totals = Variable(code, counts[number]), [Variable(code, x.value) for x in old]

        def total() -> Value:
            return joined([Lanes(code, variable.get(), old[0].dtype) for variable in totals])

        with _loops(walk, place, order[depth:]) as inside:
            value = applied(operator, total(), memory.load(address_of(walk, 0, inside, walk.item)))
            for variable, part in zip(totals, parts(value), strict=True):
                variable.set(part.value)
            count.set(count.get() + 1)
        memory.store(total(), into)
        counts[number] = count.get()


@contextmanager
def _loops(walk: Walk, place: Place, order: Sequence[int]) -> Iterator[Place]:
    with ExitStack() as loops:
        for index in order:
            place = loops.enter_context(walk.each(place, index))
        yield place
