"""Lays out a sparse result from what each call has counted, so that all can then fill at once.

Filling is appending entries in order. Each call takes that up where the one before it will end.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

import numpy as np

from distal_legate.notation.formats import Format
from distal_legate.notation.levels import Compressed, Singleton, last_sharing
from distal_legate.notation.statement import TARGET
from distal_legate.planning.sparse.calls import TreeCall
from distal_legate.planning.sparse.walk import Walk
from distal_legate.storage.boxes import Ints
from distal_legate.storage.sparse.trees import Forest
from distal_legate.storage.storage import Name

#: The rows of a call's state. Each has a column for the root and one for each level. The last
#: begins with the size of workspace that counting found it to need.
POSITION, PREVIOUS, FIRST, CAPACITY = range(4)


@dataclass(frozen=True, eq=False)
class Assembler:
    forest: Forest
    #: The calls that may append something, in the order of that, and the tree of each call.
    sequence: list[int]
    roots: list[int]
    #: If calls' results interleave or overlap, each appends a list, and the lists are then merged.
    is_loose: bool

    def blank_state(self) -> Ints:
        return np.full((CAPACITY + 1, len(self.forest.levels) + 1), -1, np.int64)


@dataclass(frozen=True, eq=False)
class Assembly:
    #: Each call's state before it appends.
    states: Ints
    sizes: list[int]
    #: The range that each call writes of the values, and of each array unless those are known.
    spans: dict[Name, list[range]]


def assembler_of(walk: Walk, calls: Sequence[TreeCall]) -> Assembler:
    forest, boxes = walk.forests[TARGET], [call.box(walk.stored) for call in calls]
    roots = list(map(forest.root_at, boxes))
    first, last = (
        [(root, *(r[end] for r in box)) for root, box in zip(roots, boxes, strict=True)]
        for end in (0, -1)
    )
    busy = [number for number, call in enumerate(calls) if call.terms(walk.statement)]
    sequence = sorted(busy, key=first.__getitem__)
    turns = [point for point, _ in groupby(calls[number].point for number in sequence)]
    if len(turns) == len(set(turns)) and all(last[a] < first[b] for a, b in pairwise(sequence)):
        return Assembler(forest, sequence, roots, False)
    lists = Format(Compressed, *[Singleton] * (len(walk.stored) - 1), order=forest.format.order)
    busy.sort(key=lambda number: calls[number].point)
    return Assembler(Forest.uncut(forest.shape, lists), busy, [0] * len(roots), True)


def laid_out(assembler: Assembler, tallies: Ints) -> Assembly:
    """`tallies` has the states in which calls ended that each began from nothing."""
    forest, states = assembler.forest, tallies.copy()
    levels, width = forest.levels, len(forest.levels) + 1
    position, previous = [-1] * width, [-1] * width
    ends: dict[int, tuple[list[int], list[int]]] = {}
    for number in assembler.sequence:
        states[number, :CAPACITY] = position, previous, [-1] * width
        counted, last, first, _ = tallies[number].tolist()
        if last[0] < 0:
            continue
        before, position = position, [last[0]]
        for depth, (level, extent) in enumerate(zip(levels, forest.extents, strict=True), start=1):
            through = last_sharing(levels, depth - 1) + 2
            if level.is_full:
                position.append(position[-1] * extent + last[depth])
            elif level.shares_positions:
                position.append(position[-1])
            else:
                is_continued = first[:through] == previous[:through]
                position.append(before[depth] + counted[depth] + 1 - is_continued)
        previous = previous if assembler.is_loose else last
        ends[number] = before, position

    sizes = [forest.roots]
    for level, extent, last_used in zip(levels, forest.extents, position[1:], strict=True):
        sizes.append(sizes[-1] * extent if level.is_full else last_used + 1)
    spans: dict[Name, list[range]] = {}
    for name in (None, *forest.array_names):
        depth, array = name or (len(levels) - 1, "crd")
        column, spans[name] = depth + (array == "crd"), [range(0)] * len(states)
        for number, (before, after) in ends.items():
            is_final = number == next(reversed(ends))
            end = forest.length_of(name, sizes[1:]) if is_final else after[column] + 1
            spans[name][number] = range(before[column] + 1, end)
    return Assembly(states, sizes[1:], spans)
