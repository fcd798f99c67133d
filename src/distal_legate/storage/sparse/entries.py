"""Lists of entries: what sparse tensors are built from, and read as."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from distal_legate.notation.dtypes import Array

#: An entry's coordinates, in the order in which they are compared.
Key: TypeAlias = tuple[int, ...]

#: A pass over entries takes this many at a time, so that its temporaries stay in the cache.
BATCH = 1 << 16


@dataclass(frozen=True, eq=False)
class EntryList:
    """Columns of coordinates, and a value for each row of those."""

    columns: Sequence[Array]
    values: Array

    @classmethod
    def joined(cls, parts: Sequence["EntryList"]) -> "EntryList":
        if len(parts) == 1:
            return parts[0]
        *columns, values = map(np.concatenate, zip(*(x.arrays for x in parts), strict=True))
        return cls(columns, values)

    @property
    def arrays(self) -> list[Array]:
        return [*self.columns, self.values]

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice | Array) -> "EntryList":
        return EntryList([column[rows] for column in self.columns], self.values[rows])

    def key(self, row: int) -> Key:
        return tuple(int(column[row]) for column in self.columns)

    def batches(self, size: int = BATCH) -> Iterator["EntryList"]:
        return (self[start : start + size] for start in range(0, len(self), size))


def outside(column: Array, axis: int, extent: int) -> ValueError | None:
    """The error for a coordinate that an axis does not have, if there is one."""
    for coordinate in (column.min(), column.max()) if column.size else ():
        if not 0 <= coordinate < extent:
            return ValueError(f"Axis {axis} has extent {extent}, and no coordinate {coordinate}.")
    return None
