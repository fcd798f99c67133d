"""Finds the ranges of the statement's indices that each call of the leaf covers.

The loops around the leaf take one value each and those inside take all of theirs. The relations
are then undone from last to first. A set that is not one strided range is cut into several rows.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from distal_legate.notation.index import Index
from distal_legate.scheduling.checks import MAX_LEAF_CALLS
from distal_legate.scheduling.nest import Nest, ScheduleError
from distal_legate.scheduling.relations import Fuse, Position, Rotate, Split
from distal_legate.storage.boxes import Boxes, Ints, Mask, expand

#: An index of extent 1 that stands for the one element of a scalar.
UNIT = Index("")


class Ranges(NamedTuple):
    """`start, start + stride, ...`: `size` values on each row."""

    start: Ints
    size: Ints
    stride: Ints

    @property
    def last(self) -> Ints:
        return self.start + (self.size - 1) * self.stride

    def take(self, rows: Ints | Mask) -> "Ranges":
        return Ranges(self.start[rows], self.size[rows], self.stride[rows])

    def clipped(self, lo: Ints | int, hi: Ints | int) -> "Ranges":
        skipped: Ints = np.maximum(-((self.start - lo) // self.stride), 0)
        kept = np.minimum(self.size, -((self.start - hi) // self.stride))
        return Ranges(self.start + skipped * self.stride, kept - skipped, self.stride)


def as_range(row: Sequence[int]) -> range:
    """One row of `Ranges`."""
    start, size, stride = row
    return range(start, start + size * stride, stride)


@dataclass(frozen=True, eq=False)
class Iterations:
    """One row for each call of the leaf, in order of step, then point."""

    step: Ints
    point: Ints
    ranges: dict[Index, Ranges]
    #: The points' grid, with a last axis for the cores that share a parallel loop if there are any.
    grid: tuple[int, ...]

    @property
    def points(self) -> int:
        return math.prod(self.grid)

    def boxes(self, indices: tuple[Index, ...]) -> Boxes:
        """The box around each row's values of these indices."""
        chosen = [self.ranges[index] for index in indices or (UNIT,)]
        return Boxes(
            np.stack([r.start for r in chosen], axis=1),
            np.stack([r.last for r in chosen], axis=1) + 1,
        )

    def counts(self, indices: tuple[Index, ...], dtype: DTypeLike = np.int64) -> NDArray[Any]:
        """How many combinations of these indices each row has."""
        ones = np.ones(len(self.step), dtype)
        return math.prod((self.ranges[index].size for index in indices), start=ones)

    def at_origin(self, indices: frozenset[Index]) -> Mask:
        """Which rows include the value 0 of all these indices."""
        mask = np.ones(len(self.step), bool)
        for index in indices:
            mask &= self.ranges[index].start == 0
        return mask


#: The coordinates at which positions begin, a row for each. The end is (extent, 0, ...).
Locator: TypeAlias = Callable[[Position, Ints], Ints]


