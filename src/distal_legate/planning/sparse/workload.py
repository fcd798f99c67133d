"""How the time to walk a sparse tensor is spread over its values, judged from a sample of them."""

import math
from typing import NamedTuple

import numpy as np

from distal_legate.notation.statement import Statement, Use
from distal_legate.planning.accesses import reads_of
from distal_legate.storage.boxes import Floats, Ints
from distal_legate.storage.sparse.summary import Summary
from distal_legate.storage.sparse.trees import PositionSpan

#: Starting and ending the loop over a node's children takes as long as this many values do.
VALUES_PER_NODE = 3
#: So does reading a dense element out of order, of a tensor that is larger than the cache.
_VALUES_PER_MISS = 1.5
#: Ranks must make one plan, though their processors may differ.
_CACHE, _LINE = 1 << 20, 64
#: The values are taken in this many stretches, of which the first few stand for each.
_STRETCHES, _SAMPLE = 128, 64


class Workload(NamedTuple):
    """Running totals at the ends of even stretches of the values. The unit is one value's time."""

    edges: Ints
    nodes: Floats
    misses: Floats

    @classmethod
    def of(cls, statement: Statement, use: Use, pattern: Summary) -> "Workload | None":
        """None if there are too few values to sample, or their order is not that of storage."""
        count, depth = pattern.sizes[-1], len(pattern.sizes) - 1
        if count < _STRETCHES * _SAMPLE or pattern.forest.roots > 1:
            return None
        edges = np.arange(_STRETCHES + 1) * count // _STRETCHES
        above = pattern.spans_above([(end - 1, end) for end in edges[1:].tolist()])
        nodes = [0, *(sum(hi for _, hi in spans[1:-1]) for spans in above)]
        missed = np.zeros(_STRETCHES)
        if item := _picked_item(statement, use):
            sample = (edges[:-1, None] + np.arange(_SAMPLE)).ravel()
            lines = pattern.keys(depth, sample)[:, -1].reshape(_STRETCHES, -1) // (_LINE // item)
            different = 1 + np.count_nonzero(np.diff(np.sort(lines)), axis=1)
            in_order = _SAMPLE * item // _LINE + 1
            missed = np.diff(edges) * (different - in_order).clip(min=0) / (_SAMPLE - in_order)
        misses = _VALUES_PER_MISS * np.cumsum([0, *missed])
        return cls(edges, VALUES_PER_NODE * np.array(nodes, float), misses)

    def misses_in(self, span: PositionSpan) -> float:
        before, after = np.interp(span, self.edges, self.misses)
        return float(after - before)

    def evened(self, positions: Ints) -> Ints:
        """Each moves to where as large a part of the work lies before it as did of the values."""
        work, count = self.edges + self.nodes + self.misses, self.edges[-1]
        moved = np.interp(positions / count * work[-1], work, self.edges)
        return np.where(positions < count, moved.astype(np.int64), positions)


def _picked_item(statement: Statement, use: Use) -> int:
    """The item size of a large dense tensor that the last level's coordinates pick from, or 0."""
    index = statement.stored_axes(use)[-1]
    uses = (other for other in (statement.target, *reads_of(statement)) if index in other.axes)
    operands = (statement.operands[other.slot] for other in uses)
    dense = ((x.dtype.itemsize, math.prod(x.shape)) for x in operands if not x.format)
    return max((item for item, size in dense if item * size > _CACHE), default=0)
