"""Views: strided parts of a dense tensor, described as NumPy describes its own."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from distal_legate.notation.dtypes import Array, DType
from distal_legate.storage.boxes import Boxes, Ints


class View(NamedTuple):
    """The offset and the strides are in bytes, of a base that lies in C order."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: DType

    @classmethod
    def whole(cls, shape: tuple[int, ...], dtype: DType) -> "View":
        return cls(shape, c_strides(shape, dtype.itemsize), 0, dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def of(self, base: Array) -> Array:
        """This view of an array."""
        memory = np.ascontiguousarray(base)
        return np.ndarray(self.shape, self.dtype, memory, self.offset, self.strides)

    def taken(self, axes: Sequence[int]) -> "View":
        """With these of its axes, in this order."""
        shape, strides = (tuple(x[axis] for axis in axes) for x in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides)

    def steps_in(self, base: "View") -> tuple[Ints, Ints] | None:
        """The base's coordinates of its first element, and what each of its axes adds to those.

        None if an axis runs on from one row of the base into the next, as after a reshape.
        """
        item, shape = base.dtype.itemsize, base.shape or (1,)

        def coordinates(offset: int) -> Ints:
            return np.array(np.unravel_index(offset // item, shape))

        origin = coordinates(self.offset)
        steps = np.zeros((len(self.shape), len(shape)), np.int64)
        for axis, (extent, stride) in enumerate(zip(self.shape, self.strides, strict=True)):
            if extent > 1 and stride % item:
                return None
            steps[axis] = coordinates(self.offset + stride) - origin if extent > 1 else 0
        reach = steps * (np.array(self.shape, np.int64)[:, None] - 1)
        lo, hi = origin + reach.clip(max=0).sum(axis=0), origin + reach.clip(min=0).sum(axis=0)
        return (origin, steps) if (lo >= 0).all() and (hi < shape).all() else None

    def text(self, name: str, base: "View") -> str:
        """As a user would index the base to get it, if that can be done."""
        found = self.steps_in(base) if self.size and self.dtype == base.dtype else None
        if (
            not found
            or ((found[1] != 0).sum(axis=0) > 1).any()
            or ((found[1] != 0).sum(axis=1) != 1).any()
        ):
            return f"view({name})"
        parts = []
        for start, steps, extent in zip(found[0].tolist(), found[1].T, base.shape, strict=False):
            step = int(steps.sum())
            stop = start + step * self.shape[abs(steps).argmax()] if step else start
            ends = (start or "", stop if 0 <= stop < extent else "", *([step] if step != 1 else []))
            parts.append(":".join(map(str, ends)) if step else str(start))
        return f"{name}[{', '.join(parts)}]"

    def box(self, lo: Sequence[int], hi: Sequence[int]) -> "View":
        shape = tuple(max(end - start, 0) for start, end in zip(lo, hi, strict=True))
        skipped = sum(start * stride for start, stride in zip(lo, self.strides, strict=True))
        return self._replace(shape=shape, offset=self.offset + skipped)

    def along(self, axis: int, lo: int, hi: int) -> "View":
        shape = (*self.shape[:axis], hi - lo, *self.shape[axis + 1 :])
        return self._replace(shape=shape, offset=self.offset + lo * self.strides[axis])

    @property
    def as_stored(self) -> "View":
        """A scalar's store has one axis."""
        return self if self.shape else self._replace(shape=(1,), strides=(self.dtype.itemsize,))

    def within(self, base: "View", origin: Sequence[int], strides: Sequence[int]) -> "View":
        """The same elements in a tile of the base that starts at `origin` and has these strides.

        The tile must hold the box that `boxes_in` gives for them.
        """

        def moved(offset: int) -> int:
            found = 0
            for size, start, stride in zip(base.as_stored.strides, origin, strides, strict=True):
                coordinate, offset = divmod(offset, size)
                found += (coordinate - start) * stride
            return found + offset

        first, axes = moved(self.offset), zip(self.shape, self.strides, strict=True)
        own = (moved(self.offset + step) - first if n > 1 else step for n, step in axes)
        return View(self.shape, tuple(own), first, self.dtype)

    def boxes_in(self, base: "View", boxes: Boxes) -> Boxes:
        """The base's box around each box of the view.

        It is whole along an axis on which the box runs over the end, as it may after a reshape.
        """
        base, strides = base.as_stored, np.array(self.as_stored.strides)
        first, sizes = self.offset + boxes.lo @ strides, np.array(base.strides)
        periods = sizes * base.shape
        starts = first[:, None] % periods
        steps = (first[:, None] + strides)[:, :, None] % periods - starts[:, None]
        moves = steps * (boxes.extents - 1)[:, :, None]
        lo, last = starts + moves.clip(max=0).sum(axis=1), starts + moves.clip(min=0).sum(axis=1)
        wraps, is_used = (lo < 0) | (last >= periods), (boxes.volumes > 0)[:, None]
        lo, hi = np.where(wraps, 0, lo // sizes), np.where(wraps, base.shape, last // sizes + 1)
        return Boxes(lo * is_used, hi * is_used)


def diagonal_of(array: Array, columns: Sequence[int]) -> Array:
    """The view in which the axes with one column are one axis, at that place."""
    shape, strides = [0] * (max(columns) + 1), [0] * (max(columns) + 1)
    for column, extent, stride in zip(columns, array.shape, array.strides, strict=True):
        shape[column], strides[column] = extent, strides[column] + stride
    return np.lib.stride_tricks.as_strided(array, shape, strides)


def c_strides(shape: Sequence[int], item: int) -> tuple[int, ...]:
    strides = []
    for extent in reversed(shape):
        strides.append(item)
        item *= max(extent, 1)
    return tuple(reversed(strides))
