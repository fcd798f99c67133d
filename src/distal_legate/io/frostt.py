"""FROSTT's `.tns` text to and from arrays: on each line, an entry's coordinates and its value."""

from itertools import chain

import numpy as np

from distal_legate.io.entries import LARGEST, Entries, common_dtype, widest
from distal_legate.io.frostt_headers import Declared, declared_in
from distal_legate.io.heading import Heading, format_note
from distal_legate.io.lines import Line, LineError
from distal_legate.io.table import Census, Part, Table, require_count, require_line_end
from distal_legate.notation.dtypes import DType
from distal_legate.runtime import collectives
from distal_legate.storage.sparse.entries import EntryList

_SHAPE_NOTE, _COUNT_NOTE = r"shape:((?:\s+[0-9]{1,40})+)", r"entries:\s*([0-9]{1,40})"
#: NumPy's limit. A line of more fields is a row of some other table.
_MOST_DIMENSIONS = 64


class Header:
    """What the top of a file says. The shape is `shape`, or the file's, or the least that fits."""

    def __init__(self, heading: Heading, shape: tuple[int, ...] | None) -> None:
        self._is_ours, self._least_count = heading.is_ours, heading.note(_COUNT_NOTE)
        if noted := heading.note(_SHAPE_NOTE):
            shape = tuple(map(int, noted.split())) if shape is None else shape
        self._declared = declared_in(heading, shape)
        self._shape = self._declared.shape if shape is None else shape
        self._first = first = heading.row(self._declared.rows)
        if not heading.rows and (not heading.is_ended or (self._is_ours and not self._least_count)):
            raise ValueError("it is empty or truncated: it ends before its first entry.")
        order = _order(first, self._shape)
        # A type is noted only by `write`, whose last column is always the values.
        is_told = self._shape is not None or heading.dtype is not None
        self._doubt = None if is_told else _doubt_of_values(first, self._declared)
        self._may_be_size = not (is_told or self._declared.rows) and first.fields()[-1].isdecimal()
        self.table = Table(
            first.offset,
            first.separator,
            least=1 if self._is_ours else 0,
            extents=self._shape or (LARGEST,) * order,
            dtypes=(widest(heading.dtype or np.dtype(np.float64)),),
            noted=heading.dtype,
        )

    def contents(self, part: Part, whole: Census) -> Entries:
        """The entries of this rank's part, which is used up, given the whole file's census."""
        if self._is_ours:
            require_line_end(whole.is_ended)
            if whole.entries < int(self._least_count or 0):  # more would be another file's
                require_count(whole, int(self._least_count or 0), "the comment 'entries:'")
        if self._declared.entries is not None:
            require_count(whole, self._declared.entries, "its header")
        self._require_one_reading(part, whole)
        base = 0 if whole.has_zero else 1
        least_shape = tuple(largest + 1 - base for largest in whole.largest)
        for axis, (needed, extent) in enumerate(zip(least_shape, self.table.extents, strict=True)):
            if needed > extent:
                raise ValueError(
                    f"it has a coordinate of 0, so it cannot count from 1, and field {axis + 1} "
                    f"reaches its extent, {extent}, so it cannot be zero-based."
                )
        parts = [EntryList(block[:-1], block[-1]) for block in part.blocks]
        part.blocks.clear()
        for column in (column for one in parts for column in one.columns):
            np.subtract(column, base, out=column)
        dtype = common_dtype((one.values for one in parts), self.table.dtypes[0], self.table.noted)
        return Entries(parts, self._shape or least_shape, dtype)

    def _require_one_reading(self, part: Part, whole: Census) -> None:
        first = self._first
        are_whole = (((x >= 0) & (x == np.floor(x))).all() for *_, x in part.blocks)
        if self._doubt and all(collectives.all_gather("reading a file", all(are_whole))):
            raise LineError(
                first.offset,
                f"{self._doubt}. Either the whole numbers in field {len(first.fields())} are the "
                "values, or they are coordinates and the values are missing. Pass shape= if they "
                "are the values, and else add a column of values.",
            )
        numbers = tuple(int(field) for field in first.fields() if field.isdecimal())
        if (
            self._may_be_size
            and whole.entries > 1
            and numbers == (*whole.largest, whole.entries - 1)
        ):
            raise LineError(
                first.offset,
                "is either an entry, or the shape and the number of entries, as in Matrix Market. "
                "Pass shape= if it is an entry, and else delete it.",
            )


class Spelling:
    """The text of a tensor that has `count` entries."""

    def __init__(self, shape: tuple[int, ...], dtype: DType, count: int) -> None:
        # The first comment promises the last, which promises the entries, so no cut goes unseen.
        notes = f"# shape: {' '.join(map(str, shape))}\n# dtype: {dtype}\n"
        self.heading = f"{format_note('#')}{notes}# entries: {count}\n".encode()
        self._line, self._wide = b"%d " * len(shape) + b"%r\n", widest(dtype)

    def lines(self, batch: EntryList) -> bytes:
        columns = [(column.astype(np.int64) + 1).tolist() for column in batch.columns]
        rows = zip(*columns, batch.values.astype(self._wide).tolist(), strict=True)
        return self._line * len(batch) % tuple(chain.from_iterable(rows))


def _order(first: Line, shape: tuple[int, ...] | None) -> int:
    if fields := first.fields():
        order = len(fields) - 1
    elif shape:
        order = len(shape)
    else:
        raise ValueError("it has no entries. If it is not truncated, pass shape= for its shape.")
    if not 1 <= order <= _MOST_DIMENSIONS:
        raise LineError(
            first.offset, f"must have 1 to {_MOST_DIMENSIONS} coordinates and then a value."
        )
    if shape is not None and len(shape) != order:
        hint = " It may be truncated, or lack its value." if order < len(shape) else ""
        raise LineError(first.offset, f"has {order} coordinates, but the shape is {shape}.{hint}")
    if shape is not None and not all(0 <= extent <= LARGEST for extent in shape):
        raise ValueError(f"its shape cannot be {shape}: an extent is from 0 to 2^63 - 1.")
    return order


def _doubt_of_values(first: Line, declared: Declared) -> str | None:
    """Why the last column may be no values, if all that it has could be coordinates."""
    separator = "\t" if first.separator == " " else first.separator  # spaces are only padding
    cells = [cell.replace('"', "").strip() for cell in first.text.split(separator)]
    filled = [at for at, cell in enumerate(cells) if cell]
    if separator != "\t" and filled[-1] >= len(filled):
        raise LineError(
            first.offset,
            "has an empty field, which is either a missing coordinate or a spare column. Pass "
            "shape= if it is spare.",
        )
    if not first.fields()[-1].isdecimal():
        return None
    if not cells[-1] or first.text.rstrip().endswith('""'):
        return "ends in an empty field"
    return "lies under names that are all of coordinates" if declared.lacks_values else None
