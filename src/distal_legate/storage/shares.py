"""Shares: one box of an array for each rank."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from distal_legate.storage.boxes import Boxes
from distal_legate.storage.hardware import Hardware
from distal_legate.storage.homes import Home, home_of, spread_layout

#: A store has no more axes. Later ones are folded into the last, and cannot be cut.
MAX_DIMENSIONS = 6


@dataclass(frozen=True)
class Shares:
    """It is a value, and quick to compare."""

    ranks: int
    _corners: bytes

    @classmethod
    def of(cls, boxes: Boxes) -> "Shares":
        is_used = (boxes.volumes > 0)[:, None]
        return cls(len(boxes), (np.stack([boxes.lo, boxes.hi]) * is_used).tobytes())

    @cached_property
    def boxes(self) -> Boxes:
        return Boxes(*np.frombuffer(self._corners, np.int64).reshape(2, self.ranks, -1))

    @cached_property
    def grid(self) -> tuple[int, ...]:
        """Of one point for each rank. If the boxes are a tiling, each dimension cuts one axis."""
        lo, grid, inner = self.boxes.lo, list[int](), 1
        for rank in range(1, self.ranks):
            if rank % inner == 0 and ((lo[rank] != lo[0]) != (lo[inner] != lo[0])).any():
                grid, inner = [rank // inner, *grid], rank
        return (self.ranks // inner, *grid) if self.ranks % inner == 0 else (self.ranks,)


@lru_cache(maxsize=1024)
def shares_of(home: Home, hardware: Hardware) -> Shares | None:
    """None unless each rank's tiles make one box, of which no other rank has a replica."""
    held = np.flatnonzero(home.tiles.volumes)
    boxes = home.tiles[held].by_point(hardware.rank_of(held, home.points), hardware.ranks)
    is_exact = int(boxes.volumes.sum()) == math.prod(home.shape)
    folded = boxes.extents[boxes.volumes > 0, MAX_DIMENSIONS:]
    return Shares.of(boxes) if is_exact and (folded == home.shape[MAX_DIMENSIONS:]).all() else None


def even_shares(shape: tuple[int, ...], ranks: int) -> Shares:
    return Shares.of(home_of(spread_layout(shape[:MAX_DIMENSIONS], ranks), shape).tiles)
