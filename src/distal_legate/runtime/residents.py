"""A model of the instances that launches make of a store on this rank, in a job of several.

Legate's mapper reuses an instance that contains a task's box. Otherwise it makes one, which also
covers the instances that the box overlaps enough. An instance is kept for as long as it is valid.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from distal_legate.storage.boxes import Boxes


class Box(NamedTuple):
    lo: tuple[int, ...]
    hi: tuple[int, ...]

    @property
    def volume(self) -> int:
        return math.prod(max(hi - lo, 0) for lo, hi in zip(self.lo, self.hi, strict=True))

    def hull(self, other: "Box") -> "Box":
        return Box(tuple(map(min, self.lo, other.lo)), tuple(map(max, self.hi, other.hi)))

    def overlap(self, other: "Box") -> "Box":
        return Box(tuple(map(max, self.lo, other.lo)), tuple(map(min, self.hi, other.hi)))


@dataclass
class Residents:
    #: Each instance's box, and whether it is valid. Legion may have collected the others.
    boxes: dict[Box, bool] = field(default_factory=dict)
    #: The grid and the boxes, over all ranks, of the last launch that wrote the whole store.
    tiles: tuple[tuple[int, ...], Boxes] | None = None

    def copy(self) -> "Residents":
        return Residents(dict(self.boxes), self.tiles)

    def holding(self, box: Box) -> Box | None:
        """The instance that a task on this box would get."""
        containing = [one for one in self.boxes if one == box or one.hull(box) == one]
        return max(containing, key=lambda one: one.volume, default=None)

    def use(self, boxes: Iterable[Box]) -> list[Box]:
        """Note that tasks use these boxes. Returns the instances that may have to be made."""
        made = []
        for box in boxes:
            instance = self.holding(box) or self._merged(box)
            if not self.boxes.get(instance):
                self.boxes[instance] = True
                made.append(instance)
        return made

    def keep_only(self, written: Iterable[Box]) -> None:
        """Note a write of the whole store, of which these boxes are this rank's."""
        valid = set(map(self.holding, written))
        self.boxes = {box: box in valid for box in self.boxes}

    def _merged(self, box: Box) -> Box:
        for other in self.boxes:
            shared, hull = box.overlap(other).volume, box.hull(other)
            unused = hull.volume - (box.volume + other.volume - shared)
            if 0 < shared >= unused:
                box = hull
        return box
