"""The calls of a sparse leaf: boxes of the statement's indices, and the nodes inside each."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from distal_legate.notation.index import Index
from distal_legate.notation.statement import Statement, Term, Use
from distal_legate.planning.footprint import MAX_TEMPORARY_BYTES
from distal_legate.planning.iterations import Iterations, Ranges, as_range, iterations
from distal_legate.planning.sparse.walk import Walk
from distal_legate.planning.sparse.workload import VALUES_PER_NODE, Workload
from distal_legate.scheduling.checks import MAX_EXTENT
from distal_legate.scheduling.nest import Nest, ScheduleError
from distal_legate.scheduling.relations import Position
from distal_legate.storage.boxes import Ints
from distal_legate.storage.sparse.shares import ALONE, bisected
from distal_legate.storage.sparse.summary import Summary
from distal_legate.storage.sparse.trees import Window

MAX_CALLS = 2**17
_EVEN_ENOUGH = 1.02
#: A search asks this much at once if each question takes a launch.
_TRIES_AT_ONCE = 63


class TreeCall(NamedTuple):
    step: int
    point: int
    ranges: dict[Index, range]
    windows: dict[Use, Window]

    def box(self, indices: Sequence[Index]) -> list[range]:
        return [self.ranges[index] for index in indices]

    def terms(self, statement: Statement) -> list[int]:
        """Those that may add something here."""
        return [n for n, term in enumerate(statement.terms) if self.has(statement, term, term.once)]

    def has(self, statement: Statement, term: Term, once: frozenset[Index]) -> bool:
        """Whether a term may add something. A temporary has no window until it is computed."""
        windows = (self.windows.get(use) for use in statement.sparse_uses(term))
        return (
            not statement.is_empty(term)
            and all(self.ranges[index].start == 0 for index in once)
            and all(range(*window.spans[-1]) for window in windows if window)
        )


def calls_of(
    nest: Nest, walk: Walk, patterns: Mapping[int, Summary], processors: int
) -> list[TreeCall]:
    """In order of step, then point. None spans two trees of any tensor."""
    statement, lanes = nest.statement, nest.launch_grid(processors)[1]
    if too_long := [loop for loop in nest.loops if nest.extents[loop] > MAX_EXTENT]:
        raise ScheduleError(f"{too_long[0]} has over {MAX_EXTENT} iterations. Apply pos to it.")
    result = () if walk.ordering.merged is None else walk.stored
    walks = [one for _, one in walk.stages]
    uses = [*dict.fromkeys(u for w in walks for t, _, _ in w.products() for u in w.stored_uses(t))]
    rows = _parallel_rows(nest, uses) if lanes > 1 else None

    def locate(relation: Position, positions: Ints) -> Ints:
        use, pattern = relation.use, patterns[relation.use.slot]
        is_evened = nest.is_balanced and len(relation.indices) == len(pattern.sizes)
        load = Workload.of(statement, use, pattern) if is_evened else None
        return _keys(pattern, relation, load.evened(positions) if load else positions, result)

    table = iterations(nest, 1 if rows else processors, locate)
    calls = _in_one_tree(walk, table, uses)
    if rows:
        first = {u: patterns[u.slot] for u in uses if statement.stored_axes(u)[0] == rows}
        calls = _by_work(statement, calls, rows, lanes, first)
    if whole := {index: range(nest.extents[index]) for index in walk.statement.uncut}:
        firsts = (call for call in calls if not any(call.ranges[index].start for index in whole))
        calls = [call._replace(ranges=call.ranges | whole) for call in firsts]
    for use in uses:
        boxes = [call.box(statement.stored_axes(use)) for call in calls]
        for call, window in zip(calls, patterns[use.slot].windows(boxes), strict=True):
            call.windows[use] = window
    return sorted(calls, key=lambda call: call[:2])


def ranges_of(rows: Iterable[range]) -> Ranges:
    return Ranges(*np.array([(r.start, len(r), r.step) for r in rows], np.int64).reshape(-1, 3).T)


def work_of(windows: Iterable[Window]) -> int:
    """The time to walk these parts of trees, in stored values."""
    sizes = ([hi - lo for lo, hi in window.spans] for window in windows)
    return sum(values + VALUES_PER_NODE * sum(nodes) for *nodes, values in sizes)


def _in_one_tree(walk: Walk, table: Iterations, uses: list[Use]) -> list[TreeCall]:
    statement = walk.statement
    edges: dict[Index, set[int]] = {index: set() for index in statement.indices}
    for use in (*uses, statement.target):
        if forest := walk.forests.get(use.slot):
            for index, starts in zip(statement.stored_axes(use), forest.blocks, strict=True):
                edges[index].update(starts)
    for index, slices in _slices(walk):
        _check_count(len(slices))
        edges[index].update(slices)
    columns = np.array([table.ranges[index] for index in edges]).transpose(2, 0, 1)
    _check_count(len(columns))
    calls: list[TreeCall] = []
    for step, point, row in zip(table.step.tolist(), table.point.tolist(), columns, strict=True):
        cuts = [
            [*_cut(*pair)] for pair in zip(map(as_range, row.tolist()), edges.values(), strict=True)
        ]
        _check_count(len(calls) + math.prod(map(len, cuts)))
        calls += (
            TreeCall(step, point, dict(zip(edges, box, strict=True)), {}) for box in product(*cuts)
        )
    return calls


def _slices(walk: Walk) -> Iterator[tuple[Index, range]]:
    """Cuts of the dense temporaries that would be large, and larger than any dense tensor."""
    *made, _ = walk.stages
    operands, slots = walk.statement.operands, {use.slot for use, _ in made}
    dense = (o for slot, o in enumerate(operands) if not (o.format or slot in slots))
    most = max([MAX_TEMPORARY_BYTES, *(math.prod(o.shape) * o.dtype.itemsize for o in dense)])
    for use, _ in made:
        operand = operands[use.slot]
        if (
            not operand.format
            and (size := math.prod(operand.shape) * operand.dtype.itemsize) > most
        ):
            rows = operand.shape[0]
            yield use.axes[0], range(0, rows, max(rows * MAX_TEMPORARY_BYTES // size, 1))


def _parallel_rows(nest: Nest, uses: list[Use]) -> Index | None:
    """The first level of a sparse operand, if the parallel loop runs over its coordinates."""
    by_position = {i for r in nest.relations if isinstance(r, Position) for i in r.indices}
    firsts = (nest.statement.stored_axes(use)[0] for use in uses)
    return next(
        (i for i in firsts if i not in by_position and nest.parallel in nest.descendants(i)), None
    )


def _by_work(
    statement: Statement,
    calls: list[TreeCall],
    index: Index,
    lanes: int,
    patterns: Mapping[Use, Summary],
) -> list[TreeCall]:
    """Calls in parts for a point's cores, cut along one index so that they take equally long."""

    def work_below(numbers: Sequence[int], ends: Sequence[int]) -> Ints:
        windows = []
        for use, pattern in patterns.items():
            rest = statement.stored_axes(use)[1:]
            pairs = zip((calls[number] for number in numbers), ends, strict=True)
            windows.append(pattern.windows([[c.ranges[index][:n], *c.box(rest)] for c, n in pairs]))
        return np.array([work_of(row) for row in zip(*windows, strict=True)])

    # Even parts are a tiling, which is quicker to launch.
    lengths = np.array([len(call.ranges[index]) for call in calls])[:, None]
    ends = np.minimum(-(-lengths // lanes) * np.arange(1, lanes + 1), lengths)
    numbers = np.arange(len(calls)).repeat(lanes).tolist()
    done = work_below(numbers, ends.ravel().tolist()).reshape(ends.shape)
    is_uneven = np.diff(done, prepend=0).max(axis=1) > _EVEN_ENOUGH * done[:, -1] / lanes
    if is_uneven.any():
        wanted = (done[is_uneven, -1:] * np.arange(1, lanes) // lanes).ravel()
        owners = np.flatnonzero(is_uneven).repeat(lanes - 1)
        is_spread = any(pattern.peers is not ALONE for pattern in patterns.values())
        ends[is_uneven, :-1] = bisected(
            np.ones_like(wanted),
            lengths[owners, 0],
            lambda rows, at: work_below(owners[rows].tolist(), at.tolist()) < wanted[rows],
            _TRIES_AT_ONCE if is_spread else 1,
        ).reshape(-1, lanes - 1)
    return [
        TreeCall(step, point * lanes + lane, ranges | {index: ranges[index][start:end]}, {})
        for (step, point, ranges, _), own in zip(calls, ends.tolist(), strict=True)
        for lane, (start, end) in enumerate(pairwise([0, *own]))
        if start < end
    ]


def _check_count(calls: int) -> None:
    if calls > MAX_CALLS:
        raise ScheduleError(
            f"The schedule falls into over {MAX_CALLS} boxes, the limit for a sparse statement."
        )


def _keys(pattern: Summary, relation: Position, positions: Ints, result: Sequence[Index]) -> Ints:
    """Where pieces of a `pos` loop begin. They never part what goes to one node of a result."""
    depth = len(relation.indices)
    keys = np.zeros((len(positions), depth), np.int64)
    is_inside = (positions > 0) & (positions < relation.count)
    keys[is_inside] = pattern.keys(depth - 1, positions[is_inside])
    keys[positions >= max(relation.count, 1), 0] = max(pattern.forest.extents[0], 1)
    shared = np.cumprod([a == b for a, b in zip(relation.indices, result, strict=False)]).sum()
    keys[:, int(shared) or depth :] = 0
    return keys


def _cut(values: range, edges: set[int]) -> Iterator[range]:
    inside = sorted(edge for edge in edges if values.start < edge <= values[-1])
    steps = [-((values.start - edge) // values.step) for edge in inside]
    return (values[lo:hi] for lo, hi in pairwise([0, *steps, len(values)]) if lo < hi)
