"""A sparse tensor as a `Storage`: a box of indices is a range of `pos`, `crd` and the values."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distal_legate.notation.distribution import Layout
from distal_legate.notation.dtypes import DType
from distal_legate.storage.boxes import Boxes, Ints
from distal_legate.storage.homes import Home, slabs_near
from distal_legate.storage.sparse.homes import array_home
from distal_legate.storage.sparse.summary import Summary
from distal_legate.storage.sparse.trees import Window
from distal_legate.storage.storage import Cover, Name, Storage


@dataclass(frozen=True, eq=False)
class SparseStorage(Storage):
    """No box may span two trees."""

    dtype: DType
    pattern: Summary
    #: For each level, the column of the boxes that it follows.
    columns: list[int]
    #: With none, an array lies where it was built, and else where it is wanted.
    layout: Layout | None

    def covers(self, group: Ints, boxes: Boxes) -> dict[Name, Cover]:
        ends = (side[:, self.columns].tolist() for side in (boxes.lo, boxes.hi))
        windows = self.pattern.windows([[*map(range, *box)] for box in zip(*ends, strict=True)])
        forest, covers = self.pattern.forest, {}
        for name in (None, *forest.array_names):
            spans = np.array([window.of_array(name) for window in windows]).reshape(-1, 2)
            dtype = forest.dtype_of(name) if name else self.dtype
            covers[name] = Cover.around(group, Boxes(spans[:, :1], spans[:, 1:]), (0,), dtype)
        return covers

    def home(self, name: Name, wanted: Boxes) -> Home:
        length = self.pattern.forest.length_of(name, self.pattern.sizes)
        if self.layout is not None:
            return array_home(self._owned, name, length, self.layout)
        now = self.pattern.homes.get(name)
        return now if now and now.points == len(wanted) else slabs_near(wanted, (length,))

    @cached_property
    def _owned(self) -> list[Window]:
        assert self.layout is not None
        return self.pattern.owned(self.layout)


@dataclass(frozen=True, eq=False)
class ResultStorage(Storage):
    """One array of a new sparse tensor, whose boxes are positions. It stays where it is written."""

    dtype: DType
    name: Name
    length: int

    def covers(self, group: Ints, boxes: Boxes) -> dict[Name, Cover]:
        return {self.name: Cover.around(group, boxes, (0,), self.dtype)}

    def home(self, name: Name, wanted: Boxes) -> Home:
        return slabs_near(wanted, (self.length,))
