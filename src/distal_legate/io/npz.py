"""Reads the `.npz` files of SciPy's and pydata sparse's `save_npz`. Each rank takes a share."""

import math
import zlib
from lzma import LZMAError
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile

import numpy as np

from distal_legate.io.entries import Entries
from distal_legate.io.members import Member
from distal_legate.notation.dtypes import Array, is_supported
from distal_legate.notation.formats import COO, CSC, CSR, Format
from distal_legate.notation.levels import coordinate_dtype
from distal_legate.runtime import exchange
from distal_legate.runtime.sparse import pages
from distal_legate.runtime.sparse.contents import even_share
from distal_legate.storage.sparse.entries import outside
from distal_legate.tensor.creation import as_shape
from distal_legate.tensor.sparse_arrays import checked_entries

#: A damaged directory can name any offset, password or compression.
_BAD_ARCHIVE = (BadZipFile, EOFError, LZMAError, OSError, RuntimeError, zlib.error)
_DAMAGE = (*_BAD_ARCHIVE, IndexError, OverflowError, TokenError, TypeError)


class Saved(NamedTuple):
    #: This rank's `Entries`. One process gets a SciPy array, if that is stored by rows or columns.
    contents: Any
    #: The one that it was saved in, if a tensor keeps that.
    format: Format | None = None


def read(file: Path, shape: tuple[int, ...] | None) -> Saved:
    """It waits for no other rank."""
    with file.open("rb") as raw:
        try:
            with ZipFile(raw) as archive:
                return _Archive(archive, shape).saved()
        except KeyError as error:
            raise ValueError(f"it lacks a part of its sparse array: {error.args[0]}.") from None
        except _DAMAGE as error:
            raise ValueError(f"it is truncated, damaged or no .npz file ({error}).") from None


