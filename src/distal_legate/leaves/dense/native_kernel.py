"""A generated function, together with the record that tells it what to do."""

from collections.abc import Sequence
from dataclasses import dataclass

from distal_legate.leaves.dense.contraction import Scalars
from distal_legate.leaves.dense.records import Call, Tables
from distal_legate.leaves.llvm.tape import Entry, Recorder


@dataclass(frozen=True, eq=False)
class NativeKernel:
    entry: Entry
    record: int
    tables: Tables
    #: The operands in the order that the record has them.
    order: Sequence[int]
    workspace_bytes: int = 0
    #: Lanes past an edge are multiplied too, and stale ones could be slow denormals.
    cleared_bytes: int = 0

    def __call__(self, tape: Recorder, scalars: Scalars, addresses: Sequence[int]) -> None:
        with tape.frame():
            space = tape.scratch(self.workspace_bytes)
        if self.cleared_bytes:
            tape.clear(space, self.cleared_bytes)
        operands = (addresses[n] for n in self.order)
        tape.call(self.entry, (*Call(self.record, space, *scalars), *operands), self.tables)
