"""The order of the values along one stored axis, which stands for a dimension or for a group."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distal_legate.storage.boxes import Ints

#: The longest range of positions whose coordinates are kept for the next block.
_MOST_REMEMBERED = 1 << 14


@dataclass(frozen=True)
class Deal:
    """How a dimension's coordinates are dealt out. The hand that one falls to is its phase."""

    #: The extents of the machine dimensions that cut it.
    grid: tuple[int, ...] = ()
    #: Blocks of this size go round. With None, each hand gets one long block.
    block: int | None = None

    @property
    def hands(self) -> int:
        return math.prod(self.grid)

    def phases(self, extent: int) -> Ints:
        rest = np.arange(extent)
        if self.block:
            return rest // self.block % self.hands
        phases = np.zeros_like(rest)
        for points in self.grid:
            extent = -(-extent // points)
            phases, rest = phases * points + rest // max(extent, 1), rest % max(extent, 1)
        return phases


@dataclass(frozen=True)
class Order:
    """The tuples of coordinates that descend: strictly if `sign` is -1.

    Those whose phases agree form a piece. Pieces follow one another, each in lexicographic order,
    so a range of the first coordinate is one range in every piece.
    """

    extent: int
    sign: int = 1
    #: One for each coordinate. A single one is cyclic, or has one hand.
    deals: tuple[Deal, ...] = (Deal(),)

    @property
    def members(self) -> int:
        return len(self.deals)

    @cached_property
    def pieces(self) -> int:
        return math.prod(deal.hands for deal in self.deals)

    @property
    def size(self) -> int:
        return math.comb(self.extent + (self.members - 1) * (self.sign > 0), self.members)

    @cached_property
    def edges(self) -> Ints:
        """Where each piece starts, and where the last ends."""
        return np.append(0, self.below(np.arange(self.pieces), np.array(self.extent)).cumsum())

    @cached_property
    def phases(self) -> list[Ints]:
        return [deal.phases(self.extent) for deal in self.deals]

    @cached_property
    def counts(self) -> list[Ints]:
        """`counts[k][piece, c]`: the tuples of members k and on, in that piece, that start below c.

        A tuple's place in its piece is the sum of these over its members.
        """
        tables = [np.ones((1, self.extent + 1), np.int64)]
        for deal, phases in zip(self.deals[::-1], self.phases[::-1], strict=True):
            tails = tables[0][:, 1:] if self.sign > 0 else tables[0][:, :-1]
            own = phases == np.arange(deal.hands)[:, None, None]
            table = np.zeros((deal.hands * len(tails), self.extent + 1), np.int64)
            table[:, 1:] = (own * tails).cumsum(axis=2).reshape(len(table), self.extent)
            tables.insert(0, table)
        return tables[:-1]

    def below(self, piece: Ints, first: Ints) -> Ints:
        """How many of a piece's tuples have a first coordinate below this one."""
        if self.members > 1:
            return self.counts[0][piece, first]
        block = self.deals[0].block or 1
        cycle, rest = np.divmod(first, block * self.pieces)
        return cycle * block + (rest - piece * block).clip(0, block)

    def member(self, at: int) -> "Order":
        """The order that keeps one coordinate's phases together."""
        return order_of(self.extent, 1, (self.deals[at] if self.deals[at].block else Deal(),))

    def piece_at(self, positions: Ints) -> Ints:
        return np.searchsorted(self.edges, positions, "right") - 1

    def piece_of(self, coordinate: Ints) -> Ints:
        """For an order of one member."""
        return coordinate // (self.deals[0].block or 1) % self.pieces

    def positions(self, coordinates: Sequence[Ints]) -> Ints:
        """Where these tuples are, which must descend."""
        if self.members == 1:
            piece = self.piece_of(coordinates[0])
            return self.edges[piece] + self.below(piece, coordinates[0])
        piece = np.zeros_like(coordinates[0])
        for deal, phases, column in zip(self.deals, self.phases, coordinates, strict=True):
            piece = piece * deal.hands + phases[column]
        tables = zip(self.counts, coordinates, strict=True)
        return sum((table[piece % len(table), c] for table, c in tables), self.edges[piece])

    def coordinates(self, positions: Ints) -> list[Ints]:
        """For each member, its coordinate at these positions."""
        if self.members == self.pieces == 1:
            return [positions]
        piece = self.piece_at(positions)
        rank = positions - self.edges[piece]
        if self.members == 1:
            block = self.deals[0].block or 1
            return [(rank // block * self.pieces + piece) * block + rank % block]
        found = []
        for table in self.counts:
            # With a gap between its rows, the whole table is one ascending list.
            row, gap = piece % len(table), int(table[:, -1].max()) + 1
            ascending = (table + gap * np.arange(len(table))[:, None]).ravel()
            at = np.searchsorted(ascending, rank + gap * row, "right") - 1
            found.append(at - row * table.shape[1])
            rank = rank - table.ravel()[at]
        return found


@lru_cache(maxsize=1024)
def order_of(extent: int, sign: int = 1, deals: tuple[Deal, ...] = (Deal(),)) -> Order:
    """Equal orders share their tables."""
    return Order(extent, sign, deals)


def coordinates_in(order: Order, positions: range) -> list[Ints]:
    return (_remembered if len(positions) <= _MOST_REMEMBERED else _coordinates)(order, positions)


def _coordinates(order: Order, positions: range) -> list[Ints]:
    return order.coordinates(np.arange(positions.start, positions.stop, positions.step))


_remembered = lru_cache(maxsize=256)(_coordinates)


@lru_cache(maxsize=256)
def multiplicities(order: Order, positions: range) -> NDArray[Any]:
    """How many elements of the dense tensor each of these positions stands for."""
    first, *others = coordinates_in(order, positions)
    count = run = np.ones_like(first)
    for seen, (a, b) in enumerate(zip([first, *others], others, strict=False), start=2):
        run = run * (a == b) + 1
        count = count * seen // run
    return count.astype(np.min_scalar_type(count.max()))
