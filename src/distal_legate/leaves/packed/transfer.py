"""Copies boxes of index values between dense blocks and what a point holds of a store."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from distal_legate.leaves.dense.records import address, words
from distal_legate.leaves.llvm.jit import native
from distal_legate.leaves.llvm.processor import host
from distal_legate.leaves.packed.generators import rule
from distal_legate.notation.dtypes import Array
from distal_legate.notation.index import Index
from distal_legate.storage.boxes import Ints
from distal_legate.storage.packed.orders import Order, coordinates_in
from distal_legate.storage.packed.storage import Lookup, View

Box: TypeAlias = Mapping[Index, range]


class Held(NamedTuple):
    """A range of every piece of every stored axis, side by side in one array."""

    array: Array
    #: For each stored axis, where each piece would start in the array if it were whole.
    starts: Sequence[Ints]

    @classmethod
    def box(cls, array: Array, view: View, lo: Sequence[int]) -> "Held":
        """One box of the store."""
        pairs = zip(view.lookups, lo, strict=False)
        return cls(array, [lookup.order.edges - at for lookup, at in pairs])

    def slice(self, view: View, box: Box) -> Array:
        """Without a copy, for a view that `is_slice`."""
        pairs = zip((box[index] for index in view.indices), self.starts, strict=True)
        key = tuple(slice(r[0] + at[0], r[-1] + at[0] + 1, r.step) for r, at in pairs)
        return self.array[key] if key else self.array[0, ...]


def starts_of(view: View, lo: Ints, shift: Ints) -> list[Ints]:
    """`Held.starts` for boxes of a store, given each one's corner and its shift into the array."""
    starts = []
    for axis, order in enumerate(lookup.order for lookup in view.lookups):
        starts.append(order.edges + shift[0, axis])
        pieces = order.piece_at(lo[:, axis])
        starts[-1][pieces] = order.edges[pieces] + shift[:, axis]
    return starts


class Transfer(NamedTuple):
    """What generated code needs for a copy, besides the addresses of the block and the store."""

    loops: int
    #: For each stored axis: its kind, sign, number of members, and their loops.
    structure: list[int]
    #: The extent and the block's stride for each loop, and then what each `rule.Axis` reads.
    arguments: list[int | Array]


def transfer(
    mode: int, block: Array, held: Held, view: View, box: Box, orders: Mapping[Index, Order]
) -> None:
    """`block` has an axis for each of `view.indices`, whose values stand for `orders`' tuples."""
    loops, structure, arguments = transfer_of(block, held, view, box, orders)
    entry = native("packed.generators.pack", block.dtype, host(), mode, loops, *structure)
    given = (block, held.array, *arguments)
    entry(words(*(address(x) if isinstance(x, np.ndarray) else x for x in given)))


def halves(box: Box, among: list[Index], axes: Sequence[Index]) -> list[tuple[Box, Any]]:
    """Cuts the longest of some indices. Each half has its key into an array with these axes."""
    index = max(among, key=lambda index: len(box[index]))
    middle = -(-len(box[index]) // 2)
    return [
        (
            {**box, index: box[index][half]},
            (*(half if axis == index else slice(None) for axis in axes), ...),
        )
        for half in (slice(middle), slice(middle, None))
    ]


def transfer_of(
    block: Array, held: Held, view: View, box: Box, orders: Mapping[Index, Order]
) -> Transfer:
    loops = view.indices
    arguments: list[int | Array] = []
    for extent, stride in zip(block.shape, block.strides, strict=True):
        arguments += [extent, stride]
    structure: list[int] = []
    for lookup, starts, stride in zip(view.lookups, held.starts, held.array.strides, strict=True):
        kind, sources = _sources(lookup, starts, view, box, orders)
        members = lookup.members[:1] if kind < rule.GROUP else lookup.members
        structure += [kind, lookup.order.sign, len(members), *(loops.index(i) for i, _ in members)]
        arguments += [stride, *sources]
    return Transfer(len(loops), structure, arguments)


def _sources(
    lookup: Lookup, starts: Ints, view: View, box: Box, orders: Mapping[Index, Order]
) -> tuple[int, list[int | Array]]:
    """The kind of an axis, and what the generated code reads for it."""
    order = lookup.order
    if lookup.direct:
        run, shift = box[lookup.direct], int(starts[0])
        if run.step == 1:
            return rule.RUN, [run.start + shift]
        return rule.LIST, [np.arange(run.start, run.stop, run.step) + shift]
    values = [coordinates_in(orders[index], box[index])[at] for index, at in lookup.members]
    if order.members == 1:
        piece = order.piece_of(values[0])
        return rule.LIST, [starts[piece] + order.below(piece, values[0])]

    sources: list[int | Array] = [*values, starts, order.extent + 1]
    for at, tables in enumerate(zip(order.counts, order.phases, strict=True), start=1):
        sources += [*tables, math.prod(deal.hands for deal in order.deals[at:])]
    if order.pieces > 1:
        return rule.PHASED_GROUP, sources
    inner = view.indices[-1]
    moved = sum(index == inner for other in view.lookups for index, _ in other.members)
    # A counter is a coordinate only if the index runs in its natural order.
    if moved == box[inner].step == orders[inner].pieces == 1 and (inner, 0) in lookup.members:
        sources[lookup.members.index((inner, 0))] = box[inner].start
        return rule.SWEPT_GROUP, sources
    return rule.GROUP, sources
