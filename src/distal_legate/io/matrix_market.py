"""Matrix Market text to and from arrays: https://math.nist.gov/MatrixMarket/formats.html."""

import math
import re
from collections.abc import Iterator
from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distal_legate.io.entries import LARGEST, Entries, narrowed, widest
from distal_legate.io.heading import Heading, format_note
from distal_legate.io.lines import LineError
from distal_legate.io.table import Census, Part, Table, require_count, require_line_end
from distal_legate.notation.dtypes import DType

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
#: Entries written at once.
_BLOCK = 1 << 18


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

    def contents(self, part: Part, whole: Census) -> Entries | NDArray[Any]:
        """What a part holds, with symmetry expanded, given the census of the whole file.

        The part is used up. That of an array file must be the whole.
        """
        if self._is_ours:
            require_line_end(whole.is_ended)
        require_count(whole, self._count, "its size line")
        coordinates, fields, own = part
        if self._field == "complex":
            fields[:] = [np.stack(fields, axis=1).view(np.complex128)[:, 0]]
        elif self._field == "pattern":
            fields[:] = [np.ones(own.entries)]
        if self._layout == "array":
            return narrowed(_array(fields.pop(), self._shape, self._symmetry), self._dtype)
        for column in coordinates:
            np.subtract(column, 1, out=column)
        if self._symmetry != "general":
            _add_mirror_images(coordinates, fields, self._symmetry)
        return Entries(tuple(coordinates), narrowed(fields.pop(), self._dtype), self._shape)


def has_banner(heading: Heading) -> bool:
    return _banner_words(heading) is not None


def text_of(matrix: Entries | NDArray[Any]) -> Iterator[tuple[bytes, float]]:
    """The file in pieces, each with the share of the work that is then done."""
    from scipy.io import mmwrite  # slow to import, and seldom needed
    from scipy.sparse import coo_array

    if isinstance(matrix, Entries):
        layout, values, size = "coordinate", matrix.values, (*matrix.shape, len(matrix.values))
    else:
        layout, values, size = "array", matrix.ravel("F"), matrix.shape
    wide = widest(values.dtype)
    if wide.kind == "u" and values.max(initial=0) <= LARGEST:  # the standard has no such field
        wide = _INTEGER
    field = {"f": "real", "c": "complex", "i": "integer", "u": "unsigned-integer"}[wide.kind]
    note = format_note("%") + (f"% dtype: {values.dtype}\n" if values.dtype != wide else "")
    header = f"%%MatrixMarket matrix {layout} {field} general\n{note}{' '.join(map(str, size))}\n"
    yield header.encode(), 0.0
    for start in range(0, len(values), _BLOCK):
        span, text = slice(start, start + _BLOCK), BytesIO()
        block = values[span].astype(wide)
        if isinstance(matrix, Entries):
            where = tuple(axis[span] for axis in matrix.coordinates)
            mmwrite(text, coo_array((block, where), shape=matrix.shape), symmetry="general")
        else:
            mmwrite(text, block[:, None], symmetry="general")
        text.seek(0)
        while text.readline().startswith(b"%"):  # the block's own header ends with its size
            pass
        yield text.read(), (start + len(block)) / len(values)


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


def _mirrored(values: NDArray[Any], symmetry: str) -> NDArray[Any]:
    if symmetry != "skew-symmetric":
        return values.conj() if symmetry == "hermitian" else values
    if (
        values.dtype.kind in "iu"
        and (wraps := (values != 0) & ((values < 0) == (-values < 0))).any()
    ):
        raise ValueError(f"it is skew-symmetric, but {values.dtype} lacks -({values[wraps][0]}).")
    return -values


def _array(values: NDArray[Any], shape: tuple[int, ...], symmetry: str) -> NDArray[Any]:
    if symmetry == "general":
        return values.reshape(shape, order="F")
    # The lower triangle by columns is, in the transpose, the upper triangle by rows.
    upper = np.triu(np.ones(shape, bool), 1 if symmetry == "skew-symmetric" else 0)
    array = np.zeros(shape, values.dtype)
    array[upper] = _mirrored(values, symmetry)
    array.T[upper] = values
    return array


def _add_mirror_images(
    coordinates: list[NDArray[Any]], fields: list[NDArray[Any]], symmetry: str
) -> None:
    """In these lists, an array at a time, so that each old one is freed as it is replaced."""
    (rows, columns), (values,) = coordinates, fields
    off = rows != columns
    if symmetry == "skew-symmetric" and (wrong := np.flatnonzero(~off & (values != 0))).size:
        raise ValueError(
            f"it is skew-symmetric, so its diagonal must be zero, but row {rows[wrong[0]] + 1} has "
            f"{values[wrong[0]]} there."
        )
    _check_no_mirror_images(rows, columns, symmetry)
    fields[0] = values = np.concatenate([values, _mirrored(values[off], symmetry)])
    coordinates[1] = columns = np.concatenate([columns, rows[off]])
    coordinates[0] = np.concatenate([rows, columns[: len(off)][off]])


def _check_no_mirror_images(rows: NDArray[Any], columns: NDArray[Any], symmetry: str) -> None:
    """A full matrix under a symmetric banner would be read as twice itself."""
    upper = rows < columns
    if not (upper.any() and (rows > columns).any()):
        return
    high, low = np.maximum(rows, columns), np.minimum(rows, columns)
    by_place = np.lexsort((low, high))
    high, low, upper = high[by_place], low[by_place], upper[by_place]
    twice = (high[1:] == high[:-1]) & (low[1:] == low[:-1]) & (upper[1:] != upper[:-1])
    if twice.any():
        i, j = high[twice.argmax()] + 1, low[twice.argmax()] + 1
        raise ValueError(
            f"it is {symmetry}, yet has both ({i}, {j}) and ({j}, {i}). Keep one triangle, or "
            "write 'general' in the banner."
        )
