"""Matrix Market text to and from arrays: https://math.nist.gov/MatrixMarket/formats.html."""

import math
import re
from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distal_legate.io import mirrors
from distal_legate.io.entries import Entries, common_dtype, widest
from distal_legate.io.heading import Heading, format_note
from distal_legate.io.lines import LineError
from distal_legate.io.table import Census, Part, Table, require_count, require_line_end
from distal_legate.io.together import together
from distal_legate.notation.dtypes import DType
from distal_legate.runtime import collectives, exchange
from distal_legate.runtime.sparse import pages
from distal_legate.storage.sparse.entries import EntryList

_REAL, _INTEGER = np.dtype(np.float64), np.dtype(np.int64)
#: The columns after the coordinates. "double" and "unsigned-integer" are common extensions.
_FIELDS: dict[str, list[DType]] = {
    "real": [_REAL],
    "integer": [_INTEGER],
    "complex": [_REAL, _REAL],
    "pattern": [],
    "double": [_REAL],
    "unsigned-integer": [np.dtype(np.uint64)],
}
_SYMMETRIES = ("general", "symmetric", "skew-symmetric", "hermitian")
_BANNER = (("matrix", "vector"), ("coordinate", "array"), tuple(_FIELDS), _SYMMETRIES)
_PURPOSE = "reading a file"


class Header:
    """What the banner and the size line say. The file must have `shape`, if that is given."""

    def __init__(self, heading: Heading, shape: tuple[int, ...] | None) -> None:
        kind, self._layout, self._field, self._symmetry = _banner(heading)
        self._is_ours, self._dtype = heading.is_ours, heading.dtype
        if self._is_ours and len(heading.rows) < 2:
            require_line_end(heading.is_ended)
        self._shape, self._count = _size(heading, kind, self._layout, self._symmetry)
        if shape is not None and shape != self._shape:
            raise ValueError(f"it holds a {kind} of shape {self._shape}, not {shape}.")
        first, dtypes = heading.row(1), _FIELDS[self._field]
        if self._field == "pattern":  # as in SciPy, any values under this banner do not count
            dtypes = [_REAL] * min(len(first.fields()) - len(self._shape), 2)
        # A narrow type may lack the negatives that mirroring needs.
        is_final = self._field != "complex" and self._symmetry != "skew-symmetric"
        self.table = Table(
            first.offset,
            first.separator,
            least=1,
            extents=self._shape if self._layout == "coordinate" else (),
            dtypes=tuple(dtypes),
            noted=self._dtype if is_final else None,
        )

    def contents(self, part: Part, whole: Census) -> Entries:
        """The entries of this rank's part, which is used up, and their mirror images."""
        if self._is_ours:
            require_line_end(whole.is_ended)
        require_count(whole, self._count, "its size line")
        parts = [self._entries(part.blocks.pop(0)) for _ in range(len(part.blocks))]
        if self._layout == "array":
            counts = collectives.all_gather(_PURPOSE, part.census.entries)
            self._place(parts, sum(counts[: exchange.rank()]))
        elif self._symmetry != "general":
            mirrors.require_one_triangle(parts, self._symmetry)
        if self._symmetry != "general":
            with together():
                parts += [mirrors.images_of(one, self._symmetry) for one in parts]
        wide = np.dtype(complex) if self._field == "complex" else (*_FIELDS[self._field], _REAL)[0]
        dtype = common_dtype((one.values for one in parts), wide, self._dtype)
        return Entries(parts, self._shape, dtype, is_dense=self._layout == "array")

    def _entries(self, block: list[NDArray[Any]]) -> EntryList:
        coordinates, fields = block[: len(self.table.extents)], block[len(self.table.extents) :]
        for column in coordinates:
            np.subtract(column, 1, out=column)
        if self._field == "pattern":
            return EntryList(coordinates, np.broadcast_to(1.0, len(block[0])))
        if self._field != "complex":
            return EntryList(coordinates, fields[0])
        values = pages.zeros(len(block[0]), np.dtype(complex))
        values.real, values.imag = fields
        return EntryList(coordinates, values)

    def _place(self, parts: list[EntryList], start: int) -> None:
        """Give an array's values their coordinates. It is listed by columns, or a triangle is."""
        skipped = int(self._symmetry == "skew-symmetric")
        if self._symmetry != "general":
            starts = np.append(0, np.arange(self._shape[0] - skipped, 0, -1).cumsum())
        for number, part in enumerate(parts):
            places = np.arange(start, start := start + len(part))
            if self._symmetry == "general":
                found = np.unravel_index(places, self._shape, "F")
            else:
                columns = np.searchsorted(starts, places, "right") - 1
                found = places - starts[columns] + columns + skipped, columns
            parts[number] = pages.copy_of(EntryList(found, part.values), self._shape)


