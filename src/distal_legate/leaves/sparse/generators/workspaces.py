"""Workspaces, which sum values that come in any order and then give them in order.

Both start as zeros, and draining leaves them so, in time that follows what they held.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce
from typing import Any

from llvmlite import ir

from distal_legate.leaves.llvm.emitter import WORD, Int, Variable
from distal_legate.leaves.llvm.vectors import Vectors
from distal_legate.leaves.sparse.generators.memory import Integers
from distal_legate.leaves.sparse.structure import MOST_DENSE_SLOTS, AssembleRecord

#: Each bit of a tier of marks stands for a word of the tier before. These are their first words.
_TIERS = (0, MOST_DENSE_SLOTS >> 6, (MOST_DENSE_SLOTS >> 6) + (MOST_DENSE_SLOTS >> 12))
GOLDEN = 0x9E3779B97F4A7C15 - 2**64


class _Workspace:
    def __init__(
        self, record: AssembleRecord, scalars: Vectors, width: int, has_values: bool
    ) -> None:
        self.code, self.record, self.scalars = scalars.code, record, scalars
        self.width, self.has_values = width, has_values
        self.marks, self.keys = Integers(record.marks), Integers(record.keys)
        self.count = Variable(self.code, 0)

    def _add_to(self, slot: Int, value: Any) -> None:
        if self.has_values:
            address = self.record.sums + slot * self.scalars.item
            self.scalars.store(self.scalars.add(self.scalars.load(address), value), address)

    def _take(self, slot: Int) -> Any:
        if not self.has_values:
            return self.scalars.zero
        value = self.scalars.load(address := self.record.sums + slot * self.scalars.item)
        self.scalars.store(self.scalars.zero, address)
        return value


class DenseWorkspace(_Workspace):
    """A slot for each coordinate of one index. A tree of bits finds the used ones with no sort."""

    def add(self, key: Sequence[Int], value: Any) -> None:
        (slot,) = key
        self._add_to(slot, value)
        for start in _TIERS:
            word = (slot >> 6) + start
            self.marks[word] = self.marks[word] | self.code.constant(1) << (slot & 63)
            slot = slot >> 6

    @contextmanager
    def drained(self) -> Iterator[tuple[list[Int], Any]]:
        with ExitStack() as loops:
            slot = loops.enter_context(self.code.loop(0, (self.record.capacity >> 18) + 1))
            for start in reversed(_TIERS):
                bits = Variable(self.code, self.marks[slot + start])
                self.marks[slot + start] = 0
                loops.enter_context(self.code.repeat())((left := bits.get()).differs(0))
                bits.set(left & (left - 1))
                lowest = self.code.intrinsic("llvm.cttz.i64", WORD, left.value, ir.IntType(1)(1))
                slot = (slot << 6) + Int(self.code, lowest)
            yield [slot], self._take(slot)


class HashedWorkspace(_Workspace):
    """Keys of any size. An entry is its key and the bucket that points to it.

    `marks` has two buckets for each slot, and after those the order of the entries.
    """

    def add(self, key: Sequence[Int], value: Any) -> None:
        code, last = self.code, self.record.capacity * 2 - 1
        mixed = reduce(lambda total, part: (total + part) * GOLDEN, key, code.constant(0))
        bucket = Variable(code, (mixed ^ mixed >> 32) & last)
        with code.repeat() as go_on:
            entry = self.marks[bucket.get()]
            go_on(entry.differs(0))
            stored = self._key(entry - 1)
            go_on(reduce(Int.__or__, (a.differs(b) for a, b in zip(key, stored, strict=True))))
            bucket.set((bucket.get() + 1) & last)
        with code.when(self.marks[bucket.get()].equals(0)):
            new = self.count.get()
            with code.when(new.equals(self.record.capacity)):
                self.record.overflow.set_word(0, 1)
                code.builder.ret_void()
            for n, word in enumerate((*key, bucket.get())):
                self.keys[new * (self.width + 1) + n] = word
            self.marks[last + 1 + new] = new
            self.marks[bucket.get()] = new + 1
            self.count.set(new + 1)
        self._add_to(self.marks[bucket.get()] - 1, value)

    @contextmanager
    def drained(self) -> Iterator[tuple[list[Int], Any]]:
        order = Integers(self.record.marks + self.record.capacity * 16)
        self._heap_sort(order)
        with self.code.loop(0, self.count.get()) as rank:
            entry = order[rank]
            self.marks[self.keys[entry * (self.width + 1) + self.width]] = 0
            yield self._key(entry), self._take(entry)

    def _key(self, entry: Int) -> list[Int]:
        return [self.keys[entry * (self.width + 1) + n] for n in range(self.width)]

    def _precedes(self, entry: Int, other: Int) -> Int:
        (a, b), *before = reversed(list(zip(self._key(entry), self._key(other), strict=True)))
        result = a < b
        for a, b in before:
            result = (a < b) | (a.equals(b) & result)
        return result

    def _heap_sort(self, order: Integers) -> None:
        code = self.code
        start, end = Variable(code, self.count.get() >> 1), Variable(code, self.count.get())
        with code.repeat() as is_unsorted:
            is_unsorted(end.get() > 1)
            for is_building in code.branches(start.get() > 0):
                if is_building:
                    start.set(start.get() - 1)
                else:
                    end.set(end.get() - 1)
                    order[0], order[end.get()] = order[end.get()], order[0]
            hole, moving = Variable(code, start.get()), order[start.get()]
            with code.repeat() as is_sinking:
                left = hole.get() * 2 + 1
                is_sinking(left < end.get())
                right = (left + 1).at_most(end.get() - 1)
                child = self._precedes(order[left], order[right]).pick(right, left)
                is_sinking(self._precedes(moving, order[child]))
                order[hole.get()] = order[child]
                hole.set(child)
            order[hole.get()] = moving
