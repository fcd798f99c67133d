"""Schedules a sparse statement: by rows if those share the work evenly, and else by non-zeros."""

import math
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from distal_legate.compiler.automatic.commands import distributed, new_loops
from distal_legate.compiler.automatic.estimates import worthwhile_points
from distal_legate.compiler.compilation import nest_cost
from distal_legate.compiler.schedule import Schedule
from distal_legate.compiler.sparse.patterns import summaries_for
from distal_legate.notation.distribution import Partitioned, Shared
from distal_legate.notation.expression import Access
from distal_legate.notation.index import distinct
from distal_legate.notation.machine import Machine
from distal_legate.notation.statement import TARGET, Statement, Use
from distal_legate.planning.accesses import reads_of
from distal_legate.planning.network import Network
from distal_legate.planning.sparse.calls import work_of
from distal_legate.planning.sparse.chains import with_chains_ordered
from distal_legate.planning.sparse.frame import sparse_frame
from distal_legate.planning.sparse.ordering import without_beta
from distal_legate.planning.sparse.workload import Workload
from distal_legate.scheduling.nest import Nest
from distal_legate.storage.boxes import totals
from distal_legate.storage.hardware import Hardware
from distal_legate.storage.sparse.summary import Summary

#: One core's time for a stored value, and for each further product that it takes part in.
_VALUE_SECONDS, _PRODUCT_SECONDS = 1.5e-9, 2e-10
#: Rows need no carries, so they win unless they are this much slower.
_ROWS_ADVANTAGE = 1.05


def sparse_schedule(
    schedule: Schedule, points: int | None, hardware: Hardware, *, on_gpus: bool = False
) -> Schedule:
    """`points` is the size of a distributed machine, or None for cores that share a memory."""
    statement, tensors = schedule.nest.statement, schedule.tensors
    read = [tensors[use.slot].contents.pattern for use in _sparse_reads(statement)]
    known = _choices(schedule.nest, points, hardware, on_gpus, tuple(map(weakref.ref, read)))
    if not known:
        known.append(_chosen(schedule, points, hardware, on_gpus))
    return Schedule(known[0], tensors)


@lru_cache(maxsize=1024)
def _choices(*key: object) -> list[Nest]:
    return []


def _sparse_reads(statement: Statement) -> list[Use]:
    old = [statement.target] if statement.beta and statement.operands[TARGET].format else []
    return old + [use for use in reads_of(statement) if statement.operands[use.slot].format]


def _chosen(schedule: Schedule, points: int | None, hardware: Hardware, on_gpus: bool) -> Nest:
    is_shared, nest = points is None, schedule.nest
    points = points or worthwhile_points(_seconds(schedule), hardware)
    patterns = summaries_for(nest.statement, schedule.tensors)
    # The leaves of GPUs take no temporaries.
    ordered = nest if on_gpus else with_chains_ordered(nest, patterns, hardware.memory)
    if points == 1:
        return ordered
    are_cores = is_shared and points == hardware.processors
    options = [option.nest for option in _options(schedule, points, are_cores, is_shared)]
    if ordered != nest:  # every point repeats a temporary that lacks the index which is cut
        options += [replace(option, statement=ordered.statement) for option in options]
        shared = (index for one in ordered.statement.temporaries for index in one.indices)
        start = Schedule(ordered, schedule.tensors)
        options += [distributed(start, ((index, points),)).nest for index in distinct(shared)]
    if len(options) == 1:
        return options[0]

    def score(option: Nest) -> float:
        if is_shared:
            return _busiest(option, patterns, points)
        return nest_cost(option, patterns, Network()).seconds

    scores = [score(options[0]) / _ROWS_ADVANTAGE, *map(score, options[1:])]
    return options[scores.index(min(scores))]


def _options(
    schedule: Schedule, points: int, are_cores: bool, is_shared: bool
) -> Iterator[Schedule]:
    """By rows, by the non-zeros of the largest operand, and on the grid where that lies.

    Points that have a memory each take even shares of the non-zeros, as a distribution does.
    """
    statement, tensors = schedule.nest.statement, schedule.tensors
    uses = sorted(_sparse_reads(statement), key=lambda use: -tensors[use.slot].nnz)
    if statement.operands[TARGET].format:  # its pieces must follow one another
        row = statement.stored_axes(statement.target)[0]
        uses = [use for use in uses if statement.stored_axes(use)[0] == row]
    else:
        row = statement.stored_axes(uses[0])[0]
    yield schedule.parallelize(row) if are_cores else distributed(schedule, ((row, points),))
    if not uses:
        return
    by_nonzeros = _by_nonzeros(schedule, uses[0], points)
    yield by_nonzeros.balance() if is_shared else by_nonzeros
    where = statement.operands[uses[0].slot].distribution
    if where and where.machine.size == points and where.machine.ndim > 1:
        rules = zip(where.layout.rules, where.layout.grid, strict=True)
        cuts = [
            (r, n) for r, n in rules if isinstance(r, Partitioned) and not isinstance(r, Shared)
        ]
        if len(cuts) == where.machine.ndim and not statement.operands[TARGET].format:
            yield distributed(schedule, tuple((uses[0].axes[rule.axis], n) for rule, n in cuts))


def _by_nonzeros(schedule: Schedule, use: Use, points: int) -> Schedule:
    stored = schedule.nest.statement.stored_axes(use)
    depth = next((at for at, index in enumerate(stored) if index in stored[:at]), len(stored))
    loop, *lower = levels = stored[:depth]
    schedule = schedule.reorder(
        *levels, *(other for other in schedule.loops if other not in levels)
    )
    for index in lower:
        fused, _ = new_loops(schedule, loop, index.name, "_")
        schedule, loop = schedule.fuse(loop, index, fused), fused
    position, _ = new_loops(schedule, loop, "p", "_")
    schedule = schedule.pos(loop, position, Access(schedule.tensors[use.slot], use.axes))
    outer, inner = new_loops(schedule, position)
    return schedule.distribute([position], [outer], [inner], Machine(points))


def _seconds(schedule: Schedule) -> float:
    """On one core, roughly."""
    statement = without_beta(schedule.nest.statement)
    tensors: list[Any] = [*schedule.tensors, schedule.tensors[TARGET]]
    target = statement.operands[TARGET]
    seconds = 0.0 if target.format else math.prod(target.shape) * _PRODUCT_SECONDS
    for term, into, _ in statement.products():
        uses = statement.sparse_uses(term)
        free = {*into.indices, *term.indices}.difference(*(u.indices for u in uses))
        each = len(uses) ** 3 * _VALUE_SECONDS
        each += math.prod(statement.extents[index] for index in free) * _PRODUCT_SECONDS
        seconds += max((tensors[use.slot].nnz for use in uses), default=1) * each
    return seconds


def _busiest(nest: Nest, patterns: Mapping[int, Summary], points: int) -> float:
    """The most work at one point."""
    calls = (frame := sparse_frame(nest, patterns)).calls(points)
    products = sum((count for _, _, count in frame.products(calls)), np.zeros(len(calls.each)))
    windows = [call.windows.values() for call in calls.each]
    values = np.array([sum(len(range(*one.spans[-1])) for one in own) for own in windows])
    walking = np.array([*map(work_of, windows)], float)
    for use in calls.each[0].windows if calls.each else ():
        if load := Workload.of(frame.statement, use, frame.patterns[use.slot]):
            own = (call.windows[use].spans[-1] for call in calls.each)
            walking += [*map(load.misses_in, own)]
    work = products * (walking + 1) / (values + 1)
    return float(totals(calls.point, work, points).max())
