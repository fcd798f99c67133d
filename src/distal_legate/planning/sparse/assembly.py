"""Lays out a sparse result from what each call has counted, so that all can then fill at once.

Filling is appending entries in order. Each call takes that up where the one before it will end.
"""

from dataclasses import dataclass
from itertools import groupby, pairwise

import numpy as np

from distal_legate.notation.formats import Format
from distal_legate.notation.levels import Compressed, Singleton, last_sharing
from distal_legate.notation.statement import TARGET
from distal_legate.planning.sparse.plan import SparsePlan
from distal_legate.storage.boxes import Boxes, Ints
from distal_legate.storage.sparse.trees import ArrayName, Forest

#: The rows of a call's state. Each has a column for the root and one for each level.
POSITION, PREVIOUS, FIRST = range(3)


@dataclass(frozen=True, eq=False)
class Assembler:
    forest: Forest
    #: The calls, in the order of what they append, and the tree that each appends to.
    sequence: list[int]
    roots: list[int]
    #: If calls' results interleave or overlap, each appends a list, and the lists are then merged.
    is_loose: bool

    def blank_states(self) -> Ints:
        return np.full((len(self.roots), 3, len(self.forest.levels) + 1), -1, np.int64)


@dataclass(frozen=True, eq=False)
class Assembly:
    #: Each call's state before it appends.
    states: Ints
    sizes: list[int]
    #: The range that each point writes of each array, and of the values.
    spans: dict[ArrayName | None, Boxes]


def assembler_of(plan: SparsePlan) -> Assembler:
    forest, stored = plan.forests[TARGET], plan.statement.stored_axes(plan.statement.target)
    roots = [call.root_in(forest, stored) for call in plan.calls]
    first, last = (
        [
            (root, *(r[end] for r in c.box(stored)))
            for root, c in zip(roots, plan.calls, strict=True)
        ]
        for end in (0, -1)
    )
    busy = [number for number, call in enumerate(plan.calls) if call.terms]
    sequence = sorted(busy, key=first.__getitem__)
    turns = [point for point, _ in groupby(plan.calls[number].point for number in sequence)]
    if len(turns) == len(set(turns)) and all(last[a] < first[b] for a, b in pairwise(sequence)):
        return Assembler(forest, sequence, roots, False)
    lists = Format(Compressed, *[Singleton] * (len(stored) - 1), order=forest.format.order)
    return Assembler(Forest.uncut(forest.shape, lists), busy, [0] * len(roots), True)


def laid_out(plan: SparsePlan, assembler: Assembler, tallies: Ints) -> Assembly:
    """`tallies` has the states in which calls ended that each began from nothing."""
    forest, states = assembler.forest, assembler.blank_states()
    levels, width = forest.levels, len(forest.levels) + 1
    position, previous = [-1] * width, [-1] * width
    ends: dict[int, tuple[list[int], list[int]]] = {}
    for number in assembler.sequence:
        states[number, POSITION], states[number, PREVIOUS] = position, previous
        counted, last, first = tallies[number].tolist()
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
        point = plan.calls[number].point
        ends[point] = (ends.get(point, (before,))[0], position)

    sizes = [forest.roots]
    for level, extent, last_used in zip(levels, forest.extents, position[1:], strict=True):
        sizes.append(sizes[-1] * extent if level.is_full else last_used + 1)
    final = next(reversed(ends), 0)
    ends[final] = (ends.get(final, (position,))[0], [size - 1 for size in sizes])
    spans = {}
    for name in (None, *forest.array_names):
        depth, array = name or (len(levels) - 1, "crd")
        column, spans[name] = depth + (array == "crd"), Boxes.whole((0,), plan.points)
        for point, (before, after) in ends.items():
            spans[name].lo[point] = before[column] + 1
            spans[name].hi[point] = after[column] + 1 + (array == "pos" and point == final)
    return Assembly(states, sizes[1:], spans)
