"""Reads the elements that arrays of positions name."""

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distal_legate.arrays.datatypes import astype
from distal_legate.arrays.dispatch import array_function
from distal_legate.arrays.joining import repeated
from distal_legate.arrays.keys import Key, as_array, checked, is_mask, parts_of
from distal_legate.arrays.operands import (
    DeclinedError,
    along,
    as_tensor,
    blank,
    plain,
    tensors_of,
)
from distal_legate.arrays.pointwise import clip
from distal_legate.arrays.positions import POSITION, positions
from distal_legate.arrays.shapes import broadcast_to, ravel
from distal_legate.einsum import einsum
from distal_legate.leaves.elementwise.lookup import Lookup
from distal_legate.leaves.elementwise.slabs import slabs
from distal_legate.notation.expression import Access
from distal_legate.notation.index import Index
from distal_legate.runtime import config, gathering
from distal_legate.storage.views import c_strides
from distal_legate.tensor import statements, views
from distal_legate.tensor.base import gathered, whole_of
from distal_legate.tensor.creation import zeros
from distal_legate.tensor.elementwise import broadcast_shape
from distal_legate.tensor.operators import OVERRIDES, on_the_host
from distal_legate.tensor.sparse import check_dense
from distal_legate.tensor.sparse_creation import from_coordinates
from distal_legate.tensor.tensor import Tensor

#: In one round of an exchange, each rank asks for or sends this many elements.
_ROUND = 1 << 16
_ALONG = Index("along")


def selected(x: Any, key: Any) -> Any:
    """`x[key]`, for a key that holds arrays. It is a copy."""
    given = parts_of(key)
    if any(is_mask(part) and part.ndim in (0, x.ndim) for part in given) and not x.format:
        return tensors_of(on_the_host(operator.getitem, (x, given), {}, "Indexing by a mask"))
    try:
        found = Key(x.shape, given)
    except DeclinedError:
        return selected(plain(x), key)
    if not math.prod(found.shape):
        return zeros(found.shape, x.dtype)
    if x.format:
        return _of_sparse(x, found)
    if len(found.arrays) > 1:
        return _by_coordinates(plain(x), list(found.coordinates()), found.shape)
    if not found.arrays:
        return plain(x)[(*found.parts, ...)].copy()
    (at,), table = found.arrays, found.slices_of(plain(x))
    table = table[(*along(found.start, slice(None)), *[None] * len(found.batch), ...)]
    return _looked_up(table, found.lined_up(at))


def _looked_up(table: Any, at: Any) -> Any:
    """`table[at]` for each element, where the table's other axes broadcast with those of `at`."""
    shape = broadcast_shape([table.shape[1:], at.shape])
    if len(table) == 1:
        return broadcast_to(table[0, ...], shape).copy()
    is_small = table.size * table.dtype.itemsize <= gathering.LARGE
    if not is_small and table.size // len(table) < config.rank_count():  # too few lines to share
        others = (positions(n, table.ndim - 2 - axis) for axis, n in enumerate(table.shape[1:]))
        return _by_coordinates(table, [broadcast_to(c, shape) for c in (at, *others)], shape)
    result = blank(shape, table.dtype)
    if arrays := statements.tiny_arrays(result, table, at):
        out, values, wanted = arrays
        out[...] = np.take_along_axis(values, wanted[(None,) * (values.ndim - at.ndim)], 0)[0]
        return result
    rest = statements.lined_up(table[0, ...], shape).indices
    right = Access(table, (_ALONG, *rest)) * statements.lined_up(at, shape)
    statements.assign_by(Lookup(), statements.whole(result), right, [_ALONG])
    return result


def _by_coordinates(x: Any, coordinates: Sequence[Any], shape: tuple[int, ...]) -> Any:
    places = Places(x.copy() if x.dtype != x.variable.signature.dtype else x, coordinates, shape)
    if x.signature.is_plain and config.rank_count() == 1:
        table = places.whole.reshape(-1, *[1] * len(shape))
        return _looked_up(table, places.within((...,)))
    result = zeros(shape, x.dtype)
    for box, first in places.rounds():
        own, wanted = places.within(box).local_pairs()
        result.write_pairs(first + own, places.whole.read_pairs(wanted))
    return result


