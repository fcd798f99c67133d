"""Appends entries to coordinate trees, from the state in which the previous call will end."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from distal_legate.leaves.llvm.emitter import Int, Variable
from distal_legate.leaves.llvm.vectors import Vectors
from distal_legate.leaves.sparse.generators.memory import Integers, Words
from distal_legate.leaves.sparse.structure import Assemble, AssembleRecord, LevelRecord
from distal_legate.notation.levels import last_sharing
from distal_legate.planning.sparse.assembly import FIRST, POSITION, PREVIOUS


class Appender:
    """Its lists have the root first, and then the levels."""

    def __init__(
        self, words: Words, record: AssembleRecord, kernel: Assemble, scalars: Vectors
    ) -> None:
        self.code, self.record, self.kernel, self.scalars = scalars.code, record, kernel, scalars
        self.levels = kernel.target.levels
        self.records = [words.record(LevelRecord) for _ in self.levels]
        self.state, self.width = Integers(record.state), len(self.levels) + 1
        self.position, self.previous = (
            [Variable(self.code, self.state[row * self.width + n]) for n in range(self.width)]
            for row in (POSITION, PREVIOUS)
        )

    def append(self, coordinates: Sequence[Int], value: Any) -> None:
        code, kernel, position = self.code, self.kernel, self.position[-1]
        with code.when(self.scalars.is_nonzero(value) if kernel.drops_zeros else None):
            if kernel.writes_values and not (kernel.writes_pattern or self.levels[-1].is_full):
                position.set(position.get() + 1)  # the pattern is known, and has no gaps
            else:
                self._descend(coordinates)
            if kernel.writes_values:
                self.scalars.store(value, self.record.values + position.get() * self.scalars.item)
            elif not kernel.has_values:
                with code.when(position.get() > self.record.most):
                    self.close()
                    code.builder.ret_void()

    def _descend(self, coordinates: Sequence[Int]) -> None:
        """Add the nodes that lead to an entry."""
        code, key = self.code, [self.record.root, *coordinates]
        changes = [new.differs(old.get()) for new, old in zip(key, self.previous, strict=True)]
        with code.when(reduce(Int.__or__, changes[:-1])):
            with code.when(changes[0]):
                for n, coordinate in enumerate(key):
                    self.state[FIRST * self.width + n] = coordinate
                self._move(0, self.record.root)
            for depth in range(len(self.levels) - 1):
                through = last_sharing(self.levels, depth) + 2
                if through < self.width:
                    with code.when(reduce(Int.__or__, changes[:through])):
                        self._begin(depth, coordinates[depth])
        for depth in range(len(self.levels)):
            if last_sharing(self.levels, depth) + 2 == self.width:
                self._begin(depth, coordinates[depth])
        for variable, coordinate in zip(self.previous, key, strict=True):
            variable.set(coordinate)

    def close(self) -> None:
        for row, variables in ((POSITION, self.position), (PREVIOUS, self.previous)):
            for n, variable in enumerate(variables):
                self.state[row * self.width + n] = variable.get()

    def _begin(self, depth: int, coordinate: Int) -> None:
        """Add a node to a level."""
        level, record, parent = self.levels[depth], self.records[depth], self.position[depth].get()
        if level.is_full:
            position = parent * record.extent + coordinate
        else:
            position = parent if level.shares_positions else self.position[depth + 1].get() + 1
        self._move(depth + 1, position)
        if "crd" in level.arrays and self.kernel.writes_pattern:
            bits = self.kernel.space.bits[self.kernel.target.axes[depth]]
            Integers(record.crd, bits)[position] = coordinate

    def _move(self, column: int, position: Int) -> None:
        """Go on to a node. It and those skipped have their children start at the next free one."""
        has_pos = column < len(self.levels) and "pos" in self.levels[column].arrays
        if has_pos and self.kernel.writes_pattern:
            pos, free = Integers(self.records[column].pos), self.position[column + 1].get() + 1
            with self.code.loop(self.position[column].get() + 1, position + 1) as parent:
                pos[parent] = free
        self.position[column].set(position)
