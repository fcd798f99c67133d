"""Shares: one box of an array for each rank."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from distal_legate.storage.boxes import Boxes, Ints, first_rows, row_keys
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

    def without_copies(self) -> "Shares":
        """Of the ranks that have one box, only the first keeps it."""
        boxes, is_first = self.boxes, np.zeros((self.ranks, 1), bool)
        is_first[first_rows(row_keys(boxes.columns))] = True
        return Shares.of(Boxes(boxes.lo * is_first, boxes.hi * is_first))

    @cached_property
    def grid(self) -> tuple[int, ...]:
        """Of one point for each rank. If the boxes are a tiling, each dimension cuts one axis."""
        lo, grid, inner = self.boxes.lo, list[int](), 1
        for rank in range(1, self.ranks):
            if rank % inner == 0 and ((lo[rank] != lo[0]) != (lo[inner] != lo[0])).any():
                grid, inner = [rank // inner, *grid], rank
        return (self.ranks // inner, *grid) if self.ranks % inner == 0 else (self.ranks,)


@lru_cache(maxsize=1024)
def holdings_of(home: Home, hardware: Hardware) -> Shares | None:
    """The box that each rank's tiles make, replicas included. None if some make no box."""
    held = np.flatnonzero(home.tiles.volumes)
    rank = hardware.rank_of(held, home.points)
    boxes, is_new = (
        home.tiles[held].by_point(rank, hardware.ranks),
        first_rows(row_keys([rank, home.original(held)])),
    )
    tiled = sum(home.tiles.volumes[held[is_new]].tolist())
    different = sum(boxes.volumes[first_rows(row_keys(boxes.columns))].tolist())
    is_exact = tiled == sum(boxes.volumes.tolist()) and different == math.prod(home.shape)
    folded = boxes.extents[boxes.volumes > 0, MAX_DIMENSIONS:]
    return Shares.of(boxes) if is_exact and (folded == home.shape[MAX_DIMENSIONS:]).all() else None


@lru_cache(maxsize=1024)
def shares_of(home: Home, hardware: Hardware) -> Shares | None:
    """The box that each rank owns. Ranks that have replicas of one box each own a slab of it."""
    if (holdings := holdings_of(home, hardware)) is None:
        return None
    boxes = holdings.boxes
    lo, hi, keys = boxes.lo.copy(), boxes.hi.copy(), row_keys(boxes.columns)
    for key in np.unique(keys[boxes.volumes > 0]):
        ranks = np.flatnonzero(keys == key)
        extents = boxes.extents[ranks[0], :MAX_DIMENSIONS]
        axis = int(np.minimum(extents, len(ranks)).argmax())
        edges = lo[ranks[0], axis] + _edges(int(extents[axis]), len(ranks))
        lo[ranks, axis], hi[ranks, axis] = edges[:-1], edges[1:]
    return Shares.of(Boxes(lo, hi))


def _edges(extent: int, parts: int) -> Ints:
    """As a schedule divides it, but with something left for each of the last parts."""
    before = np.arange(parts + 1)
    return np.maximum(np.minimum(before * -(-extent // parts), extent - parts + before), 0)


def even_shares(shape: tuple[int, ...], ranks: int) -> Shares:
    return Shares.of(home_of(spread_layout(shape[:MAX_DIMENSIONS], ranks), shape).tiles)