class Places:
    """Where some elements of a tensor lie in the whole that it is a view of, in C order."""

    def __init__(self, x: Any, coordinates: Sequence[Any], shape: tuple[int, ...]) -> None:
        """Each coordinate is a number, or a tensor of this shape."""
        view, item = x.signature.view, x.dtype.itemsize
        self.whole, self._shape, self._coordinates = whole_of(x), shape, coordinates
        self._steps = [stride // item for stride in view.strides] if view else c_strides(x.shape, 1)
        self._first = view.offset // item if view else 0

    def within(self, box: tuple[Any, ...]) -> Any:
        """The places of a box of the elements, as a tensor."""
        pairs = zip(self._coordinates, self._steps, strict=True)
        terms = (step * (at[box] if isinstance(at, Tensor) else at) for at, step in pairs)
        return as_tensor(sum(terms, self._first))

    def rounds(self) -> Iterator[tuple[tuple[Any, ...], int]]:
        """Boxes that follow one another in C order, each with the number of elements before it."""
        stand_in, before = np.empty(self._shape, np.dtype([])), 0
        for part, lo in slabs(stand_in, (0,) * stand_in.ndim, _ROUND * config.rank_count()):
            yield (*map(slice, lo, np.add(lo, part.shape).tolist()), ...), before
            before += part.size


def _of_sparse(x: Any, key: Key) -> Any:
    """Whole slices stay sparse: they are the product with a matrix that has a one in each row."""
    is_whole = [isinstance(part, slice) and part == slice(None) for part in key.parts]
    if x.ndim == 1 or len(key.batch) != 1 or is_whole.count(False) != 1:
        check_dense(key.shape, x, *(key.parts[at] for at in key.arrays))
        return _by_coordinates(x, list(key.coordinates()), key.shape)
    (axis,), (count,), labels = key.arrays, key.batch, list(range(x.ndim))
    entries = [np.arange(count), gathered("Indexing a sparse tensor", key.parts[axis])]
    choice = from_coordinates(entries, np.ones(count, x.dtype), (count, x.shape[axis]))
    return einsum(choice, [x.ndim, axis], x, labels, [*labels[:axis], x.ndim, *labels[axis + 1 :]])


@array_function(np.take, gives_number=True)
def take(x: Any, indices: Any, /, axis: int | None = None, *, mode: str = "raise") -> Any:
    """The slices at these positions of an axis, or with no axis the elements in C order."""
    x, at = as_tensor(x), as_array(indices)
    x, axis = (ravel(x), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f'mode is "raise", "wrap" or "clip", not {mode!r}.')
    if is_mask(at) or mode != "raise":
        at = astype(at, POSITION)
    if mode != "raise" and x.shape[axis]:
        at = at % x.shape[axis] if mode == "wrap" else clip(at, 0, x.shape[axis] - 1)
    return selected(x, along(axis, at))


@array_function(np.take_along_axis)
def take_along_axis(x: Any, indices: Any, /, axis: int | None = -1) -> Any:
    """From each line along an axis, the elements at that line's own positions."""
    x, at = plain(x), as_array(indices)
    x, axis = (ravel(x), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))
    if at.ndim != x.ndim or is_mask(at):
        raise ValueError(f"take_along_axis needs integers with as many axes as {x} has.")
    table = views.viewed(x, lambda array: np.swapaxes(array[None], 0, axis + 1))
    at, shape = checked(at, x.shape[axis]), broadcast_shape([table.shape[1:], at.shape])
    return _looked_up(table, at) if math.prod(shape) else zeros(shape, x.dtype)


@array_function(np.repeat)
def repeat(x: Any, repeats: Any, /, axis: int | None = None) -> Any:
    """Each element several times in a row: one count for all, or a count for each position."""
    x = as_tensor(x)
    x, axis = (ravel(x), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))
    counts = gathered("repeat", repeats) if isinstance(repeats, Tensor) else np.asarray(repeats)
    if counts.size != 1:
        return take(x, np.repeat(np.arange(x.shape[axis]), counts.astype(POSITION)), axis)
    if (count := int(counts.item())) < 0:
        raise ValueError(f"An element cannot be repeated {count} times.")
    return repeated(x, count, axis)


OVERRIDES[operator.getitem] = selected
