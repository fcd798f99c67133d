"""Parts of stores, indexed like arrays but with no values at hand."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from distal_legate.notation.dtypes import DType
from distal_legate.runtime.stores import MAX_DIMENSIONS, Store
from distal_legate.storage.boxes import Boxes


@dataclass(frozen=True)
class View:
    store: Store
    dtype: DType
    #: For each axis of the store, the positions in the view.
    ranges: tuple[range, ...]
    #: For each axis of the store, the view's axis that it follows, or None if it has one position.
    #: Two that follow the same make a diagonal.
    axes: tuple[int | None, ...]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        extents = dict(zip(self.axes, map(len, self.ranges), strict=True))
        return tuple(extents[axis] for axis in range(len(extents.keys() - {None})))

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def strides(self) -> tuple[int, ...]:
        """As if the store had one instance."""
        shape = self.store.shape
        return self.strides_in(
            [math.prod(shape[n + 1 :]) * self.dtype.itemsize for n in range(len(shape))]
        )

    def strides_in(self, stored: "list[int] | tuple[int, ...]") -> tuple[int, ...]:
        """In an instance with these strides."""
        strides = [0] * len(self.shape)
        for axis, values, stride in zip(self.axes, self.ranges, stored, strict=True):
            if axis is not None:
                strides[axis] += stride * values.step
        return tuple(strides)

    @property
    def box(self) -> Boxes:
        """The box around it, as one row."""
        ends = np.array([(values[0], values[-1] + 1) for values in self.ranges])
        return Boxes(ends[None, :, 0], ends[None, :, 1])

    @property
    def is_box(self) -> bool:
        """Whether Legate has a view of it: that has no steps, no diagonals and no folded axes."""
        is_dense = math.prod(self.shape) == self.box.volumes[0]
        return bool(is_dense) and len(self.store.shape) <= MAX_DIMENSIONS

    def __getitem__(self, key: tuple[Any, ...]) -> "View":
        """A number or a slice for every axis, and then an ellipsis."""
        kept = [axis for axis, part in enumerate(key) if isinstance(part, slice)]
        ranges = []
        for axis, values in zip(self.axes, self.ranges, strict=True):
            part = slice(None) if axis is None else key[axis]
            ranges.append(values[part if isinstance(part, slice) else slice(part, part + 1)])
        axes = tuple(kept.index(axis) if axis in kept else None for axis in self.axes)
        return replace(self, ranges=tuple(ranges), axes=axes)

    def logical(self, order: list[int | None], shape: list[int]) -> Any:
        """The store of a view that `is_box`, with its axes in this order and None for a new one.

        Axes of extent 1 are left out of the order. With none left, the shape is (1,).
        """
        store = self.store.logical
        for dimension, values in enumerate(self.ranges):
            if len(values) < self.store.shape[dimension]:
                store = store.slice(dimension, slice(values[0], values[-1] + 1))
        long = [n for n, values in enumerate(self.ranges) if len(values) > 1]
        for dimension in reversed(range(len(self.ranges))):
            if dimension not in (long or [0]):
                store = store.project(dimension, 0)
        if not long:
            store = store.project(0, 0) if order else store
        followed = [self.axes[dimension] for dimension in long]
        turn = [followed.index(axis) for axis in order if axis is not None]
        store = store if turn == sorted(turn) else store.transpose(turn)
        for dimension, axis in enumerate(order):
            if axis is None:
                store = store.promote(dimension, shape[dimension])
        return store
