"""Where the elements of a tensor live: the tiles of a layout, and who owns the parts of a box."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from distal_legate.notation.distribution import Fixed, Layout, Partitioned, Replicated, Rule
from distal_legate.notation.index import Index
from distal_legate.notation.statement import Use
from distal_legate.scheduling.nest import Nest
from distal_legate.storage.boxes import Boxes, Ints, Mask, expand, first_rows, row_keys
from distal_legate.storage.hardware import Hardware

#: The fewest elements in a tile that is cut only to even out memory.
_WORTH_SPREADING = 1 << 12


@dataclass(frozen=True)
class Home:
    """A layout applied to a shape. A scalar has the shape (1,) here."""

    layout: Layout
    shape: tuple[int, ...]

    @property
    def points(self) -> int:
        return math.prod(self.layout.grid)

    @cached_property
    def tiles(self) -> Boxes:
        """The tile at each point, replicas included."""
        tiles = Boxes.whole(self.shape, self.points)
        block, dimensions = list(self.shape), self._dimensions(np.arange(self.points))
        uneven = dict(self.layout.spans)
        for axis, spans in uneven.items():
            piece = np.zeros(self.points, np.int64)
            for rule, extent, coordinate in dimensions:
                piece = piece * extent + coordinate if rule == Partitioned(axis) else piece
            tiles.lo[:, axis], tiles.hi[:, axis] = np.array(spans)[piece].T
        for rule, extent, coordinate in dimensions:
            if isinstance(rule, Partitioned) and rule.axis not in uneven:
                size = block[rule.axis] = -(-block[rule.axis] // extent)
                tiles.lo[:, rule.axis] += coordinate * size
                np.minimum(
                    tiles.hi[:, rule.axis],
                    tiles.lo[:, rule.axis] + size,
                    out=tiles.hi[:, rule.axis],
                )
            elif isinstance(rule, Fixed):
                tiles.hi[coordinate != rule.coordinate] = 0
        return tiles

    @cached_property
    def is_original(self) -> Mask:
        """Which points hold a tile that is written, and not a replica that is copied from one."""
        is_first: Mask = self._replica_offset(np.arange(self.points)) == 0
        return is_first & (self.tiles.volumes > 0)

    @cached_property
    def originals(self) -> Boxes:
        return Boxes(self.tiles.lo, self.tiles.hi * self.is_original[:, None])

    @property
    def is_replicated(self) -> bool:
        return bool((self.tiles.volumes > 0).sum() > self.is_original.sum())

    def largest_share(self, hardware: Hardware) -> int:
        """The most elements that one rank holds. Its points share the replicas of a tile."""
        point = np.arange(self.points)
        rank = hardware.rank_of(point, self.points)
        counted = first_rows(row_keys([rank, self.original(point)]))
        return int(np.bincount(rank, self.tiles.extents.prod(axis=1, dtype=float) * counted).max())

    def last_point_at(self, place: Ints, places: int) -> Ints:
        """The last of this home's points that lies at or before each place."""
        return ((place + 1) * self.points - 1) // places

    def original(self, point: Ints) -> Ints:
        return point - self._replica_offset(point)

    def pieces(
        self, boxes: Boxes, axes: tuple[int, ...], near: Ints | None = None
    ) -> tuple[Ints, Ints, Boxes]:
        """Cut boxes along the tiles: for each piece its box's row, its owner, and the piece.

        Axis a of the tensor follows column `axes[a]` of the boxes. The owner is the replica in
        line with the point `near[row]`, or else the original.
        """
        row, owner = np.arange(len(boxes)), np.zeros(len(boxes), np.int64)
        originals = np.flatnonzero(self.is_original)
        for axis, column in enumerate(axes):
            starts, first = np.unique(self.tiles.lo[originals, axis], return_index=True)
            if len(starts) < 2:
                continue
            ends = np.append(starts[1:], self.shape[axis])
            lowest = np.searchsorted(starts, boxes.lo[:, column], "right") - 1
            source, nth = expand(np.searchsorted(starts, boxes.hi[:, column]) - lowest)
            block, boxes, row = lowest[source] + nth, boxes[source], row[source]
            boxes.lo[:, column] = np.maximum(boxes.lo[:, column], starts[block])
            boxes.hi[:, column] = np.minimum(boxes.hi[:, column], ends[block])
            # Each block's first tile lies at coordinate 0 of the dimensions that cut other axes.
            owner = owner[source] + (originals[first] - originals[0])[block]
        owner += originals[0]
        return row, owner if near is None else owner + self._replica_offset(near)[row], boxes

    def _replica_offset(self, point: Ints) -> Ints:
        """How far a point's number is from that of the original of its tile."""
        offset, period = np.zeros_like(point), self.points
        for rule, extent, coordinate in self._dimensions(point):
            period //= extent
            if isinstance(rule, Replicated):
                offset += coordinate * period
        return offset

    def _dimensions(self, point: Ints) -> list[tuple[Rule, int, Ints]]:
        grid = self.layout.grid
        return list(zip(self.layout.rules, grid, np.unravel_index(point, grid), strict=True))


