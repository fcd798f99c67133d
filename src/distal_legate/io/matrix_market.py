"""Matrix Market text to and from arrays: https://math.nist.gov/MatrixMarket/formats.html."""

from collections.abc import Iterator
from io import BytesIO
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from distal_legate.io.entries import Entries, narrowed, noted_dtype, widest
from distal_legate.io.table import Table, whole_number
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
_BANNER = (("matrix",), ("coordinate", "array"), tuple(_FIELDS), _SYMMETRIES)
#: Entries written at once.
_BLOCK = 1 << 18


def parse(stream: TextIO, shape: tuple[int, ...] | None = None) -> Entries | NDArray[Any]:
    """The entries of a coordinate file, or the array of an array file, with symmetry expanded."""
    table = Table(stream)
    layout, field, symmetry = _banner(table.comments)
    dtype, size_line = noted_dtype(table.comments), table.line
    extents, promised = _size(table, layout, symmetry)
    if shape is not None and shape != extents:
        raise ValueError(f"it holds a matrix of shape {extents}, not {shape}.")
    table.advance()
    coordinates, parts = table.columns(extents if layout == "coordinate" else (), _FIELDS[field])
    values: NDArray[Any]
    if field == "complex":
        values = np.stack(parts, axis=1).view(np.complex128)[:, 0]
    else:
        values = parts[0] if parts else np.ones(len(coordinates[0]))
    if len(values) != promised:
        raise ValueError(
            f"line {size_line} promises {promised} entries, and there are {len(values)}. "
            + ("The file is truncated, or the" if len(values) < promised else "The")
            + " count is wrong."
        )
    if layout == "array":
        return narrowed(_array(values, extents, symmetry), dtype)
    if symmetry != "general":
        coordinates, values = _both_triangles(coordinates, values, symmetry)
    return Entries(coordinates, narrowed(values, dtype), extents)


def text_of(matrix: Entries | NDArray[Any]) -> Iterator[tuple[bytes, float]]:
    """The file in pieces, each with the share of the work that is then done."""
    from scipy.io import mmwrite  # slow to import, and seldom needed
    from scipy.sparse import coo_array

    if isinstance(matrix, Entries):
        layout, values, size = "coordinate", matrix.values, (*matrix.shape, len(matrix.values))
    else:
        layout, values, size = "array", matrix.ravel("F"), matrix.shape
    wide = widest(values.dtype)
    field = {"f": "real", "c": "complex", "i": "integer", "u": "unsigned-integer"}[wide.kind]
    note = f"% dtype: {values.dtype}\n" if values.dtype != wide else ""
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


def _banner(comments: list[str]) -> tuple[str, str, str]:
    lines = (comment.lower().replace(",", " ").replace(";", " ").split() for comment in comments)
    words = next((line[1:] for line in lines if line[:1] == ["matrixmarket"]), [])
    if extra := " ".join(words[len(_BANNER) :]):
        raise ValueError(f"its banner has {extra[:40]!r} after the symmetry, where it must end.")
    if len(words) < len(_BANNER):
        raise ValueError(
            "line 1 must be a banner such as '%%MatrixMarket matrix coordinate real general'."
        )
    for word, known in zip(words, _BANNER, strict=True):
        if word not in known:
            raise ValueError(f"its banner has {word[:40]!r} in place of: {', '.join(known)}.")
    _, layout, field, symmetry = words
    if (layout, field) == ("array", "pattern"):
        raise ValueError("its banner says 'array pattern', but an array must have values.")
    return layout, field, symmetry


def _size(table: Table, layout: str, symmetry: str) -> tuple[tuple[int, int], int]:
    """The shape, and the number of entries that must follow."""
    names = ["rows", "columns", "entries"][: 3 if layout == "coordinate" else 2]
    if not table.fields:
        raise ValueError(f"it is truncated: it ends at line {table.line}, before the size.")
    size = [whole_number(text, table.line, _INTEGER) for text in table.fields]
    if len(size) != len(names) or min(size) < 0:
        raise ValueError(f"line {table.line} must give the numbers of {', '.join(names)}.")
    rows, columns, *count = size
    if symmetry == "general":
        stored = rows * columns
    elif rows == columns:
        stored = rows * (rows + (-1 if symmetry == "skew-symmetric" else 1)) // 2
    else:
        raise ValueError(f"line {table.line} says {rows} x {columns}, but {symmetry} means square.")
    return (rows, columns), count[0] if count else stored


def _mirrored(values: NDArray[Any], symmetry: str) -> NDArray[Any]:
    if symmetry != "skew-symmetric":
        return values.conj() if symmetry == "hermitian" else values
    if (
        values.dtype.kind in "iu"
        and (wraps := (values != 0) & ((values < 0) == (-values < 0))).any()
    ):
        raise ValueError(f"it is skew-symmetric, but {values.dtype} lacks -({values[wraps][0]}).")
    return -values


def _array(values: NDArray[Any], shape: tuple[int, int], symmetry: str) -> NDArray[Any]:
    if symmetry == "general":
        return values.reshape(shape, order="F")
    # The lower triangle by columns is, in the transpose, the upper triangle by rows.
    upper = np.triu(np.ones(shape, bool), 1 if symmetry == "skew-symmetric" else 0)
    array = np.zeros(shape, values.dtype)
    array[upper] = _mirrored(values, symmetry)
    array.T[upper] = values
    return array


def _both_triangles(
    coordinates: tuple[NDArray[Any], ...], values: NDArray[Any], symmetry: str
) -> tuple[tuple[NDArray[Any], ...], NDArray[Any]]:
    rows, columns = coordinates
    off = rows != columns
    if symmetry == "skew-symmetric" and (wrong := np.flatnonzero(~off & (values != 0))).size:
        raise ValueError(
            f"it is skew-symmetric, so its diagonal must be zero, but row {rows[wrong[0]] + 1} has "
            f"{values[wrong[0]]} there."
        )
    _check_no_mirror_images(rows, columns, symmetry)
    both = np.concatenate([rows, columns[off]]), np.concatenate([columns, rows[off]])
    return both, np.concatenate([values, _mirrored(values[off], symmetry)])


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
