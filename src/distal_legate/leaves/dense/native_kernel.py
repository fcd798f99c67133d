"""A generated function, together with the record that tells it what to do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from distal_legate.leaves.dense.contraction import Scalars
from distal_legate.leaves.dense.records import Call, Tables, words
from distal_legate.leaves.llvm.workspace import workspace


@dataclass(frozen=True, eq=False)
class NativeKernel:
    entry: Callable[[bytes], None]
    record: int
    tables: Tables
    #: The operands in the order that the record has them.
    order: Sequence[int]
    workspace_bytes: int = 0
    #: Lanes past an edge are multiplied too, and stale ones could be slow denormals.
    cleared_bytes: int = 0

    def __call__(self, scalars: Scalars, addresses: Sequence[int]) -> None:
        space = self.workspace_bytes and workspace(self.workspace_bytes, self.cleared_bytes)
        self.entry(words(*Call(self.record, space, *scalars), *(addresses[n] for n in self.order)))
