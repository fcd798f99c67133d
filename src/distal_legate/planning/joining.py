"""Fewer and longer calls, for a leaf that makes several passes over its result in each."""

from dataclasses import replace

import numpy as np

from distal_legate.planning.iterations import Ranges
from distal_legate.planning.launches import Calls
from distal_legate.storage.boxes import row_keys


def joined(calls: Calls) -> Calls:
    """A point's calls that continue one another's sum, as one."""
    if not len(calls.point):
        return calls
    rows = np.argsort(calls.point, kind="stable")
    point, first = calls.point[rows], calls.first[rows]
    ranges = {index: own.take(rows) for index, own in calls.ranges.items()}
    for index in reversed(calls.statement.indices[len(calls.statement.target.indices) :]):
        start, size, stride = ranges[index]
        others = row_keys([point, *(x for i, own in ranges.items() if i != index for x in own)])
        is_adjacent = (start[1:] == (start + size)[:-1]) & (stride[1:] * stride[:-1] == 1)
        heads = np.flatnonzero(np.append(True, ~is_adjacent | (others[1:] != others[:-1])))
        point, first = point[heads], first[heads]
        ranges = {i: own.take(heads) for i, own in ranges.items()}
        ranges[index] = Ranges(start[heads], np.add.reduceat(size, heads), stride[heads])
    return replace(calls, point=point, first=first, ranges=ranges)
