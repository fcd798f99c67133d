"""Who owns what: what each point holds of any tensor, and the cells of one that is not sparse."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distal_legate.display.grids import Sheet
from distal_legate.display.picture import Table
from distal_legate.notation.distribution import Distribution, Partitioned, Shared
from distal_legate.notation.machine import Machine
from distal_legate.storage.boxes import Boxes, Ints
from distal_legate.storage.homes import Home, home_of, spread_layout
from distal_legate.tensor.tensor import Tensor

#: Of a cyclic axis, this many blocks are drawn, or two rounds if that is more.
_BLOCKS_SHOWN = 24


@dataclass(frozen=True, eq=False)
class Holders:
    sheet: Sheet
    #: How many values each point holds, and which, in words.
    sizes: Ints
    share: Callable[[int], str]
    #: For each point, the one whose values it holds: itself unless it is a replica, or -1 if none.
    original: Ints

    @classmethod
    def of(cls, tensor: Tensor, sizes: Ints, share: Callable[[int], str]) -> "Holders":
        """A tensor with no distribution is drawn on one point."""
        where, original = tensor.distribution, np.arange(len(sizes))
        if where:
            original = Home(where.layout, tensor.shape).original(original)
        sheet = Sheet(where.machine if where else Machine(1))
        return cls(sheet, sizes, share, np.where(sizes > 0, original, -1))

    def table(self, *, has_sizes: bool = True) -> Table:
        def row(point: int) -> list[str]:
            original = self.original[point]
            holds = self.share(point) if original >= 0 else "nothing"
            source = "" if original in (-1, point) else self.sheet.name(original)
            return [self.sheet.name(point), holds, source, *[f"{self.sizes[point]:,}"] * has_sizes]

        last = ["holds", "copy of", "values"] if has_sizes else ["tile", "copy of"]
        return Table(["point", *last], len(self.sizes), row)


class Ownership:
    """A dense, cyclic or packed tensor. Owners are read from its store, as a statement does."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.axes = tensor, axis_names(tensor) or [""]
        where, stored = tensor.distribution, tensor.arrangement
        whole = spread_layout(tensor.shape, 1)
        self._store = home_of(stored.layout or whole, stored.shape)
        self._blocked = home_of(where.layout if where else whole, tensor.shape)
        self._blocks = (where and where.block) or (None,) * len(self.axes)
        self.shape = self._blocked.shape
        self.holders = Holders.of(tensor, self._store.tiles.volumes, self._share)

    @cached_property
    def shown(self) -> list[int]:
        """How much of each axis is drawn. A sample of a whole cyclic axis could miss points."""
        shown = list(self.shape)
        for axis, block in enumerate(self._blocks):
            if block and (hands := self._hands(axis)) > 1:
                count = max(_BLOCKS_SHOWN // hands, 2) * hands if axis < 2 else hands
                shown[axis] = min(shown[axis], block * count)
        return shown

    def cuts(self, axis: int) -> Ints | range:
        """Where the owner may change, from 0 up. These bound the cells."""
        group = next((g.axes for g in self.tensor.symmetry if axis in g.axes), ())
        if (group[:2] == (0, 1) and axis < 2) or self._shared.intersection(group):
            return range(self.shown[axis])
        if (block := self._blocks[axis]) and self._hands(axis) > 1 and axis not in self._shared:
            return range(0, self.shown[axis], block)
        tiles = self._blocked.tiles
        return np.unique(tiles.lo[tiles.volumes > 0, axis])

    def owners(self, cells: Boxes) -> Ints:
        """The point that owns the first stored element of each cell, or -1 if it has none."""
        first, stored = cells.lo.copy(), self.tensor.arrangement
        for group in self.tensor.symmetry:
            for below, above in itertools.pairwise(group.axes[::-1]):
                first[:, above] = np.maximum(first[:, above], first[:, below] + (group.sign < 0))
        is_stored = (first < cells.hi).all(axis=1)
        places, owners = first[is_stored], np.full(len(first), -1)
        if not stored.is_plain:
            axes = zip(stored.orders, stored.axes, strict=True)
            places = np.stack(
                [order.positions(list(places.T[list(at)])) for order, at in axes], axis=1
            )
        if len(places):
            owners[is_stored] = owners_in(self._store, places)
        return owners

    @cached_property
    def unique_part(self) -> str:
        """The elements that are stored, if not all are."""
        return " and ".join(
            (" ≥ " if group.sign > 0 else " > ").join(self.axes[axis] for axis in group.axes)
            for group in self.tensor.symmetry
        )

    @cached_property
    def _shared(self) -> set[int]:
        return {rule.axis for rule in self._blocked.layout.rules if isinstance(rule, Shared)}

    def _hands(self, axis: int) -> int:
        return math.prod(_cutting(self._blocked, axis).values())

    def _share(self, point: int) -> str:
        if self._shared and not self.tensor.arrangement.is_plain:
            return "a share of the stored values"
        spans = ", ".join(self._span(point, axis) for axis in range(self.tensor.ndim))
        return (spans or "the value") + f", where {self.unique_part}" * bool(self.unique_part)

    def _span(self, point: int, axis: int) -> str:
        name, block, tiles = self.axes[axis], self._blocks[axis], self._blocked.tiles
        if not block or (hands := self._hands(axis)) == 1:
            return f"{name} {tiles.lo[point, axis]}:{tiles.hi[point, axis]}"
        at, cutting = (
            np.unravel_index(point, self._blocked.layout.grid),
            _cutting(self._blocked, axis),
        )
        start = block * int(np.ravel_multi_index([at[n] for n in cutting], [*cutting.values()]))
        span = f"{name} {start}:{min(start + block, self.shape[axis])}"
        return span + f" every {block * hands}" * (start + block * hands < self.shape[axis])


def owners_in(home: Home, elements: Ints) -> Ints:
    """The point that holds the original of each element, a row of coordinates."""
    return home.pieces(Boxes(elements, elements + 1), tuple(range(len(home.shape))))[1]


def axis_names(tensor: Tensor) -> list[str]:
    if tensor.distribution:
        return list("".join(tensor.distribution.texts[0].partition("->")[0].split()))
    return (
        list("xyzw"[: tensor.ndim]) if tensor.ndim <= 4 else [f"x{n}" for n in range(tensor.ndim)]
    )


def least_shape(distribution: Distribution) -> tuple[int, ...]:
    """The shape whose tiles are single elements. A cyclic axis has two rounds of them."""
    home, blocks = Home(distribution.layout, ()), distribution.block or [None] * distribution.ndim
    hands = (math.prod(_cutting(home, axis).values()) for axis in range(distribution.ndim))
    return tuple(n * 2 if block and n > 1 else n for n, block in zip(hands, blocks, strict=True))


def _cutting(home: Home, axis: int) -> dict[int, int]:
    """The machine's dimensions that cut an axis, with their extents."""
    return {
        at: home.layout.grid[at]
        for at, rule in enumerate(home.layout.rules)
        if isinstance(rule, Partitioned) and rule.axis == axis
    }
