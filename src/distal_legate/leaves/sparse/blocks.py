"""What a sparse leaf is given, on any processor: its calls, and a block of each array."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from distal_legate.leaves.dense.records import address
from distal_legate.notation.dtypes import DType
from distal_legate.planning.iterations import as_range
from distal_legate.planning.launches import Key
from distal_legate.planning.sparse.calls import TreeCall
from distal_legate.planning.sparse.frame import TreeCalls, positions_of
from distal_legate.storage.storage import Name


class Block(NamedTuple):
    """Part of an array, with one axis for each different index, and where it starts."""

    array: Any
    lo: Sequence[int]

    @classmethod
    def zeros(cls, box: Sequence[range], dtype: DType) -> "Block":
        return cls(np.zeros([r[-1] + 1 - r.start for r in box], dtype), [r.start for r in box])

    @property
    def place(self) -> tuple[int, ...]:
        return address(self.array), *self.array.strides

    @property
    def origin(self) -> int:
        """The address that the whole array's first element would have."""
        pairs = zip(self.lo, self.array.strides, strict=True)
        return address(self.array) - sum(lo * stride for lo, stride in pairs)

    @property
    def flat_origin(self) -> int:
        """The same for a contiguous vector. NumPy gives one of one element any stride."""
        return address(self.array) - self.lo[0] * int(self.array.itemsize)

    def at(self, box: Sequence[range]) -> Any:
        pairs = zip(box or [range(1)], self.lo, strict=True)
        part = self.array[tuple(slice(r.start - lo, r[-1] + 1 - lo, r.step) for r, lo in pairs)]
        return part if box else part[0, ...]


Blocks: TypeAlias = Mapping[Key, Block]


class Turn(NamedTuple):
    """One call, as its point makes it."""

    #: In the plan.
    number: int
    call: TreeCall
    #: Those that may add something.
    terms: list[int]
    beta: complex
    #: What it writes of the target's values, and of its other arrays.
    boxes: dict[Name, list[range]]


def turns_of(calls: TreeCalls, point: int) -> list[Turn]:
    table, statement, turns = calls.table, calls.statement, []
    for row in (calls.point == point).nonzero()[0]:
        call = table.each[number := int(calls.rows[row])]
        boxes: dict[Name, list[range]] = {None: call.box(statement.target.indices) or [range(1)]}
        for name in table.assembly.spans if table.assembly else [None]:
            if positions := calls.ranges.get(positions_of(name)):
                boxes[name] = [as_range([int(column[row]) for column in positions])]
        beta = calls.beta if calls.first[row] else 1
        turns.append(Turn(number, call, call.terms(statement), beta, boxes))
    return turns