#: The home of an array that is local, or that nothing reads. It holds nothing.
NOWHERE = Home(Layout((1,), (Fixed(0),)), (0,))


@lru_cache(maxsize=256)
def home_of(layout: Layout, shape: tuple[int, ...]) -> Home:
    return Home(layout, shape or (1,))


@dataclass(frozen=True)
class Slabs(Home):
    """A home whose tiles are any ranges of one axis."""

    axis: int = 0
    spans: tuple[tuple[int, int], ...] = ()

    @cached_property
    def tiles(self) -> Boxes:
        tiles = Boxes.whole(self.shape, self.points)
        tiles.lo[:, self.axis], tiles.hi[:, self.axis] = np.array(self.spans, np.int64).T
        return tiles


def slabs_near(
    wanted: Boxes, shape: tuple[int, ...], axis: int = 0, layout: Layout | None = None
) -> Slabs:
    """Slabs that cover a shape once, each starting where a point's wanted box does.

    Of two points whose boxes overlap, the later has the overlap. Replicas want the same box.
    """
    layout = layout or Layout((len(wanted),), (Partitioned(axis),))
    original = Home(layout, (1,) * 64).original(np.arange(len(wanted)))
    lo, hi = wanted.lo[:, axis], wanted.hi[:, axis]
    owners = np.flatnonzero((wanted.volumes > 0) & (original == np.arange(len(wanted))))
    if not len(owners):
        owners = np.flatnonzero(Home(layout, (1,) * 64).is_original)[:1]
    owners = owners[np.lexsort([hi[owners], lo[owners]])]
    spans = np.zeros((len(wanted), 2), np.int64)
    edges = np.array([0, *lo[owners[1:]], shape[axis]])
    spans[owners] = np.stack([edges[:-1], edges[1:]], axis=1)
    return Slabs(layout, shape, axis, tuple(map(tuple, spans[original].tolist())))


def spread_layout(shape: tuple[int, ...], points: int) -> Layout:
    """Even slabs along the first axis that cuts evenly, for a tensor that nothing places."""
    stored = shape or (1,)
    is_even = [-(-n // points) * points <= 1.25 * n for n in stored]
    axis = is_even.index(True) if any(is_even) else stored.index(max(stored))
    return Layout((points,), (Partitioned(axis),))


def induced_layout(nest: Nest, use: Use) -> Layout:
    """Where a schedule keeps a tensor that has no distribution: one copy, cut as it is needed.

    Along a grid dimension whose loop the tensor does not follow, a large tensor is spread further
    and a small one sits at coordinate 0. The traffic is the same either way.
    """
    followed: dict[Index, int] = {}
    for axis, index in enumerate(use.axes):
        for loop in nest.descendants(index):
            followed.setdefault(loop, axis)
    dimensions = list(zip(nest.distributed, nest.grid, strict=False))
    block = [float(n) for n in nest.statement.operands[use.slot].shape]
    last_cut = {}
    for at, (loop, extent) in enumerate(dimensions):
        if loop in followed:
            block[followed[loop]] /= extent
            last_cut[followed[loop]] = at
    rules: list[Rule] = []
    for at, (loop, extent) in enumerate(dimensions):
        # A cut that came before the schedule's own would put the tiles out of line with its boxes.
        free = [axis for axis in range(len(block)) if last_cut.get(axis, -1) < at]
        if loop in followed:
            rules.append(Partitioned(followed[loop]))
        elif free and math.prod(block) / extent >= _WORTH_SPREADING:
            axis = max(free, key=lambda axis: (axis not in last_cut, block[axis]))
            block[axis] /= extent
            rules.append(Partitioned(axis))
        else:
            rules.append(Fixed(0))
    return Layout(nest.grid, tuple(rules) or (Fixed(0),))
