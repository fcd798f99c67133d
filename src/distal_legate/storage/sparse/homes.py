"""Which range of each of a sparse tensor's arrays a point owns."""

import math
from dataclasses import replace

import numpy as np

from distal_legate.notation.distribution import (
    Distribution,
    Layout,
    Partitioned,
    Replicated,
    Rule,
    Shared,
)
from distal_legate.notation.formats import Format
from distal_legate.storage.boxes import Boxes, Ints
from distal_legate.storage.homes import Slabs, home_of, slabs_near
from distal_legate.storage.sparse.trees import ArrayName, Forest, PositionSpan, Trees, Window


def forest_of(shape: tuple[int, ...], format: Format, where: Distribution | None) -> Forest:
    if where and where.block:
        raise ValueError(
            f"{where} is cyclic, which a sparse tensor cannot be. For even pieces, share out its "
            'non-zeros, as "xy->~(xy)" does.'
        )
    if where is None or 0 in shape:
        return Forest.uncut(shape, format)
    tiles = _blocks(shape, _adapted(where.layout, format))
    held = tiles.lo[(tiles.extents > 0).all(axis=1)]
    lower = (tuple(np.unique(held[:, axis]).tolist()) for axis in format.order[1:])
    return Forest(shape, format, ((0,), *lower))


def owned(trees: Trees, layout: Layout) -> list[Window]:
    """Each point's part of the trees: blocks of coordinates first, then shares of positions."""
    forest, layout = trees.forest, _adapted(layout, trees.forest.format)
    order, tiles = list(forest.format.order), _blocks(forest.shape, layout)
    nothing = Window(-1, [(0, 0)] * len(order))
    share, shares, depth = _shares(layout, order)
    roots = forest.root_of(list(tiles.lo[:, order].T)).tolist()
    windows = []
    for point, (lo, hi) in enumerate(zip(tiles.lo.tolist(), tiles.hi.tolist(), strict=True)):
        box = [range(lo[axis], hi[axis]) for axis in order]
        if not all(box):
            windows.append(nothing)
            continue
        # The root has made the cuts of the lower levels.
        window = trees.window(roots[point], [box[0], *map(range, forest.extents[1:])])
        if shares > 1:
            first, end = window.spans[depth]
            size = -(-(end - first) // shares)
            span = tuple(min(first + size * int(share[point] + n), end) for n in (0, 1))
            window = _around(trees, depth, (span[0], span[1])) if span[0] < span[1] else nothing
        windows.append(window)
    return windows


def array_home(windows: list[Window], name: ArrayName | None, length: int, layout: Layout) -> Slabs:
    spans = np.array([window.of_array(name) for window in windows])
    return slabs_near(Boxes(spans[:, :1], spans[:, 1:]), (length,), 0, layout)


def _around(trees: Trees, depth: int, span: PositionSpan) -> Window:
    """A range of one level, with its preimage above and its image below."""
    (root, _), *above = trees.preimage(depth, np.array([span[0], span[1] - 1]))
    spans = [(int(first), int(last) + 1) for first, last in above]
    return Window(int(root), spans + trees.image(depth, span))


def _adapted(layout: Layout, format: Format) -> Layout:
    """Dense levels at the bottom store whole runs, so they are shared out and not cut."""
    last = max(depth for depth, level in enumerate(format.levels) if not level.is_full)
    runs: dict[Rule, Rule] = {Partitioned(a): Shared(a, (a,)) for a in format.order[last + 1 :]}
    return replace(layout, rules=tuple(runs.get(rule, rule) for rule in layout.rules))


def _blocks(shape: tuple[int, ...], layout: Layout) -> Boxes:
    rules = tuple(Replicated() if isinstance(rule, Shared) else rule for rule in layout.rules)
    return home_of(replace(layout, rules=rules), shape).tiles


def _shares(layout: Layout, order: list[int]) -> tuple[Ints, int, int]:
    """Each point's share, how many there are, and the level whose positions are shared out."""
    coordinates = np.indices(layout.grid).reshape(len(layout.grid), -1)
    share, shares, depth = np.zeros(math.prod(layout.grid), np.int64), 1, 0
    for rule, extent, coordinate in zip(layout.rules, layout.grid, coordinates, strict=True):
        if isinstance(rule, Shared):
            share, shares = share * extent + coordinate, shares * extent
            depth = max(depth, *map(order.index, rule.axes))
    return share, shares, depth
