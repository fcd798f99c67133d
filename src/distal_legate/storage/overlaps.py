"""Which elements of a view lie in a box of its base, and so where a view of a tensor lives.

Along one axis of the base, an element's coordinate depends only on its offset modulo that axis's
period. A view is cut until each part is all inside the box's range or all outside.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np

from distal_legate.notation.distribution import Fixed, Layout, Partitioned, Rule
from distal_legate.storage.homes import Home
from distal_legate.storage.views import View

#: Two views of one shape, which are cut alike.
Pair: TypeAlias = tuple[View, View]


def overlap(view: View, twin: View, base: View, lo: Sequence[int], hi: Sequence[int]) -> list[Pair]:
    """The parts of the view that lie in the base's box, each with the same part of its twin."""
    parts = [(view, twin)]
    for extent, size, start, end in zip(base.shape, base.strides, lo, hi, strict=True):
        if end - start < extent:
            band = _Band(extent * size, start * size, end * size)
            parts = [inside for pair in parts for inside in band.parts_of(pair)]
    return parts


class _Band(NamedTuple):
    """The offsets whose remainders by the period lie in a range."""

    period: int
    start: int
    end: int

    def parts_of(self, pair: Pair) -> Iterator[Pair]:
        pending = [pair]
        while pending:
            holds = self._holds((pair := pending.pop())[0])
            if holds is None:
                pending += reversed(self._cut(pair))
            elif holds:
                yield pair

    def _holds(self, view: View) -> bool | None:
        """Whether it holds all of the view or none. None if that is not clear."""
        lo, last = _ends(view, self.period)
        if self.start <= lo and last < self.end:
            return True
        turn = 0 if lo >= self.end else self.period
        return False if self.end - turn <= lo and last < self.start + self.period - turn else None

    def _cut(self, pair: Pair) -> list[Pair]:
        view = pair[0]
        steps = _steps(view, self.period)
        axis = max(range(len(steps)), key=lambda axis: abs(steps[axis]))
        extent, cycle = view.shape[axis], self.period // math.gcd(self.period, steps[axis])

        def part(lo: int, hi: int) -> Pair:
            return pair[0].along(axis, lo, hi), pair[1].along(axis, lo, hi)

        if extent >= 2 * cycle:  # it passes through many rows, in the same way each time
            edge = extent - extent % cycle
            first, second = (_folded(one, axis, cycle) for one in part(0, edge))
            return [(first, second), part(edge, extent)] if edge < extent else [(first, second)]
        edge = bisect_left(
            range(2, extent), True, key=lambda n: self._holds(view.along(axis, 0, n)) is None
        )
        return [part(0, edge + 1), part(edge + 1, extent)]


def _steps(view: View, period: int) -> list[int]:
    """What each axis adds to the remainder of the first element's offset."""
    first, axes = view.offset % period, zip(view.shape, view.strides, strict=True)
    return [(first + stride) % period - first if extent > 1 else 0 for extent, stride in axes]


def _ends(view: View, period: int) -> tuple[int, int]:
    """The least and the greatest remainder, if they do not wrap around."""
    first, steps = view.offset % period, _steps(view, period)
    moves = [step * (extent - 1) for step, extent in zip(steps, view.shape, strict=True)]
    return first + sum(min(x, 0) for x in moves), first + sum(max(x, 0) for x in moves)


def _folded(view: View, axis: int, cycle: int) -> View:
    """With a new first axis, which counts the cycles of this one."""
    inner = view.along(axis, 0, cycle)
    shape, strides = view.shape[axis] // cycle, view.strides[axis] * cycle
    return inner._replace(shape=(shape, *inner.shape), strides=(strides, *inner.strides))


@lru_cache(maxsize=1024)
def layout_of_view(view: View, base: View, home: Home) -> Layout | None:
    """Where a view's elements live, given its base's home. None if no layout comes near that.

    It is exact for slices. After a reshape, a row that two points share counts as the first's.
    So do rows that an inner axis of the base cuts among several.
    """
    base, layout = base.as_stored, home.layout
    if not view.size:
        return None
    rules, spans = list[Rule](layout.rules), dict[int, tuple[tuple[int, int], ...]]()
    for axis, size in enumerate(base.strides):
        cutting = [n for n, x in enumerate(layout.rules) if getattr(x, "axis", None) == axis]
        if not cutting:
            continue
        period, grid = size * base.shape[axis], [layout.grid[n] for n in cutting]
        (lo, last), steps = _ends(view, period), _steps(view, period)
        ranges = _ranges(home, axis, cutting) * size
        holders = np.flatnonzero((ranges[:, 0] <= lo) & (last < ranges[:, 1]))
        if len(holders) or math.prod(grid) == 1:
            places = np.unravel_index(holders[0] if len(holders) else 0, grid)
            for n, place in zip(cutting, places, strict=True):
                rules[n] = Fixed(int(place))
            continue
        own = max(range(len(steps)), key=lambda n: abs(steps[n]))
        if lo < 0 or last >= period or own in spans:
            if not spans:
                return None
            for n in cutting:
                rules[n] = Fixed(0)
            continue
        distances = ranges - view.offset % period
        edges = -(-distances // steps[own]) if steps[own] > 0 else distances // steps[own] + 1
        spans[own] = tuple(map(tuple, np.sort(edges).clip(0, view.shape[own]).tolist()))
        for n in cutting:
            rules[n] = Partitioned(own)
    return Layout(layout.grid, tuple(rules), tuple(spans.items()))


def _ranges(home: Home, axis: int, cutting: list[int]) -> np.ndarray:
    """The start and the end of each block of an axis, which these dimensions of the grid cut."""
    grid, tiles = home.layout.grid, home.tiles
    others = tuple(n for n in range(len(grid)) if n not in cutting)
    lo, hi = (x[:, axis].reshape(grid).max(axis=others).ravel() for x in (tiles.lo, tiles.hi))
    return np.stack([np.minimum(lo, hi), hi], axis=1)
