"""The steps of a stable radix sort of entries, from the most significant digit down."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import and_, or_
from typing import Any

from llvmlite import ir

from distal_legate.leaves.llvm.emitter import WORD, Emitter, Int, Variable
from distal_legate.leaves.llvm.processor import Processor
from distal_legate.leaves.sparse.generators.buckets import GREATEST, Entry, Records, is_less, sorter
from distal_legate.leaves.sparse.generators.memory import Words
from distal_legate.leaves.sparse.sorting import (
    BucketRecord,
    FinishRecord,
    Sort,
    Step,
    SurveyRecord,
)
from distal_legate.notation.dtypes import DType


class _List:
    """Entries as columns."""

    def __init__(
        self, words: Words, kernel: Sort, number: int, widths: list[Int], item: int
    ) -> None:
        self._words, self._widths = kernel.words, widths
        self._sizes = (*kernel.sizes[number], item)
        self._arrays = [(words.next(), words.next()) for _ in self._sizes]

    def coordinates(self, row: Int) -> list[Int]:
        loaded = (self._load(at, row) for at in range(len(self._words)))
        return [Int(row.code, row.code.builder.sext(one, WORD)) for one in loaded]

    def key(self, coordinates: Sequence[Int]) -> list[Int]:
        key: dict[int, Int] = {}
        for word, width, coordinate in zip(self._words, self._widths, coordinates, strict=True):
            key[word] = key[word] << width | coordinate if word in key else coordinate
        return list(key.values())

    def value(self, row: Int) -> Any:
        return self._load(-1, row)

    def __getitem__(self, row: Int) -> Entry:
        return Entry(self.key(self.coordinates(row)), self.value(row))

    def __setitem__(self, row: Int, entry: Entry) -> None:
        rest, coordinates, one = list(entry.key), list[Int](), row.code.constant(1)
        for word, width in zip(self._words[::-1], self._widths[::-1], strict=True):
            coordinates.insert(0, rest[word] & (one << width) - 1)
            rest[word] >>= width
        self.put(row, coordinates, entry.value)

    def put(self, row: Int, coordinates: Sequence[Int], value: Any) -> None:
        """A list that is written is contiguous."""
        builder, given = row.code.builder, [*(one.value for one in coordinates), value]
        for (start, _), size, one in zip(self._arrays, self._sizes, given, strict=True):
            builder.store(builder.trunc(one, ir.IntType(8 * size)), (start + row * size).pointer, 1)

    def _load(self, at: int, row: Int) -> Any:
        (start, stride), kind = self._arrays[at], ir.IntType(8 * self._sizes[at])
        return row.code.builder.load((start + row * stride).pointer, align=1, typ=kind)


def build(dtype: DType, processor: Processor, kernel: Sort) -> Any:
    module = ir.Module()
    with Emitter(module, "entry", 1) as code:
        words = Words(code.arguments[0].word())
        kinds = {Step.SURVEY: SurveyRecord, Step.FINISH: FinishRecord}
        record: Any = words.record(kinds.get(kernel.step, BucketRecord))
        widths, extents = ([words.next() for _ in kernel.words] for _ in range(2))
        lists = [_List(words, kernel, n, widths, dtype.itemsize) for n in range(len(kernel.sizes))]
        if kernel.step is Step.SURVEY:
            _survey(code, record, lists[0], extents, kernel.words[-1] + 1)
        elif kernel.step is Step.FINISH:
            _finish(code, record, lists[0], kernel, dtype)
        else:
            _to_buckets(code, record, kernel.leading, *lists)
    return module


def _are_equal(a: Sequence[Int], b: Sequence[Int]) -> Int:
    return reduce(and_, map(Int.equals, a, b))


def _survey(
    code: Emitter, record: SurveyRecord, entries: _List, extents: list[Int], words: int
) -> None:
    outside, falls, ties = findings = [Variable(code, 0) for _ in range(3)]
    ranges = [(Variable(code, GREATEST), Variable(code, 0)) for _ in range(words)]
    previous = [Variable(code, -1) for _ in range(words)]
    with code.loop(0, record.rows) as row:
        coordinates = entries.coordinates(row)
        key, before = entries.key(coordinates), [one.get() for one in previous]
        # The sign bit is set by a coordinate that is negative, or is past the last.
        pairs = zip(coordinates, extents, strict=True)
        outside.set(reduce(or_, (c | extent - 1 - c for c, extent in pairs), outside.get()))
        falls.set(falls.get() + is_less(key, before).choose(1, 0))
        ties.set(ties.get() + _are_equal(key, before).choose(1, 0))
        for word, last, (least, greatest) in zip(key, previous, ranges, strict=True):
            last.set(word)
            least.set(word.at_most(least.get()))
            greatest.set(word.at_least(greatest.get()))
    outside.set(outside.get() >> 63)
    for at, found in enumerate([*findings, *(end for ends in ranges for end in ends)]):
        record.findings.set_word(at, found.get())


def _to_buckets(
    code: Emitter, record: BucketRecord, leading: int, entries: _List, into: _List | None = None
) -> None:
    with code.loop(0, record.rows) as row:
        coordinates = entries.coordinates(row)
        bucket = entries.key(coordinates)[leading] - record.least >> record.shift
        record.table.set_word(bucket, (free := record.table.word(bucket)) + 1)
        if into:
            into.put(free, coordinates, entries.value(row))


def _finish(
    code: Emitter, record: FinishRecord, entries: _List, kernel: Sort, dtype: DType
) -> None:
    sort, held = sorter(code.module, kernel, dtype), Records(record.scratch, kernel, dtype.itemsize)
    end = Variable(code, record.edges.word(0))

    def combine(source: _List | Records, start: Int, stop: Int) -> None:
        row = Variable(code, start)
        with code.repeat() as go_on:
            go_on(row.get() < stop)
            key, first = source[row.get()]
            total = _Total(code, dtype, kernel.keeps_last, first)
            with code.repeat() as goes_on:
                row.set(row.get() + 1)
                goes_on(row.get() < stop)
                following = source[row.get()]
                goes_on(_are_equal(following.key, key))
                total.add(following.value)
            entries[end.get()] = Entry(key, total.get())
            end.set(end.get() + 1)

    with code.loop(0, record.buckets) as bucket:
        start, stop = record.edges.word(bucket), record.edges.word(bucket + 1)
        for is_in_order in code.branches((count := stop - start) > record.longest):
            if is_in_order:
                combine(entries, start, stop)
                continue
            with code.loop(0, count) as row:
                held[row] = entries[start + row]
            code.call(sort, record.scratch, held.at(record.longest), count, record.counts)
            combine(held, code.constant(0), count)
    record.end.set_word(0, end.get())


class _Total:
    """Of duplicates. Floats add up in double precision, and a lone one keeps its bits."""

    def __init__(self, code: Emitter, dtype: DType, keeps_last: bool, first: Any) -> None:
        self._builder, self._bits, self._sum = code.builder, Variable(code, first), None
        self._combined: Callable[[Any, Any], Any] = self._builder.add
        if keeps_last:
            self._combined = lambda _, new: new
        elif dtype.kind == "b":
            self._combined = self._builder.or_
        elif dtype.kind in "fc":
            parts, self._is_single = 2 if dtype.kind == "c" else 1, dtype.char in "fF"
            self._wide = ir.VectorType(ir.DoubleType(), parts)
            self._own = ir.VectorType(ir.FloatType(), parts) if self._is_single else self._wide
            self._sum = Variable(code, self._widened(first))

    def add(self, value: Any) -> None:
        builder = self._builder
        if self._sum is None:
            self._bits.set(self._combined(self.get(), value))
            return
        self._sum.set(total := builder.fadd(self._sum.get(), self._widened(value)))
        total = builder.fptrunc(total, self._own) if self._is_single else total
        self._bits.set(builder.bitcast(total, value.type))

    def get(self) -> Any:
        bits = self._bits.get()
        return bits.value if isinstance(bits, Int) else bits

    def _widened(self, value: Any) -> Any:
        own = self._builder.bitcast(value, self._own)
        return self._builder.fpext(own, self._wide) if self._is_single else own
