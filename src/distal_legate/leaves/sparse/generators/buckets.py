"""Sorts a bucket of entries that fits in the cache."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from llvmlite import ir

from distal_legate.leaves.llvm.emitter import WORD, Emitter, Int, Variable
from distal_legate.leaves.sparse.generators.memory import Integers
from distal_legate.leaves.sparse.sorting import MOST_DIGIT_BITS, Sort, record_bytes
from distal_legate.notation.dtypes import DType

#: Up to this many entries are sorted by insertion.
_FEW = 24
GREATEST = 2**63 - 1


class Entry(NamedTuple):
    key: list[Int]
    #: As an integer of its size.
    value: Any


class Records:
    """Entries in scratch memory, each in one place."""

    def __init__(self, start: Int, kernel: Sort, item: int) -> None:
        self._start, self._type = start, ir.IntType(8 * item)
        self.words, self._size = kernel.words[-1] + 1, record_bytes(kernel.words, item)

    def at(self, row: Int) -> Int:
        return self._start + row * self._size

    def __getitem__(self, row: Int) -> Entry:
        at = self.at(row)
        value = at.code.builder.load((at + 8 * self.words).pointer, align=8, typ=self._type)
        return Entry([at.word(word) for word in range(self.words)], value)

    def __setitem__(self, row: Int, entry: Entry) -> None:
        at = self.at(row)
        for word, value in enumerate(entry.key):
            at.set_word(word, value)
        at.code.builder.store(entry.value, (at + 8 * self.words).pointer, 8)


def is_less(a: Sequence[Int], b: Sequence[Int]) -> Int:
    first = a[0] < b[0]
    return first if len(a) == 1 else first | a[0].equals(b[0]) & is_less(a[1:], b[1:])


def sorter(module: Any, kernel: Sort, dtype: DType) -> Emitter:
    """`sort(records, spare, count, counts)`: a counting sort by one digit, then by insertion.

    The digit has about as many values as there are entries, so few share one. Those that share one
    with many are first sorted in the same way.
    """
    with Emitter(module, "sort", 4) as code:
        own, spare = (Records(start, kernel, dtype.itemsize) for start in code.arguments[:2])
        count, table = code.arguments[2:]
        for is_long in code.branches(count > _FEW):
            if not is_long:
                _insert(code, own, own, count)
                continue
            word, least, spread = _leading_word(code, own, count)
            with code.when(spread > 0):
                bits = (_bit_length(count) - 1).at_most(MOST_DIGIT_BITS)
                shift = (_bit_length(spread) - bits).at_least(0)

                def digit(records: Records, row: Int) -> Int:
                    return records.at(row).word(word) - least >> shift  # noqa: B023

                most = _by_digit(code, own, spare, count, table, (spread >> shift) + 1, digit)
                start = Variable(code, 0)
                with code.when(most > _FEW), code.loop(1, count + 1) as row:
                    first, here = start.get(), digit(spare, row.at_most(count - 1))
                    with code.when(row.equals(count) | here.differs(digit(spare, first))):
                        with code.when(row - first > _FEW):
                            code.call(code, spare.at(first), own.at(first), row - first, table)
                        start.set(row)
                _insert(code, spare, own, count)
    return code


def _leading_word(code: Emitter, records: Records, count: Int) -> tuple[Int, Int, Int]:
    """The first word in which the keys differ, its least value, and the most that any adds."""
    word, least, greatest = (Variable(code, start) for start in (-1, 0, 0))
    with code.repeat() as go_on:
        word.set(word.get() + 1)
        least.set(GREATEST)
        greatest.set(0)
        with code.loop(0, count) as row:
            value = records.at(row).word(word.get())
            least.set(value.at_most(least.get()))
            greatest.set(value.at_least(greatest.get()))
        go_on(least.get().equals(greatest.get()) & (word.get() < records.words - 1))
    return word.get(), least.get(), greatest.get() - least.get()


def _by_digit(
    code: Emitter,
    source: Records,
    into: Records,
    count: Int,
    table: Int,
    digits: Int,
    digit: Callable[[Records, Int], Int],
) -> Int:
    """A counting sort. Gives the most entries that have one digit."""
    counts, total, most = Integers(table, 32), Variable(code, 0), Variable(code, 0)
    with code.loop(0, digits) as at:
        counts[at] = 0
    with code.loop(0, count) as row:
        counts[at] = counts[at := digit(source, row)] + 1
    with code.loop(0, digits) as at:
        most.set((size := counts[at]).at_least(most.get()))
        counts[at] = total.get()
        total.set(total.get() + size)
    with code.loop(0, count) as row:
        counts[at] = (free := counts[at := digit(source, row)]) + 1
        into[free] = source[row]
    found: Int = most.get()
    return found


def _insert(code: Emitter, source: Records, into: Records, count: Int) -> None:
    with code.loop(0, count) as row:
        entry, free = source[row], Variable(code, row)
        with code.repeat() as go_on:
            go_on(free.get() > 0)
            before = into[free.get() - 1]
            go_on(is_less(entry.key, before.key))
            into[free.get()] = before
            free.set(free.get() - 1)
        into[free.get()] = entry


def _bit_length(value: Int) -> Int:
    zeros = value.code.intrinsic("llvm.ctlz.i64", WORD, value.value, ir.IntType(1)(0))
    return value.code.constant(64) - Int(value.code, zeros)
