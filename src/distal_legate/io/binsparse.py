"""A sparse tensor as a Zarr group, named and described as the binsparse specification has it."""

from bisect import bisect_right
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from distal_legate.io import chunks
from distal_legate.io.zarr_library import Node
from distal_legate.notation.dtypes import Array, DType
from distal_legate.notation.formats import CSC, CSR, DCSR, Format, fitted
from distal_legate.notation.levels import Compressed, Dense, Level, Singleton
from distal_legate.runtime import pool
from distal_legate.runtime.sparse import SparseContents, pages
from distal_legate.runtime.sparse.contents import even_share
from distal_legate.storage.sparse.entries import BATCH, EntryList, outside
from distal_legate.storage.sparse.pieces import Piece
from distal_legate.storage.sparse.shares import Share
from distal_legate.storage.sparse.trees import ArrayName, Forest, Trees
from distal_legate.storage.storage import Name

VERSION = "0.1.0"
_NAMED = {
    "CVEC": Format(Compressed),
    "CSR": CSR,
    "CSC": CSC,
    "DCSR": DCSR,
    "DCSC": Format(Compressed, Compressed, order=(1, 0)),
    "COOR": Format(Compressed, Singleton),
    "COOC": Format(Compressed, Singleton, order=(1, 0)),
    "COO": Format(Compressed, Singleton),
}
#: The levels that one of binsparse's stands for: the first, and the others if its rank is above 1.
_LEVELS = {"dense": (Dense, Dense), "sparse": (Compressed, Singleton)}
#: The types that are stored as others, with their names. A complex number is two real ones.
_VIEWED = {"bool": ("bint8", "uint8")} | {
    f"complex{2 * bits}": (f"complex[float{bits}]", f"float{bits}") for bits in (32, 64)
}
#: A first level has one parent, so these pointers are not stored.
_IMPLIED = 0, "pos"


def descriptor_of(contents: SparseContents) -> dict[str, Any]:
    """Of contents that are one tree."""
    forest = contents.forest
    types = {key: forest.dtype_of(name).name for name, key in _keys(forest).items() if name}
    name = next((name for name, format in _NAMED.items() if format == forest.format), "custom")
    return {
        "version": VERSION,
        "format": name,
        **({"custom": _described(forest.format)} if name == "custom" else {}),
        "shape": forest.shape,
        "number_of_stored_values": contents.nnz,
        "data_types": types | {"values": _stored_as(contents.dtype)[0]},
    }


def write_arrays(folder: Path, contents: SparseContents) -> None:
    vectors = contents.pattern.vectors(contents.values)
    for name, key in _keys(contents.forest).items():
        chunks.write(folder / key, vectors[name], dtype=_stored_as(vectors[name].dtype)[1])


class Stored:
    """The tensor in a group. Nothing in it is trusted."""

    def __init__(self, group: Node, *, is_ours: bool) -> None:
        fields = group.attributes["binsparse"]
        if str(fields["version"]).split(".")[:2] != VERSION.split(".")[:2]:
            raise ValueError(f"it follows binsparse {fields['version']}, and not {VERSION}.")
        if fields.get("structure", "general") != "general":
            raise ValueError(f"binsparse's structure {fields['structure']!r} is not supported.")
        self.shape: tuple[int, ...] = checked_shape(fields["shape"])
        self.format = _format_of(fields, self.shape)
        self._forest = forest = Forest.uncut(self.shape, self.format)

        def opened(key: str) -> Node:
            return chunks.checked(Node(group.folder / key), is_ours=is_ours)

        if fields.get("fill") and opened("fill_value")[(slice(0, 2),)].any():
            raise ValueError("its fill value must be 0.")
        arrays = {name: opened(key) for name, key in _keys(forest).items()}
        self._values, self.dtype = _values(arrays.pop(None), fields["data_types"]["values"])
        self._pattern: dict[Any, Any] = {name: _indices(one) for name, one in arrays.items()}
        if _IMPLIED in forest.array_names:
            self._pattern[_IMPLIED] = np.array([0, len(self._pattern[0, "crd"])])
        sizes = forest.sizes_of({name: len(one) for name, one in self._pattern.items()})
        self.count = sizes[-1]
        held = len(self._values)
        if fields["data_types"]["values"].startswith("iso[") and held == 1:
            held, self._values = (
                self.count,
                Share(0, np.broadcast_to(self._values[0:1], self.count)),
            )
        if {held, fields.get("number_of_stored_values", held)} != {self.count}:
            raise ValueError(f"its indices are for {self.count} values, and it has another number.")
        for name in forest.array_names:
            self._check(name, sizes)

    def own_entries(self) -> list[EntryList]:
        """An even share of them."""
        own, parts = even_share(self.count), []
        pool.make_way((own.stop - own.start) * (4 * len(self.shape) + self.dtype.itemsize))
        piece = Piece(Trees.of(self._forest, self._pattern), [(own.start, own.stop)], self._values)
        for batch in piece.batches():
            for axis, (column, extent) in enumerate(zip(batch.columns, self.shape, strict=True)):
                if error := outside(column, axis, extent):
                    raise error
            parts.append(pages.copy_of(batch, self.shape))
        return parts

    def _check(self, name: ArrayName, sizes: list[int]) -> None:
        """Each rank looks at a share of the pointers."""
        (depth, kind), array, key = name, self._pattern[name], _keys(self._forest).get(name)
        if kind == "crd":
            is_right = (
                not self.format.levels[depth].shares_positions or len(array) == sizes[depth - 1]
            )
        else:
            ends, own = len(array) - 1, even_share(len(array))
            steps = (
                np.diff(array[at : at + BATCH + 1]) for at in range(own.start, own.stop, BATCH)
            )
            is_right = (
                len(array) == self._forest.length_of(name, sizes)
                and (array[0:1][0], array[ends : ends + 1][0]) == (0, sizes[depth])
                and all((step >= 0).all() and (step <= sizes[depth]).all() for step in steps)
            )
        if not is_right:
            raise ValueError(f"its {key} does not agree with its other arrays.")


