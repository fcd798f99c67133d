"""Emits `Order`'s rule for where an element is stored, for the CPU's copies and the GPU's."""

import itertools
from collections.abc import Iterator
from typing import Any, TypeAlias

#: Store to block, mirror images included. The same for the unique part alone, and its reverse.
EXPAND, TAKE, PUT = range(3)
#: How a stored axis finds its position: it is counted, it is listed, or it follows from a group's
#: listed coordinates. In a swept group the innermost loop counts one of them, and moves no other.
RUN, LIST, GROUP, PHASED_GROUP, SWEPT_GROUP = range(5)

#: A word or a condition in the code being written: the emitter's `Int`, or its like in CUDA.
Word: TypeAlias = Any


class Axis:
    """One stored axis, given its part of a transfer's structure and of its arguments."""

    def __init__(self, kind: int, structure: Iterator[int], words: Iterator[Word]) -> None:
        self.kind, self.sign = kind, next(structure)
        self.loops = list(itertools.islice(structure, next(structure)))
        self.stride = next(words)
        self._sources = [next(words) for _ in self.loops]
        self.values = list(self._sources)
        if kind >= GROUP:
            self._starts, self._width = next(words), next(words)
            #: For each member: its counts, its phases, and the pieces of the members after it.
            self._tables = [(next(words), next(words), next(words)) for _ in self.loops]
            self.start = self._starts.word()

    def enter(self, loop: int, counter: Word) -> None:
        is_counted = self.kind == RUN or (self.kind == SWEPT_GROUP and loop == max(self.loops))
        for member, source in enumerate(self._sources):
            if self.loops[member] == loop:
                self.values[member] = source + counter if is_counted else source.word(counter)

    def rank(self, member: int, value: Word) -> Word:
        """What a member adds to the position, in a group of one piece."""
        return value if member == len(self.loops) - 1 else self._tables[member][0].word(value)

    def position(self) -> Word:
        if self.kind < GROUP:
            return self.values[0]
        if self.kind != PHASED_GROUP:
            return sum(itertools.starmap(self.rank, enumerate(self.values)), self.start)
        piece = rank = self.stride * 0
        for value, (counts, phases, later) in zip(
            self.values[::-1], self._tables[::-1], strict=True
        ):
            piece += phases.word(value) * later
            rank += counts.word(piece * self._width + value)
        return rank + self._starts.word(piece)


def in_order(
    values: list[Word], sign: int, mode: int, is_held: Word, is_negated: Word
) -> tuple[Word, Word]:
    """Sorts a group's coordinates, or only notes whether they descend. Gives the new conditions."""
    for end in range(1, len(values)) if mode == EXPAND else ():
        for at in range(end, 0, -1):
            a, b = values[at - 1 : at + 1]
            values[at - 1 : at + 1] = (a < b).choose(b, a), (a < b).choose(a, b)
            is_negated = is_negated.differs(a < b) if sign < 0 else is_negated
    if mode != EXPAND or sign < 0:
        for a, b in itertools.pairwise(values):
            is_held &= a + int(sign > 0) > b
    return is_held, is_negated
