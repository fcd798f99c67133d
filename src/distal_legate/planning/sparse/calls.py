"""The calls of a sparse leaf: boxes of the statement's indices, and the nodes inside each."""

import math
from collections.abc import Iterator, Mapping
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from distal_legate.notation.index import Index
from distal_legate.notation.statement import Statement, Use
from distal_legate.planning.boxes import Ints
from distal_legate.planning.iterations import iterations
from distal_legate.planning.sparse.trees import Storage, Trees, Window
from distal_legate.scheduling.checks import MAX_EXTENT
from distal_legate.scheduling.nest import Nest, ScheduleError
from distal_legate.scheduling.relations import Position

MAX_CALLS = 2**17


class Call(NamedTuple):
    point: int
    ranges: dict[Index, range]
    windows: dict[Use, Window]
    #: The terms that may add something here.
    terms: tuple[int, ...]

    def box(self, indices: tuple[Index, ...]) -> list[range]:
        return [self.ranges[index] for index in indices]

    def root_in(self, storage: Storage, stored: tuple[Index, ...]) -> int:
        if storage.roots == 1:
            return 0
        return int(storage.root_of([np.array([r.start]) for r in self.box(stored)])[0])


def calls_of(
    nest: Nest, lanes: int, trees: Mapping[int, Trees], target: Storage | None, is_assembled: bool
) -> list[Call]:
    """In order of point. None spans two trees of any tensor."""
    statement = nest.statement
    if too_long := [loop for loop in nest.loops if nest.extents[loop] > MAX_EXTENT]:
        raise ScheduleError(f"{too_long[0]} has over {MAX_EXTENT} iterations. Apply pos to it.")
    result = statement.stored_axes(statement.target) if is_assembled else ()
    table = iterations(nest, lanes, lambda at, rows: _keys(trees[at.use.slot], at, rows, result))
    uses = list(dict.fromkeys(u for term in statement.terms for u in statement.sparse_uses(term)))
    storages = {use: trees[use.slot].storage for use in uses}
    edges = _edges(statement, storages | ({statement.target: target} if target else {}))
    columns = np.array([table.ranges[index] for index in statement.indices]).transpose(2, 0, 1)
    _check_count(len(columns))
    calls: list[Call] = []
    for point, row in zip(table.point.tolist(), columns.tolist(), strict=True):
        whole = [range(start, start + size * stride, stride) for start, size, stride in row]
        cuts = [list(_cut(r, edges[i])) for i, r in zip(statement.indices, whole, strict=True)]
        _check_count(len(calls) + math.prod(map(len, cuts)))
        for box in product(*cuts):
            call = Call(point, dict(zip(statement.indices, box, strict=True)), {}, ())
            for use, storage in storages.items():
                stored = statement.stored_axes(use)
                root = call.root_in(storage, stored)
                call.windows[use] = trees[use.slot].window(root, call.box(stored))
            calls.append(call._replace(terms=_active_terms(statement, call)))
    return calls


def _check_count(calls: int) -> None:
    if calls > MAX_CALLS:
        raise ScheduleError(
            f"The schedule falls into over {MAX_CALLS} boxes, the limit for a sparse statement."
        )


def _active_terms(statement: Statement, call: Call) -> tuple[int, ...]:
    return tuple(
        number
        for number, term in enumerate(statement.terms)
        if not statement.is_empty(term)
        and all(call.ranges[index].start == 0 for index in term.once)
        and all(range(*call.windows[use].spans[-1]) for use in statement.sparse_uses(term))
    )


def _keys(trees: Trees, relation: Position, positions: Ints, result: tuple[Index, ...]) -> Ints:
    """Where pieces of a `pos` loop begin. They never part what goes to one node of a result."""
    depth, storage = len(relation.indices), trees.storage
    keys = np.zeros((len(positions), depth), np.int64)
    is_inside = (positions > 0) & (positions < relation.count)
    if storage.roots == 1:
        keys[is_inside] = trees.keys(depth - 1, positions[is_inside])
    elif is_inside.any():  # the trees' nodes interleave
        every = trees.keys(depth - 1, np.arange(relation.count))
        keys[is_inside] = every[np.lexsort(every.T[::-1])[positions[is_inside]]]
    keys[positions >= max(relation.count, 1), 0] = max(storage.extents[0], 1)
    shared = np.cumprod([a == b for a, b in zip(relation.indices, result, strict=False)]).sum()
    keys[:, int(shared) or depth :] = 0
    return keys


def _edges(statement: Statement, storages: Mapping[Use, Storage]) -> dict[Index, list[int]]:
    found: dict[Index, set[int]] = {index: {0} for index in statement.indices}
    for use, storage in storages.items():
        for index, starts in zip(statement.stored_axes(use), storage.blocks, strict=True):
            found[index].update(starts)
    return {index: sorted(starts) for index, starts in found.items()}


def _cut(values: range, edges: list[int]) -> Iterator[range]:
    inside = [edge for edge in edges if values.start < edge <= values[-1]]
    steps = [-((values.start - edge) // values.step) for edge in inside]
    return (values[lo:hi] for lo, hi in pairwise([0, *steps, len(values)]) if lo < hi)
