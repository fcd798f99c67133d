"""The part of an iteration space that lies in the unique part of a packed target."""

import itertools
import math
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from distal_legate.notation.index import Index
from distal_legate.planning.iterations import Iterations, Ranges, as_range
from distal_legate.storage.boxes import Floats, Ints
from distal_legate.storage.packed.orders import Order, coordinates_in


@dataclass(frozen=True)
class Chain:
    """Indices of which only descending values are kept."""

    indices: tuple[Index, ...]
    orders: tuple[Order, ...]
    is_strict: bool

    @property
    def natural(self) -> list[Index]:
        """The indices whose values are the coordinates themselves."""
        return [i for i, order in zip(self.indices, self.orders, strict=True) if order.pieces == 1]

    def share(self, box: Mapping[Index, range]) -> float:
        """How much of the box is kept."""
        return _share(self, tuple(box[index] for index in self.indices))

    def tightened(self, box: Mapping[Index, range]) -> dict[Index, range]:
        """Without the values of an index that are out of order with all those of another."""
        box, pairs = dict(box), list(itertools.pairwise(self.natural))
        for above, below in pairs:
            box[below] = box[below][: bisect_left(box[below], box[above].stop)]
        for above, below in reversed(pairs):
            box[above] = box[above][bisect_left(box[above], box[below].start) :]
        return box


@dataclass(frozen=True, eq=False)
class UniqueIterations(Iterations):
    """Counts only the iterations that reach the unique part."""

    shares: Mapping[Chain, Floats]

    def counts(self, indices: tuple[Index, ...], dtype: DTypeLike = np.int64) -> NDArray[Any]:
        shares = (x for chain, x in self.shares.items() if {*chain.indices} <= {*indices})
        return np.rint(math.prod(shares, start=super().counts(indices, np.float64))).astype(dtype)


def unique_calls(calls: Iterations, chains: Sequence[Chain]) -> Iterations:
    """Without those that are empty or lie wholly in the mirror images."""
    shares, is_kept = {}, np.all([ranges.size > 0 for ranges in calls.ranges.values()], axis=0)
    for chain in chains:
        table = np.array([calls.ranges[index] for index in chain.indices]).transpose(2, 0, 1)
        different, row = np.unique(table, axis=0, return_inverse=True)
        boxes = (tuple(map(as_range, ranges)) for ranges in different.tolist())
        shares[chain] = np.array([_share(chain, box) for box in boxes])[row.ravel()]
        is_kept &= shares[chain] > 0
    ranges = {index: ranges.take(is_kept) for index, ranges in calls.ranges.items()}
    kept = {chain: share[is_kept] for chain, share in shares.items()}
    return UniqueIterations(calls.step[is_kept], calls.point[is_kept], ranges, calls.grid, kept)


def recut(calls: Iterations, index: Index, moved: Callable[[Ints], Ints]) -> Iterations:
    """With each cut of an index moved, by a function that keeps their order and both ends."""
    start, size, stride = calls.ranges[index]
    if (stride > 1).any():
        return calls
    ranges = Ranges(moved(start), moved(start + size) - moved(start), stride)
    return replace(calls, ranges=calls.ranges | {index: ranges})


def balanced(calls: Iterations, chain: Chain) -> Iterations:
    """Moves even cuts of an index to where they share out the unique part evenly."""
    if not (extent := chain.orders[0].extent):
        return calls
    values = np.arange(1, extent + 1) / (extent + 1)
    for index in chain.natural:
        above = chain.indices.index(index)
        work = (1 - values) ** above * values ** (len(chain.indices) - 1 - above)
        done = np.append(0, work.cumsum() / work.sum())
        cuts = np.append(np.searchsorted(done, np.arange(extent) / extent), extent)
        calls = recut(calls, index, cuts.__getitem__)
    return calls


def in_shells(calls: Iterations, members: tuple[Index, ...], extent: int) -> Iterations:
    """Cuts of one index of a group become cuts of its largest coordinate, by which it is stored.

    A call then takes each of its values with all of the mirror images, in a box for each member.
    """
    cut = [index for index in members if (calls.ranges[index].size < extent).any()]
    if len(cut) != 1 or (calls.ranges[cut[0]].stride > 1).any():
        return calls
    start, size, _ = calls.ranges[cut[0]]
    count, shares = len(members), np.stack([start, start + size]) / extent
    lo, hi = np.rint(extent * shares ** (1 / count)).astype(np.int64).repeat(count, axis=1)
    rows, leader = np.divmod(np.arange(len(lo)), count)
    ranges = {index: own.take(rows) for index, own in calls.ranges.items()}
    for at, index in enumerate(members):
        first = np.where(at == leader, lo, 0)
        ranges[index] = Ranges(first, np.where(at < leader, lo, hi) - first, np.ones_like(lo))
    return Iterations(calls.step[rows], calls.point[rows], ranges, calls.grid)


@lru_cache(maxsize=4096)
def _share(chain: Chain, ranges: tuple[range, ...]) -> float:
    if not all(ranges):
        return 0
    below, *others = (np.sort(c) for (c,) in map(coordinates_in, chain.orders[::-1], ranges[::-1]))
    tails = np.ones(len(below))
    for values in others:
        at = np.searchsorted(below, values, "left" if chain.is_strict else "right")
        below, tails = values, np.append(0, tails.cumsum())[at]
    return float(tails.sum() / math.prod(map(len, ranges)))
