"""Finds which sums of a sparse product can be long, so that only those pay for their accuracy.

The extents settle most cases. The rest are judged from a seeded sample of the pattern, which
overlooks a sum of twice `LONGEST_CHAIN` terms a few times in a million, and a longer one less.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from distal_legate.leaves.accuracy import LONGEST_CHAIN
from distal_legate.leaves.sparse.blocks import Blocks
from distal_legate.notation.index import Index
from distal_legate.notation.levels import LevelArrays
from distal_legate.notation.statement import Use
from distal_legate.planning.sparse.calls import TreeCall
from distal_legate.planning.sparse.walk import Walk

#: One node is drawn from each run of this many.
_SAMPLED_RUN = 128
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class LongSums(NamedTuple):
    #: Of the loops inside all of the target's, which add up in registers.
    gathered: bool
    #: Of the other loops, which add to the target or to a workspace.
    scattered: bool


_known: WeakKeyDictionary[Walk, dict[object, LongSums]] = WeakKeyDictionary()


def long_sums(
    walk: Walk, call: TreeCall, term: int, order: Sequence[Index], blocks: Blocks
) -> LongSums:
    """For a term whose loops nest in `order`. An index that is walked in vectors is not in it."""
    known, key = _known.setdefault(walk, {}), (term, tuple(order), *call.ranges.values())
    if key not in known:
        product, kept = walk.statement.terms[term], set(walk.statement.target.indices)
        depth = max((at + 1 for at, index in enumerate(order) if index in kept), default=0)
        outer = kept | set(order[:depth])
        chains = _Chains(walk, call, walk.statement.sparse_uses(product), blocks)
        known[key] = LongSums(
            chains.can_be_long(set(product.indices) - outer, outer),
            chains.can_be_long(outer - kept, kept),
        )
    return known[key]


class _Chains(NamedTuple):
    walk: Walk
    call: TreeCall
    uses: Sequence[Use]
    blocks: Blocks

    def can_be_long(self, summed: set[Index], fixed: set[Index]) -> bool:
        """Whether loops over `summed` can make a long chain while `fixed` stand still."""
        if self._volume(summed) <= LONGEST_CHAIN:
            return False
        return all(
            self._most_sharing(use, summed, fixed) * self._volume(summed - set(use.indices))
            > LONGEST_CHAIN
            for use in self.uses
            if summed & set(use.indices)
        )

    def _volume(self, indices: set[Index]) -> int:
        return math.prod(len(self.call.ranges[index]) for index in indices)

    def _most_sharing(self, use: Use, summed: set[Index], fixed: set[Index]) -> int:
        """About how many of a factor's nodes can have the same coordinates on `fixed`."""
        stored, forest = self.walk.statement.stored_axes(use), self.walk.forests[use.slot]
        deepest = max(depth for depth, index in enumerate(stored) if index in summed | fixed)
        lo, hi = self.call.windows[use].spans[deepest]
        if hi - lo <= LONGEST_CHAIN or not fixed & set(stored):
            return hi - lo
        positions = np.arange(lo, hi - _SAMPLED_RUN + 1, _SAMPLED_RUN)
        # Even steps could keep missing a column that every row has.
        positions += np.random.default_rng(0).integers(_SAMPLED_RUN, size=len(positions))
        keys = np.zeros(len(positions), np.uint64)
        highest = min(depth for depth, index in enumerate(stored) if index in fixed)
        for depth in range(deepest, highest - 1, -1):
            level, extent = forest.levels[depth], forest.extents[depth]
            pos, crd = (self.blocks.get((use, (depth, name))) for name in ("pos", "crd"))
            arrays = LevelArrays(extent, pos and pos.array, crd and crd.array)
            if stored[depth] in fixed:
                coordinates = level.coordinate(arrays, positions - (crd.lo[0] if crd else 0))
                keys = keys * _MIXER + coordinates.astype(np.uint64)
            if depth > highest:
                positions = level.parent(arrays, positions) + (pos.lo[0] if pos else 0)
        return int(np.unique_counts(keys).counts.max()) * _SAMPLED_RUN
