"""The part of an iteration space that lies in the unique part of a packed target."""

import itertools
import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from distal_legate.notation.index import Index
from distal_legate.planning.boxes import Floats
from distal_legate.planning.iterations import Iterations, Ranges


@dataclass(frozen=True)
class Chain:
    """Indices of which only descending values are kept."""

    indices: tuple[Index, ...]
    extent: int
    is_strict: bool

    def share(self, box: Mapping[Index, range]) -> float:
        """How much of the box is kept."""
        return _share(tuple(box[index] for index in self.indices), self.is_strict)

    def tightened(self, box: Mapping[Index, range]) -> dict[Index, range]:
        """Without the values of an index that are out of order with all those of another."""
        box, pairs = dict(box), list(itertools.pairwise(self.indices))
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
    """Without those that lie wholly in the mirror images."""
    shares, is_kept = {}, np.ones(len(calls.step), bool)
    for chain in chains:
        table = np.array([calls.ranges[index] for index in chain.indices]).transpose(2, 0, 1)
        different, row = np.unique(table, axis=0, return_inverse=True)
        boxes = (tuple(map(as_range, ranges)) for ranges in different.tolist())
        shares[chain] = np.array([_share(box, chain.is_strict) for box in boxes])[row.ravel()]
        is_kept &= shares[chain] > 0
    ranges = {index: ranges.take(is_kept) for index, ranges in calls.ranges.items()}
    kept = {chain: share[is_kept] for chain, share in shares.items()}
    return UniqueIterations(calls.step[is_kept], calls.point[is_kept], ranges, kept)


def balanced(calls: Iterations, chains: Sequence[Chain]) -> Iterations:
    """Moves even cuts of an index to where they share out the unique part evenly."""
    ranges = dict(calls.ranges)
    for chain in (chain for chain in chains if chain.extent):
        values = np.arange(1, chain.extent + 1) / (chain.extent + 1)
        for above, index in enumerate(chain.indices):
            work = (1 - values) ** above * values ** (len(chain.indices) - 1 - above)
            done = np.append(0, work.cumsum() / work.sum())
            cuts = np.searchsorted(done, np.linspace(0, 1, chain.extent + 1)[:-1])
            cuts = np.append(cuts, chain.extent)
            start, size, stride = ranges[index]
            if (stride == 1).all():
                ranges[index] = Ranges(cuts[start], cuts[start + size] - cuts[start], stride)
    return Iterations(calls.step, calls.point, ranges)


def as_range(row: Sequence[int]) -> range:
    start, size, stride = row
    return range(start, start + size * stride, stride)


@lru_cache(maxsize=4096)
def _share(ranges: tuple[range, ...], is_strict: bool) -> float:
    if not all(ranges):
        return 0
    below, *others = (np.arange(r.start, r.stop, r.step) for r in reversed(ranges))
    tails = np.ones(len(below))
    for values in others:
        at = np.searchsorted(below, values, "left" if is_strict else "right")
        below, tails = values, np.append(0, tails.cumsum())[at]
    return float(tails.sum() / math.prod(map(len, ranges)))
