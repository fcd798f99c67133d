"""A packed or cyclic tensor as a `Storage`: indices reach a range in each piece of an axis."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distal_legate.notation.dtypes import DType
from distal_legate.notation.index import Index, distinct
from distal_legate.storage.boxes import Boxes, Ints, Mask, expand, row_keys
from distal_legate.storage.homes import Home
from distal_legate.storage.packed.orders import Order
from distal_legate.storage.storage import Cover, Name, Storage


@dataclass(frozen=True)
class Lookup:
    """How the loops reach one stored axis."""

    order: Order
    #: For each of the order's coordinates: an index, and which of that index's coordinates it is.
    members: tuple[tuple[Index, int], ...]
    #: The index whose values are the positions themselves, if there is one.
    direct: Index | None


@dataclass(frozen=True)
class View:
    """One use of the tensor in a slot of the user's statement."""

    slot: int
    lookups: tuple[Lookup, ...]

    @cached_property
    def is_direct(self) -> bool:
        return all(lookup.direct for lookup in self.lookups)

    @cached_property
    def indices(self) -> tuple[Index, ...]:
        """In the order of the store."""
        return distinct(index for lookup in self.lookups for index, _ in lookup.members)

    @cached_property
    def is_slice(self) -> bool:
        """Whether a box of its indices is a box of the store."""
        return self.is_direct and len(self.indices) == len(self.lookups)


@dataclass(frozen=True, eq=False)
class PackedStorage(Storage):
    dtype: DType
    view: View
    #: Those of the boxes' columns.
    indices: tuple[Index, ...]
    #: The coordinates that the values of each index stand for.
    orders: Mapping[Index, Order]
    #: A use that is read also reaches the mirror images of its box.
    is_written: bool
    owners: Home

    def covers(self, group: Ints, boxes: Boxes) -> dict[Name, Cover]:
        # The box around a group's boxes would lose their least first coordinate on each axis.
        least = np.stack([self._least(lookup, boxes) for lookup in self.view.lookups], axis=1)
        ends = (np.hstack(pair) for pair in ((boxes.lo, least), (boxes.hi, least + 1)))
        group, boxes = Boxes(*ends).bounding(group)
        # Many groups have the same box, and each box is tried against every piece.
        _, first, box_row = np.unique(row_keys(boxes.columns)[: len(boxes)], True, True)
        firsts = boxes.lo[first, len(self.indices) :].T
        pairs = zip(self.view.lookups, firsts, strict=True)
        spans = [self._spans(lookup, boxes[first], own) for lookup, own in pairs]
        source, parts, shift = _products(spans)
        own, ordinal = expand(np.bincount(source, minlength=len(first))[box_row])
        row, axes = np.searchsorted(source, box_row[own]) + ordinal, tuple(range(len(spans)))
        return {None: Cover(group[own], parts[row], shift[row], axes, self.dtype)}

    def home(self, name: Name, wanted: Boxes) -> Home:
        return self.owners

    def _least(self, lookup: Lookup, boxes: Boxes) -> Ints:
        """The stored tuple starts with the largest coordinate."""
        return boxes.lo[:, 0] * 0 if lookup.direct else self._reach(lookup, boxes)[:, 0].max(axis=0)

    def _reach(self, lookup: Lookup, boxes: Boxes) -> Ints:
        """For each member, the ends of its coordinates in each box."""
        lo, hi = self._ends(boxes)
        return np.array([self._bounds(i, at, lo[i], hi[i]) for i, at in lookup.members])

    def _ends(self, boxes: Boxes) -> list[dict[Index, Ints]]:
        return [dict(zip(self.indices, ends.T, strict=False)) for ends in (boxes.lo, boxes.hi)]

    def _spans(self, lookup: Lookup, boxes: Boxes, first: Ints) -> tuple[Ints, Ints]:
        """For each box, the range that holds its values in each piece of a stored axis."""
        lo, hi = self._ends(boxes)
        if lookup.direct:
            return lo[lookup.direct][:, None], hi[lookup.direct][:, None]
        ends = self._reach(lookup, boxes)[:, 1]
        end = ends[0] if self.is_written else ends.max(axis=0)  # when writing, the first is largest
        order, pieces = lookup.order, np.arange(lookup.order.pieces)
        start, stop = (order.edges[:-1] + order.below(pieces, at[:, None]) for at in (first, end))
        phases = np.unravel_index(pieces, [deal.hands for deal in order.deals])

        def may_be(index: Index, place: int) -> Mask:
            """Whether an index may have the phase that a piece has in this place of its tuples."""
            if (own := self.orders[index]).pieces == 1 or own != order.member(place):
                return np.ones(start.shape, bool)
            least, most = (own.piece_at(at)[:, None] for at in (lo[index], hi[index] - 1))
            return (least <= phases[place]) & (phases[place] <= most)

        fits = np.array([[may_be(i, at) for at in range(order.members)] for i, _ in lookup.members])
        either_way = fits.any(axis=0).all(axis=0) & fits.any(axis=1).all(axis=0)
        is_used = fits.diagonal().all(axis=-1) if self.is_written else either_way
        return start, np.where(is_used, np.maximum(start, stop), start)

    def _bounds(self, index: Index, member: int, lo: Ints, hi: Ints) -> tuple[Ints, Ints]:
        """A range that holds one of an index's coordinates, for each range of the index."""
        order = self.orders[index]
        if order.pieces > 1:
            return np.zeros_like(lo), np.full_like(hi, order.extent)
        first, last = (order.coordinates(at)[0] for at in (lo, hi - 1))
        return first if member == 0 else np.zeros_like(first), last + 1


def _products(spans: list[tuple[Ints, Ints]]) -> tuple[Ints, Boxes, Ints]:
    """Each choice of a range on every axis: its row, its box, and its shift when side by side."""
    row = np.arange(len(spans[0][0]))
    table = np.empty((len(row), 3, 0), np.int64)
    for lo, hi in spans:
        source, piece = np.nonzero((hi > lo)[row])
        row, ends = row[source], (hi - lo).cumsum(axis=1)
        start, stop, end = (values[row, piece] for values in (lo, hi, ends))
        columns = np.stack([start, stop, end - stop], axis=1)
        table = np.concatenate([table[source], columns[:, :, None]], axis=2)
    return row, Boxes(table[:, 0], table[:, 1]), table[:, 2]
