"""Machines: grids of abstract processors."""

import math
from dataclasses import dataclass
from numbers import Integral
from typing import Literal, TypeAlias, get_args

from distal_legate.notation.index import listed

MAX_POINTS = 2**20
MAX_DIMENSIONS = 32

Kind: TypeAlias = Literal["cpu", "gpu"]


@dataclass(frozen=True, init=False)
class Machine:
    """A grid of points, which may be larger or smaller than the hardware.

    With `each=`, every point is itself a machine: ranks, say, and the processors in each.
    `kind` is "cpu" or "gpu". With none, the points are GPUs if the program can use any.

    Example:
        >>> dl.Machine(2, 3).size
        6
    """

    grid: tuple[int, ...]
    each: "Machine | None"
    kind: Kind | None = None

    def __init__(self, *grid: int, each: "Machine | None" = None, kind: Kind | None = None) -> None:
        call = f"Machine({listed(map(repr, grid))})"
        if any(isinstance(extent, bool) or not isinstance(extent, Integral) for extent in grid):
            raise TypeError(f"{call}: extents are whole numbers, as in Machine(2, 2).")
        if not grid or min(grid) < 1:
            raise ValueError(f"{call}: a machine needs one or more extents, each at least 1.")
        if each is not None and not isinstance(each, Machine):
            raise TypeError(f"{call}: each= takes a Machine, not {each!r}.")
        if kind not in (None, *get_args(Kind)):
            raise ValueError(f'{call}: kind is "cpu" or "gpu", not {kind!r}.')
        inner = each.kind if each else None
        if kind and inner and kind != inner:
            raise ValueError(f"{call}: kind is {kind!r}, but each point is {each}.")
        object.__setattr__(self, "kind", kind or inner)
        object.__setattr__(self, "grid", tuple(map(int, grid)))
        object.__setattr__(self, "each", each)
        if self.size > MAX_POINTS or self.ndim > MAX_DIMENSIONS:
            raise ValueError(
                f"{self} has {self.size} points in {self.ndim} dimensions. "
                f"The limits are {MAX_POINTS} and {MAX_DIMENSIONS}."
            )

    @property
    def levels(self) -> "tuple[Machine, ...]":
        """This machine, the one in each of its points, and so on."""
        return (self, *self.each.levels) if self.each else (self,)

    @property
    def shape(self) -> tuple[int, ...]:
        """The extents of all levels, outermost first."""
        return self.grid + self.each.shape if self.each else self.grid

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        parts = [listed(self.grid), *[f"each={self.each}"] * bool(self.each)]
        if self.kind and not (self.each and self.each.kind):
            parts.append(f"kind={self.kind!r}")
        return f"Machine({listed(parts)})"
