"""Tables of boxes, and the array idioms that the planner applies to them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Ints: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.floating[Any]]
Mask: TypeAlias = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Boxes:
    """Row r is the box from `lo[r]` up to but not including `hi[r]`."""

    lo: Ints
    hi: Ints

    @classmethod
    def whole(cls, shape: tuple[int, ...], rows: int = 1) -> "Boxes":
        return cls(
            np.zeros((rows, len(shape)), np.int64), np.full((rows, len(shape)), shape, np.int64)
        )

    @classmethod
    def slabs(cls, shape: tuple[int, ...], starts: Ints, height: int = 1) -> "Boxes":
        """From each start, this many indices of the first axis, or those that are left."""
        boxes = cls.whole(shape, len(starts))
        boxes.lo[:, 0], boxes.hi[:, 0] = starts, np.minimum(starts + height, shape[0])
        return boxes

    def __len__(self) -> int:
        return len(self.lo)

    def __getitem__(self, key: Any) -> "Boxes":
        return Boxes(self.lo[key], self.hi[key])

    @property
    def extents(self) -> Ints:
        return np.maximum(self.hi - self.lo, 0)

    @property
    def volumes(self) -> Ints:
        volumes: Ints = self.extents.prod(axis=1)
        return volumes

    @property
    def columns(self) -> list[Ints]:
        return [*self.lo.T, *self.hi.T]

    @property
    def has_overlaps(self) -> bool:
        used = self[self.volumes > 0]
        later = ((used[at], used[at + 1 :]) for at in range(len(used) - 1))
        return any(((a.lo < b.hi) & (b.lo < a.hi)).all(axis=1).any() for a, b in later)

    def meeting(self, other: "Boxes") -> "Boxes":
        """Row by row, what both have."""
        return Boxes(np.maximum(self.lo, other.lo), np.minimum(self.hi, other.hi))

    def hull(self, other: "Boxes") -> "Boxes":
        """Row by row, the box around both."""
        return Boxes(np.minimum(self.lo, other.lo), np.maximum(self.hi, other.hi))

    def lie_in(self, other: "Boxes") -> Mask:
        inside: Mask = self.meeting(other).volumes == self.volumes
        return inside

    def shifted(self, by: Ints) -> "Boxes":
        return Boxes(self.lo + by, self.hi + by)

    def bounding(self, keys: Ints) -> "tuple[Ints, Boxes]":
        """The distinct keys in order, and for each the box around the rows that have it."""
        if len(keys) < 2 or (keys[1:] > keys[:-1]).all():
            return keys, self
        order = np.argsort(keys, kind="stable")
        ordered = keys[order]
        starts = np.flatnonzero(np.diff(ordered, prepend=-1))
        lo = np.minimum.reduceat(self.lo[order], starts)
        return ordered[starts], Boxes(lo, np.maximum.reduceat(self.hi[order], starts))

    def by_point(self, point: Ints, points: int) -> "Boxes":
        """For every point, the box around its rows. It is empty if there are none."""
        present, around = self.bounding(point)
        result = Boxes.whole((0,) * self.lo.shape[1], points)
        result.lo[present], result.hi[present] = around.lo, around.hi
        return result


def expand(counts: Ints) -> tuple[Ints, Ints]:
    """Each row number `counts[row]` times, and beside it 0, 1, ... up to that count."""
    rows = np.repeat(np.arange(len(counts)), counts)
    return rows, np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]


def row_keys(columns: Iterable[Ints]) -> Ints:
    """One number for each row of non-negative columns, ordered and equal as the rows are."""
    keys, span = np.zeros(1, np.int64), 1
    for column in columns:
        width = int(column.max(initial=0)) + 1
        digits = column
        if span * width >= 2**62:
            (known, keys), (values, digits) = (
                np.unique(array, return_inverse=True) for array in (keys, column)
            )
            span, width = len(known), len(values)
        keys, span = keys * width + digits, span * width
    return keys


def totals(keys: Ints, values: NDArray[Any], length: int) -> Floats:
    """For each key below `length`, the sum of its rows' values."""
    return np.bincount(keys, values, length).astype(np.float64)


def first_rows(keys: Ints) -> Mask:
    """Which rows are the first with their key."""
    first = np.zeros(len(keys), bool)
    first[np.unique(keys, return_index=True)[1]] = True
    return first


def ordinals(keys: Ints) -> Ints:
    """For each row, how many rows before it have its key."""
    order = np.argsort(keys, kind="stable")
    result = np.empty(len(keys), np.int64)
    result[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return result
