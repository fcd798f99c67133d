"""Where a factorisation keeps its matrix, and the buffers through which panels travel."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from distal_legate.notation.dtypes import DType
from distal_legate.planning.launches import Buffer
from distal_legate.storage.boxes import Ints
from distal_legate.storage.packed.orders import Deal, Order, order_of

#: How many sets of rows meet in one match of a tournament, or in one node of a tree.
PLAYERS = 4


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
    def buffers(self) -> dict[str, tuple[Buffer, int]]:
        """Each with how many indices of its first axis a point comes to hold.

        All but the matrix are written anew in each step, so what was fetched never piles up.
        """
        (x, y, layers), (height, width) = self.grid, self.tile
        panel, index = min(self.block, self.rank), np.dtype(np.int64)
        mirrored = -(-width // (self.period * self.block)) * self.block
        shapes = {
            "partial panel": (x, layers, height, panel),
            "panel": (x, height, panel),
            "factors": (1, panel, panel),
            "kernel": (1, panel, panel),
            "pivot rows": (y, layers, panel, width),
            "displaced rows": (y, layers, panel, width),
            "projections": (y, x, panel, width),
            "lower 0": (x, height, panel),
            "lower 1": (x, height, panel),
            "upper": (y, panel, width),
            "mirror": (y, self.period, panel, mirrored),
        }
        buffers = {name: (Buffer(shape, self.dtype), 1) for name, shape in shapes.items()}
        for number, sets in enumerate(self.rounds):
            square, held = Buffer((sets, panel, panel), self.dtype), min(sets, PLAYERS)
            buffers[f"candidates {number}"] = buffers[f"replies {number}"] = square, held
            buffers[f"positions {number}"] = Buffer((sets, panel), index), held
        matrix = Buffer((x * y * layers, height, width), self.dtype)
        return {"matrix": (matrix, 1), **buffers, "pivots": (Buffer((1, panel), index), 1)}

    def used(self, kinds: Collection[str]) -> dict[str, tuple[Buffer, int]]:
        """The buffers whose names, less any number, these are."""
        return {name: x for name, x in self.buffers.items() if name.rstrip(" 0123456789") in kinds}

    def bytes_on(self, points: int, kinds: Collection[str]) -> int:
        """The most that this many points hold, once Legate has merged the boxes that they use."""
        used = self.used(kinds).values()
        return sum(min(points * held, x.shape[0]) * x.nbytes // x.shape[0] for x, held in used)

    @property
    def panel_bytes(self) -> int:
        """What tasks make for themselves, which stays with their thread once they are done.

        That is a panel's rows twice to factor them, and both panels as a product packs them.
        """
        return 2 * self.bytes_on(1, ["panel"]) + self.bytes_on(1, ["panel", "upper"])


def below(order: Order, piece: Any, position: Any) -> Any:
    """How many earlier positions a piece has, which for one of its own is the local index."""
    return order.below(piece, np.asarray(position))


def positions(order: Order, piece: int, local: Any = slice(None)) -> Ints:
    """The coordinates of some of a piece's rows or columns."""
    return order.coordinates(np.arange(*order.edges[piece : piece + 2])[local])[0]