def has_banner(heading: Heading) -> bool:
    return _banner_words(heading) is not None


class Spelling:
    """The text of a matrix that has `count` entries, or with None, of an array.

    The field for unsigned integers is outside the standard, and is used only if it must be.
    """

    def __init__(
        self, shape: tuple[int, ...], dtype: DType, count: int | None, is_unsigned: bool
    ) -> None:
        wide = _INTEGER if dtype.kind == "u" and not is_unsigned else widest(dtype)
        field = {"f": "real", "c": "complex", "i": "integer", "u": "unsigned-integer"}[wide.kind]
        layout, size = ("array", shape) if count is None else ("coordinate", (*shape, count))
        note = format_note("%") + (f"% dtype: {dtype}\n" if dtype != wide else "")
        banner = f"%%MatrixMarket matrix {layout} {field} general\n"
        self.heading = f"{banner}{note}{' '.join(map(str, size))}\n".encode()
        self._shape, self._wide = shape, wide

    def lines(self, batch: EntryList) -> bytes:
        from scipy.io import mmwrite  # slow to import, and seldom needed
        from scipy.sparse import coo_array

        values, text = batch.values.astype(self._wide), BytesIO()
        where = tuple(batch.columns)
        matrix = coo_array((values, where), shape=self._shape) if where else values[:, None]
        mmwrite(text, matrix, symmetry="general")
        text.seek(0)
        while text.readline().startswith(b"%"):  # the batch's own header ends with its size
            pass
        return text.read()


def _banner_words(heading: Heading) -> list[str] | None:
    lines = (re.findall(r'[^\s,;"]+', comment.lower()) for comment in heading.comments)
    return next((line[1:] for line in lines if line[:1] == ["matrixmarket"]), None)


def _banner(heading: Heading) -> list[str]:
    words = _banner_words(heading) or []
    if extra := " ".join(words[len(_BANNER) :]):
        raise ValueError(f"its banner has {extra[:40]!r} after the symmetry, where it must end.")
    if len(words) < len(_BANNER):
        raise ValueError(
            "line 1 must be a banner such as '%%MatrixMarket matrix coordinate real general'."
        )
    for word, known in zip(words, _BANNER, strict=True):
        if word not in known:
            raise ValueError(f"its banner has {word[:40]!r} in place of: {', '.join(known)}.")
    kind, layout, field, symmetry = words
    if kind == "vector" and symmetry != "general":
        raise ValueError(f"its banner says that a vector is {symmetry}, as only a matrix can be.")
    if (layout, field) == ("array", "pattern"):
        raise ValueError("its banner says 'array pattern', but an array must have values.")
    return words


def _size(heading: Heading, kind: str, layout: str, symmetry: str) -> tuple[tuple[int, ...], int]:
    """The shape, and the number of entries that must follow."""
    axes = ["rows", "columns"] if kind == "matrix" else ["elements"]
    names = [*axes, "entries"] if layout == "coordinate" else axes
    if not heading.rows:
        raise ValueError("it is truncated: it ends before the size.")
    size, offset = heading.whole_numbers(0), heading.row(0).offset
    if len(size) != len(names) or min(size) < 0:
        raise LineError(offset, f"must give the numbers of {', '.join(names)}.")
    shape, rows = tuple(size[: len(axes)]), size[0]
    if symmetry == "general":
        stored = math.prod(shape)
    elif rows == shape[1]:
        stored = rows * (rows + (-1 if symmetry == "skew-symmetric" else 1)) // 2
    else:
        raise LineError(offset, f"says {rows} x {shape[1]}, but {symmetry} means square.")
    return shape, size[-1] if layout == "coordinate" else stored
