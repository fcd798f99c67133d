"""The calls of a sparse leaf: boxes of the statement's indices, and the nodes inside each."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise, product
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from distal_legate.notation.index import Index
from distal_legate.notation.statement import Statement, Use
from distal_legate.planning.iterations import as_range, iterations
from distal_legate.scheduling.checks import MAX_EXTENT
from distal_legate.scheduling.nest import Nest, ScheduleError
from distal_legate.scheduling.relations import Position
from distal_legate.storage.boxes import Ints
from distal_legate.storage.sparse.trees import Forest, Trees, Window

MAX_CALLS = 2**17
#: Starting and ending the loop over a node's children takes as long as this many values do.
_VALUES_PER_NODE = 3
_EVEN_ENOUGH = 1.02


class Call(NamedTuple):
    point: int
    ranges: dict[Index, range]
    windows: dict[Use, Window]
    #: The terms that may add something here.
    terms: tuple[int, ...]

    def box(self, indices: tuple[Index, ...]) -> list[range]:
        return [self.ranges[index] for index in indices]

    def root_in(self, forest: Forest, stored: tuple[Index, ...]) -> int:
        if forest.roots == 1:
            return 0
        return int(forest.root_of([np.array([r.start]) for r in self.box(stored)])[0])


def calls_of(
    nest: Nest, lanes: int, trees: Mapping[int, Trees], target: Forest | None, is_assembled: bool
) -> list[Call]:
    """In order of point. None spans two trees of any tensor."""
    statement = nest.statement
    if too_long := [loop for loop in nest.loops if nest.extents[loop] > MAX_EXTENT]:
        raise ScheduleError(f"{too_long[0]} has over {MAX_EXTENT} iterations. Apply pos to it.")
    result = statement.stored_axes(statement.target) if is_assembled else ()
    uses = list(dict.fromkeys(u for term in statement.terms for u in statement.sparse_uses(term)))
    rows = _parallel_rows(nest, uses) if lanes > 1 else None
    table = iterations(
        nest, 1 if rows else lanes, lambda at, places: _keys(trees[at.use.slot], at, places, result)
    )
    forests = {use: trees[use.slot].forest for use in uses}
    edges = _edges(statement, forests | ({statement.target: target} if target else {}))
    columns = np.array([table.ranges[index] for index in statement.indices]).transpose(2, 0, 1)
    _check_count(len(columns))
    calls: list[Call] = []
    for point, row in zip(table.point.tolist(), columns.tolist(), strict=True):
        whole = list(map(as_range, row))
        cuts = [list(_cut(r, edges[i])) for i, r in zip(statement.indices, whole, strict=True)]
        _check_count(len(calls) + math.prod(map(len, cuts)))
        for box in product(*cuts):
            ranges = dict(zip(statement.indices, box, strict=True))
            call = _call(statement, point, ranges, {use: trees[use.slot] for use in uses})
            calls += _by_work(statement, call, rows, lanes, trees) if rows else [call]
    return sorted(calls, key=attrgetter("point"))


def work_of(windows: Iterable[Window]) -> int:
    """The time to walk these parts of trees, in stored values."""
    sizes = ([hi - lo for lo, hi in window.spans] for window in windows)
    return sum(values + _VALUES_PER_NODE * sum(nodes) for *nodes, values in sizes)


def _call(
    statement: Statement, point: int, ranges: dict[Index, range], trees: Mapping[Use, Trees]
) -> Call:
    call = Call(point, ranges, {}, ())
    for use, own in trees.items():
        stored = statement.stored_axes(use)
        call.windows[use] = own.window(call.root_in(own.forest, stored), call.box(stored))
    return call._replace(terms=_active_terms(statement, call))


def _parallel_rows(nest: Nest, uses: list[Use]) -> Index | None:
    """The first level of a sparse operand, if the parallel loop runs over its coordinates."""
    by_position = {i for r in nest.relations if isinstance(r, Position) for i in r.indices}
    firsts = (nest.statement.stored_axes(use)[0] for use in uses)
    return next(
        (i for i in firsts if i not in by_position and nest.parallel in nest.descendants(i)), None
    )


def _by_work(
    statement: Statement, call: Call, index: Index, lanes: int, trees: Mapping[int, Trees]
) -> list[Call]:
    """A call in parts for a point's cores, cut along one index so that they take equally long."""
    values, own = call.ranges[index], {use: trees[use.slot] for use in call.windows}
    cut = [
        (own[use], window.root, call.box(stored[1:]))
        for use, window in call.windows.items()
        if (stored := statement.stored_axes(use))[0] == index
    ]

    def work_below(end: int) -> int:
        return work_of(one.window(root, [values[:end], *rest]) for one, root, rest in cut)

    # Even parts are a tiling, which is quicker to launch.
    edges, whole = [*range(0, len(values), -(-len(values) // lanes))], work_below(len(values))
    if np.diff([0, *map(work_below, edges[1:]), whole]).max() > _EVEN_ENOUGH * whole / lanes:
        edges = [0]
        for lane in range(1, lanes):
            wanted, least = whole * lane // lanes, max(edges[-1], 1)
            edges.append(bisect_left(range(len(values)), wanted, least, key=work_below))
    return [
        _call(statement, call.point * lanes + lane, call.ranges | {index: values[lo:hi]}, own)
        for lane, (lo, hi) in enumerate(pairwise([*edges, len(values)]))
        if lo < hi
    ]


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
    depth, forest = len(relation.indices), trees.forest
    keys = np.zeros((len(positions), depth), np.int64)
    is_inside = (positions > 0) & (positions < relation.count)
    if forest.roots == 1:
        keys[is_inside] = trees.keys(depth - 1, positions[is_inside])
    elif is_inside.any():  # the trees' nodes interleave
        every = trees.keys(depth - 1, np.arange(relation.count))
        keys[is_inside] = every[np.lexsort(every.T[::-1])[positions[is_inside]]]
    keys[positions >= max(relation.count, 1), 0] = max(forest.extents[0], 1)
    shared = np.cumprod([a == b for a, b in zip(relation.indices, result, strict=False)]).sum()
    keys[:, int(shared) or depth :] = 0
    return keys


def _edges(statement: Statement, forests: Mapping[Use, Forest]) -> dict[Index, list[int]]:
    found: dict[Index, set[int]] = {index: {0} for index in statement.indices}
    for use, forest in forests.items():
        for index, starts in zip(statement.stored_axes(use), forest.blocks, strict=True):
            found[index].update(starts)
    return {index: sorted(starts) for index, starts in found.items()}


def _cut(values: range, edges: list[int]) -> Iterator[range]:
    inside = [edge for edge in edges if values.start < edge <= values[-1]]
    steps = [-((values.start - edge) // values.step) for edge in inside]
    return (values[lo:hi] for lo, hi in pairwise([0, *steps, len(values)]) if lo < hi)
