"""Where an elimination keeps its matrix, and the buffers through which panels travel."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from distal_legate.notation.dtypes import DType
from distal_legate.planning.launches import Buffer
from distal_legate.storage.boxes import Ints

#: How many sets of candidate rows meet in one match of the tournament.
PLAYERS = 4


@dataclass(frozen=True)
class Cyclic:
    """An axis whose blocks are dealt in turn to `owners`. Arguments may be arrays."""

    block: int
    owners: int

    def owner(self, position: Any) -> Any:
        return position // self.block % self.owners

    def below(self, position: Any, owner: Any) -> Any:
        """How many earlier positions an owner has, which for one of its own is the local index."""
        rounds, rest = divmod(position, self.block * self.owners)
        return rounds * self.block + np.minimum(
            np.maximum(rest - owner * self.block, 0), self.block
        )

    def position(self, local: Any, owner: Any) -> Any:
        return (local // self.block * self.owners + owner) * self.block + local % self.block

    def runs(self, start: int, stop: int, owner: int) -> Iterator[tuple[slice, slice]]:
        """An owner's blocks within a range: each one's place in the range, and among those."""
        first = self.block * (owner + start // (self.block * self.owners) * self.owners)
        done = 0
        for begin in range(first, stop, self.block * self.owners):
            lo, hi = max(begin, start), min(begin + self.block, stop)
            if hi > lo:
                yield slice(lo - start, hi - start), slice(done, done + hi - lo)
                done += hi - lo


@dataclass(frozen=True)
class Layers:
    """A matrix that is the sum of `grid[2]` layers, each block-cyclic on the first two axes."""

    shape: tuple[int, int]
    dtype: DType
    grid: tuple[int, int, int]
    block: int

    @property
    def rows(self) -> Cyclic:
        return Cyclic(self.block, self.grid[0])

    @property
    def columns(self) -> Cyclic:
        return Cyclic(self.block, self.grid[1])

    @cached_property
    def coordinates(self) -> tuple[Ints, ...]:
        """Those of every point, as three arrays that broadcast to the grid."""
        return tuple(np.indices(self.grid, sparse=True))

    @cached_property
    def tile(self) -> tuple[int, int]:
        """The shape of the largest part that a point has."""
        return int(self.rows.below(self.shape[0], 0)), int(self.columns.below(self.shape[1], 0))

    @cached_property
    def rounds(self) -> list[int]:
        """The most sets of candidates that enter each round of the tournament."""
        counts = [self.grid[0] * self.grid[2]]
        while counts[-1] > PLAYERS:
            counts.append(-(-counts[-1] // PLAYERS))
        return counts

    @cached_property
    def buffers(self) -> dict[str, Buffer]:
        """All but the matrix are written anew in each step, so what was fetched never piles up."""
        (x, y, layers), (height, width) = self.grid, self.tile
        panel, whole = min(self.block, *self.shape), np.dtype(np.int64)
        shapes = {
            "matrix": (x, y, layers, height, width),
            "partial panel": (x, layers, height, panel),
            "panel": (x, height, panel),
            "factors": (panel, panel),
            "pivot rows": (y, layers, panel, width),
            "displaced rows": (y, layers, panel, width),
            "lower": (x, height, panel),
            "upper": (y, panel, width),
        }
        buffers = {name: Buffer(shape, self.dtype) for name, shape in shapes.items()}
        for number, sets in enumerate(self.rounds):
            buffers[f"candidates {number}"] = Buffer((sets, panel, panel), self.dtype)
            buffers[f"positions {number}"] = Buffer((sets, panel), whole)
        return buffers | {"verdict": Buffer((panel + 1,), whole)}

    def bytes_on(self, points: int) -> int:
        """The most that this many points hold, once Legate has merged the boxes that they use."""
        total = 0
        for name, buffer in self.buffers.items():
            if name == "matrix":
                share = buffer.nbytes // math.prod(self.grid)
            elif name in ("factors", "verdict"):
                share = buffer.nbytes
            elif name.startswith(("candidates", "positions")):
                share = buffer.nbytes // buffer.shape[0] * PLAYERS
            else:
                share = buffer.nbytes // buffer.shape[0]
            total += min(points * share, buffer.nbytes)
        return total
