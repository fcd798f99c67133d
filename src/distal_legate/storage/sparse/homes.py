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
from distal_legate.storage.homes import Home, Slabs, home_of, slabs_near
from distal_legate.storage.sparse.trees import ArrayName, Forest, Trees, Window
from distal_legate.storage.storage import Name

#: Blocks of rows are even enough if none has more than this many times its share.
_EVEN = 1.05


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
    corners = zip(tiles.lo.tolist(), tiles.hi.tolist(), strict=True)
    rows = {n: range(lo[order[0]], hi[order[0]]) for n, (lo, hi) in enumerate(corners)}
    points = np.flatnonzero((tiles.extents > 0).all(axis=1)).tolist()
    # The root has made the cuts of the lower levels.
    boxes = [[rows[point], *map(range, forest.extents[1:])] for point in points]
    windows = trees.windows([roots[point] for point in points], boxes)
    if shares > 1:
        first, end = (
            np.array([window.spans[depth] for window in windows], np.int64).reshape(-1, 2).T
        )
        size = -(-(end - first) // shares)
        lo, hi = (np.minimum(first + size * (share[points] + n), end) for n in (0, 1))
        points = np.compress(lo < hi, points).tolist()
        windows = _around(trees, depth, lo[lo < hi], hi[lo < hi])
    found = dict(zip(points, windows, strict=True))
    return [found.get(point, nothing) for point in range(len(tiles))]


def homes_for(
    trees: Trees, sizes: list[int], layout: Layout | None, points: int
) -> dict[Name, Home]:
    """Where a new tensor's arrays go. With no layout, where the automatic schedule wants them.

    That is in blocks of rows if those are about even, and else in even shares of the values.
    """
    forest = trees.forest
    windows = owned(
        trees, where := layout or Layout((points,), (Partitioned(forest.format.order[0]),))
    )
    most = max(len(range(*window.spans[-1])) for window in windows)
    if layout is None and sizes[-1] and (forest.roots > 1 or most > _EVEN * sizes[-1] / points):
        edges = np.unique((np.arange(points + 1) * -(-sizes[-1] // points)).clip(max=sizes[-1]))
        windows = _around(trees, len(sizes) - 1, edges[:-1], edges[1:])
        windows += [Window(-1, [(0, 0)] * len(sizes))] * (points - len(windows))
    names = (None, *forest.array_names)
    return {n: array_home(windows, n, forest.length_of(n, sizes), where) for n in names}


def array_home(windows: list[Window], name: ArrayName | None, length: int, layout: Layout) -> Slabs:
    spans = np.array([window.of_array(name) for window in windows])
    return slabs_near(Boxes(spans[:, :1], spans[:, 1:]), (length,), 0, layout)


def _around(trees: Trees, depth: int, lo: Ints, hi: Ints) -> list[Window]:
    """Ranges of one level, each with its preimage above and its image below."""
    roots, *above = trees.preimage(depth, np.stack([lo, hi - 1]))
    spans = [(first, last + 1) for first, last in above] + trees.image(depth, (lo, hi))
    each = zip(roots[0].tolist(), np.transpose(spans, (2, 0, 1)).tolist(), strict=True)
    return [Window(root, list(map(tuple, own))) for root, own in each]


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
