"""Stores the operands that are communicated inside a loop so that each chunk is one range.

A point fetches one range of each array. The columns of a chunk are spread over all of a block of
rows, unless the tensor has a tree for each chunk. So it gets a copy that does.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from distal_legate.notation.formats import Format
from distal_legate.notation.levels import Compressed
from distal_legate.notation.statement import TARGET
from distal_legate.planning.iterations import Ranges, iterations
from distal_legate.planning.sparse.walk import Walk
from distal_legate.scheduling.nest import Nest
from distal_legate.scheduling.relations import Position
from distal_legate.storage.sparse.trees import Forest

_MOST_TREES = 1 << 17


def chunked_forests(nest: Nest, walk: Walk) -> dict[int, Forest]:
    """For each slot that needs such a copy, its forest. `walk` is for the slots as they are."""
    statement, steps = nest.statement, nest.step_loops
    slots = {slot for slot, loop in nest.communicated if loop in steps}
    slots = {slot for slot in slots if statement.operands[slot].format}
    slots -= {TARGET, statement.snapshot}
    calls = math.prod(nest.extents[loop] for loop in (*steps, *nest.distributed))
    if not slots or calls > _MOST_TREES or any(isinstance(r, Position) for r in nest.relations):
        return {}
    ranges, found = iterations(nest, 1).ranges, dict[int, Forest]()
    for _, stage in walk.stages:
        for use in (use for term in stage.statement.terms for use in stage.stored_uses(term)):
            slot = walk.copies[use.slot].source if use.slot in walk.copies else use.slot
            levels = [ranges[index] for index in stage.statement.stored_axes(use)]
            if slot in slots and (forest := _cut(stage.forests[use.slot], levels)):
                found.setdefault(slot, forest)
    return found


def with_formats(nest: Nest, forests: Mapping[int, Forest]) -> Nest:
    operands = list(nest.statement.operands)
    for slot, forest in forests.items():
        operands[slot] = replace(operands[slot], format=forest.format, distribution=None)
    return replace(nest, statement=replace(nest.statement, operands=tuple(operands)))


def _cut(forest: Forest, calls: list[Ranges]) -> Forest | None:
    """With a tree for each box of the calls, unless each of those is one range already."""
    levels = forest.levels
    # Dense levels at the bottom store whole runs.
    depth = 1 + max(at for at, level in enumerate(levels) if not level.is_full)
    if any((ranges.stride > 1).any() for ranges in calls[:depth]):
        return None
    blocks = [tuple(np.unique(ranges.start).tolist()) for ranges in calls[:depth]]
    is_cut = (set(blocks[at]) <= set(forest.blocks[at]) for at in range(1, depth))
    if all(is_cut) or math.prod(map(len, blocks)) > _MOST_TREES:
        return None
    # A dense level would take its whole extent in every tree.
    kinds = (Compressed if level.is_full else level for level in levels[:depth])
    format = Format(*kinds, *levels[depth:], order=forest.format.order)
    return Forest(forest.shape, format, (*blocks, *forest.blocks[depth:]))
