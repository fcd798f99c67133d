"""What dense, packed and sparse tensors have in common: arrays, in which indices find values."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from distal_legate.notation.dtypes import DType
from distal_legate.storage.boxes import Boxes, Ints
from distal_legate.storage.homes import Home

#: One of a tensor's arrays: a level with "pos" or "crd", or None for the values.
Name: TypeAlias = tuple[int, str] | None


class Cover(NamedTuple):
    """Boxes of one array. Those of a group hold all that the group's indices reach."""

    #: In ascending order.
    group: Ints
    boxes: Boxes
    #: What moves a group's boxes side by side, into one box that starts at 0.
    shift: Ints
    #: For each axis of the array, the column of the boxes that it follows.
    axes: tuple[int, ...]
    dtype: DType

    @classmethod
    def around(cls, group: Ints, boxes: Boxes, axes: tuple[int, ...], dtype: DType) -> "Cover":
        """One box for each group."""
        group, boxes = boxes.bounding(group)
        return cls(group, boxes, -boxes.lo, axes, dtype)


class Storage(ABC):
    """How one use of a tensor finds its values."""

    @abstractmethod
    def covers(self, group: Ints, boxes: Boxes) -> dict[Name, Cover]:
        """What each group of boxes, with a column for each of the use's indices, reaches."""

    @abstractmethod
    def home(self, name: Name, wanted: Boxes) -> Home:
        """Who owns an array, given the box of it that each point wants."""


@dataclass(frozen=True, eq=False)
class DenseStorage(Storage):
    """One array, of which a box of indices is a box."""

    dtype: DType
    axes: tuple[int, ...]
    owners: Home

    def covers(self, group: Ints, boxes: Boxes) -> dict[Name, Cover]:
        return {None: Cover.around(group, boxes, self.axes, self.dtype)}

    def home(self, name: Name, wanted: Boxes) -> Home:
        return self.owners