def iterations(nest: Nest, processors: int, locate: Locator | None = None) -> Iterations:
    """`processors` matters only to a parallel loop, which takes a point's share of them."""
    extents, (grid, lanes) = nest.extents, nest.launch_grid(processors)
    shape = (*(extents[loop] for loop in nest.step_loops), *nest.grid, lanes)
    table = _Table(math.prod(shape))
    period = len(table.call)
    for loop, extent in zip((*nest.step_loops, *nest.distributed), shape, strict=False):
        period //= extent
        table.put(loop, table.call // period % extent, 1)
    for loop in nest.loops:
        if loop == nest.parallel:
            share = -(-extents[loop] // lanes)
            table.put(loop, table.call % lanes * share, share)
        elif loop not in table.ranges:
            table.put(loop, 0, extents[loop])
    for loop in (*nest.distributed, *filter(None, [nest.parallel])):
        table.define(loop, table.ranges[loop].clipped(0, extents[loop]))

    for relation in reversed(nest.relations):
        match relation:
            case Split():
                _undo_split(table, relation, extents[relation.whole])
            case Fuse():
                _undo_fuse(table, relation, extents[relation.inner])
            case Rotate():
                _undo_rotate(table, relation, extents[relation.loop])
            case Position():
                assert locate is not None
                _undo_position(table, relation, [extents[i] for i in relation.indices], locate)
    table.put(UNIT, 0, 1)
    step, point = np.divmod(table.call, math.prod(nest.grid) * lanes)
    return Iterations(step, point, table.ranges, grid)


class _Table:
    """Rows of ranges, one range for each loop, with the call of the leaf that a row belongs to."""

    def __init__(self, calls: int) -> None:
        self.call = np.arange(calls)
        self.ranges: dict[Index, Ranges] = {}

    def put(self, loop: Index, start: Ints | int, size: int) -> None:
        self.ranges[loop] = Ranges(*(np.broadcast_to(x, self.call.shape) for x in (start, size, 1)))

    def define(self, loop: Index, ranges: Ranges) -> None:
        """Set a loop's ranges, and drop the rows on which it has no values."""
        self.ranges[loop] = ranges
        if not (alive := ranges.size > 0).all():
            self._take(alive)

    def repeat(self, counts: Ints) -> Ints:
        """Repeat each row, and number its copies."""
        if (total := int(counts.sum())) > 3 * MAX_LEAF_CALLS:
            raise ScheduleError(
                f"The loops inside the leaf fall into {total} separate boxes, and the limit is "
                f"{3 * MAX_LEAF_CALLS}. Keep the pieces of a divided loop in their order."
            )
        rows, copy = expand(counts)
        self._take(rows)
        return copy

    def enumerate(self, loop: Index, where: Mask) -> None:
        """On these rows, give each value of the loop a row of its own."""
        if not (where & (self.ranges[loop].size > 1)).any():
            return
        counts = np.where(where, self.ranges[loop].size, 1)
        copy, where = self.repeat(counts), np.repeat(where, counts)
        start, size, stride = self.ranges[loop]
        self.ranges[loop] = Ranges(start + copy * stride, np.where(where, 1, size), stride)

    def _take(self, rows: Ints | Mask) -> None:
        self.call = self.call[rows]
        self.ranges = {loop: ranges.take(rows) for loop, ranges in self.ranges.items()}


def _undo_split(table: _Table, split: Split, extent: int) -> None:
    outer, inner = table.ranges[split.outer], table.ranges[split.inner]
    gapped = (inner.size * inner.stride != outer.stride * split.size) & (inner.size > 1)
    table.enumerate(split.outer, gapped)
    outer, inner = table.ranges.pop(split.outer), table.ranges.pop(split.inner)
    size = outer.size * inner.size
    stride = np.where(inner.size > 1, inner.stride, outer.stride * split.size)
    whole = Ranges(outer.start * split.size + inner.start, size, np.where(size > 1, stride, 1))
    table.define(split.whole, whole.clipped(0, extent))


def _undo_fuse(table: _Table, fuse: Fuse, width: int) -> None:
    # A strided range is first cut at the ends of the inner loop.
    fused = table.ranges[fuse.fused]
    copy = table.repeat(
        np.where(fused.stride > 1, fused.last // width - fused.start // width + 1, 1)
    )
    fused = table.ranges[fuse.fused]
    lo = (fused.start // width + copy) * width
    table.define(
        fuse.fused, fused.clipped(lo, np.where(fused.stride > 1, lo + width, fused.last + 1))
    )

    # What is left is the end of one run of the inner loop, whole runs, and the start of another.
    part = table.repeat(np.full(len(table.call), 3))
    fused = table.ranges[fuse.fused]
    body = -(-fused.start // width) * width
    tail = np.maximum((fused.last + 1) // width * width, body)
    cuts = [fused.start, body, tail, fused.last + 1]
    table.define(fuse.fused, fused.clipped(np.choose(part, cuts[:3]), np.choose(part, cuts[1:])))

    fused = table.ranges.pop(fuse.fused)
    first, offset = np.divmod(fused.start, width)
    runs = fused.last // width - first + 1
    table.ranges[fuse.outer] = Ranges(first, runs, np.ones_like(runs))
    table.ranges[fuse.inner] = Ranges(offset, fused.size // runs, fused.stride)


def _undo_rotate(table: _Table, rotate: Rotate, extent: int) -> None:
    for by in rotate.by:
        table.enumerate(by, table.ranges[rotate.rotated].size < extent)
    start, size, stride = table.ranges.pop(rotate.rotated)
    shift = np.where(size < extent, sum(table.ranges[by].start for by in rotate.by), 0)
    moved = table.ranges[rotate.loop] = Ranges((start + shift) % extent, size, stride)
    if (wraps := moved.last >= extent).any():
        lap = table.repeat(1 + wraps.astype(np.int64))
        start, size, stride = table.ranges[rotate.loop]
        table.define(rotate.loop, Ranges(start - lap * extent, size, stride).clipped(0, extent))


def _undo_position(table: _Table, position: Position, extents: list[int], locate: Locator) -> None:
    """The coordinates from one key up to another are a staircase up, a body, and one down."""
    table.enumerate(position.position, table.ranges[position.position].stride > 1)
    start, size, _ = table.ranges.pop(position.position)
    depth, steps = len(extents), 2 * len(extents) - 1
    first, end = (locate(position, at).repeat(steps, axis=0) for at in (start, start + size))
    step = table.repeat(np.full(len(start), steps))
    rows, level, is_up = np.arange(len(step)), abs(step - depth + 1), step < depth
    fork = np.cumprod(first == end, axis=1).sum(axis=1)
    # A step starts one later where the steps below it have covered part of its first coordinate.
    last_set = ((first > 0) * np.arange(depth)).max(axis=1)
    lo = np.where(is_up, first[rows, level] + (level < last_set), 0)
    hi = np.where(is_up & (level > fork), np.array(extents)[level], end[rows, level])
    is_there = np.where(is_up, (level == fork) | (level > fork) & (level <= last_set), level > fork)
    key = np.where(is_up[:, None], first, end)
    for at, index in enumerate(position.indices):
        start = np.select([at < level, at == level], [key[:, at], lo], 0)
        size = np.select([at < level, at == level], [1, (hi - lo) * is_there], extents[at])
        table.ranges[index] = Ranges(start, size, np.ones_like(size))
    for index in position.indices:
        table.define(index, table.ranges[index])