class _Archive:
    def __init__(self, archive: ZipFile, shape: tuple[int, ...] | None) -> None:
        self._archive = archive
        self._names = {name.removesuffix(".npy") for name in archive.namelist()}
        if not {"data", "shape"} <= self._names:
            raise ValueError(
                f"it holds the arrays {sorted(self._names)[:8]}, and no sparse array of SciPy or "
                "pydata sparse. Pass one of them, from numpy.load, to tensor."
            )
        if "fill_value" in self._names and (fill := Member(archive, "fill_value").whole()) != 0:
            raise ValueError(f"its fill value must be 0, not {fill}.")
        self._shape = as_shape(self._integers("shape").whole().tolist())
        if not self._shape:
            raise ValueError("it holds a scalar, which has no coordinates.")
        if shape is not None and shape != self._shape:
            raise ValueError(f"it holds a tensor of shape {self._shape}, not {shape}.")
        self._data = Member(archive, "data")
        if not is_supported(self._data.dtype):
            raise ValueError(f"it holds {self._data.dtype} values, which a tensor cannot.")

    def saved(self) -> Saved:
        if self._names & {"coords", "row"}:
            return Saved(self._listed())
        if "fill_value" in self._names:
            return Saved(self._generalised_rows())
        kind = Member(self._archive, "format").whole().astype(str).item()
        if kind in ("csr", "csc"):
            format = COO if len(self._shape) == 1 else CSR if kind == "csr" else CSC
            is_alone = exchange.rank_count() == 1
            return Saved(self._for_scipy(kind) if is_alone else self._rows(kind), format)
        if kind not in ("bsr", "dia"):
            raise ValueError(f"reading the format {kind!r} is not implemented.")
        return Saved(self._blocks() if kind == "bsr" else self._diagonals())

    def _listed(self) -> Entries:
        own = even_share(count := self._data_shape(1)[0])
        if "coords" in self._names:
            columns = list(self._integers("coords", (len(self._shape), count)).part(own, 1))
        else:
            columns = [self._integers(name, (count,)).part(own) for name in ("row", "col")]
        return self._entries(columns, self._data.part(own))

    def _for_scipy(self, kind: str) -> Any:
        import scipy.sparse  # slow to import, and seldom needed

        arrays = (x.whole() for x in (self._data, *map(self._integers, ("indices", "indptr"))))
        matrix = getattr(scipy.sparse, f"{kind}_array")(tuple(arrays), shape=self._shape)
        matrix.check_format(full_check=True)  # or bad indices would crash SciPy's conversions
        return matrix

    def _rows(self, kind: str) -> Entries:
        flip = -1 if kind == "csc" else 1
        rows = self._shape[::flip][0] if len(self._shape) > 1 else 1
        *columns, values = self._compressed(rows, ndim=1)
        return self._entries(columns[-len(self._shape) :][::flip], values)

    def _generalised_rows(self) -> Entries:
        """pydata's GCXS, whose rows and columns each run over several axes."""
        if len(self._shape) == 1:
            own = even_share(count := self._data_shape(1)[0])
            return self._entries(
                [self._integers("indices", (count,)).part(own)], self._data.part(own)
            )
        outer = self._integers("compressed_axes").whole().tolist()
        inner = [axis for axis in range(len(self._shape)) if axis not in outer]
        shapes = [[self._shape[axis] for axis in axes] for axes in (outer, inner)]
        *flat, values = self._compressed(math.prod(shapes[0]), ndim=1)
        columns = (x for pair in zip(flat, shapes, strict=True) for x in np.unravel_index(*pair))
        found = dict(zip((*outer, *inner), columns, strict=True))
        return self._entries([found[axis] for axis in range(len(self._shape))], values)

    def _blocks(self) -> Entries:
        (_, *block), shape = self._data_shape(3), self._shape
        if len(shape) != 2 or not all(block) or np.remainder(shape, block).any():
            raise ValueError(f"blocks of shape {tuple(block)} do not make up the shape {shape}.")
        *corners, values = self._compressed(shape[0] // block[0], ndim=3)
        if ((corners[1] < 0) | (corners[1] >= shape[1] // block[1])).any():
            raise ValueError(f"its indices must be from 0 to {shape[1] // block[1] - 1}.")
        kind = coordinate_dtype(max(shape))
        axes = zip(corners, block, np.indices(block, kind), strict=True)
        columns = [(at.astype(kind)[:, None, None] * n + inside).ravel() for at, n, inside in axes]
        return self._entries(columns, values.ravel())

    def _diagonals(self) -> Entries:
        """The zeros in them are padding."""
        (count, length), shape = self._data_shape(2), self._shape
        values = self._data.part(own := even_share(min(length, shape[1])), 1)
        offsets = self._integers("offsets", (count,)).whole().astype(np.int64)
        diagonal, column = values.nonzero()
        values, column = values[diagonal, column], column + own.start
        row = column - offsets[diagonal]
        is_inside = (row >= 0) & (row < shape[0])
        return self._entries([row[is_inside], column[is_inside]], values[is_inside])

    def _compressed(self, rows: int, ndim: int) -> tuple[Array, Array, Array]:
        """The row, the index and the value of this rank's share of what `indptr` describes."""
        own = even_share(count := self._data_shape(ndim)[0])
        row, first, last = pages.zeros(own.stop - own.start, coordinate_dtype(rows)), -1, 0
        for chunk in self._integers("indptr", (rows + 1,)).chunks():
            ends = np.concatenate([[last], chunk.astype(np.int64)])
            if (ends[1:] < ends[:-1]).any() or ends[-1] > count or (first < 0 and ends[1]):
                raise ValueError(f"its indptr does not describe its {count} values.")
            places = ends.clip(own.start, own.stop) - own.start
            numbers = np.arange(first, first + len(chunk), dtype=row.dtype)
            row[places[0] : places[-1]] = numbers.repeat(np.diff(places))
            first, last = first + len(chunk), ends[-1]
        own = slice(own.start, own.start + int(places[-1]))  # what no row has is spare room
        indices = self._integers("indices", (count,)).part(own)
        return row[: len(indices)], indices, self._data.part(own)

    def _entries(self, columns: list[Array], values: Array) -> Entries:
        entries = checked_entries(self._shape, columns, values)
        for axis, (column, extent) in enumerate(zip(columns, self._shape, strict=True)):
            if error := outside(column, axis, extent):
                raise error
        if exchange.rank_count() == 1:
            return Entries([entries], self._shape, values.dtype)
        parts = []  # each is freed once it is sent, as a range of one array would not be
        for batch in entries.batches():
            parts.append(pages.copy_of(batch, self._shape))
            for array in batch.arrays:
                pages.release(array)
        return Entries(parts, self._shape, values.dtype)

    def _data_shape(self, ndim: int) -> tuple[int, ...]:
        if len(shape := self._data.shape) != ndim:
            raise ValueError(f"its data should have {ndim} axes, and has the shape {shape}.")
        return shape

    def _integers(self, name: str, shape: tuple[int, ...] | None = None) -> Member:
        """By default a vector of any length."""
        found = Member(self._archive, name)
        is_whole = found.dtype.kind in "iu" or not all(found.shape)
        if not is_whole or (shape is None and len(found.shape) != 1):
            raise ValueError(
                f"it has {found.dtype}, of shape {found.shape}, for a list of integers."
            )
        if shape not in (None, found.shape):
            raise ValueError(f"its {name} should have the shape {shape}, and has {found.shape}.")
        return found