def checked_shape(shape: Any) -> tuple[int, ...]:
    if not all(type(extent) is int and extent >= 0 for extent in shape):
        raise ValueError(f"its shape cannot be {shape}.")
    return tuple(shape)


class _Vector:
    """Stands in for an array on the disk, and keeps the chunks that were read last."""

    def __init__(self, array: Node, dtype: DType) -> None:
        if len(array.shape) != 1:
            raise ValueError(f"its {array.folder.name} has the shape {array.shape}.")
        self._dtype, parts = dtype, 2 if dtype.kind == "c" else 1
        step = max(array.chunks[0] // parts, 1)
        self._length, self._step = array.shape[0] // parts, step * max(BATCH // step, 1)
        step, length = self._step * parts, self._length * parts

        def read(number: int) -> Array:
            found = array[(slice(number * step, min((number + 1) * step, length)),)]
            if parts > 1:
                return found.astype(found.dtype.newbyteorder("="), copy=False).view(dtype)
            return found.astype(dtype, copy=False)

        self._chunk = chunk = lru_cache(maxsize=2)(read)
        self._first = cache(lambda number: int(chunk(number)[0]))

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, span: slice) -> Array:
        lo, hi, step = int(span.start), min(int(span.stop), self._length), self._step
        starts = range(lo - lo % step, hi, step)
        found = [self._chunk(at // step)[max(lo - at, 0) : hi - at] for at in starts]
        return found[0] if len(found) == 1 else np.concatenate([np.zeros(0, self._dtype), *found])

    def searchsorted(self, values: Any, side: str, sorter: None = None) -> Array:
        """For `np.searchsorted`, from the right, of values that are not below the first."""
        numbers = range(-(-self._length // self._step))
        found = [(bisect_right(numbers, x, key=self._first) - 1, x) for x in values]
        return np.array(
            [n * self._step + self._chunk(n).searchsorted(x, "right") for n, x in found]
        )


def _keys(forest: Forest) -> dict[Name, str]:
    words = {"pos": "pointers_to", "crd": "indices"}
    stored = (name for name in forest.array_names if name != _IMPLIED)
    return {(depth, kind): f"{words[kind]}_{depth}" for depth, kind in stored} | {None: "values"}


def _stored_as(dtype: DType) -> tuple[str, DType]:
    name, stored = _VIEWED.get(dtype.name, (dtype.name, dtype.name))
    return name, np.dtype(stored)


def _indices(array: Node) -> _Vector:
    if array.dtype.kind not in "iu":
        raise ValueError(f"its {array.folder.name} has {array.dtype}, and not whole numbers.")
    return _Vector(array, np.dtype(np.int32 if array.dtype == np.int32 else np.int64))


def _values(array: Node, declared: str) -> tuple[Any, DType]:
    name = declared[4:-1] if declared.startswith("iso[") else declared
    dtype = np.dtype(next((own for own, (x, _) in _VIEWED.items() if x == name), array.dtype.name))
    is_as_declared = _stored_as(dtype) == (name, array.dtype.newbyteorder("="))
    if not is_as_declared and (name, array.dtype.itemsize) != ("bint8", 1):
        raise ValueError(f"its values are said to be {declared}, and are {array.dtype}.")
    return _Vector(array, dtype), dtype


def _described(format: Format) -> dict[str, Any]:
    """A compressed level and the singletons below it are one sparse level."""
    level: dict[str, Any] = {"level_desc": "element"}
    rank = 1
    for own in reversed(format.levels):
        if own.shares_positions:
            rank += 1
        else:
            kind = "dense" if own.is_full else "sparse"
            level, rank = {"level_desc": kind, "rank": rank, "level": level}, 1
    return {"transpose": format.order, "level": level}


def _format_of(fields: dict[str, Any], shape: tuple[int, ...]) -> Format:
    format = _NAMED.get(fields["format"])
    if fields["format"] == "custom":
        level, levels = fields["custom"]["level"], list[Level]()
        while level["level_desc"] != "element":
            first, rest = _LEVELS[level["level_desc"]]
            levels += [first, *[rest] * min(level["rank"] - 1, len(shape))]
            level = level["level"]
        format = Format(*levels, order=fields["custom"].get("transpose"))
    if (format := fitted(format, shape)) is None:
        raise ValueError(f"binsparse's format {fields['format']!r} is not a sparse one known here.")
    return format
