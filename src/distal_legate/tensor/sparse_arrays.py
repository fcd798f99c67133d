"""Other libraries' sparse arrays: SciPy's, pydata sparse's and legate-sparse's."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distal_legate.notation.formats import COO, CSC, CSR, Format
from distal_legate.notation.levels import LevelArrays, coordinate_dtype
from distal_legate.runtime import agreement, legate_sparse
from distal_legate.runtime.sparse import Borrowed, Pattern, SparseContents, Vector
from distal_legate.runtime.sparse.building import is_held_whole
from distal_legate.runtime.sparse.contents import even_share
from distal_legate.storage.sparse.entries import EntryList, outside
from distal_legate.storage.sparse.shares import Share
from distal_legate.storage.sparse.trees import Forest, Trees
from distal_legate.storage.storage import Name


def is_sparse_type(cls: type) -> bool:
    """A library that has not been imported has no instances."""
    scipy, pydata = sys.modules.get("scipy.sparse"), sys.modules.get("sparse")
    bases = (scipy.sparray, scipy.spmatrix) if scipy else ()
    return issubclass(cls, (*bases, getattr(pydata, "SparseArray", ())))


def is_sparse_array(value: object) -> bool:
    return is_sparse_type(type(value)) or legate_sparse.is_csr_array(value)


def natural_format(array: Any) -> Format:
    if not is_sparse_type(type(array)) and legate_sparse.is_csr_array(array):
        return CSR
    name = getattr(array, "format", "") if len(array.shape) == 2 else ""
    return {"csr": CSR, "bsr": CSR, "lil": CSR, "csc": CSC}.get(name, COO)


def load(contents: SparseContents, array: Any, *, may_borrow: bool = False) -> None:
    """Give `contents` an array's entries. With `may_borrow`, the array must stay as it is."""
    if legate_sparse.is_csr_array(array):
        contents.take_parts(legate_sparse.own_entries(array))
    elif hasattr(array, "fill_value"):  # pydata sparse
        if array.fill_value != 0:
            raise ValueError(f"A sparse operand's fill value must be 0, not {array.fill_value}.")
        listed = array.asformat("coo")
        take_checked(contents, list(listed.coords), listed.data)
    elif (trees := _compressed(array)) and trees.forest == contents.forest:
        values = np.require(array.data[: trees.sizes[-1]], contents.dtype, ["C", "A"])
        _check_same(contents, trees.arrays[1].pos, trees.arrays[1].crd, values)
        if not is_held_whole(contents.forest, contents.dtype, len(values)):
            _, pos, crd = trees.arrays[1]
            contents.take_shares(_even_shares({(1, "pos"): pos, (1, "crd"): crd, None: values}))
            return
        if not may_borrow:
            extent, pos, crd = trees.arrays[1]
            trees = Trees(trees.forest, (trees.arrays[0], LevelArrays(extent, pos, crd.copy())))
        kind = Borrowed if may_borrow else Vector
        contents.take(Pattern.of(trees, kind), kind.of(values if may_borrow else values.copy()))
    else:
        take_checked(contents, *as_listed(array))


def as_listed(array: Any) -> tuple[Sequence[Any], Any]:
    """A SciPy array's coordinates and values.

    Its own `tocoo` trusts `indptr`, refuses mixed index types, and lists what lies past `nnz`.
    """
    if array.format not in ("csr", "csc"):
        listed = array.tocoo(copy=False)
        return listed.coords, listed.data
    order = natural_format(array).order if array.ndim == 2 else ()
    pos = _checked_positions(array, array.shape[order[0]] if order else 1)
    crd, values = array.indices[: pos[-1]], array.data[: pos[-1]]
    if array.ndim == 1:
        return [crd], values
    stored = np.repeat(np.arange(len(pos) - 1, dtype=coordinate_dtype(len(pos))), np.diff(pos)), crd
    return [stored[level] for level in order], values


def take_checked(contents: SparseContents, coordinates: Sequence[Any], values: Any) -> None:
    """Entries that every rank gives."""
    entries = checked_entries(contents.shape, coordinates, values)
    _check_same(contents, *entries.arrays)
    contents.take_entries(entries.columns, entries.values)


def checked_entries(shape: tuple[int, ...], coordinates: Sequence[Any], values: Any) -> EntryList:
    """Whether they lie inside the shape is seen as they are sorted."""
    columns, values = [np.asarray(column) for column in coordinates], np.asarray(values)
    shapes = [array.shape for array in (*columns, values)]
    if shapes != [(values.size,)] * (len(shape) + 1):
        raise ValueError(
            f"A tensor of shape {shape} takes {len(shape)} lists of coordinates and a list of "
            f"values, all of one length, and not the shapes {shapes}."
        )
    for column in columns:
        if column.size and column.dtype.kind not in "iu":
            raise TypeError(f"Coordinates are whole numbers, not {column.dtype}.")
    return EntryList(columns, values)


def to_scipy(contents: SparseContents) -> Any:
    import scipy.sparse

    forest, values = contents.forest, contents.values.download()
    if forest.format in (CSR, CSC) and forest.roots == 1:
        pos, crd = (vector.download() for vector in contents.pattern.arrays.values())
        pos = pos.astype(coordinate_dtype(max(len(crd), *forest.shape)))
        kind = scipy.sparse.csr_array if forest.format == CSR else scipy.sparse.csc_array
        return kind((values, crd, pos), forest.shape)
    coordinates = tuple(np.array(column) for column in contents.pattern.coordinates())
    result = scipy.sparse.coo_array((values, coordinates), forest.shape)
    return result.asformat({CSR: "csr", CSC: "csc"}.get(forest.format, "coo"))


def _checked_positions(array: Any, rows: int) -> NDArray[np.int64]:
    pos, stored = np.array(array.indptr, np.int64), min(len(array.indices), len(array.data))
    if len(pos) != rows + 1 or pos[0] or pos[-1] > stored or (pos[1:] < pos[:-1]).any():
        raise ValueError(
            f"The {array.format} array's indptr does not describe its {stored} values."
        )
    return pos


def _compressed(array: Any) -> Trees | None:
    """A SciPy matrix's own pattern, if its rows or columns are sorted and free of duplicates."""
    if array.format not in ("csr", "csc") or array.ndim != 2:
        return None
    forest = Forest.uncut(array.shape, natural_format(array))
    outer, inner = forest.extents
    pos = _checked_positions(array, outer)
    crd = array.indices[: pos[-1]]
    # SciPy's own flag goes stale when the indices are changed in place.
    falls = np.flatnonzero(crd[1:] <= crd[:-1]) + 1
    begins = np.zeros(len(crd) + 1, bool)
    begins[pos] = True
    is_sorted = begins[falls].all()
    ends = np.concatenate([crd[:1], crd[-1:], crd[falls], crd[falls - 1]])
    if error := outside(ends, forest.format.order[1], inner):
        raise error
    if not is_sorted:
        return None
    crd = np.require(crd, coordinate_dtype(inner), ["C", "A"])
    return Trees(forest, (LevelArrays(outer), LevelArrays(inner, pos, crd)))


def _even_shares(arrays: dict[Name, NDArray[Any]]) -> dict[Name, Share]:
    own = {name: even_share(len(array)) for name, array in arrays.items()}
    return {name: Share(own[name].start, array[own[name]]) for name, array in arrays.items()}


def _check_same(contents: SparseContents, *arrays: NDArray[Any]) -> None:
    for array in arrays:
        agreement.check_same(f"A sparse array of shape {contents.shape}", contents.forest, array)
