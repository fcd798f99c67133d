"""Where a factorisation keeps its matrix, and the buffers through which panels travel."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from distal_legate.leaves.llvm.processor import LINE
from distal_legate.notation.dtypes import DType
from distal_legate.planning.launches import Buffer
from distal_legate.storage.boxes import Boxes, Ints
from distal_legate.storage.packed.orders import Deal, Order, order_of

#: How many sets of rows meet in one match of a tournament, or in one node of a tree.
PLAYERS = 4
#: Rows that are a multiple of this many bytes apart fall on a few of the cache's sets.
_ALIASING = 1024


@dataclass(frozen=True)
class Layers:
    """A matrix that is the sum of `grid[2]` layers, each block-cyclic on the first two axes."""

    shape: tuple[int, int]
    dtype: DType
    grid: tuple[int, int, int]
    block: int
    #: The last columns, which follow the matrix that is factored.
    sides: int = 0

    @property
    def width(self) -> int:
        return self.shape[1] - self.sides

    @property
    def rank(self) -> int:
        """The length of the diagonal."""
        return min(self.shape[0], self.width)

    @cached_property
    def rows(self) -> Order:
        return order_of(self.shape[0], 1, (Deal(self.grid[:1], self.block),))

    @cached_property
    def columns(self) -> Order:
        return order_of(self.shape[1], 1, (Deal(self.grid[1:2], self.block),))

    @cached_property
    def coordinates(self) -> tuple[Ints, ...]:
        """Those of every point, as three arrays that broadcast to the grid."""
        return tuple(np.indices(self.grid, sparse=True))

    @cached_property
    def tile(self) -> tuple[int, int]:
        """The shape of the largest part that a point has."""
        return int(self.rows.edges[1]), int(self.columns.edges[1])

    @cached_property
    def rounds(self) -> list[int]:
        """The most sets of rows that enter each round of a tournament."""
        counts = [self.grid[0] * self.grid[2]]
        while counts[-1] > PLAYERS:
            counts.append(-(-counts[-1] // PLAYERS))
        return counts

    @property
    def period(self) -> int:
        """Along a point's blocks of columns, the owners of the diagonal repeat after this many."""
        return self.grid[0] // math.gcd(*self.grid[:2])

    @cached_property
    def buffers(self) -> dict[str, tuple[Buffer, Boxes]]:
        """Each with the box that each point comes to hold.

        All but the matrix are written anew in each step, so what was fetched never piles up.
        """
        (rows, columns, layers), (height, width), (x, y, z) = self.grid, self.tile, self.coordinates
        panel, index = min(self.block, self.rank), np.dtype(np.int64)
        turns = -(-width // (self.period * self.block))

        def held(shape: tuple[int, ...], dtype: DType, first: Any, count: int = 1) -> Any:
            starts = np.broadcast_to(first, self.grid).ravel()
            return Buffer(shape, dtype), Boxes.slabs(shape, starts, count)

        shapes = {
            "matrix": (
                (rows * columns * layers, height, _unaliased(width, self.dtype)),
                (x * columns + y) * layers + z,
            ),
            "partial panel": ((rows, layers, height, panel), x),
            "panel": ((rows, height, panel), x),
            "factors": ((1, panel, panel), 0),
            "kernel": ((1, panel, panel), 0),
            "pivot rows": ((columns, layers, panel, width), y),
            "displaced rows": ((columns, layers, panel, width), y),
            "projections": ((columns, rows, panel, width), y),
            "lower 0": ((rows, height, panel), x),
            "lower 1": ((rows, height, panel), x),
            "upper": ((columns, panel, width), y),
            "mirror": ((columns, turns, self.period, self.block, panel), y),
        }
        buffers = {name: held(shape, self.dtype, own) for name, (shape, own) in shapes.items()}
        for number, sets in enumerate(self.rounds):
            match = (x * layers + z) // PLAYERS ** (number + 1) * PLAYERS, PLAYERS
            square = held((sets, panel, panel), self.dtype, *match)
            buffers[f"candidates {number}"] = buffers[f"replies {number}"] = square
            buffers[f"positions {number}"] = held((sets, panel), index, *match)
        return {**buffers, "pivots": held((1, panel), index, 0)}

    def used(self, kinds: Collection[str]) -> dict[str, tuple[Buffer, Boxes]]:
        """The buffers whose names, less any number, these are."""
        return {name: x for name, x in self.buffers.items() if name.rstrip(" 0123456789") in kinds}

    def bytes_on(self, points: int, kinds: Collection[str]) -> int:
        """The most that this many points hold, once the boxes that they use are merged."""
        return sum(
            min(points * int(held.volumes.max()) * x.dtype.itemsize, x.nbytes)
            for x, held in self.used(kinds).values()
        )

    @property
    def panel_bytes(self) -> int:
        """What tasks make for themselves, which stays with their thread once they are done.

        That is a panel's rows twice to factor them, and both panels as a product packs them.
        """
        return 2 * self.bytes_on(1, ["panel"]) + self.bytes_on(1, ["panel", "upper"])


def _unaliased(width: int, dtype: DType) -> int:
    return width if width * dtype.itemsize % _ALIASING else width + LINE // dtype.itemsize


def below(order: Order, piece: Any, position: Any) -> Any:
    """How many earlier positions a piece has, which for one of its own is the local index."""
    return order.below(piece, np.asarray(position))


def positions(order: Order, piece: int, local: Any = slice(None)) -> Ints:
    """The coordinates of some of a piece's rows or columns."""
    return order.coordinates(np.arange(*order.edges[piece : piece + 2])[local])[0]
