"""The entries of a text file, read a block at a time so that memory follows what it holds."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import IO, NamedTuple

import numpy as np

from distal_legate.io import overlap
from distal_legate.io.entries import narrowed
from distal_legate.io.lines import LineError, blocks
from distal_legate.io.parsing import columns_of, rows_of
from distal_legate.notation.dtypes import Array, DType
from distal_legate.runtime.sparse import pages

_WIDE, _NARROW = np.dtype(np.int64), np.dtype(np.int32)


class Census(NamedTuple):
    """What must be known of a whole file before any part of it has a meaning."""

    entries: int
    #: The largest coordinate in each field, as it is written, and whether any is 0.
    largest: tuple[int, ...]
    has_zero: bool
    #: Whether the last line has its line end.
    is_ended: bool

    @classmethod
    def of_all(cls, parts: Sequence["Census"]) -> "Census":
        entries, largest, zeros, ends = zip(*parts, strict=True)
        return cls(sum(entries), tuple(map(max, zip(*largest, strict=True))), any(zeros), all(ends))


class Part(NamedTuple):
    """The entries in a range of a file, with their coordinates as they are written."""

    #: For each block of lines, an array for each field.
    blocks: list[list[Array]]
    census: Census


@dataclass(frozen=True)
class Table:
    """Where a file's entries begin, and what each of their lines holds."""

    start: int
    separator: str
    #: The least coordinate that may be written, and the largest in each field.
    least: int
    extents: tuple[int, ...]
    #: Of the fields after the coordinates, as they are parsed.
    dtypes: tuple[DType, ...]
    #: A narrower type for those, which they have unless that would change one.
    noted: DType | None = None

    def read(
        self,
        stream: IO[bytes],
        start: int = 0,
        stop: float = math.inf,
        after_block: Callable[[], object] = lambda: None,
    ) -> Part:
        """The entries whose lines begin in this range of bytes. Ranges that abut share none."""
        kept, census = [], Census(0, (0,) * len(self.extents), has_zero=False, is_ended=True)
        for block, own in overlap.mapped(
            self._parsed, blocks(stream, max(start, self.start), stop)
        ):
            census = Census.of_all([census, own])
            if own.entries:
                kept.append(block)
            after_block()
        return Part(kept, census)

    def _parsed(self, lines: tuple[int, bytes]) -> tuple[list[Array], Census]:
        (offset, block), order = lines, len(self.extents)
        found = columns_of(offset, block, self.separator, [*[_WIDE] * order, *self.dtypes])
        census = self._census(found, offset, block)
        kinds = (_NARROW if largest < 2**31 else _WIDE for largest in census.largest)
        values = (narrowed(column, self.noted) for column in found[order:])
        return [*map(pages.holding, found[:order], kinds), *map(pages.holding, values)], census

    def _census(self, columns: list[Array], offset: int, block: bytes) -> Census:
        ranges = [
            (int(x.min(initial=1)), int(x.max(initial=0))) for x in columns[: len(self.extents)]
        ]
        for axis, ((least, largest), extent) in enumerate(zip(ranges, self.extents, strict=True)):
            if least < self.least or largest > extent:
                column = columns[axis]
                at = int(np.argmax((column < self.least) | (column > extent)))
                line, _ = next(islice(rows_of(offset, block, self.separator), at, None))
                rule = f"its extent is {extent}" if column[at] > 0 else "coordinates start at 1"
                raise LineError(
                    line,
                    f"has the coordinate {column[at]} in field {axis + 1}, which is out of range: "
                    f"{rule}."
                    + (" If the file is zero-based, add 1 to each." if column[at] == 0 else ""),
                )
        return Census(
            len(columns[0]),
            tuple(largest for _, largest in ranges),
            has_zero=any(least == 0 for least, _ in ranges),
            is_ended=block.endswith((b"\n", b"\r")),
        )


def require_count(census: Census, promised: int, by: str) -> None:
    if census.entries != promised:
        raise ValueError(
            f"{by} promises {promised} entries, and there are {census.entries}. "
            + ("The file is truncated, or the" if census.entries < promised else "The")
            + " count is wrong."
        )


def require_line_end(is_ended: bool) -> None:
    """For a file that `write` made."""
    if not is_ended:
        raise ValueError("it is truncated: its last line has lost its line end, and maybe more.")
